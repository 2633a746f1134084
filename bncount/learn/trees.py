"""The best tree over the columns, with or without a class above it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bncount.core.graph import Graph
from bncount.core.labels import Name, StatesLike, plain
from bncount.counting import Unknown
from bncount.data.chunk import find_columns
from bncount.learn.pairs import PairTotals
from bncount.learn.source import Missing, Options, Source, chosen
from bncount.scores import Score, check_score


def chow_liu(
    data: Any,
    *,
    columns: Iterable[Name] | None = None,
    root: Name | None = None,
    states: StatesLike | None = None,
    weights: Any = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Return the tree of highest likelihood over `columns`, by default all, in one pass.

    Arcs point away from `root`, by default the first column. The other options are those
    of `count`.
    """
    names = chosen(columns, weights)
    source = Source(data, names, Options(states, weights, missing, unknown, progress))
    first = 0 if root is None else _position(source, root)
    return Graph(_best_arcs(source, None, first, "loglik"), nodes=source.names)


def tan(
    data: Any,
    target: Name,
    *,
    columns: Iterable[Name] | None = None,
    score: Score = "loglik",
    states: StatesLike | None = None,
    weights: Any = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Return the best tree-augmented naive Bayes graph, from one pass over `data`.

    `target` is a parent of every other column, and each of those has at most one more. With
    `"aic"`, `"bic"` or a `BDeu`, arcs that do not raise the score are left out. Each tree
    points away from its first column. The other options are those of `count`.
    """
    check_score(score)
    if score == "k2":
        raise ValueError(
            "tan needs a score that is the same for either direction of an arc, which 'k2' is"
            " not; use BDeu(ess), 'bic', 'aic' or 'loglik'"
        )
    names = chosen(columns, weights, target)
    source = Source(data, names, Options(states, weights, missing, unknown, progress))
    position = _position(source, target)
    target = source.names[position]
    arcs = [(target, name) for name in source.names if name != target]
    if not arcs:
        source.fold(lambda _: 0, lambda _: None)  # bad data is refused all the same
        return Graph(nodes=source.names)
    return Graph(arcs + _best_arcs(source, position, 0, score), nodes=source.names)


def _position(source: Source, name: Name) -> int:
    return find_columns(source.names, [plain(name)])[plain(name)]


def _best_arcs(
    source: Source, target: int | None, root: int, score: Score
) -> list[tuple[Name, Name]]:
    totals = PairTotals(source.names, target)
    last = source.fold(totals.table_bytes, totals.add)
    scorer, tolerance = source.scorer(score)
    terms = totals.terms(last, source.moves, scorer)
    sizes = np.array([last.sizes[v] for v in totals.features])
    classes = 1 if target is None else last.sizes[target]
    in_class = np.array(terms.margins)[:, : sizes[0]].sum(axis=1)
    singles = terms.singles()

    gains = terms.joint
    gains -= singles
    gains -= (singles - scorer.cell_terms(in_class, math.log(classes)).sum())[:, None]
    if score != "loglik":
        gains -= scorer.penalty(np.outer(classes * (sizes - 1.0), sizes - 1.0))
    arcs = _spanning_forest(gains, root, -math.inf if score == "loglik" else tolerance, tolerance)
    names = [source.names[v] for v in totals.features]
    return [(names[parent], names[child]) for parent, child in arcs]


def _spanning_forest(
    gains: np.ndarray, root: int, least: float, tolerance: float
) -> list[tuple[int, int]]:
    """Prim's algorithm, over the arcs that gain more than `least`.

    Of equal arcs it takes that to the earliest column, from the parent that joined first.
    """
    best = np.full(len(gains), -math.inf)  # of the arcs into each node that is still outside
    to_beat, parents = best.copy(), np.zeros(len(gains), np.intp)
    arcs, node = [], root
    for _ in range(len(gains) - 1):
        best[node], to_beat[node] = -math.inf, math.inf
        better = (gains[node] > to_beat).nonzero()[0]
        best[better], parents[better] = gains[node, better], node
        to_beat[better] = best[better] + tolerance
        if (most := best.max()) > least:
            node = int((best >= most - tolerance).argmax())
            arcs.append((int(parents[node]), node))
        else:
            node = int((best > -math.inf).argmax())
    return arcs
