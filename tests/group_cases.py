"""Each kind of group beside its definition, which is written out here in plain Python."""

import itertools
from typing import NamedTuple

import numpy as np

import varinf as vi
from varinf import groups


class Case(NamedTuple):
    """`make(scopes)` is the group, and `log_value(cluster, states)` one entry of its tables."""

    shape: tuple
    make: object
    log_value: object

    def tables(self, count):
        states = list(itertools.product(*map(range, self.shape)))
        values = [[self.log_value(cluster, x) for x in states] for cluster in range(count)]
        return np.array(values, float).reshape(count, *self.shape)

    def alone(self, count):
        """A model of `count` clusters that share no variable."""
        scopes = np.arange(count * len(self.shape)).reshape(count, -1)
        unary = [np.zeros(states) for states in self.shape * count]
        return vi.Model.from_groups(unary, [self.make(scopes)])


def holds(condition):
    return 0.0 if condition else -np.inf


def cases(count, seed=0, scale=1.0, zeros=0.2, arity=4):
    """Parameters for `count` clusters, with this share of zeros where a kind can have them."""
    rng = np.random.default_rng(seed)

    def logs(*shape):
        values = rng.normal(0, scale, shape)
        return np.where(rng.random(shape) < zeros, -np.inf, values)

    bits = (2,) * arity
    each = logs(count, 2, 3, 2)
    shared = logs(6, 6)
    strength = logs(count)
    slope, cap = scale * rng.random((2, count))
    odd = rng.random(count) < 0.5
    signs = rng.random((count, arity)) < 0.5
    by_number = logs(count, arity + 1)
    listed = [(0, 0, 0), (1, 2, 0), (1, 1, 1), (0, 2, 1), (1, 0, 0), (1, 1, 0), (1, 2, 1)]
    values = logs(count, len(listed))
    return {
        "tables": Case((2, 3, 2), lambda s: groups.Tables(s, each), lambda c, x: each[c][x]),
        "shared": Case((6, 6), lambda s: groups.Tables(s, shared), lambda c, x: shared[x]),
        "potts": Case(
            (3, 3),
            lambda s: groups.Potts(s, strength),
            lambda c, x: strength[c] if x[0] == x[1] else 0,
        ),
        "truncated": Case(
            (3, 6),
            lambda s: groups.Truncated(s, slope, 3 * cap, power=2),
            lambda c, x: -min(slope[c] * (x[0] - x[1]) ** 2, 3 * cap[c]),
        ),
        "parity": Case(
            bits, lambda s: groups.Parity(s, odd), lambda c, x: holds(sum(x) % 2 == odd[c])
        ),
        "clauses": Case(
            bits, lambda s: groups.Clauses(s, signs), lambda c, x: holds((signs[c] == x).any())
        ),
        "or": Case(
            bits, lambda s: groups.Or(s[:, :-1], s[:, -1]), lambda c, x: holds(any(x[:-1]) == x[-1])
        ),
        "and": Case(
            bits,
            lambda s: groups.And(s[:, :-1], s[:, -1]),
            lambda c, x: holds(all(x[:-1]) == x[-1]),
        ),
        "count": Case(
            bits, lambda s: groups.Count(s, by_number), lambda c, x: by_number[c, sum(x)]
        ),
        "sparse": Case(
            (2, 3, 2),
            lambda s: groups.Sparse(s, listed, values),
            lambda c, x: values[c, listed.index(x)] if x in listed else -np.inf,
        ),
    }


KINDS = list(cases(1))
