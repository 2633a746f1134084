"""The kernels that run a panel over a block of rows: one scatters, and one gathers.

`codes` holds the block's columns end to end, each `tiles * tile` rows long. The plan and the
length are data, not shapes, so neither a new network nor a new row count recompiles.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from bncount.kernels.cells import flat_index, gather, segment_add
from bncount.kernels.program import AXES_PER_PASS, NOWHERE, KernelShape, Program

engine_jit = partial(
    jax.jit,
    # Each core already runs a call of its own, so XLA's threads would only get in the way.
    compiler_options={"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
)


def at(array: jax.Array, position: ArrayLike) -> jax.Array:
    return lax.dynamic_index_in_dim(array, position, keepdims=False, allow_negative_indices=False)


def tile_of(vector: jax.Array, number: jax.Array, tile: int) -> jax.Array:
    return lax.dynamic_slice(vector, (number * tile,), (tile,), allow_negative_indices=False)


def cell_in_table(
    column: Callable[[jax.Array], jax.Array],
    axes: jax.Array,
    passes: jax.Array | int,
    start: jax.Array,
) -> jax.Array:
    """Add to `start` each row's position in one table. A Python number of passes is unrolled."""

    def add_axes(done: ArrayLike, index: jax.Array) -> jax.Array:
        numbers = jnp.unstack(at(axes, done))
        columns = map(column, numbers[:AXES_PER_PASS])
        return flat_index(index, zip(columns, numbers[AXES_PER_PASS:], strict=True))

    cell = add_axes(np.uint32(0), start)
    if isinstance(passes, int):
        for done in range(1, passes):
            cell = add_axes(np.uint32(done), cell)
    else:
        cell = lax.fori_loop(np.uint32(1), passes, add_axes, cell)
    return cell


def _cell_in_group(
    column: Callable[[jax.Array], jax.Array],
    program: Program,
    group: jax.Array,
    start: jax.Array,
    shape: KernelShape,
) -> jax.Array:
    passes = shape.passes or at(program.passes, group)
    return cell_in_table(column, at(program.axes, group), passes, start)


@partial(engine_jit, static_argnames=("tile", "shape"), donate_argnames="totals")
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
    """Add a block of rows to the tables of a panel."""

    _, page_cells, lanes, copies, width, _ = shape
    index_type = np.min_scalar_type(page_cells * lanes - 1)
    # Lanes lie side by side in a cell, and copies end to end. A panel has at most one kind.
    replica = lax.iota(index_type, tile) % (lanes * copies)
    replica *= 1 if copies == 1 else page_cells // copies

    def add_page(number: jax.Array, totals: jax.Array) -> jax.Array:
        start, first_step, end_step = jnp.unstack(at(program.pages, number))

        def add_tile(row_tile: jax.Array, page: jax.Array) -> jax.Array:
            def column(number: jax.Array) -> jax.Array:
                return tile_of(codes, number * tiles + row_tile, tile)

            def index_of(group: jax.Array) -> jax.Array:
                offset = ((at(program.offsets, group) - start) * lanes).astype(index_type)
                return _cell_in_group(column, program, group, offset + replica, shape)

            def add_step(step: jax.Array, page: jax.Array) -> jax.Array:
                index = jnp.concatenate([index_of(step * width + g) for g in range(width)])
                return segment_add(page, index, added)

            added = jnp.tile(tile_of(weights, row_tile, tile).astype(totals.dtype), width)
            return lax.fori_loop(first_step, end_step, add_step, page)

        add_rows = partial(lax.fori_loop, np.uint32(0), tiles, add_tile)
        page = lax.dynamic_slice(totals, (start,), (page_cells,))
        if lanes == 1:
            page = add_rows(page)
        else:
            by_lane = add_rows(jnp.zeros(page_cells * lanes, page.dtype))
            page += sum(
                lax.slice(by_lane, (lane,), by_lane.shape, (lanes,)) for lane in range(lanes)
            )
        return lax.dynamic_update_slice(totals, page, (start,))

    return lax.fori_loop(np.uint32(0), in_this_thread(program.page_count), add_page, totals)


@partial(engine_jit, static_argnames=("tile", "shape"), donate_argnames="sums")
def gather_block(
    sums: jax.Array,
    codes: jax.Array,
    weights: jax.Array,
    cells: jax.Array,
    program: Program,
    tiles: jax.Array,
    *,
    tile: int,
    shape: KernelShape,
) -> jax.Array:
    """Add to each row's sum its cell in each table of a panel. A row of weight 0 gets NaN."""

    def sum_tile(row_tile: jax.Array, sums: jax.Array) -> jax.Array:
        def column(number: jax.Array) -> jax.Array:
            return tile_of(codes, number * tiles + row_tile, tile)

        def add_step(step: jax.Array, total: jax.Array) -> jax.Array:
            for g in range(shape.groups_per_step):
                group = step * shape.groups_per_step + g
                offset = at(program.offsets, group)
                cell = _cell_in_group(
                    column, program, group, jnp.zeros(tile, shape.index_type), shape
                )
                found = gather(cells, offset + cell.astype(jnp.uint32))
                total += jnp.where(offset == np.uint32(NOWHERE), 0.0, found) if g else found
            return total

        counted = tile_of(weights, row_tile, tile) > 0
        total = jnp.where(counted, tile_of(sums, row_tile, tile), jnp.nan)
        total = lax.fori_loop(np.uint32(0), program.steps, add_step, total)
        return lax.dynamic_update_slice(sums, total, (row_tile * tile,))

    return lax.fori_loop(np.uint32(0), in_this_thread(tiles), sum_tile, sums)


def in_this_thread(turns: jax.Array) -> jax.Array:
    """Return `turns`, which is never 0; on the CPU, by way of a callback that is never called.

    XLA runs a program that has a callback in the caller's thread, whose cache holds the block.
    Otherwise it hands the program to another thread, which costs a tenth of the speed.
    """
    callback = partial(jax.pure_callback, np.asarray, jax.ShapeDtypeStruct((), turns.dtype))
    return lax.platform_dependent(
        turns, cpu=lambda n: lax.cond(n == 0, callback, jnp.asarray, n), default=lambda n: n
    )


@partial(jax.jit, static_argnames="copies")
def sum_copies(totals: jax.Array, copies: int) -> jax.Array:
    return totals.reshape(copies, -1).sum(axis=0, dtype=totals.dtype)
