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
from bncount.learn.structure.strength import ArcStrength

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
    plot.posteriors(ODD, {"$x$": "<b>"}, tmp_path / "bars.svg")
    for name in "network.svg", "table.svg", "bars.svg":
        assert set(LABELS) <= texts((tmp_path / name).read_bytes())
    figure = plot.network(ODD, tmp_path / "network.png")
    assert set(words(figure)) - set(LABELS) <= {r"\u65e5\u672c"}  # where no font has 日本
    assert (tmp_path / "network.png").read_bytes()[:4] == figure._repr_png_()[0][:4] == b"\x89PNG"


def links(figure):
    """The width of each edge that is drawn, by a pair of names or, with no arrow, a set of two."""
    lines, heads, outlines = figure.axes[0].collections
    boxes = dict(zip(words(figure), (p.get_extents() for p in outlines.get_paths()), strict=False))
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes.values(), 2))
    names = figure.axes[0].texts[: len(boxes)]
    assert all(boxes[t.get_text()].contains(*t.get_position()) for t in names)

    def touched(point):
        [node] = [n for n, box in boxes.items() if box.padded(3).contains(*point)]
        return node

    found, arrows = {}, [head.vertices for head in heads.get_paths()]
    for curve, width in zip(lines.get_paths(), lines.get_linewidths(), strict=True):
        start, end = curve.vertices[[0, -1]]
        tips = [a[0] for a in arrows if np.allclose(a[1:3].mean(axis=0), end)]
        kind = tuple if tips else frozenset
        found[kind([touched(start), touched(tips[0] if tips else end)])] = width
    return found


@pytest.mark.parametrize("name", ["alarm", "hepar2"])
def test_each_arrow_joins_its_boxes_and_no_boxes_overlap(drawing, public_data, name):
    graph = bn.load(public_data / f"networks/{name}.bif.gz").graph
    assert links(plot.network(graph)).keys() == set(graph.edges)


def test_undirected_edges_have_no_arrow(drawing):
    pattern = bn.Pattern([("a", "c"), ("b", "c")], [("d", "a"), ("d", "e")])
    lines = {frozenset("ad"), frozenset("de")}
    assert links(plot.network(pattern)).keys() == {("a", "c"), ("b", "c"), *lines}
    tables = [bn.Table(np.ones([2] * len(c)), dict.fromkeys(c, 2)) for c in ("abc", "cd")]
    found = links(plot.network(bn.MarkovNetwork(tables)))
    assert found.keys() == set(map(frozenset, ["ab", "ac", "bc", "cd"]))


def test_strength_is_width_even_where_the_likelier_directions_form_a_cycle(drawing):
    votes = {"ab": 10, "bc": 9, "ca": 6, "ac": 1, "cd": 2, "dc": 2, "de": 1}
    strengths = ArcStrength("abcde", {tuple(arc): n for arc, n in votes.items()}, 10)
    expected = {("a", "b"): 4, ("b", "c"): 3.6, ("c", "a"): 2.8, frozenset("cd"): 1.6}
    assert links(plot.network(strengths)) == pytest.approx(expected)
    assert links(plot.network(strengths, threshold=0.1))["d", "e"] == pytest.approx(0.4)
    with pytest.raises(ValueError, match="threshold="):
        plot.network(strengths, threshold=50)


def test_bars_are_the_posteriors_and_evidence_is_marked(drawing):
    model = bn.fit(XY, xy("a0 a0 a0 a1 b1 b1 b1 b0 b2"))
    figure = plot.posteriors(model, {"Y": 0})
    assert " ".join(words(figure)) == "X a 75.0% b 25.0% Y observed 0 100% 1 0% 2 0%"
    lengths = [path.get_extents().width for path in figure.axes[0].collections[-2].get_paths()]
    assert np.divide(lengths[2:5:2], lengths[1]) == pytest.approx([0.75, 0.25])
    soft = "X|a|20.0%|b|80.0%|Y|soft evidence|0|0%|1|80.0%|2|20.0%"
    assert "|".join(words(plot.posteriors(model, {"Y": {1, 2}}))) == soft
    markov = bn.MarkovNetwork([bn.Table([[1, 3], [1, 1e-30]], {"p": 2, "q": 2})])
    assert words(plot.posteriors(markov, {"q": 1}))[:5] == ["p", "0", ">99.9%", "1", "<0.1%"]


def test_many_states_share_a_bar_and_a_part_is_exact(drawing):
    model = bn.fit("[x]", {"x": [0, 1, 1, 2, 3, 3, 3, 4]})
    found = words(plot.posteriors(model, bars=3))
    assert found == ["x", "1", "25.0%", "3", "37.5%", "3 others", "37.5%"]
    chain = bn.fit("[a][b|a][c|b]", {"a": [0, 0, 1, 1], "b": [0, 0, 0, 1], "c": [0, 0, 0, 1]})
    *part, note = words(plot.posteriors(chain, {"c": 0}, nodes="a"))
    assert part[:7] == ["a", "0", "66.7%", "1", "33.3%", "c", "observed"]
    assert note == "2 of 3 nodes; the rest are summed out"


def test_long_edges_of_bins_are_rounded_but_stay_apart(drawing):
    edges = [1 / 3, 0.33334 + 1e-12, 7.9104, 1e6 / 3]
    model = bn.fit("[x]", {"x": [0.1]}, states={"x": bn.Bins(edges)})
    short = set(bn.Bins([0.33333, 0.33334, 7.9104, 333333]))
    assert short <= set(words(plot.posteriors(model))) & set(words(plot.table(model, "x")))


def test_mistakes_in_drawing_posteriors(drawing):
    model = bn.fit(XY, xy("a0 b1"))
    with pytest.raises(bn.DataError, match="impossible"):
        plot.posteriors(model, {"X": "a", "Y": 1})
    with pytest.raises(TypeError, match="name the file with path="):
        plot.posteriors(model, "bars.png")
    with pytest.raises(TypeError, match="not a Counts"):
        plot.posteriors(model.counts)
    wide = bn.fit(bn.Graph(nodes=range(601)), np.arange(10)[:, None].repeat(601, axis=1))
    with pytest.raises(ValueError, match=r"6,010 bars.*nodes="):
        plot.posteriors(wide)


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


def test_a_sparse_table_is_drawn_as_a_dense_one_would_be(drawing):
    rng = np.random.default_rng(0)
    data = {"a": rng.integers(0, 9, 900), "b": rng.integers(0, 20, 900), "c": rng.random(900) < 0.3}

    def drawn(**options):
        return words(plot.table(bn.fit("[a][b][c|a:b]", data, prior=1, **options), "c", thin=5))

    assert drawn(max_cells=50) == (dense := drawn())
    assert "Shortened from 180 rows x 2 columns" in dense
    huge = drawn(states={"a": 10**5, "b": 10**5})
    assert "Shortened from 10,000,000,000 rows x 2 columns" in huge
