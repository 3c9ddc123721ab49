"""An experiment's results: read from its folder, and written as tables and a report."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from varinf._base.output import replacing
from varinf.lab.runs import Runs
from varinf.lab.store import Store

if TYPE_CHECKING:
    from varinf.lab.canvas import Picture

_KEYS = ["run", "model", "seed", "functional", "solver"]
_COLUMNS = {
    "status": "str",
    "converged": "boolean",
    "collapsed": "boolean",
    "kind": "str",
    "log_z": float,
    "residual": float,
    "steps": "Int64",
    "work": "Int64",
    "resolution": "Int64",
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
# A spreadsheet runs a cell that starts so as a formula.
_FORMULA = r"^(\s*[=+@-])"


class Results(Runs):
    """An experiment's results. They print, and show in a notebook, as their summary.

    Attributes:
        folder: where they are stored.
        table: a row for each run. A varied argument is a column such as `model.coupling`.
        traces: each run's history, thinned, by its `run` number.
        manifest: the `format`, the `config`, the `versions`, and the number of `runs` planned.
    """

    def figures(self) -> dict[str, "Picture"]:
        """The report's figures, by name."""
        from varinf.lab.figures import figures  # Matplotlib takes a second to import.

        return figures(self)

    def write_tables(self) -> None:
        """`table.csv` and `traces.csv`. Text that a spreadsheet would run gets a leading quote."""
        for name, frame in (("table", self.table), ("traces", self.traces)):
            harmless = frame.replace(_FORMULA, r"'\1", regex=True)
            with replacing(self.folder / f"{name}.csv") as scratch:
                # The writer quotes a cell that holds any character of the line ending. With RFC
                # 4180's, neither a carriage return nor a line feed in a label can start a row.
                harmless.to_csv(scratch, index=False, lineterminator="\r\n")

    def write_report(self) -> Path:
        """`report.html`, which needs no other file, and each figure under `figures/`."""
        from varinf.lab.report import write_report  # It imports Matplotlib too.

        return write_report(self)

    def __repr__(self) -> str:
        done = f"{len(self.table)} of {self.manifest['runs']} runs; medians over seeds"
        return f"{done}\n\n{self.summary_table()}"

    def _repr_html_(self) -> str:
        return self.summary_table("html")


def load(folder: str | PathLike[str]) -> Results:
    """The results in an experiment's folder, whether or not it has finished."""
    store = Store(Path(folder))
    manifest = store.manifest()
    rows = []
    points = []
    for index, record in store.runs().items():
        trace = record.pop("trace", {})
        for values in zip(*trace.values(), strict=True):
            points.append(dict(zip(trace, values, strict=True), run=index))
        rows.append({key: _cell(value) for key, value in record.items()} | {"run": index})
    varied = dict.fromkeys(key for row in rows for key in row if "." in key)
    table = pd.DataFrame(rows, columns=[*_KEYS, *varied, *_COLUMNS]).astype(_COLUMNS)
    return Results(store.folder, table, pd.DataFrame(points, columns=_TRACE), manifest)


def _cell(value: object) -> object:
    """A varied list or table is held as its text."""
    return str(value) if isinstance(value, list | dict) else value
