"""Parses the rows of a CSV file, a block on each core. Arrow's own stream parses on only one."""

import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from bncount.core.errors import DataError, warn_of_data
from bncount.core.parallel import core_count, parallel_map
from bncount.data.chunk import Chunk
from bncount.data.coding.number_cells import joined_cells
from bncount.data.coding.text import as_columns, step_cells
from bncount.data.sources.csv_cells import Block, parse_block
from bncount.data.sources.csv_header import Header

BLOCK_BYTES = 2**23
_LEAST_BYTES = 2**20
_TAIL_BYTES = 2**16  # where the end of a block is looked for
_BLOCK_COLUMNS = 512  # blocks grow with more, since each column of each block has a fixed cost
_JOINED_BYTES = 2**25
_JOINED_ROWS = 2**21
_LONGEST_QUOTE = 2**26


def parse_rows(
    start: bytes, stream: IO[bytes], size: int | None, header: Header
) -> Iterator[Chunk]:
    """Parse `start`, which follows the header, and then the rest of `stream`, of about `size`."""
    held: list[Block] = []
    rows = held_bytes = 0
    swallowed: list[str] = []
    for block in _parsed_blocks(start, stream, size, header):
        has_other_measurements = held and block.numbers.keys() != held[0].numbers.keys()
        if rows >= _JOINED_ROWS or held_bytes >= _JOINED_BYTES or has_other_measurements:
            yield _joined(held, header)
            held, rows, held_bytes = [], 0, 0
        held.append(block)
        rows += block.cells.codes.shape[1]
        held_bytes += block.cells.codes.nbytes + block.cells.labels.get_total_buffer_size()
        held_bytes += sum(own.cells.nbytes for own in block.numbers.values())
        swallowed = swallowed or block.swallowed
    yield _joined(held, header)
    if swallowed:
        warn_of_data(
            f"the cell {swallowed[0][:80]!r} may be rows between two stray quotes, which are not"
            " counted",
            "remove the quotes, or if it is one cell, its line breaks",
        )


def _joined(blocks: list[Block], header: Header) -> Chunk:
    """Each column of a chunk has a fixed cost, so a chunk has the rows of many blocks."""
    lengths = [block.cells.codes.shape[1] for block in blocks]
    coded: list[Any] = as_columns([block.cells for block in blocks]) if header.positions else []
    quoted = [block.quoted for block in blocks if block.quoted]
    for column, i in zip(coded, header.positions.values(), strict=True):
        column.dialect = header.dialect(i, (own[i] for own in quoted))
    for place in blocks[0].numbers:
        coded[place] = joined_cells([b.numbers[place] for b in blocks], coded[place].dialect)
    chunk = Chunk(dict(zip(header.positions, coded, strict=True)), sum(lengths))
    chunk.has_empty_lines = any(block.has_empty_lines for block in blocks)
    if any(block.blank is not None for block in blocks):
        pairs = zip(blocks, lengths, strict=True)
        chunk.blank = np.hstack(
            [np.zeros(n, bool) if b.blank is None else b.blank for b, n in pairs]
        )
    return chunk


def _parsed_blocks(
    start: bytes, stream: IO[bytes], size: int | None, header: Header
) -> Iterator[Block]:
    step = step_cells()  # it depends on the cores, of which a worker sees only its own

    def attempt(pieces: list[Any]) -> tuple[list[Any], Any]:
        try:
            return pieces, parse_block(b"".join([*pieces, b"\n"]), header, step)
        except DataError as error:
            return pieces, error

    scale = min(1 + len(header.positions) // _BLOCK_COLUMNS, 4)
    block_bytes = scale * BLOCK_BYTES
    if size:  # each core gets as many blocks as the others
        count = math.ceil(size / block_bytes / core_count()) * core_count()
        block_bytes = min(max(size // count, scale * _LEAST_BYTES), block_bytes)
    blocks = _blocks(start, stream, block_bytes)
    # A block is parsed on the guess that it begins a row. If the block before it ends inside
    # a quote, the guess was wrong, and the two are parsed again as one.
    unfinished: list[Any] = []
    for block, result in parallel_map(attempt, blocks, size is None or size > block_bytes):
        if unfinished:
            block, result = attempt(unfinished + block)
        if isinstance(result, DataError):
            raise result
        unfinished = [] if result else block
        if sum(map(len, unfinished)) > scale * _LONGEST_QUOTE:
            break
        if result:
            yield result
    if unfinished:
        raise DataError("a quoted cell never closes; the file is cut short or has a stray quote")


def _blocks(start: bytes, stream: IO[bytes], size: int) -> Iterator[list[bytes]]:
    """Yield runs of lines, each after its line break, in pieces that join without the GIL."""
    begun, held = [b"\n", start], len(start)
    while text := stream.read(size - held if held < size else min(size, _TAIL_BYTES)):
        if held >= size and (end := _last_row_end(begun, text)):
            yield [*begun, text[:end]]
            begun, held, text = [], 0, text[end:]
        elif held > size + _LONGEST_QUOTE:
            raise DataError(f"a line is longer than {_LONGEST_QUOTE:,} bytes")
        begun.append(text)
        held += len(text)
    yield begun


def _last_row_end(begun: list[bytes], text: bytes) -> int:
    """Where the last line of `text` ends, or an earlier one if that seems to be inside a quote."""
    newline = b"\n" if b"\n" in text else b"\r"
    last = end = max(text.rfind(newline), 0)
    if last and b'"' in text:
        pieces = (np.frombuffer(piece, np.uint8) for piece in [*begun, text[:last]])
        count = sum(int(np.count_nonzero(piece == ord('"'))) for piece in pieces)
        while count % 2 and (earlier := text.rfind(newline, 0, end)) > 0:
            count, end = count - text.count(b'"', earlier, end), earlier
    while end and text[end - 1] in b"\r\n":  # empty lines go with the row after them
        end -= 1
    return end
