"""Parses one block of a CSV file into coded cells, and notes what is odd about it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from bncount.core.errors import DataError, Remedy, preview
from bncount.core.labels.spelling import NA_VALUES
from bncount.data.coding.buffers import offsets_and_bytes
from bncount.data.coding.number_cells import NumberCells, set_aside
from bncount.data.coding.ordering import MANY_LABELS
from bncount.data.coding.text import Cells, code_cells, step_cells
from bncount.data.sources import csv_quotes as quotes
from bncount.data.sources.csv_header import Header

_EMPTY_LINE = re.compile(rb"\n\r?\n[^\r\n]")  # with a row after it


class Block(NamedTuple):
    cells: Cells
    quoted: dict[int, frozenset[str]]  # by position, the default `na_values` that are in quotes
    swallowed: list[str]  # unread cells that may hide more rows
    blank: np.ndarray | None  # marks the lines of only delimiters
    has_empty_lines: bool  # in a file of one column
    numbers: dict[int, NumberCells]  # by place among the columns that are read


def parse_block(block: bytes, header: Header, step: int) -> Block | None:
    """Return None if a quote is still open. `step` is from `step_cells`."""
    mark, width, positions = header.delimiter, header.width, header.positions
    swallowed: list[str] = []
    spaced = [quotes.SPACED] * (mark != " ")
    # The usual block has no such cell, which one search shows.
    is_odd = quotes.has_cell(block, mark, *spaced, quotes.SEVERAL_LINES, quotes.QUOTED_NA)
    if is_odd and spaced and quotes.has_cell(block, mark, *spaced):
        block = quotes.without_spaces_before_quotes(block, mark)
    has_lines = is_odd and quotes.has_cell(block, mark, quotes.SEVERAL_LINES)
    if has_lines and quotes.has_cell(block, mark, quotes.UNCLOSED, quotes.STRAY):
        if quotes.has_cell(block, mark, quotes.STRAY):
            raise quotes.stray_quote_error(block, mark)
        return None
    table = _table(block, header, range(width) if has_lines else positions.values())
    for i in sorted({*range(width)} - {*positions.values()}) if has_lines else ():
        swallowed += quotes.swallowed_rows(table[str(i)], header.dialect(i))

    wanted = (
        [table[str(i)] for i in positions.values()] if has_lines and positions else table.columns
    )
    numbers = set_aside(wanted, block, header.gaps) if positions else {}
    cells = code_cells(wanted, step)
    if not positions:  # Arrow then reads every column
        cells = cells._replace(codes=cells.codes[:0])
    quoted = {}
    if is_odd and header.na_values is None and quotes.has_cell(block, mark, quotes.QUOTED_NA):
        marked = _table(block, header, positions.values(), bare_nulls=NA_VALUES)
        for i in positions.values():
            quoted[i] = NA_VALUES.intersection(marked[str(i)].unique().to_pylist()) - {""}
    if width > 1:
        _refuse_second_header(cells, block, header)
        blank = _rows_of([""] * width, cells, block, header)  # as a spreadsheet writes them
        return Block(cells, quoted, swallowed, blank, False, numbers)
    has_more_lines = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")) > len(table) + 1
    has_empty_lines = bool(has_more_lines and _EMPTY_LINE.search(block))
    return Block(cells, quoted, swallowed, None, has_empty_lines, numbers)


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


def _refuse_second_header(read: Cells, block: bytes, header: Header) -> None:
    # A row such as "a,b" or "0,1,2,3" may well be data that equals the header.
    is_wordy = sum(len(cell) for cell in header.cells if not cell.isdigit()) >= 4
    if is_wordy and _rows_of(header.cells, read, block, header, only_there=True) is not None:
        raise DataError(
            f"a row repeats the header {preview(header.cells)}",
            Remedy("pass joined files as a list or a glob", "give joined files one by one"),
            "rename the columns if the row is data",
        )


def _rows_of(
    texts: list[str], read: Cells, block: bytes, header: Header, only_there: bool = False
) -> np.ndarray | None:
    """Mark the rows made of `texts`, if any. With `only_there`, no other row may have one of them.

    The columns that are `read` can rule such rows out. Only otherwise are the rest parsed.
    """

    def search(cells: Cells, texts: list[str]) -> np.ndarray | None:
        found: Any = None
        by_text = _codes_by_text(cells.labels, set(texts))
        for column, text in zip(cells.codes, texts, strict=True):
            matches = np.isin(column, by_text[text]) if text in by_text else np.False_
            if only_there and found is not None and not np.array_equal(found, matches):
                return None
            found = matches if found is None else found & matches
            if not found.any():
                return None
        return found

    if not read.codes.shape[1]:
        return None
    found = search(read, [texts[i] for i in header.positions.values()])
    if header.positions and (found is None or len(header.positions) == header.width):
        return found
    whole = _table(block, header, range(header.width))
    return search(code_cells(whole.columns, step_cells()), texts)


def _codes_by_text(labels: Any, texts: set[str]) -> dict[str, list[int]]:
    """The labels that are one of `texts`, but for outer spaces or a byte order mark."""
    places = np.arange(len(labels))
    if len(labels) > MANY_LABELS:  # Python need not see those that trimming would leave alone
        offsets, text = offsets_and_bytes(labels)
        edges = text.view(np.int8).take([offsets[:-1], offsets[1:] - 1], mode="clip")
        is_exact = pc.is_in(labels, pa.array({"", *texts}, labels.type))
        places = np.flatnonzero((edges <= ord(" ")).any(axis=0) | np.asarray(is_exact))
        labels = labels.take(places)
    found = defaultdict(list)
    for code, label in zip(places.tolist(), labels.to_pylist(), strict=True):
        if (trimmed := label.removeprefix("\ufeff").strip()) in texts:
            found[trimmed].append(code)
    return found
