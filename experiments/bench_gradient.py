"""`Gradient()` on the Bethe functional of the corpus's UAI and BIF models, beside damped BP.

python -m experiments.bench_gradient [NAME ...]
"""

import statistics
import sys

import varinf as vi
from experiments.harness import announce, corpus, header, load, row

GRADIENTS = 50_000
SWEEPS = 10_000


def main(*names: str) -> None:
    real = [name for name, entry in corpus().items() if entry["model"].startswith(("uai", "bif"))]
    announce("Gradient() beside damped messages")
    header("model", "sweeps", "gradients", "residual", "ln Z less that of the messages")
    ratios = []
    converged = 0
    for name in names or real:
        bethe = vi.Bethe(load(name))
        messages = vi.solve(bethe, vi.FixedPoint(), max_work=SWEEPS)
        direct = vi.solve(bethe, vi.Gradient(), max_work=GRADIENTS)
        converged += direct.converged
        both = messages.converged and direct.converged
        if both:
            ratios.append(max(direct.work, 1) / max(messages.work, 1))
        row(
            name,
            *(run.work if run.converged else run.status for run in (messages, direct)),
            f"{direct.residual:.0e}",
            f"{direct.log_z - messages.log_z:+.1e}" if both else "-",
        )
    print(f"\n{converged} of {len(names or real)} converge within {GRADIENTS:,} gradients")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"{mean:.1f} gradients for each sweep, on the {len(ratios)} where both converge")


if __name__ == "__main__":
    main(*sys.argv[1:])
