"""Parses the rows of a CSV file, a block on each core. Arrow's own stream parses on only one."""

import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from bncount.core.errors import DataError, Remedy, preview, warn_of_data
from bncount.core.labels.spelling import NA_VALUES, Dialect
from bncount.core.parallel import parallel_map
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.coding.columns import code_column
from bncount.data.sources import csv_quotes as quotes
from bncount.data.sources.csv_header import Header

BLOCK_BYTES = 2**23
_BLOCK_COLUMNS = 512  # blocks grow with more, since each column of each block has a fixed cost
_LONGEST_QUOTE = 2**26
_EMPTY_LINE = re.compile(rb"\n\r?\n[^\r\n]")  # with a row after it


def parse_rows(
    start: bytes, stream: IO[bytes], header: Header, na_values: frozenset[str] | None
) -> Iterator[Chunk]:
    """Parse `start`, which follows the header, and then the rest of `stream`."""

    def attempt(pieces: list[Any]) -> tuple[list[Any], Any]:
        try:
            return pieces, _parse(b"".join([*pieces, b"\n"]), header, na_values)
        except DataError as error:
            return pieces, error

    # A block is parsed on the guess that it begins a row. The block before it settles that.
    unfinished: list[Any] = []
    scale, has_warned = min(1 + len(header.positions) // _BLOCK_COLUMNS, 4), False
    for block, result in parallel_map(attempt, _blocks(start, stream, scale * BLOCK_BYTES)):
        if unfinished:
            block, result = attempt(unfinished + block)
        if isinstance(result, DataError):
            raise result
        unfinished = [] if result else block
        if sum(map(len, unfinished)) > scale * _LONGEST_QUOTE:
            break
        if result:
            chunk, swallowed = result
            if swallowed and not has_warned:
                has_warned = True
                warn_of_data(
                    f"the cell {swallowed[0][:80]!r} may be rows between two stray quotes, which"
                    " are not counted",
                    "remove the quotes, or if it is one cell, its line breaks",
                )
            yield chunk
    if unfinished:
        raise DataError("a quoted cell never closes; the file is cut short or has a stray quote")


def _blocks(start: bytes, stream: IO[bytes], size: int) -> Iterator[list[Any]]:
    """Yield runs of lines, each after its line break, in pieces so that they are copied once."""
    begun: list[Any] = [b"\n", start]
    while text := stream.read(size):
        if end := _last_row_end(begun, text):
            yield [*begun, memoryview(text)[:end]]
            begun = []
        elif sum(map(len, begun)) > _LONGEST_QUOTE:
            raise DataError(f"a line is longer than {_LONGEST_QUOTE:,} bytes")
        begun.append(text[end:])
    yield begun


def _last_row_end(begun: list[bytes], text: bytes) -> int:
    """Where the last line ends; if that looks quoted, where one a little earlier does."""
    newline = b"\n" if b"\n" in text else b"\r"
    last = end = max(text.rfind(newline), 0)
    if b'"' in text:
        count = np.count_nonzero(np.frombuffer(text, np.uint8, last) == ord('"'))
        count += sum(piece.count(b'"') for piece in begun)
        while count % 2 and (earlier := text.rfind(newline, max(last - 2**16, 0), end)) > 0:
            count, end = count - text.count(b'"', earlier, end), earlier
    while end and text[end - 1] in b"\r\n":  # empty lines go with the row after them
        end -= 1
    return end


def _parse(
    block: bytes, header: Header, na_values: frozenset[str] | None
) -> tuple[Chunk, list[str]] | None:
    """Return the rows, and unread cells that may hide more. None if a quote is still open."""
    mark, width, positions = header.delimiter, header.width, header.positions
    swallowed: list[str] = []
    spaced = [quotes.SPACED] * (mark != " ")
    is_odd = quotes.has_cell(block, mark, *spaced, quotes.SEVERAL_LINES, quotes.QUOTED_NA)
    if is_odd and spaced and quotes.has_cell(block, mark, *spaced):
        block = quotes.without_spaces_before_quotes(block, mark)
    has_lines = is_odd and quotes.has_cell(block, mark, quotes.SEVERAL_LINES)
    if has_lines and quotes.has_cell(block, mark, quotes.UNCLOSED, quotes.STRAY):
        if quotes.has_cell(block, mark, quotes.STRAY):
            raise quotes.stray_quote_error(block, mark)
        return None
    table = _table(block, header, range(width) if has_lines else positions.values())

    def dialect(i: int, quoted: frozenset[str] = frozenset()) -> Dialect:
        return Dialect(
            NA_VALUES if na_values is None else na_values, mark, (i, width - 1 - i), quoted
        )

    for i in sorted({*range(width)} - {*positions.values()}) if has_lines else ():
        swallowed += quotes.swallowed_rows(table[str(i)], dialect(i))

    columns = {name: code_column(name, table[str(i)]) for name, i in positions.items()}
    for name, i in positions.items():
        columns[name].dialect = dialect(i)
    if is_odd and na_values is None and quotes.has_cell(block, mark, quotes.QUOTED_NA):
        quoted = _table(block, header, positions.values(), bare_nulls=NA_VALUES)
        for name, i in positions.items():
            found = NA_VALUES.intersection(quoted[str(i)].unique().to_pylist()) - {""}
            columns[name].dialect = dialect(i, found)
    rows = Chunk(dict(columns), len(table))
    if width > 1:
        rows.blank = _blank_rows(rows, block, header)
    elif np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) > len(table) + 1:
        rows.has_empty_lines = _EMPTY_LINE.search(block) is not None
    return rows, swallowed


def _table(
    block: bytes, header: Header, positions: Iterable[int], bare_nulls: Iterable[str] = ()
) -> Any:
    """Read the given columns as text. Cells among `bare_nulls` are null unless they are quoted."""
    ragged = []

    def sort_out(row: Any) -> str:
        if not row.text.strip(header.delimiter + " \t"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(position) for position in positions]
    in_one_piece = b'"' in block or len(block) < 2**12 * header.width
    try:
        return pacsv.read_csv(
            pa.BufferReader(block),
            pacsv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1 if in_one_piece else max(2**20, 2**12 * header.width),
                column_names=[str(position) for position in range(header.width)],
            ),
            pacsv.ParseOptions(delimiter=header.delimiter, invalid_row_handler=sort_out),
            pacsv.ConvertOptions(
                check_utf8=False,  # the labels are checked, as they become Python's text
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
                null_values=list(bare_nulls),
                strings_can_be_null=bool(bare_nulls),
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise DataError(
            f"a row has {ragged[0].actual_columns} cells where {header.width} were expected:"
            f" {ragged[0].text[:200]!r}"
        ) from None


def _blank_rows(rows: Chunk, block: bytes, header: Header) -> np.ndarray | None:
    """Mark the lines of delimiters, which are a spreadsheet's blank rows. Refuse two headers."""

    def search(columns: Iterable[tuple[Coded, str]], only_there: bool) -> np.ndarray | None:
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

    def spelled(cells: list[str], only_there: bool) -> np.ndarray | None:
        """Mark the rows made of `cells`, if any. `only_there` wants those in no other row."""
        read = ((rows.columns[name], cells[i]) for name, i in header.positions.items())
        found = search(read, only_there)
        if rows.columns and (found is None or len(rows.columns) == header.width):
            return found
        whole = _table(block, header, range(header.width))  # the other columns decide
        return search(zip((code_column("", c) for c in whole), cells, strict=True), only_there)

    if not rows.rows:
        return None
    # A row such as "a,b" or "0,1,2,3" may well be data that equals the header.
    is_wordy = sum(len(cell) for cell in header.cells if not cell.isdigit()) >= 4
    if is_wordy and spelled(header.cells, only_there=True) is not None:
        raise DataError(
            f"a row repeats the header {preview(header.cells)}",
            Remedy("pass joined files as a list or a glob", "give joined files one by one"),
            "rename the columns if the row is data",
        )
    return spelled([""] * header.width, only_there=False)
