"""A variable's states, with what it takes to join them to those of other rows, or part them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate, chain, count, islice
from operator import itemgetter, lt
from typing import Any, NamedTuple

import numpy as np

from bncount.core.labels.doubts import Doubt, doubts_of_texts
from bncount.core.labels.settling import are_ordinary_texts, as_given, settle
from bncount.core.labels.values import Label, sort_labels

Positions = np.ndarray | None  # where each old state goes; None if nothing moves

_FEW_LABELS = 16


class Vocabulary(NamedTuple):
    states: tuple[Label, ...]
    # Each state as the data had it, such as the number 2 for the state "2".
    given: tuple[Label, ...]
    # For each state, or for all alike: how many rows keep it a state even if its count is 0. Such
    # rows came with categories or a `states=` that list it, or have it beside a missing parent.
    listed: Any
    is_declared: bool  # by `states=`, so that an update admits no others

    @classmethod
    def of(
        cls, states: Sequence[Label], listed: Any = 0, is_declared: bool = False
    ) -> "Vocabulary":
        labels = tuple(states)
        return cls(labels, labels, listed, is_declared)

    def is_listed(self) -> bool:
        """Whether all the states stay, with counts or without."""
        every = self.listed.all() if isinstance(self.listed, np.ndarray) else self.listed
        return self.is_declared or bool(every)


def is_chosen(order: Sequence[Label]) -> bool:
    """Whether someone put the labels in this order, rather than `sorted`."""
    return tuple(order) != sort_labels(order)


class Sorted(NamedTuple):
    vocabulary: Vocabulary
    positions: Positions
    doubts: tuple[Doubt, ...]


def simply_sorted(labels: tuple[Any, ...]) -> Sorted | None:
    """A quick `settled` for the usual column, of only integers or only ordinary text."""
    types = set(map(type, labels))
    if types != {str} and types != {int}:
        return None
    return (_sorted_before if len(labels) <= _FEW_LABELS else _sorted)(labels)


def _sorted(labels: tuple[Any, ...]) -> Sorted | None:
    is_text = type(labels[0]) is str
    if is_text and not are_ordinary_texts(labels):
        return None
    states, positions = labels, None
    if not all(map(lt, labels, islice(labels, 1, None))):
        order = sorted(range(len(labels)), key=labels.__getitem__)
        states, positions = itemgetter(*order)(labels), np.empty(len(labels), np.intp)
        positions[order] = np.arange(len(labels))
        positions.flags.writeable = False
    doubts = tuple(doubts_of_texts(states, len(states))) if is_text else ()
    return Sorted(Vocabulary(states, states, 0, False), positions, doubts)


_sorted_before = lru_cache(256)(_sorted)  # the columns of a wide table tend to share their labels


def settled(
    labels: Sequence[Label], listed: Any, lead: Sequence[int], kept: Collection[int] | None = None
) -> tuple[Vocabulary, np.ndarray]:
    """Return the states that `labels` stand for, and the position of each label's state.

    The labels at `lead` come first, in that order, and the rest are sorted. Any that are not
    `kept` are left out, as if they had never been there, and get the position -1.
    """
    places = range(len(labels)) if kept is None else sorted(kept)
    labels_kept = labels if kept is None else [labels[place] for place in places]
    final = settle(labels_kept)
    state_at = dict(zip(places, final, strict=True)) if lead else {}
    head = dict.fromkeys(state_at[place] for place in lead)
    states = (
        *head,
        *sort_labels([state for state in final if state not in head] if head else final),
    )

    positions = np.full(len(labels), -1)
    found = list(map(dict(zip(states, count())).__getitem__, final))
    positions[slice(None) if kept is None else places] = found
    given = states
    if final is not labels_kept:
        sources = defaultdict(list)
        for state, label in zip(final, labels_kept, strict=True):
            sources[state].append(label)
        given = tuple(as_given(state, sources[state]) for state in states)
    rows = _moved_rows(listed, positions, len(states))
    return Vocabulary(states, given, rows, False), positions


def joined(parts: Sequence[Vocabulary]) -> tuple[Vocabulary, list[Positions]]:
    """Return the states of all the parts' rows together, and where each part's go, if any move."""
    states, given, listed, is_declared = parts[0]
    for part in parts[1:]:
        if part.given != given or part.states != states:
            return _joined_by_label(parts)
        listed, is_declared = listed + part.listed, is_declared and part.is_declared
    return Vocabulary(states, given, listed, is_declared), []


def _joined_by_label(parts: Sequence[Vocabulary]) -> tuple[Vocabulary, list[Positions]]:
    starts = [0, *accumulate(len(part.states) for part in parts)]
    labels = list(chain.from_iterable(part.given for part in parts))
    listed = np.concatenate([np.broadcast_to(part.listed, len(part.states)) for part in parts])
    # The longest order that someone chose goes first.
    chosen = [i for i, part in enumerate(parts) if is_chosen(part.states)]
    best = max(chosen or range(len(parts)), key=lambda i: len(parts[i].states))
    whole, index = parts[best], dict(zip(parts[best].given, count()))
    if whole.is_listed() and all(map(index.__contains__, labels)):  # a list stays as it is
        positions = np.array(list(map(index.__getitem__, labels)))
        total = whole._replace(listed=_moved_rows(listed, positions, len(whole.states)))
    else:
        total, positions = settled(
            labels, listed, range(*starts[best : best + 2]) if chosen else ()
        )
    moves = [_unless_still(own, total) for own in np.split(positions, starts[1:-1])]
    return total._replace(is_declared=all(part.is_declared for part in parts)), moves


def remaining(
    whole: Vocabulary, taken: np.ndarray, is_emptied: np.ndarray
) -> tuple[Vocabulary, Positions]:
    """Return the states that are left once some rows are taken away, and where the old ones go.

    For each state, `taken` is how many of those rows listed it.
    """
    listed = rows_left(whole.listed, taken)
    kept = np.flatnonzero(~is_emptied | (listed > 0)).tolist()
    if whole.is_declared or len(kept) in (0, len(listed)):  # a table needs at least one state
        return whole._replace(listed=_compact(listed)), None
    lead = kept if is_chosen(whole.states) else ()
    return settled(whole.given, listed, lead, kept)


def rows_left(listed: Any, taken: Any) -> Any:
    """Scaled counts have fractions of rows, which rounding keeps from cancelling exactly."""
    left = listed - taken
    return left * (left > 1e-12 * listed)


def _moved_rows(listed: Any, positions: np.ndarray, size: int) -> Any:
    if not np.any(listed):
        return 0
    rows = np.zeros(size + 1, np.result_type(listed))  # the extra slot takes the position -1
    np.add.at(rows, positions, listed)
    return _compact(rows[:-1])


def _compact(listed: np.ndarray) -> Any:
    return listed[0].item() if (listed == listed[0]).all() else listed


def _unless_still(positions: np.ndarray, total: Vocabulary) -> Positions:
    is_still = (
        len(positions) == len(total.states) and (positions == np.arange(len(positions))).all()
    )
    return None if is_still else positions
