import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Enumeration

import varinf as vi
from varinf import examples


def test_factors_keep_their_order_scopes_and_zeros():
    given = [
        (("b", "a"), [[1, 0], [2, 3], [4, 5]]),
        (("a",), [1, 2]),
        (("b", "a"), np.ones((3, 2))),
    ]
    model = vi.Model.from_potentials({"a": 2, "b": "xyz"}, given)
    for factor, (scope, table) in zip(model.factors, given, strict=True):
        assert factor.scope == scope
        np.testing.assert_allclose(factor.table, table)
    assert model.factors[0].log_table[0, 1] == -np.inf


def test_the_leaves_are_the_log_tables():
    unary, pairwise = np.arange(6.0).reshape(3, 2), np.arange(8.0).reshape(2, 2, 2)
    model = vi.Model.pairwise(unary, [[0, 1], [2, 1]], pairwise)
    doubled = jax.tree.map(lambda table: 2 * table, model)
    np.testing.assert_array_equal(doubled.factors[4].log_table, 2 * pairwise[1])
    assert doubled.factors[4].scope == (2, 1)
    again = vi.Model.pairwise(-unary, [[0, 1], [2, 1]], pairwise)
    assert jax.tree.structure(again) == jax.tree.structure(model)
    assert jax.tree.structure(model.observe({0: 1})) != jax.tree.structure(model)


def test_a_model_does_not_share_memory_with_its_input():
    unary = np.zeros((2, 2))
    model = vi.Model.pairwise(unary, [[0, 1]], np.zeros((1, 2, 2)))
    unary += 1
    assert vi.exact(model).log_z == pytest.approx(np.log(4))


def test_dtypes():
    assert examples.ising(2, [[0, 1]], np.float32(1)).flat().dtype == np.float64
    assert examples.ising(2, [[0, 1]], jnp.float32(1)).flat().dtype == jnp.float32


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: vi.Model({"a": 2}, [(["b"], [0, 0])]), "no variable b"),
        (lambda: vi.Model({"a": 2}, [(["a"], [0, 0, 0])]), "shape"),
        (lambda: vi.Model({"a": 2}, [(["a", "a"], np.zeros((2, 2)))]), "twice"),
        (lambda: vi.Model({"a": 2}, [(["a"], [0, np.nan])]), "NaN"),
        (lambda: vi.Model({"a": 0}, []), "no states"),
        (lambda: vi.Model({"a": ["x", "x"]}, []), "twice"),
        (lambda: vi.Model({"a": 10**12}, []), "limit"),
        (lambda: vi.Model.from_potentials({"a": 2}, [(["a"], [1, -2])]), "-2"),
        (lambda: vi.Model.pairwise(np.zeros((2, 2)), [[0, 0]], np.zeros((1, 2, 2))), r"\[0, 0\]"),
        (lambda: vi.Model.pairwise(np.zeros((2, 2)), [[0, 2]], np.zeros((1, 2, 2))), r"\[0, 2\]"),
        (lambda: examples.asia().observe({"Smoke": "yes"}), "did you mean smoke"),
        (lambda: examples.asia().observe({"smoke": "maybe"}), "it has yes, no"),
        (lambda: examples.asia().observe({"smoke": -1}), "no state -1"),
        (lambda: examples.asia().observe({"smoke": [1, 2, 3]}), "2 likelihoods"),
        (lambda: vi.Model({"a": ["1", "2"]}, []).observe({"a": 0}), "no state 0"),
    ],
)
def test_refusals_name_the_cause(build, words):
    with pytest.raises(vi.InputError, match=words):
        build()


def test_generators_are_seeded_and_have_the_right_edges():
    assert len(examples.grid_edges(3, 4)) == 17
    assert np.bincount(examples.grid_edges(4, torus=True).ravel()).tolist() == [4] * 16
    assert {tuple(e) for e in examples.random_edges(6, 15)} == {
        tuple(e) for e in examples.complete_edges(6)
    }
    assert vi.clique_tree(examples.ising(30, examples.tree_edges(30), 1.0)).width == 1
    first, same, other = (examples.ising_grid(3, (-1, 1), seed=s).flat() for s in (1, 1, 2))
    assert (first == same).all() and (first != other).any()


def test_potts_on_a_chain_has_its_closed_form():
    model = examples.potts(4, examples.grid_edges(1, 4), 3, 0.7)
    assert Enumeration(model).log_z == pytest.approx(np.log(3 * (np.exp(0.7) + 2) ** 3))
