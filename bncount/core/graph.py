"""The directed acyclic graph."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias, TypeVar

from bncount.core.errors import preview
from bncount.core.labels import Name, plain

_Value = TypeVar("_Value")
# A value for each of some nodes. With `Name` as the key, mypy would refuse a `dict[str, ...]`.
ByName: TypeAlias = Mapping[Any, _Value]


class Structure:
    """A graph or a set of cliques in numbers: `families[i]` has the variables of table `i`.

    Each variable is its position in `nodes`. In a directed structure, table `v` is that of node
    `v`, over `(*parents, node)`.
    """

    def __init__(
        self, nodes: tuple[Name, ...], tables: Iterable[Iterable[Name]], is_directed: bool
    ) -> None:
        self.nodes, self.is_directed = nodes, is_directed
        self.positions = {node: position for position, node in enumerate(nodes)}
        self.families = tuple(tuple(map(self.positions.__getitem__, names)) for names in tables)


class Graph:
    """An immutable directed acyclic graph.

    Nodes and parents keep the order in which they are first given. That order sets the
    axes of tables, but two graphs with the same nodes and edges are equal.

    Args:
        edges: `(parent, child)` pairs. A name is any hashable value.
        nodes: Nodes to put first, which may include some that have no edges.

    Raises:
        ValueError: The edges form a cycle, which the message shows.
        TypeError: `edges` is a dict or a string. Use `from_parents` or `from_string`.

    Example:
        >>> import bncount as bn
        >>> bn.Graph([("rain", "wet")], nodes=["season"]).nodes
        ('season', 'rain', 'wet')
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
    def from_parents(cls, parents: ByName[Iterable[Name]]) -> Graph:
        """Build a graph from each node's parents.

        Args:
            parents: `{child: parents}`. A node with no parents needs no entry if it has a child.

        Returns:
            The Graph.

        Raises:
            ValueError: The edges form a cycle.

        Example:
            >>> import bncount as bn
            >>> bn.Graph.from_parents({"wet": ["rain", "sprinkler"]}).edges
            (('rain', 'wet'), ('sprinkler', 'wet'))
        """
        edges = [
            (parent, child)
            for child, given in parents.items()
            for parent in as_names(given, f"the parents of {child!r}")
        ]
        return cls(edges, nodes=parents)

    @classmethod
    def from_string(cls, text: str) -> Graph:
        """Build a graph from a model string, as R bnlearn writes it.

        Args:
            text: `[child|parent:parent]` for each node, or `[node]` for one with no parents.

        Returns:
            The Graph.

        Raises:
            ValueError: The text is no model string, gives a node twice, or has a cycle.

        Example:
            >>> import bncount as bn
            >>> bn.Graph.from_string("[a][b][c|a:b]").edges
            (('a', 'c'), ('b', 'c'))
        """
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
        """Write the graph as a model string.

        Returns:
            Text that `from_string`, the `bncount` command and R bnlearn read.

        Raises:
            ValueError: A name is not text, or the string cannot hold it, as with `[]|:`.

        Example:
            >>> import bncount as bn
            >>> bn.Graph([("a", "c"), ("b", "c")]).to_string()
            '[a][c|a:b][b]'
        """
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
        """The names, in the order in which they were first given."""
        return tuple(self._parents)

    @cached_property
    def edges(self) -> tuple[tuple[Name, Name], ...]:
        """The `(parent, child)` pairs, child by child in the order of `nodes`."""
        return tuple((parent, child) for child in self.nodes for parent in self._parents[child])

    def parents(self, node: Name) -> tuple[Name, ...]:
        """Look up a node's parents.

        Args:
            node: The child.

        Returns:
            Their names, in the order of the axes of the node's table.

        Raises:
            KeyError: The graph has no such node.

        Example:
            >>> import bncount as bn
            >>> bn.Graph.from_string("[a][b][c|b:a]").parents("c")
            ('b', 'a')
        """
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
        """Whether the nodes and edges are the same, in any order."""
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
    """The Graph of a `GraphLike`. It refuses one with no nodes."""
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
