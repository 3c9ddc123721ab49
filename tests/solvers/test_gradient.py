"""`Gradient` leaves its optimiser alone, and without one is quick."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import varinf as vi
from varinf.solvers import NamedOptimizer

BETHE = vi.Bethe(vi.examples.ising_grid(3, coupling=(-1, 1), field=(-1, 1)))


@pytest.fixture(scope="module")
def log_z():
    return vi.solve(BETHE, vi.FixedPoint()).log_z


def test_without_adapting_the_iterates_are_those_of_a_plain_optax_loop(x64):
    adam = optax.adam(0.03)
    solver = vi.Gradient(adam, adapt=False, rate=0)
    zeros = np.zeros(BETHE.operator.links.size)
    tables = np.ones(BETHE.operator.clusters.size) / 4, np.ones(BETHE.operator.sepsets.size) / 2
    start = vi.functionals.Point(vi.Beliefs(*tables), vi.Multipliers(zeros))

    def loss(x):
        return -solver.objective(BETHE, solver.method.beliefs(BETHE, x), zeros)

    def plain_step(carry, _):
        x, state = carry
        update, state = adam.update(jax.grad(loss)(x), state)
        return (x + update, state), None

    @jax.jit
    def plain_loop():
        x = solver.init(BETHE, start).primal.parameters
        (x, _), _ = jax.lax.scan(plain_step, (x, adam.init(x)), length=40)
        return solver.method.beliefs(BETHE, x)

    run = vi.solve(BETHE, solver, start=start, tol=0, max_steps=40)
    np.testing.assert_allclose(run.beliefs.clusters, plain_loop().clusters, atol=1e-8)
    assert (run.trace.scale == 1).all() and run.work == 40


def test_sgd_at_100_does_not_converge_where_a_sensible_rate_does(log_z):
    def run(rate):
        return vi.solve(BETHE, vi.Gradient(NamedOptimizer("sgd", rate), adapt=False), max_work=9000)

    assert run(100).residual > 1e-2
    assert run(0.1).converged and run(0.1).log_z == pytest.approx(log_z)


def test_learning_rates_differ_in_work_and_share_a_program(log_z, compilations):
    def run(rate):
        return vi.solve(BETHE, vi.Gradient(NamedOptimizer("adam", rate)))

    usual = run(1e-2)
    compilations.clear()
    slow = run(1e-3)
    assert not compilations
    assert usual.converged and slow.converged and usual.log_z == pytest.approx(log_z)
    assert slow.work > 1.5 * usual.work
    assert usual.trace.scale.max() == 1 > usual.trace.scale.min()


def test_vmap_over_a_rate_that_a_closure_hides(x64):
    def work(rate):
        return vi.solve(BETHE, vi.Gradient(optax.adam(rate)), tol=1e-3).work

    slow, usual = jax.vmap(work)(jnp.array([1e-3, 1e-2]))
    assert usual < slow < 50_000


OTHERS = {
    "backtracking": optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15)),
    "lookahead": optax.lookahead(optax.adam(1e-2), 5, 0.5),
    "polyak": optax.polyak_sgd(0.1, f_min=-100),
}


@pytest.mark.parametrize("name", OTHERS)
def test_optimisers_that_want_more_than_a_gradient(name, log_z):
    run = vi.solve(BETHE, vi.Gradient(OTHERS[name]), tol=1e-6 if name == "polyak" else None)
    assert run.converged and run.log_z == pytest.approx(log_z)
    assert (run.work >= 2 * run.steps) if name == "backtracking" else (run.work == run.steps)


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"dual": NamedOptimizer("sgd", 0.1)}, "adam"), ({"safeguard": True}, "safeguarded-adam")],
)
def test_multipliers_that_move_at_every_step(settings, name, log_z):
    run = vi.solve(BETHE, vi.Gradient(**settings))
    assert run.converged and run.log_z == pytest.approx(log_z) and run.solver == name


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: vi.Gradient(optax.adam), "call it"),
        (lambda: vi.Gradient("adam"), "must be an optax optimiser"),
        (lambda: vi.Gradient(optax.contrib.sophia(0.1)), "cannot run"),
        (lambda: vi.Gradient(dual=optax.sgd(0.1), rate=1), "not both"),
        (lambda: vi.Gradient(weight=0), "positive"),
        (lambda: vi.Gradient(natural=True, memory=3), "memory"),
        (lambda: NamedOptimizer("adma", 0.1), "no optimiser named"),
        (lambda: NamedOptimizer("adam", "fast"), "learning_rate"),
        (lambda: NamedOptimizer("adam", 0.1, beta=0.9), "beta"),
    ],
)
def test_refusals(make, reason):
    with pytest.raises(vi.InputError, match=reason):
        make()


def test_the_memory_saves_most_of_the_gradients():
    quick = vi.solve(BETHE, vi.Gradient())
    plain = vi.solve(BETHE, vi.Gradient(natural=True))
    assert quick.converged and plain.converged and quick.work < plain.work / 3


def test_extrapolation_does_not_stop_at_the_saddle():
    bethe = vi.Bethe(vi.examples.ising_grid(3, 0.6, torus=True))
    ordered = vi.solve(bethe, vi.FixedPoint()).log_z
    assert vi.solve(bethe, vi.Gradient()).log_z == pytest.approx(ordered)


def sharpness(beliefs, strength):
    return -strength * jnp.sum(beliefs.sepsets**2)


def test_a_stiff_term_cuts_the_natural_step():
    run = vi.solve(BETHE.plus(sharpness, 100.0), vi.Gradient(natural=True))
    assert run.converged and run.trace.scale.min() < 0.5


def test_only_plain_natural_steps_are_differentiated(x64):
    def belief(strength, solver):
        run = vi.solve(BETHE.plus(sharpness, strength), solver, tol=0, max_steps=4)
        return run.beliefs.sepsets[0]

    natural = vi.Gradient(natural=True)
    slope = (belief(0.3 + 1e-6, natural) - belief(0.3 - 1e-6, natural)) / 2e-6
    assert jax.grad(belief)(0.3, natural) == pytest.approx(slope, rel=1e-5)
    with pytest.raises(vi.InputError, match="cannot be differentiated"):
        jax.eval_shape(jax.grad(belief), 0.3, vi.Gradient())


@pytest.mark.slow
def test_optax_is_imported_only_to_trace_an_optimiser():
    code = """
import sys, varinf as vi
vi.Gradient(vi.solvers.NamedOptimizer("adam", 0.1))
vi.solve(vi.Bethe(vi.examples.misconception()), vi.Gradient())
assert "optax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
