"""From the text of arguments to nodes, labels and evidence."""

import csv
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from bncount.cli.messages import UsageError
from bncount.core.errors import DataError, preview
from bncount.core.labels import Label, LabelIndex, Name
from bncount.core.labels.settling import settle
from bncount.core.labels.spelling import Dialect, amount_in, cell_label
from bncount.models.model import Model

Nodes = Sequence[Name] | None  # None where any column may be named


def cells(text: str) -> list[str]:
    """A list is one line of CSV, so quotes protect commas."""
    try:
        return next(csv.reader([text], skipinitialspace=True, strict=True)) or [""]
    except csv.Error as error:
        raise UsageError(f"cannot read {text!r} as a list with commas ({error})") from None


def nodes_of(source: Any) -> Sequence[Name]:
    return tuple(source.states) if hasattr(source, "states") else source.nodes


def node(nodes: Nodes, text: str) -> Name:
    if nodes is None:
        return text
    if (position := LabelIndex(nodes).find(text)) < 0:
        advice = "; each NODE=LABEL needs an option of its own" * ("=" in text)
        raise DataError(f"{text!r} is not among the nodes {preview(nodes)}{advice}")
    return nodes[position]


def pair_and_given(nodes: Nodes, text: str, flag: str) -> tuple[Name, Name, list[Name]]:
    """From X,Y,Z..., which is X and Y given the rest."""
    names = [node(nodes, cell) for cell in cells(text)]
    if len(names) < 2 or len(set(names)) < len(names):
        raise UsageError(f"{flag} takes X,Y and then what is given, each once, not {text!r}")
    return names[0], names[1], names[2:]


def by_node(nodes: Nodes, pairs: Sequence[str]) -> dict[Name, str]:
    """Either side of NODE=TEXT may hold more equals signs, as in income=<=50K."""
    index = LabelIndex(nodes or ())
    found: dict[Name, str] = {}
    for pair in pairs:
        cuts = [i for i, character in enumerate(pair) if character == "="]
        cut = next((i for i in reversed(cuts) if index.find(pair[:i]) >= 0), cuts[0])
        name, text = node(nodes, pair[:cut]), pair[cut + 1 :]
        if found.setdefault(name, text) != text:
            raise DataError(f"{name!r} is given twice, as {found[name]!r} and as {text!r}")
    return found


def states(nodes: Nodes, pairs: Sequence[str]) -> dict[Name, Sequence[Label]]:
    """Labels get the type that they would have in a CSV column."""
    dialect = Dialect(frozenset(), ",")
    return {
        name: settle([cell_label(c, dialect) for c in cells(text)] if text else [])
        for name, text in by_node(nodes, pairs).items()
    }


def observations(source: Any, pairs: Sequence[str]) -> dict[Name, Label]:
    """Text finds any label that is written so, and 2.0 finds 2. The library refuses the rest."""
    found: dict[Name, Label] = {}
    for name, text in by_node(nodes_of(source), pairs).items():
        position = LabelIndex(source.states[name]).find_cell(text)
        found[name] = text if position < 0 else source.states[name][position]
    return found


def evidence(source: Any, pairs: Sequence[str]) -> dict[Name, Any]:
    """Text that is no label may list several, or several with a number each."""
    found: dict[Name, Any] = observations(source, pairs)
    for name, text in found.items():
        own = source.states[name]
        if text not in own and len(listed := cells(text)) > 1:
            found[name] = _several(name, own, listed, text)
    return found


def _several(name: Name, own: Sequence[Label], listed: list[str], text: str) -> Any:
    index = LabelIndex(own)

    def label(cell: str) -> Label:
        # A raw number must not find its interval here, or 3,5 for 3.5 would pass as two.
        if (position := index.find_cell(cell, may_bin=False)) < 0:
            raise DataError(
                f"neither {text!r} nor its part {cell!r} is among the states of {name!r}:"
                f" {preview(own)}",
                *["in a list, put a label with a comma in double quotes"]
                * any("," in str(state) for state in own),
            )
        return own[position]

    parts = [cell.rpartition(":") for cell in listed]
    are_labels = all(index.find_cell(cell, may_bin=False) >= 0 for cell in listed)
    if are_labels or not all(colon and amount_in(x) is not None for _, colon, x in parts):
        return set(map(label, listed))
    weights = {label(cell): amount_in(number) for cell, _, number in parts}
    if len(weights) < len(parts):
        raise DataError(f"{text!r} gives a state of {name!r} twice")
    return weights


def intervened(model: Any, options: Namespace) -> Any:
    """The model after `--do`."""
    if not options.do:
        return model
    if not isinstance(model, Model):
        raise DataError("--do needs a directed network, and this is a Markov network")
    settings = evidence(model, options.do)
    for name, value in settings.items():
        if isinstance(value, set):
            raise DataError(
                f"--do sets {name!r} to one label", "give each a probability, as in A:0.8,B:0.2"
            )
    return model.do(settings)
