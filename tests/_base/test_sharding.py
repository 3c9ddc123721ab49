"""Under `jax.shard_map`, and on sharded inputs. Two devices need a new process."""

import os
import subprocess
import sys

import pytest
from oracle import some_slow

SETTING = """
import jax, jax.numpy as jnp, numpy as np, varinf as vi
from jax.sharding import NamedSharding, PartitionSpec as P
jax.config.update("jax_disable_most_optimizations", True)
mesh = jax.make_mesh((2,), ("d",), (jax.sharding.AxisType.Auto,))
fields = jnp.array([0.1, 0.2, -0.7, 0.4])

def chain(field, coupling):
    potts = vi.groups.Potts([[0, 1], [1, 2]], coupling)
    return vi.Model.from_groups(jnp.outer(jnp.arange(1, 4), jnp.array([0, field])), [potts])

def truth(field, coupling):
    x = np.indices((2, 2, 2)).reshape(3, -1)
    return jax.nn.logsumexp(field * (np.arange(1, 4) @ x) + coupling * (x[1:] == x[:-1]).sum(0))

def check(log_z):
    each = jax.vmap(log_z, (0, None))
    mapped = jax.shard_map(each, mesh=mesh, in_specs=(P("d"), P()), out_specs=P("d"))
    right = jax.vmap(truth, (0, None))
    for function in (mapped, each):
        sharded = jax.device_put(fields, NamedSharding(mesh, P("d")))
        ours, theirs = (
            jax.jit(jax.value_and_grad(lambda *a: (f(*a) ** 2).sum(), (0, 1)))(sharded, 0.5)
            for f in (function, right)
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3), ours, theirs)
"""
CHECKS = [
    "check(lambda *a: vi.exact(chain(*a)).log_z)",
    "check(lambda *a: vi.solve(vi.Bethe(chain(*a)), vi.FixedPoint()).log_z)",
    "check(lambda *a: vi.solve(vi.Bethe(chain(*a).dense())).log_z)",
    "check(lambda h, c: vi.exact(chain(0.0, c).observe("
    "{v: jnp.exp(jnp.array([0, (v + 1) * h])) for v in range(3)})).log_z)",
]


@pytest.mark.parametrize("check", some_slow(CHECKS))
def test_values_and_gradients_of_split_and_of_shared_arguments(check):
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    environment = os.environ | {"XLA_FLAGS": flags}
    subprocess.run([sys.executable, "-c", SETTING + check], check=True, env=environment)
