import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import some_slow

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


@pytest.mark.parametrize("case", some_slow(CASES, quick=2))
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
