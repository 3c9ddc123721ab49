"""The choice of format, by a file's name."""

from os import PathLike
from pathlib import Path

import numpy as np

from varinf._base.errors import InputError
from varinf.formats.bif import parse_bif
from varinf.formats.fg import fg_labels, fg_lines, parse_fg
from varinf.formats.text import read_text, write_text
from varinf.formats.uai import evidence_lines, parse_evidence, parse_uai, uai_lines
from varinf.graphs.scopes import Scopes
from varinf.models.model import Model

_PARSERS = {".uai": parse_uai, ".bif": parse_bif, ".fg": parse_fg}


def read(path: str | PathLike[str], evidence: str | PathLike[str] | None = None) -> Model:
    """Read a .uai, .bif or .fg model, gzipped or not, and observe a UAI evidence file.

    Raises:
        InputError: with the file, the line and the cause.
    """
    path = Path(path)
    if (parse := _PARSERS.get(_suffix(path))) is None:
        raise InputError(
            f"{path}: a model's name must end in .uai, .bif or .fg, with or without .gz"
        )
    model = parse(path, read_text(path))
    if evidence is None:
        return model
    return parse_evidence(Path(evidence), read_text(Path(evidence)), model)


def write(
    model: Model, path: str | PathLike[str], evidence: str | PathLike[str] | None = None
) -> None:
    """Write a model as .uai or .fg, gzipped if the name ends in .gz. Neither format keeps names.

    Hard evidence goes to the file `evidence` if one is named. Otherwise it is written as factors of
    zeros and ones, so that the file alone has the model's ln Z and marginals.
    """
    path, structure = Path(path), model.structure
    if (suffix := _suffix(path)) not in (".uai", ".fg"):
        raise InputError(f"{path}: the name must end in .uai or .fg, with or without .gz")
    if evidence is None:
        observed = structure.observed >= 0
        allowed = structure.allowed[np.repeat(observed, structure.variables.cardinalities)]
        model = model.times(
            Scopes.singles(np.flatnonzero(observed)), np.where(allowed, 0.0, -np.inf)
        )
    else:
        labels = fg_labels(model) if suffix == ".fg" else range(len(model.variables))
        write_text(Path(evidence), evidence_lines(model, labels))
    write_text(path, fg_lines(model) if suffix == ".fg" else uai_lines(model))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
