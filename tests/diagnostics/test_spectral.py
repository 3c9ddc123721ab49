import jax
import numpy as np
import pytest
from oracle import VALUES, random_model, ring
from scipy.optimize import brentq

import varinf as vi
from varinf import diagnostics
from varinf.examples import ising_grid, plaquettes

TORUS = VALUES["torus"]
FAMILIES = {
    "mean_field": vi.MeanField,
    "bethe": vi.Bethe,
    "kikuchi_plaquette": lambda model: vi.Kikuchi(model, plaquettes(4, torus=True)),
}


def symmetric(family, coupling, side=4):
    functional = FAMILIES[family](ising_grid(side, coupling, torus=True))
    run = vi.solve(functional, start="uniform")
    assert run.converged and np.allclose(run.marginals.flat, 0.5, atol=1e-6)
    return functional, run


@pytest.mark.parametrize("family", FAMILIES)
def test_the_hessian_changes_sign_at_the_critical_coupling(family):
    def top(coupling):
        functional, run = symmetric(family, coupling)
        return diagnostics.curvature(functional, run.beliefs).values[0]

    found = brentq(top, 0.2, 0.43, xtol=1e-7)
    assert found == pytest.approx(TORUS["critical_couplings"][family], abs=1e-5)


@pytest.mark.parametrize("family", ["mean_field", "bethe"])
def test_the_jacobian_passes_one_at_the_critical_coupling(family):
    found = brentq(lambda k: diagnostics.spectral_radius(*symmetric(family, k)) - 1, 0.2, 0.43)
    assert found == pytest.approx(TORUS["critical_couplings"][family], abs=1e-6)


@pytest.mark.parametrize(("coupling", "kind"), [("0.3", "maximum"), ("0.44", "saddle")])
def test_the_matrix_free_route_on_a_larger_torus(coupling, kind):
    functional, run = symmetric("bethe", float(coupling), 12)
    radius = TORUS["bethe"][coupling]["jacobian_radius_at_uniform"]
    assert diagnostics.spectral_radius(functional, run) == pytest.approx(radius, abs=1e-6)
    damped = diagnostics.spectral_radius(functional, run, damping=0.5)
    assert damped == pytest.approx((1 + radius) / 2, abs=1e-6)
    large = diagnostics.curvature(functional, run.beliefs)
    small, there = symmetric("bethe", float(coupling))  # The top mode is uniform on any torus.
    assert large.kind == kind
    assert large.values == pytest.approx(
        diagnostics.curvature(small, there.beliefs).values, abs=1e-6
    )


def test_the_euclidean_hessian_of_two_cliques():
    case = VALUES["two_cliques"]
    model = vi.Model.from_potentials(
        dict.fromkeys("ABC", 2), [(["A", "B"], case["psi_AB"]), (["B", "C"], case["psi_BC"])]
    )
    run = vi.solve(functional := vi.FactoredEnergy(model))
    found = diagnostics.curvature(functional, run.beliefs, count=10, metric="euclidean")
    assert len(found.values) == 10 - case["constraint_rank"] and found.kind == "maximum"
    assert found.values[0] == pytest.approx(case["hessian_max_eig_on_constraints"], abs=1e-6)
    assert diagnostics.spectral_radius(functional, run) == 0


@pytest.mark.parametrize("seed", range(2))
def test_a_direction_bends_the_functional_as_its_eigenvalue_says_with_zeros(seed):
    functional = vi.Bethe(random_model(seed, n=7, factors=12, zeros=0.1, possible=True))
    found = diagnostics.curvature(functional, (run := vi.solve(functional)).beliefs)
    steps = [[-1e-4, 0, 1e-4]]
    line = diagnostics.section(functional, run.beliefs, found.directions[0], steps=steps)
    assert np.diff(line.values, 2) / 1e-8 == pytest.approx(found.values, abs=1e-4)


@pytest.mark.parametrize("coupling", ["0.2", "0.3", "0.44"])
def test_the_certificate_on_the_torus(coupling):
    found = diagnostics.contraction(ising_grid(4, float(coupling), 0.1, torus=True))
    radius = TORUS["bethe"][coupling]["jacobian_radius_at_uniform"]
    assert found.radius == pytest.approx(radius) and found.holds == (radius < 1)


@pytest.mark.parametrize(
    "model",
    [
        ising_grid(4, 0.3, 0.1, torus=True),
        *(random_model(seed, n=7, factors=12, zeros=0, scale=0.15) for seed in range(3)),
        ring([[[1, 1], [0, 1]], [[2, 1], [1, 2]], [[3, 1], [1, 2]]]),
    ],
)
def test_the_guaranteed_sweeps_suffice(model):
    found, bethe, messages = diagnostics.contraction(model, 1e-6), vi.Bethe(model), None
    assert found.holds
    with jax.enable_x64(True):
        sweep, history = jax.jit(diagnostics.sweep), []
        for _ in range(found.sweeps + 300):
            history.append(np.asarray(messages := sweep(bethe, messages)))
    gaps = bethe.link_tables(history[found.sweeps - 1] - history[-1])
    assert max(map(np.ptp, gaps)) <= 1e-6
    assert diagnostics.spectral_radius(bethe, vi.solve(bethe)) <= found.radius + 1e-6


def test_the_landscape_splits_into_two_maxima_and_a_saddle():
    found = diagnostics.fixed_points(bethe := vi.Bethe(ising_grid(4, 0.44, torus=True)), count=8)
    up, down, saddle = found.points
    case = TORUS["bethe"]["0.44"]
    expected = [case["ferromagnetic_per_site"]] * 2 + [case["paramagnetic_per_site"]]
    assert [point.solution.log_z / 16 for point in found.points] == pytest.approx(expected)
    assert [point.kind for point in found.points] == ["maximum", "maximum", "saddle"]
    assert up.radius < 1 < saddle.radius
    assert sum(point.starts for point in found.points) + found.unconverged == 9

    origin = saddle.solution.beliefs
    sides = [jax.tree.map(np.subtract, point.solution.beliefs, origin) for point in (up, down)]
    plane = diagnostics.section(bethe, origin, *sides, steps=[[0, 1, 9]] * 2).values
    assert [plane[1, 0], plane[0, 1], plane[0, 0]] == pytest.approx(16 * np.array(expected))
    assert np.isnan(plane[2, 2])
    assert np.isfinite(diagnostics.section(bethe, origin, sides[0]).values).all()
    with pytest.raises(vi.InputError, match="consistent"):
        diagnostics.section(bethe, origin, origin)
