import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from oracle import Enumeration, random_model

import varinf as vi

pytestmark = pytest.mark.usefixtures("x64")


def log_z(model):
    return vi.exact(model).log_z


def joint_logs(model):
    """Enumeration in JAX, whose derivatives are the reference."""
    names = list(model.variables)
    states = np.argwhere(Enumeration(jax.tree.map(lambda t: np.zeros(t.shape), model)).logs == 0)
    return states, sum(
        t[tuple(states[:, names.index(n)] for n in scope)] for scope, t in model.factors
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_of_log_z_is_the_factor_marginals(seed):
    oracle = Enumeration(model := random_model(seed, possible=True))
    value, gradient = jax.jit(jax.value_and_grad(log_z))(model)
    assert value == pytest.approx(oracle.log_z, abs=1e-12)
    for scope, table in gradient.factors:
        np.testing.assert_allclose(table, oracle.joint(scope), atol=1e-12)


@pytest.mark.parametrize("scale", [1, 400])
def test_higher_derivatives_equal_those_of_enumeration(scale):
    flat, build = ravel_pytree(random_model(5, n=4, factors=5, possible=True, scale=scale))

    def ours(flat):
        truth = vi.exact(build(flat))
        return truth.log_z + truth.marginals["x1"][0] ** 2

    def theirs(flat):
        states, logs = joint_logs(build(flat))
        return jax.nn.logsumexp(logs) + (jax.nn.softmax(logs) @ (states[:, 1] == 0)) ** 2

    np.testing.assert_allclose(jax.grad(ours)(flat), jax.jit(jax.grad(theirs))(flat), atol=1e-10)
    expected = jax.jit(jax.hessian(theirs))(flat)
    for hessian in (jax.hessian(ours), jax.jit(jax.jacrev(jax.grad(ours)))):
        np.testing.assert_allclose(hessian(flat), expected, atol=1e-9)


def test_vmap_gives_a_batch_of_results():
    def model(coupling):
        return vi.examples.ising_grid(3, coupling, 0.2).observe({0: 1})

    couplings = np.array([-0.5, 0.1, 900.0])
    batch = jax.jit(jax.vmap(lambda coupling: vi.exact(model(coupling))))(couplings)
    for index, coupling in enumerate(couplings):
        oracle = Enumeration(model(coupling))
        assert batch.log_z[index] == pytest.approx(oracle.log_z)
        np.testing.assert_allclose(batch.marginals[4][index], oracle.joint([4]), atol=1e-12)


def test_derivatives_with_respect_to_likelihoods_that_hold_a_zero():
    def weight(likelihood):
        return log_z(vi.examples.student().observe({"G": likelihood}))

    prior = Enumeration(vi.examples.student()).joint(["G"])
    expected = prior / (prior[0] + 2 * prior[2])
    np.testing.assert_allclose(jax.jit(jax.grad(weight))(jnp.array([1.0, 0.0, 2.0])), expected)


@pytest.mark.parametrize("from_potentials", [False, True])
def test_the_gradient_of_the_log_of_a_tiny_marginal(from_potentials):
    def ours(table):
        if from_potentials:
            model = vi.Model.from_potentials({"a": 2, "b": 2}, [(["a", "b"], jnp.exp(table))])
        else:
            model = vi.Model({"a": 2, "b": 2}, [(["a", "b"], table)])
        marginals = vi.exact(model).marginals
        return marginals["b"][0] - jnp.log(marginals["a"][1])

    def theirs(table):
        p = jnp.exp(table) / jnp.exp(table).sum()
        return p[:, 0].sum() - jnp.log(p[1].sum())

    table = np.array([[0.3, 0.0], [-60.0, -61.0]])
    found, expected = (jax.jit(jax.grad(f))(table) for f in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_float32_stays_float32():
    model = vi.examples.misconception()
    with jax.enable_x64(False):
        truth = jax.jit(vi.exact)(model)
        assert truth.log_z.dtype == truth.marginals["A"].dtype == jnp.float32
        assert truth.log_z == pytest.approx(Enumeration(model).log_z, rel=1e-6)
