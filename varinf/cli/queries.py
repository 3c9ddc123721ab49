"""The `exact` command."""

import csv
import io
import itertools
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from varinf import formats
from varinf._base.arrays import Floats
from varinf._base.errors import InputError
from varinf._base.memory import format_bytes
from varinf.cli.inputs import about, given, load
from varinf.cli.reports import IMPOSSIBLE, Report, exact_fields, facts, marginal_table
from varinf.elimination import Exact, exact as calibrated, exact_batch
from varinf.graphs.variables import Name
from varinf.lab.text import printable, table
from varinf.models.model import Model

_QUERIES = ("joint", "map", "entropy", "samples", "beliefs", "write_pr", "write_mar", "write_map")


def exact(options: Namespace) -> Report:
    model, settings = load(options), given(options, "order", "max_seconds")
    settings["progress"] = True
    if options.memory is not None:
        settings["memory"] = 1e9 * options.memory
    if options.rows:
        return _rows(options, model, settings)
    with about(options):
        truth = calibrated(model, **settings)
        answers = list(_answers(options, truth)) if truth.possible else []
    if options.write_pr:
        formats.write_pr(options.write_pr, truth.log_z)

    def text() -> str:
        head = [
            ("ln Z", f"{truth.log_z:.12g} (exact)"),
            ("width", truth.width),
            ("memory", format_bytes(truth.memory)),
        ]
        marginals = [marginal_table(truth.marginals)] if truth.possible else []
        return "\n\n".join([facts(head), *marginals, *(show() for _, show in answers)])

    fields = exact_fields(truth) | {key: value for own, _ in answers for key, value in own.items()}
    return Report(lambda: fields, text, None if truth.possible else IMPOSSIBLE)


def _answers(
    options: Namespace, truth: Exact
) -> Iterator[tuple[dict[str, Any], Callable[[], str]]]:
    """Each further query's fields, and its text."""
    model = truth.model
    if options.entropy:
        yield {"entropy": truth.entropy}, lambda: f"entropy  {truth.entropy:.12g}"
    if options.joint:
        joint = truth.joint(options.joint)
        yield (
            {"joint": {"scope": options.joint, "table": joint}},
            lambda: _joint(model, options.joint, joint),
        )
    if options.beliefs:
        cliques, edges = truth.clique_beliefs, truth.tree.edges
        tables = (_joint(model, *pair) for pair in zip(cliques.scopes, cliques, strict=True))
        fields = {"edges": edges, "clique_beliefs": cliques, "sepset_beliefs": truth.sepset_beliefs}
        yield fields, lambda: "\n\n".join([f"edges between cliques  {list(edges)}", *tables])
    if options.map or options.write_map:
        best = truth.most_probable()
        columns = {"variable": list(best.states), "most probable": list(best.states.values())}
        yield {"map": best}, lambda: f"{table(columns)}\nln P  {best.log_probability:.12g}"
        if options.write_map:
            formats.write_map(options.write_map, model, best.states)
    if options.samples is not None:
        drawn = zip(
            model.variables, truth.sample(options.samples, seed=options.seed).T, strict=True
        )
        samples = {name: np.array(model.states(name), object)[own].tolist() for name, own in drawn}
        yield {"samples": samples}, lambda: table(samples)
    if options.write_mar:
        formats.write_mar(options.write_mar, truth.marginals)


def _joint(model: Model, scope: Sequence[Name], joint: Floats) -> str:
    states = zip(*itertools.product(*map(model.states, scope)), strict=True)
    heading = f"P({', '.join(map(str, scope))})"
    return table(
        dict(zip(scope, states, strict=True)) | {heading: [f"{p:.6g}" for p in joint.flat]}
    )


def _rows(options: Namespace, model: Model, settings: dict[str, Any]) -> Report:
    for query in filter(vars(options).get, _QUERIES):
        raise InputError(f"--rows cannot be combined with --{query.replace('_', '-')}")
    rows = formats.read_rows(options.rows, model)
    with about(options):
        batch = exact_batch(model, rows, **settings)

    def text() -> str:
        # Headings start with P, so that a spreadsheet reads no name as a formula.
        states = [
            printable(f"P({name}={state})")
            for name in model.variables
            for state in model.states(name)
        ]
        writer = csv.writer(out := io.StringIO(), lineterminator="\n")
        writer.writerow(["row", "possible", "exact_log_z", *states])
        for row, (log_z, flat) in enumerate(
            zip(batch.log_z.tolist(), batch.marginals.flat, strict=True)
        ):
            possible = log_z > -np.inf
            writer.writerow(
                [row, possible, log_z, *(flat.tolist() if possible else [""] * len(flat))]
            )
        return out.getvalue().rstrip("\n")

    names = ("log_z", "kind", "possible", "marginals")
    return Report(lambda: {name: getattr(batch, name) for name in names}, text)
