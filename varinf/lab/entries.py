"""One model, functional, solver or bound of a config: what it names, with which arguments."""

import glob
import hashlib
import inspect
import itertools
import math
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import varinf as vi
from varinf._base.errors import InputError
from varinf.lab.catalog import FUNCTIONALS, MODELS, SOLVERS
from varinf.models.model import Model

MAX_RUNS = 100_000
RUN_OPTIONS = ("tol", "max_steps", "check_every")
"""The keys of a solver that go to `solve`."""


class Place(NamedTuple):
    """A key of a config, and the folder that its paths start from."""

    file: str
    folder: Path
    key: str = ""

    def at(self, key: str) -> "Place":
        return self._replace(key=f"{self.key}.{key}" if self.key else key)

    def error(self, cause: str) -> InputError:
        return InputError(": ".join(filter(None, (self.file, self.key, cause))))


@dataclass(frozen=True)
class Entry:
    """`make(**arguments)`, under a label. Entries are equal if they make the same thing.

    Attributes:
        varied: those arguments that differ between the variants of one entry of the config.
        source: a digest of the model or the user's code behind `make`.
        spelling: its name and arguments as text, which with `source` decides equality.
    """

    label: str = field(compare=False)
    varied: dict[str, Any] = field(compare=False)
    make: Callable[..., Any] = field(compare=False)
    arguments: dict[str, Any] = field(compare=False)
    source: str
    spelling: str

    @property
    def name(self) -> str:
        """The label, with what is varied."""
        return " ".join([self.label, *(f"{key}={value}" for key, value in self.varied.items())])

    def model(self, seed: int) -> Model:
        """The instance for a seed, which is passed on if the generator takes one."""
        own = {"seed": seed} if "seed" in inspect.signature(self.make).parameters else {}
        return _expect(Model, self.make(**own | self.arguments))

    def functional(self, model: Model) -> "vi.functionals.Functional":
        return _expect(vi.functionals.Functional, self.make(model, **self.arguments))

    def solver(self) -> "vi.solvers.Solver | None":
        made = self.make(**{k: v for k, v in self.arguments.items() if k not in RUN_OPTIONS})
        return None if made is None else _expect(vi.solvers.Solver, made)

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.arguments.items() if key in RUN_OPTIONS}


def _expect(kind: type, made: Any) -> Any:
    if not isinstance(made, kind):
        raise InputError(f"expected a {kind.__name__}, but got a {type(made).__name__}")
    return made


def entries(section: str, tables: Iterable[Any], place: Place, seed: int) -> list[Entry]:
    """Every variant of every entry of a section, each tried out."""
    found: dict[str, Entry] = {}
    for index, table in enumerate(tables):
        here = place.at(f"{section}[{index}]")
        table = {"use": table} if isinstance(table, str) else dict(table)
        label, vary = table.pop("label", None), table.pop("vary", {})
        if not isinstance(label, str | None):
            raise here.at("label").error("expected text")
        variants = _variants(vary, table, here.at("vary"))
        for name, make, source in _makers(section, table, here):
            for varied in variants:
                arguments = _tuples(table | varied)
                entry = Entry(
                    label or name, varied, make, arguments, source, repr((name, arguments))
                )
                _try_out(section, entry, seed, here)
                if found.setdefault(entry.name, entry) is not entry:
                    raise here.error(f"{entry.name} comes twice; give each its own `label`")
    return list(found.values())


def _variants(vary: Any, fixed: Mapping[str, Any], place: Place) -> list[dict[str, Any]]:
    if not isinstance(vary, dict):
        raise place.error("expected a table of lists, such as vary.damping = [0, 0.5]")
    for key, values in vary.items():
        if not isinstance(values, list) or not values or key in fixed:
            raise place.at(key).error("expected a list of values, for a key that is not also fixed")
    if math.prod(map(len, vary.values())) > MAX_RUNS:
        raise place.error(f"more combinations than the limit of {MAX_RUNS}")
    return [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]


def _tuples(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no tuples, which is how a generator is given a range."""
    return {key: tuple(v) if isinstance(v, list) else v for key, v in arguments.items()}


def _makers(
    section: str, table: dict[str, Any], place: Place
) -> Iterator[tuple[str, Callable[..., Any], str]]:
    """What an entry names, each with its source. The keys that name it leave the table."""
    if section == "bounds":
        yield "search", vi.bounds, ""
        return
    if section == "models" and "file" in table:
        yield from _files(
            table.pop("file"), table.pop("evidence", None), table.pop("observe", {}), place
        )
        return
    known: Mapping[str, Callable[..., Any]] = {
        "models": {name: getattr(vi.examples, name) for name in MODELS},
        "functionals": FUNCTIONALS,
        "solvers": SOLVERS,
    }[section]
    if not isinstance(use := table.pop("use", None), str) or (use not in known and ":" not in use):
        choices = f"{', '.join(known)}, or module:function"
        choices += "; or give `file`" if section == "models" else ""
        raise place.at("use").error(f"expected one of {choices}; found {use!r}")
    if use in known:
        yield use, known[use], ""
        return
    if (folder := str(place.folder.resolve())) not in sys.path:
        sys.path.append(folder)
    try:
        make = pkgutil.resolve_name(use)
        file = getattr(sys.modules[use.partition(":")[0]], "__file__", None)
    except Exception as error:
        raise place.at("use").error(f"cannot import {use}: {error}") from None
    code = Path(file).read_bytes() if file and Path(file).is_file() else b""
    yield use.partition(":")[2], make, use + hashlib.sha256(code).hexdigest()


def _files(
    pattern: Any, evidence: Any, observe: Any, place: Place
) -> Iterator[tuple[str, Callable[..., Any], str]]:
    for key, value, kind in (
        ("file", pattern, str),
        ("evidence", evidence, str | None),
        ("observe", observe, dict),
    ):
        if not isinstance(value, kind):
            raise place.at(key).error("expected a table" if kind is dict else "expected a path")
    matches = [] if (place.folder / pattern).exists() else glob.glob(pattern, root_dir=place.folder)
    for name in sorted(matches) or [pattern]:
        try:
            model = vi.read(place.folder / name, evidence and place.folder / evidence).observe(
                observe
            )
        except InputError as error:
            raise place.at("file").error(str(error)) from None
        digest = hashlib.sha256(model.structure.digest + model.host_flat().tobytes())
        yield (
            name if len(matches) > 1 else Path(name).name,
            partial(_held, model),
            digest.hexdigest(),
        )


def _held(model: Model) -> Model:
    return model


def _try_out(section: str, entry: Entry, seed: int, place: Place) -> None:
    """Refuse arguments that fail on a toy problem, naming the one at fault if it can be found."""

    def failure(arguments: dict[str, Any]) -> str | None:
        try:
            _toy_run(section, Entry("", {}, entry.make, arguments, entry.source, ""), seed)
        except Exception as error:
            return str(error).rpartition("() ")[2] or type(error).__name__
        return None

    if (cause := failure(entry.arguments)) is None:
        return
    for key in entry.arguments:
        if failure({k: v for k, v in entry.arguments.items() if k != key}) is None:
            raise place.at(f"vary.{key}" if key in entry.varied else key).error(cause)
    given = ", ".join(f"{key} = {value!r}" for key, value in entry.arguments.items())
    raise place.error(f"{cause} (given {given or 'no arguments'})")


def _toy_run(section: str, entry: Entry, seed: int) -> None:
    toy = vi.examples.misconception()
    if section == "models":
        entry.model(seed)
    elif section == "bounds":
        vi.bounding.interval.check_effort(**entry.arguments)
    elif section == "solvers":
        vi.solvers.driver.check_limits(**entry.options)
        if (solver := entry.solver()) is not None and not entry.source:
            solver.prepare(vi.Bethe(toy))
            _check_whole_numbers(solver)
    elif entry.source:  # A user's functional may need the real model.
        inspect.signature(entry.make).bind(toy, **entry.arguments)
    else:
        entry.functional(toy)


def _check_whole_numbers(solver: Any) -> None:
    """A count given as 2.5 would only fail once the solver is compiled."""
    for own in fields(solver):
        value = getattr(solver, own.name)
        if own.type in (int, int | None, bool) and not isinstance(value, own.type):  # type: ignore[arg-type]
            raise InputError(
                f"expected {'true or false' if own.type is bool else 'a whole number'}"
            )
