"""Watches the labels that `unknown="missing"` turns into missing cells."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.labels import Label, Name
from bncount.core.labels.doubts import Doubt, doubt_of_unknown, folded_texts, warn_of
from bncount.data.coding.coded import Coded

UNKNOWN = -3  # in place of a code, for a label that is no state

_LONG_COLUMN = 50  # cells; a few rows may all have new labels by chance
_EXAMPLES = 3


class UnknownLabels:
    """A column that has nothing but unknown labels is a mistake, and must not just be ignored."""

    def __init__(self, name: Name, states: Sequence[Label]) -> None:
        self._name, self._states = name, states
        self._has_state = False  # whether any cell so far is one of the states
        self._cells = 0  # with an unknown label, until then
        self._examples: dict[Label, None] = {}
        self._doubts: dict[Doubt, None] = {}

    def code_of(self, label: Label) -> int:
        if len(self._examples) < _EXAMPLES:
            self._examples[label] = None
        if len(self._doubts) < _EXAMPLES and (doubt := doubt_of_unknown(label, self._folded)):
            self._doubts[doubt] = None
        return UNKNOWN

    def note_states(self, coded: Coded) -> None:
        """Take in a batch whose labels are all states."""
        self._has_state = (
            self._has_state or not coded.gaps or bool(coded.used(range(len(coded.labels))))
        )

    def note(self, coded: Coded, codes: np.ndarray) -> None:
        """Take in a batch, whose label `i` got the code `codes[i]`."""
        if self._has_state:
            return
        known = np.flatnonzero(codes >= 0)
        self._has_state = bool(coded.used(known.tolist()))
        if not self._has_state:
            self._cells += coded.rows_with(np.flatnonzero(codes == UNKNOWN))

    def absorb(self, later: "UnknownLabels") -> None:
        self._has_state |= later._has_state
        self._cells += later._cells
        self._examples = self._examples or later._examples
        self._doubts = self._doubts or later._doubts

    def review(self) -> None:
        """Refuse or warn, once all rows are read."""
        if not self._has_state and self._cells >= _LONG_COLUMN:
            raise DataError(
                f"no cell of column {self._name!r} is among its states {preview(self._states)}: it"
                f" has {self._cells:,} cells such as {preview(self._examples)}",
                "spell or bin them as the states are",
                "leave the column out of the model",
                "make its cells missing",
            )
        warn_of(self._name, self._doubts)

    @cached_property
    def _folded(self) -> set[str]:
        return folded_texts(self._states)
