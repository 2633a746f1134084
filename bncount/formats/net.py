"""Hugin's NET language."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from bncount.core.labels import Label, States
from bncount.formats.draft import Draft, second_table, unsupported
from bncount.formats.scanner import Scanner, statement, up_to, words
from bncount.formats.spans import Span, decoded, fault
from bncount.formats.writing import spelled_rows
from bncount.models.model import Model

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
RESERVED = {"net", "node", "potential", "data"}
# pgmpy and pyAgrum know no escapes, and misread all but ASCII.
LABEL = re.compile(r'(?:(?!["\\])[ -~])+')

_NET = statement(r"net \{")
_CLASS = statement(r"class\b \w+ \{")
_NODE = statement(
    r"(?:(discrete|continuous)\b )?(node|decision|utility|function|instance)\b"
    r" ([^\s{}=:][^{}=:;]*+)[{:]"
)
_POTENTIAL = statement(r"potential \(([^(){}|]*+)\|?([^(){}|]*+)\) \{")
_USED = r"(?:states|state_values|subtype|data|model_data)\b(?!\.)"
_UNUSED_ATTRIBUTES = statement(rf"(?:(?!{_USED})[\w.]++ ={up_to(';{}=')}; )++")
_ATTRIBUTE = statement(rf"([\w.]++)( =)({up_to(';{}=')});")
_FORMULA = statement(rf"(model_data)( =)({up_to(';')});")
# pyAgrum writes labels without quotes, even intervals such as [0;5[.
_BARE_STATES = statement(r'(states)( =)( \([^"{}\n]*?\)) ;')
_END = statement(r"\}")

_Attributes = dict[str, Span]


def read(content: bytes) -> Model:
    scanner, draft = Scanner(decoded(content), comment="%.*", plain='[^"%]++'), Draft()
    potentials: dict[str, tuple[list[str], int, _Attributes]] = {}
    if not (in_class := scanner.take(_CLASS)):
        scanner.expect(_NET, "'net {'")
        _read_attributes(scanner)
    while not (scanner.take(_END) if in_class else scanner.done):
        line = scanner.line
        if found := scanner.take(_NODE):
            scale, kind, node = found[1], found[2], found[3].strip()
            if kind != "node" or scale == "continuous":
                raise unsupported(line, node, scale if kind == "node" else kind)
            draft.add_node(node, _labels(_read_attributes(scanner)), line)
        elif found := scanner.take(_POTENTIAL):
            if (node := found[1].strip()) in potentials:
                raise second_table(line, node, potentials[node][1])
            potentials[node] = words(found[2]), line, _read_attributes(scanner)
        elif not (in_class and scanner.take(_UNUSED_ATTRIBUTES)):
            raise scanner.unexpected("'node NAME {' or 'potential ( NAME ) {'")
    if not scanner.done:
        raise scanner.unexpected("the end of the file, since only one class can be read")
    for node, (parents, line, _) in potentials.items():
        draft.add_family(node, parents, line)
    for node, (_, line, attributes) in potentials.items():
        if data := attributes.get("data"):
            weights = draft.cells(node, _without_brackets(data)).reshape(draft.shapes[node])
            draft.add_table(node, _normalized(weights), data.line)
        elif "model_data" in attributes:
            raise unsupported(line, node, "formula")
    return draft.model()


def _read_attributes(scanner: Scanner) -> _Attributes:
    """Read up to the end of the block."""
    attributes = {}
    while not scanner.take(_END):
        if scanner.take(_UNUSED_ATTRIBUTES):
            continue
        line = scanner.line
        found = scanner.take(_BARE_STATES) or scanner.take(_FORMULA)
        name, equals, value = (
            found or scanner.expect(_ATTRIBUTE, "'NAME = VALUE;' or '}'")
        ).groups()
        if name in attributes:
            raise fault(line, f"this block has a second {name!r}")
        attributes[name] = Span(value, line + equals.count("\n"))
    return attributes


def _without_brackets(span: Span) -> Span:
    return Span(span.text.replace("(", " ").replace(")", " "), span.line)


def _normalized(weights: np.ndarray) -> np.ndarray:
    """Rows that sum to 1 but for rounding keep their last digits, and faulty ones their faults."""
    sums = weights.sum(axis=-1, keepdims=True)
    return np.where((sums > 0) & (np.abs(sums - 1) > 1e-12), weights / sums, weights)


def _labels(attributes: _Attributes) -> list[str]:
    """Hugin may leave the labels empty where the node's subtype implies them."""

    def listed(name: str) -> list[str]:
        text = attributes[name].text.strip() if name in attributes else ""
        return words(text.removeprefix("(").removesuffix(")"))

    if any(labels := listed("states")):
        return labels
    values = listed("state_values")
    implied = {
        "boolean": ["false", "true"],
        "number": values,
        "interval": [f"{low} - {high}" for low, high in pairwise(values)],
    }.get("".join(listed("subtype")), labels)
    return implied if len(implied) == len(labels) else labels


def is_misread(labels: Sequence[Label]) -> bool:
    """R ends the list at its first ) or %, and notices only if that leaves too few labels."""
    ends = [bool(re.search("[)%]", str(label))) for label in labels]
    return len(ends) > 1 and ends[-1] and not any(ends[:-1])


def write(model: Model, states: States) -> Iterator[str]:
    yield "net\n{\n}\n"
    for node, labels in states.items():
        listed = " ".join(f'"{label}"' for label in labels)
        yield f"node {node}\n{{\n  states = ({listed});\n}}\n"
    for node in states:
        table, parents = model[node], " ".join(map(str, model.graph.parents(node)))
        yield f"potential ({node} | {parents})\n" if parents else f"potential ({node})\n"
        yield "{\n  data ="
        # Each axis has its own brackets, which enclose this many rows.
        runs = [math.prod(table.values.shape[axis:-1]) for axis in range(table.values.ndim)]
        for number, row in enumerate(spelled_rows(table)):
            opened = sum(number % run == 0 for run in runs)
            closed = sum((number + 1) % run == 0 for run in runs)
            yield f"\n    {'(' * opened:>{len(runs)}}{row}{')' * closed}"
        yield ";\n}\n"
