"""Parquet files, folders and globs."""

import os
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import XY, xy

import bncount as bn
from bncount.data.sources.parquet import ParquetReader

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


def test_a_parquet_file_that_is_replaced_midway_is_an_error(tmp_path, monkeypatch):
    for name, cells in ("a", [0, 1]), ("newer", [1, 1]):
        pq.write_table(pa.table({"X": cells}), tmp_path / name, use_dictionary=False)
    parts = ParquetReader.parts

    def after_the_footer(*arguments):
        os.replace(tmp_path / "newer", tmp_path / "a")
        return parts(*arguments)

    monkeypatch.setattr(ParquetReader, "parts", after_the_footer)
    with pytest.raises(bn.DataError, match="a: the file was replaced"):
        bn.count("[X]", tmp_path / "a")


@pytest.mark.parametrize("bad", ["X,Z\na,0", "X,Y\na,0,0\nb", "X,Y\nNA,0"])
@pytest.mark.parametrize("place", [0, 1])
def test_an_error_leaves_no_file_open(tmp_path, monkeypatch, bad, place):
    for i in range(3):
        (tmp_path / f"{i}.csv").write_text(bad if i == place else "X,Y\na,0")
    files, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda *given: files.append(real_open(*given)) or files[-1])
    with pytest.raises(bn.DataError, match=rf"{place}\.csv") as _held:
        bn.count(XY, tmp_path)
    assert files and all(file.closed for file in files)


@pytest.mark.parametrize("name", ["absent.csv", "*.parquet", "empty"])
def test_nothing_to_read(tmp_path, name):
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match=re.escape(name)):
        bn.count(XY, [ROWS, tmp_path / name])


@pytest.mark.parametrize("name", ["bad.parquet", "bad.csv.gz", "bad.csv.bz2", "bad.csv.xz"])
def test_a_truncated_file_is_named(tmp_path, monkeypatch, name):
    monkeypatch.setattr("bncount.data.sources.csv._HEAD_BYTES", 2**10)  # so the cut may lie past it
    frame = pd.DataFrame({"X": range(500), "Y": 0})
    frame.to_parquet(tmp_path / "a.parquet")
    path = tmp_path / name
    frame.to_parquet(path) if "parquet" in name else frame.to_csv(path)
    assert bn.count(XY, tmp_path).n_rows == 1000
    whole = path.read_bytes()
    for kept in 0, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:kept])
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
