"""An array whose axes have names and labelled states."""

from __future__ import annotations

from numbers import Number
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bncount.core.display import table_grid
from bncount.core.errors import DataError, optional_import, preview
from bncount.core.graph import ByName
from bncount.core.labels import Label, LabelIndex, Name, States, StatesLike, declared_states
from bncount.core.reindex import move_between, reindex

if TYPE_CHECKING:
    import pandas


def frozen(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values


class Table:
    """An immutable array whose axes have names, and whose positions have labels.

    Args:
        values: The cells, which are copied.
        states: For each axis in order, its name and its labels, or `r` for `range(r)`.

    Raises:
        DataError: The shape of `values` is not that of `states`.

    Example:
        >>> import bncount as bn
        >>> bn.Table([[3, 1], [0, 2]], {"rain": ["no", "yes"], "wet": 2})
        rain  wet=0  wet=1
          no      3      1
         yes      0      2
    """

    def __init__(self, values: ArrayLike, states: StatesLike) -> None:
        self._values = frozen(np.array(values))
        declared = declared_states(states)
        shape = tuple(map(len, declared.values()))
        if self._values.shape != shape:
            raise DataError(f"the states need values of shape {shape}, not {self._values.shape}")
        self._states = {name: tuple(labels) for name, labels in declared.items()}

    @property
    def names(self) -> tuple[Name, ...]:
        """The names of the axes, in order."""
        return tuple(self._states)

    @property
    def states(self) -> States:
        """Each axis's labels, by name."""
        return MappingProxyType(self._states)

    @property
    def values(self) -> np.ndarray:
        """The cells, as a read-only NumPy array."""
        return self._values

    def sel(self, labels: ByName[Label]) -> Table:
        """Fix some axes at the given labels.

        Args:
            labels: A label for each axis to fix, by name.

        Returns:
            The Table of the other axes. With none left, `float(table)` is the cell.

        Raises:
            KeyError: A name is not among the axes.
            DataError: A label is not among its axis's states.

        Example:
            >>> import bncount as bn
            >>> table = bn.Table([[3, 1], [0, 2]], {"rain": ["no", "yes"], "wet": 2})
            >>> float(table.sel({"rain": "yes", "wet": 1}))
            2.0
        """
        index: dict[Name, Any] = dict.fromkeys(self._states, slice(None))
        for name, label in labels.items():
            if name not in index:
                raise KeyError(f"{name!r} is not among the table's axes {preview(self.names)}")
            index[name] = LabelIndex(self._states[name]).find(label)
            if index[name] < 0:
                raise DataError(
                    f"{label!r} is not among the states of {name!r}: {preview(self._states[name])}"
                )
        left = {name: states for name, states in self._states.items() if name not in labels}
        return wrapped(self._values[tuple(index.values())], left)

    def to_pandas(self) -> pandas.DataFrame:
        """Copy the table into pandas.

        Returns:
            A DataFrame with a column for each state of the last axis, and a row for each setting
            of the other axes.

        Example:
            >>> import bncount as bn
            >>> table = bn.Table([[3, 1], [0, 2]], {"rain": ["no", "yes"], "wet": 2})
            >>> table.to_pandas().loc["no"].tolist()
            [3, 1]
        """
        pandas = optional_import("pandas")
        axes = [
            pandas.Index(list(labels), name=name, tupleize_cols=False)
            for name, labels in self._states.items()
        ]
        columns = axes.pop() if axes else pandas.Index(["value"])
        rows = pandas.MultiIndex.from_product(axes) if len(axes) > 1 else next(iter(axes), None)
        return pandas.DataFrame(self._values.reshape(-1, len(columns)), rows, columns, copy=True)

    def __eq__(self, other: object) -> bool:
        """Whether the cells are exactly equal, matched by name and label in any order."""
        if not self._states and isinstance(other, Number | np.bool_):
            return bool(self._values == other)
        if not isinstance(other, Table):
            return NotImplemented
        return has_states(other, self._states) and np.array_equal(
            self._values, aligned(other, self._states)
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """`numpy.asarray(table)` gives the values."""
        return np.array(self._values, dtype, copy=copy)

    def __float__(self) -> float:
        """The one cell of a table with no axes, as a float."""
        return float(self._values)

    def __int__(self) -> int:
        """The one cell of a table with no axes, as an integer."""
        return int(self._values)

    def __bool__(self) -> bool:
        """Whether the one cell of a table with no axes is true."""
        return bool(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return wrapped, (self._values, self._states)

    def __repr__(self) -> str:
        if not self._states:
            return f"Table({self._values.item()!r})"
        return table_grid(self._values, self._states).text()

    def _repr_html_(self) -> str | None:
        return table_grid(self._values, self._states).html() if self._states else None


def wrapped(values: np.ndarray, states: States) -> Table:
    """A Table that shares `values` and `states`, unchecked."""
    table = Table.__new__(Table)
    table._values, table._states = frozen(np.asarray(values)), dict(states)
    return table


def aligned(table: Table, states: States) -> np.ndarray:
    """The values, laid out by `states`. Labels that it lacks are dropped, and new ones get 0."""
    values = table.values.transpose([table.names.index(name) for name in states])
    return reindex(values, [move_between(table.states[name], states[name]) for name in states])


def has_states(table: Table, states: States) -> bool:
    """Whether `states` are the table's own, in any order."""
    return table.states.keys() == states.keys() and all(
        labels == states[name]
        or (len(labels) == len(states[name]) and LabelIndex(states[name]).holds(labels))
        for name, labels in table.states.items()
    )
