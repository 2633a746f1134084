"""Finds a CSV file's header line and delimiter, by looking for the wanted columns."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from bncount.core.errors import DataError, preview
from bncount.core.labels import Name
from bncount.data.chunk import Names, absent_columns_error, find_columns

_DELIMITERS = ",;\t|"
_SEARCHED_ROWS = 100


@dataclass(frozen=True)
class Header:
    delimiter: str
    width: int  # cells in each row of data
    positions: dict[Name, int]  # of the wanted columns
    cells: list[str] | None  # the header line, if there is one
    length: int  # characters before the data


class _Row(NamedTuple):
    cells: list[str]
    end: int


def find_header(
    text: str,
    wanted: Names,
    optional: Collection[Name],
    delimiter: str | None,
    names: Sequence[Name] | None,
) -> Header:
    """`text` is the start of the file, and `names` the columns of a file without a header."""
    tables = {
        mark: list(islice(_rows(text, mark), _SEARCHED_ROWS)) for mark in delimiter or _DELIMITERS
    }
    if names is not None:
        mark = max(tables, key=lambda m: sum(len(row.cells) == len(names) for row in tables[m]))
        return Header(mark, len(names), find_columns(names, wanted, optional), None, 0)
    if not all(tables.values()):
        raise DataError("the file is empty")

    guess = _likeliest_header(tables)
    mark, line = guess if wanted is None else _header_with(wanted, tables, guess)
    cells, end = tables[mark][line]
    cells = _fitted_to_rows(cells, [row.cells for row in tables[mark][line + 1 :]])
    if wanted is None:
        wanted = [cell for cell in cells if cell]  # not R's row names, or pandas' index
    positions = _positions(
        cells, [name for name in wanted if name not in optional or name in cells]
    )
    return Header(mark, len(cells), positions, cells, end)


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """The rows that are not blank."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in re.finditer(r"[^\r\n]*(\r\n|\r|\n)|[^\r\n]+", text):
            end = line.end()
            yield line.group()

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " ")
    while True:
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:  # a wide line is one huge cell under the wrong delimiter
            cells = ["?"]
        if any(cells):
            yield _Row(cells, end)


def _likeliest_header(tables: dict[str, list[_Row]]) -> tuple[str, int]:
    """The first full row, under the delimiter that splits the most rows alike."""
    best, guess = (0, 0), (next(iter(tables)), 0)
    for mark, rows in tables.items():
        times, width = max((n, w) for w, n in Counter(len(row.cells) for row in rows).items())
        if width > 1 and (times, width) > best:
            filled = [sum(map(bool, row.cells)) for row in rows]
            least = max(max(filled) - 1, min(max(filled), 2))  # row names have no heading
            full = (i for i, n in enumerate(filled) if n >= least and len(rows[i].cells) <= width)
            best, guess = (times, width), (mark, next(full, 0))
    return guess


def _header_with(
    wanted: Sequence[Name], tables: dict[str, list[_Row]], guess: tuple[str, int]
) -> tuple[str, int]:
    keys = {str(name).strip().casefold() for name in wanted}

    def found(place: tuple[str, int]) -> int:
        return len(keys.intersection(map(str.casefold, tables[place[0]][place[1]].cells)))

    # The guess goes first: a title may happen to hold the name of a graph's only node.
    places = [guess] + [
        (mark, i) for i in range(_SEARCHED_ROWS) for mark in tables if i < len(tables[mark])
    ]
    if found(guess) == len(keys):
        return guess
    return max(places, key=found)


def _fitted_to_rows(cells: list[str], rows: list[list[str]]) -> list[str]:
    """Give the header a blank cell where every row has one cell more."""
    if not rows or any(len(row) != len(cells) + 1 for row in rows):
        if rows and not cells[-1] and all(len(row) == len(cells) - 1 for row in rows):
            return cells[:-1]
        return cells
    if not any(row[-1] for row in rows):
        return [*cells, ""]  # each row ends in a delimiter
    if len({row[0] for row in rows}) == len(rows) > 1:
        return ["", *cells]  # R's write.table has no heading for the row names
    return cells


def _positions(cells: list[str], wanted: Sequence[Name]) -> dict[Name, int]:
    exact, spellings = set(cells), dict[str, set[str]]()
    for cell in cells:
        spellings.setdefault(cell.casefold(), set()).add(cell)
    chosen = {}
    for name in wanted:
        text = str(name).strip()
        options = {text} if text in exact else spellings.get(text.casefold(), set())
        if len(options) > 1:
            raise DataError(f"{name!r} could be any of the columns {preview(sorted(options))}")
        if options:
            [chosen[name]] = options
    claims = Counter(chosen.values())
    absent = [
        n for n in wanted if n not in chosen or (claims[chosen[n]] > 1 and chosen[n] != str(n))
    ]
    if absent:
        error = absent_columns_error(cells, absent)
        raise DataError(f"{error}. For another delimiter, or no header, use scan_csv")
    positions = find_columns(cells, list(chosen.values()))
    return {name: positions[cell] for name, cell in chosen.items()}
