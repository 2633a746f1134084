"""Which nodes' tables differ between two sets of counts, and by how much."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from bncount.core.alignment import Alignment
from bncount.core.display import GAP, MOST_ROWS, Grid, ends, shown
from bncount.core.errors import DataError, optional_import, preview, warn_of_data
from bncount.core.flat_tables import flat
from bncount.core.labels import Name
from bncount.learn.dependence.chi_square import p_values
from bncount.learn.dependence.shuffled_g import (
    Margins,
    cumulants,
    g_terms,
    log_chances,
    mean_deviations,
)
from bncount.models.counts import Counts
from bncount.models.flat_counts import ROUNDING, FlatCounts

if TYPE_CHECKING:
    import pandas

_MOST_ROWS = 2**53  # that float64 counts exactly
_LEAST_VARIANCE = 1e-6  # of G; less is the rounding of a G that can take only one value
_LEAST_SKEW = 1e-3  # with less, the law is as good as normal


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """What `drift` returns. Each attribute maps every node to a number.

    Attributes:
        statistic: G.
        df: Its degrees of freedom.
        p_value: The chance of a G this large if the table is unchanged. 1 if `df` is 0.
        distance: The size of the change, from 0 to 1: the total variation distance between the
            node's two distributions, averaged over the settings of its parents.
        noise: The `distance` that chance alone gives, on average. It is high where rows are few.
        overlap: The share of the rows whose setting of the parents occurs on both sides, and
            that have no gap in the family. The other rows say nothing of this node.

    Example:
        >>> import bncount as bn
        >>> before = bn.count("[rain]", {"rain": ["no"] * 90 + ["yes"] * 10})
        >>> after = bn.count("[rain]", {"rain": ["no"] * 70 + ["yes"] * 30})
        >>> round(bn.drift(before, after).distance["rain"], 3)
        0.2
    """

    statistic: Mapping[Name, float]
    df: Mapping[Name, int]
    p_value: Mapping[Name, float]
    distance: Mapping[Name, float]
    noise: Mapping[Name, float]
    overlap: Mapping[Name, float]

    def __post_init__(self) -> None:
        vars(self).update({name: MappingProxyType(own) for name, own in vars(self).items()})

    def __reduce__(self) -> tuple[object, ...]:
        return Drift, tuple(map(dict, vars(self).values()))

    def to_pandas(self) -> pandas.DataFrame:
        """Make a frame, for sorting and filtering.

        Returns:
            A row for each node, which is its index, and a column for each attribute.

        Example:
            >>> import bncount as bn
            >>> counts = bn.count("[rain]", {"rain": ["no", "yes"]})
            >>> bn.drift(counts, counts).to_pandas()["p_value"].to_dict()
            {'rain': 1.0}
        """
        pandas = optional_import("pandas")
        nodes = pandas.Index(list(self.df), name="node", tupleize_cols=False)
        return pandas.DataFrame(
            {f.name: [*getattr(self, f.name).values()] for f in fields(self)}, nodes
        )

    def __repr__(self) -> str:
        def line(node: Name) -> list[str]:
            shares = (f"{getattr(self, name)[node]:.3g}" for name in heads[3:])
            return [shown(node), f"{self.statistic[node]:.6g}", f"{self.df[node]}", *shares]

        heads, nodes = ["node", *(field.name for field in fields(self))], list(self.df)
        positions = ends(len(nodes), 2 * MOST_ROWS)
        lines = [[GAP] * len(heads) if v is None else line(nodes[v]) for v in positions]
        return Grid(heads, lines, 1).text()


def drift(before: Counts, after: Counts) -> Drift:
    """Test for each node whether its table, P(node | parents), is the same in two sets of rows.

    A change shows at the node where it happened, and not at the nodes below it. Only the settings
    of the parents that occur on both sides are compared. States are matched by label.

    The p-value comes from the exact moments of G when the rows of each setting are dealt between
    the two sides at random. So it also holds where most settings have only a few rows. The rows
    must be independent, and none may be on both sides: compare `day` with `total - day`.

    A row of weight 3 counts as three observations. Other weights, such as a survey's, give the
    right `distance` but not the right `p_value` or `noise`.

    With many rows, the p-value is that of the usual chi-square law. It is never less than the exact
    chance of the observed tables, which matters where G has only a few values.

    Args:
        before: Counts, as from `count`, `count_by` or `model.counts`.
        after: Counts of other rows, for the same graph.

    Returns:
        A Drift, with `p_value[node]`, `distance[node]` and `to_pandas()`.

    Raises:
        DataError: The graphs or bins differ, a side has no rows, or EM filled in the counts.

    Warns:
        DataWarning: Some counts are fractions. They are rounded for `p_value` and `noise`. Or a
            node has no setting of its parents on both sides, and so cannot be tested.

    Example:
        >>> import bncount as bn
        >>> graph = "[rain][wet|rain]"
        >>> june = bn.count(graph, {"rain": [0, 0, 0, 1] * 50, "wet": [0, 0, 0, 1] * 50})
        >>> july = bn.count(graph, {"rain": [0, 1, 1, 1] * 50, "wet": [0, 1, 1, 1] * 50})
        >>> {node: p < 0.01 for node, p in bn.drift(june, july).p_value.items()}
        {'rain': True, 'wet': False}
    """
    sides = [_checked("before", before), _checked("after", after)]
    # The sum also refuses other graphs and overlapping bins, and warns of doubtful labels.
    if (n_rows := (before + after).n_rows) > _MOST_ROWS:
        raise DataError("the counts have over 2^53 rows, too many to test", "scale them down")
    cells, settings, nodes = _cells(sides)
    compared = tested = _Compared(cells, settings, nodes)
    if (np.abs((whole := cells.round()) - cells) > ROUNDING * cells).any():
        warn_of_data(
            "the counts have fractions, so their weights are not numbers of observations. The"
            " p-values take them as such, rounded, and may be far off; the distances hold",
            "count without weights or scaling for the p-values",
        )
    overlap = compared.shared_rows / n_rows
    overlap[overlap > 1 - ROUNDING] = 1
    if apart := [node for node, own in zip(before.graph.nodes, overlap, strict=True) if not own]:
        warn_of_data(
            f"the tables of {preview(apart)} cannot be compared, since no setting of their parents"
            " has rows on both sides. Their p-value of 1 does not show that they are unchanged",
            "merge or bin the parents' states",
        )
    if (whole != cells).any():
        tested = _Compared(whole, settings, nodes)
    results = [compared.statistic(), compared.df(), tested.p_value()]
    results += compared.distance(), tested.noise(), overlap
    return Drift(*(dict(zip(before.graph.nodes, own.tolist(), strict=True)) for own in results))


def _checked(name: str, counts: Counts) -> FlatCounts:
    if not isinstance(counts, Counts):
        raise TypeError(
            f"drift() takes Counts, not {type(counts).__name__}; pass model.counts, or what"
            " count(graph, data) returns"
        )
    if not counts.n_rows:
        raise DataError(f"the counts in {name}= have no rows to compare")
    if flat(counts).expected:
        raise DataError(
            f"the counts in {name}= are EM's expected ones, and a test would take filled-in cells"
            " for data",
            "count the rows with missing='available'",
        )
    return flat(counts)


def _cells(sides: list[FlatCounts]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The counts as `[side, cell]`, a number for each cell's setting, and each setting's node."""
    both = Alignment(sides[0].graph, [side.vocabularies for side in sides], sides)
    vectors = [both.zeros(np.dtype(float)) for _ in sides]
    for part, vector in enumerate(vectors):
        both.add(vector, part, 0)
    lengths, nodes = both.rows()
    filled = np.flatnonzero((vectors[0] > 0) | (vectors[1] > 0))
    settings = np.arange(len(lengths)).repeat(lengths)[filled]
    return np.array([vector[filled] for vector in vectors]), settings, nodes


class _Compared:
    """The settings that can show a change: those with rows on both sides, and several states."""

    def __init__(self, cells: np.ndarray, settings: np.ndarray, nodes: np.ndarray) -> None:
        pooled, self._count = cells.sum(axis=0), int(nodes.max()) + 1
        first, second, lengths = (
            np.bincount(settings, w, len(nodes)) for w in (*cells, pooled > 0)
        )
        rows, is_shared = first + second, (first > 0) & (second > 0)
        self.shared_rows = np.bincount(nodes, rows * is_shared)
        # A setting weighs as its smaller side does, roughly, since that limits what it can tell.
        self._weights = np.bincount(nodes, _share(first * second, rows))
        used = is_shared & (lengths > 1)
        kept = used[settings] & (pooled > 0)
        self._x, self._nodes = cells[0, kept], nodes[used]
        self._margins = Margins(pooled[kept], lengths[used].astype(int), first[used], second[used])

    def statistic(self) -> np.ndarray:
        return self._of_cells(g_terms(self._x, *self._margins.by_cell())).clip(0)

    def df(self) -> np.ndarray:
        return self._of_settings(self._margins.lengths - 1).astype(np.int64)

    def p_value(self) -> np.ndarray:
        """From the chi-square law that is shifted and scaled to have G's first three moments."""
        statistic = self.statistic()
        mean, variance, third = map(self._of_settings, cumulants(self._margins))
        varies = (variance > _LEAST_VARIANCE * mean) & (statistic > 0)
        deviation = np.sqrt(np.where(varies, variance, 1))
        df = 8 / np.maximum(third / deviation**3, _LEAST_SKEW) ** 2
        smooth = p_values(df + (statistic - mean) / deviation * np.sqrt(2 * df), df * varies)
        # Where G has only a few values, a smooth law would put too little on the one observed.
        itself = np.exp(self._of_settings(log_chances(self._x, self._margins)))
        return np.maximum(smooth, itself).clip(0, 1)

    def distance(self) -> np.ndarray:
        pooled, first, second = self._margins.by_cell()
        return self._as_distance(
            np.abs(self._x * second - (pooled - self._x) * first) / (first + second)
        )

    def noise(self) -> np.ndarray:
        return self._as_distance(mean_deviations(self._margins))

    def _as_distance(self, deviations: np.ndarray) -> np.ndarray:
        return _share(self._of_cells(deviations) / 2, self._weights).clip(0, 1)

    def _of_cells(self, values: np.ndarray) -> np.ndarray:
        return self._of_settings(self._margins.sums(values))

    def _of_settings(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._nodes, values, self._count).astype(float)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
