"""Requests for columns by calls that answer each row, and may do without some columns."""

from collections.abc import Callable, Collection, Iterable, Sequence

from bncount.core.errors import DataError, closest, preview
from bncount.core.labels import Name

_HIDE_IT = "rename its column, or name a node that has none in hidden="


class NoColumnsError(DataError):
    """The data has none of the columns."""


class EachRow(list[Name]):
    """Names to read where each row gets an answer, so even a row of empty cells must be kept."""


class AnyOf(EachRow):
    """Names to read, where an absent column stands for a column of missing cells.

    If the data also has columns that are not `known`, one of those may be the absent column under
    another name. So the caller must `check_absent` the names that it needed.
    The column `ignored` is never needed, and those that are `hidden` are not read.
    """

    def __init__(
        self,
        names: Iterable[Name],
        known: Collection[Name],
        ignored: Name,
        hidden: Collection[Name] = (),
        remedy: str = _HIDE_IT,
    ) -> None:
        super().__init__(names)
        self.known, self.ignored, self._hidden, self._remedy = known, ignored, hidden, remedy
        self._checked: Sequence[Name] = ()  # a stream's chunks repeat their columns
        self._strangers: dict[Name, list[Name]] = {}  # that each absent name was met beside

    def among(
        self, present: Sequence[Name], spell: Callable[[Name], Name] = lambda name: name
    ) -> list[Name]:
        """The names that are present. `spell` says how the source would write a name."""
        columns = set(present)
        found = [name for name in self if spell(name) in columns and name not in self._hidden]
        if len(found) < len(self) and present != self._checked:
            if not found:
                raise NoColumnsError(
                    f"the data has none of the columns {preview(self)}; its columns are"
                    f" {preview(present)}"
                )
            known = {"", *map(spell, self.known)}  # row names have an empty heading
            if strangers := [name for name in present if name not in known]:
                absent = set(self).difference(found, self._hidden)
                self._strangers |= dict.fromkeys(absent, strangers)
            self._checked = present
        return found

    def check_absent(self, needed: Iterable[Name]) -> None:
        for name in filter(self._strangers.__contains__, needed):
            strangers = self._strangers[name]
            close = closest(name, strangers)
            raise DataError(
                f"the data has no column {name!r}, but has"
                f" {preview(strangers) if close is None else repr(close)}, which the graph lacks;"
                f" {self._remedy}"
            )


class AllBut(AnyOf):
    """Names to learn from, of which only those that are `optional` may be absent.

    Beside columns that are not `known`, a name must also be `meant` to be absent.
    """

    def __init__(
        self,
        names: Sequence[Name],
        known: Collection[Name],
        optional: Collection[Name],
        meant: Collection[Name],
        remedy: str = _HIDE_IT,
    ) -> None:
        super().__init__(names, known, None, remedy=remedy)
        self.optional, self.meant = optional, meant

    def needing(self, name: Name) -> "AllBut":
        """The same with one more column, which must be there."""
        names, optional = list(dict.fromkeys([*self, name])), set(self.optional) - {name}
        return AllBut(names, [*self.known, name], optional, self.meant, self._remedy)

    def among(
        self, present: Sequence[Name], spell: Callable[[Name], Name] = lambda name: name
    ) -> list[Name]:
        found = super().among(present, spell)
        if len(found) == len(self):
            return found
        absent = sorted(set(self).difference(found), key=self.index)
        if needed := [name for name in absent if name not in self.optional]:
            hint = ". A hidden variable needs its labels in states=" * (self._remedy == _HIDE_IT)
            raise DataError(
                f"the data has no column {needed[0]!r}; its columns are {preview(present)}{hint}",
                absent=needed,
            )
        # Giving only some nodes' states means little for one that has a column of nearly its name.
        self.check_absent(
            name
            for name in absent
            if name not in self.meant or _is_misspelt(name, self._strangers.get(name, []))
        )
        return found


def _is_misspelt(name: Name, strangers: Sequence[Name]) -> bool:
    close = closest(name, strangers)
    return close is not None and _digits(close) == _digits(name)


def _digits(name: Name) -> list[str]:
    return list(filter(str.isdigit, str(name)))
