"""The counting kernel."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from bncount.kernels.plan import AXES_PER_PASS, KernelShape, Program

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
    static_argnames=("tile", "shape"),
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
    shape: KernelShape,
) -> jax.Array:
    """Add a block of rows to the tables of a panel.

    `codes` holds the block's columns end to end, each `tiles * tile` rows long. The plan and
    the length are data, not shapes, so neither a new network nor a new row count recompiles.
    """

    def add_tile(turn: jax.Array, totals: jax.Array) -> jax.Array:
        step, row_tile = lax.div(turn, tiles), lax.rem(turn, tiles)

        def read(vector: jax.Array, column: jax.Array | int) -> jax.Array:
            start = (column * tiles + row_tile) * tile
            return lax.dynamic_slice(vector, (start,), (tile,), allow_negative_indices=False)

        def index_of(group: jax.Array) -> jax.Array:
            offset, lane_mask, lane_stride, passes = jnp.unstack(_at(program.tables, group))

            def add_axes(done: ArrayLike, index: jax.Array) -> jax.Array:
                numbers = jnp.unstack(_at(_at(program.axes, group), done))
                columns = [read(codes, column) for column in numbers[:AXES_PER_PASS]]
                return flat_index(index, zip(columns, numbers[AXES_PER_PASS:], strict=True))

            cell = add_axes(np.uint32(0), lax.full((tile,), 0, shape.index_type))
            if shape.passes is None:
                cell = lax.fori_loop(np.uint32(1), passes, add_axes, cell)
            for done in range(1, shape.passes or 0):
                cell = add_axes(np.uint32(done), cell)
            lane = lax.iota(jnp.uint32, tile) & lane_mask
            return offset + lane * lane_stride + cell.astype(jnp.uint32)

        width = shape.groups_per_step
        index = jnp.concatenate([index_of(step * width + g) for g in range(width)])
        return segment_add(
            totals, index, jnp.concatenate([read(weights, 0).astype(totals.dtype)] * width)
        )

    turns = program.steps * tiles
    turns = lax.platform_dependent(turns, cpu=_in_the_calling_thread, default=lambda same: same)
    return lax.fori_loop(np.uint32(0), turns, add_tile, totals)


def _in_the_calling_thread(turns: jax.Array) -> jax.Array:
    """Return `turns`, which is never 0, by way of a host callback that is never called.

    XLA runs a program that has a callback in the caller's thread, whose cache holds the block.
    Otherwise it hands the program to another thread, which costs a tenth of the speed.
    """
    like = jax.ShapeDtypeStruct((), turns.dtype)
    return lax.cond(turns == 0, partial(jax.pure_callback, np.asarray, like), jnp.asarray, turns)


@partial(jax.jit, static_argnames="copies")
def sum_copies(totals: jax.Array, copies: int) -> jax.Array:
    return totals.reshape(copies, -1).sum(axis=0, dtype=totals.dtype)
