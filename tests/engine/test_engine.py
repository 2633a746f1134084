"""The engine against the reference."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import XY, assert_tables, problems, random_problem, run_python, xy
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount import reference
from bncount.engine import schedule
from bncount.engine.cuda import launch as cuda_launch

EDGES = [edge + step for edge in (2**14, 2**16, 2**17, 2**18, 2**19) for step in (-1, 0, 1)]
DTYPES = st.sampled_from(["u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8", ">i4", "f4", "f8"])


def wide_enough(dtype, size):
    return dtype if np.array(size - 1).astype(dtype) == size - 1 else "i8"


def expected_counts(problem, weights=None):
    return reference.count(problem.graph, problem.codes, problem.sizes, weights)


@given(problems(), st.data())
def test_counts_and_tables_equal_the_reference(problem, data):
    columns = {
        node: codes.astype(wide_enough(data.draw(DTYPES), problem.sizes[node]))
        for node, codes in problem.codes.items()
    }
    prior = data.draw(st.sampled_from([0.0, 0.01, 1]))
    model = bn.fit(problem.graph, columns, states=problem.sizes, prior=prior)
    counts = expected_counts(problem)
    tables = reference.estimate(counts, prior)
    assert_tables(model.counts, counts)
    assert_tables(model, tables, rtol=1e-11)
    assert model.counts.n_rows == problem.rows
    assert model.log_likelihood(columns) == pytest.approx(reference.log_likelihood(counts, tables))


@settings(max_examples=40)
@given(problems(rows=st.sampled_from(EDGES)), st.booleans(), st.sampled_from("CF"))
def test_row_counts_around_block_edges(problem, weighted, order):
    weights = problem.rng.random(problem.rows) if weighted else None
    dtype = np.min_scalar_type(max(problem.sizes.values()))
    data = bn.Dataset(problem.matrix.astype(dtype, order=order), problem.sizes)
    counts = bn.count(problem.graph, data, weights=weights)
    assert_tables(counts, expected_counts(problem, weights), rtol=1e-10 * weighted)


@settings(max_examples=8)
@given(problems(rows=st.sampled_from([5, 40_000]), nodes=st.integers(65, 200)))
def test_networks_of_several_panels(problem):
    assert_tables(
        bn.count(problem.graph, problem.codes, states=problem.sizes), expected_counts(problem)
    )


@pytest.mark.parametrize("skew", [0.0, 0.95])
@pytest.mark.parametrize("weighted", [False, True])
def test_tables_that_fill_several_pages(monkeypatch, skew, weighted):
    monkeypatch.setattr(schedule, "group_cells", lambda rows: 2**16)
    problem = random_problem(4, nodes=120, rows=40_000, skew=skew, most_cells=3000)
    weights = problem.rng.random(problem.rows) if weighted else None
    counts = bn.count(problem.graph, problem.codes, states=problem.sizes, weights=weights)
    assert_tables(counts, expected_counts(problem, weights), rtol=1e-11 * weighted)


def test_more_families_than_one_planning_window():
    problem = random_problem(0, nodes=2500, rows=50)
    assert_tables(
        bn.count(problem.graph, problem.codes, states=problem.sizes), expected_counts(problem)
    )


@given(
    problems(rows=st.sampled_from([1, 7, 300, 9000])),
    st.sampled_from([-70_000, -100, -1, 0, 1, 250]),
    st.sampled_from([1, 2, 1000, 2**40]),
)
def test_undeclared_integers_are_the_sorted_values_seen(problem, shift, step):
    columns, seen = {}, {}
    for node, codes in problem.codes.items():
        values = codes * step + shift
        ends = map(np.min_scalar_type, (min(values.min(), -1), -abs(values.max()) - 1))
        columns[node] = values.astype(np.result_type(*ends))
        seen[node], problem.codes[node] = np.unique(values, return_inverse=True)
        problem.sizes[node] = len(seen[node])
    counts = bn.count(problem.graph, columns)
    assert counts.states == {node: tuple(labels.tolist()) for node, labels in seen.items()}
    assert_tables(counts, expected_counts(problem))


@given(problems(), st.sampled_from(["f4", "f8", "i8", "u1", "?"]))
def test_weights(problem, dtype):
    weights = (problem.rng.random(problem.rows) * 5).astype(dtype)
    weights[0] = 1
    model = bn.fit(problem.graph, problem.codes, states=problem.sizes, weights=weights)
    counts = expected_counts(problem, weights)
    assert_tables(model.counts, counts, rtol=1e-12)
    assert_tables(model, reference.estimate(counts), rtol=1e-11)
    assert model.counts.n_rows == pytest.approx(weights.sum(dtype=float))


@given(problems(rows=st.sampled_from([20, 300, 20_000]), gaps=(0.02, 0.3)), st.booleans())
def test_missing_policies(problem, weighted):
    for codes in problem.codes.values():
        codes[0] = 0
    weights = problem.rng.random(problem.rows) if weighted else None
    data = bn.Dataset(problem.matrix, problem.sizes)
    available = bn.count(problem.graph, data, weights=weights, missing="available")
    assert_tables(available, expected_counts(problem, weights), rtol=1e-11 * weighted)

    complete = (problem.matrix >= 0).all(axis=1)
    problem.codes = {node: codes[complete] for node, codes in problem.codes.items()}
    weights_left = weights[complete] if weighted else None
    dropped = bn.count(problem.graph, data, weights=weights, missing="drop")
    assert_tables(dropped, expected_counts(problem, weights_left), rtol=1e-11 * weighted)
    assert dropped.n_rows == pytest.approx(weights_left.sum() if weighted else complete.sum())


def test_a_wide_family_with_gaps_is_counted_without_spare_states():
    problem = random_problem(1, nodes=22, rows=2000, sizes=(2,), gaps=0.05)
    *parents, child = problem.sizes
    problem.graph = bn.Graph([(parent, child) for parent in parents])
    counts = bn.count(problem.graph, bn.Dataset(problem.matrix, problem.sizes), missing="available")
    assert_tables(counts, expected_counts(problem))


@given(problems(), st.sampled_from([1e-3, 0.3]))
def test_no_perturbation_has_a_higher_likelihood(problem, size):
    model = bn.fit(problem.graph, problem.codes, states=problem.sizes)
    tables = {}
    for node in problem.graph.nodes:
        moved = model[node].values + size * problem.rng.random(model[node].values.shape)
        tables[node] = moved / moved.sum(axis=-1, keepdims=True)
    other = bn.Model(problem.graph, problem.sizes, tables)
    best = model.log_likelihood(model.counts)
    assert other.log_likelihood(model.counts) <= best + 1e-9
    assert best == pytest.approx(model.counts.score("loglik"), abs=1e-9)


@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_tables_converge_to_the_generating_ones(seed):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet([2, 2, 2], size=(2, 3))
    errors = []
    for rows in 200, 20_000, 2_000_000:
        a, b = rng.integers(2, size=rows), rng.integers(3, size=rows)
        c = (rng.random((rows, 1)) >= truth.cumsum(axis=-1)[a, b, :-1]).sum(axis=1)
        model = bn.fit("[a][b][c|a:b]", {"a": a, "b": b, "c": c}, states={"c": 3})
        errors.append(np.abs(model["c"].values - truth).max())
        assert errors[-1] < 4.5 * np.sqrt(0.25 / (rows / 6))
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize("layout", ["C", "F", "strided", "jax"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "f4"])
@pytest.mark.parametrize("columns", [2, 11])
def test_arrays_in_any_layout(layout, dtype, columns):
    values = np.random.default_rng(0).integers(0, 3, (5000, 11)).astype(dtype)
    graph = bn.Graph([(i + 1, i) for i in range(columns - 1)])
    array = {
        "C": values,
        "F": np.asfortranarray(values),
        "strided": np.repeat(values[::-1], 2, axis=1)[::-1, ::2],
        "jax": jnp.asarray(values),
    }[layout]
    expected = reference.count(graph, dict(enumerate(values.T)), dict.fromkeys(range(11), 3))
    assert_tables(bn.count(graph, array), expected)


def test_wide_integers_in_a_row_major_array_are_not_narrowed():
    array = np.zeros((5000, 2), np.int64)
    array[-1] = 2**32 + 1, 256
    assert bn.count([(0, 1)], array).states == {0: (0, 2**32 + 1), 1: (0, 256)}


def test_a_million_states():
    rng = np.random.default_rng(0)
    columns = {"X": rng.integers(10**6, size=300_000), "Y": rng.integers(2, size=300_000)}
    sizes = {"X": 10**6, "Y": 2}
    model = bn.fit(XY, columns, states=sizes)
    assert_tables(model, reference.estimate(reference.count(XY, columns, sizes)), rtol=1e-15)


@pytest.mark.parametrize("first", [[7], [2**70], ["7"], [True]])
def test_long_ranges_of_integers_that_grow(first):
    rng = np.random.default_rng(0)
    parts = [
        rng.integers(low, high, 70_000) for low, high in [(5, 90_000), (-50_000, 9), (0, 10**5)]
    ]
    counts = bn.count("[X]", [{"X": part} for part in (first, *parts)])
    labels = [*first, *np.concatenate(parts).tolist()]
    expected = Counter(map(str, labels) if first == ["7"] else labels)
    assert dict(zip(counts.states["X"], counts["X"].values.tolist(), strict=True)) == expected


def test_sums_do_not_stop_where_32_bits_do():
    zeros = {"X": np.zeros(2**24 + 5, np.uint8)}
    assert bn.count("[X]", zeros)["X"].values.tolist() == [2**24 + 5]
    weighted = bn.count("[X]", zeros, weights=np.broadcast_to(0.1, 2**24 + 5))
    assert weighted["X"].values[0] == pytest.approx((2**24 + 5) / 10, rel=1e-10)


def test_one_cell_counts_past_2_to_the_32():
    piece = bn.Dataset(np.zeros((2**26, 1), np.uint8), {"X": 1})
    counts = bn.count("[X]", [piece] * 64 + [{"X": [0] * 3}])
    assert counts["X"].values.tolist() == [2**32 + 3]
    assert counts.n_rows == 2**32 + 3


def test_new_rows_and_networks_do_not_compile(compilations):
    jax.clear_caches()
    first = random_problem(0, nodes=30, rows=1000)
    bn.fit(first.graph, first.codes)
    at_first = list(compilations)
    assert at_first.count("jit(normalize_rows)") == 1
    assert at_first.count("jit(add_block)") == (cuda_launch.card_of(jax.devices()[0]) is None)
    for seed, (nodes, rows) in enumerate([(30, 1), (30, 400_000), (3, 50_000), (300, 2000)]):
        problem = random_problem(seed, nodes, rows)
        bn.fit(problem.graph, pd.DataFrame(problem.codes), prior=seed)
    assert compilations == at_first


@pytest.mark.parametrize("x64", [False, True])
def test_results_are_64_bit_and_the_setting_is_untouched(x64):
    seen = []

    def batches():
        for _ in range(3):
            seen.append(jax.config.jax_enable_x64)
            yield xy("a0 b1") | {"w": [0.1, 0.2]}

    with jax.enable_x64(x64):
        model = bn.fit(XY, batches(), weights="w")
        assert bn.count(XY, xy("a0"))["Y"].values.dtype == np.int64
        assert [*seen, jax.config.jax_enable_x64] == [x64] * 4
    assert model["X"].values.tolist() == pytest.approx([1 / 3, 2 / 3], rel=1e-15)


def test_a_callers_debugging_settings_do_not_reach_the_engine():
    with jax.transfer_guard("disallow"), jax.disable_jit():
        model = bn.fit(XY, xy("a0 b1 b1 b1"))
        assert model.log_prob(xy("a0")).tolist() == pytest.approx([np.log(0.25)])


def test_importing_and_fitting_change_no_jax_setting_and_need_no_pandas():
    run_python("""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "duckdb", "networkx"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
import jax
before = dict(jax.config.values)
import bncount as bn
model = bn.fit("[a]", {"a": ["x", "y"]}, weights=[1, 3])
assert model["a"].values.tolist() == [0.25, 0.75]
assert dict(jax.config.values) == before
try:
    model["a"].to_pandas()
except ImportError as error:
    assert "pip install pandas" in str(error)
else:
    raise AssertionError
""")


def test_calls_from_several_threads():
    def check(seed):
        problem = random_problem(seed, nodes=12, rows=150_000)
        weights = problem.rng.random(problem.rows) if seed % 2 else None
        model = bn.fit(problem.graph, problem.codes, states=problem.sizes, weights=weights)
        assert_tables(model, reference.estimate(expected_counts(problem, weights)), rtol=1e-10)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(12)))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU adds in no fixed order")
def test_weighted_counts_repeat_to_the_last_bit():
    problem = random_problem(3, nodes=10, rows=600_000)
    weights = problem.rng.random(problem.rows)
    first, *others = (bn.count(problem.graph, problem.codes, weights=weights) for _ in range(3))
    for other in others:
        assert_tables(other, {node: first[node].values for node in problem.graph.nodes})
