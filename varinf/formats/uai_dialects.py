"""UAI files whose tables are in another order than the format's, as pyAgrum and pgmpy write them.

By the format, the last variable of a scope varies fastest in its table. The axes of a table, from
the slowest to the fastest, are really these:

| writer | scope as listed | axes | known by |
|---|---|---|---|
| pyAgrum, BAYES | a b c child | c b a child | a comment on each scope, and indented rows |
| pyAgrum, MARKOV | any order | the table's comment, reversed | its header's comments |
| pgmpy, BAYES | a b c child | child c b a | rows that sum to 1 in that order alone |

pgmpy's MARKOV files follow the format.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from varinf._base.arrays import Floats, Ints, offsets
from varinf._base.errors import InputError
from varinf.formats.tables import reordered, reversed_scopes
from varinf.graphs.scopes import Scopes

_SUM_TOLERANCE = 0.01
"""A row this close to summing to 1 is a distribution. pgmpy allows its own tables as much."""
_ROUNDING = 1e-6
"""Sums closer than this do not tell two orders apart, as files often keep six digits."""

_PYAGRUM_HEADER = re.compile(r"#\s*nbr\s+Nodes")
_PYAGRUM_AXES = re.compile(r"#\s*\{([\d,\s]*)\}", re.ASCII)
_PYAGRUM_SCOPE = re.compile(r"\d[^\S\n]{3}#[^\S\n]\S")
_PYAGRUM_ROW = re.compile(r"^[^\S\n]{2}[\d.]", re.MULTILINE)
_NAMED_SCOPE = re.compile(r"^[^\S\n]*+\d++(?:[^\S\n]++\d++)++[^\S\n]*+#\s*+\w++[^\S\n]*+$", re.M)
_PGMPY_LAYOUT = re.compile(r"BAYES\n(?:[\d ]++\n)++\n(?:\d++\n(?:\d[.e][\de+-]++ ?)++\n?)++\s*")


@dataclass(frozen=True)
class StoredTables:
    """The tables of a UAI file, in the order in which it stores their entries.

    Attributes:
        text: the file, with its comments.
        error: gives the error that refuses a table, from the table's index and the cause.
    """

    text: str
    scopes: Scopes
    cardinalities: Ints
    logs: Floats
    error: Callable[[int, str], InputError]

    def with_axes(self, axes: Scopes) -> Floats:
        """The logs in the format's order, if the stored tables have these axes."""
        return reordered(self.logs, axes, self.scopes, self.cardinalities)

    def row_counts(self) -> Ints:
        """How many rows each table has: one for each joint state of all but its last variable."""
        return self.scopes.sizes(self.cardinalities) // self._row_widths()

    def row_sums(self, logs: Floats) -> Floats:
        """The sum of every row of every table, from logs in the format's order."""
        row_starts = offsets(np.repeat(self._row_widths(), self.row_counts()))[:-1]
        with np.errstate(over="ignore"):
            return np.add.reduceat(np.exp(logs), row_starts)

    def _row_widths(self) -> Ints:
        widths = np.ones(len(self.scopes), np.int64)
        has_child = self.scopes.arities > 0
        children = self.scopes.members[self.scopes.offsets[1:][has_child] - 1]
        widths[has_child] = self.cardinalities[children]
        return widths


def markov_logs(stored: StoredTables) -> Floats:
    """The logs of a MARKOV file's tables, in the format's order."""
    if "#" not in stored.text or not _PYAGRUM_HEADER.search(stored.text):
        return stored.logs
    comments = _PYAGRUM_AXES.findall(stored.text)
    axes = []
    for table, scope in enumerate(stored.scopes):
        words = re.findall(r"\d+", comments[table]) if table < len(comments) else []
        if sorted(words) != sorted(map(str, scope)):
            raise stored.error(
                table,
                f"pyAgrum wrote this file, and orders each table by a comment such as # {{0, 1}}; "
                f"table {table} has none that lists its scope {scope}",
            )
        axes.append([int(word) for word in reversed(words)])
    return stored.with_axes(Scopes.of(axes))


def bayes_logs(stored: StoredTables) -> Floats:
    """The logs of a BAYES file's tables, in the format's order."""
    if stored.scopes.arities.max(initial=0) < 2:
        return stored.logs
    if "#" in stored.text:
        if _has_pyagrum_layout(stored):
            return _in_pyagrum_order(stored)
        _refuse_if_maybe_pyagrum(stored)
    return _by_row_sums(stored)


def _has_pyagrum_layout(stored: StoredTables) -> bool:
    """Rows sum to 1 in pyAgrum's order and the format's alike, so only the layout can tell."""
    commented_scopes = len(_PYAGRUM_SCOPE.findall(stored.text))
    indented_rows = len(_PYAGRUM_ROW.findall(stored.text))
    return commented_scopes == len(stored.scopes) and indented_rows == stored.row_counts().sum()


def _in_pyagrum_order(stored: StoredTables) -> Floats:
    return stored.with_axes(Scopes.of(scope[:-1][::-1] + scope[-1:] for scope in stored.scopes))


def _refuse_if_maybe_pyagrum(stored: StoredTables) -> None:
    """Refuse a file that names each scope as pyAgrum does, if its order would make a difference."""
    if len(_NAMED_SCOPE.findall(stored.text)) < len(stored.scopes):
        return
    table = _first_different_table(stored, _in_pyagrum_order(stored))
    if table is not None:
        raise stored.error(
            table,
            f"every scope ends in a name, as in pyAgrum's BAYES files, which order the parents in "
            f"table {table} against the format, but the spacing is not pyAgrum's; if pyAgrum wrote "
            f"it, load it there and use from_pyagrum, and if not, change BAYES to MARKOV",
        )


def _by_row_sums(stored: StoredTables) -> Floats:
    """The format's order or pgmpy's, by which of them makes each row a distribution.

    A file that was conditioned on evidence has rows that sum to less than 1, and never fits
    pgmpy's order: its tables' totals are too small.
    """
    sums = stored.row_sums(stored.logs)
    format_error = np.abs(sums - 1).max()
    has_pgmpy_layout = _PGMPY_LAYOUT.fullmatch(stored.text) is not None
    if format_error <= _ROUNDING and not has_pgmpy_layout:
        return stored.logs

    transposed = stored.with_axes(reversed_scopes(stored.scopes))
    pgmpy_errors = np.abs(stored.row_sums(transposed) - 1)
    fits_pgmpy = pgmpy_errors.max() <= _SUM_TOLERANCE
    if fits_pgmpy and format_error > _SUM_TOLERANCE:
        return transposed

    remedy = "if pgmpy wrote it, use from_pgmpy on the network, and if not, change BAYES to MARKOV"
    different = _first_different_table(stored, transposed)
    if different is None:
        return stored.logs
    if fits_pgmpy and (has_pgmpy_layout or pgmpy_errors.max() < format_error - _ROUNDING):
        cause = f"the rows of table {different} sum to 1 in the format's order and in pgmpy's"
        raise stored.error(different, f"{cause}, and the two differ; {remedy}")

    # pgmpy's file may have been rounded or edited, so that it fits neither order as a whole.
    first_rows = offsets(stored.row_counts())[:-1]
    largest_sums = np.maximum.reduceat(sums, first_rows)
    table_fits_pgmpy = np.maximum.reduceat(pgmpy_errors, first_rows) <= _SUM_TOLERANCE
    suspect = (largest_sums > 1 + _SUM_TOLERANCE) & (table_fits_pgmpy | has_pgmpy_layout)
    if suspect.any():
        table = int(suspect.argmax())
        cause = f"a row of BAYES table {table} sums to {largest_sums[table]:.6g}"
        raise stored.error(table, f"{cause}, as if it were in pgmpy's order; {remedy}")
    return stored.logs


def _first_different_table(stored: StoredTables, other_order: Floats) -> int | None:
    changed = np.flatnonzero(~np.isclose(other_order, stored.logs, rtol=0, atol=1e-12))
    if len(changed) == 0:
        return None
    table_starts = offsets(stored.scopes.sizes(stored.cardinalities))
    return int(np.searchsorted(table_starts, changed[0], "right")) - 1
