"""`count_by`: each group is the count of its rows, over the states of all."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cluster_helpers import GRAPH, assert_same, drifting_table
from helpers import XY, assert_tables, problems, random_problem, xy
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount import reference
from bncount.core.flat_tables import flat


def assert_groups(groups, problem, by, weights=None, keep=True):
    for label, counts in groups.items():
        own = (by == (-1 if label is None else label)) & keep
        codes = {node: column[own] for node, column in problem.codes.items()}
        chosen = None if weights is None else weights[own]
        assert_tables(counts, reference.count(problem.graph, codes, problem.sizes, chosen))
        assert counts.n_rows == (own.sum() if weights is None else chosen.sum())


@settings(max_examples=25)
@given(
    problems(gaps=(0, 0.1)),
    st.sampled_from([1, 3, 127, 256]),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["drop", "available"]),
)
def test_against_the_reference(problem, size, is_node, weighted, missing):
    size = size if max(problem.sizes.values()) < 100 else min(size, 3)
    for codes in problem.codes.values():
        codes[0] = 0
    name = "v0" if is_node and problem.sizes["v0"] < 100 else "by"
    codes = {"by": np.append(0, problem.rng.integers(-1, size, problem.rows - 1))} | problem.codes
    weights = np.append(1, problem.rng.integers(3, size=problem.rows - 1) / 2) if weighted else None
    data = bn.Dataset(np.stack(list(codes.values()), axis=1), {"by": size} | problem.sizes)
    groups = bn.count_by(problem.graph, data, name, weights=weights, missing=missing)
    keep = ((problem.matrix >= 0).all(axis=1) & (codes[name] >= 0)) | (missing == "available")
    labels = set(codes[name][keep & (True if weights is None else weights > 0)].tolist())
    assert list(groups) == [*sorted(labels - {-1}), *[None] * (-1 in labels)]
    assert_groups(groups, problem, codes[name], weights, keep)


@pytest.mark.parametrize("in_runs", [False, True])
def test_many_skewed_rows_of_small_and_large_tables(in_runs):
    problem = random_problem(3, nodes=40, rows=70_000, skew=0.95)
    by = problem.rng.integers(100, size=problem.rows)
    by = np.sort(by) if in_runs else by
    groups = bn.count_by(problem.graph, problem.codes | {"by": by}, "by")
    assert_groups({label: groups[label] for label in (0, 41, 99)}, problem, by)
    assert_same(sum(groups.values()), bn.count(problem.graph, problem.codes))


@pytest.mark.parametrize("max_cells", [2**28, 500, 100, 20])
@pytest.mark.parametrize("by", ["a", "b"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_stream_whose_labels_come_and_go(max_cells, by, weights):
    table = drifting_table(600, gaps=0.1)
    graph = GRAPH if by == "b" else "[b][c|b][d|b:c]"
    options = {"weights": weights, "missing": "available", "max_cells": max_cells}
    groups = bn.count_by(graph, iter(table.to_batches(70)), by, **options)
    whole = bn.count(graph, table, **options)
    assert sum(groups.values()) == whole
    assert None in groups
    for label, counts in groups.items():
        rows = table.filter([own == label for own in table[by].to_pylist()])
        alone = bn.count(graph, rows, states=whole.states, **options)
        assert counts == alone
        assert counts.states == whole.states
        assert flat(counts).sparse.keys() == flat(alone).sparse.keys()


def test_huge_tables_and_thousands_of_groups():
    rng = np.random.default_rng(0)
    data = {
        name: rng.integers(size, size=9000)
        for name, size in zip("abcg", (90, 90, 2, 2000), strict=True)
    }
    graph = "[a][b][c|a:b]"
    groups = bn.count_by(graph, data, "g", max_cells=1000)
    assert list(groups) == np.unique(data["g"]).tolist()
    for label in 7, 1500:
        assert groups[label] == bn.count(graph, {n: c[data["g"] == label] for n, c in data.items()})
    data["g"] %= 3
    groups = bn.count_by(graph, data, "g", states={"a": 40_000, "b": 100_000})
    assert sum(groups.values()) == bn.count(graph, data)


@pytest.mark.parametrize("max_cells", [2**28, 4])
def test_groups_are_ordinary_counts(tmp_path, max_cells):
    data = xy("a0 b1 a1 c2") | {"day": [2, 2, 1, 3], "w": [1, 2, 3, 4]}
    days = bn.count_by(XY, data, "day", weights="w", max_cells=max_cells)
    whole = bn.count(XY, data, weights="w", max_cells=max_cells)
    assert whole - days[3] == days[1] + days[2]
    assert (days[1] + days[3] - days[3]).states == whole.states
    model = bn.estimate(days[1], prior=1)
    assert model.update(days[2]).update(days[3]) == bn.estimate(whole, prior=1)
    assert model.update(xy("d0") | {"w": [5]}).counts["X"].values.tolist() == [3, 0, 0, 5]
    bn.save(days[2], tmp_path / "day.npz")
    for copy in bn.load(tmp_path / "day.npz"), pickle.loads(pickle.dumps(days[2])):
        assert (copy, copy.states) == (days[2], whole.states)
        assert (copy + days[3] - days[3]).states == whole.states
    assert days[2].score("bic") == bn.count(XY, xy("a0 b1 b1"), states=whole.states).score("bic")


def test_a_partition_of_a_folder(tmp_path):
    table = drifting_table(600).append_column("day", pa.array(np.arange(600) // 50))
    pq.write_to_dataset(table, tmp_path, ["day"])
    groups = bn.count_by(GRAPH, tmp_path, "day")
    assert list(groups) == list(range(12))
    assert groups == {day: bn.count(GRAPH, table[50 * day : 50 * day + 50]) for day in range(12)}


def test_which_labels_are_groups():
    data = xy("a0 b1 a1") | {"age": [3.5, 70.0, 4.0]}
    binned = bn.count_by(XY, data, "age", states={"age": bn.Bins([5, 50])})
    assert [counts.n_rows for counts in binned.values()] == [2, 0, 1]
    assert list(bn.count_by(XY, data, "X", states={"X": "b z a".split()})) == ["b", "z", "a"]
    assert list(bn.count_by(bn.fit(XY, xy("a0 b1 c1")), data, "X")) == ["a", "b"]
    listed = {"states": {"X": ["a"]}, "unknown": "missing"}
    assert list(bn.count_by("[Y]", data, "X", missing="available", **listed)) == ["a", None]


def test_bad_input():
    with pytest.raises(bn.DataError, match="no column 'day'"):
        bn.count_by(XY, xy("a0"), "day")
    with pytest.raises(TypeError, match="name of one column"):
        bn.count_by(XY, xy("a0"), ["X", "Y"])
    for gaps in [1, None], pa.array([1, None]).dictionary_encode():
        with pytest.raises(bn.DataError, match="'day' has a missing cell"):
            bn.count_by(XY, xy("a0 b0") | {"day": gaps}, "day")
    ids = np.arange(10**6)
    with pytest.raises(bn.DataError, match=r"1,000,000 labels of 'id'.*bin it"):
        bn.count_by(XY, {"X": ids % 1000, "Y": ids % 999, "id": ids}, "id")
