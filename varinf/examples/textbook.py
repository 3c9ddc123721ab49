"""Small models that the literature works by hand."""

import numpy as np

from varinf._base.arrays import Array, Floats
from varinf.models.model import Model


def _binary(first: Array) -> Floats:
    """A conditional table from the probability of the child's first state."""
    first = np.asarray(first, float)
    return np.stack([first, 1 - first], axis=-1)


def asia() -> Model:
    """The chest-clinic network of Lauritzen and Spiegelhalter (1988)."""
    names = ["asia", "tub", "smoke", "lung", "bronc", "either", "xray", "dysp"]
    return Model.from_potentials(
        dict.fromkeys(names, ("yes", "no")),
        [
            (["asia"], _binary(0.01)),
            (["asia", "tub"], _binary([0.05, 0.01])),
            (["smoke"], _binary(0.5)),
            (["smoke", "lung"], _binary([0.1, 0.01])),
            (["smoke", "bronc"], _binary([0.6, 0.3])),
            (["tub", "lung", "either"], _binary([[1, 1], [1, 0]])),
            (["either", "xray"], _binary([0.98, 0.05])),
            (["either", "bronc", "dysp"], _binary([[0.9, 0.7], [0.8, 0.1]])),
        ],
    )


def student() -> Model:
    """The extended student network of Koller and Friedman, with illustrative tables.

    Coherence, Difficulty, Intelligence, Grade, SAT, Letter, Job and Happy go by their initials.
    """
    grade = [[[0.3, 0.4, 0.3], [0.05, 0.25, 0.7]], [[0.9, 0.08, 0.02], [0.5, 0.3, 0.2]]]
    return Model.from_potentials(
        {
            "C": ("low", "high"),
            "D": ("easy", "hard"),
            "I": ("low", "high"),
            "G": ("A", "B", "C"),
            "S": ("low", "high"),
            "L": ("weak", "strong"),
            "J": ("no", "yes"),
            "H": ("no", "yes"),
        },
        [
            (["C"], _binary(0.5)),
            (["C", "D"], _binary([0.4, 0.8])),
            (["I"], _binary(0.7)),
            (["I", "D", "G"], grade),
            (["I", "S"], _binary([0.95, 0.2])),
            (["G", "L"], _binary([0.1, 0.4, 0.99])),
            (["L", "S", "J"], _binary([[0.9, 0.6], [0.4, 0.1]])),
            (["G", "J", "H"], _binary([[0.3, 0.05], [0.6, 0.2], [0.9, 0.4]])),
        ],
    )


def misconception() -> Model:
    """Koller and Friedman's four-cycle, on which belief propagation is far from exact."""
    return Model.from_potentials(
        dict.fromkeys("ABCD", 2),
        [
            (["A", "B"], [[30, 5], [1, 10]]),
            (["B", "C"], [[100, 1], [1, 100]]),
            (["C", "D"], [[1, 100], [100, 1]]),
            (["D", "A"], [[100, 1], [1, 100]]),
        ],
    )
