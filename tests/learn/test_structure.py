"""Family scores, trees and hill climbing, against the textbook and against brute force."""

import math
from functools import cache
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structure_helpers import (
    LEARNERS,
    SCORES,
    equivalence_class,
    in_chunks,
    neighbours,
    one_batch_a_chunk,
    related,
    setting,
    tables,
    textbook,
    total,
)

import bncount as bn
from bncount.engine import bundles, pair_tiles
from bncount.engine import code_matrix as rows
from bncount.learn import chow_liu, hill_climb, score_families, tan
from bncount.learn.structure import set_counts, set_terms
from bncount.learn.structure.neighbours import HeldRows, toggled
from bncount.models.scores import Scorer
from bncount.passes import distinct_rows

NO_INDICATORS = set_counts, "suits_indicators", lambda *_: False


@settings(max_examples=40)
@given(tables(), st.sampled_from(SCORES), st.booleans(), st.randoms(use_true_random=False))
def test_family_scores_follow_the_textbook(table, score, streamed, random):
    data, weights = table
    members = [random.sample(list(data), random.randint(1, len(data))) for _ in range(6)]
    asked = [(child, parents) for child, *parents in members]
    if streamed:
        chunks, options = in_chunks(data, weights)
        with one_batch_a_chunk():
            found = score_families(iter(asked), chunks, score=score, **options)
    else:
        found = score_families(asked, data, score=score, weights=weights)
    expected = [textbook(*family, data, score, weights) for family in asked]
    np.testing.assert_allclose(found, expected, 1e-11, 1e-9, strict=True)


@pytest.mark.parametrize("score", SCORES)
def test_family_scores_add_up_to_the_score_of_counts(score):
    data, graph = related(0), bn.Graph.from_string("[v0][v1|v0][v2|v1:v0]")
    states = {"v0": 9, "v1": 5, "v2": 6}
    asked = [(node, graph.parents(node)) for node in graph.nodes]
    expected = bn.count(graph, data, states=states).score(score)
    assert score_families(asked, data, score=score, states=states).sum() == pytest.approx(expected)


@pytest.mark.parametrize("count", [40, 70, 1100])
def test_huge_families(count):
    data = {v: [0, 0, 1] for v in range(count)} | {"Y": [0, 1, 1]}

    def scored(score):
        return score_families([("Y", range(count))], data, score=score)[0]

    assert scored("loglik") == pytest.approx(-1.386294)
    # As the pseudo-count a goes to 0, the rows have the chances 1/2, a and 1/2.
    assert scored(bn.BDeu(1)) == pytest.approx(-(count + 3) * math.log(2))
    assert scored("bic") == (
        pytest.approx(-(2**count) * math.log(3) / 2) if count < 1000 else -math.inf
    )


def test_k2_counts_the_states_that_were_not_seen():
    data = {v: [0, 0] for v in range(20)} | {"Y": ["a", "a"]}
    states = dict.fromkeys(range(20), 3) | {"Y": list("abc")}
    found = score_families([("Y", range(20))], data, score="k2", states=states)
    assert found == pytest.approx([-1.791759])


def test_settings_that_differ_only_past_64_bits_stay_apart():
    data = {v: np.array([0, 0, 1]) for v in range(130)} | {0: np.arange(3) % 2, "Y": np.arange(3)}
    assert score_families([("Y", range(130))], data, score="loglik").tolist() == [0]
    constant = {v: [0, 0] for v in range(80)} | {"Y": [0, 1]}
    assert score_families([("Y", range(80))], constant, score="aic") == pytest.approx([-2.386294])


@settings(max_examples=50)
@given(
    tables(least=3),
    st.sampled_from(["loglik", "aic", "bic", bn.BDeu(4)]),
    st.sampled_from(["product", "bundles", "stream"]),
    st.booleans(),
)
def test_no_tree_is_better(table, score, way, has_class):
    data, weights = table
    score, given = (score, ["v1"]) if has_class else ("loglik", [])
    rest = [name for name in data if name not in given]
    chunks, options = in_chunks(data, weights) if way == "stream" else (data, {"weights": weights})
    options["columns"] = list(data)  # some have a label for each row
    with (
        one_batch_a_chunk()
        if way == "stream"
        else setting((pair_tiles, "_suits_product", lambda *_: way == "product"))
    ):
        graph = (
            tan(chunks, "v1", score=score, **options)
            if has_class
            else chow_liu(chunks, root="v2", **options)
        )

    def gain(a, b):
        return textbook(b, [*given, a], data, score, weights) - textbook(
            b, given, data, score, weights
        )

    best, parts = 0, {name: {name} for name in rest}
    for value, a, b in sorted(
        ((gain(*pair), *pair) for pair in combinations(rest, 2)), reverse=True
    ):
        if value > 0 and b not in parts[a]:  # Kruskal's algorithm
            best += value
            parts |= dict.fromkeys(parts[a] | parts[b], parts[a] | parts[b])
    arcs = [arc for arc in graph.edges if arc[0] in rest]
    assert sum(gain(*arc) for arc in arcs) == pytest.approx(best, abs=1e-6)
    assert graph.nodes == tuple(data)
    assert all(graph.parents(name)[: len(given)] == tuple(given) for name in rest)
    assert len({child for _, child in arcs}) == len(arcs)
    if score == "loglik":
        assert {child for _, child in arcs} == set(rest) - {"v0" if has_class else "v2"}


@pytest.mark.parametrize("missing", ["raise", "available"])
def test_pairs_of_many_states_are_tallied_once_for_all_classes(missing):
    data, plain = related(0, 4, 3000, (60,)), rows.CodeMatrix.tally
    with mock.patch.object(rows.CodeMatrix, "tally", autospec=True, side_effect=plain) as tally:
        assert len(tan(data, "v0", missing=missing).edges) == 5
    assert 0 < tally.call_count < 60


def test_both_ways_count_many_rows_and_columns_alike():
    data = related(1, 300, 9000, (2,) * 30 + (3,))
    for name in "v0", "v80", "v290":  # counts that fill both halves of a float32
        data[name] = np.minimum(np.arange(9000), 1)
    found = []
    for product in True, False:
        with setting((pair_tiles, "_suits_product", lambda *_, product=product: product)):
            found.append(chow_liu(data))
    assert found[0] == found[1]


@settings(max_examples=40)
@given(
    tables(),
    st.sampled_from(SCORES),
    st.sampled_from([None, 0, 1, 2]),
    st.sampled_from([0, 4]),
    st.booleans(),
)
def test_no_single_move_improves_the_result(table, score, max_parents, tabu, constrained):
    data, weights = table
    required = [("v1", "v0")] * (constrained and max_parents != 0)
    forbidden = [("v0", name) for name in data] * constrained
    rules = {"max_parents": max_parents, "required": required, "forbidden": forbidden}
    rules["columns"] = list(data)  # some have a label for each row
    sizes = {name: len(set(column)) for name, column in data.items()}
    graph = hill_climb(data, score=score, weights=weights, tabu=tabu, **rules)

    def obeys(graph):
        most = max(len(graph.parents(node)) for node in graph.nodes)
        edges = set(graph.edges)
        made = [v for v in graph.nodes if {(p, v) for p in graph.parents(v)} - set(required)]
        return (
            edges >= set(required)
            and edges.isdisjoint(forbidden)
            and all(math.prod(map(sizes.get, (*graph.parents(v), v))) <= 2**18 for v in made)
            and (max_parents is None or most <= max_parents)
        )

    scored = cache(lambda node, parents: textbook(node, parents, data, score, weights))

    def value(graph):
        return sum(scored(node, frozenset(graph.parents(node))) for node in graph.nodes)

    assert obeys(graph)
    assert all(value(other) <= value(graph) + 1e-6 for other in neighbours(graph) if obeys(other))
    if tabu:
        assert value(graph) >= value(hill_climb(data, score=score, weights=weights, **rules)) - 1e-6


def test_tabu_crosses_a_valley_and_start_is_kept_on_the_far_side():
    a, b = np.random.default_rng(0).integers(2, size=(2, 500))
    data = {"a": a, "b": b, "c": a ^ b}  # no single arc pays
    assert not hill_climb(data).edges
    assert len(hill_climb(data, tabu=3).edges) == 2
    assert hill_climb(data, start="[b|a:c]") == bn.Graph.from_string("[a][c][b|a:c]")
    assert hill_climb(data, start=[("a", "b")]).parents("b") == ("a", "c")
    assert not hill_climb(data, start=bn.Graph()).edges


@pytest.mark.parametrize("seed", range(3))
def test_ties_do_not_depend_on_rounding(seed):
    data = related(seed, 9, 2000)
    data["twin"] = data["v3"]
    order = np.random.default_rng(0).permutation(2000)
    # The same table in other codes and another order, with each row split into unequal weights.
    other = {name: np.tile(-column[order], 2) for name, column in data.items()}
    share = np.random.default_rng(1).random(2000)
    for learn in LEARNERS:
        assert learn(other, weights=np.append(share, 1 - share)) == learn(data)
    assert hill_climb({"b": data["v3"], "a": data["v3"]}).edges == (("b", "a"),)


@pytest.mark.parametrize("unit", [None, 0.5, 3, 2**16], ids=["none", "half", "whole", "past int32"])
def test_the_kernel_and_collapsed_rows_change_nothing(unit):
    data = related(4, 7, 40_000)
    weights = unit and np.arange(40_000) % 5 * unit
    with setting((distinct_rows, "_LEAST_COLLAPSED", math.inf)):
        expected = hill_climb(data, weights=weights)
        for few in 0, math.inf:
            by_bundles = (bundles, "_FEW_UPDATES", few), (bundles, "_MOST_UPDATES", 2**14)
            with setting(NO_INDICATORS, *by_bundles):
                assert hill_climb(data, weights=weights) == expected
    assert hill_climb(data, weights=weights) == expected


@settings(max_examples=40)
@given(tables(least=4), st.sampled_from(SCORES), st.sampled_from([1, 2**23]), st.data())
def test_the_scores_of_neighbours_do_not_depend_on_what_is_kept(table, score, kept, draws):
    data, weights = table
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in data.values()])
    matrix = rows.CodeMatrix(codes.astype(np.uint16), tuple((codes.max(1) + 1).tolist()), weights)
    matrix = matrix if weights is None else matrix.take(weights.nonzero()[0])
    scorer = Scorer(score, len(matrix) if weights is None else weights.sum())
    with setting((set_counts, "_KEPT_CELLS", kept), *[NO_INDICATORS] * draws.draw(st.booleans())):
        held, family = HeldRows(matrix, scorer), (0,)
        for step in draws.draw(st.lists(st.integers(0, 3), min_size=4, max_size=8)):
            family = toggled(family, step) if step else (*sorted(family[1:]), family[0])
            others = [toggled(family, v) for v in range(len(data))]
            expected = [scorer.of_observed(*matrix.observed(other)) for other in others]
            (found,) = held([family], [])
            is_hopeless = found == -math.inf
            assert (np.array(expected)[is_hopeless] < expected[family[-1]]).all()
            np.testing.assert_allclose(np.where(is_hopeless, expected, found), expected, 1e-9, 1e-7)


def test_sets_have_the_same_terms_whichever_were_counted_before():
    rng = np.random.default_rng(0)
    codes = (rng.random((40, 400)) < 0.03).astype(np.uint8)
    matrix, scorer = rows.CodeMatrix(codes, (2,) * 40, None), Scorer("bic", 400)
    with setting((set_counts, "_RUN_CELLS", 1)):  # so that sets of four or more are sparse
        terms, chosen = set_terms.SetTerms(matrix, scorer), set()
    for v in rng.integers(12, size=300).tolist():
        chosen ^= {min(chosen) if len(chosen) > v % 5 else v}
        variables = tuple(sorted(chosen))
        counts = matrix.tally(*matrix.keys((*variables, 39)))
        assert terms.joined(variables)[39] == pytest.approx(counts @ np.log(counts))


def test_many_cores_count_ahead_and_find_the_same_graph():
    data, batches = related(4, 9, 40_000), []
    counts = bundles.Bundles.counts

    def noted(self, keys):
        batches[-1].append(len(keys))
        return counts(self, keys)

    found = []
    for cores in 1, 64:
        batches.append([])
        with setting(
            (distinct_rows, "_LEAST_COLLAPSED", math.inf),
            NO_INDICATORS,
            (bundles, "core_count", lambda cores=cores: cores),
            (bundles, "_FEW_UPDATES", 0),
            (bundles, "_GOOD_UPDATES", 2**14),
            (bundles.Bundles, "counts", noted),
        ):
            found.append(hill_climb(data))
    assert found[0] == found[1]
    assert len(batches[1]) < len(batches[0])


@pytest.mark.parametrize("cores", [16, 64])
def test_a_step_on_a_million_rows_has_even_tasks_for_many_cores(cores):
    matrix = rows.CodeMatrix(np.zeros((64, 10**6), np.uint8), (4,) * 64, None)
    with setting((bundles, "core_count", lambda: cores)):
        keys = bundles.keys_at_once(matrix)
        tasks = bundles.Bundles(matrix, 256).cut(16, 0, keys)
    updates = [(run.stop - run.start) * (part.stop - part.start) for run, part in tasks]
    assert sum(updates) == 16 * 10**6
    assert keys * sum(updates) / max(updates) >= min(cores, 20) / 2
    assert max(updates) <= 2 * min(updates)


def test_collapsing_survives_equal_hashes():
    codes = np.random.default_rng(0).integers(3, size=(12, 50), dtype=np.uint8).repeat(9, axis=1)
    with setting((rows, "_MIXER", np.uint64(0))):
        found = rows.collapsed(rows.CodeMatrix(codes, (3,) * 12, None))
    assert np.array_equal(found.codes.repeat(found.weights.astype(int), axis=1), codes)
    assert len(found) == 50


@pytest.mark.parametrize(
    ("name", "mean"), [("nltcs", -6.7590), ("plants", -16.5240), ("kdd", -2.2949)]
)
def test_chow_liu_figures(public_data, name, mean):
    train, test = (
        np.loadtxt(public_data / "tables" / f"{name}.{part}.csv.gz", np.uint8, delimiter=",")
        for part in ("train", "test")
    )
    model = bn.fit(chow_liu(train), train, prior=1, states=dict.fromkeys(range(train.shape[1]), 2))
    assert model.log_likelihood(test) / len(test) == pytest.approx(mean, abs=5e-5)


def test_the_published_car_graph(public_data):
    path = public_data / "tables" / "car.csv.gz"
    graph = tan(path, "class", score="aic")
    arcs = {("buying", "maint"), ("persons", "safety"), ("safety", "lug_boot")}
    assert set(graph.edges) == arcs | {("class", node) for node in graph.nodes if node != "class"}
    model = bn.fit(graph, path, prior=0.01)
    assert (round(model.log_likelihood(path), 2), model.n_parameters) == (-13280.39, 131)


@pytest.mark.parametrize("score", ["bic", bn.BDeu(1)])
def test_the_class_of_learning_test_is_recovered(public_data, score):
    truth = bn.Graph.from_string((public_data / "tables" / "learning.test.model.txt").read_text())
    found = hill_climb(public_data / "tables" / "learning.test.csv.gz", score=score)
    assert equivalence_class(found) == equivalence_class(truth)


def test_the_search_gets_past_wrong_directions(public_data):
    truth = bn.load(public_data / "networks" / "child.bif.gz")
    frame = truth.sample(20_000, seed=0)
    columns = dict(reversed(list(zip(frame.states, frame.codes.T, strict=True))))
    assert total(hill_climb(columns), columns, "bic") >= 1.0005 * total(truth.graph, columns, "bic")
