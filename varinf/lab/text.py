"""Tables, in which users' text stays text."""

from collections.abc import Mapping, Sequence
from typing import Any


def printable(text: object) -> str:
    """Text from a user's file, with control characters spelled out so that no terminal obeys
    them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def table(columns: Mapping[Any, Sequence[object]], form: str = "simple") -> str:
    """Columns under their headings, each cell exactly as given; with `"html"`, escaped."""
    from tabulate import tabulate

    cells = {
        printable(heading): [printable(cell) for cell in column]
        for heading, column in columns.items()
    }
    return str(tabulate(cells, headers="keys", tablefmt=form, disable_numparse=True))
