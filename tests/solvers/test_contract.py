"""Every functional with every solver."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import Enumeration, assert_same_marginals

import varinf as vi

COUNTS = {"a": 2, "b": 3, "c": 2, "d": 4, "e": 2, "f": 3, "loose": 2, "seen": 2}
SCOPES = ["ab", "bc", "cd", "da", "ce", "ef", "fd", "bef", "a", "d"]
CHAINS = vi.ClusterGraph(["ab", "bc", "cd", "ef"], [(0, 1), (1, 2)])


def loopy(seed):
    """Weak couplings, so that each optimum is unique; mixed cardinalities, zeros and evidence."""
    rng = np.random.default_rng(seed)
    tables = [rng.normal(0, 0.3, [COUNTS[name] for name in scope]) for scope in SCOPES]
    tables[0][1, 2] = tables[2][:, 3] = tables[6][0, 0] = -np.inf
    factors = [
        *zip(map(list, SCOPES), tables, strict=True),
        (["seen", "c"], rng.normal(size=(2, 2))),
    ]
    return vi.Model(COUNTS, factors).observe({"seen": 1})


def sharpness(beliefs):
    return -0.3 * jnp.sum(beliefs.sepsets**2)


def flat(model):
    """Bethe, with one sepset's entropy moved to another over the same variable: c_s + Σ c_a = 0."""
    functional = vi.FactoredEnergy(model, graph := vi.bethe_graph(model))
    sepsets = np.full(len(graph.sepsets), -1)
    sepsets[[index for index, sepset in enumerate(graph.sepsets) if sepset == ("a",)]] = -2, 0
    return functional.with_counts(1, sepsets)


FUNCTIONALS = {
    "clique tree": vi.FactoredEnergy,
    "join graph": lambda model: vi.FactoredEnergy(model, vi.join_graph(model, 3)),
    "bethe": vi.Bethe,
    "trw": vi.TreeReweighted,
    "kikuchi": lambda model: vi.Kikuchi(model, loop_length=3),
    "flat sepset": flat,
    "own term": lambda model: vi.Bethe(model).plus(sharpness),
    "naive mean field": vi.MeanField,
    "structured mean field": lambda model: vi.MeanField(model, CHAINS),
}
SOLVERS = {
    "default": None,
    "parallel": vi.FixedPoint(),
    "sequential": vi.FixedPoint(schedule="sequential"),
    "residual": vi.FixedPoint(schedule="residual"),
    "anderson": vi.FixedPoint(anderson=5),
    "double loop": vi.DoubleLoop(),
    "adam": vi.Gradient(optax.adam(1e-2)),
    "gradient": vi.Gradient(),
    "lbfgs": vi.Gradient(optax.lbfgs()),
    "natural": vi.Gradient(natural=True),
    "newton": vi.Newton(),
    "krylov newton": vi.Newton(matrix_free=True),
}
MESSAGES = ["parallel", "sequential", "residual", "anderson"]
REFUSED = {
    "flat sepset": (MESSAGES, "divides"),
    "own term": ([*MESSAGES, "double loop"], "Gradient or Newton"),
    "naive mean field": (["residual", "anderson", "double loop"], "no messages"),
    "structured mean field": (["residual", "anderson", "double loop"], "no messages"),
}


@cache
def optimum(what, seed):
    return vi.solve(FUNCTIONALS[what](loopy(seed)), tol=1e-11)


@pytest.mark.parametrize("how", SOLVERS)
@pytest.mark.parametrize("what", FUNCTIONALS)
def test_every_pair(what, how, compilations):
    build, solver = FUNCTIONALS[what], SOLVERS[how]
    refused, reason = REFUSED.get(what, ((), ""))
    if how in refused:
        with pytest.raises(vi.InputError, match=reason):
            vi.solve(build(loopy(0)), solver)
        return
    for seed in (0, 1):
        expected = optimum(what, seed)
        compilations.clear()
        run = vi.solve(build(loopy(seed)), solver)
        assert run.converged
        assert run.log_z == pytest.approx(expected.log_z, abs=1e-6)
        assert_same_marginals(run.marginals, expected.marginals, 1e-6)
        assert run.marginals["d"][3] == 0
    assert not compilations
    with jax.enable_x64(True):  # Where a stray float64 would show.
        single = jax.tree.map(
            lambda x: (
                x.astype(np.float32)
                if np.asarray(x).dtype.kind == "f" and hasattr(x, "astype")
                else x
            ),
            build(loopy(0)),
        )
        shapes = jax.eval_shape(lambda functional: vi.solve(functional, solver), single)
    assert shapes.log_z.dtype == shapes.flat_marginals.dtype == shapes.residual.dtype == np.float32


@pytest.mark.parametrize("what", FUNCTIONALS)
def test_each_optimum_is_stationary_and_of_its_kind(x64, what):
    functional, run, log_z = (
        FUNCTIONALS[what](loopy(0)),
        optimum(what, 0),
        Enumeration(loopy(0)).log_z,
    )
    slopes = jax.jit(jax.grad(vi.lagrangian, (1, 2)))(functional, run.beliefs, run.multipliers)
    assert max(np.abs(slope).max(initial=0) for slope in jax.tree.leaves(slopes)) < 1e-7
    kind = {"clique tree": "exact", "trw": "upper"}.get(
        what, "lower" if "mean" in what else "estimate"
    )
    assert run.kind == kind
    assert {
        "exact": abs(run.log_z - log_z) < 1e-9,
        "upper": run.log_z > log_z,
        "lower": run.log_z < log_z,
    }.get(kind, True)


def test_a_warm_start_from_another_solver_is_already_there():
    functional = vi.Bethe(loopy(0))
    for first, second in [
        ("adam", "parallel"),
        ("parallel", "adam"),
        ("parallel", "newton"),
        ("newton", "double loop"),
    ]:
        assert (
            vi.solve(
                functional, SOLVERS[second], start=vi.solve(functional, SOLVERS[first]), tol=1e-7
            ).steps
            == 0
        )
