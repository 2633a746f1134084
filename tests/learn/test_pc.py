"""`pc`, with an oracle for its tests, and on rows."""

from itertools import combinations, permutations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structure_helpers import in_chunks, related, setting, short_rounds

import bncount as bn
from bncount.learn.dependence import skeleton, tester
from bncount.learn.dependence.pc import pattern_by
from bncount.learn.structure.constraints import Constraints
from bncount.passes import distinct_rows

doubts_allowed = pytest.mark.filterwarnings("ignore::bncount.DataWarning")

IN_ROUNDS = skeleton, "_FEW_TESTS", 0


class Oracle(tester.Tester):
    """`statistic(x, y, given)` answers each test, on one degree of freedom."""

    def __init__(self, nodes, statistic):
        self.states, self.n_rows, self._statistic = np.full(nodes, 2), 1e9, statistic

    def __call__(self, tests):
        asked = ((x, y, [v for v in known if v >= 0]) for x, y, *known in tests.tolist())
        return np.array([[self._statistic(*test), 1, 1e9, 1] for test in asked]).reshape(-1, 4).T


def run_pc(oracle, nodes, max_given=None, **knowledge):
    return pattern_by(oracle, nodes, Constraints(**knowledge), 0.01, max_given)


def with_oracle(graph, **options):
    oracle = Oracle(len(graph.nodes), lambda *test: 0 if graph.separated(*test) else 99)
    return run_pc(oracle, graph.nodes, **options)[0]


@st.composite
def graphs(draw, most):
    order = draw(st.permutations(range(draw(st.integers(1, most)))))
    random, share = draw(st.randoms(use_true_random=True)), draw(st.sampled_from([0.3, 0.5, 0.7]))
    return bn.Graph([e for e in combinations(order, 2) if random.random() < share], nodes=order)


@given(graphs(9), st.sampled_from([0, 30, 2**15]), st.sampled_from([0, 2**17]))
def test_an_oracle_gives_the_true_pattern(graph, few, many):
    with setting((skeleton, "_FEW_TESTS", few), (skeleton, "_MANY_TESTS", many)):
        assert with_oracle(graph) == graph.pattern()


@given(graphs(6), st.randoms())
def test_true_knowledge_directs_just_what_all_graphs_that_obey_it_share(graph, random):
    order, pairs = graph.nodes, list(permutations(graph.nodes, 2))
    cut = random.randint(0, len(order))
    tiers = [[v for v in group if random.random() < 0.5] for group in (order[:cut], order[cut:])]
    required = [arc for arc in graph.edges if random.random() < 0.15]
    forbidden = [arc for arc in pairs if arc not in graph.edges and random.random() < 0.15]
    banned = {*forbidden, *((late, early) for early in tiers[0] for late in tiers[1])}
    shared = set(graph.edges)
    turned = {
        frozenset(tuple(sorted(arc, key=other.index)) for arc in graph.edges)
        for other in permutations(order)
    }
    for arcs in turned:
        if (
            arcs >= set(required)
            and not arcs & banned
            and not graph.pattern().distance(bn.Graph(arcs, nodes=order))
        ):
            shared &= arcs
    found = with_oracle(graph, tiers=tiers, required=required, forbidden=forbidden)
    assert found == bn.Pattern(shared, set(graph.edges) - shared, nodes=order)


@pytest.mark.parametrize(
    ("surer", "arcs"), [(1, {(0, 1), (2, 1)}), (2, {(1, 2), (3, 2)})], ids=["left", "right"]
)
def test_the_surer_of_two_colliders_wins(surer, arcs):
    def statistic(x, y, known):  # 0 - 1 - 2 - 3, with a collider at both 1 and 2
        if y - x == 2 and x + 1 in known:
            return 9000 if x + 1 == surer else 8000  # whose p-values are both 0
        return 99 * (y - x == 1)

    assert set(run_pc(Oracle(4, statistic), range(4))[0].edges) == arcs


def plain_skeleton(data, **options):
    """PC-stable as the paper has it, with no shortcut."""
    edges, level = set(map(frozenset, combinations(data, 2))), 0
    while tests := [
        (x, y, known)
        for edge in edges
        for x, y in permutations(edge)
        for known in combinations([z for z in data if z != y and {x, z} in edges], level)
    ]:
        result = bn.independence(tests, data, **options)
        apart = np.flatnonzero((result.p_value > 0.01) & result.reliable)
        edges, level = edges - {frozenset(tests[at][:2]) for at in apart}, level + 1
    return edges


def with_gaps(data):
    rng = np.random.default_rng(0)
    return {name: pa.array(v, mask=rng.random(len(v)) < 0.05) for name, v in data.items()}


@doubts_allowed
@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from(["g", "x2"]), st.booleans())
def test_the_shortcuts_change_no_edge(seed, method, has_gaps):
    data = related(seed, columns=9, length=5000, sizes=(2, 3))
    data = with_gaps(data) if has_gaps else data
    options = {"method": method, "missing": "available"}
    with setting(IN_ROUNDS, (skeleton, "_MOST_AT_ONCE", 50), (skeleton, "_MOST_RANKED", 100)):
        found = bn.pc(data, **options)
    assert set(map(frozenset, found.edges + found.undirected)) == plain_skeleton(data, **options)


@doubts_allowed
@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([40, 400, 3000]), st.randoms())
def test_no_order_of_columns_rows_or_states_matters(seed, length, random):
    data = related(seed, columns=9, length=length)
    data["twin"] = data["v3"]
    rows = np.random.default_rng(seed).permutation(length)
    shuffled = {name: -data[name][rows] for name in random.sample(list(data), len(data))}
    found = bn.pc(shuffled, alpha=0.1)
    assert found == bn.pc(data, alpha=0.1)
    assert found.nodes == tuple(shuffled)
    assert set(found.to_graph().edges) >= set(found.edges)


@doubts_allowed
@settings(max_examples=15)
@given(st.integers(0, 999), st.randoms())
def test_knowledge_is_obeyed_even_against_the_data(seed, random):
    data = related(seed, columns=6, length=1000)
    order = random.sample(list(data), 6)
    tiers, required = [order[:2], order[2:4]], [(order[0], order[5])]
    pairs = [arc for arc in permutations(order, 2) if arc not in required]
    forbidden = random.sample(pairs, 14)
    graph = bn.pc(data, tiers=tiers, required=required, forbidden=forbidden).to_graph()
    assert set(graph.edges) >= set(required)
    assert set(graph.edges).isdisjoint([*forbidden, *((b, a) for a in tiers[0] for b in tiers[1])])


def test_arcs_that_are_forced_into_a_cycle_lose_the_weakest():
    oracle = Oracle(3, lambda x, y, known: 50 + x + y)
    found = run_pc(oracle, range(3), forbidden=[(1, 0), (2, 1), (0, 2)])[0]
    assert found == bn.Pattern([(1, 2), (2, 0)])


@pytest.mark.parametrize("missing", ["drop", "available"])
def test_weights_streams_and_rereading_give_the_same(missing):
    data, weights = with_gaps(related(3, columns=7, length=2000)), np.arange(2000) % 3
    repeated = {name: column.take(np.arange(2000).repeat(weights)) for name, column in data.items()}
    expected = bn.pc(repeated, missing=missing)
    assert expected.edges
    assert bn.pc(data, weights=weights, missing=missing) == expected
    assert bn.pc(data, weights=weights * (1 + 1e-9), missing=missing) == expected
    chunks, options = in_chunks(data, weights)
    assert bn.pc(chunks, missing=missing, **options) == expected
    with short_rounds(8000), setting((distinct_rows, "MOST_BYTES", 10)):
        assert bn.pc(data, weights=weights, missing=missing) == expected
        with pytest.raises(bn.DataError, match="read only once"):
            bn.pc(in_chunks(data)[0], missing=missing)


def test_a_long_level_begins_again_among_fewer_neighbours():
    graph, asked = bn.Graph([(v, v + 1) for v in range(29)]), []

    def statistic(x, y, known):
        asked[-1] += 1
        return 0 if graph.separated(x, y, known) else 99 - abs(x - y)

    for many in 0, 2**17:
        asked.append(0)
        with setting((skeleton, "_MANY_TESTS", many)):
            assert len(run_pc(Oracle(30, statistic), range(10, 40))[0].undirected) == 29
    assert asked[0] < asked[1] - 500


def test_the_first_level_has_a_limit_too():
    with setting((skeleton, "_MOST_UNASKED_TESTS", 1), (skeleton, "_GROWTH", 2)):
        assert run_pc(Oracle(12, lambda *test: 99), range(12))[1].stopped[0] == 1


def test_max_given_and_the_limit_on_tests():
    graph = bn.Graph([(0, v) for v in range(1, 10)])

    def run(max_given):
        sizes = []
        oracle = Oracle(10, lambda *test: sizes.append(len(test[2])) or 99)
        return run_pc(oracle, graph.nodes, max_given)[1].stopped, max(sizes)

    with setting(IN_ROUNDS, (skeleton, "_MOST_UNASKED_TESTS", 100)):
        assert [run(most) for most in (0, 5, None)] == [(None, 0), (None, 5), ((4, 540), 4)]
    rng = np.random.default_rng(0)
    hub = rng.integers(2, size=3000)
    data = {"hub": hub} | {v: hub ^ (rng.random(3000) < 0.3) for v in range(14)}
    with (
        setting(IN_ROUNDS, (skeleton, "_MOST_UNASKED_TESTS", 10)),
        pytest.warns(bn.DataWarning, match="stopped at sets of 2.*max_given=2.*max_given=1"),
    ):
        bn.pc(data)


def test_a_pair_that_cannot_be_tested_stays_and_is_named():
    rng = np.random.default_rng(0)
    data = {"a": rng.integers(15, size=300), "b": rng.integers(15, size=300)}
    with pytest.warns(bn.DataWarning, match=r"\[\('a', 'b'\)\] stay joined only because"):
        assert bn.pc(data).undirected == (("a", "b"),)


def test_a_copy_of_a_column_hides_none_of_its_edges():
    data = related(0, columns=2)
    assert len(bn.pc(data | {"copy": data["v0"]}).undirected) == 3


@pytest.mark.parametrize("missing", ["raise", "available"])
@pytest.mark.parametrize(
    ("column", "text"), [(np.zeros(400, int), "'odd'.*constant"), (np.arange(400), "'odd' has 400")]
)
def test_a_constant_or_an_id_gets_no_edges_and_is_named(column, text, missing):
    data = related(0)
    with pytest.warns(bn.DataWarning, match=text):
        found = bn.pc(data | {"odd": column}, missing=missing)
    expected = bn.pc(data)
    assert (found.edges, found.undirected) == (expected.edges, expected.undirected)
    with pytest.warns(bn.DataWarning, match=text):
        assert bn.pc({"odd": column}, missing=missing) == bn.Pattern(nodes=["odd"])


def test_alarm_is_nearly_recovered(public_data):
    truth = (public_data / "tables" / "alarm.model.txt").read_text()
    assert bn.pc(public_data / "tables" / "alarm.csv.gz").distance(truth) <= 3


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({}, bn.DataError, "one row is too few"),
        ({"alpha": 5}, ValueError, "alpha= must be"),
        ({"alpha": float("nan")}, ValueError, "alpha= must be"),
        ({"max_given": -1}, ValueError, "max_given= must be"),
        ({"method": "mi"}, ValueError, "method= must be"),
        ({"tiers": [["a"], ["a"]]}, ValueError, "'a' in both"),
        ({"tiers": [["a"], ["z"]]}, bn.DataError, "no column 'z'"),
        ({"columns": []}, ValueError, "columns= is empty"),
    ],
)
def test_bad_input_is_named(options, error, text):
    with pytest.raises(error, match=text):
        bn.pc({"a": [0], "b": [1]}, **options)


def test_a_column_of_many_states_is_not_joined_for_the_bias_of_g():
    rng = np.random.default_rng(0)
    data = {"postcode": rng.integers(4000, size=24_000), "a": rng.integers(2, size=24_000)}
    with pytest.warns(bn.DataWarning, match="pass method='x2'"):
        assert bn.independence([("postcode", "a")], data).p_value[0] < 1e-6
    assert bn.pc(data, columns=list(data)).undirected == ()
    data["a"] = rng.random(24_000) < np.where(data["postcode"] % 2, 0.4, 0.6)
    assert bn.pc(data, columns=list(data)).undirected == (("postcode", "a"),)
