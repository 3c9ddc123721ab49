"""The interface between message passing and the clusters' tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from varinf._base.arrays import Array
from varinf._base.errors import InputError
from varinf._base.pytree import Pytree
from varinf.operator.domains import Domain


class ClusterGroup(Pytree, ABC):
    """Clusters of one kind, held by whatever parameters describe their tables ψ. A pytree.

    Messages, the residual and ln Z need only `send`, so a group never has to form its tables.
    """

    @abstractmethod
    def send(self, domain: Domain, incoming: Sequence[Array]) -> Sequence[Array]:
        """The messages out of the clusters: m_k(x_k) = Σ ψ(x) Π_{j ≠ k} n_j(x_j), not normalised.

        Args:
            domain: the arithmetic, in plain numbers or in logs. A formula that is written with its
                methods serves both.
            incoming: n_k for the k-th link of every cluster, as an array [cluster, state].
        """

    def power(self, exponents: Array) -> "ClusterGroup":
        """The group with each cluster's table raised to its own positive exponent.

        It is needed where counting numbers are not 1, as in `TreeReweighted`.
        """
        raise InputError(f"{type(self).__name__} has no `power`, which counting numbers need")

    def dense(self) -> Array:
        """The log tables, [cluster, state, state, ...], for the methods that need every entry."""
        raise InputError(f"{type(self).__name__} has no `dense` tables, which this needs")

    @property
    def has_dense(self) -> bool:
        """Whether `dense` is implemented."""
        return type(self).dense is not ClusterGroup.dense

    def converted(self, domain: Domain) -> "ClusterGroup":
        """The group on which `send` will be called many times in this domain.

        Override it to convert parameters once. Each table may be scaled by any constant, unless the
        domain is that of logs.
        """
        return self
