"""The problem as plain functions of one flat vector, for optimisers from outside."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats, Ints, namespace
from varinf._base.errors import ImpossibleError, InputError
from varinf._base.precision import compiled
from varinf.functionals.equations import value
from varinf.functionals.functional import Functional
from varinf.functionals.point import Beliefs, Multipliers, Point
from varinf.solvers.base import Solver
from varinf.solvers.direct.coordinates import joined, split
from varinf.solvers.direct.unconstrained import Unconstrained
from varinf.solvers.driver import solve
from varinf.solvers.solution import Solution
from varinf.solvers.starts import Start, normalized, starting_point

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LEAST_BELIEF = 1e-15
"""The lower bound on a belief, since the entropy has no slope at 0."""
_MOST_ROWS_TO_THIN = 2000
"""Up to this many constraints, a dense factorisation finds all that repeat the others."""
_DEPENDENT = 1e-9
"""The pivots of that factorisation are about 1, or else rounding error."""
_FIT_ITERATIONS = 10_000


class Problem(ABC):
    """Minimise `objective(x)`, subject to `constraints(x) = 0` and `bounds`. See `flat_problem`.

    NumPy in gives float64 NumPy out. `objective` and `gradient` can also be traced by JAX.

    Attributes:
        start: a vector to begin at.
        bounds: a row (least, most) for each entry of the vector.
    """

    functional: Functional
    start: Floats
    bounds: Floats
    _matrix: "csr_array"
    _targets: Floats

    @abstractmethod
    def objective(self, x: Array) -> Array:
        """−F; or for `Dual`, its bound on F."""

    @abstractmethod
    def gradient(self, x: Array) -> Array:
        """The gradient of `objective`."""

    def constraints(self, x: Array) -> Floats:
        """They are linear. There are none in a form that is consistent by construction."""
        return self._matrix @ np.asarray(x) - self._targets

    def jacobian(self, x: Array | None = None) -> "csr_array":
        """That of `constraints`: a sparse matrix, the same at every point."""
        return self._matrix

    def judge(
        self, x: Array, multipliers: Array | None = None, *, tol: float | None = None
    ) -> Solution:
        """The `Solution` at a vector, with the labels that any solver's would have there.

        Args:
            x: each of its tables is normalised first.
            multipliers: one for each constraint, such that gradient + jacobianᵀ multipliers = 0. By
                default, those that fit this equation best.
            tol: as for `solve`. A point that is further from stationary has status `max-steps`.
        """
        x = _checked("x", x, len(self.start))
        if multipliers is not None:
            multipliers = _checked("multipliers", multipliers, len(self._targets))
        point = self._point(x, multipliers)
        standing = _Standing(point.beliefs.clusters is None)
        return solve(self.functional, standing, start=point, tol=tol, max_steps=0)

    @abstractmethod
    def _point(self, x: Floats, multipliers: Floats | None) -> Point:
        """The beliefs that a vector stands for, with their multipliers."""


def flat_problem(
    functional: Functional, form: Unconstrained | None = None, *, start: Start = None
) -> Problem:
    """A functional as plain functions of one vector, for SciPy, optimistix or IPOPT.

    Args:
        functional: what is optimised.
        form: by default the vector holds the live beliefs, under linear constraints. With `Dual()`,
            `ConditionalAscent()` or `BeliefOptimization()` it is that solver's, and is free.
        start: as for `solve`.

    Example:
        >>> import scipy.optimize, varinf as vi
        >>> problem = flat_problem(vi.TreeReweighted(vi.examples.misconception()), vi.Dual())
        >>> found = scipy.optimize.minimize(problem.objective, problem.start, jac=problem.gradient)
        >>> run = problem.judge(found.x, tol=1e-4)
        >>> print(run.status, round(run.log_z, 4))
        converged 17.442
    """
    if not isinstance(functional, Functional) or not isinstance(form, Unconstrained | None):
        raise InputError("flat_problem takes a functional, and perhaps a solver such as Dual()")
    if functional.constant == -np.inf:
        raise ImpossibleError
    origin = starting_point(functional, start)
    if form is None:
        return _Constrained(functional, origin)
    return _Free(functional, cast(Unconstrained, form.prepare(functional)), origin)


class _Free(Problem):
    """The vector of a solver that has no constraints."""

    def __init__(self, functional: Functional, form: Unconstrained, origin: Point) -> None:
        from scipy.sparse import csr_array

        self.functional = functional
        self._form = form
        self.start = np.array(_encoded(functional, form, origin))
        self.bounds = np.tile([-np.inf, np.inf], (len(self.start), 1))
        self._matrix = csr_array((0, len(self.start)))
        self._targets = np.zeros(0)

    def objective(self, x: Array) -> Array:
        return _loss(self.functional, self._form, x)

    def gradient(self, x: Array) -> Array:
        return _writable(_loss_gradient(self.functional, self._form, x))

    def _point(self, x: Floats, multipliers: Floats | None) -> Point:
        return _decoded(self.functional, self._form, x)


class _Constrained(Problem):
    """The live entries of the beliefs, which must be normalised and agree."""

    def __init__(self, functional: Functional, origin: Point) -> None:
        self.functional = functional
        self._live = np.flatnonzero(np.concatenate(functional.live))
        self.start = np.concatenate(_normalized(functional, origin))[self._live]
        self.bounds = np.tile([_LEAST_BELIEF, 1], (len(self.start), 1))
        owners = _owners(functional)
        self._all_rows = _constraint_matrix(functional, owners)[:, self._live]
        self._kept = _independent_rows(self._all_rows, owners.links)
        self._matrix = self._all_rows[self._kept]
        self._targets = 1.0 * (self._kept >= functional.operator.links.size)

    def objective(self, x: Array) -> Array:
        return _negated(self.functional, self._live, x)

    def gradient(self, x: Array) -> Array:
        return _writable(_negated_gradient(self.functional, self._live, x))

    def _point(self, x: Floats, multipliers: Floats | None) -> Point:
        if (x < 0).any():
            raise InputError("x has a negative belief: keep the optimiser within `bounds`")
        operator = self.functional.operator
        if multipliers is None:
            prices = self._fitted_multipliers(x)
        else:
            prices = np.zeros(self._all_rows.shape[0])
            prices[self._kept] = multipliers
        beliefs = np.zeros(operator.clusters.size + operator.sepsets.size)
        beliefs[self._live] = x
        return Point(split(self.functional, beliefs), Multipliers(prices[: operator.links.size]))

    def _fitted_multipliers(self, x: Floats) -> Floats:
        """By least squares, in which each slope counts by its belief, as in the residual."""
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import lsmr, norm

        weights = np.sqrt(x)
        matrix = diags_array(weights) @ self._all_rows.T
        lengths = norm(matrix, axis=0)
        lengths[lengths == 0] = 1
        evened = matrix @ diags_array(1 / lengths)
        slopes = -weights * self.gradient(x)
        return lsmr(evened, slopes, atol=0, btol=0, conlim=0, maxiter=_FIT_ITERATIONS)[0] / lengths


@dataclass(frozen=True)
class _Standing(Solver[Point]):
    """Stays where it starts, so that `solve` only judges."""

    without_clusters: bool

    name: ClassVar[str] = "external"

    @property
    def implies_clusters(self) -> bool:
        return self.without_clusters

    def init(self, functional: Functional, start: Point) -> Point:
        return start

    def step(self, functional: Functional, state: Point) -> Point:
        return state

    def point(self, functional: Functional, state: Point) -> Point:
        return state


@compiled
def _encoded(functional: Functional, form: Unconstrained, origin: Point) -> Array:
    return form.encode(functional, normalized(functional, origin))


@compiled
def _decoded(functional: Functional, form: Unconstrained, x: Array) -> Point:
    return form.decode(functional, x)


@compiled
def _loss(functional: Functional, form: Unconstrained, x: Array) -> Array:
    return form.loss(functional, x)


@compiled
def _loss_gradient(functional: Functional, form: Unconstrained, x: Array) -> Array:
    return jax.grad(form.loss, 1)(functional, x)


@compiled
def _negated(functional: Functional, live: Ints, x: Array) -> Array:
    beliefs = jnp.zeros(len(joined(functional.live)), x.dtype).at[live].set(x)
    return -value(functional, split(functional, beliefs))


@compiled
def _negated_gradient(functional: Functional, live: Ints, x: Array) -> Array:
    return jax.grad(_negated, 2)(functional, live, x)


@compiled
def _normalized(functional: Functional, origin: Point) -> Beliefs:
    return normalized(functional, origin).beliefs


@compiled
def _owners(functional: Functional) -> Multipliers:
    """For each entry of the link, cluster and sepset vectors, the number of its table."""
    operator = functional.operator
    vectors = (operator.links, *operator.regions)
    return Multipliers(*(tables.expand(jnp.arange(tables.count)) for tables in vectors))


def _constraint_matrix(functional: Functional, owners: Multipliers) -> "csr_array":
    """Rows for the link entries, then for each region's sum; columns for all beliefs."""
    from scipy.sparse import coo_array

    operator = functional.operator
    link_entries = operator.links.size
    regions = np.concatenate([owners.clusters, operator.clusters.count + owners.sepsets])
    rows = [link_entries + regions]
    columns = [np.arange(len(regions))]
    signs = [np.ones(len(regions))]
    if link_entries:
        incidence = functional.layout.incidence
        rows += [incidence.link_entries, np.arange(link_entries)]
        columns += [incidence.entries, operator.clusters.size + incidence.sepset_entries]
        signs += [np.ones(len(incidence.entries)), -np.ones(link_entries)]
    shape = (link_entries + operator.clusters.count + operator.sepsets.count, len(regions))
    places = (np.concatenate(rows), np.concatenate(columns))
    return coo_array((np.concatenate(signs), places), shape).tocsr()


def _independent_rows(matrix: "csr_array", link_owners: Ints) -> Ints:
    """Optimisers fail on constraints that repeat others, as one entry of each link does."""
    from scipy.linalg import qr

    rows = np.flatnonzero(np.diff(matrix.indptr))
    on_links = rows[rows < len(link_owners)]
    _, firsts = np.unique(link_owners[on_links], return_index=True)
    rows = np.setdiff1d(rows, on_links[firsts])
    if not 0 < len(rows) <= _MOST_ROWS_TO_THIN:
        return rows
    triangle, order = qr((matrix[rows] @ matrix[rows].T).toarray(), mode="r", pivoting=True)
    return np.sort(rows[order[np.abs(np.diag(triangle)) > _DEPENDENT]])


def _writable(gradient: Array) -> Array:
    """SciPy's compiled routines want an array of their own."""
    return np.array(gradient) if namespace(gradient) is np else gradient


def _checked(name: str, vector: Array, size: int) -> Floats:
    vector = np.asarray(vector, float)
    if vector.shape != (size,) or not np.isfinite(vector).all():
        raise InputError(f"{name} must be {size} finite numbers; it has shape {vector.shape}")
    return vector
