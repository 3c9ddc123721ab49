"""What each way of passing messages is for, within a budget of sweeps."""

import jax
import numpy as np
import pytest
from oracle import random_model

import varinf as vi
from varinf.functionals.stationarity import Update
from varinf.operator.domains import LOG, PLAIN
from varinf.solvers import schedules
from varinf.solvers.messages import Messages
from varinf.solvers.parts import even_parts, sepset_costs, stacked_parts


def grid(coupling, field, seed=0):
    return vi.Bethe(vi.examples.ising_grid(5, coupling, field, seed=seed))


def sweeps(functional, solver):
    run = vi.solve(functional, solver, check_every=1, max_steps=2000)
    return run.work if run.converged else np.inf


def test_anderson_extrapolates_past_a_slow_mode():
    near_critical = grid(0.42, 0.002)
    assert 3 * sweeps(near_critical, vi.solvers.Anderson()) < sweeps(near_critical, vi.FixedPoint())


def test_sequential_sweeps_use_new_messages_at_once():
    bethe = grid((-0.7, 0.7), (-1, 1))
    parallel = sweeps(bethe, vi.FixedPoint(damping=0))
    assert sweeps(bethe, vi.FixedPoint(damping=0, schedule="sequential")) < 0.7 * parallel


def test_residual_sweeps_spend_their_updates_where_messages_move():
    """News crosses a chain in one sweep's worth of updates, and not one link a sweep."""
    field = np.zeros(30)
    field[0] = 1
    edges = np.array([(k, k + 1) for k in range(29)])
    bethe = vi.Bethe(vi.examples.ising(30, edges, 3.0, field))
    solver = vi.FixedPoint(damping=0, schedule="residual", share=0)
    assert vi.solve(bethe, solver, start="uniform", max_steps=2).converged
    assert not vi.solve(bethe, vi.FixedPoint(damping=0), start="uniform", max_steps=20).converged


def test_the_double_loop_ascends_where_messages_oscillate():
    bethe = grid((-3, 3), (-1, 1), seed=2)
    assert sweeps(bethe, vi.FixedPoint(damping=0)) == np.inf
    solver = vi.DoubleLoop(inner_steps=2000, inner_tol=1e-6)
    values = vi.solve(bethe, solver, tol=0, max_steps=12, check_every=1, trace=True).trace.log_z
    assert (np.diff(values[1:]) > 0).all()
    assert vi.solve(bethe, vi.DoubleLoop(), max_work=5000).converged


def test_the_double_loop_keeps_its_digits_where_logs_fall_for_ever():
    """Each of these constraints doubles the logs of the states that are dying out."""
    edges = [(i, j) for i in range(4) for j in range(i)]
    factors = [(edge, np.eye(2)) for edge in edges] + [([0], [1, 2])]
    bethe = vi.Bethe(vi.Model.from_potentials(dict.fromkeys(range(4), 2), factors))
    run = vi.solve(bethe, vi.DoubleLoop(), tol=0, max_steps=200)
    assert np.abs(run.multipliers.links).max() < 1e4
    assert run.log_z == pytest.approx(np.log(2), abs=1e-12)


def both_forms(functional):
    layout = functional.layout
    colours = schedules.sepset_colours(layout)
    masked = schedules.Sequential(colours)
    parts = stacked_parts(layout, even_parts(colours, sepset_costs(layout)))
    return masked, schedules.IndexedSequential(masked, parts)


@pytest.mark.parametrize("domain", [LOG, PLAIN], ids=["logs", "plain"])
def test_indexed_parts_make_the_masked_sweep(x64, domain):
    """With zeros, nested sepsets and counting numbers; in logs, with the derivative too."""
    model = random_model(3, n=7, factors=14, zeros=0.1, possible=True)
    kikuchi = vi.Kikuchi(model, loop_length=3)
    live = np.asarray(kikuchi.operator.select(kikuchi.live_sepsets))
    logs = np.where(live, np.random.default_rng(0).normal(size=len(live)), -np.inf)
    assert kikuchi.weighted and not kikuchi.live.clusters.all()

    def swept(schedule, damping):
        start = kikuchi.operator.links.normalize(domain, domain.from_logs(logs))
        update = Update.of(kikuchi, domain)
        damped = schedule.sweeps(update, Messages(start, start, start), 2, damping).damped
        return (domain.to_plain(damped) ** 2).sum(), damped

    function = jax.value_and_grad(swept, 1, has_aux=True) if domain is LOG else swept
    masked, indexed = (
        jax.jit(lambda damping, form=form: function(form, damping))(0.3)
        for form in both_forms(kikuchi)
    )
    for expected, found in zip(jax.tree.leaves(masked), jax.tree.leaves(indexed), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12, equal_nan=False)


def test_a_sweep_of_many_colours_reads_each_entry_a_few_times():
    edges = np.array([(i, j) for i in range(50) for j in range(i)])
    dense = vi.Bethe(vi.examples.ising(50, edges, (-0.1, 0.1), (-1, 1)))
    schedule = schedules.make_schedule("sequential", dense)
    assert schedule.masked.parts == 50
    assert schedule.parts.cluster_entries.size < 2 * sepset_costs(dense.layout).sum()
    assert type(schedules.make_schedule("sequential", grid(1, 0))) is schedules.Sequential
