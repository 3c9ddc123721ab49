"""Each method of `bounds` does what it is there for, within a budget in steps."""

from itertools import islice

import numpy as np
import pytest
from oracle import Enumeration

import varinf as vi
from varinf.bounding.bound import Best
from varinf.bounding.search import settings
from varinf.bounding.search.clamping import ClampSearch
from varinf.bounding.search.descent import Descent
from varinf.bounding.search.guide import Guide
from varinf.bounding.search.upper import SizeLimit, UpperSearch
from varinf.elimination.factors import Factors

GLASS = vi.examples.ising_grid(10, (-2, 2), (-1, 1))


@pytest.fixture(scope="module")
def log_z():
    return float(vi.exact(GLASS).log_z)


@pytest.fixture
def offered(monkeypatch):
    """Every bound that `vi.bounds` finds while the test runs, whether or not it is the best."""
    bounds, offer = [], Best.offer

    def noted(best, bound):
        bounds.append(bound)
        offer(best, bound)

    monkeypatch.setattr(Best, "offer", noted)
    return bounds


def by(method, bounds):
    found = [bound for bound in bounds if bound.method == method]
    assert found, f"{method} never ran"
    return found


def raced(model, max_cluster, candidates):
    factors = Factors.of(model)
    search = UpperSearch(factors, SizeLimit(max_cluster, 1e6), Guide.of(factors))
    list(search.track(candidates))
    return search


def test_tightening_halves_the_gap_and_makes_the_mini_buckets_agree(log_z):
    function = raced(GLASS, 3, candidates=1).best.function
    descent = Descent(function)
    first, *_, last = islice(descent, 100)
    assert 0 < last.upper - log_z < (first.upper - log_z) / 2
    before = function.evaluate(np.zeros(function.parameter_count))
    after = function.evaluate(descent.parameters)
    disagreement = [np.abs(found.raised - found.lowered).mean() for found in (before, after)]
    assert disagreement[1] < disagreement[0] / 10


def test_the_memory_of_lbfgs_does_in_60_steps_what_takes_over_200_without(monkeypatch):
    function = raced(GLASS, 3, candidates=1).best.function
    *_, with_memory = islice(Descent(function), 60)
    monkeypatch.setattr(settings, "LBFGS_MEMORY", 0)
    *_, without = islice(Descent(function), 200)
    assert with_memory.upper < without.upper


def test_the_race_of_orders_beats_its_first_order(log_z):
    # The first two candidates share an order, and differ in their partitions.
    one_order, many = (
        raced(GLASS, 4, candidates).best.bound.upper - log_z for candidates in (2, 15)
    )
    assert 0 < many < one_order / 2


def test_a_partition_by_strength_beats_one_by_scope_on_the_same_order(log_z):
    by_scope, by_strength = raced(GLASS, 3, candidates=1), raced(GLASS, 3, candidates=2)
    assert by_scope.order == by_strength.order
    assert 0 < by_strength.best.bound.upper - log_z < 0.7 * (by_scope.best.bound.upper - log_z)


def test_the_race_drops_poor_candidates_early():
    search = raced(GLASS, 4, candidates=0)
    steps = len(list(search.track(15)))
    assert steps < 0.75 * 15 * settings.RACE_CHECKPOINTS[-1]


def test_a_model_with_many_factors_gets_a_bound_from_its_first_step():
    model = vi.examples.ising(3300, vi.examples.grid_edges(1100, 3), (-1, 1), (-1, 1))
    first = next(raced(model, 2, candidates=0).track())
    assert first.method == "weighted mini-bucket" and first.upper > vi.exact(model).log_z


def test_structured_mean_field_beats_naive_which_beats_one_assignment(log_z, offered):
    vi.bounds(GLASS, max_cluster=3, steps=300)
    start = by("one assignment", offered)[0].lower
    naive = max(bound.lower for bound in by("mean field", offered))
    structured = max(bound.lower for bound in by("structured mean field", offered))
    assert start + 1 < naive
    assert 0 < log_z - structured < (log_z - naive) / 2


def test_clamping_tightens_both_sides_beyond_the_other_methods(offered):
    model = vi.examples.ising_grid(6, (-0.7, 0.7), (-0.2, 0.2))
    interval, log_z = vi.bounds(model, max_cluster=2, steps=900), vi.exact(model).log_z
    others = [bound for bound in offered if bound.method != "clamp and sum"]
    assert max(bound.lower for bound in others) + 0.05 < interval.lower < log_z
    assert min(bound.upper for bound in others) - 0.3 > interval.upper > log_z


def test_clamping_closes_what_mini_buckets_cannot():
    model = vi.examples.ising(7, vi.examples.complete_edges(7), (-2, 2), (-1, 1))
    log_z, search = Enumeration(model).log_z, raced(model, 3, candidates=1)
    *_, last = islice(ClampSearch(search).upper_track(gap=10), 2000)
    assert log_z - 1e-9 < last.lower <= log_z <= last.upper < log_z + 1e-9
    assert search.best.bound.upper > log_z + 0.1


def test_the_trw_track_falls_to_the_trw_value_through_valid_steps(offered):
    model = vi.examples.spin_glass(3, 2.0)
    vi.bounds(model, max_cluster=2, steps=1500)
    values = [bound.upper for bound in by("tree-reweighted", offered)]
    optimum = vi.solve(vi.TreeReweighted(model)).log_z
    assert min(values) >= optimum - 1e-9 > Enumeration(model).log_z
    assert values[-1] == pytest.approx(optimum, abs=1e-6)


def test_attractive_bethe_beats_mean_field_near_the_critical_coupling(offered):
    model = vi.examples.ising_grid(8, 0.3, 0.02)
    interval, log_z = vi.bounds(model, max_cluster=3, steps=1300), vi.exact(model).log_z
    mean_field = max(bound.lower for bound in by("structured mean field", offered))
    assert interval.lower_method == "attractive Bethe"
    assert 0 < log_z - interval.lower < (log_z - mean_field) / 2


def test_marginal_ranges_narrow_with_the_budget():
    model = vi.examples.ising_grid(5, (-0.5, 0.5), (-1, 1))
    truth, widths = vi.exact(model).marginals[12], []
    for steps in (10, 600):
        least, most = vi.bounds(model, max_cluster=3, steps=steps, marginals=[12]).marginals[12]
        assert (least <= truth).all() and (truth <= most).all()
        widths.append((most - least).max())
    assert widths[1] < 0.25 < 0.5 < widths[0]
