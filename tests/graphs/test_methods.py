"""Each routine on graphs does what it is for."""

import numpy as np
import pytest

import varinf as vi
from varinf.graphs.colouring import colour
from varinf.graphs.cutsets import cutset, tractable_blocks
from varinf.graphs.forests import appearance_probabilities
from varinf.graphs.mini_buckets import Cap, Partition, StrongestTogether, mini_buckets
from varinf.graphs.orders import HEURISTICS, find_order, measure, moralize, sweep
from varinf.graphs.scopes import Scopes


def graph_of(edges):
    return moralize(edges.tolist(), range(edges.max() + 1))


def test_noisy_restarts_beat_every_single_heuristic():
    graph = graph_of(vi.examples.random_edges(90, 250, seed=3))
    counts = [2] * len(graph)
    single = [find_order(graph, counts, method) for method in HEURISTICS]
    single.append(measure(graph, counts, sweep(graph)))
    found = find_order(graph, counts)
    assert found.entries < 0.8 * min(order.entries for order in single)
    assert measure(graph, counts, found.variables) == found


def test_a_cutset_is_small_and_leaves_an_order_within_the_cap():
    graph = graph_of(vi.examples.grid_edges(8))
    order, aside = cutset(graph, [2] * 64, Cap(2), [1.0] * 64)
    rest = {vertex: graph[vertex] - set(aside) for vertex in order.variables}
    assert measure(rest, [2] * 64, order.variables).width == 1
    assert len(aside) < 32  # One colour of the chessboard would do.
    blocks = tractable_blocks(graph, [2] * 64, Cap(2), [1.0] * 64)
    assert sorted(v for block in blocks for v in block.variables) == list(range(64))


def test_strongly_coupled_tables_share_a_mini_bucket():
    star = [(0, 1), (0, 2), (0, 3), (0, 4)]
    by_strength = StrongestTogether([2] * 5, Cap(3), star, [0.9, 0.1, 0.1, 0.8])
    assert mini_buckets(star, range(5), by_strength).scopes[:2] == [(0, 1, 4), (0, 2, 3)]
    by_scope = Partition([2] * 5, Cap(3))
    assert mini_buckets(star, range(5), by_scope).scopes[:2] == [(0, 1, 2), (0, 3, 4)]


def test_appearance_probabilities_are_effective_resistances_across_blocks():
    edges = np.concatenate([vi.examples.grid_edges(9, 12), 108 + vi.examples.complete_edges(4)])
    incidence = np.eye(112)[edges[:, 0]] - np.eye(112)[edges[:, 1]]
    expected = np.diag(incidence @ np.linalg.pinv(incidence, rcond=1e-9))
    assert appearance_probabilities(Scopes.rows(edges)) == pytest.approx(expected)


def test_a_grid_takes_two_colours():
    edges = vi.examples.grid_edges(5)
    colours = colour(np.flatnonzero((edges == vertex).any(1)) for vertex in range(25))
    assert colours.tolist() == [0, 1] * 12 + [0]
