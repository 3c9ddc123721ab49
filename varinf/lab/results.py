"""An experiment's results as tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from varinf._base.output import replacing
from varinf.lab.store import Store
from varinf.lab.text import table

if TYPE_CHECKING:
    from varinf.lab.canvas import Picture

_KEYS = ["run", "model", "seed", "functional", "solver"]
_COLUMNS = {
    "status": "str",
    "converged": "boolean",
    "kind": "str",
    "log_z": float,
    "residual": float,
    "steps": "Int64",
    "work": "Int64",
    "unit": "str",
    "seconds": float,
    "compile_seconds": float,
    "exact_log_z": float,
    "lower": float,
    "upper": float,
    "log_z_error": float,
    "marginal_error": float,
    "inside": "boolean",
    "message": "str",
    "reference_error": "str",
}
_TRACE = ["run", "steps", "work", "seconds", "residual", "log_z"]


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Prints, and shows in a notebook, as its summary.

    Attributes:
        table: a row for each run. A varied argument is a column such as `model.coupling`.
        traces: each run's history, thinned, by its `run` number.
        manifest: the `format`, the `config`, the `versions`, and the number of `runs` planned.
    """

    folder: Path
    table: pd.DataFrame
    traces: pd.DataFrame
    manifest: dict[str, Any]

    @property
    def title(self) -> str:
        return str(self.manifest["config"].get("title") or self.manifest["name"])

    def varied(self, *parts: str) -> list[str]:
        """The columns of the varied arguments of `"model"`, `"functional"` or `"solver"`."""
        return [column for column in self.table if "." in column and column.split(".")[0] in parts]

    def names(self, *parts: str, without: Sequence[str] = ()) -> pd.Series:
        """For each run, the labels of these parts with their varied arguments."""

        def name(row: dict[str, Any], part: str) -> str:
            own = (c for c in varied[part] if c not in without and pd.notna(row[c]))
            return " ".join([row[part], *(f"{c.split('.', 1)[1]}={_text(row[c])}" for c in own)])

        rows = self.table[[*parts, *self.varied(*parts)]].to_dict("records")
        varied = {part: self.varied(part) for part in parts}
        return pd.Series(
            [", ".join(name(row, part) for part in parts) for row in rows], dtype="str"
        )

    def summary(self) -> pd.DataFrame:
        """For each model and method: its runs, how many converged or failed, and medians over all
        that gave a figure, converged or not."""
        frame = self.table.assign(
            method=self.names("functional", "solver"),
            failed=self.table["log_z"].isna(),
            outside=~self.table["inside"],
            log_z_error=self.table["log_z_error"].abs(),
        )
        groups = frame.groupby(["model", "method"], sort=False)
        counts = groups[["converged", "failed", "outside"]].sum(min_count=1)
        figures = ["work", "seconds", "log_z_error", "marginal_error"]
        medians = frame.astype(dict.fromkeys(figures, float)).groupby(
            ["model", "method"], sort=False
        )
        parts = [groups.size().rename("runs"), counts, medians[figures].median()]
        return pd.concat(parts, axis=1).reset_index()

    def figures(self) -> dict[str, "Picture"]:
        """The report's figures, by name."""
        from varinf.lab.figures import figures

        return figures(self)

    def write_tables(self) -> None:
        """`table.csv` and `traces.csv`. Text that a spreadsheet would run gets a leading quote."""
        for name, frame in (("table", self.table), ("traces", self.traces)):
            with replacing(self.folder / f"{name}.csv") as scratch:
                frame.replace(r"^(\s*[=+@-])", r"'\1", regex=True).to_csv(scratch, index=False)

    def write_report(self) -> Path:
        """`report.html`, which needs no other file, and each figure under `figures/`."""
        from varinf.lab.report import write_report

        return write_report(self)

    def _cells(self) -> dict[str, list[str]]:
        headings = {"log_z_error": "|ln Z error|", "marginal_error": "marginal error"}
        return {
            headings.get(name, name): ["-" if pd.isna(cell) else _text(cell, 3) for cell in column]
            for name, column in self.summary().dropna(axis=1, how="all").items()
        }

    def __repr__(self) -> str:
        done = f"{len(self.table)} of {self.manifest['runs']} runs; medians"
        return f"{done}\n\n{table(self._cells())}"

    def _repr_html_(self) -> str:
        return table(self._cells(), "html")


def _text(value: object, digits: int = 12) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= value < 1e9 and digits < 6 else f"{value:.{digits}g}"
    return str(value)


def load(folder: str | PathLike[str]) -> Results:
    """The results in an experiment's folder, whether or not it has finished."""
    store = Store(Path(folder))
    manifest, runs, points = store.manifest(), store.runs(), []
    for index, record in runs.items():
        trace = record.pop("trace", {})
        points += [
            dict(zip(trace, row, strict=True), run=index)
            for row in zip(*trace.values(), strict=True)
        ]
        record.update(
            {k: str(v) for k, v in record.items() if isinstance(v, list | dict)}, run=index
        )
    varied = list(dict.fromkeys(key for record in runs.values() for key in record if "." in key))
    frame = pd.DataFrame(list(runs.values()), columns=[*_KEYS, *varied, *_COLUMNS])
    return Results(
        store.folder, frame.astype(_COLUMNS), pd.DataFrame(points, columns=_TRACE), manifest
    )
