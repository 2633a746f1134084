"""The counting kernel."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from bncount.kernels.plan import AXES_PER_PASS, Program

_INTO_VECTOR = lax.ScatterDimensionNumbers((), (0,), (0,))


def flat_index(offset: jax.Array, terms: Iterable[tuple[jax.Array, jax.Array]]) -> jax.Array:
    """`offset + sum(code * stride)`, in the type of `offset`. The codes must be in range."""
    for codes, stride in terms:
        codes, stride = (lax.convert_element_type(x, offset.dtype) for x in (codes, stride))
        offset = lax.add(offset, lax.mul(codes, stride))
    return offset


def segment_add(totals: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """Add each weight to its cell. An index past the end is skipped."""
    return lax.scatter_add(totals, index[:, None], weights, _INTO_VECTOR, mode="drop")


def _at(array: jax.Array, position: ArrayLike) -> jax.Array:
    return lax.dynamic_index_in_dim(array, position, keepdims=False, allow_negative_indices=False)


@partial(
    jax.jit,
    static_argnames=("tile", "index_type"),
    donate_argnames="totals",
    # Each core already runs a call of its own, so XLA's threads would only get in the way.
    compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
)
def add_block(
    totals: jax.Array,
    codes: jax.Array,
    weights: jax.Array,
    program: Program,
    tiles: jax.Array,
    *,
    tile: int,
    index_type: str,
) -> jax.Array:
    """Add a block of rows to the tables of a panel.

    `codes` holds the block's columns end to end, each `tiles * tile` rows long. The plan and
    the length are data, not shapes, so neither a new network nor a new row count recompiles.
    """

    def add_tile(step: jax.Array, totals: jax.Array) -> jax.Array:
        group, row_tile = lax.div(step, tiles), lax.rem(step, tiles)
        offset, lane_mask, lane_stride, passes = jnp.unstack(_at(program.tables, group))

        def read(vector: jax.Array, column: jax.Array | int) -> jax.Array:
            start = (column * tiles + row_tile) * tile
            return lax.dynamic_slice(vector, (start,), (tile,), allow_negative_indices=False)

        def add_axes(done: ArrayLike, index: jax.Array) -> jax.Array:
            numbers = jnp.unstack(_at(_at(program.axes, group), done))
            columns, strides = numbers[:AXES_PER_PASS], numbers[AXES_PER_PASS:]
            return flat_index(index, zip([read(codes, c) for c in columns], strides, strict=True))

        cell = add_axes(np.uint32(0), lax.full((tile,), 0, index_type))
        cell = lax.fori_loop(np.uint32(1), passes, add_axes, cell)
        lane = lax.iota(jnp.uint32, tile) & lane_mask
        index = offset + lane * lane_stride + cell.astype(jnp.uint32)
        return segment_add(totals, index, read(weights, 0))

    return lax.fori_loop(np.uint32(0), program.groups * tiles, add_tile, totals)
