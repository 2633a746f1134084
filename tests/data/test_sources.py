"""Any container, and any split of the rows, gives the same counts."""

import os
import signal
import sys
from collections import Counter, deque
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from helpers import XY, run_python, xy
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount.data import progress
from bncount.data.sources import frames

duckdb = pytest.importorskip("duckdb")
pl = pytest.importorskip("polars")

GRAPH = bn.Graph.from_string("[text][number|text][third|text:number]")
SCHEMA = pa.schema(
    {"text": pa.string(), "number": pa.int64(), "third": pa.string(), "w": pa.float64()}
)
CONNECTIONS = deque(maxlen=16)  # in DuckDB 1.4, a relation does not keep its own open


def written(write):
    def save(table, path):
        write(table, path)
        return path

    return save


def in_duckdb(table, _):
    CONNECTIONS.append(duckdb.connect())
    return CONNECTIONS[-1].from_arrow(table)


def with_dictionaries(table, _):
    return pa.table({name: table[name].dictionary_encode() for name in table.column_names})


CONTAINERS = {
    "lists": lambda table, _: table.to_pydict(),
    "numpy": lambda table, _: {name: np.asarray(table[name]) for name in table.column_names},
    "pandas": lambda table, _: table.to_pandas(),
    "categorical": lambda table, _: table.to_pandas().astype("category"),
    "nullable": lambda table, _: table.to_pandas().convert_dtypes(),
    "pandas-arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": lambda table, _: table,
    "dictionaries": with_dictionaries,
    "reader": lambda table, _: table.to_reader(max_chunksize=3),
    "arrow-dataset": lambda table, _: ds.dataset(table),
    "polars": lambda table, _: pl.from_arrow(table),
    "polars-categorical": lambda table, _: pl.from_arrow(table).cast({"text": pl.Categorical}),
    "lazy": lambda table, _: pl.from_arrow(table).lazy(),
    "duckdb": in_duckdb,
    "a.parquet": written(lambda table, path: pq.write_table(table, path, row_group_size=4)),
    "a.csv": written(lambda table, path: table.to_pandas().to_csv(path, index=False)),
    "a.tsv.gz": written(lambda table, path: table.to_pandas().to_csv(path, sep="\t")),
}
ROWS = st.lists(
    st.tuples(
        st.sampled_from(["a", "A", "None", 'é, "q"', "01", None]),
        st.sampled_from([-1, 0, 2, 10, 1000, None]),
        st.sampled_from(["2", "4", "5more"]),
        st.sampled_from([0.1, 1.0, 2.5]),
    ),
    max_size=12,
)


def as_table(rows):
    return pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)


def nonzero(table):
    cells = np.argwhere(table.values)
    labels = list(table.states.values())
    return {
        tuple(s[i] for s, i in zip(labels, cell, strict=True)): table.values[tuple(cell)]
        for cell in cells
    }


@settings(max_examples=settings.default.max_examples // 2)
@given(
    st.lists(st.tuples(ROWS, st.sampled_from(list(CONTAINERS))), min_size=1, max_size=4),
    st.sampled_from(["drop", "available"]),
    st.sampled_from([None, "w"]),
)
def test_any_split_in_any_containers(tmp_path_factory, parts, missing, weights):
    anchor = ("a", 0, "5more", 1.0)
    rows = [anchor, *(row for part, _ in parts for row in part)]
    options = {"missing": missing, "weights": weights}

    def sources(extra):
        for part, kind in parts:
            yield CONTAINERS[kind](as_table(part + extra), tmp_path_factory.mktemp("part") / kind)

    whole = bn.count(GRAPH, as_table(rows), **options)
    expected = Counter()
    for *cells, weight in rows:
        if None not in cells:
            expected[tuple(cells)] += weight if weights else 1
    assert nonzero(whole["third"]) == pytest.approx(expected)

    streamed = bn.count(GRAPH, iter([*sources([]), as_table([anchor])]), **options)
    assert streamed == whole
    if missing == "available":
        assert {n: set(s) for n, s in streamed.states.items()} == {
            n: set(s) for n, s in whole.states.items()
        }
    summed = sum(bn.count(GRAPH, source, **options) for source in sources([anchor]))
    assert summed == whole + bn.count(GRAPH, as_table([anchor]), **options) * (len(parts) - 1)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_each_container_gives_the_same_model(kind, tmp_path):
    table = as_table([("b", 10, "5more", 1), ("a", 2, "4", 1), ("b", -1, "4", 1)])
    model = bn.fit(GRAPH, CONTAINERS[kind](table, tmp_path / kind))
    assert model.states == {"text": ("a", "b"), "number": (-1, 2, 10), "third": ("4", "5more")}
    assert model["number"].values.tolist() == [[0, 1, 0], [0.5, 0, 0.5]]
    encoded = bn.encode(CONTAINERS[kind](table, tmp_path / kind))
    assert pa.table(encoded).to_pydict() == table.to_pydict()


@settings(max_examples=settings.default.max_examples // 3)
@given(
    st.lists(st.one_of(st.none(), st.text("ab\0é", max_size=8)), min_size=1, max_size=20),
    st.sampled_from([pa.string(), pa.large_string(), pa.string_view()]),
    st.integers(0, 2**32),
)
def test_long_text_columns(labels, kind, seed):
    rng = np.random.default_rng(seed)
    picks = np.sort(rng.integers(len(labels), size=20_000))  # sorted, so labels come late
    values = ["first", *(labels[i] for i in picks)]
    column = pa.array(["cut", *values], kind)
    counts = bn.count("[X]", {"X": pa.chunked_array([column[1:99], column[99:]])}, missing="drop")
    assert nonzero(counts["X"]) == Counter((value,) for value in values if value is not None)


@pytest.mark.parametrize("distinct", [3, 3000])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda cells: cells,
        lambda cells: np.repeat(cells, 2)[::2],
        lambda cells: np.array([cell and "".join([*cell]) for cell in cells], object),
        lambda cells: np.ma.array(cells.astype(str), mask=np.equal(cells, None)),
        lambda cells: pa.chunked_array([cells[:99], cells[99:]]),
        lambda cells: pl.Series(cells.tolist()),
    ],
)
def test_long_columns_of_long_labels(monkeypatch, distinct, wrap):
    monkeypatch.setattr("bncount.data.coding.columns._HASHED_BYTES", 100_000)
    labels = np.array([None, *(f"{'éz𝄞'[i % 3]} is label number {i}" for i in range(distinct))])
    cells = labels[np.random.default_rng(0).integers(len(labels), size=20_000)]
    rows = bn.encode({"X": wrap(cells)})
    assert rows.states["X"] == tuple(sorted(set(cells) - {None}))
    assert np.array([*rows.states["X"], None])[rows.codes[:, 0]].tolist() == cells.tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("last", [2, -1, -3, 127, 128, 256, 2**24])
def test_whole_floats_with_gaps(dtype, last):
    values = np.array([0, np.nan, 5] * 20_000 + [last], dtype)
    counts = bn.count("[X]", {"X": values}, missing="drop")
    assert nonzero(counts["X"]) == {(0,): 20_000, (5,): 20_000, (last,): 1}


def test_a_stream_of_polars_frames_keeps_the_longest_enum():
    def part(*levels):
        return pl.DataFrame({"X": pl.Series([levels[0]], dtype=pl.Enum(levels)), "Y": [1]})

    unordered = pa.table(part("b", "c", "z", "y"))
    table = bn.count(XY, iter([part("c"), part("b", "a", "c"), unordered, part("c")]))["X"]
    assert (table.states["X"], table.values.tolist()) == (("b", "a", "c"), [2, 0, 2])


@pytest.mark.parametrize("kind", [pl.Object, pl.Categorical, pl.String])
def test_a_stream_of_polars_frames_whose_types_and_order_change(kind):
    text = pl.DataFrame({"X": pl.Series(["a", None], dtype=kind), "Y": [1, 2]})
    nulls = pl.DataFrame({"X": [None], "Y": [3]})
    floats = text.with_columns(pl.col("Y") * 300.0)
    parts = [text, text, nulls, text[:0], text[:, ::-1], floats, nulls, text]
    options = {"missing": "available", "states": {"X": ["a"]}}
    assert bn.count(XY, iter(parts), **options) == sum(
        bn.count(XY, part, **options) for part in parts if len(part)
    )


@pytest.mark.parametrize("null", [[], [None]])
def test_dictionaries_that_arrow_cannot_merge(null):
    def part(first):
        labels = [f"k{i}" for i in range(first, first + 100)]
        return pa.table(
            {"X": pa.DictionaryArray.from_arrays(np.arange(100, dtype="i1"), labels + null)}
        )

    parts = [part(0), part(50)]
    for data in parts, iter(parts), pa.concat_tables(parts), [{"X": p["X"]} for p in parts]:
        assert bn.count("[X]", data)["X"] == bn.Table(
            [1] * 50 + [2] * 50 + [1] * 50, {"X": [f"k{i}" for i in range(150)]}
        )


def test_dates_and_intervals_in_several_containers(tmp_path):
    days = pl.DataFrame({"X": [date(2026, 1, 1), date(2026, 1, 2)]})
    days.write_csv(tmp_path / "days.csv")
    bins = pd.DataFrame({"X": pd.cut([1, 3], [0, 2, 4])})
    for parts in (
        [days, days.to_pandas()],
        [days.to_pandas(), tmp_path / "days.csv"],
        [bins, pa.table(bins)],
        [bins, pa.table(bn.encode(bins))],
    ):
        assert bn.count("[X]", parts)["X"].values.tolist() == [2, 2]
        assert sum(bn.count("[X]", part) for part in parts)["X"].values.tolist() == [2, 2]


def test_the_order_of_categories_survives_a_stream():
    parts = [
        {"X": ["b", "z"]},
        {"X": pd.Categorical(["lo"], ["lo", "hi"])},
        {"X": pd.Categorical(["a"])},
    ]
    assert bn.count("[X]", parts).states["X"] == ("lo", "hi", "a", "b", "z")


def test_a_polars_enum_gives_its_order_and_unused_states():
    levels = ["mid", "low", "high"]
    frame = pl.DataFrame({"X": pl.Series(["high", None, "mid", "high"], dtype=pl.Enum(levels))})
    for data in (
        frame,
        frame.lazy(),
        pl.concat([frame[:1], frame[1:]], rechunk=False),
        {"X": frame["X"]},
    ):
        table = bn.count("[X]", data, missing="drop")["X"]
        assert (table.states["X"], table.values.tolist()) == (tuple(levels), [1, 0, 2])


def test_only_the_needed_columns_are_computed():
    relation = duckdb.sql("select 'a' as X, error('read') as Z, i as Y from range(2) t(i)")
    lazy = pl.LazyFrame(xy("a0 a1")).with_columns(Z=pl.col("X").cast(pl.Int8))
    assert bn.count(XY, relation) == bn.count(XY, lazy) == bn.count(XY, xy("a0 a1"))


@pytest.mark.parametrize("rows", [10, 70_000])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda a: {0: a[:, 0], "w": a[:, 1]},
        lambda a: pd.DataFrame(a, columns=[0, "w"], copy=False),
        lambda a: bn.Dataset(a, {0: 5, "w": 5}),
        lambda a: pa.record_batch({"0": a[:, 0], "w": a[:, 1]}),
        lambda a: pl.DataFrame({"0": a[:, 0], "w": a[:, 1]}),
    ],
)
def test_a_generator_may_refill_its_array(rows, wrap):
    array = np.zeros((rows, 2), np.int8, order="F")

    def batches():
        for value in range(1, 5):
            array[:] = value
            yield wrap(array)

    node = "0" if isinstance(wrap(array), pa.RecordBatch | pl.DataFrame) else 0
    counts = bn.count(bn.Graph(nodes=[node]), batches(), weights="w")
    assert nonzero(counts[node]) == {(value,): rows * value for value in range(1, 5)}


def test_states_that_appear_after_counting_has_begun():
    early = {"X": np.full(2**24, 7, np.uint8), "Y": np.ones(2**24, np.uint8)}
    late = {"X": np.arange(300), "Y": np.zeros(300, int)}
    table = bn.count(XY, [early, early, late])["Y"]
    expected = np.stack([np.ones(300, int), 2**25 * (np.arange(300) == 7)], axis=1)
    assert table == bn.Table(expected, {"X": 300, "Y": 2})


def test_unknown_labels_as_missing():
    options = {"states": {"X": ["a"]}, "unknown": "missing"}
    assert bn.count(XY, xy("a0 z1"), missing="drop", **options).states["Y"] == (0,)
    counts = bn.count("[X][Y]", xy("a0 z1"), missing="available", **options)
    assert (counts["X"].values.tolist(), counts["Y"].values.tolist()) == ([1], [1, 1])


def test_an_error_in_the_source_reaches_the_caller():
    def batches():
        yield {"X": np.zeros(2**25, np.uint8)}
        raise ConnectionError("lost")

    with pytest.raises(ConnectionError, match="lost"):
        bn.count("[X]", batches())


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_an_endless_count():
    done = run_python(f"""
import itertools, os, signal, threading, numpy as np, bncount as bn
bn.count("[X]", {{"X": [0]}})  # which imports JAX and compiles
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.1, os.kill, [os.getpid(), {signal.SIGINT:d}]).start()
try:
    bn.count("[X]", itertools.repeat({{"X": np.zeros(10**7, np.uint8)}}))
except KeyboardInterrupt:
    print(bn.count("[X]", {{"X": [1, 1]}}).n_rows)
""")
    assert (done.stdout, done.stderr) == ("2\n", "")


@pytest.mark.parametrize(
    ("terminal", "quiet_seconds", "option", "drawn"),
    [
        (True, 0, None, True),
        (True, 60, None, False),
        (False, 0, None, False),
        (False, 60, True, True),
        (True, 0, False, False),
    ],
)
def test_when_progress_is_drawn(monkeypatch, capsys, terminal, quiet_seconds, option, drawn):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    bn.count(XY, [xy("a0"), xy("b1")], progress=option)
    output = capsys.readouterr()
    assert ("rows" in output.err, output.out) == (drawn, "")


def test_a_gap_among_intervals_stays_a_gap_outside_pandas():
    frame = pd.DataFrame({"a": pd.cut([1, 5, 99, 1], [0, 2, 10])})
    in_polars = pl.from_pandas(frame)
    kept = [] if in_polars.schema["a"] == pl.Struct else [in_polars]  # 1.37 makes plain structs
    for data in *kept, pa.table(frame.astype("interval[float64]")):
        assert bn.count("[a]", data, missing="drop")["a"].values.tolist() == [2, 1]


def test_float32_categories_match_the_same_values_elsewhere():
    values = np.array([0.1, 0.3, 0.1], np.float32)
    model = bn.fit("[a]", {"a": pd.Categorical(values)})
    assert model.states["a"] == (0.1, 0.3)
    for column in values, pa.array(values).dictionary_encode():
        assert bn.count(model, {"a": column}) == model.counts


def test_a_named_index_serves_as_a_column():
    frame = pd.DataFrame(xy("a0 b1 b1"))
    model = bn.fit(XY, frame.set_index(["X", "Y"]))
    assert model == bn.fit(XY, frame)
    assert model.predict(frame.set_index("X"), "Y").tolist() == [0, 1, 1]


def test_a_series_of_weights_must_have_the_frames_index():
    frame, weights = pd.DataFrame({"a": ["x", "y"]}), pd.Series([1.0, 3.0], index=[1, 0])
    with pytest.raises(bn.DataError, match="another index"):
        bn.count("[a]", frame, weights=weights)
    assert bn.count("[a]", frame, weights=weights.loc[frame.index])["a"].values.tolist() == [3, 1]


@pytest.mark.parametrize("container", [pa.table, dict])
def test_a_generator_may_refill_the_labels_of_a_dictionary(container):
    def batches(labels):
        for first in 0, 2, 4:
            labels[:] = first, first + 1
            yield container({"a": pa.DictionaryArray.from_arrays([0, 1], pa.array(labels))})

    assert bn.count("[a]", batches(np.zeros(2, int)))["a"] == bn.Table([1] * 6, {"a": 6})


def test_a_polars_categorical_whose_codes_are_fewer_than_its_rows():
    other = pl.Series(["unused"], dtype=pl.Categorical)
    column = pl.Series(["b", None, "a", "b"] * 5000, dtype=other.dtype)
    table = bn.count("[X]", pl.DataFrame({"X": column}), missing="drop")["X"]
    assert (table.states["X"], table.values.tolist()) == (("a", "b"), [5000, 10_000])


def test_a_lazy_frame_that_fails_midway_gives_its_error(monkeypatch):
    monkeypatch.setattr(frames, "rows_per_copy", lambda row_bytes: 1000)
    parts = [pl.LazyFrame({"X": [cell] * 5000}) for cell in ("1", "2", "x", "3")]
    with pytest.raises(pl.exceptions.PolarsError, match="conversion"):
        bn.count("[X]", pl.concat(parts).cast(pl.Int8))


def test_a_polars_that_is_too_old_is_refused(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.36.1")
    with pytest.raises(ImportError, match=r"LazyFrame.*upgrade"):
        bn.count(XY, pl.LazyFrame(xy("a0")))
    assert bn.count(XY, pl.DataFrame(xy("a0"))).n_rows == 1
    monkeypatch.setattr(pl, "__version__", "1.33.0")
    with pytest.raises(ImportError, match="upgrade"):
        bn.count(XY, pl.DataFrame(xy("a0")))
