"""DSC, the format of Microsoft's MSBN, as R bnlearn and GeNIe write it."""

import re
from collections.abc import Iterator
from itertools import product

from bncount.core.labels import States
from bncount.formats.draft import Draft, check_size, second_table, unsupported
from bncount.formats.row_blocks import Block, add_rows
from bncount.formats.scanner import STRING, Scanner, statement, up_to, words
from bncount.formats.spans import Span, decoded, fault
from bncount.formats.writing import spelled_rows
from bncount.models.model import Model

# R knows no escapes, trims labels, and finds braces, comments and one keyword even within quotes.
NAME = re.compile(r"(?!.*probability)[A-Za-z_][A-Za-z0-9_]*")
LABEL = re.compile(r'(?![\s,])(?:(?!//|/\*|probability)[^\x00-\x1f\ud800-\udfff"\\{}])+(?<!\s)')

_UNUSED_BLOCK = rf"\{{(?:{up_to('{}')}\{{{up_to('{}')}\}})*+{up_to('{}')}\}}"
_HEAD = statement(
    rf"(?:belief )?network\b (?:{STRING}|\w+)? (?:{_UNUSED_BLOCK})?|properties {_UNUSED_BLOCK}"
)
_NODE = statement(r'node\b ([^\s{}";]++) \{')
_LABELS = up_to(r"{};\]")
_TYPE = statement(
    r"type (?:[:=]|is)? discrete \[ ([0-9]{1,30}) \] (?:[:=]|choice of)?"
    rf" [{{\[]({_LABELS})[}}\]] ;?"
)
_ATTRIBUTES = statement(rf"(?:(?!type\b)\w++ (?:[:=]|is\b){up_to(';{}')}; )++")
_PROBABILITY = statement(r"probability \(([^(){}|]*+)\|?([^(){}|]*+)\) \{")
_FUNCTION = statement(r"function (?:[:=]|is)? (\w++) ;")
_ROW = statement(r"(?:(default)\b|\(([^();{}]*+)\))?( [:=]?)([^;(){}:=]++);")
_END = statement(r"\}")


def read(content: bytes) -> Model:
    scanner, draft = Scanner(decoded(content)), Draft()
    blocks: dict[str, tuple[Block, list[tuple[str, Span]]]] = {}
    while not scanner.done:
        line = scanner.line
        if found := scanner.take(_NODE):
            _read_node(scanner, draft, found[1], line)
        elif not scanner.take(_HEAD):
            found = scanner.expect(_PROBABILITY, "'node NAME {' or 'probability ( NAME ) {'")
            if (node := found[1].strip()) in blocks:
                raise second_table(line, node, blocks[node][0].line)
            block = Block(line, words(found[2]))
            blocks[node] = block, _read_rows(scanner, node, block)
    for node, (block, _) in blocks.items():
        draft.add_family(node, block.head, block.line)
    for node, (block, rows) in blocks.items():
        for setting, span in _numbered(draft, node, rows):
            block.add_row(setting, span)
        add_rows(draft, node, block, by_position=True)
    return draft.model()


def _read_node(scanner: Scanner, draft: Draft, node: str, line: int) -> None:
    scanner.take(_ATTRIBUTES)
    type_line = scanner.line
    size, listed = scanner.expect(_TYPE, "'type : discrete [ N ] = { STATES };'").groups()
    draft.add_node(node, labels := words(listed), line)
    check_size(type_line, node, int(size), labels)
    scanner.take(_ATTRIBUTES)
    scanner.expect(_END, "'NAME : VALUE;' or '}'")


def _read_rows(scanner: Scanner, node: str, block: Block) -> list[tuple[str, Span]]:
    """Each row with the text of its setting. A default goes into the block."""
    rows = []
    while not scanner.take(_END):
        line = scanner.line
        if found := scanner.take(_FUNCTION):
            raise unsupported(line, node, f"noisy-{found[1]}")
        found = scanner.expect(_ROW, "'(POSITIONS) :' with numbers and ';', or '}'")
        span = Span(found[4].replace(",", " "), line + found[3].count("\n"))
        if found[1]:
            block.add_whole("default", span)
        else:
            rows.append((found[2] or "", span))
    return rows


def _numbered(draft: Draft, node: str, rows: list[tuple[str, Span]]) -> list[tuple[str, Span]]:
    """GeNIe gives every row a 0 for each parent and for the node, and lists the rows in order."""
    shape = draft.shapes[node]
    if not rows or any(words(setting) != ["0"] * len(shape) for setting, _ in rows):
        return rows
    settings = (" ".join(map(str, codes)) for codes in product(*map(range, shape[:-1])))
    numbered = [(setting, span) for (_, span), setting in zip(rows, settings, strict=False)]
    if len(numbered) < len(rows):
        raise fault(rows[len(numbered)][1].line, f"{node!r} needs only {len(numbered):,} rows")
    return numbered


def write(model: Model, states: States) -> Iterator[str]:
    yield 'belief network "unknown"\n'
    for node, labels in states.items():
        listed = ", ".join(f'"{label}"' for label in labels)
        yield f"node {node} {{\n  type : discrete [ {len(labels)} ] = {{ {listed} }};\n}}\n"
    for node in states:
        parents, rows = model.graph.parents(node), spelled_rows(model[node], ", ")
        if parents:
            yield f"probability ( {node} | {', '.join(map(str, parents))} ) {{\n"
            settings = product(*(range(len(states[parent])) for parent in parents))
            for setting, row in zip(settings, rows, strict=True):
                yield f"  ({', '.join(map(str, setting))}) : {row};\n"
        else:
            yield f"probability ( {node} ) {{\n   {next(rows)};\n"
        yield "}\n"
