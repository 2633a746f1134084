"""The textbook formulas in plain NumPy: slow, short, and independent of the engine.

Columns hold integer codes, with -1 for a missing cell. Tables have axes `(*parents, child)`.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from bncount.core.graph import ByName, Graph

__all__ = ["count", "estimate", "log_likelihood"]

Tables = ByName[np.ndarray]


def count(
    graph: Graph,
    codes: ByName[ArrayLike],
    sizes: ByName[int],
    weights: ArrayLike | None = None,
) -> Tables:
    """N(parents, child) for each node, over the rows in which that family is complete.

    Args:
        graph: A Graph.
        codes: Each node's column of integer codes, with -1 for a missing cell.
        sizes: Each node's number of states.
        weights: A number for each row.

    Returns:
        Each node's array: int64, or float64 with weights.

    Example:
        >>> import bncount as bn
        >>> bn.reference.count(bn.Graph(nodes=["a"]), {"a": [0, 1, 1, -1]}, {"a": 2})
        {'a': array([1, 2])}
    """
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
    """P(child | parents) = N(parents, child) / N(parents), and uniform where N(parents) is 0.

    Args:
        counts: Each node's array, as from `count`.
        prior: A pseudo-count that is first added to each cell.

    Returns:
        Each node's array of probabilities.

    Example:
        >>> import bncount as bn
        >>> import numpy as np
        >>> bn.reference.estimate({"a": np.array([1, 2])}, prior=1)
        {'a': array([0.4, 0.6])}
    """
    tables = {}
    for node, table in counts.items():
        joint = table + prior
        parents = joint.sum(axis=-1, keepdims=True)
        uniform = np.full(joint.shape, 1 / joint.shape[-1])
        tables[node] = np.divide(joint, parents, out=uniform, where=parents > 0)
    return tables


def log_likelihood(counts: Tables, tables: Tables) -> float:
    """The sum of count x log-probability over the cells that were seen.

    Args:
        counts: Each node's array, as from `count`.
        tables: Each node's probabilities, as from `estimate`.

    Returns:
        The natural log of the rows' probability, which is -inf if one is impossible.

    Example:
        >>> import bncount as bn
        >>> import numpy as np
        >>> counts = {"a": np.array([1, 1])}
        >>> round(bn.reference.log_likelihood(counts, bn.reference.estimate(counts)), 3)
        -1.386
    """
    with np.errstate(divide="ignore"):
        return float(sum((n[n > 0] * np.log(tables[v][n > 0])).sum() for v, n in counts.items()))
