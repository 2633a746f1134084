"""Questions about a model or a graph, and new names for a model."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import bncount as bn
from bncount.cli.demo import garden

PATTERN = bn.Pattern([("a", "c")], [("=b", "a"), ("d", "=b")], nodes=["lone"])


@pytest.mark.parametrize(
    ("flags", "settings", "evidence"),
    [
        ("", {}, {}),
        ("--given season=spring,autumn", {}, {"season": {"spring", "autumn"}}),
        ("--given 'wet=yes:8, no:.5'", {}, {"wet": {"yes": 8, "no": 0.5}}),
        ("--do rain=yes --given slippery=no", {"rain": "yes"}, {"slippery": "no"}),
        ("--do rain=yes:0.25,no:0.75", {"rain": {"yes": 0.25, "no": 0.75}}, {}),
    ],
)
def test_answers_are_the_library_s(run, flags, settings, evidence):
    model, line = bn.load("garden.bif").do(settings), f"garden.bif {flags} --json"
    assert run(f"query {line} wet")["values"] == model.query("wet", evidence).values.tolist()
    found = {table["names"][0]: table["values"] for table in run(f"query {line}")["tables"]}
    assert found == {node: t.values.tolist() for node, t in model.marginals(evidence).items()}
    chance = model.probability(evidence)
    assert [*run(f"query {line} --probability").values()] == pytest.approx([chance, np.log(chance)])
    best = run(f"query {line} --most-probable")
    assert dict(zip(*best.values(), strict=True)) == model.most_probable(evidence)
    rows = model.sample(50, seed=1, evidence=evidence)
    assert run(f"sample {line} -n 50 --seed 1") == pa.table(rows).to_pylist()


def test_answers_as_text(run):
    assert run("query model.npz --most-probable --given Y=0") == "X=a\nY=0\n"
    assert run("query model.npz").split() == "X=a X=b 0.75 0.25 Y=0 Y=1 0.5 0.5".split()
    line = "query model.npz --probability --given X=b --given Y=0"
    assert run(line).split() == ["probability", "0", "log_probability", "-inf"]
    assert run(f"{line} --json")["log_probability"] == "-Infinity"


def test_a_label_comes_before_a_list(run, mistake):
    bn.save(bn.fit("[t]", {"t": ["a", "b", "a,b", "a:1", "b:3"]}), "odd.npz")
    for text, expected in {
        "a,b": {"a,b": 1},
        "b,a": {"a": 0.5, "b": 0.5},
        "a:1,b:3": {"a:1": 0.5, "b:3": 0.5},
        'a:1:3,"a,b:1"': {"a:1": 0.75, "a,b": 0.25},
    }.items():
        found = run(f"query odd.npz t --given 't={text}' --json")
        pairs = zip(found["states"][0], found["values"], strict=True)
        assert {label: share for label, share in pairs if share} == pytest.approx(expected)
    bn.save(bn.fit("[x]", {"x": [1, 4, 9]}, states={"x": bn.Bins([3, 5])}), "bins.npz")
    assert run("query bins.npz x --given x=3.5 --json")["values"] == [0, 1, 0]
    assert run("""query bins.npz x --given 'x="(3, 5]","(5, inf]"' --json""")["values"][0] == 0
    mistake("query bins.npz x --given x=3,5", "neither '3,5' nor its part '3'")


def test_a_markov_network_answers_what_applies(run, mistake):
    bn.save(bn.fit_markov([("X", "Y")], "xy.csv"), "net.npz")
    assert run("query net.npz X --json")["values"] == pytest.approx([0.75, 0.25])
    assert run("impute net.npz gap.csv").split()[1] == "a,0"
    assert run("sample net.npz -n 1 --given X=b") == "X,Y\nb,1\n"
    assert run("score net.npz gap.csv --json")["log_likelihood"] == pytest.approx(np.log(1 / 4))
    mistake("query net.npz --do X=a", "needs a directed network")
    mistake("score net.npz gap.csv --by-node", "holds a Markov network")
    mistake("convert net.npz net.dot", "holds a Markov network")


def test_convert_renames_what_a_format_cannot_hold(run, mistake):
    model = bn.fit("[a b][c|a b]", {"a b": ["<5", ">5"], "c": [0, 1]})
    bn.save(model, "odd.npz")
    mistake("convert odd.npz odd.xdsl", "cannot hold .* convert --rename NODE=NAME or --relabel")
    run("convert odd.npz odd.xdsl --rename 'a b=size' --relabel 'a b=low,high' --relabel c=x,y")
    names = {"a b": "size"}, {"a b": ["low", "high"], "c": ["x", "y"]}
    assert bn.load("odd.xdsl") == model.rename(*names)
    run("convert garden.bif set.npz --do wet=no")
    assert bn.load("set.npz") == garden().do({"wet": "no"})


def test_questions_about_a_graph(run):
    assert run("graph garden.bif --children cloudy") == "sprinkler\nrain\n"
    assert run("graph garden.bif --children slippery") == ""
    assert run("graph [a][b][c|a:b] --blanket a --json") == {"blanket": ["b", "c"]}
    assert run("graph [a][b][c|a:b] --separated a,b") == "True\n"
    assert run("graph [a][b][c|a:b] --separated a,b,c --json") == {"separated": False}
    assert run("graph [a][b|a][c|b] --distance [c][b|c][a|b]") == "0\n"
    assert run("graph [a][b|a][c|b] --distance [a][c][b|a:c] --json") == {"distance": 2}
    assert run("graph [a][b|a] --pattern") == '"parent","child","decided"\n"a","b","no"\n'
    found = run("graph [a][b|a] --pattern --json")
    assert (found["kind"], found["undirected"]) == ("pattern", [["a", "b"]])


@pytest.mark.parametrize("pattern", [PATTERN, bn.Pattern([("a", "b")])])
def test_a_pattern_survives_dot_and_an_edge_list(run, pattern):
    bn.save(pattern, "first.dot")
    assert run("graph first.dot -o edges.csv") == run("show first.dot")
    run("graph edges.csv -o second.dot")
    assert bn.load("first.dot") == bn.load("second.dot") == pattern
    assert run("graph edges.csv --distance first.dot") == "0\n"


def test_only_a_pattern_s_edge_list_can_be_fitted(run, mistake):
    Path("theirs.dot").write_text("graph { X -- Y }")
    mistake("fit theirs.dot xy.csv", "without one direction; .*bncount graph FILE -o edges.csv")
    run("graph theirs.dot -o edges.csv")
    assert run("fit edges.csv xy.csv --json")["nodes"][1]["parents"] == ["X"]
    with pytest.raises(TypeError, match=r"keep a Pattern as \.dot"):
        bn.save(PATTERN, "pattern.bif")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("query model.npz X --probability", "takes no NODE"),
        ("query model.npz --probability --most-probable", "not allowed with"),
        ("query model.npz --given X=a,c", "its part 'c' is among the states of 'X'"),
        ("query model.npz --given X=a:1,b", "its part 'a:1'"),
        ("query model.npz --given X=a:1,a:2", "twice"),
        ("query model.npz --given X=a:-1,b:2", "finite number of 0 or more"),
        ("query model.npz --given X=a:0,b:0", "allows none"),
        ("query model.npz --most-probable --given X=b --given Y=0", "impossible"),
        ("query model.npz --do X=a,b", "--do sets 'X' to one label"),
        ("query model.npz --do X=a:1,b:1", "sum to 2"),
        ("query model.npz --do X=c", "not among the states"),
        ("query model.npz --plot out.txt", r"\.png"),
        ("sample model.npz -n 1 --given X=b --given Y=0 -o out.parquet", "impossible"),
        ("convert model.npz out.bif --rename X=Y", "would all be named 'Y'"),
        ("convert model.npz out.bif --rename X=", "needs a name"),
        ("convert model.npz out.bif --relabel Y=2", "a label for each state of 'Y'"),
        ("convert model.npz out.bif --relabel X=c,c", "'c'"),
        ("graph model.npz --blanket Z", "not among the nodes"),
        ("graph model.npz --separated X", "takes X,Y"),
        ("graph model.npz --separated X,Y,X", "each once"),
        ("graph model.npz --distance garden.bif", "only one of the two graphs"),
        ("graph model.npz --children X -o out.csv", "--output does not apply"),
    ],
)
def test_mistakes(mistake, line, message):
    mistake(line, message)
