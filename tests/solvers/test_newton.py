"""Both forms of Newton's method, and the interior-point climb."""

import numpy as np
import pytest
from oracle import VALUES
from scipy import sparse

import varinf as vi
from varinf.solvers import InteriorPoint, factorization

FORMS = {"sparse": vi.Newton(), "matrix-free": vi.Newton(matrix_free=True)}
forms = pytest.mark.parametrize("solver", FORMS.values(), ids=FORMS)
LENGTH = 30
CHAIN = np.array([(k, k + 1) for k in range(LENGTH - 1)])


@forms
def test_convergence_is_quadratic(solver):
    bethe = vi.Bethe(vi.examples.ising(LENGTH, CHAIN, (-2, 2), (-1, 1)))
    residuals = vi.solve(bethe, solver, tol=1e-13).trace.residual
    near = residuals[residuals < 1e-3]
    assert near[-1] < 1e-13 and len(near) <= 4


@forms
@pytest.mark.parametrize("strength", [10, 100, 700])
def test_strongly_coupled_chains(solver, strength):
    rng = np.random.default_rng(strength)
    attraction = np.tile([[0, 0], [0, 1.04 * strength]], (LENGTH - 1, 1, 1))
    models = [
        vi.Model.pairwise(np.tile([0.0, -strength], (LENGTH, 1)), CHAIN, attraction),
        vi.examples.ising(LENGTH, CHAIN, strength, (-strength / 2, strength / 2)),
        vi.Model.pairwise(
            rng.normal(0, strength, (LENGTH, 2)), CHAIN, rng.normal(0, strength, attraction.shape)
        ),
    ]
    for model in models:
        run = vi.solve(vi.Bethe(model), solver, max_steps=80)
        assert (run.status, run.kind) == ("converged", "exact")
        assert run.log_z == pytest.approx(vi.exact(model).log_z, abs=1e-6)


def test_the_climb_leaves_the_saddle_at_which_newton_stops():
    bethe = vi.Bethe(vi.examples.ising_grid(4, 0.6, torus=True))
    expected = VALUES["torus"]["bethe"]["0.6"]
    near = vi.solve(bethe, vi.FixedPoint(), max_steps=1)
    saddle = vi.solve(bethe, vi.Newton(), start=near)
    climb = vi.solve(bethe, InteriorPoint(), start=near, max_steps=40)
    assert saddle.log_z / 16 == pytest.approx(expected["paramagnetic_per_site"])
    assert climb.converged and climb.log_z / 16 == pytest.approx(expected["ferromagnetic_per_site"])


def test_the_barrier_keeps_beliefs_from_collapsing_on_the_way():
    bethe = vi.Bethe(vi.examples.ising_grid(4, (-1, 1), 100))
    least = {
        barrier: vi.solve(bethe, InteriorPoint(barrier), max_steps=8).beliefs.sepsets.min()
        for barrier in (0, 0.01)
    }
    assert least[0] < 1e-20 and least[0.01] > 1e-12


def test_the_barrier_leaves_no_trace_in_ln_z():
    run = vi.solve(vi.Bethe(vi.examples.ising_grid(4, 0.0, 100)), InteriorPoint())
    assert run.converged and run.log_z == pytest.approx(1600, abs=2e-9)


def test_incomplete_factors_reach_the_same_point(monkeypatch):
    bethe = vi.Bethe(vi.examples.spin_glass(6, 6))
    expected = vi.solve(bethe, InteriorPoint())
    ordering = factorization._ordering
    monkeypatch.setattr(
        factorization, "_ordering", lambda *given: ordering(*given)._replace(complete=False)
    )
    monkeypatch.setattr(factorization, "_DROPPED", 0.1)
    run = vi.solve(bethe, InteriorPoint(), max_steps=expected.steps + 2)
    assert run.converged and run.log_z == pytest.approx(expected.log_z, abs=1e-9)


def test_a_large_grid_is_factorised_and_an_expander_of_its_size_is_not():
    def ordering(edges):
        clusters = np.repeat(np.arange(len(edges)), 2)
        return factorization.sepset_ordering(clusters, edges.ravel(), np.ones(70**2, int))

    assert ordering(vi.examples.grid_edges(70)).complete
    assert not ordering(np.random.default_rng(0).integers(0, 70**2, (4 * 70**2, 2))).complete


def test_a_pivot_that_is_not_positive_is_noticed():
    assert factorization.factorize(sparse.csc_array([[2.0, 1], [1, 2]]), True).positive
    assert not factorization.factorize(sparse.csc_array([[1.0, 2], [2, 1]]), True).positive
    assert factorization.factorize(sparse.csc_array([[1.0, 1], [1, 1]]), True) is None
