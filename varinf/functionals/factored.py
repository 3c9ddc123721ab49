"""The factored energy functional, on a cluster graph or on the factor graph."""

from functools import lru_cache

from varinf.functionals.functional import Functional, build
from varinf.graphs.clusters import ClusterGraph
from varinf.graphs.regions import cluster_regions, factor_regions
from varinf.graphs.structure import Structure
from varinf.graphs.trees import clique_tree
from varinf.models.model import Model
from varinf.operator.layout import Layout


def FactoredEnergy(model: Model, graph: ClusterGraph | None = None) -> Functional:
    """F̃ = Σ_i E_β[ln ψ_i] + Σ_i H(β_i) − Σ_ij H(μ_ij), on any cluster graph.

    On a clique tree, which is the default graph, its maximum is ln Z and its maximiser the exact
    marginals. On a graph with loops it is an estimate. Each factor goes to the first smallest
    cluster that holds it.

    Raises:
        InputError: if no cluster holds some factor, naming the variable.
    """
    layout = _cluster_layout(model.structure, clique_tree(model) if graph is None else graph)
    return build(model, layout, "FactoredEnergy")


def Bethe(model: Model) -> Functional:
    """F = Σ_a E_b[ln φ_a] + Σ_a H(b_a) + Σ_i (1 − degree_i) H(b_i), on the factor graph.

    Its stationary points are the fixed points of loopy belief propagation. It is exact if the
    factor graph has no loop, and otherwise an estimate that may lie on either side of ln Z.
    """
    return build(model, factor_layout(model.structure), "Bethe")


@lru_cache(maxsize=2)
def factor_layout(structure: Structure) -> Layout:
    """The compiled factor graph, which new table values reuse."""
    return Layout.of(structure, factor_regions(structure))


@lru_cache(maxsize=2)
def _cluster_layout(structure: Structure, graph: ClusterGraph) -> Layout:
    return Layout.of(structure, cluster_regions(structure, graph))
