"""Exact inference beside pyAgrum: ln Z and all marginals, first call, order search included.

Each call has a process of its own, with the model already read. Ours is the median of three.
libDAI and Merlin are not packaged, so their times come from another machine, scaled by the ratio of
pyAgrum's times on the two. A peer that fails or passes the limit counts as taking the limit.
"""

import statistics
from typing import Any

import numpy as np

import varinf as vi
from experiments.harness import (
    announce,
    corpus,
    fresh,
    header,
    load,
    path_of,
    peak_memory,
    row,
    timed,
)

LIMIT = 20.0
# Seconds for libDAI, pyAgrum and Merlin on one two-core machine.
ELSEWHERE = {
    "Grids_12": (0.006, 0.010, 0.01),
    "Grids_11": (1.8, 17.6, 2.0),
    "DBN_11": (6.8, 1.3, 1.8),
    "CSP_12": (0.17, 0.053, 0.08),
    "CSP_13": (18.7, 3.6, 3.8),
    "Promedus_13": (0.048, 0.067, 0.05),
    "Promedus_11": (0.93, LIMIT, LIMIT),
    "Promedus_18": (LIMIT, LIMIT, LIMIT),
    "Pedigree_11": (0.33, 0.19, 1.3),
    "Segmentation_11": (0.12, 0.32, 0.29),
    "ObjectDetection_32": (5.4, 1.6, 3.5),
    "linkage_24": (13.9, LIMIT, LIMIT),
    "Alchemy_11": (2.0, 0.23, 2.0),
}


def pyagrum_network(model: vi.Model, directed: bool) -> tuple[Any, type]:
    """The model built through pyAgrum's API, and the class of its inference."""
    import pyagrum as gum

    gum.setNumberOfThreads(2)
    network = gum.BayesNet() if directed else gum.MarkovRandomField()
    for name in model.variables:
        network.add(gum.RangeVariable(str(name), "", 0, len(model.states(name)) - 1))
    merged: dict[frozenset[Any], Any] = {}
    for factor in model.factors:
        key = frozenset(factor.scope)
        merged[key] = merged[key] * factor if key in merged else factor
    for factor in merged.values():
        names = list(map(str, factor.scope))
        if directed:
            for parent in names[:-1]:
                network.addArc(parent, names[-1])
        table = network.cpt(names[-1]) if directed else network.addFactor(names)
        axes = [names.index(name) for name in reversed(table.names)]
        table.fillWith(factor.table.transpose(axes).ravel().tolist())
    return network, gum.LazyPropagation if directed else gum.ShaferShenoyMRFInference


def posteriors(inference: Any, model: vi.Model, evidence: dict[Any, int]) -> np.ndarray:
    inference.setEvidence({str(name): int(state) for name, state in evidence.items()})
    inference.makeInference()
    return np.concatenate([inference.posterior(str(name)).toarray() for name in model.variables])


def theirs(name: str) -> tuple[float, np.ndarray] | None:
    model = load(name)
    evidence = {key: model.states(key).index(state) for key, state in model.evidence.items()}
    try:
        network, inference = pyagrum_network(model, ".bif" in corpus()[name]["model"])
        return timed(lambda: posteriors(inference(network), model, evidence))
    except Exception:  # pyAgrum's own errors, and running out of memory.
        return None


def ours(name: str) -> tuple[float, np.ndarray]:
    model, exact = load(name), vi.exact
    return timed(lambda: exact(model).marginals.flat)


def first_calls() -> None:
    networks = [name for name, entry in corpus().items() if ".bif" in entry["model"]]
    mine, peer = {}, {}
    for name in [*ELSEWHERE, *networks]:
        calls = [fresh(ours, name) for _ in range(3)]
        mine[name] = statistics.median(seconds for seconds, _ in calls)
        result = fresh(theirs, name, seconds=LIMIT + 2)
        peer[name] = min(result[0], LIMIT) if result else LIMIT
        if result and not np.allclose(result[1], calls[0][1], atol=1e-6):
            print(f"{name}: the marginals differ by {np.abs(result[1] - calls[0][1]).max():.1e}")
    scale = statistics.geometric_mean(
        peer[name] / times[1]
        for name, times in ELSEWHERE.items()
        if max(peer[name], times[1]) < LIMIT
    )
    header("model", "varinf", "pyAgrum", "best peer", "ratio")
    ratios = []
    for name in mine:
        best = min([peer[name], *(scale * seconds for seconds in ELSEWHERE.get(name, ())[::2])])
        counted = name in ELSEWHERE or best > 0.1
        ratios += [best / mine[name]] * counted
        ratio = f"{best / mine[name]:.1f}" if counted else f"({best / mine[name]:.1f})"
        row(name, f"{mine[name]:.3g}", f"{peer[name]:.3g}", f"{best:.3g}", ratio)
    row("geometric mean", "", "", f"scale {scale:.2f}", f"{statistics.geometric_mean(ratios):.1f}")


def batch(count: int = 10_000) -> str:
    """Samples of alarm with 70% of their values hidden; pyAgrum's rate is taken on 500 of them."""
    model = vi.read(path_of("alarm"))
    rows = vi.exact(model).sample(count)
    rows[np.random.default_rng(0).random(rows.shape) < 0.7] = -1
    seconds, result = timed(vi.exact_batch, model, rows)
    network, inference = pyagrum_network(model, True)
    engine = inference(network)
    evidence = [
        {n: s for n, s in zip(model.variables, r, strict=True) if s >= 0} for r in rows[:500]
    ]
    peer, answers = timed(lambda: [posteriors(engine, model, given) for given in evidence])
    assert np.allclose(answers, result.marginals.flat[:500], atol=1e-6)
    rate = 500 / peer
    return f"{seconds:.3f} s, {count / seconds / rate:.0f} times pyAgrum's {rate:.0f} rows a second"


def chain(length: int) -> str:
    model = vi.examples.random_pairwise(length, vi.examples.grid_edges(1, length), 2)
    seconds, _ = timed(vi.exact, model)
    return f"{seconds:.2f} s, {peak_memory() / 1e6:.0f} MB in the process"


def gradient() -> str:
    import jax

    jax.config.update("jax_enable_x64", True)
    model, slope = load("Promedus_13"), jax.grad(lambda model: vi.exact(model).log_z)
    first, compiled = (
        timed(lambda f=f: jax.block_until_ready(f(model)))[0] for f in (slope, jax.jit(slope))
    )
    return f"{first:.2f} s; then under jit, {compiled:.2f} s"


def main() -> None:
    corpus()
    announce("Seconds for exact inference", "pyagrum")
    first_calls()
    print()
    header("job", "first call")
    row("10,000 evidence rows on alarm", fresh(batch))
    for length in (10_000, 100_000, 300_000):
        row(f"a chain of {length:,} variables", fresh(chain, length))
    row("jax.grad of ln Z on Promedus_13", fresh(gradient))


if __name__ == "__main__":
    main()
