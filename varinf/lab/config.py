"""An experiment's config: its grammar, and the checks made before any work."""

import hashlib
import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args

import msgspec
from msgspec import Meta, Struct

from varinf._base.errors import InputError, TooLargeError
from varinf.formats.text import read_text
from varinf.lab import trials
from varinf.lab.entries import Entry
from varinf.lab.families import Family, ModelFiles, Place, Section, read_family
from varinf.lab.text import value_text
from varinf.lab.user_code import UserCode

MAX_RUNS = 100_000
_MAX_BYTES = 2**20

Count: TypeAlias = Annotated[int, Meta(ge=1, lt=2**31)]
Natural: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
Tables: TypeAlias = tuple[str | dict[str, Any], ...]


class Reference(Struct, forbid_unknown_fields=True, frozen=True):
    """The time that the exact answer may take; and if it is out of reach, the interval's effort."""

    exact_seconds: Amount = 20.0
    bounds_seconds: Amount | None = None
    bounds_steps: Natural | None = None
    max_cluster: Count | None = None


class Settings(Struct, forbid_unknown_fields=True, frozen=True):
    """The keys at the top of a config."""

    models: Annotated[Tables, Meta(min_length=1)]
    functionals: Tables = ("bethe",)
    solvers: Tables = ("auto",)
    bounds: tuple[dict[str, Any], ...] = ()
    format: Literal[1] = 1
    title: str = ""
    seeds: Count | Annotated[tuple[Natural, ...], Meta(min_length=1)] = 1
    start: Literal["tilted", "uniform", "random"] = "tilted"
    tol: Amount | None = None
    max_steps: Natural | None = None
    max_work: Natural | None = None
    seconds: Amount | None = None
    trace: bool = False
    batch: Count = 1
    reference: Reference = Reference()


@dataclass(frozen=True)
class Experiment:
    """A checked config, with every list of variants spelled out.

    Attributes:
        size: the rows of its table.
        identity: a digest of the config's values, the models that it reads, and the user's code.
    """

    name: str
    config: dict[str, Any]
    settings: Settings
    seeds: tuple[int, ...]
    models: list[Entry]
    functionals: list[Entry]
    solvers: list[Entry]
    bounds: list[Entry]
    code: UserCode
    size: int
    identity: str


class _Tried(NamedTuple):
    """An entry that passed its trial, and the digest of a model that the config does not fix."""

    entry: Entry
    digest: str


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
        if str(config) not in shipped():
            raise InputError(
                f"{path}: no such file; the shipped configs are {', '.join(shipped())}"
            )
        path = shipped()[str(config)]
    try:
        parsed = tomllib.loads(read_text(path, _MAX_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not TOML: {error}") from None
    name = re.sub(r"[^\w-]+", "_", path.stem)[:60]
    return _checked(name, parsed | dict(changes or {}), Place(str(path), path.parent))


def _checked(name: str, config: dict[str, Any], place: Place) -> Experiment:
    """The cheap checks come first: the grammar, then the count, and last the models."""
    try:
        config = json.loads(json.dumps(msgspec.to_builtins(config, enc_hook=_as_toml)))
        settings = msgspec.convert(config, Settings)
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise place.error(str(error).replace("`$.", "`")) from None
    seeds = _seeds(settings, place)
    families = {section: _families(section, settings, place) for section in get_args(Section)}
    size = _count_runs(families, len(seeds), place)

    code = UserCode(place.folder.resolve())
    functionals = _tried(families["functionals"], trials.try_functional, code)
    solvers = _tried(families["solvers"], trials.try_solver, code)
    has_clock = any("seconds" in tried.entry.solve_options for tried in solvers)
    if settings.batch > 1 and (has_clock or settings.seconds is not None):
        raise place.at("batch").error("the runs of a batch have no clock each: use max_work")
    bounds = _tried(families["bounds"], trials.try_bound, code)
    models = _tried(families["models"], partial(trials.try_model, seed=seeds[0]), code)

    digests = [tried.digest for tried in (*models, *functionals, *solvers)]
    if code.named:
        try:
            digests.append(code.digest())
        except (InputError, OSError) as error:
            raise place.error(str(error)) from None
    return Experiment(
        name=name,
        config=config,
        settings=settings,
        seeds=seeds,
        models=[tried.entry for tried in models],
        functionals=[tried.entry for tried in functionals],
        solvers=[tried.entry for tried in solvers],
        bounds=[tried.entry for tried in bounds],
        code=code,
        size=size,
        identity=hashlib.sha256(json.dumps([config, digests]).encode()).hexdigest(),
    )


def _as_toml(value: object) -> object:
    """Paths, NumPy's numbers and ranges as TOML would hold them."""
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, range):
        if value[MAX_RUNS:]:
            raise TooLargeError(f"the config: {value} is longer than the limit of {MAX_RUNS}")
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a config holds numbers, text, lists and tables, not {value!r}")


def _seeds(settings: Settings, place: Place) -> tuple[int, ...]:
    seeds = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    if len(seeds) > MAX_RUNS or len(set(seeds)) < len(seeds):
        raise place.at("seeds").error(f"must all differ, and be at most {MAX_RUNS}")
    return tuple(seeds)


def _families(section: Section, settings: Settings, place: Place) -> list[Family]:
    families = []
    variants = 0
    for index, table in enumerate(getattr(settings, section)):
        family = read_family(section, table, place.at(f"{section}[{index}]"))
        families.append(family)
        variants += family.size
        if variants > MAX_RUNS:
            raise family.place.error(f"more variants than the limit of {MAX_RUNS}", TooLargeError)
    return families


def _count_runs(families: Mapping[Section, Sequence[Family]], seeds: int, place: Place) -> int:
    sizes = {section: sum(family.size for family in own) for section, own in families.items()}
    methods = sizes["functionals"] * sizes["solvers"] + 2 * sizes["bounds"]
    runs = sizes["models"] * seeds * methods
    if runs == 0:
        raise place.error("`functionals` or `solvers` is empty, so there is nothing to run")
    if runs > MAX_RUNS:
        raise place.error(f"{runs} runs; the limit is {MAX_RUNS}", TooLargeError)
    return runs


def _tried(
    families: Sequence[Family], trial: Callable[[Entry], str | None], code: UserCode
) -> list[_Tried]:
    """Every entry of a section. No two may look alike in the table, which would pool their runs."""
    found = []
    seen: set[object] = set()
    for family in families:
        for entry in family.entries(code):
            if not seen.isdisjoint([entry.name, _cells(entry)]):
                raise family.place.error(f"{entry.name} comes twice; give each its own `label`")
            seen.update([entry.name, _cells(entry)])
            digest = code.call(partial(trials.try_out, trial, entry, family.place))
            is_from_outside = entry.is_users or isinstance(family.use, ModelFiles)
            found.append(_Tried(entry, digest if digest and is_from_outside else ""))
    return found


def _cells(entry: Entry) -> tuple[str, frozenset[tuple[str, str]]]:
    """What the table shows of an entry. There, 1 and 1.0 are one value, and None is no value."""
    varied = ((key, value_text(value)) for key, value in entry.varied.items() if value is not None)
    return entry.label, frozenset(varied)
