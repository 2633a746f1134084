"""Tiers in every search, and the stages that get a climb past poor optima."""

import math
from collections import Counter
from contextlib import suppress
from itertools import permutations, product
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structure_helpers import neighbours, related, setting, short_rounds, textbook, total

import bncount as bn
from bncount.learn import chow_liu, hill_climb, tan
from bncount.learn.structure import nearby, orders, search
from bncount.learn.structure.set_terms import SetTerms
from bncount.passes import distinct_rows


def every_stage():
    """Make a small table take the way of a wide and hard one."""
    views = (nearby, "_VIEW", 8), (nearby, "_MOST_OPEN", 2)
    return setting((search, "WIDE", 0), (search, "_RUGGED", -1), *views)


@settings(max_examples=30)
@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=4, max_size=4), st.booleans())
def test_no_tree_that_obeys_the_tiers_is_better(seed, tier_of, has_class):
    data = related(seed, 4 + has_class, 100)
    tier = dict(zip(data, tier_of, strict=False))  # 3 stands for no tier
    tiers = [[name for name in tier if tier[name] == own] for own in range(3)]
    given, score = (["v4"], "aic") if has_class else ([], "loglik")
    graph = tan(data, "v4", score=score, tiers=tiers) if has_class else chow_liu(data, tiers=tiers)
    choices = [[None, *(p for p in tier if p != v and not 3 > tier[p] > tier[v])] for v in tier]
    scores = {
        (p, v): textbook(v, given + [p] * bool(p), data, score)
        for v, own in zip(tier, choices, strict=True)
        for p in own
    }
    best = -math.inf
    for parents in product(*choices):
        arcs = list(zip(parents, tier, strict=True))
        with suppress(ValueError):
            bn.Graph([arc for arc in arcs if arc[0]])
            best = max(best, sum(map(scores.get, arcs)))
    found = [((None, *graph.parents(v)[has_class:])[-1], v) for v in tier]
    assert sum(scores[arc] for arc in found) == pytest.approx(best)
    assert has_class or len(graph.edges) == 3


@pytest.mark.parametrize("seed", range(4))
def test_every_stage_obeys_the_rules_and_ends_at_an_optimum(seed):
    data = related(seed, 7, 600)
    rules = {"tiers": [["v6", "v5"], ["v0"]], "required": [("v3", "v1"), ("v1", "v2")]}
    with every_stage():
        graph = hill_climb(data, max_parents=2, **rules)

    def obeys(graph):
        return (
            set(graph.edges) >= set(rules["required"])
            and not {"v5", "v6"} & set(graph.children("v0"))
            and all(len(graph.parents(v)) <= 2 for v in data)
        )

    assert obeys(graph)
    best = max(total(other, data, "bic") for other in neighbours(graph) if obeys(other))
    assert best <= total(graph, data, "bic") + 1e-6


def test_every_stage_gives_the_same_graph_however_the_rows_come():
    data = related(5, 6, 500)
    data["twin"] = data["v3"]
    with every_stage():
        expected = hill_climb(data)
        assert hill_climb({name: -column[::-1] for name, column in data.items()}) == expected
        with short_rounds(3000), setting((distinct_rows, "MOST_BYTES", 100)):
            assert hill_climb(data) == expected


def test_large_tables_give_the_same_graph_however_they_are_counted():
    data, found = related(2, 8, 3000, (6, 9, 12)), []
    for is_faster in False, True:
        with setting((SetTerms, "tallies_faster", lambda *_, answer=is_faster: answer)):
            found.append(hill_climb(data, tabu=5))
    assert found[0] == found[1]


def test_moves_visit_each_order_as_often_as_its_score_says():
    choices = [
        [(1.5, (1, 2)), (0.5, (2,)), (0.0, ())],
        [(1.0, (0,)), (0.3, (3,)), (0.0, ())],
        [(0.7, (1,)), (0.0, ())],
        [(0.4, (0, 2)), (0.0, (2,))],  # 2 is required
    ]

    def taken(order):
        fits = [[set(p) <= set(order[: order.index(v)]) for _, p in choices[v]] for v in range(4)]
        return tuple(own.index(True) for own in fits)

    expected, seen = Counter(), Counter()
    for order in (order for order in permutations(range(4)) if order.index(2) < order.index(3)):
        expected[taken(order)] += math.exp(
            sum(choices[v][c][0] for v, c in enumerate(taken(order)))
        )
    line, random = orders._Line(choices, range(4)), Random(0)
    for step in range(20_000):
        line.move(step % 4, 1.0, random)
        assert tuple(line.taken) == taken(sorted(range(4), key=line.places.__getitem__))
        seen[tuple(line.taken)] += 1
    for graph, weight in expected.items():
        assert seen[graph] / 20_000 == pytest.approx(weight / expected.total(), abs=0.02)


def test_each_part_of_a_graph_is_taken_from_where_it_is_better():
    old, new = [(0,), (0, 1), (2,), (2, 3)], [(1, 0), (1,), (3, 2), (3,)]
    gains = np.array([5.0, -4, 1, -9])
    assert orders.best_of_both(old, new, gains, 1e-9) == new[:2] + old[2:]


@pytest.mark.parametrize("name", ["alarm", "barley"])
def test_the_search_nears_a_climb_from_the_true_graph(public_data, name):
    truth = bn.load(public_data / "networks" / f"{name}.bif.gz")
    rows = truth.sample(20_000, seed=0)
    data = dict(sorted(zip(rows.states, rows.codes.T, strict=True), key=lambda item: item[0]))
    from_truth = total(hill_climb(data, start=truth.graph), data, "bic")
    assert total(hill_climb(data), data, "bic") >= 1.005 * from_truth
