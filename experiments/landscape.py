"""The Bethe landscape of a torus as its coupling passes the critical value.

python -m experiments.landscape FIGURE
"""

import sys
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

import varinf as vi
from varinf import diagnostics
from varinf.lab.canvas import Picture, legend, panels, style

SIDE = 6
SITES = SIDE**2


def torus(coupling: float) -> "vi.Model":
    return vi.examples.ising_grid(SIDE, coupling, torus=True)


def critical_coupling(family: Callable[..., "vi.functionals.Functional"]) -> float:
    """Where the symmetric stationary point turns from a maximum into a saddle."""

    def top(coupling: float) -> float:
        run = vi.solve(functional := family(torus(coupling)), start="uniform")
        return diagnostics.curvature(functional, run.beliefs).values[0]

    return brentq(top, 0.2, 0.43, xtol=1e-8)


def profile(coupling: float, magnetisations: np.ndarray) -> np.ndarray:
    """F a site at each magnetisation, with the edges' correlation at its best."""
    bethe, spin = vi.Bethe(torus(coupling)), np.array([-1.0, 1.0])

    def everywhere(pair: np.ndarray) -> "vi.Beliefs":
        return bethe.pack([pair] * 2 * SITES, [pair.sum(1)] * SITES)

    along = (everywhere(np.add.outer(spin, spin) / 4), everywhere(np.outer(spin, spin) / 4))
    steps = [magnetisations, np.linspace(0, 0.9999, 1500)]
    plane = diagnostics.section(bethe, everywhere(np.full((2, 2), 0.25)), *along, steps=steps)
    return np.nanmax(plane.values, axis=1) / SITES


def main(path: str) -> None:
    for family in (vi.MeanField, vi.Bethe, vi.Kikuchi):
        print(f"{family.__name__}: critical coupling {critical_coupling(family):.6f}")
    figure, grid = panels(1, 3, 3.6)
    (values, branches, radii), handles = grid[0], {}
    magnetisations = np.linspace(-0.9, 0.9, 61)
    for index, coupling in enumerate((0.3, 0.3466, 0.38, 0.41)):
        heights = profile(coupling, magnetisations)
        line = values.plot(magnetisations, heights - heights[30], **style(index + 3))
        handles[f"coupling {coupling}"] = line[0]
    values.set(xlabel="magnetisation", ylabel="F a site, from its value at 0", ylim=(-0.03, 0.025))

    couplings = np.linspace(0.26, 0.46, 21)
    for coupling in couplings:
        for point in diagnostics.fixed_points(vi.Bethe(torus(coupling)), count=6).points:
            look = style(int(point.kind != "maximum"), marked=True) | {"linestyle": ""}
            magnetisation = 2 * point.solution.marginals.flat[1::2].mean() - 1
            (handles[point.kind],) = branches.plot(coupling, magnetisation, **look)
            radii.plot(coupling, point.radius, **look)
    bounds = [diagnostics.contraction(torus(coupling)).radius for coupling in couplings]
    (handles["contraction test"],) = radii.plot(couplings, bounds, zorder=1, **style(2))
    radii.axhline(1, color="black", linewidth=0.8)
    branches.set(xlabel="coupling", ylabel="magnetisation of each fixed point")
    radii.set(xlabel="coupling", ylabel="spectral radius of the Jacobian")
    legend(figure, handles)
    Picture(figure).save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
