"""What a model takes, and what a functional asks for."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest

import varinf as vi
from varinf._base import memory

EDGES = vi.examples.grid_edges(30)


def test_a_model_makes_one_copy_of_its_tables():
    factors = [(edge, np.zeros((32, 32))) for edge in EDGES.tolist()]
    tracemalloc.start()
    model = vi.Model(dict.fromkeys(range(900), 32), factors)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * model.tables[0].nbytes


def test_the_guard_knows_the_precision_the_groups_and_the_solver(monkeypatch):
    unary = np.zeros((900, 32))
    table = np.zeros((32, 32))
    dense = vi.Model.pairwise(unary, EDGES, np.broadcast_to(table, (len(EDGES), 32, 32)))
    bethe = vi.Bethe(dense)
    needs = bethe.layout.memory
    assert 30 < needs.at(np.float32) / dense.tables[1].size < 60  # 37 were measured.

    between = (needs.at(np.float32) + needs.at(np.float64)) / 2
    monkeypatch.setattr(memory, "allowance", lambda limit: between)
    vi.Bethe(dense.with_unary(jnp.asarray(unary, jnp.float32)))
    vi.Bethe(vi.Model.pairwise(unary, EDGES, table))
    with pytest.raises(vi.TooLargeError, match="this functional"):
        vi.Bethe(dense)
    with pytest.raises(vi.TooLargeError, match="the solver"):
        vi.solve(bethe, vi.Gradient())
