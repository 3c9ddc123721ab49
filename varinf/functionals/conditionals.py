"""A distribution Q on a clique forest, held as rooted conditionals, and its marginals.

Q(x) = Π_c q_c(x_c ∖ s_c | s_c), where s_c is what clique c shares with its parent. Any tables whose
rows sum to 1 give a distribution, so these coordinates are always feasible. The marginal on a set U
follows from the last clique c that introduces a variable of U:

    Q(U) = Σ q_c × Q(U without c's own variables, with s_c).
"""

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


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Conditionals:
    """The recursion on flat vectors: marginal `made[i]` gains q[`rows[i]`] × marginal `given[i]`.

    Entry 0 of the marginals is that of the empty set. `own` and `above` give, for each entry of q,
    that of its clique's marginal and that of its sepset's.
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
        start = jnp.zeros(self.size, q.dtype).at[0].set(1)
        if not self.depth:
            return start
        factors = gather(jnp.asarray(q), self.rows)

        def level(_: Array, known: Array) -> Array:
            return SUM.scatter(start, self.made, factors * gather(known, self.given))

        return lax.fori_loop(0, self.depth, level, start)


class Recursion(NamedTuple):
    """`Conditionals`; for each entry of the wanted scopes' tables, its place among the marginals;
    and a colour for each clique, such that no marginal depends on two cliques of one colour."""

    conditionals: Conditionals
    wanted: Ints
    colours: Ints


def compile_recursion(
    cliques: Scopes, shared: Sequence[int], starts: Ints, order: Ints, wanted: Scopes, counts: Ints
) -> Recursion:
    """Cliques come parents first, each starting with the `shared` variables of its sepset. Their
    tables begin at `starts` in q, where they lie in `order`."""
    scopes = list(cliques)
    home = {v: c for c, scope in enumerate(scopes) for v in scope[shared[c] :]}
    sepsets = [scope[:count] for scope, count in zip(scopes, shared, strict=True)]
    number: dict[frozenset[int], int] = {frozenset(): 0}
    steps: list[tuple[int, int]] = [(-1, 0)]
    depths, entries = [0], 0.0

    def node(scope: Sequence[int]) -> int:
        nonlocal entries
        pending, members = [], frozenset(scope)
        while members not in number:
            pending.append((members, clique := max(map(home.__getitem__, members))))
            entries += np.prod(counts[list(members.union(scopes[clique]))], dtype=float)
            if entries > 2**24 and len(pending) % 64 == 1:
                require(200 * entries, "the expectations under this Q")
            members = members.difference(scopes[clique]).union(sepsets[clique])
        index = number[members]
        for members, clique in reversed(pending):
            steps.append((clique, index))
            depths.append(depths[index] + 1)
            index = number[members] = len(number)
        return index

    targets = [np.array(list(map(node, part)), np.int64) for part in (scopes, sepsets, wanted)]
    sets = Scopes.of(map(sorted, number))
    first = offsets(sets.sizes(counts))

    def locate(wholes: Scopes, nodes: Ints) -> Ints:
        return project(wholes, sets.take(nodes), counts, first[nodes]).astype(np.int32)

    used, given = np.array(steps[1:], np.int64).reshape(-1, 2).T
    wholes = Scopes.of(
        sorted(u.union(scopes[c])) for u, (c, _) in zip(list(number)[1:], steps[1:], strict=True)
    )
    conditionals = Conditionals(
        max(depths),
        int(first[-1]),
        locate(wholes, np.arange(1, len(sets))),
        project(wholes, cliques.take(used), counts, starts[used]).astype(np.int32),
        locate(wholes, given),
        locate(cliques.take(order), targets[0][order]),
        locate(cliques.take(order), targets[1][order]),
    )
    # Each marginal is one chain of steps; those that no other extends name all the conflicts.
    claims: list[list[int]] = [[] for _ in scopes]
    for end in np.setdiff1d(np.arange(1, len(sets)), given).tolist():
        index = end
        while index:
            clique, index = steps[index]
            claims[clique].append(end)
    return Recursion(conditionals, locate(wanted, targets[2]), colour(reversed(claims))[::-1])
