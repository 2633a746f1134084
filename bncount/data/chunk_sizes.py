"""How rows are cut into runs."""

import pyarrow as pa

_COPY_BYTES = 80 * 2**20
_COPY_ROWS = 2**21


def rows_per_copy(row_bytes: int) -> int:
    """How many rows to copy at a time: enough to repay each column's fixed cost."""
    return min(max(_COPY_BYTES // max(row_bytes, 1), 1), _COPY_ROWS)


def cell_bytes(kind: pa.DataType, otherwise: int) -> int:
    """The width of an Arrow type, if it has a fixed one."""
    fixed = pa.types.is_primitive(kind) or pa.types.is_dictionary(kind)
    return -(-kind.bit_width // 8) if fixed and not pa.types.is_null(kind) else otherwise


def slices_of(length: int, most: int) -> list[slice]:
    """The fewest runs of at most `most` items, of nearly equal length."""
    parts = -(-length // most)
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]
