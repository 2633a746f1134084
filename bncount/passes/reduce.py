"""The one pass over the rows: `reduce(data, reading, statistic)`.

The pass owns the options, missing cells, labels, progress and clusters. A statistic sees only
batches of codes, and is told at the end which state each code became.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from bncount.core.alignment import Vocabularies
from bncount.core.errors import DataError, MissingCellError, NoRowsError, check_finite
from bncount.core.labels import Name
from bncount.core.reindex import Move, Moves, move_between
from bncount.data.batches import Batch, BatchReader
from bncount.data.coding.codebook import Codebook
from bncount.data.reading import Reading, check_states, names_a_column
from bncount.data.sources.distributed import cluster_engine
from bncount.data.wanted import AllBut
from bncount.passes.clusters import reduce_partitions, visible_names
from bncount.passes.gaps import UncountedLabels, weight_of, with_gaps_marked

Result = TypeVar("Result")


class Statistic(Generic[Result]):
    """What a pass keeps of its rows. A code is a position among a column's labels so far."""

    needs_rows = True  # whether it is an error that no row counts

    def add(self, batches: Iterator[Batch]) -> None:
        """Take in all the rows of one process. It gets them as a stream, to overlap the work."""
        raise NotImplementedError

    def shrink(self) -> None:
        """Become small, before a cluster sends this to another process."""

    def merge(self, later: Any, moves: Moves, sizes: tuple[int, ...]) -> None:
        """Add the statistic of later rows, which must not be used again.

        `moves` take its codes to ours. `sizes` are our variables' sizes with its labels added.
        """
        raise NotImplementedError

    def finish(self, moves: Moves) -> Result:
        """`moves` take each code to its state. Codes may merge, and unused ones may go."""
        raise NotImplementedError


class Reduced(NamedTuple, Generic[Result]):
    result: Result
    vocabularies: Vocabularies  # of the columns, in their order
    n_rows: int | float  # the rows that count, or their weight


# Makes an empty statistic, given the names of the columns. A cluster pickles it.
MakeStatistic = Callable[[Sequence[Name]], Statistic[Result]]


def reduce(data: Any, reading: Reading, statistic: MakeStatistic[Result]) -> Reduced[Result]:
    """Read `data` once, in this process or, for a Dask or Spark frame, on its cluster."""
    if cluster_engine(data) is None:
        return reduce_here(data, reading, statistic)
    reading, wanted = on_cluster(data, reading)
    read, merge = partial(_read_to_send, reading, statistic), partial(_merged, reading)
    return _finish(reading, reduce_partitions(data, wanted, read, merge))


def on_cluster(frame: Any, reading: Reading) -> tuple[Reading, Sequence[Name]]:
    """How each partition of a Dask or Spark frame is to be read, and the columns that it needs."""
    if reading.weights is not None and not names_a_column(reading.weights):
        raise DataError("on a Dask or Spark frame, weights= must be the name of one of its columns")
    columns = reading.columns or [name for name in frame.columns if name != reading.weights]
    reading = replace(reading, columns=columns, progress=False)
    _check_before_reading(reading)
    wanted = reading.with_weights() or []
    wanted = wanted.among(visible_names(frame, wanted)) if isinstance(wanted, AllBut) else wanted
    return reading, wanted


def reduce_here(data: Any, reading: Reading, statistic: MakeStatistic[Result]) -> Reduced[Result]:
    """The same for a statistic that cannot merge. It refuses a cluster's frame."""
    _check_before_reading(reading)
    return _finish(reading, _read(reading, statistic, data))


def each_batch(data: Any, reading: Reading) -> Iterator[Batch]:
    """The pass's twin, for calls that answer each row. All the states must be declared."""
    reader = BatchReader(data, reading)
    yield from reader
    reader.review()


class _Part(Generic[Result]):
    """The statistic and labels of some rows. The states are settled once all parts are merged."""

    def __init__(self, books: list[Codebook], statistic: MakeStatistic[Result]) -> None:
        self.books, self.names = books, [book.name for book in books]
        self.statistic = statistic(self.names)
        self.uncounted = UncountedLabels(books)
        self.n_rows: int | float = 0


def _check_before_reading(reading: Reading) -> None:
    if reading.columns is not None:
        check_states(reading.columns, reading.states)
        if reading.check_sizes:
            sizes = tuple(len(reading.states.get(name, ())) for name in reading.columns)
            reading.check_sizes(reading.columns, sizes)


def _check_sizes(reading: Reading, part: _Part[Any], sizes: tuple[int, ...]) -> None:
    try:
        if reading.check_sizes:
            reading.check_sizes(part.names, sizes)
    except DataError:
        for book in part.books:  # numbers that were not binned are the likelier cause
            book.refuse_fractions()
        raise


def _read(reading: Reading, statistic: MakeStatistic[Result], data: Any) -> _Part[Result] | None:
    reader = BatchReader(data, reading)
    coming = iter(reader)

    def batches(batch: Batch | None) -> Iterator[Batch]:
        checked = None
        while batch:
            if batch.sizes != checked:
                _check_sizes(reading, part, checked := batch.sizes)
            batch = with_gaps_marked(batch, reading.missing, part.names)
            part.n_rows += weight_of(batch)
            if reading.missing == "drop":
                part.uncounted.note(batch)
            yield batch
            batch = next(coming, None)

    try:
        if (first := next(coming, None)) is None:
            return None
        part = _Part(reader.codebooks, statistic)
        if reading.columns is None:
            check_states(part.names, reading.states)
        stream, first = batches(first), None  # or the first batch would stay in memory
        part.statistic.add(stream)
    except MissingCellError as error:
        raise error.reworded(error.cause, *error.remedies, *reading.remedies_for_gaps()) from None
    finally:
        coming.close()  # or an error would keep the files open
    return part


def _read_to_send(reading: Reading, statistic: Any, data: Any) -> _Part[Any] | None:
    if part := _read(reading, statistic, data):
        part.statistic.shrink()
    return part


def _merged(reading: Reading, first: Any, later: Any) -> _Part[Any] | None:
    """The part that reading both in turn would give. It uses up both."""
    if first is None or later is None:
        return first or later
    codes = list(map(Codebook.absorb, first.books, later.books))
    sizes = tuple(len(book.labels) for book in first.books)
    _check_sizes(reading, first, sizes)
    moves = [move_between(own, list(range(size))) for own, size in zip(codes, sizes, strict=True)]
    first.statistic.merge(later.statistic, moves, sizes)
    first.uncounted.merge(later.uncounted, codes)
    first.n_rows += later.n_rows
    return first


def _finish(reading: Reading, part: _Part[Result] | None) -> Reduced[Result]:
    if part is None:
        raise NoRowsError("the data has no rows")
    if not part.n_rows and part.statistic.needs_rows:
        causes = ["a missing cell"] * (reading.missing == "drop")
        causes += ["the weight 0"] * (reading.weights is not None)
        raise NoRowsError(f"no rows are left to count: each has {' or '.join(causes)}")
    check_finite(part.n_rows)
    vocabularies, moves = {}, list[Move | None]()
    for v, book in enumerate(part.books):
        vocabularies[book.name], move = book.finish(part.uncounted.codes.get(v, ()))
        moves.append(move)
    return Reduced(part.statistic.finish(moves), vocabularies, part.n_rows)
