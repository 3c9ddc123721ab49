"""Rows of evidence from a CSV file."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from varinf._base.arrays import Ints
from varinf._base.errors import InputError
from varinf._base.memory import require
from varinf.formats.text import read_text
from varinf.graphs.variables import Name, Variables
from varinf.models.model import Model

MISSING = ("", "?", "*", "na", "n/a", "nan", "null")
"""Cells that mean "not observed", in any letter case, unless the variable has such a state."""


def read_rows(path: str | PathLike[str], model: Model) -> Ints:
    """State indices `[row, variable]` from a CSV file whose header names variables; -1 if missing.

    Cells are separated by commas, semicolons or tabs. Blank lines are skipped, and so is a first
    column without a name, which data frames write their index to.
    """
    variables, text = model.structure.variables, read_text(path := Path(path))
    head = re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0])
    reader = csv.reader(
        io.StringIO(text), delimiter=max(",;\t", key=head.count), skipinitialspace=True, strict=True
    )
    try:
        header = next((cells for cells in reader if "".join(cells).strip()), [])
        columns = _columns(variables, header)
        # A lone empty cell is a missing value if there is one column, and else a blank line.
        lone = len(header) == 1
        records = (c for c in reader if len(c) > 1 or (lone and c == [""]) or "".join(c).strip())
        require(8 * text.count("\n") * len(variables), "holding these rows")
        observed = np.full((text.count("\n"), len(variables)), -1, np.int32)
        known: dict[tuple[int, str], int] = {}
        count = 0
        for count, cells in enumerate(records, 1):
            if len(cells) != len(header):
                raise InputError(f"the header has {len(header)} cells and this row {len(cells)}")
            for position, cell in enumerate(cells):
                if (variable := columns.get(position)) is not None:
                    if (variable, cell) not in known:
                        known[variable, cell] = _state(variables, variable, cell.strip())
                    observed[count - 1, variable] = known[variable, cell]
                elif position and cell.strip():
                    raise InputError(f"column {position + 1} holds {cell!r} but has no name")
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}, line {max(reader.line_num, 1)}: {error}") from None
    return observed[:count]


def _columns(variables: Variables, header: Sequence[str]) -> dict[int, int]:
    names = {position: cell.strip() for position, cell in enumerate(header) if cell.strip()}
    if not names:
        raise InputError("expected a header that names variables")
    spelled = (
        name if name in variables else _match(name, variables.names) for name in names.values()
    )
    return dict(zip(names, variables.indices(spelled), strict=True))


def _state(variables: Variables, variable: int, cell: str) -> int:
    states = variables.states(variable)
    # A spreadsheet changes letter case, and a data frame writes 1 as 1.0.
    for text in (cell, re.sub(r"^(\d+)[.,]0*$", r"\1", cell)):
        if (label := _match(text, states)) in states:
            return states.index(label)
    return -1 if cell.casefold() in MISSING else variables.state(variable, cell)


def _match(text: str, labels: Iterable[Name]) -> Name:
    """The label spelled like `text`, or the only one that differs in case or in Unicode form."""
    alike = [label for label in labels if _folded(label) == _folded(text)]
    exact = [label for label in alike if str(label) == text]
    return (exact or alike)[0] if exact or len(alike) == 1 else text


def _folded(label: Name) -> str:
    return unicodedata.normalize("NFC", str(label)).casefold()
