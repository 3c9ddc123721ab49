"""Each entry of a config is tried before any work, so that a refusal can name the key at fault."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import varinf as vi
from varinf._base.errors import InputError, TooLargeError
from varinf.lab.entries import Entry, model_digest
from varinf.lab.families import Place

T = TypeVar("T")


def try_out(trial: Callable[[Entry], T], entry: Entry, place: Place) -> T:
    """`trial(entry)`. If it fails, and passes without one of the arguments, blame that one."""
    try:
        return trial(entry)
    except TooLargeError as error:
        raise place.error(f"{error} (given {_given(entry)})", TooLargeError) from None
    except Exception as error:
        # Python starts a message about arguments with "function() ", which no config spells.
        cause = str(error).rpartition("() ")[2] or type(error).__name__
    for suspect in entry.arguments:
        others = {key: value for key, value in entry.arguments.items() if key != suspect}
        try:
            trial(replace(entry, arguments=others))
        except Exception:
            continue
        raise place.at(f"vary.{suspect}" if suspect in entry.varied else suspect).error(cause)
    raise place.error(f"{cause} (given {_given(entry)})")


def _given(entry: Entry) -> str:
    arguments = (f"{key} = {value!r}" for key, value in entry.arguments.items())
    return ", ".join(arguments) or "no arguments"


def try_model(entry: Entry, seed: int) -> str:
    """The digest of the model for this seed."""
    digest = model_digest(entry.model(seed))
    # The reference and each run build the model anew, and must all get the same one.
    if entry.is_users and model_digest(entry.model(seed)) != digest:
        raise InputError("two calls gave different models; take a `seed`, and draw from it alone")
    return digest


def try_functional(entry: Entry) -> None:
    toy = vi.examples.misconception()
    if entry.is_users:  # It may need the real model, so only its arguments are checked.
        inspect.signature(entry.make).bind(toy, **entry.arguments)
    else:
        entry.functional(toy)


def try_solver(entry: Entry) -> None:
    vi.solvers.driver.check_limits(**entry.solve_options)
    entry.solver()


def try_bound(entry: Entry) -> None:
    vi.bounding.interval.check_effort(**entry.arguments)
