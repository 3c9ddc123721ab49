"""Every method of every group against enumeration, on many random clusters at once."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from group_cases import KINDS, cases
from oracle import Enumeration
from scipy.special import logsumexp

import varinf as vi
from varinf import groups
from varinf.groups import tabulated
from varinf.operator.domains import LOG, PLAIN

COUNT = 40


def messages(shape, seed, scale):
    rng = np.random.default_rng(seed)
    logs = [rng.uniform(-scale, 0, (COUNT, states)) for states in shape]
    return [np.where(rng.random(own.shape) < 0.15, -np.inf, own) for own in logs]


def enumerated(tables, incoming):
    axes = range(1, tables.ndim)
    spread = [
        np.expand_dims(own, [a for a in axes if a != axis])
        for axis, own in zip(axes, incoming, strict=True)
    ]
    return [
        logsumexp(sum(spread[: axis - 1] + spread[axis:], tables), tuple(set(axes) - {axis}))
        for axis in axes
    ]


@jax.jit
def sent(group, exponents, incoming):
    """In logs, in plain numbers, and in logs after `power`."""
    plain = group.converted(PLAIN).send(PLAIN, [jnp.exp(own) for own in incoming])
    powered = group.power(exponents).converted(LOG).send(LOG, incoming)
    return group.converted(LOG).send(LOG, incoming), plain, powered


def normalized(rows):
    totals = rows.sum(1, keepdims=True)
    return rows / np.where(totals > 0, totals, 1)


def check_messages(kind, seed, scale, zeros=0.2):
    case = cases(COUNT, seed, scale, zeros)[kind]
    tables = case.tables(COUNT)
    incoming = messages(case.shape, seed, scale)
    exponents = np.linspace(0.5, 2, COUNT)
    logs, plain, powered = sent(case.alone(COUNT).groups[0].prepared(), exponents, incoming)
    right = enumerated(tables, incoming)
    right_powered = enumerated((tables.T * exponents).T, incoming)
    for link in range(len(case.shape)):
        np.testing.assert_allclose(logs[link], right[link], rtol=1e-12, atol=1e-12)
        np.testing.assert_allclose(powered[link], right_powered[link], rtol=1e-12, atol=1e-12)
        if scale < 50:  # Even the smallest entries keep their digits.
            ours = normalized(np.asarray(plain[link]))
            np.testing.assert_allclose(ours, normalized(np.exp(right[link])), rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS)
def test_messages_with_zeros_and_at_log_ratios_of_700(kind, x64):
    for seed, scale in itertools.product(range(2), (1, 40, 700)):
        check_messages(kind, seed, scale)


def test_tables_that_are_formed_a_few_at_a_time(monkeypatch, x64):
    monkeypatch.setattr(tabulated, "ENTRIES_AT_ONCE", 250)
    sent.clear_cache()
    for scale, zeros in ((1, 0), (1, 0.2), (700, 0)):  # The first alone allows a matrix product.
        check_messages("shared", 0, scale, zeros)
    test_what_mean_field_needs("truncated")
    sent.clear_cache()


@pytest.mark.parametrize("kind", KINDS)
def test_tables_and_log_weights(kind):
    case = cases(5)[kind]
    model = case.alone(5)
    tables = case.tables(5)
    np.testing.assert_array_equal([table for _, table in model.factors[-5:]], tables)
    states = np.random.default_rng(0).integers(0, case.shape, (200, 5, len(case.shape)))
    right = [sum(tables[c][tuple(x)] for c, x in enumerate(row)) for row in states]
    states = states.reshape(200, -1)
    np.testing.assert_allclose(model.log_weight(states), right)
    np.testing.assert_allclose(jax.jit(model.log_weight)(states), right, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_what_mean_field_needs(kind):
    case = cases(COUNT)[kind]
    group = case.alone(COUNT).groups[0].prepared()
    tables = case.tables(COUNT).reshape(COUNT, -1)
    rng = np.random.default_rng(1)
    weights = [rng.random((COUNT, states)) for states in case.shape]
    marginals = [normalized(np.where(w < 0.8 * w.max(1, keepdims=True), 0, w)) for w in weights]
    joint = np.ones((COUNT, 1))
    for own in marginals:
        joint = (joint[:, :, None] * own[:, None]).reshape(COUNT, -1)
    zero = tables == -np.inf
    touches = group.has_zero([own > 0 for own in marginals])
    np.testing.assert_array_equal(touches, (zero & (joint > 0)).any(1))
    with jax.enable_x64(True):
        expected = np.asarray(group.expected(marginals))
    np.testing.assert_allclose(expected, (joint * np.where(zero, 0, tables)).sum(1), atol=1e-12)


@pytest.mark.parametrize("kind", ["parity", "clauses", "or", "and", "count"])
def test_exact_inference_goes_through_a_chain(kind):
    rng = np.random.default_rng(2)
    case = cases(2, arity=7)[kind]
    scopes = np.array([rng.permutation(9)[:7] for _ in range(2)])
    unary = rng.normal(size=(9, 2))
    model = vi.Model.from_groups(unary, [case.make(scopes)]).observe({3: 1})
    factors = [
        *(([v], unary[v]) for v in range(9)),
        *zip(scopes.tolist(), case.tables(2), strict=True),
    ]
    right = Enumeration(vi.Model(dict.fromkeys(range(9), 2), factors).observe({3: 1}))
    assert max(len(factor.scope) for factor in model.expanded().factors) == 3

    result = vi.exact(model)
    assert result.log_z == pytest.approx(right.log_z) and list(result.marginals) == list(range(9))
    right.assert_marginals(result.marginals)
    np.testing.assert_allclose(result.joint([5, 0]), right.joint([5, 0]), atol=1e-12)
    assert model.log_weight(result.most_probable().states) == pytest.approx(right.logs.max())
    assert (model.log_weight(result.sample(50)) > -np.inf).all()
    given = logsumexp(right.logs[1])
    assert result.observe({0: 1}).log_z == pytest.approx(given)
    assert vi.exact_batch(model, [{0: 1}]).log_z[0] == pytest.approx(given)
    assert vi.exact(model, list(range(9))).log_z == pytest.approx(right.log_z)
    assert right.log_z in vi.bounds(model, steps=5)


@pytest.mark.parametrize("columns", [[3, 4], [0, 1, 2], [2, 4, 0]])
def test_bilinear_with_any_overlap(columns):
    weights = np.random.default_rng(0).normal(size=(3, len(columns)))
    model = vi.Model.from_groups(np.zeros((5, 2)), [groups.Bilinear([0, 1, 2], columns, weights)])
    x = np.array(list(itertools.product(range(2), repeat=5)))
    right = np.einsum("ni,ij,nj->n", x[:, :3], weights, x[:, columns])
    np.testing.assert_allclose(model.log_weight(x), right, atol=1e-12)
    pairs = [frozenset(scope) for scope, _ in model.factors[5:]]
    assert len(set(pairs)) == len(pairs)


def test_groups_by_name_among_factors_and_of_several_lengths():
    clauses = groups.Clauses([["a", "b", "c"], ["c"], ["b", "a"]], [[1, -1, 1], [-1], [1, 1]])
    model = vi.Model.from_potentials(
        {"a": ["no", "yes"], "b": 2, "c": 2},
        [(["a"], [1, 2]), clauses, (["b"], [1, 3]), groups.Or([["a", "c"]], ["b"])],
    )
    assert ["".join(f.scope) for f in model.factors] == ["a", "abc", "c", "ba", "b", "acb"]
    assert np.exp(vi.exact(model).log_z) == pytest.approx(6)
    assert model.log_weight({"a": "yes", "b": 1, "c": 0}) == pytest.approx(np.log(6))
    assert model.observe({"c": 1}).log_weight([1, 1, 0]) == -np.inf
    soft = model.observe({"a": [1, 5]})
    assert soft.factors[-1].scope == ("a",) and np.exp(vi.exact(soft).log_z) == pytest.approx(30)


def test_new_parameters_keep_the_structure():
    model = vi.Model.pairwise(np.zeros((3, 2)), [[0, 1], [1, 2]], np.eye(2))
    changed = model.with_unary(np.ones((3, 2))).with_parameters(0, log_tables=2 * np.eye(2))
    assert changed.structure is model.structure
    assert [leaf.shape for leaf in jax.tree.leaves(changed)] == [(3, 2), (2, 2)]
    assert (model.log_weight([0, 0, 1]), changed.log_weight([0, 0, 1])) == (1, 5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: groups.Potts([[0, 9]], 1), "no variable 9"),
        (lambda: groups.Potts(np.array([[0, -1]]), 1), "no variable -1"),
        (lambda: groups.Potts([[1, 1]], 1), "twice"),
        (lambda: groups.Potts([[0, 1]], [1, 2]), "shape"),
        (lambda: groups.Potts([[0, 1]], np.nan), "cannot be nan"),
        (lambda: groups.Potts([[0, 3]], 1), "equal numbers"),
        (lambda: groups.Potts([0, 1], 1), "list of variables"),
        (lambda: groups.Truncated([[0, 1]], -1, 1), "slope"),
        (lambda: groups.Truncated([[0, 1]], 1, np.nan), "cap"),
        (lambda: groups.Parity([[0, 3]]), "2 states"),
        (lambda: groups.Parity([[0, 1]], 2), "true or false"),
        (lambda: groups.Clauses([[0, 1], [2]], [[1], [1]]), "one sign for each"),
        (lambda: groups.Or([[0, 1]], [1]), "twice"),
        (lambda: groups.Count([[0, 1]], [0, 0]), "shape"),
        (lambda: groups.Sparse([[0, 1]], [[0, 2]], [0]), "states of"),
        (lambda: groups.Sparse([[0, 1]], [[0, 1], [0, 1]], [0, 0]), "distinct"),
        (lambda: groups.Tables([[0, 1]], np.zeros((2, 3))), "shape"),
        (lambda: groups.Bilinear([0], [1, 2], np.zeros((2, 1))), "shape"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(vi.InputError, match=message):
        vi.Model.from_groups([[0, 0]] * 3 + [[0, 0, 0]], [make()])


def test_tables_that_cannot_fit_are_refused_by_the_name_of_their_group():
    wide = groups.Sparse([range(70)], [[0] * 70], [0])
    model = vi.Model.from_groups(np.zeros((70, 2)), [wide])
    for method in (vi.exact, vi.bounds, lambda model: model.factors):
        with pytest.raises(vi.TooLargeError, match="Sparse group"):
            method(model)
