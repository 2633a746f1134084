"""Searches that lose most rows, meet an ID-like column, or would make tables too large to fit."""

import math

import numpy as np
import pyarrow as pa
import pytest
from structure_helpers import LEARNERS, in_chunks, one_batch_a_chunk, related, setting, total

import bncount as bn
from bncount.learn import chow_liu, hill_climb, tan
from bncount.learn.structure import search_data as source
from bncount.learn.structure import table_limits, trees
from bncount.passes import distinct_rows, rounds

SEARCHES = [
    chow_liu,
    lambda data, **options: tan(data, "v0", **options),
    lambda data, **options: tan(data, "v0", score=bn.BDeu(5), **options),
    lambda data, **options: hill_climb(data, score=bn.BDeu(10), **options),
    lambda data, **options: hill_climb(data, score="loglik", max_parents=1, **options),
]


def cells(graph, data):
    sizes = {name: len(np.unique(column)) for name, column in data.items()}
    return [math.prod(map(sizes.get, (*graph.parents(v), v))) for v in graph.nodes]


def with_gaps(data, **counts):
    masked = {name: np.ma.array(data[name], mask=np.arange(400) < n) for name, n in counts.items()}
    return data | masked


@pytest.mark.parametrize("learn", LEARNERS)
def test_dropping_most_rows_is_told(learn):
    data = related(0)
    with pytest.warns(bn.DataWarning, match=r"100 of 400 rows.*'v2' \(300\), 'v1' \(7\);") as told:
        found = learn(with_gaps(data, v1=7, v2=300), missing="drop")
    assert found == learn({name: column[300:] for name, column in data.items()})
    assert [warning.filename.endswith(("_limits.py", "_helpers.py")) for warning in told] == [True]
    learn(with_gaps(data, v1=7, v2=200), missing="drop")


def test_dropped_rows_count_by_their_weights():
    data, is_late = related(0), np.arange(400) >= 300
    chow_liu(with_gaps(data, v2=300), missing="drop", weights=np.where(is_late, 4, 1))
    chow_liu(with_gaps(data, v2=300), missing="drop", weights=is_late * 1.0)
    with pytest.warns(bn.DataWarning, match=r"399 of 1,399 rows.*'v2' \(1,000\)"):
        chow_liu(with_gaps(data, v2=1), missing="drop", weights=[1000] + [1] * 399)


def test_rows_that_are_read_again_are_told_of_once():
    data = with_gaps(related(0, 3), v2=300) | {"id": np.arange(400)}
    with pytest.warns(bn.DataWarning) as expected:
        graph = hill_climb(data, missing="drop")
    with (
        setting((rounds, "_ROUND_BYTES", 400), (distinct_rows, "MOST_BYTES", 10)),
        pytest.warns(bn.DataWarning) as told,
    ):
        assert hill_climb(data, missing="drop") == graph
    assert len(told) == len(expected) == 2


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("streamed", [False, True])
def test_id_like_columns_are_named_and_get_no_arcs(search, streamed):
    clean = related(1)
    data = {"id": np.arange(400), **clean, "amount": np.arange(400) * 7 % 150}
    with (
        one_batch_a_chunk() if streamed else setting(),
        pytest.warns(bn.DataWarning, match="'id' has 400, 'amount' has 150.*columns="),
    ):
        graph = search(in_chunks(data)[0] if streamed else data)
    assert graph.nodes == tuple(data)
    spare = {("v0", "id"), ("v0", "amount")} if search in SEARCHES[1:3] else set()
    assert set(graph.edges) == set(search(clean).edges) | spare


def test_a_named_column_is_searched_like_any_other():
    data = related(1) | {"id": np.arange(400)}
    star = {("id", name) for name in data if name != "id"}
    assert set(chow_liu(data, root="id").edges) == star
    for named in {"columns": list(data)}, {"states": {"id": 400}}:
        assert set(chow_liu(data, **named).edges) == star ^ {("id", "v0"), ("v0", "id")}
    assert star <= set(tan(data, "id").edges)
    climbed = hill_climb(data, score="loglik", required=[("id", "v0")])
    assert set(map(frozenset, star)) <= set(map(frozenset, climbed.edges))


@pytest.mark.parametrize(
    ("labels", "rows", "weight"),
    [(50, 5000, None), (50, 200, None), (3000, 10**5, None), (4, 4, None), (3000, 3000, 300)],
)
def test_many_labels_with_rows_enough_are_joined_quietly(labels, rows, weight):
    place = np.arange(rows) % labels
    weights = weight and np.full(rows, weight)
    assert chow_liu({"a": place % 2, "place": place}, weights=weights).edges == (("a", "place"),)


def test_scaled_weights_and_unused_categories_make_no_id():
    data = related(1, sizes=(9,))
    assert chow_liu(data, weights=np.full(400, 1 / 400)) == chow_liu(data)
    wide = pa.DictionaryArray.from_arrays(data["v1"], list(map(str, range(1000))))
    assert chow_liu(data | {"v1": wide}) == chow_liu(data)


def test_a_stream_of_ever_new_labels_is_refused_early():
    chunks = ({"v0": np.arange(100) % 2, "id": np.arange(100) + 100 * i} for i in range(9))
    with (
        one_batch_a_chunk(),
        setting((source, "_MOST_UNASKED_LABELS", 250)),
        pytest.raises(bn.DataError, match="'id' has over 250 labels"),
    ):
        hill_climb(chunks)
    assert len(list(chunks)) == 6


def test_the_classifier_names_an_id_column():
    pytest.importorskip("sklearn")
    from bncount.sklearn import NetworkClassifier

    X = pytest.importorskip("pandas").DataFrame(related(1) | {"id": np.arange(400)})
    y = X.pop("v0")
    with pytest.warns(bn.DataWarning, match="'id' has 400"):
        graph = NetworkClassifier("tan").fit(X, y).model_.graph
    assert [arc for arc in graph.edges if "id" in arc] == [("v0", "id")]
    NetworkClassifier("tan", states={"id": 400}).fit(X, y)


@pytest.mark.parametrize("score", ["loglik", "k2", bn.BDeu(10)])
def test_a_climb_makes_no_table_far_larger_than_the_data(score):
    rng = np.random.default_rng(0)
    data = {v: rng.integers(6, size=60) for v in range(8)} | {"copy": np.arange(60) % 6}
    data |= {f"twin {v}": data["copy"] for v in range(4)}
    with setting((table_limits, "_ALWAYS_ALLOWED", 0), (table_limits, "_CELLS_PER_ROW", 1)):
        bounded = hill_climb(data, score=score, tabu=3)
    assert bounded == hill_climb(data, score=score, tabu=3, max_parents=1)
    assert max(cells(bounded, data)) == 36


def test_copies_of_a_column_give_a_graph_that_can_be_fitted():
    """As in the ad data: each further copy among the parents raises BDeu."""
    data = dict.fromkeys(range(9), np.arange(100) % 8)
    graph = hill_climb(data, score=bn.BDeu(10))
    assert max(cells(graph, data)) == 2**18
    assert bn.fit(graph, data).graph == graph


def test_bic_of_families_is_refused_where_it_has_no_penalty():
    with pytest.raises(bn.DataError, match="BIC has no penalty"):
        bn.score_families([("a", [])], {"a": [0, 1]}, weights=[0.2, 0.3])


def test_parents_of_one_state_do_not_pass_the_limit_of_fit():
    data = {v: [0, 0] for v in range(52)} | {"y": [0, 1]}
    given = [(v, "y") for v in range(51)]
    with pytest.raises(bn.DataError, match="'y' 51 parents"):
        hill_climb(data, required=given)
    graph = hill_climb(data | {51: [0, 1]}, required=given[:50], forbidden=[("y", 51)])
    assert len(graph.parents("y")) == 50
    assert bn.fit(graph, data).graph == graph


def test_all_tables_together_stay_within_the_total():
    data = related(2, 12, sizes=(3,))
    assert sum(cells(hill_climb(data, score="loglik", max_parents=5), data)) > 2000
    with setting((table_limits, "MOST_TOTAL_CELLS", 2000)):
        graph = hill_climb(data, score="loglik", max_parents=5)
    assert sum(cells(graph, data)) <= 2000
    assert total(graph, data, "loglik") > total(chow_liu(data), data, "loglik")


@pytest.mark.parametrize("search", SEARCHES[:2])
def test_a_tree_does_not_join_columns_whose_table_is_too_large(search):
    ids = np.arange(20_000)
    data = {"v0": ids % 2, "a": ids, "b": ids[::-1], "c": ids % 3}
    with pytest.warns(bn.DataWarning, match="best tree needs.*'a' has 20,000.*'b' has 20,000"):
        graph = search(data, columns=list(data))
    assert sum(cells(graph, data)) <= trees.MOST_TOTAL_CELLS
    assert not {("a", "b"), ("b", "a")} & set(graph.edges)
    assert len(graph.edges) == (3 if search is chow_liu else 5)


def test_given_arcs_that_cannot_be_fitted_are_refused():
    data = {"a": np.arange(20_000), "b": np.arange(20_000)}
    with pytest.raises(bn.DataError, match=r"400,000,000 cells.*'b' has 20,000 states"):
        tan(data, "a")
    with pytest.raises(bn.DataError, match=r"'b' has 20,000 states, and the parents \['a'\]"):
        hill_climb(data, required=[("a", "b")])


def test_titanic(public_data):
    frame = pytest.importorskip("pandas").read_csv(
        public_data / "tables" / "titanic_kaggle_train.csv.gz"
    )
    with pytest.warns(bn.DataWarning, match=r"202 of 891 rows.*'Cabin' \(687\), 'Embarked' \(2\)"):
        hill_climb(frame, columns=["Survived", "Sex", "Cabin", "Embarked"], missing="drop")
    with pytest.warns(bn.DataWarning, match="'PassengerId' has 889, 'Name' has 889, 'Ticket'"):
        chow_liu(frame.drop(columns=["Age", "Fare", "Cabin"]), missing="drop")


def test_adults_sampling_weight_is_no_hub(public_data):
    path = public_data / "tables" / "adult.train.csv.gz"
    rows = bn.scan_csv(path, names=list("abWdefghijklmny"), na_values=[])
    with pytest.warns(bn.DataWarning, match=r"labels: 'W' has 21,648\."):
        assert [arc for arc in tan(rows, "y").edges if "W" in arc] == [("y", "W")]
