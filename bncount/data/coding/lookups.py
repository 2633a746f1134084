"""Picks labels and finds their codes, with no line of Python for each label."""

from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np

from bncount.core.labels import Distinct, Label
from bncount.data.coding.coded import UNMET


def picked(labels: Sequence[Label], positions: np.ndarray) -> Sequence[Label]:
    if type(labels) is range and labels.step == 1 and labels.stop < 2**63:
        return Distinct((positions + labels.start).tolist())
    kind = Distinct if type(labels) is Distinct else list
    return kind(map(labels.__getitem__, positions.tolist()))


def looked_up(labels: Sequence[Label], codes: dict[Label, int]) -> np.ndarray:
    return np.fromiter(map(codes.get, labels, repeat(UNMET)), np.intp, len(labels))


class KnownCells:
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
