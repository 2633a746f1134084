"""Steps through the text of a format with comments: BIF, DSC, NET or UAI."""

import io
import re

from bncount.core.errors import DataError
from bncount.formats.spans import NOT_UTF8, fault, find_names, unexpected

STRING = r'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"'

_C_COMMENT = r"//.*|/\*[\s\S]*?\*/"
_C_PLAIN = r'[^"/]++|/(?![/*])'
_WORD = re.compile(rf'{STRING}|[^\s,"]+')
_ESCAPE = re.compile(r'\\(["\\])')
_SPACE = re.compile(r"\s*")


def up_to(stops: str) -> str:
    """A pattern for all the text before the first of `stops` that is outside quotes."""
    return rf'[^"{stops}]*+(?:{STRING}[^"{stops}]*+)*+'


def statement(pattern: str) -> re.Pattern[str]:
    """Compile a pattern in which a space stands for any white space, which may also follow it."""
    return re.compile(f"(?:{pattern}) ".replace(" ", r"\s*+"))


def words(text: str) -> list[str]:
    """Split at commas and white space, except within quotes, which are removed."""
    found = [word[1:-1] if word[0] == '"' else word for word in find_names(_WORD, text)]
    return [_ESCAPE.sub(r"\1", word) for word in found] if "\\" in text else found


class Scanner:
    def __init__(self, text: str, comment: str = _C_COMMENT, plain: str = _C_PLAIN) -> None:
        """`plain` is a pattern for text in which neither a comment nor a string starts."""
        if "\0" in text[:4]:
            raise fault(1, NOT_UTF8)
        # Whole runs are matched at once, since each match costs a call.
        runs = rf"((?:{plain}|{STRING})*+)((?:(?:{comment})\s*+)*+)"
        self._text = _without_comments(text, re.compile(runs))
        self._position = 0
        self.line = 1  # on which the next statement starts
        self.take(_SPACE)

    @property
    def done(self) -> bool:
        return self._position == len(self._text)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._text, self._position)
        if found:
            self.line += self._text.count("\n", self._position, found.end())
            self._position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.unexpected(what)

    def unexpected(self, what: str) -> DataError:
        ahead = self._text[self._position : self._position + 40].partition("\n")[0]
        if ahead.startswith("<"):
            return fault(self.line, "this is XML; end the file's name in .xmlbif or .xdsl")
        return unexpected(self.line, what, ahead)


def _without_comments(text: str, runs: re.Pattern[str]) -> str:
    """Each match of `runs` is some text to keep, and the comments after it. Lines stay in place."""
    kept, position = io.StringIO(), 0
    for found in runs.finditer(text):
        start, position = found.span(2)
        if not found[0] and position < len(text):
            opening = '"' if text[position] == '"' else "/*"
            raise fault(text.count("\n", 0, position) + 1, f"this {opening} is never closed")
        kept.write(found[1])
        if position > start:
            kept.write(" " + "\n" * text.count("\n", start, position))
    return kept.getvalue()
