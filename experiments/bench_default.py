"""The default solver on the Bethe functional: spin glasses, the corpus, and harder models."""

import json
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import varinf as vi
from experiments.harness import announce, corpus, forget, header, load, row, timed

LIMIT = 30.0


def glasses(names: list[str]) -> None:
    """Warm, beside the figures that the corpus records for libDAI's double loop."""
    functionals = [vi.Bethe(load(name)) for name in names]
    vi.solve(functionals[-1])
    seconds, runs = timed(lambda: [vi.solve(functional) for functional in functionals])
    libdai = [corpus()[name]["libdai"] for name in names]
    gains = [run.log_z - theirs["bethe"] for run, theirs in zip(runs, libdai, strict=True)]
    header("glasses", "converged", "seconds", "libDAI's seconds", "mean gain in F", "least gain")
    total = sum(theirs["double_loop_seconds"] for theirs in libdai)
    converged = sum(run.converged for run in runs)
    row(
        len(names),
        converged,
        f"{seconds:.2f}",
        f"{total:.2f}",
        f"{statistics.mean(gains):+.3f}",
        f"{min(gains):+.1e}",
    )


def first_calls(models: dict[str, Callable[[], vi.Model]]) -> None:
    """Compilation included. Only the models that take more than messages are listed."""
    header("model", "status", "ln Z", "residual", "solvers", "seconds")
    arrived = 0
    for name, make in models.items():
        model = make()
        forget()
        seconds, run = timed(lambda model=model: vi.solve(vi.Bethe(model)))
        arrived += run.converged and seconds <= LIMIT
        if run.solver != "fixed-point" or not run.converged:
            figures = (f"{run.log_z:.3f}", f"{run.residual:.0e}")
            row(name, run.status, *figures, run.solver, f"{seconds:.1f}")
    print(f"\n{arrived} of {len(models)} converge within {LIMIT:g} s\n")


def hard_models() -> dict[str, Callable[[], vi.Model]]:
    """A large glass, and the models of the corpus's `hard` folder, if it has one."""
    models = {"glass, 100x100": partial(vi.examples.spin_glass, 100, 6)}
    folder = Path(os.environ["VARINF_CORPUS"], "hard")
    if folder.is_dir():
        for name, entry in json.loads((folder / "index.json").read_text()).items():
            models[name] = partial(vi.read, folder / entry["model"], folder / entry["evidence"])
    return models


def main() -> None:
    index = corpus()
    announce("The default solver")
    glasses([name for name, entry in index.items() if entry["family"] == "glass"])
    print()
    real = [name for name, entry in index.items() if entry["model"].startswith(("uai", "bif"))]
    first_calls({name: partial(load, name) for name in real})
    first_calls(hard_models())


if __name__ == "__main__":
    main()
