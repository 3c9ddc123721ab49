"""MacKay's alist files: a sparse parity-check matrix, by columns and again by rows."""

from pathlib import Path

import numpy as np

from varinf._base.arrays import Ints
from varinf.formats.text import Numbers
from varinf.graphs.scopes import Scopes
from varinf.groups import Parity
from varinf.models.model import Model

_HEAD = 4
"""The numbers of bits and of checks, and the largest degree of each."""


def parse_alist(path: Path, text: str) -> Model:
    """The code's bits 0..n-1, with unary tables of ones. Z is the number of codewords."""
    numbers = Numbers(path, text)
    bits = numbers.count(0, "the number of bits")
    checks = numbers.count(1, "the number of checks")
    lists_start = _HEAD + bits + checks
    numbers.require(lists_start, "the degrees")
    numbers.counts(np.arange(2, _HEAD), "a largest degree")
    degrees = numbers.counts(np.arange(_HEAD, lists_start), "a degree")

    # Lists may be padded with zeros to the largest degree, or not.
    places = np.arange(lists_start, len(numbers.values))
    places = places[numbers.counts(places, "an index") > 0]
    listed = degrees.sum(dtype=float)
    if len(places) != listed:
        cause = f"the degrees add up to {listed:.0f}, but {len(places)} indices follow"
        raise numbers.error(len(numbers.values), cause)
    column_places, row_places = np.split(places, [degrees[:bits].sum()])
    columns = _lists(numbers, column_places, degrees[:bits], checks)
    rows = _lists(numbers, row_places, degrees[bits:], bits)

    by_columns = columns.members * bits + columns.owners
    by_rows = rows.owners * bits + rows.members
    for own, other, at in ((by_columns, by_rows, column_places), (by_rows, by_columns, row_places)):
        for wrong in np.flatnonzero(~np.isin(own, other))[:1]:
            check, bit = divmod(own[wrong], bits)
            cause = f"bit {bit + 1} and check {check + 1} do not both list each other"
            raise numbers.error(at[wrong], cause)

    groups = [
        Parity(rows.take(rows.arities == degree).members.reshape(-1, degree))
        for degree in np.unique(rows.arities[rows.arities > 0])
    ]
    return Model.from_groups(np.zeros((bits, 2)), groups)


def _lists(numbers: Numbers, places: Ints, degrees: Ints, most: int) -> Scopes:
    """The lists of indices at these places, counted from 0."""
    lists = Scopes(numbers.counts(places, "an index") - 1, degrees)
    for wrong in np.flatnonzero(lists.members >= most)[:1]:
        raise numbers.error(places[wrong], f"an index here must be at most {most}")
    for wrong in lists.repeats()[:1]:
        raise numbers.error(places[lists.offsets[wrong]], "this list has an index twice")
    return lists
