import optax
import pytest
from oracle import (
    CORPUS,
    VALUES,
    assert_same_marginals,
    corpus_model,
    corpus_names,
    needs_corpus,
    ring,
)

import varinf as vi
from varinf.solvers import anneal, restarts

GRADIENTS = {
    "gradient": vi.Gradient(),
    "adam": vi.Gradient(vi.solvers.NamedOptimizer("adam", 1e-2)),
    "lbfgs": vi.Gradient(optax.lbfgs()),
    "natural": vi.Gradient(natural=True),
}


@needs_corpus
@pytest.mark.optimized
@pytest.mark.parametrize("name", corpus_names(lambda entry: entry["family"] == "glass"))
def test_the_default_converges_on_spin_glasses(name):
    run = vi.solve(vi.Bethe(corpus_model(name)))
    assert run.converged and run.log_z > CORPUS[name]["libdai"]["bethe"] - 1e-4


@needs_corpus
@pytest.mark.optimized
@pytest.mark.parametrize("how", GRADIENTS)
@pytest.mark.parametrize("name", [*(f"glass_c1_{k}" for k in range(5)), "alarm", "Promedus_24"])
def test_gradients_reach_the_message_fixed_point(name, how):
    bethe = vi.Bethe(corpus_model(name))
    run, expected = vi.solve(bethe, GRADIENTS[how]), vi.solve(bethe, vi.FixedPoint())
    assert run.converged and run.log_z == pytest.approx(expected.log_z, abs=1e-6)
    assert_same_marginals(run.marginals, expected.marginals, 1e-6)


def test_the_default_arrives_where_messages_oscillate_and_counts_all_its_work():
    bethe = vi.Bethe(vi.examples.ising_grid(7, (-8, 8), (-1, 1), seed=5))
    assert vi.solve(bethe, vi.FixedPoint()).status == "oscillating"
    run = vi.solve(bethe)
    assert run.converged and vi.residual(bethe, run.beliefs, run.multipliers) < 1e-9
    assert run.solver == "fixed-point + double-loop + sparse-newton"
    assert (run.trace.steps[-1], run.trace.work[-1]) == (run.steps, run.work)
    assert vi.solve(bethe, tol=0, max_steps=900).steps == 900


def test_the_default_reaches_an_optimum_on_the_boundary():
    run = vi.solve(vi.Bethe(ring([[[1, 1], [0, 1]]] * 3)))
    assert run.converged and run.log_z == pytest.approx(0, abs=1e-7)


def test_annealing_and_restarts_find_the_ordered_phase():
    bethe = vi.Bethe(vi.examples.ising_grid(6, 0.6, torus=True))
    expected = VALUES["torus"]["bethe"]
    runs = anneal(bethe, vi.FixedPoint(), stages=3)
    assert runs[0].log_z / 36 == pytest.approx(expected["0.2"]["paramagnetic_per_site"])
    assert runs[-1].log_z / 36 == pytest.approx(expected["0.6"]["ferromagnetic_per_site"])
    best, *_ = batch = restarts(bethe, vi.FixedPoint(), count=4, seed=3)
    assert best.log_z == pytest.approx(runs[-1].log_z)
    alone = [vi.solve(bethe, vi.FixedPoint(), start=seed).steps for seed in range(3, 7)]
    assert sorted(run.steps for run in batch) == sorted(alone)
