"""Exact inference for many rows of evidence at once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from varinf._base.arrays import Bools, Floats, Ints, ranges
from varinf._base.errors import InputError
from varinf._base.memory import require
from varinf._base.progress import progress_bar
from varinf.elimination.engine import Limits
from varinf.elimination.problem import Problem
from varinf.elimination.queries import MAX_SECONDS
from varinf.graphs.scopes import Scopes
from varinf.graphs.trees import OrderChoice
from varinf.graphs.variables import Variables
from varinf.models.model import Model
from varinf.models.results import Kind, Marginals


@dataclass(frozen=True, eq=False)
class Batch:
    """`log_z[row]` and `marginals[name][row, state]`. An impossible row has -inf and zeros."""

    log_z: Floats
    marginals: Marginals

    kind = Kind.EXACT

    @property
    def possible(self) -> Bools:
        """Which rows have Z > 0."""
        return self.log_z > -np.inf


def exact_batch(
    model: Model,
    rows: Any,
    order: OrderChoice = "search",
    *,
    memory: float | None = None,
    max_seconds: float = MAX_SECONDS,
    progress: bool = False,
) -> Batch:
    """ln Z and all marginals given each row of evidence, on top of the model's own, by one plan.

    `rows` is a list of maps from name to state; a map from name to a column of states, such as a
    data frame; or an integer array `[row, variable]` of state indices. A missing value is an absent
    key, None or NaN; in an integer array, -1. The other arguments are those of `exact`, and
    `max_seconds` is for one row.

    >>> from varinf.examples import asia
    >>> exact_batch(asia(), [{"smoke": "yes"}, {"tub": "yes", "either": "no"}]).log_z.round(4)
    array([-0.6931,    -inf])
    """
    variables, limits = model.structure.variables, Limits(memory, max_seconds)
    observed = _states(variables, rows)
    count, full = len(observed), variables.cardinalities
    require(8 * count * full.sum(), f"the marginals of {count} rows")
    problem = Problem.of(model, order, limits)
    network, tables = problem.network, problem.network.tables(model.host_flat())
    # Each variable gets a table of its own for the rows' evidence; its belief is the marginal.
    singles = Scopes.singles(np.arange(len(full))).within(network.counts > 1)
    engine = problem.engine.batched(max(count, 1), limits, singles + Scopes.of([()]))
    owners, states = np.repeat(np.arange(len(full)), network.counts), ranges(0, full)[network.kept]
    log_z, marginals = np.zeros(count), np.zeros((full.sum(), count))
    with progress_bar(progress, "exact inference") as tick:
        for start in range(0, count, engine.rows):
            part = slice(start, start + engine.rows)
            given = observed[part].T[owners]
            done, evidence = given.shape[1], np.zeros((len(owners) + 1, engine.rows))
            evidence[:-1, :done][(given >= 0) & (given != states[:, None])] = -np.inf
            totals, beliefs = engine.calibrate(np.concatenate([tables, evidence.ravel()]), limits)
            log_z[part], marginals[network.kept, part] = totals[:done], beliefs[:-1, :done]
            tick(done / count)
    return Batch(log_z, Marginals(model.structure, marginals.T))


def _states(variables: Variables, rows: Any) -> Ints:
    """The rows as state indices `[row, variable]`, with -1 for a missing value."""
    if hasattr(rows, "ndim") and not hasattr(rows, "items"):
        rows = np.asarray(rows)
        if rows.dtype.kind not in "iu" or rows.shape[1:] != (len(variables),):
            raise InputError(f"an array of rows must hold integers [row, {len(variables)}]")
        for row, variable in np.argwhere((rows < -1) | (rows >= variables.cardinalities))[:1]:
            name, state = variables.names[variable], rows[row, variable]
            raise InputError(f"row {row}: variable {name} has no state {state}")
        return rows  # type: ignore[no-any-return]
    if hasattr(rows, "items"):
        columns: Mapping[Any, list[Any]] = {name: list(column) for name, column in rows.items()}
        lengths = {len(column) for column in columns.values()} or {0}
    else:
        lengths = {len(rows := list(rows))}
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name) for row in rows] for name in names}
    if len(lengths) > 1:
        raise InputError(f"the columns differ in length: {sorted(lengths)}")
    observed = np.full((lengths.pop(), len(variables)), -1, np.int32, order="F")
    for variable, column in zip(variables.indices(columns), columns.values(), strict=True):
        observed[:, variable] = list(_column(variables, variable, column))
    return observed


def _column(variables: Variables, variable: int, column: list[Any]) -> Iterable[int]:
    known = {}
    for value in dict.fromkeys(column):
        # A data frame marks a missing value by NaN or NA; NaN turns its integers into floats.
        if value is None or str(value == value) != "True":
            continue
        whole = isinstance(value, float | np.floating) and value.is_integer()
        try:
            known[value] = variables.state(variable, int(value) if whole else value)
        except InputError as error:
            raise InputError(f"row {column.index(value)}: {error}") from None
    return (known.get(value, -1) for value in column)
