"""`solve_rows` against enumeration, and against a solve of each row by itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Enumeration, assert_same_marginals

import varinf as vi
from varinf.solvers import rows as module

ASIA = vi.examples.asia().observe({"asia": "no"})
ROWS = [
    {"smoke": "yes", "xray": "no"},
    {},
    {"tub": "yes", "either": "no"},
    {"asia": "yes"},
    {"dysp": "yes", "lung": "no"},
    {"smoke": "yes", "xray": "no"},
]
POSSIBLE = [True, True, False, False, True, True]


@pytest.fixture(params=["one by one", "together"])
def route(request, monkeypatch):
    if request.param == "together":
        monkeypatch.setattr(module, "_LEAST_VECTORISED", 1)
        monkeypatch.setattr(module, "_CHUNK_ENTRIES", 400)


def test_rows_on_a_clique_tree_are_exact(route):
    found = vi.solve_rows(vi.FactoredEnergy(ASIA), ROWS)
    assert found.possible.tolist() == found.converged.tolist() == POSSIBLE
    assert set(found.kind) == {"exact"}
    for index in np.flatnonzero(POSSIBLE):
        oracle = Enumeration(ASIA.observe(ROWS[index]))
        assert found.log_z[index] == pytest.approx(oracle.log_z, abs=1e-9)
        oracle.assert_marginals({name: rows[index] for name, rows in found.marginals.items()}, 1e-8)
    assert found.log_z[2] == -np.inf and not found.marginals.flat[2].any()


def test_rows_that_messages_cannot_solve_get_the_whole_default(route):
    glass = vi.examples.ising_grid(7, (-8, 8), (-1, 1), seed=5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_CHUNK_ENTRIES", 2000)
        assert vi.solve_rows(vi.Bethe(glass), [{}, {0: 1}]).converged.all()


def potts(model):
    edges = vi.examples.grid_edges(3)
    return vi.Bethe(vi.Model.from_groups(model.tables[0], [vi.groups.Potts(edges, 0.4)]))


@pytest.mark.parametrize("family", [vi.Bethe, vi.MeanField, potts])
def test_a_row_is_the_functional_of_the_observed_model(family):
    model = vi.examples.spin_glass(3, 0.3)
    rows = [{0: 1, 4: 0}, {8: 1}]
    found = vi.solve_rows(family(model), rows)
    for index, row in enumerate(rows):
        unary = np.array(model.tables[0])
        for variable, state in row.items():
            unary[variable, 1 - state] = -np.inf
        run = vi.solve(family(vi.Model.pairwise(unary, vi.examples.grid_edges(3), model.tables[1])))
        assert (found.kind[index], found.log_z[index]) == (run.kind, pytest.approx(run.log_z))
        assert_same_marginals(
            {v: m[index] for v, m in found.marginals.items()}, run.marginals, 1e-7
        )


def test_mean_field_finds_a_support_for_each_row():
    found = vi.solve_rows(vi.MeanField(ASIA), [{"lung": "yes"}, {"either": "no"}])
    assert np.isfinite(found.log_z).all() and set(found.kind) == {"lower"}


@pytest.mark.parametrize(
    "infer",
    [vi.exact_batch, lambda m, rows: vi.solve_rows(vi.FactoredEnergy(m), rows, vi.FixedPoint())],
    ids=["exact_batch", "solve_rows"],
)
def test_the_gradient_of_the_likelihood_is_the_expected_counts(x64, infer):
    rows = [row for row, possible in zip(ROWS, POSSIBLE, strict=True) if possible]
    slope = jax.jit(jax.grad(lambda m: jnp.sum(infer(m, rows).log_z)))(ASIA)
    oracles = [Enumeration(ASIA.observe(row)) for row in rows]
    for scope, table in slope.factors:
        np.testing.assert_allclose(table, sum(oracle.joint(scope) for oracle in oracles), atol=1e-8)
