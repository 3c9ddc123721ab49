"""The choice of format, by a file's name."""

from os import PathLike
from pathlib import Path

from varinf.errors import InputError
from varinf.formats.bif import parse_bif
from varinf.formats.fg import parse_fg
from varinf.formats.text import read_text
from varinf.formats.uai import parse_evidence, parse_uai
from varinf.model import Model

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


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
