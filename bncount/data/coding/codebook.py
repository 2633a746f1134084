"""Gives the labels of one variable codes that hold across batches."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from bncount.core.errors import DataError
from bncount.core.labels import Label, Name, are_distinct, are_plain, is_missing, plain
from bncount.core.labels.doubts import doubts_of_column, doubts_of_guards, warn_of
from bncount.core.labels.intervals import Intervals, refuse_overlap
from bncount.core.labels.settling import settle, stand_as_listed
from bncount.core.labels.spelling import Dialect
from bncount.core.labels.vocabulary import Vocabulary, is_chosen, settled, simply_sorted
from bncount.core.reindex import Move
from bncount.data.coding.binning import code_binned
from bncount.data.coding.cells import MOST_FRACTIONS, CellRules, code_of_fraction
from bncount.data.coding.coded import MISSING, SHORT_RANGE, UNMET, Coded, Column, recoded
from bncount.data.coding.columns import Raw, code_column
from bncount.data.coding.known import KnownLabels, picked
from bncount.data.coding.number_cells import NumberCells
from bncount.data.coding.unknown import UNKNOWN


def _has_few_labels_in_use(coded: Coded) -> bool:
    """The usual column, whose labels can all be taken as they stand."""
    size = len(coded.labels)
    return (
        size <= SHORT_RANGE
        and coded.dialect is None
        and are_distinct(coded.labels)
        and size == len(coded.used(range(size)))
    )


class Codebook:
    """Codes never change once given, so batches that were coded earlier stay valid."""

    # Most columns never change these, and there may be thousands of columns.
    _rows = 0
    # Categories are states whether used or not. One list of them sets the order.
    _order: Sequence[int] = ()
    _order_rows = 0  # that came with that list
    _listed: dict[int, int] | None = None  # for each code, the rows that came with other lists
    _cells: CellRules | None = None  # set once cells of a text file come
    origin: str | None = None  # the file that is being read

    def __init__(
        self, name: Name, declared: Sequence[Label] | None, missing: str, unknown: str
    ) -> None:
        self._known = KnownLabels(name, declared, missing, unknown)
        self.name, self.labels = name, self._known.labels
        if declared is not None:
            self._order = range(len(declared))

    @property
    def bins(self) -> Intervals | None:
        """Where numbers go, if the labels are intervals."""
        return self._known.bins()

    def admit_values(self, column: Raw) -> Column:
        """Like `admit`, for a column that is not coded yet."""
        if type(column) is Coded:
            return self.admit(column)
        if type(column) is NumberCells and not self.labels and len(column) > MOST_FRACTIONS:
            # Measurements are refused by their first rows, which saves coding them all.
            Codebook(self.name, None, "sum", "raise").admit(column[:MOST_FRACTIONS].coded())
        bins = self._known.bins()
        binned = code_binned(column, bins, self.labels) if bins else None
        return self.admit(code_column(self.name, column) if binned is None else binned)

    def admit(self, coded: Coded) -> Column:
        """Learn the column's new labels, and say how to recode it."""
        known, dialect = self._known, coded.dialect
        labels = coded.labels if are_plain(coded.labels) else list(map(plain, coded.labels))
        if self._cells and dialect is None:
            self._cells.spell_out()
        are_all_states = coded.are_states and known.declared is None
        is_first = not self.labels
        self._rows += len(coded.codes)
        # The usual column's own codes are already ours: it is the first, or has the same labels.
        if is_first and (are_all_states or _has_few_labels_in_use(coded)):
            self.labels += labels
        if (is_first and self.labels) or (dialect is None and known.starts_with(labels)):
            if are_all_states:
                self._note_categories(range(len(labels)), len(coded.codes))
            if known.unknown:
                known.unknown.note_states(coded)
            return Column(coded.codes, -coded.low, None, coded.gaps)

        codes = known.look_up(labels) if dialect is None else self._rules().look_up(labels, dialect)
        new = (codes == UNMET).nonzero()[0]
        if len(new) and not are_all_states:
            new = coded.used_among(new)
        if len(new) == len(labels):
            codes[:] = self._learn(labels, dialect, are_all_states)
        elif len(new):
            codes[new] = self._learn(picked(labels, new), dialect, are_all_states)
        if self._cells:
            self._cells.refuse_measurements(self._rows)
        if are_all_states:
            self._note_categories(codes[codes != MISSING].tolist(), len(coded.codes))
        if known.unknown:
            known.unknown.note(coded, codes)
            codes[codes == UNKNOWN] = MISSING
        return recoded(coded, codes, len(self.labels))

    def absorb(self, later: "Codebook") -> list[int]:
        """Learn what another codebook learned from later rows. Return our code for each of its."""
        if self._cells or later._cells:
            self._rules().absorb(later._rules())
        in_step = not self.labels or self._known.starts_with(later.labels)
        codes: list[int] = self._known.add_all(later.labels).tolist()
        for code, rows in (later._listed or {}).items():
            self._set_aside([codes[code]], rows)
        order = later._order if in_step else [codes[code] for code in later._order]
        self._note_categories(order, later._order_rows)
        self._rows += later._rows
        if self._known.unknown and later._known.unknown:
            self._known.unknown.absorb(later._known.unknown)
        return codes

    def finish(self, uncounted: Collection[int] = ()) -> tuple[Vocabulary, Move | None]:
        """Return the final states and the move to them, once all rows are read.

        The `uncounted` codes, which only dropped rows had, become states only if a list has them.
        """
        if not self.labels:
            remedies = "give its labels in states=", "leave the column out"
            raise DataError(f"every cell of {self.name!r} is missing", *remedies)
        if self._known.unknown or self._cells:
            self.review_cells()
        labels = tuple(self.labels)
        # First the usual cases: declared states, one list of categories, integers or plain text.
        if self._known.declared is not None:
            return Vocabulary(labels, labels, self._rows, True), None
        if self._order == range(len(labels)) and not self._listed and stand_as_listed(labels):
            return Vocabulary(labels, labels, self._order_rows, False), None
        if not self._order and not uncounted and (found := simply_sorted(labels)):
            vocabulary, places, doubts = found
            if doubts:
                warn_of(self.name, doubts)
            return vocabulary, None if places is None else Move(places, len(labels))

        if self._cells:
            self._cells.finish()
            labels = tuple(self.labels)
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

    def refuse_fractions(self) -> None:
        """Refuse a text file's fractions now, rather than wait for text that makes them labels."""
        if self._cells:
            self._cells.refuse_fractions()

    def review_cells(self) -> None:
        """Tell of doubtful cells. A pass that needs no `finish` calls this at its end."""
        if self._known.unknown:
            self._known.unknown.review()
        if self._cells and self._cells.doubts:
            warn_of(self.name, self._cells.doubts)

    def _review_states(self, vocabulary: Vocabulary, positions: np.ndarray) -> None:
        """Labels that all stood in one list, or in the earlier fit, were meant that way."""
        states = vocabulary.states
        lists = [
            {states[position] for position in positions[list(codes)].tolist()}
            for codes in (self._order, range(self._known.earlier))
        ]
        if max(map(len, lists)) < len(states):
            refuse_overlap(self.name, states)
            doubts = doubts_of_column(states, vocabulary.given)
            warn_of(self.name, (d for d in doubts if not any(map(set(d.labels).issubset, lists))))
            earlier, new = self.labels[: self._known.earlier], self.labels[self._known.earlier :]
            warn_of(self.name, doubts_of_guards(earlier, new))

    def _rules(self) -> CellRules:
        self._cells = self._cells or CellRules(self._known)
        return self._cells

    def _learn(
        self, labels: Sequence[Any], dialect: Dialect | None, are_states: bool
    ) -> Sequence[int] | np.ndarray:
        """Return the codes of labels that no earlier row had."""
        if dialect is not None:
            return self._rules().learn(labels, dialect, self.origin)
        if self._known.declared is None and are_distinct(labels):
            return self._known.append(labels)
        return [self._code_of_value(label, are_states) for label in labels]

    def _code_of_value(self, label: Label, is_state: bool) -> int:
        known = self._known
        if type(label) not in (str, int) and is_missing(label):
            return known.code_of_missing(repr(label))
        if known.declared is not None:
            code = known.declared.find(label)
            return code if code >= 0 else known.code_of_unknown(label)
        if isinstance(label, float | Decimal) and not is_state:
            return code_of_fraction(known, label)
        return known.add(label)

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
        return is_chosen(settle(labels) if codes == range(self._known.earlier) else labels)

    def _set_aside(self, codes: Sequence[int], rows: int) -> None:
        listed = self._listed = self._listed or {}
        for code in codes:
            listed[code] = listed.get(code, 0) + rows
