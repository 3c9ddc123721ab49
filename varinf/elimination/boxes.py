"""Mean field's support: a box of states around an assignment of positive weight."""

from collections import defaultdict

import numpy as np

from varinf._base.arrays import Bools, Ints, logsumexp, run_sum
from varinf.elimination.factors import Factors
from varinf.elimination.support import SupportSearch, finish
from varinf.graphs.colouring import colour
from varinf.graphs.scopes import Scopes
from varinf.graphs.structure import Structure
from varinf.groups.base import ClusterGroup, by_link
from varinf.models.model import Model

_FEW_ENTRIES = 2**16
"""Groups with up to this many entries are searched as tables, where all zeros are seen at once."""


def feasible_box(model: Model, guarded: Bools) -> Bools:
    """A set of states for each variable, within which no `guarded` factor has a zero.

    The box is grown around an assignment of positive weight. It is empty if there is none.
    """
    structure = model.structure
    whole = _factors(model)
    risky = guarded & _has_zero(whole)
    if not risky.any():
        return structure.allowed
    assignment = _positive_assignment(whole, structure.allowed)
    if assignment is None:
        return np.zeros_like(structure.allowed)
    return _grown(whole, risky, _point(structure, assignment), structure.allowed)


def feasible_box_of_groups(model: Model) -> Bools:
    """`feasible_box` for all factors over several variables. A group's tables are formed only if
    they are few, or if they have zeros but no chain."""
    model = model.on_host()
    structure = model.structure
    groups = [group.prepared() for group in model.groups]
    are_few = sum(group.entries for group in groups) <= _FEW_ENTRIES
    if (are_few and all(g.has_dense for g in groups)) or not all(g.has_expected for g in groups):
        return feasible_box(model, structure.free_scopes.arities > 1)

    tables = model.without_groups()
    guarded = tables.structure.free_scopes.arities > 1
    risky = [
        index
        for index, scopes in enumerate(structure.group_scopes)
        if _touches_zero(groups[index], structure, scopes, structure.allowed).any()
    ]
    if not risky:
        return feasible_box(tables, guarded)
    expanded = tables.with_groups(model.groups[index] for index in risky).expanded()
    assignment = _positive_assignment(_factors(expanded), expanded.structure.allowed)
    if assignment is None:
        return np.zeros_like(structure.allowed)
    point = _point(structure, assignment[: len(structure.variables)])
    pairs = [(groups[index], structure.group_scopes[index]) for index in risky]
    whole = _factors(tables)
    return _grown(
        whole, guarded & _has_zero(whole), point, _grown_in_groups(pairs, structure, point)
    )


def _factors(model: Model) -> Factors:
    structure = model.structure
    return Factors(structure.scopes, structure.variables.cardinalities, model.host_flat())


def _has_zero(factors: Factors) -> Bools:
    return run_sum(factors.logs == -np.inf, factors.sizes) > 0


def _point(structure: Structure, assignment: Ints) -> Bools:
    """The box of one assignment."""
    box = np.zeros_like(structure.allowed)
    box[structure.variables.offsets[:-1] + assignment] = True
    return box


def _positive_assignment(whole: Factors, allowed: Bools) -> Ints | None:
    """The search tries first the states that have most weight in the factors' own marginals."""
    counts = whole.counts
    preference = np.where(allowed, 0.0, -np.inf)
    singles = Scopes.singles(np.arange(len(counts)))
    with_evidence = Factors(whole.scopes + singles, counts, np.append(whole.logs, preference))
    by_variable = np.split(preference, np.cumsum(counts)[:-1])
    for index, scope in enumerate(whole.scopes):
        for axis, variable in enumerate(scope):
            rows = np.moveaxis(whole.table(index), axis, 0).reshape(counts[variable], -1)
            by_variable[variable] += logsumexp(rows, 1)
    return finish(SupportSearch(with_evidence).find(preference))


def _grown(whole: Factors, risky: Bools, box: Bools, largest: Bools) -> Bools:
    """Widen each variable in turn, within the `largest` box, as far as the risky factors let it."""
    box = box.copy()
    ends = np.cumsum(whole.counts)[:-1]
    states = np.split(box, ends)  # Views, so that widening one widens the box.
    watching: defaultdict[int, list[int]] = defaultdict(list)
    for index in np.flatnonzero(risky).tolist():
        for variable in whole.scopes[index]:
            watching[variable].append(index)
    for variable, safe in enumerate(np.split(largest.copy(), ends)):
        states[variable][:] = True
        for index in watching[variable]:
            scope = whole.scopes[index]
            in_box = whole.table(index)[np.ix_(*(states[member] for member in scope))]
            part = np.moveaxis(in_box, scope.index(variable), 0)
            safe &= (part > -np.inf).reshape(len(safe), -1).all(1)
        states[variable][:] = safe
    return box


def _touches_zero(group: ClusterGroup, structure: Structure, scopes: Ints, box: Bools) -> Bools:
    supports = box[structure.variables.states_of(scopes.ravel())].reshape(len(scopes), -1)
    return np.asarray(group.has_zero(by_link(supports, group.shape)))


def _grown_in_groups(
    groups: list[tuple[ClusterGroup, Ints]], structure: Structure, box: Bools
) -> Bools:
    """Widen a class of variables at a time, by one state. No two of a class share a cluster."""
    variables = structure.variables
    clusters = sum((Scopes.rows(scopes) for _, scopes in groups), Scopes.of([]))
    by_variable = clusters.owners[np.argsort(clusters.members, kind="stable")]
    degrees = np.bincount(clusters.members, minlength=len(variables))
    colours = colour(Scopes(by_variable, degrees))
    for own in range(colours.max() + 1):
        members = np.flatnonzero(colours == own)
        for state in range(variables.cardinalities[members].max()):
            trying = members[variables.cardinalities[members] > state]
            entries = variables.offsets[trying] + state
            wider = box.copy()
            wider[entries] = structure.allowed[entries]
            blamed = np.zeros(len(variables), bool)
            for group, scopes in groups:
                blamed[scopes[_touches_zero(group, structure, scopes, wider)]] = True
            box = box.copy()
            box[entries] |= wider[entries] & ~blamed[trying]
    return box
