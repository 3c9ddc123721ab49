"""With couplings of 10 to 700, each diagnostic is right or says that it cannot tell."""

import numpy as np
import pytest
from oracle import Enumeration, corpus_model, needs_corpus

import varinf as vi
from varinf import diagnostics
from varinf.diagnostics import hessian
from varinf.examples import grid_edges, ising, ising_grid

SCALES = [10, 30, 100, 700]
CHAIN = np.array([(i, i + 1) for i in range(5)])


def models(edges, scale, seeds=3):
    """Homogeneous ones whose field competes with the coupling, then random ones."""
    size = edges.max() + 1
    yield ising(size, edges, scale, 0.3)
    yield ising(size, edges, -scale, 0.9 * scale)
    for seed in range(seeds):
        yield ising(size, edges, (-scale, scale), (-scale, scale), seed=seed)
        yield ising(size, edges, (-scale, scale), (-1, 1), seed=seed)


def settled(functional):
    """A run whose messages have stopped moving, whatever the size of the beliefs."""
    return vi.solve(functional, vi.FixedPoint(0.0), tol=0, max_steps=100)


@pytest.mark.parametrize("scale", SCALES)
def test_a_chain_is_never_a_saddle_and_its_linear_response_is_exact(scale):
    for model in models(CHAIN, scale):
        bethe = vi.Bethe(model)
        run = settled(bethe)
        found = diagnostics.curvature(bethe, run)
        assert found.kind in ("maximum", "flat")
        assert found.values == pytest.approx([top_of_ising(model, CHAIN)], abs=1e-7)
        assert diagnostics.curvature(bethe, run.beliefs).values == pytest.approx(
            found.values, abs=1e-7
        )
        assert not diagnostics.curvature(bethe, run, metric="euclidean").values[0] > 1e-7
        assert diagnostics.spectral_radius(bethe, run) == 0
        assert diagnostics.tree_consistency(bethe, run.beliefs, range(5)) < 1e-10

        oracle = Enumeration(model)
        expected = oracle.joint([1, 4]) - np.outer(oracle.joint([1]), oracle.joint([4]))
        np.testing.assert_allclose(diagnostics.covariances(bethe, run, 1)[4], expected, atol=1e-8)
        ratio = diagnostics.reparameterization(bethe, run.beliefs).log_ratio
        assert ratio == pytest.approx(oracle.log_z) or (scale >= 100 and np.isnan(ratio))


def top_of_ising(model, edges):
    """On a tree, minus the least of (the joint's Fisher length) / (the sum of the regions')."""
    states = np.array(list(np.ndindex(*[2] * (edges.max() + 1))))
    logs = sum(f.log_table[tuple(states[:, list(f.scope)].T)] for f in model.factors)
    logs = logs - np.logaddexp.reduce(logs)
    # Each region's length is that of a projection, in the coordinates δ / √p of the joint.
    total = np.zeros((len(logs), len(logs)))
    for scope in [*edges.tolist(), *zip(range(states.shape[1]))]:
        for state in np.ndindex(*[2] * len(scope)):
            inside = np.where((states[:, list(scope)] == state).all(1), logs, -np.inf)
            unit = np.exp((inside - np.logaddexp.reduce(inside)) / 2)
            total += np.outer(unit, unit)
    return -1 / np.linalg.eigvalsh(total)[-2]  # The largest is the joint's normalisation.


@pytest.mark.parametrize("scale", SCALES)
def test_the_loop_series_sums_to_z(scale):
    summed = 0
    for model in models(grid_edges(3), scale):
        bethe = vi.Bethe(model)
        run = vi.solve(bethe, vi.FixedPoint(), tol=0, max_steps=5000)
        if run.residual < 1e-9:
            series = diagnostics.loop_series(bethe, run)
            log_z = Enumeration(model).log_z
            if np.isnan(series.log_z):  # Only if the terms cancel to a millionth of their size.
                assert np.log1p(np.abs(series.terms).sum()) > log_z - run.log_z + np.log(1e6)
            else:
                assert series.log_z == pytest.approx(log_z, abs=1e-6)
                summed += 1
    assert summed >= 4


@pytest.mark.parametrize(("coupling", "seed"), [(10, 13), (10, 19), (20, 19)])
def test_the_loop_series_of_a_run_that_stopped_on_its_probabilities(coupling, seed):
    model = vi.examples.spin_glass(3, coupling, seed=seed)
    bethe = vi.Bethe(model)
    series = diagnostics.loop_series(bethe, vi.solve(bethe))
    assert series.log_z == pytest.approx(Enumeration(model).log_z, abs=1e-8)


def test_a_series_that_cancels_keeps_its_terms_and_has_no_sum():
    bethe = vi.Bethe(ising(3, np.array([(0, 1), (1, 2), (0, 2)]), -30.0, 0.0))
    series = diagnostics.loop_series(bethe, vi.solve(bethe, start="uniform"))
    assert series.terms == pytest.approx([-1]) and np.isnan(series.log_z)


@pytest.mark.parametrize("scale", SCALES)
def test_a_saddle_is_found_among_beliefs_that_underflow(scale):
    """On the torus the cavity field solves u = h + 3u between ±J, so u = −h/2 is unstable."""
    bethe = vi.Bethe(ising_grid(4, scale, 0.8 * scale, torus=True))
    multipliers = vi.functionals.Multipliers(np.tile([-0.4 * scale, 0.4 * scale], 64))
    start = vi.functionals.Point(vi.functionals.implied_beliefs(bethe, multipliers), multipliers)
    assert diagnostics.spectral_radius(bethe, start) == pytest.approx(3, abs=1e-3)
    kind = diagnostics.curvature(bethe, start.beliefs).kind
    assert kind == ("saddle" if scale < 700 else "unknown")
    assert diagnostics.curvature(bethe, start).kind == "saddle"
    assert diagnostics.curvature(bethe, settled(bethe)).kind == "maximum"


@pytest.mark.parametrize("field", [40.0, 60.0, 150.0])
def test_the_radius_of_a_ring_that_one_field_all_but_cuts(field):
    """The radius is the n-th root of the ratio of the transfer matrix's two eigenvalues."""
    size, coupling = 30, 12.0
    edges = np.array([(i, (i + 1) % size) for i in range(size)])
    fields = np.append(field, np.zeros(size - 1))
    pairs = np.tile(coupling * np.array([[1.0, -1], [-1, 1]]), (size, 1, 1))
    bethe = vi.Bethe(vi.Model.pairwise(np.outer(fields, [-1, 1]), edges, pairs))
    expected = np.tanh(coupling) * np.exp(-2 * field / size)
    assert diagnostics.spectral_radius(bethe, settled(bethe)) == pytest.approx(expected, rel=1e-4)


def test_a_long_strong_branch_does_not_lift_a_small_radius():
    edges = np.array([(0, 2), *((i, i + 1) for i in range(250))])
    couplings = np.where(np.arange(len(edges)) < 3, 0.1, 30.0)
    pairs = couplings[:, None, None] * np.array([[1.0, -1], [-1, 1]])
    model = vi.Model.pairwise(np.zeros((251, 2)), edges, pairs)
    run = vi.solve(bethe := vi.Bethe(model), vi.FixedPoint(), start="uniform")
    assert diagnostics.spectral_radius(bethe, run) == pytest.approx(np.tanh(0.1))
    assert diagnostics.contraction(model)[:2] == (pytest.approx(np.tanh(0.1)), True)


def test_a_run_that_did_not_converge_is_no_fixed_point():
    bethe = vi.Bethe(ising_grid(3, (-1, 1), (-1, 1)))
    early = vi.solve(bethe, vi.FixedPoint(), max_steps=1)
    for diagnose in (diagnostics.spectral_radius, diagnostics.loop_series):
        with pytest.raises(vi.InputError, match="needs a fixed point"):
            diagnose(bethe, early)
    assert diagnostics.curvature(bethe, early.beliefs).kind == "unknown"


@pytest.mark.parametrize("scale", [10, 100])
def test_a_section_along_tiny_beliefs_never_rises_above_a_chain_s_z(scale):
    for model in models(CHAIN, scale, seeds=2):
        run = settled(bethe := vi.Bethe(model))
        direction = diagnostics.curvature(bethe, run).directions[0]
        values = diagnostics.section(bethe, run.beliefs, direction).values
        assert np.nanmax(values) <= Enumeration(model).log_z + 1e-6


@pytest.mark.parametrize("scale", [0.5, 10, 100])
@pytest.mark.parametrize("factorised", [True, False])
def test_the_large_routes_agree_with_the_dense_one(scale, factorised, monkeypatch):
    bethe = vi.Bethe(ising_grid(3, (-scale, scale), (-scale, scale), seed=1))
    run = vi.solve(bethe, vi.FixedPoint(), tol=0, max_steps=2000)
    metrics = ["fisher", "euclidean"] if scale < 1 else ["fisher"]
    dense = [diagnostics.curvature(bethe, run, count=2, metric=metric) for metric in metrics]
    monkeypatch.setattr(hessian, "DENSE_SIZE", 0)
    monkeypatch.setattr(hessian, "_has_small_factors", lambda problem: factorised)
    for metric, expected in zip(metrics, dense, strict=True):
        found = diagnostics.curvature(bethe, run, count=2, metric=metric)
        assert found.kind == expected.kind
        assert found.values == pytest.approx(expected.values, abs=1e-6)
        if scale < 1:
            ours, theirs = (np.concatenate(c.directions[0]) for c in (found, expected))
            np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-5)


@needs_corpus
def test_beliefs_that_fall_for_ever_have_no_curvature_or_radius():
    bethe = vi.Bethe(corpus_model("pedigree1"))
    run = vi.solve(bethe, vi.FixedPoint(), tol=0, max_steps=600)
    assert diagnostics.curvature(bethe, run).kind == "unknown"
    assert np.isnan(diagnostics.spectral_radius(bethe, run))
