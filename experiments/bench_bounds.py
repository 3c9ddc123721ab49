"""The gaps of `bounds` beside the peers' that the corpus records, at the same `max_cluster`.

A gap is the distance from the known ln Z. In ratios, one under 0.01 counts as 0.01. Each call has a
process of its own, so its time includes every import and compilation.
"""

import statistics
import sys

import varinf as vi
from experiments.harness import announce, corpus, fresh, header, load, row, timed

LEAST_GAP = 0.01


def interval(name: str, seconds: float) -> tuple[float, "vi.bounding.Bounds"]:
    cap = corpus()[name]["peer_bounds"]["max_cluster"]
    return timed(vi.bounds, load(name), max_cluster=cap, seconds=seconds)


def main() -> None:
    names = sys.argv[1:] or [name for name, entry in corpus().items() if "peer_bounds" in entry]
    announce("Gaps of the bounds, in nats")
    upper_columns = ("upper at 2 s", "upper at 20 s", "better peer", "ratio")
    header("model", "cap", *upper_columns, "lower at 20 s", "libDAI's mean field", "seconds")
    ratios = []
    for name in names:
        log_z, peers = corpus()[name]["log_z"], corpus()[name]["peer_bounds"]
        (_, early), (seconds, found) = (fresh(interval, name, limit) for limit in (2, 20))
        peer = min(value for key, value in peers.items() if key.endswith("upper")) - log_z
        ratios.append(max(found.upper - log_z, LEAST_GAP) / max(peer, LEAST_GAP))
        gaps = (early.upper - log_z, found.upper - log_z, peer, ratios[-1], log_z - found.lower)
        mean_field = log_z - peers.get("libdai_mean_field", log_z + 1)
        theirs = f"{mean_field:.2f}" if mean_field >= 0 else "none valid"
        row(name, peers["max_cluster"], *(f"{gap:.2f}" for gap in gaps), theirs, f"{seconds:.1f}")
    row("geometric mean", "", "", "", "", f"{statistics.geometric_mean(ratios):.2f}", "", "", "")


if __name__ == "__main__":
    main()
