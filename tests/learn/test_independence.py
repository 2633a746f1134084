"""`independence`, against the textbook's sums and R's figures."""

import math
from collections import Counter
from contextlib import nullcontext
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from cluster_helpers import drifting_table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2
from structure_helpers import in_chunks, one_batch_a_chunk, related, setting, short_rounds, tables

import bncount as bn
from bncount.engine.code_matrix import CodeMatrix
from bncount.learn.dependence import held_tester

doubts_allowed = pytest.mark.filterwarnings("ignore::bncount.DataWarning")


def textbook(test, data, weights, method):
    """The statistic and the degrees of freedom. None is a gap."""
    x, y, known = test
    strata = {}
    rows = zip(*(list(data[v]) for v in (x, y, *known)), strict=True)
    for position, row in enumerate(rows):
        if (weight := 1 if weights is None else weights[position]) and None not in row:
            strata.setdefault(row[2:], Counter())[row[:2]] += weight
    statistic = df = 0
    for cells in strata.values():
        by_x, by_y, total = Counter(), Counter(), sum(cells.values())
        for (a, b), n in cells.items():
            by_x[a] += n
            by_y[b] += n
        df += (len(by_x) - 1) * (len(by_y) - 1)
        for (a, b), n in cells.items():
            ratio = n * total / by_x[a] / by_y[b]
            statistic += 2 * n * math.log(ratio) if method == "g" else n * (ratio - 1)
    return statistic, df


def assert_as_textbook(result, data, weights, method):
    statistic, df = np.array([textbook(test, data, weights, method) for test in result.tests]).T
    np.testing.assert_allclose(result.statistic, statistic, rtol=1e-9, atol=1e-8)
    np.testing.assert_array_equal(result.df, df)
    np.testing.assert_allclose(
        result.p_value, np.where(df > 0, chi2.sf(statistic, df.clip(1)), 1), atol=1e-4
    )


@doubts_allowed
@given(tables(), st.sampled_from(["g", "x2"]), st.booleans(), st.integers(0, 2), st.randoms())
def test_each_way_of_counting_gives_the_textbook_s_sums(table, method, has_gaps, way, random):
    data, weights = table
    orders = [random.sample(list(data), random.randint(2, len(data))) for _ in range(6)]
    tests = [(x, y, known) for x, y, *known in orders + [order[::-1] for order in orders]]
    if has_gaps:
        for name in list(data)[::2]:
            cells = enumerate(data[name].tolist())
            data[name] = np.array([None if at % 5 == 2 + len(name) else v for at, v in cells])
    options = {"method": method, "missing": "available" if has_gaps else "raise"}
    if way == 0:
        chunks, more = in_chunks(data, weights)
        with one_batch_a_chunk():
            result = bn.independence(tests, chunks, **options, **more)
    else:
        with setting((held_tester, "_FUSED_ROWS", 1 if way == 1 else 2**19)):
            result = bn.independence(tests, data, weights=weights, **options)
    assert_as_textbook(result, data, weights, method)


@settings(max_examples=30)
@given(tables(), st.booleans())
def test_all_pairs_at_once_are_the_pairs_one_by_one(table, has_gap_states):
    data, weights = table
    codes = np.array(list(data.values()), np.uint16)
    rows = CodeMatrix(codes, tuple((codes.max(axis=1) + 2).tolist()), weights)
    rows = rows if weights is None else rows.take(np.flatnonzero(weights))
    tester = held_tester.HeldTester(rows, "g", has_gap_states)
    x, y = np.triu_indices(len(data), 1)
    np.testing.assert_allclose(tester.pairs(x, y), tester(np.stack([x, y], 1)), atol=1e-8)


@doubts_allowed
def test_thousands_of_tests_and_tables_of_any_size():
    data = related(0, columns=80, length=60) | {"id": np.arange(60)}
    names = list(data)
    tests = [(a, b, [c]) for a, b, c in combinations(names[:25], 3)]
    tests += [("v0", "v1", names[2 : 2 + width]) for width in (5, 7, 9, 15, 70, 79)]
    assert_as_textbook(bn.independence(tests, data), data, None, "g")


def test_dropped_rows_are_dropped_for_all_tests_and_unused_states_change_nothing():
    data = related(1)
    tests = [("v0", "v1"), ("v2", "v3", ["v0"])]
    gappy = data | {"v3": pa.array(data["v3"], mask=np.arange(400) < 50)}
    found = bn.independence(tests, gappy, missing="drop", states={"v0": 5000, "v2": 300})
    assert_as_textbook(found, {name: column[50:] for name, column in data.items()}, None, "g")
    assert found.reliable.all()
    with pytest.raises(bn.DataError, match=r"'v3' has a missing cell.*available"):
        bn.independence(tests, gappy)


def test_statistics_are_those_of_r(public_data):
    """From `ci.test` of bnlearn 5.1, with "mi-adf" and "x2-adf"."""
    tests = [
        ("HIST", "LVF", []),
        ("CVP", "PCWP", ["LVV"]),
        ("VLNG", "PRSS", ["INT", "VTUB", "KINK"]),
    ]
    path = public_data / "tables" / "alarm.csv.gz"
    g, x2 = (bn.independence(tests, path, method=method) for method in ("g", "x2"))
    np.testing.assert_allclose(
        g.statistic, [5511.11539591775, 6.94541088191872, 80.9867719777441], rtol=1e-10
    )
    np.testing.assert_allclose(
        x2.statistic, [14194.8510136718, 10.1889831479335, 194.862395071128], rtol=1e-10
    )
    np.testing.assert_allclose(g.p_value, [0.0, 0.86119983727329, 0.603115459906686], rtol=1e-9)
    assert g.df.tolist() == x2.df.tolist() == [1, 12, 85]


def test_too_many_settings_do_not_pass_for_independence():
    rng = np.random.default_rng(0)
    coin = rng.integers(2, size=200)
    data = {"x": coin, "y": coin ^ (rng.random(200) < 0.2), "id": rng.integers(3000, size=200)}
    tests = [("x", "y"), ("x", "y", ["id"]), ("x", "id"), ("y", "x", ["copy"])]
    with pytest.warns(bn.DataWarning, match=r"\('x', 'y', \('id',\)\).*do not show independence"):
        result = bn.independence(tests, data | {"copy": coin})
    assert result.reliable.tolist() == [True, False, False, False]


def test_a_constant_column_is_named():
    with pytest.warns(bn.DataWarning, match="'same'.*constant"):
        result = bn.independence([("v0", "same")], related(0) | {"same": np.zeros(400, int)})
    assert (result.df[0], result.p_value[0], result.reliable[0]) == (0, 1, False)


def test_no_tests_give_empty_arrays():
    assert bn.independence([], related(0)).p_value.shape == (0,)


@pytest.mark.parametrize(
    ("tests", "options", "error", "text"),
    [
        (("a", "b"), {}, TypeError, r"each test is \(x, y\)"),
        ([("a", "b", "c")], {}, TypeError, "what is given for 'a' and 'b' must be a"),
        ([("a", "b", ["a"])], {}, ValueError, "names 'a' twice"),
        ([("a", "z")], {}, bn.DataError, "no column 'z'"),
        ([("a", "b")], {"method": "mi"}, ValueError, "method= must be one of"),
        ([("a", "b")], {"missing": "sum"}, ValueError, "missing= must be one of"),
        ([("a", "b")], {"weights": "b"}, ValueError, "'b' holds the weights"),
        ([("a", "b")], {"weights": [0.5, 0.5]}, bn.DataError, "weights count as rows"),
        ([("a", "c")], {"missing": "drop"}, bn.DataError, "one row is too few"),
        (pa.table({"a": [0]}), {}, TypeError, "first argument is the tests"),
    ],
)
def test_bad_input_is_named(tests, options, error, text):
    with pytest.raises(error, match=text):
        bn.independence(tests, {"a": [0, 1], "b": [1, 2], "c": [0, None]}, **options)


@doubts_allowed
@pytest.mark.parametrize("is_folded", [False, True])
def test_partitions_with_their_own_labels_and_gaps_merge(is_folded):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    table = drifting_table(rows=1200, gaps=0.2)
    frame = dd.from_pandas(table.to_pandas(), npartitions=5)
    tests, data = [("a", "b", ["c"]), ("d", "a", []), ("c", "d", ["a", "b"])], table.to_pydict()
    with dask.config.set(scheduler="sync"), short_rounds() if is_folded else nullcontext():
        result = bn.independence(tests, frame, weights="w", missing="available")
    assert_as_textbook(result, data, data["w"], "g")
