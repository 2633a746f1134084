"""Names and labels as JSON values that keep their types."""

import datetime
import uuid
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from bncount.core.errors import DataError, optional_import
from bncount.core.labels import Label, plain
from bncount.core.optional import is_instance

_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
}


def to_json(label: Any) -> Any:
    if type(label) in (str, int, bool) or label is None:
        return label
    for tag, (kind, spell, _) in _AS_TEXT.items():
        if type(label) is kind:
            return {tag: spell(label)}
    if type(label) is tuple:
        return {"tuple": [to_json(plain(part)) for part in label]}
    if type(label) is datetime.timedelta:
        return {"timedelta": [label.days, label.seconds, label.microseconds]}
    if is_instance(label, "pandas", "Timestamp"):
        return {"pandas.Timestamp": [label.isoformat()]}
    if is_instance(label, "pandas", "Timedelta"):
        return {"pandas.Timedelta": [label.isoformat()]}
    if is_instance(label, "pandas", "Period"):
        return {"pandas.Period": [str(label), label.freqstr]}
    if is_instance(label, "pandas", "Interval"):
        ends = [end.item() if hasattr(end, "item") else end for end in (label.left, label.right)]
        return {"pandas.Interval": [*map(to_json, ends), label.closed]}
    raise DataError(
        f"cannot save the label {label!r} of type {type(label).__name__}",
        "use text or numbers as labels, or pickle the object",
    )


def from_json(value: Any) -> Label:
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](content)
    parts: list[Any] = [from_json(part) for part in content]
    if tag == "tuple":
        return tuple(parts)
    if tag == "timedelta":
        return datetime.timedelta(*parts)
    if tag == "pandas.Interval" and getattr(parts[0], "tzinfo", None):
        parts[1] = parts[1].astimezone(parts[0].tzinfo)  # summer time may begin between the ends
    if tag in ("pandas.Timestamp", "pandas.Timedelta", "pandas.Period", "pandas.Interval"):
        return getattr(optional_import("pandas"), tag.removeprefix("pandas."))(*parts)
    raise ValueError(f"unknown type of label {tag!r}")
