"""Reads the parts of an XML file that a format uses. Entities are refused; nothing is fetched."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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
_RECORD_DEPTH = 2  # the root holds sections, and they hold the records


@dataclass(slots=True)
class Element:
    tag: str  # without its namespace prefix
    attributes: dict[str, str]
    line: int
    outline: Outline
    raw_text: str = ""
    # Each under its lower-case tag, its id and its text, which no two may share.
    fields: dict[tuple[str, str | None, str], "Element"] = field(default_factory=dict)

    def all(self, tag: str) -> list["Element"]:
        tag = tag.lower()
        return [element for key, element in self.fields.items() if key[0] == tag]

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
        self._parser, self._root, self._outline, self._take = parser, root, outline, take
        self._open: list[Element] = []
        self._unused_depth = 0
        self._unused_left = _MOST_UNUSED
        self.sections: dict[str, Element] = {}
        self._pieces: list[str] = []  # of the open element's text

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, line = tag.rpartition(":")[2], self._parser.CurrentLineNumber
        if not self._open:
            self._open.append(self._top(tag, attributes, line))
            return
        outer = self._open[-1]
        outline = outer.outline.get(tag.lower(), outer.outline.get("*"))
        if outline is not None and not self._unused_depth:
            self._open.append(Element(tag, attributes, line, outline))
            if outline is TEXT:
                self._parser.CharacterDataHandler = self._pieces.append
            return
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

    def _top(self, tag: str, attributes: dict[str, str], line: int) -> Element:
        if tag.lower() != self._root.lower():
            raise fault(
                line,
                f"expected <{self._root}>, but found <{tag}>; the name of a <BIF> file must end in"
                " .xmlbif, and that of a <smile> file in .xdsl",
            )
        return Element(tag, attributes, line, self._outline)

    def end(self, _: str) -> None:
        if self._unused_depth:
            self._unused_depth -= 1
            return
        element = self._open.pop()
        if element.outline is TEXT:
            self._parser.CharacterDataHandler = None
            element.raw_text = "".join(self._pieces)
            self._pieces.clear()
        name, depth = element.tag.lower(), len(self._open)
        if depth > _RECORD_DEPTH:
            record = self._open[-1]
            key = name, element.attributes.get("id"), element.raw_text
            if record.fields.setdefault(key, element) is not element:
                repeated = f"<{element.tag}> {(key[1] or element.text)[:40]!r}"
                raise fault(element.line, f"<{record.tag}> holds {repeated} more than once")
        elif depth == _RECORD_DEPTH:
            self._unused_left += _MORE_FOR_EACH_RECORD
            self._take(element)
        elif depth and self.sections.setdefault(name, element) is not element:
            raise fault(element.line, f"the file has a second <{element.tag}>")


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
