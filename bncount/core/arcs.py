"""The names and arcs that users pass, as lists or as a frame."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from bncount.core.labels import Name, is_missing, plain
from bncount.core.optional import is_instance
from bncount.core.pattern import Edge

# The headings of the parents and of the children, in a frame or a file of arcs.
ARC_HEADINGS = (
    ("from", "to"),
    ("parent", "child"),
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("cause", "effect"),
    ("tail", "head"),
)


class Frame(Protocol):
    """A pandas, Polars, Dask or Spark frame, an Arrow table or a DuckDB relation."""

    @property
    def columns(self) -> object: ...


# (parent, child) pairs, or a frame with the columns "from" and "to".
Arcs: TypeAlias = Iterable[Iterable[Name]] | Frame


def as_names(names: Any, what: str) -> list[Name]:
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"{what} must be a tuple or list of names, not {names!r}")
    return list(map(plain, names))


def as_edge(edge: Any, what: str) -> tuple[Name, Name]:
    if len(pair := as_names(edge, what)) != 2:
        raise ValueError(f"{what} is a (parent, child) pair, not {edge!r}")
    return pair[0], pair[1]


def as_edges(edges: Any, what: str) -> list[Edge]:
    """The pairs of an `Arcs`."""
    if hasattr(edges, "columns"):
        return _edges_of_frame(edges, what)
    is_dict = isinstance(edges, Mapping) and not isinstance(edges, Set)
    if is_dict or isinstance(edges, str) or not isinstance(edges, Iterable):
        raise TypeError(f"{what} must be a list of (parent, child) pairs, not {edges!r}")
    each = "an edge" if what == "edges" else f"each arc in {what}"
    return [as_edge(edge, each) for edge in edges]


def arc_columns(frame: Any) -> list[Name]:
    """The names of the columns of parents and of children, if the frame has them."""
    names = frame.schema.names if is_instance(frame, "pyarrow", "Table", "RecordBatch") else None
    by_heading = {str(name).casefold(): name for name in names or frame.columns}
    found = (pair for pair in ARC_HEADINGS if set(pair) <= by_heading.keys())
    return [by_heading[heading] for heading in next(found, ())]


def _edges_of_frame(frame: Any, what: str) -> list[Edge]:
    if not (names := arc_columns(frame)):
        raise TypeError(f"as {what.rstrip('=')!r}, a frame needs the columns 'from' and 'to'")
    if is_instance(frame, "pandas", "DataFrame"):  # Arrow would refuse names of mixed types
        columns = [frame[name].tolist() for name in names]
    else:
        columns = list(pa.table(frame).select(names).to_pydict().values())
    for name, column in zip(names, columns, strict=True):
        if any(map(is_missing, column)):
            raise ValueError(f"the arcs have a missing cell in {name!r}; drop such rows")
    return [(plain(parent), plain(child)) for parent, child in zip(*columns, strict=True)]
