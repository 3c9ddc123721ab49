"""Functionals that differ from Bethe in their regions and counting numbers."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from varinf._base.arrays import Array, Floats, is_traced, namespace, scatter_add
from varinf._base.errors import InputError
from varinf.functionals.factored import Bethe, factor_layout
from varinf.functionals.functional import Functional, build
from varinf.graphs.forests import appearance_probabilities
from varinf.graphs.kikuchi import kikuchi_regions, short_loops
from varinf.graphs.orders import moralize
from varinf.graphs.structure import Structure
from varinf.graphs.variables import Name
from varinf.models.model import Model
from varinf.models.results import Kind
from varinf.operator.layout import Layout


def FractionalBethe(model: Model, weights: Array) -> Functional:
    """Bethe with c_a = ρ_a and c_i = 1 − Σ_{a ∋ i} ρ_a. An estimate.

    `weights` is one positive number, or one for each factor over two or more unobserved variables.
    """
    bethe, xp = Bethe(model), namespace(weights)
    graph = bethe.layout.graph
    if np.shape(weights) not in ((), (len(graph.clusters),)):
        raise InputError(f"expected one weight or {len(graph.clusters)}, not {np.shape(weights)}")
    weights = xp.broadcast_to(xp.asarray(weights) * 1.0, len(graph.clusters))
    sepsets = 1 - scatter_add(graph.links[:, 1], weights[graph.links[:, 0]], len(graph.sepsets))
    return replace(bethe.with_counts(weights, sepsets), name="FractionalBethe")


def TreeReweighted(model: Model, weights: Array | None = None) -> Functional:
    """The concave functional whose maximum is an upper bound on ln Z, for factors of any arity.

    It is `FractionalBethe` with each ρ_a the probability that factor a is in a random spanning
    forest. The default weights are such. Given `weights` are only known to be if none exceeds its
    default; otherwise the result is called an estimate. `optimize_weights` finds tighter ones.
    """
    default = default_weights(model.structure)
    functional = FractionalBethe(model, default if weights is None else weights)
    valid = weights is None or (not is_traced(weights) and np.all(weights <= default * (1 + 1e-10)))
    return replace(functional, name="TreeReweighted", kind=Kind.UPPER if valid else Kind.ESTIMATE)


@lru_cache(maxsize=2)
def default_weights(structure: Structure) -> Floats:
    """The default weights of `TreeReweighted`."""
    return appearance_probabilities(factor_layout(structure).graph.clusters)


def Kikuchi(
    model: Model, regions: Iterable[Iterable[Name]] | None = None, *, loop_length: int = 4
) -> Functional:
    """The cluster variation method: large regions, their intersections, and Möbius numbers.

    Args:
        model: the model, with its evidence.
        regions: sets of variables; by default, every loop of up to `loop_length` variables, which
            on a square grid are its plaquettes. A factor that no region holds gets its own.
    """
    indices = model.structure.variables.indices
    layout, counts = _kikuchi_layout(
        model.structure, loop_length if regions is None else tuple(map(indices, regions))
    )
    functional = build(model, layout, "Kikuchi")
    return replace(functional.with_counts(1.0, counts), kind=functional.kind)


@lru_cache(maxsize=2)
def _kikuchi_layout(
    structure: Structure, regions: int | tuple[tuple[int, ...], ...]
) -> tuple[Layout, Floats]:
    free = np.flatnonzero(structure.free).tolist()
    chosen = (
        short_loops(moralize(structure.free_scopes, free), regions)
        if isinstance(regions, int)
        else regions
    )
    graph, counts = kikuchi_regions(structure, chosen)
    return Layout.of(structure, graph), counts


def is_concave(functional: Functional) -> bool:
    """A sufficient test that F is concave on the constraints, so that its maximum is unique.

    H(b_a) − H(b_s) is concave there. So F is, if the clusters' counting numbers can be shared out
    along the links to cover every negative one. False means only that this test does not show it.
    """
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    clusters, sepsets = (np.asarray(c, float) for c in functional.counting_numbers)
    links = functional.links
    if functional.terms or not len(links):
        return not functional.terms and bool((sepsets >= 0).all())
    rows, columns = (
        (links + np.array([0, len(clusters)])).T.ravel(),
        np.tile(np.arange(len(links)), 2),
    )
    shape = (len(clusters) + len(sepsets), len(links))
    shares = coo_array((np.repeat([1.0, -1.0], len(links)), (rows, columns)), shape=shape)
    return bool(linprog(np.zeros(len(links)), shares, np.concatenate([clusters, sepsets])).success)
