"""The score terms of a set of variables, joined with each other variable in turn.

A family's score is the terms of all its variables, less those of its parents. So families with
the same variables share their counts, and a set that lies within another needs no count of rows.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map
from bncount.engine.bundles import MOST_STATES
from bncount.engine.code_matrix import CodeMatrix
from bncount.learn.structure.pair_terms import PairTerms
from bncount.learn.structure.set_counts import SetCounts, Variables, without
from bncount.models.priors import BDeu
from bncount.models.scores import Scorer

_MOST_CELLS = 2**25  # in the terms that are kept
_MOST_ALONE = 2**18  # terms of single sets that are kept
_RUN_CELLS = 2**15  # that stay in cache
_TASK_CELLS = 2**17  # that repay a thread
_MANY_VARIABLES = 500  # from which all pairs at once beat even indicators
_MOST_LISTED = 2**18  # counts whose terms are looked up


class SetTerms:
    """`states` is 1 for the terms of a whole family, and the child's states for its parents'.

    `share` is as in `SetCounts`.
    """

    def __init__(self, rows: CodeMatrix, scorer: Scorer, share: float = 1.0) -> None:
        self._rows, self._scorer, self._sizes = rows, scorer, rows.sizes
        self._log_sizes = np.log(rows.sizes)
        self._wide = [v for v, size in enumerate(rows.sizes) if size > MOST_STATES]
        self._counts = SetCounts(rows, share)
        self._by_prior = isinstance(scorer.score, BDeu)  # whose terms depend on the table's size
        can_list = scorer.n_rows <= _MOST_LISTED and rows.has_whole_weights and not self._by_prior
        self._listed = _listed_terms(scorer) if can_list else None
        self._alone: dict[tuple[Variables, int], float] = {}
        self._terms: dict[tuple[Variables, int], np.ndarray] = {}

    def count_pairs(self) -> None:
        """Prepare all sets of one variable, several times faster than each in turn."""
        if self._counts.counts_singly and len(self._sizes) < _MANY_VARIABLES:
            return
        if ((0,), 1) in self._terms and ((len(self._sizes) - 1,), 1) in self._terms:
            return
        pairs = PairTerms(self._sizes, 1, self._scorer)
        pairs.add_rows(self._rows, None, [self._rows])
        np.fill_diagonal(pairs.joint, pairs.singles())
        self._terms |= {((v,), 1): terms for v, terms in enumerate(pairs.joint)}
        for states in set(map(self._relevant, self._sizes)):
            self._terms[(), states] = pairs.singles(states)

    def prepare(self, sets: Iterable[Variables], guesses: Iterable[Variables]) -> None:
        """Get ready for `joined` of these sets, and perhaps of some `guesses`."""
        if len(self._terms) > 2 * len(self._sizes) + _MOST_CELLS // len(self._sizes):
            self._terms.clear()
        if len(self._alone) > _MOST_ALONE:
            self._alone.clear()
        self._counts.prepare(sets, guesses, lambda variables: (variables, 1) in self._terms)

    def joined(self, variables: Variables, states: int = 1) -> np.ndarray:
        """For each variable, the terms of the set with that variable in it."""
        states = self._relevant(states)
        if (terms := self._terms.get((variables, states))) is None:
            terms = self._terms[variables, states] = self._joined(variables, states)
        return terms

    def alone(self, variables: Variables, states: int = 1) -> float:
        """The terms of the set as it is."""
        key = variables, self._relevant(states)
        if (terms := self._alone.get(key)) is None:
            terms = self._alone[key] = float(self._find_alone(*key))
        return terms

    def _find_alone(self, variables: Variables, states: int) -> float:
        if not variables:
            return self._sum(np.array([self._scorer.n_rows], np.float64), (), states)
        for v in variables:
            for known in without(variables, v), variables:
                if (terms := self._terms.get((known, states))) is not None:
                    return terms[v]
        if (counts := self._counts.totals(variables)) is None:
            return self._tallied(variables, states)
        return self._sum(counts, variables, states)

    def tallies_faster(self, variables: Variables, others: int) -> bool:
        """Whether `alone` with each of so many other variables is faster than `joined`."""
        rows, cells = len(self._rows), self._rows.cells(variables)
        each = 2 * rows + 40 * min(cells, rows) + 20_000  # rough nanoseconds
        together = rows * len(self._sizes) // 3 + 15 * min(cells, rows) * self._counts.slots
        return others * each < together

    def _joined(self, variables: Variables, states: int) -> np.ndarray:
        terms: np.ndarray = np.zeros(len(self._sizes))
        if counted := self._counts.of(variables):
            counts, owner, _ = counted
            terms = np.bincount(owner, self._by_slot(variables, counts, owner, states), len(terms))

        def tallied(v: int) -> float:
            return self._tallied(variables if v in variables else (*variables, v), states)

        if rest := self._wide if counted else range(len(terms)):
            terms[rest] = list(parallel_map(tallied, rest, self._rows.is_long))
        return terms

    def _by_slot(
        self, variables: Variables, counts: np.ndarray, owner: np.ndarray, states: int
    ) -> np.ndarray:
        logs: Any = 0.0
        if self._by_prior:
            logs = self._log_sizes.copy()  # of the factor by which each variable grows the table
            logs[list(variables)] = 0
            logs = logs[owner] + math.log(self._rows.cells(variables))

        def of_run(run: slice) -> np.ndarray:
            return self._terms_of(counts[run], logs, states).sum(axis=0)

        if counts.size <= _RUN_CELLS:
            return of_run(slice(None))
        threads_pay = counts.size >= 2 * _TASK_CELLS
        cells = _TASK_CELLS if threads_pay else _RUN_CELLS
        runs = slices_of(len(counts), max(cells // len(owner), 1))
        return sum(parallel_map(of_run, runs, threads_pay), np.zeros(len(owner)))

    def _terms_of(self, counts: np.ndarray, logs: Any, states: int) -> np.ndarray:
        if self._listed is not None and states == 1:
            return self._listed.take(counts.astype(np.intp, copy=False), mode="clip")
        return self._scorer.setting_terms(counts, logs, states)

    def _relevant(self, states: int) -> int:
        """Only the terms of K2 depend on the states, so other scores share theirs more widely."""
        return states if self._scorer.score == "k2" else 1

    def _sum(self, counts: np.ndarray, variables: Variables, states: int) -> float:
        return self._terms_of(counts, math.log(self._rows.cells(variables)), states).sum()

    def _tallied(self, variables: Variables, states: int) -> float:
        return self._sum(self._rows.tally(*self._rows.keys(variables)), variables, states)


@lru_cache(maxsize=1)
def _listed_terms(scorer: Scorer) -> np.ndarray:
    """The term of each whole count. Looking one up takes a quarter of the time of a logarithm."""
    return scorer.cell_terms(np.arange(scorer.n_rows + 1), 0.0)
