"""The `compare` command."""

from __future__ import annotations

import math
from argparse import Namespace
from typing import Any

import numpy as np

import varinf as vi
from varinf._base.errors import InputError, TooLargeError
from varinf.cli.commands import named_functional, widely_shared
from varinf.cli.inputs import given, load
from varinf.cli.reports import IMPOSSIBLE, Report, bounds_fields, exact_fields, solution_fields
from varinf.elimination import Exact
from varinf.lab.catalog import COMPARED_SOLVERS, SOLVERS
from varinf.lab.text import printable
from varinf.models.model import Model

# What `compare` spends unless told otherwise, so that it answers within about a minute.
_EXACT_SECONDS = 20.0
_SMALL_TREE_ENTRIES = 4000
_ENTRIES_TIMES_STEPS = 4e8
_FEWEST_STEPS = 200
_STEPS_OF_THE_DEFAULT = 10_000
# Beside an exact answer the bounds are only a check, and get little effort.
_CHECK_SECONDS = 2
_CHECK_MAX_CLUSTER = 10
_LEAST_PAIRS = 2**12  # Half of what `solve` pads to, since Adam takes thousands of steps.
_PLOT_EVERY = 5  # Steps between residuals, for a smooth curve.


def compare(options: Namespace) -> Report:
    if options.plot:
        from varinf.lab.canvas import check_figure_path  # Matplotlib takes a second to import.

        check_figure_path(options.plot)
    model = load(options)
    notes = []
    try:
        truth = vi.exact(model, max_seconds=_EXACT_SECONDS, progress=True)
    except TooLargeError as error:
        truth = None
        notes.append(str(error).split(";")[0])
    interval = _interval(model, truth, options)

    runs = {}
    names = []
    for functional_name in dict.fromkeys(options.functional or _default_functionals(model, truth)):
        functional = named_functional(functional_name, model, options)
        for solver_name in dict.fromkeys(options.solver or COMPARED_SOLVERS):
            name = f"{functional_name}, {solver_name}"
            solver = SOLVERS[solver_name]()
            if solver is not None:
                try:
                    solver.prepare(functional)
                except InputError as error:
                    notes.append(f"{name} is left out: {error}")
                    continue
            with widely_shared(_LEAST_PAIRS):
                runs[name] = vi.solve(functional, solver, **_settings(functional, solver, options))
            names.append({"functional": functional_name, "solver": solver_name})
    comparison = vi.compare(runs, truth, interval)
    if options.plot:
        comparison.plot(options.plot)

    def fields() -> dict[str, Any]:
        return {
            "exact": None if truth is None else exact_fields(truth),
            "bounds": bounds_fields(interval),
            "runs": [
                row._asdict() | solution_fields(run, beliefs=False) | run_names
                for row, run, run_names in zip(comparison.rows, runs.values(), names, strict=True)
            ],
            "notes": notes,
        }

    possible = interval.possible and (truth is None or truth.possible)
    title = f"{printable(options.model or 'example: a 5x5 spin glass')}: {model}"
    return Report(
        fields,
        lambda: "\n".join([title, *notes, "", str(comparison)]),
        None if possible else IMPOSSIBLE,
    )


def _interval(model: Model, truth: Exact | None, options: Namespace) -> vi.bounding.Bounds:
    effort: dict[str, Any] = {}
    if truth is not None:
        # Clusters smaller than the exact answer's cliques make the check an independent one.
        effort["max_cluster"] = min(max(truth.width, 2), _CHECK_MAX_CLUSTER)
        effort["seconds"] = _CHECK_SECONDS
    effort |= given(options, "max_cluster", "seconds")
    interval = vi.bounds(model, progress=True, **effort)
    if interval.interrupted:
        raise KeyboardInterrupt
    return interval


def _default_functionals(model: Model, truth: Exact | None) -> list[str]:
    if truth is not None and _tree_entries(model) <= _SMALL_TREE_ENTRIES:
        return ["clique-tree", "bethe"]
    return ["bethe"]


def _tree_entries(model: Model) -> float:
    """The size of the clique tree, which unlike the exact engine keeps impossible states."""
    structure = model.structure
    try:
        cliques, _ = vi.clique_tree(model, "min-fill").scopes(structure)
    except TooLargeError:
        return math.inf
    return float(np.exp2(cliques.log2_sizes(structure.cardinalities)).sum())


def _settings(
    functional: vi.functionals.Functional, solver: vi.solvers.Solver | None, options: Namespace
) -> dict[str, Any]:
    """The keywords of `solve`. Unless a budget is given, a larger model gets fewer steps."""
    budget = given(options, "max_steps", "max_work")
    if options.run_seconds is not None:
        budget["seconds"] = options.run_seconds
    if not budget:
        operator = functional.operator
        entries = operator.without_groups.clusters.size + operator.links.size + 1
        most_steps = _STEPS_OF_THE_DEFAULT if solver is None else solver.default_steps
        budget["max_steps"] = int(
            np.clip(_ENTRIES_TIMES_STEPS / entries, _FEWEST_STEPS, most_steps)
        )
    settings: dict[str, Any] = {"trace": bool(options.plot), "progress": True}
    if options.plot and solver is not None:
        settings["check_every"] = min(solver.check_every, _PLOT_EVERY)
    return settings | budget | given(options, "tol")
