"""Warns when `missing="drop"` leaves few of the rows."""

from collections.abc import Mapping

from bncount.core.errors import warn_of_data
from bncount.core.labels import Name

_MOST_NAMED = 3


def warn_if_few_kept(kept: float, read: float, gaps: Mapping[Name, float], remedy: str) -> None:
    """Warn if under half of the rows were kept. `remedy` says how to leave a column out.

    `gaps` has each column's missing cells. With weights, all the numbers are sums of weights.
    """
    if 2 * kept >= read:
        return
    worst = sorted(filter(gaps.get, gaps), key=lambda name: -gaps[name])[:_MOST_NAMED]
    listed = ", ".join(f"{name!r} ({_spelled(gaps[name])})" for name in worst)
    warn_of_data(
        f"missing='drop' keeps only {_spelled(kept)} of {_spelled(read)} rows. The most gaps are"
        f" in {listed}; {remedy}, or fill the gaps in, or pass only the complete rows"
    )


def _spelled(rows: float) -> str:
    return f"{rows:,.0f}" if rows >= 100 else f"{rows:.3g}"
