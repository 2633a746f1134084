"""Gives the labels of one variable codes that hold across batches."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import compress, count, filterfalse
from typing import Any

import numpy as np

from bncount.core.errors import DataError, Remedy, missing_cell_error, naming, preview
from bncount.core.labels import (
    Label,
    LabelIndex,
    Name,
    OpenStates,
    are_distinct,
    are_plain,
    is_missing,
    plain,
)
from bncount.core.labels.doubts import (
    Doubt,
    are_beyond_doubt,
    doubt_of_cell,
    doubt_of_trimming,
    doubts_of_column,
    doubts_of_guards,
    warn_of,
)
from bncount.core.labels.intervals import Intervals, is_number, refuse_overlap
from bncount.core.labels.settling import settle, stand_as_listed
from bncount.core.labels.spelling import Dialect, Spelling, cell_label, cell_labels, spell_integers
from bncount.core.labels.vocabulary import Vocabulary, is_chosen, settled, simply_sorted
from bncount.core.reindex import Move
from bncount.data.coding.coded import MISSING, UNMET, Coded, Column, recoded
from bncount.data.coding.columns import Raw, code_binned, code_column, has_floats
from bncount.data.coding.lookups import KnownCells, looked_up, picked
from bncount.data.coding.unknown import UNKNOWN, UnknownLabels

_SHORT_RANGE = 256
_MOST_DOUBTS = 64
_MOST_FRACTIONS = 2**10
_IF_A_LABEL = Remedy(
    "if that is a label, declare it in states= or leave it out of scan_csv's na_values=",
    "if that is a label, have it among the states or leave it out of na_values=",
)


def _has_few_labels_in_use(coded: Coded) -> bool:
    """The usual column, whose labels can all be taken as they stand."""
    size = len(coded.labels)
    return (
        size <= _SHORT_RANGE
        and coded.dialect is None
        and are_distinct(coded.labels)
        and size == len(coded.used(range(size)))
    )


class Codebook:
    """Codes never change once given, so batches that were coded earlier stay valid."""

    # Most columns never change these, and there may be thousands of columns.
    _rows = 0
    _declared: LabelIndex | None = None
    _unknown: UnknownLabels | None = None  # set if such labels are to be missing cells
    _doubts: tuple[Doubt, ...] = ()
    _integers = np.zeros(0, np.int64)  # the first labels as an array, kept only for long ranges
    # Categories are states whether used or not. One list of them sets the order.
    _order: Sequence[int] = ()
    _order_rows = 0  # that came with that list
    _listed: dict[int, int] | None = None  # for each code, the rows that came with other lists
    origin: str | None = None  # the file that is being read
    # Whether all labels came as cells that spell integers. They are then held as those integers,
    # which is far cheaper than a `Spelling` for each, until other labels come.
    _has_bare_cells = False
    _has_fractions = False  # among the cells of text files
    _fractions_in: str | None = None  # the first file that had a fraction
    _earlier = 0  # how many labels came with `declared`

    def __init__(
        self, name: Name, declared: Sequence[Label] | None, missing: str, unknown: str
    ) -> None:
        self.name, self._missing = name, missing
        self.labels: list[Label] = []  # by code, as the data has them
        if declared is None:
            return
        self.labels += declared
        self._earlier, self._order = len(declared), range(len(declared))
        if not isinstance(declared, OpenStates):
            self._declared = LabelIndex(declared)
            self._unknown = UnknownLabels(name, declared) if unknown == "missing" else None

    def admit_values(self, column: Raw) -> Column:
        """Like `admit`, for a column that is not coded yet."""
        if type(column) is Coded:
            return self.admit(column)
        if self.labels and has_floats(column) and self._bins:
            return self.admit(code_binned(column, self._bins, self.labels))
        return self.admit(code_column(self.name, column))

    def admit(self, coded: Coded) -> Column:
        """Learn the column's new labels, and say how to recode it."""
        labels = coded.labels if are_plain(coded.labels) else list(map(plain, coded.labels))
        if self._has_bare_cells and coded.dialect is None:
            self._spell_out()
        takes_all = coded.are_states and self._declared is None
        is_first = not self.labels
        self._rows += len(coded.codes)
        if is_first and (takes_all or _has_few_labels_in_use(coded)):
            self.labels += labels
        if (is_first and self.labels) or (coded.dialect is None and self._starts_with(labels)):
            if takes_all:
                self._note_categories(range(len(labels)), len(coded.codes))
            if self._unknown:
                self._unknown.note_states(coded)
            return Column(coded.codes, -coded.low, None, coded.gaps)

        codes = self._known_codes(labels, coded.dialect)
        new: Any = (codes == UNMET).nonzero()[0]
        if len(new) and not takes_all:
            new = coded.used(new if len(new) > _SHORT_RANGE else new.tolist())
        if len(new) == len(labels):
            codes[:] = self._learn(labels, coded.dialect, takes_all)
        elif len(new):
            new = np.asarray(new)
            codes[new] = self._learn(picked(labels, new), coded.dialect, takes_all)
        if takes_all:
            self._note_categories(codes[codes != MISSING].tolist(), len(coded.codes))
        if self._unknown:
            self._unknown.note(coded, codes)
            codes[codes == UNKNOWN] = MISSING
        return recoded(coded, codes, len(self.labels))

    def absorb(self, later: "Codebook") -> list[int]:
        """Learn what another codebook learned from later rows. Return our code for each of its."""
        if self._has_bare_cells != later._has_bare_cells:
            self._spell_out()
            later._spell_out()
        in_step = not self.labels or self._starts_with(later.labels)
        codes: list[int] = self._add_all(later.labels).tolist()
        for code, rows in (later._listed or {}).items():
            self._set_aside([codes[code]], rows)
        order = later._order if in_step else [codes[code] for code in later._order]
        self._note_categories(order, later._order_rows)
        self._rows += later._rows
        self._doubts = (self._doubts + later._doubts)[:_MOST_DOUBTS]
        if self._unknown and later._unknown:
            self._unknown.absorb(later._unknown)
        return codes

    def finish(self, uncounted: Collection[int] = ()) -> tuple[Vocabulary, Move | None]:
        """Return the final states and the move to them, once all rows are read.

        The `uncounted` codes, which only dropped rows had, become states only if a list has them.
        """
        if not self.labels:
            raise DataError(f"every cell of {self.name!r} is missing", "give its labels in states=")
        if self._unknown or self._doubts:
            self.review_cells()
        labels = tuple(self.labels)
        if self._declared is not None:
            return Vocabulary(labels, labels, self._rows, True), None
        if self._order == range(len(labels)) and not self._listed and stand_as_listed(labels):
            return Vocabulary(labels, labels, self._order_rows, False), None
        if not self._order and not uncounted and (found := simply_sorted(labels)):
            vocabulary, places, doubts = found
            if doubts:
                warn_of(self.name, doubts)
            return vocabulary, None if places is None else Move(places, len(labels))

        self._spell_out()
        labels = tuple(self.labels)
        with naming(self._fractions_in):
            self._refuse_fractions(labels[self._earlier :])
        listed, others = np.zeros(len(labels), np.int64), self._listed or {}
        listed[list(others)] = list(others.values())
        listed[list(self._order)] += self._order_rows
        kept = set(range(len(labels))).difference(self.unlisted(uncounted)) if uncounted else None
        lead = self._order if self._is_chosen(self._order) else ()
        vocabulary, positions = settled(labels, listed, lead, kept)
        self._review_states(vocabulary, positions)
        move = Move(positions, len(vocabulary.states))
        return vocabulary, None if move.is_still() else move

    def unlisted(self, codes: Collection[int]) -> set[int]:
        """Those codes that are in no list of states or categories."""
        if len(self._order) == len(self.labels):
            return set()
        return set(codes).difference(self._order, self._listed or ())

    def review_cells(self) -> None:
        """Tell of doubtful cells. A pass that needs no `finish` calls this at its end."""
        if self._unknown:
            self._unknown.review()
        if self._doubts:
            warn_of(self.name, self._doubts)

    def _review_states(self, vocabulary: Vocabulary, positions: np.ndarray) -> None:
        """Labels that all stood in one list, or in the earlier fit, were meant that way."""
        states = vocabulary.states
        lists = [
            {states[position] for position in positions[list(codes)].tolist()}
            for codes in (self._order, range(self._earlier))
        ]
        if max(map(len, lists)) < len(states):
            refuse_overlap(self.name, states)
            doubts = doubts_of_column(states, vocabulary.given)
            warn_of(self.name, (d for d in doubts if not any(map(set(d.labels).issubset, lists))))
            earlier, new = self.labels[: self._earlier], self.labels[self._earlier :]
            warn_of(self.name, doubts_of_guards(earlier, new))

    @cached_property
    def _bins(self) -> Intervals:
        """Where numbers go, if the first labels are intervals and none of them is a number."""
        labels = [x.text if type(x) is Spelling else x for x in self.labels]
        return Intervals(() if any(map(is_number, labels)) else labels)

    @cached_property
    def _indexed(self) -> dict[Label, int]:
        return {}

    @cached_property
    def _cells(self) -> dict[tuple[Any, ...], KnownCells]:
        """The codes of the cells of text files, for each way of reading them."""
        return defaultdict(KnownCells)

    @property
    def _codes(self) -> dict[Label, int]:
        """Filled in on demand, since most columns never look a label up."""
        if (known := len(self._indexed)) < len(self.labels):
            self._indexed.update(zip(self.labels[known:], count(known)))
        return self._indexed

    def _starts_with(self, labels: Sequence[Label]) -> bool:
        size = len(labels)
        if not 0 < size <= len(self.labels) or labels[-1] != self.labels[size - 1]:
            return False
        return list(labels) == self.labels[:size]

    def _known_codes(self, labels: Sequence[Label], dialect: Dialect | None) -> np.ndarray:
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
        known_codes = self._codes if dialect is None else self._known_cells(dialect).codes()
        return looked_up(labels, known_codes)

    def _known_cells(self, dialect: Dialect) -> KnownCells:
        return self._cells[dialect.na_values, dialect.delimiter]

    def _learn(
        self, labels: Sequence[Any], dialect: Dialect | None, are_states: bool
    ) -> Sequence[int] | np.ndarray:
        """Return the codes of labels that `_known_codes` lacks."""
        size = len(self.labels)
        if dialect is not None:
            codes = self._codes_of_cells(labels, dialect)
            # With few labels this can wait, as text may yet come.
            if self._has_fractions and len(self.labels) > _MOST_FRACTIONS:
                self._refuse_fractions(self.labels[size * (size > _MOST_FRACTIONS) :])
            self._known_cells(dialect).note(labels, codes)
            return codes
        if self._declared is None and are_distinct(labels):
            return self._append(labels)
        return [self._code_of_value(label, are_states) for label in labels]

    def _codes_of_cells(self, cells: Sequence[str], dialect: Dialect) -> np.ndarray:
        """What `_code_of_cell` gives for each, in bulk unless a cell needs a closer look."""
        if self._declared is not None:
            codes = looked_up(cells, self._codes)
            for place in (codes == UNMET).nonzero()[0].tolist():
                codes[place] = self._code_of_cell(cells[place], dialect)
            return codes
        texts = list(map(str.strip, cells)) if dialect.delimiter else cells
        is_trimmed = texts != cells
        if (
            not are_beyond_doubt(cells, dialect)
            or (is_trimmed and not self._codes.keys().isdisjoint(set(cells).difference(texts)))
            or (self._earlier and self._bins)
        ):
            self._spell_out()
            return np.array([self._code_of_cell(cell, dialect) for cell in cells], np.intp)

        codes = np.empty(len(cells), np.intp)
        present: Any = slice(None)
        if (gap := next(filter(dialect.na_values.__contains__, texts), None)) is not None:
            codes[:] = self._code_of_missing(f"spelled {gap!r}", _IF_A_LABEL)
            present = ~np.fromiter(map(dialect.na_values.__contains__, texts), bool, len(texts))
            texts = list(compress(texts, present.tolist()))
        labels = self._labels_of_cells(texts, dialect)
        are_new = not self.labels and not is_trimmed and are_distinct(cells)
        codes[present] = self._append(labels) if are_new else self._add_all(labels)
        return codes

    def _labels_of_cells(self, texts: Sequence[str], dialect: Dialect) -> Sequence[Label]:
        if (self._has_bare_cells or not self.labels) and spell_integers(texts):
            self._has_bare_cells = True
            return list(map(int, texts))
        self._spell_out()
        labels = cell_labels(texts, dialect)
        if labels is not texts:
            self._note_fractions(labels)
        return labels

    def _spell_out(self) -> None:
        if self._has_bare_cells:
            self.labels[:] = [Spelling(str(number), number) for number in self.labels]
            self._has_bare_cells = False
            self._indexed.clear()

    def _note_fractions(self, labels: Sequence[Label]) -> None:
        if any(type(label) is Spelling and type(label.value) is float for label in labels):
            self._has_fractions, self._fractions_in = True, self._fractions_in or self.origin

    def _note_categories(self, codes: Sequence[int], rows: int) -> None:
        """The longest order that someone chose is kept, or else the longest."""
        if not self._order:
            self._order = codes
        elif codes != self._order:
            ours, theirs = ((self._is_chosen(each), len(each)) for each in (self._order, codes))
            if theirs <= ours:
                self._set_aside(codes, rows)
                return
            self._set_aside(self._order, self._order_rows)
            self._order, self._order_rows = codes, 0
        self._order_rows += rows

    def _is_chosen(self, codes: Sequence[int]) -> bool:
        labels = [self.labels[code] for code in codes]
        return is_chosen(settle(labels) if codes == range(self._earlier) else labels)

    def _set_aside(self, codes: Sequence[int], rows: int) -> None:
        listed = self._listed = self._listed or {}
        for code in codes:
            listed[code] = listed.get(code, 0) + rows

    def _code_of_value(self, label: Label, is_state: bool) -> int:
        if type(label) not in (str, int) and is_missing(label):
            return self._code_of_missing(repr(label))
        if self._declared is not None:
            return self._declared_code(label, self._declared.find(label))
        if isinstance(label, float | Decimal) and not is_state:
            return self._code_of_fraction(label)
        return self._add(label)

    def _code_of_cell(self, cell: str, dialect: Dialect) -> int:
        text = cell.strip() if dialect.delimiter else cell
        if self._declared is not None and (code := self._declared.find_cell(cell)) >= 0:
            return code
        doubt = doubt_of_cell(cell, dialect)
        if text != cell and cell in self._codes:
            doubt = doubt_of_trimming(cell)
        is_settled = self._declared is not None and cell in dialect.quoted
        if doubt and not is_settled and doubt not in self._doubts:
            self._doubts = (*self._doubts, doubt)[:_MOST_DOUBTS]
        if text in dialect.na_values:
            return self._code_of_missing(f"spelled {text!r}", _IF_A_LABEL)
        if self._declared is not None:
            return self._declared_code(text, MISSING)
        label = cell_label(text, dialect)
        if type(label) is Spelling and self._earlier and (code := self._bin_of(label.value)) >= 0:
            return code
        self._note_fractions([label])
        return self._add(label)

    def _code_of_fraction(self, value: float | Decimal) -> int:
        """A fraction is a label only if earlier rows had it, or an interval that holds it."""
        if (code := self._earlier_labels.find(value)) < 0 and (code := self._bin_of(value)) < 0:
            raise self._fraction_error(value)
        return code

    def _bin_of(self, number: Any) -> int:
        return int(self._bins.positions(number)) if self.labels and self._bins else MISSING

    @cached_property
    def _earlier_labels(self) -> LabelIndex:
        earlier = self.labels[: self._earlier]
        return LabelIndex([x.value if type(x) is Spelling else x for x in earlier])

    def _add(self, label: Label) -> int:
        code = self._codes.setdefault(label, len(self.labels))
        if code == len(self.labels):
            self.labels.append(label)
        return code

    def _add_all(self, labels: Sequence[Label]) -> np.ndarray:
        self.labels += filterfalse(self._codes.__contains__, dict.fromkeys(labels))
        return looked_up(labels, self._codes)

    def _append(self, new: Sequence[Label]) -> np.ndarray:
        """Like `_add_all`, for labels that are known to be new and to differ."""
        self.labels += new
        return np.arange(len(self.labels) - len(new), len(self.labels))

    def _code_of_missing(self, spelling: str, *remedies: Remedy) -> int:
        if self._missing == "raise":
            raise missing_cell_error(self.name, spelling, *remedies)
        return MISSING

    def _declared_code(self, label: Label, code: int) -> int:
        if code >= 0:
            return code
        if self._unknown:
            self._code_of_missing(f"the undeclared label {label!r}")
            return self._unknown.code_of(label)
        raise DataError(
            f"column {self.name!r} has the label {label!r}, which is not among its states "
            f"{preview(self.labels)}",
            "pass unknown='missing', or fit with it in states=",
        )

    def _refuse_fractions(self, new: Sequence[Any]) -> None:
        """Cells such as 1.5 are refused, unless other cells show the column to be text."""
        numbers = (label.value for label in new if type(label) is Spelling)
        fractions = [x for x in numbers if isinstance(x, float) and x not in self._codes]
        if fractions and str not in map(type, self.labels):
            for fraction in fractions:
                self._code_of_fraction(fraction)

    def _fraction_error(self, value: float | Decimal) -> DataError:
        fault = "lies in none of its intervals" if self._bins else "is not a whole number"
        return DataError(
            f"column {self.name!r} holds {value}, which {fault}",
            Remedy("bin it first (with pandas.cut, say)", "bin it first"),
            "list its values in states=",
        )
