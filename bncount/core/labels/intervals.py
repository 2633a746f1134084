"""States that are intervals of numbers, as `pandas.cut` makes them or as it and R print them."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bncount.core.errors import DataError, optional_import
from bncount.core.labels.values import Label, Name, sort_labels

_END = r"(-?(?:[iI]nf|\d+(?:\.\d+)?(?:e[+-]?\d+)?))"
_TEXT = re.compile(rf"([(\[]){_END}, ?{_END}([)\]])")
_HALF_OPEN = re.compile(rf"\({_END}, ?{_END}\]|\[{_END}, ?{_END}\)")
_CLOSED = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}


class _Span(NamedTuple):
    """The least and the greatest float in an interval, and its position among the states."""

    first: float
    last: float
    position: int


def is_interval(label: Label) -> bool:
    return type(label) is getattr(sys.modules.get("pandas"), "Interval", None)


def is_number(label: Label) -> bool:
    return isinstance(label, Real | Decimal) and not isinstance(label, bool)


def shows_intervals(text: str) -> bool:
    """Text such as [1, 2] or (1, 2) is more often a list or a pair, so the sign is (1, 2]."""
    return ("[" in text or "]" in text) and _HALF_OPEN.search(text) is not None


def interval_in(text: str) -> Any:
    """The `pandas.Interval` that a text stands for, or None."""
    ends = _ends_in(text)
    return ends and optional_import("pandas").Interval(*ends)


def _ends_in(text: str) -> tuple[float, float, str] | None:
    found = _TEXT.fullmatch(text)
    if not found or float(found[2]) > float(found[3]):
        return None
    left, right = (
        int(end) if end.lstrip("-").isdigit() else float(end) for end in found.group(2, 3)
    )
    return left, right, _CLOSED[found[1] + found[4]]


class Intervals:
    """Those of some states that are intervals of numbers. It is false if there are none."""

    def __init__(self, states: Sequence[Any]) -> None:
        texts = [state for state in states if type(state) is str]
        reads_text = shows_intervals("\n".join(texts))
        spans = []
        for position, state in enumerate(states if reads_text or len(texts) < len(states) else ()):
            if is_interval(state) and is_number(state.left):
                spans.append(_span(state.left, state.right, state.closed, position))
            elif reads_text and type(state) is str and (ends := _ends_in(state)):
                spans.append(_span(*ends, position))
        self._states, self._spans = states, sorted(s for s in spans if s.first <= s.last)

    def __bool__(self) -> bool:
        return bool(self._spans)

    def overlap(self) -> tuple[Label, Label] | None:
        """Two intervals that share a number, if there are such."""
        for lower, upper in pairwise(self._spans):
            if upper.first <= lower.last:
                return self._states[lower.position], self._states[upper.position]
        return None

    def positions(self, numbers: Any) -> np.ndarray:
        """The state that holds each number, or -1. If intervals overlap, none finds a state."""
        numbers = np.asarray(numbers, np.float64)
        if self._arrays is None:
            return np.full(numbers.shape, -1)
        firsts, lasts, positions = self._arrays
        nearest = np.searchsorted(lasts[:-1], numbers)
        inside = (firsts.take(nearest) <= numbers) & (numbers <= lasts.take(nearest))
        return np.where(inside, positions.take(nearest), -1)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...] | None:
        spans = list({span[:2]: span for span in self._spans}.values())  # or one and its text
        if not spans or any(upper.first <= lower.last for lower, upper in pairwise(spans)):
            return None
        return tuple(map(np.array, zip(*spans, strict=True)))


def _span(left: float, right: float, closed: str, position: int) -> _Span:
    first = float(left) if closed in ("left", "both") else np.nextafter(float(left), np.inf)
    last = float(right) if closed in ("right", "both") else np.nextafter(float(right), -np.inf)
    return _Span(first, last, position)


def has_intervals(states: Sequence[Label]) -> bool:
    return bool(Intervals(states)) or any(map(is_interval, states))


def _overlap_in_time(states: Sequence[Any]) -> tuple[Label, Label] | None:
    periods = sort_labels(s for s in states if is_interval(s) and not is_number(s.left))
    with suppress(TypeError):  # their ends are of different kinds
        return next((pair for pair in pairwise(periods) if pair[0].overlaps(pair[1])), None)  # type: ignore[attr-defined]
    return None


def refuse_overlap(name: Name, states: Sequence[Label]) -> None:
    if pair := Intervals(states).overlap() or _overlap_in_time(states):
        raise DataError(
            f"the intervals {pair[0]} and {pair[1]} of {name!r} overlap, so the rows were binned"
            " at different edges",
            "bin all rows at the same edges, or list the intervals in states=",
        )
