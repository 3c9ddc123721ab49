"""Derivatives of every order of ln Z, from one run of the engine on `Jets`.

Both functions give the gradient of ln Z, differentiated once more along each of some directions.
They differ in their coordinates: log tables, or multipliers of the tables, which can leave zero.
Arrays are `[entry, row]` over the engine's leaves, with a first axis of parts where they are jets.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from varinf._base.arrays import Bools, Floats, Ints, finite_or_zero, log, run_max, run_sum
from varinf.elimination.arithmetic import subset_pairs
from varinf.elimination.engine import Engine, Limits

# Shifts may exceed a direction's expected size this many times, at a cost of four digits in 16.
_MAX_SHIFT = 1e4


class _Derivative(NamedTuple):
    log_z: Floats
    beliefs: Floats
    value: Floats


def in_logs(
    engine: Engine, limits: Limits, logs: Floats, *directions: Floats
) -> tuple[Floats, Floats]:
    """ln Z, and the beliefs ∂ ln Z/∂θ; with directions, their derivative, a joint cumulant."""
    if not directions:
        return engine.calibrate(logs.ravel(), limits)
    steps = [np.where(logs == -np.inf, 0.0, direction) for direction in directions]
    run = partial(_shifted_in_logs, engine, limits, logs)
    log_z, _, cumulant = _accurately(run, steps, np.zeros(logs.shape, bool), engine.sizes)
    return log_z, cumulant


def in_multipliers(
    engine: Engine, limits: Limits, scales: Floats, multipliers: Floats, *directions: Floats
) -> tuple[Floats, Floats]:
    """ln Z and ∂ ln Z/∂w for the tables w × exp(scales), at multipliers w of 0 or 1.

    Where Z = 0, a derivative that involves a multiplier of 0 is NaN, and any other is 0.
    """
    zero = multipliers == 0
    run = partial(_shifted_in_multipliers, engine, limits, scales, multipliers)
    log_z, _, slopes = _accurately(run, directions, zero, engine.sizes)
    undefined = zero
    for direction in directions:
        undefined = undefined | ((direction != 0) & zero).any(0)
    for direction in directions:
        undefined = undefined & direction.any(0)
    return log_z, np.where(log_z == -np.inf, np.where(undefined, np.nan, 0.0), slopes)


def _accurately(
    run: Callable[..., _Derivative], directions: Sequence[Floats], zero: Bools, sizes: Ints
) -> _Derivative:
    """A derivative along directions of either sign, although jets are logs and have no sign.

    `run` shifts each leaf's direction until it is not negative. That cannot be done at a `zero`.
    It also loses the answer to rounding if the shift is huge, as in the gradient of the log of a
    tiny marginal. In those cases the negative part of a direction takes a run of its own.
    """
    # The derivative at a zero can overflow, and a direction can hold NaN.
    with np.errstate(over="ignore", invalid="ignore"):
        result = _by_signs(run, directions, zero)
        for direction in directions:
            shifts = _shifts(np.where(zero, 0.0, direction), sizes).sum(0)
            expected = (result.beliefs * np.abs(direction)).sum(0)
            if ((shifts > _MAX_SHIFT * expected) & (result.log_z > -np.inf)).any():
                return _by_signs(run, directions, np.ones_like(zero))
    return result


def _by_signs(
    run: Callable[..., _Derivative], directions: Sequence[Floats], split: Bools
) -> _Derivative:
    """The derivative is linear in each direction, so its negative entries in `split` go apart."""
    choices = []
    for direction in directions:
        apart = split & (direction < 0)
        pieces = [(1, np.where(apart, 0.0, direction)), (-1, np.where(apart, -direction, 0.0))]
        choices.append([(sign, step) for sign, step in pieces if step.any()] or pieces[:1])
    total = np.zeros(split.shape)
    for choice in itertools.product(*choices):
        term = run(*(step for _, step in choice))
        total += math.prod(sign for sign, _ in choice) * term.value
    return term._replace(value=total)


def _shifts(direction: Floats, sizes: Ints) -> Floats:
    """What must be added to each leaf's direction so that none of it is negative."""
    return np.maximum(run_max(-direction, sizes), 0)


def _shifted_in_logs(engine: Engine, limits: Limits, logs: Floats, *steps: Floats) -> _Derivative:
    """The jet of exp(θ + Σ s_i t_i). A constant added to one leaf's t_i changes no belief."""
    sizes = engine.sizes
    parts = [logs]
    for step in steps:
        log_step = log(step - _each_entry(-run_max(-step, sizes), sizes))
        parts += [part + log_step for part in parts]
    jets = np.stack(parts)
    log_z, messages = engine.log_messages(jets, limits)
    moments = _log_product(jets, messages)
    moments = np.exp(moments - _log_totals(moments[0], sizes))
    return _Derivative(log_z, moments[0], _quotient(moments, moments, sizes)[-1])


def _shifted_in_multipliers(
    engine: Engine, limits: Limits, scales: Floats, multipliers: Floats, *steps: Floats
) -> _Derivative:
    """The jet of message × exp(scales) ÷ Z, for steps that are not negative at any zero.

    The leaf w + Σ s_i t_i is multiplied by g = Π (1 + s_i c_i), with shifts c_i so large that no
    part of its jet is negative. That divides the result by g, which the last line undoes.
    """
    sizes = engine.sizes
    shifted = [multipliers]
    g = [np.ones(multipliers.shape)]
    for step in steps:
        shift = len(steps) * _each_entry(_shifts(step, sizes), sizes)
        shifted += [part * shift + step * g_part for part, g_part in zip(shifted, g, strict=True)]
        g += [g_part * shift for g_part in g]
    jets = log(np.maximum(np.stack(shifted), 0))  # Rounding can leave a part just below 0.

    log_z, messages = engine.log_messages(jets + scales, limits)
    messages += scales
    messages -= _log_totals(jets[0] + messages[0], sizes)
    moments = np.exp(_log_product(jets, messages))
    slopes = _quotient(np.exp(messages), moments, sizes)
    terms = [slopes[first] * g[rest] for first, rest in subset_pairs(len(g) - 1)]
    return _Derivative(log_z, moments[0], reduce(np.add, terms))


def _log_product(x: Floats, y: Floats) -> Floats:
    """The product of two jets of logs, by Leibniz's rule."""
    return np.stack(
        [
            reduce(np.logaddexp, (x[first] + y[rest] for first, rest in subset_pairs(whole)))
            for whole in range(len(x))
        ]
    )


def _log_totals(logs: Floats, sizes: Ints) -> Floats:
    """For each entry, the log of its leaf's sum; 0 if that sum is 0."""
    top = _each_entry(finite_or_zero(run_max(logs, sizes)), sizes)
    totals = run_sum(np.exp(logs - top), sizes)
    return top + _each_entry(np.log(np.maximum(totals, 1.0)), sizes)


def _quotient(jet: Floats, moments: Floats, sizes: Ints) -> Floats:
    """A jet divided by each leaf's sum of `moments`, a jet whose first part sums to 1."""
    totals = [_each_entry(run_sum(part, sizes), sizes) for part in moments]
    quotient = jet.copy()
    for whole in range(1, len(jet)):
        for known, rest in subset_pairs(whole):
            if rest:
                quotient[whole] -= quotient[known] * totals[rest]
    return quotient


def _each_entry(by_leaf: Floats, sizes: Ints) -> Floats:
    return np.repeat(by_leaf, sizes, axis=0)
