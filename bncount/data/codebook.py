"""Gives the labels of one variable codes that hold across batches."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import count, repeat
from typing import Any, cast

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.labels import (
    Label,
    LabelIndex,
    Name,
    OpenStates,
    are_plain,
    are_settled,
    is_missing,
    plain,
    sort_labels,
    union,
)
from bncount.data.coded import Coded
from bncount.data.csv_escapes import unescaped
from bncount.data.recoding import MISSING, UNMET, Column, recoded
from bncount.data.spelling import Spelling, settle

_SHORT_RANGE = 256
_NO_INTEGERS = np.zeros(0, np.int64)


def missing_cell_error(name: Name, spelling: str) -> DataError:
    return DataError(
        f"column {name!r} has a missing cell ({spelling}); pass missing='drop' to skip such rows,"
        " or missing='available' to count each family on the rows where it is complete; or use"
        " fit_em to learn from every observed cell"
    )


def _has_few_labels_in_use(coded: Coded) -> bool:
    """The usual column, whose labels can all be taken as they stand."""
    size = len(coded.labels)
    return (
        size <= _SHORT_RANGE
        and coded.dialect is None
        and are_plain(coded.labels)
        and len(set(coded.labels)) == size == len(coded.used(range(size)))
    )


class Codebook:
    """Codes never change once given, so batches that were coded earlier stay valid."""

    def __init__(
        self, name: Name, declared: Sequence[Label] | None, missing: str, unknown: str
    ) -> None:
        self.name = name
        self.labels: list[Label] = []  # by code
        self._indexed: dict[Label, int] = {}
        self._cells: dict[frozenset[str], dict[Label, int]] = {}  # of text files, by na_values
        self._integers = _NO_INTEGERS  # the first labels as an array, kept only for long ranges
        self._missing, self._unknown = missing, unknown
        self._declared: LabelIndex | None = None
        # Categories are states whether used or not, and the longest list of them sets the order.
        self._order: Sequence[int] = ()
        self._categories: set[int] = set()  # of the other lists
        if declared is not None:
            self.labels += declared
            self._note_categories(range(len(declared)))
            self._declared = None if isinstance(declared, OpenStates) else LabelIndex(declared)

    @property
    def is_closed(self) -> bool:
        return self._declared is not None

    @property
    def _codes(self) -> dict[Label, int]:
        """Filled in on demand, since most columns never look a label up."""
        if (known := len(self._indexed)) < len(self.labels):
            self._indexed.update(zip(self.labels[known:], count(known)))
        return self._indexed

    def states(
        self, counted: np.ndarray | None = None
    ) -> tuple[tuple[Label, ...], Sequence[Label]]:
        """Return the final states, and the final label of each code.

        If `counted` marks some codes, other labels that were merely seen are left out.
        """
        if not self.labels:
            raise DataError(f"every cell of {self.name!r} is missing; give its labels in states=")
        labels = tuple(self.labels)
        if self._order == range(len(labels)):
            return labels, labels
        if not self._order and counted is None and are_settled(labels):
            return tuple(sorted(cast(Any, labels))), labels
        labels = tuple(settle(labels))
        ordered = dict.fromkeys(labels[code] for code in self._order)
        kept = (
            range(len(labels)) if counted is None else {*np.flatnonzero(counted), *self._categories}
        )
        rest = sort_labels(labels[code] for code in kept if labels[code] not in ordered)
        return (union(tuple(ordered), rest) if ordered else rest), labels

    def admit(self, coded: Coded) -> Column:
        """Learn the column's new labels, and say how to recode it."""
        labels = coded.labels if are_plain(coded.labels) else list(map(plain, coded.labels))
        takes_all = coded.are_states and self._declared is None
        is_first = not self.labels
        if is_first and (takes_all or _has_few_labels_in_use(coded)):
            self.labels += labels
        if (is_first and self.labels) or (coded.dialect is None and self._starts_with(labels)):
            if takes_all:
                self._note_categories(range(len(labels)))
            return Column(coded.codes, -coded.low, None, coded.gaps)

        codes = self._known_codes(labels, coded.dialect and coded.dialect.na_values)
        unmet = np.flatnonzero(codes == UNMET).tolist()
        new = coded.used(unmet) if unmet and not takes_all else unmet
        if new:
            found = labels if len(new) == len(labels) else [labels[i] for i in new]
            codes[new] = self._learn(found, coded.dialect and coded.dialect.na_values, takes_all)
        if takes_all:
            self._note_categories(codes[codes != MISSING].tolist())
        return recoded(coded, codes, len(self.labels))

    def absorb(self, later: "Codebook") -> list[int]:
        """Learn what another codebook learned from later rows. Return our code for each of its."""
        in_step = not self.labels or self._starts_with(later.labels)
        codes = list(map(self._add, later.labels))
        self._categories.update(codes[code] for code in later._categories)
        self._note_categories(later._order if in_step else [codes[code] for code in later._order])
        return codes

    def _starts_with(self, labels: Sequence[Label]) -> bool:
        size = len(labels)
        if not 0 < size <= len(self.labels) or labels[-1] != self.labels[size - 1]:
            return False
        return list(labels) == self.labels[:size]

    def _known_codes(self, labels: Sequence[Label], na_values: frozenset[str] | None) -> np.ndarray:
        if not self.labels:
            return np.full(len(labels), UNMET)
        if isinstance(labels, range) and len(labels) > _SHORT_RANGE:
            # A long range of integers is looked up without a loop over it.
            newer: Any = self.labels[len(self._integers) :]
            if {int}.issuperset(map(type, newer)) and max(map(abs, newer), default=0) < 2**63:
                self._integers = known = np.append(self._integers, np.array(newer, np.int64))
                inside = np.flatnonzero((known >= labels[0]) & (known <= labels[-1]))
                codes = np.full(len(labels), UNMET)
                codes[known[inside] - labels[0]] = inside
                return codes
        known_codes = self._codes if na_values is None else self._cells.get(na_values, {})
        return np.fromiter(map(known_codes.get, labels, repeat(UNMET)), np.intp, len(labels))

    def _learn(
        self, labels: Sequence[Label], na_values: frozenset[str] | None, are_states: bool
    ) -> Sequence[int] | np.ndarray:
        """Return the codes of labels that `_known_codes` lacks."""
        size = len(self.labels)
        if na_values is not None:
            codes = [self._code_of_text(str(label), na_values) for label in labels]
            self._refuse_fractions(self.labels[size:])
            kept = (pair for pair in zip(labels, codes, strict=True) if pair[1] != MISSING)
            self._cells.setdefault(na_values, {}).update(kept)  # unknown labels would pile up
            return codes
        if self._declared is None and are_plain(labels) and len(set(labels)) == len(labels):
            self.labels += labels
            return np.arange(size, len(self.labels))
        return [self._code_of_value(label, are_states) for label in labels]

    def _note_categories(self, codes: Sequence[int]) -> None:
        if codes != self._order:
            shorter, self._order = sorted((codes, self._order), key=len)
            self._categories.update(shorter)

    def _code_of_value(self, label: Label, is_state: bool) -> int:
        if type(label) not in (str, int) and is_missing(label):
            return self._code_of_missing(repr(label))
        if self._declared is not None:
            return self._declared_code(label, self._declared.find(label))
        if isinstance(label, float | Decimal) and not is_state:
            raise self._fraction_error(label)
        return self._add(label)

    def _code_of_text(self, cell: str, na_values: frozenset[str]) -> int:
        bare = cell.strip()
        text = unescaped(bare)
        is_escaped = text != bare
        if self._declared is not None:
            for label in (text, cell, bare) if is_escaped else (cell, text):
                if (code := self._declared.find(label)) >= 0:
                    return code
        if bare in na_values:
            return self._code_of_missing(
                f"spelled {bare!r}; if that is a label, declare it in states= or leave"
                " it out of scan_csv's na_values="
            )
        if self._declared is None:
            return self._add(text if is_escaped else Spelling.of(text))
        number = Spelling(text).number
        code = MISSING if number is None else self._declared.find(number)
        return self._declared_code(text, code)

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
            f" {preview(self.labels)}; pass unknown='missing', or fit with it in states="
        )

    def _refuse_fractions(self, new: Sequence[Any]) -> None:
        """Cells such as 1.5 are refused, unless other cells show the column to be text."""
        for number in (spelling.number for spelling in new if type(spelling) is Spelling):
            if isinstance(number, float) and number not in self._codes:
                if str not in map(type, settle(self.labels)):
                    raise self._fraction_error(number)
                return

    def _fraction_error(self, value: float | Decimal) -> DataError:
        return DataError(
            f"column {self.name!r} holds {value}, which is not a whole number; bin it first"
            " (with pandas.cut, say), or list its values in states="
        )
