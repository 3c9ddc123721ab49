"""The choice of format, by a file's name."""

from os import PathLike
from pathlib import Path

import numpy as np

from varinf._base.errors import InputError
from varinf.formats.alist import parse_alist
from varinf.formats.bif import parse_bif
from varinf.formats.cnf import parse_cnf
from varinf.formats.fg import fg_labels, fg_lines, parse_fg
from varinf.formats.text import read_text, write_text
from varinf.formats.uai import evidence_lines, parse_evidence, parse_uai, uai_lines
from varinf.graphs.scopes import Scopes
from varinf.models.model import Model

_PARSERS = {
    ".uai": parse_uai,
    ".bif": parse_bif,
    ".fg": parse_fg,
    ".cnf": parse_cnf,
    ".dimacs": parse_cnf,
    ".alist": parse_alist,
}


def read(path: str | PathLike[str], evidence: str | PathLike[str] | None = None) -> Model:
    """Read a .uai, .bif, .fg, .cnf or .alist model, gzipped or not, and any UAI evidence file.

    The name's ending chooses the format. UAI files that pyAgrum or pgmpy wrote, with their tables
    in those libraries' own orders, are read as they were meant, or refused if that is in doubt.

    Args:
        path: the model's file, in UTF-8.
        evidence: a UAI evidence file with one case. None is looked for unless it is named.

    Returns:
        The model, in float64. Variables of a .uai file are named by their index.

    Raises:
        InputError: with the file, the line and the cause.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "pair.uai")
        ...     _ = path.write_text("MARKOV  2  2 3  1  2 0 1  6  1 2 3 4 5 6")
        ...     read(path)
        Model(2 variables, 1 factors, 0 observed)

    Source:
        The formats of the UAI inference competitions, of Cozman's Bayesian Interchange Format, and
        of libDAI (Mooij 2010); DIMACS CNF; and MacKay's alist.
    """
    path = Path(path)
    parse = _PARSERS.get(_suffix(path))
    if parse is None:
        raise InputError(
            f"{path}: a model's name must end in {', '.join(_PARSERS)}, with or without .gz"
        )
    model = parse(path, read_text(path))
    if evidence is None:
        return model
    return parse_evidence(Path(evidence), read_text(Path(evidence)), model)


def write(
    model: Model, path: str | PathLike[str], evidence: str | PathLike[str] | None = None
) -> None:
    """Write a model as .uai or .fg, gzipped if the name ends in .gz. Neither format keeps names.

    Each file is written whole or not at all, and one that exists keeps its permissions.

    Args:
        model: the model. Its tables are written to full precision.
        path: the model's file, whose ending chooses the format.
        evidence: a file for the hard evidence. If none is named, the evidence is written as factors
            of zeros and ones, so that the model's file alone has its ln Z and marginals.

    Returns:
        Nothing.

    Example:
        >>> import tempfile
        >>> from varinf.examples import asia
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write(asia().observe({"smoke": "no"}), f"{folder}/asia.uai", f"{folder}/asia.evid")
        ...     read(f"{folder}/asia.uai", f"{folder}/asia.evid").evidence
        {2: 1}

    Source:
        The formats of the UAI inference competitions and of libDAI (Mooij 2010).
    """
    path = Path(path)
    structure = model.structure
    suffix = _suffix(path)
    if suffix not in (".uai", ".fg"):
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
