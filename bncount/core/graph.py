"""The directed acyclic graph, and its partly directed pattern."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from bncount.core.arcs import Arcs, arc_columns, as_edges, as_names
from bncount.core.errors import optional_import, preview
from bncount.core.labels import Name
from bncount.core.pattern import Edge, compelled_parents, connected_to, directions

if TYPE_CHECKING:
    import networkx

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
        edges: `(parent, child)` pairs. A name is any hashable value. Or a frame with columns such
            as `from` and `to`, `parent` and `child`, or `source` and `target`.
        nodes: Nodes to put first, which may include some that have no edges.

    Raises:
        ValueError: The edges form a cycle, which the message shows.
        TypeError: `edges` is a dict or a string. Use `from_parents` or `from_string`.

    Example:
        >>> import bncount as bn
        >>> bn.Graph([("rain", "wet")], nodes=["season"]).nodes
        ('season', 'rain', 'wet')
    """

    def __init__(self, edges: Arcs = (), *, nodes: Iterable[Name] = ()) -> None:
        if isinstance(edges, Mapping) and not isinstance(edges, Set):  # networkx views are both
            raise TypeError(
                "a dict could list parents or children; use Graph.from_parents({child: parents})"
            )
        if isinstance(edges, str):
            raise TypeError("for a model string, use Graph.from_string('[a][b|a]')")
        parents: dict[Name, dict[Name, None]] = {node: {} for node in as_names(nodes, "nodes=")}
        for parent, child in as_edges(edges, "edges"):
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
        return self._parents[self._known(node)]

    def children(self, node: Name) -> tuple[Name, ...]:
        """Look up a node's children.

        Args:
            node: The parent.

        Returns:
            Their names, in the order of `nodes`.

        Raises:
            KeyError: The graph has no such node.

        Example:
            >>> import bncount as bn
            >>> bn.Graph.from_string("[a][b|a][c|a:b]").children("a")
            ('b', 'c')
        """
        return tuple(self._children[self._known(node)])

    def blanket(self, node: Name) -> tuple[Name, ...]:
        """Find a node's Markov blanket. Given those nodes, no other says more about this one.

        Args:
            node: The node.

        Returns:
            Its parents, its children and their other parents, in the order of `nodes`.

        Raises:
            KeyError: The graph has no such node.

        Example:
            >>> import bncount as bn
            >>> bn.Graph.from_string("[a][b][c|a:b][d|c]").blanket("a")
            ('b', 'c')
        """
        children = self.children(node)
        near = {*self._parents[node], *children, *chain(*map(self.parents, children))} - {node}
        return tuple(sorted(near, key=self._structure.positions.__getitem__))

    def separated(
        self,
        x: Name | Iterable[Name],
        y: Name | Iterable[Name],
        given: Name | Iterable[Name] = (),
    ) -> bool:
        """Tell whether the graph makes `x` and `y` independent, by d-separation.

        Args:
            x: A node, or several.
            y: Another node, or several.
            given: The nodes whose values are known.

        Returns:
            Whether every path between `x` and `y` is blocked.

        Raises:
            KeyError: The graph has no such node.
            ValueError: A node is in two of the arguments.

        Example:
            >>> import bncount as bn
            >>> graph = bn.Graph([("rain", "wet"), ("hose", "wet")])
            >>> graph.separated("rain", "hose"), graph.separated("rain", "hose", given=["wet"])
            (True, False)
        """
        first, second, known = map(self._one_or_more, (x, y, given))
        if twice := first & second | (first | second) & known:
            raise ValueError(f"x, y and given must not share nodes, but have {preview(twice)}")
        return second.isdisjoint(connected_to(first, known, self._parents, self._children))

    def pattern(self) -> Pattern:
        """Find what this graph shares with all that state the same independences: its CPDAG.

        No data that was only observed can tell such graphs apart.

        Returns:
            A Pattern, in which an edge is directed only if all those graphs agree on it.

        Example:
            >>> import bncount as bn
            >>> pattern = bn.Graph.from_string("[a][b|a][c][d|b:c]").pattern()
            >>> pattern.edges, pattern.undirected
            ((('b', 'd'), ('c', 'd')), (('a', 'b'),))
        """
        compelled = compelled_parents(self._parents)
        return Pattern(
            [(parent, child) for parent, child in self.edges if parent in compelled[child]],
            [(parent, child) for parent, child in self.edges if parent not in compelled[child]],
            nodes=self.nodes,
        )

    def to_networkx(self) -> networkx.DiGraph:
        """Convert the graph for networkx, which must be installed.

        Returns:
            A DiGraph with the nodes, and each node's parents, in the same order.

        Example:
            >>> import bncount as bn
            >>> list(bn.Graph([("rain", "wet")]).to_networkx().successors("rain"))
            ['wet']
        """
        converted = optional_import("networkx").DiGraph()
        converted.add_nodes_from(self.nodes)
        converted.add_edges_from(self.edges)
        return converted

    def _known(self, node: Name) -> Name:
        if node not in self._parents:
            raise KeyError(f"{node!r} is not among the nodes {preview(self.nodes)}")
        return node

    def _one_or_more(self, nodes: Any) -> set[Name]:
        is_one = isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable)
        if is_one or (isinstance(nodes, tuple | frozenset) and nodes in self._parents):
            nodes = [nodes]
        return set(map(self._known, nodes))

    @cached_property
    def _children(self) -> dict[Name, list[Name]]:
        children: dict[Name, list[Name]] = {node: [] for node in self.nodes}
        for parent, child in self.edges:
            children[parent].append(child)
        return children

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


class Pattern:
    """An immutable, partly directed graph, as `pc` and `Graph.pattern` give.

    An undirected edge joins two nodes, and leaves open which is the parent. Two patterns with the
    same nodes and edges are equal.

    Args:
        edges: The directed edges, in any form that `Graph` takes.
        undirected: Pairs of nodes, each in either order.
        nodes: Nodes to put first, which may include some that have no edges.

    Raises:
        ValueError: The directed edges form a cycle, or a pair is both directed and undirected.

    Example:
        >>> import bncount as bn
        >>> bn.Pattern(undirected=[("a", "b")]) == bn.Graph([("b", "a")]).pattern()
        True
    """

    def __init__(
        self, edges: Arcs = (), undirected: Arcs = (), *, nodes: Iterable[Name] = ()
    ) -> None:
        arcs, pairs = as_edges(edges, "edges"), as_edges(undirected, "undirected=")
        named = dict.fromkeys(chain(as_names(nodes, "nodes="), *arcs, *pairs))
        self._directed = Graph(arcs, nodes=named)
        # For each pair of joined nodes, its arc, or None if it is undirected.
        self._joins: dict[frozenset[Name], Edge | None] = {frozenset(arc): arc for arc in arcs}
        for a, b in pairs:
            if a == b:
                raise ValueError(f"undirected= joins {a!r} to itself; remove that pair")
            if self._joins.setdefault(frozenset((a, b)), None):
                raise ValueError(f"{(a, b)!r} is both directed and undirected; keep it in one")

    @property
    def nodes(self) -> tuple[Name, ...]:
        """The names, in the order in which they were first given."""
        return self._directed.nodes

    @property
    def edges(self) -> tuple[tuple[Name, Name], ...]:
        """The directed edges, as `(parent, child)` pairs."""
        return self._directed.edges

    @cached_property
    def undirected(self) -> tuple[tuple[Name, Name], ...]:
        """The undirected edges, each once, in the order of `nodes`."""
        nodes, position = self.nodes, {node: at for at, node in enumerate(self.nodes)}
        pairs = (sorted(position[v] for v in pair) for pair, arc in self._joins.items() if not arc)
        return tuple((nodes[a], nodes[b]) for a, b in sorted(pairs))

    def to_graph(self) -> Graph:
        """Give each undirected edge a direction, so that the graph can be fitted.

        The graph keeps every edge and arrow, and has no cycle. It gains no collider (`a -> c <- b`
        with `a` and `b` not joined) if any such graph exists. Tests that err can give a pattern
        with none, such as an undirected ring of four; the graph then gains a few colliders.

        Returns:
            A Graph, the same for equal patterns. The directions that it adds are not causal.

        Example:
            >>> import bncount as bn
            >>> bn.Pattern(undirected=[("a", "b"), ("c", "b")]).to_graph().edges
            (('a', 'b'), ('b', 'c'))
        """
        parents = {node: self._directed.parents(node) for node in self.nodes}
        return Graph([*self.edges, *directions(parents, self.undirected)], nodes=self.nodes)

    def distance(self, other: Pattern | Graph | str | Arcs) -> int:
        """Count the pairs of nodes that are joined differently: the structural Hamming distance.

        An edge that is missing, extra, reversed, or directed in only one of the two counts 1.

        Args:
            other: A Pattern, or a graph in any form that `fit` takes. A graph stands for its
                pattern, so equivalent graphs are at the distance 0.

        Returns:
            The number of such pairs.

        Raises:
            ValueError: The two have different nodes.

        Example:
            >>> import bncount as bn
            >>> chain = bn.Graph.from_string("[a][b|a][c|b]").pattern()
            >>> chain.distance("[c][b|c][a|b]"), chain.distance("[a][c][b|a:c]")
            (0, 2)
        """
        theirs = other if isinstance(other, Pattern) else as_graph(other).pattern()
        if apart := set(self.nodes) ^ set(theirs.nodes):
            raise ValueError(
                f"only one of the two has the nodes {preview(sorted(apart, key=repr))}; name nodes"
                " without edges in Graph(edges, nodes=[...])"
            )
        return len({pair for pair, _ in self._joins.items() ^ theirs._joins.items()})

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError("a Pattern is immutable")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        """Whether the nodes and both kinds of edges are the same, in any order."""
        if not isinstance(other, Pattern):
            return NotImplemented
        return set(self.nodes) == set(other.nodes) and self._joins == other._joins

    def __hash__(self) -> int:
        return hash((frozenset(self.nodes), frozenset(self._joins.items())))

    def __repr__(self) -> str:
        edges, undirected, nodes = map(preview, (self.edges, self.undirected, self.nodes))
        return f"Pattern({edges}, undirected={undirected}, nodes={nodes})"


def structure_of(graph: Graph) -> Structure:
    return graph._structure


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
    elif hasattr(graph, "to_graph"):
        kind = "a Pattern" if isinstance(graph, Pattern) else "the strengths of arcs"
        raise TypeError(f"this call needs a directed graph, not {kind}; pass its to_graph()")
    elif hasattr(graph, "columns") and not arc_columns(graph):
        raise TypeError(
            f"the first argument is the graph, not a {type(graph).__name__} of data; a frame of"
            " arcs needs the columns 'from' and 'to'"
        )
    elif not isinstance(graph, Graph | Iterable) and not hasattr(graph, "columns"):
        raise TypeError(f"the first argument is the graph, not a {type(graph).__name__}")
    elif not isinstance(graph, Graph):
        graph = Graph(graph)
    if not graph.nodes:
        raise ValueError("the graph has no nodes; name unconnected ones with Graph(nodes=[...])")
    return graph
