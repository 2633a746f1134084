"""`bncount learn`."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bncount as bn
from bncount.formats.edge_lists import edge_list, read_graph, read_pattern


@pytest.fixture(autouse=True)
def forbidden(folder):
    Path("never.txt").write_text("rain -> wet\nwet -> rain\n")


@pytest.mark.parametrize(
    ("flags", "search", "options"),
    [
        ("", bn.hill_climb, {}),
        ("--bdeu 5 --max-parents 0", bn.hill_climb, {"score": bn.BDeu(5), "max_parents": 0}),
        (
            "--required '[season|wet]' --forbidden never.txt --start '[cloudy|rain]' --tabu 2",
            bn.hill_climb,
            {
                "required": [("wet", "season")],
                "forbidden": [("rain", "wet"), ("wet", "rain")],
                "start": "[cloudy|rain]",
                "tabu": 2,
            },
        ),
        (
            "--tiers wet,rain --tiers cloudy",
            bn.hill_climb,
            {"tiers": [["wet", "rain"], ["cloudy"]]},
        ),
        ("--forbidden [wet|rain]", bn.hill_climb, {"forbidden": [("rain", "wet")]}),
        ("--method chow-liu -t wet", bn.chow_liu, {"root": "wet"}),
        ("--method tan -t wet --score aic", bn.tan, {"target": "wet", "score": "aic"}),
        (
            "--method tan -t wet --columns rain,cloudy",
            bn.tan,
            {"target": "wet", "columns": ["rain", "cloudy"]},
        ),
        ("--method chow-liu --columns wet,rain", bn.chow_liu, {"columns": ["wet", "rain"]}),
    ],
)
def test_it_writes_the_librarys_graph(run, flags, search, options):
    expected = search("rows.csv", **options)
    nodes = run(f"learn rows.csv {flags} -o edges.csv --json")["nodes"]
    assert bn.Graph.from_parents({node["name"]: node["parents"] for node in nodes}) == expected
    assert read_graph(Path("edges.csv")) == expected
    assert run(f"learn rows.csv {flags}") == Path("edges.csv").read_text()


@given(st.lists(st.text("a#=,;\t \"'->[]`é1", max_size=4), min_size=3, max_size=3, unique=True))
def test_awkward_names_read_back(names):
    graph = bn.Graph([names[:2]], nodes=names)
    try:
        text = edge_list(graph)
    except bn.DataError:
        assert any(not name.strip(',;\t "') for name in names)
    else:
        Path("edges.csv").write_text(text, "utf-8")
        assert read_graph(Path("edges.csv")) == graph


def test_pc_s_pattern_is_kept_and_can_be_fitted(run):
    expected = bn.pc("rows.csv", alpha=0.05, max_given=2, method="x2")
    assert expected.undirected
    line = "learn rows.csv --method pc --alpha 0.05 --max-given 2 --statistic x2"
    found = run(f"{line} -o edges.csv --json")
    assert found["undirected"] == list(map(list, expected.undirected))
    run(f"{line} -o edges.dot")
    assert read_pattern(Path("edges.csv")) == bn.load("edges.dot") == expected
    run("fit edges.csv rows.csv -o out.npz")
    assert bn.load("out.npz").graph == expected.to_graph()


@pytest.mark.parametrize(("method", "search"), [("hill-climb", bn.hill_climb), ("pc", bn.pc)])
def test_resamples_give_each_arc_s_strength(run, method, search):
    arcs = bn.arc_strength("rows.csv", search=search, resamples=5, seed=1)
    line = f"learn rows.csv --method {method} --resamples 5 --seed 1 --threshold 0.9"
    found = run(f"{line} -o edges.csv --json")["arcs"]
    assert sorted(list(arc.values()) for arc in found) == sorted(arcs.to_pandas().values.tolist())
    assert read_graph(Path("edges.csv")) == arcs.to_graph(0.9)
    header, first, *_ = Path("edges.csv").read_text().replace('"', "").split()
    a, b, *numbers = first.split(",")
    assert header == "parent,child,strength,direction"
    assert list(map(float, numbers)) == [arcs.strength(a, b), arcs.direction(a, b)]


def test_a_search_takes_bins_and_gaps(run):
    lines = (f"{i / 7},{'' if i % 10 == 0 else i > 30}" for i in range(60))
    Path("raw.csv").write_text("\n".join(["x,y", *lines]))
    assert run("learn raw.csv --bins 2 --missing available --tiers y --tiers x").split()[1:] == [
        '"y","x"'
    ]
    [test] = run("independence raw.csv --test x,y --bins x=2 --missing available --json")
    assert test["df"] == 1 and test["p_value"] < 1e-9


def test_a_target_of_classes_is_not_binned_unawares(run, mistake):
    Path("raw.csv").write_text("\n".join(["x,y", *(f"{i},{i // 20}" for i in range(60))]))
    line = "cross-validate raw.csv --graph [x][y|x] --bins 2 --folds 2"
    mistake(f"{line} -t y --strict", "--bins cuts the target 'y' too")
    for flags in "-t x", "-t y --bins y=2", "-t y --states y=0,1,2":
        run(f"{line} {flags}")


def test_tests_are_the_library_s(run):
    line = "independence rows.csv --test rain,wet --test rain,sprinkler,cloudy,season"
    tests = [("rain", "wet"), ("rain", "sprinkler", ["cloudy", "season"])]
    expected = bn.independence(tests, "rows.csv", method="x2")
    found = run(f"{line} --statistic x2 --json")
    assert [row["given"] for row in found] == ["", "cloudy,season"]
    for name in "statistic", "df", "p_value", "reliable":
        assert [row[name] for row in found] == getattr(expected, name).tolist()
    assert run(line).startswith("x,y,given,statistic,df,p_value,reliable\n")


@pytest.mark.parametrize(
    "line",
    [
        "learn rows.csv --method pc",
        "learn rows.csv --resamples 2",
        "graph garden.bif --pattern",
        "query garden.bif --given wet=yes",
        "query garden.bif rain --do cloudy=no",
    ],
)
def test_pictures(run, line):
    pytest.importorskip("matplotlib")
    pytest.importorskip("pygraphviz")
    assert run(f"{line} --plot out.svg") == run(line)
    assert "rain" in Path("out.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learn rows.csv --method tan", "needs --target"),
        ("learn rows.csv --method tan -t wet --score k2", "'k2' is not"),
        ("learn rows.csv -t wet", "--target needs --method"),
        ("learn rows.csv --method chow-liu --tabu 1", "--tabu does not apply"),
        ("learn rows.csv --required [wet|rain] --forbidden never.txt", "also in --forbidden"),
        ("learn rows.csv --forbidden absent.txt", "'absent.txt' is neither a file"),
        ("learn rows.csv -o rows.csv", "also an input"),
        ("learn ~rows.csv", "~rows.csv"),
        ("learn ''", "is empty"),
        ("learn xy.csv --weights w --states X=a", "--unknown missing"),
        ("learn gap.csv", "--missing drop"),
        ("learn rows.csv --alpha 0.1", "--alpha does not apply"),
        ("learn rows.csv --method pc --bdeu 1", "--bdeu does not apply"),
        ("learn rows.csv --method pc --alpha 1", "between 0 and 1"),
        ("learn rows.csv --tiers wet --tiers wet,rain", "--tiers has 'wet' in both"),
        ("learn rows.csv --tiers wte", "no column 'wte'"),
        ("learn rows.csv --threshold 0.5", "needs --resamples"),
        ("learn rows.csv --resamples 0", "--resamples must be"),
        ("learn rows.csv --plot out.jpg", "must end in .png"),
        ("independence rows.csv --test wet", "takes X,Y"),
        ("independence rows.csv --test wet,rian", "no column 'rian'"),
        ("independence odd.csv --test X,w --strict", "for them; give fewer columns"),
        ("independence new.csv --test X,Y", "one row"),
    ],
)
def test_mistakes(mistake, line, message):
    mistake(line, message)
