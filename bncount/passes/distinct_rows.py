"""The statistic behind `hill_climb` and `pc`: the rows, with repeats turned into weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from bncount.core.errors import DataError
from bncount.core.labels import Name
from bncount.core.reindex import Moves
from bncount.data.sources.any_source import can_read_again
from bncount.data.sources.distributed import cluster_engine
from bncount.engine.code_matrix import MOST_BYTES, CodeMatrix, Store, collapsed, joined
from bncount.passes.rounds import InRounds

_LEAST_COLLAPSED = 2**14  # rows
_MOST_SENT_BYTES = 2**28  # from a cluster; Spark refuses a result of 1 GB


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
        if self._store is None:
            return
        self._store.add(rows)
        if self._store.nbytes > self._most_bytes:
            self._store, most = None, self._most_bytes / 2**30
            self._give_up(f"a search holds at most {most:g} GiB of distinct rows")

    def _give_up(self, limit: str) -> None:
        if not self._can_read_again:
            raise DataError(
                f"{limit}, and this data has more and can be read only once",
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


class SettledRows(DistinctRows):
    """For repeated searches. It never gives the rows up, and their codes follow the states."""

    def _give_up(self, limit: str) -> None:
        raise DataError(f"{limit}, and this data has more", "pass a sample, or fewer columns")

    def finish(self, moves: Moves) -> Self:
        self.move(moves)
        return self


def holding(data: Any, kind: type[DistinctRows] = DistinctRows) -> Callable[[Sequence[Name]], Any]:
    """What makes the statistic, with the limits that suit `data`."""
    if cluster_engine(data) is not None:
        return partial(kind, _MOST_SENT_BYTES, True)
    return partial(kind, MOST_BYTES, can_read_again(data))
