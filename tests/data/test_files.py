"""Parquet files, folders and globs."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import XY, xy

import bncount as bn

ROWS = xy("a0 b1 b1 c0")


def test_folders_globs_and_lists(tmp_path):
    folder = tmp_path / "data [2026]"
    (folder / "deep").mkdir(parents=True)
    (folder / "_temporary").mkdir()
    pq.write_table(pa.table(xy("b1 a0")), folder / "one.parquet")
    pq.write_table(pa.table(xy("c0")).select(["Y", "X"]), folder / "deep" / "000000_0")
    pq.write_table(pa.table(xy("z9")), folder / "_temporary" / "draft.parquet")
    pd.DataFrame(xy("b1")).to_csv(folder / "deep" / "license.csv")
    for name in "_SUCCESS", ".one.parquet.crc", "README.md":
        (folder / name).write_text("notes")
    expected = bn.count(XY, ROWS)
    assert bn.count(XY, folder) == expected
    folder = folder.rename(tmp_path / "data")
    for source in f"{folder}/*", f"{folder}/**", [f"{folder}/*.parquet", folder / "deep"]:
        assert bn.count(XY, source) == expected
    assert bn.count(XY, f"{folder}/**/*.parquet") == bn.count(XY, xy("b1 a0"))


@pytest.mark.parametrize("writer", ["pyarrow", "polars", "duckdb"])
@pytest.mark.parametrize("keys", [["X"], ["Y"], ["X", "Y"]])
def test_hive_partitions(tmp_path, writer, keys):
    table = pa.table({"X": ["a b/c", "01", "01", None], "Y": [10, 2, 2, 2], "Z": [0, 0, 1, 1]})
    folder = tmp_path / "X=elsewhere" / "data"
    folder.parent.mkdir()
    if writer == "pyarrow":
        pq.write_to_dataset(table, folder, keys)
    elif writer == "polars":
        pytest.importorskip("polars").from_arrow(table).write_parquet(folder, partition_by=keys)
    else:
        connection = pytest.importorskip("duckdb").connect()
        connection.from_arrow(table).write_parquet(str(folder), partition_by=keys)
    expected = bn.fit(XY, table, missing="available")
    for source in folder, f"{folder}/**/*.parquet":
        model = bn.fit(XY, source, missing="available")
        assert (model.states, model.counts) == (expected.states, expected.counts)
    assert len(bn.encode(folder).states) == 3


def test_a_stored_column_wins_over_a_folder_name(tmp_path):
    (tmp_path / "X=other").mkdir()
    pd.DataFrame(ROWS).to_csv(tmp_path / "X=other" / "rows.csv")
    assert bn.count(XY, tmp_path) == bn.count(XY, ROWS)


def test_row_groups_with_their_own_dictionaries(tmp_path):
    labels = [f"s{i}" for i in range(40)]
    table = pa.table({"X": labels + labels[::-1], "Y": list("uv" * 20 + "wvuu" * 10)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=20)
    assert bn.fit(XY, tmp_path / "a.parquet") == bn.fit(XY, table.to_pydict())


@pytest.mark.parametrize("name", ["absent.csv", "*.parquet", "empty"])
def test_nothing_to_read(tmp_path, name):
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match=re.escape(name)):
        bn.count(XY, [ROWS, tmp_path / name])


@pytest.mark.parametrize("name", ["bad.parquet", "bad.csv.gz", "bad.csv.bz2", "bad.csv.xz"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    frame = pd.DataFrame({"X": range(20_000), "Y": 0})
    frame.to_parquet(tmp_path / "a.parquet")
    path = tmp_path / name
    frame.to_parquet(path) if "parquet" in name else frame.to_csv(path)
    assert bn.count(XY, tmp_path).n_rows == 40_000
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(bn.DataError, match=name):
        bn.count(XY, tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("more.txt", "more.txt is not named as Parquet or CSV"), ("_delta_log", "Delta table")],
)
def test_folders_that_would_be_miscounted(tmp_path, name, message):
    pq.write_table(pa.table(ROWS), tmp_path / "a.parquet")
    (tmp_path / name).write_text("X,Y\na,0\n")
    with pytest.raises(bn.DataError, match=message):
        bn.count(XY, tmp_path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"X": ["a"]}, "no column 'Y'"),
        (xy("a0 ?0"), "'X' has a missing cell"),
        (xy("a0 a?"), "'Y' has a missing cell"),
    ],
)
def test_errors_name_the_file(tmp_path, rows, message):
    pq.write_table(pa.table(ROWS), tmp_path / "a.parquet")
    pq.write_table(pa.table(rows), tmp_path / "b.parquet")
    with pytest.raises(bn.DataError, match=rf"b\.parquet: .*{message}"):
        bn.count(XY, tmp_path)
