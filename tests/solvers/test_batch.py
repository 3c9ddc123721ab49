import os
import subprocess
import sys

import pytest

import varinf as vi

ON_DEVICES = """
import jax, numpy as np, varinf as vi
from varinf.solvers import batch

seen, shard_map = [], jax.shard_map
jax.shard_map = lambda f, **given: seen.append(given["mesh"].size) or shard_map(f, **given)
functionals = [vi.Bethe(vi.examples.spin_glass(3, 1.0, seed=seed)) for seed in range(7)]
for solver in (vi.FixedPoint(), vi.Newton()):
    for run, functional in zip(batch.solve_batch(functionals, solver), functionals, strict=True):
        alone = vi.solve(functional, solver)
        assert run.converged and run.steps == alone.steps and run.log_z.dtype == np.float64
        np.testing.assert_allclose(run.marginals.flat, alone.marginals.flat, atol=1e-12)
print(seen)
"""


def test_a_batch_is_spread_over_all_devices():
    devices = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_DEVICES]
    assert subprocess.check_output(command, env=os.environ | devices, text=True) == "[4, 4]\n"


def test_unlike_functionals_are_refused():
    unlike = [vi.Bethe(vi.examples.spin_glass(side, 1.0)) for side in (2, 3)]
    with pytest.raises(vi.InputError, match="one structure"):
        vi.solvers.solve_batch(unlike)
