"""The weighted mini-bucket bound as a JAX function, for any optimiser to tighten."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Floats, namespace
from varinf._base.callback import on_host
from varinf._base.errors import InputError
from varinf._base.precision import precise
from varinf.bounding.search import settings
from varinf.bounding.search.guide import Guide
from varinf.bounding.search.upper import SizeLimit, UpperSearch
from varinf.elimination.factors import Factors
from varinf.elimination.network import Network
from varinf.models.model import Model
from varinf.solvers.direct.descent import Iterate
from varinf.solvers.direct.optimizers import NamedOptimizer
from varinf.solvers.gradient import Gradient

_ADAM = NamedOptimizer("adam", 1e-2)


class Tightened(NamedTuple):
    """The least upper bound reached, the last parameters, and the bound before each step."""

    upper: float
    parameters: Floats
    trace: Floats


class MiniBucketBound:
    """ln Z ≤ bound(parameters), whatever the parameters: the cost shifts, then the weights' logits.

    It has a first derivative in them and in the model's tables, under `jit` and `vmap` too.

    >>> import optax, varinf as vi
    >>> model = vi.examples.ising_grid(4, coupling=(-1, 1), field=(-1, 1))
    >>> bound = MiniBucketBound(model, max_cluster=2)
    >>> found = bound.tighten(vi.Gradient(optax.adam(0.05)), steps=50)
    >>> bool(vi.exact(model).log_z < found.upper < bound(bound.start))
    True
    """

    def __init__(self, model: Model, max_cluster: int) -> None:
        if max_cluster < 1:
            raise InputError(f"max_cluster must be at least 1, not {max_cluster}")
        self.model = model
        # Zeros rule out no states here, since other tables may be given later.
        network = Network(model.structure, model.structure.allowed)
        self._network = network
        factors = Factors(network.leaves, network.counts, network.tables(model.host_flat()))
        size_limit = SizeLimit.within_memory(max_cluster, np.inf)
        search = UpperSearch(factors, size_limit, Guide.of(factors))
        for _ in search.track(settings.SHORT_RACE_CANDIDATES):
            pass
        assert search.best is not None
        self._function = search.best.function
        self.start = np.zeros(self._function.parameter_count)
        self._bound = jax.custom_jvp(lambda *arguments: self._on_host(*arguments)[0])
        self._bound.defjvp(self._slope)

    def __call__(self, parameters: Array, model: Model | None = None) -> Array:
        """The bound; for `model` if one is given, which may differ in its tables alone."""
        model = model or self.model
        if model.structure != self.model.structure or np.shape(parameters) != self.start.shape:
            raise InputError(
                f"expected {len(self.start)} parameters, and a model of this structure"
            )
        logs = self._network.tables(model.flat())
        if namespace(parameters, logs) is np:
            return self._evaluate(parameters, logs)[0]
        return model.undefined_at_zeros(precise(self._bound)(parameters, logs))

    def tighten(self, solver: Gradient | None = None, *, steps: int = 200) -> Tightened:
        """Descend from `start` with the solver's optimiser, or Adam. Every value is valid."""
        solver = solver or Gradient()
        descent = (solver.optimizer or _ADAM).descent(solver.adapt)

        def step(iterate: Iterate, _: None) -> tuple[Iterate, Array]:
            after = descent.step(self, iterate)
            return after, after.value

        @precise
        def descend(start: Array) -> tuple[Array, Array]:
            last, trace = jax.lax.scan(step, descent.init(start), length=max(steps, 1))
            return last.parameters, trace

        where, trace = descend(self.start)
        return Tightened(float(np.nanmin(trace)), where, trace)

    def _evaluate(self, parameters: Floats, logs: Floats) -> Floats:
        """The bound, then its gradient in both arguments."""
        ours = self._function.factors
        function = self._function.with_factors(
            Factors(ours.scopes, ours.counts, logs.astype(float))
        )
        found = function.evaluate(np.asarray(parameters, float))
        bound = found.bound.upper
        if logs.dtype != float and np.isfinite(bound):  # The way back to float32 rounds outward.
            bound += np.abs(np.spacing(logs.dtype.type(bound)))
        return np.concatenate([[bound], found.gradient, found.beliefs])

    def _on_host(self, parameters: Array, logs: Array) -> Array:
        """`_evaluate`, as a JAX operation."""
        size = 1 + len(parameters) + len(logs)
        return on_host(self._evaluate, (size,), parameters.dtype, parameters, logs)

    def _slope(
        self, primals: tuple[Array, Array], tangents: tuple[Array, Array]
    ) -> tuple[Array, Array]:
        """The bound, and its derivative along the tangents."""
        packed = self._on_host(*primals)
        return packed[0], jnp.sum(packed[1:] * jnp.concatenate(tangents))
