"""Rows that we write come back equal, and hold no formula."""

import csv
import gzip
import io
import json
import re
from datetime import date

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount.core.labels.escapes import escaped, unescaped
from bncount.formats import row_files as rows
from bncount.formats.row_files import Field, save_rows

AWKWARD = [
    *"=1+1 +1 -1 -a @x - NA ? NaN 01 1 1.0 1.5 -1.5 1e+05 -0 ' '' '=a ''=a 'NA '+' '~ ~ a~".split(),
    *["", " ", " a", "a ", "a", "A", "\t", "\ra", "a\r\nb", "\ufeffa", 'a "b"', '"', "a,b", "a;b"],
    *["a|b", "a\tb", "é", "=a'", "=a~", "'a ~", "True", "\xa0", '," a', "#"],
]
TEXTS = st.sampled_from(AWKWARD) | st.text("'~=-+ \t\r\n\",;|aA01.?", max_size=5)
NUMBER = re.compile(r"-\d+")


def written(folder, states, name="rows.csv"):
    """Each label occurs, and the columns are independent."""
    codes = np.indices([len(labels) for labels in states.values()]).reshape(len(states), -1)
    save_rows([Field(*each) for each in states.items()], [list(codes)], folder / name)
    return folder / name, bn.Dataset(codes.T, states)


@settings(max_examples=300)
@given(TEXTS | st.text())
def test_escaping_is_undone_exactly(text):
    cell = escaped(text)
    assert unescaped(cell) == text
    assert cell == cell.strip() != ""
    assert cell[0] not in "=+-@" or NUMBER.fullmatch(cell)


@pytest.mark.parametrize("text", ["yes", "-1", "01", "None", "'90s", "'a'", "'+'", "'?'", "'", "$"])
def test_ordinary_text_is_left_alone_both_ways(text):
    assert escaped(text) == unescaped(text) == text


@given(
    st.dictionaries(
        TEXTS, st.lists(TEXTS, min_size=2, max_size=4, unique=True), min_size=1, max_size=3
    )
)
@example({"x": [text for text in AWKWARD if text not in ("'~", "'a ~")]})
@example({" a": ["", "NA"], "a": ["1", "1.0"], "": ["=a", "'=a"]})
def test_csv_reads_back_equal_with_the_states(tmp_path_factory, states):
    if any(x != escaped(x, xs) in xs for xs in states.values() for x in xs):
        with pytest.raises(bn.DataError, match="how CSV would write the first"):
            written(tmp_path_factory.mktemp("rows"), states)
        return
    path, data = written(tmp_path_factory.mktemp("rows"), states)
    with path.open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert [c for c in cells if c[0] in "=+-@\t\r" and not NUMBER.fullmatch(c)] == []

    graph = bn.Graph(nodes=states)
    found, expected = bn.count(graph, path, states=states), bn.count(graph, data)
    assert found == expected
    model = bn.estimate(expected * 1, prior={n: np.arange(len(states[n])) for n in states})
    np.testing.assert_array_equal(model.log_prob(path), model.log_prob(data))


def test_escaped_names_are_found_by_a_model(tmp_path):
    path, data = written(tmp_path, {"=x": ["@", "b"], " y": ["NA", ""]})
    model = bn.Model([(" y", "=x")], data.states, {" y": [0.5, 0.5], "=x": np.eye(2)})
    assert model.predict(path, "=x").tolist() == ["@", "b", "@", "b"]


def test_a_declared_label_is_found_where_another_program_left_it_bare(tmp_path):
    (tmp_path / "a.csv").write_text("=x\n'=a\n-b\n")
    counts = bn.count("[=x]", tmp_path / "a.csv", states={"=x": ["'=a", "-b"]})
    assert counts["=x"].values.tolist() == [1, 1]


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_labels_of_any_type_come_back_over_many_blocks(tmp_path, monkeypatch, name):
    monkeypatch.setattr(rows, "_TEXT_BYTES", 500)
    monkeypatch.setattr(rows, "_GROUP_CELLS", 300)
    states = {
        0: [-1, 7, 2**70],
        "flag": [False, True],
        "dose": [-0.5, 2],
        "day": [date(2026, 1, 1), date(2026, 1, 2)],
        "mixed": ["a", 1, (1, 2)],
        "text": ["=a", "NA", "x,y"],
    }
    path, data = written(tmp_path, states, name)
    weights = {n: np.arange(len(labels)) for n, labels in states.items()}
    model = bn.fit(bn.Graph(nodes=states), data, prior=weights)
    np.testing.assert_array_equal(model.log_prob(path), model.log_prob(data))
    if name.endswith(".gz"):
        assert gzip.decompress(path.read_bytes()) == written(tmp_path, states)[0].read_bytes()
    if name.endswith(".parquet"):
        assert pq.read_table(path)["text"][0].as_py() == "=a"


def test_floats_keep_every_bit_and_json_stays_valid(monkeypatch):
    monkeypatch.setattr(rows, "_TEXT_BYTES", 100)
    values = np.array([0.0, -np.inf, -1 / 3, 1e-300, -1e22, 1.0])
    fields, part = [Field('a"', ["\n", 2, True]), Field("p")], [np.arange(6) % 3, values]
    as_csv, as_json, empty = io.BytesIO(), io.BytesIO(), io.BytesIO()
    rows.write_csv(fields, [part], as_csv)
    rows.write_json(fields, [part], as_json)
    rows.write_json(fields, [], empty)
    lines = csv.DictReader(io.StringIO(as_csv.getvalue().decode()))
    records = json.loads(as_json.getvalue(), parse_constant=pytest.fail)
    assert [float(x["p"]) for x in lines] == [float(x["p"]) for x in records] == values.tolist()
    assert [record['a"'] for record in records] == ["\n", 2, True] * 2
    assert json.loads(empty.getvalue()) == []


@pytest.mark.parametrize(
    ("states", "message"),
    [({"x": [1, "1"]}, "same as text"), ({1: [0], "1": [0]}, "columns"), ({"x": ["\0"]}, "zero")],
)
def test_what_csv_cannot_hold_is_refused_and_leaves_no_file(tmp_path, states, message):
    with pytest.raises(bn.DataError, match=message):
        written(tmp_path, states)
    assert list(tmp_path.iterdir()) == []
