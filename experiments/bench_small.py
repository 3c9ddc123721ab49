"""Small models, each met for the first time: the whole wait, from a read model to its marginals.

libDAI is not packaged, so its times are recorded ones, from another two-core machine. They are for
sequential BP to 1e-9, set-up included.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import varinf as vi
from experiments.harness import announce, corpus, forget, header, load, path_of, row, timed
from varinf.operator.padding import LARGEST_PADDED

LIBDAI_MILLISECONDS = {
    "alarm": 0.8,
    "hepar2": 1.7,
    "water": 4.8,
    "andes": 4.2,
    "Alchemy_11": 11.6,
    "CSP_12": 4.4,
    "DBN_11": 6.1,
    "ObjectDetection_32": 11.5,
    "Pedigree_11": 85,
    "Promedus_24": 7.9,
    "Promedus_26": 83,
    "Segmentation_11": 25,
    "pdb1etl": 0.17,
    "pedigree1": 9.7,
    "BN_0": 1.6,
    "glass_c1_0": 4.7,
}
OTHERS = (
    "child",
    "sachs",
    "munin1",
    "CSP_13",
    "DBN_13",
    "ObjectDetection_74",
    "Promedus_11",
    "Promedus_30",
    "Segmentation_14",
    "pdb2fdn",
    "relational_3",
    "glass_c1_3",
)
"""Models that played no part in choosing the default's first stage."""
REPEATS = 5
ROWS = 1000


def answer(model: vi.Model) -> vi.Solution:
    run = vi.solve(vi.Bethe(model))
    assert run.marginals.flat.shape
    return run


def first_and_warm(name: str) -> tuple[float, float, vi.Solution]:
    """Milliseconds with the programs loaded: for a model just read, and for the same one again."""
    answer(load(name))
    firsts = []
    warms = []
    for _ in range(REPEATS):
        model = load(name)
        forget(programs=False)
        firsts.append(timed(answer, model)[0])
        seconds, run = timed(answer, model)
        warms.append(seconds)
    return 1e3 * statistics.median(firsts), 1e3 * statistics.median(warms), run


def beside_libdai() -> None:
    header("model", "status", "sweeps", "first, ms", "warm, ms", "libDAI, ms")
    figures = []
    for name, theirs in LIBDAI_MILLISECONDS.items():
        first, warm, run = first_and_warm(name)
        figures.append((first, warm, theirs))
        status = run.status + (", collapsed" if run.collapsed else "")
        row(name, status, run.work, f"{first:.1f}", f"{warm:.1f}", theirs)
    means = map(statistics.geometric_mean, zip(*figures, strict=True))
    row("geometric mean", "", "", *(f"{mean:.1f}" for mean in means))
    firsts, warms, runs = zip(*map(first_and_warm, OTHERS), strict=True)
    means = (f"{statistics.geometric_mean(own):.1f}" for own in (firsts, warms))
    converged = sum(run.converged for run in runs)
    row(f"{len(OTHERS)} others, geometric mean", f"{converged} converged", "", *means, "")


def programs_for_the_corpus() -> None:
    compiled = []

    def listen(event: str, duration: float, **details: object) -> None:
        if event.endswith("backend_compile_duration"):
            compiled.append(details)

    functionals = [vi.Bethe(load(name)) for name in corpus()]
    small = [f for f in functionals if f.operator.clusters.size < LARGEST_PADDED]
    forget()
    jax.monitoring.register_event_duration_secs_listener(listen)
    for functional in small:
        vi.solve(functional, vi.FixedPoint(), max_steps=200)
    row(f"programs for the {len(small)} models under 100,000 entries, 200 sweeps", len(compiled))


def processes() -> None:
    """After one earlier use on another model."""

    def seconds(*arguments: object, repeats: int = REPEATS) -> float:
        line = [sys.executable, *map(str, arguments)]
        options = {"env": environment, "check": True, "capture_output": True}
        return statistics.median(timed(subprocess.run, line, **options)[0] for _ in range(repeats))

    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"VARINF_CACHE_DIR": str(Path(folder, "programs"))}
        row('`python -c "import jax"`', f"{seconds('-c', 'import jax'):.2f} s")
        for command in ("solve", "compare"):
            empty = seconds("-m", "varinf", command, path_of("child"), repeats=1)
            later = seconds("-m", "varinf", command, path_of("alarm"), repeats=1)
            usual = seconds("-m", "varinf", command, path_of("alarm"))
            row(f"`varinf {command} child.bif`, with an empty cache", f"{empty:.2f} s")
            row(f"then `varinf {command} alarm.bif`", f"{later:.2f} s; again, {usual:.2f} s")


def rows_on_alarm() -> None:
    """Samples, each with a random third of its variables observed."""
    model = vi.read(path_of("alarm"))
    rows = vi.exact(model).sample(ROWS, seed=0)
    rows = np.where(np.random.default_rng(0).random(rows.shape) < 1 / 3, rows, -1)
    first, found = timed(vi.solve_rows, vi.Bethe(model), rows)
    warm = timed(vi.solve_rows, vi.Bethe(model), rows)[0]
    figure = f"{first:.2f} s; warm, {warm:.2f} s; {found.converged.sum()} converged"
    row(f"{ROWS:,} rows on alarm by `solve_rows`", figure)

    def one_by_one() -> None:
        for states in rows:
            pairs = zip(model.variables, states, strict=True)
            answer(model.observe({v: model.states(v)[s] for v, s in pairs if s >= 0}))

    forget()
    row("the same by a loop over `solve`, compilation included", f"{timed(one_by_one)[0]:.1f} s")


def main() -> None:
    corpus()
    announce("Small models: Bethe with the default solver")
    beside_libdai()
    print()
    header("job", "figure")
    programs_for_the_corpus()
    processes()
    rows_on_alarm()


if __name__ == "__main__":
    main()
