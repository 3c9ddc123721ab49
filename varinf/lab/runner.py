"""An experiment, from its config to its folder of results."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from varinf._base.progress import progress_bar
from varinf.lab import tasks
from varinf.lab.config import Experiment, read_config
from varinf.lab.entries import Entry
from varinf.lab.results import Results, load
from varinf.lab.store import Store
from varinf.lab.tasks import Instance, Record
from varinf.lab.truth import Truth
from varinf.lab.workers import Task, workers


def run(
    config: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] = "results",
    *,
    scheduler: str | None = None,
    report: bool = True,
    progress: bool = False,
    **changes: Any,
) -> Results:
    """Run an experiment, or what is left of it, and write its table, traces and report.

    Args:
        config: a TOML file, the name of a shipped one, or a mapping with the same keys.
        out: where its folder goes, which is named after the config and a digest of its content.
        scheduler: the address of a Dask scheduler; by default, one local worker process.
        report: whether to draw the report.
        progress: show a bar on standard error.
        changes: values for top-level keys of the config, such as `seeds=3`.

    Returns:
        The results, as `load` would read them from the folder.

    Raises:
        InputError: before any work, naming the key at fault.
    """
    experiment = read_config(config, changes)
    instances = list(product(experiment.models, experiment.seeds))
    share = 1 / (experiment.size + len(instances))  # Of the progress bar, for a run or a reference.
    with workers(scheduler) as do_each, progress_bar(progress, experiment.name) as advance:
        store = Store.begin(Path(out), experiment)
        finished = store.finished()
        truths = store.truths()
        advance(share * (len(finished) + len(truths)))

        references = (
            (index, _job(experiment, tasks.reference, entry, seed, experiment.settings.reference))
            for index, (entry, seed) in enumerate(instances)
            if index not in truths
        )
        for index, truth in do_each(references):
            if isinstance(truth, Exception):
                truth = Truth(failure=tasks.failure(truth)["message"])
            store.save_truth(index, truth)
            truths[index] = truth
            advance(share)

        known = [Instance(*instance, truths[index]) for index, instance in enumerate(instances)]
        waiting = (
            (rows, job) for rows, job in _tasks(experiment, known) if not finished.issuperset(rows)
        )
        for rows, records in do_each(waiting):
            if isinstance(records, Exception):
                records = [tasks.failure(records)] * len(rows)
            for (index, first_columns), record in zip(rows.items(), records, strict=True):
                if index not in finished:
                    store.save_run(index, first_columns | record)
                    advance(share)
    results = load(store.folder)
    results.write_tables()
    if report:
        results.write_report()
    return results


def _job(
    experiment: Experiment, task: Callable[..., object], *arguments: object
) -> Callable[[], object]:
    """A call for a worker to make, with the experiment's own copy of the user's modules."""
    return partial(experiment.code.call, partial(task, *arguments))


def _tasks(experiment: Experiment, instances: list[Instance]) -> Iterator[Task]:
    """Each job, under a key that maps the numbers of its rows to their first columns.

    Runs that share a program are adjacent, so that it is compiled once.
    """
    settings = experiment.settings
    next_row = 0
    for functional, solver in product(experiment.functionals, experiment.solvers):
        for batch in _batches(instances, len(experiment.seeds), settings.batch):
            rows = [_first_columns(one, functional=functional, solver=solver) for one in batch]
            job = _job(experiment, tasks.solve, batch, functional, solver, settings)
            yield dict(enumerate(rows, next_row)), job
            next_row += len(rows)
    for entry, instance in product(experiment.bounds, instances):
        columns = _first_columns(instance, solver=entry)
        rows = [columns | {"functional": f"{side} bound"} for side in ("lower", "upper")]
        yield dict(enumerate(rows, next_row)), _job(experiment, tasks.bound, instance, entry)
        next_row += len(rows)


def _batches(instances: list[Instance], seeds: int, size: int) -> Iterator[list[Instance]]:
    """Each model's seeds, `size` at a time. Neither resuming nor a cluster changes the cuts."""
    for first in range(0, len(instances), seeds):
        of_one_model = instances[first : first + seeds]
        for start in range(0, seeds, size):
            yield of_one_model[start : start + size]


def _first_columns(instance: Instance, **entries: Entry) -> Record:
    """What a row holds before its run: what is run, and what is known of the model."""
    columns: Record = {"seed": instance.seed}
    for part, entry in ({"model": instance.entry} | entries).items():
        columns[part] = entry.label
        columns |= {f"{part}.{key}": value for key, value in entry.varied.items()}
    return columns | {
        "exact_log_z": instance.truth.log_z,
        "lower": instance.truth.lower,
        "upper": instance.truth.upper,
        "reference_error": instance.truth.failure,
    }
