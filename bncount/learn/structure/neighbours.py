"""The scores of the families that are one parent away from a given one."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bncount.core.layout import Family
from bncount.data.reading import Reading
from bncount.engine.code_matrix import CodeMatrix
from bncount.learn.structure.families import scores_in_one_pass
from bncount.learn.structure.set_terms import SetTerms, without
from bncount.models.scores import Score, Scorer


class HeldRows:
    """For each family, gives its scores if each variable joined or left the parents.

    A family is `(*parents, child)`. The entry of the child is the family's score as it stands.
    `likely` are families that may be asked for soon, the likeliest first.
    """

    def __init__(self, rows: CodeMatrix, scorer: Scorer) -> None:
        self._terms, self._scorer, self._sizes = SetTerms(rows, scorer), scorer, rows.sizes
        self._size_array = np.array(rows.sizes, np.float64)

    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        if sum(len(family) == 1 for family in families) > max(len(self._sizes) // 4, 2):
            self._terms.count_pairs()
        self._terms.prepare(map(_variables, families), map(_variables, likely))
        return list(map(self._scores, families))

    def _scores(self, family: Family) -> np.ndarray:
        terms, penalty = self._terms, self._scorer.penalty
        variables, parents, states = _variables(family), family[:-1], self._sizes[family[-1]]
        parameters = math.prod(self._sizes[v] for v in parents) * (states - 1)
        scores = terms.joined(variables) - terms.joined(parents, states)
        scores -= penalty(self._size_array * parameters)
        own = terms.alone(variables) - terms.alone(parents, states)
        scores[family[-1]] = own - penalty(parameters)
        for v in parents:
            fewer = terms.alone(without(variables, v)) - terms.alone(without(parents, v), states)
            scores[v] = fewer - penalty(parameters // self._sizes[v])
        return scores


def _variables(family: Family) -> tuple[int, ...]:
    return tuple(sorted(family))


class RereadRows:
    """The same as `HeldRows`, at the price of a pass over the data for any new families."""

    def __init__(self, data: Any, reading: Reading, score: Score) -> None:
        self._data, self._reading, self._score = data, reading, score
        self._known: dict[Family, np.ndarray] = {}

    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        if new := [family for family in families if family not in self._known]:
            variables = range(len(self._reading.columns or ()))
            candidates = [toggled(family, v) for family in new for v in variables]
            scores, _ = scores_in_one_pass(candidates, self._data, self._reading, self._score)
            self._known.update(zip(new, scores.reshape(len(new), -1), strict=True))
        return [self._known[family] for family in families]


def toggled(family: Family, variable: int) -> Family:
    """Add or remove a parent. Parents are kept sorted, and the child changes nothing."""
    *parents, child = family
    return family if variable == child else (*sorted({*parents} ^ {variable}), child)
