"""`find_bins`, against NumPy and a brute-force search."""

import math
from collections import Counter
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import bncount as bn
from bncount.passes import column_numbers

INF = math.inf
METHODS = [{}, {"method": "width"}, {"method": "mdl", "target": "y"}]


def edges(values, **options):
    return bn.find_bins({"x": values}, ["x"], **options)["x"].edges


def mdl(values, classes, **options):
    data = {"x": values, "y": classes}
    return bn.find_bins(data, ["x"], method="mdl", target="y", **options)["x"].edges


def in_parts(table, rows):
    return iter(pa.table(table).to_batches(rows))


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 3, 3000).round(2)
    return pd.DataFrame(
        {
            "x": np.where(rng.random(3000) < 0.1, np.nan, x),
            "count": rng.poisson(np.abs(x) * 10),
            "y": np.where(x + rng.normal(size=3000) > 1, "hi", "lo"),
            "few": rng.integers(4, size=3000),
            "halves": rng.integers(2, size=3000) + 0.5,
            "flag": x > 0,
            "name": [f"n{i}" for i in range(3000)],
            "day": pd.date_range("2020-01-01", periods=3000),
            "empty": np.nan,
            "w": rng.integers(4, size=3000),
        }
    )


@given(st.sets(st.floats(-1e9, 1e9), min_size=14, max_size=60).map(sorted), st.integers(2, 12))
def test_quantiles_are_numpy_s(values, bins):
    expected = np.quantile(values, np.arange(1, bins) / bins)
    assert edges(values[::-1], bins=bins) == approx(expected, rel=1e-12, abs=1e-6)


@given(
    st.lists(
        st.tuples(st.sampled_from([-INF, -1, -0.0, 0, 0.1, 2, 7, 1e308, INF]), st.integers(1, 9)),
        min_size=2,
    ).filter(lambda rows: len(dict(rows)) > 1),
    st.integers(2, 9),
)
def test_ties_and_infinities_leave_no_bin_empty(rows, bins):
    values, weights = map(np.array, zip(*rows, strict=True))
    found = edges(values.repeat(weights), bins=bins)
    assert found == edges(values, weights=weights, bins=bins)
    counts = bn.count("[x]", {"x": values}, states={"x": bn.Bins(found)})["x"].values
    assert counts.all()
    assert 2 <= len(counts) <= bins
    assert len(counts) == len(set(values)) or len(set(values)) > bins


def test_known_edges():
    assert edges([0] * 90 + list(range(1, 11))) == (0,)
    assert edges(list(range(10)) + [10] * 90) == (9,)
    assert edges([0.1, 0.2], bins=2) == edges(np.float32([0.1, 0.2]), bins=2) == (0.15,)
    assert edges(2**60 + np.arange(5)) == (2**60 + 1, 2**60 + 2, 2**60 + 3)
    assert edges([0.1, 0.4, -INF, INF, None], bins=3, method="width") == (0.2, 0.3)
    assert edges([-1.5e308, 1.5e308], bins=2, method="width") == (0,)
    assert edges([-INF, 3, INF], method="width") == (2, 3)
    assert edges(np.append(np.arange(5000.0), [-1, INF]), bins=2, method="width") == (2499,)
    assert edges(np.append(np.arange(5000.0), [-1, np.nan]), bins=2, method="width") == (2499,)


@pytest.mark.parametrize("scale", [1, 0.1, 1 / 3, 1e-9])
def test_equal_weights_change_nothing(scale):
    assert edges(np.arange(21), weights=np.full(21, scale)) == (5, 10, 15)


def brute_force_mdl(rows):
    def entropy(part):
        return -sum(n / len(part) * math.log2(n / len(part)) for n in kinds(part).values())

    def kinds(part):
        return Counter(label for _, label in part)

    def cost(cut):
        return round(sum(len(side) * entropy(side) for side in (rows[:cut], rows[cut:])), 9)

    cuts = [cut for cut in range(1, len(rows)) if rows[cut - 1][0] < rows[cut][0]]
    if not cuts:
        return []
    cut, n = min(cuts, key=cost), len(rows)
    whole, left, right = (len(kinds(p)) * entropy(p) for p in (rows, rows[:cut], rows[cut:]))
    delta = math.log2(3 ** len(kinds(rows)) - 2) - (whole - left - right)
    if len(kinds(rows)) == 1 or entropy(rows) - cost(cut) / n <= (math.log2(n - 1) + delta) / n:
        return []
    middle = (rows[cut - 1][0] + rows[cut][0]) / 2
    return [*brute_force_mdl(rows[:cut]), middle, *brute_force_mdl(rows[cut:])]


def test_mdl_is_that_of_a_brute_force_search():
    sizes = Counter()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        rows, kinds = rng.integers(10, 150), rng.integers(2, 5)
        x = rng.integers(span := rng.choice([6, 30, 1000]), size=rows)
        y = rng.integers(kinds, size=6)[x * 6 // span]
        y = np.where(rng.random(rows) < rng.choice([0, 0.1, 0.3]), rng.permutation(y), y)
        weights = rng.integers(4, size=rows)
        for own in None, weights:
            pairs = np.stack([x, y], 1).repeat(1 if own is None else own, axis=0)
            expected = brute_force_mdl(sorted(pairs.tolist()))
            assert list(mdl(x, y, weights=own)) == expected, seed
            sizes[min(len(expected), 3)] += 1
    assert min(sizes[size] for size in range(4)) >= 5


def test_the_target_follows_the_rules_for_labels():
    x = np.arange(90.0)
    assert mdl(x, [0] * 30 + [None] * 30 + [1] * 30) == (44.5,)
    assert mdl(x, [1] * 30 + ["1"] * 30 + ["a"] * 30) == (59.5,)
    assert mdl(x, x + 0.5, states={"y": bn.Bins([20])}) == (19.5,)
    assert mdl(x, np.zeros(90)) == ()
    with pytest.raises(bn.DataError, match=r"'y' holds 0\.5.*Bins"):
        mdl(x, x + 0.5)
    with pytest.raises(bn.DataError, match="target 'y' has over 1,024 labels"):
        mdl(np.arange(2000), np.arange(2000))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("options", METHODS)
def test_every_container_gives_the_same_bins(frame, tmp_path, options, weights):
    frame.to_csv(tmp_path / "a.csv", index=False)
    pq.write_table(pa.table(frame), tmp_path / "a.parquet", row_group_size=700)
    decimals = [None if math.isnan(x) else Decimal(str(x)) for x in frame["x"]]
    sources = [
        frame.astype({"x": "float32", "count": "int16"}),
        frame.convert_dtypes(),
        frame.astype(object),
        frame.sample(frac=1, random_state=0),
        pa.table(frame.assign(x=decimals)),
        pl.from_pandas(frame),
        in_parts(frame, 100),
        *(tmp_path / "a.csv", tmp_path / "a.parquet"),
    ]
    expected = bn.find_bins(frame, weights=weights, **options)
    assert list(expected) == ["x", "count", "halves"]
    assert expected["x"].edges
    for source in sources:
        assert bn.find_bins(source, weights=weights, **options) == expected


def test_which_columns_are_picked(tmp_path):
    numbers = list(range(10, 20))
    data = {
        "a": numbers,
        "settled": numbers,
        "categories": pd.Categorical(numbers),
        "digits": list(map(str, numbers)),
        "lists": [[n] for n in numbers],
        "constant": [7] * 10,
        "durations": np.array([*numbers[1:], "NaT"], "m8[s]"),
        "half": [0.5] * 10,
    }
    found = bn.find_bins(data, bins=2, states={"settled": numbers})
    assert found == {"a": bn.Bins([14.5]), "half": bn.Bins([])}
    assert bn.find_bins(data, ["categories"], bins=2) == {"categories": bn.Bins([14.5])}
    assert bn.find_bins(np.array([numbers]).T, bins=2) == {0: bn.Bins([14.5])}
    (tmp_path / "a.csv").write_text("zip,n\n" + "".join(f"0{n},{n}\n" for n in numbers))
    assert list(bn.find_bins(tmp_path / "a.csv")) == ["n"]


def test_a_graph_may_use_some_of_the_bins(frame):
    found = bn.find_bins(frame)
    assert bn.fit("[count][y|count]", frame, states=found).states["count"] == found["count"]
    with pytest.raises(bn.DataError, match="Did you mean 'count'"):
        bn.fit("[count][y|count]", frame, states={"cuont": bn.Bins([3])})


def test_words_among_numbers(tmp_path):
    cells = [1.5, 2.5, "lost", 3.5]
    pd.DataFrame({"x": cells, "n": 0}).to_csv(tmp_path / "a.csv", index=False)
    for data in {"x": cells}, tmp_path / "a.csv":
        with pytest.raises(bn.DataError, match="'x' cannot be binned, since 'lost' is no number"):
            bn.find_bins(data, ["x"])
        with pytest.warns(bn.DataWarning, match=r"'x' has \['lost'\] among its numbers"):
            assert bn.find_bins(data) == {}
        for columns in None, ["x"]:
            assert bn.find_bins(data, columns, bins=2, unknown="missing")["x"].edges == (2.5,)


@pytest.mark.parametrize("options", METHODS)
@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([], "no rows"),
        ([1.5], "only one row"),
        ([2.5, 2.5, None], r"'x' is constant: each number is 2\.5"),
        ([0.0, -0.0], "'x' is constant: each number is 0"),
        ([None, None], "'x' has no numbers"),
        ([True, False], "'x' cannot be binned"),
    ],
)
def test_columns_without_edges(x, message, options):
    for data in (table := {"x": x, "y": [0] * len(x)}), iter([table]):
        with pytest.raises(bn.DataError, match=message):
            bn.find_bins(data, ["x"], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": 1}, "bins= must be from 2"),
        ({"method": "kmeans"}, "method= must be one of"),
        ({"method": "mdl"}, "needs target="),
        ({"target": "y"}, "needs target="),
        ({"method": "mdl", "target": "z"}, "no column 'z'"),
        ({"method": "mdl", "target": "y", "columns": ["y"]}, "is the target"),
        ({"columns": ["z"]}, "no column 'z'"),
        ({"weights": [0, 0, 1]}, "only one row that counts"),
        ({"weights": [1, 1, -1]}, "not negative"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        bn.find_bins({"x": [1, 2, 3], "y": [0, 1, 1]}, **options)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_long_stream_is_near_in_rank(is_sorted, monkeypatch):
    monkeypatch.setattr(column_numbers, "_ROOM_OF_ONE", 0)
    rng = np.random.default_rng(0)
    x = np.concatenate([1e9 + rng.random(700_000), rng.lognormal(0, 9, 300_000)])
    x = np.sort(x) if is_sorted else rng.permutation(x)
    found = bn.find_bins(in_parts({"x": x}, 70_000), bins=10)["x"].edges
    assert found != edges(x, bins=10)
    assert np.sort(x).searchsorted(found) / len(x) == approx(np.arange(1, 10) / 10, abs=1e-4)
    by_width = bn.find_bins(in_parts({"x": x}, 70_000), method="width")["x"].edges
    assert by_width == edges(x, method="width")


@pytest.mark.parametrize("options", METHODS)
def test_sketches_that_are_full_merge(options, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr(column_numbers, "_ROOM_OF_ONE", 0)
    x = np.sort(np.random.default_rng(0).lognormal(size=400_000))
    frame = pd.DataFrame({"x": x, "y": (x > 0.5) & (x < 3), "w": np.arange(len(x)) % 3 / 2})
    found, exact = (
        bn.find_bins(data, ["x"], weights="w", **options)["x"].edges
        for data in (dd.from_pandas(frame, npartitions=6), frame)
    )
    assert x.searchsorted(found) == approx(x.searchsorted(exact), abs=len(x) * 5e-4)


def test_mdl_on_a_long_stream_does_not_depend_on_the_split(monkeypatch):
    monkeypatch.setattr(column_numbers, "_ROOM_OF_ONE", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=300_000)
    y = rng.random(len(x)) < np.where((x > -0.7) & (x < 0.3), 0.8, 0.3)
    by_class = np.argsort(y)
    found = {
        bn.find_bins(in_parts({"x": x[order], "y": y[order]}, rows), **METHODS[2])["x"].edges
        for order, rows in [(slice(None), 70_000), (by_class, 100_000), (np.argsort(x), 66_000)]
    }
    assert len(found) == 1
    assert found.pop() == approx(mdl(x, y), abs=1e-3) == [-0.7, 0.3]


@pytest.mark.parametrize("options", METHODS)
def test_dask(frame, options):
    dd = pytest.importorskip("dask.dataframe")
    frame = frame.sort_values("y", ascending=False)
    found = bn.find_bins(frame, weights="w", **options)
    parts = dd.from_pandas(frame, npartitions=5, sort=False)
    assert bn.find_bins(parts, weights="w", **options) == found
    counts = (bn.count("[x]", data, states=found, missing="drop") for data in (parts, frame))
    assert all(first == second for first, second in pairwise(counts))


def test_titanic(public_data):
    path = public_data / "tables" / "titanic_kaggle_train.csv.gz"
    states = bn.find_bins(path)
    assert list(states) == ["PassengerId", "Age", "SibSp", "Parch", "Fare"]
    assert states["Age"].edges == (20.125, 28, 38)
    assert states["Fare"].edges == (7.9104, 14.4542, 31)
    counts = bn.count("[Age][Fare][Survived|Age:Fare]", path, states=states, missing="available")
    expected = pd.qcut(pd.read_csv(path)["Fare"], 4).value_counts(sort=False)
    assert counts["Fare"].values.tolist() == expected.tolist()


@pytest.mark.parametrize("pattern", ["{},5", "1.{:03},25", "${}.99", "{} %", "-{},5 €"])
def test_amounts_that_are_text_are_not_skipped_in_silence(tmp_path, pattern):
    frame = pd.DataFrame({"x": ["n.v.", *map(pattern.format, range(40))], "y": range(41)})
    frame.to_csv(path := tmp_path / "rows.csv", sep=";", index=False)
    for data in frame, path:
        with pytest.warns(bn.DataWarning, match="'x' has numbers as text, such as"):
            assert list(bn.find_bins(data)) == ["y"]
        with pytest.raises(bn.DataError, match=r"'x' cannot be binned") as caught:
            bn.find_bins(data, ["x"])
        assert ("decimal=" in str(caught.value)) == ("," in pattern)
        assert "unknown=" not in str(caught.value)  # that would leave no numbers
        assert list(bn.find_bins(data, ["y"])) == ["y"]


@pytest.mark.parametrize("pattern", ["{:05}", "10.0.0.{}", "{:02}.01.2026", "A{}.5", "555-{}"])
def test_codes_are_not_taken_for_amounts(pattern):
    assert bn.find_bins({"x": list(map(pattern.format, range(40)))}) == {}


def test_no_remedy_would_turn_a_whole_column_into_gaps():
    days = np.array(["2026-01-01", "2026-01-02"], "M8[D]")
    for call in (
        lambda: bn.find_bins({"day": days}, ["day"]),
        lambda: bn.count("[x]", {"x": ["0.72", "30"]}, states={"x": bn.Bins([1])}),
    ):
        with pytest.raises(bn.DataError) as caught:
            call()
        assert [remedy.text for remedy in caught.value.remedies] == ["make its cells numbers"]
