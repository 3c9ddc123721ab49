"""What the first `solve` of the Bethe functional costs on each corpus model, beyond a later one."""

import statistics

import jax

import varinf as vi
from experiments.harness import announce, corpus, forget, header, load, row, timed

SWEEPS = 100


def main() -> None:
    names = list(corpus())
    announce("Seconds to lay out, trace and compile Bethe with FixedPoint")
    solver, results = vi.FixedPoint(), {}

    def run(model: vi.Model) -> vi.Solution:
        return vi.solve(vi.Bethe(model), solver, tol=0, max_steps=SWEEPS)

    run(vi.examples.asia())  # Starts the backend.
    for name in names:
        model = load(name)
        forget()
        first = timed(run, model)[0]
        later, solution = timed(run, jax.tree.map(lambda table: 0.9 * table, model))
        results[name] = (first - later, later, 1000 * solution.seconds / SWEEPS)
    header("model", "compilation", f"{SWEEPS} sweeps on new values", "ms a sweep")
    slowest = sorted(results, key=results.__getitem__, reverse=True)[:3]
    named = [
        "munin",
        "linkage_11",
        "linkage_24",
        "Promedus_11",
        "Pedigree_11",
        "ObjectDetection_13",
    ]
    for name in dict.fromkeys(slowest + [name for name in named if name in results]):
        row(name, *(f"{figure:.3g}" for figure in results[name]))
    row(
        f"median of {len(names)}",
        f"{statistics.median(r[0] for r in results.values()):.3g}",
        "",
        "",
    )


if __name__ == "__main__":
    main()
