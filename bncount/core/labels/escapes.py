"""Keeps text as text in a CSV cell, for spreadsheets and for our own reader.

Awkward text gets the apostrophe that spreadsheets use: `=a` is written `'=a`. A tilde closes it if
its end could be lost, or if it could be taken for another label. The reader takes these marks off
only to match a declared state, since other programs' labels may begin with an apostrophe too.
"""

from collections.abc import Container

from bncount.core.labels.spelling import NA_VALUES, number_in

_OPEN, _CLOSE = "'", "~"
_AWKWARD_STARTS = ("=", "+", "-", "@", "\ufeff", 2 * _OPEN)


def escaped(text: str, others: Container[str] = ()) -> str:
    """The cell for `text`, in a column whose labels are `others`."""
    if not _is_awkward(text):
        return text
    needs_close = text[-1:].strip() in ("", _OPEN, _CLOSE) or _OPEN + text in others
    return _OPEN + text + _CLOSE * needs_close


def unescaped(cell: str) -> str:
    """Only what `escaped` could have written is changed, so `'90s` and `'+'` are not."""
    text = cell[1:].removesuffix(_CLOSE)
    is_marked = cell.startswith(_OPEN) and not cell.endswith(_OPEN)
    return text if is_marked and _is_awkward(text) else cell


def _is_awkward(text: str) -> bool:
    """Whether the bare text would be run as a formula, or read as something else."""
    if (number := number_in(text)) is not None:
        return isinstance(number, float) or str(number) != text  # but 1 finds "1"
    return (
        text.startswith(_AWKWARD_STARTS)
        or text != text.strip()
        or text in NA_VALUES
        or unescaped(text) != text
    )
