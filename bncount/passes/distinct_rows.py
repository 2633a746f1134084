"""The statistic behind `hill_climb`: the rows themselves, with repeats turned into weights."""

from collections.abc import Sequence

from bncount.core.errors import DataError
from bncount.core.labels import Name
from bncount.core.reindex import Moves
from bncount.engine.code_matrix import CodeMatrix, Store, collapsed, joined
from bncount.passes.rounds import InRounds

_LEAST_COLLAPSED = 2**14  # rows


class DistinctRows(InRounds):
    """Past `most_bytes` it gives the rows up, if the caller can read them again."""

    def __init__(self, most_bytes: int, can_read_again: bool, names: Sequence[Name]) -> None:
        super().__init__(names)
        self._most_bytes, self._can_read_again = most_bytes, can_read_again
        self._store: Store | None = Store()

    def rows(self) -> CodeMatrix | None:
        if self._store is None:
            return None
        rows = joined([*self._store.parts, self.rest()])
        return collapsed(rows) if len(rows) >= _LEAST_COLLAPSED else rows

    def fold(self, rows: CodeMatrix) -> None:
        if self._store is not None:
            self._store.add(rows)
        if self._store is not None and self._store.nbytes > self._most_bytes:
            self._store = None
            if not self._can_read_again:
                raise DataError(
                    f"hill_climb holds at most {self._most_bytes / 2**30:g} GiB of distinct rows,"
                    " and this data has more and can be read only once",
                    "write it to Parquet files and pass their path",
                    "pass a sample",
                )

    def move_folded(self, moves: Moves, sizes: tuple[int, ...]) -> None:
        if self._store is not None:
            self._store.move(moves)

    def merge_folded(self, later: "DistinctRows") -> None:
        if later._store is None:
            self._store = None
        else:
            for rows in later._store.parts:
                self.fold(rows)
