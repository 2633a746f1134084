"""Hill climbing: its arguments, and the rows that it holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from bncount.core.aliases import Arcs, Data, GraphLike, Tiers, Weights
from bncount.core.errors import DataError, preview
from bncount.core.graph import Graph
from bncount.core.labels import Name, StatesLike
from bncount.core.layout import Family
from bncount.core.limits import MOST_PARENTS
from bncount.data.progress import Progress
from bncount.data.reading import Missing, Unknown
from bncount.learn.structure.available import AvailableRows
from bncount.learn.structure.constraints import Constraints, arc_matrix, check_count
from bncount.learn.structure.moves import Climber, Limits
from bncount.learn.structure.neighbours import HeldRows, Neighbours, RereadRows
from bncount.learn.structure.search import search
from bncount.learn.structure.search_data import SearchData, check_weights_apart, search_reading
from bncount.learn.structure.table_limits import cheap_cells, check_given, most_cells, within_total
from bncount.models.scores import Score, check_score
from bncount.passes.distinct_rows import holding
from bncount.passes.rounds import complete_rows


def hill_climb(
    data: Data,
    *,
    columns: Iterable[Name] | None = None,
    score: Score = "bic",
    start: GraphLike | None = None,
    max_parents: int | None = None,
    tiers: Tiers = (),
    required: Arcs = (),
    forbidden: Arcs = (),
    tabu: int = 0,
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Graph:
    """Learn a graph by adding, deleting or reversing the arc that gains most, until none gains.

    From there it reverses doubtful arcs and climbs again, and on hard problems it also
    anneals the order of the nodes. It keeps only what raises the score, and it is not random. The
    result is a local optimum, and an arc's direction need not be causal. In `N` rows, gains within
    `N / 2**38` of each other (`N / 2**33` with weights) are ties, which the order of the columns
    settles: a new arc points from the earlier column to the later.

    No move gives a table over 50 parents, or more cells than both `32 * N` and 2^18. A larger one
    would be nearly empty, and AIC and BIC never pay for it. If all tables together pass 2^26 cells,
    the search runs again with a lower limit on each.

    With `missing="available"`, a family's score on its `n` complete rows is scaled by `N / n` to
    all `N` rows. So that gaps gain nothing, each score but `"loglik"` then loses `N` times any fall
    in the child's entropy from all its rows to those `n`, and, with `p` parents,
    `N / 5 * sqrt(p**3 * (1 / n - 1 / N) * ln N)`. The scaling is the node-average likelihood of
    Bodewes and Scutari (2021). The two penalties are bncount's own, tuned on simulated gaps, so the
    scores differ from R bnlearn's `"pnal"`. Without gaps, the scores are the usual ones.

    A column looks like an ID if it has more labels than both `N / 10` and `4 * sqrt(N)`. With
    weights, `N` is here their sum if that is larger. Unless it is named, a column of over 2^22
    labels is refused.

    The rows are read once, and the distinct ones are held as codes. Past 2 GiB of those, or 256 MiB
    from a cluster, the data is read again for each move.

    Args:
        data: A pandas or Polars frame, a mapping of columns, a 2-D array, a Dataset, an Arrow table
            or stream, a DuckDB relation, a path, folder or glob of Parquet or CSV files, or an
            iterable of these. A Dask or Spark frame is counted on its cluster.
        columns: The nodes of the graph. By default, all columns but that of the weights, and all
            files or batches must then have the same ones.
        score: What to maximize: `"bic"`, `"aic"`, `"k2"`, `"loglik"` or a `BDeu`.
        start: The graph to begin with, in any form that `fit` takes; by default one with no arcs.
            It may leave out columns, and it gains the required arcs.
        max_parents: The most parents of any node. By default, only the size of tables limits them.
        tiers: Groups of nodes, the earliest first. No arc goes from a later group to an earlier
            one. A node in no group is free.
        required: `(parent, child)` arcs that the result must have, or a frame with the columns
            `from` and `to`.
        forbidden: `(parent, child)` arcs that it must not have. The reverse arc stays allowed.
        tabu: From each optimum, take up to this many moves that lose the least, no two on the
            same pair of nodes. They are kept only if they reach a better graph.
        states: For some or all nodes, the labels in order, `r` for `range(r)`, or `Bins`. Any
            other node has its column's categories, or else the labels seen, sorted.
        weights: The name of a column or, for one table in memory, an array. A row of weight 3
            counts as three rows. Weights must be finite and not negative.
        missing: For a missing cell (null, None or NaN), `"raise"`, `"drop"` to use only the rows
            that are complete in all of `columns`, or `"available"` to score each family on the
            rows that are complete in it.
        unknown: For a label outside the declared states, `"raise"`, or `"missing"` to treat it as
            a missing cell, to which `missing` then applies.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        A Graph, to pass to `fit`. It does not depend on the order of the rows, their container or
        the number of cores.

    Raises:
        ValueError: `start`, `tiers`, `required`, `forbidden` and `max_parents` conflict.
        DataError: A column is absent or has fractions, `missing` or `unknown` refuses a cell, there
            are no rows, or an iterator would have to be read again. Or the given arcs need over 50
            parents or 2^28 cells in all, or BIC is asked of weights that sum to 1 or less.

    Warns:
        DataWarning: Labels are doubtful, `missing="drop"` keeps under half of the rows, or a column
            has so many labels that it looks like an ID. Such a column gets no arcs, unless it is
            named in `columns` or `states`, or has an arc in `start` or `required`.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 1, 1] * 25, "wet": [0, 0, 1, 1] * 25, "coin": [0, 1] * 50}
        >>> bn.hill_climb(data).to_string()
        '[rain][wet|rain][coin]'
        >>> bn.hill_climb(data, forbidden=[("rain", "wet")]).edges
        (('wet', 'rain'),)
    """
    check_score(score)
    check_count("tabu", tabu)
    constraints = Constraints(required, forbidden, tiers)
    first = constraints.first_graph(start, max_parents)

    reading = search_reading(columns, states, weights, missing, unknown, progress)
    check_weights_apart(reading)
    named = [*first.nodes, *constraints.named]
    read = SearchData(data, reading, holding(data), [*chain(*first.edges)], named)
    names, arcs = read.names, arc_matrix(first.edges, read.names)
    fixed, allowed = constraints.matrices(names)
    read.note_allowed(allowed)
    free = allowed & ~fixed
    given = [(*row.nonzero()[0].tolist(), v) for v, row in enumerate(arcs)]
    check_given(given, read.sizes, names)
    read.warn()
    free[list(read.id_like)] = free[:, list(read.id_like)] = False

    scorer, tolerance = read.scorer(score)
    held = read.kept.rows()
    has_gaps = read.has_gap_states and (held is None or not held.codes.all())
    scores: Neighbours
    if held is None:
        again = replace(reading, columns=names, progress=False)
        scores = RereadRows(data, again, score, range(len(names)))
    elif has_gaps:
        scores = AvailableRows(held, scorer)
    else:
        scores = HeldRows(complete_rows(held) if read.has_gap_states else held, scorer)
    if has_gaps:
        free[:, np.array(read.sizes) == 1] = False  # as a parent, it would only pick rows
        if with_parents := [family for family in given if len(family) > 1]:
            _check_rows_for(with_parents, scores, names)
    # With gaps, a further parent costs rows too, so no arc is cheap.
    cheap, price = (0, 0) if has_gaps else (cheap_cells(read.observations), scorer.penalty(1))
    most_parents = MOST_PARENTS if max_parents is None else min(max_parents, MOST_PARENTS)

    def climb(cells: int) -> list[Family]:
        limits = Limits(most_parents, cells, read.sizes, cheap, price)
        return search(Climber(arcs, free, limits, scores, tolerance, bar), int(tabu))

    with closing(Progress(read.progress, "families")) as bar:
        found = within_total(climb, read.sizes, most_cells(read.observations))
    return Graph([(names[p], names[f[-1]]) for f in found for p in f[:-1]], nodes=names)


def _check_rows_for(given: list[Family], scores: Neighbours, names: Sequence[Name]) -> None:
    for (*parents, child), own in zip(given, scores(given, ()), strict=True):
        if own[child] == -np.inf:
            raise DataError(
                f"no row is complete in {names[child]!r} and its given parents"
                f" {preview([names[v] for v in parents])}",
                "remove one of those arcs",
            )
