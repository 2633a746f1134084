"""BIF, in the dialects of JavaBayes, R bnlearn, pgmpy and pyAgrum."""

import re
from collections.abc import Iterator
from itertools import product

from bncount.core.errors import preview
from bncount.core.labels import States
from bncount.formats.draft import Draft, check_size, second_table, unsupported
from bncount.formats.row_blocks import Block, add_rows, items
from bncount.formats.scanner import STRING, Scanner, statement, up_to
from bncount.formats.spans import Span, decoded, fault
from bncount.formats.writing import spelled_rows
from bncount.models.model import Model

# Quotes would hold more, but pgmpy ignores them, pyAgrum refuses them, and R keeps them.
_BARE = r'(?:(?!//|/\*)[^\s\x00-\x1f\ud800-\udfff"\\(),;{}|])+'
NAME = re.compile(_BARE)
LABEL = re.compile(rf"{_BARE}(?: {_BARE})*")
RESERVED = set("network variable probability property type discrete default table".split())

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


def read(content: bytes) -> Model:
    scanner, draft = Scanner(decoded(content)), Draft()
    blocks: dict[str, Block] = {}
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
            blocks[child] = _read_block(scanner, Block(line, head))
    nodes = []
    for block in blocks.values():
        family = [name for side in block.head for name in items(side, draft.states)]
        node, *parents = family or [""]
        draft.add_family(node, parents, block.line)
        nodes.append(node)
    for node, block in zip(nodes, blocks.values(), strict=True):
        _add_table(draft, node, block)
    return draft.model()


def _read_variable(scanner: Scanner, draft: Draft, name: str, line: int) -> None:
    names = items(name, [name.strip()])
    if len(names) != 1 or not names[0]:
        raise fault(line, f"a variable needs one name, not {preview(names)}")
    scanner.take(_PROPERTIES)
    type_line = scanner.line
    size, listed = scanner.expect(_TYPE, "'type discrete [ N ] { STATES };'").groups()
    labels = items(listed, [listed.strip()] if int(size) == 1 else ())
    draft.add_node(names[0], labels, line)
    check_size(type_line, names[0], int(size), labels)
    scanner.take(_PROPERTIES)
    scanner.expect(_END, "'property' or '}'")


def _read_block(scanner: Scanner, block: Block) -> Block:
    while True:
        line = scanner.line
        if found := scanner.take(_PLAIN_ROW) or scanner.take(_ROW):
            block.add_row(found[1], Span(found[2].replace(",", " "), line))
        elif scanner.take(_END):
            return block
        elif found := scanner.take(_CELLS):
            block.add_whole(found[1], Span(found[2].replace(",", " "), line))
        elif found := scanner.take(_PROPERTIES):
            # The rows of such a node are the parameters of a formula.
            if function := _FUNCTION.search(found[0]):
                line += found[0].count("\n", 0, function.start())
                raise unsupported(line, block.head[0].strip(), f"noisy-{function[1]}")
        else:
            raise scanner.unexpected(
                "'table', 'default' or '(STATES)' with numbers and ';', or '}'"
            )


def _add_table(draft: Draft, node: str, block: Block) -> None:
    if table := block.whole.get("table"):
        if block.rows:
            raise fault(table.line, f"{node!r} has both a 'table' and single rows")
        # Here alone the child varies slowest.
        draft.add_table(node, draft.probabilities(node, table, by_column=True), table.line)
    else:
        add_rows(draft, node, block)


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
