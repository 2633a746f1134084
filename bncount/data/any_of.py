"""Requests for columns by calls that answer each row, and may do without some columns."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from bncount.core.errors import DataError, preview
from bncount.core.labels import Name

_SHORTEST_WITH_TYPO = 5  # shorter names, such as rain and pain, are often alike by chance


class NoColumnsError(DataError):
    """The data has none of the columns."""


class EachRow(list[Name]):
    """Names to read where each row gets an answer, so even a row of empty cells must be kept."""


class AnyOf(EachRow):
    """Names to read, where an absent column stands for a column of missing cells.

    `known` holds all of the model's nodes, so that none is taken for a misspelling of another.
    The column `ignored` is never needed.
    """

    def __init__(self, names: Iterable[Name], known: Collection[Name], ignored: Name) -> None:
        super().__init__(names)
        self.known, self.ignored = known, ignored
        self._checked: Sequence[Name] = ()  # a stream's chunks repeat their columns

    def among(
        self, present: Sequence[Name], spell: Callable[[Name], Name] = lambda name: name
    ) -> list[Name]:
        """The names that are present. `spell` says how the source would write a name."""
        columns = set(present)
        found = [name for name in self if spell(name) in columns]
        if len(found) < len(self) and present != self._checked:
            absent = [name for name in self if spell(name) not in columns]
            known = set(map(spell, self.known))
            _refuse_misspellings(absent, [name for name in present if name not in known])
            if not found:
                raise NoColumnsError(
                    f"the data has none of the columns {preview(self)}; its columns are"
                    f" {preview(present)}"
                )
            self._checked = present
        return found


class AllBut(AnyOf):
    """Names to learn from, of which only those that are `optional` may be absent.

    Beside columns that are not `known`, one of which may be its misspelling, it takes a name that
    is also `meant` to be absent.
    """

    def __init__(
        self,
        names: Sequence[Name],
        known: Collection[Name],
        optional: Collection[Name],
        meant: Collection[Name],
    ) -> None:
        super().__init__(names, known, None)
        self.optional, self.meant = optional, meant

    def among(
        self, present: Sequence[Name], spell: Callable[[Name], Name] = lambda name: name
    ) -> list[Name]:
        found = super().among(present, spell)
        if absent := set(self).difference(found, self.optional):
            raise DataError(
                f"the data has no column {min(absent, key=self.index)!r}; its columns are"
                f" {preview(present)}. A hidden variable needs its labels in states="
            )
        if absent := set(self).difference(found, self.meant):
            known = set(map(spell, self.known))
            if strangers := [name for name in present if name not in known]:
                raise DataError(
                    f"the data has no column {min(absent, key=self.index)!r}, but has"
                    f" {preview(strangers)}, which the graph lacks; rename its column, or name a"
                    " hidden variable in hidden="
                )
        return found


def _refuse_misspellings(absent: Sequence[Name], strangers: Sequence[Name]) -> None:
    by_form = {form: column for column in strangers for form in _forms(column)}
    for name in absent if by_form else ():
        for form in _forms(name):
            if form in by_form:
                raise DataError(
                    f"the data has no column {name!r}, but has {by_form[form]!r}; rename that"
                    " column, or leave it out of the data if it is another variable"
                )


def _forms(name: Name) -> list[str]:
    """Names share a form if they differ in case, type, spacing, or a letter after the first."""
    text = re.sub(r"[\s_.-]+", "", str(name).casefold())
    if len(text) < _SHORTEST_WITH_TYPO:
        return [text]
    return [
        text,
        *(text[:i] + text[i + 1 :] for i, sign in enumerate(text) if i and sign.isalpha()),
    ]
