"""Graphs as text files of edges, or of one model string."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, product
from pathlib import Path
from typing import NamedTuple

from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph
from bncount.core.labels import Name
from bncount.core.labels.escapes import escaped, unescaped
from bncount.core.labels.spelling import number_in

_MOST_CHARACTERS = 2**24
_SEARCHED_LINES = 100
_DELIMITERS = "\t,;| "
_BLANK = _DELIMITERS + '"'
_HEADERS = [
    ("from", "to"),
    ("parent", "child"),
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("cause", "effect"),
    ("tail", "head"),
]
_OUR_HEADER = ["parent", "child"]
_QUOTED = re.compile(r'"[^"]*"')
_NOTE = re.compile(r"\s*(#|```|sep=.$)")  # a comment, a Markdown fence, or Excel's hint
_REMARK = re.compile(r"""("[^"]*")| #.*| \{(?:\}|'.*)""")  # a comment, or networkx's attributes
_ARROW = re.compile(r'"[^"]*"|(?<!-)(<-++>|(?<= )o-[o>]|-++>|<-++|(?<= )--++(?= )|→|←)')

_Entry = list[str]  # a lone node, or a parent and its child


class _Line(NamedTuple):
    number: int
    text: str

    def error(self, problem: str) -> DataError:
        return DataError(f"line {self.number} {problem}: {self.text.strip()[:80]!r}")


def read_graph(path: Path) -> Graph:
    edges, nodes = read_edges(path)
    try:
        return Graph(edges, nodes=nodes)
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def read_edges(path: Path) -> tuple[Sequence[tuple[Name, Name]], Sequence[Name]]:
    """The edges, which may form cycles, and the nodes."""
    try:
        lines = _lines(path)
        if re.fullmatch(r"\[.*\]", whole := "".join(line.text.strip() for line in lines)):
            graph = Graph.from_string(whole)
            return graph.edges, graph.nodes
        entries = _with_header(lines)
        if entries is None:
            lines = [line._replace(text=_REMARK.sub(r"\1", line.text)) for line in lines]
            has_arrows = any(any(_ARROW.findall(line.text)) for line in lines)
            entries = list(_with_arrows(lines) if has_arrows else _in_columns(lines))
        if not entries:
            raise DataError("the file names no nodes")
        edges = [(entry[0], entry[1]) for entry in entries if len(entry) == 2]
        return edges, list(chain(*entries))
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def edge_list(graph: Graph) -> str:
    """CSV that `read_graph` reads back. A node without edges has a line with no child."""
    linked = set(chain(*graph.edges))
    rows = [*graph.edges, *((node,) for node in graph.nodes if node not in linked)]
    cells = [[escaped(str(name)) for name in row] for row in rows]
    for row in cells:
        whole = "".join(row)
        is_skipped = not whole.strip(_BLANK) or [cell.casefold() for cell in row] == _OUR_HEADER
        if is_skipped or "\n" in whole or "\r" in whole:
            raise DataError(f"an edge list cannot hold {preview(row)}; rename the column")
    text = io.StringIO()
    # Quotes keep a name such as #1 from starting a comment.
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        [*row, ""][:2] for row in [_OUR_HEADER, *cells]
    )
    return text.getvalue()


def _lines(path: Path) -> list[_Line]:
    """The lines that are neither blank nor comments."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if "\0" in text:
            raise UnicodeError("it holds zero bytes")
    except UnicodeError as error:
        raise DataError(f"an edge list must be UTF-8 text, and this is not ({error})") from None
    if len(text) > _MOST_CHARACTERS:
        raise DataError(f"an edge list has at most {_MOST_CHARACTERS:,} characters; is this data?")
    lines = (_Line(*each) for each in enumerate(text.split("\n"), 1))
    return [x for x in lines if x.text.strip(_BLANK) and not _NOTE.match(x.text)]


def _with_arrows(lines: list[_Line]) -> Iterator[_Entry]:
    for line in lines:
        text = line.text.strip().rstrip(",;")
        arrows = [found for found in _ARROW.finditer(text) if found[1]]
        ends = [0, *(end for arrow in arrows for end in arrow.span()), len(text)]
        names = [text[a:b].strip() for a, b in zip(ends[::2], ends[1::2], strict=True)]
        if not all(re.fullmatch(r'"[^"]+"|[^",;\t{}[\]]+', name) for name in names):
            raise line.error("is not of the form 'parent -> child'; quote names with punctuation")
        names = [name.strip('"') for name in names]
        if not arrows:
            yield names
        for arrow, pair in zip(arrows, pairwise(names), strict=True):
            if not re.fullmatch("-+>|<-+|→|←", arrow[1]):
                raise line.error("has an edge without one direction")
            yield list(pair[::-1] if arrow[1][0] in "<←" else pair)


def _in_columns(lines: list[_Line]) -> Iterator[_Entry]:
    bare = [_QUOTED.sub("", line.text) for line in lines]
    mark = max(_DELIMITERS[:-1], key=lambda mark: sum(mark in text for text in bare))
    mark = mark if any(mark in text for text in bare) else " "
    for line, text in zip(lines, bare, strict=True):
        if mark != " " and mark not in text:
            raise line.error(f"has no {mark!r}; add one after a lone node, or put # before a note")
        cells = _cells(line, mark)
        is_number = [number_in(cell) is not None for cell in cells]
        if len(cells) > 2 and is_number != [False, False, True]:  # an edge with a weight
            raise line.error(
                f"has {len(cells)} cells, where a parent and a child were expected; name those two"
                " columns 'from' and 'to' in a header"
            )
        yield [unescaped(cell) for cell in cells[:2] if cell]


def _with_header(lines: list[_Line]) -> list[_Entry] | None:
    for (position, line), mark in product(enumerate(lines[:_SEARCHED_LINES]), _DELIMITERS):
        heads = [cell.casefold() for cell in _cells(line, mark, strict=False)]
        for pair in _HEADERS:
            if set(pair) <= set(heads):
                _refuse_edges_above(lines[:position], mark, len(heads))
                return list(_under_header(lines[position + 1 :], mark, heads, pair))
    return None


def _refuse_edges_above(lines: list[_Line], mark: str, width: int) -> None:
    """A title is skipped. What looks like an edge may be one, between nodes named like a header."""
    for line in lines:
        cells = _cells(line, mark, strict=False)
        if len(cells) == width and all(cell and " " not in cell for cell in cells):
            raise line.error(
                "stands above what looks like a header; begin it with #, or if it is an edge,"
                f" begin the file with the line {f'parent{mark}child'!r}"
            )


def _under_header(
    lines: list[_Line], mark: str, heads: list[str], pair: tuple[str, str]
) -> Iterator[_Entry]:
    rows = [_cells(line, mark) for line in lines]
    # R gives its row numbers no heading.
    if all(len(cells) == len(heads) + 1 and cells[0].strip("[,]").isdigit() for cells in rows):
        heads = ["", *heads]
    for line, cells in zip(lines, rows, strict=True):
        if len(cells) > len(heads):
            raise line.error(f"has {len(cells)} cells, under the header {preview(heads)}")
        if [cell.casefold() for cell in cells] != heads:  # as in files that were joined
            by_head = dict(zip(heads, cells, strict=False))
            if by_head.get("type", "").casefold() == "undirected":  # as Gephi marks it
                raise line.error("has an edge without one direction")
            yield [unescaped(by_head[head]) for head in pair if by_head.get(head)]


def _cells(line: _Line, mark: str, strict: bool = True) -> list[str]:
    """The cells up to the last that is not blank."""
    try:
        if strict and line.text.count('"') % 2:
            raise csv.Error("a quote never closes")
        text = line.text.strip(" ")
        cells = [c.strip() for c in next(csv.reader([text], delimiter=mark, skipinitialspace=True))]
    except csv.Error as error:
        raise line.error(f"cannot be split into cells ({error})") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells
