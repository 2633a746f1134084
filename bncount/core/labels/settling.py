"""Which of a column's values are the same label, and the type that they then have.

The answer depends only on which values the column has, so it is the same for any split.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from numbers import Number
from typing import Any, cast
from unicodedata import is_normalized, normalize

from bncount.core.labels.interval_text import shows_intervals
from bncount.core.labels.intervals import Intervals, is_number
from bncount.core.labels.matching import BOOLEAN_WORDS, LabelIndex
from bncount.core.labels.spelling import PARSERS, Parser, Spelling, comparable, number_in, parser_of
from bncount.core.labels.values import Label, text_of


def are_ordinary_texts(texts: Sequence[str]) -> bool:
    """Whether each is a state as it stands, and they sort as text."""
    joined = "\n".join(texts)
    return not (shows_intervals(joined) or _may_merge(texts, joined) or _time_parser(texts[0]))


def stand_as_listed(categories: Sequence[Any]) -> bool:
    """Categories are states as they are, unless two texts among them are the same label."""
    try:
        text = "\n".join(categories)
    except TypeError:  # not all are text
        return Spelling not in map(type, categories)
    return not _may_merge(categories, text) or len(set(settle(categories))) == len(categories)


def _may_merge(texts: Sequence[str], joined: str) -> bool:
    is_boolean = texts[0] in BOOLEAN_WORDS and _are_booleans(texts)
    return is_boolean or not (joined.isascii() or is_normalized("NFC", joined))


def settle(labels: Sequence[Label]) -> Sequence[Label]:
    """Return the state of each label. Several may get the same, as 1 and "1" do."""
    types = set(map(type, labels))
    if types == {int} or (types == {str} and are_ordinary_texts(cast(Sequence[str], labels))):
        return labels
    if types == {Spelling}:
        return [cast(Spelling, label).value for label in labels]
    labels = _binned(labels)
    texts = [label for label in labels if type(label) is str]
    values = [_value(label) for label in labels if type(label) is not str]
    parsed = _parsed(texts, values)
    if parsed is None:
        return _as_text(labels)
    final = [parsed[label] if type(label) is str else _value(label) for label in labels]
    if any(isinstance(label, datetime) for label in final):
        return [comparable(label) if type(label) is date else label for label in final]
    return final


def as_given(state: Label, labels: Sequence[Label]) -> Label:
    """One label that stands for all the `labels` that became `state`, in a later `settle`.

    It keeps their spelling, since more rows may yet turn a column of numbers into text, and fewer
    may turn it back.
    """
    if len(labels) == 1 and type(only := labels[0]) is Spelling and only.value is state:
        return state if only.text == text_of(state) else only
    spellings = [label for label in labels if type(label) is Spelling]
    if type(state) is str:
        if any(type(label) is str for label in labels):
            return state
        return spellings[0] if spellings else labels[0]
    texts = [label.text for label in spellings if not is_number(label.value) or is_number(state)]
    text = min([*texts, *(label for label in labels if type(label) is str)], default=None)
    return state if text in (None, text_of(state)) else Spelling(str(text), state)


def _value(label: Label) -> Label:
    return label.value if type(label) is Spelling else label


def _binned(labels: Sequence[Label]) -> Sequence[Label]:
    """Beside intervals, a number stands for the one that it lies in."""
    values = list(map(_value, labels))
    numbers = [place for place, value in enumerate(values) if is_number(value)]
    if len(numbers) in (0, len(labels)):
        return labels
    distinct = list(dict.fromkeys(values))
    if not (intervals := Intervals(distinct)):
        return labels
    binned = list(labels)
    for place in numbers:
        if (found := intervals.find(values[place])) >= 0:
            binned[place] = distinct[found]
    return binned


def _parsed(texts: list[str], values: list[Label]) -> dict[str, Label] | None:
    """Read the texts as values, if all are of the kind that the column's other labels have.

    A CSV file has no dates, times, durations or intervals, so it gives those as text. It does have
    numbers, so text that looks like one is meant as text.
    """
    if not texts:
        return {}
    parse, *others = {parser_of(value) for value in values} or [None]
    if others or parse in (None, number_in):
        return None
    parsed = {text: parse(text) for text in texts}
    return None if None in parsed.values() else parsed


def _as_text(labels: Sequence[Label]) -> list[Label]:
    """A value becomes the text that spells it, as if the whole column were in a CSV file."""
    labels = [label.text if type(label) is Spelling else label for label in labels]
    texts = sorted({label for label in labels if type(label) is str})
    cases = [
        case for case in (str, str.upper, str.lower) if {case("True"), case("False")} & {*texts}
    ]
    boolean_case = cases[0] if cases else str
    if _are_booleans(labels):
        return [boolean_case(str(label).title()) for label in labels]

    # A letter with an accent may be one character or two. Only a mixture of them is changed.
    composed = {text: normalize("NFC", text) for text in texts}
    forms = Counter(composed.values())
    one_form = {text: form for text, form in composed.items() if forms[form] > 1}
    one_form |= _one_text_for_each_time(texts)
    index = LabelIndex(texts)

    def spelled(label: Label) -> Label:
        if type(label) is not str:
            if (position := index.positions([label])[0]) >= 0:
                return spelled(texts[position])
            if isinstance(label, bool):
                return boolean_case(str(label))
            is_simple = isinstance(label, Number | date | time | timedelta | bytes)
            return text_of(label) if is_simple else label
        return one_form.get(label, label)

    return list(map(spelled, labels))


def _time_parser(text: str) -> Parser | None:
    return next(
        (PARSERS[kind] for kind in (date, timedelta) if PARSERS[kind](text) is not None), None
    )


def _one_text_for_each_time(texts: list[str]) -> dict[str, str]:
    """pandas leaves out the time of day, or a fraction of a second, if no row of a file has one."""
    parse = _time_parser(texts[0]) if texts else None
    values = [comparable(parse(text)) for text in texts] if parse else [None]
    if None in values:
        return {}
    longest = dict(sorted(zip(values, texts, strict=True), key=lambda pair: len(pair[1])))
    return {text: longest[value] for text, value in zip(texts, values, strict=True)}


def _are_booleans(labels: Sequence[Label]) -> bool:
    return all(type(label) is bool or label in BOOLEAN_WORDS for label in labels)
