"""A parallel sweep through `solve` against one of PGMax's, at the same precision.

Each figure is the median of three warm calls of 200 sweeps, divided by 200. Ours is the whole of
`solve`: the start, a residual every 20 sweeps, and the final beliefs and ln Z. PGMax's is its
compiled loop alone.
"""

import itertools
import statistics
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import numpy as np

import varinf as vi
from experiments.harness import announce, header, row, timed

SWEEPS = 200
SIZES = [(300, 2), (100, 4), (100, 16)]


def pgmax(unary: Any, edges: Any, pairwise: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """PGMax's compiled sweeps, and the function that reads marginals off their result."""
    jax.lib.xla_bridge = types.SimpleNamespace(get_backend=jax.extend.backend.get_backend)
    from pgmax import fgraph, fgroup, infer, vgroup

    variables = vgroup.NDVarArray(num_states=unary.shape[1], shape=(len(unary),))
    graph = fgraph.FactorGraph(variable_groups=variables)
    pairs = [[variables[i], variables[j]] for i, j in edges.tolist()]
    graph.add_factors(
        fgroup.PairwiseFactorGroup(variables_for_factors=pairs, log_potential_matrix=pairwise)
    )
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    start = bp.init(evidence_updates={variables: unary})
    run = jax.jit(lambda arrays: bp.run(arrays, num_iters=SWEEPS, damping=0.5, temperature=1.0))
    return (
        lambda: jax.block_until_ready(run(start)),
        lambda arrays: infer.get_marginals(bp.get_beliefs(arrays))[variables],
    )


def measure(edges: Any, n: int, states: int, dtype: str) -> tuple[float, float, float]:
    """Milliseconds a sweep, ours and theirs, and how far apart the marginals end."""
    model = vi.examples.random_pairwise(n, edges, states, 0.7)
    theirs, marginals = pgmax(model.tables[0], edges, model.tables[1])
    functional = vi.Bethe(model if dtype == "float64" else jax.tree.map(jax.numpy.asarray, model))

    def ours() -> Any:
        return jax.block_until_ready(vi.solve(functional, vi.FixedPoint(), tol=0, max_steps=SWEEPS))

    mine, reference = ours().marginals.flat, marginals(theirs())
    assert mine.dtype == reference.dtype == dtype
    times = [[timed(job)[0] * 1000 / SWEEPS for job in (ours, theirs)] for _ in range(3)]
    gap = np.abs(mine - reference.ravel()).max()
    return *map(statistics.median, zip(*times, strict=True)), gap


def main() -> None:
    announce(f"Milliseconds a parallel sweep on {jax.devices()[0].device_kind}", "pgmax")
    header(
        "graph",
        "variables",
        "states",
        "precision",
        "varinf",
        "PGMax",
        "ratio",
        "marginals differ by",
    )
    for dtype in ("float64", "float32"):
        ratios = []
        for (side, states), graph in itertools.product(SIZES, ("grid", "random")):
            n = side**2
            edges = (
                vi.examples.grid_edges(side)
                if graph == "grid"
                else vi.examples.random_edges(n, 2 * n)
            )
            with jax.enable_x64(dtype == "float64"):
                ours, theirs, gap = measure(edges, n, states, dtype)
            ratios.append(theirs / ours)
            row(
                graph,
                n,
                states,
                dtype,
                f"{ours:.2f}",
                f"{theirs:.1f}",
                f"{ratios[-1]:.1f}",
                f"{gap:.0e}",
            )
        row("geometric mean", "", "", dtype, "", "", f"{statistics.geometric_mean(ratios):.1f}", "")


if __name__ == "__main__":
    main()
