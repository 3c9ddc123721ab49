"""Models from the objects of pgmpy, pyAgrum and networkx, none of which is imported here."""

from typing import Any

import numpy as np

from varinf._base.arrays import Floats
from varinf._base.errors import InputError
from varinf.models.model import Model, log_weights

_SPIN = np.array([-1.0, 1.0])


def from_pgmpy(network: Any) -> Model:
    """From a discrete Bayesian network, Markov network or factor graph. No table is rescaled."""
    if hasattr(network, "get_cpds"):
        if missing := set(network.nodes) - {cpd.variable for cpd in network.get_cpds()}:
            raise InputError(f"variable {min(map(str, missing))} has no CPD")
        factors = network.get_cpds()
    else:
        factors = getattr(network, "factors", None)
    if factors is None or not all(hasattr(factor, "state_names") for factor in factors):
        raise InputError(f"expected a discrete pgmpy model, not a {type(network).__name__}")
    states: dict[Any, list[Any]] = {}
    tables = []
    for factor in factors:
        orders = []
        for name in factor.variables:
            own = list(factor.state_names[name])
            if set(first := states.setdefault(name, own)) != set(own):
                raise InputError(f"variable {name} has the states {first} and also {own}")
            orders.append([own.index(state) for state in first])
        tables.append((factor.variables, np.asarray(factor.values)[np.ix_(*orders)]))
    return Model.from_potentials(states, tables)


def from_pyagrum(network: Any) -> Model:
    """From a `BayesNet` or a `MarkovRandomField`. No table is rescaled."""
    if hasattr(network, "cpt") and not hasattr(network, "utility"):
        tensors = map(network.cpt, sorted(network.nodes()))
    elif hasattr(network, "factor"):
        tensors = map(network.factor, sorted(network.factors(), key=sorted))
    else:
        raise InputError(
            f"expected a BayesNet or MarkovRandomField, not a {type(network).__name__}"
        )
    variables = map(network.variable, sorted(network.nodes()))
    return Model.from_potentials(
        {variable.name(): variable.labels() for variable in variables},
        [(tensor.names[::-1], tensor.toarray()) for tensor in tensors],
    )


def from_networkx(graph: Any) -> Model:
    """A pairwise model, from the attributes of a graph's nodes and edges.

    A table is `potential` or `log_potential`; or, for spins, a node's `field` and an edge's
    `coupling` or `weight`. A node may give its `states`, and needs no table. The rows of an edge's
    table are its source's states. An undirected edge has no source, so unless its table is
    symmetric it must name that node as `rows`.
    """
    counts, factors = dict[Any, int](), []
    for name, data in graph.nodes(data=True):
        if (table := _table(data, [name], ["field"], _SPIN)) is not None:
            factors.append(([name], table))
    for *scope, data in graph.edges(data=True):
        table = _table(data, scope, ["coupling", "weight"], np.outer(_SPIN, _SPIN))
        if table is None:
            raise InputError(f"edge {scope} has no potential, log_potential, coupling or weight")
        known = graph.is_directed() or np.array_equal(table, table.T)
        if data.get("rows", scope[0]) not in scope or not (known or "rows" in data):
            raise InputError(
                f"edge {scope} needs `rows`: the node whose states are its table's rows"
            )
        factors.append((scope if data.get("rows", scope[0]) == scope[0] else scope[::-1], table))
    for scope, table in factors:
        counts.update(zip(scope, table.shape, strict=False))
    states = {name: data.get("states", counts.get(name)) for name, data in graph.nodes(data=True)}
    for name in (name for name, own in states.items() if own is None):
        raise InputError(f"node {name} has no table and no edge, so it needs `states`")
    return Model(states, factors)


def _table(data: dict[str, Any], scope: list[Any], spins: list[str], pattern: Floats) -> Any:
    if "potential" in data and "log_potential" in data:
        raise InputError(f"{scope} has both a potential and a log_potential")
    if "potential" in data:
        return log_weights(data["potential"], scope)
    if "log_potential" in data:
        return np.asarray(data["log_potential"])
    return next((data[key] * pattern for key in spins if key in data), None)
