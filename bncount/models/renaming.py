"""Other names for a model's nodes and states. No cell moves."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from bncount.core.display import counted
from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import FlatTables
from bncount.core.graph import Graph, structure_of
from bncount.core.labels import Label, Name, declared_labels, plain
from bncount.core.labels.vocabulary import Vocabulary
from bncount.core.table import Table, aligned, wrapped
from bncount.models.evidence import code_of, items_of, position_of
from bncount.models.flat_counts import FlatCounts
from bncount.models.priors import Prior

# From old names or labels to new ones.
Renames: TypeAlias = Mapping[Any, Any] | Callable[[Any], Any]
# One function for all labels or, for each of some nodes, its renames or all its new labels.
StateRenames: TypeAlias = Mapping[Any, Renames | Iterable[Label]] | Callable[[Any], Any]


class Renaming:
    """`names` has each node's new name, and `states` the new labels under the new names."""

    def __init__(self, model: FlatTables, nodes: Any, states: Any) -> None:
        self._model = model
        names = dict(zip(model.nodes, model.nodes, strict=True))
        for node, name in _entries(model, nodes, "nodes= must map old names to new ones", True):
            if not isinstance(name, Name):
                raise TypeError(f"the new name of {node!r} must be hashable, not {name!r}")
            names[node] = plain(name)
        if len(set(names.values())) < len(names):
            [(name, _)] = Counter(names.values()).most_common(1)
            twins = [node for node in names if names[node] == name]
            raise DataError(f"the nodes {preview(twins)} would all be named {name!r}")
        self.names, labels = names, dict(model.states)
        for node, new in _entries(model, states, "states= must map nodes to new labels", False):
            labels[node] = _relabelled(model, node, new)
        self.states = dict(zip(names.values(), labels.values(), strict=True))

    def scopes(self) -> list[list[Name]]:
        """The new names of each table's axes."""
        names = list(self.states)
        return [[names[v] for v in family] for family in self._model.structure.families]

    def graph(self) -> Graph:
        return Graph.from_parents({node: parents for *parents, node in self.scopes()})

    def counts(self, counts: FlatCounts) -> FlatCounts:
        """An update then expects data with the new names and labels."""
        vocabularies = {}
        for node, name in self.names.items():
            own, labels = counts.vocabularies[node], self.states[name]
            if labels != self._model.states[node]:  # or rows with the old ones would add states
                own = Vocabulary(labels, labels, own.listed, is_declared=True)
            vocabularies[name] = own._replace(states=labels)
        graph, residue = self.graph(), counts.residue
        if residue:
            errors = residue.tables.arranged(counts.structure, counts.states)
            cells = errors.held, errors.sparse, errors.max_cells
            residue = residue._replace(tables=FlatTables(structure_of(graph), self.states, *cells))
        return counts.changed(graph=graph, vocabularies=vocabularies, residue=residue)

    def prior(self, prior: Prior) -> Prior:
        if not isinstance(prior, Mapping):
            return prior
        return {
            self.names[node]: self._table(entry) if isinstance(entry, Table) else entry
            for node, entry in prior.items()
        }

    def _table(self, table: Table) -> Table:
        values = aligned(table, {node: self._model.states[node] for node in table.names})
        names = map(self.names.__getitem__, table.names)
        return wrapped(values, {name: self.states[name] for name in names})


def _entries(model: FlatTables, given: Any, rule: str, applies: bool) -> list[tuple[Name, Any]]:
    """What `given` has for each node. A function is its entry, unless it `applies` to the node."""
    if callable(given):
        return [(node, given(node) if applies else given) for node in model.nodes]
    return [(model.nodes[position_of(model, node)], new) for node, new in items_of(given, rule)]


def _relabelled(model: FlatTables, node: Name, new: Any) -> tuple[Label, ...]:
    old = model.states[node]
    if callable(new):
        new = list(map(new, old))
    elif hasattr(new, "items"):
        renames, new = new, list(old)
        for label, other in renames.items():
            new[code_of(model, node, label)] = other
    if len(labels := tuple(declared_labels(node, new))) != len(old):
        raise DataError(
            f"{node!r} has the {len(old):,} states {preview(old)},"
            f" but got {counted(len(labels), 'label')}",
            "give one for each, or a dict from old labels to new ones",
        )
    return labels
