"""Text and notebook displays, and bncount.plot."""

import itertools
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import XY, xy
from random_models import random_model

import bncount as bn
from bncount import plot
from bncount.core.flat_tables import NodeTables

LABELS = ["$x$", "<b>", 'a"b', "日本", r"\N $\frac{", "&amp;"]
ODD = random_model(0, dict.fromkeys(LABELS, LABELS))


def texts(markup):
    """The text of each element, which must be well formed."""
    return {"".join(e.itertext()) for e in ElementTree.fromstring(markup).iter()}


def test_counts_and_models_list_their_nodes():
    counts = bn.count(XY, xy("a0 b1 b2")) * 1000
    body = ["node  parents  states", "X              a, b", "Y     X        0, 1, 2"]
    assert repr(counts).splitlines() == ["Counts: 2 nodes, 1 edge, 3,000 rows", *body]
    lines = NodeTables.__repr__(bn.estimate(counts)).splitlines()
    assert lines == ["Model: 2 nodes, 1 edge, 5 parameters", *body]


def test_large_things_show_their_ends():
    table = bn.Table(np.arange(10**6).reshape(10, 100, 1000), {"a": 10, "b": 100, "c": 1000})
    *lines, last, note = repr(table).splitlines()
    assert (len(lines), note) == (21, "[1,000 rows x 1,000 columns]")
    assert last.split()[:3] + last.split()[-1:] == ["9", "99", "999000", "999999"]
    assert len(table._repr_html_()) < 20_000
    states = {f"{'long' * 50}{i}": 5000 if i else 1 for i in range(300)}
    model = bn.Model(bn.Graph(nodes=states), states, {n: [1 / r] * r for n, r in states.items()})
    for text in NodeTables.__repr__(model), repr(model[model.graph.nodes[-1]]):
        assert "long299" in text
        assert len(text.splitlines()) < 50 and max(map(len, text.splitlines())) < 200


def test_labels_cannot_break_the_columns_or_steer_the_terminal():
    table = bn.Table([[1], [2], [3], [4]], {"a": ["日本", "x\ny", "\x1b[2J", ""], "b": ["c"]})
    assert repr(table).splitlines() == [
        "        a  b=c",
        "     日本    1",
        r"   'x\ny'    2",
        r"'\x1b[2J'    3",
        "       ''    4",
    ]


def test_notebook_displays_keep_labels_as_text():
    child = max(LABELS, key=lambda node: len(ODD.graph.parents(node)))
    assert set(LABELS) <= texts(ODD._repr_html_())
    assert {f"{child}={label}" for label in LABELS} <= texts(f"<p>{ODD[child]._repr_html_()}</p>")
    assert "$x$" not in ODD._repr_html_()  # or it would be set as TeX


@pytest.fixture
def drawing():
    pytest.importorskip("matplotlib")
    pytest.importorskip("pygraphviz", minversion="2")


def words(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_pictures_keep_labels_as_text(drawing, tmp_path):
    plot.network(ODD, tmp_path / "network.svg")
    plot.table(bn.Table(np.eye(6), {"$a$": LABELS, "<i>": LABELS}), path=tmp_path / "table.svg")
    for name in "network.svg", "table.svg":
        assert set(LABELS) <= texts((tmp_path / name).read_bytes())
    figure = plot.network(ODD, tmp_path / "network.png")
    assert set(words(figure)) - set(LABELS) <= {r"\u65e5\u672c"}  # where no font has 日本
    assert (tmp_path / "network.png").read_bytes()[:4] == figure._repr_png_()[0][:4] == b"\x89PNG"


@pytest.mark.parametrize("name", ["asia", "alarm", "hepar2"])
def test_each_arrow_joins_its_boxes_and_no_boxes_overlap(drawing, public_data, name):
    graph = bn.load(public_data / f"networks/{name}.bif.gz").graph
    figure = plot.network(graph)
    curves, heads, outlines = (kind.get_paths() for kind in figure.axes[0].collections)
    boxes = dict(zip(words(figure), (path.get_extents() for path in outlines), strict=True))
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes.values(), 2))
    assert all(boxes[t.get_text()].contains(*t.get_position()) for t in figure.axes[0].texts)

    def touched(path):
        [node] = [n for n, box in boxes.items() if box.padded(3).contains(*path.vertices[0])]
        return node

    assert sorted(zip(map(touched, curves), map(touched, heads), strict=True)) == sorted(
        graph.edges
    )


def test_graphs_without_edges_are_drawn_and_huge_ones_refused(drawing):
    assert words(plot.network("[a]")) == ["a"]
    with pytest.raises(ValueError, match="too large to draw: its 200 nodes and 19,900 edges"):
        plot.network(list(itertools.combinations(range(200), 2)))


def test_the_heat_map_marks_thin_rows(drawing):
    model = bn.fit(XY, xy("a0 a0 a0 a1 b1"), states={"X": [*"abc"]}, prior=0)
    figure = plot.table(model, "Y", thin=4)
    cells = ["0.750", "0.250", "0", "1", "0.500", "0.500"]
    note = "* Grey, with under 4 rows of data: 2 of 3"
    heads = ["P(Y | X)", "Y", "0", "1", "X", "a", "b", "c"]
    assert words(figure) == [*heads, *cells, "data", "4", "* 1", "* 0", note]
    colors = np.asarray(figure.axes[0].collections[0].get_array())[..., :3]
    assert (np.ptp(colors, axis=-1) == 0).all(axis=1).tolist() == [False, True, True]
    assert colors[0, 0].sum() < colors[0, 1].sum()
    part = words(plot.table(model.counts, "Y", given={"X": "a"}, thin=0))
    assert part == ["Counts of X = a, Y", "Y", "0", "1", "3", "1", "data", "4"]


def test_a_large_heat_map_is_shortened(drawing):
    model = random_model(0, {"a": range(300), "b": range(300)})
    found = words(plot.table(model, model.graph.edges[0][1]))
    assert "data" not in found and len(found) < 1400
    assert found[-1] == "Shortened from 300 rows x 300 columns"


def test_mistakes_in_drawing(drawing, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"end the name in one of \.png"):
        plot.network(XY, tmp_path / "a.doc")
    with pytest.raises(TypeError, match=r"table\(model, node\)"):
        plot.table(ODD)
    with pytest.raises(KeyError, match="is not among the nodes"):
        plot.table(ODD, "q")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ModuleNotFoundError, match='pip install matplotlib "pygraphviz>=2"'):
        plot.network(XY, tmp_path / "a.png")
    assert list(tmp_path.iterdir()) == []
