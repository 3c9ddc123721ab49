"""Limits and accounts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import varinf as vi

MODEL = vi.examples.spin_glass(3, 1.0)
FRUSTRATED = vi.examples.ising_grid(6, (-6, 6), (-1, 1))


@pytest.mark.parametrize("damping", [0.0, 0.3, 0.5, 0.51, 0.8])
def test_work_is_not_rounded_up(damping):
    bethe = vi.Bethe(MODEL)
    least = vi.solve(bethe, vi.FixedPoint(damping), check_every=1).work
    run = vi.solve(bethe, vi.FixedPoint(damping))
    assert run.work - run.resolution < least <= run.work <= least + 2


def test_max_work_stops_a_run_and_is_named():
    run = vi.solve(vi.Bethe(MODEL), vi.FixedPoint(), max_work=13)
    assert (run.status, run.work) == ("max-work", 13)
    inner = vi.solve(vi.Bethe(MODEL), vi.DoubleLoop(), max_work=20)
    assert inner.status == "max-work" and 20 <= inner.work < 20 + inner.resolution


def test_the_stages_of_the_default_share_one_budget():
    unlimited = vi.solve(vi.Bethe(FRUSTRATED))
    budget = int(unlimited.work) - 10
    run = vi.solve(vi.Bethe(FRUSTRATED), max_work=budget)
    assert "+" in run.solver and budget <= run.work < unlimited.work


def test_seconds_stop_a_run_that_would_never_end():
    bethe = vi.Bethe(MODEL)
    run = vi.solve(bethe, vi.FixedPoint(1 - 1e-12), seconds=0.02, tol=0)
    assert not run.converged and run.seconds >= 0.02 and (np.diff(run.trace.steps) > 0).all()
    unstarted = vi.solve(bethe, vi.FixedPoint(), seconds=0)
    assert (unstarted.status, unstarted.steps) == ("max-seconds", 0)
    with pytest.raises(vi.InputError, match="max_work"):
        jax.jit(lambda model: vi.solve(vi.Bethe(model), seconds=1).log_z)(MODEL)


def test_any_function_of_the_point_is_recorded():
    truth = vi.exact(model := vi.examples.student()).marginals.flat

    def errors(functional, point):
        return {"worst": jnp.abs(functional.marginals(point.beliefs).flat - truth).max()}

    run = vi.solve(vi.FactoredEnergy(model), vi.FixedPoint(), record=errors)
    worst = run.trace.recorded["worst"]
    assert worst.shape == run.trace.steps.shape and worst[0] > 0.01
    assert worst[-1] == pytest.approx(np.abs(run.marginals.flat - truth).max(), abs=1e-14)


@pytest.mark.parametrize(
    "limit", [{"seconds": -1}, {"max_work": -1}, {"tol": np.nan}, {"max_steps": "9"}]
)
def test_limits_that_no_run_could_keep_to_are_refused(limit):
    with pytest.raises(vi.InputError, match=next(iter(limit))):
        vi.solve(vi.Bethe(MODEL), **limit)
