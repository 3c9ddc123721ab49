import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st
from oracle import Enumeration, assert_same_marginals, random_model, seeds
from scipy.special import entr, rel_entr

import varinf as vi
from varinf.elimination import exact_cost

scales = st.sampled_from([1, 500])


@given(seeds, scales)
def test_joints_entropy_and_the_mode(seed, scale):
    model = random_model(seed, n=7, factors=10, scale=scale, possible=True)
    truth, oracle = vi.exact(model), Enumeration(model)
    scope = [f"x{v}" for v in np.random.default_rng(seed).permutation(7)[:3]]
    np.testing.assert_allclose(truth.joint(scope), oracle.joint(scope), atol=1e-10)
    assert truth.entropy == pytest.approx(entr(oracle.p).sum(), abs=1e-9)
    best = truth.most_probable()
    assert oracle.logs[tuple(best.states.values())] == pytest.approx(oracle.logs.max())
    assert best.log_probability == pytest.approx(np.log(oracle.p.max()), abs=1e-9)


def assert_drawn_from(samples, p):
    seen = np.bincount(np.ravel_multi_index(samples.T, p.shape), minlength=p.size) / len(samples)
    p = p.ravel()
    assert not seen[p == 0].any()
    assert (np.abs(seen - p) < 5 * np.sqrt(p / len(samples)) + 4 / len(samples)).all()


@given(seeds, scales)
def test_samples_follow_the_joint(seed, scale):
    truth = vi.exact(model := random_model(seed, scale=scale, possible=True))
    assert_drawn_from(truth.sample(4000, seed=seed), Enumeration(model).p)
    np.testing.assert_array_equal(truth.sample(5), truth.sample(5))


@given(seeds, st.booleans())
def test_kl_from_a_tractable_q(seed, independent):
    model, rng = random_model(seed, zeros=0.02, possible=True), np.random.default_rng(seed)
    counts = {name: len(model.states(name)) for name in model.variables}
    tables = {name: rng.dirichlet(np.ones(count)) for name, count in counts.items()}
    pair = [] if independent else [(["x0", "x5"], rng.random((counts["x0"], counts["x5"])))]
    q = vi.Model.from_potentials(counts, [*(([name], t) for name, t in tables.items()), *pair])
    expected = rel_entr(Enumeration(q.observe(model.evidence)).p, Enumeration(model).p).sum()
    assert vi.exact(model).kl_from(tables if independent else q) == pytest.approx(
        expected, abs=1e-10
    )


@given(seeds)
def test_further_evidence_hard_and_soft(seed):
    model, rng = random_model(seed, possible=True), np.random.default_rng(seed)
    hard, soft = {"x0": rng.integers(len(model.states("x0")))}, rng.random(len(model.states("x1")))
    counts = {name: len(model.states(name)) for name in model.variables}
    weighed = vi.Model(counts, [*model.factors, (["x1"], np.log(soft))])
    oracle = Enumeration(weighed.observe(model.evidence).observe(hard))
    evidence = hard | {"x1": soft}
    for truth in (vi.exact(model).observe(evidence), vi.exact(model.observe(evidence))):
        assert truth.log_z == pytest.approx(oracle.log_z, abs=1e-10)
        if oracle.possible:
            oracle.assert_marginals(truth.marginals)
            assert truth.most_probable().log_probability == pytest.approx(np.log(oracle.p.max()))


def test_new_evidence_reuses_the_plan(monkeypatch):
    model = vi.examples.ising_grid(4, (-1, 1))
    prior, _ = vi.exact(model), vi.exact(model.observe({3: 0}))
    monkeypatch.delattr("varinf.elimination.engine.ContractionTree")
    monkeypatch.delattr("varinf.elimination.problem.choose_order")
    assert prior.observe({3: 1}).log_z == pytest.approx(vi.exact(model.observe({3: 1})).log_z)


@given(seeds, scales)
def test_batches_equal_one_row_at_a_time(seed, scale):
    model, rng = random_model(seed, scale=scale, observed=0), np.random.default_rng(seed)
    counts = [len(model.states(name)) for name in model.variables]
    states = np.where(rng.random((12, 6)) < 0.6, -1, rng.integers(counts, size=(12, 6)))
    rows = [{f"x{v}": s for v, s in enumerate(row) if s >= 0} for row in states]
    columns = {f"x{v}": np.where(column < 0, np.nan, column) for v, column in enumerate(states.T)}
    batch = vi.exact_batch(model, states)
    for same in (rows, columns):
        np.testing.assert_array_equal(vi.exact_batch(model, same).log_z, batch.log_z)
    for index, row in enumerate(rows):
        oracle = Enumeration(model.observe(row))
        assert batch.possible[index] == oracle.possible
        assert batch.log_z[index] == pytest.approx(oracle.log_z, abs=1e-9)
        if oracle.possible:
            oracle.assert_marginals({name: table[index] for name, table in batch.marginals.items()})


def test_a_batch_in_several_pieces_and_an_empty_one():
    model = vi.examples.ising_grid(8, (-1, 1), (-1, 1)).observe({0: 1})
    rows = [{5: row % 2, 0: 1 - (row == 7)} for row in range(1001)]
    batch = vi.exact_batch(model, rows)
    assert np.flatnonzero(~batch.possible).tolist() == [7]
    assert batch.log_z[-2:] == pytest.approx(
        [vi.exact(model.observe(row)).log_z for row in rows[-2:]]
    )
    assert vi.exact_batch(model, []).marginals[3].shape == (0, 2)


@pytest.mark.parametrize(
    "model",
    [
        vi.examples.ising_grid(17, (-1, 1), (-1, 1)),
        vi.examples.random_pairwise(13, vi.examples.complete_edges(13), 3),
        vi.examples.ising(20, vi.examples.complete_edges(20), (-100, 100)),
    ],
    ids=["recompute", "condition", "logs"],
)
def test_the_memory_limit_holds(model):
    truth, limit = vi.exact(model), exact_cost(model).memory / 3
    tracemalloc.start()
    tight = vi.exact(model, memory=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit
    assert tight.log_z == pytest.approx(truth.log_z, abs=1e-9)
    assert_same_marginals(tight.marginals, truth.marginals, 1e-10)
    assert tight.most_probable().log_probability == pytest.approx(
        truth.most_probable().log_probability, abs=1e-9
    )
    assert_drawn_from(tight.sample(600)[:, :3], truth.joint(range(3)))
    with pytest.raises(vi.TooLargeError, match="bounds"):
        vi.exact(model, memory=limit / 1000, max_seconds=1)


def test_the_hash_seed_changes_nothing():
    code = """
import varinf as vi
grid = vi.examples.ising(60, vi.examples.random_edges(60, 200), (-1, 1))
named = vi.Model({f"v{v}": 2 for v in grid.variables},
                 [([f"v{v}" for v in scope], table) for scope, table in grid.factors])
truth = vi.exact(named)
print(truth.tree, truth.log_z.hex(), truth.marginals.flat.tobytes(), truth.sample(2))
"""
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    assert runs[0] == runs[1]
