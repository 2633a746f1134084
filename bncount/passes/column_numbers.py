"""The pass that reads columns as numbers, and sketches each."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bncount.core.errors import DataError, NoRowsError, Remedy, check_finite, naming, warn_of_data
from bncount.core.labels import Label, Name
from bncount.core.parallel import core_count, limited_to, parallel_map
from bncount.data.batches import BatchReader
from bncount.data.chunk import Chunk
from bncount.data.coding.codebook import Codebook
from bncount.data.coding.coded import Coded, staged
from bncount.data.coding.columns import Raw, code_column
from bncount.data.coding.numbers import as_numbers, numbers_of_labels
from bncount.data.reading import Reading
from bncount.data.sources.any_source import table_chunks
from bncount.data.sources.distributed import cluster_engine
from bncount.data.wanted import find_columns
from bncount.passes.clusters import reduce_partitions
from bncount.passes.reduce import on_cluster
from bncount.passes.sketches import THINNED_VALUES, GridSketch, RankSketch, Tally

Result = TypeVar("Result")

_MOST_SORTED = 2**26  # cells at one time, each of which takes about 20 bytes
_ROOM_OF_ALL, _ROOM_OF_ONE = 2**23, 2**18  # in distinct values
_MOST_CLASSES = 2**10
_MOST_STRAYS = 3  # with more labels that are no numbers, a column is one of text
_HEAD_ROWS = 2**10
_THREADED_ROWS = 2**14  # on fewer, the work is mostly Python
_SAMPLE_STRAYS = 32  # enough to tell whether a column of text holds amounts
# Such as 7,25 or 1.234,5 or $9.99 or 12%.
_WRITTEN_AMOUNT = re.compile(r"[-+]?[$€£¥]? ?(\d+|\d{1,3}([.,'\s]\d{3})+)([.,]\d+)?\s?[%€]?")


class Request(NamedTuple):
    reading: Reading
    are_named: bool  # whether the caller chose the columns, so that each must hold numbers
    left_out: Collection[Name]
    target: Name | None  # the column of classes
    # If set, only each column's extremes matter, and whether it has more values than this.
    most_values: int | None


class Numbers(NamedTuple):
    """What one column has."""

    name: Name
    tallies: list[Tally]  # one for each class that has numbers
    is_exact: bool
    strays: list[Label]  # its labels that are no numbers
    row_weight: float  # 1, or the least weight of a row if that is less


class _Rows(NamedTuple):
    """The rows of some chunks that count, class by class."""

    order: np.ndarray | slice
    weights: np.ndarray | None  # in that order
    classes: dict[int, slice]  # where the rows of each code lie in that order


def map_numbers(
    data: Any, request: Request, function: Callable[[Numbers], Result]
) -> dict[Name, Result]:
    """Read `data` once, and apply `function` to each column that may be one of numbers."""
    if cluster_engine(data) is not None:
        reading, wanted = on_cluster(data, request.reading)
        read = partial(_read_to_send, request._replace(reading=reading))
        return reduce_partitions(data, wanted, read, _Part.merged).finish(function)
    part, reader = _Part(request), BatchReader(data, request.reading)
    if table_chunks(data, request.reading.columns) is None:
        return part.read(reader).finish(function)
    pieces = list(reader.uncoded())
    if not 0 < (rows := sum(chunk.rows for chunk, _ in pieces)) <= _MOST_SORTED:
        return part.read(reader, pieces).finish(function)
    with limited_to(min(_MOST_SORTED // rows, core_count())):
        return part.read_whole(reader, pieces, function)


def _read_to_send(request: Request, data: Any) -> "_Part":
    part = _Part(request).read(BatchReader(data, request.reading))
    for column in part.columns.values():
        column.sketch.shrink()
    return part


class _Part:
    """The sketches of some rows."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.columns: dict[Name, _Column] = {}
        self._target: Codebook | None = None
        self._rows = self._counted = 0
        self._row_weight, self._weight = 1.0, 0.0

    def read(self, reader: BatchReader, pieces: Iterable[tuple[Chunk, Raw]] = ()) -> "_Part":
        with closing(reader.uncoded()) as coming:
            for chunk, weights in (piece for piece in pieces or coming if piece[0].rows):
                if not self._rows:
                    room = min(_ROOM_OF_ALL // len(reader.codebooks), _ROOM_OF_ONE)
                    self._start(reader, max(room, THINNED_VALUES))
                add = partial(
                    _Column.add, chunks=[chunk], rows=self._note(reader, [(chunk, weights)])
                )
                list(parallel_map(add, list(self.columns.values()), chunk.rows >= _THREADED_ROWS))
        return self

    def read_whole(
        self, reader: BatchReader, pieces: list[tuple[Chunk, Raw]], function: Callable[..., Result]
    ) -> dict[Name, Result]:
        """Sort each column in one piece, and let it go as soon as `function` has seen it."""
        self._start(reader, math.inf)
        return self.finish(function, [chunk for chunk, _ in pieces], self._note(reader, pieces))

    def merged(self, later: "_Part") -> "_Part":
        if not (self._rows and later._rows):
            return self if self._rows else later
        codes = self._target.absorb(later._target) if self._target and later._target else []
        for name, column in self.columns.items():
            column.merge(later.columns[name], codes)
        self._rows, self._counted = self._rows + later._rows, self._counted + later._counted
        self._row_weight = min(self._row_weight, later._row_weight)
        self._weight += later._weight
        return self

    def finish(
        self,
        function: Callable[[Numbers], Result],
        chunks: Sequence[Chunk] = (),
        rows: _Rows | None = None,
    ) -> dict[Name, Result]:
        """`chunks` and `rows` are those that the columns have yet to take in."""
        if not self._rows:
            raise NoRowsError("the data has no rows")
        classes = self._classes()
        if self._counted < 2:
            count = "only one row" if self._counted else "no row"
            cause = f"the data has {count}" + " that counts" * (self._counted < self._rows)
            remedy = Remedy("give the edges to Bins", "give the edges, with --bins NODE=edges:A,B")
            raise DataError(f"{cause}, and edges lie between rows", remedy)
        check_finite(self._weight * 1000)  # room for its logarithm

        texts: dict[Name, list[str]] = {name: [] for name in self.columns}

        def apply(name: Name) -> list[tuple[Name, Result]]:
            column = self.columns.pop(name)
            if rows is not None:
                column.add(chunks, rows)
            if column.is_text:
                texts[name] = column.written_amounts()
                return []
            return [(name, function(column.numbers(classes, self._row_weight)))]

        found = parallel_map(apply, list(self.columns), self._rows >= _THREADED_ROWS)
        results = dict(chain.from_iterable(found))
        for name, amounts in texts.items():
            if amounts:
                warn_of_data(
                    f"column {name!r} has numbers as text, such as {amounts[0]!r}, and so is not"
                    " binned",
                    _make_numbers(amounts[0]),
                    "name the columns to bin",
                )
        return results

    def _start(self, reader: BatchReader, room: float) -> None:
        request, names = self._request, [book.name for book in reader.codebooks]
        if request.target is not None:
            self._target = reader.codebooks[find_columns(names, [request.target])[request.target]]
        self.columns = {n: _Column(n, request, room) for n in names if n not in request.left_out}

    def _note(self, reader: BatchReader, pieces: Sequence[tuple[Chunk, Raw]]) -> _Rows:
        """Read the weights and the classes."""
        books = [self._target] if self._target else []
        batches = [reader.batch(chunk, books, weights) for chunk, weights in pieces]
        rows = sum(batch.rows for batch in batches)
        weights = None if batches[0].weights is None else _in_one([b.weights for b in batches])
        order: Any = slice(None) if weights is None or weights.all() else np.flatnonzero(weights)
        classes = {0: slice(None)}
        if self._target:
            self._check_classes(size := len(self._target.labels))
            codes = _in_one([staged(b.columns, slice(0, b.rows), np.int16)[0] for b in batches])
            if weights is not None:
                codes[weights == 0] = -1
            order = codes.argsort(kind="stable")[np.count_nonzero(codes < 0) :]
            ends = pairwise(codes.take(order).searchsorted(np.arange(size + 1)).tolist())
            classes = {code: slice(*pair) for code, pair in enumerate(ends) if pair[0] < pair[1]}
        if weights is not None:
            weights = weights[order].astype(np.float64, copy=False)
            self._row_weight = float(weights.min(initial=self._row_weight))
            with np.errstate(over="ignore"):
                self._weight += float(weights.sum())
            check_finite(self._weight)
        self._rows += rows
        self._counted += rows if isinstance(order, slice) else len(order)
        return _Rows(order, weights, classes)

    def _check_classes(self, size: int) -> None:
        if size > _MOST_CLASSES:
            raise DataError(
                f"the target {self._request.target!r} has over {_MOST_CLASSES:,} labels",
                Remedy("bin it with Bins in states=", "bin it with --bins NODE=N"),
            )

    def _classes(self) -> Sequence[int]:
        """The class of each of the target's codes."""
        if self._target is None:
            return ()
        self._check_classes(len(self._target.labels))
        _, move = self._target.finish()
        return range(len(self._target.labels)) if move is None else move.positions.tolist()


class _Column:
    def __init__(self, name: Name, request: Request, room: float) -> None:
        self._name, self._are_named, self._most_values = (
            name,
            request.are_named,
            request.most_values,
        )
        self._refuses_text = request.are_named and request.reading.unknown == "raise"
        self.sketch = RankSketch(room) if request.target is None else GridSketch(room)
        self._strays: dict[Label, None] = {}
        self.is_text = False  # or categories; never for a column that was named

    def add(self, chunks: Sequence[Chunk], rows: _Rows) -> None:
        parts = list(self._numbers_in(chunks))
        if self.is_text:
            return
        values, weights = _in_one(parts)[rows.order], rows.weights
        if isinstance(self.sketch, GridSketch):
            spans = rows.classes.items()
            self.sketch.add(
                {c: Tally.of(values[s], None if weights is None else weights[s]) for c, s in spans}
            )
        elif self._most_values is None:
            self.sketch.add(Tally.of(values, weights))
        else:
            self.sketch.add(Tally.of(_with_same_extremes(values, self._most_values)))

    def merge(self, later: "_Column", codes: Sequence[int]) -> None:
        self.is_text |= later.is_text
        self._note_strays(later._strays)
        theirs: Any = later.sketch
        if isinstance(self.sketch, GridSketch):
            self.sketch.merge(theirs, codes)
        else:
            self.sketch.merge(theirs)

    def numbers(self, classes: Sequence[int], row_weight: float) -> Numbers:
        sketch = self.sketch
        tallies = sketch.tallies(classes) if isinstance(sketch, GridSketch) else [sketch.tally()]
        tallies = [tally for tally in tallies if len(tally.values)]
        return Numbers(self._name, tallies, sketch.is_exact, list(self._strays), row_weight)

    def written_amounts(self) -> list[str]:
        """The strays that spell amounts, if nearly all do. Digits alone are taken for codes."""
        found = [x for x in self._strays if isinstance(x, str) and _WRITTEN_AMOUNT.fullmatch(x)]
        return [x for x in found if not x.isdigit()] if len(found) > 0.8 * len(self._strays) else []

    def _numbers_in(self, chunks: Sequence[Chunk]) -> Iterator[np.ndarray]:
        """Each chunk's numbers, with NaN for any other cell."""
        for chunk in chunks:
            if self.is_text:
                return
            column = chunk.columns[self._name]
            if (numbers := as_numbers(column)) is None:
                with naming(chunk.origin):
                    yield self._by_label(column)
            elif isinstance(numbers, np.ma.MaskedArray):
                yield np.where(np.ma.getmask(numbers), np.nan, numbers.data)
            else:  # NumPy sorts narrow integers slowly
                is_narrow = numbers.dtype.kind != "f" and numbers.itemsize < 4
                yield numbers.astype(np.int32) if is_narrow else numbers

    def _by_label(self, column: Raw) -> np.ndarray:
        try:
            coded: Coded | None = code_column(self._name, column)
        except DataError:  # it holds lists, say
            if self._are_named:
                raise
            coded = None
        if coded is None or (coded.are_states and not self._are_named):
            self.is_text = True
            return np.zeros(0)
        numbers, strays = numbers_of_labels(coded, keeps_codes=not self._are_named)
        self._note_strays(islice(strays, _SAMPLE_STRAYS))
        if self._strays and self._refuses_text:
            amounts = self.written_amounts()
            stray = [*amounts, *self._strays][0]
            raise DataError(
                f"column {self._name!r} cannot be binned, since {stray!r} is no number",
                _make_numbers(stray),
                *["pass unknown='missing'"] * (isinstance(stray, str) and not amounts),
            )
        return np.zeros(0) if self.is_text else coded.by_row(numbers)

    def _note_strays(self, labels: Iterable[Label]) -> None:
        if len(self._strays) <= _MOST_STRAYS:
            self._strays |= dict.fromkeys(labels)
        self.is_text |= not self._are_named and len(self._strays) > _MOST_STRAYS


def _make_numbers(example: Label) -> str:
    has_comma = "," in str(example) and bool(_WRITTEN_AMOUNT.fullmatch(str(example)))
    return "make its cells numbers" + " (pandas.read_csv takes decimal= and thousands=)" * has_comma


def _in_one(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _with_same_extremes(values: np.ndarray, most: int) -> np.ndarray:
    """A few of the values, if the first rows show that there are over `most`. It saves a sort."""
    head = values[: _HEAD_ROWS + 4 * most]
    if len(Tally.of(head).values) <= most:
        return values
    ends = [np.fmin.reduce(values), np.fmax.reduce(values)]
    return np.append(head, ends) if np.isfinite(ends).all() else values
