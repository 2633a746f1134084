"""From the names and labels of a question to codes."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import FlatTables
from bncount.core.labels import Label, LabelIndex, Name, is_missing
from bncount.core.table import Table
from bncount.inference.given import Given, as_directed
from bncount.inference.slicing import Question, sliced

# For each of some nodes: a label, a set of labels, or a likelihood for each of some labels.
EvidenceLike: TypeAlias = Mapping[Any, Label | Set[Any] | Mapping[Any, float] | Table]

# Making an index takes longer than looking a label up in it, and far longer for many states.
_indexes: WeakKeyDictionary[FlatTables, dict[Name, LabelIndex]] = WeakKeyDictionary()


def given_of(
    model: FlatTables,
    evidence: EvidenceLike | None,
    question: Question,
    targets: Collection[int] = (),
) -> Given:
    """What inference works on. The question tells how little of a sparse table will do."""
    observed, likelihoods = coded_evidence(model, evidence)
    if model.sparse:
        given = sliced(model, observed, likelihoods, question, targets)
    else:
        form = Given if model.structure.is_directed else as_directed
        given = form(model.layout, model.cells, observed)
    if not likelihoods:
        return given
    tables = (own[given.kept.get(v, slice(None))] for v, own in likelihoods.items())
    return given.times(tuple((v,) for v in likelihoods), *tables)


def coded_evidence(
    model: FlatTables, evidence: EvidenceLike | None
) -> tuple[dict[int, int], dict[int, np.ndarray]]:
    """The code of each observed node, and the likelihoods of the states of each other one."""
    observed, likelihoods = dict[int, int](), dict[int, np.ndarray]()
    for name, value in items_of(evidence, "evidence= must map nodes to labels"):
        v, states = position_of(model, name), model.states[name]
        if type(value) is str or is_label(value, states):
            if not is_missing(value):
                observed[v] = code_of(model, name, value)
            continue
        if isinstance(value, Set):
            weights = np.zeros(len(states))
            weights[[code_of(model, name, label) for label in value]] = 1
        elif has_weights(value):
            weights = weights_of(model, name, value, "likelihood")
        else:
            raise TypeError(
                f"the evidence on {name!r} must be one label, a set of labels, or a dict from label"
                f" to likelihood, not {value!r}"
            )
        if not weights.any():
            raise DataError(f"the evidence on {name!r} allows none of its states: {value!r}")
        if np.count_nonzero(weights) == 1 == weights.max():
            observed[v] = int(weights.argmax())
        else:
            likelihoods[v] = weights
    return observed, likelihoods


def impossible_evidence(evidence: Any) -> DataError:
    return DataError(
        f"the evidence {preview(list(evidence.items()))} is impossible: the model gives it"
        " probability 0",
        "fit with prior=, which rules nothing out",
    )


def items_of(mapping: Any, rule: str) -> Iterable[tuple[Any, Any]]:
    """A row of a pandas frame will do for a mapping, and None for an empty one."""
    if mapping is not None and not hasattr(mapping, "items"):
        raise TypeError(f"{rule}, not be a {type(mapping).__name__}")
    return () if mapping is None else mapping.items()


def position_of(model: FlatTables, node: Any) -> int:
    if type(node) is not str and not isinstance(node, Name):
        raise TypeError(f"expected the name of one node, not a {type(node).__name__}")
    return model.position(node)


def one_or_more(names: Any) -> list[Name]:
    return [names] if isinstance(names, str) or not np.iterable(names) else list(names)


def hidden_nodes(model: FlatTables, hidden: Any) -> set[Name]:
    return {model.nodes[position_of(model, node)] for node in one_or_more(hidden)}


def is_label(value: Any, states: Sequence[Label]) -> bool:
    if isinstance(value, frozenset):
        return value in states
    return isinstance(value, Label) and not isinstance(value, Set) and not has_weights(value)


def has_weights(value: Any) -> bool:
    return hasattr(value, "items") or isinstance(value, Table)


def code_of(model: FlatTables, name: Name, label: Any) -> int:
    indexes, states = _indexes.get(model) or _indexes.setdefault(model, {}), model.states[name]
    if name not in indexes:
        indexes[name] = LabelIndex(states)
    if is_missing(label) or (code := indexes[name].find(label)) < 0:
        raise indexes[name].unknown(name, label)
    return code


def weights_of(model: FlatTables, name: Name, given: Any, what: str) -> np.ndarray:
    """A number for each state, from a mapping or a Table. A state that it leaves out has 0."""
    if isinstance(given, Table):
        if len(given.names) != 1:
            raise DataError(f"a Table for {name!r} must have one axis, not {preview(given.names)}")
        given = dict(zip(*given.states.values(), given.values.tolist(), strict=True))
    states, labels = model.states[name], dict[int, Label]()
    weights = np.zeros(len(states))
    for label, weight in given.items():
        if (code := code_of(model, name, label)) in labels:
            raise DataError(
                f"{labels[code]!r} and {label!r} both stand for the state {states[code]!r} of"
                f" {name!r}",
                f"give it one {what}",
            )
        if not isinstance(weight, Real | np.bool_) or not 0 <= float(weight) < np.inf:
            raise DataError(
                f"the {what} of {label!r} for {name!r} must be a finite number of 0 or more, not"
                f" {weight!r}"
            )
        labels[code], weights[code] = label, weight
    return weights
