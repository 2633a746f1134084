"""Graphs in DOT, the language of Graphviz."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

from bncount.core.errors import DataError, Remedy
from bncount.core.graph import Graph, Pattern
from bncount.core.labels import Name
from bncount.core.pattern import Edge
from bncount.formats.spans import NOT_UTF8, UNDECODED, fault, unexpected

DOT_SUFFIXES = (".dot", ".gv")

_PATTERN = "pattern"  # the name of a graph that was saved from a Pattern
_MOST_EDGES = 2**22  # an edge between two subgraphs stands for many
_MOST_DEPTH = 100
_KEYWORDS = {"strict", "graph", "digraph", "subgraph", "node", "edge"}
_SKIPPED = re.compile(r"(?:\s++|(?://|#).*+|/\*[\s\S]*?\*/)*+")
_TOKEN = re.compile(
    r'(?P<quoted>"(?:[^"\\]++|\\[\s\S])*+")|(?P<mark>->|--|[][{};,=:+<])'
    r"|(?P<word>(?:[A-Za-z_]|[^\0-\x7f])(?:\w|[^\0-\x7f])*+"
    r"|-?(?:\.[0-9]++|[0-9]++\.?+[0-9]*+)(?![\w.]))"
)
_ANGLE = re.compile("[<>]")
_ESCAPE = re.compile(r"\\[\s\S]")
# Only a quote can be escaped, so no odd run of backslashes can stand before a quote or at the end.
_HELD = re.compile(r'(?:[^\\\x00-\x1f\ud800-\udfff]|\\[^"\x00-\x1f\ud800-\udfff])*+')

_Attributes = dict[str, str]


class Listed(NamedTuple):
    """A graph as a file lists it."""

    nodes: Sequence[Name]
    edges: Sequence[Edge]  # which may form cycles
    undirected: Mapping[Edge, int] = {}  # further edges that have no direction, with their lines
    is_pattern: bool = False  # whether it was saved from a Pattern
    undecided: Collection[Edge] = ()  # those of `edges` whose direction is arbitrary


class _Token(NamedTuple):
    kind: str  # "name", a keyword, a mark, or at the end nothing
    text: str
    line: int


def read_dot(text: str) -> Listed:
    return _Parser(text).graph()


def _tokens(text: str) -> Iterator[_Token]:
    start, end, line = 0, 0, 1
    while True:
        skipped = _SKIPPED.match(text, end)
        before, start = start, skipped.end() if skipped else end
        line += text.count("\n", before, start)
        if start == len(text):
            yield _Token("", "", line)
            return
        if not (found := _TOKEN.match(text, start)):
            ahead = text[start : start + 40].partition("\n")[0]
            if UNDECODED.search(ahead):
                raise fault(line, NOT_UTF8)
            if ahead.startswith(('"', "/*")):
                raise fault(line, f"{ahead!r} is never closed")
            raise fault(line, f"cannot read {ahead!r}; put a name with punctuation in quotes")
        kind, word, end = found[0], found[0], found.end()
        if found["quoted"]:
            kind, word = "name", _ESCAPE.sub(_unescaped, word[1:-1])
        elif found["word"]:
            kind = word.lower() if word.lower() in _KEYWORDS else "name"
        elif word == "<":
            end = _end_of_html(text, start, line)
            kind, word = "name", text[start + 1 : end - 1]
        yield _Token(kind, word, line)


def _unescaped(pair: re.Match[str]) -> str:
    return {'\\"': '"', "\\\n": ""}.get(pair[0], pair[0])


def _end_of_html(text: str, start: int, line: int) -> int:
    depth = 0
    for angle in _ANGLE.finditer(text, start):
        if not (depth := depth + (1 if angle[0] == "<" else -1)):
            return angle.end()
    raise fault(line, "this < is never closed")


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._labels: dict[str, str | None] = {}  # of each node
        self._edges: list[Edge] = []
        self._undirected: dict[Edge, int] = {}
        self._subgraphs: dict[str, dict[str, None]] = {}
        self._arrow = "->"
        self._n_edges = 0  # as written, with the invisible ones

    def graph(self) -> Listed:
        self._take("strict")
        if self._take("graph"):
            self._arrow = "--"
        else:
            self._expect("digraph", "'digraph'")
        title = self._name() if self._next.kind == "name" else ""
        self._body({"dir": "forward" if self._arrow == "->" else "none"}, 0)
        if self._next.kind:
            what = "the end of the file, since only one graph can be read"
            raise unexpected(self._next.line, what, self._next.text)
        name = self._names()
        return Listed(
            list(name.values()),
            [(name[a], name[b]) for a, b in self._edges],
            {(name[a], name[b]): line for (a, b), line in self._undirected.items()},
            title == _PATTERN,
        )

    def _names(self) -> Mapping[Any, str]:
        """Programs such as causal-learn number the nodes, and put their names in the labels."""
        labels = {node: label for node, label in self._labels.items() if label and node.isdigit()}
        if len(set(labels.values())) == len(self._labels):
            return labels
        return {node: node for node in self._labels}

    def _take(self, *kinds: str) -> _Token | None:
        if self._next.kind not in kinds:
            return None
        taken, self._next = self._next, next(self._tokens)
        return taken

    def _expect(self, kind: str, what: str) -> _Token:
        if taken := self._take(kind):
            return taken
        raise unexpected(self._next.line, what, self._next.text or self._next.kind)

    def _name(self) -> str:
        pieces = [self._expect("name", "a name").text]
        while self._take("+"):
            pieces.append(self._expect("name", "a name").text)
        return "".join(pieces)

    def _body(self, defaults: _Attributes, depth: int) -> dict[str, None]:
        """Read a pair of braces, and return the nodes within. `defaults` are those of edges."""
        if depth > _MOST_DEPTH:
            raise fault(self._next.line, f"subgraphs are nested over {_MOST_DEPTH} deep")
        self._expect("{", "'{'")
        defaults = dict(defaults)
        inside: dict[str, None] = {}
        while not self._take("}"):
            if keyword := self._take("graph", "node", "edge"):
                attributes = self._attributes()
                defaults |= attributes if keyword.kind == "edge" else {}
            elif not self._take(";"):
                inside |= self._statement(defaults, depth)
        return inside

    def _statement(self, defaults: _Attributes, depth: int) -> dict[str, None]:
        line, first = self._next.line, self._name() if self._next.kind == "name" else None
        if first is not None and self._take("="):  # a setting, such as rankdir=LR
            self._name()
            return {}
        ends = [self._end(defaults, depth) if first is None else self._nodes(first, line)]
        while self._next.kind in ("->", "--"):
            self._expect(self._arrow, f"{self._arrow!r} in this kind of graph")
            ends.append(self._end(defaults, depth))
        attributes = self._attributes()
        if len(ends) == 1 and "label" in attributes and first is not None:
            self._labels |= dict.fromkeys(ends[0], attributes["label"])
        for tails, heads in pairwise(ends):
            self._n_edges += len(tails) * len(heads)
            if self._n_edges > _MOST_EDGES:
                raise fault(line, f"the graph has over {_MOST_EDGES:,} edges")
            self._add_edges(product(tails, heads), defaults | attributes, line)
        return {node: None for end in ends for node in end}

    def _end(self, defaults: _Attributes, depth: int) -> dict[str, None]:
        """The nodes at one end of an edge."""
        if self._take("subgraph") and self._next.kind == "name":
            known = self._subgraphs.setdefault(self._name(), {})
            known |= self._body(defaults, depth + 1)
            return dict(known)
        if self._next.kind == "{":
            return self._body(defaults, depth + 1)
        line = self._next.line
        return self._nodes(self._name(), line)

    def _nodes(self, node: str, line: int) -> dict[str, None]:
        """`node`, whose name was just read, and those that follow it after commas."""
        nodes: dict[str, None] = {}
        while True:
            if UNDECODED.search(node):
                raise fault(line, NOT_UTF8)
            nodes[node] = None
            self._labels.setdefault(node, None)
            while self._take(":"):  # a port, which is a place on the node's outline
                self._name()
            if not self._take(","):
                return nodes
            node = self._name()

    def _attributes(self) -> _Attributes:
        attributes = {}
        while self._take("["):
            while not self._take("]"):
                key = self._name()
                self._expect("=", "'='")
                attributes[key] = self._name()
                self._take(",", ";")
        return attributes

    def _add_edges(self, pairs: Iterable[Edge], attributes: _Attributes, line: int) -> None:
        """An edge is read as it is drawn: it points to its one arrowhead."""
        if "invis" in attributes.get("style", ""):  # it only moves nodes
            return
        way = attributes["dir"] or "forward"
        head = attributes.get("arrowhead") if way in ("forward", "both") else "none"
        tail = attributes.get("arrowtail") if way in ("back", "both") else "none"
        # A circle is how a partial ancestral graph marks an end that is not known.
        if (head == "none") == (tail == "none") or "odot" in (head, tail):
            self._undirected |= dict.fromkeys(pairs, line)
        else:
            self._edges += pairs if tail == "none" else (pair[::-1] for pair in pairs)


def dot_text(graph: Graph | Pattern) -> str:
    title = f"{_PATTERN} " if isinstance(graph, Pattern) else ""
    undirected = graph.undirected if isinstance(graph, Pattern) else ()
    names = {node: _quoted(node) for node in graph.nodes}
    lines = [f"{name}{_label(str(node))}" for node, name in names.items()]
    lines += [f"{names[parent]} -> {names[child]}" for parent, child in graph.edges]
    lines += [f"{names[a]} -> {names[b]} [dir=none]" for a, b in undirected]
    return "".join([f"digraph {title}{{\n", *(f"  {line};\n" for line in lines), "}\n"])


def _quoted(name: Name) -> str:
    if not isinstance(name, str) or not _HELD.fullmatch(name):
        reason = "" if isinstance(name, str) else ", which is not text"
        raise DataError(
            f"a DOT file cannot hold the name {name!r}{reason}",
            Remedy("change it with model.rename(nodes=...)", "change it with convert --rename"),
            "rename the column",
        )
    return '"' + name.replace('"', '\\"') + '"'


def _label(name: str) -> str:
    """Graphviz would draw a name's escapes, entities and tags, and hide one that begins with %."""
    if not re.search(r"[\\&<]|^%", name):
        return ""
    plain = name.replace("\\", "\\\\").replace("&", "&amp;").replace("<", "&lt;")
    return f" [label={_quoted(plain)}]"
