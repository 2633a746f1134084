"""How sure each arc is: the search, repeated on resamples of the rows."""

from __future__ import annotations

import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from bncount.core.aliases import Data, Seed
from bncount.core.display import GAP, MOST_ROWS, Grid, ends, shown
from bncount.core.errors import DataError, DataWarning, optional_import, preview
from bncount.core.graph import Graph, Pattern
from bncount.core.labels import Name, plain
from bncount.core.machine import memory_limit
from bncount.core.parallel import core_count
from bncount.core.pattern import Edge
from bncount.core.processes import process_map
from bncount.data.progress import Progress
from bncount.learn.structure.climbing import hill_climb
from bncount.learn.structure.constraints import check_count
from bncount.learn.structure.held_table import HeldTable, by_name

if TYPE_CHECKING:
    import pandas

_HEADS = ["from", "to", "strength", "direction"]
_WORTH_A_WORKER = 1.0  # seconds of searching, which is about what a process takes to start
_WORKER_BYTES, _MOST_BYTES = 2**28, 2**32  # of one such process without its rows, and of all
_COPIES = 4  # of the rows, that a search holds at once
_KEPT_A_BYTE, _MOST_KEPT_BYTES = 128, 3 * 2**28  # what else it keeps, for each byte of the rows


class ArcStrength:
    """What `arc_strength` returns: how often each pair of nodes was joined, and in which direction.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 1, 1] * 25, "hose": [0, 1] * 50, "wet": [0, 1, 1, 1] * 25}
        >>> bn.arc_strength(data, resamples=10, seed=0)
        from  to   strength  direction
        hose  wet         1          1
        rain  wet         1          1
    """

    def __init__(self, nodes: Sequence[Name], votes: Mapping[Edge, float], resamples: int) -> None:
        self._nodes, self._votes, self._resamples = tuple(nodes), Counter(votes), resamples
        self._known = frozenset(nodes)

    @property
    def nodes(self) -> tuple[Name, ...]:
        """The names, in the order of the columns."""
        return self._nodes

    @property
    def resamples(self) -> int:
        """The number of searches."""
        return self._resamples

    def strength(self, a: Name, b: Name) -> float:
        """Find how often two nodes were joined, in either direction.

        Args:
            a: A node.
            b: Another.

        Returns:
            A share of the resamples, from 0 to 1.

        Raises:
            KeyError: There is no such node.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": [0, 1] * 50, "wet": [0, 1] * 50}
            >>> bn.arc_strength(data, resamples=10, seed=0).strength("wet", "rain")
            1.0
        """
        return sum(self._both_ways(a, b)) / self._resamples

    def direction(self, a: Name, b: Name) -> float:
        """Find how often an arc between two nodes pointed from `a` to `b`.

        Where a resample cannot tell the two directions apart, each gets a half.

        Args:
            a: The parent.
            b: The child.

        Returns:
            A share of the resamples that joined them, or 0.5 if none did.

        Raises:
            KeyError: There is no such node.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": [0, 1] * 50, "wet": [0, 1] * 50}
            >>> bn.arc_strength(data, resamples=10, seed=0).direction("rain", "wet")
            0.5
        """
        forth, back = self._both_ways(a, b)
        return forth / (forth + back) if forth + back else 0.5

    def to_pandas(self) -> pandas.DataFrame:
        """Make a frame with a row for each pair that was ever joined, the strongest first.

        Returns:
            The columns `from`, `to`, `strength` and `direction`. Each pair is given in its more
            frequent direction.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": [0, 1] * 50, "wet": [0, 1] * 50}
            >>> bn.arc_strength(data, resamples=10, seed=0).to_pandas().values.tolist()
            [['rain', 'wet', 1.0, 0.5]]
        """
        return optional_import("pandas").DataFrame(self._lines(), columns=_HEADS)

    def to_graph(self, threshold: float = 0.5) -> Graph:
        """Make a graph of the pairs that were joined often enough.

        Arcs take their more frequent direction, the surest first. One that would close a cycle is
        turned round or, if no resample had it that way, left out. Even arcs are directed so as to
        make no new collider, where that can be done.

        Columns that are much alike share a neighbour's votes, so that each arc may fall short. To
        predict, a lower threshold or one search's graph may do better: `cross_validate` them.

        Args:
            threshold: The least strength of an arc, above 0 and at most 1.

        Returns:
            A Graph of all the nodes. It never has a cycle, and it obeys the search's `tiers`,
            `required` and `forbidden`. A node may have more parents than in any one resample.

        Raises:
            ValueError: The threshold is out of range.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": [0, 0, 1, 1] * 25, "hose": [0, 1] * 50, "wet": [0, 1, 1, 1] * 25}
            >>> bn.arc_strength(data, resamples=10, seed=0).to_graph().parents("wet")
            ('hose', 'rain')
        """
        if not isinstance(threshold, Real) or not 0 < threshold <= 1:
            raise ValueError(f"threshold= must be above 0 and at most 1, not {threshold!r}")
        kept = [line for line in self._lines() if line[2] >= threshold]
        position = {node: v for v, node in enumerate(self._nodes)}
        reaches, arcs = np.eye(len(position), dtype=bool), []
        # The arcs of all resamples come first. They include the required ones, and have no cycle.
        for a, b, _, direction in sorted(kept, key=lambda line: -line[2] * (line[3] - 0.5)):
            if direction == 0.5:
                break
            if reaches[position[b], position[a]]:
                if direction == 1:
                    continue
                a, b = b, a
            arcs.append((a, b))
            reaches[reaches[:, position[a]]] |= reaches[position[b]]
        even = [(a, b) for a, b, _, direction in kept if direction == 0.5]
        return Pattern(arcs, even, nodes=self._nodes).to_graph()

    def __repr__(self) -> str:
        lines = [[shown(a), shown(b), f"{s:.3g}", f"{d:.3g}"] for a, b, s, d in self._lines()]
        some = [[GAP] * 4 if at is None else lines[at] for at in ends(len(lines), MOST_ROWS)]
        return Grid(_HEADS, some, 2).text()

    def _both_ways(self, a: Name, b: Name) -> tuple[float, float]:
        a, b = plain(a), plain(b)
        for node in a, b:
            if node not in self._known:
                raise KeyError(f"{node!r} is not among the nodes {preview(self._nodes)}")
        return self._votes[a, b], self._votes[b, a]

    def _lines(self) -> list[tuple[Name, Name, float, float]]:
        """Names settle ties, so that the order of the columns does not."""
        lines = [(a, b, self.strength(a, b), self.direction(a, b)) for a, b in self._votes]
        lines = [(a, b, s, d) for a, b, s, d in lines if (d, repr(b)) > (0.5, repr(a))]
        return sorted(lines, key=lambda line: (-line[2], -line[3], repr(line[:2])))


def every_arc(arcs: ArcStrength) -> list[tuple[Name, Name, float, float]]:
    """The rows of `to_pandas`, for the command, which must work without pandas."""
    return arcs._lines()


def arc_strength(
    data: Data,
    *,
    search: Callable[..., Graph | Pattern] = hill_climb,
    resamples: int = 200,
    seed: Seed,
    progress: bool | None = None,
    **options: object,
) -> ArcStrength:
    """Repeat a search on resamples of the rows, to find how sure each arc and its direction are.

    The rows are read once, and the distinct ones are held. Each resample draws as many rows as
    there are, with replacement. A row of weight 3 counts as three rows. Weights that average under
    1 are chances, and a resample keeps their sum. Repeated rows inflate a test's statistic by about
    its degrees of freedom, so `pc` takes those off.

    An arc counts for its direction only if the data or the search's options decide that: if every
    graph that states the same independences, and obeys the options, agrees. Any other counts a half
    each way.

    A long job starts up to one Python process for each further core, within about 4 GiB in all,
    or a quarter of the memory. A `search` that cannot be imported there, such as a lambda, runs
    only in this process.

    Args:
        data: Any source that `fit` takes.
        search: `hill_climb`, `pc`, `chow_liu` or `tan`, or a function that passes its first
            argument on to one of them.
        resamples: The number of searches. A strength has a standard error of at most
            `0.5 / sqrt(resamples)`.
        seed: An integer or a NumPy Generator; None for fresh resamples. With the same integer, the
            result does not depend on the order of the rows or columns, or on the number of cores.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.
        options: Passed to the search, such as `score`, `tiers`, `target`, `columns`, `states`,
            `weights` and `missing`.

    Returns:
        An ArcStrength, with `strength(a, b)`, `direction(a, b)`, `to_pandas()` and `to_graph()`.

    Raises:
        TypeError: `search` is not one of bncount's, or does not take one of the options.
        DataError: The search refuses the data, there is only one row, or the distinct rows take
            over 2 GiB, or 256 MiB from a cluster.

    Warns:
        DataWarning: The search warns of the whole data. It does so once.

    Example:
        >>> import bncount as bn
        >>> data = {"rain": [0, 0, 1, 1] * 25, "wet": [0, 0, 1, 1] * 25, "coin": [0, 1] * 50}
        >>> arcs = bn.arc_strength(data, resamples=20, seed=0, tiers=[["rain"], ["wet"]])
        >>> arcs.strength("rain", "wet"), arcs.direction("rain", "wet")
        (1.0, 1.0)
    """
    check_count("resamples", resamples)
    if not resamples:
        raise ValueError("resamples= must be at least 1")
    if not callable(search):
        raise TypeError(f"search= must be a function such as bncount.hill_climb, not {search!r}")
    start = int(np.random.default_rng(seed).integers(2**63))
    # Each search reads the options anew.
    options = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
    table = HeldTable(data, progress=progress)
    first = search(table, **options)
    if table.rows is None or not isinstance(first, Graph | Pattern):
        raise TypeError(
            "search= must pass its first argument to hill_climb, pc, chow_liu or tan, and return"
            " the result"
        )
    if table.observations < 2:
        raise DataError("one row is too few to resample", "pass more rows")
    searched = partial(_searched, partial(search, **options), replace(table, source=None), start)

    began = time.perf_counter()
    patterns = [searched(0)]
    seconds = (time.perf_counter() - began) * (resamples - 1)
    workers = min(core_count() - 1, int(seconds / _WORTH_A_WORKER), _room_for(table.rows.nbytes))
    votes = defaultdict[Edge, float](float)
    with (
        closing(Progress(progress, "resamples")) as bar,
        closing(process_map(searched, range(1, resamples), workers)) as rest,
    ):
        for done, pattern in enumerate(chain(patterns, rest), 1):
            for arc in pattern.edges:
                votes[arc] += 1
            for a, b in pattern.undirected:
                votes[a, b] += 0.5
                votes[b, a] += 0.5
            bar.update(done, done / resamples)
    return ArcStrength(table.names, votes, int(resamples))


def _room_for(row_bytes: int) -> int:
    """The workers that fit in memory."""
    each = _WORKER_BYTES + _COPIES * row_bytes + min(_KEPT_A_BYTE * row_bytes, _MOST_KEPT_BYTES)
    return int(min(_MOST_BYTES, memory_limit() / 4) // each)


def _searched(
    search: Callable[[HeldTable], Graph | Pattern], table: HeldTable, start: int, resample: int
) -> Pattern:
    assert table.rows is not None
    assert table.rows.weights is not None
    generator, weights = np.random.default_rng([start, resample]), table.rows.weights
    total, draws, names = weights.sum(), round(min(table.observations, 2**62)), by_name(table.names)
    drawn = generator.multinomial(draws, weights / total) * (total / draws)
    # The order of the columns settles a search's ties, so each resample has another.
    own = table.reweighted(drawn, [names[v] for v in generator.permutation(len(names))])
    own.draw_weight = total / draws
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        found = search(own)
    return found if isinstance(found, Pattern) else _decided(found, own)


def _decided(graph: Graph, table: HeldTable) -> Pattern:
    """The graph's pattern, with the directions that the search's options imply (Meek, 1995)."""
    pattern, position = graph.pattern(), {name: v for v, name in enumerate(table.names)}
    if (allowed := table.allowed) is None:
        return pattern
    parents = {node: set[Name]() for node in graph.nodes}
    for parent, child in pattern.edges:
        parents[child].add(parent)
    near = {node: {*graph.parents(node), *graph.children(node)} for node in graph.nodes}

    def follows(a: Name, b: Name) -> bool:
        """Whether turning a -> b is forbidden, or would make a cycle or a new collider."""
        return (
            not allowed[position[a], position[b]]
            or not parents[a] <= near[b]
            or any(
                a in parents[c] or (c in near[a] and (parents[c] & near[a]) - near[b])
                for c in parents[b]
            )
        )

    loose = [(a, b) for a, b in graph.edges if a not in parents[b]]
    while found := [arc for arc in loose if follows(*arc)]:
        for a, b in found:
            parents[b].add(a)
        loose = [(a, b) for a, b in loose if a not in parents[b]]
    return Pattern([(a, b) for a, b in graph.edges if a in parents[b]], loose, nodes=graph.nodes)
