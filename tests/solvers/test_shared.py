"""Small models share padded programs, and get the answers of their own."""

import numpy as np
import pytest
from oracle import corpus_model, corpus_names, needs_corpus, random_model

import varinf as vi
from varinf.operator.padding import padding_for
from varinf.solvers import shared

WIDE = vi.examples.random_pairwise(9, vi.examples.grid_edges(3), 27)


@pytest.fixture
def unshared(monkeypatch):
    def solve(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(shared, "_can_be_padded", lambda functional: False)
            return vi.solve(*arguments, **options)

    return solve


@pytest.mark.parametrize(
    ("functional", "solver"),
    [
        (vi.Bethe(random_model(3, n=7, factors=12, possible=True)), vi.FixedPoint()),
        (vi.Kikuchi(vi.examples.spin_glass(3, 1.0)), vi.DoubleLoop()),
        (vi.TreeReweighted(WIDE), vi.FixedPoint(schedule="sequential")),
    ],
    ids=["ragged", "weighted", "block"],
)
def test_padding_changes_no_step(functional, solver, unshared):
    ours, theirs = (solve(functional, solver, start=1) for solve in (vi.solve, unshared))
    assert (ours.status, ours.kind, ours.work) == ("converged", theirs.kind, theirs.work)
    assert ours.log_z == pytest.approx(theirs.log_z, abs=1e-12)
    for pair in zip(
        ours.beliefs + ours.multipliers, theirs.beliefs + theirs.multipliers, strict=True
    ):
        np.testing.assert_allclose(*pair, atol=1e-10)


def test_new_shapes_evidence_and_settings_compile_nothing(compilations):
    vi.solve(vi.Bethe(vi.examples.spin_glass(3, 0.5)), vi.FixedPoint())
    compilations.clear()
    for seed in range(10):
        model = vi.examples.random_graph(8 + seed, 20, 2, seed=seed).observe({seed % 8: 1})
        run = vi.solve(vi.Bethe(model), vi.FixedPoint(seed / 20), tol=1e-6, max_steps=900 + seed)
        assert run.converged and len(run.beliefs.sepsets) == 2 * (7 + seed)
    assert set(compilations) <= {"jit(with_clusters)"}


def test_a_long_run_moves_to_a_program_of_its_own(monkeypatch, unshared):
    bethe = vi.Bethe(random_model(3, n=7, factors=12, possible=True))
    monkeypatch.setattr(shared, "_LONGEST_RUN", 5 * padding_for(bethe.layout).cost)
    moved, own = (solve(bethe, vi.FixedPoint()) for solve in (vi.solve, unshared))
    assert moved.converged and moved.steps == own.steps > 5 and moved.log_z == own.log_z


@needs_corpus
def test_the_corpus_needs_few_programs():
    classes = set()
    for name in corpus_names():
        bethe = vi.Bethe(corpus_model(name))
        padding = padding_for(bethe.layout)
        assert (padding is None) == (bethe.operator.clusters.size >= 100_000)
        if padding is not None:
            operator = padding.operator
            classes.add((operator.blocks, operator.clusters.size, operator.links.size, bethe.kind))
    assert len(classes) <= 15, sorted(classes)
