"""`--keep`: input columns that go to the output, from the same pass as the answers.

The cells of a CSV file are kept as text, and those of Parquet with their types. In CSV output, a
kept cell gets a guarding apostrophe only if it is a formula, and a warning then says so.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bncount.core.errors import closest
from bncount.core.labels import Name
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.coding.columns import Raw
from bncount.data.coding.number_cells import NumberCells
from bncount.data.sources.any_source import ChunkSource, stream_chunks
from bncount.data.sources.arrow_columns import arrow_labels
from bncount.data.wanted import AnyOf, Names, find_columns
from bncount.formats.row_files import Field, Part


class Keeping(ChunkSource):
    """It holds the kept cells of each chunk that is read, until that chunk's answers come."""

    def __init__(
        self, data: Any, kept: Sequence[str], nodes: Sequence[Name], hidden: Collection[Name]
    ) -> None:
        self._data, self._nodes, self._hidden = data, nodes, hidden
        # The reader gives a node's column the node's name, even if the file has it in another case.
        twins = {str(node).casefold(): node for node in nodes} | {str(n): n for n in nodes}
        self._kept = {name: twins.get(name, twins.get(name.casefold(), name)) for name in kept}
        self._waiting: deque[list[Any]] = deque()

    def chunks(self, names: Names) -> Iterator[Chunk]:
        assert names is not None
        read = set(names).difference(self._hidden)
        for chunk in stream_chunks(self._data, _WithKept(names, self._kept, self._nodes)):
            own = chunk.columns
            self._waiting.append(
                [_cells(own[name if name in own else twin]) for name, twin in self._kept.items()]
            )
            chunk.columns = {name: column for name, column in own.items() if name in read}
            yield chunk

    def fields(self, answers: Sequence[Field], prefix: str) -> list[Field]:
        """An answer that has the name of a kept column gets `prefix`."""
        return [Field(name, copied=True) for name in self._kept] + [
            field._replace(name=f"{prefix}{field.name}") if str(field.name) in self._kept else field
            for field in answers
        ]

    def beside(self, answers: Iterable[Part]) -> Iterator[Part]:
        for part in answers:
            while len(part[0]):
                kept = self._waiting.popleft()
                if (rows := min(len(part[0]), len(kept[0]))) < len(kept[0]):
                    self._waiting.appendleft([cells[rows:] for cells in kept])
                yield [values[:rows] for values in (*kept, *part)]
                part = [values[rows:] for values in part]


class _WithKept(AnyOf):
    """The columns that a call wants, on its own terms, and the kept ones, which must be there."""

    def __init__(self, names: Sequence[Name], kept: dict[str, Name], nodes: Sequence[Name]) -> None:
        others = [name for name, twin in kept.items() if twin not in nodes]
        super().__init__(dict.fromkeys([*names, *kept, *kept.values()]), [*nodes, *others], None)
        self._names, self._kept = names, kept
        # Any other column may be an absent node under another name, which the call refuses.
        self._no_nodes = {name for name in others if closest(name, nodes) is None}

    def among(
        self, present: Sequence[Name], spell: Callable[[Name], Name] = lambda name: name
    ) -> list[Name]:
        columns = set(present)
        # A column of exactly the kept name comes before a node's column in another case.
        kept = [
            twin
            if spell(twin) in columns and (name == spell(twin) or name not in columns)
            else name
            for name, twin in self._kept.items()
        ]
        find_columns(present, list(map(spell, kept)))
        if isinstance(self._names, AnyOf):
            found = self._names.among([p for p in present if p not in self._no_nodes], spell)
        else:
            find_columns(present, list(map(spell, found := list(self._names))))
        return list(dict.fromkeys([*found, *kept]))


def _cells(column: Raw) -> Any:
    """A file's column as an Arrow array. The cells of a CSV file stay text."""
    if isinstance(column, NumberCells):
        return column.cells.combine_chunks()
    if isinstance(column, Coded):
        codes = np.subtract(column.codes, column.low, dtype=np.int32)
        labels = arrow_labels(tuple(column.labels)) if column.labels else pa.array([], pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)
    return column if isinstance(column, pa.Array) else pa.array(column)
