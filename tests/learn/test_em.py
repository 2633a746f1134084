"""EM, against brute force, known answers and public data."""

import dataclasses
import itertools
import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
import pytest
from cluster_helpers import GRAPH, drifting_table
from helpers import XY, problems, random_problem, xy
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import assert_identical

import bncount as bn
from bncount.core.flat_tables import flat
from bncount.inference import circuit, gradient
from bncount.learn.em import steps as em_steps
from bncount.passes import gap_rows as em_rows

GAPS = xy("an bn ay ?y ?y")
CLASSES = bn.Model(
    [("H", i) for i in range(4)],
    {"H": 2} | dict.fromkeys(range(4), 2),
    {"H": [0.3, 0.7]} | {i: [[0.9, 0.1], [0.2, 0.8]] for i in range(4)},
)


def steps(graph, data, n=3, **options):
    return bn.fit_em(graph, data, max_iter=n, tol=0, **options)


def assert_close(found, expected):
    assert dict(found.model.states) == dict(expected.model.states)
    np.testing.assert_allclose(
        flat(found.model).cells, flat(expected.model).cells, rtol=1e-9, atol=1e-14
    )
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-11)


def textbook_counts(model, codes, weights):
    """Share each row's weight among its completions, in the tables with a value at or below."""
    nodes = model.graph.nodes
    counts = {node: np.zeros(model[node].values.shape) for node in nodes}
    for row, weight in zip(codes, weights, strict=True):
        choices = [model.states[n] if c < 0 else [c] for n, c in zip(nodes, row, strict=True)]
        cells = [
            {n: tuple(setting[nodes.index(v)] for v in model[n].names) for n in nodes}
            for setting in itertools.product(*choices)
        ]
        joint = np.array([np.prod([model[n].values[cell[n]] for n in nodes]) for cell in cells])
        informed = {n for n, c in zip(nodes, row, strict=True) if c >= 0}
        for _ in nodes:
            informed |= {parent for n in informed for parent in model.graph.parents(n)}
        for cell, share in zip(cells, joint / joint.sum(), strict=True):
            for node in informed:
                counts[node][cell[node]] += weight * share
    return counts


@settings(max_examples=40)
@given(
    st.integers(0, 2**32),
    st.integers(2, 5),
    st.integers(1, 20),
    st.sampled_from([0.0, 0.5, bn.BDeu(3)]),
    st.booleans(),
    st.booleans(),
)
def test_one_step_matches_enumeration(seed, nodes, rows, prior, is_weighted, hides):
    problem = random_problem(seed, nodes, rows, sizes=(1, 2, 3), gaps=0.5)
    graph, sizes, rng, codes = problem.graph, problem.sizes, problem.rng, problem.matrix
    shapes = {node: [sizes[parent] for parent in graph.parents(node)] for node in sizes}
    start = bn.Model(graph, sizes, {n: rng.dirichlet([1] * sizes[n], shapes[n]) for n in sizes})
    weights = np.append(2, rng.choice([0, 0.25, 3], rows - 1)) if is_weighted else None
    codes[:, :hides] = -1
    data = bn.Dataset(codes[:, hides:], dict(list(sizes.items())[hides:]))

    result = steps(graph, data, 1, start=start, prior=prior, weights=weights)
    objective = result.log_likelihood
    expected = textbook_counts(start, codes, np.ones(rows) if weights is None else weights)
    for node, counts in expected.items():
        np.testing.assert_allclose(result.model.counts[node].values, counts, rtol=1e-10)
        pseudo = prior.ess / counts.size if isinstance(prior, bn.BDeu) else prior
        table = counts + pseudo + ((counts + pseudo).sum(axis=-1, keepdims=True) == 0)
        table /= table.sum(axis=-1, keepdims=True)
        np.testing.assert_allclose(result.model[node].values, table, rtol=1e-10)
        objective += pseudo and pseudo * np.log(table).sum()
    total = result.model.log_likelihood(bn.Dataset(codes, sizes), weights=weights)
    assert result.log_likelihood == pytest.approx(total, rel=1e-10, abs=1e-10)
    assert result.history == pytest.approx([objective], rel=1e-10, abs=1e-10)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([0.0, 1.0]))
def test_the_objective_never_falls(seed, prior):
    problem = random_problem(seed, 5, 30, gaps=0.4)
    history = steps(
        problem.graph, bn.Dataset(problem.matrix, problem.sizes), 25, prior=prior
    ).history
    assert len(history) == 25
    assert np.isfinite(history).all()
    assert (np.diff(history) >= 0).all()


@settings(max_examples=20)
@given(problems(nodes=st.integers(1, 4)), st.booleans())
def test_on_complete_data_it_is_fit(problem, is_weighted):
    options = {"prior": 0.5, "weights": problem.rng.random(problem.rows) if is_weighted else None}
    result = bn.fit_em(problem.graph, problem.codes, max_iter=1, **options)
    model = bn.fit(problem.graph, problem.codes, **options)
    assert_identical(result.model, model)
    np.testing.assert_array_equal(
        flat(result.model.counts).cells, flat(model.counts).cells, strict=True
    )
    assert result.converged


def test_the_known_answer():
    result = bn.fit_em(XY, GAPS, tol=1e-13)
    assert result.converged
    np.testing.assert_allclose(result.model["X"].values, [4 / 5, 1 / 5], atol=1e-9)
    np.testing.assert_allclose(result.model["Y"].values, [[1 / 4, 3 / 4], [1, 0]], atol=1e-9)
    assert repr(result).startswith("EMResult: converged in")
    assert pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.converged = False


def test_running_out_of_iterations_is_reported():
    with pytest.warns(RuntimeWarning, match="not converged after max_iter=2") as caught:
        result = bn.fit_em(XY, GAPS, max_iter=2)
    assert (result.converged, len(result.history), caught[0].filename) == (False, 2, __file__)


def test_tol_is_the_share_of_a_table_that_a_step_would_move():
    lengths = []
    for tol in 1e-2, 1e-5, 1e-12:
        result = bn.fit_em(XY, GAPS, tol=tol)
        model, after = result.model, steps(XY, GAPS, 1, start=result.model).model
        for node in "XY":
            counts = after.counts[node].values
            moved = counts - counts.sum(axis=-1, keepdims=True) * model[node].values
            assert np.abs(moved).max() < tol * 5
        lengths.append(len(result.history))
    assert lengths[0] < lengths[1] < lengths[2]


@pytest.mark.parametrize("data", [GAPS, xy("an by")])
def test_tol_0_runs_every_iteration_in_silence(data, recwarn):
    history = steps(XY, data, 150).history
    assert (len(history), sorted(history), len(recwarn)) == (150, list(history), 0)


def test_a_fit_resumes_from_its_saved_model(tmp_path):
    first, whole = steps(XY, GAPS, 2, prior=1), steps(XY, GAPS, 5, prior=1)
    bn.save(first.model, tmp_path / "model.npz")
    loaded = bn.load(tmp_path / "model.npz")
    assert bn.estimate(loaded.counts, prior=loaded.prior) == loaded == first.model
    rest = steps(XY, GAPS, 3, prior=1, start=loaded)
    assert_close(dataclasses.replace(rest, history=first.history + rest.history), whole)


def test_expected_counts_are_not_scored(tmp_path):
    model, whole = steps(XY, GAPS).model, bn.count(XY, xy("an by"))
    bn.save(model, tmp_path / "model.npz")
    loaded = bn.load(tmp_path / "model.npz")
    for counts in (
        model.counts,
        loaded.counts * 2,
        whole + model.counts - whole,
        model.update(xy("an")).counts,
    ):
        with pytest.raises(bn.DataError, match="expected counts"):
            counts.score("bic")
        with pytest.raises(bn.DataError, match="expected counts"):
            model.log_likelihood(counts)
    assert steps(XY, xy("an by")).model.counts.score("bic") == whole.score("bic")


def test_a_start_is_matched_by_label():
    states = {"X": ["a", "b"], "Y": ["n", "y"]}
    start = bn.Model(XY, states, {"X": [0.1, 0.9], "Y": [[0.2, 0.8], [0.7, 0.3]]})
    turned = bn.Model(
        bn.Graph.from_string("[Y|X][X]"),
        {"X": ["b", "a"], "Y": ["y", "n"]},
        {"X": [0.9, 0.1], "Y": [[0.3, 0.7], [0.8, 0.2]]},
    )
    assert_close(steps(XY, GAPS, states=states, start=turned), steps(XY, GAPS, start=start))


@pytest.mark.parametrize("seed", range(8))
def test_a_hidden_class_is_found(seed):
    rows = CLASSES.sample(20_000, seed=0).codes[:, 1:]
    model = bn.fit_em(CLASSES.graph, rows, states={"H": 2}, seed=seed).model
    order = np.argsort(model["H"].values)
    for node in model.graph.nodes:
        np.testing.assert_allclose(model[node].values[order], CLASSES[node].values, atol=0.02)


def test_symmetry_is_broken_wherever_it_comes_from():
    rows = CLASSES.sample(5000, seed=0)
    columns = dict(enumerate(rows.codes.T[1:]))
    flat = {node: np.full(CLASSES[node].values.shape, 0.5) for node in CLASSES.graph.nodes}
    results = [
        bn.fit_em(CLASSES, columns, start=bn.Model(CLASSES.graph, CLASSES.states, flat)),
        bn.fit_em(CLASSES, columns | {"H": [None] * 5000}),
        bn.fit_em(CLASSES, rows, hidden=["H"]),
    ]
    best = CLASSES.log_likelihood(columns | {"H": [None] * 5000})
    assert all(best < result.log_likelihood < best + 20 for result in results)
    assert results[1] == results[2] != bn.fit_em(CLASSES, columns, seed=1)


@pytest.fixture(scope="module")
def linked():
    """Four noisy copies of one coin."""
    rng = np.random.default_rng(0)
    return (rng.integers(2, size=(2000, 1)) ^ (rng.random((2000, 4)) < 0.1)).astype(int)


@pytest.mark.parametrize(("length", "seed"), [(6, 0), (6, 1), (6, 2), (25, 3), (100, 4)])
def test_a_chain_of_hidden_variables_carries_the_link(linked, length, seed):
    names = [f"h{i}" for i in range(length)]
    chain = itertools.pairwise([0, *names, 1])
    result = bn.fit_em(chain, linked, states=dict.fromkeys(names, 2), seed=seed)
    best = bn.count([(0, 1)], linked).score("loglik")
    assert (result.converged, result.log_likelihood) == (True, pytest.approx(best, abs=0.1))


def test_a_variable_never_seen_with_its_children_does_not_stick(linked):
    data = {i: [*linked[:, i].tolist(), None, None] for i in range(4)}
    apart = bn.fit_em(CLASSES.graph, data | {"H": [None] * 2000 + [0, 1]})
    assert apart.log_likelihood == pytest.approx(bn.fit_em(CLASSES, linked).log_likelihood, abs=2)


def test_small_gains_near_a_saddle_are_not_convergence(linked):
    tables = {"H": [0.5, 0.5]} | {i: [[0.5, 0.5], [0.50001, 0.49999]] for i in range(4)}
    start = bn.Model(CLASSES.graph, CLASSES.states, tables)
    result = bn.fit_em(CLASSES, linked, start=start)
    assert np.diff(steps(CLASSES, linked, 2, start=start).history)[0] / 2000 < 1e-6
    assert result.converged
    assert result.log_likelihood == pytest.approx(bn.fit_em(CLASSES, linked).log_likelihood)


def test_a_misspelt_column_is_no_hidden_variable(tmp_path):
    model = bn.fit([("rain", "wet")], {"rain": [0, 1], "wet": [0, 1]}, prior=1)
    data = {"rain": [0, 1], "wte": [0, 1]}
    pacsv.write_csv(pa.table(data), tmp_path / "rows.csv")
    for rows in data, tmp_path / "rows.csv":
        for graph, options in [
            (model, {}),
            (model.graph, {"start": model}),
            (model.graph, {"states": model.states}),
        ]:
            with pytest.raises(bn.DataError, match=r"no column 'wet', but has \['wte'\].*hidden="):
                steps(graph, rows, **options)
        expected = steps(model, {"rain": [0, 1]})
        assert steps(model, rows, hidden=["wet"]) == expected
        assert steps(model.graph, rows, states={"wet": 2}) == expected


def test_many_children_do_not_underflow():
    rng = np.random.default_rng(0)
    group = np.arange(40) % 2
    rows = (rng.random((40, 1600)) < 0.2 + 0.6 * group[:, None]).astype(int)
    result = steps([("H", i) for i in range(1600)], rows, states={"H": 2}, prior=0.01)
    np.testing.assert_allclose(result.model["H"].values, 0.5)
    assert -1600 * 40 * 0.51 < result.log_likelihood < -1600 * 40 * 0.45


@pytest.fixture(scope="module")
def table():
    return drifting_table(1200, gaps=0.3)


@pytest.mark.parametrize("weights", [None, "w"])
def test_every_source_gives_the_same_fit(table, weights, tmp_path):
    graph = [*GRAPH.edges, ("H", "d"), ("H", "c")]
    options = {"states": {"H": ["p", "q"]}, "weights": weights, "prior": 0.1}
    pacsv.write_csv(table, tmp_path / "rows.csv")
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=100)
    expected = steps(graph, table, **options)
    for data in (
        table.to_pydict(),
        tmp_path / "rows.parquet",
        (table[i : i + 100].to_pydict() for i in range(1100, -1, -100)),
    ):
        assert_close(steps(graph, data, **options), expected)
    from_text = steps(graph, tmp_path / "rows.csv", **options)
    np.testing.assert_allclose(from_text.history, expected.history, rtol=1e-11)


@pytest.mark.parametrize("circuit_bytes", [0, 30_000])
def test_spilled_rows_give_the_same_fit(table, circuit_bytes, tmp_path):
    """The files bring new labels one after another, so early blocks need recoding."""
    expected = steps(GRAPH, table, weights="w")
    for i in range(6):
        pq.write_table(table[200 * i : 200 * (i + 1)], tmp_path / f"{i}.parquet")
    limits = {"_CIRCUIT_BYTES": circuit_bytes, "_THREADED_CELLS": 0}
    with (
        mock.patch.multiple(em_steps, **limits),
        mock.patch.multiple(em_rows, _BLOCK_ROWS=32, _MEMORY_BYTES=100),
    ):
        assert_close(steps(GRAPH, tmp_path, weights="w"), expected)


def test_a_long_circuit_gives_the_same_fit(table, monkeypatch):
    graph, options = [*GRAPH.edges, ("H", "d")], {"states": {"H": 2}, "weights": "w"}
    expected = steps(graph, table, **options)
    monkeypatch.setattr(circuit, "LONG_ROWS", 1)
    monkeypatch.setattr(gradient, "_THREADED_CELLS", 0)
    monkeypatch.setattr(em_rows, "_BLOCK_ROWS", 64)
    assert_close(steps(graph, table, **options), expected)


def test_a_block_that_is_kept_in_part_gives_the_same_fit(table, monkeypatch):
    expected = steps(GRAPH, table, weights="w")
    monkeypatch.setattr(gradient, "_CIRCUIT_CELLS", 1000)
    monkeypatch.setattr(em_steps, "_CIRCUIT_BYTES", 20_000)
    with mock.patch.object(em_steps, "_wired", wraps=em_steps._wired) as wired:
        assert_close(steps(GRAPH, table, weights="w"), expected)
    first, *later = (call.args[1].length for call in wired.call_args_list)
    assert 0 < min(later) <= max(later) < first


def test_rows_with_many_gaps_are_swept_in_little_memory(public_data):
    munin = bn.load(public_data / "networks" / "munin1.bif.gz")
    codes = munin.sample(20, seed=0).codes.astype(np.int8)
    codes[np.random.default_rng(0).random(codes.shape) < 0.8] = -1
    tracemalloc.start()
    steps(munin, bn.Dataset(codes, munin.states), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28


@pytest.mark.parametrize("size", [127, 128, 254, 255, 256])
def test_codes_at_the_edge_of_a_byte(size):
    data = {"X": [*range(size - 1, -1, -1), None], "Y": [1, *[0] * (size - 1), 1]}
    result = bn.fit_em(XY, data, tol=1e-12)
    assert result.model["X"].values[-1] == pytest.approx(2 / (size + 1))


def test_a_weight_counts_as_repeats():
    repeated = xy("an an an bn ay ay ?y ?y ?y ?y")
    weighted = steps(XY, xy("an bn ay ?y ?n"), weights=[3, 1, 2, 4, 0], prior=1)
    assert_close(weighted, steps(XY, repeated, prior=1))
    assert weighted.model.counts.n_rows == 10


def test_memory_does_not_grow_with_a_stream():
    def peak(batches):
        rng, names = np.random.default_rng(0), list(range(12))
        data = (
            bn.Dataset(rng.integers(-1, 9, (2**16, 12), np.int8), dict.fromkeys(names, 9))
            for _ in range(batches)
        )
        tracemalloc.start()
        steps(bn.Graph(nodes=names), data, 1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    limits = {"_CIRCUIT_BYTES": 0}
    with (
        mock.patch.multiple(em_steps, **limits),
        mock.patch.multiple(em_rows, _BLOCK_ROWS=2**15, _MEMORY_BYTES=1),
    ):
        few = peak(4)
        assert peak(16) - few < 12 * 2**16 * 12 / 4


def test_a_dask_frame_stays_in_its_partitions(table, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    for i in range(5):  # the last is empty
        pq.write_table(table[300 * i : 300 * (i + 1)], tmp_path / f"{i}.parquet")
    graph, options = [*GRAPH.edges, ("H", "d")], {"states": {"H": 2}, "weights": "w"}
    found = steps(graph, dd.read_parquet(tmp_path), **options)
    assert_close(found, steps(graph, table, **options))
    assert [n for n, v in flat(found.model.counts).vocabularies.items() if v.is_declared] == ["H"]
    whole = dd.read_parquet(tmp_path).dropna()
    assert bn.fit_em(GRAPH, whole).model == bn.fit(GRAPH, whole)
    with pytest.raises(bn.DataError, match="no column 'H'"):
        steps(graph, whole)


def test_a_dense_network_is_refused_at_the_first_batch():
    pairs = list(itertools.combinations(range(32), 2))
    graph = [(f"h{v}", f"x{a}-{b}") for a, b in pairs for v in (a, b)]

    def batches():
        yield pa.table({f"x{a}-{b}": np.arange(2**16, dtype=np.int8) % 2 for a, b in pairs})
        pytest.fail("the pass went on")

    with pytest.raises(bn.DataError, match=r"too dense for exact EM.* 4,294,967,296 cells"):
        bn.fit_em(graph, batches(), states={f"h{v}": 2 for v in range(32)})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"Y": [0, 1]}, {}, "no column 'X'.*hidden variable needs its labels in states="),
        ({"x": [0, 1], "Y": [0, 1]}, {"states": {"X": 2}}, "no column 'X', but has 'x'"),
        ({"Z": [0]}, {"states": {"X": 2, "Y": 2}}, "none of the columns"),
        (xy("?0 ?1"), {}, "every cell of 'X' is missing"),
        (xy(""), {}, "no rows"),
        (GAPS, {"weights": [0] * 5}, "the weight 0"),
        (GAPS, {"weights": "w"}, "no column 'w'"),
        (GAPS, {"weights": [1, 1, 1, 1, -1]}, "not negative"),
        (GAPS, {"states": {"Z": 2}}, "not among the graph's nodes"),
        (GAPS, {"states": {"X": ["a"]}}, "the label 'b'"),
        (GAPS, {"states": {"X": 2**40}}, "over max_cells"),
        (GAPS, {"hidden": ["X"]}, "'X' needs its labels"),
        (GAPS, {"hidden": "Z"}, "'Z'"),
        (GAPS, {"hidden": ["X", "Y"], "states": {"X": 2, "Y": 2}}, "all nodes are hidden"),
        (GAPS, {"max_iter": 0}, "max_iter="),
        (GAPS, {"tol": float("nan")}, "tol="),
        (GAPS, {"start": {}}, "start= must be a Model"),
        (GAPS, {"start": CLASSES}, "another graph"),
        (GAPS, {"start": bn.fit(XY, xy("an by")), "states": {"X": list("abc")}}, "declared as"),
        (GAPS, {"start": bn.fit(XY, xy("an bn"), states={"Y": ["n", "y"]})}, "impossible under"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        bn.fit_em(XY, data, **options)


def test_unknown_labels_can_be_gaps():
    options = {"states": {"X": ["a", "b"]}, "unknown": "missing"}
    assert_close(steps(XY, xy("an bn ay zy ?y"), **options), steps(XY, GAPS))


def test_fit_points_here():
    with pytest.raises(bn.DataError, match="use fit_em"):
        bn.fit(XY, GAPS)


@pytest.mark.parametrize("name", ["vote", "soybean"])
def test_public_data_converges(public_data, name):
    rows = bn.encode(public_data / "tables" / f"{name}.csv.gz")
    graph = bn.chow_liu(rows, missing="drop")
    result = bn.fit_em(graph, rows)
    assert result.converged
    assert (np.diff(result.history) >= 0).all()
    assert result.history[-1] == pytest.approx(result.model.log_likelihood(rows), rel=1e-12)
    assert result.history[-1] > bn.fit(graph, rows, missing="available").log_likelihood(rows)
