"""The statistic behind `chow_liu` and `tan`: the counts of all pairs of columns, in each class."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bncount.core.errors import DataError
from bncount.core.labels import Name
from bncount.core.reindex import Move, Moves, reindex
from bncount.data.batches import Batch
from bncount.engine.code_matrix import MOST_BYTES, CodeMatrix
from bncount.engine.device_pairs import count_pairs, suits_device
from bncount.engine.pair_tiles import add_pairs, starts_of
from bncount.passes.rounds import InRounds


class PairCounts(InRounds):
    """`target` names the column of classes, if any. The other columns are the `features`."""

    def __init__(self, target: Sequence[Name], names: Sequence[Name]) -> None:
        super().__init__(names)
        self.target = names.index(target[0]) if target else None
        self.features = [v for v in range(len(names)) if v != self.target]
        # For each class, a row and a column for each state of each feature. None until a fold.
        self._matrices: np.ndarray | None = None
        self._laid_for = self.sizes

    def add_batch(self, batch: Batch) -> None:
        sizes = [batch.sizes[v] for v in self.features]
        if batch.device is None or not suits_device(self._shape(batch.sizes)[0], sizes):
            return super().add_batch(batch)
        pairs = count_pairs(batch, self.features, self.target)
        self._with_room()[...] += pairs.matrices
        self.length += int(pairs.length)
        self.dropped += float(pairs.dropped)
        self.gaps += pairs.gaps

    def matrices(self) -> np.ndarray | None:
        """The counts of all the rows. None if no round was folded, and `rest()` has them all."""
        if self._matrices is None:
            return None
        self._fold_pending()
        return self._with_room()

    def by_class(self, rows: CodeMatrix) -> Iterator[tuple[int, CodeMatrix]]:
        """Each class that has rows, and their features."""
        if self.target is None:
            if len(rows):
                yield 0, rows
            return
        classes, features = rows.codes[self.target], rows.of(self.features)
        ends = np.bincount(classes).cumsum()
        for state, members in enumerate(np.split(classes.argsort(kind="stable"), ends[:-1])):
            if len(members):
                yield state, features.take(members)

    def table_bytes(self) -> int:
        return min(8 * math.prod(self._shape(self.sizes)), MOST_BYTES)

    def fold(self, rows: CodeMatrix) -> None:
        matrices = self._with_room()
        for state, part in self.by_class(rows) if self.features else ():
            add_pairs(matrices[state], part)

    def move_folded(self, moves: Moves, sizes: tuple[int, ...]) -> None:
        if self._matrices is not None:
            self._laid_out(moves, sizes)

    def merge_folded(self, later: "PairCounts") -> None:
        if later._matrices is not None:
            self._with_room()[...] += later._with_room()

    def _shape(self, sizes: tuple[int, ...]) -> tuple[int, int, int]:
        states = sum(sizes[v] for v in self.features)
        return 1 if self.target is None else sizes[self.target], states, states

    def _with_room(self) -> np.ndarray:
        """The matrices, grown to hold any new states."""
        return self._laid_out([None] * len(self.sizes), self.sizes)

    def _laid_out(self, moves: Moves, sizes: tuple[int, ...]) -> np.ndarray:
        """The matrices, in the codes that `moves` lead to."""
        shape = self._shape(sizes)
        if 8 * math.prod(shape) > MOST_BYTES:
            widest = sizes.index(max(sizes))
            raise DataError(
                f"the counts of all pairs need {math.prod(shape):,} cells, over the limit of"
                f" {MOST_BYTES // 8:,}, and the rows are too many to hold instead",
                f"leave out or bin {self.names[widest]!r}, which has {sizes[widest]:,} states",
            )
        if self._matrices is None or not self.features:
            self._matrices = np.zeros(shape)
        elif any(moves) or sizes != self._laid_for:
            own = zip(moves, self._laid_for, strict=True)
            new = [np.arange(n) if move is None else move.positions[:n] for move, n in own]
            starts = starts_of([sizes[v] for v in self.features])
            states = [
                np.where(new[v] < 0, -1, new[v] + start)
                for v, start in zip(self.features, starts, strict=True)
            ]
            along = Move(np.concatenate(states), shape[1])
            classes = None if self.target is None else Move(new[self.target], shape[0])
            self._matrices = reindex(self._matrices, [classes, along, along])
        self._laid_for = sizes
        return self._matrices
