"""`count --by`, `merge`, `drift`, `cross-validate` and `show --interval`."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import bncount as bn
from bncount.cli import main


@pytest.fixture(autouse=True)
def days(folder):
    Path("days.csv").write_text("X,day,age\na,../up,1.5\nb,mon,20\nb,mon,30\na,,40\n")


def test_each_group_gets_a_file_and_they_add_up(run):
    found = run("count [X] days.csv --by day --missing available -o days --json")
    assert [(g["label"], g["rows"]) for g in found["groups"]] == [
        ("../up", 1),
        ("mon", 2),
        (None, 1),
    ]
    names = ["day=..%2Fup.npz", "day=__HIVE_DEFAULT_PARTITION__.npz", "day=mon.npz"]
    assert sorted(os.listdir("days")) == names
    assert bn.load("days/day=mon.npz")["X"].values.tolist() == [0, 2]
    for files in " ".join(group["output"] for group in found["groups"]), "days", "days/d*.npz":
        run(f"merge {files} -o all.npz")
        assert bn.load("all.npz") == bn.count("[X]", "days.csv")


def test_a_folder_s_sum_is_not_added_to_itself_and_a_draft_is_told(run, mistake):
    run("count [X] days.csv --by X -o days")
    run("merge days -o days/all.npz")
    mistake("merge days -o days/all.npz", "also an input")
    os.rename("days/all.npz", "days/_all.npz")
    mistake("merge days --strict", "_all.npz'] are left out")


def test_a_window_slides_with_its_bins_and_takes_new_labels(run):
    Path("week.csv").write_text("day,X,age\n1,a,1.5\n1,b,20\n2,b,30\n2,b,40\n")
    Path("today.csv").write_text("X,age\nz,99.5\nb,27\n")
    run("count [X][age|X] week.csv --by day --bins 2 -o days")
    run("merge days -o window.npz")
    run("count window.npz today.csv --ignore-states -o today.npz")
    run("merge window.npz today.npz --minus days/day=1.npz -o window.npz --force")
    rows = {"X": [*"bbzb"], "age": [30, 40, 99.5, 27]}
    assert bn.load("window.npz") == bn.count("[X][age|X]", rows, states={"age": bn.Bins([25])})
    for bins in "2", "age=2":
        run(f"count window.npz today.csv --ignore-states --bins {bins} -o anew.npz")
        assert bn.load("anew.npz").states["age"] == bn.Bins([63.25])


def test_groups_may_be_bins_or_a_node(run):
    groups = run("count [X] days.csv --by age --bins age=edges:18 --json")["groups"]
    assert [group["tables"][0]["values"] for group in groups] == [[1, 0], [1, 2]]
    assert run("count [X] days.csv --by X").split() == "X rows a 2 b 2".split()


def test_drift_is_the_library_s(run, capsys):
    run("count garden.bif rows.csv --by season -o seasons")
    files = "seasons/season=spring.npz", "seasons/season=winter.npz"
    assert main(["drift", *files, "--json"]) == 0
    out, err = capsys.readouterr()
    doubt = "the tables of ['cloudy', 'rain'] cannot be compared"  # the season is their parent
    assert err.startswith(f"bncount drift: warning: {doubt}")
    assert err.count("\n") == 1
    with pytest.warns(bn.DataWarning, match=re.escape(doubt)):
        found, expected = json.loads(out), bn.drift(*map(bn.load, files))
    for name in "p_value", "df", "distance":
        assert {row["node"]: row[name] for row in found} == getattr(expected, name)


@pytest.mark.parametrize(
    ("flags", "graph", "options"),
    [
        ("--graph [rain][wet|rain]", "[rain][wet|rain]", {}),
        (
            "--graph [rain][wet|rain] -t rain --shrink 2 --seed 5",
            "[rain][wet|rain]",
            {"target": "rain", "prior": bn.Shrink(2), "seed": 5},
        ),
        ("--method hill-climb --max-parents 1", bn.hill_climb, {"max_parents": 1}),
        ("--method pc --statistic x2 -t wet", bn.pc, {"method": "x2", "target": "wet"}),
        ("--method chow-liu -t wet", bn.chow_liu, {"target": "wet"}),
        (
            "--method tan -t wet --columns rain,cloudy",
            bn.tan,
            {"target": "wet", "columns": ["rain", "cloudy", "wet"]},
        ),
    ],
)
def test_folds_are_the_library_s(run, flags, graph, options):
    found = run(f"cross-validate rows.csv --folds 3 {flags} --json")
    expected = bn.cross_validate(graph, "rows.csv", folds=3, **{"seed": 0, **options})
    assert found["folds"] == expected.tolist()
    assert found["mean_log_likelihood"] == expected.mean()
    assert found["standard_error"] == pytest.approx(expected.std(ddof=1) / np.sqrt(3))


def test_an_impossible_fold_is_told(capsys):
    assert main("cross-validate xy.csv --graph [X] --folds 2 --prior 0 --json".split()) == 0
    out, err = capsys.readouterr()
    assert out.startswith('{"mean_log_likelihood": "-Infinity", "folds": [')
    assert "--prior 1" in err and "Shrink" not in err


def test_intervals_are_the_library_s(run):
    low, high = (table.values for table in bn.load("model.npz").interval("Y", 0.9))
    [table] = run("show model.npz Y --interval 0.9 --json")["tables"]
    assert (table["low"], table["high"]) == (low.tolist(), high.tolist())
    cells = run("show model.npz Y --interval 0.9 --given X=a -o - --json")
    assert [(cell["low"], cell["high"]) for cell in cells] == [*zip(low[0], high[0], strict=True)]
    assert "P(Y | X), high\n" in run("show model.npz Y --interval 0.9")
    run("fit [X][Y|X] xy.csv --max-cells 3 -o sparse.npz")
    [table] = run("show sparse.npz Y --interval 0.9 --json")["tables"]
    assert [cell["low"] for cell in table["cells"]] == low.ravel().tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("count [X] days.csv --by day", "'day' has a missing cell"),
        ("count [X] days.csv --by dya -o days", "no column 'dya'"),
        ("count [X] days.csv --by X -o out.npz", "names a folder"),
        ("count [X] days.csv --by X -o xy.csv", "not a folder"),
        ("count [X] days.csv --by X -o no/days", "not a folder"),
        ("count X=a.npz xy.csv --by X -o .", "also an input"),
        ("count [X] long.csv --by X -o days", "too long"),
        ("count [X] cases.csv --by X --states X=a,A -o days", "could get the same file"),
        ("merge counts.npz --minus counts.npz --minus model.npz", "model.npz: cannot subtract"),
        ("merge counts.npz --minus model.npz -o model.npz", "also an input"),
        ("merge 'no*.npz'", "no data files match"),
        ("merge dyas", "dyas: No such file"),
        ("merge ''", "is empty"),
        ("drift counts.npz garden.bif", "garden.bif holds no counts"),
        ("drift counts.npz em.npz", "the counts in AFTER are EM's"),
        ("drift counts.npz X=a.npz", "different graphs"),
        ("cross-validate xy.csv", "--graph --method is required"),
        ("cross-validate xy.csv --graph [X] --tabu 1", "--tabu needs --method"),
        ("cross-validate xy.csv --graph [X] --folds 1", "--folds must be"),
        ("cross-validate xy.csv --graph [X]", "lower --folds"),
        ("cross-validate xy.csv --graph [X] -t Y", "not among the nodes"),
        ("cross-validate rows.csv --method pc -t Y", "not among the nodes"),
        ("cross-validate rows.csv --method tan", "needs --target"),
        ("cross-validate xy.csv --graph [X][w] --bins mdl:X", "held-out rows"),
        ("show model.npz --interval 0.9", "name its NODE"),
        ("show model.npz Y --interval 95", "between 0 and 1"),
        ("show counts.npz Y --interval 0.9", "not to counts"),
        ("show garden.bif wet --interval 0.9", "holds no counts"),
    ],
)
def test_mistakes(mistake, line, message):
    if "em.npz" in line:
        bn.save(bn.fit_em("[X][Y|X]", "gap.csv").model, "em.npz")
    if "X=a.npz" in line:
        bn.save(bn.count("[X]", "xy.csv"), "X=a.npz")
    Path("long.csv").write_text("X\n" + "x" * 300)
    Path("cases.csv").write_text("X\na\nA\n")
    mistake(line, message)
