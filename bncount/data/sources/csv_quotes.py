"""Finds the quoted cells that Arrow would misread, or read without saying that they were quoted."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bncount.core.errors import DataError
from bncount.core.labels.doubts import may_be_rows
from bncount.core.labels.spelling import NA_VALUES, Dialect

_QUOTED = '"(?:[^"]|"")*'  # up to the closing quote

# How a cell may begin. EDGE stands for the characters that end a cell.
SPACED = ' +"'  # Arrow takes a quote as one only if it is the first character of its cell
UNCLOSED = _QUOTED + "$"
SEVERAL_LINES = r'"(?:[^"\r\n]|"")*[\r\n]'
STRAY = SEVERAL_LINES + '(?:[^"]|"")*"(?:[^"EDGE][^EDGE]*[^ EDGE]|[^" EDGE])'  # text after its end
QUOTED_NA = '"(?:{})"'.format("|".join(map(re.escape, sorted(NA_VALUES - {""}))))


def has_cell(block: bytes, delimiter: str, *starts: str) -> bool:
    """Whether a cell begins in one of these ways. Arrow's regexes take one pass, and no GIL."""
    pattern = _up_to("|".join(starts), delimiter)
    ends = pa.py_buffer(np.array([0, len(block)], np.int32))
    text = pa.Array.from_buffers(pa.binary(), 1, [None, ends, pa.py_buffer(block)])  # no copy
    return b'"' in block and pc.match_substring_regex(text, pattern)[0].as_py()


def stray_quote_error(block: bytes, delimiter: str) -> DataError:
    cell = pc.extract_regex(pa.scalar(block), _up_to(f"(?P<cell>{STRAY})", delimiter))[0].as_py()
    start = cell.splitlines()[0][:80].decode(errors="ignore")
    return DataError("a stray quote swallows the lines after it", f"remove it, at {start!r}")


def _up_to(cell: str, delimiter: str) -> str:
    pattern = f'^(?:(?:{_QUOTED}")?(?:[^"EDGE][^EDGE]*)?[EDGE])*(?:{cell})'
    return pattern.replace("EDGE", rf"\x{ord(delimiter):02x}\r\n")


def without_spaces_before_quotes(block: bytes, delimiter: str) -> bytes:
    return re.sub(rb'(?<=[\x%02x\r\n]) *("(?:[^"]++|"")*+"?)' % ord(delimiter), rb"\1", block)


def swallowed_rows(column: pa.ChunkedArray, dialect: Dialect) -> list[str]:
    """Judge a column that is not read, as its labels would be judged."""
    enough = pc.greater_equal(
        pc.count_substring(column, dialect.delimiter), sum(dialect.neighbours)
    )
    return [cell for cell in column.filter(enough).to_pylist() if may_be_rows(cell, dialect)]
