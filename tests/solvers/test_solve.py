import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import (
    CORPUS,
    DATA,
    VALUES,
    Enumeration,
    assert_same_marginals,
    corpus_marginals,
    corpus_model,
    needs_corpus,
    ring,
    spin_ring,
)

import varinf as vi

SMALL = VALUES["small"]
BOTH = [vi.FixedPoint(), vi.Gradient(optax.adam(1e-2))]
both = pytest.mark.parametrize("solver", BOTH, ids=["messages", "adam"])


@needs_corpus
@both
@pytest.mark.parametrize("name", ["asia", "child", "alarm", "hepar2"])
def test_both_solvers_are_exact_on_real_clique_trees(name, solver):
    run = vi.solve(vi.FactoredEnergy(corpus_model(name)), solver)
    assert (run.status, run.kind) == ("converged", "exact")
    assert run.log_z == pytest.approx(CORPUS[name]["log_z"], abs=1e-6)
    assert_same_marginals(run.marginals, corpus_marginals(name), 1e-6)


@needs_corpus
@both
def test_both_solvers_reach_libdais_bethe_value(solver):
    run = vi.solve(vi.Bethe(corpus_model("libdai_testfast")), solver)
    assert run.log_z == pytest.approx(CORPUS["libdai_testfast"]["libdai"]["bethe"], abs=1e-7)


@both
def test_the_misconception_cycle(solver):
    expected, run = SMALL["misconception"], vi.solve(vi.Bethe(vi.examples.misconception()), solver)
    assert (run.status, run.kind) == ("converged", "estimate")
    assert run.log_z == pytest.approx(expected["lnZ_bethe"], abs=1e-9)
    np.testing.assert_allclose(list(run.marginals.values()), expected["bp_node"], atol=1e-6)
    np.testing.assert_allclose(list(run.cluster_beliefs), expected["bp_edge"], atol=1e-6)


def test_the_bethe_cluster_graph_has_the_bethe_value():
    model = vi.examples.misconception()
    run = vi.solve(vi.FactoredEnergy(model, vi.bethe_graph(model)), vi.FixedPoint())
    assert run.log_z == pytest.approx(SMALL["misconception"]["lnZ_bethe"], abs=1e-9)


@pytest.mark.parametrize("case", SMALL["single_cycle"]["cases"])
def test_single_cycles(case):
    run = vi.solve(vi.Bethe(spin_ring(case)), vi.FixedPoint())
    assert run.log_z == pytest.approx(case["lnZ_bethe"], abs=1e-9)


@both
@pytest.mark.parametrize("name", ["underflow.uai", "hard_zeros.uai", "disconnected.uai"])
def test_extreme_tables_on_trees(name, solver):
    model = vi.read(DATA / "cases" / name)
    run, oracle = vi.solve(vi.Bethe(model), solver), Enumeration(model)
    assert (run.status, run.kind) == ("converged", "exact")
    assert run.log_z == pytest.approx(oracle.log_z, abs=1e-7)
    oracle.assert_marginals(run.marginals, 1e-6)


def test_a_hub_whose_product_of_messages_underflows():
    edges = np.stack([np.zeros(2000, int), np.arange(1, 2001)], 1)
    model = vi.examples.ising(2001, edges, (-0.1, 0.1), (-0.1, 0.1))
    run, truth = vi.solve(vi.Bethe(model), vi.FixedPoint()), vi.exact(model)
    assert run.log_z == pytest.approx(truth.log_z, abs=1e-8)
    assert_same_marginals(run.marginals, truth.marginals, 1e-7)


def test_a_users_graph_may_hold_observed_variables():
    model = vi.examples.student()
    graph = vi.ClusterGraph(VALUES["student"]["cliques"], VALUES["student"]["edges"])
    model = model.observe({"G": "B"})
    run, oracle = vi.solve(vi.FactoredEnergy(model, graph), vi.FixedPoint()), Enumeration(model)
    for cluster, belief in zip(graph.clusters, run.cluster_beliefs, strict=True):
        np.testing.assert_allclose(belief, oracle.joint(cluster), atol=1e-8)


@both
@pytest.mark.parametrize("name", ["all_observed", "impossible"])
def test_evidence_that_leaves_nothing_to_infer(name, solver):
    model = vi.read(DATA / "cases" / f"{name}.uai", DATA / "cases" / f"{name}.uai.evid")
    run = vi.solve(vi.Bethe(model), solver)
    assert run.log_z == pytest.approx(Enumeration(model).log_z)
    assert run.status == ("impossible" if name == "impossible" else "converged")
    assert run.steps == 0


def test_arc_consistency_proves_a_chain_of_implications_impossible():
    equal = [([k, k + 1], np.eye(2)) for k in range(5)]
    model = vi.Model.from_potentials(dict.fromkeys(range(6), 2), equal).observe({0: 0, 5: 1})
    run = vi.solve(vi.Bethe(model), vi.FixedPoint())
    assert (run.status, run.log_z) == ("impossible", -np.inf)
    with pytest.raises(vi.ImpossibleError):
        _ = run.marginals


def test_not_converging_is_reported():
    slow = vi.solve(vi.Bethe(ring([[[1, 1], [0, 1]]] * 3)), vi.FixedPoint(), max_steps=1000)
    assert (slow.status, slow.steps) == ("max-steps", 1000)
    glass = vi.Bethe(vi.examples.ising_grid(6, (-6, 6), (-1, 1)))
    assert vi.solve(glass, vi.FixedPoint(damping=0), max_steps=2000).status == "oscillating"


def test_an_unfinished_run_on_a_tree_is_only_an_estimate():
    tree = vi.FactoredEnergy(vi.examples.student())
    assert vi.solve(tree, vi.FixedPoint(), max_steps=2).kind == "estimate"
    assert vi.solve(tree, vi.FixedPoint(), tol=1e-2).kind == "estimate"


def test_the_trace_and_zero_tolerance():
    functional = vi.Bethe(vi.examples.misconception())
    run = vi.solve(functional, vi.FixedPoint(), tol=0, max_steps=12005, trace=True)
    assert run.trace.steps.tolist() == [*range(0, 12001, 20), 12005]
    assert run.trace.residual[-1] == run.residual < 1e-14
    assert run.trace.log_z[-1] == pytest.approx(run.log_z)
    assert (np.diff(run.trace.seconds) >= 0).all()


def test_the_obvious_formulation_fails():
    functional = vi.FactoredEnergy(model := vi.examples.student())
    obvious = vi.Gradient(parameterization="softmax", penalty="none", safeguard=False)
    run = vi.solve(functional, obvious, max_steps=5000)
    assert not run.converged
    assert vi.compare({"obvious": run}, vi.exact(model)).rows[0].marginal_error > 0.1


def test_gradient_passes_no_messages(monkeypatch):
    from varinf.operator.operator import Operator

    functional = vi.Bethe(vi.examples.misconception())
    start = vi.functionals.Point(
        vi.Beliefs(jnp.full(16, 0.25), jnp.full(8, 0.5)), vi.Multipliers(jnp.zeros(16))
    )
    monkeypatch.delattr(Operator, "send")

    def moved(solver, f):
        return solver.point(f, solver.step(f, solver.init(f, start))).beliefs.clusters

    for solver in (BOTH[1], vi.Gradient()):
        assert abs(jax.jit(moved)(solver, functional) - 0.25).max() > 1e-4


@both
def test_new_table_values_compile_nothing(solver, compilations):
    model = vi.examples.ising_grid(4, (-1, 1), (-1, 1))
    vi.solve(vi.Bethe(model), solver)
    compilations.clear()
    unary, pairwise = (np.array(table) for table in model.tables)
    pairwise[0, 0, 0], unary[1, 0] = -np.inf, -2000
    changed = vi.Model.pairwise(unary, vi.examples.grid_edges(4), pairwise)
    run = vi.solve(vi.Bethe(changed), solver, tol=1e-7, max_steps=20_000)
    assert run.converged and not compilations


@both
def test_precision_follows_the_input(solver):
    model = vi.examples.ising_grid(3, 0.3, 0.1)
    host = vi.solve(vi.Bethe(model), solver)
    assert isinstance(host.marginals[0], np.ndarray) and host.log_z.dtype == np.float64
    assert not jax.config.jax_enable_x64
    single = vi.solve(vi.Bethe(jax.tree.map(jnp.asarray, model)), solver)
    assert isinstance(single.marginals[0], jax.Array) and single.log_z.dtype == jnp.float32
    assert single.converged and single.log_z == pytest.approx(host.log_z, abs=1e-4)


def test_a_numpy_model_stays_float64_inside_a_users_jit():
    model, seen = vi.examples.misconception(), []
    jax.jit(lambda: seen.append(vi.solve(vi.Bethe(model), vi.FixedPoint()).log_z))()
    assert seen[0] == pytest.approx(SMALL["misconception"]["lnZ_bethe"], abs=1e-12)
