"""Finds the wanted columns among those of a source. Some calls can do without some."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

from bncount.core.errors import DataError, Remedy, closest, preview
from bncount.core.labels import Name

Names: TypeAlias = Sequence[Name] | None  # the columns to read; None for all

_HIDE_IT = "rename its column, or name a node that has none in hidden="
_DECLARE_IT = Remedy(
    "a hidden variable needs its labels in states=", "a hidden variable needs --hidden NODE=N"
)


class NoColumnsError(DataError):
    """The data has none of the columns."""


class AnyOf(list[Name]):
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
        self._strangers: dict[Name, list[Name]] = {}  # the unknown columns beside an absent one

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
                f" {preview(strangers) if close is None else repr(close)}, which the graph lacks",
                self._remedy,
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
        meant: Collection[Name] = (),
        hidden: Collection[Name] = (),
        remedy: str = _HIDE_IT,
    ) -> None:
        super().__init__(names, known, None, hidden, remedy)
        self.optional, self.meant = optional, meant

    def needing(self, name: Name) -> "AllBut":
        """The same with one more column, which must be there."""
        names, optional = list(dict.fromkeys([*self, name])), set(self.optional) - {name}
        return AllBut(names, [*self.known, name], optional, self.meant, self._hidden, self._remedy)

    def among(
        self, present: Sequence[Name], spell: Callable[[Name], Name] = lambda name: name
    ) -> list[Name]:
        found = super().among(present, spell)
        if len(found) == len(self):
            return found
        settled = {*found, *self._hidden}
        absent = [name for name in self if name not in settled]
        if needed := [name for name in absent if name not in self.optional]:
            cause = f"the data has no column {needed[0]!r}; its columns are {preview(present)}"
            raise DataError(cause, *[_DECLARE_IT] * (self._remedy == _HIDE_IT), absent=needed)
        # A name that is meant to be absent is still refused beside a column that nearly has it.
        self.check_absent(
            name
            for name in absent
            if name not in self.meant or _is_misspelt(name, self._strangers.get(name, []))
        )
        return found


def _is_misspelt(name: Name, strangers: Sequence[Name]) -> bool:
    """Names that differ in their digits, as x1 and x2 do, are different variables."""
    close = closest(name, strangers)
    return close is not None and _digits(close) == _digits(name)


def _digits(name: Name) -> list[str]:
    return list(filter(str.isdigit, str(name)))


def find_columns(
    present: Sequence[Name], names: Names, optional: Collection[Name] = ()
) -> dict[Name, int]:
    """Map each wanted name to its position among the columns that are present."""
    positions = dict(zip(present, range(len(present)), strict=True))
    wanted = present if names is None else names
    if isinstance(names, AnyOf):
        wanted = names.among([*present, *optional])
    if optional:
        wanted = [name for name in wanted if name in positions or name not in optional]
    if len(positions) < len(present):
        times = Counter(present)
        for name in wanted:
            if times[name] > 1:
                raise DataError(f"the data has {times[name]} columns named {name!r}", "keep one")
    try:
        return {name: positions[name] for name in wanted}
    except KeyError:
        raise absent_columns_error(present, [n for n in wanted if n not in positions]) from None


def absent_columns_error(present: Sequence[Name], absent: Sequence[Name]) -> DataError:
    close = closest(absent[0], present)
    return DataError(
        f"the data has no column {absent[0]!r}"
        + (f" (nor {preview(absent[1:])})" if absent[1:] else "")
        + f"; its columns are {preview(present)}"
        + ("" if close is None else f". Did you mean {close!r}?"),
        absent=absent,
    )
