"""The best tree over the columns, with or without a class above it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from bncount.core.aliases import Data, Tiers, Weights
from bncount.core.errors import preview, warn_of_data
from bncount.core.graph import Graph
from bncount.core.labels import Name, StatesLike, plain
from bncount.core.layout import Family
from bncount.data.reading import Missing, Unknown
from bncount.learn.structure.constraints import Constraints
from bncount.learn.structure.forests import best_directed_forest, best_forest
from bncount.learn.structure.pair_terms import pair_gains
from bncount.learn.structure.search_data import SearchData, check_weights_apart, search_reading
from bncount.learn.structure.table_limits import (
    MOST_TOTAL_CELLS,
    cells_of,
    check_given,
    within_total,
)
from bncount.models.scores import Score, check_score
from bncount.passes.pair_counts import PairCounts


def chow_liu(
    data: Data,
    *,
    columns: Iterable[Name] | None = None,
    root: Name | None = None,
    tiers: Tiers = (),
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Learn the tree of highest likelihood, in one pass over `data`.

    The tree is the exact optimum among those that obey `tiers`. If its tables would have over 2^26
    cells in all, the largest are ruled out, and the result may be a forest.

    Args:
        data: Any source that `fit` takes.
        columns: The nodes of the tree. By default, all columns but that of the weights.
        root: The node that all arcs point away from. By default, the first column that `tiers`
            allows.
        tiers: Groups of nodes, the earliest first. No arc goes from a later group to an earlier
            one. A node in no group is free.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array.
        missing: `"raise"`, `"drop"` to skip rows with a missing cell, or `"available"` to judge
            each arc by its gain a row, on the rows that are complete in its family.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        A Graph in which each node has at most one parent.

    Raises:
        ValueError: `root` is in `tiers`, but not in its first group.
        DataError: A column is absent, or `fit` would refuse the rows.

    Warns:
        DataWarning: A column looks like an ID, and so gets no arcs, unless it is `root` or is named
            in `columns` or `states`. Or arcs were left out to keep the tables small enough to fit.

    Example:
        >>> import bncount as bn
        >>> data = {"a": [0, 0, 1, 1, 1], "b": [0, 0, 0, 1, 1], "c": [0, 0, 0, 0, 1]}
        >>> bn.chow_liu(data, root="b").to_string()
        '[a|b][b][c|b]'
    """
    reading = search_reading(columns, states, weights, missing, unknown, progress)
    reading = replace(reading, to_host=False)  # pairs are counted where the rows lie
    check_weights_apart(reading)
    top = [] if root is None else [plain(root)]
    constraints = _tiers_below(top, "root", tiers)
    read = SearchData(data, reading, partial(PairCounts, ()), top, constraints.named)
    first = read.names.index(top[0]) if top else None
    return Graph(_best_arcs(read, constraints, first, "loglik"), nodes=read.names)


def tan(
    data: Data,
    target: Name,
    *,
    columns: Iterable[Name] | None = None,
    score: Score = "loglik",
    tiers: Tiers = (),
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Learn the best tree-augmented naive Bayes graph, in one pass over `data`.

    The graph is the exact optimum, within the same limit on its tables as in `chow_liu`. It is
    refused if the arcs from `target` alone need over 2^28 cells.

    Args:
        data: Any source that `fit` takes.
        target: The class, which becomes a parent of every other column.
        columns: The other nodes. By default, all columns but that of the weights.
        score: `"loglik"` joins those columns in one tree. `"aic"`, `"bic"` or a `BDeu` leaves out
            the arcs that do not raise the score.
        tiers: Groups of nodes, the earliest first. No arc goes from a later group to an earlier
            one. A node in no group is free.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array.
        missing: `"raise"`, `"drop"` to skip rows with a missing cell, or `"available"` to judge
            each arc by its gain a row, on the rows that are complete in its family.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        A Graph in which each column has at most one parent besides `target`. Each tree points away
        from its first column, if `tiers` allows.

    Raises:
        ValueError: The score is `"k2"`, which depends on the direction of an arc. Or `target` is
            in `tiers`, but not in its first group.
        DataError: A column is absent, or `fit` would refuse the rows.

    Warns:
        DataWarning: A column looks like an ID, and so gets no arc but that from `target`, unless it
            is named in `columns` or `states`. Or arcs were left out to keep the tables small.

    Example:
        >>> import bncount as bn
        >>> data = {"spam": [0, 0, 1, 1], "link": [0, 1, 0, 1], "image": [0, 1, 1, 0]}
        >>> bn.tan(data, "spam").to_string()
        '[spam][link|spam][image|spam:link]'
    """
    check_score(score)
    if score == "k2":
        raise ValueError(
            "tan needs a score that is the same for either direction of an arc, which 'k2' is"
            " not; use BDeu, 'bic', 'aic' or 'loglik'"
        )
    reading = search_reading(columns, states, weights, missing, unknown, progress)
    reading = replace(reading, to_host=False)  # pairs are counted where the rows lie
    check_weights_apart(reading)
    target = plain(target)
    if reading.columns is not None and target not in reading.columns:
        reading = replace(reading, columns=[*reading.columns, target])
    constraints = _tiers_below([target], "target", tiers)
    read = SearchData(data, reading, partial(PairCounts, [target]), [target], constraints.named)
    arcs = [(target, name) for name in read.names if name != target]
    if not arcs:
        read.warn()
        return Graph(nodes=read.names)
    return Graph(arcs + _best_arcs(read, constraints, None, score), nodes=read.names)


def _tiers_below(top: list[Name], option: str, tiers: Tiers) -> Constraints:
    """`top` has the node, if any, that all others descend from."""
    constraints = Constraints(tiers=tiers)
    names = list(dict.fromkeys([*top, *constraints.named]))
    allowed = constraints.matrices(names)[1]
    if top and (earlier := [names[v] for v in range(1, len(names)) if not allowed[v, 0]]):
        raise ValueError(
            f"all arcs point away from {option}={top[0]!r}, but tiers= puts {preview(earlier)}"
            " before it; move it to the first group"
        )
    return constraints


def _best_arcs(
    read: SearchData[PairCounts], constraints: Constraints, root: int | None, score: Score
) -> list[tuple[Name, Name]]:
    scorer, tolerance = read.scorer(score)
    names, sizes, target, features = read.names, read.sizes, read.kept.target, read.kept.features
    given = () if target is None else (target,)
    check_given([(*given, v) for v in features], sizes, names)
    read.warn()

    classes = cells_of(given, sizes)
    states = np.array([sizes[v] for v in features], np.float64)
    gains = pair_gains(read.kept, scorer, read.has_gap_states)
    allowed = constraints.matrices(names)[1]
    is_directed = bool((allowed != allowed.T).any())
    allowed[[*given] if root is None else root] = False
    read.note_allowed(allowed)
    if is_directed:
        gains[~allowed[np.ix_(features, features)]] = -math.inf
    id_like = [features.index(v) for v in read.id_like]
    gains[id_like] = gains[:, id_like] = -math.inf
    least = -math.inf if score == "loglik" else tolerance

    def forest(most: float) -> list[Family]:
        """Each feature's family in the best forest whose tables have at most `most` cells.

        It may overwrite `gains`, since each later call has a lower limit.
        """
        for v in np.flatnonzero(classes * states * states.max() > most):
            gains[v, classes * states[v] * states > most] = -math.inf
        if is_directed:
            arcs = best_directed_forest(gains, least, tolerance)
        else:
            arcs = best_forest(gains, root or 0, least, tolerance)
        parents = {v: (features[p],) for p, v in arcs}
        return [(*given, *parents.get(v, ()), feature) for v, feature in enumerate(features)]

    found = forest(math.inf)
    if (total := sum(cells_of(family, sizes) for family in found)) > MOST_TOTAL_CELLS:
        largest = max(found, key=lambda family: cells_of(family, sizes))
        listed = ", ".join(f"{names[v]!r} has {sizes[v]:,} states" for v in largest)
        warn_of_data(
            f"the best tree needs tables of {total:,} cells, over the limit of "
            f"{MOST_TOTAL_CELLS:,}, so arcs between the widest columns are left out. In the"
            f" largest table, {listed}",
            "bin such columns, or leave them out of columns=",
        )
        found = within_total(forest, sizes, MOST_TOTAL_CELLS)
    return [(names[p], names[f[-1]]) for f in found for p in f[len(given) : -1]]
