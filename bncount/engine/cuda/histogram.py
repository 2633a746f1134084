"""The shared-memory histogram for NVIDIA GPUs. CuPy translates this Python into CUDA.

One thread block runs on each multiprocessor. A panel's first cells are *near*, in the block's
shared memory, and those that do not fit are *far*, in global memory. A warp takes one group over
a *slab* of 128 rows, so each of its threads has a *quad* of four.

Codes that lie column by column are read where they are. Of those that lie row by row, the block
copies in a *tile* of 64 KB at most, and counts it while the next waits in registers.

The plan is a vector of pairs of 32-bit numbers. Each group has one, (offset, first axis << 16 |
last axis + 1), and each axis has one, (the first row's byte, stride).
"""

import warnings
from collections.abc import Callable
from typing import Any

from cupyx import jit
from numpy import float64, int32, int64, uint8, uint32, uint64

THREADS = 1024
SLAB = 128

_WARP = 0xFFFFFFFF


def _device_rawkernel(function: Callable[..., Any]) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(device=True)(function)


def tile_bytes(width: int, slabs: int) -> int:
    """A quad takes an odd number of 4-byte words, which puts a warp's threads in 32 banks."""
    return slabs * SLAB * (width | 1)


def histogram(
    width: int, slabs: int, by_row: bool, weight_type: type | None
) -> Callable[..., None]:
    """The kernel for rows that are `width` bytes apart, in tiles of 1, 2, 4, ... slabs.

    Totals are float64 with float64 weights, and int32 with none or with uint8 weights of 0 or 1.
    """
    counts_rows, has_weights = weight_type is not float64, weight_type is not None
    total_type = int32 if counts_rows else float64
    tile_type = uint64 if width % 2 else uint32
    zero, rows = total_type(0), slabs * SLAB
    tile_words, plan_at = by_row * rows * width // 8, by_row * tile_bytes(width, slabs) // 8

    @_device_rawkernel
    def word(words: Any, at: int, end: int) -> Any:
        return words[at] if at < tile_words and at < end else uint64(0)

    @_device_rawkernel
    def fetch(words: Any, at: int, end: int) -> Any:
        return (
            word(words, at, end),
            word(words, at + THREADS, end),
            word(words, at + 2 * THREADS, end),
            word(words, at + 3 * THREADS, end),
        )

    @_device_rawkernel
    def put(tile: Any, at: int, value: Any) -> None:
        if at < tile_words:
            if width % 2:
                tile[at] = value
            else:
                halves = tile + 2 * at + uint32(2 * at) // uint32(width)
                halves[0], halves[1] = uint32(value), uint32(value >> uint64(32))

    @_device_rawkernel
    def store(tile: Any, at: int, a: Any, b: Any, c: Any, d: Any) -> None:
        put(tile, at, a)
        put(tile, at + THREADS, b)
        put(tile, at + 2 * THREADS, c)
        put(tile, at + 3 * THREADS, d)

    @_device_rawkernel
    def byte(row: int, in_quad: int, stop: int) -> int:
        if by_row:
            return in_quad * width
        else:
            return min(row + in_quad, stop - 1) * width

    @_device_rawkernel
    def weigh(weights: Any, row: int, first: int, stop: int) -> Any:
        if row < first or row >= stop:
            return zero
        if has_weights:
            return total_type(weights[row])
        else:
            return total_type(1)

    @_device_rawkernel
    def add(near: Any, n_near: int, far: Any, n_cells: int, cell: Any, weight: Any) -> None:
        if weight > zero:
            if cell < n_near:
                jit.atomic_add(near, cell, weight)
            elif cell < n_cells:
                jit.atomic_add(far, cell, weight)

    @_device_rawkernel
    def add_one(near: Any, n_near: int, cell: Any, weight: Any) -> None:
        """The hardware merges a warp's additions to one cell, but only of a literal 1."""
        jit.atomic_add(near, min(cell, uint32(n_near)) if weight else uint32(n_near), 1)

    def add_rows(
        totals: Any,  # `copies` vectors of `n_cells`
        codes: Any,  # bytes
        words: Any,  # the same, from an 8-byte boundary
        weights: Any,
        plan: Any,
        first: int,
        stop: Any,
        n_plan: int,
        n_groups: int,
        n_near_groups: int,
        n_near: int,  # one more cell takes what is not counted
        n_cells: int,
        copies: int,
    ) -> None:
        # The mask tells the compiler which of a thread's words lie past every tile.
        thread, block = int32(jit.threadIdx.x) & (THREADS - 1), int32(jit.blockIdx.x)
        warp = thread >> 5
        quad = (warp & (slabs - 1)) * 32 + (thread & 31)
        # Shared memory holds the tile, the plan and the near cells.
        tile = jit.shared_memory(tile_type, None)
        if by_row:  # noqa: SIM108, as CuPy cannot choose between pointers in an expression
            source = jit.shared_memory(uint8, None) + 4 * quad * (width | 1)
        else:
            source = codes
        pairs = jit.shared_memory(uint64, None) + plan_at
        near = jit.shared_memory(total_type, None) + (plan_at + n_plan) * (8 // zero.itemsize)
        far = totals + block % copies * n_cells
        for i in range(thread, n_near, THREADS):
            near[i] = zero
        for i in range(thread, n_plan, THREADS):
            pairs[i] = plan[i]
        jit.syncthreads()

        a, b, c, d = fetch(words, thread, 0)
        e, f, g, h = fetch(words, thread, 0)
        stride = int32(jit.gridDim.x) * rows
        start = block * rows - stride  # the first turn only fetches
        while start < stop:
            row = start + 4 * quad
            w0, w1 = weigh(weights, row, first, stop), weigh(weights, row + 1, first, stop)
            w2, w3 = weigh(weights, row + 2, first, stop), weigh(weights, row + 3, first, stop)
            r0, r1, r2, r3 = (
                byte(row, 0, stop),
                byte(row, 1, stop),
                byte(row, 2, stop),
                byte(row, 3, stop),
            )
            if by_row:
                jit.syncthreads()
                store(tile, thread, a, b, c, d)
                store(tile, thread + 4 * THREADS, e, f, g, h)
                jit.syncthreads()
            # The far groups go first, so that their slow additions overlap the others.
            group = n_groups - 1 - warp // slabs if start >= 0 else -1
            start += stride
            coming = words + (int64(start) * width >> 3)
            end = (max(min(stop - start, rows), 0) * width + 7) >> 3
            a, b, c, d = fetch(coming, thread, end)
            e, f, g, h = fetch(coming, thread + 4 * THREADS, end)

            while group >= 0:
                pair = pairs[group]
                c0, c1, c2, c3 = uint32(pair), uint32(pair), uint32(pair), uint32(pair)
                axis, last = uint32(pair >> uint64(48)), uint32(pair >> uint64(32)) & uint32(0xFFFF)
                while axis != last:
                    pair = pairs[axis]
                    code, place = source + int32(pair), uint32(pair >> uint64(32))
                    c0 += code[r0] * place
                    c1 += code[r1] * place
                    c2 += code[r2] * place
                    c3 += code[r3] * place
                    axis += uint32(1)
                if counts_rows and group < n_near_groups:
                    add_one(near, n_near, c0, w0)
                    add_one(near, n_near, c1, w1)
                    add_one(near, n_near, c2, w2)
                    add_one(near, n_near, c3, w3)
                else:
                    # Other additions to one cell queue up, so the warp sums a likely cell itself.
                    hot = jit.shfl_sync(_WARP, c0, 0, width=32)
                    held = (w0 if c0 == hot else zero) + (w1 if c1 == hot else zero)
                    held += (w2 if c2 == hot else zero) + (w3 if c3 == hot else zero)
                    for bit in jit.range(5, unroll=True):
                        held += jit.shfl_xor_sync(_WARP, held, 1 << bit, width=32)
                    held = (zero if c0 == hot else w0) if thread & 31 else held
                    add(near, n_near, far, n_cells, c0, held)
                    add(near, n_near, far, n_cells, c1, zero if c1 == hot else w1)
                    add(near, n_near, far, n_cells, c2, zero if c2 == hot else w2)
                    add(near, n_near, far, n_cells, c3, zero if c3 == hot else w3)
                group -= THREADS // 32 // slabs

        jit.syncthreads()
        for i in range(thread, n_near, THREADS):
            add(near, 0, far, n_cells, i, near[i])

    return add_rows
