"""A grid's parameters learned from samples, by differentiating through three kinds of ln Z.

python -m experiments.learning FIGURE
"""

import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

import varinf as vi
from varinf.lab.canvas import Picture, legend, panels, style

SIDE, SAMPLES, SEEDS, RIDGE = 5, 20_000, 8, 1e-4
SITES, EDGES = SIDE**2, vi.examples.grid_edges(SIDE)
STRENGTHS = (0.2, 0.4, 0.6, 0.8, 1.0)


def model_of(parameters: np.ndarray) -> "vi.Model":
    return vi.examples.ising(SITES, EDGES, parameters[SITES:], parameters[:SITES])


def solved(family: Callable[..., "vi.functionals.Functional"]) -> Callable[..., tuple]:
    def log_z(model: "vi.Model") -> tuple:
        run = vi.solve(family(model), vi.FixedPoint(), max_steps=20_000)
        return run.log_z, run.converged

    return log_z


METHODS = {
    "exact": lambda model: (vi.exact(model).log_z, True),
    "Bethe": solved(vi.Bethe),
    "TRW": solved(vi.TreeReweighted),
}


def learner(log_z: Callable[..., tuple]) -> Callable[[np.ndarray], tuple[np.ndarray, bool]]:
    """From the data's mean spins and products to the parameters, and whether all converged."""

    @jax.jit
    def loss(parameters: jax.Array, moments: jax.Array) -> tuple:
        def penalised(p: jax.Array) -> tuple:
            value, converged = log_z(model_of(p))
            return value - p @ moments + RIDGE / 2 * jnp.sum(p**2), converged

        return jax.value_and_grad(penalised, has_aux=True)(parameters)

    def learn(moments: np.ndarray) -> tuple[np.ndarray, bool]:
        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            (value, _), gradient = loss(parameters, moments)
            return float(value), np.asarray(gradient)

        found = minimize(
            objective, 0 * moments, jac=True, method="L-BFGS-B", options={"ftol": 1e-13}
        )
        (_, converged), gradient = loss(found.x, moments)
        return found.x, bool(converged and np.abs(gradient).max() < 1e-3)

    return learn


def main(path: str) -> None:
    figure, grid = panels(1, 2, 3.6)
    learners, handles = {name: learner(log_z) for name, log_z in METHODS.items()}, {}
    for index, (name, learn) in enumerate(learners.items()):
        scores, arrived = np.zeros((2, len(STRENGTHS), SEEDS)), 0
        for level, seed in np.ndindex(len(STRENGTHS), SEEDS):
            sizes = np.repeat([0.3, STRENGTHS[level]], [SITES, len(EDGES)])
            true = np.random.default_rng(seed).uniform(-sizes, sizes)
            spins = 2.0 * vi.exact(model_of(true)).sample(SAMPLES, seed=seed) - 1
            with jax.enable_x64(True):
                found, converged = learn(np.append(spins.mean(0), spins[:, EDGES].prod(2).mean(0)))
            divergence = vi.exact(model_of(found)).kl_from(model_of(true))
            scores[:, level, seed] = np.sqrt(np.mean((found - true) ** 2)), divergence
            arrived += converged
        print(f"{name}: {arrived} of {scores[0].size} fits converged; median error and KL")
        print(np.median(scores, axis=2).round(4))
        for axes, own in zip(grid[0], scores, strict=True):
            low, middle, high = np.quantile(own, [0.25, 0.5, 0.75], axis=1)
            axes.fill_between(STRENGTHS, low, high, color=style(index)["color"], alpha=0.15, lw=0)
            label = f"{name} ({arrived}/{own.size} converged)"
            (handles[label],) = axes.plot(STRENGTHS, middle, **style(index, marked=True))
    for axes, label in zip(
        grid[0], ("RMS error of the parameters", "KL(true ‖ learned)"), strict=True
    ):
        axes.set(xlabel="largest coupling", ylabel=label, yscale="log")
    legend(figure, handles)
    Picture(figure).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
