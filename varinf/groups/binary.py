"""What the groups on binary variables share."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeVar

import numpy as np

from varinf._base.arrays import Array, is_traced, namespace
from varinf._base.errors import InputError
from varinf.groups.base import Arithmetic, ClusterGroup, log_of, stacked

T = TypeVar("T")
Pair = tuple[Array, Array]


def all_but_one(combine: Callable[[T, T], T], identity: T, links: T) -> tuple[T, T]:
    """For each link, all the others combined; and all of them combined.

    One pass from each end makes it linear in the links. Nothing is divided out, so zeros are safe.
    """
    from jax import lax

    def step(before: T, link: T) -> tuple[T, T]:
        return combine(before, link), before

    whole, earlier = lax.scan(step, identity, links)
    _, later = lax.scan(step, identity, links, reverse=True)
    return combine(earlier, later), whole


def both_states(domain: Arithmetic, incoming: Sequence[Array]) -> Pair:
    """The messages at state 0 and at state 1, each `[link, cluster]`.

    Plain ones are scaled to sum to 1, so that a long product of them stays in range.
    """
    links = stacked(incoming)
    zeros = links[..., 0]
    ones = links[..., 1]
    if domain.in_logs:
        return zeros, ones
    scale = domain.over(1, zeros + ones)
    return zeros * scale, ones * scale


def certainly_first(domain: Arithmetic, like: Array) -> Pair:
    """The weights 1 and 0 for each cluster. `like` is `[link, cluster]`."""
    xp = namespace(like)
    clusters = like.shape[1]
    return xp.full(clusters, domain.one, like.dtype), xp.full(clusters, domain.zero, like.dtype)


def none_or_some(domain: Arithmetic, off: Array, on: Array) -> tuple[Pair, Pair]:
    """The weights that no link is on, and that some link is: of each link's others, and of all."""

    def combine(left: Pair, right: Pair) -> Pair:
        first_on_the_right = domain.times(left[0], right[1])
        some_on_the_left = domain.times(left[1], domain.plus(*right))
        return domain.times(left[0], right[0]), domain.plus(first_on_the_right, some_on_the_left)

    return all_but_one(combine, certainly_first(domain, off), (off, on))


def automaton(after: Array) -> Array:
    """A table of `chain` with two states, from the state `after[cluster, before, x]`."""
    return log_of(after[..., None] == np.arange(2).reshape(1, 1, 1, 2))


def from_first_state(chain: list[Array]) -> list[Array]:
    """The chain, started in state 0."""
    return [chain[0][:, :1], *chain[1:]]


class Constraints(ClusterGroup):
    """Clusters of binary variables in which every entry of ψ is 0 or 1."""

    takes_plain_numbers: ClassVar[bool] = True

    def check(self) -> None:
        self.require_binary()

    def power(self, exponents: Array) -> Self:
        return self

    def expected(self, marginals: Sequence[Array]) -> Array:
        return 0 * marginals[0][:, 0]

    def require_flags(self, name: str, shape: tuple[int, ...]) -> None:
        """Refuse a parameter unless it has this shape, and is true or false throughout."""
        self.require_parameter(name, shape)
        flags = getattr(self, name)
        if not is_traced(flags) and not np.isin(flags, (0, 1)).all():
            raise InputError(f"{name} of {self.label} must be true or false")
