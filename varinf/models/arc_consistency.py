"""Arc consistency: the table entries that zeros rule out.

Clusters are joined to sepsets by links. Two rules apply until neither removes anything:

    a sepset entry dies when, on some link, every cluster entry that sums into it is dead;
    a cluster entry dies when a sepset entry that it sums into is dead.

Every assignment of positive weight takes only the entries that are left.
"""

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Bools, Ints, offsets

# Building the queue's indices costs about this many rounds, so they are tried first.
_FREE_ROUNDS = 12
# A round passes over this many pairs in the time that the queue takes to remove one.
_PAIRS_PER_REMOVAL = 64


def live_entries(
    entries: Ints, link_entries: Ints, sepset_entries: Ints, clusters: Bools, sepsets: Bools
) -> tuple[Bools, Bools]:
    """The largest arc-consistent masks within `clusters` and `sepsets`.

    Vectorised rounds settle most models. Once they remove little, as on a chain of implications,
    a queue finishes the work, so the time is linear in the pairs but for two sorts.

    Args:
        entries: with `link_entries`, pairs: cluster entry `entries[i]` sums into link entry
            `link_entries[i]`.
        link_entries: see `entries`.
        sepset_entries: link entry j is a copy of sepset entry `sepset_entries[j]`.
        clusters: which cluster entries are not zero. It is not changed.
        sepsets: which sepset entries are not zero. It is not changed.

    Returns:
        The live cluster entries, and the live sepset entries.
    """
    clusters = np.array(clusters, bool)
    sepsets = np.array(sepsets, bool)
    free_rounds = _FREE_ROUNDS
    while free_rounds:
        deadline.check()
        live_pairs = clusters[entries]
        entries = entries[live_pairs]
        link_entries = link_entries[live_pairs]

        supported = np.zeros(len(sepset_entries), bool)
        supported[link_entries] = True
        sepsets[sepset_entries[~supported]] = False

        dying = entries[~sepsets[sepset_entries][link_entries]]
        if not len(dying):
            return clusters, sepsets
        clusters[dying] = False
        if _PAIRS_PER_REMOVAL * len(dying) < len(entries) + len(sepset_entries):
            free_rounds -= 1
    _propagate(entries, link_entries, sepset_entries, clusters, sepsets)
    return clusters, sepsets


def _propagate(
    entries: Ints, link_entries: Ints, sepset_entries: Ints, clusters: Bools, sepsets: Bools
) -> None:
    """Finish in place, by counting each link entry's support (Mohr and Henderson's AC-4).

    A cluster entry that is dead but still among the pairs is one whose death has yet to be
    counted. No live cluster entry may need a dead sepset entry.
    """
    links, link_starts = _grouped(link_entries, entries, len(clusters))
    needers, needer_starts = _grouped(entries, sepset_entries[link_entries], len(sepsets))
    queue = np.unique(entries[~clusters[entries]]).tolist()
    # Memory views read single entries as quickly as lists, without a copy.
    support = np.bincount(link_entries, minlength=len(sepset_entries)).data
    sepset_of = sepset_entries.astype(np.int64).data
    cluster_lives = clusters.data
    sepset_lives = sepsets.data
    while queue:
        dead = queue.pop()
        for link in links[link_starts[dead] : link_starts[dead + 1]]:
            support[link] -= 1
            sepset = sepset_of[link]
            if support[link] or not sepset_lives[sepset]:
                continue
            deadline.check()
            sepset_lives[sepset] = False
            for entry in needers[needer_starts[sepset] : needer_starts[sepset + 1]]:
                if cluster_lives[entry]:
                    cluster_lives[entry] = False
                    queue.append(entry)


def _grouped(values: Ints, keys: Ints, count: int) -> tuple[memoryview, memoryview]:
    """The values in the order of their keys, and where each of the `count` keys starts."""
    ordered = values[np.argsort(keys, kind="stable")].astype(np.int64, copy=False)
    return ordered.data, offsets(np.bincount(keys, minlength=count)).data
