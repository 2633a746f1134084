"""Finds a CSV file's header line and delimiter, by looking for the wanted columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from bncount.core.errors import DataError, preview
from bncount.core.labels import Name
from bncount.data.any_of import AllBut, AnyOf, EachRow
from bncount.data.chunk import Names, absent_columns_error, find_columns
from bncount.data.csv_escapes import escaped, is_escaped, unescaped

_DELIMITERS = ",;\t|"
_SEARCHED_ROWS = 100

_Spell = Callable[[Name], str]


@dataclass(frozen=True)
class Header:
    delimiter: str
    width: int  # cells in each row of data
    positions: dict[Name, int]  # of the wanted columns
    cells: list[str] | None  # the header line, if there is one
    length: int  # characters before the data
    keeps_empty_rows: bool  # whether a line of delimiters is a row of missing cells


class _Row(NamedTuple):
    cells: list[str]
    start: int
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
    keeps_empty_rows = isinstance(wanted, EachRow) and not isinstance(wanted, AllBut)
    if names is not None:
        mark = max(tables, key=lambda m: sum(len(row.cells) == len(names) for row in tables[m]))
        first = tables[mark][0].cells if tables[mark] else []
        if all(isinstance(name, str) for name in names) and first == list(names):
            raise DataError("the first row holds the given names, so it is a header; omit them")
        positions = find_columns(names, wanted, optional)
        return Header(mark, len(names), positions, None, 0, keeps_empty_rows)
    if not all(tables.values()):
        raise DataError("the file is empty")

    guess, spell = _likeliest_header(tables), _speller(tables if "'" in text else {})
    mark, line = guess if wanted is None else _header_with(wanted, spell, tables, guess)
    cells, start, end = tables[mark][line]
    like_r = text[start] == '"' or mark == "\t"
    below = [row.cells for row in tables[mark][line + 1 :]]
    cells = _fitted_to_rows(cells, below, like_r)
    if wanted is None:
        _refuse_data_as_header(cells, below)
        _refuse_nameless_columns(cells, below)
        wanted = [unescaped(cell) for cell in cells if cell]  # not R's row names, or pandas' index
    elif isinstance(wanted, AnyOf):
        wanted = wanted.among([*_in_known_case(cells, wanted.known, spell), *optional], spell)
    positions = _positions(
        cells, [name for name in wanted if name not in optional or name in cells], spell
    )
    return Header(mark, len(cells), positions, cells, end, keeps_empty_rows)


def _refuse_data_as_header(cells: list[str], rows: list[list[str]]) -> None:
    """With no names to look for, the sign of a missing header is that its cells come again."""
    heads = [cell for cell in cells if cell]
    again = {
        position
        for row in rows
        for position, (head, cell) in enumerate(zip(cells, row, strict=False))
        if head and head == cell and row != cells
    }
    is_numbered = any(heads == [str(first + i) for i in range(len(heads))] for first in (0, 1))
    if len(again) > max(len(heads) / 2, 1) and not is_numbered:
        raise DataError(
            f"the first row, {preview(heads)}, looks like data, since its cells come again below;"
            " for a file without a header, pass scan_csv(path, names=[...]); if it is the"
            " header, name the columns to read, or load it into a frame first"
        )


def _refuse_nameless_columns(cells: list[str], rows: list[list[str]]) -> None:
    """Only row names, which come first, go without a heading."""
    first = next(position for position, cell in enumerate(cells) if cell)
    for position in range(first, len(cells)):
        if not cells[position] and any(any(row[position : position + 1]) for row in rows):
            raise DataError(
                f"column {position + 1} has cells, but no name in the header {preview(cells)};"
                " keep one header row that names every column"
            )


def _speller(tables: dict[str, list[_Row]]) -> _Spell:
    """How this file would write a name: escaped if it does so, and otherwise bare."""
    cells = (cell for rows in tables.values() for row in rows for cell in row.cells)
    marked = {cell for cell in cells if cell[:1] == "'" and is_escaped(cell)}

    def spell(name: Name) -> str:
        return cell if marked and (cell := escaped(str(name))) in marked else str(name).strip()

    return spell


def _in_known_case(cells: list[str], known: Collection[Name], spell: _Spell) -> list[str]:
    exact = set(map(spell, known))
    by_folded = {spell(name).casefold(): spell(name) for name in known}
    return [cell if cell in exact else by_folded.get(cell.casefold(), cell) for cell in cells]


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
        start = end
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:  # a wide line is one huge cell under the wrong delimiter
            cells = ["?"]
        if any(cells):
            yield _Row(cells, start, end)


def _likeliest_header(tables: dict[str, list[_Row]]) -> tuple[str, int]:
    """The first row that is no title, under the delimiter that splits the most rows alike."""
    best, guess = (0, 0), (next(iter(tables)), 0)
    for mark, rows in tables.items():
        times, width = max((n, w) for w, n in Counter(len(row.cells) for row in rows).items())
        if width > 1 and (times, width) > best:
            lines = (i for i, row in enumerate(rows) if _spans_the_table(row.cells, width))
            best, guess = (times, width), (mark, next(lines, 0))
    return guess


def _spans_the_table(cells: list[str], width: int) -> bool:
    """A title is shorter or longer, or padded with blanks. Row names have no heading."""
    reach = max(position for position, cell in enumerate(cells, 1) if cell)
    return len(cells) <= width and reach >= max(width - 1, min(width, 2))


def _header_with(
    wanted: Sequence[Name],
    spell: _Spell,
    tables: dict[str, list[_Row]],
    guess: tuple[str, int],
) -> tuple[str, int]:
    names = set(map(spell, wanted.known if isinstance(wanted, AnyOf) else wanted))
    folded = set(map(str.casefold, names))

    def found(place: tuple[str, int]) -> tuple[int, int]:
        cells = tables[place[0]][place[1]].cells
        return len(folded.intersection(map(str.casefold, cells))), len(names.intersection(cells))

    in_guess = found(guess)
    # Where columns may be absent, a row with more of the names is no better a header.
    if in_guess[1] == len(names) or (in_guess[0] and isinstance(wanted, AnyOf)):
        return guess
    places = [(m, i) for i in range(_SEARCHED_ROWS) for m in tables if i < len(tables[m])]
    better = (place for place in places if found(place) > in_guess)
    return max(
        (p for p in better if not _looks_like_data(tables[p[0]], p[1], names)),
        key=found,
        default=guess,
    )


def _looks_like_data(rows: list[_Row], line: int, names: set[str]) -> bool:
    """Whether a row that holds the wanted names more likely holds them as labels."""
    row, above = rows[line], rows[line - 1]
    if not line or above.end < row.start or not _spans_the_table(above.cells, len(row.cells)):
        return False
    # What stands above could be a title with a comma in it, but only on good evidence.
    others = [other.cells for other in rows if other is not row]
    recurs = any(a and a == b for cells in others for a, b in zip(cells, row.cells, strict=False))
    under_a_title = (
        line == 1 and len(row.cells) == 1 and above.cells[0].casefold() != row.cells[0].casefold()
    )
    return recurs or any(map(str.isdigit, names)) or not (len(names) > 1 or under_a_title)


def _fitted_to_rows(cells: list[str], rows: list[list[str]], like_r: bool) -> list[str]:
    """Give the header a blank cell where every row has one cell more."""
    if not rows or any(len(row) != len(cells) + 1 for row in rows):
        if rows and not cells[-1] and all(len(row) == len(cells) - 1 for row in rows):
            return cells[:-1]
        return cells
    if not any(row[-1] for row in rows):
        return [*cells, ""]  # each row ends in a delimiter
    firsts = {row[0] for row in rows}
    numbered = len(cells) > 1 and len(rows) > 1 and all(map(str.isdigit, firsts))
    if len(firsts) == len(rows) and (like_r or numbered):
        return ["", *cells]  # R's write.table has no heading for the row names
    return cells


def _positions(cells: list[str], wanted: Sequence[Name], spell: _Spell) -> dict[Name, int]:
    exact, spellings = set(cells), dict[str, set[str]]()
    for cell in cells:
        spellings.setdefault(cell.casefold(), set()).add(cell)
    chosen = {}
    for name in wanted:
        text = spell(name)
        options = {text} if text in exact else spellings.get(text.casefold(), set())
        if len(options) > 1:
            raise DataError(f"{name!r} could be any of the columns {preview(sorted(options))}")
        if options:
            [chosen[name]] = options
    claims = Counter(chosen.values())
    absent = [
        n
        for n in wanted
        if n not in chosen or (claims[chosen[n]] > 1 and chosen[n] not in (str(n), escaped(str(n))))
    ]
    if absent:
        error = absent_columns_error(cells, absent)
        raise DataError(f"{error}. For another delimiter, or no header, use scan_csv")
    positions = find_columns(cells, list(chosen.values()))
    return {name: positions[cell] for name, cell in chosen.items()}
