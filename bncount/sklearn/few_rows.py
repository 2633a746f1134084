"""Class probabilities for a few complete rows of codes, such as one request to a server.

The general way makes some calls for each column, and for few rows those take nearly all the time.
Here one look-up serves all the columns.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bncount.core.flat_tables import flat
from bncount.core.labels import Name
from bncount.core.layout import strides_of
from bncount.core.memory import slices_of
from bncount.models.model import Model
from bncount.sklearn.base import Features

_MOST_ROWS = 2**11  # with more, the general way is as fast
_MOST_CELLS = 2**21  # of the model, since its tables are copied
_STEP_CELLS = 2**16  # looked up at a time, so that they stay in the cache


class _ClassTables(NamedTuple):
    """The tables that have the class as an axis. No others bear on it if a row is complete."""

    logs: np.ndarray  # the tables end to end, with a column for each class
    starts: np.ndarray  # of each table in `logs`
    # With a line for each other axis, and a column for each table. A stride of 0 fills up.
    variables: np.ndarray
    strides: np.ndarray


class FewRows:
    def __init__(self, model: Model, target: Name, positions: dict[Name, int]) -> None:
        """`positions` are those of the other nodes among the columns of X."""
        self.model, self._target, self._positions = model, target, positions

    def posteriors(self, rows: Features, in_logs: bool) -> np.ndarray | None:
        """P(class | row), or None unless the rows are few, possible, and all of known codes."""
        if rows.length > _MOST_ROWS or self._sizes is None or (numbers := rows.numbers()) is None:
            return None
        row_cells = len(self._positions) * len(self.model.states[self._target])
        parts = []
        for step in slices_of(rows.length, max(_STEP_CELLS // row_cells, 1)):
            if (part := self._posteriors(numbers[step], in_logs)) is None:
                return None
            parts.append(part)
        return np.concatenate(parts)

    def _posteriors(self, numbers: np.ndarray, in_logs: bool) -> np.ndarray | None:
        numbers = numbers.T[list(self._positions.values())]
        is_in_range = ((numbers >= 0) & (numbers < self._sizes)).all()
        if not is_in_range or ((codes := numbers.astype(np.intp)) != numbers).any():
            return None
        logs, places, variables, strides = self._tables
        for variable, stride in zip(variables, strides, strict=True):
            places = places + codes[variable] * stride[:, None]
        joint = logs.take(places, axis=0).sum(axis=0)
        if (peaks := joint.max(axis=1, keepdims=True)).min() == -np.inf:
            return None
        joint -= peaks
        with np.errstate(under="ignore"):
            totals = (weights := np.exp(joint)).sum(axis=1, keepdims=True)
            return joint - np.log(totals) if in_logs else weights / totals

    @cached_property
    def _sizes(self) -> np.ndarray | None:
        """Each column's number of states, if they are 0, 1, ... and the model is small."""
        if flat(self.model).sparse or len(flat(self.model).held) > _MOST_CELLS:
            return None
        states = [self.model.states[node] for node in self._positions]
        are_codes = all(type(x) is int and x == i for each in states for i, x in enumerate(each))
        return np.array([[len(each)] for each in states]) if are_codes else None

    @cached_property
    def _tables(self) -> _ClassTables:
        inside = flat(self.model)
        target = inside.position(self._target)
        number = {inside.position(node): i for i, node in enumerate(self._positions)}
        holders = [(i, own) for i, own in enumerate(inside.layout.families) if target in own]
        # At least one line, or a class with no arcs would get one answer for all the rows.
        axes = max(1, *(len(family) - 1 for _, family in holders))
        variables, strides = np.zeros((2, axes, len(holders)), np.intp)
        tables = []
        for column, (i, family) in enumerate(holders):
            table = np.moveaxis(inside.layout.table(inside.held, i), family.index(target), -1)
            variables[: table.ndim - 1, column] = [number[v] for v in family if v != target]
            strides[: table.ndim - 1, column] = strides_of(table.shape[:-1])
            tables.append(table.reshape(-1, table.shape[-1]))
        starts = np.cumsum([0, *map(len, tables[:-1])])[:, None]
        with np.errstate(divide="ignore"):
            return _ClassTables(np.log(np.concatenate(tables)), starts, variables, strides)
