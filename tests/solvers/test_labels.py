"""`converged`, `exact`, `upper` and `lower` are true, however small the deciding beliefs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import Enumeration

import varinf as vi
from varinf.functionals import Point

CHAIN = np.stack([np.arange(8), np.arange(1, 9)], 1)
GRID = vi.examples.grid_edges(3)
SOLVERS = {
    "default": None,
    "parallel": vi.FixedPoint(),
    "sequential": vi.FixedPoint(schedule="sequential"),
    "residual": vi.FixedPoint(schedule="residual"),
    "anderson": vi.solvers.Anderson(),
    "double loop": vi.DoubleLoop(),
    "gradient": vi.Gradient(),
    "adam": vi.Gradient(optax.adam(1e-2)),
    "sparse newton": vi.Newton(),
    "krylov newton": vi.Newton(matrix_free=True),
}
FAMILIES = {
    "exact": (vi.Bethe, CHAIN),
    "upper": (vi.TreeReweighted, GRID),
    "lower": (vi.MeanField, GRID),
}
NEED_MESSAGES = ("residual", "anderson", "double loop")


def gas(edges, field, attraction):
    """Each site costs `field` and each occupied edge gains `attraction`."""
    unary = np.tile([0.0, -field], (edges.max() + 1, 1))
    return vi.Model.pairwise(unary, edges, np.tile([[0, 0], [0, attraction]], (len(edges), 1, 1)))


def competing(edges, seed):
    """A homogeneous model whose fields and couplings, of 10 to 700, nearly cancel."""
    rng = np.random.default_rng(seed)
    field = np.exp(rng.uniform(np.log(10), np.log(700)))
    balance = (edges.max() + 1) / len(edges)
    if seed % 3:
        return gas(edges, field, field * balance + rng.uniform(-1, 4))
    return vi.examples.ising(9, edges, -field * balance / 2, field + rng.uniform(-2, 2))


def chain_log_z(sites, field, attraction):
    logs = np.array([0, -field])
    for _ in range(sites - 1):
        logs = np.logaddexp(logs[0], logs[1] + np.array([0, attraction])) + np.array([0, -field])
    return np.logaddexp(*logs)


def in_float32(model):
    return jax.tree.map(lambda table: jnp.asarray(table, jnp.float32), model)


def assert_true(run, truth, claim, slack):
    assert run.kind in (claim, "estimate")
    if run.converged:
        assert run.kind == claim
    if run.kind in ("exact", "upper"):
        assert run.log_z >= truth.log_z - slack
    if run.kind in ("exact", "lower"):
        assert run.log_z <= truth.log_z + slack
    if run.kind == "exact":
        truth.assert_marginals(run.marginals, slack**0.5)


@pytest.mark.parametrize(
    ("claim", "how"),
    [(c, how) for c in FAMILIES for how in SOLVERS if c != "lower" or how not in NEED_MESSAGES],
)
def test_every_label_of_every_solver_on_strongly_competing_models(claim, how):
    family, edges = FAMILIES[claim]
    steps = 60 if "newton" in how else 1500
    labelled = 0
    for seed in range(12):
        model = competing(edges, seed)
        run = vi.solve(family(model), SOLVERS[how], max_steps=None if how == "default" else steps)
        assert_true(run, Enumeration(model), claim, 1e-7)
        labelled += run.kind == claim
    if how == "default":
        assert labelled == 12


@pytest.mark.parametrize("claim", FAMILIES)
def test_labels_in_float32(claim):
    family, edges = FAMILIES[claim]
    labelled = 0
    for seed in range(12):
        model = in_float32(competing(edges, seed))
        run = vi.solve(family(model), vi.FixedPoint(), max_steps=3000)
        assert_true(run, Enumeration(model), claim, 5e-3)
        labelled += run.kind == claim
    assert labelled >= 6


@pytest.mark.parametrize(("field", "attraction"), [(26, 28), (100, 101.2), (700, 708)])
@pytest.mark.parametrize("solver", [None, vi.FixedPoint()], ids=["default", "damped"])
def test_a_lattice_gas_whose_tiny_beliefs_grow(field, attraction, solver):
    chain = np.stack([np.arange(99), np.arange(1, 100)], 1)
    run = vi.solve(vi.Bethe(gas(chain, field, attraction)), solver)
    assert (run.status, run.kind) == ("converged", "exact")
    assert run.log_z == pytest.approx(chain_log_z(100, field, attraction), abs=1e-7)


def test_the_upper_bound_of_a_lattice_gas_on_a_grid():
    run = vi.solve(vi.TreeReweighted(gas(vi.examples.grid_edges(4), 100, 69)))
    assert (run.kind, run.log_z) == ("upper", pytest.approx(56))


def test_a_run_on_a_loop_goes_on_while_a_tiny_belief_grows():
    """No certificate applies here, so the test of growth alone keeps the run going."""
    ring = np.stack([np.arange(9), (np.arange(9) + 1) % 9], 1)
    bethe = vi.Bethe(gas(ring, 60, 61))
    early = vi.solve(bethe, vi.FixedPoint(), max_steps=10)
    assert early.residual < 1e-9 and early.growth > 0.1 and early.status == "max-steps"
    run = vi.solve(bethe, vi.FixedPoint())
    assert run.converged and run.log_z == pytest.approx(9, abs=1e-6)


def test_a_loose_tolerance_converges_but_certifies_nothing():
    run = vi.solve(vi.TreeReweighted(vi.examples.spin_glass(3, 1.0)), vi.FixedPoint(), tol=1e-3)
    assert (run.status, run.kind) == ("converged", "estimate")


def test_a_result_says_when_it_has_collapsed():
    ordinary = vi.solve(vi.Bethe(vi.examples.spin_glass(3, 1.0)), vi.FixedPoint())
    equal = np.tile([[0, -np.inf], [-np.inf, 0]], (len(GRID), 1, 1))
    rigid = vi.Model.pairwise(np.tile([0.1, 0], (9, 1)), GRID, equal)
    run = vi.solve(vi.Bethe(rigid), vi.FixedPoint())
    assert run.converged and run.collapsed and "on the boundary" in repr(run)
    assert not ordinary.collapsed


def test_a_start_whose_beliefs_underflowed_is_where_it_was():
    bethe = vi.Bethe(gas(GRID, 900, 10))
    run = vi.solve(bethe, vi.FixedPoint(0))
    assert run.marginals[4][1] == 0
    again = vi.solve(bethe, vi.FixedPoint(0), start=Point(run.beliefs, run.multipliers))
    assert again.steps == 0 and again.log_z == pytest.approx(run.log_z)
