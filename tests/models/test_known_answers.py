"""Small cases that can be worked by hand."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import XY, problems, xy
from hypothesis import given
from pytest import approx

import bncount as bn


def test_the_textbook_collider():
    rows = "000 010 100 011 101 110 111 100".split()
    data = {f"x{i + 1}": [int(row[i]) for row in rows] for i in range(3)}
    model = bn.fit([("x1", "x3"), ("x2", "x3")], data)
    assert model["x1"].sel({"x1": 0}) == 3 / 8
    assert model["x2"].sel({"x2": 0}) == 1 / 2
    assert model["x3"].sel({"x3": 0}).values.tolist() == [[1, 1 / 2], [2 / 3, 1 / 2]]
    assert model.log_likelihood(data) == approx(-15.519814576867638, rel=1e-14)


def test_one_node():
    counts = bn.count("[X]", {"X": list("aaab")})
    for prior, expected in (0, 3 / 4), (bn.BDeu(1), 7 / 10), (1, 2 / 3):
        assert bn.estimate(counts, prior=prior)["X"].values[0] == approx(expected)
    assert counts.score("loglik") == approx(-2.249341)
    assert counts.score("aic") == approx(-3.249341)
    assert counts.score("bic") == approx(-2.942488)
    assert counts.score("k2") == approx(math.log(1 / 20))


def test_declared_states_that_never_occur():
    model = bn.fit(XY, xy("a0 a1"), states={"X": ["a", "b"], "Y": [0, 1, 2]})
    assert model["Y"].values.tolist() == [[1 / 2, 1 / 2, 0], [1 / 3] * 3]
    assert model.unseen("Y").values.tolist() == [False, True]
    assert not model.unseen("X")
    assert model.n_parameters == 5
    assert model.log_likelihood(xy("a2")) == -math.inf


def test_a_variable_with_one_state():
    model = bn.fit(XY, xy("k0 k1 k1"))
    assert model["X"].values.tolist() == [1]
    assert model["Y"].values.tolist() == [[1 / 3, 2 / 3]]


@pytest.mark.parametrize("weights", ["w", [1.5, 0.5, 2], pd.Series([1.5, 0.5, 2])])
def test_weighted_categoricals(weights):
    frame = pd.DataFrame(xy("a0 a1 b1")).astype("category").assign(w=[1.5, 0.5, 2])
    model = bn.fit(XY, frame, weights=weights)
    assert model["X"].sel({"X": "a"}) == 1 / 2
    assert model["Y"].sel({"X": "a", "Y": 0}) == 3 / 4


def test_whole_weights_score_as_repeated_rows():
    weighted, repeated = (
        bn.count(XY, xy("a0 b1"), weights=[3, 2]),
        bn.count(XY, xy("a0 a0 a0 b1 b1")),
    )
    assert weighted == repeated
    assert weighted.score("bic") == repeated.score("bic")


def test_unrelated_columns_are_never_read():
    frame = pd.DataFrame(xy("a0 b1")).assign(
        day=pd.date_range("2026-01-01", periods=2), notes=[["un"], {"hashable"}], price=[0.5, None]
    )
    frame.insert(0, "day", 0, allow_duplicates=True)
    assert bn.count(XY, frame) == bn.count(XY, xy("a0 b1"))


def test_update_equals_one_fit():
    model = bn.fit(XY, xy("a0 b1 b1 b1")).update(xy("a1"))
    assert model["Y"].sel({"X": "a", "Y": 1}) == 1 / 2
    assert model == bn.fit(XY, xy("a0 b1 b1 b1 a1"))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 3, 0, 2)])
def test_chunks_in_any_order(order):
    chunks = [xy("a0 a1"), xy(""), xy("b1"), xy("c2 a0")]
    model = bn.fit(XY, (pd.DataFrame(chunks[i]) for i in order))
    assert model["X"].values.tolist() == [3 / 5, 1 / 5, 1 / 5]
    assert model["Y"].sel({"X": "a"}).values.tolist() == [2 / 3, 1 / 3, 0]


def test_workers_that_code_labels_differently():
    second = xy("b1 a1") | {"X": pd.Categorical(["b", "a"], ["b", "a"])}
    total = bn.count(XY, xy("a0 a1")) + bn.count(XY, second)
    assert total["Y"] == bn.Table([[1, 2], [0, 1]], {"X": ["a", "b"], "Y": [0, 1]})


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 2, 1, math.nan, pd.NA],
        [1, None, 2, 1, pd.NaT, np.ma.masked],
        pd.Series([1, None, 2, 1, math.nan, pd.NA], dtype=object),
        pd.array([1, None, 2, 1, None, None], "Int64"),
        pd.array([1, None, 2, 1, None, None], "Float64"),
        pd.Categorical([1, None, 2, 1, None, None]),
        pa.array([1, None, 2, 1, None, None]),
        pa.array([1, None, 2, 1, math.nan, None]),
        pa.array([1, None, 2, 1, None, None]).dictionary_encode(null_encoding="encode"),
        np.array([1, np.nan, 2, 1, np.nan, np.nan]),
        np.ma.array([1, 7, 2, 1, 8, 9], mask=[0, 1, 0, 0, 1, 1]),
    ],
)
def test_every_spelling_of_missing(column):
    data = bn.encode({"X": column})
    assert [(label, type(label)) for label in data.states["X"]] == [(1, int), (2, int)]
    assert data.codes[:, 0].tolist() == [0, -1, 1, 0, -1, -1]
    assert bn.count("[X]", {"X": column}, missing="drop")["X"].values.tolist() == [2, 1]
    with pytest.raises(bn.DataError, match=r"'X' has a missing cell.*missing='drop'.*'available'"):
        bn.count("[X]", {"X": column})


@pytest.mark.parametrize("cells", [["a", pd.NA], [pd.NA, "b"]])
def test_pandas_na_in_the_place_of_a_known_label(cells):
    frame = pd.DataFrame({"X": pd.array(cells, "string[python]")})
    model = bn.fit("[X]", {"X": ["a", "b"]}, missing="drop")
    assert sorted(model.log_prob(frame)) == approx([math.log(0.5), 0])
    assert model.update(frame).counts.n_rows == 3


def test_labels_are_never_taken_for_codes():
    with pytest.raises(bn.DataError, match=r"'X' has the label [01]\b"):
        bn.count("[X]", {"X": [1, 1, 0, 1]}, states={"X": ["off", "on"]})
    assert bn.count("[X]", {"X": np.array([-1, 0, -1], np.int8)}).states["X"] == (-1, 0)


def test_an_unknown_label_in_held_out_rows():
    with pytest.raises(bn.DataError, match="'X' has the label 'z'"):
        bn.fit(XY, xy("a0 a0 a0 b1")).log_likelihood(xy("z1"))


@given(problems())
def test_bayesian_scores_equal_the_textbook_formula(problem):
    counts = bn.count(problem.graph, problem.codes)

    def formula(alpha_of):
        total = 0.0
        for node in problem.graph.nodes:
            table = counts[node].values
            alpha, r = alpha_of(table), table.shape[-1]
            for row in table.reshape(-1, r).tolist():
                total += math.lgamma(alpha * r) - math.lgamma(alpha * r + sum(row))
                total += sum(math.lgamma(alpha + n) - math.lgamma(alpha) for n in row if n)
        return total

    assert counts.score("k2") == approx(formula(lambda table: 1), abs=1e-7)
    assert counts.score(bn.BDeu(3)) == approx(formula(lambda table: 3 / table.size), abs=1e-7)
