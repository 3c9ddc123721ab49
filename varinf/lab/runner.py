"""An experiment, from its config to its folder of results."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

from varinf._base.progress import progress_bar
from varinf.lab import tasks
from varinf.lab.comparison import Truth
from varinf.lab.config import Experiment, read_config
from varinf.lab.entries import Entry
from varinf.lab.results import Results, load
from varinf.lab.store import Store
from varinf.lab.tasks import Instance, Record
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

    Raises:
        InputError: before any work, naming the key at fault.
    """
    experiment = read_config(config, changes)
    with workers(scheduler) as each, progress_bar(progress, experiment.name) as tick:
        store = Store.begin(Path(out), experiment)
        instances = list(product(experiment.models, experiment.seeds))
        done, truths = store.finished(), store.truths()
        tick(len(done) / (share := experiment.size + len(instances)) + len(truths) / share)
        missing = (
            (index, partial(tasks.reference, *instance, experiment.settings.reference))
            for index, instance in enumerate(instances)
            if index not in truths
        )
        for index, truth in each(missing):
            if isinstance(truth, Exception):
                truth = Truth(failure=tasks.failure(truth)["message"])
            truths[index] = store.save_truth(index, truth)
            tick(1 / share)
        known = [Instance(*instance, truths[index]) for index, instance in enumerate(instances)]
        waiting = (task for task in _tasks(experiment, known) if not done.issuperset(task[0]))
        for heads, records in each(waiting):
            if isinstance(records, Exception):
                records = [tasks.failure(records)] * len(heads)
            for (index, head), record in zip(heads.items(), records, strict=True):
                if index not in done:
                    store.save_run(index, head | record)
                    tick(1 / share)
    results = load(store.folder)
    results.write_tables()
    if report:
        results.write_report()
    return results


def _tasks(experiment: Experiment, instances: list[Instance]) -> Iterator[Task]:
    """Each task, keyed by the numbers and first columns of its rows.

    Runs that share a program are adjacent, so that it is compiled once. Batches are cut by the
    config alone, so that neither resuming nor a cluster changes them.
    """
    settings, count, seeds = experiment.settings, 0, len(experiment.seeds)
    for what, how in product(experiment.functionals, experiment.solvers):
        for first, start in product(
            range(0, len(instances), seeds), range(0, seeds, settings.batch)
        ):
            batch = instances[first + start : first + min(start + settings.batch, seeds)]
            heads = (_head(instance, functional=what, solver=how) for instance in batch)
            yield dict(enumerate(heads, count)), partial(tasks.solve, batch, what, how, settings)
            count += len(batch)
    for entry, instance in product(experiment.bounds, instances):
        head = _head(instance, solver=entry)
        sides = (head | {"functional": f"{side} bound"} for side in ("lower", "upper"))
        yield dict(enumerate(sides, count)), partial(tasks.bound, instance, entry)
        count += 2


def _head(instance: Instance, **entries: Entry) -> Record:
    truth, head = instance.truth, dict[str, Any](seed=instance.seed)
    for column, entry in ({"model": instance.entry} | entries).items():
        head[column] = entry.label
        head |= {f"{column}.{key}": value for key, value in entry.varied.items()}
    return head | {
        "exact_log_z": truth.log_z,
        "lower": truth.lower,
        "upper": truth.upper,
        "reference_error": truth.failure,
    }
