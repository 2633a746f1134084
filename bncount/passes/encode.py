"""From any data to a Dataset."""

from typing import Any

import numpy as np

from bncount.core.errors import DataError
from bncount.core.labels import StatesLike, declared_states
from bncount.data.batches import BatchReader
from bncount.data.chunk import find_columns
from bncount.data.coding.coded import code_dtype, move_codes
from bncount.data.sources.dataset import Dataset


def encode(data: Any, *, states: StatesLike | None = None) -> Dataset:
    """Encode every column of `data` once, to count it many times. Missing cells become -1."""
    declared = declared_states(states)
    reader = BatchReader(data, None, declared, missing="available", unknown="raise", to_host=True)
    blocks = []
    for batch in reader:
        block = np.empty((len(batch.columns), batch.rows), code_dtype(max(batch.sizes, default=0)))
        for column, out in zip(batch.columns, block, strict=True):
            column.write_all(out)
        blocks.append(block)
    if not blocks or not reader.codebooks:
        raise DataError("the data has no rows")
    find_columns([book.name for book in reader.codebooks], list(declared))

    codes = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
    final = {}
    for book, row in zip(reader.codebooks, codes, strict=True):
        vocabulary, move = book.finish()
        final[book.name] = vocabulary.states
        if move:
            move_codes(row, move, gaps=True)
    return Dataset(codes.T, final)
