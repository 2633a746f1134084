"""Scores of any number of candidate families, in one pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bncount.core.aliases import Data, Weights
from bncount.core.arcs import as_names
from bncount.core.labels import Name, StatesLike, plain
from bncount.core.layout import Family
from bncount.data.reading import Missing, Reading, Unknown
from bncount.learn.structure.available import available_scores
from bncount.learn.structure.search_data import SearchData, search_reading
from bncount.models.scores import Score, check_score
from bncount.passes.candidate_counts import CandidateCounts


def score_families(
    families: Iterable[tuple[Name, Iterable[Name]]],
    data: Data,
    *,
    score: Score = "bic",
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> np.ndarray:
    """Score any number of candidate families, in one pass over `data`.

    A graph's score is the sum of its families'. A family whose table would be huge is scored from
    the settings that occur, so it may have any number of parents.

    AIC and BIC are -inf only where the penalty is past the range of float64, at about 1,020 binary
    parents.

    A stream is counted in rounds of about 128 MiB of codes. Between rounds, each table of up to
    2^22 cells is kept. For larger families, the distinct rows of their columns are kept, and only
    memory limits those.

    Args:
        families: `(child, parents)` pairs.
        data: Any source that `fit` takes.
        score: `"bic"`, `"aic"`, `"k2"`, `"loglik"` or a `BDeu`.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array.
        missing: `"raise"`, `"drop"` to skip, for all families, a row with a gap in any one, or
            `"available"` to score each on its own complete rows, as `hill_climb` does.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        A float64 array with a score for each family. Higher is better.

    Raises:
        ValueError: A family names a column twice.
        DataError: A column is absent, or `fit` would refuse the rows.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 1, 1], "wet": [0, 0, 1, 1]}
        >>> bn.score_families([("wet", []), ("wet", ["rain"])], data).round(3).tolist()
        [-3.466, -1.386]
    """
    check_score(score)
    positions: dict[Name, int] = {}
    numbered = [
        tuple(positions.setdefault(name, len(positions)) for name in _members(family))
        for family in families
    ]
    if not numbered:
        return np.zeros(0)
    reading = search_reading(positions, states, weights, missing, unknown, progress)
    scores, read = scores_in_one_pass(numbered, data, reading, score)
    read.warn("score the families that have such columns in another call")
    return scores


def _members(family: Any) -> list[Name]:
    if not isinstance(family, tuple | list) or len(family) != 2:
        raise TypeError(
            f"a family is a (child, parents) pair such as ('c', ['a', 'b']), not {family!r};"
            " for a dict, pass its items()"
        )
    child = plain(family[0])
    members = [*as_names(family[1], f"the parents of {child!r}"), child]
    if len(set(members)) < len(members):
        repeated = max(members, key=members.count)
        raise ValueError(f"the family of {child!r} names {repeated!r} twice")
    return members


def scores_in_one_pass(
    families: Sequence[Family], data: Any, reading: Reading, score: Score
) -> tuple[np.ndarray, SearchData]:
    position: dict[Family, int] = {}
    asked = [position.setdefault((*sorted(f[:-1]), f[-1]), len(position)) for f in families]
    read = SearchData(data, reading, partial(CandidateCounts, tuple(position)))
    scorer, scores = read.scorer(score)[0], np.empty(len(position))
    if read.has_gap_states:
        return available_scores(read.kept, scorer, len(position))[asked], read
    for f, rows, family in read.kept.rows():
        scores[f] = scorer.of_observed(*rows.observed(family))
    for share, layout, cells in read.kept.tables():
        scores[share] = scorer.of_tables(layout, cells)
    return scores[asked], read
