"""Where the edges go, given a tally of a column's numbers."""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from bncount.core.labels.intervals import EXACT_INTEGERS, as_number
from bncount.passes.sketches import Tally

Edge: TypeAlias = int | float

_TIE = 1e-12  # costs that differ by less, for their size, differ only by rounding


def quantile_edges(tally: Tally, bins: int, row_weight: float) -> list[Edge]:
    """NumPy's linear quantiles, with at most one between two neighbouring values.

    So no bin is empty. A value counts as many rows as `row_weight` goes into its weight.
    """
    values, totals = tally
    whole = totals[-1].item()
    ranks = np.arange(1, bins) * (whole - row_weight) / bins
    places = totals.searchsorted(ranks.astype(totals.dtype), "right").clip(max=len(values) - 1)
    shares: dict[int, Fraction] = {}  # how far each edge is from a value to the next
    for step, place in enumerate(places.tolist(), 1):
        passed, share = _rows_beyond(totals.item(place), whole, row_weight, step, bins)
        if place + passed < len(values) - 1:
            shares.setdefault(place + passed, share)
        else:  # the greatest value has so many rows that it gets a bin of its own
            shares.setdefault(len(values) - 2, Fraction())
    if len(values) <= bins:
        shares = dict.fromkeys(range(len(values) - 1), Fraction()) | shares
    return [_between(values[i], values[i + 1], shares[i]) for i in sorted(shares)]


@lru_cache(maxsize=2**12)  # columns without ties or gaps all ask the same
def _rows_beyond(
    total: float, whole: float, row_weight: float, step: int, bins: int
) -> tuple[int, Fraction]:
    """How far a quantile lies beyond the last row of `total`: whole rows, and a share of one."""
    row = Fraction(row_weight)
    beyond = ((Fraction(whole) - row) * step / bins + row - Fraction(total)) / row
    return divmod(max(beyond, Fraction()).limit_denominator(10**6), 1)


def width_edges(values: np.ndarray, bins: int) -> list[Edge]:
    """`values` are distinct and in order, and there are at least two."""
    low, high = int(values[0] == -np.inf), len(values) - 1 - int(values[-1] == np.inf)
    if low >= high:  # only the infinities differ from the rest
        return list(map(_between, values[:-1], values[1:]))
    steps = (Fraction(step, bins) for step in range(1, bins))
    return sorted({_between(values[low], values[high], share) for share in steps})


def mdl_edges(by_class: Sequence[Tally], is_rounded: bool) -> list[Edge]:
    """Fayyad and Irani: cut where the classes' entropy falls most, while that pays for the cut.

    An edge is halfway between two values, unless they `is_rounded` up: it is then the lower one.
    """
    lows, highs, classes, before, after = _runs(by_class)
    weights, can_cut = after - before, highs[:-1] < lows[1:]
    cuts, waiting = [], [(0, len(classes), np.zeros(len(by_class)))]
    while waiting:
        start, stop, passed = waiting.pop()  # `passed` has each class's weight before `start`
        if not can_cut[start : stop - 1].any():
            continue
        own, span = classes[start:stop], slice(start, stop)
        whole = np.bincount(own, weights[span], len(passed))
        skipped = passed.take(own)
        costs = _costs(before[span] - skipped, after[span] - skipped, whole.take(own))
        costs[~can_cut[start : stop - 1]] = np.inf
        cut = start + 1 + int(np.argmax(costs <= costs.min() + _TIE * abs(_x_log_x(whole.sum()))))
        left, right = (
            np.bincount(classes[side], weights[side], len(passed))
            for side in (slice(start, cut), slice(cut, stop))
        )
        if _pays(left, right):
            cuts.append(cut)
            waiting += [(start, cut, passed), (cut, stop, passed + left)]
    share = Fraction(0 if is_rounded else 1, 2)
    return [_between(highs[cut - 1], lows[cut], share) for cut in sorted(cuts)]


def _runs(by_class: Sequence[Tally]) -> tuple[np.ndarray, ...]:
    """Each run of values that only one class has, and each class of any other value, in order.

    The best cut never lies within such a run. The arrays are the runs' least and greatest values,
    their classes, and the weight of that class before and after each.
    """
    values = np.concatenate([tally.values for tally in by_class])
    order = values.argsort(kind="stable")
    values = values.take(order)
    classes = np.arange(len(by_class)).repeat([len(t.values) for t in by_class]).take(order)
    before = np.concatenate([np.append(0.0, tally.totals[:-1]) for tally in by_class])
    after = np.concatenate([tally.totals for tally in by_class], dtype=np.float64)
    is_tied = np.concatenate([[False], values[:-1] == values[1:], [False]])
    is_shared = is_tied[:-1] | is_tied[1:]
    ends = np.flatnonzero((classes[:-1] != classes[1:]) | is_shared[:-1] | is_shared[1:])
    firsts, lasts = np.append(0, ends + 1), np.append(ends, len(values) - 1)
    return (
        values[firsts],
        values[lasts],
        classes[firsts],
        before[order[firsts]],
        after[order[lasts]],
    )


def _costs(before: np.ndarray, after: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """The weight times the entropy of both sides of each cut, less a constant.

    Each run moves some weight of its class from right to left, which changes one term of each.
    """
    changes = (
        _x_log_x(after) - _x_log_x(before) + _x_log_x(whole - after) - _x_log_x(whole - before)
    )
    left = np.cumsum(after - before)
    return (_x_log_x(left) + _x_log_x(left[-1] - left) - changes.cumsum())[:-1]


def _x_log_x(x: Any) -> Any:
    return x * np.log(np.maximum(x, 1e-300))


def _pays(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether a cut with these weights of the classes shortens their description."""
    sides = left + right, left, right
    rows = np.array([side.sum() for side in sides])
    if not rows.all():  # weights so small that rounding lost them
        return False
    kinds = [int(np.count_nonzero(side)) for side in sides]
    entropies = np.array([-_x_log_x(side / side.sum()).sum() for side in sides]) * [1, -1, -1]
    price = math.log(max(rows[0] - 1, 1)) + math.log(3 ** kinds[0] - 2) - entropies @ kinds
    return bool(entropies @ rows > price)


def _between(lower: Any, upper: Any, share: Fraction = Fraction()) -> Edge:
    """A finite edge that parts two values, `share` of the way from the lower to the upper."""
    lower, upper = as_number(lower), as_number(upper)
    if upper == math.inf:
        return 0 if lower == -math.inf else lower
    if lower == -math.inf:
        is_small = abs(upper) < EXACT_INTEGERS
        return math.ceil(upper) - 1 if is_small else math.nextafter(upper, -math.inf)
    # By their decimal digits, so that the middle of 0.1 and 0.2 is 0.15, not 0.15000000000000002.
    (a, b), (c, d) = (Decimal(str(end)).as_integer_ratio() for end in (lower, upper))
    part, whole = share.as_integer_ratio()
    top, bottom = a * d * (whole - part) + c * b * part, b * d * whole  # Fractions would be slow
    edge = top / bottom if top % bottom else top // bottom
    return edge if lower <= edge < upper else lower
