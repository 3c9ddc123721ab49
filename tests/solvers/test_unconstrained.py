"""The forms with no constraints, and the problems given to optimisers from outside."""

import numpy as np
import pytest
from oracle import Enumeration, assert_same_marginals, random_model
from scipy.optimize import minimize

import varinf as vi
from varinf.solvers import BeliefOptimization, ConditionalAscent, flat_problem

GLASS = vi.examples.ising_grid(3, coupling=(-1, 1), field=(-1, 1))
WITH_ZEROS = random_model(1, possible=True)


def branching():
    """A tree of several levels with a zero and mixed sizes, and a variable in no factor."""
    rng = np.random.default_rng(0)
    counts = dict(zip("abcdefgh", [2, 3, 2, 2, 3, 2, 2, 2], strict=True))
    scopes = ["ab", "bc", "cde", "ef", "cg"]
    tables = [rng.normal(0, 0.5, [counts[name] for name in scope]) for scope in scopes]
    tables[1][0, 1] = -np.inf
    return vi.Model(counts, list(zip(map(list, scopes), tables, strict=True)))


BRANCHING = branching()


def test_every_dual_iterate_is_above_the_maximum():
    trw = vi.TreeReweighted(GLASS)
    best = vi.solve(trw, vi.FixedPoint()).log_z
    run = vi.solve(trw, vi.Dual(), trace=True, check_every=1)
    assert (run.status, run.kind) == ("converged", "upper") and run.log_z == pytest.approx(best)
    assert (run.trace.log_z > best - 1e-12).all() and run.trace.log_z[0] > best + 0.1


@pytest.mark.parametrize(("solver", "side"), [(vi.Dual(), 1), (ConditionalAscent(), -1)])
def test_a_clique_tree_is_approached_from_one_side(solver, side):
    truth = Enumeration(BRANCHING)
    run = vi.solve(vi.FactoredEnergy(BRANCHING), solver, trace=True, check_every=1)
    assert (run.status, run.kind) == ("converged", "exact")
    assert (side * (run.trace.log_z - truth.log_z) > -1e-12).all()
    truth.assert_marginals(run.marginals, 1e-7)


def test_belief_optimization_is_consistent_on_its_way_to_the_bethe_optimum():
    bethe = vi.Bethe(GLASS)
    early = vi.solve(bethe, BeliefOptimization(), max_steps=2)
    assert not early.converged and abs(vi.constraints(bethe, early.beliefs).links).max() < 1e-14
    run = vi.solve(bethe, BeliefOptimization())
    assert run.converged
    assert_same_marginals(run.marginals, vi.solve(bethe, vi.FixedPoint()).marginals, 1e-7)


@pytest.mark.parametrize(
    ("solver", "functional", "reason"),
    [
        (vi.Dual(), vi.Bethe(GLASS), "concave"),
        (vi.Dual(), vi.Bethe(vi.examples.misconception()), "strictly"),
        (vi.Dual(), vi.TreeReweighted(GLASS).plus(lambda b: b.sepsets[0] ** 2), "concave"),
        (ConditionalAscent(), vi.Bethe(GLASS), "forest"),
        (BeliefOptimization(), vi.FactoredEnergy(GLASS), "binary pairwise"),
    ],
)
def test_refusals(solver, functional, reason):
    with pytest.raises(vi.InputError, match=reason):
        vi.solve(functional, solver)


@pytest.mark.parametrize("functional", [vi.Bethe(GLASS), vi.FactoredEnergy(WITH_ZEROS)])
def test_scipy_under_constraints(functional):
    problem = flat_problem(functional)
    jacobian = problem.jacobian().toarray()
    assert np.linalg.matrix_rank(jacobian) == len(jacobian)
    found = minimize(
        problem.objective,
        problem.start,
        jac=problem.gradient,
        bounds=problem.bounds,
        constraints={"type": "eq", "fun": problem.constraints, "jac": lambda _: jacobian},
        method="SLSQP",
        options={"ftol": 1e-14, "maxiter": 500},
    )
    run = problem.judge(found.x, tol=1e-4)
    expected = vi.solve(functional, vi.FixedPoint(), tol=1e-12)
    assert run.converged and run.log_z == pytest.approx(expected.log_z, abs=1e-7)
    multipliers = np.linalg.lstsq(jacobian.T, -problem.gradient(found.x))[0]
    assert problem.judge(found.x, multipliers, tol=1e-3).converged

    early = problem.judge(problem.start)
    assert not early.converged and early.kind == "estimate"
    there = problem.judge(flat_problem(functional, start=expected).start)
    assert there.converged and there.kind == expected.kind
    with pytest.raises(vi.InputError, match="finite numbers"):
        problem.judge(found.x[1:])


def test_scipy_on_the_dual():
    trw = vi.TreeReweighted(GLASS)
    problem = flat_problem(trw, vi.Dual())
    best = vi.solve(trw, vi.FixedPoint()).log_z
    noise = np.random.default_rng(0).normal(size=(20, len(problem.start)))
    found = minimize(problem.objective, problem.start, jac=problem.gradient, tol=1e-7)
    assert all(problem.objective(found.x + 0.01 * change) > best for change in noise)
    assert found.fun == pytest.approx(best) and problem.judge(found.x, tol=1e-5).converged
