"""The products of a circuit, in the two forms that a sweep runs.

A dense node broadcasts its factors, which suits a product of many settings. A product of few
settings would take more NumPy calls than its arithmetic is worth. As a sum of logarithms it is a
sparse matrix times a vector, so one call serves all its factors, and other products besides.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map
from bncount.inference.contraction import combined
from bncount.inference.factors import Factor
from bncount.inference.plan import EVERY

# `Entries` pads a table with ones. In a table of addresses, those must lead to the number 1.
ONE = 1
FIRST_CELL = 2

_MANY_ENTRIES = 2**11  # enough to repay a NumPy call for each setting of a node's axes
_SCATTERED_ENTRIES = 2**16  # with more, `bincount` would hold the GIL for too long
_NODE_FACTORS = 2**19  # of all the cells of a sparse node: drafts are joined or cut to about this


class Link(NamedTuple):
    """Entry `i` reads the addresses `columns[..., ids[i]]`. The columns are all different."""

    columns: np.ndarray
    ids: np.ndarray
    depth: int  # of the node that writes to those addresses; 0 for a table

    @property
    def is_padded(self) -> bool:
        """Whether the entries with the id 0 lack this factor, and read a 1 in its place."""
        return bool(self.columns.flat[0] == ONE)


class Dense(NamedTuple):
    """A product of the shape `shape`, whose factors hold addresses."""

    factors: list[Factor]
    shape: tuple[int, ...]
    sums: bool  # whether the first axis is summed out
    result: slice

    @property
    def nbytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) + 128 for factor in self.factors for part in factor)

    def product(self, logs: np.ndarray) -> np.ndarray:
        read = (Factor(logs.take(f.array), f.places, f.chosen) for f in self.factors)
        return combined(read, np.add, self.shape)

    def hand_back(self, shares: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """The addresses that the product reads, and what each gets of its cells' shares."""
        return [(f.array.ravel(), _share_of(f, shares).ravel()) for f in self.factors]


class Draft(NamedTuple):
    """A product that is to become part of a sparse node."""

    reads: np.ndarray  # addresses
    columns: np.ndarray  # for each term of the sums: the places in `reads` of all cells' factors
    lengths: np.ndarray  # how many factors each of a term's cells has
    sums: bool
    result: slice


class Sparse(NamedTuple):
    """A product of the shape `(terms, results)`. A matrix of ones marks what each cell reads."""

    reads: np.ndarray  # the address of each of the matrix's columns
    matrix: Any
    transposed: Any  # it shares the matrix's arrays
    shape: tuple[int, int]
    sums: bool
    result: Any  # a slice, or the addresses

    @property
    def nbytes(self) -> int:
        arrays = self.reads, self.matrix.indices, self.matrix.indptr, self.result
        return sum(getattr(array, "nbytes", 0) + 256 for array in arrays)

    def product(self, logs: np.ndarray) -> np.ndarray:
        return (self.matrix @ logs.take(self.reads)).reshape(self.shape)

    def hand_back(self, shares: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self.reads, self.transposed @ shares.ravel())]


Node = Dense | Sparse


def dense(links: Sequence[Link], shape: tuple[int, ...], sums: bool, result: slice) -> Dense:
    factors = sorted(map(_factor, links), key=lambda factor: factor.chosen is not EVERY)
    return Dense(factors, (*shape, len(links[0].ids)), sums, result)


def draft(links: Sequence[Link], shape: tuple[int, ...], sums: bool, result: slice) -> Draft:
    starts = [0, *accumulate(link.columns.shape[-1] for link in links)]
    reads = np.empty((*shape, starts[-1]), np.intp)
    for link, start, stop in zip(links, starts, starts[1:], strict=False):
        reads[..., start:stop] = link.columns
    ids = np.array([link.ids for link in links], np.int32)
    is_read = ids >= np.array([[link.is_padded] for link in links])
    ids += np.array(starts[:-1], np.int32)[:, None]
    settings, terms = math.prod(shape), shape[0] if sums else 1
    columns = np.arange(0, reads.size, starts[-1], dtype=np.int32)[:, None] + ids.T[is_read.T]
    lengths = np.empty((settings // terms, ids.shape[1]), np.int32)
    lengths[:] = is_read.sum(axis=0, dtype=np.int32)
    return Draft(reads.ravel(), columns.reshape(terms, -1), lengths.ravel(), sums, result)


def levels_of(products: Sequence[tuple[int, Dense | Draft]]) -> list[list[Node]]:
    """Group products by their depths, so that each level reads only earlier ones."""
    levels: list[list[Node]] = [[] for _ in range(max((d for d, _ in products), default=0))]
    alike = defaultdict(list)
    for depth, product in products:
        if isinstance(product, Dense):
            levels[depth - 1].append(product)
        else:
            alike[depth, len(product.columns), product.sums].append(product)
    runs = [(depth, run) for (depth, *_), drafts in alike.items() for run in _runs(drafts)]
    pays = sum(one.columns.size for _, run in runs for one in run) > 2 * _NODE_FACTORS
    for depth, node in parallel_map(lambda run: (run[0], _sparse(run[1])), runs, pays):
        levels[depth - 1].append(node)
    return levels


def _runs(drafts: Sequence[Draft]) -> Iterator[list[Draft]]:
    """Even shares of the work, each for one node."""
    run, size = list[Draft](), 0
    for one in sorted(drafts, key=lambda one: -one.columns.size):
        if one.columns.size > _NODE_FACTORS:
            yield from ([piece] for piece in _pieces(one))
            continue
        if run and size + one.columns.size > _NODE_FACTORS:
            yield run
            run, size = [], 0
        run.append(one)
        size += one.columns.size
    if run:
        yield run


def _pieces(whole: Draft) -> Iterator[Draft]:
    reads, columns, lengths, sums, result = whole
    stop, pieces = 0, round(columns.size / _NODE_FACTORS)
    for part in slices_of(len(lengths), math.ceil(len(lengths) / pieces)):
        start, stop = stop, stop + int(lengths[part].sum())
        written = slice(result.start + part.start, result.start + part.stop)
        yield Draft(reads, columns[:, start:stop], lengths[part], sums, written)


def _sparse(drafts: Sequence[Draft]) -> Sparse:
    result: Any
    reads, columns, lengths, sums, result = drafts[0]
    if drafts[1:]:
        offsets = accumulate((len(one.reads) for one in drafts), initial=0)
        columns = np.hstack([one.columns + n for one, n in zip(drafts, offsets, strict=False)])
        reads = np.concatenate([one.reads for one in drafts])
        lengths = np.concatenate([one.lengths for one in drafts])
        result = np.concatenate([np.arange(one.result.start, one.result.stop) for one in drafts])
    elif not columns.flags.c_contiguous:  # a piece needs only some of its draft's reads
        is_used = np.zeros(len(reads), bool)
        is_used[columns := columns.astype(np.intp)] = True
        reads, columns = reads[is_used], (is_used.cumsum(dtype=np.int32) - 1).take(columns)
    shape = len(columns), len(lengths)
    starts = np.zeros(math.prod(shape) + 1, np.int32)
    firsts = columns.shape[1] * np.arange(len(columns), dtype=np.int32)
    np.add(firsts[:, None], lengths.cumsum(dtype=np.int32), out=starts[1:].reshape(shape))
    matrix = _matrix(columns.ravel(), starts, len(reads))
    return Sparse(reads, matrix, matrix.T, shape, sums, result)


def _matrix(columns: np.ndarray, starts: np.ndarray, width: int) -> Any:
    """Row `i` has ones in `columns[starts[i] : starts[i + 1]]`. Its products release the GIL."""
    from scipy.sparse import csr_array  # slow to import, and no query needs it

    ones = _ones(len(columns).bit_length())[: len(columns)]
    return csr_array((ones, columns, starts), (len(starts) - 1, width))


@lru_cache(maxsize=32)
def _ones(bits: int) -> np.ndarray:
    """The matrices share their values. SciPy would copy a view of under half of an array."""
    return np.ones(2**bits - 1)


def _factor(link: Link) -> Factor:
    """The cheapest way to read a link."""
    columns, ids, _ = link
    width = columns.shape[-1]
    if width == 1:
        return Factor(columns, None, EVERY)
    if len(ids) >= _MANY_ENTRIES:
        if link.is_padded and 4 * np.count_nonzero(ids) < len(ids):
            chosen = np.flatnonzero(ids)
            return Factor(columns.take(ids[chosen], axis=-1), None, chosen)
        if 4 * width < len(ids) and columns.size > width:
            return Factor(columns, ids.astype(np.intp), EVERY)
    return Factor(columns.take(ids, axis=-1), None, EVERY)


def _share_of(factor: Factor, shares: np.ndarray) -> np.ndarray:
    """Undo the factor's gather and broadcast, by adding up."""
    array, places, chosen = factor
    if chosen is not EVERY:
        shares = shares.take(chosen, axis=-1)
    shape = array.shape if places is None else (*array.shape[:-1], len(places))
    if shape != shares.shape:
        axes = tuple(axis for axis, size in enumerate(shape) if size < shares.shape[axis])
        shares = np.add.reduce(shares, axes)
    if places is None:
        return shares
    rows = shares.reshape(-1, len(places))
    if len(places) < _SCATTERED_ENTRIES:
        return np.array([np.bincount(places, row, array.shape[-1]) for row in rows])
    scatter = _matrix(places, np.arange(len(places) + 1), array.shape[-1]).T
    return np.array([scatter @ row for row in rows])
