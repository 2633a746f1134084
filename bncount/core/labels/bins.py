"""States that are made from edges, and their spelling for files that hold only words."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from itertools import pairwise
from typing import Any, Self, SupportsFloat

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.labels.intervals import as_number, is_number
from bncount.core.labels.values import FoundStates, Label, is_missing

_TEXT = re.compile(r"([(\[])(\S+), (\S+)([)\]])")
_WORD_END = r"(m?(?:inf|[0-9]+(?:p[0-9]+)?(?:em?[0-9]+)?))"
_WORD = re.compile(rf"(gt|ge)_{_WORD_END}_(lt|le)_{_WORD_END}")
_BRACKETS = {"gt": "(", "ge": "[", "lt": ")", "le": "]"}
_RELATIONS = {bracket: word for word, bracket in _BRACKETS.items()}


class Bins(tuple[str, ...]):
    """Intervals for a column of numbers, as a value of `states=`.

    It is the tuple of their labels. The labels spell the edges exactly, so whatever has those
    states takes raw numbers in every later call. An interval holds its upper edge, and the outer
    ones hold the infinities. NaN is a missing cell. A float32 or a decimal is the number that it
    prints as, so float32(0.1) lies on the edge 0.1.

    Text other than the labels or a number is an unknown label.

    Args:
        edges: The inner edges: finite numbers, each greater than the last. With none, all numbers
            have one state.

    Raises:
        DataError: An edge is not a finite number, or is out of order.

    Example:
        >>> import bncount as bn
        >>> bn.count("[age]", {"age": [4, 18, 18.5, 90]}, states={"age": bn.Bins([18, 65])})["age"]
        age=(-inf, 18]  age=(18, 65]  age=(65, inf]
                     2             1              1
    """

    _edges: tuple[int | float, ...]

    def __new__(cls, edges: Iterable[SupportsFloat]) -> Self:
        inner = _checked(edges)
        ends = ["-inf", *map(_spelled, inner), "inf"]
        bins = super().__new__(cls, (f"({low}, {high}]" for low, high in pairwise(ends)))
        bins._edges = inner
        return bins

    @property
    def edges(self) -> tuple[int | float, ...]:
        """The inner edges, in order. Whole ones are integers."""
        return self._edges

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self._edges,)

    def __repr__(self) -> str:
        return f"Bins([{', '.join(map(_spelled, self._edges))}])"


class FoundBins(Bins, FoundStates):
    """What `find_bins` gives. A graph that leaves such a column out need not be a mistake."""


def _checked(edges: Any) -> tuple[int | float, ...]:
    if isinstance(edges, str | bytes | Set) or not np.iterable(edges):
        raise TypeError(
            f"Bins takes a list of edges, not {edges!r}; find_bins takes a number of bins"
        )
    numbers = []
    for edge in np.asarray(edges) if hasattr(edges, "__array__") else edges:
        if not is_number(edge) or is_missing(edge):
            raise DataError(f"the edges of bins must be numbers, but one is {edge!r}")
        numbers.append(as_number(edge))
        if abs(numbers[-1]) > sys.float_info.max:
            raise DataError(
                f"the edges of bins must be finite, but one is {edge}",
                "give only the inner edges, since the outer intervals have no end",
            )
    for lower, upper in pairwise(numbers):
        if lower >= upper:
            fault = "comes twice" if lower == upper else f"comes after {_spelled(lower)}"
            raise DataError(
                f"the edges {preview(numbers)} are out of order: {_spelled(upper)} {fault}",
                "give each edge once, from the least to the greatest",
            )
    return tuple(numbers)


def _spelled(edge: int | float) -> str:
    """The shortest text that reads back exactly."""
    return repr(float(edge) if math.fabs(edge) >= 1e16 and float(edge) == edge else edge)


def with_short_ends(labels: tuple[Label, ...]) -> tuple[Label, ...]:
    """For a reader's eyes: the labels of Bins, with edges such as 11.333333333333334 rounded.

    Integers and edges of up to 10 characters stay exact, and no two edges become alike.
    """
    if not labels or type(labels[0]) is not str or not labels[0].startswith("(-inf, "):
        return labels
    with suppress(ValueError):  # they only look like those of Bins
        texts = [str(label).removesuffix("]").rpartition(" ")[2] for label in labels[:-1]]
        edges = [int(text) if text.lstrip("-").isdigit() else float(text) for text in texts]
        for digits in range(4, 17) if Bins(edges) == labels else ():
            short = [
                edge if len(text) <= 10 or type(edge) is int else _rounded(edge, digits)
                for edge, text in zip(edges, texts, strict=True)
            ]
            if all(lower < upper for lower, upper in pairwise(short)):
                return Bins(short)
    return labels


def _rounded(edge: float, digits: int) -> float:
    """To that many significant digits, or to a whole number if it has more before the point."""
    return round(edge) if 10**digits <= abs(edge) < 1e16 else float(f"{edge:.{digits}g}")


def intervals_as_words(labels: Sequence[str]) -> tuple[str, ...]:
    """Write (-2.5, 7] as gt_m2p5_le_7. Labels stay as they are unless all would read back."""
    letters = str.maketrans("-.", "mp", "+")
    words = [
        f"{_RELATIONS[found[1]]}_{found[2]}_{_RELATIONS[found[4]]}_{found[3]}".translate(letters)
        for found in map(_TEXT.fullmatch, labels)
        if found
    ]
    return tuple(words if words_as_intervals(words) == tuple(labels) else labels)


def words_as_intervals(labels: Sequence[str]) -> tuple[str, ...]:
    """The reverse of `intervals_as_words`, if all the labels are such words."""
    texts = []
    for label in labels:
        if not (found := _WORD.fullmatch(label)):
            return tuple(labels)
        ends = f"{found[2]}, {found[4]}".replace("e", "e+").replace("+m", "m")
        ends = ends.replace("m", "-").replace("p", ".")
        texts.append(_BRACKETS[found[1]] + ends + _BRACKETS[found[3]])
    return tuple(texts)
