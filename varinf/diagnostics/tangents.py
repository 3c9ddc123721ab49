"""The changes of the beliefs that keep them consistent, as the null space of a sparse matrix.

A change is written δ = √b v, so that its length in the Fisher metric is that of v. The constraint
on a link's entry, Σ δ_a = δ_s, is divided by the root of the cluster's marginal m:

    Σ √(b_a / m) v_a − √(b_s / m) v_s = 0.

These ratios come from log beliefs, and none is much above 1, however small the beliefs are.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from varinf._base.arrays import Bools, Floats, Ints, finite_or_zero, log
from varinf.diagnostics.regions import flat
from varinf.functionals import Functional, Multipliers


@dataclass(frozen=True, eq=False)
class Constraints:
    """The consistency constraints as index arrays. Entries are numbered as in `flat`.

    Attributes:
        regions: the region of each entry; the clusters are numbered first.
        summed: with `summed_into`, the marginalisation: cluster entry `summed[i]` adds to link
            entry `summed_into[i]`.
        copied: the sepset entry that each link entry must equal.
        live: which entries may have a positive belief.
    """

    regions: Ints
    summed: Ints
    summed_into: Ints
    copied: Ints
    live: Bools

    @classmethod
    def of(cls, functional: Functional) -> "Constraints":
        """Those of a functional. Mean field has no links, and only normalises its rows."""
        operator = functional.operator
        live = flat(functional.live) > 0
        if not functional.holds_joints:
            rows = operator.clusters
            none = np.zeros(0, int)
            regions = np.asarray(rows.expand(np.arange(rows.count)))
            return cls(regions, none, none, none, live)
        maps = functional.layout.incidence
        sizes = functional.layout.region_sizes
        return cls(
            regions=np.repeat(np.arange(len(sizes)), sizes),
            summed=maps.entries,
            summed_into=maps.link_entries,
            copied=operator.clusters.size + maps.sepset_entries,
            live=live,
        )

    def gap(self, log_beliefs: Floats) -> float:
        """The largest difference in logs between a marginal and its sepset's belief."""
        live = self.live[self.copied]
        marginals = self._log_marginals(log_beliefs)[live]
        sepsets = log_beliefs[self.copied[live]]
        if not (np.isfinite(marginals).all() and np.isfinite(sepsets).all()):
            return np.inf
        return float(np.abs(marginals - sepsets).max(initial=0))

    def least_sepset(self, log_beliefs: Floats) -> float:
        """The least log belief of a live sepset entry that some link holds."""
        return float(log_beliefs[self.copied[self.live[self.copied]]].min(initial=0))

    def matrix(self, log_beliefs: Floats) -> tuple[sparse.csr_array, Ints]:
        """The constraints on v, with a column for each entry; and the region that owns each row.

        There is a row for each live link entry, which its cluster owns, and one for each region's
        normalisation.
        """
        marginals = self._log_marginals(log_beliefs)
        links = np.flatnonzero(self.live[self.copied])
        row_of_link = np.cumsum(self.live[self.copied]) - 1
        summed = self.summed[self.live[self.summed]]
        summed_into = self.summed_into[self.live[self.summed]]
        entries = np.arange(len(self.regions))

        rows = [row_of_link[summed_into], row_of_link[links], len(links) + self.regions]
        columns = [summed, self.copied[links], entries]
        values = [
            np.exp((log_beliefs[summed] - marginals[summed_into]) / 2),
            -np.exp((log_beliefs[self.copied[links]] - marginals[links]) / 2),
            np.exp(log_beliefs / 2),
        ]
        owners = np.append(np.zeros(len(links), int), np.arange(self.regions.max(initial=-1) + 1))
        owners[row_of_link[summed_into]] = self.regions[summed]
        matrix = sparse.csr_array(
            (np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))),
            shape=(len(owners), len(entries)),
        )
        return matrix, owners

    def conditionals(self, log_beliefs: Floats) -> sparse.csr_array:
        """b_a(column | row), between each two entries of one cluster's links."""
        marginals = finite_or_zero(self._log_marginals(log_beliefs))
        terms = log_beliefs[self.summed] - marginals[self.summed_into]
        places = (self.summed_into, self.summed)
        shape = (len(self.copied), len(self.regions))
        given_row = sparse.csr_array((np.exp(terms), places), shape)
        return given_row @ sparse.csr_array((np.ones(len(terms)), places), shape).T

    def multipliers(self, slopes: Floats, known: Bools) -> Multipliers:
        """The λ_as that come nearest to cancelling ∂F/∂b at the `known` entries."""
        links = len(self.copied)
        entries = np.arange(len(self.regions))
        rows = np.concatenate([self.summed, self.copied, entries])
        columns = np.concatenate([self.summed_into, np.arange(links), links + self.regions])
        signs = np.repeat([1.0, -1.0, 1.0], [len(self.summed), links, len(entries)])
        transpose = sparse.csr_array((signs, (rows, columns)))
        found = linalg.lsmr(transpose[known], slopes[known], atol=1e-13, btol=1e-13, maxiter=500)
        return Multipliers(found[0][:links])

    def _log_marginals(self, log_beliefs: Floats) -> Floats:
        terms = log_beliefs[self.summed]
        top = np.full(len(self.copied), np.finfo(float).min)
        np.maximum.at(top, self.summed_into, terms)
        sums = np.bincount(self.summed_into, np.exp(terms - top[self.summed_into]), len(top))
        return top + log(sums)  # type: ignore[no-any-return]
