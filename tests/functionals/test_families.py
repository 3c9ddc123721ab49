import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from oracle import (
    CORPUS,
    VALUES,
    Enumeration,
    assert_same_marginals,
    corpus_model,
    needs_corpus,
    random_model,
    ring,
    seeds,
    spin_ring,
)
from scipy.special import entr

import varinf as vi
from varinf import examples
from varinf.functionals import FractionalBethe, is_concave
from varinf.graphs import pairwise_graph
from varinf.graphs.forests import appearance_probabilities
from varinf.graphs.scopes import Scopes
from varinf.solvers import optimize_weights, restarts

TORUS, SMALL = VALUES["torus"], VALUES["small"]


@pytest.mark.parametrize("coupling", ["0.2", "0.3", "0.44", "0.6"])
def test_the_torus(coupling):
    model = examples.ising_grid(8, float(coupling), torus=True)
    for name, build in {"bethe": vi.Bethe, "kikuchi_plaquette": vi.Kikuchi}.items():
        branches = TORUS[name][coupling]
        best = branches["ferromagnetic_per_site"] or branches["paramagnetic_per_site"]
        assert vi.solve(build(model)).log_z / 64 == pytest.approx(best, abs=1e-9)
    assert vi.solve(vi.MeanField(model)).log_z / 64 == pytest.approx(
        TORUS["mean_field"][coupling]["best_per_site"], abs=1e-9
    )
    assert vi.solve(vi.TreeReweighted(model)).log_z == pytest.approx(
        TORUS["trw"]["lnZ"]["8"][coupling], abs=1e-8
    )


@pytest.mark.parametrize("coupling", [0.6, -0.6])
def test_the_default_leaves_the_saddle_that_a_uniform_start_stays_on(coupling):
    bethe, expected = vi.Bethe(examples.ising_grid(8, coupling, torus=True)), TORUS["bethe"]["0.6"]
    assert vi.solve(bethe).log_z / 64 == pytest.approx(expected["ferromagnetic_per_site"])
    assert vi.solve(bethe, start="uniform").log_z / 64 == pytest.approx(
        expected["paramagnetic_per_site"]
    )


@pytest.mark.parametrize("case", SMALL["single_cycle"]["cases"])
def test_trw_on_cycles(case):
    run = vi.solve(vi.TreeReweighted(spin_ring(case)))
    assert (run.kind, run.log_z) == ("upper", pytest.approx(case["lnZ_trw"], abs=1e-9))


def test_the_misconception_network():
    model, expected = examples.misconception(), SMALL["misconception"]
    assert vi.solve(vi.TreeReweighted(model)).log_z == pytest.approx(expected["lnZ_trw_rho_3_4"])
    assert vi.solve(vi.Kikuchi(model)).log_z == pytest.approx(expected["lnZ"])
    optima = [float(run.log_z) for run in restarts(vi.MeanField(model), count=16)]
    assert [optima[0], optima[-1]] == pytest.approx(expected["mean_field_local_optima_200_starts"])


@needs_corpus
def test_libdais_three_values():
    model, expected = corpus_model("libdai_testfast"), CORPUS["libdai_testfast"]["libdai"]
    for key, build in {
        "bethe": vi.Bethe,
        "mean_field_from_uniform": vi.MeanField,
        "kikuchi_loops_to_4": vi.Kikuchi,
    }.items():
        assert vi.solve(build(model)).log_z == pytest.approx(expected[key], abs=1e-7)


def test_plaquettes_have_the_moebius_numbers():
    kikuchi = vi.Kikuchi(
        examples.ising_grid(4, 0.1, torus=True), examples.plaquettes(4, torus=True)
    )
    assert sorted(kikuchi.counting_numbers.sepsets) == [-1] * 32 + [1] * 16


@settings(max_examples=5)
@given(seeds)
def test_mean_field_is_the_exact_functional_of_its_q_at_every_step(seed):
    """Here Q is a spanning chain, so some factors join variables that no clique holds together."""
    model = examples.random_pairwise(6, examples.grid_edges(2, 3), 2, seed=seed)
    path = [(0, 1), (1, 2), (2, 5), (5, 4), (4, 3)]
    run = vi.solve(
        vi.MeanField(model, vi.ClusterGraph(path, [(k, k + 1) for k in range(4)])),
        vi.Gradient(),
        max_steps=3,
        start=seed,
    )
    tables = [*zip(run.cluster_beliefs.scopes, run.cluster_beliefs, strict=True)]
    tables += [
        (s, 1 / t) for s, t in zip(run.sepset_beliefs.scopes, run.sepset_beliefs, strict=True)
    ]
    q, p = (
        Enumeration(vi.Model.from_potentials(dict.fromkeys(range(6), 2), tables)),
        Enumeration(model),
    )
    assert (run.kind, q.log_z) == ("lower", pytest.approx(0, abs=1e-12))
    assert run.log_z == pytest.approx((q.p * p.logs + entr(q.p)).sum(), abs=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_mean_field_on_the_models_own_tree_is_exact(seed):
    oracle = Enumeration(model := random_model(seed, possible=True))
    run = vi.solve(vi.MeanField(model, vi.clique_tree(model)))
    assert run.log_z == pytest.approx(oracle.log_z, abs=1e-10)
    oracle.assert_marginals(run.marginals, 1e-8)


def test_mean_field_with_zeros_finds_a_support_or_proves_that_there_is_none():
    assert vi.solve(vi.MeanField(ring([[[1, 1], [0, 1]]] * 3))).log_z == pytest.approx(0, abs=1e-12)
    assert vi.solve(vi.MeanField(ring([[[0, 1], [1, 0]]] * 3))).status == "impossible"


@pytest.mark.parametrize("what", [vi.MeanField, vi.Bethe])
def test_coordinate_ascent_and_the_double_loop_never_descend(what):
    model = examples.ising_grid(5, (-3, 3), (-1, 1))
    solver = (
        vi.FixedPoint(0)
        if what is vi.MeanField
        else vi.DoubleLoop(inner_steps=2000, inner_tol=1e-8)
    )
    values = vi.solve(what(model), solver, max_steps=25, check_every=1, trace=True).trace.log_z[1:]
    assert (np.diff(values) > -1e-7).all() and values[-1] > values[0]


def test_join_graphs_run_from_bethe_to_exact():
    model = examples.ising_grid(4, (-0.8, 0.8), (-1, 1))
    graphs = [pairwise_graph(model), vi.join_graph(model, 2), vi.join_graph(model, 5)]
    pairwise, smallest, largest = (vi.solve(vi.FactoredEnergy(model, graph)) for graph in graphs)
    assert [pairwise.log_z, smallest.log_z] == pytest.approx([vi.solve(vi.Bethe(model)).log_z] * 2)
    assert (largest.kind, largest.log_z) == ("exact", pytest.approx(vi.exact(model).log_z))


@given(seeds)
def test_join_graphs_keep_their_limit(seed):
    model = random_model(seed, n=12, factors=30)
    assert vi.join_graph(model, 3).width < 3  # Its constructor checks running intersection.
    assert vi.join_graph(model, 12).is_forest


@given(seeds)
def test_the_pairwise_form_has_the_same_distribution(seed):
    oracle, pairwise = (
        Enumeration(model := random_model(seed, possible=True)),
        vi.to_pairwise(model),
    )
    assert max(len(scope) for scope, _ in pairwise.factors) <= 2
    assert vi.exact(pairwise).log_z == pytest.approx(oracle.log_z)
    oracle.assert_marginals(vi.exact(pairwise).marginals)


@given(seeds)
def test_default_weights_are_effective_resistances(seed):
    edges = examples.random_edges(90, 130, seed=seed)
    incidence = np.eye(90)[edges[:, 0]] - np.eye(90)[edges[:, 1]]
    expected = np.diag(incidence @ np.linalg.pinv(incidence.T @ incidence, 1e-10) @ incidence.T)
    np.testing.assert_allclose(appearance_probabilities(Scopes.rows(edges)), expected, atol=1e-9)


def test_optimised_weights_tighten_a_bound_with_wider_factors():
    model = random_model(4, n=7, factors=16, zeros=0, observed=0)
    tuned, plain = vi.solve(optimize_weights(model)), vi.solve(vi.TreeReweighted(model))
    assert tuned.kind == plain.kind == "upper"
    assert Enumeration(model).log_z < tuned.log_z < plain.log_z - 1e-3


def test_weights_not_known_to_be_valid_give_no_bound():
    model, trap = examples.ising_grid(4, 1.0, torus=True), TORUS["trap_rho_one_half"]["example"]
    run = vi.solve(vi.TreeReweighted(model, 0.5))
    assert (run.kind, run.log_z) == ("estimate", pytest.approx(trap["value"]))
    assert vi.solve(vi.TreeReweighted(model, 15 / 32)).kind == "upper"


def test_concavity():
    torus = examples.ising_grid(4, 1.0, torus=True)
    assert is_concave(vi.TreeReweighted(torus)) and is_concave(vi.Bethe(examples.misconception()))
    assert is_concave(FractionalBethe(torus, 0.5)) and not is_concave(FractionalBethe(torus, 0.51))


def test_a_users_own_entropy():
    """Written out by hand, Bethe's entropy gives Bethe's answer."""
    bethe = vi.Bethe(examples.misconception())

    def entropy(beliefs):
        clusters, sepsets = bethe.unpack(beliefs)
        return sum(jax.scipy.special.entr(b).sum() for b in clusters) + sum(
            jnp.sum(b * jnp.log(b)) for b in sepsets
        )

    run = vi.solve(bethe.with_entropy(entropy), vi.Newton())
    assert run.log_z == pytest.approx(SMALL["misconception"]["lnZ_bethe"])
    assert_same_marginals(run.marginals, vi.solve(bethe).marginals, 1e-7)
