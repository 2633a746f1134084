"""The scores of the families that are one parent away from a given one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bncount.core.layout import Family, strides_of
from bncount.data.reading import Reading
from bncount.engine.bundles import MOST_STATES, Bundles, bundle_members
from bncount.engine.code_matrix import CodeMatrix
from bncount.engine.keyed_rows import MOST_KEYS
from bncount.learn.structure.families import scores_in_one_pass
from bncount.learn.structure.pair_terms import PairTerms
from bncount.models.scores import Score, Scorer

_MOST_CELLS = 2**25  # in the tables of one family against all bundles, or in the cache
_MOST_SETTINGS = 2**900  # leaves float64 room for the penalty


class HeldRows:
    """For each family, gives its scores if each variable joined or left the parents.

    A family is `(*parents, child)`. The entry of the child is the family's score as it stands.
    """

    def __init__(self, rows: CodeMatrix, scorer: Scorer) -> None:
        self._rows, self._scorer = rows, scorer
        self._sizes = np.array(rows.sizes, np.float64)
        cells = min(max(len(rows) // 64, 16), MOST_STATES)
        self._bundles = Bundles(rows, bundle_members(rows.sizes, cells))
        self._log_sizes = np.log(self._sizes)[self._bundles.owner][:, None]
        # Past this many cells in a family, its tables against the bundles are mostly empty.
        self._most_keys = 0
        if count := len(self._bundles.codes):
            most_cells = min(max(64 * len(rows), 2**16), _MOST_CELLS // count)
            self._most_keys = min(most_cells // max(self._bundles.in_slot[0].shape), MOST_KEYS)
        self._known: dict[Family, np.ndarray] = {}
        self._wide = np.flatnonzero(self._sizes > MOST_STATES).tolist()

    def __call__(self, families: Sequence[Family]) -> list[np.ndarray]:
        if len(self._known) * len(self._sizes) > _MOST_CELLS:
            self._known.clear()
        new = [family for family in families if family not in self._known]
        # Counting all pairs at once is several times faster than each variable in turn.
        if sum(len(family) == 1 for family in new) > max(len(self._sizes) // 4, 1):
            self._known |= {(child,): row for child, row in enumerate(self._first_parents())}
        for family in new:
            if family not in self._known:
                self._known[family] = self._counted(family)
        return [self._known[family] for family in families]

    def _first_parents(self) -> np.ndarray:
        scorer, sizes = self._scorer, self._sizes
        terms = PairTerms(self._rows.sizes, 1, scorer)
        terms.add_rows(self._rows)
        scores, alone = terms.joint, terms.singles() - scorer.penalty(sizes - 1)
        scores -= scorer.penalty(np.outer(sizes - 1, sizes))
        for states in set(self._rows.sizes):
            scores[sizes == states] -= terms.singles(states)
            alone[sizes == states] -= scorer.setting_terms(np.array([scorer.n_rows]), 0.0, states)
        np.fill_diagonal(scores, alone)
        return scores

    def _counted(self, family: Family) -> np.ndarray:
        rows, scorer, bundles = self._rows, self._scorer, self._bundles
        states = rows.sizes[family[-1]]
        settings = math.prod(rows.sizes[v] for v in family[:-1])
        is_sparse = settings * states * bundles.cells > max(2 * len(rows), 2**14)
        keys, bound = self._observed_keys(family) if is_sparse else rows.keys(family)
        if bound > self._most_keys or settings > _MOST_SETTINGS:
            variables = range(len(rows.sizes))
            observed = [scorer.of_observed(*rows.observed(toggled(family, v))) for v in variables]
            return np.array(observed)

        counts = bundles.counts(keys, bound)
        by_setting = counts.reshape(len(counts), bound // states, states, -1).sum(axis=2)
        log_settings = self._log_sizes + math.log(settings)
        terms = scorer.cell_terms(counts, log_settings + math.log(states)).sum(axis=1)
        terms -= scorer.setting_terms(by_setting, log_settings, states).sum(axis=1)
        scores = np.bincount(bundles.owner.ravel() + 1, terms.ravel(), len(rows.sizes) + 1)[1:]
        scores -= scorer.penalty(self._sizes * float(settings * (states - 1)))
        for v in self._wide:
            if v not in family:
                scores[v] = scorer.of_observed(*rows.observed(toggled(family, v)))

        cells = None
        for v in family:
            smaller = toggled(family, v)
            if (score := self._recalled(smaller)) is None:
                if cells is None:
                    table = counts[0, :, : rows.sizes[bundles.owner[0, 0]]].sum(axis=1)
                    cells = self._cells(family, table, keys if is_sparse else None)
                score = scorer.of_observed(*cells.observed(tuple(map(family.index, smaller))))
            scores[v] = score
        return scores

    def _recalled(self, family: Family) -> float | None:
        """The family's score, if it was the neighbour of one with fewer parents."""
        for v in family:
            if (scores := self._known.get(toggled(family, v))) is not None:
                return scores[v]
        return None

    def _observed_keys(self, family: Family) -> tuple[np.ndarray, int]:
        """Like `CodeMatrix.keys`, but numbering only the parent settings that occur."""
        rows, states = self._rows, self._rows.sizes[family[-1]]
        keys, bound = rows.keys(family[:-1])
        if bound > 4 * len(rows):
            keys = np.unique(keys, return_inverse=True)[1]
        else:
            keys = (np.cumsum(np.bincount(keys) > 0) - 1).take(keys)
        return keys * states + rows.codes[family[-1]], (int(keys.max()) + 1) * states

    def _cells(self, family: Family, table: np.ndarray, keys: np.ndarray | None) -> CodeMatrix:
        """A family's table as weighted rows. `keys` is needed if they are not mixed-radix."""
        sizes, seen = tuple(self._rows.sizes[v] for v in family), table.nonzero()[0]
        if keys is None:
            place_values = np.array(strides_of(sizes))[:, None]
            codes = (seen // place_values % np.array(sizes)[:, None]).astype(self._rows.codes.dtype)
        else:
            example = np.zeros(len(table), np.intp)
            example[keys] = np.arange(len(keys))
            codes = self._rows.codes[np.ix_(np.array(family), example[seen])]
        return CodeMatrix(codes, sizes, table[seen])


class RereadRows:
    """The same as `HeldRows`, at the price of a pass over the data for any new families."""

    def __init__(self, data: Any, reading: Reading, score: Score) -> None:
        self._data, self._reading, self._score = data, reading, score
        self._known: dict[Family, np.ndarray] = {}

    def __call__(self, families: Sequence[Family]) -> list[np.ndarray]:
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
