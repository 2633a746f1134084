"""The error and warning types, and helpers for wording them."""

import importlib
import math
import operator
import sys
import warnings
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from numbers import Real
from types import ModuleType
from typing import NamedTuple, Self


class Remedy(NamedTuple):
    """A way to mend the input, worded for Python and, where that differs, for the command."""

    text: str
    # None if turning the keywords of `text` into flags will do, and "" if the command has no way.
    at_shell: str | None = None


class _Explained(Exception):
    """Its message is the `cause`, and then the `remedies`, of which any one will do."""

    def __init__(
        self, cause: str = "", *remedies: str | Remedy, absent: Sequence[Hashable] = ()
    ) -> None:
        self.absent = tuple(absent)  # the columns that the data lacks, if that is the cause
        self.reworded(cause, *remedies)

    def reworded(self, cause: str, *remedies: str | Remedy) -> Self:
        self.cause = cause
        self.remedies = tuple(Remedy(each) if isinstance(each, str) else each for each in remedies)
        self.args = (message(cause, [remedy.text for remedy in self.remedies]),)
        return self


def message(cause: str, remedies: Sequence[str]) -> str:
    return f"{cause}; {', or '.join(remedies)}" if remedies else cause


class DataError(_Explained, ValueError):
    r"""The data does not fit the request. A ValueError, whose message says how to mend it.

    Attributes:
        cause: What is wrong, with the column or node and the value or size.
        remedies: Ways to mend it, of which any one will do. Each has a `text`.
        absent: The columns that the data lacks, if that is the cause.

    Example:
        >>> import bncount as bn
        >>> try:
        ...     bn.fit("[rain]", {"rain": ["no", None]})
        ... except bn.DataError as error:
        ...     print(error.cause, error.remedies[0].text, sep="\n")
        column 'rain' has a missing cell (None)
        pass missing='drop' to skip such rows
    """

    __module__ = "bncount"


class DataWarning(_Explained, UserWarning):
    """The input is ambiguous. The message names the column, the labels and what settles it.

    Attributes:
        cause: What is in doubt.
        remedies: Ways to settle it, of which any one will do. Each has a `text`.

    Example:
        >>> import bncount as bn
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=bn.DataWarning):
        ...     bn.fit("[grade]", {"grade": ["good", "GOOD", "poor"]})
        Traceback (most recent call last):
        bncount.DataWarning: column 'grade' ...
    """

    __module__ = "bncount"


class NoRowsError(DataError):
    """Nothing was counted."""


class MissingCellError(DataError):
    """The pass adds the remedies, since it knows which values of `missing=` the call takes."""


def missing_cell_error(
    name: Hashable, spelling: str = "null", *remedies: str | Remedy
) -> DataError:
    return MissingCellError(f"column {name!r} has a missing cell ({spelling})", *remedies)


def warn_of_data(cause: str, *remedies: str | Remedy) -> None:
    """Give a DataWarning that points at the caller's own line. Call it in the caller's thread."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "bncount":
        frame, level = frame.f_back, level + 1
    warnings.warn(DataWarning(cause, *remedies), stacklevel=level)


@contextmanager
def naming(origin: str | None) -> Iterator[None]:
    """Put the file's name in front of a DataError."""
    try:
        yield
    except DataError as error:
        if origin is not None:
            error.reworded(f"{origin}: {error.cause}", *error.remedies)
        raise


def check_finite(total: float) -> None:
    if not math.isfinite(total):
        raise DataError("the weights sum to more than float64 can hold", "scale them down")


def preview(items: Collection[object], most: int = 8) -> str:
    """Spell out the first few items."""
    most = len(items) if len(items) <= most + 2 else most  # they take no more room than the note
    shown = ", ".join(repr(item) for item in islice(items, most))
    return f"[{shown}, ... ({len(items):,} in all)]" if len(items) > most else f"[{shown}]"


def closest(name: Hashable, present: Sequence[Hashable]) -> Hashable | None:
    """The column that `name` may be a misspelling of."""
    by_text = {str(column).casefold(): column for column in present}
    close = get_close_matches(str(name).casefold(), by_text, 1, cutoff=0.75)
    return by_text[close[0]] if close else None


def check_choice(option: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{option}= must be one of {preview(choices)}, not {value!r}")


def check_stopping(max_iter: int, tol: float) -> None:
    if operator.index(max_iter) < 1:
        raise ValueError(f"max_iter= must be 1 or more, not {max_iter}")
    if not isinstance(tol, Real) or not 0 <= tol < math.inf:
        raise ValueError(f"tol= must be a finite number of 0 or more, not {tol!r}")


def optional_import(module: str, install: str | None = None) -> ModuleType:
    """Import a module, or say how to install it. `install` overrides the name to give pip."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        command = f"pip install {install or package}"
        raise ModuleNotFoundError(f"this needs {package}: {command}") from error
