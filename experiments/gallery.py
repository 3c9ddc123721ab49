"""Run every shipped experiment, and save the figures that the docs show.

python -m experiments.gallery FOLDER
"""

import sys
from pathlib import Path

import varinf as vi
from experiments import landscape, learning
from experiments.harness import timed
from varinf.cli import main as command

SHOWN = {
    "optimisers": ["convergence"],
    "ascent-descent": ["convergence"],
    "schedules": ["against-model-coupling"],
    "phase-transition": ["against-model-coupling"],
    "clusters": ["cost", "against-solver-max_cluster"],
    "many-seeds": [],
}


def main(folder: str, *names: str) -> None:
    for name in names or [*SHOWN, "landscape", "learning", "drawings"]:
        path = Path(folder, f"{name}.png")
        if name in SHOWN:
            seconds, results = timed(vi.lab.run, name, "build/results", progress=True)
            print(results)
            for index, key in enumerate(SHOWN[name]):
                results.figures()[key].save(path.with_stem(name + "-bounds" * index))
        elif name == "drawings":
            vi.lab.draw(vi.clique_tree(vi.examples.student())).save(path.with_stem("tree"))
            seconds, _ = timed(
                command,
                [
                    "compare",
                    "--max-cluster=2",
                    "--seconds=0.5",
                    "--plot",
                    str(path.with_stem("compare")),
                ],
            )
        else:
            seconds, _ = timed({"landscape": landscape, "learning": learning}[name].main, str(path))
        print(f"{name}: {seconds:.0f} s\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
