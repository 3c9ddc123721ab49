"""What is optimised: beliefs, the functional, its Lagrangian and its stationarity conditions."""

from varinf.functionals.equations import constraints, energy, entropy, lagrangian, value
from varinf.functionals.factored import Bethe, FactoredEnergy
from varinf.functionals.functional import Beliefs, Functional, Multipliers, Point
from varinf.functionals.stationarity import (
    implied_beliefs,
    messages_from_multipliers,
    multipliers_from_messages,
    residual,
)

__all__ = [
    "Beliefs",
    "Bethe",
    "FactoredEnergy",
    "Functional",
    "Multipliers",
    "Point",
    "constraints",
    "energy",
    "entropy",
    "implied_beliefs",
    "lagrangian",
    "messages_from_multipliers",
    "multipliers_from_messages",
    "residual",
    "value",
]
