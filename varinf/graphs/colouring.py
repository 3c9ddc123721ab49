"""Classes of vertices that may be updated together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np

from varinf._base import deadline
from varinf._base.arrays import Ints


def colour(claims: Iterable[Iterable[Hashable]]) -> Ints:
    """A colour for each item, such that two items that claim the same thing differ.

    Each item in turn takes the lowest colour that it can.
    """
    taken: defaultdict[Hashable, int] = defaultdict(int)  # Each thing's colours, as a bit set.
    colours = []
    for claim in map(tuple, claims):
        deadline.check()
        used = 0
        for thing in claim:
            used |= taken[thing]
        lowest_unused = ~used & (used + 1)
        for thing in claim:
            taken[thing] |= lowest_unused
        colours.append(lowest_unused.bit_length() - 1)
    return np.array(colours, np.int64)
