"""The default solver on the Bethe functional: spin glasses, then the rest of the corpus."""

import statistics

import jax

import varinf as vi
from experiments.harness import announce, corpus, header, load, row, timed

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


def the_rest(names: list[str]) -> None:
    """First calls, compilation included. Only the models on which messages stall are listed."""
    header("model", "status", "residual", "solvers", "seconds")
    arrived = 0
    for name in names:
        model = load(name)
        jax.clear_caches()
        seconds, run = timed(lambda model=model: vi.solve(vi.Bethe(model)))
        arrived += run.converged and seconds <= LIMIT
        if run.solver != "fixed-point" or not run.converged:
            row(name, run.status, f"{run.residual:.0e}", run.solver, f"{seconds:.1f}")
    print(f"\n{arrived} of {len(names)} converge within {LIMIT:g} s")


def main() -> None:
    index = corpus()
    announce("The default solver")
    glasses([name for name, entry in index.items() if entry["family"] == "glass"])
    print()
    the_rest([name for name, entry in index.items() if entry["model"].startswith(("uai", "bif"))])


if __name__ == "__main__":
    main()
