"""Some rows of a source, in memory and not yet coded."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bncount.core.errors import DataError, closest, preview
from bncount.core.labels import Name
from bncount.data.coding.columns import Raw
from bncount.data.wanted import AnyOf

Names = Sequence[Name] | None  # the columns to read; None for all


@dataclass(slots=True)
class Chunk:
    columns: dict[Name, Raw]
    rows: int
    origin: str | None = None  # the file, for error messages
    device: Any = None  # set where the columns lie on a device
    borrowed: bool = False  # its memory may be refilled once the next chunk is asked for
    done: float | None = 1.0  # the share of the source that ends here, if known

    def __getitem__(self, rows: slice) -> "Chunk":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=len(range(self.rows)[rows]))


def find_columns(
    present: Sequence[Name], names: Names, optional: Collection[Name] = ()
) -> dict[Name, int]:
    """Map each wanted name to its position among the columns that are present."""
    positions = dict(zip(present, range(len(present)), strict=True))
    wanted = present if names is None else names
    if isinstance(names, AnyOf):
        wanted = names.among([*present, *optional])
    if optional:
        wanted = [name for name in wanted if name in positions or name not in optional]
    if len(positions) < len(present):
        times = Counter(present)
        for name in wanted:
            if times[name] > 1:
                raise DataError(f"the data has {times[name]} columns named {name!r}; keep one")
    try:
        return {name: positions[name] for name in wanted}
    except KeyError:
        raise absent_columns_error(present, [n for n in wanted if n not in positions]) from None


def absent_columns_error(present: Sequence[Name], absent: Sequence[Name]) -> DataError:
    close = closest(absent[0], present)
    return DataError(
        f"the data has no column {absent[0]!r}"
        + (f" (nor {preview(absent[1:])})" if absent[1:] else "")
        + f"; its columns are {preview(present)}"
        + ("" if close is None else f". Did you mean {close!r}?"),
        absent=absent,
    )
