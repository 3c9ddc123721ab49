"""Facial reduction."""

import numpy as np
import pytest
from oracle import Enumeration, ring
from scipy.optimize import linprog

import varinf as vi
from varinf.solvers import faces
from varinf.solvers.faces import smallest_face

ORDERED = [[1, 1], [0, 1]]


def pigeons(holes_of_each, extra=()):
    """Each pigeon sits in one of its holes, and no hole takes two."""
    seats = [(pigeon, hole) for pigeon, holes in enumerate(holes_of_each) for hole in holes]
    factors = []
    for axis, least in ((0, 1), (1, 0)):
        for owner in sorted({seat[axis] for seat in seats}):
            scope = [index for index, seat in enumerate(seats) if seat[axis] == owner]
            ones = np.indices([2] * len(scope)).sum(0)
            factors.append((scope, 1.0 * ((least <= ones) & (ones <= 1))))
    return vi.Model.from_potentials(dict.fromkeys(range(len(seats)), 2), [*factors, *extra])


def reachable(functional):
    """Which cluster entries some consistent beliefs make positive, by one program for each."""
    entries, link_entries, sepset_entries = functional.layout.incidence
    live = np.concatenate(functional.live)
    split = functional.operator.clusters.size
    constraints = np.zeros((len(sepset_entries), len(live)))
    constraints[link_entries, entries] = 1
    constraints[np.arange(len(sepset_entries)), split + sepset_entries] = -1
    bounds = np.stack([0 * live, live], 1)
    zeros = np.zeros(len(constraints))
    costs = -np.eye(len(live))[:split]
    return [
        linprog(cost, A_eq=constraints, b_eq=zeros, bounds=bounds).fun < -1e-7 for cost in costs
    ]


@pytest.mark.parametrize("seed", range(6))
def test_just_the_entries_that_no_consistent_beliefs_reach_are_removed(seed):
    rng = np.random.default_rng(seed)
    extra = [(rng.permutation(7)[:2], rng.uniform(1, 2, (2, 2))) for _ in range(2)]
    extra.append((rng.permutation(7)[:2], ORDERED))
    bethe = vi.Bethe(pigeons([[0, 1], [0, 1], [0, 1, 2]], extra))
    face = smallest_face(bethe).functional
    expected = reachable(bethe)
    if any(expected):
        assert face.live.clusters.tolist() == expected != bethe.live.clusters.tolist()
    else:
        assert face.constant == -np.inf


def test_an_optimum_with_no_interior_is_reached_exactly():
    bethe = vi.Bethe(ring([ORDERED] * 3))
    run = vi.solve(bethe)
    assert run.converged and run.log_z == pytest.approx(0, abs=1e-9)
    assert all(belief[0, 1] == 0 for belief in run.cluster_beliefs)
    assert vi.residual(bethe, run.beliefs, run.multipliers) < 1e-9


def test_the_multipliers_suit_the_whole_functional_when_states_die():
    model = pigeons([[0, 1], [0, 1], [0, 1, 2]], [([4, 0], [[1, 2], [1e100, 1]])])
    bethe = vi.Bethe(model)
    first = vi.solvers.Stage(vi.FixedPoint(), max_steps=5)
    run = vi.solve(bethe, vi.solvers.Default([first, vi.solvers.Stage(vi.solvers.InteriorPoint())]))
    assert run.converged and run.marginals[4][1] == run.marginals[5][1] == 0
    assert vi.residual(bethe, run.beliefs, run.multipliers) < 1e-9


def test_z_is_proved_to_be_zero_where_arc_consistency_cannot():
    model = pigeons([[0, 1]] * 3)
    bethe = vi.Bethe(model)
    assert bethe.constant > -np.inf and not Enumeration(model).possible
    run = vi.solve(bethe)
    assert (run.status, run.kind, run.log_z) == ("impossible", "exact", -np.inf)


def test_a_false_proof_removes_nothing(monkeypatch):
    monkeypatch.setattr(faces, "_best_proof", lambda matrix, _: np.arange(matrix.shape[0]) - 3.0)
    bethe = vi.Bethe(ring([ORDERED] * 3))
    assert smallest_face(bethe).functional is bethe
