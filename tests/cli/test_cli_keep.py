"""`--keep`, `impute` and `score --by-node`."""

import csv
import io
import os
import threading
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
import pytest
from test_cli import on_posix

import bncount as bn
from bncount.cli import main

IDS = ["007", "1.50", "NA", "", " a ", 'b,"c"', "d\ne", "-3", "+1e5", "-", "'=f", "é", "1" * 30]


def table_in(text):
    return list(csv.reader(io.StringIO(text)))


def write(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


@pytest.mark.parametrize("line", ["predict {} -t Y", "score {} --per-row", "impute {}"])
def test_kept_cells_are_as_they_were(run, line):
    write("in.csv", [["X", "id", "Y"], *(["ab"[i % 2], cell, ""] for i, cell in enumerate(IDS))])
    line = line.format("model.npz in.csv")
    plain, kept = table_in(run(line)), table_in(run(f"{line} --keep id"))
    assert kept == [[cell, *row] for cell, row in zip(["id", *IDS], plain, strict=True)]
    assert [row["id"] for row in run(f"{line} --keep id --json")] == IDS
    run(f"{line} --keep id -o out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == IDS


def test_a_kept_formula_is_marked_only_in_csv(run, capsys):
    cells = ["=1+1", " @a", "-x", "+a b", "a=b"]
    write("in.csv", [["id", "X"], *([cell, "a"] for cell in cells)])
    assert main("predict model.npz in.csv -t Y --keep id".split()) == 0
    out, err = capsys.readouterr()
    assert [row[0] for row in table_in(out)] == ["id", "'=1+1", "' @a", "'-x", "'+a b", "a=b"]
    assert "warning: column 'id' has cells such as '=1+1'" in err
    assert [row["id"] for row in run("predict model.npz in.csv -t Y --keep id --json")] == cells


def test_parquet_columns_keep_their_types_and_nulls(run):
    kept = {
        "n": pa.array([2**60 + 1, None]),
        "text": pa.array([None, "b"]),
        "day": pa.array([date(2026, 1, 2), None]),
        "x": pa.array([np.inf, 0.1]),
        "ok": pa.array([True, None]),
    }
    Path("lake/year=07").mkdir(parents=True)
    pq.write_table(pa.table({**kept, "X": ["b", "a"], "list": [[1], []]}), "lake/year=07/a.parquet")
    line = f"predict model.npz lake -t Y --keep {','.join(kept)},year"
    run(f"{line},list -o out.parquet")
    more = {"year": ["07"] * 2, "list": [[1], []], "Y": [1, 0]}
    assert pq.read_table("out.parquet").equals(pa.table(kept | more))
    assert run(line).split()[1:] == [f"{2**60 + 1},,2026-01-02,inf,true,07,1", ",b,,0.1,,07,0"]
    first, second = (list(row.values()) for row in run(f"{line} --json"))
    assert first == [2**60 + 1, None, "2026-01-02", "Infinity", True, "07", 1]
    assert second == [None, "b", None, 0.1, None, "07", 0]


@on_posix
@pytest.mark.parametrize("line", ["predict {} -t rain", "score {} --by-node", "impute {}"])
def test_rows_stay_beside_their_answers_through_files_blocks_and_a_pipe(run, monkeypatch, line):
    monkeypatch.setattr("bncount.core.memory._COPY_ROWS", 700)
    monkeypatch.setattr("bncount.inference.blocks._BLOCK_ROWS", 100)
    rows = pa.table(bn.load("garden.bif").sample(3000, seed=0)).to_pydict()
    rows["wet"][1500::7] = [None] * len(rows["wet"][1500::7])
    rows["price"] = [f"{i}.{i}0" for i in range(3000)]  # which the reader takes as measurements
    table = pa.table(rows)
    pq.write_table(table[:1000], "a.parquet", row_group_size=300)
    pacsv.write_csv(table[1000:2000], "b.csv")
    pacsv.write_csv(table[2000:], "c.csv")
    os.mkfifo("pipe")
    feed = threading.Thread(target=Path("pipe").write_bytes, args=[Path("c.csv").read_bytes()])
    feed.daemon = True
    feed.start()
    kept = table_in(run(line.format("garden.bif a.parquet b.csv pipe --keep price")))
    assert [row[0] for row in kept[1:]] == rows["price"]
    assert [row[1:] for row in kept] == table_in(
        run(line.format("garden.bif a.parquet b.csv c.csv"))
    )


def test_a_kept_node_still_counts_and_its_answer_is_renamed(run):
    write("in.csv", [["x", "Y"], ["b", "0.0"], ["a", "?"]])
    assert run("predict model.npz in.csv -t Y --keep Y,x").split() == [
        "Y,x,predicted_Y",
        "0.0,b,1",
        "?,a,0",
    ]
    assert run("impute model.npz in.csv --keep Y --hidden Y").split()[:2] == [
        "Y,X,imputed_Y",
        "0.0,b,1",
    ]


def test_a_kept_column_is_not_taken_for_a_renamed_node(run, mistake):
    write("in.csv", [["id", "rain"], ["7", "no"]])
    assert run("predict garden.bif in.csv -t wet --keep id") == "id,wet\n7,no\n"
    write("in.csv", [["sprinklr", "rain"], ["yes", "no"]])
    mistake("predict garden.bif in.csv -t wet --keep sprinklr", "'sprinklr'.*--hidden")


def test_no_rows_give_a_header(run):
    write("in.csv", [["id", "X"]])
    assert run("impute model.npz in.csv --keep id") == "id,X,Y\n"
    run("impute model.npz in.csv --keep id -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"id": [], "X": [], "Y": []}


def test_impute_and_scores_by_node_are_the_library_s(run):
    write("in.csv", [["rain", "wet", "slippery"], ["", "yes", "no"], ["no", "", "yes"]])
    model = bn.load("garden.bif")
    assert run("impute garden.bif in.csv --json") == pa.table(model.impute("in.csv")).to_pylist()
    rows = run("score model.npz gap.csv --by-node --json")
    assert list(rows[0]) == ["log_prob", "log_prob(X)", "log_prob(Y)"]
    expected = np.log([[1 / 2, 3 / 4, 2 / 3], [1 / 2, 1, 1 / 2]])
    np.testing.assert_allclose([list(row.values()) for row in rows], expected, rtol=1e-6)


def test_an_impossible_row_can_keep_its_gaps(run, mistake):
    bn.save(bn.fit("[X][Y][Z|X:Y]", {"X": [*"aabb"], "Y": [*"cdcd"], "Z": [0, 0, 1, 1]}), "m.npz")
    write("in.csv", [["X", "Y", "Z"], ["a", "", "1"], ["b", "", "1"]])
    mistake("impute m.npz in.csv", "row 0 .* --impossible keep")
    line = "impute m.npz in.csv --impossible keep"
    assert run(line) == "X,Y,Z\na,,1\nb,c,1\n"
    assert [row["Y"] for row in run(f"{line} --json")] == [None, "c"]
    run(f"{line} -o out.parquet")
    assert pq.read_table("out.parquet")["Y"].to_pylist() == [None, "c"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict model.npz xy.csv -t Y --keep ww", "no column 'ww'"),
        ("predict model.npz xy.csv gap.csv -t Y --keep w -o out.csv", "gap.csv: .*no column 'w'"),
        ("score garden.bif xy.csv --per-row --keep w", "no column 'season'"),
        ("score model.npz xy.csv --keep w", "add --per-row"),
        ("impute model.npz in.parquet --keep list", "cannot be written as text"),
        ("impute model.npz in.parquet xy.csv --keep w -o out.parquet", "int64 in some files"),
        ("impute model.npz xy.csv --hidden Z", "not among the nodes"),
    ],
)
def test_mistakes(mistake, line, message):
    pq.write_table(pa.table({"X": ["a"], "Y": [0], "w": [7], "list": [[1]]}), "in.parquet")
    mistake(line, message)
