"""The runs of an experiment as tables: their names, and their summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from varinf.lab.text import table, value_text

_COUNTS = ["converged", "collapsed", "failed", "outside"]
_MEDIANS = ["work", "seconds", "log_z_error", "marginal_error"]
_HEADINGS = {"log_z_error": "|ln Z error|", "marginal_error": "marginal error"}


@dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """What the figures and the report are made from. `Results` describes the fields."""

    folder: Path
    table: pd.DataFrame
    traces: pd.DataFrame
    manifest: dict[str, Any]

    @property
    def title(self) -> str:
        return str(self.manifest["config"].get("title") or self.manifest["name"])

    def varied(self, *parts: str) -> list[str]:
        """The columns of the varied arguments of `"model"`, `"functional"` or `"solver"`."""
        prefixes = tuple(f"{part}." for part in parts)
        return [column for column in self.table if column.startswith(prefixes)]

    def names(self, *parts: str, without: Sequence[str] = ()) -> pd.Series:
        """For each run, the labels of these parts with their varied arguments."""
        shown = {
            part: [column for column in self.varied(part) if column not in without]
            for part in parts
        }
        rows = self.table[[*parts, *self.varied(*parts)]].to_dict("records")
        names = [
            ", ".join(" ".join([row[part], *settings_text(row, shown[part])]) for part in parts)
            for row in rows
        ]
        return pd.Series(names, index=self.table.index, dtype="str")

    def summary(self) -> pd.DataFrame:
        """A row for each model and method, and each value of whatever was varied.

        Only seeds are pooled. A row counts its runs, and those that converged, collapsed onto the
        boundary, failed, or ended outside the guaranteed interval. Its other figures are medians
        over the runs that gave one, converged or not.
        """
        frame = self.table.astype(dict.fromkeys(_MEDIANS, float)).assign(
            method=self.names("functional", "solver"),
            failed=self.table["log_z"].isna(),
            outside=~self.table["inside"],
            log_z_error=self.table["log_z_error"].abs(),
        )
        groups = frame.groupby(
            [self.names("model"), self.names("functional", "solver")], sort=False
        )
        columns = [
            groups[["model", *self.varied("model"), "method"]].first(),
            groups.size().rename("runs"),
            groups[_COUNTS].sum(min_count=1),
            groups[_MEDIANS].median(),
        ]
        return pd.concat(columns, axis=1).reset_index(drop=True)

    def summary_table(self, form: str = "simple") -> str:
        """The summary as text, or with `"html"` for a page."""
        cells = {}
        summary = self.summary().dropna(axis=1, how="all")
        if not self.table["collapsed"].any():
            summary = summary.drop(columns="collapsed", errors="ignore")
        for name, column in summary.items():
            text = _rounded if name in _MEDIANS else value_text
            cells[_HEADINGS.get(name, name)] = ["-" if pd.isna(x) else text(x) for x in column]
        return table(cells, form)


def settings_text(row: Mapping[str, Any], columns: Sequence[str]) -> list[str]:
    """`argument=value` for each of these varied columns that the row has a value in."""
    return [
        f"{column.partition('.')[2]}={value_text(row[column])}"
        for column in columns
        if pd.notna(row[column])
    ]


def _rounded(value: float) -> str:
    """Three digits; but a count in the thousands reads better in full than with an exponent."""
    return f"{value:.0f}" if 1e3 <= value < 1e9 else f"{value:.3g}"
