"""XDSL, the format of GeNIe and SMILE."""

import math
import re
from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import accumulate, count

import numpy as np

from bncount.core.errors import preview, warn_of_data
from bncount.core.labels import States
from bncount.formats.draft import Draft, unsupported
from bncount.formats.numbers import numbers, probability_rows, word_count
from bncount.formats.spans import Span, fault, find_names
from bncount.formats.writing import spelled_rows
from bncount.formats.xml_tree import ATTRIBUTES, TEXT, Element, Outline, parse
from bncount.models.given_tables import ROW_SUM_TOLERANCE
from bncount.models.model import Model

# SMILE's identifiers, which need no escaping. It takes all beyond ASCII as letters.
LABEL = re.compile(r"(?:(?!\s)[0-9A-Za-z_\x80-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff])+")
NAME = re.compile(rf"(?![0-9_]){LABEL.pattern}")

_TEXTS = ["parents", "probabilities", "resultingstates", "strengths", "parameters"]
_NODE = {"state": ATTRIBUTES} | dict.fromkeys(_TEXTS, TEXT)
_OUTLINE: Outline = {
    "nodes": {"*": _NODE},
    "extensions": {"genie": ATTRIBUTES},
    "dynamic": ATTRIBUTES,
}
_WORD = re.compile(r"\S+")
_LAST_KNOWN_AGRUM = [3, 3, 1]


def read(content: bytes) -> Model:
    draft = Draft()
    nodes: dict[str, Element] = {}
    program = None  # that wrote the file

    def take(record: Element) -> None:
        nonlocal program
        if record.tag == "genie":
            if program is not None:
                raise fault(record.line, "the file has a second <genie>")
            program = record.attributes.get("app", "")
        elif record.tag in ("cpt", "deterministic", "noisymax"):
            draft.add_node(_id(record), list(map(_id, record.all("state"))), record.line)
            nodes[_id(record)] = record
        else:
            raise unsupported(record.line, _id(record), record.tag.replace("noisy", "noisy-"))

    if dynamic := parse(content, "smile", _OUTLINE, take).get("dynamic"):
        raise fault(dynamic.line, "this is a dynamic network; unroll it, and save the result")
    for node, element in nodes.items():
        listed = " ".join(parents.text for parents in element.all("parents"))
        draft.add_family(node, find_names(_WORD, listed), element.line)
    is_reversed = _reverses_parents(program or "", draft)
    for node, element in nodes.items():
        if element.tag == "noisymax":
            draft.add_table(node, _noisy_max(draft, node, element), element.line)
            continue
        if element.tag == "cpt":
            span = element.one("probabilities").span
            rows = draft.probabilities(node, span)
        else:
            span = element.one("resultingstates").span
            rows = _certain_rows(draft, node, span)
        draft.add_table(node, rows, span.line, first_fastest=is_reversed)
    return draft.model()


def _reverses_parents(program: str, draft: Draft) -> bool:
    """In XDSL the last parent varies fastest, but in what aGrUM writes the first does."""
    if not program.startswith("aGrUM") or all(len(each) < 2 for each in draft.parents.values()):
        return False
    if list(map(int, re.findall("[0-9]{1,9}", program[:40])[:3])) > _LAST_KNOWN_AGRUM:
        warn_of_data(
            "aGrUM up to 3.3.1 writes XDSL tables with their parents in reverse, and this file"
            f" from {program[:40]!r} was read that way",
            "to be sure, save it there as .bifxml",
        )
    return True


def _id(element: Element) -> str:
    if "id" not in element.attributes:
        raise fault(element.line, f"<{element.tag}> has no id")
    return element.attributes["id"]


def _certain_rows(draft: Draft, node: str, span: Span) -> np.ndarray:
    *sizes, width = draft.shapes[node]
    codes = dict(zip(draft.states[node], count()))
    results = span.text.split(maxsplit=math.prod(sizes))
    if len(results) != math.prod(sizes) or not codes.keys() >= set(results):
        raise fault(
            span.line,
            f"{node!r} needs {math.prod(sizes):,} resulting states among {preview(codes)},"
            f" not {preview([label[:40] for label in results])}",
        )
    return np.equal.outer([codes[label] for label in results], range(width)).astype(np.float64)


def _noisy_max(draft: Draft, node: str, element: Element) -> np.ndarray:
    """<strengths> has each parent's states, from the strongest to the one without effect.

    <parameters> has a row for each of those, in that order, and then the leak's.
    """
    *sizes, width = draft.shapes[node]
    span, length = element.one("parameters").span, (sum(sizes) + 1) * width
    if len(cells := numbers([span], most=length + 1)) != length:
        raise fault(
            span.line,
            f"{node!r} has {word_count(span.text):,} parameters, but needs {length:,}: a row for"
            " each state of each parent, and one for the leak",
        )
    rows = probability_rows(cells, [span], width)
    sums = rows.sum(axis=1, keepdims=True)
    if not ((rows >= 0) & (np.abs(sums - 1) <= ROW_SUM_TOLERANCE)).all():
        raise fault(span.line, f"a row of the parameters of {node!r} is not a distribution")
    *effects, leak = np.split(rows / sums, list(accumulate(sizes)))
    listed = element.one("strengths").span if sizes else Span("", element.line)
    *orders, spare = np.split(numbers([listed], most=sum(sizes) + 1), list(accumulate(sizes)))
    for parent, order, effect in zip(draft.parents[node], orders, effects, strict=True):
        if spare.size or sorted(order) != list(range(len(effect))):
            raise fault(
                listed.line,
                f"the strengths of {node!r} must number each parent's states once, from 0",
            )
        if effect[-1, -1] < 1 - ROW_SUM_TOLERANCE:
            raise fault(
                span.line,
                f"in the parameters of {node!r}, the last row for {parent!r} must end in 1, since"
                " that state has no effect",
            )
    by_state = [effect[np.argsort(order)] for order, effect in zip(orders, effects, strict=True)]
    return _strongest_of(by_state, leak[0])


def _strongest_of(effects: list[np.ndarray], leak: np.ndarray) -> np.ndarray:
    """Each parent and the leak draw a state by themselves, and the node takes the first of those.

    `effects[p][s]` is the distribution that parent `p` draws from in its state `s`. The node's
    states run from the strongest to the one that means no effect.
    """
    table = leak
    for effect in effects:
        table = table[..., None, :]
        # Sums of products keep the digits of a tiny chance, which a difference would lose.
        table = table * (effect + _later(effect)) + _later(table) * effect
    return table


def _later(rows: np.ndarray) -> np.ndarray:
    """For each state, the chance of those after it."""
    later = np.zeros_like(rows)
    later[..., :-1] = np.cumsum(rows[..., :0:-1], axis=-1)[..., ::-1]
    return later


def write(model: Model, states: States) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield '<smile version="1.0" id="unknown" numsamples="10000">\n  <nodes>\n'
    parents = {node: model.graph.parents(node) for node in states}
    for node in TopologicalSorter(parents).static_order():  # as GeNIe lists them
        yield f'    <cpt id="{node}">\n'
        yield from (f'      <state id="{label}" />\n' for label in states[node])
        if parents[node]:
            yield f"      <parents>{' '.join(map(str, parents[node]))}</parents>\n"
        # pgmpy splits at single spaces, so all is on one line.
        yield f"      <probabilities>{' '.join(spelled_rows(model[node]))}</probabilities>\n"
        yield "    </cpt>\n"
    # With <extensions>, which is only for looks, pyAgrum would open the file and misread it.
    yield "  </nodes>\n</smile>\n"
