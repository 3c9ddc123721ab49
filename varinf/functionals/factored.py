"""The factored energy functional, on a cluster graph or on the factor graph."""

from functools import lru_cache

from varinf.functionals.regional import RegionFunctional
from varinf.graphs.clusters import ClusterGraph
from varinf.graphs.regions import cluster_regions, factor_regions
from varinf.graphs.structure import Structure
from varinf.graphs.trees import clique_tree
from varinf.models.model import Model
from varinf.operator.layout import Layout

LAYOUTS_KEPT = 2
"""Layouts are as large as their models, and new table values need only the latest."""


class FactoredEnergy(RegionFunctional):
    """The energy functional of beliefs on a cluster graph.

        F̃ = Σ_i E_β[ln ψ_i] + Σ_i H(β_i) − Σ_ij H(μ_ij)

    Args:
        model: the model, with its evidence. Each factor goes to the first smallest cluster that
            holds it. If none does, the error names the variable.
        graph: any cluster graph; by default the model's clique tree.

    Returns:
        A functional. On a clique tree its maximum is ln Z, and its maximiser the exact marginals.
        On a graph with loops it is an estimate.

    Example:
        >>> import varinf as vi
        >>> run = vi.solve(FactoredEnergy(vi.examples.misconception()))
        >>> print(run.kind, round(run.log_z, 6))
        exact 15.789847

    Source:
        Koller and Friedman (2009), sections 11.2 and 11.3.
    """

    def __init__(self, model: Model, graph: ClusterGraph | None = None) -> None:
        if graph is None:
            graph = clique_tree(model)
        self._place(model, cluster_layout(model.structure, graph))


class Bethe(RegionFunctional):
    """The functional on the factor graph. Its stationary points are loopy BP's fixed points.

        F = Σ_a E_b[ln φ_a] + Σ_a H(b_a) + Σ_i (1 − degree_i) H(b_i)

    Args:
        model: the model, with its evidence.

    Returns:
        A functional. It is exact if the factor graph has no loop. Otherwise it is an estimate,
        which may lie on either side of ln Z.

    Example:
        >>> import varinf as vi
        >>> run = vi.solve(Bethe(vi.examples.misconception()))
        >>> print(run.kind, round(run.log_z, 6))
        estimate 16.867026

    Source:
        Koller and Friedman (2009), section 11.3; Yedidia, Freeman and Weiss (2005).
    """

    def __init__(self, model: Model) -> None:
        self._place(model, factor_layout(model.structure))


@lru_cache(maxsize=LAYOUTS_KEPT)
def factor_layout(structure: Structure) -> Layout:
    """The compiled factor graph."""
    return Layout.of(structure, factor_regions(structure))


@lru_cache(maxsize=LAYOUTS_KEPT)
def cluster_layout(structure: Structure, graph: ClusterGraph) -> Layout:
    """A compiled cluster graph."""
    return Layout.of(structure, cluster_regions(structure, graph))
