"""References that share no code with the package: enumeration, closed forms and the corpus."""

import gzip
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.special import logsumexp

import varinf as vi

DATA = Path(__file__).parent / "data"
VALUES = json.loads((DATA / "oracles.json").read_text())
ASIA = dict(zip("ATSLBRXD", vi.examples.asia().variables, strict=True))
seeds = st.integers(0, 2**32 - 1)


class Enumeration:
    """The whole joint table of a small model, by visiting every assignment."""

    def __init__(self, model):
        self.names = list(model.variables)
        counts = [len(model.states(name)) for name in self.names]
        states = np.array(list(itertools.product(*map(range, counts))), int)
        column = dict(zip(self.names, states.T, strict=True))
        logs = np.zeros(len(states))
        for scope, table in model.factors:
            logs = logs + np.asarray(table, float)[tuple(column[name] for name in scope)]
        for name, label in model.evidence.items():
            logs[column[name] != list(model.states(name)).index(label)] = -np.inf
        self.logs = logs.reshape(counts)
        self.possible = bool((logs > -np.inf).any())
        self.log_z = logsumexp(logs) if self.possible else -np.inf
        self.p = np.exp(self.logs - self.log_z) if self.possible else None

    def joint(self, scope):
        axes = [self.names.index(name) for name in scope]
        return np.einsum(self.p, range(len(self.names)), axes)

    def assert_marginals(self, marginals, atol=1e-10):
        for name in self.names:
            np.testing.assert_allclose(marginals[name], self.joint([name]), atol=atol, rtol=0)


def random_model(seed, *, n=6, factors=8, zeros=0.15, scale=1.0, observed=1, possible=False):
    """Mixed cardinalities and arities, with constants, repeats, zeros and loose variables."""
    rng = np.random.default_rng(seed)
    counts = rng.choice([1, 2, 2, 2, 3, 3, 4], n)
    witness = [rng.integers(count) for count in counts]
    tables = []
    for _ in range(factors):
        scope = rng.permutation(n)[: rng.choice([0, 1, 2, 2, 2, 3])]
        table = np.array(rng.normal(0, scale, counts[scope]))
        dead = np.array(rng.random(table.shape) < zeros * (len(scope) > 0))
        if possible:
            dead[tuple(witness[v] for v in scope)] = False
        tables.append(([f"x{v}" for v in scope], np.where(dead, -np.inf, table)))
    model = vi.Model({f"x{v}": int(count) for v, count in enumerate(counts)}, tables)
    return model.observe({f"x{v}": witness[v] for v in rng.permutation(n)[:observed]})


def ring(tables):
    n = len(tables)
    return vi.Model.from_potentials(
        dict.fromkeys(range(n), 2), [([k, (k + 1) % n], table) for k, table in enumerate(tables)]
    )


def spin_ring(case):
    n = len(case["J"])
    edges = np.array([[k, (k + 1) % n] for k in range(n)])
    return vi.examples.ising(n, edges, np.array(case["J"]), case["h"])


def assert_same_marginals(ours, theirs, atol):
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=atol, rtol=0, err_msg=str(name))


_ROOT = Path(os.environ["VARINF_CORPUS"]) if os.environ.get("VARINF_CORPUS") else None
CORPUS = json.loads((_ROOT / "index.json").read_text()) if _ROOT else {}
needs_corpus = pytest.mark.skipif(_ROOT is None, reason="VARINF_CORPUS is not set")


def corpus_names(wanted=lambda entry: True):
    """The corpus models that satisfy `wanted`, or one placeholder for `needs_corpus` to skip."""
    return [name for name, entry in CORPUS.items() if wanted(entry)] or ["none"]


def corpus_arguments(name):
    entry = CORPUS[name]
    evidence = ["--evidence", _ROOT / entry["evidence"]] if entry.get("evidence") else []
    observe = [f"--observe={key}={state}" for key, state in entry.get("observe", {}).items()]
    return [_ROOT / entry["model"], *evidence, *observe]


def corpus_model(name):
    entry = CORPUS[name]
    evidence = _ROOT / entry["evidence"] if entry.get("evidence") else None
    return vi.read(_ROOT / entry["model"], evidence).observe(entry.get("observe", {}))


def corpus_marginals(name):
    if "marginals" not in CORPUS[name]:
        return {}
    path = _ROOT / CORPUS[name]["marginals"]
    return json.loads(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_text()
    )


def some_slow(cases, quick=1):
    """Parameters of which all but the first few run only in the full suite."""
    marks = [()] * quick + [pytest.mark.slow] * len(cases)
    return [pytest.param(case, marks=mark) for case, mark in zip(cases, marks, strict=False)]
