"""Reads the parts of an XML file that a format uses. Entities are refused; nothing is fetched."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias
from xml.parsers import expat

from bncount.core.errors import DataError
from bncount.formats.spans import Span, fault

# The lower-case tags to read within an element, and the outline of each. "*" is any other tag.
Outline: TypeAlias = Mapping[str, "Outline"]
TEXT: Outline = {}  # of an element that holds only text
ATTRIBUTES: Outline = {}  # of one whose content is not used

# Positions, colours and the like come to far fewer elements.
_MOST_UNUSED = 250_000
_MORE_FOR_EACH_RECORD = 50
_SECTION_DEPTH, _RECORD_DEPTH = 2, 3  # the root holds sections, and they hold the records


@dataclass(slots=True)
class Element:
    tag: str  # without its namespace prefix
    kind: str  # the tag in lower case
    attributes: dict[str, str]
    line: int
    outline: Outline
    # By their kind, and then by their id and text, which no two may share.
    fields: dict[str, dict[tuple[str | None, str], "Element"]]
    raw_text: str = ""

    def all(self, tag: str) -> list["Element"]:
        return list(self.fields.get(tag.lower(), {}).values())

    def one(self, tag: str) -> "Element":
        found = self.all(tag)
        if len(found) != 1:
            raise fault(self.line, f"<{self.tag}> needs one <{tag}>, but has {len(found)}")
        return found[0]

    @property
    def span(self) -> Span:
        return Span(self.raw_text, self.line)

    @property
    def text(self) -> str:
        return self.raw_text.strip()


class _Records:
    """Builds one record at a time and hands it on, so that a fault stops the reading there."""

    def __init__(
        self, parser: Any, root: str, outline: Outline, take: Callable[[Element], None]
    ) -> None:
        self._parser, self._root, self._take = parser, root, take
        self._open = [Element("", "", {}, 1, {root.lower(): outline}, {})]  # the file itself
        self._unused_depth = 0
        self._unused_left = _MOST_UNUSED
        self.sections: dict[str, Element] = {}
        self._pieces: list[str] = []  # of the open element's text

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, line = tag.rpartition(":")[2], self._parser.CurrentLineNumber
        outer, kind = self._open[-1], tag.lower()
        outline = outer.outline.get(kind, outer.outline.get("*"))
        if outline is not None and not self._unused_depth:
            self._open.append(Element(tag, kind, attributes, line, outline, {}))
            if outline is TEXT:
                self._parser.CharacterDataHandler = self._pieces.append
            return
        if len(self._open) == 1:
            raise fault(
                line,
                f"expected <{self._root}>, but found <{tag}>; the name of a <BIF> file must end in"
                " .xmlbif, and that of a <smile> file in .xdsl",
            )
        if outer.outline is TEXT:
            raise fault(outer.line, f"<{outer.tag}> must hold only text; write '<' as '&lt;'")
        self._unused_depth += 1
        self._unused_left -= 1
        if self._unused_left < 0:
            raise fault(
                line,
                f"over {_MOST_UNUSED:,} elements, such as <{tag[:40]}>, are no part of a network;"
                " remove them",
            )

    def end(self, _: str) -> None:
        if self._unused_depth:
            self._unused_depth -= 1
            return
        element = self._open.pop()
        if element.outline is TEXT:
            self._parser.CharacterDataHandler = None
            element.raw_text = "".join(self._pieces)
            self._pieces.clear()
        if (depth := len(self._open)) > _RECORD_DEPTH:
            record, key = self._open[-1], (element.attributes.get("id"), element.raw_text)
            if record.fields.setdefault(element.kind, {}).setdefault(key, element) is not element:
                repeated = f"<{element.tag}> {(key[0] or element.text)[:40]!r}"
                raise fault(element.line, f"<{record.tag}> holds {repeated} more than once")
        elif depth == _RECORD_DEPTH:
            self._unused_left += _MORE_FOR_EACH_RECORD
            self._take(element)
        elif depth == _SECTION_DEPTH:
            if element.kind in self.sections:
                raise fault(element.line, f"the file has a second <{element.tag}>")
            self.sections[element.kind] = element


def parse(
    content: bytes, root: str, outline: Outline, take: Callable[[Element], None]
) -> dict[str, Element]:
    """Pass each record to `take`: an element two levels below `root`, with its fields.

    Return the sections, which lie between the two, by their tags.
    """
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.specified_attributes = True  # a DTD's defaults could multiply text as entities do
    records = _Records(parser, root, outline, take)

    def refuse_entity(name: str, *_: object) -> None:
        raise fault(
            parser.CurrentLineNumber,
            f"the XML entity {name!r} is refused, since entities can expand without limit or"
            " read other files; write out its text",
        )

    parser.StartElementHandler, parser.EndElementHandler = records.start, records.end
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(content, True)
    except DataError:
        raise
    except expat.ExpatError as error:
        raise fault(
            error.lineno,
            f"the XML is malformed, or not in its declared encoding:"
            f" {expat.ErrorString(error.code)} at column {error.offset + 1}",
        ) from None
    except (LookupError, ValueError) as error:
        raise fault(1, f"cannot read the XML's encoding ({error}); save it as UTF-8") from None
    finally:  # or the parser's cycles would keep the records alive
        parser.StartElementHandler = parser.EndElementHandler = parser.CharacterDataHandler = None
    return records.sections
