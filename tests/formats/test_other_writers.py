"""Files and objects of pgmpy and pyAgrum, against those libraries' own tables."""

import itertools

import numpy as np
import pytest
from oracle import Enumeration

import varinf as vi
from varinf.formats import from_pgmpy, from_pyagrum

# Both packages warn of deprecations of their own as they are imported.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SEEDS = range(12)


def random_families(seed):
    """Sizes, mixed or equal, and each variable's parents in no particular order."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, 5) if seed % 2 else np.full(5, 2 + seed % 3)
    order = rng.permutation(list("abcde")).tolist()
    parents = {name: rng.permutation(order[:i])[:3].tolist() for i, name in enumerate(order)}
    return rng, dict(zip("abcde", sizes.tolist(), strict=True)), parents


def joint(model, names=None):
    return Enumeration(model).joint(model.variables if names is None else names)


def read(tmp_path, text):
    (tmp_path / "m.uai").write_bytes(text.encode())
    return vi.read(tmp_path / "m.uai")


def pyagrum_file(tmp_path, kind, seed):
    """The text of a random network, and its joint distribution by pyAgrum's own look-up."""
    import pyagrum as gum

    _, sizes, parents = random_families(seed)
    gum.initRandom(seed + 1)
    network = gum.BayesNet() if kind == "BAYES" else gum.MarkovRandomField()
    for name, size in sizes.items():
        network.add(name, size)
    for child, own in parents.items():
        if kind == "BAYES":
            for parent in own:
                network.addArc(parent, child)
        else:
            network.addFactor([*own, child])
    if kind == "BAYES":
        network.generateCPTs()
        tensors = list(map(network.cpt, sizes))
        gum.saveBN(network, str(tmp_path / "gum.uai"))
    else:
        network.generateFactors()
        tensors = list(map(network.factor, network.factors()))
        gum.saveMRF(network, str(tmp_path / "gum.uai"))
    weights = np.ones(tuple(sizes.values()))
    for tensor in tensors:
        for entry in tensor.loopIn():
            states = entry.todict()
            weights[tuple(states.get(name, slice(None)) for name in sizes)] *= tensor.get(entry)
    np.testing.assert_allclose(joint(from_pyagrum(network)), weights / weights.sum())
    return (tmp_path / "gum.uai").read_text(), weights / weights.sum()


@pytest.mark.parametrize("kind", ["BAYES", "MARKOV"])
def test_files_that_pyagrum_writes(tmp_path, kind):
    for seed in SEEDS:
        text, expected = pyagrum_file(tmp_path, kind, seed)
        for saved in (text, text.replace(" \n", "\r\n").rstrip(), text.replace(" ", "\t")):
            np.testing.assert_allclose(joint(read(tmp_path, saved)), expected, rtol=1e-4)


@pytest.mark.parametrize(("kind", "old", "new"), [("BAYES", "   #", " #"), ("MARKOV", "{", "")])
def test_an_edited_file_of_pyagrum_is_refused(tmp_path, kind, old, new):
    text, _ = pyagrum_file(tmp_path, kind, 0)
    with pytest.raises(vi.InputError, match=r"line \d+: .*pyAgrum"):
        read(tmp_path, text.replace(old, new))


def pgmpy_network(kind, seed):
    from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

    rng, sizes, parents = random_families(seed)
    network = DiscreteBayesianNetwork() if kind == "BAYES" else DiscreteMarkovNetwork()
    network.add_nodes_from(sizes)
    for child, own in parents.items():
        shape = [sizes[name] for name in own]
        table = rng.dirichlet(np.ones(sizes[child]), int(np.prod(shape))).T
        if kind == "BAYES":
            network.add_edges_from((parent, child) for parent in own)
            network.add_cpds(TabularCPD(child, sizes[child], table, own, shape))
        else:
            network.add_edges_from(itertools.combinations([child, *own], 2))
            network.add_factors(DiscreteFactor([child, *own], [sizes[child], *shape], table))
    return network, sorted(sizes, key=lambda name: (sizes[name], name))  # Its files' numbering.


@pytest.mark.parametrize("kind", ["BAYES", "MARKOV"])
def test_files_that_pgmpy_writes(tmp_path, kind):
    from pgmpy.readwrite import UAIWriter

    for seed in SEEDS:
        network, names = pgmpy_network(kind, seed)
        text = str(UAIWriter(network))
        for saved in (text, " ".join(text.split())):
            np.testing.assert_allclose(
                joint(read(tmp_path, saved)), joint(from_pgmpy(network), names)
            )


def test_a_file_of_pgmpy_rounded_beyond_recognition_is_refused(tmp_path):
    from pgmpy.readwrite import UAIWriter

    with pytest.raises(vi.InputError, match=r"BAYES table \d sums to .*pgmpy"):
        read(tmp_path, str(UAIWriter(pgmpy_network("BAYES", 1)[0], round_values=1)))


def test_a_table_that_fits_both_orders_is_refused_only_in_the_layout_of_pgmpy(tmp_path):
    shift = "0.0 1.0 0.0 0.0 0.0 1.0 1.0 0.0 0.0"
    text = f"BAYES\n2\n3 3\n2\n1 0\n2 0 1\n\n3\n0.5 0.3 0.2\n9\n{shift}"
    with pytest.raises(vi.InputError, match="format's order and in pgmpy's"):
        read(tmp_path, text)
    for other in (text.replace("\n9", "\n\n9"), text.replace("BAYES", "MARKOV")):
        np.testing.assert_allclose(joint(read(tmp_path, other), [1]), [0.2, 0.5, 0.3])


@pytest.mark.parametrize(
    "entries",
    [
        "0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6",
        "0.1 0.0 0.2 0.0 0.3 0.0 0.4 0.0",  # Conditioned on evidence.
        "1 2 3 4 5 6 7 8",
    ],
)
@pytest.mark.parametrize("comments", [("", "", ""), ("   # P(A)", "   # P(B)", "   # P(C | A, B)")])
def test_other_bayes_files_are_read_by_the_format(tmp_path, entries, comments):
    scopes = "1 0{}\n1 1{}\n3 0 1 2{}".format(*comments)
    model = read(tmp_path, f"BAYES\n3\n2 2 2\n3\n{scopes}\n\n2\n0.5 0.5\n2\n0.5 0.5\n8\n{entries}")
    np.testing.assert_allclose(model.factors[2].table.ravel(), np.array(entries.split(), float))


@pytest.mark.parametrize(
    "kind", ["OR", "AND", "MAX", "MIN", "MEDIAN", "COUNT", "NoisyOR", "NoisyAND", "Logit"]
)
def test_pyagrum_nodes_that_store_no_table(kind):
    import pyagrum as gum

    network = gum.BayesNet()
    child = gum.RangeVariable("y", "", 0, 1)
    is_weighted = kind in ("NoisyOR", "NoisyAND", "Logit")
    getattr(network, f"add{kind}")(*([child, 0.1] if is_weighted else [child]))
    for parent, weight in zip("pqr", (0.2, 0.5, 0.7), strict=True):
        network.add(parent, 2)
        network.cpt(parent).fillWith([weight, 1 - weight])
        if is_weighted:
            network.addWeightedArc(parent, "y", weight)
        else:
            network.addArc(parent, "y")
    engine = gum.LazyPropagation(network)
    engine.setEvidence({"y": 1})
    ours = vi.exact(from_pyagrum(network).observe({"y": 1}))
    assert np.exp(ours.log_z) == pytest.approx(engine.evidenceProbability())
    for name in "pqr":
        np.testing.assert_allclose(ours.marginals[name], engine.posterior(name).tolist())


def test_a_pyagrum_node_with_too_many_parents_to_write_out_is_refused():
    import pyagrum as gum

    network = gum.BayesNet()
    network.addOR(gum.LabelizedVariable("y", "", 2))
    for parent in range(50):
        network.addArc(network.add(f"x{parent}", 2), network.idFromName("y"))
    with pytest.raises(vi.TooLargeError):
        from_pyagrum(network)


def test_a_pgmpy_variable_in_no_factor_is_refused_in_every_kind_of_graph():
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteMarkovNetwork, FactorGraph, JunctionTree

    factor = DiscreteFactor(["a", "b"], [2, 3], range(1, 7))
    factor_graph = FactorGraph([("a", factor), ("b", factor)])
    tree = JunctionTree()
    tree.add_node(("a", "b"))
    for graph, loose in [
        (DiscreteMarkovNetwork([("a", "b")]), "z"),
        (factor_graph, "z"),
        (tree, ("b", "z")),
    ]:
        graph.add_factors(factor)
        assert vi.exact(from_pgmpy(graph)).log_z == pytest.approx(np.log(21))
        graph.add_node(loose)
        with pytest.raises(vi.InputError, match="variable z is in no factor"):
            from_pgmpy(graph)
