"""States that are intervals of numbers: those of `Bins`, of `pandas.cut`, or as R prints them."""

import math
import sys
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bncount.core.errors import DataError, Remedy, optional_import
from bncount.core.labels.interval_text import ends_in, shows_intervals
from bncount.core.labels.values import Label, Name, plain, sort_labels

EXACT_INTEGERS = 2**53  # float64 holds every integer below this

USE_BINS = Remedy(
    "fit on the raw numbers with Bins or find_bins in states=, which give every number a state",
    "fit on the raw numbers with --bins, which gives every number a state",
)

# A place on the number line: just below a number (False), or just above it (True).
_Cut: TypeAlias = tuple[Any, bool]
_BOTTOM, _TOP = (-math.inf, False), (math.inf, True)


class _Span(NamedTuple):
    """Where an interval begins and ends, and its position among the states."""

    low: _Cut
    high: _Cut
    position: int


def is_interval(label: Label) -> bool:
    return type(label) is getattr(sys.modules.get("pandas"), "Interval", None)


def is_number(label: Label) -> bool:
    return isinstance(label, Real | Decimal) and not isinstance(label, bool | np.timedelta64)


def interval_in(text: str) -> Any:
    """The `pandas.Interval` that a text stands for, or None."""
    ends = ends_in(text)
    return ends and optional_import("pandas").Interval(*ends)


class Intervals:
    """Those of some states that are intervals of numbers. It is false if there are none.

    Their ends cut the number line into *stretches*. An interval with an infinite end holds that
    infinity, whatever its bracket.
    """

    def __init__(self, states: Sequence[Any]) -> None:
        texts = [state for state in states if type(state) is str]
        reads_text = shows_intervals("\n".join(texts))
        spans = []
        for position, state in enumerate(states if reads_text or len(texts) < len(states) else ()):
            if is_interval(state) and is_number(state.left):
                spans.append(_Span(*_cuts_at(state.left, state.right, state.closed), position))
            elif reads_text and type(state) is str and (ends := ends_in(state)):
                spans.append(_Span(*_cuts_at(*ends), position))
        self._states, self._spans = states, sorted(s for s in spans if s.low < s.high)
        self._starts: dict[np.dtype, np.ndarray] = {}

    def __bool__(self) -> bool:
        return bool(self._spans)

    def overlap(self) -> tuple[Label, Label] | None:
        """Two intervals that share a number, if there are such."""
        for lower, upper in pairwise(self._spans):
            if upper.low < lower.high:
                return self._states[lower.position], self._states[upper.position]
        return None

    def find(self, number: Any) -> int:
        """The state that holds the number, or -1. If intervals overlap, none finds a state."""
        if number != number:
            return -1
        if isinstance(number, np.float32 | np.float16):
            return self.owners[int(self.starts(number.dtype).searchsorted(number, "right")) - 1]
        return self.owners[bisect_right(self._cuts, (as_number(number), False)) - 1]

    def find_text(self, text: str) -> int:
        """The state with the same ends, as "(0, 5]" has for "(0.0, 5.0]", or -1."""
        ends = ends_in(text)
        return self._by_cuts.get(_cuts_at(*ends), -1) if ends else -1

    def starts(self, dtype: np.dtype) -> np.ndarray:
        """For each stretch in turn, the least value of that type that is not below it."""
        if dtype not in self._starts:
            above = _floats_above if dtype.kind == "f" else _integers_above
            self._starts[dtype] = np.array(above(self._cuts, dtype), dtype)
        return self._starts[dtype]

    @cached_property
    def owners(self) -> list[int]:
        """The state that holds each stretch, or -1."""
        by_low = {low: position for (low, _), position in self._by_cuts.items()}
        return [by_low.get(cut, -1) for cut in self._cuts]

    @cached_property
    def are_bins(self) -> bool:
        """Whether the states are just the stretches in order, as those of `Bins` are."""
        return self.owners == list(range(len(self._states)))

    @cached_property
    def have_huge_ends(self) -> bool:
        """Whether an integer could cross an end on its way to float64."""
        return any(EXACT_INTEGERS <= abs(end) < math.inf for end, _ in self._cuts)

    @cached_property
    def _by_cuts(self) -> dict[tuple[_Cut, _Cut], int]:
        """Empty if any overlap. An interval and its own text count as one."""
        spans = {(low, high): position for low, high, position in self._spans}
        return {} if any(upper[0] < lower[1] for lower, upper in pairwise(spans)) else spans

    @cached_property
    def _cuts(self) -> list[_Cut]:
        """Where each stretch begins."""
        return sorted({_BOTTOM, *(cut for ends in self._by_cuts for cut in ends)} - {_TOP})


def as_number(number: Any) -> int | float:
    """An integer stays exact. Any other number is the float that prints as it does."""
    number = plain(number)
    return number if type(number) is int else plain(float(number))


def _cuts_at(left: Any, right: Any, closed: str) -> tuple[_Cut, _Cut]:
    low = as_number(left), closed in ("right", "neither") and left != -math.inf
    return low, (as_number(right), closed in ("right", "both") or right == math.inf)


@np.errstate(over="ignore")
def _floats_above(cuts: list[_Cut], dtype: np.dtype) -> list[Any]:
    def first(end: Any, excludes_end: bool) -> Any:
        nearest = dtype.type(end)
        # As a label, float32(0.1) is 0.1, so it lies on that edge and not a little above.
        value = end if float(nearest) == end else as_number(nearest)
        is_above = value > end if excludes_end else value >= end
        return nearest if is_above else np.nextafter(nearest, dtype.type(np.inf))

    return [first(*cut) for cut in cuts]


def _integers_above(cuts: list[_Cut], dtype: np.dtype) -> list[int]:
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    firsts = (
        least if end < least else math.floor(end) + 1 if excludes_end else math.ceil(end)
        for end, excludes_end in cuts
        if end <= most
    )
    return [first for first in firsts if first <= most]


def has_intervals(states: Sequence[Label]) -> bool:
    return bool(Intervals(states)) or any(map(is_interval, states))


def _overlap_in_time(states: Sequence[Any]) -> tuple[Label, Label] | None:
    periods: Any = sort_labels(s for s in states if is_interval(s) and not is_number(s.left))
    with suppress(TypeError):  # their ends are of different kinds
        return next((pair for pair in pairwise(periods) if pair[0].overlaps(pair[1])), None)
    return None


def refuse_overlap(name: Name, states: Sequence[Label]) -> None:
    if pair := Intervals(states).overlap() or _overlap_in_time(states):
        raise DataError(
            f"the intervals {pair[0]} and {pair[1]} of {name!r} overlap, so the rows were binned"
            " at different edges",
            Remedy("bin all rows at the same edges, as one Bins does", "bin all at the same edges"),
            "list the intervals in states=",
        )
