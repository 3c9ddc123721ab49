import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import VALUES, Enumeration, random_model
from scipy.special import entr, rel_entr

import varinf as vi
from varinf.functionals import implied_beliefs, messages_from_multipliers, multipliers_from_messages

SEEDS = range(3)


def marginals_of(q, functional, graph):
    return functional.pack(list(map(q.joint, graph.clusters)), list(map(q.joint, graph.sepsets)))


@pytest.mark.parametrize("seed", SEEDS)
def test_kl_is_log_z_minus_the_functional(seed):
    """For any Q that factorises over the tree; so F̃ is the exact functional there."""
    model = random_model(seed, possible=True)
    rng = np.random.default_rng(seed)
    p, q = (
        Enumeration(model),
        Enumeration(jax.tree.map(lambda t: t + rng.normal(size=t.shape), model)),
    )
    functional = vi.FactoredEnergy(model, tree := vi.clique_tree(model))
    beliefs = marginals_of(q, functional, tree)
    assert p.log_z - vi.value(functional, beliefs) == pytest.approx(
        rel_entr(q.p, p.p).sum(), abs=1e-11
    )
    assert vi.entropy(functional, beliefs) == pytest.approx(entr(q.p).sum(), abs=1e-11)
    assert max(np.abs(gap).max(initial=0) for gap in vi.constraints(functional, beliefs)) < 1e-12


@pytest.mark.parametrize("seed", SEEDS)
def test_the_factored_functional_is_log_z_on_a_calibrated_tree(seed):
    truth = vi.exact(model := random_model(seed, possible=True))
    functional = vi.FactoredEnergy(model, truth.tree)
    beliefs = functional.pack(truth.clique_beliefs, truth.sepset_beliefs)
    assert vi.value(functional, beliefs) == pytest.approx(Enumeration(model).log_z, abs=1e-11)


@pytest.mark.parametrize("build", [vi.Bethe, vi.FactoredEnergy])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_lagrangian_is_stationary_at_a_message_fixed_point(x64, build, seed):
    functional = build(random_model(seed, possible=True, zeros=0.1))
    run = vi.solve(functional, vi.FixedPoint(), tol=1e-13)
    slopes = jax.jit(jax.grad(vi.lagrangian, (1, 2)))(functional, run.beliefs, run.multipliers)
    assert max(np.abs(slope).max(initial=0) for slope in jax.tree.leaves(slopes)) < 1e-8

    messages = messages_from_multipliers(functional, run.multipliers)
    back = multipliers_from_messages(functional, messages)
    assert vi.residual(functional, run.beliefs, back) < 1e-11
    np.testing.assert_allclose(
        implied_beliefs(functional, back).clusters, run.beliefs.clusters, atol=1e-11
    )


def test_the_residual_sees_both_kinds_of_failure():
    functional = vi.Bethe(vi.examples.misconception())
    run = vi.solve(functional, vi.FixedPoint(), max_steps=7)
    assert vi.residual(functional, run.beliefs, run.multipliers) == pytest.approx(run.residual)
    uniform = vi.Beliefs(np.full(16, 0.25), np.full(8, 0.5))  # Consistent, but not optimal.
    assert vi.residual(functional, uniform, vi.Multipliers(np.zeros(16))) > 0.1


@pytest.fixture(scope="module")
def two_cliques():
    case = VALUES["two_cliques"]
    tables = [("AB", case["psi_AB"]), ("BC", case["psi_BC"])]
    model = vi.Model.from_potentials(dict.fromkeys("ABC", 2), [(list(s), t) for s, t in tables])
    return vi.FactoredEnergy(model, vi.ClusterGraph(["AB", "BC"], [(0, 1)]))


def test_the_multiplier_on_a_clique_is_minus_the_log_of_its_incoming_message(two_cliques):
    run = vi.solve(two_cliques, vi.FixedPoint(damping=0))
    assert run.log_z == pytest.approx(np.log(27))
    into_first, into_second = (np.exp(-t) for t in two_cliques.link_tables(run.multipliers.links))
    np.testing.assert_allclose(into_first / into_first.sum(), [3 / 8, 5 / 8])
    np.testing.assert_allclose(into_second / into_second.sum(), [4 / 7, 3 / 7])


def test_the_derivative_in_a_belief_includes_the_normalisation_multiplier(x64, two_cliques):
    beliefs = vi.Beliefs(jnp.arange(1.0, 9.0) / 10, jnp.array([0.3, 0.7]))
    multipliers = vi.Multipliers(jnp.array([0.1, 0.2, 0.3, 0.4]), jnp.array([5.0, 7.0]))
    slope = jax.grad(vi.lagrangian, 1)(two_cliques, beliefs, multipliers)
    first = np.log([3, 1, 1, 2]) - np.log(beliefs.clusters[:4]) - 1 - 5 - np.array([0.1, 0.2] * 2)
    np.testing.assert_allclose(slope.clusters[:4], first)
    np.testing.assert_allclose(slope.sepsets, np.log([0.3, 0.7]) + 1 + np.array([0.4, 0.6]))


def test_the_functional_is_not_concave_off_the_constraints(x64, two_cliques):
    beliefs = vi.solve(two_cliques, vi.FixedPoint(damping=0)).beliefs
    flat = np.concatenate(beliefs)
    hessian = jax.hessian(lambda b: vi.value(two_cliques, vi.Beliefs(b[:8], b[8:])))(flat)
    assert np.linalg.eigvalsh(hessian).max() == pytest.approx(
        VALUES["two_cliques"]["hessian_max_eig_full"]
    )


def test_a_belief_on_a_zero_has_energy_minus_infinity():
    functional = vi.Bethe(vi.Model.from_potentials({"a": 2}, [(["a"], [1, 0])]))
    assert vi.energy(functional, vi.Beliefs(np.zeros(0), np.array([0.5, 0.5]))) == -np.inf
    assert vi.value(functional, vi.Beliefs(np.zeros(0), np.array([1.0, 0.0]))) == 0


def test_too_large_a_functional_is_refused_before_it_is_built():
    with pytest.raises(vi.TooLargeError, match="memory"):
        vi.FactoredEnergy(vi.examples.ising(50, vi.examples.complete_edges(50), 0.1))
