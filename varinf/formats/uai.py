"""The UAI competitions' model, evidence and result files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from varinf._base.arrays import Floats, offsets, ranges
from varinf._base.errors import InputError
from varinf.formats.text import Numbers, entry_words, error_at, spaced, write_text
from varinf.graphs.scopes import Scopes
from varinf.graphs.variables import Name, Variables
from varinf.models.model import Model


def parse_uai(path: Path, text: str) -> Model:
    """A MARKOV or BAYES model. The last variable of a scope varies fastest in its table."""
    numbers = Numbers(path, text)
    word = re.search(r"\S+", numbers.text)
    if word is None or word[0].upper() not in ("MARKOV", "BAYES"):
        found = repr(word[0][:40]) if word else "an empty file"
        cause = f"a UAI model starts with MARKOV or BAYES, not {found}"
        raise error_at(path, numbers.text, word.start() if word else 0, cause)
    numbers.text = numbers.text.replace(word[0], "", 1)

    n = numbers.count(0, "the number of variables")
    numbers.require(1 + n, f"the cardinalities of its {n} variables")
    cardinalities = numbers.counts(np.arange(1, 1 + n), "a cardinality")
    try:
        variables = Variables.numbered(cardinalities)
    except InputError as error:
        raise type(error)(*numbers.error(1, str(error)).args) from None
    scopes, end = _scopes(numbers, variables, 1 + n)

    sizes = scopes.sizes(cardinalities)
    heads = end + offsets(sizes + 1)
    present = heads[:-1][heads[:-1] < len(numbers.values)]
    for factor in np.flatnonzero(numbers.values[present] != sizes[: len(present)])[:1]:
        declared = numbers.values[heads[factor]]
        cause = f"table {factor} declares {declared:g} entries, but its scope has {sizes[factor]}"
        raise numbers.error(heads[factor], cause)
    numbers.require(heads[-1], f"table {np.searchsorted(heads, len(numbers.values), 'right') - 1}")
    numbers.finish(heads[-1], "the last table")
    return Model.from_flat(variables, scopes, numbers.log_entries(ranges(heads[:-1] + 1, sizes)))


def _scopes(numbers: Numbers, variables: Variables, at: int) -> tuple[Scopes, int]:
    count = numbers.count(at, "the number of factors")
    numbers.require(at + 1 + count, f"the scopes of its {count} factors")
    heads, at, factor, last, streak = np.zeros(count, np.int64), at + 1, 0, 0, 0
    while factor < count:
        heads[factor], step, run = at, 1 + numbers.count(at, "the size of a scope"), 1
        if (streak := streak + 1 if step == last else 0) > 16:  # Like scopes are taken in bulk.
            alike = numbers.values[at::step][: min(count - factor, 16 * streak)] == step - 1
            run = len(alike) if alike.all() else int(alike.argmin())
            heads[factor : factor + run], streak = at + step * np.arange(run), streak + run
        at, factor, last = at + step * run, factor + run, step
    numbers.require(at, "the last scope")
    arities = numbers.values[heads].astype(np.int64)
    indices = ranges(heads + 1, arities)
    scopes = Scopes(numbers.counts(indices, "a variable"), arities)
    for member in np.flatnonzero(scopes.members >= len(variables))[:1]:
        cause = f"there is no variable {scopes.members[member]}: they are 0..{len(variables) - 1}"
        raise numbers.error(indices[member], cause)
    for factor in scopes.repeats()[:1]:
        raise numbers.error(heads[factor], f"scope {scopes[factor]} lists a variable twice")
    numbers.limit_entries(scopes.log2_sizes(variables.cardinalities), heads)
    return scopes, at


def parse_evidence(path: Path, text: str, model: Model) -> Model:
    """The model given an evidence file: a count, then pairs of a variable and a state.

    The older form, which first gives the number of cases, is read when that number is 1.
    """
    numbers = Numbers(path, text)
    values = numbers.counts(np.arange(len(numbers.values)), "a count, variable or state").tolist()
    start = 2 if len(values) % 2 == 0 and values[:1] == [1] else 1
    if values and len(values) != start + 2 * values[start - 1]:
        raise numbers.error(
            0,
            f"expected one case: a count and that many pairs of a variable and a state, "
            f"but the count is {values[start - 1]} and {len(values) - start} numbers follow",
        )
    variables, observed = model.structure.variables, dict[int, int]()
    for at in range(start, len(values), 2):
        variable, state = values[at : at + 2]
        try:
            index = variables.index(variable) if variables.labels is None else variable
            if index >= len(variables):
                raise InputError(f"there is no variable {index}: they are 0..{len(variables) - 1}")
            if state >= (count := variables.cardinalities[index]):
                raise InputError(f"variable {variable} has no state {state}; it has 0..{count - 1}")
            if observed.setdefault(index, state) != state:
                raise InputError(f"variable {variable} is observed in two different states")
        except InputError as error:
            raise numbers.error(at, str(error)) from None
    return model.observe({variables.names[v]: variables.states(v)[s] for v, s in observed.items()})


def uai_lines(model: Model) -> Iterator[str]:
    """A model's factors as a MARKOV file."""
    structure = model.structure
    yield from (
        "MARKOV",
        spaced(len(structure.variables)),
        spaced(*structure.variables.cardinalities),
    )
    yield spaced(len(structure.scopes))
    yield from (spaced(len(scope), *scope) for scope in structure.scopes.take(structure.positions))
    for _, table in model.factors:
        yield from ("", spaced(table.size), spaced(*entry_words(np.ravel(table).astype(float))))


def evidence_lines(model: Model, labels: Sequence[int]) -> Iterator[str]:
    """A model's hard evidence, with each variable under its label."""
    observed = model.structure.observed
    pairs = [spaced(labels[v], observed[v]) for v in np.flatnonzero(observed >= 0).tolist()]
    yield spaced(len(pairs), *pairs)


def write_pr(path: str | PathLike[str], log_z: float) -> None:
    """Write a PR result file, which holds log10 Z, given the natural log."""
    write_text(Path(path), ["PR", repr(float(log_z / np.log(10)))])


def write_mar(path: str | PathLike[str], marginals: Mapping[Any, Floats]) -> None:
    """Write a MAR result file: each variable's number of states, then its marginal."""
    parts = [spaced(len(marginal), *marginal.tolist()) for marginal in marginals.values()]
    write_text(Path(path), ["MAR", spaced(len(parts), *parts)])


def write_map(path: str | PathLike[str], model: Model, states: Mapping[Any, Name]) -> None:
    """Write a MAP result file: the index of each variable's state."""
    indices = [model.states(name).index(states[name]) for name in model.variables]
    write_text(Path(path), ["MAP", spaced(len(indices), *indices)])
