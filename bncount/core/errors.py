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


class DataError(ValueError):
    """The data does not fit the request."""

    __module__ = "bncount"

    def __init__(self, *args: object, absent: Sequence[Hashable] = ()) -> None:
        super().__init__(*args)
        self.absent = tuple(absent)  # the columns that the data lacks, if that is the cause


class DataWarning(UserWarning):
    """The input is ambiguous. The message names the column, the labels and what settles it."""

    __module__ = "bncount"


def warn_of_data(message: str) -> None:
    """Give a DataWarning that points at the caller's own line. Call it in the caller's thread."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "bncount":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


@contextmanager
def naming(origin: str | None) -> Iterator[None]:
    """Put the file's name in front of a DataError."""
    try:
        yield
    except DataError as error:
        if origin is not None:
            error.args = (f"{origin}: {error}",)
        raise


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
    """`install` is what to give pip, if not the name of the module's package."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        command = f"pip install {install or package}"
        raise ModuleNotFoundError(f"this call needs {package}: {command}") from error
