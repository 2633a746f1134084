"""The PC algorithm: its arguments, and the rows that it holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Literal

import numpy as np

from bncount.core.aliases import Data, Tiers, Weights
from bncount.core.arcs import Arcs
from bncount.core.errors import check_choice, preview, warn_of_data
from bncount.core.graph import Pattern
from bncount.core.labels import Name, StatesLike
from bncount.data.progress import Progress
from bncount.data.reading import Missing, Unknown
from bncount.learn.dependence.chi_square import METHODS
from bncount.learn.dependence.held_tester import HeldTester
from bncount.learn.dependence.independence import check_rows, warn_of_constants
from bncount.learn.dependence.orientation import oriented
from bncount.learn.dependence.pass_tester import PassTester
from bncount.learn.dependence.skeleton import Skeleton
from bncount.learn.dependence.tester import ROWS_PER_DF, CorrectedTester, Tester
from bncount.learn.structure.constraints import Constraints, check_count
from bncount.learn.structure.held_table import HeldTable, by_name
from bncount.learn.structure.search_data import SearchData, check_weights_apart, search_reading
from bncount.passes.distinct_rows import holding


def pc(
    data: Data,
    *,
    alpha: float = 0.01,
    max_given: int | None = None,
    method: Literal["g", "x2"] = "g",
    columns: Iterable[Name] | None = None,
    tiers: Tiers = (),
    required: Arcs = (),
    forbidden: Arcs = (),
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Pattern:
    """Learn a pattern from tests of independence, by PC-stable.

    Two columns stay joined unless a reliable test (see `independence`) finds them independent given
    some neighbours of one of them. Neighbours that cannot be its parents are not given. Nor is a
    set whose table, if full, would have more degrees of freedom than there are rows or, for three
    or more neighbours, than a fifth of them. Where one size of set needs over 130,000 tests, it
    begins again without the neighbours that have fallen, if that spares half of them.

    `x - z - y` becomes the collider `x -> z <- y` if the set that separated x and y lacks z, and
    they are dependent once z is added to it. Arrows are set in this order: those that the options
    leave no choice in, the colliders from the most to the least significant, and what Meek's rules
    then imply. A collider is skipped if it would turn an earlier arrow or close a cycle. An edge
    that the rules point both ways stays undirected.

    The rows are read once, and the distinct ones are held as codes. Past 2 GiB of those, or 256 MiB
    from a cluster, the data is read again a few times for each size of set.

    Args:
        data: Any source that `fit` takes.
        alpha: A p-value above this counts as independence, so a lower one gives fewer edges.
        max_given: The most neighbours to give at once. By default there is no limit, but the search
            stops, with a warning, at a size that needs over about 2 million tests, or 67 million
            with one given.
        method: The test: `"g"` or `"x2"`. G runs high in a table of many cells with few rows
            each, so where that could be all that it found, X² decides.
        columns: The nodes. By default, all columns but that of the weights.
        tiers: Groups of nodes, the earliest first. No arc goes from a later group to an earlier
            one. A node in no group is free.
        required: `(parent, child)` arcs that the result must have.
        forbidden: `(parent, child)` arcs that it must not have. The reverse arc stays allowed.
        states: For some or all nodes, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array. A row of weight 3
            counts as three rows.
        missing: `"raise"`, `"drop"` to use only the rows that are complete in all of `columns`, or
            `"available"` to run each test on the rows that are complete in its own columns.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        A Pattern, whose `to_graph()` can be fitted. It does not depend on the order of the rows or
        of the columns. Names settle exact ties.

    Raises:
        ValueError: `tiers`, `required` and `forbidden` contradict each other.
        DataError: A column is absent or has fractions, `missing` or `unknown` refuses a cell, there
            is only one row, or an iterator would have to be read again.

    Warns:
        DataWarning: Two columns stay joined only because the rows are too few to test them, or a
            column gets no edges because it is constant or, as in `hill_climb`, looks like an ID.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 1, 1] * 25, "hose": [0, 1] * 50, "wet": [0, 1, 1, 1] * 25}
        >>> bn.pc(data).edges
        (('rain', 'wet'), ('hose', 'wet'))
    """
    if not isinstance(alpha, int | float | np.floating) or not 0 < alpha < 1:
        raise ValueError(f"alpha= must be a number between 0 and 1, not {alpha!r}")
    if max_given is not None:
        check_count("max_given", max_given)
    check_choice("method", method, *METHODS)
    constraints = Constraints(required, forbidden, tiers)
    reading = search_reading(columns, states, weights, missing, unknown, progress)
    check_weights_apart(reading)
    meant = [*chain(*constraints.required)]
    read = SearchData(data, reading, holding(data), meant, constraints.named)
    check_rows(read.n_rows, reading)
    read.warn()

    names, position = by_name(read.names), {name: v for v, name in enumerate(read.names)}
    order = [position[name] for name in names]
    is_searched = np.array([v not in read.id_like for v in order])
    tester: Tester
    if (held := read.kept.rows()) is None:
        tester = PassTester(data, replace(reading, columns=names, progress=False), method)
        tester(np.empty((0, 2), np.intp))  # for its states
        tester.states[~is_searched] = 1
    else:
        tester = HeldTester(held.of(order), method, read.has_gap_states)
        del held
    warn_of_constants([names[v] for v in np.flatnonzero(is_searched & (tester.states < 2))])
    excess = data.draw_weight if isinstance(data, HeldTable) else 0.0
    with closing(Progress(read.progress, "tests")) as bar:
        tester = CorrectedTester(tester, float(alpha), excess, bar)
        pattern, skeleton = pattern_by(tester, read.names, constraints, float(alpha), max_given)
    _warn_of_edges(skeleton, names)
    return pattern


def pattern_by(
    tester: Tester,
    nodes: Sequence[Name],
    constraints: Constraints,
    alpha: float,
    max_given: int | None,
) -> tuple[Pattern, Skeleton]:
    """The tester has the nodes in the order of `by_name`, so that the columns settle no tie."""
    names = by_name(nodes)
    required, allowed = constraints.matrices(names)
    skeleton = Skeleton(tester, alpha, required, allowed)
    skeleton.thin(max_given)
    found = oriented(skeleton, tester, alpha, required, allowed)
    arcs, undirected = ([(names[a], names[b]) for a, b in pairs] for pairs in found)
    position = {node: at for at, node in enumerate(nodes)}
    arcs.sort(key=lambda arc: position[arc[0]])
    return Pattern(arcs, undirected, nodes=nodes), skeleton


def _warn_of_edges(skeleton: Skeleton, names: Sequence[Name]) -> None:
    if pairs := [
        (names[x], names[y]) for x, y in np.argwhere(np.triu(skeleton.untested & skeleton.adjacent))
    ]:
        warn_of_data(
            f"the pairs {preview(pairs, 3)} stay joined only because they cannot be tested: a test"
            f" needs {ROWS_PER_DF} rows for each degree of freedom, in which both columns vary",
            "merge or bin their states",
            "leave such columns out of columns=",
        )
    if skeleton.stopped:
        level, tests = skeleton.stopped
        warn_of_data(
            f"the search stopped at sets of {level} given columns, which need {tests:,.0f} more"
            " tests, so some edges may be spare",
            f"pass max_given={level} or more to run them",
            f"max_given={level - 1} to do without",
        )
