"""A table whose rows each name their parents' setting, as in BIF and DSC."""

import math
import re
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from bncount.core.errors import preview
from bncount.formats.draft import Draft
from bncount.formats.numbers import numbers, probability_rows, word_count
from bncount.formats.scanner import words
from bncount.formats.spans import Span, fault, find_names

_BETWEEN_COMMAS = re.compile(r"[^,\s](?:[^,]*[^,\s])?")
_BETWEEN_SPACES = re.compile(r"\S+")


@dataclass
class Block:
    """A probability block. It is understood later, since nodes may be declared after it."""

    line: int
    head: list[str]  # the names of the family, as far as they are understood
    rows: dict[str, Span] = field(default_factory=dict)  # by the text of the parents' labels
    whole: dict[str, Span] = field(default_factory=dict)  # "table" or "default"

    def add_row(self, setting: str, span: Span) -> None:
        if (first := self.rows.setdefault(setting, span)) is not span:
            raise fault(
                span.line, f"the row ({setting[:80]}) was already given on line {first.line}"
            )

    def add_whole(self, kind: str, span: Span) -> None:
        if self.whole.setdefault(kind, span) is not span:
            raise fault(span.line, f"this block has a second {kind!r}")


def items(text: str, known: Container[str] = ()) -> list[str]:
    """Commas or else spaces divide a list, since pgmpy writes labels with spaces unquoted."""
    if '"' in text:
        return words(text)
    if "," in text:
        if len(text) < 1000:  # the usual case, done faster
            return [item for item in map(str.strip, text.split(",")) if item]
        return find_names(_BETWEEN_COMMAS, text)
    return [text.strip()] if text.strip() in known else find_names(_BETWEEN_SPACES, text)


def add_rows(draft: Draft, node: str, block: Block, by_position: bool = False) -> None:
    """With `by_position`, a setting has the numbers of the states, from 0, and not their labels."""
    *sizes, width = draft.shapes[node]
    default = block.whole.get("default")
    spans = [*block.rows.values(), default] if default else [*block.rows.values()]
    for text, line in spans:
        if len(text.split(maxsplit=width)) != width:
            length = word_count(text)
            raise fault(line, f"{node!r} has {width:,} states, but the row has {length:,} numbers")
    lines = _row_lines(draft, node, block, by_position)
    if not default and len(lines) < math.prod(sizes):
        absent = next(row for row in count() if row not in lines)
        raise fault(block.line, f"{draft.row_name(node, absent)} is missing")
    given = probability_rows(numbers(spans), spans, width)
    rows = np.empty((math.prod(sizes), width))
    rows[:] = given[-1]  # the default, if there is one
    rows[list(lines)] = given[: len(lines)]
    draft.add_table(node, rows, spans[-1].line, row_lines=lines)


def _row_lines(draft: Draft, node: str, block: Block, by_position: bool) -> dict[int, int]:
    """Map each row's place in the table to its line, in the order of the file."""
    parents = draft.parents[node]
    codes = [
        dict(zip(map(str, range(len(labels))) if by_position else labels, count()))
        for labels in map(draft.states.__getitem__, parents)
    ]
    known = codes[0] if len(codes) == 1 else ()
    lines: dict[int, int] = {}
    for setting, (_, line) in block.rows.items():
        labels, row = items(setting, known), 0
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
