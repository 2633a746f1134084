"""Text is coded by guesses and in bulk, and must get the same labels as one cell at a time."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import bncount as bn
from bncount.core.parallel import limited_to
from bncount.data.coding import guessing, text
from bncount.data.coding.columns import code_column, coded_in_bulk
from bncount.data.sources import csv_blocks, parquet

LONG = "a label of more than twelve bytes:"
LABELS = {
    "digits": list("0123"),
    "one or two bytes in all": ["", "ab", "c"],
    "short": ["", "a", "a\0", "é", "twelve bytes", "twelve byteS"],
    "long, apart by one byte": [LONG + end for end in "abc"],
    "long, apart by length": ["", LONG, LONG + "a", LONG + "b", LONG * 2, LONG * 9],
    "long, apart by two bytes": [LONG + a + b for a in "ab" for b in "ab"],
    "long and short": [*"abcdefgh", LONG],
    "hundreds": [f"s{i}" for i in range(300)],
    "thousands": [f"id-{i}" for i in range(5000)],
    "thousands that begin alike": ["", *(f"{i % 2}{LONG}{i}" for i in range(5000))],
}


def drawn(labels, rows, gaps=False, seed=0):
    """Some rare cells differ from a usual label only in a byte that no guess may look at."""
    rng = np.random.default_rng(seed)
    cells = [labels[i] for i in rng.integers(len(labels), size=rows)]
    for row in rng.integers(rows, size=3):
        cells[row] = cells[row][:5] + "~" + cells[row][6:]
    for row in rng.integers(rows, size=rows // 9 * gaps):
        cells[row] = None
    return cells


def decoded(coded):
    assert len(set(coded.labels)) == len(coded.labels)
    assert coded.gaps or coded.codes.min() >= 0
    return [None if code < 0 else coded.labels[code - coded.low] for code in coded.codes.tolist()]


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(text, "_TASK_CELLS", (2**12, 2**13))
    monkeypatch.setattr(text, "_SHORT_COLUMN", 2**12)
    monkeypatch.setattr(guessing, "_LEAST_CELLS", guessing._SAMPLE_CELLS)


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("gaps", [False, True])
def test_each_cell_keeps_its_text(kind, labels, gaps):
    cells = drawn(labels, 10_000, gaps)
    column = pa.chunked_array(
        [pa.array(["x", *cells[:7500]], kind)[1:], pa.array(cells[7500:], kind)]
    )
    for expected in (), labels, ["other", 3], [LONG + "other"]:
        [coded] = coded_in_bulk([column], [expected])
        assert decoded(coded) == cells


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("rows", [1, 40, 3000])
def test_short_columns_are_coded_together_but_keep_their_own_labels(rows):
    columns = [drawn(own, rows, i % 2, i) for i, own in enumerate([*LABELS.values()] * 2)]
    columns.append([None] * rows)
    found = coded_in_bulk([pa.array(cells, pa.string()) for cells in columns], [()] * len(columns))
    assert list(map(decoded, found)) == columns
    assert [coded.labels for coded in found] == [sorted(set(own) - {None}) for own in columns]


def test_short_columns_of_integers_are_coded_only_if_they_are_their_own_codes():
    columns = [
        np.array(own, kind) for own in ([0, 2], [-1, 1], [256, 1]) for kind in ("<i2", ">i8")
    ]
    found = coded_in_bulk(columns, [()] * 6)
    assert list(map(decoded, found[:2])) == [[0, 2]] * 2
    assert all(ours is theirs for ours, theirs in zip(found[2:], columns[2:], strict=True))


@pytest.mark.parametrize("rows", [0, 10, 9000])
@pytest.mark.parametrize("kind", [pa.int64(), pa.string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("order", ["sorted", "shuffled", "repeated", "with a null"])
def test_a_long_dictionary_keeps_each_cell(order, kind, rows):
    rng = np.random.default_rng(0)
    labels = list(range(3000)) if kind == pa.int64() else sorted(map(str, range(3000)))
    labels += {"repeated": labels[:1500], "with a null": [None]}.get(order, [])
    if order != "sorted":
        rng.shuffle(labels)
    picks = [None, *rng.integers(len(labels), size=rows).tolist()]
    column = pa.DictionaryArray.from_arrays(pa.array(picks, pa.uint64()), pa.array(labels, kind))
    data = bn.encode({"X": column} if rows else [{"X": column}, {"X": labels[:0]}, {"X": [7]}])
    cells = [None if pick is None else labels[pick] for pick in picks] + [7] * (not rows)
    assert [None if code < 0 else data.states["X"][code] for code in data.codes[:, 0]] == cells
    assert list(data.states["X"]) == sorted(set(cells) - {None})


@pytest.mark.parametrize("last", ["a", "\ud800", None, b"bytes"])
def test_a_list_of_many_texts_may_end_in_anything(last):
    cells = [*LABELS["thousands"], last]
    assert decoded(code_column("X", cells)) == cells


def tallies(counts):
    return {
        name: dict(zip(counts.states[name], counts[name].values.tolist(), strict=True))
        for name in counts.states
    }


@pytest.mark.parametrize("cores", [1, 16])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_blocks_row_groups_and_files_keep_their_rows_in_order(tmp_path, monkeypatch, form, cores):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 2**17)
    monkeypatch.setattr(csv_blocks, "_JOINED_ROWS", 25_000)
    monkeypatch.setattr("bncount.data.sources.csv._HEAD_BYTES", 2**10)
    monkeypatch.setattr(parquet, "_MOST_ROWS", 7000)
    names = {"a": "hundreds", "b": "thousands", "c": "long and short"}
    columns = {name: drawn(LABELS[kind], 40_000) for name, kind in names.items()}
    columns["d"] = np.arange(40_000) // 9
    table = pa.table(columns)
    for i, part in enumerate([table[:10], table[10:500], table[500:39_000], table[39_000:]]):
        if form == "csv":
            pyarrow.csv.write_csv(part, tmp_path / f"{i}.csv")
        else:
            pq.write_table(part, tmp_path / f"{i}.parquet", 3000)
    with limited_to(cores):
        rows = bn.encode(tmp_path)
    for codes, (name, states) in zip(rows.codes.T, rows.states.items(), strict=True):
        assert list(states) == sorted(set(columns[name]))
        assert [states[code] for code in codes.tolist()] == list(columns[name])


def test_a_column_of_a_csv_file_gets_no_label_of_its_neighbours(tmp_path):
    rng = np.random.default_rng(0)
    choices = {"a": [0, 2], "b": [1, 3, 9], "c": [5]}
    columns = {name: rng.choice(own, 20_000).tolist() for name, own in choices.items()}
    pyarrow.csv.write_csv(pa.table(columns), tmp_path / "rows.csv")
    counts = bn.count("[a][b][c]", tmp_path / "rows.csv")
    assert tallies(counts) == {name: Counter(cells) for name, cells in columns.items()}


@pytest.mark.parametrize("line", [",", " , ", "name,kind", "\ufeffname, kind"])
def test_odd_rows_are_found_among_many_labels(tmp_path, line):
    rows = [f"n{i},k{i % 2}" for i in range(3000)]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["name,kind", *rows[:2000], line, *rows[2000:]]), "utf-8")
    if "name" in line:
        with pytest.raises(bn.DataError, match="repeats the header"):
            bn.count("[name][kind]", path)
    else:
        assert bn.count("[name][kind]", path).n_rows == 3000


def test_an_error_names_its_own_file_among_those_read_together(tmp_path):
    for i, row in enumerate(["a,b", "a,b,c", "a,b"]):
        (tmp_path / f"{i}.csv").write_text("X,Y\n" + "a,b\n" * 5 + row)
    with pytest.raises(bn.DataError, match=r"^\S*1\.csv: a row has 3 cells"):
        bn.count("[X][Y]", tmp_path)
