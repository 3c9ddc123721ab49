import jax
import numpy as np
import pytest
from oracle import random_model

import varinf as vi
from varinf.graphs.regions import cluster_regions, factor_regions
from varinf.operator import layout, segments
from varinf.operator.domains import LOG, PLAIN, SUM
from varinf.operator.segments import Segments

WIDE = vi.examples.random_pairwise(4, vi.examples.complete_edges(4), 9)
TWISTED = vi.ClusterGraph(
    [(0, 1, 2), (3, 2, 1), (3, 0)], [(0, 1), (1, 2), (0, 2)], [(2, 1), (3,), (0,)]
)


@pytest.mark.parametrize("dense_entries", [1, 10**9])
@pytest.mark.parametrize(
    ("model", "graph"),
    [(random_model(3, n=5, factors=9, observed=0), None), (WIDE, None), (WIDE, TWISTED)],
)
def test_the_operator_against_einsum(x64, monkeypatch, dense_entries, model, graph):
    monkeypatch.setattr(segments, "DENSE_ENTRIES", dense_entries)
    structure = model.structure
    regions = factor_regions(structure) if graph is None else cluster_regions(structure, graph)
    compiled = layout.Layout.of(structure, regions)
    operator, rng = compiled.operator, np.random.default_rng(0)
    assert operator.blocks or dense_entries > 1
    clusters, sepsets, links = (rng.random(s.size) for s in (*operator.regions, operator.links))

    @jax.jit
    def everything(operator):
        logs = operator.send(LOG, operator.dense_groups(np.log(clusters)), np.log(links))
        sent = [
            operator.marginalize(clusters),
            operator.send(PLAIN, operator.dense_groups(clusters), links),
            jax.numpy.exp(logs),
        ]
        return (
            sent,
            operator.absorb(LOG, 0 * clusters, links),
            operator.select(sepsets),
            operator.collect(SUM, 0 * sepsets, links),
        )

    sent, spread, selected, collected = everything(operator)
    marginals, plain, logs = map(compiled.link_tables, sent)
    tables, messages = compiled.cluster_tables(clusters), compiled.link_tables(links)
    for link, (a, s) in enumerate(regions.links):
        own, onto = [tables[a], regions.clusters[a]], regions.sepsets[s]
        np.testing.assert_allclose(marginals[link], np.einsum(*own, onto))
        for other, (b, t) in enumerate(regions.links):
            own += [messages[other], regions.sepsets[t]] * int(b == a and other != link)
        np.testing.assert_allclose(plain[link], np.einsum(*own, onto))
        np.testing.assert_allclose(logs[link], plain[link])
    assert np.dot(spread, clusters) == pytest.approx(np.dot(links, sent[0]))
    assert np.dot(selected, links) == pytest.approx(np.dot(sepsets, collected))


@pytest.mark.optimized
@pytest.mark.parametrize("size", [2, 8, 9, 15, 16, 17])
def test_compiled_sums_do_not_overwrite_their_input(x64, size):
    """As XLA's did, for tables of 16 entries, when they were cut from a reshape."""
    tables, logs = Segments.of(np.full(64, size)), np.random.default_rng(0).random(64 * size)

    @jax.jit
    def twice(logs):
        beliefs = tables.normalize(PLAIN, jax.numpy.exp(logs))
        return jax.numpy.concatenate([tables.sum(beliefs), beliefs[::2]])

    np.testing.assert_allclose(twice(logs)[:64], 1)


@pytest.mark.parametrize("family", [vi.Bethe, vi.FactoredEnergy])
@pytest.mark.parametrize("seed", range(4))
def test_numpy_and_jax_prune_alike(x64, family, seed):
    model = random_model(seed, zeros=0.3, possible=seed > 0)
    host, device = family(model), jax.jit(family)(model)
    for ours, theirs in zip(
        (*host.tables, host.constant), (*device.tables, device.constant), strict=True
    ):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.optimized
@pytest.mark.parametrize("states", [9, 16, 17])
def test_wide_tables_on_each_side_of_the_unrolling_limits(states):
    model = vi.examples.random_tree(40, states)
    run = vi.solve(vi.Bethe(model), vi.FixedPoint())
    assert run.converged
    np.testing.assert_allclose(run.marginals.flat, vi.exact(model).marginals.flat, atol=1e-8)
