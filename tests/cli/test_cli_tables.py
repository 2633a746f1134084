"""Bins, priors, and tables as rows or JSON, however large."""

import json
import os
import threading
from pathlib import Path

import pyarrow.csv as pacsv
import pytest
from test_cli import on_posix

import bncount as bn
from bncount.cli import main

GRAPH = "[age][fare][saved|age:fare]"
BINNED = {"age": bn.Bins([18, 65]), "fare": bn.Bins([-1.5])}


@pytest.fixture(autouse=True)
def trips(folder):
    rows = (f"{i}.5,{i * 7 % 40},{i >= 15},{i or 'free'},{i % 3}\n" for i in range(40))
    Path("trips.csv").write_text("".join(["age,fare,saved,ticket,w\n", *rows]))


def found(columns, **options):
    return bn.find_bins("trips.csv", columns.split(), **options)


@pytest.mark.parametrize(
    ("flags", "states"),
    [
        ("--bins 3", lambda: found("age fare", bins=3)),
        ("--bins 3 --weights w", lambda: found("age fare", bins=3, weights="w")),
        ("--bins mdl:saved", lambda: found("age fare", method="mdl", target="saved")),
        ("--bins age=edges:18,65 --bins fare=edges:-1.5", lambda: BINNED),
        (
            "--bins 2 --bins fare=width:5",
            lambda: found("age", bins=2) | found("fare", bins=5, method="width"),
        ),
    ],
)
def test_bins_are_the_library_s(run, flags, states):
    run(f"fit {GRAPH} trips.csv {flags} -o out.npz")
    weights = "w" if "--weights" in flags else None
    assert bn.load("out.npz") == bn.fit(GRAPH, "trips.csv", states=states(), weights=weights)


@on_posix
def test_bins_are_found_in_a_pipe_whose_copy_is_never_seen(run, mistake, monkeypatch):
    def feed():
        threading.Thread(target=Path("pipe").write_bytes, args=[text], daemon=True).start()

    os.mkfifo("pipe")
    os.mkdir("temp")
    monkeypatch.setattr("tempfile.tempdir", "temp")
    text = Path("trips.csv").read_bytes()
    feed()
    assert run(f"count {GRAPH} pipe --bins 4 --json") == run(
        f"count {GRAPH} trips.csv --bins 4 --json"
    )
    feed()
    mistake("count [aeg] pipe --bins 4", " count: pipe: .*no column 'aeg'")
    assert os.listdir("temp") == []


def test_titanic_s_raw_numbers(run, public_data):
    data = public_data / "tables" / "titanic_kaggle_train.csv.gz"
    run(f"fit [Age][Fare][Sex][Survived|Age:Fare:Sex] {data} --bins 4 --missing drop -o t.bif")
    assert bn.load("t.bif").states["Age"] == bn.Bins([20.125, 28, 38])
    rows = run(f"predict t.bif {data} -t Survived --keep PassengerId,Survived --json")
    assert [row["PassengerId"] for row in rows] == [str(i) for i in range(1, 892)]
    expected = bn.load("t.bif").predict(data, "Survived").tolist()
    assert [row["predicted_Survived"] for row in rows] == expected


def test_a_hidden_node_is_not_binned(run):
    nodes = run("fit [fare][age|fare] trips.csv --em --hidden fare=2 --bins 3 --json")["nodes"]
    assert [len(node["states"]) for node in nodes] == [2, 3]


@pytest.mark.parametrize(("flag", "strength"), [("auto", None), ("2.5", 2.5)])
def test_shrink(run, flag, strength):
    run(f"fit counts.npz --shrink {flag} -o out.npz")
    assert bn.load("out.npz").prior == bn.Shrink(strength)


def test_a_table_is_written_a_cell_to_a_row(run):
    assert run("show counts.npz Y -o -") == "X,Y,count\na,0,2\na,1,1\nb,0,0\nb,1,1\n"
    assert run("show model.npz Y --given X=b -o -") == "Y,probability\n0,0\n1,1\n"
    bn.save(bn.count("[count]", {"count": ["=a", "NA", "NA"]}), "odd.npz")
    assert run("show odd.npz count -o -") == "count,count_\n'=a,1\n'NA,2\n"
    run("show counts.npz Y -o cells.parquet")
    run("fit [X][Y|X] cells.parquet --weights count -o again.npz")
    assert bn.load("again.npz") == bn.load("model.npz")


def test_json_is_the_same_in_pieces(run, monkeypatch):
    whole = run("show garden.bif --json")
    for cells in 1, 3, 5:
        monkeypatch.setattr("bncount.cli.printing._PIECE_CELLS", cells)
        assert run("show garden.bif --json") == whole


def test_a_huge_table_gives_what_occurs(run, capsys, mistake):
    parents = [f"p{i}" for i in range(70)]
    rows = [[0] * 70 + ["no"], [1] * 70 + ["yes"], [1] * 70 + ["yes"]]
    Path("wide.csv").write_text("\n".join(",".join(map(str, r)) for r in [[*parents, "y"], *rows]))
    line = f"[y|{':'.join(parents)}] wide.csv"
    assert "with data in 2 rows" in run(f"fit {line}")
    counted = run(f"count {line} --json")["tables"][0]
    assert [list(cell.values()) for cell in counted["cells"]] == [[*rows[0], 1], [*rows[1], 2]]
    assert "values" not in counted
    run(f"fit {line} --prior 1 -o wide.npz")
    cells = run("show wide.npz y --json")["tables"][0]["cells"]
    assert [cell["probability"] for cell in cells] == pytest.approx([2 / 3, 1 / 3, 1 / 4, 3 / 4])
    assert main("show wide.npz y -o y.csv".split()) == 0
    assert "only what occurs" in capsys.readouterr().err
    mistake("show wide.npz y --plot y.png", "pick a part with --given")
    assert pacsv.read_csv("y.csv").to_pylist() == json.loads(json.dumps(cells))


def test_update_keeps_the_fit_s_max_cells(run):
    run("fit [X][Y|X] xy.csv --max-cells 3 -o small.npz")
    assert "cells" in run("update small.npz new.csv --json")["tables"][1]
    assert "values" in run("update small.npz new.csv --max-cells 6 --json")["tables"][1]


def test_a_sparse_table_within_max_cells_is_given_whole(run, monkeypatch):
    line = "fit [ticket][fare|ticket] trips.csv --prior 1 -o m.npz"
    run(line)
    whole = run("show m.npz fare -o -"), run("show m.npz --json")["tables"]
    monkeypatch.setattr("bncount.core.limits._SMALL_CELLS", 4)
    run(line)
    assert "with data" not in run("show m.npz fare")  # since every row has some
    assert (run("show m.npz fare -o -"), run("show m.npz --json")["tables"]) == whole


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--bins age=18,65", "expected N, width:N, mdl:TARGET or .*edges"),
        ("--bins edges:1", "expected N"),
        ("--bins width:wide", "expected N"),
        ("--bins 1", "--bins must be from 2"),
        ("--bins 2 --bins 3", "only one --bins"),
        ("--bins aeg=3", "'aeg' is not among the nodes"),
        ("--bins age=3 --states age=1,2", "given twice"),
        ("--bins age=edges:65,18", "--bins age: .*out of order"),
        ("--bins age=edges:1,old", "one is 'old'"),
        ("--bins saved=2", "'saved'"),
        ("--bins mdl:nothing", "no column 'nothing'"),
        ("--bins age=mdl:age", "is the target"),
        ("--bins 2 --shrink 0", "auto or a positive"),
        ("--bins 2 --shrink 1 --prior 1", "not allowed with"),
    ],
)
def test_mistakes_in_a_fit(mistake, line, message):
    mistake(f"fit {GRAPH} trips.csv {line}", message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit model.npz xy.csv --bins 2", "--ignore-states"),
        ("fit counts.npz --bins 2", "--bins applies to DATA"),
        ("fit [X][Y] new.csv new.csv --bins Y=2", "constant.*--bins NODE=edges"),
        ("fit [Y] new.csv --bins Y=2", "only one row.*--bins NODE=edges"),
        ("show model.npz -o out.csv", "name one NODE"),
        ("show model.npz Y -o out.png", r"\.csv"),
    ],
)
def test_other_mistakes(mistake, line, message):
    mistake(line, message)
