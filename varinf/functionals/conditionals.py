"""A distribution Q on a clique forest, held as rooted conditionals, and its marginals.

Q(x) = Π_c q_c(x_c ∖ s_c | s_c), where s_c is what clique c shares with its parent. Any tables whose
rows sum to 1 give a distribution, so these coordinates are always feasible. The marginal on a set U
follows from the last clique c that introduces a variable of U:

    Q(U) = Σ q_c × Q(U without c's own variables, with s_c).

So each set has one clique and one earlier set, and the earlier sets lead back to the empty one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from varinf._base.arrays import Array, Ints, offsets
from varinf._base.memory import require
from varinf._base.pytree import STATIC
from varinf.graphs.colouring import colour
from varinf.graphs.scopes import Scopes, project
from varinf.operator.domains import SUM, gather

CERTAIN = 0
"""The entry of the marginals that is always 1: the probability of the empty set's one state."""

_BYTES_PER_PRODUCT = 200
"""Three indices, built in 64 bits, and the values that a gradient keeps."""
_FIRST_CHECK = 2**20
"""The free memory is looked at after this many products, and whenever they have doubled."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Conditionals:
    """The recursion on flat vectors: marginal `made[i]` gains q[`rows[i]`] × marginal `given[i]`.

    Attributes:
        depth: the most cliques that one marginal depends on.
        size: the entries of all marginals, and a last one that is always 0.
        own: for each entry of q, the entry of its clique's marginal.
        above: for each entry of q, the entry of its sepset's marginal.
    """

    depth: int = field(metadata=STATIC)
    size: int = field(metadata=STATIC)
    made: Array
    rows: Array
    given: Array
    own: Array
    above: Array

    def marginals(self, q: Array) -> Array:
        """Q on every set of the recursion. One more level is right after each round."""
        start = jnp.zeros(self.size, q.dtype).at[CERTAIN].set(1)
        if not self.depth:
            return start
        factors = gather(jnp.asarray(q), self.rows)

        def level(_: Array, known: Array) -> Array:
            return SUM.scatter(start, self.made, factors * gather(known, self.given))

        return lax.fori_loop(0, self.depth, level, start)


class Forest(NamedTuple):
    """Q's cliques, parents first.

    Attributes:
        cliques: each starts with the variables that it shares with its parent.
        shared: how many those are.
        starts: where each clique's table begins in q.
        order: the cliques in the order of q.
    """

    cliques: Scopes
    shared: Sequence[int]
    starts: Ints
    order: Ints


class Recursion(NamedTuple):
    """`Conditionals`, with what a caller needs to use it.

    Attributes:
        wanted: where each wanted marginal starts. Its variables are in increasing order.
        colours: one for each clique. No marginal depends on two cliques of one colour.
    """

    conditionals: Conditionals
    wanted: Ints
    colours: Ints


class _Sets:
    """The sets whose marginals are computed, numbered from the empty set, which is 0.

    Set i > 0 follows from the clique `last_cliques[i]` and the set `earlier[i]`.
    """

    def __init__(self, forest: Forest, cardinalities: Ints) -> None:
        self.cliques = list(forest.cliques)
        self.sepsets = [c[:count] for c, count in zip(self.cliques, forest.shared, strict=True)]
        self.numbers: dict[frozenset[int], int] = {frozenset(): 0}
        self.last_cliques = [-1]
        self.earlier = [0]
        self.depths = [0]
        self._cardinalities: list[int] = cardinalities.tolist()
        self._introducers = {
            variable: index
            for index, clique in enumerate(self.cliques)
            for variable in clique[forest.shared[index] :]
        }
        self._products = 0
        self._next_check = _FIRST_CHECK

    def add_all(self, scopes: Sequence[Sequence[int]]) -> Ints:
        """The numbers of these sets."""
        return np.array(list(map(self._add, scopes)), np.int64)

    def _add(self, scope: Sequence[int]) -> int:
        """The number of a set, once it and all that it follows from are known."""
        members = frozenset(scope)
        unknown = []
        while members not in self.numbers:
            clique = max(self._introducers[variable] for variable in members)
            unknown.append((members, clique))
            self._count_products(members.union(self.cliques[clique]))
            members = members.difference(self.cliques[clique]).union(self.sepsets[clique])
        number = self.numbers[members]
        for members, clique in reversed(unknown):
            self.last_cliques.append(clique)
            self.earlier.append(number)
            self.depths.append(self.depths[number] + 1)
            number = len(self.numbers)
            self.numbers[members] = number
        return number

    def _count_products(self, variables: frozenset[int]) -> None:
        self._products += math.prod(self._cardinalities[variable] for variable in variables)
        if self._products > self._next_check:
            require(_BYTES_PER_PRODUCT * self._products, "the expectations under this Q")
            self._next_check = 2 * self._products

    def joined_with_cliques(self) -> Scopes:
        """For each set but the empty one, the variables that its sum of products runs over."""
        pairs = list(zip(self.numbers, self.last_cliques, strict=True))[1:]
        return Scopes.of(sorted(members.union(self.cliques[clique])) for members, clique in pairs)

    def colours(self) -> Ints:
        """A colour for each clique, such that no set follows from two cliques of one colour."""
        dependents: list[list[int]] = [[] for _ in self.cliques]
        # A set from which another follows has no conflict that the other lacks.
        for end in np.setdiff1d(np.arange(len(self.numbers)), self.earlier).tolist():
            number = end
            while number:
                dependents[self.last_cliques[number]].append(end)
                number = self.earlier[number]
        return colour(reversed(dependents))[::-1]


def compile_recursion(forest: Forest, wanted: Scopes, cardinalities: Ints) -> Recursion:
    """The recursion for the marginals of the cliques, their sepsets and the `wanted` scopes."""
    sets = _Sets(forest, cardinalities)
    clique_sets = sets.add_all(sets.cliques)
    sepset_sets = sets.add_all(sets.sepsets)
    wanted_sets = sets.add_all(list(wanted))
    scopes = Scopes.of(map(sorted, sets.numbers))
    starts = offsets(scopes.sizes(cardinalities))

    def marginal_entries(wholes: Scopes, numbers: Ints) -> Ints:
        parts = scopes.take(numbers)
        return project(wholes, parts, cardinalities, starts[numbers]).astype(np.int32)

    products = sets.joined_with_cliques()
    used = np.array(sets.last_cliques[1:], np.int64)
    rows = project(products, forest.cliques.take(used), cardinalities, forest.starts[used])
    ordered = forest.cliques.take(forest.order)
    conditionals = Conditionals(
        depth=max(sets.depths),
        size=int(starts[-1]) + 1,
        made=marginal_entries(products, np.arange(1, len(scopes))),
        rows=rows.astype(np.int32),
        given=marginal_entries(products, np.array(sets.earlier[1:], np.int64)),
        own=marginal_entries(ordered, clique_sets[forest.order]),
        above=marginal_entries(ordered, sepset_sets[forest.order]),
    )
    return Recursion(conditionals, starts[wanted_sets], sets.colours())
