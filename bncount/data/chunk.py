"""Some rows of a source, in memory and not yet coded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bncount.core.labels import Name
from bncount.data.coding.columns import Raw


@dataclass(slots=True)
class Chunk:
    columns: dict[Name, Raw]
    rows: int
    origin: str | None = None  # the file, for error messages
    device: Any = None  # set where the columns lie on a device
    borrowed: bool = False  # its memory may be refilled once the next chunk is asked for
    done: float | None = 1.0  # the share of the source that ends here, if known
    # Of a CSV file: the rows of only empty cells, and whether it is one column with empty lines.
    blank: np.ndarray | None = None
    has_empty_lines: bool = False

    def __getitem__(self, rows: slice) -> "Chunk":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=len(range(self.rows)[rows]))
