import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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


def assert_valid(interval, log_z, slack=0.0):
    _, lower, upper = np.array(interval.trace).T
    assert (lower <= log_z + slack).all() and (log_z - slack <= upper).all()
    assert (lower[1:] >= lower[:-1]).all() and (upper[1:] <= upper[:-1]).all()
    assert (lower[-1], upper[-1]) == (interval.lower, interval.upper)


@settings(max_examples=120)
@given(seeds, st.sampled_from([1, 300]), st.sampled_from([0, 0.1, 0.3]), st.integers(1, 3))
def test_every_step_is_valid(seed, scale, zeros, max_cluster):
    model = random_model(seed, n=8, factors=16, zeros=zeros, scale=scale)
    interval, oracle = vi.bounds(model, max_cluster=max_cluster, seconds=0.15), Enumeration(model)
    assert_valid(interval, oracle.log_z)


@needs_corpus
@pytest.mark.parametrize("name", corpus_names(lambda entry: "log_z" in entry))
def test_every_step_is_valid_on_the_corpus(name):
    interval = vi.bounds(corpus_model(name), max_cluster=4, seconds=0.7)
    assert_valid(interval, CORPUS[name]["log_z"], CORPUS[name]["log_z_tolerance"])
    assert np.isfinite(interval.upper)


def test_z_of_zero_is_proved_where_arc_consistency_cannot():
    interval = vi.bounds(ring([[[0, 1], [1, 0]]] * 3), max_cluster=2)
    assert (interval.lower, interval.upper, interval.possible) == (-np.inf, -np.inf, False)


def test_the_lower_bound_is_finite_with_zeros():
    interval = vi.bounds(ring([[[1, 1], [0, 1]]] * 3), max_cluster=1)
    assert -1e-9 < interval.lower <= np.log(2) <= interval.upper


def test_a_model_with_nothing_to_infer():
    model = vi.examples.misconception().observe(dict.fromkeys("ABCD", 0))
    interval = vi.bounds(model, max_cluster=2)
    assert (interval.lower, interval.upper) == pytest.approx([np.log(300_000)] * 2)
