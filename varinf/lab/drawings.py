"""Clique trees and cluster graphs, drawn with their sepsets."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from scipy.sparse import coo_array, csgraph

from varinf._base.arrays import Floats
from varinf._base.errors import TooLargeError
from varinf.graphs import ClusterGraph
from varinf.lab.canvas import Picture, literal

MAX_CLUSTERS = 300


def draw(graph: ClusterGraph) -> Picture:
    """Clusters as rounded boxes, and each edge's sepset as a square one."""
    if len(graph.clusters) > MAX_CLUSTERS:
        raise TooLargeError(f"{len(graph.clusters)} clusters; a drawing takes {MAX_CLUSTERS}")
    clusters, sepsets = (
        [_label(names) for names in part] for part in (graph.clusters, graph.sepsets)
    )
    longest = max((len(line) for text in clusters for line in text.split("\n")), default=1)
    unit = 0.9 + 0.15 * longest  # Inches for an edge.
    places = unit * _layout(graph)
    low, high = places.min(0, initial=0) - unit / 2, places.max(0, initial=0) + unit / 2
    figure = Figure(figsize=tuple(high - low))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    for edge, text in zip(graph.edges, sepsets, strict=True):
        axes.plot(*places[list(edge)].T, color="0.4", linewidth=1)
        box = {"boxstyle": "square", "fc": "#FFF4DE", "ec": "0.5"}
        x, y = places[list(edge)].mean(0)
        axes.text(x, y, text, ha="center", va="center", fontsize=8, bbox=box)
    for (x, y), text in zip(places, clusters, strict=True):
        box = {"boxstyle": "round,pad=0.5", "fc": "#DCECF7", "ec": "#0072B2"}
        axes.text(x, y, text, ha="center", va="center", fontsize=10, bbox=box)
    return Picture(figure)


def _label(names: tuple[object, ...]) -> str:
    return "\n".join(map(literal, textwrap.wrap(", ".join(map(str, names)), 18))) or "∅"


def _layout(graph: ClusterGraph) -> Floats:
    """Points whose distances match those in the graph, by stress majorisation."""
    n, ends = len(graph.clusters), np.array(graph.edges, int).reshape(-1, 2).T
    if n < 2:
        return np.zeros((n, 2))
    wanted = csgraph.shortest_path(
        coo_array((np.ones(ends.shape[1]), ends), (n, n)).tocsr(), directed=False, unweighted=True
    )
    wanted[np.isinf(wanted)] = wanted[np.isfinite(wanted)].max() / 2 + 1
    centring, weights = np.eye(n) - 1 / n, np.where(wanted > 0, 1 / np.maximum(wanted, 1) ** 2, 0)
    values, vectors = np.linalg.eigh(-centring @ wanted**2 @ centring / 2)
    places = (vectors * np.sqrt(np.abs(values)))[:, :-3:-1]
    places = places + np.random.default_rng(0).normal(0, 0.05, places.shape)
    inverse = np.linalg.pinv(np.diag(weights.sum(1)) - weights)
    for _ in range(300):
        pull = weights * wanted / (np.linalg.norm(places[:, None] - places, axis=-1) + 1e-9)
        places = inverse @ (pull.sum(1)[:, None] * places - pull @ places)
    return places
