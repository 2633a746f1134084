"""The directed acyclic graph."""

import re
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from bncount.core.errors import preview
from bncount.core.labels import Name, plain


class Structure:
    """A graph or a set of cliques by number: each table's variables, as positions in `nodes`.

    In a directed one, table `v` is that of node `v`, over `(*parents, node)`.
    """

    def __init__(
        self, nodes: tuple[Name, ...], tables: Iterable[Iterable[Name]], is_directed: bool
    ) -> None:
        self.nodes, self.is_directed = nodes, is_directed
        self.positions = {node: position for position, node in enumerate(nodes)}
        self.families = tuple(tuple(map(self.positions.__getitem__, names)) for names in tables)


class Graph:
    """An immutable DAG, from `(parent, child)` pairs and any further `nodes`.

    Nodes and parents keep the order in which they are first given. That order sets the
    axes of tables, but two graphs with the same nodes and edges are equal.
    """

    def __init__(
        self, edges: Iterable[tuple[Name, Name]] = (), *, nodes: Iterable[Name] = ()
    ) -> None:
        if isinstance(edges, Mapping) and not isinstance(edges, Set):  # networkx views are both
            raise TypeError(
                "a dict could list parents or children; use Graph.from_parents({child: parents})"
            )
        if isinstance(edges, str):
            raise TypeError("for a model string, use Graph.from_string('[a][b|a]')")
        parents: dict[Name, dict[Name, None]] = {node: {} for node in as_names(nodes, "nodes=")}
        for edge in edges:
            parent, child = as_edge(edge, "an edge")
            parents.setdefault(parent, {})
            parents.setdefault(child, {})[parent] = None
        self._parents = {node: tuple(given) for node, given in parents.items()}
        try:
            TopologicalSorter(self._parents).prepare()
        except CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise ValueError(f"the graph has a cycle: {cycle}; remove one of its edges") from None

    @classmethod
    def from_parents(cls, parents: Mapping[Any, Iterable[Name]]) -> "Graph":
        """Build a graph from `{child: parents}`."""
        edges = [
            (parent, child)
            for child, given in parents.items()
            for parent in as_names(given, f"the parents of {child!r}")
        ]
        return cls(edges, nodes=parents)

    @classmethod
    def from_string(cls, text: str) -> "Graph":
        """Build a graph from a model string such as `[a][b][c|a:b]`."""
        if not re.fullmatch(r"\s*(?:\[[^][]*\]\s*)++", text):
            raise ValueError(f"a model string looks like '[a][b][c|a:b]', not {text[:80]!r}")
        parents: dict[str, list[str]] = {}
        for family in (found[1] for found in re.finditer(r"\[([^][]*)\]", text)):
            child, bar, given = (part.strip() for part in family.partition("|"))
            if child in parents:
                raise ValueError(f"the model string gives {child!r} twice")
            parents[child] = [parent.strip() for parent in given.split(":")] if bar else []
            if "" in (child, *parents[child]) or "|" in given:
                raise ValueError(f"[{family}] in the model string is not [child|parent:parent]")
        return cls.from_parents(parents)

    def to_string(self) -> str:
        """The model string, which `from_string`, the command and R bnlearn read."""
        for node in self.nodes:
            if not isinstance(node, str) or not re.fullmatch(r"(?!\s)[^][|:\r\n]+(?<!\s)", node):
                raise ValueError(
                    f"a model string cannot hold the name {node!r}; save counts or a model as .npz,"
                    " whose .graph keeps any name"
                )
        return "".join(
            f"[{node}|{':'.join(map(str, parents))}]" if parents else f"[{node}]"
            for node, parents in self._parents.items()
        )

    @cached_property
    def nodes(self) -> tuple[Name, ...]:
        return tuple(self._parents)

    @cached_property
    def edges(self) -> tuple[tuple[Name, Name], ...]:
        return tuple((parent, child) for child in self.nodes for parent in self._parents[child])

    def parents(self, node: Name) -> tuple[Name, ...]:
        if node not in self._parents:
            raise KeyError(f"{node!r} is not among the nodes {preview(self.nodes)}")
        return self._parents[node]

    @cached_property
    def _structure(self) -> Structure:
        return Structure(self.nodes, [(*self._parents[node], node) for node in self.nodes], True)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError("a Graph is immutable")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        return set(self.nodes) == set(other.nodes) and set(self.edges) == set(other.edges)

    def __hash__(self) -> int:
        return hash((frozenset(self.nodes), frozenset(self.edges)))

    def __repr__(self) -> str:
        return f"Graph({preview(self.edges)}, nodes={preview(self.nodes)})"


def structure_of(graph: Graph) -> Structure:
    return graph._structure


def as_names(names: Any, what: str) -> list[Name]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"{what} must be a tuple or list of names, not {names!r}")
    return list(map(plain, names))


def as_edge(edge: Any, what: str) -> tuple[Name, Name]:
    if len(pair := as_names(edge, what)) != 2:
        raise ValueError(f"{what} is a (parent, child) pair, not {edge!r}")
    return pair[0], pair[1]


def in_only_one(first: Graph, second: Graph) -> set[Any]:
    """The nodes that two graphs do not share, or else the edges."""
    return set(first.nodes) ^ set(second.nodes) or set(first.edges) ^ set(second.edges)


def as_graph(graph: Any) -> Graph:
    """Accept a Graph, an edge list, a model string, a networkx DiGraph or a Model."""
    if isinstance(getattr(graph, "graph", None), Graph):
        graph = graph.graph
    elif isinstance(graph, str):
        graph = Graph.from_string(graph)
    elif hasattr(graph, "is_directed"):
        if not graph.is_directed():
            raise TypeError("the graph is undirected; pass a networkx DiGraph, or use fit_markov()")
        graph = Graph.from_parents({node: graph.predecessors(node) for node in graph.nodes})
    elif hasattr(graph, "potentials"):
        raise TypeError("this call needs a directed graph, not a MarkovNetwork; see fit_markov()")
    elif hasattr(graph, "arcs"):  # it iterates as pairs, but they are not its edges
        raise TypeError("for a pyAgrum network, pass bncount.interop.from_pyagrum(network)")
    elif hasattr(graph, "columns") or not isinstance(graph, Graph | Iterable):
        raise TypeError(f"the first argument is the graph, not a {type(graph).__name__}")
    elif not isinstance(graph, Graph):
        graph = Graph(graph)
    if not graph.nodes:
        raise ValueError("the graph has no nodes; name unconnected ones with Graph(nodes=[...])")
    return graph
