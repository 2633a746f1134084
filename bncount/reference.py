"""The textbook formulas in plain NumPy: slow, short, and independent of the engine.

Columns hold integer codes, with -1 for a missing cell. Tables have axes `(*parents, child)`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bncount.core.graph import Graph

Tables = Mapping[Any, np.ndarray]


def count(
    graph: Graph,
    codes: Mapping[Any, ArrayLike],
    sizes: Mapping[Any, int],
    weights: ArrayLike | None = None,
) -> Tables:
    """N(parents, child) for each node, over the rows in which that family is complete."""
    counts = {}
    for node in graph.nodes:
        family = (*graph.parents(node), node)
        rows = np.array([codes[name] for name in family], np.int64)
        complete = (rows >= 0).all(axis=0)
        amounts = np.int64(1) if weights is None else np.asarray(weights, np.float64)[complete]
        counts[node] = np.zeros([sizes[name] for name in family], amounts.dtype)
        np.add.at(counts[node], tuple(rows[:, complete]), amounts)
    return counts


def estimate(counts: Tables, prior: float = 0.0) -> Tables:
    """P(child | parents) = N(parents, child) / N(parents), and uniform where N(parents) is 0."""
    tables = {}
    for node, table in counts.items():
        joint = table + prior
        parents = joint.sum(axis=-1, keepdims=True)
        uniform = np.full(joint.shape, 1 / joint.shape[-1])
        tables[node] = np.divide(joint, parents, out=uniform, where=parents > 0)
    return tables


def log_likelihood(counts: Tables, tables: Tables) -> float:
    """The sum of count x log-probability over the cells that were seen."""
    with np.errstate(divide="ignore"):
        return float(sum((n[n > 0] * np.log(tables[v][n > 0])).sum() for v, n in counts.items()))
