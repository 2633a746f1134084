"""Counts add, subtract, scale and compare by label."""

import numpy as np
import pandas as pd
import pytest
from helpers import XY, random_problem, xy
from pytest import approx

import bncount as bn


def counts_of(text, **options):
    return bn.count(XY, xy(text), **options)


def test_sums_and_differences():
    first, second = counts_of("b0 b1"), counts_of("c2 a0")
    total = sum([first, second])
    assert total == counts_of("b0 b1 c2 a0") == second + first
    assert total.states == {"X": ("a", "b", "c"), "Y": (0, 1, 2)}
    assert total["Y"].values.dtype == np.int64
    assert total - second == first
    assert (total - second).n_rows == 2
    assert total != first
    assert first != counts_of("b0 b0")
    assert first != bn.count("[X][Y]", xy("b0 b1"))


def test_the_order_of_nodes_and_parents_does_not_matter():
    data = {"a": [0, 1, 1], "b": [0, 1, 2], "c": [1, 0, 0]}
    first, second = bn.count("[a][b][c|a:b]", data), bn.count("[c|b:a][b][a]", data)
    assert first == second
    assert (first + second)["c"].values.tolist() == (2 * first["c"].values).tolist()


def test_a_chosen_order_of_states_survives():
    levels = ("low", "mid", "high")
    declared = bn.count("[X]", {"X": ["low"]}, states={"X": levels})
    found = bn.count("[X]", {"X": ["high", "low"]})
    assert (declared + found).states["X"] == (found + declared).states["X"] == levels
    assert (declared + bn.count("[X]", {"X": ["extra"]})).states["X"] == (*levels, "extra")


def test_numbers_in_one_part_meet_text_in_another():
    total = bn.count("[X]", {"X": [2, 4]}) + bn.count("[X]", {"X": ["2", "5more"]})
    assert total["X"] == bn.Table([2, 1, 1], {"X": ["2", "4", "5more"]})


def test_scaling():
    counts = counts_of("a0 a0 b1")
    assert (counts * 0.5)["X"].values.tolist() == [1, 0.5]
    assert (np.float64(0.5) * counts).n_rows == 1.5
    assert 2 * counts == counts + counts
    assert (counts * 2)["X"].values.dtype == np.int64
    for factor in -1, np.nan, np.inf:
        with pytest.raises(ValueError, match="factor"):
            counts * factor
    with pytest.raises(OverflowError):
        counts * 2**62
    with pytest.raises(OverflowError):
        counts * 2**61 + counts * 2**61


@pytest.mark.parametrize("taken", ["a0 a0", "a1", "z0"])
def test_subtracting_what_was_never_added(taken):
    with pytest.raises(bn.DataError, match=r"never added: the count of \{'X'"):
        counts_of("a0 b1") - counts_of(taken)


def test_counts_of_different_graphs_do_not_add():
    with pytest.raises(bn.DataError, match=r"only one has \[\('X', 'Y'\)\]"):
        counts_of("a0") + bn.count("[X][Y]", xy("a0"))


def test_rounding_residue_never_becomes_a_probability():
    problem = random_problem(0, nodes=2, rows=400_000, sizes=(40,))
    frame = pd.DataFrame(problem.matrix, columns=["X", "Y"]).assign(w=problem.rng.random(400_000))
    gone = frame[frame["X"] == 0].sample(frac=1, random_state=0)
    whole, part = bn.count(XY, frame, weights="w"), bn.count(XY, gone, weights="w")
    assert (whole["Y"].values[0] != part["Y"].values[0]).any()  # there is residue to remove
    left = whole - part
    assert left.states["X"] == tuple(range(1, 40))
    assert left == bn.count(XY, frame[frame["X"] != 0], weights="w")


def test_residue_is_remembered_across_subtractions():
    large, small = counts_of("a0", weights=[1e6 + 0.1]), counts_of("a0", weights=[1e-3])
    rest = counts_of("b1", weights=[0.3])
    left = large + small + rest - large - small
    assert left["Y"].values.tolist() == [[0.3]]


def test_small_remainders_are_kept():
    large = counts_of("a0", weights=[1e14])
    assert (large + counts_of("a0") - large)["X"].values.tolist() == [1]
    tiny = counts_of("b1", weights=[1e-30])
    assert (large + tiny - large)["X"].values.tolist() == [1e-30]


@pytest.mark.parametrize("prior", [0, 1, bn.BDeu(4)])
def test_update_applies_the_prior_once(prior):
    model = bn.fit(XY, xy("b0 b1"), prior=prior)
    updated = model.update(xy("a2")).update(xy("")).update(counts_of("b1"))
    expected = bn.fit(XY, xy("b0 b1 a2 b1"), prior=prior)
    assert updated.states == expected.states
    assert updated == expected
    assert model["X"].values == approx([1])


def test_update_keeps_declared_states_closed():
    model = bn.fit(XY, xy("a0"), states={"X": ["b", "a"]}).update(xy("b1"))
    assert model.states == {"X": ("b", "a"), "Y": (0, 1)}
    with pytest.raises(bn.DataError, match="label 'z'"):
        model.update(xy("z0"))
    assert model.update(xy("z0"), unknown="missing", missing="drop") == model


def test_update_builds_on_the_earlier_states():
    model = bn.fit(XY, {"X": pd.Categorical([1.5], [2.5, 1.5]), "Y": [0]})
    model = model.update({"X": [1.5, 1], "Y": [None, None]}, missing="available")
    assert model.counts["X"].states["X"] == (2.5, 1.5, 1)
    assert model.counts["X"].values.tolist() == [0, 2, 1]


def test_bic_is_refused_where_it_would_reward_parameters():
    with pytest.raises(bn.DataError, match=r"weights sum to 0\.5"):
        counts_of("a0 b1", weights=[0.25, 0.25]).score("bic")
