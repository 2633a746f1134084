"""Predictions from every source: their order, absent columns, and bad input."""

import itertools
import os
import threading
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import bncount as bn
from bncount.core.flat_tables import flat
from bncount.data import batches
from bncount.data.sources import parquet
from bncount.models.posteriors import posterior_blocks

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
duckdb = pytest.importorskip("duckdb")

# The blanket of rain is season, wet and sprinkler.
GRAPH = "[season][rain|season][sprinkler|season][wet|rain:sprinkler][slippery|wet][fall|slippery]"
NODES = bn.Graph.from_string(GRAPH).nodes
RNG = np.random.default_rng(0)
MODEL = bn.fit(GRAPH, {node: RNG.integers(3, size=40) for node in NODES}, prior=0.5)
ROWS = 1200


def table_of(absent=(), first_gap=ROWS):
    rng = np.random.default_rng(1)
    columns = {"note": rng.random(ROWS)}
    for node in NODES:
        gaps = (rng.random(ROWS) < 0.2) & (np.arange(ROWS) >= first_gap)
        columns[node] = pa.array(rng.integers(3, size=ROWS), mask=gaps)
    return pa.table(columns).drop_columns(list(absent))


def enumerated(table):
    operands = [x for n in NODES for x in (MODEL[n].values, [*map(NODES.index, MODEL[n].names)])]
    operands += [np.ones(len(table)), [9]]
    for node in set(table.column_names) & set(NODES) - {"rain"}:
        codes = table[node].fill_null(-1).to_numpy()
        operands += [np.vstack([np.eye(3), np.ones(3)])[codes], [9, NODES.index(node)]]
    joint = np.einsum(*operands, [9, NODES.index("rain")], optimize=True)
    return joint / joint.sum(axis=1, keepdims=True)


def in_files(table, folder, write, suffix):
    for number, start in enumerate(range(0, max(len(table), 1), 500)):
        write(table[start : start + 500], folder / f"part{number}.{suffix}")
    return folder


def as_dataset(table, wrap=np.asarray):
    table = table.drop_columns("note")
    codes = np.column_stack([column.fill_null(-1) for column in table.columns]).astype(np.int8)
    return bn.Dataset(wrap(codes), dict.fromkeys(table.column_names, 3))


def refilled(table):
    buffers = {name: np.empty(100) for name in table.column_names}
    for start in range(0, len(table), 100):
        for name, buffer in buffers.items():
            buffer[:] = table[name][start : start + 100].to_numpy()
        yield buffers


def mixed(table):
    makers = itertools.cycle(
        [pa.table, pa.table, pa.Table.to_pandas, pl.from_arrow, pa.Table.to_pydict]
    )
    return [next(makers)(table[start : start + 100]) for start in range(0, len(table), 100)]


SOURCES = {
    "arrow": lambda t, _: t,
    "pandas": lambda t, _: t.to_pandas(),
    "categoricals": lambda t, _: as_dataset(t).to_pandas(),
    "polars": lambda t, _: pl.from_arrow(t),
    "lists": lambda t, _: t.to_pydict(),
    "dataset": lambda t, _: as_dataset(t),
    "jax": lambda t, _: as_dataset(t, jnp.asarray),
    "lazy": lambda t, _: pl.from_arrow(t).lazy(),
    "duckdb": lambda t, _: duckdb.from_arrow(t),
    "reader": lambda t, _: t.to_reader(70),
    "refilled": lambda t, _: refilled(t),
    "list": lambda t, _: mixed(t),
    "iterator": lambda t, _: iter(mixed(t)),
    "parquet": lambda t, folder: in_files(t, folder, pq.write_table, "parquet"),
    "csv": lambda t, folder: in_files(t, folder, pa.csv.write_csv, "csv") / "*.csv",
    "scanner": lambda t, folder: pa.dataset.dataset(in_files(t, folder, pq.write_table, "pq")),
}
TABLES = {
    "complete": table_of(),
    "late gaps": table_of(first_gap=700),
    "absent": table_of(["rain", "wet", "fall"], first_gap=0),
    "no blanket": table_of(["season", "wet", "sprinkler"]),
    "no rows": table_of()[:0],
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_rows_in_order(source, kind, tmp_path):
    table = TABLES[kind]
    hidden = set(MODEL.graph.nodes) - set(table.column_names)
    found = MODEL.predict_proba(SOURCES[source](table, tmp_path), "rain", hidden=hidden)
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, enumerated(table), rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    "source", "arrow pandas polars lists lazy duckdb reader list parquet csv scanner".split()
)
def test_the_wrong_table_or_a_misspelt_column_is_refused(source, tmp_path):
    with pytest.raises(bn.DataError, match=r"none of the columns .* are \['note', 'rain'\]"):
        MODEL.predict(SOURCES[source](table_of().select(["note", "rain"]), tmp_path), "rain")
    misspelt = table_of().rename_columns({"sprinkler": "sprinkelr"})
    with pytest.raises(bn.DataError, match="no column 'sprinkler', but has 'sprinkelr'"):
        MODEL.predict(SOURCES[source](misspelt, tmp_path), "rain")


def test_an_absent_column_beside_an_unknown_one_must_be_meant():
    model = bn.fit(
        "[y][smoke|y][wet|y][far|wet]", dict.fromkeys(["y", "smoke", "wet", "far"], (0, 1))
    )
    data = {"is_smoker": [0], "wet": [1]}
    with pytest.raises(bn.DataError, match=r"no column 'smoke', but has .*is_smoker.*hidden="):
        model.predict(data, "y")
    assert model.predict(data, "y", hidden=["smoke"]).tolist() == [1]
    assert model.predict(data | {"smoke": [0]}, "y", hidden="smoke").tolist() == [1]  # not read
    assert model.predict({"wet": [1]}, "y").tolist() == [1]
    assert model.predict({"id": [7], "smoke": [1], "wet": [1]}, "y").tolist() == [1]
    with pytest.raises(bn.DataError, match="no column 'far'"):  # the gap makes it matter
        model.predict({"id": [7], "smoke": [1], "wet": [None]}, "y")
    with pytest.raises(KeyError, match="'smok' is not among"):
        model.predict(data, "y", hidden=["smok"])


def test_an_array_cannot_leave_a_column_out():
    rows = np.array([[0, 0, 1], [1, 1, 0]])
    model = bn.fit([(0, 1), (0, 2)], rows)
    assert model.predict(rows[:, :2], 2).tolist() == [1, 0]
    with pytest.raises(bn.DataError, match="has 2 columns, but the model needs 3"):
        model.predict(rows[:, 1:], 0)


def test_labels_that_name_absent_nodes_are_no_header(tmp_path):
    nodes = ["rain", "snow", "fog"]
    model = bn.fit([(node, "wet") for node in nodes], {node: [0, 1] for node in [*nodes, "wet"]})
    (tmp_path / "rows.csv").write_text("rain,forecast,warning\n1,sun,none\n0,snow,fog\n1,1,0\n")
    assert model.predict(tmp_path / "rows.csv", "wet", hidden=nodes[1:]).tolist() == [1, 0, 1]


def test_a_second_pass_resumes_inside_a_batch():
    table = table_of(first_gap=700)
    with mock.patch.object(batches, "_CELLS_PER_CORE", 500):  # so the two passes cut differently
        np.testing.assert_allclose(MODEL.predict_proba(table, "rain"), enumerated(table))


def test_batches_may_differ_in_their_columns():
    parts = [table_of().select([name])[:5] for name in ("wet", "season", "season", "fall")]
    expected = np.concatenate([enumerated(part) for part in parts])
    for data in parts, ({p.column_names[0]: p[0].to_numpy()} for p in parts):
        np.testing.assert_allclose(MODEL.predict_proba(data, "rain"), expected)


def test_a_stream_is_answered_as_it_comes():
    endless = itertools.repeat({"wet": np.zeros(2**16, np.int8)})
    first = next(posterior_blocks(flat(MODEL), endless, "rain")).whole()
    np.testing.assert_allclose(first[-1], MODEL.query("rain", evidence={"wet": 0}))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "rows.csv")
    threading.Thread(target=path.write_text, args=["wet,fall\n1,2\n,0\n"], daemon=True).start()
    expected = enumerated(pa.table({"wet": [1, None], "fall": [2, 0]}))
    np.testing.assert_allclose(MODEL.predict_proba(path, "rain"), expected)


def test_complete_rows_need_only_the_blanket(tmp_path):
    table = table_of()
    spoilt = table.to_pydict() | {"rain": None, "fall": [["no label"]] * ROWS}
    for data in spoilt, iter([spoilt]):
        np.testing.assert_allclose(MODEL.predict_proba(data, "rain"), enumerated(table))
    pq.write_table(table, tmp_path / "rows.parquet")
    with mock.patch.object(parquet, "find_columns", wraps=parquet.find_columns) as finding:
        MODEL.predict(tmp_path, "rain")
    assert [set(call.args[1]) for call in finding.mock_calls] == [{"season", "wet", "sprinkler"}]


def test_files_as_people_save_them(tmp_path):
    expected = enumerated(pa.table({"wet": [1, None, 0], "fall": [2, None, None]}))
    (tmp_path / "a.csv").write_text("Trial 7\n\nWet; FALL\n1; 2\n;\n\n0; NA\n")
    np.testing.assert_allclose(MODEL.predict_proba(tmp_path / "a.csv", "rain"), expected)
    (tmp_path / "b.csv").write_text("1,2\n,\n0,?\n")
    source = bn.scan_csv(tmp_path / "b.csv", names=["wet", "fall"])
    np.testing.assert_allclose(MODEL.predict_proba(source, "rain"), expected)


@pytest.mark.parametrize("write", [pq.write_table, pa.csv.write_csv])
@pytest.mark.parametrize("inside", ["wet", "note"])
def test_hive_folders_supply_columns(write, inside, tmp_path):
    (folder := tmp_path / "season=2").mkdir()
    table = table_of().select([inside])[:5]
    write(table, folder / ("rows.parquet" if write is pq.write_table else "rows.csv"))
    expected = enumerated(table.append_column("season", [[2] * 5]))
    hidden = set(MODEL.graph.nodes) - {inside, "season"}
    np.testing.assert_allclose(MODEL.predict_proba(tmp_path, "rain", hidden=hidden), expected)


def test_unknown_labels():
    with pytest.raises(bn.DataError, match="'wet' has the label 7"):
        MODEL.predict({"wet": [0, 7]}, "rain")
    found = MODEL.predict_proba({"wet": [7], "fall": [1]}, "rain", unknown="missing")
    np.testing.assert_allclose(found, enumerated(pa.table({"fall": [1]})))


@pytest.mark.parametrize("middle", [0, None], ids=["complete", "with a gap"])
def test_a_row_that_rules_out_every_state(middle):
    model = bn.fit("[t][a|t][m|t][b|m]", {node: [0, 1, 1] for node in "tamb"})
    data = {"a": [0, 0, 1], "m": [0, middle, middle], "b": [0, 0, 0]}
    with pytest.raises(bn.DataError, match=r"row 5 .* impossible .* 't'; fit with prior="):
        model.predict([{"a": [0, 1, 1]}, data], "t")
    found = model.predict_proba(data, "t", impossible="marginal")
    np.testing.assert_allclose(found, [[1, 0], [1, 0], [1 / 3, 2 / 3]])
    assert model.predict(data, "t", impossible="marginal").tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "labels, dtype",
    [
        (["b", "a"], object),
        ([5, -1], np.int64),
        ([True, False], bool),
        ([0.5, 1.5], float),
        ([1, "1st"], object),
        ([(0, 1), (1, 2)], object),
        ([2**63, 1], object),
    ],
)
def test_predict_gives_labels_and_breaks_ties_by_order(labels, dtype):
    model = bn.Model("[y][x|y]", {"y": labels, "x": 2}, {"y": [0.5, 0.5], "x": np.eye(2)})
    found = model.predict({"x": [1, 0, None]}, "y")
    assert found.tolist() == [labels[1], labels[0], labels[0]]
    assert found.dtype == model.predict({"x": []}, "y").dtype == dtype


def test_a_target_with_no_blanket():
    for graph in "[y]", "[y][x]":
        model = bn.fit(graph, {"y": list("abb"), "x": [0, 0, 1]})
        assert model.predict({"y": ["?", "?"], "x": [0, 1]}, "y").tolist() == ["b", "b"]


def test_bad_arguments_and_progress(capsys):
    with pytest.raises(KeyError, match="'snow' is not among the nodes"):
        MODEL.predict([], "snow")
    with pytest.raises(TypeError, match="one node, not a list"):
        MODEL.predict_proba(table_of(), ["rain"])
    for option in "unknown", "impossible":
        with pytest.raises(ValueError, match=f"{option}= must be one of"):
            MODEL.predict(table_of(), "rain", **{option: "skip"})
    MODEL.predict(table_of(), "rain", progress=True)
    assert "1.20k" in capsys.readouterr().err


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_empty_line_in_one_column_cannot_shift_the_answers(tmp_path, end):
    path = tmp_path / "rows.csv"
    path.write_bytes(end.join(["wet", "0", "NA", '""', "1", "", "", ""]).encode())
    assert len(MODEL.predict(path, "rain")) == 4
    for lines in ["wet", "0", "", "1"], ["wet", "", "1"]:
        path.write_bytes(end.join(lines).encode())
        with pytest.raises(bn.DataError, match="an empty line"):
            MODEL.predict(path, "rain")


def test_the_only_other_column_may_be_hidden(tmp_path):
    model = bn.fit("[a][b|a][c|b]", {"a": [0, 1, 1], "b": [0, 1, 1], "c": [0, 1, 1]})
    (path := tmp_path / "rows.csv").write_text("a,b\n0,0\n0,x\n")
    for data in {"b": [0, "x"]}, {"a": [0, 0], "b": [0, 0]}, iter([{"b": [0]}] * 2), path:
        assert model.predict(data, "a", hidden=["b"]).tolist() == [1, 1]
    with pytest.raises(bn.DataError, match="no column 'c', but has 'C'"):
        model.predict({"b": [0], "C": [0]}, "a", hidden=["b"])
    with pytest.raises(bn.DataError, match="none of the columns"):
        model.predict({"id": [0]}, "a", hidden=["b"])
