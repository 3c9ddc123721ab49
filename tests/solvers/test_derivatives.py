import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DATA

import varinf as vi
from varinf.functionals import FractionalBethe, mean_field_support

pytestmark = pytest.mark.usefixtures("x64")

RNG, EDGES = np.random.default_rng(0), vi.examples.grid_edges(3)
UNARY, PAIRWISE = RNG.normal(0, 0.5, (3, 9, 2)), RNG.normal(0, 0.3, (3, 12, 2, 2))
ZEROS = np.where(np.arange(48).reshape(12, 2, 2) == 5, -np.inf, 0)


def model(x):
    """A plane of models, all with one zero."""
    unary, pairwise = (t[0] + x[0] * t[1] + x[1] * t[2] for t in (UNARY, PAIRWISE))
    return vi.Model.pairwise(unary, EDGES, pairwise + ZEROS)


def pull(beliefs, strength):
    return strength * jnp.sum(beliefs.sepsets**2)


CASES = {
    "bethe": lambda x: vi.Bethe(model(x)),
    "counting numbers": lambda x: FractionalBethe(
        model(np.zeros(2)), 0.7 + x[0] + x[1] * np.arange(12) / 12
    ),
    "kikuchi": lambda x: vi.Kikuchi(model(x)),
    "mean field": lambda x: vi.MeanField(model(x), support=mean_field_support(model(np.zeros(2)))),
    "own term": lambda x: vi.Bethe(model(x)).plus(pull, x[0]),
}


@pytest.mark.parametrize("case", CASES)
def test_gradients_and_hessians_match_finite_differences(case):
    def outputs(x):
        run = vi.solve(
            CASES[case](x),
            vi.Newton() if case == "own term" else vi.FixedPoint(schedule="sequential"),
            tol=1e-13,
        )
        return jnp.stack([run.log_z, run.marginals[4][0]])

    def differences(function, x, h):
        """Central, of fourth order."""

        def along(e):
            return (
                8 * (function(x + e) - function(x - e)) - function(x + 2 * e) + function(x - 2 * e)
            ) / (12 * h)

        return np.stack([along(e) for e in h * np.eye(2)], -1)

    x = np.array([0.1, -0.05])
    np.testing.assert_allclose(
        jax.jit(jax.jacrev(outputs))(x), differences(outputs, x, 1e-3), atol=1e-8
    )
    expected = differences(lambda x: differences(outputs, x, 3e-3), x, 3e-3)
    np.testing.assert_allclose(jax.jit(jax.hessian(outputs))(x), expected, atol=1e-6)


def test_the_default_under_jit_and_vmap():
    def run(coupling):
        return vi.solve(vi.Bethe(vi.examples.ising_grid(4, coupling * RANDOM, 0.2)))

    RANDOM = np.random.default_rng(2).uniform(-1, 1, 24)
    batch, alone = jax.jit(jax.vmap(run))(jnp.array([0.3, 9.0])), [run(0.3), run(9.0)]
    assert alone[1].solver != "fixed-point"
    assert batch.status.tolist() == ["converged"] * 2
    np.testing.assert_allclose(batch.log_z, [each.log_z for each in alone])
    np.testing.assert_allclose(batch.marginals[3], [each.marginals[3] for each in alone], atol=1e-6)


def test_the_memory_of_a_gradient_does_not_grow_with_the_steps():
    def scratch(steps):
        def marginal(x):
            return vi.solve(vi.Bethe(model(x)), vi.FixedPoint(), max_steps=steps).marginals[0][0]

        return (
            jax.jit(jax.grad(marginal))
            .lower(np.zeros(2))
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert scratch(1_000_000) == scratch(100)


TRUNCATED = {
    "parallel": (CASES["bethe"], vi.FixedPoint()),
    "sequential": (CASES["counting numbers"], vi.FixedPoint(0.2, "sequential")),
    "anderson": (CASES["bethe"], vi.solvers.Anderson(2)),
    "double loop": (CASES["bethe"], vi.DoubleLoop(inner_steps=3)),
    "coordinate ascent": (CASES["mean field"], vi.FixedPoint()),
}


@pytest.mark.parametrize("case", TRUNCATED)
def test_with_no_tolerance_the_steps_taken_are_differentiated(case):
    build, solver = TRUNCATED[case]

    def output(x):
        run = vi.solve(build(x), solver, tol=0, max_steps=5)
        return run.log_z + run.marginals[4][0]

    x = np.array([0.5, -1.0])
    both = jax.jit(jax.value_and_grad(output))
    expected = [(both(x + e)[0] - both(x - e)[0]) / 2e-6 for e in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(both(x)[1], expected, atol=1e-6)


def test_differentiated_steps_are_checkpointed():
    def scratch(steps):
        def log_z(x):
            return vi.solve(vi.Bethe(model(x)), vi.FixedPoint(), tol=0, max_steps=steps).log_z

        program = jax.jit(jax.grad(log_z)).lower(np.zeros(2)).compile()
        return program.memory_analysis().temp_size_in_bytes

    every_message = 1_000_000 * 48 * 8
    assert scratch(1_000_000) < every_message / 100


def test_steps_that_have_no_derivative_are_refused():
    with pytest.raises(vi.InputError, match="implicit=True"):
        jax.grad(lambda x: vi.solve(vi.Bethe(model(x)), vi.Newton(), tol=0, max_steps=2).log_z)(
            np.zeros(2)
        )


def test_a_run_that_did_not_converge_has_no_derivative_unless_asked():
    @jax.jit
    def slopes(steps, implicit):
        def outputs(x):
            run = vi.solve(vi.Bethe(model(x)), vi.FixedPoint(), max_steps=steps, implicit=implicit)
            return jnp.stack([run.log_z, run.marginals[4][0]])

        return jax.jacrev(outputs)(np.zeros(2))

    assert np.isnan(slopes(15, False)).all()
    np.testing.assert_allclose(slopes(15, True), slopes(1000, False), atol=0.01)


def with_potentials(edges, entries):
    """A binary model whose potentials are `entries`: 2 for each variable, then 4 for each edge."""
    unary, pairwise = entries[:8].reshape(4, 2), entries[8:].reshape(-1, 2, 2)
    factors = [*(([v], t) for v, t in enumerate(unary)), *zip(edges, pairwise, strict=True)]
    return vi.Model.from_potentials(dict.fromkeys(range(4), 2), factors)


def test_belief_propagation_has_true_derivatives_at_potentials_of_zero():
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]

    def outputs(entries):
        run = vi.solve(vi.Bethe(with_potentials(edges, entries)), vi.FixedPoint(), tol=1e-13)
        return jnp.stack([run.log_z, run.marginals[1][0], run.marginals[3][0]])

    entries = np.random.default_rng(0).uniform(0.5, 2, 28)
    entries[[0, 10, 17]] = 0  # The first two together rule out state 0 of variable 1 as well.
    expected = [
        (4 * outputs(entries + e) - outputs(entries + 2 * e) - 3 * outputs(entries)) / 2e-5
        for e in 1e-5 * np.eye(28)
    ]
    found = jax.jit(jax.jacrev(outputs))(entries)
    np.testing.assert_allclose(found.T, expected, atol=1e-6)
    assert np.abs(found[0, [0, 10, 17]]).min() > 0.01


@pytest.mark.parametrize("family", [vi.TreeReweighted, vi.MeanField])
def test_other_functionals_have_no_false_derivative_at_a_zero(family):
    def log_z(entries):
        return vi.solve(family(with_potentials([(0, 1)], entries)), vi.FixedPoint()).log_z

    slope = jax.jit(jax.grad(log_z))(np.arange(12.0))
    assert np.isnan(slope[0]) and np.isfinite(slope[1:]).all()


def test_derivatives_at_a_point_on_the_boundary():
    """Some of this model's beliefs fall for ever, which makes the implicit system singular."""
    start = vi.read(DATA / "collapsing.uai")
    rng = np.random.default_rng(5)
    direction = jax.tree.map(lambda table: rng.normal(size=table.shape), start)
    weights = rng.normal(size=len(start.structure.allowed))

    def output(x, tol):
        moved = jax.tree.map(lambda table, change: table + x * change, start, direction)
        return vi.solve(vi.Bethe(moved), vi.FixedPoint(), tol=tol).marginals.flat @ weights

    assert vi.solve(vi.Bethe(start), vi.FixedPoint()).collapsed
    expected = (output(1e-4, 1e-12) - output(-1e-4, 1e-12)) / 2e-4
    slope = jax.jit(jax.jacfwd(output))
    assert [slope(0.0, tol) for tol in (1e-6, 1e-9)] == pytest.approx([expected] * 2, abs=1e-4)
