"""Models that are made from other models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference.test_inference import GARDEN, cases, log_joint

import bncount as bn
from bncount.core.layout import spread

ROWS = {"age": ["(0, 5]", "(5, 9]", "(5, 9]", "(0, 5]"], "ill": ["no", "no", "yes", "no"]}


@given(cases(), st.integers(0, 2**32))
def test_an_intervention_replaces_its_nodes_factors(case, seed):
    model, rng = case[0], np.random.default_rng(seed)
    nodes, settings, joint = list(model.states), {}, 1.0
    for v, (node, code) in enumerate(zip(nodes, case[1][:, 0].tolist(), strict=True)):
        table, axes = model[node].values, list(map(nodes.index, model[node].names))
        if code >= 0 and rng.integers(2):
            table, axes, settings[node] = np.arange(table.shape[-1]) == code, [v], code
        elif code >= 0:
            table, axes = rng.dirichlet(np.ones(table.shape[-1])), [v]
            settings[node] = dict(enumerate(table))
        joint = joint * spread(table, axes, len(nodes))
    done = model.do(settings)
    assert list(done.states.items()) == list(model.states.items())
    assert set(done.graph.edges) == {edge for edge in model.graph.edges if edge[1] not in settings}
    np.testing.assert_allclose(np.exp(log_joint(done)), joint, 1e-11, 1e-300)


def test_doing_is_not_seeing():
    assert GARDEN.do({"Y": "y"}).query("X") == GARDEN["X"] != GARDEN.query("X", {"Y": "y"})
    assert GARDEN.do({"Y": GARDEN.query("Y")})["Y"] == GARDEN.query("Y")
    assert bn.fit("[age][ill|age]", ROWS).do({"ill": "no"}).counts is None


def test_bad_settings():
    for error, text, settings in [
        (KeyError, "'Z' is not among the nodes", {"Z": "y"}),
        (bn.DataError, "'z' is not among the states of 'Y'", {"Y": "z"}),
        (bn.DataError, "None is not among the states of 'Y'", {"Y": None}),
        (bn.DataError, "probabilities for 'Y' sum to 3, not 1", {"Y": {"n": 1, "y": 2}}),
        (bn.DataError, "probability of 'n' for 'Y' must be", {"Y": {"n": -1, "y": 2}}),
        (TypeError, "a dict from label to probability", {"Y": {"n", "y"}}),
        (TypeError, "must map nodes to labels", ["Y"]),
    ]:
        with pytest.raises(error, match=text):
            GARDEN.do(settings)


@given(cases())
def test_renaming_moves_no_cell_and_can_be_undone(case):
    model = case[0]
    renamed = model.rename(lambda node: ("new", node), lambda label: f"s{9 - label}")
    assert list(renamed.states) == [("new", node) for node in model.states]
    np.testing.assert_array_equal(log_joint(renamed), log_joint(model))
    assert renamed.rename(lambda node: node[1], lambda label: 9 - int(label[1:])) == model


@pytest.mark.parametrize("form", ["number", "array", "table"])
def test_counts_and_prior_follow(form, tmp_path):
    def fit(age, labels, rows):
        cells = np.array([[1, 2], [3, 4]])
        table = bn.Table(cells.T[:, ::-1], {"ill": ["no", "yes"], age: labels[::-1]})
        prior = {"number": 1, "array": {age: [1, 5]}, "table": {"ill": table}}[form]
        data = {age: [labels[i] for i in rows], "ill": (ROWS["ill"] * 2)[: len(rows)]}
        return bn.fit([(age, "ill")], data, prior=prior)

    old = fit("age", ["(0, 5]", "(5, 9]"], [0, 1, 1, 0])
    new = old.rename({"age": "Age"}, {"age": {"(0, 5]": "infant", "(5, 9]": "child"}})
    assert new.states["Age"] == ("infant", "child") and old.states["age"][0] == "(0, 5]"
    assert bn.estimate(new.counts, prior=new.prior) == new
    bn.save(new, tmp_path / "new.npz")
    for model in new, bn.load(tmp_path / "new.npz"):
        with pytest.raises(bn.DataError, match=r"has the label '\(5, 9]', which is not among"):
            model.update({"Age": ["(5, 9]"], "ill": ["no"]})
        updated = model.update({"Age": ["child"], "ill": ["no"]})
        assert updated["ill"].sel({"Age": "infant"}) == new["ill"].sel({"Age": "infant"})
        expected = fit("age", ["(0, 5]", "(5, 9]"], [0, 1, 1, 0, 1])
        assert updated == expected.rename({"age": "Age"}, {"age": ["infant", "child"]})


def test_labels_that_genie_cannot_hold_can_be_renamed(tmp_path):
    model = bn.fit("[age][ill|age]", ROWS).rename(states={"age": ["0 to 5", "over 5"]})
    path = tmp_path / "model.xdsl"
    with pytest.raises(bn.DataError, match=r"model\.rename\("):
        bn.save(model, path)
    bn.save(renamed := model.rename(states={"age": ["infant", "child"]}), path)
    assert bn.load(path) == renamed


def test_names_and_labels_may_swap():
    swapped = GARDEN.rename({"X": "Y", "Y": "X"}, {"X": {"a": "b", "b": "a"}})
    assert swapped.graph.edges == (("Y", "X"),)
    assert float(swapped["Y"].sel({"Y": "b"})) == 0.25


def test_a_markov_network_is_renamed():
    network = bn.fit_markov([("age", "ill")], ROWS)
    renamed = network.rename(str.upper, {"ill": str.title})
    assert renamed.cliques == (("AGE", "ILL"),) and renamed.converged
    assert renamed.probability({"ILL": "Yes"}) == network.probability({"ill": "yes"}) == 0.25


def test_bad_names():
    for error, text, nodes, states in [
        (KeyError, "'Z' is not among the nodes", {"Z": "W"}, None),
        (KeyError, "'W' is not among the nodes", {"X": "W"}, {"W": ["c", "d"]}),
        (bn.DataError, r"\['X', 'Y'\] would all be named 'Y'", {"X": "Y"}, None),
        (bn.DataError, "hold 'b' more than once", None, {"X": {"a": "b"}}),
        (bn.DataError, "'z' is not among the states of 'X'", None, {"X": {"z": "c"}}),
        (bn.DataError, "has the 2 states .* got 1 label", None, {"X": ["c"]}),
        (bn.DataError, "hold a missing value", None, {"X": {"a": None}}),
        (TypeError, "must be a list of labels", None, {"X": "cd"}),
        (TypeError, "must be hashable", {"X": ["W"]}, None),
        (TypeError, "must map old names to new ones", ["W", "Z"], None),
    ]:
        with pytest.raises(error, match=text):
            GARDEN.rename(nodes, states)
