"""Sets of variables, each counted against every other variable, and kept for a while."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bncount.core.packing import runs_within
from bncount.core.parallel import parallel_map
from bncount.engine.bundles import MOST_STATES, Bundles, Key, keys_at_once, most_keys
from bncount.engine.code_matrix import CodeMatrix, renumbered
from bncount.engine.indicators import Indicators, suits_indicators

Variables = tuple[int, ...]  # sorted

_KEPT_CELLS = 2**23  # in the counts that are kept
_RUN_CELLS = 2**15  # that stay in cache
_SMALL_BUNDLE = 16  # codes
_MOST_AT_ONCE = 64  # sets


class Counted(NamedTuple):
    """A set of variables, counted against each state of every variable that has slots."""

    counts: np.ndarray  # [cell, slot]
    owner: np.ndarray  # of each slot
    cells: np.ndarray | None  # the mixed-radix index of each; None if all are there


class SetCounts:
    """`share` is its part of a search and its memory, where several work side by side."""

    def __init__(self, rows: CodeMatrix, share: float) -> None:
        self._rows, self._cells, self._room = rows, rows.cells, int(_KEPT_CELLS * share)
        self.slots = sum(size for size in rows.sizes if size <= MOST_STATES)
        self._share, self._most_keys = share, most_keys(rows)
        # In a set with more cells, it pays to give keys only to those that occur.
        self._most_dense = min(max(2 * len(rows), _RUN_CELLS) // (self.slots or 1), self._most_keys)
        self._large_bundle = min(max(len(rows) // 64, _SMALL_BUNDLE), MOST_STATES)
        self._indicators = Indicators(rows) if suits_indicators(rows, share) else None
        self._at_once = min(keys_at_once(rows), _MOST_AT_ONCE)
        self._bundles: dict[int, Bundles] = {}
        self._counts: dict[Variables, Counted] = {}  # the oldest first
        self._kept_cells = 0
        self._within: dict[Variables, Variables] = {}  # a counted set with one more variable

    @property
    def counts_singly(self) -> bool:
        """Whether sets gain nothing from being counted together."""
        return self._indicators is not None

    def prepare(
        self,
        sets: Iterable[Variables],
        guesses: Iterable[Variables],
        is_known: Callable[[Variables], bool],
    ) -> None:
        """Count the new sets together. Cores that they would leave idle count some `guesses`."""
        if self.counts_singly:
            return

        def is_new(variables: Variables) -> bool:
            return not is_known(variables) and self._kept_with(variables) is None

        new = list(dict.fromkeys(filter(is_new, sets)))
        if not new:
            return
        if len(new) < self._at_once:
            for guess in guesses:
                if guess not in new and self._cells(guess) <= self._most_keys and is_new(guess):
                    new.append(guess)
                    if len(new) == self._at_once:
                        break
        # Memory limits the keys and the counts. `of` counts any further set as it needs it.
        new, room = new[: self._at_once + 1], self._room // (self.slots or 1)
        self._count(new[runs_within([*map(self._cells, new)], room)[0]] if len(new) > 1 else new)

    def of(self, variables: Variables) -> Counted | None:
        """None if too many of its cells occur."""
        if self._kept_with(variables) is None:
            self._count([variables])
        if (counted := self._recalled(variables)) and variables not in self._counts:
            self._keep(variables, counted)
        return counted

    def totals(self, variables: Variables) -> np.ndarray | None:
        """The counts of the set's own cells, if they can be summed from kept ones."""
        counted = self._recalled(variables, one_variable=True)
        return None if counted is None else counted.counts.sum(axis=1)

    def _kept_with(self, variables: Variables) -> Variables | None:
        """The set itself or one with a further variable, if its counts are kept."""
        larger = variables if variables in self._counts else self._within.get(variables)
        return larger if larger in self._counts else None

    def _count(self, sets: list[Variables]) -> None:
        """Count and keep the sets, but for those in which too many cells occur."""
        if self._indicators:
            for variables in sets:
                self._count_by(self._indicators, variables)
            return
        by_size = defaultdict(list)
        keyed = parallel_map(self._keyed, sets, self._rows.is_long)
        for variables, (key, cells) in zip(sets, keyed, strict=True):
            if key.bound <= self._most_keys:
                by_size[self._bundle_size(key.bound)].append((variables, key, cells))
        for size, alike in by_size.items():
            if size not in self._bundles:
                self._bundles[size] = Bundles(self._rows, size, self._share)
            bundles = self._bundles[size]
            found = bundles.counts([key for _, key, _ in alike])
            for (variables, _, cells), counts in zip(alike, found, strict=True):
                self._keep(variables, Counted(counts, bundles.owner, cells))

    def _count_by(self, indicators: Indicators, variables: Variables) -> None:
        """If the set without some variable is kept, only that variable's rare rows are counted."""
        kept = {v: self._counts.get(without(variables, v)) for v in variables}
        wholes = {v: own.counts for v, own in kept.items() if own and own.cells is None}
        if wholes and self._cells(variables) <= self._most_dense:
            v = min(wholes, key=lambda v: len(indicators.rare_rows(v)[1]))
            counts = indicators.split(variables, v, wholes[v])
            return self._keep(variables, Counted(counts, indicators.owner, None))
        (keys, bound, _), cells = self._keyed(variables)
        if bound <= self._most_keys:
            self._keep(variables, Counted(indicators.counts(keys, bound), indicators.owner, cells))

    def _keyed(self, variables: Variables) -> tuple[Key, np.ndarray | None]:
        keys, bound = self._rows.keys(variables)
        if bound <= self._most_dense:
            return Key(keys, bound), None
        cells, keys = renumbered(keys, bound)
        return Key(keys, len(cells)), cells

    def _bundle_size(self, keys: int) -> int:
        """Large bundles take fewer updates, but with many keys their tables cost more than that."""
        is_light = keys * self._large_bundle <= max(len(self._rows), _RUN_CELLS // 4)
        return self._large_bundle if is_light else _SMALL_BUNDLE

    def _keep(self, variables: Variables, counted: Counted) -> None:
        while self._counts and self._kept_cells + counted.counts.size > self._room:
            self._kept_cells -= self._counts.pop(next(iter(self._counts))).counts.size
        self._counts[variables] = counted
        self._kept_cells += counted.counts.size
        for v in variables:
            self._within[without(variables, v)] = variables

    def _recalled(self, variables: Variables, one_variable: bool = False) -> Counted | None:
        """The set's counts, if kept ones sum to them. For totals, `one_variable` is enough."""
        if (larger := self._kept_with(variables)) is None:
            return None
        counts, owner, cells = self._counts[larger]
        if one_variable:
            counts = counts[:, owner == owner[0]]
        if larger == variables:
            return Counted(counts, owner, cells)
        (extra,) = set(larger) - set(variables)
        size, stride = self._rows.sizes[extra], self._cells(larger[larger.index(extra) + 1 :])
        if cells is None:
            summed = counts.reshape(-1, size, stride, counts.shape[1]).sum(axis=1)
            return Counted(summed.reshape(-1, counts.shape[1]), owner, None)
        fewer = cells // (size * stride) * stride + cells % stride
        cells, keys = renumbered(fewer, self._cells(variables))
        places = keys[:, None] * np.intp(counts.shape[1]) + np.arange(counts.shape[1])
        summed = np.bincount(places.ravel(), counts.ravel())
        return Counted(summed.reshape(len(cells), -1), owner, cells)


def without(variables: Variables, variable: int) -> Variables:
    position = variables.index(variable)
    return variables[:position] + variables[position + 1 :]
