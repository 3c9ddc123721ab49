"""Tables, in which users' text stays text."""

from collections.abc import Mapping, Sequence
from typing import Any


def printable(text: object) -> str:
    """A user's text, with control characters spelled out so that no terminal obeys them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def value_text(value: object) -> str:
    """A varied argument's value, in full, so that different values never share a name."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def table(columns: Mapping[Any, Sequence[object]], form: str = "simple") -> str:
    """Columns under their headings, each cell exactly as given; with `"html"`, escaped."""
    from tabulate import tabulate

    cells = {
        printable(heading): [printable(cell) for cell in column]
        for heading, column in columns.items()
    }
    return str(tabulate(cells, headers="keys", tablefmt=form, disable_numparse=True))


def status_text(status: str, collapsed: bool) -> str:
    """A run's status, with a word more if it collapsed onto the boundary."""
    return f"{status} (collapsed)" if collapsed else status
