"""`Bins`: each number finds its interval, in any container and in every later call."""

import copy
import math
import pickle
from bisect import bisect_left
from decimal import Decimal

import duckdb
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

import bncount as bn
from bncount.cli import main
from bncount.data.device import columns as device_columns

INF = math.inf
BINS = bn.Bins([-2.5, 0, 0.1, 5])
VALUES = [-INF, -2.5, -1.0, -0.0, 0.0, 1e-30, 0.1, 0.3, 5.0, 5.5, INF]
CODES = [0, 0, 1, 1, 1, 2, 2, 3, 3, 4, 4]
GRAPH = "[x][y|x]"


def codes(data, bins=BINS):
    data = data if isinstance(data, dict) or not hasattr(data, "dtype") else {"x": data}
    rows = bn.encode(data, states={"x": bins})
    return rows.codes[:, list(rows.states).index("x")].tolist()


def csv_of(folder, *cells):
    (folder / "a.csv").write_text("x,n\n" + "".join(f"{cell},0\n" for cell in cells))
    return folder / "a.csv"


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(1, 3, 1000), VALUES)
    return pd.DataFrame({"x": x, "y": np.where(rng.random(len(x)) < 0.9, x > 0, x < 0)})


@pytest.fixture(scope="module")
def model(frame):
    return bn.fit(GRAPH, frame, states={"x": BINS}, prior=1)


def labelled(frame):
    positions = np.searchsorted(BINS.edges, frame["x"])
    return frame.assign(x=pd.Categorical.from_codes(positions, list(BINS)))


def test_bins_are_values():
    assert BINS == ("(-inf, -2.5]", "(-2.5, 0]", "(0, 0.1]", "(0.1, 5]", "(5, inf]")
    for same in copy.deepcopy(BINS), pickle.loads(pickle.dumps(BINS)), eval(f"bn.{BINS!r}"):
        assert (type(same), same, same.edges) == (bn.Bins, BINS, (-2.5, 0, 0.1, 5))
    assert bn.Bins(np.array([-2.5, -0.0, 0.1, 5], np.float32)) == BINS
    assert bn.Bins([Decimal("-2.5"), 0, Decimal("0.10"), np.int8(5)]) == BINS
    assert bn.Bins(jnp.array([-2.5, 0, 0.1, 5])) == BINS
    assert bn.Bins([1e-7, 2**53 + 1, 1e300])[1:3] == (
        "(1e-07, 9007199254740993]",
        "(9007199254740993, 1e+300]",
    )
    assert codes(np.array([-INF, 3, INF, np.nan]), bn.Bins([])) == [0, 0, 0, -1]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([5, 0], "out of order: 0 comes after 5"),
        ([0, 1, 1.0], "out of order: 1 comes twice"),
        ([-0.0, 0.0], "0 comes twice"),
        ([-INF, 0, INF], "must be finite.*only the inner edges"),
        ([10**400], "must be finite"),
        ([0, np.nan], "must be numbers, but one is nan"),
        (["1"], "must be numbers, but one is '1'"),
        ([True], "must be numbers"),
        (np.zeros((2, 2)), "must be numbers"),
    ],
)
def test_bad_edges(edges, message):
    with pytest.raises(bn.DataError, match=message):
        bn.Bins(edges)


@pytest.mark.parametrize("edges", [4, "1,2", {1, 2}])
def test_edges_that_are_no_list(edges):
    with pytest.raises(TypeError, match="list of edges"):
        bn.Bins(edges)


@pytest.mark.parametrize("repeats", [1, 100])
def test_every_container(tmp_path, repeats):
    values, expected = [*VALUES, None] * repeats, [*CODES, -1] * repeats
    floats = np.array(values, float)
    table = pa.table({"x": values, "n": [0] * len(values)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=500)
    table.to_pandas().to_csv(tmp_path / "a.csv", index=False)
    sources = [
        *({"x": floats.astype(kind)} for kind in (">f8", "f4", np.longdouble, object)),
        {"x": values},
        {"x": list(floats.astype("f4"))},
        {"x": [None if v is None else Decimal(str(v)) for v in values]},
        {"x": np.ma.array(np.nan_to_num(floats), mask=np.isnan(floats))},
        {"x": np.repeat(floats, 2)[::2]},
        {"x": jnp.array(floats)},
        {"x": table["x"].dictionary_encode()},
        *(pd.DataFrame({"x": values}, dtype=kind) for kind in ("Float32", "double[pyarrow]")),
        pd.DataFrame({"x": pd.Categorical(floats.astype("f4"))}),
        *(table, pl.from_arrow(table), pl.from_arrow(table).lazy(), duckdb.from_arrow(table)),
        iter(table.to_batches(7)),
        *(tmp_path / "a.parquet", tmp_path / "a.csv"),
    ]
    for source in sources:
        assert codes(source) == expected, source


@pytest.mark.parametrize("kind", [pa.decimal128(9, 1), pa.decimal256(40, 21), pa.decimal64(9, 3)])
def test_a_decimal_on_an_edge(kind):
    tenths = pa.array([*(Decimal(i) / 10 for i in range(1, 100)), None], kind)
    assert codes({"x": tenths}, bn.Bins([i / 10 for i in range(1, 100)])) == [*range(99), -1]


FLOATS = st.floats(allow_nan=False, allow_infinity=False)
EDGES = st.one_of(FLOATS, st.integers(-300, 300), st.integers(-(2**65), 2**65), st.floats(-9, 9))
EDGE_LISTS = st.one_of(st.sets(EDGES, max_size=5), st.sets(EDGES, min_size=25, max_size=40))


@given(EDGE_LISTS.map(sorted), st.sampled_from("f8 i1 u1 i4 i8 u8".split()), st.booleans())
def test_the_neighbours_of_any_edges(edges, dtype, is_long):
    if dtype == "f8":
        values = [math.nextafter(e, to) for e in edges for to in (-INF, e, INF)] + [-INF, INF]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        near = [math.floor(edge) + step for edge in edges for step in (-1, 0, 1)]
        values = [least, most, *(value for value in near if least <= value <= most)]
    values *= 600 // len(values) + 1 if is_long else 1
    expected = [bisect_left(edges, value) for value in values]
    assert codes(np.array(values, dtype), bn.Bins(edges)) == expected
    assert codes({"x": values[:130]}, bn.Bins(edges)) == expected[:130]


@pytest.mark.parametrize("size", [2, 127, 128, 129, 3000])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_many_uneven_bins(size, dtype):
    values = np.random.default_rng(0).lognormal(0, 4, 20_000).astype(dtype)
    edges = np.unique(values[: size - 1])
    values[-1] = np.nan
    assert codes(values, bn.Bins(edges)) == [*edges.searchsorted(values[:-1]), -1]


def test_integers_that_float64_cannot_tell_apart(tmp_path):
    values, bins = [2**60, 2**60 + 1, 2**60 + 2, None], bn.Bins([2**60, 2**60 + 1])
    columns = values, pa.array(values), pa.array(values, pa.decimal128(20)), pd.array(values)
    for data in *({"x": x} for x in columns), csv_of(tmp_path, *values[:3], ""):
        assert codes(data, bins) == [0, 1, 2, -1]


def test_any_spelling_of_a_number_in_a_file(tmp_path, model):
    cells = ["-Inf", "-1e5", "-.5", " 0 ", "-0", "1E-2", "+1", "5.", "007", "Infinity", "1e999"]
    expected = [0, 0, 1, 1, 1, 2, 3, 3, 4, 4, 4]
    assert codes(csv_of(tmp_path, *cells, '"(0, 0.1]"', "NA")) == [*expected, 2, -1]
    bn.save(model, tmp_path / "m.npz")
    assert main(["query", str(tmp_path / "m.npz"), "y", "--given", "x=1e5"]) == 0


def test_a_number_that_marks_a_gap_is_a_gap(tmp_path):
    rows = bn.scan_csv(csv_of(tmp_path, -999, -998, 1), na_values=["-999"])
    assert codes(rows) == [-1, 0, 3]


@pytest.mark.parametrize("odd", ["", "NA", " 7", "-Inf", "1e3", '"(0, 0.1]"', "-999", "nan"])
def test_a_long_file_of_measurements(tmp_path, odd):
    values = np.random.default_rng(0).normal(0, 3, 1000)
    known = {" 7": 4, "-Inf": 0, "1e3": 4, '"(0, 0.1]"': 2}
    rows = bn.scan_csv(csv_of(tmp_path, *values, odd), na_values=["", "NA", "-999"])
    with rows.path.open("a") as file:
        file.write(",\n")  # a blank row
    if odd == "nan":
        with pytest.raises(bn.DataError, match="'x' is binned, but has 'nan'"):
            codes(rows)
    else:
        assert codes(rows) == [*np.searchsorted(BINS.edges, values), known.get(odd, -1)]


def test_measurements_that_are_labels_or_weights(tmp_path):
    cells = [f"{i}.{i % 4 * 25:02}" for i in range(300)] * 2
    path = csv_of(tmp_path, *cells)
    assert codes(path, cells[:300]) == [*range(300)] * 2
    assert set(bn.encode([path, {"x": ["a"], "n": [0]}]).states["x"]) == {*cells, "a"}
    assert bn.count("[n]", path, weights="x").n_rows == 89_925
    with pytest.raises(bn.DataError, match=r"a\.csv: column 'x' holds 1\.25"):
        bn.encode(path)


def test_hive_folders(tmp_path):
    table = pa.table({"x": [-3, 0.1, 7.5], "n": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["x"])
    assert sorted(codes(tmp_path)) == [0, 2, 4]


def test_text_in_a_binned_column(tmp_path):
    for data in {"x": [1.5, "old"]}, pa.table({"x": ["old"]}), csv_of(tmp_path, 1.5, "old"):
        with pytest.raises(bn.DataError, match="'x' is binned, but has 'old', which is no number"):
            codes(data)
    options = {"states": {"x": BINS}, "unknown": "missing", "missing": "drop"}
    assert bn.count("[x]", tmp_path / "a.csv", **options)["x"].values.tolist() == [0, 0, 0, 1, 0]
    for column in np.array([True]), np.array([1], "M8[s]"), np.array([1j]):
        with pytest.raises(bn.DataError, match="which is no number"):
            codes(column)


def test_a_state_that_spells_a_number_comes_before_an_interval(tmp_path):
    for data in np.array([99, 98] * 2000), np.array([99.0, 98] * 2000), csv_of(tmp_path, 99, 98):
        assert codes(data, ["99", *BINS])[:2] == [0, 5]


def test_gaps_follow_the_policy():
    data = {"x": np.array([1, np.nan] * 400), "y": [0, 1] * 400}
    with pytest.raises(bn.DataError, match="'x' has a missing cell"):
        bn.count(GRAPH, data, states={"x": BINS})
    assert bn.count(GRAPH, data, states={"x": BINS}, missing="drop").n_rows == 400


def test_the_error_for_fractions_names_the_cure(tmp_path):
    for data in {"x": [0.5]}, csv_of(tmp_path, 0.5):
        with pytest.raises(bn.DataError, match=r"0\.5, which is not a whole.*Bins or find_bins"):
            bn.fit("[x]", data)


def test_a_value_outside_the_rounded_edges_of_qcut():
    raw = np.array([0.1, 0.2, 0.3, 0.40004])
    model = bn.fit("[x]", {"x": pd.qcut(raw, 2)})
    for call in model.log_prob, model.update:
        with pytest.raises(bn.DataError, match=r"0\.40004, which lies in none.*Bins or find_bins"):
            call({"x": raw})


def test_every_later_call_takes_raw_numbers(model, frame):
    cut = labelled(frame)
    assert model == bn.fit(GRAPH, cut, prior=1)
    assert model.log_prob(frame).tolist() == model.log_prob(cut).tolist()
    assert model.predict_proba(frame, "y").tolist() == model.predict_proba(cut, "y").tolist()
    assert model.update(frame).counts == model.counts + bn.count(model, frame) == 2 * model.counts
    assert model.update(model.counts).log_likelihood(frame) < 0
    for value, code in zip(VALUES, CODES, strict=True):
        for number in value, np.float32(value), Decimal(str(value)):
            assert model.query("x", evidence={"x": number}).values[code] == 1
            assert model["y"].sel({"x": number}).values.tolist() == model["y"].values[code].tolist()


def test_every_learner_takes_bins(frame):
    gappy = frame.assign(x=frame["x"].mask(frame.index % 7 == 0))
    cut, states = labelled(frame), {"x": BINS}
    assert bn.hill_climb(frame, states=states).edges == bn.hill_climb(cut).edges != ()
    assert bn.chow_liu(frame, states=states) == bn.chow_liu(cut)
    network = bn.fit_markov([("x", "y")], frame, states=states, prior=1)
    assert network.log_prob(frame).tolist() == network.log_prob(cut).tolist()
    cut["x"] = cut["x"].mask(gappy["x"].isna())
    assert bn.fit_em(GRAPH, gappy, states=states).model == bn.fit_em(GRAPH, cut).model


def test_the_estimators(frame):
    estimators, base = pytest.importorskip("bncount.sklearn"), pytest.importorskip("sklearn.base")
    raw, cut, y = frame[["x"]], labelled(frame)[["x"]], frame["y"]
    ours = base.clone(estimators.NetworkClassifier(states={"x": BINS})).fit(raw, y)
    theirs = estimators.NetworkClassifier().fit(cut, y)
    assert ours.predict_proba(raw).tolist() == theirs.predict_proba(cut).tolist()
    assert ours.partial_fit(raw, y).model_.counts == 2 * theirs.model_.counts
    density = estimators.NetworkDensity(states={0: BINS}).fit(raw.to_numpy())
    expected = estimators.NetworkDensity().fit(cut).score_samples(cut)
    assert density.score_samples(raw.to_numpy()).tolist() == expected.tolist()


def test_counts_at_other_edges_do_not_add(model, frame):
    other = bn.count(GRAPH, frame, states={"x": bn.Bins([-2.5, 0, 0.1, 5.000000000000001])})
    with pytest.raises(bn.DataError, match="overlap"):
        model.counts + other
    with pytest.raises(bn.DataError, match="different edges"):
        model.update(other)


def test_the_intervals_of_pandas_find_ours(model, frame, tmp_path):
    finite = frame[frame["x"] > -INF]
    cut = finite.assign(x=pd.cut(finite["x"], [-INF, *BINS.edges, INF]))
    cut.to_csv(tmp_path / "a.csv", index=False)
    for data in cut, tmp_path / "a.csv":
        assert model.log_prob(data).tolist() == model.log_prob(finite).tolist()


@pytest.mark.parametrize("suffix", [".npz", ".xmlbif", ".bif", ".net", ".xdsl"])
def test_files_keep_the_edges(tmp_path, frame, suffix):
    bins = bn.Bins([-1e300, -2.5e-7, 0, 0.1 + 0.2, 2**53 + 1, 1e22])
    model = bn.fit(GRAPH, frame, states={"x": bins}, prior=1)
    bn.save(model, tmp_path / f"m{suffix}")
    loaded = bn.load(tmp_path / f"m{suffix}")
    assert loaded.states["x"] == bins
    assert loaded.log_prob(frame).tolist() == model.log_prob(frame).tolist()
    assert bn.fit(loaded, frame, prior=1) == model
    assert suffix != ".npz" or loaded.update(frame) == model.update(frame)


def test_other_programs_read_the_words(tmp_path, model):
    readers = pytest.importorskip("pgmpy.readwrite")
    bn.save(model, tmp_path / "m.bif")
    words = readers.BIFReader(str(tmp_path / "m.bif")).get_model().states["x"]
    assert words[:3] == ["gt_minf_le_m2p5", "gt_m2p5_le_0", "gt_0_le_0p1"]
    assert codes({"x": words}) == [0, 1, 2, 3, 4]


def test_a_model_reads_its_own_samples(tmp_path, model):
    rows = model.sample(200, seed=0)
    bn.save(model, saved := str(tmp_path / "m.npz"))
    files = [str(tmp_path / name) for name in ("a.csv", "a.parquet")]
    for path in files:
        assert main(["sample", saved, "-n", "200", "--seed", "0", "-o", path]) == 0
    for data in rows.to_pandas(), pa.table(rows), pl.from_arrow(pa.table(rows)), *files:
        assert model.log_prob(data).tolist() == model.log_prob(rows).tolist()
        assert model.update(data).counts == model.counts + bn.count(model, rows)


def test_a_query_by_number_needs_neither_jax_nor_pandas(tmp_path, model):
    bn.save(model, tmp_path / "m.bif")
    run_python(
        "import sys; from bncount.cli import main;"
        " assert main(['query', 'm.bif', 'y', '--given', 'x=0.3']) == 0;"
        " assert not {'jax', 'pandas'} & set(sys.modules)",
        cwd=tmp_path,
    )


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int8", "uint64"])
def test_numbers_on_a_device(monkeypatch, dtype):
    is_float = "float" in dtype
    values = [-INF, -2.5, -0.0, 0, 0.0625, 5, 6, INF, np.nan] if is_float else [0, 1, 5, 6]
    if dtype in ("float64", "float32"):
        values += [0.1, float(np.finfo(dtype).smallest_subnormal)]
    with jax.enable_x64(True):
        column = jnp.asarray(np.array(values, jnp.dtype(dtype)))
    options = {"states": {"x": BINS}, "missing": "drop"}
    expected = bn.count("[x]", {"x": values}, **options)
    monkeypatch.setattr(device_columns, "is_host", lambda device: False)
    monkeypatch.delattr(jnp, "unique")  # which would bring each distinct number to the host
    assert bn.count("[x]", {"x": column}, **options) == expected
    if is_float:
        with pytest.raises(bn.DataError, match="missing cell"):
            bn.count("[x]", {"x": column}, states={"x": BINS})
