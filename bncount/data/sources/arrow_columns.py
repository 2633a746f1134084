"""Finds columns in an Arrow schema, where pandas may have stored an index among them."""

import json
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from bncount.core.labels import Label, Name
from bncount.data.wanted import Names, find_columns

_UNNAMED_INDEX = "__index_level_"


def visible_columns(schema: pa.Schema, names: Names) -> list[str]:
    """As in pandas, an index is a column only to a call that asks for it by name."""
    stored = {level for level in _index_levels(schema) if isinstance(level, str)}
    return [
        name
        for name in schema.names
        if not (name in stored or name.startswith(_UNNAMED_INDEX)) or name in (names or ())
    ]


def find_fields(schema: pa.Schema, names: Names) -> dict[Name, int]:
    """`find_columns` among the visible columns, with their positions in the schema."""
    visible = visible_columns(schema, names)
    positions = find_columns(visible, names)
    if len(visible) == len(schema):
        return positions
    return {name: schema.get_field_index(visible[place]) for name, place in positions.items()}


def wanted_range_index(schema: pa.Schema, names: Names) -> dict[str, Any] | None:
    """pandas stores a RangeIndex as its name, start, stop and step, with no column."""
    for level in _index_levels(schema):
        if isinstance(level, dict) and level["name"] is not None and level["name"] in (names or ()):
            return None if level["name"] in schema.names else level
    return None


def range_index(schema: pa.Schema, names: Names, rows: int) -> dict[str, range]:
    """The wanted RangeIndex, if the table still has all its rows. `to_pandas` has the same rule."""
    if level := wanted_range_index(schema, names):
        labels = range(level["start"], level["stop"], level["step"])
        return {str(level["name"]): labels} if len(labels) == rows else {}
    return {}


def with_range_index(table: Any, names: Names) -> Any:
    for name, labels in range_index(table.schema, names, len(table)).items():
        table = table.append_column(
            name, pa.array(np.arange(labels.start, labels.stop, labels.step))
        )
    return table


def _index_levels(schema: pa.Schema) -> list[Any]:
    return _parsed_levels((schema.metadata or {}).get(b"pandas", b"{}"))


@lru_cache(maxsize=8)  # the text describes every column, and a stream's batches repeat it
def _parsed_levels(metadata: bytes) -> list[Any]:
    return json.loads(metadata).get("index_columns", [])


def arrow_labels(labels: tuple[Label, ...]) -> Any:
    """The labels as an Arrow array; as text if they share no Arrow type, as intervals do not."""
    try:
        return pa.array(labels)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.array(map(str, labels))
