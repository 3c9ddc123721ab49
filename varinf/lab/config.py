"""An experiment's config: its grammar, and the checks made before any work."""

import hashlib
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from varinf._base.errors import InputError, TooLargeError
from varinf.formats.text import read_text
from varinf.lab.entries import MAX_RUNS, Entry, Place, entries

_MAX_BYTES = 2**20

Count: TypeAlias = Annotated[int, Meta(ge=1, lt=2**31)]
Natural: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
Section: TypeAlias = tuple[str | dict[str, Any], ...]


class Reference(Struct, forbid_unknown_fields=True, frozen=True):
    """The time that the exact answer may take; and if it is out of reach, the interval's effort."""

    exact_seconds: Amount = 20.0
    bounds_seconds: Amount = 2.0
    max_cluster: Count | None = None


class Settings(Struct, forbid_unknown_fields=True, frozen=True):
    """The keys at the top of a config."""

    models: Annotated[Section, Meta(min_length=1)]
    functionals: Section = ("bethe",)
    solvers: Section = ("auto",)
    bounds: tuple[dict[str, Any], ...] = ()
    format: Literal[1] = 1
    title: str = ""
    seeds: Count | Annotated[tuple[Natural, ...], Meta(min_length=1)] = 1
    start: Literal["tilted", "uniform", "random"] = "tilted"
    tol: Amount | None = None
    max_steps: Natural | None = None
    trace: bool = False
    batch: Count = 1
    reference: Reference = Reference()


@dataclass(frozen=True)
class Experiment:
    """A checked config, with every list of variants spelled out."""

    name: str
    config: dict[str, Any]
    settings: Settings
    seeds: tuple[int, ...]
    models: list[Entry]
    functionals: list[Entry]
    solvers: list[Entry]
    bounds: list[Entry]

    @property
    def size(self) -> int:
        """The rows of its table."""
        methods = len(self.functionals) * len(self.solvers) + 2 * len(self.bounds)
        return len(self.models) * len(self.seeds) * methods

    @property
    def identity(self) -> str:
        """Changes with any value in the config, any model that it reads, and any code it names."""
        sources = [e.source for e in (*self.models, *self.functionals, *self.solvers)]
        return hashlib.sha256(json.dumps([self.config, sources]).encode()).hexdigest()


def shipped() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    return {path.stem: path for path in sorted(Path(str(files("varinf.configs"))).glob("*.toml"))}


def read_config(
    config: str | PathLike[str] | Mapping[str, Any], changes: Mapping[str, Any] | None = None
) -> Experiment:
    """From a TOML file, a shipped config's name, or a mapping; `changes` replace its top keys."""
    if isinstance(config, Mapping):
        return _checked("experiment", {**config, **(changes or {})}, Place("the config", Path()))
    path = Path(config)
    if not path.suffix and not path.is_file():
        if (found := shipped().get(str(config))) is None:
            raise InputError(
                f"{path}: no such file; the shipped configs are {', '.join(shipped())}"
            )
        path = found
    try:
        parsed = tomllib.loads(read_text(path, _MAX_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not TOML: {error}") from None
    name = re.sub(r"[^\w-]+", "_", path.stem)[:60]
    return _checked(name, parsed | dict(changes or {}), Place(str(path), path.parent))


def _checked(name: str, config: dict[str, Any], place: Place) -> Experiment:
    try:
        config = msgspec.to_builtins(config, enc_hook=_as_text)
        settings = msgspec.convert(config := json.loads(json.dumps(config)), Settings)
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise place.error(str(error).replace("`$.", "`")) from None
    seeds = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    if len(seeds) > MAX_RUNS or len(set(seeds)) < len(seeds):
        raise place.at("seeds").error(f"must all differ, and be at most {MAX_RUNS}")
    models, functionals, solvers, bounds = (
        entries(section, getattr(settings, section), place, seeds[0])
        for section in ("models", "functionals", "solvers", "bounds")
    )
    found = Experiment(name, config, settings, tuple(seeds), models, functionals, solvers, bounds)
    if not found.size:
        raise place.error("`functionals` or `solvers` is empty, so there is nothing to run")
    if found.size > MAX_RUNS:
        raise TooLargeError(f"{place.file}: {found.size} runs; the limit is {MAX_RUNS}")
    return found


def _as_text(value: object) -> object:
    """Paths, NumPy's numbers and ranges as TOML would hold them."""
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, range) or hasattr(value, "tolist"):
        return list(value) if isinstance(value, range) else value.tolist()
    raise TypeError(f"a config holds numbers, text, lists and tables, not {value!r}")
