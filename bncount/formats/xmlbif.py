"""XMLBIF 0.3."""

import html
import re
from collections.abc import Iterator

from bncount.core.labels import States
from bncount.formats.draft import Draft, second_table, unsupported
from bncount.formats.writing import spelled_rows
from bncount.formats.xml_tree import TEXT, Element, parse
from bncount.models.model import Model

# XML cannot hold control characters, and readers trim white space.
NAME = LABEL = re.compile(r"(?!\s)[^\x00-\x1f\ud800-\udfff\ufffe\uffff]+(?<!\s)")

_FIELDS = {"variable": ["name", "outcome"], "definition": ["for", "given", "table"]}
_OUTLINE = {"network": {record: dict.fromkeys(tags, TEXT) for record, tags in _FIELDS.items()}}
# pyAgrum 2.2 writes this line, which lacks a comment's second dashes, in every variable.
_BROKEN_COMMENT = (
    b"<!- OUTCOME are not used in pyAgrum BIFXML (see fast property)"
    b" but are kept for compatibility->"
)


def read(content: bytes) -> Model:
    draft = Draft()
    definitions: dict[str, Element] = {}  # they may come before their variables

    def take(record: Element) -> None:
        if record.kind == "variable":
            _add_variable(draft, record)
            return
        node = record.one("FOR").text
        if (first := definitions.setdefault(node, record)) is not record:
            raise second_table(record.line, node, first.line)

    parse(content.replace(_BROKEN_COMMENT, b""), "BIF", _OUTLINE, take)
    for node, definition in definitions.items():
        draft.add_family(node, [given.text for given in definition.all("GIVEN")], definition.line)
    for node, definition in definitions.items():
        table = definition.one("TABLE").span
        draft.add_table(node, draft.probabilities(node, table), table.line)
    return draft.model()


def _add_variable(draft: Draft, variable: Element) -> None:
    node = variable.one("NAME").text
    kind = variable.attributes.get("TYPE", variable.attributes.get("type", "nature")).lower()
    if kind not in ("nature", "chance", "discrete"):
        raise unsupported(variable.line, node, kind)
    draft.add_node(node, [outcome.text for outcome in variable.all("OUTCOME")], variable.line)


def write(model: Model, states: States) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n'
    yield "<NAME>unknown</NAME>\n"
    for node, labels in states.items():
        yield f'<VARIABLE TYPE="nature">\n{_element("NAME", node)}'
        yield from (_element("OUTCOME", label) for label in labels)
        yield "</VARIABLE>\n"
    for node in states:
        yield f"<DEFINITION>\n{_element('FOR', node)}"
        yield from (_element("GIVEN", parent) for parent in model.graph.parents(node))
        yield "  <TABLE>\n"
        yield from (f"    {row}\n" for row in spelled_rows(model[node]))
        yield "  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def _element(tag: str, text: object) -> str:
    # pyAgrum would join two plain spaces into one.
    escaped = html.escape(str(text), quote=False).replace("  ", "&#32;&#32;")
    return f"  <{tag}>{escaped}</{tag}>\n"
