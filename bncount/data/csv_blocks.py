"""Parses the rows of a CSV file, a block on each core."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from bncount.core.errors import DataError, preview
from bncount.core.labels import Name
from bncount.core.parallel import parallel_map
from bncount.data.coded import Coded
from bncount.data.columns import code_column
from bncount.data.csv_header import Header
from bncount.data.csv_quotes import refuse_stray_quotes, without_spaces_before_quotes

BLOCK_BYTES = 2**23
_BLOCK_COLUMNS = 512  # blocks grow with more, since each column of each block has a fixed cost
_LONGEST_QUOTE = 2**26
_ADDED_LINES = 3  # the line ends that `attempt` puts around a block
_END_MARK = "\x1fend of block\x1f"
_EMPTY_LINE = re.compile(rb"\n\r?\n[^\r\n\x1f]")  # with a row after it


@dataclass
class Rows:
    columns: dict[Name, Coded]
    count: int


class _OpenQuote:
    """The block ended inside a quoted cell."""


def parse_rows(start: bytes, stream: IO[bytes], header: Header) -> Iterator[Rows]:
    """Parse `start`, which follows the header, and then the rest of `stream`."""

    def attempt(pieces: list[Any]) -> tuple[list[Any], Rows | DataError | _OpenQuote]:
        # A last row with too many cells comes back to us, unless an open quote swallows it.
        return pieces, _parse(
            b"".join([b"\n", *pieces, f"\n{_last_row(header)}\n".encode()]), header
        )

    # A block is parsed on the guess that it begins a row. The block before it settles that.
    unfinished: list[Any] = []
    scale = min(1 + len(header.positions) // _BLOCK_COLUMNS, 4)
    for block, result in parallel_map(attempt, _blocks(start, stream, scale * BLOCK_BYTES)):
        if unfinished:
            block, result = attempt(unfinished + block)
        if isinstance(result, DataError):
            raise result
        unfinished = block if isinstance(result, _OpenQuote) else []
        if isinstance(result, Rows):
            yield result
        elif sum(map(len, unfinished)) > scale * _LONGEST_QUOTE:
            break
    if unfinished:
        raise DataError("a quoted cell never closes; the file is cut short or has a stray quote")


def _blocks(start: bytes, stream: IO[bytes], size: int) -> Iterator[list[Any]]:
    """Yield runs of whole lines, in pieces, so that they are copied only once."""
    begun: list[Any] = [start]
    while text := stream.read(size):
        if end := _last_row_end(begun, text):
            yield [*begun, memoryview(text)[:end]]
            begun = []
        elif sum(map(len, begun)) > _LONGEST_QUOTE:
            raise DataError(f"a line is longer than {_LONGEST_QUOTE:,} bytes")
        begun.append(text[end:])
    if any(begun):
        yield begun


def _last_row_end(begun: list[bytes], text: bytes) -> int:
    """Where the last line ends; if that looks quoted, where one a little earlier does."""
    newline = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(newline) + 1
    if b'"' not in text:
        return last
    quotes = np.count_nonzero(np.frombuffer(text, np.uint8, last) == ord('"'))
    quotes += sum(piece.count(b'"') for piece in begun)
    while quotes % 2 and end > max(last - 2**16, 0):
        earlier = text.rfind(newline, 0, end - 1) + 1
        quotes -= text.count(b'"', earlier, end)
        end = earlier
    return last if quotes % 2 or not end else end


def _last_row(header: Header) -> str:
    return _END_MARK + header.delimiter * header.width


def _parse(block: bytes, header: Header) -> Rows | DataError | _OpenQuote:
    try:
        block = without_spaces_before_quotes(block, header.delimiter)
        table = _table(block, header, list(header.positions.values()))
        if table is None:
            return _OpenQuote()
        refuse_stray_quotes(block, header.delimiter, len(table) + _ADDED_LINES)
        columns = {name: code_column(name, table[str(i)]) for name, i in header.positions.items()}
        rows = Rows(columns, len(table))
        _refuse_second_header(rows, block, header)
        if header.keeps_empty_rows and header.width == 1 and _EMPTY_LINE.search(block):
            raise DataError(
                "an empty line in a file of one column may be a missing cell or no row, which would"
                " shift the answers; write NA for a missing cell, or remove the line"
            )
        return rows if header.keeps_empty_rows else _without_blank_rows(rows, block, header)
    except DataError as error:
        return error


def _table(block: bytes, header: Header, positions: list[int]) -> Any:
    """Read the given columns as text, or return None if the block ends inside quotes."""
    if not block.isascii():
        block.decode()
    closed, ragged = False, None

    def sort_out(row: Any) -> str:
        nonlocal closed, ragged
        closed = closed or row.text == _last_row(header)
        if _END_MARK in row.text or not row.text.strip(header.delimiter + " \t"):
            return "skip"
        ragged = row
        return "error"

    names = [str(position) for position in positions]
    in_one_piece = b'"' in block or len(block) < 2**12 * header.width
    try:
        table = pacsv.read_csv(
            pa.BufferReader(block),
            pacsv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1 if in_one_piece else max(2**20, 2**12 * header.width),
                column_names=[str(position) for position in range(header.width)],
            ),
            pacsv.ParseOptions(delimiter=header.delimiter, invalid_row_handler=sort_out),
            pacsv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
            ),
        )
    except pa.ArrowInvalid:
        if ragged is None:
            raise
        raise DataError(
            f"a row has {ragged.actual_columns} cells where {header.width} were expected:"
            f" {ragged.text[:200]!r}"
        ) from None
    return table if closed else None


def _without_blank_rows(rows: Rows, block: bytes, header: Header) -> Rows:
    """Spreadsheets save a blank row as a line of delimiters."""
    blank = _rows_spelled([""] * header.width, rows, block, header, only_there=False)
    if blank is None:
        return rows
    columns = {name: coded.with_codes(coded.codes[~blank]) for name, coded in rows.columns.items()}
    return Rows(columns, rows.count - int(blank.sum()))


def _refuse_second_header(rows: Rows, block: bytes, header: Header) -> None:
    # A row such as "a,b" or "0,1,2,3" may well be data that equals the header.
    cells = header.cells or []
    if sum(len(cell) for cell in cells if not cell.isdigit()) < 4:
        return
    if _rows_spelled(cells, rows, block, header, only_there=True) is not None:
        raise DataError(
            f"a row repeats the header {preview(cells)}; if files were joined, pass them as a list"
            " or a glob, and if the row is data, rename the columns"
        )


def _rows_spelled(
    cells: list[str], rows: Rows, block: bytes, header: Header, only_there: bool
) -> np.ndarray | None:
    """Mark the rows made of `cells`, if any. `only_there` wants those cells in no other row."""

    def search(columns: Iterable[tuple[Coded, str]]) -> np.ndarray | None:
        found: Any = None
        for coded, text in columns:
            labels = (str(label).removeprefix("\ufeff").strip() for label in coded.labels)
            codes = [code for code, label in enumerate(labels) if label == text]
            matches = np.isin(coded.codes, codes) if codes else np.False_
            if only_there and found is not None and not np.array_equal(found, matches):
                return None
            found = matches if found is None else found & matches
            if not found.any():
                return None
        return found

    if header.width == 1 or not rows.count:
        return None
    found = search((rows.columns[name], cells[i]) for name, i in header.positions.items())
    if rows.columns and (found is None or len(rows.columns) == header.width):
        return found
    whole = _table(block, header, list(range(header.width)))  # the other columns decide
    return search(zip((code_column("", column) for column in whole), cells, strict=True))
