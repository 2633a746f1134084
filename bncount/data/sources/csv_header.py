"""Finds a CSV file's header line and delimiter, by looking for the wanted columns."""

import codecs
import csv
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

from bncount.core.errors import DataError, Remedy, preview, warn_of_data
from bncount.core.labels import Name
from bncount.core.labels.escapes import escaped
from bncount.core.labels.spelling import NA_VALUES, Dialect
from bncount.data.wanted import AnyOf, Names, absent_columns_error, find_columns

_DELIMITERS = ",;\t|"
_SEARCHED_ROWS = 100
# A space after the first quoted name, or after the first row's name.
_SPACED_BY_R = re.compile(rb'"[^"\n]*"( "|\r?\n"[^"\n]*" ["\w-])')


@dataclass(frozen=True)
class Header:
    """How to read the rows of one file."""

    delimiter: str
    width: int  # cells in each row of data
    positions: dict[Name, int]  # of the wanted columns
    cells: list[str]  # of the header line, if there is one
    length: int  # bytes before the data
    na_values: frozenset[str] | None = None  # the user's own, if any

    @property
    def gaps(self) -> frozenset[str]:
        return NA_VALUES if self.na_values is None else self.na_values

    def dialect(self, position: int, quoted: Iterable[frozenset[str]] = ()) -> Dialect:
        neighbours = position, self.width - 1 - position
        return Dialect(self.gaps, self.delimiter, neighbours, frozenset().union(*quoted))


class _Row(NamedTuple):
    cells: list[str]
    start: int
    end: int


class HeaderFinder:
    """Finds the headers of one pass.

    The search takes longer than parsing a small file does, so a file that begins just as the one
    before it did gets the same header.
    """

    def __init__(self, wanted: Names) -> None:
        self._wanted = wanted
        self._last: tuple[object, bytes, Header] | None = None

    def __call__(
        self,
        text: bytes,
        optional: Collection[Name],
        delimiter: str | None,
        names: Sequence[Name] | None,
    ) -> Header:
        options = set(optional), delimiter, names
        if self._last and self._last[0] == options and _begins_with(text, *self._last[1:]):
            return self._last[2]
        header = _find_header(text, self._wanted, optional, delimiter, names)
        self._last = options, text[: header.length], header
        return header


def _begins_with(text: bytes, start: bytes, header: Header) -> bool:
    """Whether the header is there, names every column, and has a row of its width below it."""
    if not (start.endswith(b"\n") and text.startswith(start) and all(header.cells)):
        return False
    row = next(_rows(text[len(start) :], header.delimiter), None)
    return row is not None and len(row.cells) == header.width > 1


def _find_header(
    text: bytes,
    wanted: Names,
    optional: Collection[Name],
    delimiter: str | None,
    names: Sequence[Name] | None,
) -> Header:
    """`text` is the start of the file, and `names` the columns of a file without a header."""
    marks = delimiter or _DELIMITERS + " " * (names is not None)
    known = wanted.known if isinstance(wanted, AnyOf) else wanted or ()
    tables = (names is None and _usual_start(text, marks, known)) or _tables(text, marks)
    if names is not None:
        mark = max(tables, key=lambda m: sum(len(row.cells) == len(names) for row in tables[m]))
        first = tables[mark][0].cells if tables[mark] else []
        if all(isinstance(name, str) for name in names) and first == list(names):
            raise DataError("the first row holds the given names, so it is a header; omit them")
        positions = find_columns(names, wanted, optional)
        return Header(mark, len(names), positions, [], 0)
    if not all(tables.values()):
        raise DataError("the file is empty")

    place = _likeliest_header(tables)
    if not delimiter and (place is None or _SPACED_BY_R.match(text)):
        words = list(islice(_rows(text, " "), _SEARCHED_ROWS))
        if _SPACED_BY_R.match(text) or _is_spaced([row.cells for row in words], known):
            tables, place = {" ": words}, (" ", 0)
    mark, line = _header_with(known, isinstance(wanted, AnyOf), tables, place or (marks[0], 0))
    cells, start, end = tables[mark][line]
    below = [row.cells for row in tables[mark][line + 1 :]]
    cells = _fitted_to_rows(cells, below, like_r=text.startswith(b'"', start) or mark == "\t")
    if wanted is None:
        _refuse_data_as_header(cells, below)
        _refuse_nameless_columns(cells, below)
        wanted = [cell for cell in cells if cell]  # not R's row names, or pandas' index
    present = _as_named(cells, [name for name in known if name not in optional], wanted)
    found = {*present, *optional}
    if not isinstance(wanted, AnyOf) and (absent := [n for n in wanted if n not in found]):
        raise DataError(
            absent_columns_error(cells, absent).cause,
            Remedy(
                "for another delimiter or encoding, or no header, use scan_csv",
                "if the file is not as usual, use --delimiter, --encoding or --names",
            ),
            absent=absent,
        )
    positions = find_columns(present, wanted, optional)
    return Header(mark, len(cells), positions, cells, end)


def _is_spaced(table: list[list[str]], known: Collection[Name]) -> bool:
    """Whether lines of words are cells between spaces, or one column whose text has spaces."""
    head, *rows = table or [[]]
    names = {str(name).casefold() for name in known}
    named = len(names.intersection(map(str.casefold, head)))
    if len(head) < 2 or " ".join(head).casefold() in names or (names and not named):
        return False
    width = len(_fitted_to_rows(head, rows, like_r=False))
    is_even = all(head[1:-1]) and all(len(row) == width for row in rows)
    if named > 1:
        return all(head[1:-1])  # Arrow cannot read columns that are padded to line up
    # Columns tend to share labels, such as yes or 0, while a phrase keeps each word in its place.
    places = Counter(word for word, _ in {(w, i) for row in rows for i, w in enumerate(row) if w})
    if is_even and max(places.values(), default=2) > 1:
        return True
    if is_even or (not names and 2 * sum(len(row) > 1 for row in rows) > len(rows)):
        warn_of_data(
            f"the header {' '.join(head)!r} may name one column or several, and is read as "
            f"{'several' if is_even else 'one'}",
            Remedy(
                "pass scan_csv(path, delimiter=' ') for several, or delimiter=',' for one",
                "pass --delimiter ' ' for several, or --delimiter , for one",
            ),
        )
    return is_even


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
            f"the first row, {preview(heads)}, looks like data, since its cells come again below",
            Remedy(
                "for a file without a header, pass scan_csv(path, names=[...])",
                "for a file without a header, pass --names",
            ),
            "name the columns to read",
            Remedy("load it into a frame first", ""),
        )


def _refuse_nameless_columns(cells: list[str], rows: list[list[str]]) -> None:
    """Only row names, which come first, go without a heading."""
    first = next(position for position, cell in enumerate(cells) if cell)
    for position in range(first, len(cells)):
        if not cells[position] and any(any(row[position : position + 1]) for row in rows):
            raise DataError(
                f"column {position + 1} has cells, but no name in the header {preview(cells)}",
                "keep one header row that names every column",
            )


def _usual_start(text: bytes, delimiters: str, known: Collection[Name]) -> dict[str, list[_Row]]:
    """Two rows need no search, if the first has all of several names and the second is as wide."""
    names = set(map(str, known))
    for mark in delimiters if len(names) > 1 else "":
        rows = list(islice(_rows(text, mark), 2))
        head, below = (row.cells for row in rows) if len(rows) == 2 else ([], [])
        if names.issubset(head) and all(head) and len(head) == len(below):
            return {mark: rows}
    return {}


def _tables(text: bytes, delimiters: str) -> dict[str, list[_Row]]:
    """The first rows under each delimiter. Those that the text lacks all give the same."""
    absent = [mark for mark in delimiters if mark != " " and mark.encode() not in text]
    read = cache(lambda mark: list(islice(_rows(text, mark), _SEARCHED_ROWS)))
    return {mark: read(absent[0] if mark in absent else mark) for mark in delimiters}


def _rows(text: bytes, delimiter: str) -> Iterator[_Row]:
    """The rows that are not blank."""
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in re.finditer(rb"[^\r\n]*(\r\n|\r|\n)|[^\r\n]+", text):
            end = line.end()
            yield codecs.utf_8_decode(line.group())[0]  # the last line may stop inside a character

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " ")
    while True:
        start = end
        try:
            cells = list(map(str.strip, next(reader)))
        except StopIteration:
            return
        except csv.Error:  # a wide line is one huge cell under the wrong delimiter
            cells = ["?"]
        if any(cells):
            yield _Row(cells, start, end)


def _likeliest_header(tables: dict[str, list[_Row]]) -> tuple[str, int] | None:
    """The first row that is no title, under the delimiter that splits the most rows alike."""
    best, guess = (0, 0), None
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
    known: Collection[Name], may_lack: bool, tables: dict[str, list[_Row]], guess: tuple[str, int]
) -> tuple[str, int]:
    """The delimiter and the row that give the most `known` names, unless the `guess` will do."""
    seen = {cell for rows in tables.values() for row in rows for cell in row.cells}
    names = {_spelling(name, seen) for name in known}
    folded = set(map(str.casefold, names))

    def found(place: tuple[str, int]) -> tuple[int, int]:
        """How many names are there in any letter case, and how many exactly."""
        cells = tables[place[0]][place[1]].cells
        return len(folded.intersection(map(str.casefold, cells))), len(names.intersection(cells))

    in_guess = found(guess)
    # Where columns may be absent, a row with more of the names is no better a header.
    if in_guess[1] == len(names) or (in_guess[0] and may_lack):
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


def _spelling(name: Name, cells: set[str]) -> str:
    """The name =a is the cell =a, or else '=a. The name '=a is ''=a, or else '=a."""
    text = str(name)
    may_be_marked = text.startswith("'") or text not in cells
    return marked if may_be_marked and (marked := escaped(text)) in cells else text.strip()


def _as_named(cells: list[str], known: Sequence[Name], wanted: Sequence[Name]) -> list[Name]:
    """Put each known name in place of the cell that spells it: escaped, bare or in another case."""
    exact, by_case, claims = set(cells), defaultdict(set), defaultdict(list)
    for cell in cells:
        by_case[cell.casefold()].add(cell)
    for name in known:
        text = _spelling(name, exact)
        options = {text} if text in exact else by_case[text.casefold()]
        if len(options) == 1:
            claims[min(options)].append(name)
        elif options and name in wanted:
            raise DataError(f"{name!r} could be any of the columns {preview(sorted(options))}")
    return [claims[cell][0] if len(claims[cell]) == 1 else cell for cell in cells]
