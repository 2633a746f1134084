"""The scores of the families that are one parent away from a given one."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from bncount.core.layout import Family
from bncount.data.reading import Reading
from bncount.engine.code_matrix import CodeMatrix
from bncount.learn.structure.families import scores_in_one_pass
from bncount.learn.structure.set_terms import SetTerms
from bncount.models.scores import Score, Scorer

_MANY_PARAMETERS = 128  # of a family, from which it pays to rule out hopeless parents


class Neighbours(Protocol):
    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        """For each family, its scores if each variable joined or left the parents.

        A family is `(*parents, child)`. The entry of the child is the family's score as it stands.
        A further parent with more than `most_states` may get -inf.
        `likely` are families that may be asked for soon, the likeliest first.
        """

    def among(self, variables: list[int], share: float) -> "Neighbours":
        """The same for only these variables, numbered from 0, with a share of the memory."""


class HeldRows:
    def __init__(self, rows: CodeMatrix, scorer: Scorer, share: float = 1.0) -> None:
        self._rows, self._scorer, self._sizes = rows, scorer, rows.sizes
        self._terms = SetTerms(rows, scorer, share)
        self._size_array, self._price = np.array(rows.sizes, np.float64), scorer.penalty(1)

    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        if sum(len(family) == 1 for family in families) > max(len(self._sizes) // 4, 2):
            self._terms.count_pairs()
        few = list(map(self._few_that_could_pay, families))
        in_full = [family for family, own in zip(families, few, strict=True) if own is None]
        self._terms.prepare(map(_variables, in_full), map(_variables, likely))
        return list(map(self._scores, families, few))

    def among(self, variables: list[int], share: float) -> "HeldRows":
        return HeldRows(self._rows.of(variables), self._scorer, share)

    def _few_that_could_pay(self, family: Family) -> list[int] | None:
        """The variables with few enough states to pay as a parent. None to count against all."""
        if not self._price or (parameters := self._parameters(family)) < _MANY_PARAMETERS:
            return None
        most = most_states(self._alone(family), parameters, self._price)
        could_pay = np.flatnonzero(self._size_array <= most + 1e-6)  # never fewer, by rounding
        return could_pay.tolist() if self._terms.tallies_faster(family, len(could_pay)) else None

    def _scores(self, family: Family, few: list[int] | None) -> np.ndarray:
        terms, parents, states = self._terms, family[:-1], self._sizes[family[-1]]
        if few is None:
            scores = terms.joined(_variables(family)) - terms.joined(parents, states)
            scores -= self._size_array * (self._price * self._parameters(family))
        else:
            scores = np.full(len(self._sizes), -math.inf)
        for v in *family, *(few or ()):
            scores[v] = self._alone(toggled(family, v))
        return scores

    def _alone(self, family: Family) -> float:
        terms, states = self._terms, self._sizes[family[-1]]
        fit = terms.alone(_variables(family)) - terms.alone(family[:-1], states)
        return fit - self._price * self._parameters(family)

    def _parameters(self, family: Family) -> int:
        return self._rows.cells(family[:-1]) * (self._sizes[family[-1]] - 1)


def most_states(score: float, parameters: int, price: float) -> float:
    """A further parent with more states could not pay for them, even by predicting without fail."""
    return -score / (price * parameters) if price and parameters >= _MANY_PARAMETERS else math.inf


def _variables(family: Family) -> tuple[int, ...]:
    return tuple(sorted(family))


class RereadRows:
    """The same as `HeldRows`, at the price of a pass over the data for each call."""

    def __init__(self, data: Any, reading: Reading, score: Score, view: Sequence[int]) -> None:
        self._data, self._reading, self._score, self._view = data, reading, score, view

    def __call__(self, families: Sequence[Family], likely: Iterable[Family]) -> list[np.ndarray]:
        view = self._view
        near = [toggled(family, v) for family in families for v in range(len(view))]
        candidates = [tuple(view[v] for v in family) for family in near]
        scores, _ = scores_in_one_pass(candidates, self._data, self._reading, self._score)
        return list(scores.reshape(len(families), -1))

    def among(self, variables: list[int], share: float) -> "RereadRows":
        return RereadRows(self._data, self._reading, self._score, variables)


def toggled(family: Family, variable: int) -> Family:
    """Add or remove a parent. Parents are kept sorted, and the child changes nothing."""
    *parents, child = family
    return family if variable == child else (*sorted({*parents} ^ {variable}), child)
