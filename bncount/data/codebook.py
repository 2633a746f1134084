"""Gives the labels of one variable codes that hold across batches."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.labels import (
    Label,
    LabelIndex,
    Name,
    OpenStates,
    are_plain,
    is_missing,
    plain,
    sort_labels,
    union,
)
from bncount.data.coded import Coded, code_dtype
from bncount.data.spelling import Spelling, settle

MISSING = -1
_UNMET = -2
_MOST_STEPS = 7


class Column(NamedTuple):
    """One batch of a variable. Its codes are `values + shift`, put through `lookup` if any."""

    values: Any  # a NumPy array; or a DeviceColumn, which is recoded on its device
    shift: int
    lookup: np.ndarray | None
    gaps: bool  # whether a cell may be missing

    def write(self, start: int, stop: int, out: np.ndarray) -> None:
        """Store the codes of some rows. In an unsigned `out`, -1 becomes the largest value."""
        values = self.values[start:stop]
        if self.lookup is not None and len(self.lookup) > _MOST_STEPS:
            out[:] = self.lookup.take(np.add(values, self.shift, dtype=np.intp), mode="wrap")
        elif self.lookup is not None:
            # A short lookup is a staircase, and its few SIMD passes beat one gather.
            values = values if self.shift else values.astype(np.int8, copy=False)
            levels = np.roll(self.lookup, 1) if self.gaps else self.lookup[:-1]
            levels = levels.astype(out.dtype)
            first = -self.shift - self.gaps
            result = np.full(len(values), levels[0])
            for value, rise in enumerate(np.diff(levels), first + 1):
                result += (values >= value).view(np.uint8) * rise
            out[:] = result
        else:
            out[:] = values
            if self.shift:
                out += np.array(self.shift).astype(out.dtype)  # both steps wrap alike


def missing_cell_error(name: Name, spelling: str) -> DataError:
    return DataError(
        f"column {name!r} has a missing cell ({spelling}); pass missing='drop' to skip such rows,"
        " or missing='available' to count each family on the rows where it is complete"
    )


class Codebook:
    """Codes never change once given, so batches that were coded earlier stay valid."""

    def __init__(
        self, name: Name, declared: Sequence[Label] | None, missing: str, unknown: str
    ) -> None:
        self.name = name
        self.labels: list[Label] = []  # by code
        self._codes: dict[Label, int] = {}
        self._missing, self._unknown = missing, unknown
        self._declared: LabelIndex | None = None
        # Categories are states whether used or not, and the longest list of them sets the order.
        self._categories: set[int] = set()
        self._order: Sequence[int] = ()
        if declared is not None:
            self._adopt(declared)
            self._note_categories(range(len(declared)))
            self._declared = None if isinstance(declared, OpenStates) else LabelIndex(declared)

    @property
    def is_closed(self) -> bool:
        return self._declared is not None

    def states(
        self, counted: np.ndarray | None = None
    ) -> tuple[tuple[Label, ...], Sequence[Label]]:
        """Return the final states, and the final label of each code.

        If `counted` marks some codes, other labels that were merely seen are left out.
        """
        if not self.labels:
            raise DataError(f"every cell of {self.name!r} is missing; give its labels in states=")
        if self._order == range(len(self.labels)):
            return tuple(self.labels), tuple(self.labels)
        labels = tuple(settle(self.labels))
        ordered = dict.fromkeys(labels[code] for code in self._order)
        kept = (
            range(len(labels)) if counted is None else {*np.flatnonzero(counted), *self._categories}
        )
        rest = sort_labels(labels[code] for code in kept if labels[code] not in ordered)
        return (union(tuple(ordered), rest) if ordered else rest), labels

    def admit(self, coded: Coded) -> Column:
        """Learn the column's new labels, and say how to recode it."""
        na_values = coded.na_values
        labels = coded.labels if are_plain(coded.labels) else list(map(plain, coded.labels))
        takes_all = coded.are_states and self._declared is None
        if takes_all and not self.labels:
            self._adopt(labels)
        if na_values is None and list(labels) == self.labels[: len(labels)]:
            if takes_all:
                self._note_categories(range(len(labels)))
            return Column(coded.codes, -coded.low, None, coded.gaps)

        known = self._codes if na_values is None else {}
        codes = list(map(known.get, labels, repeat(_UNMET)))
        if _UNMET in codes:
            unmet = [position for position, code in enumerate(codes) if code == _UNMET]
            size = len(self.labels)
            used = unmet if takes_all else coded.used(unmet)
            if not size and isinstance(labels, range) and len(used) == len(labels):
                self._adopt(labels)
                return Column(coded.codes, -coded.low, None, coded.gaps)
            for position in used:
                label = labels[position]
                if na_values is None:
                    codes[position] = self._code_of_value(label, takes_all)
                else:
                    codes[position] = self._code_of_text(str(label), na_values)
            if na_values is not None:
                self._refuse_fractions(self.labels[size:])
        if takes_all:
            self._note_categories([code for code in codes if code != MISSING])
        return self._column(coded, codes)

    def _note_categories(self, codes: Sequence[int]) -> None:
        self._categories.update(codes)
        self._order = max(self._order, codes, key=len)

    def _adopt(self, labels: Sequence[Label]) -> None:
        self.labels = list(labels)
        self._codes = dict(zip(labels, range(len(labels)), strict=True))

    def _column(self, coded: Coded, codes: list[int]) -> Column:
        gaps = coded.gaps or MISSING in codes
        shifts = {code - position for position, code in enumerate(codes) if code != _UNMET}
        if len(shifts) == 1 and MISSING not in codes and (shifts == {0} or not gaps):
            return Column(coded.codes, shifts.pop() - coded.low, None, gaps)
        lookup = np.array([*codes, MISSING], code_dtype(len(self.labels)))
        return Column(coded.codes, -coded.low, lookup, gaps)

    def _code_of_value(self, label: Label, is_state: bool) -> int:
        if type(label) not in (str, int) and is_missing(label):
            return self._code_of_missing(repr(label))
        if self._declared is not None:
            return self._declared_code(label, self._declared.find(label))
        if isinstance(label, float | Decimal) and not is_state:
            raise self._fraction_error(label)
        return self._add(label)

    def _code_of_text(self, cell: str, na_values: frozenset[str]) -> int:
        spelling = Spelling(cell.strip())
        if self._declared is not None:
            for label in cell, spelling.text:
                if (code := self._declared.find(label)) >= 0:
                    return code
        if spelling.text in na_values:
            return self._code_of_missing(
                f"spelled {spelling.text!r}; if that is a label, declare it in states= or leave"
                " it out of scan_csv's na_values="
            )
        if self._declared is None:
            return self._add(spelling)
        number = spelling.number
        code = MISSING if number is None else self._declared.find(number)
        return self._declared_code(spelling.text, code)

    def _add(self, label: Label) -> int:
        code = self._codes.setdefault(label, len(self.labels))
        if code == len(self.labels):
            self.labels.append(label)
        return code

    def _code_of_missing(self, spelling: str) -> int:
        if self._missing == "raise":
            raise missing_cell_error(self.name, spelling)
        return MISSING

    def _declared_code(self, label: Label, code: int) -> int:
        if code >= 0:
            return code
        if self._unknown == "missing":
            return self._code_of_missing(f"the undeclared label {label!r}")
        raise DataError(
            f"column {self.name!r} has the label {label!r}, which is not among its states"
            f" {preview(self.labels)}; add it to states=, or pass unknown='missing'"
        )

    def _refuse_fractions(self, new: Sequence[Any]) -> None:
        """Cells such as 1.5 are refused, unless other cells show the column to be text."""
        for number in (spelling.number for spelling in new):
            if isinstance(number, float) and number not in self._codes:
                if str not in map(type, settle(self.labels)):
                    raise self._fraction_error(number)
                return

    def _fraction_error(self, value: float | Decimal) -> DataError:
        return DataError(
            f"column {self.name!r} holds {value}, which is not a whole number; bin it first"
            " (with pandas.cut, say), or list its values in states="
        )
