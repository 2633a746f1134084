"""The rules for the cells of text files, and for fractions, which such cells may turn out to be."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np

from bncount.core.errors import DataError, Remedy, naming
from bncount.core.labels import Label, are_distinct
from bncount.core.labels.doubts import Doubt, are_beyond_doubt, doubt_of_cell, doubt_of_trimming
from bncount.core.labels.intervals import USE_BINS
from bncount.core.labels.spelling import (
    Dialect,
    Spelling,
    amount_in,
    cell_label,
    cell_labels,
    spell_integers,
)
from bncount.data.coding.binning import cells_in_bins
from bncount.data.coding.coded import UNMET
from bncount.data.coding.known import KnownLabels, looked_up, picked

_MOST_DOUBTS = 64
_FEW_FRACTIONS, MOST_FRACTIONS = 2**10, 2**16
_MOST_ROWS_WAITED = 2**22
_IF_A_LABEL = Remedy(
    "if that is a label, declare it in states= or leave it out of scan_csv's na_values=",
    "if that is a label, have it among the states or leave it out of na_values=",
)
BIN_IT = Remedy("bin it with Bins or find_bins in states=", "bin it with --bins")


def code_of_fraction(known: KnownLabels, value: float | Decimal) -> int:
    """A fraction is a label only if earlier rows had it, or an interval that holds it."""
    bins = known.bins()
    if (code := known.find_earlier(value)) >= 0 or (bins and (code := bins.find(value)) >= 0):
        return code
    fault = "lies in none of its intervals" if bins else "is not a whole number"
    raise DataError(
        f"column {known.name!r} holds {value}, which {fault}",
        USE_BINS if bins else BIN_IT,
        "list its values in states=",
    )


class _MetCells:
    """The codes of cells, which are put in a dict only once a later batch asks for them."""

    def __init__(self) -> None:
        self._codes: dict[Label, int] = {}
        self._noted: list[tuple[Sequence[Label], np.ndarray]] = []

    def note(self, cells: Sequence[Label], codes: np.ndarray) -> None:
        self._noted.append((cells, codes))

    def codes(self) -> dict[Label, int]:
        for cells, codes in self._noted:
            pairs = zip(cells, codes.tolist(), strict=True)
            self._codes.update(compress(pairs, (codes >= 0).tolist()))  # unknown ones would pile up
        self._noted = []
        return self._codes


class CellRules:
    """Gives one variable's cells their codes. A cell may be text, a number or a gap."""

    doubts: tuple[Doubt, ...] = ()
    # Whether all labels came as cells that spell integers. They are then held as those integers,
    # which is far cheaper than a `Spelling` for each, until other labels come.
    _are_bare = False
    _has_fractions = False
    _checked = 0  # how many of the labels `refuse_measurements` has let pass
    _fractions_in: str | None = None  # the first file that had a fraction

    def __init__(self, known: KnownLabels) -> None:
        self._known = known
        self._met: dict[tuple[Any, ...], _MetCells] = defaultdict(_MetCells)  # by dialect

    def look_up(self, cells: Sequence[Any], dialect: Dialect) -> np.ndarray:
        """The code of each cell that was met before or lies in an interval; else `UNMET`."""
        known = self._known
        if not known.labels:
            return np.full(len(cells), UNMET)
        met = self._met[dialect.na_values, dialect.delimiter].codes()
        if not (known.earlier and (bins := known.bins())):
            return looked_up(cells, met)
        codes = cells_in_bins(cells, dialect, bins)  # they are too many to remember
        rest = np.flatnonzero(codes < 0)
        codes[rest] = looked_up(picked(cells, rest), met)
        return codes

    def learn(self, cells: Sequence[str], dialect: Dialect, origin: str | None) -> np.ndarray:
        """Return the codes of cells that `look_up` lacks. They are in the file `origin`."""
        codes = self._codes_of(cells, dialect)
        if self._has_fractions:
            self._fractions_in = self._fractions_in or origin
        self._met[dialect.na_values, dialect.delimiter].note(cells, codes)
        return codes

    def refuse_measurements(self, rows: int) -> None:
        """Refuse fractions now, after `rows` rows, unless it is worth waiting for text to come.

        Codes such as 250.01 repeat, and in a sorted file V01 comes after them all.
        """
        size = len(self._known.labels)
        if not self._has_fractions or size <= max(_FEW_FRACTIONS, self._checked):
            return
        if size > min(rows / 2, MOST_FRACTIONS) or rows >= _MOST_ROWS_WAITED:
            self._refuse_fractions(self._known.labels[max(self._checked, self._known.earlier) :])
            self._checked = size

    def spell_out(self) -> None:
        """Call this before a label comes that is not a cell with an integer."""
        if self._are_bare:
            self._known.replace([Spelling(str(number), number) for number in self._known.labels])
            self._are_bare = False

    def absorb(self, later: "CellRules") -> None:
        """Call this before the labels of the two are joined."""
        if self._are_bare != later._are_bare:
            self.spell_out()
            later.spell_out()
        self.doubts = (self.doubts + later.doubts)[:_MOST_DOUBTS]

    def finish(self) -> None:
        self.spell_out()
        self.refuse_fractions()

    def refuse_fractions(self) -> None:
        with naming(self._fractions_in):
            self._refuse_fractions(self._known.labels[self._known.earlier :])

    def _codes_of(self, cells: Sequence[str], dialect: Dialect) -> np.ndarray:
        """What `_code_of` gives for each, in bulk unless a cell needs a closer look."""
        known = self._known
        if known.declared is not None:
            codes = looked_up(cells, known.codes)
            for place in (codes == UNMET).nonzero()[0].tolist():
                codes[place] = self._code_of(cells[place], dialect)
            return codes
        texts = list(map(str.strip, cells)) if dialect.delimiter else cells
        is_trimmed = texts != cells
        if (
            not are_beyond_doubt(cells, dialect)
            or (is_trimmed and not known.codes.keys().isdisjoint(set(cells).difference(texts)))
            or (known.earlier and known.bins())
        ):
            self.spell_out()
            return np.array([self._code_of(cell, dialect) for cell in cells], np.intp)

        codes = np.empty(len(cells), np.intp)
        present: Any = slice(None)
        if (gap := next(filter(dialect.na_values.__contains__, texts), None)) is not None:
            codes[:] = known.code_of_missing(f"spelled {gap!r}", _IF_A_LABEL)
            present = ~np.fromiter(map(dialect.na_values.__contains__, texts), bool, len(texts))
            texts = list(compress(texts, present.tolist()))
        labels = self._labels_of(texts, dialect)
        are_new = not known.labels and not is_trimmed and are_distinct(cells)
        codes[present] = known.append(labels) if are_new else known.add_all(labels)
        return codes

    def _labels_of(self, texts: Sequence[str], dialect: Dialect) -> Sequence[Label]:
        if (self._are_bare or not self._known.labels) and spell_integers(texts):
            self._are_bare = True
            return list(map(int, texts))
        self.spell_out()
        labels = cell_labels(texts, dialect)
        if labels is not texts:
            self._note_fractions(labels)
        return labels

    def _code_of(self, cell: str, dialect: Dialect) -> int:
        known, declared = self._known, self._known.declared
        text = cell.strip() if dialect.delimiter else cell
        is_gap = text in dialect.na_values  # such as -999, which no interval may take
        if declared is not None and (code := declared.find_cell(cell, not is_gap)) >= 0:
            return code
        doubt = doubt_of_cell(cell, dialect)
        if text != cell and cell in known.codes:
            doubt = doubt_of_trimming(cell)
        is_settled = declared is not None and cell in dialect.quoted
        if doubt and not is_settled and doubt not in self.doubts:
            self.doubts = (*self.doubts, doubt)[:_MOST_DOUBTS]
        if is_gap:
            return known.code_of_missing(f"spelled {text!r}", _IF_A_LABEL)
        if declared is not None:
            return known.code_of_unknown(text, is_cell=True)
        label = cell_label(text, dialect)
        bins = known.bins() if known.earlier and type(label) is Spelling else None
        if bins and (code := bins.find(amount_in(text))) >= 0:
            return code
        self._note_fractions([label])
        return known.add(label)

    def _note_fractions(self, labels: Sequence[Label]) -> None:
        self._has_fractions |= any(type(x) is Spelling and type(x.value) is float for x in labels)

    def _refuse_fractions(self, new: Sequence[Any]) -> None:
        """Cells such as 1.5 are refused, unless other cells show the column to be text."""
        known = self._known
        numbers = (label.value for label in new if type(label) is Spelling)
        fractions = [x for x in numbers if isinstance(x, float) and x not in known.codes]
        if fractions and str not in map(type, known.labels):
            for fraction in fractions:
                code_of_fraction(known, fraction)
