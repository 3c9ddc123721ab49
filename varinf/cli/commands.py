"""What each command does, other than `exact`."""

import math
import os
from argparse import Namespace
from typing import Any

import numpy as np

import varinf as vi
from varinf._base.errors import InputError, TooLargeError
from varinf._base.memory import allowance, format_bytes
from varinf.cli.inputs import about, given, load
from varinf.cli.reports import (
    IMPOSSIBLE,
    Report,
    bounds_fields,
    exact_fields,
    facts,
    marginal_table,
    solution_fields,
)
from varinf.elimination import exact_cost
from varinf.graphs.orders import MAX_WIDTH
from varinf.lab.catalog import FUNCTIONALS, SOLVERS
from varinf.lab.text import printable
from varinf.models.model import Model

# What `compare` spends unless told otherwise, so that it answers within about a minute.
_EXACT_SECONDS = 20.0
_SMALL_TREE_ENTRIES = 4000
_ENTRY_STEPS = 4e8


def info(options: Namespace) -> Report:
    model = load(options)
    structure, cost, allowed = model.structure, exact_cost(model), allowance()
    values = model.host_flat()
    fields = {
        "variables": len(structure.variables),
        "observed": len(model.evidence),
        "factors": len(structure.scopes),
        "most_states": structure.variables.cardinalities.max(initial=0),
        "largest_scope": structure.scopes.arities.max(initial=0),
        "entries": len(values),
        "zeros": np.count_nonzero(values == -np.inf),
    }
    measured = cost.width < MAX_WIDTH
    lines = [(label.replace("_", " "), value) for label, value in fields.items()] + [
        ("width", cost.width if measured else f"{MAX_WIDTH} or more"),
        (
            "clique entries",
            f"2^{math.log2(max(cost.clique_entries, 1)):.1f}" if measured else "beyond count",
        ),
        ("exact needs", format_bytes(cost.memory) if measured else "more than any machine has"),
        ("exact may take", format_bytes(allowed)),
    ]
    return Report(
        lambda: fields | cost._asdict() | {"memory_allowed": allowed}, lambda: facts(lines)
    )


def convert(options: Namespace) -> Report:
    vi.write(load(options), options.target)
    return Report(lambda: {"written": options.target}, lambda: f"wrote {printable(options.target)}")


def solve(options: Namespace) -> Report:
    model, solver = load(options), SOLVERS[options.solver]()
    if settings := given(options, "damping", "schedule", "anderson"):
        if options.solver != "fixed-point":
            raise InputError(f"--{next(iter(settings))} needs --solver fixed-point")
        solver = vi.FixedPoint(**settings)
    with about(options):
        functional = _functional(options.functional, model, options)
    run = vi.solve(functional, solver, progress=True, **given(options, "tol", "max_steps"))
    names = {"functional": options.functional, "solver": options.solver}
    impossible = run.status == "impossible"

    def text() -> str:
        head = facts(
            [
                *names.items(),
                ("status", run.status),
                ("ln Z", f"{run.log_z:.12g} ({run.kind})"),
                ("residual", f"{run.residual:.1e}"),
                ("work", f"{run.work} {run.unit} in {run.seconds:.3f} s"),
            ]
        )
        return head if impossible else f"{head}\n\n{marginal_table(run.marginals)}"

    failure = f"not converged: {run.status} after {run.steps} steps, residual {run.residual:.1e}"
    return Report(
        lambda: names | solution_fields(run, beliefs=True),
        text,
        None if run.converged else IMPOSSIBLE if impossible else failure,
    )


def bounds(options: Namespace) -> Report:
    model, effort = load(options), given(options, "max_cluster", "seconds")
    with about(options):
        found = vi.bounds(model, marginals=options.marginal, progress=True, **effort)
    lines = [
        ("lower", f"{found.lower:.12g} ({found.lower_method})"),
        ("upper", f"{found.upper:.12g} ({found.upper_method})"),
        ("seconds", f"{found.seconds:.2f}" + " (interrupted)" * found.interrupted),
    ]
    for name, ends in found.marginals.items():
        for state, least, most in zip(model.states(name), *ends, strict=True):
            lines.append((printable(f"P({name}={state})"), f"{least:.12g} to {most:.12g}"))
    return Report(
        lambda: bounds_fields(found), lambda: facts(lines), None if found.possible else IMPOSSIBLE
    )


def compare(options: Namespace) -> Report:
    if options.plot:
        from varinf.lab.canvas import check_figure_path

        check_figure_path(options.plot)
    model, truth, notes = load(options), None, []
    try:
        truth = vi.exact(model, max_seconds=_EXACT_SECONDS, progress=True)
    except TooLargeError as error:
        notes.append(str(error).split(";")[0])
    # Beside an exact answer the bounds are an independent check, so they stay narrower than it.
    effort: dict[str, Any] = (
        {} if truth is None else {"max_cluster": min(max(truth.width, 2), 10), "seconds": 2}
    )
    interval = vi.bounds(model, progress=True, **effort | given(options, "max_cluster", "seconds"))
    if interval.interrupted:
        raise KeyboardInterrupt

    small = truth is not None and _tree_entries(model) <= _SMALL_TREE_ENTRIES
    runs, names = {}, []
    for what in dict.fromkeys(options.functional or ["clique-tree"] * small + ["bethe"]):
        with about(options):
            functional = _functional(what, model, options)
        entries = functional.operator.clusters.size + functional.operator.links.size + 1
        for how in dict.fromkeys(options.solver or ["fixed-point", "adam"]):
            solver, name = SOLVERS[how](), f"{what}, {how}"
            if solver is not None:
                try:
                    solver.prepare(functional)
                except InputError as error:
                    notes.append(f"{name} is left out: {error}")
                    continue
            most = 10_000 if solver is None else solver.default_steps
            settings = {"max_steps": int(np.clip(_ENTRY_STEPS / entries, 200, most))}
            settings |= (
                {"check_every": min(solver.check_every, 5)} if options.plot and solver else {}
            )
            settings |= given(options, "tol", "max_steps")
            runs[name] = vi.solve(
                functional, solver, trace=bool(options.plot), progress=True, **settings
            )
            names.append({"functional": what, "solver": how})
    comparison = vi.compare(runs, truth, interval)
    if options.plot:
        comparison.plot(options.plot)

    def fields() -> dict[str, Any]:
        rows = zip(comparison.rows, runs.values(), names, strict=True)
        return {
            "exact": None if truth is None else exact_fields(truth),
            "bounds": bounds_fields(interval),
            "runs": [row._asdict() | solution_fields(run, False) | own for row, run, own in rows],
            "notes": notes,
        }

    possible = interval.possible and (truth is None or truth.possible)
    title = f"{printable(options.model or 'example: a 5x5 spin glass')}: {model}"
    return Report(
        fields,
        lambda: "\n".join([title, *notes, "", str(comparison)]),
        None if possible else IMPOSSIBLE,
    )


def run(options: Namespace) -> Report:
    changes = given(options, "seeds")
    if options.models:
        if max(map(len, options.models)) > 2:
            raise InputError("--model takes a model and at most one evidence file; repeat it")
        changes["models"] = [
            dict(
                zip(("file", "evidence"), map(os.path.abspath, own), strict=False),
                label=" ".join(own),
            )
            for own in options.models
        ]
    results = vi.lab.run(
        options.config, options.out, scheduler=options.scheduler, progress=True, **changes
    )
    folder = str(results.folder)
    return Report(
        lambda: {
            "folder": folder,
            "summary": results.summary().to_dict("records"),
        },
        lambda: f"{results}\n\nreport.html, table.csv and traces.csv are in {printable(folder)}",
        None if results.table["log_z"].notna().any() else "every run failed; the report says why",
    )


def _functional(name: str, model: Model, options: Namespace) -> Any:
    return FUNCTIONALS[name](model, *[options.region_size] * (name in ("kikuchi", "join-graph")))


def _tree_entries(model: Model) -> float:
    """The size of the clique tree, which unlike the exact engine keeps impossible states."""
    structure = model.structure
    try:
        cliques, _ = vi.clique_tree(model, "min-fill").scopes(structure)
    except TooLargeError:
        return math.inf
    return float(np.exp2(cliques.log2_sizes(structure.cardinalities)).sum())
