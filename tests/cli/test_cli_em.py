"""`bncount fit --em`."""

import json
import math
import shlex
from pathlib import Path

import pytest

import bncount as bn
from bncount.cli import main


@pytest.fixture(autouse=True)
def gaps(folder):
    Path("gaps.csv").write_text("X,Y,w\na,n,1\nb,n,2\na,y,1\n?,y,3\n,y,1\n,,\n")


def fit(flags):
    return main(["fit", "[X][Y|X]", *shlex.split(flags)])


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--weights w --bdeu 2 --tol 0.01", {"weights": "w", "prior": bn.BDeu(2), "tol": 0.01}),
        ("--start start.npz --max-iter 2 --tol 0", {"start": True, "max_iter": 2, "tol": 0}),
        ("--hidden X=3 --seed 4", {"hidden": ["X"], "states": {"X": 3}, "seed": 4}),
        ("--hidden X=p,q", {"hidden": ["X"], "states": {"X": ["p", "q"]}}),
    ],
)
def test_it_gives_the_library_s_result(flags, options, capsys):
    bn.save(bn.fit("[X][Y|X]", "gaps.csv", missing="drop", prior=1), "start.npz")
    assert fit(f"gaps.csv --em -o out.npz --json {flags}") == 0
    start = {"start": bn.load("start.npz")} if "start" in options else {}
    result = bn.fit_em("[X][Y|X]", "gaps.csv", **options | start)
    out, err = capsys.readouterr()
    figures, rows = json.loads(out), 8 if "weights" in options else 5
    assert (bn.load("out.npz"), err) == (result.model, "")
    assert (figures["history"], figures["converged"]) == (list(result.history), result.converged)
    assert (figures["rows"], figures["log_likelihood"]) == (rows, result.log_likelihood)
    penalty = result.model.n_parameters / 2 * math.log(rows)
    assert figures["bic"] == pytest.approx(result.log_likelihood - penalty)


@pytest.mark.parametrize("weights", ["", "--weights w"])
@pytest.mark.parametrize("flags", ["--em", "--missing available", "--missing drop"])
def test_only_whole_rows_show_a_likelihood(flags, weights, capsys):
    assert fit(f"gaps.csv -o out.npz {flags} {weights}") == 0
    capsys.readouterr()
    assert main(["show", "out.npz", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out).keys() & {"rows", "log_likelihood", "aic", "bic"}
    assert len(shown) == (4 if "drop" in flags else 1)


def test_running_out_is_reported_and_the_model_is_kept(capsys):
    assert fit("gaps.csv --em --max-iter 2 -o out.bif") == 0
    out, err = capsys.readouterr()
    assert err.startswith("bncount fit: warning: EM has not converged after --max-iter 2")
    assert (err.count("\n"), out.split()[-2:]) == (1, ["converged", "False"])
    assert bn.load("out.bif").states["X"] == ("a", "b")


def test_a_doubt_about_the_data_is_a_warning_here_too(capsys):
    Path("cases.csv").write_text("X,Y\ngood,n\nGOOD,y\n,y\n")
    assert fit("cases.csv --em -o out.npz") == 0
    assert capsys.readouterr().err.startswith("bncount fit: warning: column 'X'")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("gaps.csv", "use fit --em"),
        ("gaps.csv --seed 0", "--seed needs --em"),
        ("--em", "--em needs DATA"),
        ("gaps.csv --em --missing drop", "--missing does not apply"),
        ("gaps.csv --em --hidden Z=2", "'Z' is not among the nodes"),
        ("gaps.csv --em --hidden X=2 --states X=a,b", "both --hidden and --states"),
        ("gaps.csv --em --names A,Y,w", "needs --hidden NODE=N"),
        ("gaps.csv --em --max-iter 2 --strict -o model.npz", "has not converged"),
        ("gaps.csv --em --shrink 1", "fit the saved .npz file with --shrink"),
        ("gaps.csv --em --max-iter 0", "--max-iter must be 1 or more"),
        ("gaps.csv --em --start model.npz -o model.npz", "also an input"),
    ],
)
def test_mistakes_are_named(flags, message, mistake):
    mistake(f"fit [X][Y|X] {flags}", message)
