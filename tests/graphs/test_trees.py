import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import ASIA, VALUES, random_model, seeds

import varinf as vi
from varinf import graphs
from varinf.graphs.orders import HEURISTICS


def edges(graph):
    return {frozenset((a, b)) for a in graph for b in graph[a]}


@pytest.mark.parametrize("letters", VALUES["asia"]["orders"])
def test_worked_eliminations_of_asia(letters):
    expected, model = VALUES["asia"]["orders"][letters], vi.examples.asia()
    order = [ASIA[letter] for letter in letters]

    def spelled(words):
        return {frozenset(ASIA[letter] for letter in word) for word in words}

    tree = vi.clique_tree(model, order)
    assert set(map(frozenset, tree.clusters)) == spelled(expected["maximal"])
    assert tree.width == expected["width"]
    fill = edges(graphs.triangulate(model, order)) - edges(graphs.moral_graph(model))
    assert fill == spelled(expected["fill"])


def test_worked_elimination_of_the_student_network():
    expected, tree = VALUES["student"], vi.clique_tree(vi.examples.student(), list("CDIHGSLJ"))
    cliques = [frozenset(clique) for clique in expected["cliques"]]
    ours = {frozenset(frozenset(tree.clusters[i]) for i in edge) for edge in tree.edges}
    assert ours == {frozenset(cliques[i] for i in edge) for edge in expected["edges"]}


@given(seeds, st.sampled_from(["search", *HEURISTICS]))
def test_clique_trees_are_minimal_forests_that_cover_the_factors(seed, method):
    model = random_model(seed, n=12, factors=14, observed=0)
    tree = vi.clique_tree(model, method)  # Its constructor checks running intersection.
    cliques = list(map(set, tree.clusters))
    assert tree.is_forest
    assert not any(a <= b for a, b in itertools.permutations(cliques, 2))
    for scope, _ in model.factors:
        free = {name for name in scope if len(model.states(name)) > 1}
        assert not free or any(free <= clique for clique in cliques)
    spanning = graphs.spanning_clique_tree(tree.clusters)
    assert sum(map(len, spanning.sepsets)) == sum(map(len, tree.sepsets))


@given(seeds, st.sampled_from(HEURISTICS))
def test_each_heuristic_always_takes_a_lowest_score(seed, method):
    model = random_model(seed, n=14, factors=25, observed=0)
    graph = graphs.moral_graph(model)

    def score(vertex):
        missing = [(a, b) for a, b in itertools.combinations(graph[vertex], 2) if b not in graph[a]]
        if method == "weighted-min-fill":
            return sum(len(model.states(a)) * len(model.states(b)) for a, b in missing)
        return len(graph[vertex] if method == "min-degree" else missing)

    for vertex in graphs.elimination_order(model, method):
        assert score(vertex) == min(map(score, graph))
        for other in (near := graph.pop(vertex)):
            graph[other] = (graph[other] | near) - {other, vertex}
    assert not graph


def test_the_search_finds_a_grids_width():
    assert vi.clique_tree(vi.examples.ising_grid(20, 1.0)).width == 20


def test_cliques_with_no_junction_tree_are_refused():
    with pytest.raises(vi.InputError, match="running intersection"):
        graphs.spanning_clique_tree(["XR", "AT", "TLR", "RLDB", "BSD", "LSD"])
    with pytest.raises(vi.InputError, match="running intersection"):
        graphs.spanning_clique_tree(["AB", "BD", "DC", "CA"])
    assert (
        sum(map(len, graphs.spanning_clique_tree(["XR", "AT", "TLR", "RLDB", "BSDL"]).sepsets)) == 7
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((["AB", "BC", "CA"], [(0, 1), (1, 2)]), "variable A: no path"),
        ((["AB", "BC", "BD"], [(0, 1), (1, 2), (2, 0)]), "variable B: edge .* closes a loop"),
        ((["AB", "BC"], [(0, 1)], ["A"]), "variable A is on edge"),
        ((["AB", "BC"], [(0, 2)]), "must join"),
    ],
)
def test_faulty_cluster_graphs_are_refused(arguments, words):
    with pytest.raises(vi.InputError, match=words):
        vi.ClusterGraph(*arguments)


def test_family_preservation_is_checked():
    graph = vi.ClusterGraph(["AB", "BC", "CD"], [(0, 1), (1, 2)])
    with pytest.raises(vi.InputError, match=r"factor over \(D, A\).*variable A"):
        vi.FactoredEnergy(vi.examples.misconception(), graph)


def test_an_incomplete_order_is_refused():
    with pytest.raises(vi.InputError, match="leaves out variable D"):
        vi.clique_tree(vi.examples.misconception(), list("ABC"))


def test_the_bethe_graph_is_bipartite_with_single_sepsets():
    graph = vi.bethe_graph(vi.examples.misconception())
    assert [len(cluster) for cluster in graph.clusters] == [1] * 4 + [2] * 4
    assert np.bincount(np.ravel(graph.edges)).tolist() == [2] * 8
    assert {len(sepset) for sepset in graph.sepsets} == {1}
