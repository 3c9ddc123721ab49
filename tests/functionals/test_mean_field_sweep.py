"""A class's update costs only its own factors, and is still the textbook's update."""

import numpy as np
import pytest
from scipy.special import softmax

import varinf as vi


def dense_graph(n):
    rng = np.random.default_rng(0)
    edges = vi.examples.complete_edges(n)
    return rng.normal(size=(n, 3)), edges, rng.normal(size=len(edges))


def tables(unary, edges, strengths):
    return vi.Model.pairwise(unary, edges, strengths[:, None, None] * np.eye(3))


def potts(unary, edges, strengths):
    return vi.Model.from_groups(unary, [vi.groups.Potts(edges, strengths)])


@pytest.mark.parametrize("build", [tables, potts])
def test_one_sweep_updates_the_variables_one_by_one(build):
    unary, edges, strengths = dense_graph(7)
    couplings = np.zeros((7, 7))
    couplings[tuple(edges.T)] = strengths
    q = np.full((7, 3), 1 / 3)
    for variable in reversed(range(7)):
        q[variable] = softmax(unary[variable] + (couplings + couplings.T)[variable] @ q)
    run = vi.solve(
        vi.MeanField(build(unary, edges, strengths)), tol=0, max_steps=1, start="uniform"
    )
    np.testing.assert_allclose(run.marginals.flat, q.ravel(), atol=1e-12)


@pytest.mark.parametrize("build", [tables, potts])
@pytest.mark.parametrize("paired", [False, True])
def test_a_sweep_of_a_dense_graph_is_linear_in_its_terms(build, paired):
    tree = vi.ClusterGraph([(v, v + 1) for v in range(0, 60, 2)], []) if paired else None
    mean_field = vi.MeanField(build(*dense_graph(60)), tree)
    assert len(mean_field.sweep.colours) >= 30
    for terms, visits in zip(mean_field.terms, mean_field.sweep.visits, strict=True):
        assert visits.size <= 3 * len(terms.places)
