"""Graph, Table, Dataset and Model."""

import pickle

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import XY, xy
from pytest import approx

import bncount as bn


def test_every_way_to_give_a_graph():
    graph = bn.Graph([("b", "c"), ("a", "c")], nodes=["d"])
    assert graph.nodes == ("d", "b", "c", "a")
    assert graph.edges == (("b", "c"), ("a", "c"))
    assert graph.parents("c") == ("b", "a")
    directed = nx.DiGraph(graph.edges)
    directed.add_node("d")
    data = dict.fromkeys("abcd", (0, 1))
    for other in (
        " [a] [b][c | b:a][d]\n",
        directed,
        bn.fit(graph, data),
        bn.Graph.from_parents({"c": ["b", "a"], "d": []}),
    ):
        counts = bn.count(other, data)
        assert counts.graph == graph
        assert hash(counts.graph) == hash(graph)
        assert counts["c"].names == ("b", "a", "c")
    assert bn.Graph(directed.edges) != graph


def test_a_long_chain_needs_no_recursion():
    assert len(bn.Graph((i, i + 1) for i in range(20_000)).nodes) == 20_001


def test_results_are_immutable_also_after_pickling():
    fitted = bn.fit(XY, xy("a0 b1"), prior={"Y": [1, 2]})
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy == fitted
    assert copy.counts == fitted.counts
    assert copy.update(xy("a1")) == fitted.update(xy("a1"))
    for model in fitted, copy:
        for table in model["Y"], model.counts["Y"], pickle.loads(pickle.dumps(model["Y"])):
            with pytest.raises(ValueError, match="read-only"):
                table.values[0, 0] = 5
        with pytest.raises(TypeError):
            model.states["X"] = ()
        with pytest.raises(AttributeError):
            model.graph.nodes = ()


def test_table_selection_and_display():
    table = bn.Table(np.arange(12).reshape(2, 2, 3), {"a": ["x", "y"], "b": ["1", "0"], "c": 3})
    assert table.sel({"c": 2, "a": "y"}) == bn.Table([8, 11], {"b": ["1", "0"]})
    assert int(table.sel({"a": "x", "b": 0, "c": 1})) == 4
    assert table.to_pandas().loc[("y", "1"), 2] == 8
    assert table.sel({"a": "x", "b": "0"}).to_pandas().to_numpy().tolist() == [[3, 4, 5]]
    assert repr(table).splitlines()[:2] == ["a  b  c=0  c=1  c=2", "x  1    0    1    2"]
    assert len(repr(bn.Table(np.zeros((1000, 1000)), {"a": 1000, "b": 1000}))) < 2000
    with pytest.raises(bn.DataError, match="'z' is not among the states of 'a'"):
        table.sel({"a": "z"})
    with pytest.raises(KeyError, match="'d' is not among"):
        table.sel({"d": 0})


def test_tables_compare_by_label():
    table = bn.Table([[1, 2], [3, 4]], {"a": ["x", "y"], "b": 2})
    assert table == bn.Table([[3, 1], [4, 2]], {"b": 2, "a": ["y", "x"]})
    assert table != bn.Table([[1, 2], [3, 4]], {"a": ["y", "x"], "b": 2})
    assert table != bn.Table([[1, 2], [3, 4]], {"a": ["x", "z"], "b": 2})


@pytest.mark.parametrize(
    ("column", "options", "states"),
    [
        (["b", "B", "a"], None, ("B", "a", "b")),
        (np.array(["b", "a"]), None, ("a", "b")),
        (np.array([True, False]), None, (False, True)),
        (pd.array([True, True], "boolean"), None, (True,)),
        ([10.0, 2.0], None, (2, 10)),
        (np.array([2.0**60, -0.0]), None, (0, 2**60)),
        (np.array([2**64 - 1, 2**64 - 2], "u8"), None, (2**64 - 2, 2**64 - 1)),
        ([2, "5more", "2"], None, ("2", "5more")),
        (pd.Categorical(["lo"], ["lo", "mid", "hi"]), None, ("lo", "mid", "hi")),
        (pd.Categorical(["lo"], ["lo", "mid", "hi"]), ["x", "lo"], ("x", "lo")),
        (pd.Categorical([0.5, 1.5]), None, (0.5, 1.5)),
        (pa.DictionaryArray.from_arrays([0, 2], ["z", "unused", "a"]), None, ("a", "z")),
        (np.array([0.1], "f4"), [0.2, 0.1], (0.2, 0.1)),
        ([1, 0], ["0", "1"], ("0", "1")),
        (np.array([True]), ["FALSE", "TRUE"], ("FALSE", "TRUE")),
        (jnp.array([3, 1]), jnp.array([3, 2, 1]), (3, 2, 1)),
    ],
)
def test_where_states_come_from(column, options, states):
    counts = bn.count("[X]", {"X": column}, states=options if options is None else {"X": options})
    assert counts.states["X"] == states
    assert list(map(type, counts.states["X"])) == list(map(type, states))
    assert counts["X"].values.sum() == len(column)


def test_dates_are_labels():
    days = pd.to_datetime(["2026-01-02", "2026-01-01", None, "2026-01-02"]).as_unit("ns")
    table = bn.count("[X]", pd.DataFrame({"X": days}), missing="drop")["X"]
    assert table.states["X"] == (days[1], days[0])
    assert table.values.tolist() == [1, 2]


def test_a_dataset_round_trips():
    data = bn.encode(xy("b1 a? b0"), states={"Y": [1, 0, 2]})
    assert data.states == {"X": ("a", "b"), "Y": (1, 0, 2)}
    assert data.codes.tolist() == [[1, 0], [0, -1], [1, 1]]
    assert pa.table(data).to_pydict() == xy("b1 a? b0")
    again = bn.encode(data.to_pandas())
    assert (again.states, again.codes.tolist()) == (data.states, data.codes.tolist())
    on_device = bn.Dataset(jnp.asarray(data.codes), data.states)
    assert bn.count(XY, on_device, missing="drop") == bn.count(XY, xy("b1 b0"))


def test_encoding_a_stream_whose_states_outgrow_a_byte():
    parts = [{"X": np.array([5, 3])}, {"X": list(range(300, 0, -1))}]
    data = bn.encode(iter(parts))
    assert data.to_pandas()["X"].tolist() == [5, 3, *range(300, 0, -1)]


def test_a_model_built_by_hand():
    states = {"X": ["a", "b"], "Y": 2}
    given_x = bn.Table([[0.4, 0.8], [0.6, 0.2]], {"Y": 2, "X": ["b", "a"]})
    model = bn.Model(XY, states, {"X": [0.25, 0.75], "Y": given_x})
    assert model["Y"].values.tolist() == [[0.8, 0.2], [0.4, 0.6]]
    assert model.log_likelihood(xy("a1")) == approx(np.log(0.05))
    assert model.log_likelihood(bn.count(XY, xy("b1 b1"))) == approx(2 * np.log(0.45))
    assert model.counts is None
    with pytest.raises(bn.DataError, match="label 'z'"):
        model.log_likelihood(bn.count(XY, xy("z1")))
    with pytest.raises(bn.DataError, match="no counts"):
        model.update(xy("a1"))
    for table, message in ([0.5, 0.6], "sums to 1.1"), ([2, -1], "holds -1"), ([1], "shape"):
        with pytest.raises(bn.DataError, match=message):
            bn.Model(XY, states, {"X": table, "Y": given_x})


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (2, [[3, 2], [2, 3]]),
        ([1, 3], [[2, 3], [1, 4]]),
        ([[0, 1], [2, 3]], [[1, 1], [2, 4]]),
        (bn.Table([[2, 0], [3, 1]], {"Y": 2, "X": ["b", "a"]}), [[1, 1], [2, 4]]),
    ],
)
def test_a_prior_for_one_node(prior, expected):
    model = bn.fit(XY, xy("a0 b1"), prior={"Y": prior})
    assert model["Y"].values == approx(expected / np.sum(expected, axis=1, keepdims=True))
    assert model["X"].values.tolist() == [0.5, 0.5]


def test_a_graph_comes_back_from_its_string_or_refuses_the_name():
    graph = bn.Graph([("z", "M. Work"), ("é", "M. Work")], nodes=["alone"])
    again = bn.Graph.from_string(graph.to_string())
    assert (again.nodes, again.edges) == (graph.nodes, graph.edges)
    for name in 0, "", "a:b", "a|b", "(0, 5]", " a", "a\n":
        with pytest.raises(ValueError, match="cannot hold the name"):
            bn.Graph(nodes=[name]).to_string()
