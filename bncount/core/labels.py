"""What counts as a label, how labels are ordered, and when two of them match."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from bncount.core.errors import DataError

Name: TypeAlias = Hashable
Label: TypeAlias = Hashable
States: TypeAlias = Mapping[Any, tuple[Label, ...]]
StatesLike: TypeAlias = Mapping[Any, int | Iterable[Label]]

_PLAIN_TYPES = frozenset({str, int, bool})
_BOOLEANS = {text: (text, text.upper(), text.lower()) for text in ("True", "False")}
_BOOLEAN_WORDS = {word: words for words in _BOOLEANS.values() for word in words}


class OpenStates(tuple[Label, ...]):
    """States from an earlier fit. Unlike declared ones, they admit new labels."""


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into a Python one, and a whole float into an integer."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        # At nanoseconds `item` gives a bare integer.
        micro = value.astype(f"{value.dtype.kind}8[us]")
        return (micro if isinstance(value.item(), int) and micro == value else value).item()
    if isinstance(value, np.float32 | np.float16) and not value.is_integer():
        return float(str(value))  # float32(0.1) must find the state 0.1
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_missing(value: Any) -> bool:
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    return bool(value != value)


def are_plain(labels: Iterable[Any]) -> bool:
    """Whether no label needs `plain` or can be missing; much faster than asking each."""
    return isinstance(labels, range) or _PLAIN_TYPES.issuperset(map(type, labels))


def declared_labels(name: Name, spec: Any) -> Sequence[Label]:
    """Check one entry of `states=`. A size stays a `range`, so a huge one costs nothing yet."""
    if isinstance(spec, int | np.integer) and not isinstance(spec, bool):
        spec = range(spec)
    if isinstance(spec, str | bytes | Set) or not np.iterable(spec):
        raise TypeError(f"the states of {name!r} must be a list of labels or a size, not {spec!r}")
    labels: Any = spec
    if not isinstance(labels, range | OpenStates):
        labels = tuple(labels.tolist() if hasattr(labels, "devices") else labels)  # JAX arrays
        if not are_plain(labels):
            labels = tuple(map(plain, labels))
            if any(map(is_missing, labels)):
                raise DataError(f"the states of {name!r} hold a missing value, which is no label")
        if len(set(labels)) < len(labels):
            [(repeated, _)] = Counter(labels).most_common(1)
            raise DataError(f"the states of {name!r} hold {repeated!r} more than once")
    if not labels:
        raise DataError(f"{name!r} needs at least one state")
    return labels


def declared_states(states: StatesLike | None) -> dict[Name, Sequence[Label]]:
    if states is not None and not isinstance(states, Mapping):
        raise TypeError(f"states= must map names to labels, not be a {type(states).__name__}")
    return {plain(name): declared_labels(name, spec) for name, spec in (states or {}).items()}


def sort_labels(labels: Iterable[Any]) -> tuple[Label, ...]:
    distinct = dict.fromkeys(labels)
    try:
        return tuple(sorted(distinct))
    except TypeError:
        return tuple(sorted(distinct, key=lambda label: (type(label).__name__, repr(label))))


def text_of(label: Label) -> str:
    """The label as a CSV file would hold it."""
    return str(label).removesuffix(" 00:00:00") if isinstance(label, datetime) else str(label)


def _spellings(label: Label) -> tuple[str, ...]:
    """Programs write a boolean as True, TRUE or true."""
    text = text_of(label)
    return _BOOLEAN_WORDS.get(text, (text,))


def are_settled(labels: Sequence[Label]) -> bool:
    """Whether they are all integers or all text, and `unmix` would change none."""
    types = set(map(type, labels))
    return types == {int} or (types == {str} and not _are_booleans(labels))


def _are_booleans(labels: Sequence[Label]) -> bool:
    return all(type(label) is bool or label in _BOOLEAN_WORDS for label in labels)


def unmix(labels: Sequence[Label]) -> Sequence[Label]:
    """Where a column's labels differ in type, make those equal that are the same value.

    Beside text, other labels become text, as they would in a CSV file. A column of only
    booleans gets one way to spell them.
    """
    types = set(map(type, labels))
    if len(types) == 1 and (str not in types or are_settled(labels)):
        return labels
    if str not in types:
        if not any(issubclass(kind, datetime) for kind in types):
            return labels
        return [datetime.combine(x, time()) if type(x) is date else x for x in labels]
    texts = {label for label in labels if type(label) is str}
    cases = [case for case in (str.upper, str.lower) if texts & {case("True"), case("False")}]
    case = str if texts & {"True", "False"} or not cases else cases[0]

    only_booleans = _are_booleans(labels)

    def spell(label: Label) -> Label:
        if isinstance(label, bool) or only_booleans:
            return case(str(label).title())
        text = text_of(label)
        return text if isinstance(label, Number | date) or text in texts else label

    return list(map(spell, labels))


def union(first: tuple[Label, ...], second: tuple[Label, ...]) -> tuple[Label, ...]:
    """Join two lists of states. An order that someone chose goes first, and the rest is sorted."""
    if first == second or not second:
        return first
    chosen = [states for states in (first, second) if states != sort_labels(states)]
    for whole in chosen or (first, second):
        if LabelIndex(whole).holds(second if whole is first else first):
            return whole
    lead = max(chosen, key=len, default=())
    labels = unmix(lead + first + second)
    head = dict.fromkeys(labels[: len(lead)])
    return (*head, *sort_labels(label for label in labels if label not in head))


class LabelIndex:
    """Finds a label among states: by equality, or else by its text."""

    def __init__(self, states: Sequence[Label]) -> None:
        self._states = states

    @cached_property
    def _by_value(self) -> dict[Label, int]:
        return dict(zip(self._states, range(len(self._states)), strict=True))

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: i for i, state in enumerate(self._states) for text in _spellings(state)}

    def find(self, label: Label) -> int:
        """Return the label's position, or -1."""
        label = plain(label)
        if label in self._by_value:
            return self._by_value[label]
        return next((self._by_text[s] for s in _spellings(label) if s in self._by_text), -1)

    def positions(self, labels: Sequence[Label]) -> np.ndarray:
        found = list(map(self._by_value.get, labels))
        if None in found:
            found = [self.find(label) for label in labels]
        return np.array(found, np.intp)

    def holds(self, labels: Sequence[Label]) -> bool:
        """Whether each label has a state of its own."""
        found = self.positions(labels)
        return bool((found >= 0).all()) and len(np.unique(found)) == len(labels)
