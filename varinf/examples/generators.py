"""Seeded pairwise models: a family of tables on any list of edges.

A coupling or field is a number, an array with one value an edge or variable, or a tuple
`(low, high)` to draw each value uniformly.
"""

import numpy as np

from varinf._base.arrays import Array, Ints, namespace
from varinf._base.errors import InputError
from varinf.models.model import Model


def grid_edges(rows: int, columns: int | None = None, *, torus: bool = False) -> Ints:
    """The edges of a grid numbered row by row: the horizontal ones, then the vertical ones."""
    shape = (rows, rows if columns is None else columns)
    if min(shape) < (3 if torus else 1):
        raise InputError(f"{shape} is too small: a grid's sides are at least 1 and a torus's 3")
    index = np.arange(shape[0] * shape[1]).reshape(shape)
    right, down = (np.stack([index, np.roll(index, -1, axis)], -1) for axis in (1, 0))
    if not torus:
        right, down = right[:, :-1], down[:-1]
    return np.concatenate([right.reshape(-1, 2), down.reshape(-1, 2)])


def plaquettes(rows: int, columns: int | None = None, *, torus: bool = False) -> list[list[int]]:
    """The four variables of each square of a grid numbered row by row."""
    index = np.arange(rows * (columns or rows)).reshape(rows, -1)
    squares = np.stack(
        [np.roll(index, shift, (0, 1)) for shift in ((0, 0), (0, -1), (-1, 0), (-1, -1))], -1
    )
    return (squares if torus else squares[:-1, :-1]).reshape(-1, 4).tolist()  # type: ignore[no-any-return]


def complete_edges(n: int) -> Ints:
    """Every pair of n variables."""
    return np.stack(np.triu_indices(n, 1), axis=1)


def random_edges(n: int, count: int, *, seed: int = 0) -> Ints:
    """`count` different pairs of n variables, drawn uniformly."""
    if not 0 <= count <= (pairs := n * (n - 1) // 2):
        raise InputError(f"{n} variables have {pairs} pairs, so {count} edges are impossible")
    chosen = np.sort(np.random.default_rng(seed).choice(pairs, count, replace=False))
    first_pair = np.arange(n) * (np.arange(n) - 1) // 2
    second = np.searchsorted(first_pair, chosen, "right") - 1
    return np.stack([chosen - first_pair[second], second], axis=1)


def tree_edges(n: int, *, seed: int = 0) -> Ints:
    """A random tree: each variable hangs from a uniformly drawn earlier one."""
    children = np.arange(1, n)
    return np.stack([np.random.default_rng(seed).integers(children), children], axis=1)


def ising(n: int, edges: Ints, coupling: Array, field: Array = 0.0, *, seed: int = 0) -> Model:
    """exp(Σ J s s' + Σ h s) over spins s = ±1. State 0 is the spin -1."""
    rng, spin = np.random.default_rng(seed), np.array([-1.0, 1.0])
    pairwise = _values(coupling, (len(edges),), rng)[:, None, None] * np.outer(spin, spin)[None]
    return Model.pairwise(_values(field, (n,), rng)[:, None] * spin[None], edges, pairwise)


def potts(
    n: int, edges: Ints, states: int, coupling: Array, field: Array = 0.0, *, seed: int = 0
) -> Model:
    """exp(Σ J [x = x'] + Σ h(x)). The field has a value for each variable and state."""
    rng = np.random.default_rng(seed)
    pairwise = _values(coupling, (len(edges),), rng)[:, None, None] * np.eye(states)[None]
    return Model.pairwise(_values(field, (n, states), rng), edges, pairwise)


def random_pairwise(
    n: int, edges: Ints, states: int, scale: float = 1.0, *, seed: int = 0
) -> Model:
    """Every log entry drawn from a normal distribution with this standard deviation."""
    rng = np.random.default_rng(seed)
    unary = rng.normal(0, scale, (n, states))
    return Model.pairwise(unary, edges, rng.normal(0, scale, (len(edges), states, states)))


def ising_grid(
    side: int, coupling: Array, field: Array = 0.0, *, torus: bool = False, seed: int = 0
) -> Model:
    """`ising` on a square grid or torus."""
    return ising(side**2, grid_edges(side, torus=torus), coupling, field, seed=seed)


def potts_grid(
    side: int,
    states: int,
    coupling: Array,
    field: Array = 0.0,
    *,
    torus: bool = False,
    seed: int = 0,
) -> Model:
    """`potts` on a square grid or torus."""
    return potts(side**2, grid_edges(side, torus=torus), states, coupling, field, seed=seed)


def spin_glass(
    side: int, coupling: float, field: float = 1.0, *, torus: bool = False, seed: int = 0
) -> Model:
    """`ising_grid` with couplings uniform in ±`coupling`, and fields in ±`field`."""
    return ising_grid(side, (-coupling, coupling), (-field, field), torus=torus, seed=seed)


def random_graph(
    n: int, edges: int, states: int = 2, scale: float = 1.0, *, seed: int = 0
) -> Model:
    """`random_pairwise` on this many `random_edges`."""
    return random_pairwise(n, random_edges(n, edges, seed=seed), states, scale, seed=seed)


def random_tree(n: int, states: int = 2, scale: float = 1.0, *, seed: int = 0) -> Model:
    """`random_pairwise` on `tree_edges`."""
    return random_pairwise(n, tree_edges(n, seed=seed), states, scale, seed=seed)


def _values(given: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if isinstance(given, tuple):
        low, high = given
        return rng.uniform(low, high, shape)
    return namespace(given).broadcast_to(given, shape)
