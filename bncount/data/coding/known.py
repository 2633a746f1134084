"""The labels that one variable has so far, and what becomes of a cell that has none of them."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress, count, filterfalse, repeat
from typing import Any

import numpy as np

from bncount.core.errors import DataError, Remedy, missing_cell_error, preview
from bncount.core.labels import Distinct, Label, LabelIndex, Name, OpenStates
from bncount.core.labels.interval_text import shows_intervals
from bncount.core.labels.intervals import USE_BINS, Intervals, has_intervals, is_number
from bncount.core.labels.spelling import Spelling, amount_in, number_in
from bncount.data.coding.coded import MISSING, SHORT_RANGE, UNMET
from bncount.data.coding.unknown import UnknownLabels

_MOST_REMEMBERED = 2**8
_AS_EDGES = Remedy("to bin it, fit with Bins(edges) or find_bins in states=", "bin it with --bins")


def picked(labels: Sequence[Label], positions: np.ndarray) -> Sequence[Label]:
    """The labels at the increasing `positions`, with no line of Python for each."""
    if type(labels) is range and labels.step == 1 and labels.stop < 2**63:
        return Distinct((positions + labels.start).tolist())
    is_picked = np.zeros(len(labels), bool)
    is_picked[positions] = True
    return (Distinct if type(labels) is Distinct else list)(compress(labels, is_picked.tobytes()))


def looked_up(labels: Sequence[Label], codes: dict[Label, int]) -> np.ndarray:
    return np.fromiter(map(codes.get, labels, repeat(UNMET)), np.intp, len(labels))


def _bins_among(labels: tuple[Label, ...]) -> Intervals | None:
    states = [x.text if type(x) is Spelling else x for x in labels]
    if any(map(is_number, states)) or not (bins := Intervals(states)):
        return None
    texts = (x for x in labels if type(x) is str)  # 99 finds "99" before any interval
    return bins if all(number_in(text) is None for text in texts) else None


_bins_as_before = lru_cache(256)(_bins_among)  # a model reads batch after batch with the same ones


class KnownLabels:
    """A label's code is its position in `labels`, which has them as the data does."""

    # Most columns never change these, and there may be thousands of columns.
    earlier = 0  # how many labels came with `states`
    declared: LabelIndex | None = None  # set if those are the only labels allowed
    unknown: UnknownLabels | None = None  # set if any others are to be missing cells
    _integers = np.zeros(0, np.int64)  # the first labels as an array, kept only for long ranges

    def __init__(
        self, name: Name, states: Sequence[Label] | None, missing: str, unknown: str
    ) -> None:
        self.name, self._missing = name, missing
        self.labels: list[Label] = []
        if states is None:
            return
        self.labels += states
        self.earlier = len(states)
        if not isinstance(states, OpenStates):
            self.declared = LabelIndex(states)
            self.unknown = UnknownLabels(name, states) if unknown == "missing" else None

    @property
    def codes(self) -> dict[Label, int]:
        """Filled in on demand, since most columns never look a label up."""
        if (known := len(self._indexed)) < len(self.labels):
            self._indexed.update(zip(self.labels[known:], count(known)))
        return self._indexed

    def bins(self) -> Intervals | None:
        """Where numbers go, if the first labels are intervals and none of them is a number."""
        return self._bins if self.labels and type(self.labels[0]) is not int else None

    def starts_with(self, labels: Sequence[Label]) -> bool:
        size = len(labels)
        if not 0 < size <= len(self.labels):
            return False
        try:
            return bool(labels[-1] == self.labels[size - 1]) and list(labels) == self.labels[:size]
        except TypeError:  # a comparison with pandas' NA is neither true nor false
            return False

    def look_up(self, labels: Sequence[Label]) -> np.ndarray:
        """The code of each label, or `UNMET`."""
        if not self.labels:
            return np.full(len(labels), UNMET)
        if isinstance(labels, range) and len(labels) > SHORT_RANGE:
            # A long range of integers is looked up without a loop over it.
            newer: Any = self.labels[len(self._integers) :]
            if {int}.issuperset(map(type, newer)) and max(map(abs, newer), default=0) < 2**63:
                self._integers = known = np.append(self._integers, np.array(newer, np.int64))
                inside = np.flatnonzero((known >= labels[0]) & (known <= labels[-1]))
                codes = np.full(len(labels), UNMET)
                codes[known[inside] - labels[0]] = inside
                return codes
        return looked_up(labels, self.codes)

    def find_earlier(self, label: Label) -> int:
        return self._earlier_values.find(label)

    def add(self, label: Label) -> int:
        code = self.codes.setdefault(label, len(self.labels))
        if code == len(self.labels):
            self.labels.append(label)
        return code

    def add_all(self, labels: Sequence[Label]) -> np.ndarray:
        self.labels += filterfalse(self.codes.__contains__, dict.fromkeys(labels))
        return looked_up(labels, self.codes)

    def append(self, new: Sequence[Label]) -> np.ndarray:
        """Like `add_all`, for labels that are known to be new and to differ."""
        self.labels += new
        return np.arange(len(self.labels) - len(new), len(self.labels))

    def replace(self, labels: Sequence[Label]) -> None:
        """Give each code another label."""
        self.labels[:] = labels
        self._indexed.clear()

    def code_of_missing(self, spelling: str, *remedies: Remedy) -> int:
        if self._missing == "raise":
            raise missing_cell_error(self.name, spelling, *remedies)
        return MISSING

    def code_of_unknown(self, label: Label, is_cell: bool = False) -> int:
        """For a label that finds none of the declared states."""
        if self.unknown:
            self.code_of_missing(f"the undeclared label {label!r}")
            return self.unknown.code_of(label)
        states, ignore_it = preview(self.labels), "pass unknown='missing'"
        bins, value = self.bins(), amount_in(str(label)) if is_cell else label
        if bins and is_number(value):
            cause = f"holds {label}, which lies in none of its intervals {states}"
            raise DataError(f"column {self.name!r} {cause}", USE_BINS, ignore_it)
        if bins and has_intervals([label]):
            cause = f"was binned at other edges: it has {label}, which is none of {states}"
            raise DataError(f"column {self.name!r} {cause}", "pass its raw numbers")
        if bins and bins.are_bins:
            is_digits = isinstance(label, str) and amount_in(label) is not None
            fault = "text rather than a number" if is_digits else f"no number and none of {states}"
            cause = f"is binned, but has {label!r}, which is {fault}"
            remedies = ["make its cells numbers", *[ignore_it] * (not is_digits)]
            raise DataError(f"column {self.name!r} {cause}", *remedies)
        may_be_edges = isinstance(value, float) and all(map(is_number, self.labels))
        raise DataError(
            f"column {self.name!r} has the label {label!r}, which is not among its states {states}",
            *[_AS_EDGES] * may_be_edges,
            f"{ignore_it}, or fit with it in states=",
        )

    @cached_property
    def _indexed(self) -> dict[Label, int]:
        return {}

    @cached_property
    def _bins(self) -> Intervals | None:
        labels: Any = tuple(self.labels)
        if not {str}.issuperset(map(type, labels)):
            return _bins_among(labels)
        if not shows_intervals("\n".join(labels)):
            return None  # the usual text, found quickly
        return (_bins_as_before if len(labels) <= _MOST_REMEMBERED else _bins_among)(labels)

    @cached_property
    def _earlier_values(self) -> LabelIndex:
        earlier = self.labels[: self.earlier]
        return LabelIndex([x.value if type(x) is Spelling else x for x in earlier])
