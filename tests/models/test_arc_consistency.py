from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracle import seeds

import varinf as vi
from varinf.elimination import exact_cost
from varinf.models import arc_consistency
from varinf.models.arc_consistency import live_entries


def by_the_definition(entries, link_entries, sepset_entries, clusters, sepsets):
    clusters, sepsets = clusters.copy(), sepsets.copy()
    for _ in range(len(clusters) + 1):
        for link, sepset in enumerate(sepset_entries):
            summed = entries[link_entries == link]
            sepsets[sepset] &= clusters[summed].any()
            clusters[summed] &= sepsets[sepset]
    return clusters, sepsets


@settings(max_examples=150)
@given(seeds, st.booleans())
def test_rounds_and_the_queue_follow_the_definition(seed, queue):
    rng = np.random.default_rng(seed)
    links = rng.integers(24, size=rng.integers(90), dtype=np.int32)
    maps = rng.integers(50, size=len(links), dtype=np.int32), links, rng.integers(20, size=24)
    masks = rng.random(50) < 0.9, rng.random(20) < 0.95
    expected = by_the_definition(*maps, *masks)
    for mask in masks:
        mask.flags.writeable = False
    with pytest.MonkeyPatch.context() as patch:
        if queue:
            patch.setattr(arc_consistency, "_FREE_ROUNDS", 1)
            patch.setattr(arc_consistency, "_PAIRS_PER_REMOVAL", 0)
        for ours, theirs in zip(live_entries(*maps, *masks), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def implications(n):
    """x_0 is true, and each x_i implies the next."""
    unary = np.zeros((n, 2))
    unary[0, 0] = -np.inf
    implies = np.tile([[0, 0], [-np.inf, 0]], (n - 1, 1, 1))
    return vi.Model.pairwise(unary, vi.examples.grid_edges(1, n), implies)


def test_the_queue_follows_a_long_chain_to_its_end(monkeypatch):
    queue = Mock(wraps=arc_consistency._propagate)
    monkeypatch.setattr(arc_consistency, "_propagate", queue)
    assert exact_cost(implications(20_000)).clique_entries == 0
    pairs_left = len(queue.call_args.args[0])
    assert pairs_left > 0.99 * 6 * 20_000  # Only a few rounds came before it.


def test_a_contradiction_is_found_however_wide_the_model():
    wide = vi.examples.ising(200, vi.examples.complete_edges(200), 0.1)
    assert vi.exact(wide.observe({0: [1, 0]}).observe({0: 1})).log_z == -np.inf
