"""The kernel of structure search: it counts columns against a key, where they already lie."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bncount.kernels.blocks import at, engine_jit, in_this_thread, tile_of
from bncount.kernels.cells import flat_index, segment_add

TILE = 2**12


@partial(engine_jit, static_argnames="cells")
def count_keyed(
    keys: jax.Array,
    codes: jax.Array,
    weights: jax.Array,
    starts: jax.Array,
    numbers: jax.Array,
    *,
    cells: int,
) -> jax.Array:
    """Sum the weights of some tiles into a `[code, key]` table for each of some columns.

    The codes of all columns are numbered end to end, with those of column `c` from `starts[c]`.
    The scalars come as one array of `numbers`, since each argument hands the GIL over.
    """
    bound, first_column, end_column, first_tile, end_tile, column_tiles = jnp.unstack(numbers)
    index_type = np.min_scalar_type(cells - 1)

    def add_tile(tile: jax.Array, totals: jax.Array) -> jax.Array:
        key, weight = tile_of(keys, tile, TILE).astype(index_type), tile_of(weights, tile, TILE)

        def add_column(column: jax.Array, totals: jax.Array) -> jax.Array:
            offset = (at(starts, column) - at(starts, first_column)) * bound
            code = tile_of(codes, column * column_tiles + tile, TILE)
            index = flat_index(key + offset.astype(index_type), [(code, bound)])
            return segment_add(totals, index, weight)

        return lax.fori_loop(first_column, end_column, add_column, totals)

    zeros = jnp.zeros(cells, weights.dtype)
    return lax.fori_loop(first_tile, in_this_thread(end_tile), add_tile, zeros)
