import networkx as nx
import numpy as np
import pytest
from oracle import Enumeration

import varinf as vi
from varinf.formats import from_networkx, from_pgmpy, from_pyagrum

# Both packages warn of deprecations of their own as they are imported.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def test_a_pgmpy_bayesian_network():
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    states = {f"v{index}": 2 + index % 3 for index in range(6)}
    network = DiscreteBayesianNetwork.get_random(
        n_nodes=6, edge_prob=0.6, node_names=list(states), n_states=states, seed=1
    )
    ours, theirs = vi.exact(from_pgmpy(network).observe({"v5": 1})), VariableElimination(network)
    for name in ("v0", "v1", "v2"):
        expected = theirs.query([name], {"v5": 1}, show_progress=False).values
        np.testing.assert_allclose(ours.marginals[name], expected, atol=1e-6)


def test_a_pgmpy_markov_network_whose_factors_order_their_states_differently():
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork([("a", "b")])
    names = {"a": ["x", "y"], "b": [0, 1, 2]}
    network.add_factors(
        DiscreteFactor(["a", "b"], [2, 3], range(6), names),
        DiscreteFactor(["a"], [2], [10, 1], {"a": ["y", "x"]}),
    )
    np.testing.assert_allclose(vi.exact(from_pgmpy(network)).marginals["a"], [3 / 123, 120 / 123])


@pytest.mark.parametrize("kind", ["bayesian", "markov"])
def test_pyagrum(kind):
    import pyagrum as gum

    gum.initRandom(1)
    if kind == "bayesian":
        engine = gum.LazyPropagation(network := gum.fastBN("a{x|y|z}->b[4]->d;a->c->d;e"))
    else:
        network = gum.fastMRF("a{x|y|z}--b[4]--c;c--d;d--a;e")
        engine = gum.ShaferShenoyMRFInference(network)
    engine.setEvidence({"a": "y"} if kind == "markov" else {"d": 1})
    ours = vi.exact(from_pyagrum(network).observe({"a": "y"} if kind == "markov" else {"d": "1"}))
    for name in "abcde":
        np.testing.assert_allclose(
            ours.marginals[name], engine.posterior(name).toarray(), atol=1e-9
        )


def test_networkx_spins():
    graph = nx.cycle_graph(5)
    nx.set_edge_attributes(graph, 0.7, "weight")
    expected = np.log((2 * np.cosh(0.7)) ** 5 + (2 * np.sinh(0.7)) ** 5)
    assert vi.exact(from_networkx(graph)).log_z == pytest.approx(expected)


def test_networkx_never_guesses_which_way_a_table_faces():
    graph, table = nx.Graph(), np.array([[1, 2], [0, 4]])
    graph.add_node("b", states=["off", "on"])
    graph.add_edge("a", "b", potential=table)
    with pytest.raises(vi.InputError, match="rows"):
        from_networkx(graph)
    graph.edges["a", "b"]["rows"] = "a"
    for each in (graph, nx.DiGraph([("a", "b", {"potential": table})])):
        np.testing.assert_allclose(vi.exact(from_networkx(each)).joint("ab"), table / 7)


@pytest.mark.parametrize("convert", [from_pgmpy, from_pyagrum])
def test_another_object_is_refused(convert):
    with pytest.raises(vi.InputError, match="expected"):
        convert(nx.Graph())


def test_noisy_or_equals_its_full_table():
    causes = {"a": 0.3, "b": [0.0, 0.5, 0.9], "c": 0.6}
    hidden, factors = vi.noisy_or("y", causes, leak=0.1)
    model = vi.Model.from_potentials({"a": 2, "b": 3, "c": 2, "y": 2} | hidden, factors)
    off = 0.9 * np.einsum("a,b,c->abc", [1, 0.7], [1, 0.5, 0.1], [1, 0.4])
    np.testing.assert_allclose(12 * Enumeration(model).joint("abcy"), np.stack([off, 1 - off], -1))


def test_noisy_or_with_a_thousand_parents():
    hidden, factors = vi.noisy_or("y", dict.fromkeys(range(1000), 0.002))
    model = vi.Model.from_potentials(dict.fromkeys([*range(1000), "y"], 2) | hidden, factors)
    assert vi.exact(model).marginals["y"][0] == pytest.approx(0.999**1000)
