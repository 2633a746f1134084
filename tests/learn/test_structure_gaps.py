"""The searches with missing="available"."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structure_helpers import (
    LEARNERS,
    SCORES,
    equivalence_class,
    in_chunks,
    one_batch_a_chunk,
    related,
    setting,
    short_rounds,
    tables,
    textbook,
)

import bncount as bn
from bncount.engine import pair_tiles
from bncount.engine.code_matrix import CodeMatrix
from bncount.learn import chow_liu, hill_climb, score_families, tan
from bncount.learn.structure.available import AvailableRows, available_score
from bncount.learn.structure.neighbours import toggled
from bncount.models.scores import Scorer
from bncount.passes import distinct_rows


def with_gaps(data, rates=(0, 0.1, 0.4), seed=0):
    """The first two rows stay complete."""
    rng, length = np.random.default_rng(seed), len(next(iter(data.values())))
    masks = ((rng.random(length) < rng.choice(rates)) & (np.arange(length) > 1) for _ in data)
    return {
        name: np.ma.array(data[name], mask=mask) for name, mask in zip(data, masks, strict=True)
    }


def likelihood(child, parents, data, weights, rows_of=()):
    """The log-likelihood, the parameters and the weight of the rows that are complete."""
    own = weights * ~np.any([data[v].mask for v in (child, *parents, *rows_of)], axis=0)
    states = [len(set(data[v].compressed())) for v in (*parents, child)]
    fit = textbook(child, parents, {v: data[v].data for v in data}, "loglik", own)
    return fit, math.prod(states[:-1]) * (states[-1] - 1), own.sum()


@settings(max_examples=30)
@given(tables(least=3), st.sampled_from(["loglik", "bic"]), st.booleans())
def test_family_scores_are_averages_over_their_own_rows(table, score, streamed):
    data, weights = with_gaps(table[0]), table[1]
    asked = [("v0", []), ("v1", ["v0"]), ("v0", ["v2", "v1"])]
    chunks, options = in_chunks(data, weights) if streamed else (data, {"weights": weights})
    with one_batch_a_chunk() if streamed else setting():
        found = score_families(asked, chunks, score=score, missing="available", **options)
    weights = np.ones(len(data["v0"])) if weights is None else weights
    total = weights.sum()
    for (child, parents), value in zip(asked, found, strict=True):
        fit, parameters, rows = likelihood(child, parents, data, weights)
        expected = fit * total / rows
        if score == "bic":
            lost = 1 / rows - 1 / total
            expected -= math.log(total) / 2 * parameters * total / rows
            expected -= total / 5 * math.sqrt(len(parents) ** 3 * lost * math.log(total))
            alone = likelihood(child, [], data, weights)
            picked = likelihood(child, [], data, weights, parents)
            expected -= total * max(picked[0] / rows - alone[0] / alone[2], 0)
        assert value == pytest.approx(expected, abs=1e-7)


@settings(max_examples=40)
@given(tables(least=4), st.sampled_from(SCORES))
def test_a_climb_sees_the_same_scores(table, score):
    data, weights = with_gaps(table[0]), table[1]
    codes = [(np.unique(c.data, return_inverse=True)[1] + 1) * ~c.mask for c in data.values()]
    codes = np.array(codes, np.uint16)
    rows = CodeMatrix(codes, tuple((codes.max(axis=1) + 1).tolist()), weights)
    rows = rows if weights is None else rows.take(weights.nonzero()[0])
    scorer = Scorer(score, len(rows) if weights is None else weights.sum())
    for family in (0,), (2, 1), (0, 3, 2):
        expected = [available_score(scorer, rows, toggled(family, v)) for v in range(len(data))]
        found = AvailableRows(rows, scorer)([family], ())[0]
        np.testing.assert_allclose(found, expected, 1e-9, 1e-7)


@settings(max_examples=30)
@given(tables(least=3), st.sampled_from(["product", "bundles", "stream"]), st.booleans())
def test_no_tree_is_better(table, way, has_class):
    data, weights = with_gaps(table[0]), table[1]
    given = ["v1"] * has_class
    rest = [name for name in data if name not in given]
    chunks, options = in_chunks(data, weights) if way == "stream" else (data, {"weights": weights})
    options |= {"columns": list(data), "missing": "available"}
    by_product = pair_tiles, "_suits_product", lambda *_: way == "product"
    with one_batch_a_chunk() if way == "stream" else setting(by_product):
        graph = tan(chunks, "v1", **options) if has_class else chow_liu(chunks, **options)
    weights = np.ones(len(data["v0"])) if weights is None else weights

    def gain(a, b):
        more, many, rows = likelihood(b, [*given, a], data, weights)
        less, few, _ = likelihood(b, given, data, weights, [a])
        scale = weights.sum() / rows
        return scale * (more - less) - (scale - 1) * (many - few) * math.log(weights.sum()) / 2

    best, parts = 0, {name: {name} for name in rest}
    for a, b in sorted(combinations(rest, 2), key=lambda pair: -gain(*pair)):
        if b not in parts[a]:
            best += gain(a, b)
            parts |= dict.fromkeys(parts[a] | parts[b], parts[a] | parts[b])
    assert sum(gain(*arc) for arc in graph.edges if arc[0] in rest) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("learn", LEARNERS)
def test_without_gaps_nothing_changes(learn):
    data = related(2)
    assert learn(data, missing="available") == learn(data)


def test_rows_that_are_read_again_give_the_same_graph():
    data = with_gaps(related(6))
    expected = hill_climb(data, missing="available")
    with short_rounds(1500), setting((distinct_rows, "MOST_BYTES", 100)):
        assert hill_climb(data, missing="available") == expected


@pytest.mark.parametrize("cells", [0, 2, 5, 30, 300])
def test_a_column_of_noise_gains_nothing_by_its_gaps(cells):
    data = related(1, length=3000)
    noise = np.ma.array(np.arange(3000) % 2, mask=np.arange(3000) >= cells)
    options = {"missing": "available", "states": {"noise": 2}}
    assert hill_climb(data | {"noise": noise}, **options).edges == hill_climb(data).edges
    assert set(chow_liu(data | {"noise": noise}, **options).edges) >= set(chow_liu(data).edges)


def test_independent_columns_with_gaps_stay_apart():
    rng = np.random.default_rng(0)
    data = with_gaps({v: rng.random(10_000) < 0.2 for v in range(30)}, [0.2])
    assert not hill_climb(data, missing="available").edges


def test_gaps_that_depend_on_another_column_make_no_arc():
    port, age = np.random.default_rng(0).integers(3, size=(2, 3000))
    age = np.ma.array(age, mask=(port == 0) & (np.arange(3000) % 10 > 0))
    assert not hill_climb({"port": port, "age": age}, missing="available").edges


def test_a_column_with_gaps_does_not_take_its_child_as_a_parent():
    chance = np.random.default_rng(0).random((4, 10_000))
    rain, hose = chance[0] < 0.3, chance[1] < 0.2
    wet = chance[2] < np.where(rain | hose, 0.9, 0.05)
    data = {"rain": rain, "hose": hose, "slips": chance[3] < np.where(wet, 0.7, 0.1)}
    data["wet"] = np.ma.array(wet, mask=np.arange(10_000) % 3 == 0)
    expected = bn.Graph.from_string("[wet|rain:hose][slips|wet]")
    assert hill_climb(data, missing="available") == expected


def test_a_constant_column_with_gaps_is_no_parent():
    b = np.arange(200) % 2
    assert not hill_climb({"a": np.ma.array(b, mask=b), "b": b}, missing="available").edges


def test_columns_that_share_no_row():
    a = np.ma.array([0, 1] * 20, mask=np.arange(40) < 20)
    data = {"a": a, "b": np.ma.array(a.data, mask=~a.mask)}
    for search in hill_climb, chow_liu:
        assert not search(data, missing="available").edges
    with pytest.raises(bn.DataError, match=r"no row is complete in 'b' and.*\['a'\]"):
        hill_climb(data, missing="available", required=[("a", "b")])


def test_an_id_column_with_gaps_gets_no_arcs():
    data = with_gaps(related(1) | {"id": np.arange(400)}, [0.1])
    for search in hill_climb, chow_liu:
        with pytest.warns(bn.DataWarning, match="'id' has 3"):
            assert not [arc for arc in search(data, missing="available").edges if "id" in arc]


def test_a_graph_is_found_though_hardly_a_row_is_complete(public_data):
    truth = bn.load(public_data / "networks" / "child.bif.gz")
    rows = truth.sample(20_000, seed=0)
    data = with_gaps(dict(zip(rows.states, rows.codes.T, strict=True)), [0.25])
    found = hill_climb(data, missing="available")
    assert len(equivalence_class(found)[0] ^ equivalence_class(truth.graph)[0]) <= 3


@pytest.mark.parametrize("name", ["soybean", "vote"])
def test_no_row_of_the_public_tables_is_dropped(public_data, name):
    rows = bn.scan_csv(public_data / "tables" / f"{name}.csv.gz", na_values=["?"])
    graph = hill_climb(rows, missing="available")
    assert len(graph.edges) >= len(graph.nodes) - 5
    assert len(chow_liu(rows, missing="available").edges) == len(graph.nodes) - 1
    assert bn.count(graph, rows, missing="available").n_rows == {"soybean": 683, "vote": 435}[name]
