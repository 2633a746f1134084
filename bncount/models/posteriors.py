"""Predictions: from data to the inference on codes, and back."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bncount.core.errors import DataError, check_choice
from bncount.core.flat_tables import FlatTables
from bncount.core.labels import Label, Name
from bncount.core.layout import strides_of
from bncount.core.parallel import parallel_map
from bncount.data.coding.coded import unsigned
from bncount.data.reading import Unknown
from bncount.inference.best import TIE, first_reaching
from bncount.inference.blocks import map_blocks
from bncount.inference.contraction import log
from bncount.inference.evidence import Evidence
from bncount.inference.slicing import sliced_posteriors
from bncount.models.evidence import hidden_nodes, position_of
from bncount.models.questions import query

Impossible: TypeAlias = Literal["raise", "marginal"]

# A block is answered once for each setting of its columns, if it has this many rows for each.
_ROWS_PER_SETTING, _LEAST_ROWS = 4, 2**12


class Posteriors(NamedTuple):
    """Those of a block of rows."""

    table: np.ndarray  # (states, settings)
    places: np.ndarray | None  # each row's setting; None if each has its own

    @property
    def rows(self) -> int:
        return self.table.shape[1] if self.places is None else len(self.places)

    def by_row(self, of_settings: np.ndarray) -> np.ndarray:
        return of_settings if self.places is None else of_settings.take(self.places)

    def whole(self) -> np.ndarray:
        """As `(rows, states)`."""
        return joined([self], len(self.table))

    def write(self, out: np.ndarray) -> None:
        if self.places is None:
            out[:] = self.table
            return
        places = self.places.astype(np.intp)
        for of_state, line in zip(self.table, out, strict=True):
            of_state.take(places, out=line, mode="clip")  # "raise" would copy `out`


def joined(parts: list[Posteriors], states: int) -> np.ndarray:
    """As `(rows, states)`."""
    if len(parts) == 1 and parts[0].places is None:
        return parts[0].table.T
    starts = [0, *accumulate(part.rows for part in parts)]
    whole = np.empty((states, starts[-1]))

    def write(i: int) -> None:
        parts[i].write(whole[:, starts[i] : starts[i + 1]])

    list(parallel_map(write, list(range(len(parts)))))
    return whole.T


def best_states(parts: Iterator[Posteriors]) -> np.ndarray:
    codes = (part.by_row(most_probable(part.table.T)) for part in parts)
    return np.concatenate([np.zeros(0, np.int8), *codes])


def most_probable(probabilities: np.ndarray) -> np.ndarray:
    """The position of each row's first state of the greatest probability."""
    return first_reaching(probabilities.T, probabilities.T.max(axis=0) * (1 - TIE))


def label_array(labels: Sequence[Label]) -> np.ndarray:
    """Booleans, integers or floats if all labels are of that one type, and otherwise objects."""
    for kind, dtype in (bool, np.bool_), (int, np.int64), (float, np.float64):
        if all(type(label) is kind for label in labels) and np.array(labels).dtype == dtype:
            return np.array(labels, dtype)
    return np.fromiter(labels, object, len(labels))


def posterior_blocks(
    model: FlatTables,
    data: Any,
    target: Name,
    unknown: Unknown = "raise",
    impossible: Impossible = "raise",
    progress: bool | None = None,
    in_logs: bool = False,
    hidden: Collection[Name] = (),
) -> Iterator[Posteriors]:
    """Yield P(target | row), some rows at a time, in bounded memory."""
    from bncount.passes.reach import batches_in_reach  # it needs JAX, and `query` does not

    check_choice("unknown", unknown, "raise", "missing")
    check_choice("impossible", impossible, "raise", "marginal")
    layout, v, unread = model.layout, position_of(model, target), hidden_nodes(model, hidden)
    of_block = partial(_of_block, model, v, in_logs)
    # An absent parent of a sparse table is often summed out once, for all the rows.
    width = layout.sizes[v] if model.sparse else None
    done, marginal = 0, None
    for rows, columns, absent in batches_in_reach(model, data, v, unread, unknown, progress):
        for part, ruled_out in map_blocks(of_block, layout, rows, columns, absent, width):
            if ruled_out.any() and (is_impossible := part.by_row(ruled_out)).any():
                if impossible == "raise":
                    raise DataError(
                        f"row {done + is_impossible.argmax():,} (counting from 0) is impossible"
                        f" under the model, whatever the state of {target!r}",
                        "fit with prior=",
                        "pass impossible='marginal' to ignore the cells of such a row",
                    )
                marginal = query(model, [target], None).values if marginal is None else marginal
                part.table.T[ruled_out] = log(marginal) if in_logs else marginal
            done += part.rows
            yield part


def _of_block(
    model: FlatTables, v: int, in_logs: bool, block: Evidence
) -> tuple[Posteriors, np.ndarray]:
    """The second result marks the settings that rule out every state."""
    shape, places = [model.layout.sizes[u] for u in block.codes], None
    settings = math.prod(shape)
    if not block.gaps and block.length >= max(_ROWS_PER_SETTING * settings, _LEAST_ROWS):
        places = np.zeros(block.length, np.min_scalar_type(settings))
        every = np.empty((len(shape), settings), block.table.dtype)
        for size, stride, codes, out in zip(
            shape, strides_of(shape), block.table, every, strict=True
        ):
            places *= size
            places += unsigned(codes)
            out[:] = np.arange(settings) // stride % size
        block = Evidence(list(block.codes), every, block.absent)
    table, ruled_out = sliced_posteriors(model, block, [v], in_logs)
    return Posteriors(table, places), ruled_out
