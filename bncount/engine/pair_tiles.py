"""The counts of all pairs of variables, by a matrix product or by bundles.

Each is far the faster somewhere. `chow_liu` on 1,556 binary columns takes a tenth of the time by
the product, and on 48 columns of up to 67 states a quarter of the time by bundles.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, groupby
from typing import NamedTuple

import numpy as np

from bncount.core.memory import slices_of
from bncount.engine.bundles import MOST_STATES, Bundles, Key
from bncount.engine.code_matrix import MOST_BYTES, CodeMatrix

_GROUP_STATES = 512
_BITS = 12  # half of what float32 holds exactly
_BLOCK_ROWS = 2**_BITS - 1

# Rough nanoseconds, for the choice between a product and bundles.
_MULTIPLY, _INDICATOR, _UPDATE, _CELL, _TABLE, _BUNDLE = 0.01, 0.5, 1.0, 6.0, 1e4, 1e5
_WAKING = 3e6  # the threads of BLAS, which spin on afterwards, and stall on a busy machine


class Group(NamedTuple):
    """Variables with the same number of states."""

    variables: np.ndarray
    size: int


# The tables of all pairs from two groups, as [first state, first variable, second state, ...].
Tile = tuple[Group, Group, np.ndarray]


def starts_of(sizes: Sequence[int]) -> np.ndarray:
    return np.cumsum(sizes, dtype=np.intp) - np.array(sizes, np.intp)


def positions_of(group: Group, starts: np.ndarray) -> np.ndarray:
    return (starts[group.variables] + np.arange(group.size)[:, None]).ravel()


def groups_of(sizes: Sequence[int], variables: Sequence[int]) -> list[Group]:
    groups = []
    for size, same in groupby(sorted(variables, key=sizes.__getitem__), sizes.__getitem__):
        alike = np.array(list(same))
        parts = slices_of(len(alike), max(_GROUP_STATES // size, 1))
        groups += [Group(alike[part], size) for part in parts]
    return groups


def _bundle_cells(rows: int) -> int:
    return min(max(math.isqrt(rows // 8), 32), MOST_STATES)


def pair_tiles(rows: CodeMatrix, variables: list[int], exact: bool = False) -> Iterator[Tile]:
    """The tables of all pairs of some variables. If `exact`, an empty cell is exactly 0."""
    sizes, groups = [rows.sizes[v] for v in variables], groups_of(rows.sizes, variables)
    # The product finds some counts by subtraction, which rounds if the weights are fractions.
    can_multiply = rows.has_whole_weights or not exact
    if not sizes or (can_multiply and _suits_product(sizes, len(rows), rows.weights is not None)):
        return _product_tiles(rows, groups)
    matrix, starts = np.zeros((sum(sizes), sum(sizes))), np.zeros(len(rows.sizes), np.intp)
    starts[variables] = starts_of(sizes)
    add_pairs(matrix, rows if len(variables) == len(rows.sizes) else rows.of(variables))
    return matrix_tiles(matrix, starts, groups)


def _suits_product(sizes: list[int], rows: int, weighted: bool) -> bool:
    """A product costs by the square of the states, and bundles by that of their logarithm."""
    if 8 * sum(sizes) ** 2 > MOST_BYTES:
        return True
    indicators, cells = sum(sizes) - len(sizes), max(_bundle_cells(rows), *sizes)
    product = rows * indicators * (indicators * _MULTIPLY + _INDICATOR * len(set(sizes)))
    product *= 3 if weighted else 1
    bundles = 1 + sum(map(math.log, sizes)) / math.log(cells) * 1.15
    tables = bundles**2 / 2 * (rows * _UPDATE + cells**2 * _CELL + _TABLE) + bundles * _BUNDLE
    # A very small product wakes no threads.
    return product + min(10 * product, _WAKING) < tables + sum(sizes) ** 2 * _CELL


def _product_tiles(rows: CodeMatrix, groups: list[Group]) -> Iterator[Tile]:
    """Multiply indicators of all states but the first, whose counts follow by subtraction."""
    exact, weights = (np.intp, None) if rows.weights is None else (np.float64, rows.weights)
    total = len(rows) if weights is None else weights.sum()

    def indicators(group: Group, part: slice) -> np.ndarray:
        states = np.arange(1, group.size, dtype=rows.codes.dtype)[:, None, None]
        return (rows.codes[group.variables, part] == states).reshape(-1, part.stop - part.start)

    def product(first: Group, second: Group) -> np.ndarray:
        shape = first.size, len(first.variables), second.size, len(second.variables)
        counts = np.zeros(shape, exact)
        inner = counts[1:, :, 1:]
        for part in slices_of(len(rows), _BLOCK_ROWS):
            left = indicators(first, part)
            right = left if first is second else indicators(second, part)
            if weights is None:
                inner += _both_true(left, right).reshape(inner.shape)
            else:
                inner += ((left * weights[part]) @ right.astype(np.float64).T).reshape(inner.shape)
        return counts

    margins: list[np.ndarray] = []
    for j, second in enumerate(groups):
        for i in range(j, -1, -1):
            counts = product(groups[i], second)
            if i == j:
                later = np.einsum("avav->av", counts[1:, :, 1:])
                margins.append(np.vstack([total - later.sum(axis=0), later]))
            counts[1:, :, 0] = margins[i][1:, :, None] - counts[1:, :, 1:].sum(axis=2)
            counts[0] = margins[j] - counts[1:].sum(axis=0)
            yield groups[i], second, counts if weights is None else counts.clip(0)


def _both_true(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right.T` for booleans. Two counts share each float32, which halves the work."""
    if left is right:  # BLAS saves the same half by symmetry
        ones = left.astype(np.float32)
        return (ones @ ones.T).astype(np.int32)
    half = len(left) // 2
    packed = left[half:].astype(np.uint16)
    packed[:half] |= left[:half] * np.uint16(2**_BITS)
    counts = (packed.astype(np.float32) @ right.astype(np.float32).T).astype(np.int32)
    return np.vstack([counts[:half] >> _BITS, counts & _BLOCK_ROWS])


def matrix_tiles(matrix: np.ndarray, starts: np.ndarray, groups: list[Group]) -> Iterator[Tile]:
    for first, second in combinations_with_replacement(groups, 2):
        counts = matrix[np.ix_(positions_of(first, starts), positions_of(second, starts))]
        yield first, second, counts.reshape(first.size, -1, second.size, len(second.variables))


def add_pairs(matrix: np.ndarray, rows: CodeMatrix) -> None:
    """Count into a symmetric matrix that has a row and a column for each state of each variable."""
    starts = starts_of(rows.sizes)
    bundles = Bundles(rows, _bundle_cells(len(rows)))
    positions, slot = starts[bundles.owner] + bundles.state, bundles.first_slot
    keys = [Key(codes, bundles.widths[b], b) for b, codes in enumerate(bundles.codes)]
    for b, by_code in enumerate(bundles.counts(keys)):
        counts = bundles.in_slot(slice(b, b + 1)) @ by_code
        own, later = positions[slot[b] : slot[b + 1]], positions[slot[b] :]
        matrix[own[:, None], later] += counts
        matrix[later[len(own) :, None], own] += counts[:, len(own) :].T
    wide = [v for v, size in enumerate(rows.sizes) if size > MOST_STATES]
    pairs = [(a, b) for a in wide for b in range(len(starts)) if a < b or b not in wide]
    for pair, table in zip(pairs, rows.tables(pairs) if pairs else [], strict=True):
        first, second = (slice(starts[v], starts[v] + rows.sizes[v]) for v in pair)
        matrix[first, second] += table
        matrix[second, first] += table.T
    for a in wide:
        states = starts[a] + np.arange(rows.sizes[a])
        matrix[states, states] += rows.margin(a)
