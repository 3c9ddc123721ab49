"""Bayesian networks in the Bayesian Interchange Format."""

import graphlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Floats, log
from varinf._base.errors import InputError, TooLargeError
from varinf.formats.text import MAX_ENTRIES, NUMBER, TINY, error_at, precise_log
from varinf.models.model import Model

ROW_TOLERANCE = 0.01
"""A row whose sum is this close to 1 is rescaled; any other is refused."""
MAX_PARENTS = 31
"""With the child, these are as many axes as a model's table may have."""

_QUOTED = r'"[^"\n]*+"'
_COMMENT_OR_QUOTED = re.compile(rf"({_QUOTED})|(?<![^\s;{{}},()])(?://.*|/\*(?s:.*?)(?:\*/|\Z))")
_BLOCK = re.compile(
    rf'\s*+(network|variable|probability)\b((?:[^{{}}"]++|{_QUOTED})*+)'
    rf'\{{((?:[^{{}}"]++|{_QUOTED}|\{{(?:[^{{}}"]++|{_QUOTED})*+\}})*+)\}}[\s;]*+',
    re.IGNORECASE,
)
_STATEMENT = re.compile(rf'[^;\s](?:[^;"]++|{_QUOTED})*+')
_TYPE = re.compile(r"type\s+discrete\s*\[\s*(\d{1,18})\s*\]\s*\{(.*)\}\s*", re.I | re.S)
_ROW = re.compile(r"(?:\((.*)\)|(table|default)\b)([^()]*)", re.I | re.S)
_PROPERTY = re.compile(r"property\b", re.I)
_WORD = re.compile(r'"([^"\n]*)"|([^\s,|"]+)')


class _Block(NamedTuple):
    keyword: str
    head: str
    start: int
    body: tuple[int, int]


def parse_bif(path: Path, text: str) -> Model:
    """A network whose factors have the scope (parents..., child), with rows matched by label."""
    return _Parser(path, text).model()


def _words(text: str) -> list[str]:
    return [quoted or bare for quoted, bare in _WORD.findall(text)]


def _blank_comment(match: re.Match[str]) -> str:
    """Quoted text as it is; for a comment, its line ends alone, so that line numbers stay true."""
    return match[1] or " " + "\n" * match[0].count("\n")


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = _COMMENT_OR_QUOTED.sub(_blank_comment, text)
        self.states: dict[str, dict[str, int]] = {}
        self.entries = 0

    def error(self, position: int, cause: str) -> InputError:
        return error_at(self.path, self.text, position, cause)

    def model(self) -> Model:
        blocks = list(self.blocks())
        declared: dict[str, int] = {}  # Where each variable's block starts.
        for block in blocks:
            if block.keyword == "variable":
                declared[self.variable(block)] = block.start
        if not declared:
            raise self.error(0, "the file declares no variable")
        parents: dict[str, list[str]] = {}
        defined: dict[str, int] = {}  # Where each variable's probability block starts.
        factors = []
        for block in blocks:
            if block.keyword == "probability":
                child, *given = self.family(block)
                if child in parents:
                    raise self.error(block.start, f"{child} has a second probability block")
                parents[child] = given
                defined[child] = block.start
                factors.append(([*given, child], self.table(block, child, given)))
        for name, position in declared.items():
            if name not in parents:
                raise self.error(position, f"variable {name} has no probability block")
        try:
            graphlib.TopologicalSorter(parents).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise self.error(defined[cycle[0]], f"a cycle: {' -> '.join(cycle)}") from None
        return Model(self.states, factors)

    def blocks(self) -> Iterator[_Block]:
        position = len(self.text) - len(self.text.lstrip())
        while position < len(self.text):
            match = _BLOCK.match(self.text, position)
            if not match:
                found = self.text[position : position + 40].split("\n")[0]
                cause = "expected a network, variable or probability block with matching braces"
                raise self.error(position, f"{cause} and quotes, found {found!r}")
            yield _Block(
                keyword=match[1].lower(),
                head=match[2].strip(),
                start=match.start(1),
                body=match.span(3),
            )
            position = match.end()

    def statements(self, block: _Block) -> Iterator[re.Match[str]]:
        found = _STATEMENT.finditer(self.text, *block.body)
        return (statement for statement in found if not _PROPERTY.match(statement[0]))

    def variable(self, block: _Block) -> str:
        names = _words(block.head)
        types = [_TYPE.fullmatch(statement[0]) for statement in self.statements(block)]
        if len(names) != 1 or len(types) != 1 or types[0] is None:
            form = "variable NAME { type discrete [ N ] { STATES }; }"
            raise self.error(block.start, f"variable {block.head} is not of the form {form}")
        name = names[0]
        count = int(types[0][1])
        states = _words(types[0][2])
        if name in self.states:
            raise self.error(block.start, f"variable {name} is declared twice")
        if not len(set(states)) == len(states) == count > 0:
            cause = f"{name} declares {count} states and lists {len(set(states))} different ones"
            raise self.error(block.start, f"{cause} in {len(states)} words")
        self.states[name] = {state: index for index, state in enumerate(states)}
        return name

    def family(self, block: _Block) -> list[str]:
        names = _words(block.head[1:-1]) if block.head[:1] + block.head[-1:] == "()" else []
        if not names or len(set(names)) < len(names):
            cause = f"expected ( CHILD | PARENTS ) with no variable twice, found {block.head!r}"
            raise self.error(block.start, cause)
        for name in names:
            if name not in self.states:
                raise self.error(block.start, f"variable {name} is not declared")
        self.entries += math.prod(len(self.states[name]) for name in names)
        if self.entries > MAX_ENTRIES or len(names) > 1 + MAX_PARENTS:
            cause = f"the tables pass the limit of {MAX_ENTRIES} entries or {MAX_PARENTS} parents"
            raise TooLargeError(*self.error(block.start, cause).args)
        return names

    def table(self, block: _Block, child: str, parents: list[str]) -> Floats:
        """The log table, each row rescaled to sum to 1."""
        shape = [len(self.states[name]) for name in parents]
        width = len(self.states[child])
        height = math.prod(shape)
        words: list[str] = []  # The rows that are written, end to end.
        positions: list[int] = []  # Where each of them stands in the file.
        source = np.full(height, -1)  # For each row of the table, the written row that fills it.
        default = -1
        for statement in self.statements(block):
            at = statement.start()
            row = _ROW.fullmatch(statement[0])
            if not row:
                cause = "expected (STATES), table or default, then probabilities and a semicolon"
                raise self.error(at, f"{cause}; found {statement[0][:40]!r}")
            keyword = (row[2] or "").lower()
            given = row[3].replace(",", " ").split()
            count = height if keyword == "table" else 1
            if len(given) != count * width:
                cause = f"expected {count * width} probabilities for {child}, found {len(given)}"
                raise self.error(at, cause)
            if keyword == "default":
                repeated = default >= 0
                default = len(positions)
            elif keyword == "table":  # Here the child varies slowest.
                repeated = bool((source >= 0).any())
                source = len(positions) + np.arange(height)
                given = [word for index in range(height) for word in given[index::height]]
            else:
                index = self.row_index(at, _words(row[1]), parents)
                repeated = source[index] >= 0
                source[index] = len(positions)
            if repeated:
                raise self.error(at, f"this row of {child} is given twice")
            words += given
            positions += [at] * count
        source[source < 0] = default
        for index in np.flatnonzero(source < 0)[:1]:
            states = zip(parents, np.unravel_index(index, shape), strict=True)
            labels = ", ".join(f"{name}={list(self.states[name])[i]}" for name, i in states)
            raise self.error(block.start, f"{child} has no row for ({labels})")
        return self.log_rows(words, positions, child)[source].reshape(*shape, width)

    def row_index(self, position: int, labels: list[str], parents: list[str]) -> int:
        if len(labels) != len(parents):
            raise self.error(position, f"expected a state of each of ({', '.join(parents)})")
        index = 0
        for label, parent in zip(labels, parents, strict=True):
            states = self.states[parent]
            if label not in states:
                cause = f"variable {parent} has no state {label}; it has {', '.join(states)}"
                raise self.error(position, cause)
            index = index * len(states) + states[label]
        return index

    def log_rows(self, words: list[str], positions: list[int], child: str) -> Floats:
        width = len(self.states[child])
        distinct: dict[str, float] = {}
        for word in dict.fromkeys(words):
            value = float(word) if NUMBER.fullmatch(word) else math.nan
            if not 0 <= value < math.inf:
                cause = f"expected a probability, found {word[:40]!r}"
                raise self.error(positions[words.index(word) // width], cause)
            distinct[word] = math.log(value) if value > TINY else precise_log(word)
        logs = np.array([distinct[word] for word in words]).reshape(-1, width)
        with np.errstate(over="ignore"):
            sums = np.exp(logs).sum(1)
        for row in np.flatnonzero(~(np.abs(sums - 1) <= ROW_TOLERANCE + 1e-12))[:1]:
            cause = f"a row of {child} sums to {sums[row]:.6g}, more than 1% away from 1"
            raise self.error(positions[row], cause)
        return logs - log(sums)[:, None]
