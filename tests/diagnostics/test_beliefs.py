import itertools

import numpy as np
import pytest
from oracle import VALUES, Enumeration, random_model, ring

import varinf as vi
from varinf import diagnostics
from varinf.examples import ising_grid

TRIANGLE = VALUES["small"]["frustrated_triangle"]


def solved(model, family=vi.Bethe):
    run = vi.solve(functional := family(model), tol=1e-12)
    assert run.converged
    return functional, run


@pytest.mark.parametrize("family", [vi.Bethe, vi.TreeReweighted, vi.FactoredEnergy])
def test_any_messages_reparameterise_the_model_but_only_a_fixed_point_calibrates(family):
    functional, run = solved(random_model(1, n=7, factors=12, possible=True), family)
    noise = np.random.default_rng(0).normal(size=functional.operator.links.size)
    beliefs = diagnostics.beliefs_from_messages(functional, diagnostics.sweep(functional) + noise)
    assert diagnostics.reparameterization(functional, beliefs).spread < 1e-10
    assert diagnostics.calibration_error(functional, beliefs) > 0.01
    assert diagnostics.calibration_error(functional, run.beliefs) < 1e-11
    invariant = diagnostics.reparameterization(functional, run.beliefs)
    assert invariant == pytest.approx((run.log_z, 0), abs=1e-8)
    wrong = run.beliefs._replace(clusters=beliefs.clusters)
    assert diagnostics.reparameterization(functional, wrong).spread > 0.01


def test_a_fixed_point_is_consistent_on_every_subtree():
    bethe, run = solved(vi.examples.misconception())
    early = vi.solve(bethe, vi.FixedPoint(), max_steps=1)
    for clusters in itertools.combinations(range(4), 3):
        assert diagnostics.tree_consistency(bethe, run.beliefs, clusters) < 1e-10
        assert diagnostics.tree_consistency(bethe, early.beliefs, clusters) > 1e-3
    with pytest.raises(vi.InputError, match="loop"):
        diagnostics.tree_consistency(bethe, run.beliefs, range(4))
    with pytest.raises(vi.InputError, match="running intersection fails for variable D"):
        diagnostics.tree_consistency(bethe, run.beliefs, range(4), [0, 1, 2])


def test_the_frustrated_triangle_is_locally_consistent_and_no_distribution():
    bethe, run = solved(ring(TRIANGLE["tables"]))
    assert diagnostics.local_polytope(bethe, run.beliefs).inside
    inside, distance, witness = diagnostics.marginal_polytope(bethe, run.beliefs)
    assert not inside and distance == pytest.approx(TRIANGLE["linf_distance_to_marginal_polytope"])
    assert witness.value == pytest.approx(witness.bound + distance)
    pairs, singles = bethe.unpack(witness.coefficients)
    for x in itertools.product(range(2), repeat=3):
        height = sum(pairs[k][x[k], x[(k + 1) % 3]] + singles[k][x[k]] for k in range(3))
        assert height <= witness.bound + 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_true_marginals_are_in_both_polytopes_and_moved_ones_in_neither(seed):
    model = random_model(seed, n=7, factors=12, possible=True)
    bethe, oracle = vi.Bethe(model), Enumeration(model)
    regions = bethe.unpack(bethe.tables)
    beliefs = bethe.pack(*([oracle.joint(scope) for scope in part.scopes] for part in regions))
    moved = beliefs._replace(sepsets=beliefs.sepsets + 0.01)
    for test in (diagnostics.local_polytope, diagnostics.marginal_polytope):
        assert test(bethe, beliefs).inside
        inside, _, witness = test(bethe, moved)
        assert not inside and witness.value > witness.bound
        assert sum(map(np.dot, witness.coefficients, beliefs)) <= witness.bound + 1e-12


def test_the_marginal_polytope_refuses_a_large_model():
    bethe = vi.Bethe(ising_grid(5, 0.1))
    with pytest.raises(vi.TooLargeError, match="2\\^25"):
        diagnostics.marginal_polytope(bethe, bethe.tables)


def test_the_grid_has_42_generalised_loops_which_sum_to_z():
    series = diagnostics.loop_series(*solved(model := ising_grid(3, (-1, 1), (-1, 1))))
    assert len(series.terms) == len(series.loops) == 42
    assert series.log_z == pytest.approx(Enumeration(model).log_z, abs=1e-10)


def test_the_loop_series_with_wider_factors_zeros_and_evidence():
    model = vi.examples.asia().observe({"dysp": "yes"})
    series = diagnostics.loop_series(*solved(model))
    assert series.log_z == pytest.approx(Enumeration(model).log_z, abs=1e-10)


@pytest.mark.parametrize(
    "family", [vi.FactoredEnergy, lambda m: vi.MeanField(m, vi.clique_tree(m))]
)
def test_linear_response_is_exact_on_a_clique_tree(family):
    model = vi.examples.student().observe({"L": "weak"})
    found, oracle = diagnostics.covariances(*solved(model, family), "G"), Enumeration(model)
    for other in "CHJL":
        expected = oracle.joint(["G", other]) - np.outer(oracle.joint("G"), oracle.joint(other))
        np.testing.assert_allclose(found[other], expected, atol=1e-8)
