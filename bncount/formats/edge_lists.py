"""Graphs as text files: of edges, of one model string, or in DOT.

A file is UTF-8, of at most 2^24 characters, and only a model string may have a line of over 2^16.
An edge's nodes are split by a comma, semicolon, tab, bar or spaces, or by an arrow. A header may
have its columns in any order and letter case. Other columns, a title above it, and networkx's
weights and attributes are skipped. An undirected edge is an error wherever a Graph is needed.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise, product
from operator import indexOf
from typing import Any

from bncount.core.arcs import ARC_HEADINGS
from bncount.core.errors import DataError, Remedy, naming, preview
from bncount.core.graph import Graph, Pattern
from bncount.core.labels import Name
from bncount.core.labels.escapes import escaped, unescaped
from bncount.core.labels.spelling import number_in
from bncount.core.pattern import Edge
from bncount.data.sources.locations import Location
from bncount.formats.dot import DOT_SUFFIXES, Listed, read_dot

_MOST_CHARACTERS = 2**24
_LONGEST_LINE = 2**16
_SEARCHED_LINES = 100  # for a header
_DELIMITERS = "\t,;| "
_BLANK = _DELIMITERS + '"'
_OUR_HEADER = ["parent", "child"]
_DECIDED = "decided"
_QUOTED = re.compile(r'"[^"]*"')
_NOTE = re.compile(r"\s*(#|```|sep=.$)")  # a comment, a Markdown fence, or Excel's hint
_REMARK = re.compile(r"""("[^"]*")| #.*| \{(?:\}|'.*)""")  # a comment, or networkx's attributes
_ARROW = re.compile(r"(?<!-)(?:<-++>|(?<= )o-[o>]|-++>|<-++|(?<= )--++(?= )|→|←)")


def read_graph(path: Location) -> Graph:
    edges, nodes = read_edges(path)
    with _in_file(path):
        return Graph(edges, nodes=nodes)


def read_pattern(path: Location, only_ours: bool = False) -> Graph | Pattern:
    """A Pattern if one was saved or, unless `only_ours`, if some edges have no direction."""
    listed = _read(path)
    with _in_file(path):
        if listed.is_pattern or (listed.undirected and not only_ours):
            decided = [edge for edge in listed.edges if edge not in listed.undecided]
            return Pattern(decided, [*listed.undecided, *listed.undirected], nodes=listed.nodes)
        return Graph(_directed(listed), nodes=listed.nodes)


def read_edges(path: Location) -> tuple[Sequence[Edge], Sequence[Name]]:
    """The edges, which may form cycles, and the nodes."""
    listed = _read(path)
    with _in_file(path):
        return _directed(listed), listed.nodes


def _directed(listed: Listed) -> Sequence[Edge]:
    for (a, b), line in listed.undirected.items():
        raise DataError(
            f"line {line}: the edge between {a!r} and {b!r} is without one direction",
            Remedy("give it one", "give all edges one with: bncount graph FILE -o edges.csv"),
        )
    return listed.edges


@contextmanager
def _in_file(path: Location) -> Iterator[None]:
    with naming(str(path)):
        try:
            yield
        except UnicodeError as error:
            raise DataError(f"the text is not UTF-8 ({error})") from None
        except DataError:
            raise
        except ValueError as error:
            raise DataError(str(error)) from None


def _read(path: Location) -> Listed:
    is_dot = path.suffix.lower() in DOT_SUFFIXES
    errors = "surrogateescape" if is_dot else "strict"  # other bytes do no harm in a comment
    with _in_file(path):
        with io.TextIOWrapper(path.open("rb"), "utf-8-sig", errors) as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if "\0" in text:
            raise UnicodeError("it holds zero bytes")
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"the text has over {_MOST_CHARACTERS:,} characters; is this data?")
        if not (listed := read_dot(text) if is_dot else _read_lines(text)).nodes:
            raise ValueError("the file names no nodes")
        return listed


def _read_lines(text: str) -> Listed:
    lines = list(filter(_has_content, dict.fromkeys(io.StringIO(text))))  # each only once
    if lines and lines[0].lstrip()[0] == "[" and lines[-1].rstrip()[-1] == "]":
        graph = Graph.from_string("".join(map(str.strip, filter(_has_content, io.StringIO(text)))))
        return Listed(graph.nodes, graph.edges)
    entries = _entries(lines, text)
    decided = {(entry[0], entry[1]): word for entry, word in entries.items() if len(entry) == 2}
    return Listed(
        list(chain(*entries)),
        list(decided),
        is_pattern=bool(decided) and all(decided.values()),
        undecided=dict.fromkeys(edge for edge, word in decided.items() if word == "no"),
    )


def edge_list(graph: Graph | Pattern, figures: Mapping[str, Callable[..., float]] = {}) -> str:
    """CSV that `read_graph` and `read_pattern` read back. A lone node has a line with no child.

    A Pattern's edges all get a direction, so that the list can be fitted, and a further column says
    which of them it had decided. Each of `figures` makes a column from the parent and the child.
    """
    more: dict[str, Callable[..., Any]] = dict(figures)
    if isinstance(graph, Pattern):
        decided, graph = set(graph.edges), graph.to_graph()
        more[_DECIDED] = lambda *edge: "yes" if edge in decided else "no"
    linked = set(chain(*graph.edges))
    rows = [*graph.edges, *((node,) for node in graph.nodes if node not in linked)]
    cells = [[escaped(str(name)) for name in row] for row in rows]
    for row in cells:
        whole = "".join(row)
        is_skipped = not whole.strip(_BLANK) or [cell.casefold() for cell in row] == _OUR_HEADER
        if is_skipped or "\n" in whole or "\r" in whole:
            raise DataError(f"an edge list cannot hold {preview(row)}", "rename the column")
    for row, edge in zip(cells, graph.edges, strict=False):
        row += [str(of_edge(*edge)) for of_edge in more.values()]
    text, header = io.StringIO(), [*_OUR_HEADER, *more]
    # Quotes keep a name such as #1 from starting a comment.
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
        row + [""] * (len(header) - len(row)) for row in [header, *cells]
    )
    return text.getvalue()


def _has_content(line: str) -> bool:
    return bool(line.strip().strip(_BLANK)) and not _NOTE.match(line)


def _entries(lines: list[str], text: str) -> dict[tuple[str, ...], str | None]:
    """Each lone node, and each parent with its child, once, with any yes or no under `decided`."""
    entries: dict[tuple[str, ...], str | None] = {}
    try:
        if len(line := max(lines, key=len, default="")) > _LONGEST_LINE:
            raise ValueError(f"has over {_LONGEST_LINE:,} characters")
        if header := _header(lines):
            start, mark, heads, pair = header
            width = len(_cells(lines[start], mark))
            for line in lines[:start]:  # a title, unless the header is really an edge too
                cells = _cells(line, mark)
                if len(cells) == width and all(c and " " not in c for c in cells):
                    raise ValueError(
                        "stands above what looks like a header; begin it with #, or if it is an"
                        f" edge, begin the file with the line {f'parent{mark}child'!r}"
                    )
            for line in lines[start + 1 :]:
                cells = _cells(line, mark, strict=True)
                word = dict(zip(heads, cells, strict=False)).get(_DECIDED, "").casefold()
                entries[_under_header(cells, heads, pair)] = word if word in ("yes", "no") else None
            return entries
        plain = {line: _REMARK.sub(r"\1", line) for line in lines}
        bare = [_QUOTED.sub('""', line) for line in plain.values()]
        has_arrows = any(map(_ARROW.search, bare))
        uses = {" ": 0.5} | {mark: sum(mark in each for each in bare) for mark in _DELIMITERS[:-1]}
        mark = max(uses, key=uses.__getitem__)  # a space only if no line has any other
        for line in lines:
            found = _with_arrows(plain[line]) if has_arrows else [_in_columns(plain[line], mark)]
            entries |= dict.fromkeys(found)
        return entries
    except ValueError as error:
        number = indexOf(io.StringIO(text), line) + 1
        raise DataError(f"line {number} {error}: {line.strip()[:80]!r}") from None


def _header(lines: list[str]) -> tuple[int, str, list[str], Sequence[str]] | None:
    """Its position, its delimiter, its headings, and those of the parent and the child."""
    for (start, line), mark in product(enumerate(lines[:_SEARCHED_LINES]), _DELIMITERS):
        if mark.isspace() and _ARROW.search(line):  # cause -> effect is an edge
            continue
        heads = _cells(line.casefold(), mark)
        for pair in ARC_HEADINGS:
            if set(pair) <= set(heads):
                rows = (_cells(line, mark) for line in lines[start + 1 :])
                if all(len(r) == len(heads) + 1 and r[0].strip("[,]").isdigit() for r in rows):
                    heads = ["", *heads]  # R gives its row numbers no heading
                return start, mark, heads, pair
    return None


def _cells(line: str, mark: str, strict: bool = False) -> list[str]:
    """The cells up to the last that is not blank."""
    if strict and line.count('"') % 2:
        raise ValueError("has a quote that never closes")
    [row] = csv.reader([line.strip(" \n")], delimiter=mark, skipinitialspace=True)
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _under_header(cells: list[str], heads: list[str], pair: Sequence[str]) -> tuple[str, ...]:
    if len(cells) > len(heads):
        raise ValueError(f"has {len(cells)} cells, under the header {preview(heads)}")
    if [cell.casefold() for cell in cells] == heads:  # as in files that were joined
        return ()
    by_head = dict(zip(heads, cells, strict=False))
    if by_head.get("type", "").casefold() == "undirected":  # as Gephi marks it
        raise ValueError("has an edge without one direction")
    return tuple(unescaped(by_head[head]) for head in pair if by_head.get(head))


def _in_columns(line: str, mark: str) -> tuple[str, ...]:
    cells = _cells(line, mark, strict=True)
    if mark != " " and mark not in _QUOTED.sub("", line):
        raise ValueError(f"has no {mark!r}; add one after a lone node, or put # before a note")
    if len(cells) > 2 and [number_in(c) is None for c in cells[:4]] != [True, True, False]:
        raise ValueError(f"has {len(cells)} cells; name two columns 'from' and 'to' in a header")
    return tuple(unescaped(cell) for cell in cells[:2] if cell)  # a third is networkx's weight


def _with_arrows(line: str) -> list[tuple[str, ...]]:
    line = line.strip().rstrip(",;")
    arrows = list(_ARROW.finditer(_QUOTED.sub(lambda quoted: "x" * len(quoted[0]), line)))
    ends = [0, *(end for arrow in arrows for end in arrow.span()), len(line)]
    names = [line[a:b].strip() for a, b in zip(ends[::2], ends[1::2], strict=True)]
    if not all(re.fullmatch(r'"[^"]+"|[^",;\t{}[\]]+', name) for name in names):
        raise ValueError("is not of the form 'parent -> child'; quote names with punctuation")
    if not all(re.fullmatch("-+>|<-+|→|←", arrow[0]) for arrow in arrows):
        raise ValueError("has an edge without one direction")
    pairs = zip(arrows, pairwise(name.strip('"') for name in names), strict=True)
    edges = [pair[::-1] if arrow[0][0] in "<←" else pair for arrow, pair in pairs]
    return [*edges] or [(names[0].strip('"'),)]
