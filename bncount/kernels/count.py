"""The counting kernel."""

from collections.abc import Iterable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

_INTO_VECTOR = lax.ScatterDimensionNumbers((), (0,), (0,))


def flat_index(offset: jax.Array, terms: Iterable[tuple[jax.Array, jax.Array]]) -> jax.Array:
    """`offset + sum(code * stride)`, in the type of `offset`. The codes must be in range."""
    for codes, stride in terms:
        offset = lax.add(offset, lax.mul(lax.convert_element_type(codes, offset.dtype), stride))
    return offset


def segment_add(totals: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """Add each weight to its cell. An index past the end is skipped."""
    return lax.scatter_add(totals, index[:, None], weights, _INTO_VECTOR, mode="drop")


@partial(jax.jit, static_argnames="tile", donate_argnames="totals")
def add_block(
    totals: jax.Array,
    codes: jax.Array,
    weights: jax.Array,
    program: jax.Array,
    extent: jax.Array,
    *,
    tile: int,
) -> jax.Array:
    """Add a block of rows to the tables of a panel.

    `codes` holds the block's columns end to end, and `program` is `Panel.program`. `extent`
    gives the groups in use and the tiles of rows in a column. They are data, not shapes,
    so neither a new network nor a new row count compiles again.
    """
    groups, tiles = extent[0], extent[1]

    def add_tile(step: jax.Array, totals: jax.Array) -> jax.Array:
        def read(vector: jax.Array, column: jax.Array | int) -> jax.Array:
            start = (column * tiles + lax.rem(step, tiles)) * tile
            return lax.dynamic_slice(vector, (start,), (tile,), allow_negative_indices=False)

        row = lax.dynamic_index_in_dim(program, lax.div(step, tiles), keepdims=False)
        offset, lane_mask, lane_stride, *axes = jnp.unstack(row)
        lane = lax.iota(jnp.uint32, tile) & lane_mask
        terms = [(read(codes, c), stride) for c, stride in zip(axes[::2], axes[1::2], strict=True)]
        index = flat_index(offset, [(lane, lane_stride), *terms])
        return segment_add(totals, index, read(weights, 0))

    return lax.fori_loop(jnp.uint32(0), groups * tiles, add_tile, totals)
