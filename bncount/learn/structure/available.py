"""Scores for `missing="available"`, where each family has its own rows: those complete in it.

A sum over fewer rows would look better, so each score is scaled up to all the rows. That is the
node-average likelihood of Bodewes and Scutari (2021). In all rows and tables here, the code 0 of
each variable is a gap.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bncount.core.layout import Family
from bncount.engine.bundles import MOST_STATES, Bundles, Key, most_keys
from bncount.engine.code_matrix import CodeMatrix, renumbered, rows_of
from bncount.models.scores import Scorer
from bncount.passes.candidate_counts import CandidateCounts
from bncount.passes.rounds import complete_rows

_CAUTION = 0.2  # chosen by the distance to known graphs, with gaps at random


@np.errstate(divide="ignore", invalid="ignore")
def averaged(scorer: Scorer, score: Any, parents: Any, own: np.ndarray, whole: np.ndarray) -> Any:
    """Scale up a family's `score` on its own rows. With no gaps, that changes nothing.

    `own[state, ...]` counts the child's states on those rows, and `whole` on all that have it.

    Averages over different rows differ by more than the usual penalties, so there are two more:

    - A parent must not gain by picking rows in which the child varies less. That happens by
      chance, and by far more where gaps depend on the values.
    - The rest of the chance costs a multiple of its standard error. That grows faster than the
      number of parents, or a node with gaps would gain by taking all its neighbours as parents.
    """
    total, rows = scorer.n_rows, own.sum(axis=0, dtype=np.float64)
    score = score * (total / rows)
    if scorer.score != "loglik":
        score = score - total * np.maximum(_entropy(whole) - _entropy(own), 0)
        lost = np.where(rows < total * (1 - 1e-9), 1 / rows - 1 / total, 0)
        score = score - _CAUTION * total * np.sqrt(parents**3 * lost * math.log(max(total, 1)))
    return np.where(rows > 0, score, -math.inf)


def _entropy(counts: np.ndarray) -> Any:
    shares = counts / counts.sum(axis=0)
    return -(shares * np.log(shares + (shares == 0))).sum(axis=0)


def available_score(scorer: Scorer, rows: CodeMatrix, family: Family) -> float:
    if not len(own := complete_rows(rows.of(family))):
        return 0.0 if len(family) == 1 else -math.inf
    score = scorer.of_observed(*own.observed(tuple(range(len(family)))))
    counts = own.margin(-1), rows.margin(family[-1])[1:]
    return float(averaged(scorer, score, len(family) - 1, *counts))


def available_scores(counts: CandidateCounts, scorer: Scorer, families: int) -> np.ndarray:
    scores = np.empty(families)
    for f, rows, family in counts.rows():
        scores[f] = available_score(scorer, rows, family)
    for share, layout, cells in counts.tables():
        for position, f in enumerate(share):
            table = layout.table(cells, position)
            scores[f] = available_score(scorer, rows_of(table), tuple(range(table.ndim)))
    return scores


class AvailableRows:
    """`Neighbours` for held rows with gaps. No two families share their counts."""

    def __init__(self, rows: CodeMatrix, scorer: Scorer, share: float = 1.0) -> None:
        self._rows, self._scorer, self._most_keys = rows, scorer, most_keys(rows)
        self._sizes = np.array(rows.sizes, np.float64) - 1
        self._bundles = Bundles(rows, min(max(len(rows) // 128, 16), MOST_STATES), share)
        self._slots = np.flatnonzero(self._bundles.state)  # those that are not for gaps
        self._owner = self._bundles.owner[self._slots]
        self._wide = [v for v, size in enumerate(rows.sizes) if size > MOST_STATES]
        self._own: dict[Family, float] = {}

    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        return list(map(self._scores, families))

    def among(self, variables: list[int], share: float) -> "AvailableRows":
        return AvailableRows(self._rows.of(variables), self._scorer, share)

    def _scores(self, family: Family) -> np.ndarray:
        *parents, child = family
        scores = self._with_each(family)
        rest = range(len(self._sizes)) if scores is None else self._wide
        scores = np.empty(len(self._sizes)) if scores is None else scores
        for v in set(rest) - set(family):
            scores[v] = available_score(self._scorer, self._rows, (*parents, v, child))
        if child in rest or scores[child] == -math.inf:
            scores[child] = available_score(self._scorer, self._rows, family)
        self._own[family] = scores[child]
        for v in parents:
            fewer = tuple(other for other in family if other != v)
            if fewer not in self._own:
                self._own[fewer] = available_score(self._scorer, self._rows, fewer)
            scores[v] = self._own[fewer]
        return scores

    def _with_each(self, family: Family) -> np.ndarray | None:
        """The scores with each narrow variable as a further parent, if few enough cells occur."""
        rows, scorer, owner, child = self._rows, self._scorer, self._owner, family[-1]
        keys, bound = rows.keys(family)
        cells, keys = renumbered(keys * rows.codes[list(family)].all(axis=0), bound)
        if not len(owner) or len(cells) > self._most_keys:
            return None
        (counts,) = self._bundles.counts([Key(keys, len(cells))])
        is_complete = cells > 0  # a row with a gap in the family was given the key 0
        counts = counts[is_complete][:, self._slots].astype(np.float64, copy=False)
        setting, state = np.divmod(cells[is_complete], rows.sizes[child])
        by_setting = np.add.reduceat(counts, np.flatnonzero(np.diff(setting, prepend=-1)))

        # The child's own entry is the family as it stands, whose table does not grow.
        states, growth = self._sizes[child], self._sizes.copy()
        growth[child] = 1
        settings = self._sizes[list(family[:-1])].prod() * growth
        logs = np.log(settings)[owner]
        terms = scorer.cell_terms(counts, logs + math.log(states)).sum(axis=0)
        own = owner == child
        terms[~own] -= scorer.setting_terms(by_setting[:, ~own], logs[~own], states).sum(axis=0)
        fits = np.bincount(owner, terms, len(growth))
        if own.any():
            totals = by_setting[:, own].sum(axis=1)
            fits[child] -= scorer.setting_terms(totals, logs[own][0], states).sum()
        places = state[:, None] * len(growth) + owner
        by_state = np.bincount(places.ravel(), counts.ravel(), rows.sizes[child] * len(growth))
        whole = rows.margin(child)[1:]
        scores = fits - scorer.penalty(settings * (states - 1))
        parents = len(family) - (np.arange(len(fits)) == child)
        return averaged(scorer, scores, parents, by_state.reshape(-1, len(growth)), whole)
