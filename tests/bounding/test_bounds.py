import itertools
import time

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracle import (
    CORPUS,
    Enumeration,
    corpus_model,
    corpus_names,
    needs_corpus,
    random_model,
    ring,
    seeds,
)

import varinf as vi
from varinf.bounding.search import lower, upper
from varinf.bounding.weighted import WeightedMiniBuckets
from varinf.graphs.orders import eliminate


def assert_valid(interval, log_z, slack=0.0):
    _, lower, upper = np.array(interval.trace).T
    assert (lower <= log_z + slack).all() and (log_z - slack <= upper).all()
    assert (lower[1:] >= lower[:-1]).all() and (upper[1:] <= upper[:-1]).all()
    assert (lower[-1], upper[-1]) == (interval.lower, interval.upper)


@settings(max_examples=120)
@given(seeds, st.sampled_from([1, 300]), st.sampled_from([0, 0.1, 0.3]), st.integers(1, 3))
def test_every_step_is_valid(seed, scale, zeros, max_cluster):
    model = random_model(seed, n=8, factors=16, zeros=zeros, scale=scale)
    interval, oracle = vi.bounds(model, max_cluster=max_cluster, steps=150), Enumeration(model)
    assert_valid(interval, oracle.log_z)


@needs_corpus
@pytest.mark.parametrize("name", corpus_names(lambda entry: "log_z" in entry))
def test_every_step_is_valid_on_the_corpus(name):
    interval = vi.bounds(corpus_model(name), max_cluster=4, steps=120)
    assert_valid(interval, CORPUS[name]["log_z"], CORPUS[name]["log_z_tolerance"])
    assert np.isfinite(interval.upper)


def test_z_of_zero_is_proved_where_arc_consistency_cannot():
    interval = vi.bounds(ring([[[0, 1], [1, 0]]] * 3), max_cluster=2)
    assert (interval.lower, interval.upper, interval.possible) == (-np.inf, -np.inf, False)


def test_the_lower_bound_is_finite_with_zeros():
    interval = vi.bounds(ring([[[1, 1], [0, 1]]] * 3), max_cluster=1, steps=50)
    assert -1e-9 < interval.lower <= np.log(2) <= interval.upper


def test_a_model_with_nothing_to_infer():
    model = vi.examples.misconception().observe(dict.fromkeys("ABCD", 0))
    interval = vi.bounds(model, max_cluster=2)
    assert (interval.lower, interval.upper) == pytest.approx([np.log(300_000)] * 2)


@settings(max_examples=25)
@given(seeds, st.sampled_from([0, 0.2]))
def test_without_a_cap_a_small_model_is_exact(seed, zeros):
    model = random_model(seed, n=8, factors=16, zeros=zeros)
    interval, oracle = vi.bounds(model), Enumeration(model)
    assert_valid(interval, oracle.log_z)
    assert interval.possible == oracle.possible
    assert not oracle.possible or interval.upper - interval.lower < 1e-9


@settings(max_examples=25)
@given(seeds, st.sampled_from([1, 300]), st.sampled_from([0, 0.2]))
def test_marginals_lie_in_their_ranges(seed, scale, zeros):
    model = random_model(seed, n=7, factors=14, zeros=zeros, scale=scale, possible=True)
    names, oracle = ["x0", "x1"], Enumeration(model)
    interval = vi.bounds(model, max_cluster=2, steps=200, marginals=names)
    assert_valid(interval, oracle.log_z)
    for name in names:
        least, most = interval.marginals[name]
        truth = oracle.joint([name])
        assert (least <= truth + 1e-12).all() and (truth - 1e-12 <= most).all()


def test_ranges_close_where_exact_inference_is_in_reach():
    interval = vi.bounds(vi.examples.asia().observe({"xray": "yes"}), marginals=["lung"])
    np.testing.assert_allclose(interval.marginals["lung"], [[0.4887, 0.5113]] * 2, atol=1e-4)


def test_no_table_passes_the_cap(monkeypatch):
    widths = {"upper": [], "lower": []}
    build, blocks = upper.mini_buckets, lower.tractable_blocks

    def built(*arguments):
        widths["upper"] += map(len, (found := build(*arguments)).scopes)
        return found

    def chosen(graph, *arguments):
        for block in (found := blocks(graph, *arguments)):
            inside = {v: graph[v] & set(block.variables) for v in block.variables}
            widths["lower"] += [
                len(later) + 1 for _, later, _ in eliminate(inside, block.variables)
            ]
        return found

    monkeypatch.setattr(upper, "mini_buckets", built)
    monkeypatch.setattr(lower, "tractable_blocks", chosen)
    vi.bounds(vi.examples.ising_grid(8, (-2, 2), (-1, 1)), max_cluster=4, steps=300)
    assert max(widths["upper"]) == max(widths["lower"]) == 4


def test_ctrl_c_returns_the_best_so_far(monkeypatch):
    calls, evaluate = itertools.count(), WeightedMiniBuckets.evaluate

    def interrupted(*arguments):
        if next(calls) == 10:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(WeightedMiniBuckets, "evaluate", interrupted)
    model = vi.examples.ising_grid(6, (-2, 2), (-1, 1))
    interval = vi.bounds(model, max_cluster=3, seconds=100)
    assert interval.interrupted and interval.upper_method == "weighted mini-bucket"
    assert_valid(interval, vi.exact(model).log_z)


@pytest.mark.parametrize("budget", [{"seconds": 0}, {"steps": 0}, {"seconds": 0, "steps": 50}])
def test_no_budget_at_all_still_gives_a_valid_interval(budget):
    model = vi.examples.ising_grid(6, (-2, 2), (-1, 1))
    interval = vi.bounds(model, **budget)
    assert_valid(interval, vi.exact(model).log_z)
    assert np.isfinite([interval.lower, interval.upper]).all() and interval.steps == 0


def outcome(interval):
    """Everything about an interval but its times."""
    ranges = {name: np.array(found).tolist() for name, found in interval.marginals.items()}
    return str(interval), interval.steps, [point[1:] for point in interval.trace], ranges


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (vi.examples.ising_grid(6, (-2, 2), (-1, 1)), {"max_cluster": 3, "marginals": [7]}),
        (vi.examples.ising_grid(6, (-2, 2), (-1, 1)), {}),
        (vi.examples.spin_glass(3, 2.0), {"max_cluster": 2, "steps": 1500}),
    ],
    ids=["clamping", "exact", "messages"],
)
def test_steps_alone_repeat_exactly_under_a_clock_that_jumps(model, arguments, monkeypatch):
    arguments = {"steps": 500} | arguments
    steady = vi.bounds(model, **arguments)
    jumps = np.random.default_rng(0).choice([1e-6, 0.1, 1000], 997)
    readings = itertools.accumulate(itertools.cycle(jumps.tolist()))
    monkeypatch.setattr(time, "perf_counter", lambda: next(readings))
    jumping = vi.bounds(model, **arguments)
    assert jumping.seconds > 1000
    assert outcome(jumping) == outcome(steady)


def test_with_both_budgets_the_first_to_end_stops_the_work(monkeypatch):
    model = vi.examples.ising_grid(6, (-2, 2), (-1, 1))
    by_steps = vi.bounds(model, max_cluster=3, steps=100, seconds=1e4)
    assert by_steps.steps == 100
    assert outcome(by_steps) == outcome(vi.bounds(model, max_cluster=3, steps=100))

    readings = itertools.count(step=1e-3)
    monkeypatch.setattr(time, "perf_counter", lambda: next(readings))
    for steps in (300, 10**9):
        by_seconds = vi.bounds(model, max_cluster=3, steps=steps, seconds=2)
        assert 0 < by_seconds.steps < 300 and by_seconds.seconds == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "arguments",
    [{"steps": -1}, {"steps": 2.5}, {"steps": True}, {"seconds": np.nan}, {"max_cluster": 0}],
    ids=str,
)
def test_a_budget_that_makes_no_sense_is_refused_by_name(arguments):
    with pytest.raises(vi.InputError, match=next(iter(arguments))):
        vi.bounds(vi.examples.asia(), **arguments)
