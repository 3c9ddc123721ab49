"""Derivatives with respect to potentials that are 0, against those of a plain sum of products."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import varinf as vi
from varinf.elimination import exact_cost
from varinf.models.potentials import log_weights

pytestmark = pytest.mark.usefixtures("x64")

COUNTS = {"a": 2, "b": 3, "c": 2, "d": 2}
# Repeated scopes, unary factors and constants, so that several zeros can meet in one entry.
SCOPES = ["ab", "ba", "bc", "acd", "a", "a", "b", "d", ""]
SHAPES = [[COUNTS[name] for name in scope] for scope in SCOPES]
STATES = np.array(list(itertools.product(*map(range, COUNTS.values()))))
STARTS = np.cumsum([0] + [np.prod(shape, dtype=int) for shape in SHAPES])
SIZE = STARTS[-1]


def split(flat):
    parts = zip(SCOPES, SHAPES, STARTS, STARTS[1:], strict=False)
    return [(list(scope), flat[i:j].reshape(shape)) for scope, shape, i, j in parts]


# The entry of each factor that each assignment takes.
TAKEN = np.stack(
    [
        np.broadcast_to(table[tuple(STATES[:, "abcd".index(n)] for n in scope)], len(STATES))
        for scope, table in split(np.arange(SIZE))
    ]
)


def potentials(seed, zeros=0.3):
    """Random tables with zeros, and at least one assignment of positive weight."""
    rng = np.random.default_rng(seed)
    dead = rng.random(SIZE) < zeros
    dead[TAKEN[:, rng.integers(len(STATES))]] = False
    return np.where(dead, 0, rng.uniform(0.5, 2, SIZE))


def figures(truth):
    joint = truth.joint(["d", "b"]).ravel()
    return jnp.concatenate([truth.log_z[None], truth.marginals["b"], joint])


def enumerated(flat, allowed=1):
    weights = (flat[TAKEN].prod(0) * allowed).reshape(*COUNTS.values())
    joint = weights.sum((0, 2)).T / weights.sum()
    return jnp.concatenate([jnp.log(weights.sum())[None], joint.sum(0), joint.ravel()])


def build(flat):
    return vi.Model.from_potentials(COUNTS, split(flat))


def ours(flat):
    return figures(vi.exact(build(flat)))


def along(function, directions):
    for direction in directions:
        function = (lambda f, t: lambda x: jax.jvp(f, (x,), (t,))[1])(function, direction)
    return function


BATCH = np.stack([potentials(seed, zeros) for seed in range(8) for zeros in (0, 0.2, 0.5)])


@pytest.fixture(scope="module")
def jacobians():
    with jax.enable_x64(True):
        return np.asarray(jax.jit(jax.vmap(jax.jacfwd(enumerated)))(BATCH))


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_first_derivatives(mode, jacobians):
    assert np.abs(jacobians[:, 0][BATCH == 0]).max() > 1
    np.testing.assert_allclose(jax.jit(jax.vmap(mode(ours)))(BATCH), jacobians, atol=1e-11)


def test_float32(jacobians):
    with jax.enable_x64(False):
        found = jax.jit(jax.jacrev(ours))(BATCH[2])
    assert found.dtype == jnp.float32
    np.testing.assert_allclose(found, jacobians[2], atol=1e-4, rtol=1e-5)


def test_third_derivatives_in_mixed_modes():
    directions = np.random.default_rng(0).normal(size=(2, SIZE))

    def third(function):
        inner = jax.grad(lambda x: function(x)[0] + function(x)[2] ** 2)
        middle = along(inner, directions[:1])
        return jax.jit(jax.vmap(jax.grad(lambda x: middle(x) @ directions[1])))(BATCH[:6])

    def short(flat):
        truth = vi.exact(build(flat))
        return jnp.append(truth.log_z, truth.marginals["b"])

    np.testing.assert_allclose(third(short), third(enumerated), atol=1e-8, rtol=1e-8)


def test_the_pairwise_form(jacobians):
    found = jax.jit(jax.jacrev(lambda x: figures(vi.exact(vi.to_pairwise(build(x))))))(BATCH[2])
    np.testing.assert_allclose(found, jacobians[2], atol=1e-11)


@pytest.mark.parametrize("calibrated", [False, True])
def test_one_hot_likelihoods_on_a_model_with_zeros_and_hard_evidence(calibrated):
    flat = potentials(3, zeros=0)
    flat[[0, 3, 13]] = 0  # The first two rule out b = 0.
    flat[STARTS[5] : STARTS[7]] = 1

    def observed(likelihoods):
        evidence = {"b": likelihoods[2:], "c": 0, "a": likelihoods[:2]}
        if calibrated:
            return figures(vi.exact(build(flat)).observe(evidence))
        return figures(vi.exact(build(flat).observe(evidence)))

    def expected(likelihoods):
        whole = jnp.asarray(flat).at[STARTS[5] : STARTS[7]].set(likelihoods)
        return enumerated(whole, STATES[:, 2] == 0)

    one_hot = np.array([[1.0, 0, 0, 1, 0], [0, 1, 0, 0, 1]])
    found, wanted = (jax.jit(jax.vmap(jax.jacrev(f)))(one_hot) for f in (observed, expected))
    np.testing.assert_allclose(found, wanted, atol=1e-11)


def test_conditioning_counts_the_cases_of_weight_zero():
    model = vi.examples.random_pairwise(12, vi.examples.complete_edges(12), 3)
    limit = exact_cost(model).memory / 2

    def log_z(likelihoods):
        return vi.exact(model.observe(dict(enumerate(likelihoods))), memory=limit).log_z

    singles = [vi.exact(model.observe(dict.fromkeys(range(12), 0) | {v: s})).log_z
               for v in range(12) for s in range(3)]  # fmt: skip
    found = jax.jit(jax.grad(log_z))(np.tile([1.0, 0, 0], (12, 1)))
    np.testing.assert_allclose(found.ravel(), np.exp(np.array(singles) - singles[0]), rtol=1e-10)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: vi.exact(vi.Model(COUNTS, build(x).factors)).marginals["b"][1],
        lambda x: vi.exact(
            vi.Model(COUNTS, [(scope, log_weights(table, scope)) for scope, table in split(x)])
        ).marginals["b"][1],
        lambda x: vi.exact(jax.tree.map(lambda table: 2 * table, build(x))).log_z,
        lambda x: vi.exact(build(x)).entropy,
    ],
    ids=["factors", "logs", "tree map", "entropy"],
)
def test_what_sees_only_the_logs_is_nan_at_the_zeros_and_true_elsewhere(function):
    flat = BATCH[1]
    step = np.where(flat == 0, 0, np.random.default_rng(0).normal(size=SIZE))
    difference = (function(flat + 1e-6 * step) - function(flat - 1e-6 * step)) / 2e-6
    for mode in (jax.jacfwd, jax.jacrev):
        slope = jax.jit(mode(function))(flat)
        np.testing.assert_array_equal(np.isnan(slope), flat == 0)
        assert np.nansum(slope * step) == pytest.approx(difference, abs=1e-7)


def test_second_derivatives_of_the_entropy():
    def entropy(p):
        return vi.exact(vi.Model.from_potentials({0: 3}, [([0], p)])).entropy

    def of_the_rest(p):
        return -(p / p.sum()) @ jnp.log(p / p.sum())

    p = np.array([0.0, 1, 3])
    expected = np.full((3, 3), np.nan)
    expected[1:, 1:] = jax.jit(jax.hessian(of_the_rest))(p[1:])
    for outer, inner in itertools.product([jax.jacfwd, jax.jacrev], repeat=2):
        np.testing.assert_allclose(jax.jit(outer(inner(entropy)))(p), expected)


def test_shifting_the_leaves_of_a_traced_model_does_not_move_its_zeros():
    def log_z(shift, p):
        model = vi.Model.from_potentials({0: 3}, [([0], p)])
        return vi.exact(jax.tree.map(lambda table: table + shift, model)).log_z

    for mode in (jax.jacfwd, jax.jacrev):
        assert jax.jit(mode(log_z))(0.0, np.array([0.0, 1, 3])) == pytest.approx(1)


def test_an_overflow_at_a_zero_spoils_no_other_derivative():
    def weight(field, likelihood):
        model = vi.Model({"a": 2, "b": 2}, [(["a", "b"], field)])
        truth = vi.exact(model.observe({"a": likelihood}))
        return truth.log_z + truth.marginals["b"][0]

    field = np.array([[0.0, 0], [900, 900]])
    by_field, by_likelihood = jax.jit(jax.grad(weight, (0, 1)))(field, np.array([1.0, 0]))
    np.testing.assert_allclose(by_field, [[0.75, 0.25], [0, 0]])
    assert by_likelihood[0] == pytest.approx(1) and not np.isfinite(by_likelihood[1])


def test_there_is_no_derivative_out_of_an_impossible_model():
    def log_z(p):
        return vi.exact(vi.Model.from_potentials({0: 2}, [([0], p)])).log_z

    assert np.isnan(jax.jit(jax.grad(log_z))(np.zeros(2))).all()


def test_noisy_or_at_a_leak_of_zero():
    def on(chances):
        hidden, factors = vi.noisy_or("y", {"a": chances[0], "b": [0, chances[1]]}, chances[2])
        model = vi.Model.from_potentials(dict.fromkeys("aby", 2) | hidden, factors)
        return vi.exact(model.observe({"a": 1, "b": 1})).marginals["y"][1]

    np.testing.assert_allclose(jax.jit(jax.grad(on))(np.array([0.0, 0.25, 0])), [0.75, 1, 0.75])


def test_a_model_that_leaves_a_transformation_has_only_its_log_tables():
    model = jax.jit(build)(BATCH[1])
    assert model.zero_potentials() is None
    assert jax.tree.structure(model) == jax.tree.structure(build(BATCH[1]))
