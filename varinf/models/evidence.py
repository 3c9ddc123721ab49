"""What a user's evidence means: which variable, and which state or which likelihoods."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from varinf._base.arrays import Array, is_traced
from varinf._base.errors import InputError
from varinf.graphs.variables import Variables

Evidence: TypeAlias = Mapping[Any, Any]


def split_evidence(
    variables: Variables, evidence: Evidence
) -> tuple[dict[int, int], dict[int, Array]]:
    """Evidence by variable index: the observed states, and the likelihoods as they were given."""
    hard, soft = {}, {}
    for variable, (name, value) in zip(variables.indices(evidence), evidence.items(), strict=True):
        if is_traced(value) and value.ndim == 0:
            raise InputError(f"the state of {name} is traced: give it as one-hot likelihoods")
        if not isinstance(value, list | tuple) and np.ndim(value) == 0:
            label = value.item() if hasattr(value, "item") else value
            hard[variable] = variables.state(variable, label)
        else:
            soft[variable] = value
    return hard, soft
