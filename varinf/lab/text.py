"""Plain-text tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate


def printable(text: object) -> str:
    """Text from a user's file, with control characters spelled out so that no terminal obeys
    them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def table(columns: Mapping[Any, Sequence[object]]) -> str:
    """Columns under their headings, each cell exactly as given."""
    cells = {
        printable(heading): [printable(cell) for cell in column]
        for heading, column in columns.items()
    }
    return str(tabulate(cells, headers="keys", disable_numparse=True))
