"""The G and X² statistics of many tests at once, with their degrees of freedom.

A test is `(x, y, *given)`, and a *stratum* is one setting of its given variables. Each function
returns four sums for each test: the statistic, the degrees of freedom, the rows, and the strata
that have rows.
"""

from typing import Any

import numpy as np

from bncount.core.packing import runs_within
from bncount.engine.code_matrix import CodeMatrix, renumbered

METHODS = "g", "x2"
SUMS = 4

_RUN_CELLS = 2**16  # that stay in cache
_TINY = np.finfo(np.float64).tiny


def of_strata(counts: np.ndarray, method: str) -> np.ndarray:
    """The sums of each stratum of `counts[x, y, stratum]`, which are float64."""
    by_x, by_y = counts.sum(axis=1), counts.sum(axis=0)
    rows = by_x.sum(axis=0)
    # An empty cell adds nothing, as long as no logarithm or divisor is that of 0.
    expected = np.maximum(by_x[:, None] * (by_y / np.maximum(rows, _TINY)), _TINY)
    if method == "g":
        ratios = np.maximum(counts / expected, _TINY, out=expected)
        statistic = 2 * np.einsum("xys,xys->s", counts, np.log(ratios, out=ratios))
    else:
        excess = counts - expected
        statistic = np.einsum("xys,xys->s", excess, excess / expected)
    is_seen = rows > 0
    df = ((by_x > 0).sum(axis=0) - 1) * ((by_y > 0).sum(axis=0) - 1) * is_seen
    return np.array([statistic, df, rows, is_seen])


def of_tables(
    cells: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, strides: np.ndarray, method: str
) -> np.ndarray:
    """Each test's table is a view of `cells`, with a size and a stride for x, y and each given."""
    cells, sums = cells.astype(np.float64, copy=False), np.empty((SUMS, len(offsets)))
    kinds = sizes[:, :2].min(axis=1) * (sizes.max() + 1) + sizes[:, :2].max(axis=1)
    order = kinds.argsort(kind="stable")
    sizes, strides = sizes[order], strides[order]
    is_swapped = sizes[:, 0] > sizes[:, 1]  # which halves the kinds of table
    for each in sizes, strides:
        each[is_swapped, :2] = each[is_swapped, 1::-1]
    kinds, strata = kinds[order], sizes[:, 2:].prod(axis=1)
    for run in runs_within(strata, _RUN_CELLS):
        firsts = _first_cells(offsets[order[run]], sizes[run, 2:], strides[run, 2:])
        steps = strides[run, :2].T.repeat(strata[run], axis=1)
        bounds = np.append(0, strata[run].cumsum())
        by_stratum = np.empty((SUMS, len(firsts)))
        starts = np.flatnonzero(np.diff(kinds[run], prepend=-1)).tolist()
        for start, end in zip(starts, [*starts[1:], -1], strict=True):
            x, y = map(np.arange, sizes[run.start + start, :2])
            most = max(_RUN_CELLS // (len(x) * len(y)), 1)
            for first in range(bounds[start], bounds[end], most):
                part = slice(first, min(first + most, bounds[end]))
                along_x, along_y = x[:, None] * steps[0, part], y[:, None] * steps[1, part]
                places = along_x[:, None] + (along_y + firsts[part])
                by_stratum[:, part] = of_strata(cells.take(places), method)
        sums[:, order[run]] = np.add.reduceat(by_stratum, bounds[:-1], axis=1)
    return sums


def _first_cells(offsets: np.ndarray, sizes: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Where each stratum begins, test after test."""
    firsts, owners = offsets, np.arange(len(offsets))
    for size, stride in zip(sizes.T, strides.T, strict=True):
        times, step = size[owners], stride[owners]
        firsts = (firsts - (times.cumsum() - times) * step).repeat(times)
        firsts += np.arange(len(firsts)) * step.repeat(times)
        owners = owners.repeat(times)
    return firsts


def of_rows(rows: CodeMatrix, has_gap_state: Any, method: str) -> np.ndarray:
    """The one test of all the columns. It needs no table, so it may have any number of settings."""
    if np.any(has_gap_state):
        is_complete = (rows.codes >= np.reshape(has_gap_state, (-1, 1))).all(axis=0)
        rows = rows.take(np.flatnonzero(is_complete))
    x, y, *given = range(len(rows.sizes))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights

    def totals(*variables: int) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the number of its setting, and the weight of all rows with that one."""
        keys = renumbered(*rows.keys([*given, *variables]))[1].astype(np.intp)
        return keys, np.bincount(keys, weights)[keys]

    (stratum, whole), (_, by_x), (_, by_y), (_, cell) = totals(), totals(x), totals(y), totals(x, y)
    ratio = cell / by_x * (whole / by_y)
    statistic = (weights * (2 * np.log(ratio) if method == "g" else ratio - 1)).sum()
    # The rows of a state share its weight, so their shares add up to 1 for each state.
    x_states, y_states = (np.bincount(stratum, weights / by).round() for by in (by_x, by_y))
    is_seen = x_states > 0
    df = ((x_states - 1) * (y_states - 1))[is_seen].sum()
    return np.array([statistic, df, weights.sum(), is_seen.sum()])


def p_values(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    from scipy.special import chdtrc  # slow to import

    return np.where(df > 0, chdtrc(np.maximum(df, 1), np.maximum(statistic, 0)), 1.0)


def critical(df: np.ndarray, alpha: float) -> np.ndarray:
    """The statistic whose p-value is `alpha`. Few `df` differ, so it is cheaper than p-values."""
    from scipy.special import chdtri

    distinct, positions = np.unique(np.maximum(df, 1), return_inverse=True)
    return chdtri(distinct, alpha)[positions]
