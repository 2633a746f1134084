"""What a Model and a MarkovNetwork answer, against brute force on the full joint table."""

import pickle
from unittest import mock

import numpy as np
import pytest
from helpers import random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from inference.test_inference import (
    CHECKED,
    GARDEN,
    LIMITS,
    cases,
    enumerated,
    grid,  # noqa: F401 - a fixture
    limited,
    random_model,
)
from markov_helpers import random_network
from models.test_sampling import assert_drawn_from
from scipy.special import logsumexp

import bncount as bn
from bncount.core.flat_tables import flat
from bncount.core.layout import spread
from bncount.inference import blocks, by_node, contraction, order, plan
from bncount.inference.evidence import Evidence
from bncount.inference.pruning import every_table
from bncount.models.row_answers import imputed_parts

SAME = np.eye(2)
TWINS = bn.Model(
    "[a][b|a][c|a][far]",
    dict.fromkeys(["a", "b", "c", "far"], 2),
    {"a": [0.5, 0.5], "b": SAME, "c": SAME, "far": [0.1, 0.9]},
)
QUESTIONS = [
    lambda model, evidence: model.query(next(iter(model.states)), evidence),
    lambda model, evidence: model.marginals(evidence),
    lambda model, evidence: model.most_probable(evidence),
    lambda model, evidence: model.sample(1, seed=0, evidence=evidence),
]


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_joint(model):
    nodes = list(model.states)
    tables = model.potentials if isinstance(model, bn.MarkovNetwork) else [model[n] for n in nodes]
    logs = sum(spread(log(t.values), list(map(nodes.index, t.names)), len(nodes)) for t in tables)
    return logs - logsumexp(logs)


@st.composite
def either_kind(draw):
    """A model or a Markov network, and codes as (variables, rows)."""
    model, codes = draw(cases())
    if draw(st.integers(0, 2)):
        return model, codes
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    network = random_network(rng, len(codes), draw(st.sampled_from([0, 0.3])))
    return network, np.minimum(codes, [[len(own) - 1] for own in network.states.values()])


@st.composite
def questions(draw):
    """A model, evidence of all kinds, and the log of the joint table times its likelihoods."""
    (model, codes), evidence = draw(either_kind()), {}
    rng, joint = np.random.default_rng(draw(st.integers(0, 2**32))), log_joint(model)
    for v, (node, code) in enumerate(zip(model.states, codes[:, 0].tolist(), strict=True)):
        weights = np.arange(joint.shape[v]) == code
        if (kind := rng.integers(3)) and code >= 0:
            weights = weights | (rng.random(len(weights)) < 0.6)
        if code < 0:
            continue
        evidence[node] = set(np.flatnonzero(weights).tolist()) if kind else code
        if kind == 2:
            weights = weights * rng.uniform(0.1, 1, len(weights)) * rng.choice([1, 1e-200, 1e200])
            evidence[node] = {state: weights[state] for state in evidence[node]}
        joint = joint + spread(log(weights * 1.0), [v], joint.ndim)
    return model, evidence, joint


@settings(max_examples=120)
@given(questions())
def test_answers_match_enumeration(question):
    model, evidence, joint = question
    total, nodes = logsumexp(joint), list(model.states)
    assert model.probability(evidence, log=True) == pytest.approx(total, rel=1e-12, abs=1e-11)
    with np.errstate(over="ignore"):
        assert model.probability(evidence) == pytest.approx(np.exp(total), rel=1e-10, abs=1e-300)
    if total == -np.inf:
        for ask in QUESTIONS:
            with pytest.raises(bn.DataError, match="is impossible"):
                ask(model, evidence)
        return
    posterior, found = np.exp(joint - total), model.marginals(evidence)
    assert list(found) == nodes
    for v, node in enumerate(nodes):
        expected = np.einsum(posterior, range(joint.ndim), [v])
        assert found[node].states == {node: model.states[node]}
        np.testing.assert_allclose(found[node].values, expected, 1e-9, 1e-290, strict=True)
        np.testing.assert_allclose(model.query(node, evidence).values, expected, 1e-9, 1e-290)
    np.testing.assert_allclose(model.query(nodes, evidence).values, posterior, 1e-9, 1e-290)
    best = model.most_probable(evidence)
    assert list(best) == nodes
    assert joint[tuple(best.values())] == pytest.approx(joint.max(), rel=1e-13, abs=1e-10)


@settings(max_examples=25)
@given(questions())
def test_samples_follow_the_posterior(question):
    model, evidence, joint = question
    if joint.max() > -np.inf:
        rows = model.sample(20_000, seed=0, evidence=evidence)
        assert rows.states == model.states
        cells = np.ravel_multi_index(tuple(rows.codes.T), joint.shape)
        chances = np.exp(joint - logsumexp(joint)).ravel()
        assert_drawn_from(chances, np.bincount(cells, minlength=joint.size))


def imputed(model, codes):
    return model.impute(bn.Dataset(codes.T, model.states), impossible="keep").codes


@given(either_kind(), LIMITS)
def test_imputed_rows_are_the_most_probable(case, limits):
    (model, codes), joint = case, log_joint(case[0])
    with limited(limits, codes):
        found = imputed(model, codes)
    assert (found == codes.T)[codes.T >= 0].all()
    for row, filled in zip(codes.T[-CHECKED:], found[-CHECKED:], strict=True):
        best = joint[tuple(code if code >= 0 else slice(None) for code in row)].max()
        if best > -np.inf:
            assert filled.min() >= 0
            assert joint[tuple(filled)] == pytest.approx(best, rel=1e-13, abs=1e-10)
        else:
            assert filled.min() >= 0 or (filled == row).all()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([{}, "spans", {"_PLAN_CELLS": 100}]))
def test_ties_are_settled_whatever_the_other_rows(seed, limits):
    """Each node tends to make its family's sum odd, so whole settings tie, and not just states."""
    problem = random_problem(seed, 10, 60, (2,))
    graph, rng, codes = problem.graph, problem.rng, problem.matrix.T.astype(np.int8)
    sums = {node: np.indices([2] * (1 + len(graph.parents(node)))).sum(0) for node in graph.nodes}
    tables = {n: 0.5 + (s % 2 - 0.5) * 0.4 * (s.ndim > 1) for n, s in sums.items()}
    model = bn.Model(graph, problem.sizes, tables)
    codes[rng.random(codes.shape) < rng.choice([0.1, 0.6, 1], (10, 1))] = -1
    with limited(limits, codes):
        found = imputed(model, codes)
    assert (imputed(model, codes[:, ::-2]) == found[::-2]).all()
    for row, filled in zip(codes.T[:9].tolist(), found.tolist(), strict=False):
        evidence = {node: code for node, code in zip(model.states, row, strict=True) if code >= 0}
        assert list(model.most_probable(evidence).values()) == filled


@given(cases(), LIMITS, st.sampled_from([1, 40, 2**17]))
def test_terms_by_node_follow_the_chain_rule(case, limits, copies):
    (model, codes), joint = case, log_joint(case[0])
    data, nodes, ranked = bn.Dataset(codes.T, model.states), list(model.states), []
    while waiting := [node for node in nodes if node not in ranked]:
        ranked.append(next(n for n in waiting if set(model.graph.parents(n)) <= set(ranked)))
    with limited(limits, codes), mock.patch.object(by_node, "_BLOCK_ROWS", copies):
        found = model.log_prob(data, by_node=True)
    assert found.shape == codes.T.shape and (found[codes.T < 0] == 0).all()
    np.testing.assert_allclose(found.sum(axis=1), model.log_prob(data), 1e-11, 1e-11)
    for row, terms in zip(codes.T[-9:], found[-9:], strict=True):
        seen, before = np.full(len(row), -1), 0.0
        for v in map(nodes.index, ranked):
            seen[v] = row[v]
            after = enumerated(joint, seen)
            assert terms[v] == pytest.approx(after - before, abs=1e-9)
            if (before := after) == -np.inf:
                break


def test_terms_by_node_share_their_steps():
    graph, rng = bn.Graph([(v, v + 1) for v in range(99)]), np.random.default_rng(0)
    model = random_model(graph, dict.fromkeys(range(100), 3), rng)
    rows = bn.Dataset(rng.integers(-1, 3, size=(200, 100)), model.states)
    with mock.patch.object(blocks, "contract", wraps=blocks.contract) as contract:
        found = model.log_prob(rows, by_node=True)
    assert sum(len(call.args[0].steps) for call in contract.mock_calls) <= 100
    np.testing.assert_allclose(found.sum(axis=1), model.log_prob(rows), rtol=1e-12)


@given(cases())
def test_a_lone_row_has_the_steps_of_a_block_of_its_copies(case):
    layout, codes = flat(case[0]).layout, case[1]

    def steps(copies):
        rows = Evidence(list(range(len(codes))), codes[:, [0] * copies], ())
        tables, fixed = every_table(layout, rows), order.fixed_order(layout)
        found = plan.plan_contraction(layout, rows, tables, (), fixed).steps
        return [(step.axes, step.shape, [o.source for o in step.operands]) for step in found]

    assert steps(1) == steps(2)


def test_the_joint_best_is_not_each_node_s_best():
    tables = {"a": [0.4, 0.6], "b": [[1, 0], [0.5, 0.5]]}
    model = bn.Model("[a][b|a]", {"a": ["x", "y"], "b": ["u", "v"]}, tables)
    assert model.predict({"b": [None]}, "a").tolist() == ["y"]
    assert model.most_probable() == {"a": "x", "b": "u"}
    assert model.impute({"a": [None, "y"], "b": [None, None]}).codes.tolist() == [[0, 0], [1, 0]]


def test_a_tie_within_rounding_goes_to_the_earlier_state():
    for chances in [0.1, 0.3, 0.6], [0.3, 0.1, 0.6]:
        table = [[0.03 / p, 1 - 0.03 / p] for p in chances]
        model = bn.Model("[a][b|a]", {"a": 3, "b": 2}, {"a": chances, "b": table})
        assert model.most_probable({"b": 0})["a"] == 0


def test_evidence_that_is_too_unlikely_for_a_float():
    children = range(400)
    tables = {"c": [0.5, 0.5]} | {child: [[0.999, 0.001]] * 2 for child in children}
    tables[0] = [[0.999, 0.001], [0.997, 0.003]]
    model = bn.Model([("c", child) for child in children], dict.fromkeys(tables, 2), tables)
    evidence = dict.fromkeys(children, 1)
    assert model.probability(evidence, log=True) == pytest.approx(400 * np.log(0.001) + np.log(2))
    assert model.probability(evidence) == 0
    assert model.marginals(evidence)["c"].values == pytest.approx([0.25, 0.75])
    assert model.most_probable(evidence)["c"] == 1
    rows = model.sample(10_000, seed=0, evidence=evidence).codes
    assert rows[:, 1:].all()
    assert_drawn_from([0.25, 0.75], np.bincount(rows[:, 0]))


def test_the_kinds_of_evidence():
    assert GARDEN.probability({}) == 1 == GARDEN.probability({"X": {"a", "b"}})
    soft = GARDEN.query("X", {"Y": {"n": 2, "y": 1}})
    assert soft.values == pytest.approx([0.45 / 1.65, 1.2 / 1.65])
    assert GARDEN.query("X", {"Y": bn.Table([1, 2], {"Y": ["y", "n"]})}) == soft
    hard = GARDEN.query("X", {"Y": "y"})
    for same in {"y"}, frozenset("y"), {"y": 1}, {"y": 0.5, "n": 0}, {"y": 0}.keys():
        assert GARDEN.query("X", {"Y": same}) == hard
    pair = frozenset([1, 2])
    assert bn.Model("[s]", {"s": [1, 2, pair]}, {"s": [0, 0, 1]}).probability({"s": pair}) == 1


def test_a_number_finds_its_interval():
    model = bn.Model("[age]", {"age": ["(0, 5]", "(5, 9]"]}, {"age": [0.25, 0.75]})
    assert model.probability({"age": 3.5}) == model.probability({"age": {1, 2}}) == 0.25
    assert model.do({"age": 7}).most_probable() == {"age": "(5, 9]"}
    with pytest.raises(bn.DataError, match=r"1 and 2 both stand for the state '\(0, 5\]'"):
        model.probability({"age": {1: 0.5, 2: 0.1}})


@pytest.mark.parametrize("ask", [*QUESTIONS, bn.Model.probability])
def test_bad_evidence(ask):
    for error, text, value in [
        (bn.DataError, "'z' is not among the states of 'Y'", {"y", "z"}),
        (bn.DataError, "'z' is not among the states of 'Y'", {"z": 1}),
        (bn.DataError, "None is not among the states of 'Y'", {"y", None}),
        (bn.DataError, "allows none of its states", set()),
        (bn.DataError, "allows none of its states", {"y": 0}),
        (bn.DataError, "likelihood of 'y' for 'Y' must be a finite number", {"y": -1}),
        (bn.DataError, "must be a finite number", {"y": np.nan}),
        (bn.DataError, "must be a finite number", {"y": np.inf}),
        (bn.DataError, "must be a finite number", {"y": "1"}),
        (bn.DataError, "must have one axis", GARDEN["Y"]),
        (TypeError, "a set of labels, or a dict", [0.2, 0.8]),
        (TypeError, "a set of labels, or a dict", np.array([0.2, 0.8])),
    ]:
        with pytest.raises(error, match=text):
            ask(GARDEN, {"Y": value})


def test_a_sampler_is_not_kept_for_other_evidence():
    def shares(evidence):
        return TWINS.sample(500, seed=0, evidence=evidence).codes[:, 0].mean()

    cases = [{"b": 0}, {"b": 1}, {"b": {0: 1e-30, 1: 1}}, {"b": {0: 1, 1: 1e-30}}]
    assert list(map(shares, cases)) == [0, 1, 1, 0]
    assert 0.4 < shares(None) < 0.6
    assert pickle.loads(pickle.dumps(TWINS)) == TWINS


def test_the_columns_that_impute_reads():
    assert TWINS.impute({"b": [0, 1]}).codes.tolist() == [[0, 0, 0, 1], [1, 1, 1, 1]]
    with pytest.raises(bn.DataError, match="no column 'far', but has 'Far'"):
        TWINS.impute({"a": [0], "b": [0], "c": [0], "Far": [0]})
    rows = {"id": [7], "a": [0], "b": [1], "c": [9]}
    found = TWINS.impute(rows, hidden=["a", "far"], unknown="missing")
    assert found.codes.tolist() == [[1, 1, 1, 1]] and found.states == TWINS.states
    with pytest.raises(bn.DataError, match=r"'c'.*9"):
        TWINS.impute(rows, hidden=["a", "far"])
    none = bn.Dataset(np.zeros((0, 4), int), TWINS.states)
    assert TWINS.impute(none).codes.shape == TWINS.log_prob(none, by_node=True).shape == (0, 4)


def test_an_impossible_row_is_named_or_kept():
    rows = [{"b": [0, 1], "c": [0, None]}, {"b": [1, 0], "c": [1, 1]}]
    with pytest.raises(bn.DataError, match=r"row 3 \(counting from 0\) is impossible.*'keep'"):
        TWINS.impute(rows)
    kept = TWINS.impute(rows, impossible="keep")
    assert kept.codes[2:].tolist() == [[1, 1, 1, 1], [-1, 0, 1, -1]]
    assert bn.count(TWINS, kept, missing="drop").n_rows == 3
    assert TWINS.impute({"a": [0], "b": [1], "c": [0]}).codes.tolist() == [[0, 1, 0, 1]]


def test_imputed_rows_come_in_parts():
    with mock.patch.object(blocks, "_BLOCK_ROWS", 3):
        parts = list(imputed_parts(flat(TWINS), {"b": [1] * 9}))
    assert [part.tolist() for part in parts] == [[[1] * 3] * 4] * 3


def test_a_markov_network_has_no_terms_by_node():
    with pytest.raises(TypeError, match="by_node= needs a table for each node"):
        bn.MarkovNetwork([GARDEN["Y"]]).log_prob({"X": ["a"], "Y": ["n"]}, by_node=True)


def test_too_wide_a_network_is_refused_before_any_table_is_made(grid):  # noqa: F811
    far = {(15, 15): 1}
    calls = [*QUESTIONS[1:], bn.Model.probability, lambda m, _: m.impute({(15, 15): [0, 1]})]
    with (
        mock.patch.object(contraction, "row_factors", side_effect=AssertionError),
        mock.patch.object(contraction, "run_steps", side_effect=AssertionError),
    ):
        for ask in calls:
            with pytest.raises(bn.DataError, match=r"needs a table of .* limit is 2\^28"):
                ask(grid, far)


def test_only_what_the_evidence_leaves_open_counts_towards_the_limit(grid):  # noqa: F811
    rows = grid.sample(5, seed=0, evidence={(2, 2): 1})
    assert (rows.codes[:, list(grid.states).index((2, 2))] == 1).all()
    walls = {(i, j): 0 for i, j in grid.states if i % 4 == 3}
    found, best = grid.marginals(walls), grid.most_probable(walls)
    assert found[9, 9].values == pytest.approx(grid.query((9, 9), walls).values)
    rows = {node: [walls.get(node), 1] for node in grid.states}
    assert grid.impute(rows).codes[0].tolist() == list(best.values())


def test_scattered_gaps_in_a_network_that_is_far_too_wide():
    rng = np.random.default_rng(0)
    graph = bn.Graph.from_parents({v: set(rng.integers(v, size=3)) for v in range(1, 700)})
    model = random_model(graph, dict.fromkeys(graph.nodes, 2), rng)
    assert sorted(order.fixed_order(flat(model).layout)) == list(range(700))
    codes = np.where(rng.random((700, 3)) < 0.02, -1, model.sample(3, seed=0).codes.T)
    for row, filled in zip(codes.T.tolist(), imputed(model, codes).tolist(), strict=True):
        evidence = {node: code for node, code in zip(model.states, row, strict=True) if code >= 0}
        assert list(model.most_probable(evidence).values()) == filled


def test_many_states():
    graph = bn.Graph.from_string("[a][b|a][c|b]")
    model = random_model(graph, {"a": 300, "b": 2, "c": 200}, np.random.default_rng(0))
    joint, codes = log_joint(model), np.array([[-1, 299, -1], [-1, -1, 1], [199, -1, -1]])
    expected = [joint[..., 199].max(), joint[299].max(), joint[:, 1].max()]
    assert joint[*imputed(model, codes).T] == pytest.approx(expected)
    assert (model.sample(9, seed=0, evidence={"a": 299}).codes[:, 0] == 299).all()


@pytest.mark.parametrize("name", ["alarm", "hepar2"])
def test_answers_match_pyagrum(name, public_data):
    gum = pytest.importorskip("pyagrum")
    from bncount.interop import to_pyagrum

    model = bn.load(public_data / "networks" / f"{name}.bif.gz")
    row = zip(model.states.items(), model.sample(1, seed=0).codes[0], strict=True)
    evidence = {node: states[code] for (node, states), code in list(row)[::5]}
    network = to_pyagrum(model)
    engine = gum.LazyPropagation(network)
    engine.setEvidence(evidence)
    for node, table in model.marginals(evidence).items():
        np.testing.assert_allclose(table.values, engine.posterior(node).toarray(), 1e-9, 1e-14)
    assert model.probability(evidence) == pytest.approx(engine.evidenceProbability(), 1e-9)
