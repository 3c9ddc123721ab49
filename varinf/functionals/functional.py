"""What a functional is, and how terms are added to one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from varinf._base.arrays import Array, Ints, namespace
from varinf._base.errors import InputError
from varinf._base.pytree import Pytree
from varinf.functionals.point import Beliefs, Multipliers
from varinf.graphs.scopes import Scopes, kept_entries
from varinf.models.results import Kind, Marginals, Tables
from varinf.operator.layout import Layout
from varinf.operator.operator import Operator


class Premises(NamedTuple):
    """What is known about a functional, from which the judge may prove a bound on ln Z.

    Attributes:
        exact_value: F is the true functional of a distribution Q, so F ≤ ln Z at every point.
        forest_average: the counting numbers are an average of those of forests, so max F ≥ ln Z.
        forest: they are those of the region graph itself, which is a forest, so max F = ln Z.
    """

    exact_value: bool = False
    forest_average: bool = False
    forest: bool = False


class Functional(Pytree, ABC):
    """What is optimised: F(b) = energy + entropy, over beliefs that meet some constraints.

    A subclass implements `energy` and `entropy` in JAX, and sets the attributes below. `Wrapper`
    takes them all from another functional. Every subclass is a pytree, whose leaves are its
    attributes, except for those that its `static` names.

    Attributes:
        layout: the regions, and where each lies in the flat vectors.
        operator: which distributions the beliefs consist of, and which must agree.
        live: which entries may have a positive belief. The others are not variables.
        counts: a number c for each distribution, such that F − Σ c H(b) is smooth near a zero.
        constant: the part of F that no belief moves; -inf if Z = 0 was proved.
        premises: the grounds for `kind`.
        kind: what the value at the optimum says about ln Z. It is only reported.
        name: how results label the functional; by default its class.
    """

    static: ClassVar[tuple[str, ...]] = ("layout", "premises", "kind", "name")

    layout: Layout
    operator: Operator
    counts: Beliefs
    constant: Array
    premises = Premises()
    kind = Kind.ESTIMATE
    name = ""

    if TYPE_CHECKING:  # An attribute or a property, as suits the subclass.

        @property
        def live(self) -> Beliefs: ...

    @abstractmethod
    def energy(self, beliefs: Beliefs) -> Array:
        """The expected log weight, with `constant`."""

    @abstractmethod
    def entropy(self, beliefs: Beliefs) -> Array:
        """The entropy, or what stands for it."""

    def constraints(self, beliefs: Beliefs) -> Multipliers:
        """marg_s(b_a) − b_s on each link, and Σ b_r − 1 on each region."""
        operator = self.operator
        clusters, sepsets = self.on_live(beliefs)
        return Multipliers(
            links=operator.marginalize(clusters) - operator.select(sepsets),
            clusters=operator.clusters.sum(clusters) - 1,
            sepsets=operator.sepsets.sum(sepsets) - 1,
        )

    @property
    def has_messages(self) -> bool:
        """Whether F is tables and counting numbers alone, so that stationarity gives messages."""
        return False

    @property
    def closed(self) -> bool:
        """Whether the messages alone determine the beliefs."""
        return False

    @property
    def has_dense(self) -> bool:
        """Whether the cluster beliefs can be formed."""
        return True

    def require_dense(self) -> None:
        """Refuse to go on unless `has_dense`."""
        if not self.has_dense:
            raise InputError(f"this needs cluster beliefs, which {self.label} cannot form")

    @property
    def holds_joints(self) -> bool:
        """Whether the beliefs are themselves the distributions on the layout's regions."""
        return True

    @property
    def unwrapped(self) -> "Functional":
        """The functional inside all `Wrapper`s."""
        return self

    @property
    def live_sepsets(self) -> Array:
        """`live.sepsets`, which a subclass may know without forming its clusters."""
        return self.live.sepsets

    def on_live(self, beliefs: Beliefs) -> Beliefs:
        """With 0 at the entries that are not variables, so that no gradient reaches them."""
        return Beliefs(*(jnp.where(live, b, 0) for b, live in zip(beliefs, self.live, strict=True)))

    def masses(self, beliefs: Beliefs) -> Array:
        """For each cluster entry, the probability that its table is conditional on; usually 1."""
        return 1

    def joints(self, beliefs: Beliefs) -> Beliefs:
        """The distribution on each region of the layout; usually the beliefs themselves."""
        return beliefs

    def marginals(self, beliefs: Beliefs) -> Marginals:
        """Each variable's distribution under these beliefs."""
        return Marginals(self.layout.structure, self.layout.marginals(*self.joints(beliefs)))

    def plus(self, function: Callable[..., Array], *arguments: Any) -> "Functional":
        """This functional plus `function(beliefs, *arguments)`, a JAX function of the `Beliefs`."""
        return WithTerm(self, function, arguments)

    def with_entropy(self, function: Callable[..., Array], *arguments: Any) -> "Functional":
        """This functional with `function(beliefs, *arguments)` as its entropy."""
        return WithEntropy(self, function, arguments)

    def tempered(self, strength: Array) -> "Functional":
        """With the couplings times `strength`; by default, the whole energy. Zeros stay zeros."""
        return Tempered(self, strength)

    def conditioned(self, allowed: Array) -> "Functional":
        """Given that each variable takes an `allowed` state: a mask over all variables' states."""
        raise InputError(f"{self.label} has no `conditioned`, which rows of evidence need")

    @property
    def counting_numbers(self) -> Beliefs:
        """c_a for each cluster and c_s for each sepset, in the graph's order."""
        raise InputError(f"{self.label} has its own entropy, and no counting numbers")

    def with_counts(self, clusters: Array, sepsets: Array) -> "Functional":
        """This functional with other counting numbers, in the graph's order. An estimate."""
        raise InputError(f"{self.label} has its own entropy, and no counting numbers")

    @property
    def label(self) -> str:
        """The `name`, or else that of the class."""
        return self.name or type(self).__name__

    def bare(self) -> "Functional":
        """Without what its methods do not use, so that more models share a compiled program."""
        return self

    def as_estimate(self) -> Self:
        """With no claim about ln Z."""
        return self.replace(premises=Premises(), kind=Kind.ESTIMATE)

    def redefines(self, parent: type["Functional"]) -> bool:
        """Whether a subclass of `parent` has changed F, so that what holds for `parent` may not."""
        methods = ("energy", "entropy", "constraints")
        return any(getattr(type(self), name) is not getattr(parent, name) for name in methods)

    @property
    def links(self) -> Ints:
        """The pairs (cluster, sepset) that must agree."""
        return self.layout.graph.links

    def link_tables(self, links: Array) -> Tables:
        """Multipliers or messages as a table for each row (cluster, sepset) of `self.links`."""
        return self.layout.link_tables(links)

    def unpack(self, beliefs: Beliefs) -> tuple[Tables, Tables]:
        """Flat beliefs, or a gradient, as a table for each cluster and one for each sepset."""
        layout = self.layout
        return layout.cluster_tables(beliefs.clusters), layout.sepset_tables(beliefs.sepsets)

    def pack(self, clusters: Sequence[Array], sepsets: Sequence[Array]) -> Beliefs:
        """Flat beliefs from a table for each cluster and sepset."""
        layout = self.layout
        return Beliefs(
            self._pack(list(clusters), layout.graph.clusters, layout.cluster_order),
            self._pack(list(sepsets), layout.graph.sepsets, layout.sepset_order),
        )

    def _pack(self, tables: list[Array], scopes: Scopes, order: Ints) -> Array:
        structure = self.layout.structure
        cardinalities = structure.variables.cardinalities
        expected = [tuple(cardinalities[list(scope)].tolist()) for scope in scopes]
        given = [np.shape(table) for table in tables]
        if given != expected:
            raise InputError(f"expected tables of shapes {expected[:20]}, not {given[:20]}")
        xp = namespace(*tables)
        flat = xp.concatenate([xp.ravel(tables[index]) for index in order] or [np.zeros(0)])
        return flat[kept_entries(scopes.take(order), cardinalities, structure.allowed)]

    def __repr__(self) -> str:
        clusters, sepsets = self.operator.regions
        return f"{self.label}({clusters.count} clusters, {sepsets.count} sepsets)"


class Wrapper(Functional):
    """The same functional as `base`, for a subclass to change. Its ln Z is an estimate."""

    def __init__(self, base: Functional) -> None:
        self.base = base
        self.layout = base.layout
        self.operator = base.operator
        self.counts = base.counts
        self.constant = base.constant

    def energy(self, beliefs: Beliefs) -> Array:
        return self.base.energy(beliefs)

    def entropy(self, beliefs: Beliefs) -> Array:
        return self.base.entropy(beliefs)

    @property
    def live(self) -> Beliefs:
        return self.base.live

    @property
    def holds_joints(self) -> bool:
        return self.base.holds_joints

    @property
    def unwrapped(self) -> Functional:
        return self.base.unwrapped

    def masses(self, beliefs: Beliefs) -> Array:
        return self.base.masses(beliefs)

    def joints(self, beliefs: Beliefs) -> Beliefs:
        return self.base.joints(beliefs)

    def conditioned(self, allowed: Array) -> Functional:
        base = self.base.conditioned(allowed)
        return self.replace(
            base=base, operator=base.operator, counts=base.counts, constant=base.constant
        )

    @property
    def counting_numbers(self) -> Beliefs:
        return self.base.counting_numbers

    def with_counts(self, clusters: Array, sepsets: Array) -> Functional:
        base = self.base.with_counts(clusters, sepsets)
        return self.replace(base=base, counts=base.counts)


class _Amended(Wrapper):
    """With a user's `function(beliefs, *arguments)`. The arguments are leaves."""

    static = ("function",)

    def __init__(
        self, base: Functional, function: Callable[..., Array], arguments: tuple[Any, ...]
    ) -> None:
        super().__init__(base)
        self.name = base.label
        self.function = function
        self.arguments = arguments

    def term(self, beliefs: Beliefs) -> Array:
        return self.function(self.on_live(beliefs), *self.arguments)

    def bare(self) -> Functional:
        return self.replace(base=self.base.bare(), layout=None, name="")


class WithTerm(_Amended):
    """What `Functional.plus` returns."""

    weight: Array = 1.0

    def energy(self, beliefs: Beliefs) -> Array:
        return self.base.energy(beliefs) + self.weight * self.term(beliefs)

    def tempered(self, strength: Array) -> Functional:
        return self.replace(base=self.base.tempered(strength), weight=strength * self.weight)


class WithEntropy(_Amended):
    """What `Functional.with_entropy` returns."""

    def entropy(self, beliefs: Beliefs) -> Array:
        return self.term(beliefs)

    def tempered(self, strength: Array) -> Functional:
        return self.replace(base=self.base.tempered(strength))


class Tempered(Wrapper):
    """What `Functional.tempered` returns, unless a subclass knows its couplings."""

    def __init__(self, base: Functional, strength: Array) -> None:
        super().__init__(base)
        self.name = base.label
        self.strength = strength

    def energy(self, beliefs: Beliefs) -> Array:
        return self.strength * self.base.energy(beliefs)
