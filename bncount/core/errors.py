"""The error type, and helpers for wording errors."""

import importlib
from collections.abc import Collection
from itertools import islice
from types import ModuleType


class DataError(ValueError):
    """The data does not fit the request."""

    __module__ = "bncount"


def preview(items: Collection[object], most: int = 8) -> str:
    """Spell out the first few items."""
    shown = ", ".join(repr(item) for item in islice(items, most))
    return f"[{shown}, ... ({len(items):,} in all)]" if len(items) > most else f"[{shown}]"


def check_choice(option: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{option}= must be one of {preview(choices)}, not {value!r}")


def optional_import(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this call needs {package}: pip install {package}") from error
