"""Each of the engine's methods does what it is for. Answers alone would not show that."""

import gc
import weakref
from unittest.mock import Mock

import numpy as np
import pytest
from oracle import Enumeration, random_model

import varinf as vi
from varinf.elimination import arithmetic, engine, exact_cost
from varinf.elimination.boxes import feasible_box
from varinf.elimination.contraction import ContractionTree
from varinf.elimination.engine import REMEMBERED_PLANS, Limits
from varinf.elimination.factors import Factors
from varinf.elimination.problem import Problem
from varinf.elimination.support import SupportSearch, finish

NO_LIMITS = Limits(None, np.inf)


def engine_of(model):
    return Problem.of(model, "search", NO_LIMITS).engine


@pytest.mark.parametrize(("coupling", "needs_logs"), [(2.0, False), (400.0, True)])
def test_plain_numbers_are_used_until_one_table_is_out_of_range(coupling, needs_logs, monkeypatch):
    """Along this chain the bounds pass the range many times, and centring must renew them."""
    logs = Mock(wraps=arithmetic.Logs)
    monkeypatch.setattr(engine, "Logs", logs)
    chain = vi.examples.ising(1200, vi.examples.grid_edges(1, 1200), coupling)
    expected = np.log(2) + 1199 * np.logaddexp(coupling, -coupling)
    assert vi.exact(chain).log_z == pytest.approx(expected)
    assert logs.called == needs_logs


def test_recomputing_comes_before_conditioning():
    grid = engine_of(vi.examples.ising_grid(17, 1.0))
    way = grid.fit(Limits(0.75 * grid.memory, np.inf))
    assert way.cuts and not way.conditioned
    assert way.memory <= 0.75 * grid.memory
    assert way.seconds <= 4 / 3 * grid.fit(NO_LIMITS).seconds


def test_conditioning_shrinks_a_table_that_is_too_large_by_itself():
    complete = engine_of(vi.examples.ising(22, vi.examples.complete_edges(22), 1.0))
    way = complete.fit(Limits(complete.memory / 8, np.inf))
    assert 1 <= len(way.conditioned) <= 5
    assert way.memory <= complete.memory / 8


def test_replanning_lowers_the_work():
    planned = engine_of(vi.examples.ising(90, vi.examples.random_edges(90, 250), 1.0))
    tree = ContractionTree(planned._scopes, planned.counts.tolist(), planned.order.variables)
    refined = planned.fit(Limits(np.inf, np.inf)).tree
    assert sum(map(refined.cost, refined.steps())) < 0.8 * sum(map(tree.cost, tree.steps()))


def test_factors_on_the_same_variables_share_a_leaf():
    pair = np.zeros((2, 2))
    model = vi.Model({0: 2, 1: 2}, [([0, 1], pair), ([1, 0], pair), ([0], pair[0])])
    assert list(engine_of(model).leaves) == [(0, 1), ()]


def test_zeros_narrow_a_model():
    complete = vi.examples.ising(60, vi.examples.complete_edges(60), 0.1)
    assert exact_cost(complete.observe({v: [1, 0] for v in range(57)})).width == 2


def test_rows_are_batched_as_far_as_memory_allows():
    grid = engine_of(vi.examples.ising_grid(4, 1.0))
    assert grid.batched(100, NO_LIMITS).rows == 100
    assert 1 < grid.batched(100, Limits(5e5, np.inf)).rows < 100


def test_old_plans_are_let_go():
    first = weakref.ref(engine_of(vi.examples.random_tree(30)))
    for size in range(REMEMBERED_PLANS):
        assert first() is not None
        vi.exact(vi.examples.random_tree(31 + size))
    gc.collect()
    assert first() is None


@pytest.mark.parametrize("seed", range(30))
def test_the_support_search_finds_an_assignment_just_if_there_is_one(seed):
    model = random_model(seed, factors=14, zeros=0.3)
    oracle = Enumeration(model)
    box = feasible_box(model, np.ones(len(model.factors), bool))
    assert box.any() == oracle.possible
    states = np.split(box, model.structure.variables.offsets[1:-1])
    assert (oracle.logs[np.ix_(*states)] > -np.inf).all()


def test_the_support_search_backtracks_where_arc_consistency_sees_nothing():
    def colourings(n, colours):
        differ = np.where(np.eye(colours), -np.inf, 0)
        model = vi.Model(
            dict.fromkeys(range(n), colours),
            [(edge, differ) for edge in vi.examples.complete_edges(n).tolist()],
        )
        return finish(SupportSearch(Factors.of(model)).find(np.zeros(n * colours)))

    assert sorted(colourings(6, 6)) == list(range(6))
    assert colourings(6, 5) is None
