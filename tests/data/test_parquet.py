"""Parquet as other programs write it, read here and through Dask."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import XY, xy

import bncount as bn
from bncount.data.sources import parquet

ROWS = xy("a0 b1 b1 c0")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.parquet"


@pytest.fixture(params=["path", "dask"])
def opened(request):
    return str if request.param == "path" else pytest.importorskip("dask.dataframe").read_parquet


def test_int96_holds_any_year(path, opened, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_ROWS", 3)
    times = [datetime(1, 1, 1), datetime(1960, 1, 1, 5), datetime(2026, 1, 2, 3, 4, 5, 6)]
    times += [datetime(2400, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]
    table = pa.table({"X": [*times, None], "Y": list("aabbab")})
    pq.write_table(table, path, 2, use_deprecated_int96_timestamps=True, store_schema=False)
    counts = bn.count(XY, opened(path), missing="drop")
    assert counts.states["X"] == tuple(times)
    assert counts == bn.count(XY, table, missing="drop")


def test_int96_keeps_nanoseconds(path):
    table = pa.table({"X": pa.array([-1, 1, 2], pa.timestamp("ns"))})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True)
    assert bn.count("[X]", path) == bn.count("[X]", table)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text(path, opened, encoding):
    pq.write_table(pa.table(ROWS), path, use_dictionary=False, column_encoding={"X": encoding})
    assert bn.count(XY, opened(path)) == bn.count(XY, ROWS)


def test_a_footer_that_gives_no_total(path, opened):
    table = pa.table({"X": ["a"] * 37})
    pq.write_table(table, path)
    # In Thrift: the next field is the integer 37, and a list follows.
    path.write_bytes(path.read_bytes().replace(b"\x16\x4a\x19", b"\x16\x00\x19", 1))
    assert pq.read_metadata(path).num_rows == 0
    assert bn.count("[X]", opened(path)).n_rows == 37


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(9, 1, -2, name="i"),
        pd.Index(list("uvvu"), name="i"),
        pd.MultiIndex.from_arrays([[1, 1, 2, 2], list("abab")], names=["i", None]),
    ],
)
def test_a_named_index_serves_as_in_pandas(path, index, monkeypatch):
    monkeypatch.setattr(parquet, "_MOST_ROWS", 3)
    frame = pd.DataFrame(ROWS, index)
    frame.to_parquet(path)
    for graph in "[i]", "[i][X|i]":
        assert bn.count(graph, path) == bn.count(graph, frame)
    assert list(bn.encode(path).states) == ["X", "Y"]


def test_a_range_index_yields_to_a_column_and_is_not_used_when_stale(path):
    pd.DataFrame(ROWS).rename_axis("Y").to_parquet(path)
    assert bn.count(XY, path) == bn.count(XY, ROWS)
    pq.write_table(pa.table(pd.DataFrame(ROWS).rename_axis("i"))[1:], path)
    with pytest.raises(bn.DataError, match="no column 'i'"):
        bn.count("[i]", path)


def test_categories_are_states(path):
    cells, order = [None, None, "a", "b", "a"], ("z", "b", "a")
    frame = pd.DataFrame({"X": pd.Categorical(cells, order)})
    frame.to_parquet(path, row_group_size=2)
    assert bn.count("[X]", path, missing="drop").states["X"] == order
    pq.write_table(pa.table(frame).replace_schema_metadata(), path)
    assert bn.count("[X]", path, missing="drop").states["X"] == ("a", "b")
    frame[::-1][1:].to_parquet(path, use_dictionary=False)
    assert bn.count("[X]", path, missing="drop").states["X"] == ("a", "b")


def test_an_enums_categories_are_states(path):
    polars, order = pytest.importorskip("polars"), ("z", "b", "a")
    for kind, states in (polars.Enum(order), order), (polars.Categorical, ("a", "b")):
        polars.DataFrame({"X": ["b", "a"]}, {"X": kind}).write_parquet(path, row_group_size=1)
        assert bn.count("[X]", path).states["X"] == states
