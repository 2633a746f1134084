"""Tables that the caller gives: those of a model built by hand, or of an intervention."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bncount.core.errors import DataError
from bncount.core.flat_tables import NodeTables, flat, split
from bncount.core.graph import Graph
from bncount.core.labels import Name, States
from bncount.core.sparse import Sparse, Stored, posterior_mean
from bncount.core.table import Table, aligned, has_states, stored
from bncount.inference.queries import certain
from bncount.models.evidence import (
    code_of,
    has_weights,
    is_label,
    items_of,
    position_of,
    weights_of,
)

ROW_SUM_TOLERANCE = 1e-3 * (1 + 1e-9)  # published tables are off by up to 0.001


def checked_table(table: ArrayLike | Table, states: States) -> Stored:
    *_, node = states
    if isinstance(table, Table):
        if not has_states(table, states):
            raise DataError(
                f"the table of {node!r} must have the axes {tuple(states)}, with the same states"
            )
        own = stored(table, states)
        if isinstance(own, Sparse) and own.formula and own.formula.function is posterior_mean:
            return own  # its rows sum to 1 by the formula
        table = aligned(table, states)
    values, shape = np.asarray(table, np.float64), tuple(map(len, states.values()))
    if values.shape != shape:
        raise DataError(
            f"the table of {node!r} must have the shape {shape}, for the axes {tuple(states)},"
            f" not {values.shape}"
        )
    if not (values >= 0).all():
        raise DataError(f"the table of {node!r} holds {values.min()}, which is no probability")
    sums = values.sum(axis=-1, keepdims=True)
    off = np.abs(sums - 1)
    if off.max() > ROW_SUM_TOLERANCE:
        raise DataError(
            f"a row in the table of {node!r} sums to {sums.flat[off.argmax()]:.6g}, not 1;"
            f" the last axis must run over the states of {node!r}"
        )
    # A fitted table stays as it is, though the rounding of its sums grows with their length.
    return np.where(off > max(1e-12, shape[-1] * np.finfo(float).eps), values / sums, values)


def intervened(
    model: NodeTables, settings: Any
) -> tuple[Graph, States, np.ndarray, dict[int, Sparse]]:
    """The tables come as the `held` and `sparse` of a FlatTables."""
    nodes, new = model.graph.nodes, dict[Name, Stored]()
    for name, value in items_of(settings, "the settings must map nodes to labels"):
        node = nodes[position_of(flat(model), name)]
        states = model.states[node]
        if is_label(value, states):
            row = certain(len(states), code_of(flat(model), node, value))
        elif has_weights(value):
            row = weights_of(flat(model), node, value, "probability")
        else:
            raise TypeError(
                f"the setting of {node!r} must be one label, or a dict from label to probability,"
                f" not {value!r}"
            )
        if abs(row.sum() - 1) > ROW_SUM_TOLERANCE:
            raise DataError(f"the probabilities for {node!r} sum to {row.sum():.6g}, not 1")
        new[node] = checked_table(row, {node: states})
    graph = Graph.from_parents({n: () if n in new else model.graph.parents(n) for n in nodes})
    tables = [new[node] if node in new else flat(model).stored(v) for v, node in enumerate(nodes)]
    return graph, model.states, *split(tables)
