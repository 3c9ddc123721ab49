"""Structure without numbers: orders, clique trees, cluster graphs and region graphs."""

from varinf.graphs.clusters import ClusterGraph
from varinf.graphs.loopy import bethe_graph, join_graph, pairwise_graph
from varinf.graphs.trees import (
    clique_tree,
    elimination_order,
    moral_graph,
    spanning_clique_tree,
    triangulate,
)

__all__ = [
    "ClusterGraph",
    "bethe_graph",
    "clique_tree",
    "elimination_order",
    "join_graph",
    "moral_graph",
    "pairwise_graph",
    "spanning_clique_tree",
    "triangulate",
]
