"""The search for a good structured mean field: over its blocks, and over where it starts."""

import math
from collections.abc import Callable, Generator

import numpy as np

from varinf._base.arrays import Ints
from varinf.bounding.mean_field import Ascent, BlockMeanField
from varinf.bounding.side import Bound, Track
from varinf.bounding.survey import Survey
from varinf.elimination.factors import Factors
from varinf.elimination.support import SupportSearch
from varinf.graphs.colouring import colour
from varinf.graphs.cutsets import tractable_blocks
from varinf.graphs.mini_buckets import Cap
from varinf.graphs.orders import Order
from varinf.graphs.scopes import Scopes
from varinf.models.results import Kind

_ENOUGH = 0.01
_LEAST_COST = 0.02
_PATIENCE = 40  # Tries without a gain, after which the search gives up.


class LowerSearch:
    """Each try sets uncertain variables inside large tractable blocks, at random, and climbs from
    an assignment: one drawn from an earlier Q, or one that the upper bound's beliefs suggest."""

    def __init__(self, factors: Factors, cap: Cap, survey: Callable[[], Survey]) -> None:
        self.factors, self.cap, self.survey = factors, cap, survey
        self.best: tuple[BlockMeanField, Ascent] | None = None
        self._rng = np.random.default_rng(0)

    def track(self) -> Track:
        search = SupportSearch(self.factors)
        start = yield from search.find(self.survey().marginals)
        if start is None:
            yield Bound(Kind.UPPER, -math.inf, "search for a support")
            return
        field, tries, idle = BlockMeanField(self.factors, _independent_sets(self.factors)), 0, 0
        while idle < _PATIENCE:
            record = self.best[1].bound if self.best else -math.inf
            assert start is not None  # One search found a support, so every search does.
            ascent = yield from self._climb(field, start)
            if len(field.blocks) == 1:
                return
            tries, idle = tries + 1, 0 if ascent.bound > record + _ENOUGH / 10 else idle + 1
            survey = self.survey()
            if tries in (1, 2) or idle % 6 == 5:
                noise = self._rng.gumbel(size=len(survey.marginals)) * (tries > 2) / 2
                start = yield from search.find(np.log(survey.marginals) + noise)
            elif self.best:
                # A try that came close goes on, so that the search can cross a plateau.
                source = (field, ascent) if ascent.bound > record - 1 else self.best
                start = source[0].choose(source[1], self._rng if tries % 2 else None)
            yield None
            spread = self._rng.choice([0.2, 0.5, 1.0])
            costs = (survey.entropies + _LEAST_COST) ** self._rng.uniform(0.3, 1)
            costs *= self._rng.lognormal(0, spread, len(costs))
            counts = self.factors.counts.tolist()
            blocks = tractable_blocks(self.factors.graph, counts, self.cap, costs.tolist())
            yield None
            field = BlockMeanField(self.factors, blocks)

    def _climb(self, field: BlockMeanField, start: Ints) -> Generator[Bound, None, Ascent]:
        structured = any(block.engine.order.width for block in field.blocks)
        method, ascent = "structured mean field" if structured else "mean field", field.at(start)
        yield Bound(Kind.LOWER, ascent.bound - self.factors.rounding, "one assignment")
        steps = field.ascend(ascent, _ENOUGH)
        for ascent in steps:
            yield Bound(Kind.LOWER, ascent.bound - self.factors.rounding, method)
        if self.best is None or ascent.bound > self.best[1].bound:
            self.best = (field, ascent)
        return ascent


def _independent_sets(factors: Factors) -> list[Order]:
    """Blocks in which no two variables share a factor: naive mean field."""
    scopes, free = factors.scopes, np.array(factors.free, np.int64)
    degrees = np.bincount(scopes.members, minlength=len(factors.counts))
    holders = Scopes(scopes.owners[np.argsort(scopes.members, kind="stable")], degrees)
    colours = colour(holders.take(free))
    classes = [free[colours == c] for c in range(colours.max(initial=0) + 1)]
    return [Order(members.tolist(), 0, factors.counts[members].sum()) for members in classes]
