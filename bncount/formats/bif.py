"""BIF, in the dialects of JavaBayes, R bnlearn, pgmpy and pyAgrum."""

import math
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import count, product

import numpy as np

from bncount.core.errors import preview
from bncount.core.labels import States
from bncount.formats.draft import Draft, second_table, unsupported
from bncount.formats.numbers import numbers, probability_rows, word_count
from bncount.formats.scanner import STRING, Scanner, statement, up_to, words
from bncount.formats.spans import Span, fault, find_names
from bncount.formats.writing import spelled_rows
from bncount.models.model import Model

# Quotes would hold more, but pgmpy ignores them, pyAgrum refuses them, and R keeps them.
_BARE = r'(?:(?!//|/\*)[^\s\x00-\x1f\ud800-\udfff"\\(),;{}|])+'
NAME = re.compile(_BARE)
LABEL = re.compile(rf"{_BARE}(?: {_BARE})*")
RESERVED = set("network variable probability property type discrete default table".split())

_COMMENT = r"//.*|/\*[\s\S]*?\*/"
_PLAIN = r'[^"/]++|/(?![/*])'
_NETWORK = statement(rf"network\b{up_to('{};')}\{{")
_VARIABLE = statement(rf"variable\b({up_to('{};')})\{{")
_TYPE = statement(rf"type discrete \[ ([0-9]{{1,30}}) \] \{{({up_to('{}')})\}} ;?")
_PROBABILITY = statement(rf"probability \(({up_to('{};|')})(?:\|({up_to('{};')}))?\{{")
# A property runs to its semicolon. Some programs leave that out, so a line that starts another
# statement ends it too. Brackets start a row, unless what follows them cannot be a number.
_NEXT = r"property\b|type discrete|(?:table|default) [-+.\d]|\}(?! ;)|\((?![^;()]*+\) [;,)}A-Za-z])"
_PROPERTIES = statement(rf'(?:property\b(?:[^";\n]++|{STRING}|\n (?!{_NEXT}))*+;? )++')
_FUNCTION = re.compile(r"property\s++function[\s=]++(\w++)\s*(?:;|$)", re.MULTILINE)
# A label may hold brackets; the one that closes the setting has only numbers after it.
_ROW = statement(rf'\(((?:[^";{{}}\n)]++|{STRING}|\)(?![^;(){{}}"]*+;))*+)\)([^;(){{}}]*+);')
_PLAIN_ROW = statement(r'\(([^";{})]*+)\)([^;(){}"]*+);')  # the usual case, matched faster
_CELLS = statement(r"(table|default)\b([^;{}]*+);")
_END = statement(r"\}")
_BETWEEN_COMMAS = re.compile(r"[^,\s](?:[^,]*[^,\s])?")
_BETWEEN_SPACES = re.compile(r"\S+")


@dataclass
class _Block:
    """A probability block. It is understood later, since nodes may be declared after it."""

    line: int
    head: list[str]  # the text on each side of the bar
    rows: dict[str, Span] = field(default_factory=dict)  # by the text of the parents' labels
    whole: dict[str, Span] = field(default_factory=dict)  # "table" or "default"


def read(content: bytes) -> Model:
    scanner, draft = Scanner(content, _COMMENT, _PLAIN), Draft()
    blocks: dict[str, _Block] = {}
    if scanner.take(_NETWORK):
        scanner.take(_PROPERTIES)
        scanner.expect(_END, "'property' or '}'")
    while not scanner.done:
        line = scanner.line
        if found := scanner.take(_VARIABLE):
            _read_variable(scanner, draft, found[1], line)
        else:
            found = scanner.expect(_PROBABILITY, "'variable NAME {' or 'probability ( NAME ) {'")
            head = [side.rstrip() for side in found.groups() if side is not None]
            head[-1] = head[-1].removesuffix(")")
            if (child := head[0].strip()) in blocks:
                raise second_table(line, child, blocks[child].line)
            blocks[child] = _read_block(scanner, _Block(line, head))
    nodes = []
    for block in blocks.values():
        family = [name for side in block.head for name in _items(side, draft.states)]
        node, *parents = family or [""]
        draft.add_family(node, parents, block.line)
        nodes.append(node)
    for node, block in zip(nodes, blocks.values(), strict=True):
        _add_table(draft, node, block)
    return draft.model()


def _items(text: str, known: Container[str] = ()) -> list[str]:
    """Commas or else spaces divide a list, since pgmpy writes labels with spaces unquoted."""
    if '"' in text:
        return words(text)
    if "," in text:
        if len(text) < 1000:  # the usual case, done faster
            return [item for item in map(str.strip, text.split(",")) if item]
        return find_names(_BETWEEN_COMMAS, text)
    return [text.strip()] if text.strip() in known else find_names(_BETWEEN_SPACES, text)


def _read_variable(scanner: Scanner, draft: Draft, name: str, line: int) -> None:
    names = _items(name, [name.strip()])
    if len(names) != 1 or not names[0]:
        raise fault(line, f"a variable needs one name, not {preview(names)}")
    scanner.take(_PROPERTIES)
    type_line = scanner.line
    size, listed = scanner.expect(_TYPE, "'type discrete [ N ] { STATES };'").groups()
    labels = _items(listed, [listed.strip()] if int(size) == 1 else ())
    draft.add_node(names[0], labels, line)
    if len(labels) != int(size):
        raise fault(
            type_line,
            f"{names[0]!r} declares {int(size):,} states, but lists {len(labels):,}:"
            f" {preview(labels)}",
        )
    scanner.take(_PROPERTIES)
    scanner.expect(_END, "'property' or '}'")


def _read_block(scanner: Scanner, block: _Block) -> _Block:
    while True:
        line = scanner.line
        if found := scanner.take(_PLAIN_ROW) or scanner.take(_ROW):
            if first := block.rows.get(found[1]):
                raise fault(
                    line, f"the row ({found[1][:80]}) was already given on line {first.line}"
                )
            block.rows[found[1]] = Span(found[2].replace(",", " "), line)
        elif scanner.take(_END):
            return block
        elif found := scanner.take(_CELLS):
            if found[1] in block.whole:
                raise fault(line, f"this block has a second {found[1]!r}")
            block.whole[found[1]] = Span(found[2].replace(",", " "), line)
        elif found := scanner.take(_PROPERTIES):
            # The rows of such a node are the parameters of a formula.
            if function := _FUNCTION.search(found[0]):
                line += found[0].count("\n", 0, function.start())
                raise unsupported(line, block.head[0].strip(), f"noisy-{function[1]}")
        else:
            raise scanner.unexpected(
                "'table', 'default' or '(STATES)' with numbers and ';', or '}'"
            )


def _add_table(draft: Draft, node: str, block: _Block) -> None:
    *sizes, width = draft.shape(node)
    if table := block.whole.get("table"):
        if block.rows:
            raise fault(table.line, f"{node!r} has both a 'table' and single rows")
        # Here alone the child varies slowest.
        draft.add_table(node, draft.probabilities(node, table, by_column=True), table.line)
        return
    default = block.whole.get("default")
    spans = [*block.rows.values(), default] if default else [*block.rows.values()]
    for text, line in spans:
        if len(text.split(maxsplit=width)) != width:
            length = word_count(text)
            raise fault(line, f"{node!r} has {width:,} states, but the row has {length:,} numbers")
    lines = _row_lines(draft, node, block)
    if not default and len(lines) < math.prod(sizes):
        absent = next(row for row in count() if row not in lines)
        raise fault(block.line, f"{draft.row_name(node, absent)} is missing")
    given = probability_rows(numbers(spans), spans, width)
    rows = np.empty((math.prod(sizes), width))
    rows[:] = given[-1]  # the default, if there is one
    rows[list(lines)] = given[: len(lines)]
    draft.add_table(node, rows, spans[-1].line, row_lines=lines)


def _row_lines(draft: Draft, node: str, block: _Block) -> dict[int, int]:
    """Map each row's place in the table to its line, in the order of the file."""
    parents = draft.parents[node]
    codes = [dict(zip(draft.states[parent], count())) for parent in parents]
    known = codes[0] if len(codes) == 1 else ()
    lines: dict[int, int] = {}
    for setting, (_, line) in block.rows.items():
        labels, row = _items(setting, known), 0
        if len(labels) != len(parents):
            raise fault(line, f"the row names {preview(labels)} for the parents {preview(parents)}")
        for parent, code, label in zip(parents, codes, labels, strict=True):
            if label not in code:
                raise fault(
                    line, f"{label!r} is not among the states of {parent!r}: {preview(code)}"
                )
            row = row * len(code) + code[label]
        if row in lines:
            raise fault(line, f"{draft.row_name(node, row)} was already given on line {lines[row]}")
        lines[row] = line
    return lines


def write(model: Model, states: States) -> Iterator[str]:
    yield "network unknown {\n}\n"
    for node, labels in states.items():
        yield f"variable {node} {{\n"
        yield f"  type discrete [ {len(labels)} ] {{ {', '.join(map(str, labels))} }};\n}}\n"
    for node in states:
        parents, rows = model.graph.parents(node), spelled_rows(model[node], ", ")
        if parents:
            yield f"probability ( {node} | {', '.join(map(str, parents))} ) {{\n"
            for setting, row in zip(product(*map(states.__getitem__, parents)), rows, strict=True):
                yield f"  ({', '.join(map(str, setting))}) {row};\n"
        else:
            yield f"probability ( {node} ) {{\n  table {next(rows)};\n"
        yield "}\n"
