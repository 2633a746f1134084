"""Labels that may not mean what they seem to. Declared states and categories are never in doubt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta
from itertools import tee
from typing import Any, NamedTuple

from bncount.core.errors import Remedy, preview, warn_of_data
from bncount.core.labels.escapes import escaped
from bncount.core.labels.intervals import USE_BINS, Intervals, is_number
from bncount.core.labels.spelling import Dialect, Spelling, number_in
from bncount.core.labels.values import Label, Name, text_of

# What Netica, Tetrad, SAS, Stata, MySQL and spreadsheets write where they have no value.
_MARKS = frozenset(
    r"* . \N #DIV/0! #VALUE! #REF! #NUM! #NAME? #NULL! Inf -Inf inf -inf Infinity -Infinity".split()
)
# These are ordinary labels beside other words, but not as the only words among numbers.
_GAP_WORDS = frozenset("- -- na n.a. n/a none null nan missing unknown".split())
# Letter case tells genotypes and alleles apart, but not yes from no, or male from female.
_CASE_MATTERS = re.compile(r"(([a-z])\2)+|[^fmny]")
_WITH_COMMA = re.compile(r"-?\d[\d.]*(,\d+)*(\.\d+)?")
_MOST_WORDS = 2**14  # more labels are identifiers, whose case matters
_MAKE_IT_MISSING = Remedy(
    "make such cells missing (for a file, with scan_csv's na_values=)", "name it in na_values="
)


class Doubt(NamedTuple):
    labels: tuple[Label, ...]
    cause: str  # ends the sentence "column 'x' has [...], which ..."
    remedy: str | Remedy  # other than to declare the states, which settles any doubt


def warn_of(name: Name, doubts: Iterable[Doubt]) -> None:
    """Give one warning for each cause."""
    by_cause: dict[tuple[str, str | Remedy], dict[Label, None]] = defaultdict(dict)
    for labels, cause, remedy in doubts:
        by_cause[cause, remedy] |= dict.fromkeys(labels)
    for (cause, remedy), found in by_cause.items():
        declare = "list the labels in states="
        warn_of_data(f"column {name!r} has {preview(found)}, which {cause}", remedy, declare)


def doubts_of_column(states: Sequence[Any], given: Sequence[Label]) -> Iterator[Doubt]:
    """`given` has each state as the data had it."""
    types = set(map(type, states))
    if types == {int} or types == {bool}:
        return
    texts = states if types == {str} else [state for state in states if type(state) is str]
    yield from doubts_of_texts(texts, len(states))
    if len(states) <= _MOST_WORDS and (given is not states or types != {str}):
        yield from _mixtures(states, given)


def doubts_of_texts(texts: Sequence[str], states: int) -> Iterator[Doubt]:
    """Judge those of a column's `states` that are text."""
    yield from _marks(texts)
    if states > _MOST_WORDS:
        return
    yield from _twins(texts)
    if texts and all(map(_WITH_COMMA.fullmatch, texts)) and "," in "".join(texts):
        yield Doubt(
            tuple(text for text in texts if "," in text),
            "may be numbers with a comma, and are counted as text",
            "read them as numbers and bin them",
        )


def doubt_of_cell(cell: str, dialect: Dialect) -> Doubt | None:
    """Judge a cell of a CSV file by how it was quoted."""
    if cell in dialect.quoted:
        cause = "is taken for a missing cell, though it is in quotes"
        return Doubt((cell,), cause, _MAKE_IT_MISSING)
    if "\\" in cell and '"' in cell[cell.index("\\") :]:
        return Doubt(
            (cell,),
            'seems to come from a quote written as \\", as Spark does',
            "write the file with quotes doubled (Spark's escape='\"')",
        )
    if may_be_rows(cell, dialect):
        return Doubt(
            (cell[:80],),
            "looks like several rows that a stray quote has joined",
            "remove the quote",
        )
    return None


def are_beyond_doubt(cells: Sequence[str], dialect: Dialect) -> bool:
    """Whether no cell has a line break, or anything else that `doubt_of_cell` looks for."""
    text = "".join(cells)
    has_signs = "\n" in text or "\r" in text or ("\\" in text and '"' in text)
    return not has_signs and (not dialect.quoted or dialect.quoted.isdisjoint(cells))


def may_be_rows(cell: str, dialect: Dialect) -> bool:
    """Whether the cell's first line would end a row, and its last line would begin one."""
    if not dialect.delimiter or ("\n" not in cell and "\r" not in cell):
        return False
    first, *_, last = re.split("[\r\n]", cell)
    return (last.count(dialect.delimiter), first.count(dialect.delimiter)) == dialect.neighbours


def doubt_of_unknown(label: Label, states: set[str]) -> Doubt | None:
    """Judge a label that finds no state. `states` is from `folded_texts`."""
    if (text := _folded(text_of(label))) not in states or _CASE_MATTERS.fullmatch(text):
        return None
    return Doubt(
        (label,),
        "is taken for a missing cell, though it differs from a state only in case or spaces",
        "spell it as the state is",
    )


def doubt_of_trimming(cell: str) -> Doubt:
    """For a cell with spaces around it, if other rows have just that label."""
    return Doubt(
        (cell,),
        "loses its outer spaces in a CSV file, and so is counted apart from the same label"
        " in other rows",
        "trim those too",
    )


def doubts_of_guards(earlier: Sequence[Label], new: Sequence[Label]) -> Iterator[Doubt]:
    """An apostrophe stays on a cell unless the states are declared, which an update may not be."""
    guarded = [label for label in new if type(label) is str and label.startswith("'")]
    if guarded and (twins := set(guarded) & {escaped(x) for x in earlier if type(x) is str}):
        yield Doubt(
            tuple(sorted(twins)),
            "may be earlier labels that an apostrophe guards, and are counted apart from those",
            "pass the rows as Parquet",
        )


def folded_texts(states: Sequence[Label]) -> set[str]:
    return {_folded(state) for state in states if type(state) is str}


def _folded(text: str) -> str:
    return text.strip().casefold()


def _marks(texts: Sequence[str]) -> Iterator[Doubt]:
    marks = set(_MARKS.intersection(texts))
    if marks and any(text not in marks and re.fullmatch(r"[^\w\s?-]+", text) for text in texts):
        marks -= {"*", "."}  # other labels are punctuation too, such as **
    words, others = tee(text for text in texts if text not in marks and number_in(text) is None)
    if all(word.casefold() in _GAP_WORDS for word in words):
        gaps = set(others)
        marks |= gaps if len(texts) > len(marks) + len(gaps) else set()  # the rest are numbers
    if marks:
        yield Doubt(
            tuple(sorted(marks)),
            "may stand for a missing cell, and is counted as a label",
            _MAKE_IT_MISSING,
        )


def _twins(texts: Sequence[str]) -> Iterator[Doubt]:
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    if len(set(folded)) == len(texts):
        return
    groups = defaultdict(list)
    for key, text in zip(folded, texts, strict=True):
        groups[key].append(text)
    for key, group in groups.items():
        if len(group) > 1 and (key.isdigit() or not _CASE_MATTERS.fullmatch(key)):
            yield Doubt(
                tuple(group),
                "differ only in case or Unicode form, and are counted apart",
                "spell them alike",
            )


def _mixtures(states: Sequence[Any], given: Sequence[Label]) -> Iterator[Doubt]:
    spellings = defaultdict(list)
    for label in given:
        if type(label) is Spelling and type(label.value) is int:
            spellings[label.value].append(label.text)
    for texts in spellings.values():
        if len(texts) > 1:
            yield Doubt(
                tuple(texts),
                "are the same number, but are counted apart, as other cells are text",
                "spell them alike",
            )
    stamps = {state.tzinfo is None: state for state in states if isinstance(state, datetime)}
    if len(stamps) > 1:
        yield Doubt(
            tuple(stamps.values()),
            "are times with and without a zone, and so can never be the same state",
            "give all a zone or none",
        )
    numbers = tuple(filter(is_number, states))
    if numbers and (times := [state for state in states if isinstance(state, date | timedelta)]):
        yield Doubt(
            (numbers[0], times[0]),
            "are numbers beside times, and can never be the same state",
            "give all the rows one type",
        )
    if numbers and Intervals(states):
        yield Doubt(numbers, "lie in none of its intervals, and are counted as labels", USE_BINS)
