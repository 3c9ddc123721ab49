"""A matrix of couplings between binary variables."""

from collections.abc import Iterable, Sequence

import numpy as np

from varinf._base.arrays import Array, Ints, as_floats, is_traced, namespace
from varinf._base.errors import InputError
from varinf.graphs.scopes import Scopes
from varinf.graphs.variables import Name
from varinf.groups.base import Arithmetic, ClusterGroup
from varinf.groups.naming import Frozen, NamedScopes, listed_names
from varinf.groups.tables import Tables


class Bilinear(ClusterGroup):
    """Every row variable coupled to every column variable: an RBM, or a dense Ising model.

        Σ ln φ = Σ_ij weights[i, j] × x_rows[i] × x_columns[j],    with each x 0 or 1

    Each pair of variables is one cluster. If a variable is both a row and a column, the two weights
    of a pair are added, and its own weight acts on it alone.

    Args:
        rows: distinct binary variables.
        columns: likewise.
        weights: finite, `[row, column]`.

    Returns:
        A group.

    Example:
        >>> import varinf as vi
        >>> rbm = vi.Model.from_groups(np.zeros((3, 2)), [Bilinear([0, 1], [2], [[1.0], [2.0]])])
        >>> print(rbm.log_weight([0, 1, 1]))
        2.0

    Source:
        Smolensky (1986).
    """

    static = ("matrix_shape", "sources")

    def __init__(self, rows: Iterable[Name], columns: Iterable[Name], weights: Array) -> None:
        rows = listed_names(rows)
        columns = listed_names(columns)
        if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
            raise InputError(f"{self.label} lists a row or a column twice")
        numbers = {name: number for number, name in enumerate(dict.fromkeys(rows + columns))}
        first = np.repeat(np.arange(len(rows)), len(columns))
        second = np.tile(np.array([numbers[name] for name in columns], np.int64), len(rows))
        pairs = np.stack([first, second], 1)
        self.sources = None
        if len(numbers) < len(rows) + len(columns):
            pairs, sources = _merged(pairs, len(numbers))
            self.sources = Frozen(sources)
        super().__init__(NamedScopes.numbered(Scopes.rows(pairs), tuple(numbers)))
        self.matrix_shape = (len(rows), len(columns))
        self.weights = as_floats(weights, "weights")

    def check(self) -> None:
        self.require_binary()
        if self.weights.shape != self.matrix_shape:
            raise InputError(
                f"weights of {self.label} must have shape {self.matrix_shape}, "
                f"not {self.weights.shape}"
            )
        if not is_traced(self.weights) and not np.isfinite(self.weights).all():
            raise InputError(f"weights of {self.label} must be finite")

    def prepared(self) -> Tables:
        xp = namespace(self.weights)
        flat = self.weights.ravel()
        zeros = xp.zeros(self.count, flat.dtype)
        entries = [zeros, zeros, zeros, flat]
        if self.sources is not None:
            forward, backward, first, second = xp.pad(flat, (0, 1))[self.sources.array]
            entries = [zeros, second, first, forward + backward + first + second]
        tables = xp.stack(entries, 1).reshape(-1, 2, 2)
        return Tables.from_attributes(
            scopes=None, count=self.count, shape=(2, 2), arity=2, log_tables=tables
        )

    def send(self, domain: Arithmetic, incoming: Sequence[Array]) -> Sequence[Array]:
        return self.prepared().converted(domain).send(domain, incoming)

    def dense(self) -> Array:
        return self.prepared().dense()


def _merged(pairs: Ints, variables: int) -> tuple[Ints, Ints]:
    """The distinct pairs of different variables, and four weights for each, or -1 for none.

    Those are the weight of the pair, of its reverse, and of each of its variables with itself. A
    variable's own weight goes to the first pair that holds it.
    """
    first, second = pairs.T
    apart = np.flatnonzero(first != second)
    if not len(apart):
        raise InputError("the Bilinear group needs at least two variables")
    keys = np.minimum(first, second) * variables + np.maximum(first, second)
    distinct, clusters = np.unique(keys[apart], return_inverse=True)
    merged = np.stack(np.divmod(distinct, variables), 1)
    sources = np.full((4, len(merged)), -1)
    sources[(first > second)[apart].astype(int), clusters] = apart

    own = np.flatnonzero(first == second)
    _, first_places = np.unique(merged, return_index=True)
    cluster, link = np.divmod(first_places[first[own]], 2)
    sources[2 + link, cluster] = own
    return merged, sources
