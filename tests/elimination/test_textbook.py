import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import VALUES, Enumeration, random_model, seeds

import varinf as vi
from varinf.elimination import calibrate, upward_schedule, variable_elimination

STUDENT = vi.ClusterGraph(VALUES["student"]["cliques"], VALUES["student"]["edges"])


@given(seeds, st.sampled_from([1, 500]))
def test_variable_elimination_in_any_order(seed, scale):
    model = random_model(seed, scale=scale, possible=True)
    oracle, order = (
        Enumeration(model),
        np.random.default_rng(seed).permutation(model.variables).tolist(),
    )
    for choice in (order[2:], "search"):
        result = variable_elimination(model, order[:2], choice)
        assert result.log_z == pytest.approx(oracle.log_z, abs=1e-9)
        np.testing.assert_allclose(result.joint, oracle.joint(order[:2]), atol=1e-10)


@given(seeds)
def test_sum_product_and_belief_update_agree_and_are_the_distribution(seed):
    oracle = Enumeration(model := random_model(seed, n=7, factors=9, possible=True))
    tree = vi.clique_tree(model)
    first = calibrate(model, tree, root=seed % max(len(tree.clusters), 1))
    second = calibrate(model, tree, method="belief-update")
    assert first.calibrated and second.calibrated
    for ours, theirs in zip(
        first.beliefs + first.sepsets, second.beliefs + second.sepsets, strict=True
    ):
        np.testing.assert_allclose(ours.table, theirs.marginal(ours.scope).table)
        np.testing.assert_allclose(ours.normalized().table, oracle.joint(ours.scope), atol=1e-12)
    for states in np.random.default_rng(seed).integers(oracle.p.shape, size=(10, 7)):
        log_p = second.log_probability(dict(zip(model.variables, states, strict=True)))
        assert np.exp(log_p) == pytest.approx(oracle.p[tuple(states)], abs=1e-12)


def test_the_upward_pass_informs_only_its_root():
    oracle = Enumeration(model := vi.examples.student().observe({"S": "high"}))
    result = calibrate(model, STUDENT, schedule=upward_schedule(STUDENT, 3))
    assert result.informed == {3} and result.log_z == pytest.approx(oracle.log_z)
    np.testing.assert_allclose(result.marginal("J"), oracle.joint(["J"]))
    assert result.messages[4, 3].scope == ("G", "J")
    np.testing.assert_allclose(
        result.beliefs[3].table, (result.potentials[3] * result.messages[4, 3]).table
    )
    with pytest.raises(vi.InputError, match="no informed clique holds C"):
        result.marginal("C")


def test_an_illegal_schedule_names_the_clique_that_is_not_ready():
    schedule = [(1, 2), (0, 1), (3, 4), (2, 4)]
    with pytest.raises(
        vi.InputError, match=r"clique 1 \(G, I, D\) is not ready.*clique 0 \(C, D\)"
    ):
        calibrate(vi.examples.student(), STUDENT, schedule=schedule)
    with pytest.raises(vi.InputError, match="no edge"):
        calibrate(vi.examples.student(), STUDENT, schedule=[(0, 4)])


def test_belief_update_takes_an_early_message_back():
    model, early = vi.examples.student(), [(1, 2), (0, 1), (3, 4), (2, 4)]
    assert not calibrate(model, STUDENT, schedule=early, method="belief-update").informed
    mended = calibrate(model, STUDENT, schedule=[*early, (1, 2), (2, 4)], method="belief-update")
    np.testing.assert_allclose(mended.marginal("J"), Enumeration(model).joint(["J"]))


def test_the_worked_query_on_asia():
    model = vi.examples.asia().observe(dict.fromkeys(["asia", "xray", "dysp"], "yes"))
    assert calibrate(model).marginal("lung")[0] == pytest.approx(0.4442705078, abs=1e-10)
