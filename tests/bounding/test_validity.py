"""The arguments hold whatever the search proposes, and the margin covers rounding."""

import itertools
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracle import Enumeration, random_model, seeds

import varinf as vi
from varinf.bounding.mean_field import BlockMeanField
from varinf.bounding.parts import Part
from varinf.bounding.search.clamping import ClampSearch
from varinf.bounding.search.guide import Guide
from varinf.bounding.search.upper import SizeLimit, UpperSearch
from varinf.bounding.weighted import WeightedMiniBuckets
from varinf.elimination.factors import Factors
from varinf.graphs.mini_buckets import Cap, Partition, mini_buckets
from varinf.graphs.orders import Order

K4 = Factors.of(vi.examples.ising(4, vi.examples.complete_edges(4), (-1, 1), (-1, 1)))


def buckets_along(order, factors, max_cluster=2):
    return mini_buckets(factors.scopes, order, Partition(factors.counts.tolist(), Cap(max_cluster)))


@settings(max_examples=40)
@given(seeds, st.sampled_from([0, 0.2]), st.integers(1, 3))
def test_mini_buckets_are_a_bound_for_any_order_shifts_and_weights(seed, zeros, max_cluster):
    model, rng = random_model(seed, n=7, factors=16, zeros=zeros), np.random.default_rng(seed)
    factors, log_z = Factors.of(model), Enumeration(model).log_z
    order = rng.permutation(factors.free).tolist()
    function = WeightedMiniBuckets(factors, buckets_along(order, factors, max_cluster))
    for scale in (0, 0.1, 3, 1000):
        bound = function.evaluate(rng.normal(0, scale, function.parameter_count)).bound
        assert bound.lower <= log_z <= bound.upper


@pytest.mark.parametrize(
    ("field", "position", "value", "complaint"),
    [
        ("homes", 0, -1, "holds its variables"),
        ("homes", 0, 1, "holds its variables"),
        ("parents", 0, -1, "holds its variables"),
        ("parents", 1, 1, "later"),
        ("scopes", -1, (0,), "one bucket"),
    ],
)
def test_mini_buckets_that_break_the_argument_are_refused(field, position, value, complaint):
    buckets = buckets_along([0, 1, 2, 3], K4)
    WeightedMiniBuckets(K4, buckets)
    getattr(buckets, field)[position] = value
    with pytest.raises(ValueError, match=complaint):
        WeightedMiniBuckets(K4, buckets)


@pytest.mark.parametrize("variables", [[0, 1, 2], [0, 1, 2, 3, 3]])
def test_blocks_that_are_not_a_partition_are_refused(variables):
    with pytest.raises(ValueError, match="one block"):
        BlockMeanField(K4, [Order([variable], 0, 2) for variable in variables])


@settings(max_examples=15)
@given(seeds, st.integers(0, 2))
def test_the_parts_add_up_to_z_whether_variables_are_removed_or_masked(seed, removed):
    model = random_model(seed, n=7, factors=4, possible=True)  # Some variables are in no factor.
    factors = Factors.of(model)
    parts = [Part(factors)]
    for variable in factors.free[:2]:
        parts = [child for part in parts for child in part.split(variable)]
    values = [Enumeration(part.factors(removed).model).log_z for part in parts]
    assert np.logaddexp.reduce(values) == pytest.approx(Enumeration(model).log_z, abs=1e-10)


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 0.1]))
def test_clamping_is_valid_at_any_depth_with_mixed_cardinalities(seed, zeros):
    model = random_model(seed, n=9, factors=45, zeros=zeros, possible=True)
    factors, log_z = Factors.of(model), Enumeration(model).log_z
    search = UpperSearch(factors, SizeLimit(3, 1e6), Guide.of(factors))
    list(search.track(1))
    steps = itertools.islice(ClampSearch(search).upper_track(10), 0 if search.exact else 3000)
    for bound in filter(None, steps):
        assert bound.lower <= log_z <= bound.upper


@pytest.mark.parametrize("coupling", [10, -10, 700, -700])
@pytest.mark.parametrize("field", [0, 10, -700])
def test_homogeneous_strongly_coupled_models(coupling, field):
    model = vi.examples.ising(6, vi.examples.complete_edges(6), coupling, field)
    oracle = Enumeration(model)
    interval = vi.bounds(model, max_cluster=2, steps=150, marginals=[0])
    assert all(lower <= oracle.log_z <= upper for _, lower, upper in interval.trace)
    least, most = interval.marginals[0]
    assert (least - 1e-12 <= oracle.joint([0])).all() and (oracle.joint([0]) <= most + 1e-12).all()


@pytest.mark.parametrize("max_cluster", [None, 2])
def test_a_long_chain_of_equal_tables_whose_rounding_errors_all_point_one_way(max_cluster):
    n, coupling = 8000, 0.3
    edges = np.stack([np.arange(n - 1), np.arange(1, n)], 1)
    model = vi.examples.ising(n, edges, coupling, 0.0)
    interval = vi.bounds(model, max_cluster=max_cluster, steps=400)
    row_sum = Decimal(coupling).exp() + Decimal(-coupling).exp()
    log_z = Decimal(2).ln() + (n - 1) * row_sum.ln()
    assert Decimal(interval.lower) <= log_z <= Decimal(interval.upper)
    assert interval.upper - interval.lower < 1e-6
