"""Built-in models: three from the textbooks, and seeded generators."""

from varinf.examples.generators import (
    complete_edges,
    grid_edges,
    ising,
    ising_grid,
    plaquettes,
    potts,
    potts_grid,
    random_edges,
    random_graph,
    random_pairwise,
    random_tree,
    spin_glass,
    tree_edges,
)
from varinf.examples.textbook import asia, misconception, student

__all__ = [
    "asia",
    "complete_edges",
    "grid_edges",
    "ising",
    "ising_grid",
    "misconception",
    "plaquettes",
    "potts",
    "potts_grid",
    "random_edges",
    "random_graph",
    "random_pairwise",
    "random_tree",
    "spin_glass",
    "student",
    "tree_edges",
]
