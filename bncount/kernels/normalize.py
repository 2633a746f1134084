"""From counts to conditional probabilities."""

import jax
import jax.numpy as jnp


@jax.jit
def normalize(cells: jax.Array, rows: jax.Array) -> jax.Array:
    """Divide each cell by the sum of its row. A row of zeros becomes uniform.

    `rows` gives each cell's row number, in rising order.
    """

    def row_sum(values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, rows, len(rows), indices_are_sorted=True)[rows]

    cells = jnp.where(row_sum(cells) > 0, cells, 1)
    return cells / row_sum(cells)
