"""The bootstrap of a search, and the held rows that it runs on."""

import pickle
from functools import partial
from itertools import combinations, pairwise, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from structure_helpers import equivalence_class, in_chunks, one_batch_a_chunk, related, setting

import bncount as bn
from bncount.learn import ArcStrength, arc_strength, chow_liu, hill_climb, pc, tan
from bncount.learn.structure import strength
from bncount.learn.structure.held_table import HeldTable, by_name
from bncount.passes import distinct_rows

SEARCHES = [hill_climb, chow_liu, partial(tan, target="v1"), pc]


def chain(length=1000):
    flips = np.random.default_rng(0).random((4, length)) < [[0.5], [0.1], [0.1], [0.1]]
    return dict(zip("abcd", flips.cumsum(axis=0) % 2, strict=True))


def shares(arcs):
    return {p: (arcs.strength(*p), arcs.direction(*p)) for p in permutations(arcs.nodes, 2)}


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("missing", ["raise", "available"])
@pytest.mark.filterwarnings("ignore:the pairs")
def test_held_rows_give_what_the_same_weighted_rows_give(search, missing):
    data = related(3)
    if missing == "available":
        data["v2"] = np.ma.array(data["v2"], mask=np.arange(400) % 7 == 0)
    table = HeldTable(iter([data]))
    assert search(table, missing=missing) == search(data, missing=missing)
    weights = np.arange(len(table.rows)) % 3 * table.rows.weights
    codes = np.ma.masked_less(table.rows.codes.astype(int) - (missing == "available"), 0)
    same = dict(zip(by_name(table.names), codes, strict=True))
    expected = search(same, weights=weights, missing=missing)
    assert search(table.reweighted(weights), missing=missing) == expected


@pytest.mark.parametrize("search", [hill_climb, chow_liu, pc])
def test_what_the_data_cannot_orient_is_even(search):
    arcs = arc_strength(chain(), search=search, resamples=20, seed=0)
    for pair in "ab", "bc", "cd":
        assert arcs.strength(*pair) == 1
        assert arcs.direction(*pair) == pytest.approx(0.5, abs=0.1)
    assert equivalence_class(arcs.to_graph()) == equivalence_class(bn.Graph(pairwise("abcd")))


@pytest.mark.parametrize(
    ("search", "options"),
    [
        (hill_climb, {"required": [("b", "c")]}),
        (hill_climb, {"forbidden": [("c", "b")]}),
        *((search, {"tiers": [["b"], ["c"]]}) for search in (hill_climb, chow_liu, pc)),
    ],
)
def test_what_the_user_knows_decides_directions(search, options):
    arcs = arc_strength(chain(), search=search, resamples=10, seed=0, **options)
    assert [arcs.direction(*pair) for pair in ("ab", "bc", "cd")] == pytest.approx(
        [0.5, 1, 1], abs=0.1
    )


def test_a_root_and_a_target_decide_directions():
    arcs = arc_strength(chain(), search=chow_liu, root="d", resamples=5, seed=0)
    assert set(arcs.to_graph().edges) == {("d", "c"), ("c", "b"), ("b", "a")}
    arcs = arc_strength(chain(), search=tan, target="a", resamples=5, seed=0)
    assert [arcs.direction(*pair) for pair in ("ab", "ad", "bc")] == [1, 1, 0.5]


@given(st.randoms(use_true_random=False))
def test_an_arc_is_decided_if_all_equivalent_graphs_that_obey_the_options_agree(random):
    edges = random.sample(list(combinations(range(5), 2)), random.randint(3, 8))
    graph, known = bn.Graph(edges, nodes=range(5)), random.sample(edges, 2)
    table = HeldTable(None, names=range(5), allowed=np.ones((5, 5), bool))
    for parent, child in known:
        table.allowed[parent, child] = False
    orders = (
        order for order in permutations(range(5)) if all(order[a] < order[b] for a, b in known)
    )
    others = [bn.Graph([sorted(arc, key=order.__getitem__) for arc in edges]) for order in orders]
    same = [set(g.edges) for g in others if equivalence_class(g) == equivalence_class(graph)]
    assert set(strength._decided(graph, table).edges) == set.intersection(*same)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.filterwarnings("ignore:the pairs")
def test_the_same_table_gives_the_same_strengths(search):
    data, run = related(1, length=150), partial(arc_strength, search=search, resamples=6, seed=3)
    expected = run(data)
    turned = run({name: data[name][::-1] for name in reversed(data)})
    assert (shares(turned), turned.to_graph()) == (shares(expected), expected.to_graph())
    distinct, counts = np.unique(list(data.values()), axis=1, return_counts=True)
    assert shares(run(dict(zip(data, distinct, strict=True)), weights=counts)) == shares(expected)
    with one_batch_a_chunk():
        assert shares(run(in_chunks(data)[0])) == shares(expected)


def test_a_resample_is_the_same_in_another_process():
    def by_way_of_pickles(function, items, workers):
        sent = pickle.loads(pickle.dumps(function))
        return (pickle.loads(pickle.dumps(sent(item))) for item in reversed(items))

    data, options = related(1, length=150), {"resamples": 6, "seed": 0}
    expected = arc_strength(data, forbidden=[("v0", "v1")], **options)
    with setting((strength, "process_map", by_way_of_pickles)):
        found = arc_strength(iter([data]), forbidden=iter([("v0", "v1")]), **options)
    assert shares(found) == shares(expected)


@pytest.mark.parametrize(("memory", "most"), [(2**40, 15), (2**32, 3), (2**29, 0)])
def test_memory_limits_the_workers_on_many_cores(memory, most):
    def here(function, items, workers):
        assert workers == most
        yield from map(function, items)

    with setting(
        (strength, "process_map", here),
        (strength, "core_count", lambda: 64),
        (strength, "memory_limit", lambda: memory),
        (strength, "_WORTH_A_WORKER", 1e-9),
    ):
        assert arc_strength(chain(), resamples=2, seed=0).resamples == 2


def test_strength_is_the_chance_that_a_resample_finds_the_arc():
    counts, rng = np.array([60, 43, 43, 54]), np.random.default_rng(0)
    drawn = rng.multinomial(200, counts / 200, 20_000).reshape(-1, 2, 2)
    expected = drawn.sum(1, keepdims=True) * drawn.sum(2, keepdims=True) / 200
    chance = np.mean((drawn * np.log(drawn / expected)).sum(axis=(1, 2)) > np.log(200) / 2)
    data = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
    arcs = arc_strength(data, weights=counts, resamples=400, seed=0)
    assert 0.2 < chance < 0.8
    assert arcs.strength("a", "b") == pytest.approx(chance, abs=0.07)


def test_repeated_rows_do_not_make_pc_join_independent_columns():
    data = dict(enumerate(np.random.default_rng(0).integers(10, size=(5, 3000))))
    arcs = arc_strength(data, search=bn.pc, resamples=20, seed=0)
    assert np.mean([arcs.strength(*pair) for pair in combinations(data, 2)]) < 0.3


@given(st.randoms(use_true_random=False))
def test_to_graph_has_no_cycle_and_turns_no_sure_arc(random):
    votes = {}
    for a, b in combinations(range(6), 2):
        total = random.randint(0, 4)
        forth = random.randint(0, total)
        votes |= {arc: n for arc, n in {(a, b): forth, (b, a): total - forth}.items() if n}
    arcs = ArcStrength(range(6), votes, 4)
    graph = arcs.to_graph()  # a Graph refuses a cycle
    assert all(arcs.strength(*arc) >= 0.5 and arcs.direction(*arc) > 0 for arc in graph.edges)
    for a, b in product(range(6), repeat=2):
        if arcs.strength(a, b) >= 0.5 and 0 < arcs.direction(a, b) < 1:
            assert {(a, b), (b, a)} & set(graph.edges)


def test_the_least_sure_arc_of_a_cycle_is_turned():
    arcs = ArcStrength("abc", {("a", "b"): 9, ("b", "c"): 8, ("c", "a"): 6, ("a", "c"): 4}, 10)
    assert set(arcs.to_graph().edges) == {("a", "b"), ("b", "c"), ("a", "c")}
    assert arcs.to_graph(0.95).edges == (("c", "a"),)
    pytest.importorskip("pandas")
    assert arcs.to_pandas().values.tolist()[0] == ["c", "a", 1, 0.6]


def test_warnings_come_once_and_hold_for_each_resample():
    data = related(1) | {"id": np.arange(400) % 85}  # a resample has fewer than 80 labels
    data["v1"] = np.ma.array(data["v1"], mask=np.arange(400) < 300)
    with pytest.warns(bn.DataWarning) as told:
        arcs = arc_strength(data, search=chow_liu, missing="drop", resamples=5, seed=0)
    assert [str(warning.message)[:14] for warning in told] == ["missing='drop'", "100 rows are t"]
    assert not any(arcs.strength("id", name) for name in data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resamples": 0}, "at least 1"),
        ({"resamples": 1.5}, "whole number"),
        ({"search": "hill_climb"}, "must be a function"),
        ({"search": lambda data: bn.Graph()}, "must pass its first argument"),
        ({"alpha": 0.1}, "unexpected keyword argument 'alpha'"),
        ({"tiers": [["a"], ["a"]]}, "keep it in one"),
        ({"data": {"a": [0], "b": [0]}}, "one row is too few"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        arc_strength(**{"data": chain(), "seed": 0} | options)


def test_bad_questions_and_too_many_rows_are_refused():
    arcs = arc_strength(chain(), resamples=1, seed=0)
    with pytest.raises(KeyError, match="'z' is not among"):
        arcs.strength("a", "z")
    with pytest.raises(ValueError, match="above 0"):
        arcs.to_graph(0)
    with (
        one_batch_a_chunk(),
        setting((distinct_rows, "MOST_BYTES", 10)),
        pytest.raises(bn.DataError, match="distinct rows, and this data has more; pass a sample"),
    ):
        arc_strength(in_chunks(related(0))[0], seed=0)
