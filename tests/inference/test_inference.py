"""The contraction, against brute force, closed forms and pyAgrum."""

import gzip
import itertools
import threading
import tracemalloc
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from helpers import XY, random_problem
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import bncount as bn
from bncount.core.flat_tables import flat
from bncount.core.parallel import limited_to
from bncount.inference import blocks as rows
from bncount.inference import evidence as row_sets
from bncount.inference import order, plan, schedule
from bncount.inference.factors import Entries
from bncount.models import posteriors
from bncount.models.log_prob import summed_logs

GARDEN = bn.Model(
    XY, {"X": "a b".split(), "Y": "n y".split()}, {"X": [0.25, 0.75], "Y": [[0.8, 0.2], [0.6, 0.4]]}
)


def random_model(graph, sizes, rng, zeros=0.0, power=1):
    tables = {}
    for node in graph.nodes:
        shape = [sizes[name] for name in (*graph.parents(node), node)]
        table = rng.random(shape) ** power * (rng.random(shape) >= zeros)
        table[..., 0] += table.sum(axis=-1) == 0
        tables[node] = table / table.sum(axis=-1, keepdims=True)
    return bn.Model(graph, sizes, tables)


@st.composite
def cases(draw):
    """A model, and codes as (variables, rows). High powers make products underflow."""
    seed, nodes, length = (
        draw(st.integers(0, 2**32)),
        draw(st.integers(1, 8)),
        draw(st.sampled_from([1, 2, 9, 70, 3000])),
    )
    problem = random_problem(
        seed, nodes, length, draw(st.sampled_from([(2,), (1, 2, 3), (2, 3, 4)]))
    )
    rng, codes = problem.rng, problem.matrix.T.astype(draw(st.sampled_from([np.int8, np.int64])))
    shares = rng.choice(draw(st.sampled_from([[0], [0.15], [0.5], [0, 0.3, 1]])), (nodes, 1))
    codes[rng.random(codes.shape) < shares] = -1
    zeros, power = draw(st.sampled_from([(0, 1), (0.3, 1), (0.1, 200)]))
    return random_model(problem.graph, problem.sizes, rng, zeros, power), codes


SCHEDULED = {"_SCHEDULED_ROWS": 0, "_THREADED_ENTRIES": 0}
CHECKED = 70
LIMITS = st.sampled_from(
    [{}, {"_STEP_CELLS": 30}, {"_BLOCK_GAPS": 9}, {"_BLOCK_ROWS": 8, "_PLAN_CELLS": 100}, "spans"]
)


def limited(limits, codes):
    """Tight limits would cut a long block into single rows, and leave its own paths untested."""
    if limits == "spans":
        entries = 1 + codes.shape[1] // 5
        return mock.patch.multiple(schedule, _TASK_ENTRIES=entries, **SCHEDULED)
    return (
        mock.patch.multiple(rows, **limits)
        if limits and codes.shape[1] <= CHECKED
        else nullcontext()
    )


def log_joint(model):
    nodes = model.graph.nodes
    grid = dict(zip(nodes, np.indices([len(model.states[n]) for n in nodes]), strict=True))
    with np.errstate(divide="ignore"):
        return sum(np.log(model[n].values)[tuple(grid[v] for v in model[n].names)] for n in nodes)


def enumerated(joint, row, keep=()):
    """The log of P(kept variables, observed cells of the row)."""
    agrees = [
        (axis == code) | (code < 0) for axis, code in zip(np.indices(joint.shape), row, strict=True)
    ]
    kept = np.moveaxis(np.where(np.all(agrees, axis=0), joint, -np.inf), keep, range(len(keep)))
    return logsumexp(kept.reshape(*kept.shape[: len(keep)], -1), axis=-1)


def scores(model, codes):
    return summed_logs(flat(model), np.asarray(codes))


@given(cases(), LIMITS)
def test_rows_with_gaps_match_enumeration(case, limits):
    model, codes = case
    joint = log_joint(model)
    with limited(limits, codes):
        found = scores(model, codes)
    expected = [enumerated(joint, row) for row in codes.T[-CHECKED:]]
    np.testing.assert_allclose(found[-CHECKED:], expected, rtol=1e-12, atol=1e-12, strict=True)
    assert (found[(codes < 0).all(axis=0)] == 0).all()


@given(cases(), st.data())
def test_queries_match_enumeration(case, data):
    model, codes = case
    nodes, row = model.graph.nodes, codes[:, 0]
    keep = data.draw(st.lists(st.sampled_from(range(len(nodes))), min_size=1, unique=True))
    names, evidence = (
        [nodes[v] for v in keep],
        {n: c for n, c in zip(nodes, row, strict=True) if c >= 0},
    )
    expected = enumerated(log_joint(model), row, keep)
    if expected.max() == -np.inf:
        with pytest.raises(bn.DataError, match="is impossible"):
            model.query(names, evidence=evidence)
    else:
        found = model.query(names, evidence=evidence)
        assert found.names == tuple(names)
        np.testing.assert_allclose(found.values, softmax(expected), 1e-10, 1e-300, strict=True)


@given(cases(), LIMITS, st.data())
def test_predictions_match_enumeration_whatever_the_other_rows(case, limits, data):
    model, codes = case
    v = data.draw(st.sampled_from(range(len(codes))))
    target, joint = model.graph.nodes[v], log_joint(model)

    def predicted(codes):
        return model.predict_proba(bn.Dataset(codes.T, model.states), target, impossible="marginal")

    with limited(limits, codes):
        found = predicted(codes)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-12)
    for i in range(min(codes.shape[1], 9)):
        np.testing.assert_allclose(predicted(codes[:, [i]])[0], found[i], 1e-10, 1e-300)
    codes[v] = -1
    for row, probabilities in zip(codes.T[-CHECKED:], found[-CHECKED:], strict=True):
        if (expected := enumerated(joint, row, [v])).max() > -np.inf:
            np.testing.assert_allclose(probabilities, softmax(expected), 1e-10, 1e-300)


@given(cases(), st.data())
def test_rows_of_few_settings_are_answered_once_for_each(case, data):
    model, codes = case
    target, *others = data.draw(st.permutations(model.graph.nodes))
    rows, hidden = bn.Dataset(codes.T.clip(0), model.states), others[: data.draw(st.integers(0, 2))]

    def answers():
        found = [
            call(rows, target, hidden=hidden, impossible="marginal")
            for call in (model.predict_proba, model.predict)
        ]
        try:
            model.predict(rows, target, hidden=hidden)
        except bn.DataError as error:
            return *found, error.cause
        return *found, None

    expected = answers()
    with mock.patch.multiple(posteriors, _ROWS_PER_SETTING=0, _LEAST_ROWS=0):
        found = answers()
    np.testing.assert_allclose(found[0], expected[0], 1e-10, 1e-300, strict=True)
    assert (found[1].tolist(), found[2]) == (expected[1].tolist(), expected[2])


def test_known_rows_with_gaps():
    found = scores(GARDEN, [[-1, 0, -1], [1, -1, -1]])
    np.testing.assert_allclose(found, [-1.049822, -1.386294, 0], rtol=1e-6)
    assert scores(GARDEN, np.zeros((2, 0), np.int8)).shape == (0,)


def test_large_tables_and_many_states():
    rng = np.random.default_rng(0)
    model = random_model(bn.Graph.from_string("[a][b|a][c|a:b]"), {"a": 3, "b": 300, "c": 40}, rng)
    codes = rng.integers([[3], [300], [40]], size=(3, 40)).astype(np.int16)
    codes[rng.random(codes.shape) < 0.3] = -1
    joint = log_joint(model)
    expected = [enumerated(joint, row) for row in codes.T]
    np.testing.assert_allclose(scores(model, codes), expected, atol=1e-12)


@pytest.mark.parametrize("limits", [{"_BLOCK_ROWS": 500}, {"_STEP_CELLS": 500}])
def test_threads_keep_the_order(limits):
    problem = random_problem(3, 8, 4000, gaps=0.3)
    model, codes = random_model(problem.graph, problem.sizes, problem.rng), problem.matrix.T
    expected = scores(model, codes)
    with (
        mock.patch.multiple(rows, **limits, _THREADED_ROWS=1, _THREADED_CELLS=0),
        mock.patch.object(rows, "parallel_map", wraps=rows.parallel_map) as spread,
    ):
        np.testing.assert_allclose(scores(model, codes), expected, rtol=1e-12)
    assert max(len(call.args[1]) for call in spread.mock_calls if call.args[2:] == (True,)) > 2


def test_the_threads_share_the_steps_of_a_block_with_gaps():
    problem = random_problem(3, 8, 5000, gaps=0.3)
    model, codes = random_model(problem.graph, problem.sizes, problem.rng), problem.matrix.T
    expected, tasks = scores(model, codes), []

    def noted(*arguments):
        entries = Entries(*arguments)
        tasks.append((threading.current_thread(), entries.count))
        return entries

    with (
        mock.patch.multiple(schedule, _TASK_ENTRIES=200, Entries=noted, **SCHEDULED),
        mock.patch.object(plan, "_THREADED_ROWS", 0),
        mock.patch.object(row_sets, "_TASK_CELLS", 1),
        limited_to(64),
    ):
        np.testing.assert_allclose(scores(model, codes), expected, rtol=1e-12)
    threads, counts = zip(*tasks, strict=True)
    assert threading.current_thread() not in threads
    assert len(counts) > 64
    assert max(counts) < 400


def test_an_error_in_one_step_ends_the_steps_that_wait_for_it():
    problem = random_problem(3, 8, 500, gaps=0.3)
    model, codes = random_model(problem.graph, problem.sizes, problem.rng), problem.matrix.T
    with (
        mock.patch.multiple(schedule, **SCHEDULED),
        mock.patch.object(Entries, "of_result", side_effect=MemoryError),
        pytest.raises(MemoryError),
    ):
        scores(model, codes)


def test_a_hidden_chain_of_1000_nodes_does_not_underflow():
    rng, steps = np.random.default_rng(0), 500
    edges = [(f"h{i}", f"x{i}") for i in range(steps)] + [
        (f"h{i}", f"h{i + 1}") for i in range(steps - 1)
    ]
    graph = bn.Graph(edges)
    model = random_model(graph, {n: 3 if n[0] == "h" else 20 for n in graph.nodes}, rng)
    seen = {f"x{i}": rng.integers(20, size=3) for i in range(steps)}
    forward = np.log(model["h0"].values * model["x0"].values.T[seen["x0"]])
    for i in range(1, steps):
        forward = logsumexp(forward[:, :, None] + np.log(model[f"h{i}"].values), axis=1)
        forward += np.log(model[f"x{i}"].values.T[seen[f"x{i}"]])
    assert forward.max() < -1000
    codes = [seen.get(node, [-1] * 3) for node in graph.nodes]
    np.testing.assert_allclose(scores(model, codes), logsumexp(forward, axis=1), rtol=1e-12)
    last, expected = f"h{steps - 1}", softmax(forward, axis=1)
    np.testing.assert_allclose(model.predict_proba(seen, last), expected, rtol=1e-9)
    first_row = {node: column[0] for node, column in seen.items()}
    np.testing.assert_allclose(model.query(last, evidence=first_row), expected[0], rtol=1e-9)


@pytest.mark.parametrize("children, noise", [(3000, 0.1), (8, 1e-100)])
def test_a_class_comes_back_from_odds_that_float64_cannot_hold(children, noise):
    """Half of the children speak for one state, and then the other half for the other."""
    table = [[1 - noise, noise], [noise, 1 - noise]]
    tables = {"class": [0.3, 0.7]} | dict.fromkeys(range(children), table)
    model = bn.Model([("class", i) for i in range(children)], dict.fromkeys(tables, 2), tables)
    row = (np.arange(children) >= children // 2).astype(int)
    found = model.query("class", evidence=dict(enumerate(row)))
    np.testing.assert_allclose(found, [0.3, 0.7], rtol=1e-9)
    with_gaps = np.ma.array([row, row])
    with_gaps[1, [0, -1]] = np.ma.masked
    np.testing.assert_allclose(model.predict_proba(with_gaps, "class"), [[0.3, 0.7]] * 2, rtol=1e-9)
    expected = children / 2 * np.log(noise * (1 - noise))
    np.testing.assert_allclose(scores(model, np.append(-1, row)[:, None]), expected, rtol=1e-12)


@pytest.fixture(scope="module")
def grid():
    """No order sums out all of a 16 x 16 grid of 4 states with tables of under 2^32 cells."""
    cells = list(itertools.product(range(16), repeat=2))
    parents = {(i, j): [p for p in [(i - 1, j), (i, j - 1)] if min(p) >= 0] for i, j in cells}
    graph = bn.Graph.from_parents(parents)
    return random_model(graph, dict.fromkeys(cells, 4), np.random.default_rng(0))


def test_too_large_a_table_is_refused_before_any_is_made(grid):
    codes = np.full((256, 3), -1)
    codes[:, :2], codes[-1] = 0, 1
    size = r"a table of [\d,]+ cells \(2\^\d\d\.0\)"
    with mock.patch.object(rows, "contract", side_effect=AssertionError):
        with pytest.raises(bn.DataError, match=size):
            grid.query((0, 0), evidence={(15, 15): 1})
        with pytest.raises(bn.DataError, match=size):
            grid.predict({(15, 15): [0, 1]}, (0, 0))
        with pytest.raises(bn.DataError, match=size):
            scores(grid, codes)
        with pytest.raises(bn.DataError, match="4,294,967,296 cells"):
            grid.query([(0, j) for j in range(16)])


def test_what_is_not_needed_does_not_count_towards_the_limit(grid):
    assert grid.query((0, 0)).values == pytest.approx(grid[0, 0].values)
    walled = {(0, 1): 1, (1, 0): 0}
    assert grid.query((0, 0), evidence=walled | {(15, 15): 1}) == grid.query(
        (0, 0), evidence=walled
    )
    codes = np.random.default_rng(0).choice([-1, 0, 1], (256, 50), p=[0.1, 0.45, 0.45])
    codes[:, 0] = -1
    found = scores(grid, codes)
    assert found[0] == 0
    np.testing.assert_allclose(found[1], scores(grid, codes[:, 1:2]), rtol=1e-12)


def test_working_memory_is_bounded_and_orders_are_kept(grid):
    corner = [(i, j) for i, j in grid.graph.nodes if i < 6 and j < 6]
    rng = np.random.default_rng(0)
    data = {node: rng.integers(4, size=150) for node in corner if 5 in node}
    tracemalloc.start()
    with mock.patch.object(rows, "_STEP_CELLS", 2**16):
        found = grid.predict_proba(data, (0, 0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # one product of all rows would take more
    misses = order.elimination_order.cache_info().misses
    np.testing.assert_allclose(grid.predict_proba(data, (0, 0)), found, rtol=1e-12)
    assert order.elimination_order.cache_info().misses == misses


def test_impossible_evidence_is_found_even_where_it_does_not_bear_on_the_query():
    same = np.eye(2)
    tables = {"a": [0.5, 0.5], "b": same, "c": same, "far": [0.1, 0.9]}
    model = bn.Model("[a][b|a][c|a][far]", dict.fromkeys(tables, 2), tables)
    for node in tables:
        with pytest.raises(bn.DataError, match=r"\('b', 0\), \('c', 1\)\] is impossible"):
            model.query([node], evidence={"b": 0, "c": 1})
    assert scores(model, [[-1, -1], [0, 0], [1, 0], [-1, -1]]).tolist() == [-np.inf, np.log(0.5)]


def test_the_arguments_of_a_query():
    expected = GARDEN.query(["X"], evidence={"Y": "y"})
    assert expected.states == {"X": ("a", "b")}
    assert expected.values == pytest.approx([1 / 7, 6 / 7])
    assert GARDEN.query("X", evidence={"Y": "y", "X": None}) == expected
    assert GARDEN.query("X", evidence={"Y": np.nan}) == GARDEN["X"]
    for error, text, variables, evidence in [
        (KeyError, "'Z' is not among the nodes", ["Z"], None),
        (KeyError, "'y' is not among the nodes", ["X"], {"y": "y"}),
        (bn.DataError, "1 is not among the states of 'Y'", ["X"], {"Y": 1}),
        (ValueError, "each once", ["X", "X"], None),
        (ValueError, "one or more nodes", [], None),
        (TypeError, "must map nodes to labels", ["X"], ["Y"]),
        (TypeError, "must be one label", ["X"], {"Y": ["y"]}),
    ]:
        with pytest.raises(error, match=text):
            GARDEN.query(variables, evidence=evidence)


def test_nothing_is_compiled(compilations):
    GARDEN.query("X", evidence={"Y": "y"})
    GARDEN.predict({"Y": ["y", None]}, "X")
    assert compilations == []


@pytest.mark.parametrize("name", "asia sachs insurance alarm hepar2 pigs".split())
def test_posteriors_match_pyagrum(name, public_data, tmp_path):
    gum = pytest.importorskip("pyagrum")
    path = tmp_path / "network.bif"
    path.write_bytes(gzip.decompress((public_data / "networks" / f"{name}.bif.gz").read_bytes()))
    network = gum.loadBN(str(path))
    nodes = [network.variable(i).name() for i in network.topologicalOrder()]
    for node in nodes:
        network.cpt(node).normalizeAsCPT()
    graph = bn.Graph.from_parents({node: network.cpt(node).names[:0:-1] for node in nodes})
    tables = {node: network.cpt(node).toarray() for node in nodes}
    model = bn.Model(graph, {node: table.shape[-1] for node, table in tables.items()}, tables)

    rng, drawn = np.random.default_rng(0), {}
    for node in nodes:
        table = tables[node][tuple(drawn[parent] for parent in graph.parents(node))]
        drawn[node] = (table.cumsum(axis=-1) < rng.random((8, 1))).sum(axis=1)
    codes = np.array([drawn[node] for node in nodes])
    codes[rng.random(codes.shape) < np.linspace(0, 0.9, 8)] = -1
    v = int(rng.integers(len(nodes) // 2))
    codes[v] = -1
    predicted = model.predict_proba(bn.Dataset(codes.T, model.states), nodes[v])
    for row, score, probabilities in zip(codes.T, scores(model, codes), predicted, strict=True):
        evidence = {node: int(code) for node, code in zip(nodes, row, strict=True) if code >= 0}
        engine = gum.LazyPropagation(network)
        engine.setEvidence(evidence)
        expected = engine.posterior(nodes[v]).toarray()
        np.testing.assert_allclose(probabilities, expected, rtol=1e-9)
        np.testing.assert_allclose(model.query(nodes[v], evidence=evidence), expected, rtol=1e-9)
        np.testing.assert_allclose(score, np.log(engine.evidenceProbability()), 1e-9, 1e-12)
