"""DIMACS CNF formulas, with the literal weights of model counters."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats, Ints
from varinf._base.errors import InputError, TooLargeError
from varinf.formats.text import NUMBER, Numbers, error_at, precise_log
from varinf.graphs.scopes import Scopes
from varinf.graphs.variables import Variables, limit_states
from varinf.groups import Clauses
from varinf.models.model import Model

_HEADER = re.compile(r"^[^\S\n]*+p[^\S\n]++cnf\b", re.MULTILINE)
_REMARK = re.compile(r"^[^\S\n]*+[cw].*", re.MULTILINE)
"""A comment, or a line of weights."""
_END = re.compile(r"^[^\S\n]*+%", re.MULTILINE)
"""SATLIB's files end with a line `%` and a line `0`."""
_LITERAL = re.compile(r"[+-]?\d{1,15}", re.ASCII)


def parse_cnf(path: Path, text: str) -> Model:
    """Variables 1..n, whose state 1 is true. Z is the weighted number of solutions."""
    end = _END.search(text)
    text = text[: end.start()] if end else text
    body = _REMARK.sub("", text)
    header = _HEADER.search(body)
    first_word = len(body) - len(body.lstrip())
    if header is None or header.start() > first_word:
        raise error_at(path, body, first_word, "expected the line `p cnf VARIABLES CLAUSES`")
    numbers = Numbers(path, body[: header.start()] + body[header.end() :])
    count = numbers.count(0, "the number of variables")
    try:
        limit_states(2 * count)
    except TooLargeError as error:
        raise TooLargeError(*numbers.error(0, str(error)).args) from None
    literals = _literals(numbers, count)
    unary = _log_weights(path, text, count)

    # Literal 2 v + x holds when variable v, counted from 0, is in state x.
    clauses = _simplified(literals)
    everyone = Scopes.singles(np.arange(count))
    variables = Variables.numbered(np.full(count, 2), range(1, count + 1))
    model = Model.from_flat(variables, everyone, unary.ravel())
    units = clauses.take(clauses.arities == 1).members
    holds = units[:, None] % 2 == np.arange(2)
    model = model.times(Scopes.singles(units // 2), np.where(holds, 0, -np.inf).ravel())
    if not clauses.arities.all():
        model = model.times(Scopes.of([()]), np.array([-np.inf]))
    groups = []
    for length in np.unique(clauses.arities[clauses.arities > 1]):
        own = clauses.take(clauses.arities == length).members.reshape(-1, length)
        groups.append(Clauses(own // 2 + 1, own % 2))
    return model.with_groups(groups)


def _literals(numbers: Numbers, variables: int) -> Scopes:
    """Each clause's signed numbers. The last clause may lack its 0."""
    declared = numbers.count(1, "the number of clauses")
    values = numbers.values[2:]
    valid = (np.abs(values) <= variables) & (values == np.floor(values))
    for wrong in np.flatnonzero(~valid)[:1]:
        cause = f"a literal must be a variable of 1..{variables}, not {values[wrong]:g}"
        raise numbers.error(2 + wrong, cause)
    ends = np.flatnonzero(values == 0)
    if len(values) and values[-1] != 0:
        ends = np.append(ends, len(values))
    if len(ends) != declared:
        raise numbers.error(1, f"{declared} clauses are declared, but the file has {len(ends)}")
    return Scopes(values[values != 0].astype(np.int64), np.diff(ends, prepend=-1) - 1)


def _simplified(literals: Scopes) -> Scopes:
    """Without a clause's repeated literals, and without the clauses that always hold."""
    codes = 2 * (np.abs(literals.members) - 1) + (literals.members > 0)
    ordered = Scopes(codes, literals.arities).sorted()
    owners = ordered.owners
    new = (np.diff(ordered.members, prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)
    clauses = Scopes(ordered.members[new], np.bincount(owners[new], minlength=len(ordered)))
    kept = np.ones(len(clauses), bool)
    kept[Scopes(clauses.members // 2, clauses.arities).repeats()] = False
    return clauses.take(kept)


class _Weight(NamedTuple):
    """A weight as written, and where."""

    literal: int
    word: str
    position: int
    is_cachet: bool


def _log_weights(path: Path, text: str, variables: int) -> Floats:
    """`[variable, state]`. A variable that is not mentioned has the weights 1 and 1."""
    weights = list(_weights(path, text, variables))
    by_cachet = all(weight.is_cachet for weight in weights)
    logs = np.zeros((variables, 2))
    positions: Ints = np.full((variables, 2), -1)
    for literal, word, position, _ in weights:
        if not 0 < abs(literal) <= variables:
            raise error_at(path, text, position, f"there is no literal {literal} to weigh")
        place = abs(literal) - 1, slice(None) if by_cachet else int(literal > 0)
        if (positions[place] >= 0).any():
            raise error_at(path, text, position, f"literal {literal} has two weights")
        positions[place] = position
        try:
            logs[place] = _cachet_logs(word) if by_cachet else _log_of_word(word)
        except InputError as error:
            raise error_at(path, text, position, str(error)) from None

    # Counters disagree on what a missing weight is: 1, 1/2, or one minus the other literal's.
    missing = positions < 0
    in_doubt = missing.any(1) if weights and by_cachet else missing.sum(1) == 1
    for variable in np.flatnonzero(in_doubt)[:1]:
        position = max(positions[variable].max(), weights[0].position)
        cause = f"variable {variable + 1} lacks a weight, and model counters differ on its default"
        raise error_at(path, text, position, cause)
    return logs


def _weights(path: Path, text: str, variables: int) -> Iterator[_Weight]:
    """From lines `c p weight LITERAL W 0`, `w LITERAL W`, and `c weights W1 W-1 W2 W-2 ...`."""
    for line in _REMARK.finditer(text):
        words = line[0].split()
        at = line.start()
        if words[:3] == ["c", "p", "show"]:
            raise error_at(path, text, at, "a projected count is not the Z of a model")
        if words[:2] == ["c", "weights"] and all(map(NUMBER.fullmatch, words[2:3] or ["?"])):
            if len(words) != 2 + 2 * variables:
                raise error_at(path, text, at, f"expected {2 * variables} weights")
            for index, word in enumerate(words[2:]):
                yield _Weight((index // 2 + 1) * (-1) ** index, word, at, is_cachet=False)
        elif words[:3] == ["c", "p", "weight"] or words[0][0] == "w":
            rest = words[1:] if words[0] == "w" else words[3:]
            if len(rest) < 2 or rest[2:] not in ([], ["0"]) or not _LITERAL.fullmatch(rest[0]):
                raise error_at(path, text, at, "expected a literal and its weight")
            is_cachet = words[0] == "w" and len(rest) == 2 and int(rest[0]) > 0
            yield _Weight(int(rest[0]), rest[1], at, is_cachet)


def _log_of_word(word: str) -> float:
    """The log of a decimal or a fraction, even beyond float64's range."""
    parts = word.split("/", 1)
    logs = [precise_log(part) if NUMBER.fullmatch(part) else np.nan for part in parts]
    log = logs[0] - sum(logs[1:])
    if not log < np.inf:
        raise InputError(f"a weight must be a number that is not negative, not {word[:40]!r}")
    return log


def _cachet_logs(word: str) -> tuple[float, float]:
    """Cachet gives the probability that a variable is true, or -1 for the weights 1 and 1."""
    if NUMBER.fullmatch(word) and Decimal(word) == -1:
        return 0, 0
    if not (NUMBER.fullmatch(word) and 0 <= Decimal(word) <= 1):
        raise InputError(f"a variable's weight must be -1 or between 0 and 1, not {word[:40]!r}")
    return precise_log(str(1 - Decimal(word))), precise_log(word)
