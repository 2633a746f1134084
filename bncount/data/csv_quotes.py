"""Where Arrow's reading of quotes differs from what a file's author meant."""

import re

import numpy as np

from bncount.core.errors import DataError

_QUOTED = rb'"(?:[^"]++|"")*+'  # up to the closing quote


def _cell_edge(delimiter: str) -> bytes:
    return b"[" + re.escape(delimiter.encode()) + rb"\r\n]"


def without_spaces_before_quotes(block: bytes, delimiter: str) -> bytes:
    """Arrow takes a quote as one only if it is the first character of its cell."""
    if delimiter == " " or b'"' not in block or b' "' not in block:
        return block
    return re.sub(b'(?<=%s) *(%s"?)' % (_cell_edge(delimiter), _QUOTED), rb"\1", block)


def refuse_stray_quotes(block: bytes, delimiter: str, rows: int) -> None:
    """Two stray quotes make one cell of all the rows between them. The second ends no cell."""
    if b'"' not in block:
        return
    text = np.frombuffer(block, np.uint8)
    if max(np.count_nonzero(text == end) for end in b"\r\n") <= rows:
        return
    edge = _cell_edge(delimiter)
    harmless = [
        rb'[^"]++',
        b'(?<!%s)"' % edge,  # inside a plain cell
        rb'"(?:[^"\r\n]++|"")*+"',  # on one line
        b'%s"(?= *%s)' % (_QUOTED, edge),
    ]
    sound = re.match(b"(?:%s)*+" % b"|".join(harmless), block)
    if sound and sound.end() < len(block):
        start = block[sound.end() :][:80].splitlines()[0].decode(errors="ignore")
        raise DataError(f"a stray quote swallows the lines after it; remove it, at {start!r}")
