import jax
import numpy as np
import optax
import pytest
from oracle import Enumeration, random_model

import varinf as vi
from varinf.bounding.attractive import is_attractive
from varinf.bounding.differentiable import MiniBucketBound
from varinf.bounding.messages import certificate
from varinf.bounding.search.budget import Budget
from varinf.bounding.search.message_passing import bethe_track
from varinf.elimination.factors import Factors


@pytest.mark.parametrize(("seed", "zeros"), [(0, 0), (1, 0.2), (2, 0.3)])
def test_the_certificate_holds_for_any_multipliers_and_is_tight_at_the_optimum(seed, zeros):
    model = random_model(seed, n=7, factors=14, zeros=zeros, possible=True)
    functional, log_z = vi.TreeReweighted(model), Enumeration(model).log_z
    run, rng = vi.solve(functional), np.random.default_rng(seed)
    assert certificate(functional, run.multipliers) == pytest.approx(run.log_z, abs=1e-5)
    for scale in np.geomspace(1e-3, 30, 200):
        links = run.multipliers.links + rng.normal(0, scale, len(run.multipliers.links))
        assert run.log_z - 1e-7 <= certificate(functional, vi.Multipliers(links)) >= log_z


def test_the_certificate_refuses_weights_that_are_not_known_to_be_valid():
    functional = vi.TreeReweighted(vi.examples.ising_grid(4, 1.0, torus=True), 0.5)
    with pytest.raises(vi.InputError, match="valid"):
        certificate(functional, vi.Multipliers(np.zeros(functional.operator.links.size)))


@pytest.mark.parametrize("seed", range(4))
def test_attractive_bethe_is_a_lower_bound_whichever_states_are_swapped(seed):
    rng, edges = np.random.default_rng(seed), vi.examples.grid_edges(3)
    signs = rng.choice([-1, 1], 9)[edges].prod(1)
    model = vi.examples.ising(9, edges, signs * rng.uniform(0, 2, 12), (-1, 1), seed=seed)
    factors = Factors.of(model)
    assert is_attractive(factors)
    values = [bound.lower for bound in bethe_track(factors, Budget.of(None, 2000))]
    assert max(values) <= Enumeration(model).log_z
    assert values[-1] == pytest.approx(vi.solve(vi.Bethe(model)).log_z, abs=1e-6)


def test_a_frustrated_loop_is_not_attractive():
    model = vi.examples.ising(3, vi.examples.complete_edges(3), np.array([1.0, 1.0, -1.0]))
    assert not is_attractive(Factors.of(model))


def test_the_mini_bucket_bound_has_the_gradient_of_finite_differences(x64):
    model = random_model(3, n=7, factors=16, zeros=0.1, possible=True)
    bound, rng = MiniBucketBound(model, 2), np.random.default_rng(0)
    point = (rng.normal(0, 0.3, len(bound.start)), model)
    along = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), point)
    ends = [bound(*optax.tree.add_scale(point, h, along)) for h in (1e-6, -1e-6)]
    slope = optax.tree.vdot(jax.jit(jax.grad(bound, (0, 1)))(*point), along)
    assert float(slope) == pytest.approx(float(ends[0] - ends[1]) / 2e-6, abs=1e-6)


@pytest.mark.parametrize("optimizer", [optax.adam(0.05), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_gradient_solvers_tighten_it_validly(optimizer):
    model = vi.examples.ising_grid(3, (-2, 2), (-1, 1))
    found = MiniBucketBound(model, 2).tighten(vi.Gradient(optimizer), steps=60)
    assert Enumeration(model).log_z <= found.trace.min() == found.upper < found.trace[0] - 0.1
