"""Pieces of a model file's text, and errors that give their line."""

import io
import re
from typing import NamedTuple

from bncount.core.errors import DataError

UNDECODED = re.compile("[\0\udc80-\udcff]")
NOT_UTF8 = "the text is not UTF-8; save the file in that encoding"

_MOST_REPEATS = 10_000


class Span(NamedTuple):
    """Some of the file's text, and the line on which it starts."""

    text: str
    line: int


def fault(line: int, message: str) -> DataError:
    return DataError(f"line {line}: {message}")


def decoded(content: bytes) -> str:
    """Bytes that are not UTF-8 do no harm in comments and descriptions, where most are."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "surrogateescape").read()


def unexpected(line: int, what: str, found: str) -> DataError:
    """`found` is the text that stands in the place of `what`, and is empty at the end."""
    if UNDECODED.search(found):
        return fault(line, NOT_UTF8)
    spelled = repr(found[:40]) if found else "the end of the file"
    return fault(line, f"expected {what}, but found {spelled}")


def find_names(pattern: re.Pattern[str], text: str) -> list[str]:
    """Each name or label in a list. One that keeps repeating is cut short, to be refused sooner."""
    if len(text) <= _MOST_REPEATS:
        return pattern.findall(text)
    names, distinct = [], set()
    for found in pattern.finditer(text):
        names.append(found[0])
        distinct.add(names[-1])
        if len(names) - len(distinct) > _MOST_REPEATS:
            break
    return names
