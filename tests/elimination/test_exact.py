import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracle import ASIA, VALUES, Enumeration, random_model, seeds

import varinf as vi
from varinf.elimination import exact_cost


@settings(max_examples=200)
@given(seeds, st.sampled_from([1, 30, 1000]), st.sampled_from([0, 0.1, 0.4]))
def test_the_clique_tree_equals_enumeration(seed, scale, zeros):
    model = random_model(seed, n=7, factors=12, zeros=zeros, scale=scale)
    truth, oracle = vi.exact(model), Enumeration(model)
    assert truth.log_z == pytest.approx(oracle.log_z, abs=1e-10 * scale)
    if not oracle.possible:
        with pytest.raises(vi.ImpossibleError):
            _ = truth.marginals
        return
    oracle.assert_marginals(truth.marginals)
    assert truth.clique_beliefs.scopes == list(truth.tree.clusters)
    for tables in (truth.clique_beliefs, truth.sepset_beliefs):
        for scope, table in zip(tables.scopes, tables, strict=True):
            np.testing.assert_allclose(table, oracle.joint(scope), atol=1e-10)


@pytest.mark.parametrize("observed", ["", "AX", "AXD"])
def test_asia(observed):
    expected = VALUES["asia"].get(f"evidence_yes_{observed}", {"lnZ": 0})
    truth = vi.exact(vi.examples.asia().observe({ASIA[letter]: "yes" for letter in observed}))
    assert truth.log_z == pytest.approx(expected["lnZ"], abs=1e-12)
    for letter, yes in expected.get("posterior_yes", VALUES["asia"]["prior_yes"]).items():
        assert truth.marginals[ASIA[letter]][0] == pytest.approx(yes, abs=1e-12)


@pytest.mark.parametrize("side", [4, 8])
@pytest.mark.parametrize("coupling", ["0.2", "0.44", "0.6"])
def test_the_torus(side, coupling):
    truth = vi.exact(vi.examples.ising_grid(side, float(coupling), torus=True))
    assert truth.log_z == pytest.approx(
        VALUES["torus"]["exact_lnZ"][str(side)][coupling], abs=1e-11
    )


def test_a_state_hidden_from_both_ends_by_underflow_is_not_lost():
    """Each end favours state 0 by e^800, and the middle favours state 1 by e^2000."""
    unary = np.zeros((36, 2))
    unary[:8, 1] = unary[-8:, 1] = -100
    unary[8:-8, 1] = 100
    equal = np.broadcast_to(np.where(np.eye(2), 0, -np.inf), (35, 2, 2))
    truth = vi.exact(vi.Model.pairwise(unary, vi.examples.grid_edges(1, 36), equal))
    assert truth.log_z == pytest.approx(400)
    assert truth.marginals[0][0] == pytest.approx(np.exp(-400), rel=1e-9)


def test_models_with_nothing_in_them():
    assert vi.exact(vi.Model({}, [])).log_z == 0
    assert vi.exact(vi.Model({"a": 3}, [])).log_z == pytest.approx(np.log(3))


@pytest.mark.parametrize("n", [50, 200])
def test_too_wide_a_model_is_refused_with_its_width(n):
    model = vi.examples.ising(n, vi.examples.complete_edges(n), 0.1)
    assert exact_cost(model).width == min(n - 1, 128)
    with pytest.raises(vi.TooLargeError, match=r"width (49 needs .* PB|is 128 or more).*bounds"):
        vi.exact(model)
