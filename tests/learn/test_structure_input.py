"""Structure learning from each kind of source, at its limits, and on bad input."""

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from structure_helpers import LEARNERS, in_chunks, one_batch_a_chunk, related, setting, short_rounds

import bncount as bn
from bncount.data import progress
from bncount.engine import code_matrix as rows
from bncount.learn import chow_liu, hill_climb, score_families, tan
from bncount.passes import distinct_rows, pair_counts


@pytest.mark.parametrize("learn", [*LEARNERS, bn.pc])
def test_the_remedies_for_a_gap_need_no_graph(learn):
    with pytest.raises(bn.DataError, match="missing='available'") as raised:
        learn(related(0) | {"v1": [None, *[0, 1, 1] * 133]})
    assert "fit_em" not in str(raised.value)


@pytest.mark.parametrize(("search", "unit"), [(hill_climb, " families"), (bn.pc, " tests")])
def test_a_search_shows_its_progress_but_a_resample_does_not(search, unit, capsys):
    def bars(call, **options):
        call(related(0), **options)
        return sum(unit in line for line in capsys.readouterr().err.split("\n"))

    assert bars(search, progress=True) == 1
    with setting((progress, "_someone_watches", lambda: True), (progress, "_QUIET_SECONDS", 0)):
        assert bars(search, progress=False) == 0
        assert bars(bn.arc_strength, search=search, resamples=3, seed=0) == 1


@pytest.mark.parametrize("learn", LEARNERS)
def test_any_source_gives_the_same_result(learn, tmp_path):
    data = related(2)
    weights = np.arange(400) % 4 / 2
    expected = learn(data, weights=weights)
    table = pa.table({"w": weights, **data})
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=90)
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    for other in (
        table,
        tmp_path / "rows.parquet",
        tmp_path / "rows.csv",
        in_chunks(data, weights)[0],
    ):
        assert learn(other, weights="w") == expected
    codes = jnp.asarray(bn.encode(data).codes)
    assert learn(bn.Dataset(codes, bn.encode(data).states), weights=weights) == expected


@pytest.mark.parametrize("learn", LEARNERS)
@pytest.mark.parametrize("streamed", [False, True])
def test_dropped_rows_and_respelled_labels_leave_no_states(learn, streamed):
    data = related(3)
    untidy = {
        name: np.append(1000 + np.arange(300) % (300 if name == "v1" else 3), column).astype(object)
        for name, column in data.items()
    }
    untidy["v2"][:300] = None
    untidy["v0"][560:] = list(map(str, untidy["v0"][560:]))
    chunks = in_chunks(untidy)[0]
    with one_batch_a_chunk() if streamed else setting():
        found = learn(chunks, missing="drop")
    assert found == learn(data)


@pytest.mark.parametrize("learn", LEARNERS)
def test_unknown_labels_can_be_dropped(learn):
    data = related(5, sizes=(3,))
    kept = {name: column[data["v1"] < 2] for name, column in data.items()}
    assert learn(data, states={"v1": 2}, unknown="missing", missing="drop") == learn(kept)
    with pytest.raises(bn.DataError, match="'v1' has the label 2"):
        learn(data, states={"v1": 2})


def test_rows_that_do_not_fit_are_read_again_or_refused():
    data = related(6)
    expected = hill_climb(data)
    with (
        short_rounds(1500),
        setting((distinct_rows, "MOST_BYTES", 100), (pair_counts, "MOST_BYTES", 100)),
    ):
        assert hill_climb(data) == expected
        with pytest.raises(bn.DataError, match="can be read only once"):
            hill_climb(iter([data]))
        with pytest.raises(bn.DataError, match="counts of all pairs need"):
            chow_liu(iter([data]))


def test_a_stream_of_few_settings_is_held_in_little_memory():
    store, part = (
        rows.Store(),
        rows.CodeMatrix(np.eye(9, dtype=np.uint8).repeat(99, axis=1), (2,) * 9, None),
    )
    for _ in range(20):
        store.add(part)
    held = rows.joined(store.parts)
    assert (len(held), held.weights.sum()) == (9, 20 * 9 * 99)


def test_one_column_and_no_families():
    lone = bn.Graph(nodes=["a"])
    assert chow_liu({"a": [0, 1]}) == tan({"a": [0, 1]}, "a") == hill_climb({"a": [0, 1]}) == lone
    assert score_families([], {"a": [0]}).shape == (0,)


@pytest.mark.parametrize("learn", LEARNERS)
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"v1": [0, None]}, {}, "'v1' has a missing cell.*skip such rows, or missing=.available"),
        (
            {"v1": pa.array([0, None])},
            {},
            "'v1' has a missing cell.*skip such rows, or missing=.available",
        ),
        ({}, {"missing": "sum"}, "missing.*'available'"),
        ({"v1": [None, None]}, {"missing": "drop"}, "no rows are left"),
        ({}, {"weights": [0, 0]}, "the weight 0"),
        ({}, {"weights": [1, -1]}, "not negative"),
        ({}, {"weights": [1e308, 1e308]}, "scale them down"),
        ({}, {"weights": "w"}, "no column 'w'"),
        ({}, {"states": {"V1": 2}}, "Did you mean 'v1'"),
        ({"v0": [], "v1": [], "v2": []}, {}, "no rows"),
    ],
)
def test_bad_data_is_refused(learn, change, options, message):
    with pytest.raises(ValueError, match=message):
        learn({"v0": [0, 1], "v1": [0, 1], "v2": [1, 1]} | change, **options)


@pytest.mark.parametrize(
    ("learn", "options", "message"),
    [
        (
            hill_climb,
            {"required": [("a", "b")], "forbidden": [("a", "b")]},
            "required= has.*forbidden=",
        ),
        (hill_climb, {"start": "[b|a]", "forbidden": [("a", "b")]}, "start= has.*forbidden="),
        (hill_climb, {"required": [("a", "b"), ("b", "a")]}, "in required=, the graph has a cycle"),
        (
            hill_climb,
            {"start": "[b|a]", "required": [("b", "a")]},
            "together with required=.*cycle",
        ),
        (hill_climb, {"start": "[c|a:b]", "max_parents": 1}, "start= gives 'c'"),
        (hill_climb, {"start": "[c|a]", "required": [("b", "c")], "max_parents": 1}, "together"),
        (hill_climb, {"start": "[z|a]"}, "no column 'z'"),
        (hill_climb, {"forbidden": [("a", "z")]}, "no column 'z'"),
        (hill_climb, {"required": ("a", "b")}, "each arc in required="),
        (hill_climb, {"max_parents": -1}, "max_parents= must be"),
        (hill_climb, {"tabu": 1.5}, "tabu= must be"),
        (hill_climb, {"score": "bdeu"}, r"BDeu\(ess\)"),
        (hill_climb, {"weights": [0.5, 0.5]}, "BIC has no penalty"),
        (hill_climb, {"tiers": [["a"], ["z"]]}, "no column 'z'"),
        (hill_climb, {"tiers": [["a"], ["b"]], "start": "[a|b]"}, "start= has.*later group"),
        (chow_liu, {"tiers": [["a"], ["b"]], "root": "b"}, r"root='b'.*puts \['a'\] before"),
        (tan, {"tiers": [["a"], ["b"]], "target": "b"}, r"target='b'.*puts \['a'\] before"),
        (chow_liu, {"tiers": [["a"], ["a"]]}, "both group 1 and group 2"),
        (chow_liu, {"root": "z"}, "no column 'z'"),
        (tan, {"target": "z"}, "no column 'z'"),
        (tan, {"target": "a", "score": "k2"}, "either direction"),
        (score_families, {"families": [("a", "b")]}, "parents of 'a' must be a tuple or list"),
        (score_families, {"families": [("a", ["b", "a"])]}, "names 'a' twice"),
        (score_families, {"families": {"a": ["b"]}}, r"\(child, parents\) pair"),
    ],
)
def test_bad_requests_are_refused(learn, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learn(data={"a": [0, 1], "b": [0, 1], "c": [1, 1]}, **options)


def test_a_column_given_as_the_weights_is_not_taken_for_a_node():
    frame = pytest.importorskip("pandas").DataFrame({"a": [0, 1], "b": [0, 1], "w": [1, 2]})
    with pytest.raises(bn.DataError, match="pass weights='w'"):
        bn.chow_liu(frame, weights=frame["w"])


@pytest.mark.parametrize("read", [bn.chow_liu, bn.encode])
def test_a_column_that_only_some_files_have_is_refused_in_either_order(read, tmp_path):
    (short := tmp_path / "short.csv").write_text("x,y\n0,1\n")
    (long := tmp_path / "long.csv").write_text("y,x,z\n1,0,2\n")
    with pytest.raises(bn.DataError, match=r"long\.csv.*earlier rows lack the columns \['z'\]"):
        read([short, long])
    with pytest.raises(bn.DataError, match=r"short\.csv.*no column 'z'"):
        read([long, short])


@pytest.mark.parametrize("weight", [None, 0.5])
def test_many_rows_of_few_columns_collapse_to_their_table(weight):
    codes = np.tile(np.array([[0, 2, 0, 0], [1, 299, 1, 0]], np.uint16), 2**18)
    weights = weight and np.full(2**20, weight)
    found = rows.collapsed(rows.CodeMatrix(codes, (3, 300), weights))
    assert (found.codes.T.tolist(), found.sizes) == ([[0, 0], [0, 1], [2, 299]], (3, 300))
    assert (found.weights / 2**18 / (weight or 1)).tolist() == [1, 2, 1]


@pytest.mark.parametrize("search", [chow_liu, hill_climb, lambda data, **k: tan(data, "c", **k)])
def test_only_the_chosen_columns_are_read(search):
    data = {"a": [0, 1] * 20, "b": [0, 1] * 20, "c": [0, 0, 1, 1] * 10}
    assert search(data | {"price": [0.5] * 40}, columns=["a", "b", "c"]) == search(data)
    with pytest.raises(TypeError, match="list of names"):
        search(data, columns="ab")
    with pytest.raises(ValueError, match="holds the weights"):
        search(data, columns=data, weights="a")
