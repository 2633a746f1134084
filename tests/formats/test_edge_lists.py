"""Edge lists as people and programs save them."""

import tracemalloc

import pyarrow as pa
import pytest

import bncount as bn
from bncount.formats.edge_lists import read_graph


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "edges").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_graph(tmp_path / "edges")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nb,c",
        "\ufeffFrom;To\r\n\r\n a ; b \r\n;\r\nb;c\r\n",
        "a\tb\rb\tc\r",
        "# comment\na   b\n  b c  # why\n",
        "a|b\nb|c\na|b\n",
        "a,b,\nb,c,\n",
        "a, b\nb, c\n",
        "child,parent\nb,a\nc,b\n",
        '"","from","to"\n"1","a","b"\n"2","b","c"\n',
        '"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n',
        "     from to\n[1,] a    b\n[2,] b    c\n",
        ",source,target,weight\n0,a,b,0.5\n1,b,c,\n",
        "Source,Target,Type\na,b,Directed\nb,c,Directed\n",
        "a b {}\nb c {'weight': 1, 'x': 'a -> b'}\n",
        "a b 0.5\nb c 2\n",
        "My network, as of May\n\nfrom,to\na,b\nfrom,to\nb,c\n",
        "a -> b\nb-->c;\n",
        'c <- "b"\na → b\n',
        "a -> b -> c\n",
        "```csv\nsep=,\na,b\nb,c\n```\n",
        "[a][b|a]\n[c|b]\n",
    ],
)
def test_each_form_gives_the_same_graph(read, text):
    assert read(text) == bn.Graph([("a", "b"), ("b", "c")])


@pytest.mark.parametrize(
    ("text", "edges", "lone"),
    [
        ("blood type,été\nage,\n", [("blood type", "été")], ["age"]),
        ('from,to\n"a,b",c\nd,\n', [("a,b", "c")], ["d"]),
        ("from,to\na->b,NA\n", [("a->b", "NA")], []),
        ("blood type -> x-ray\nmy age\n", [("blood type", "x-ray")], ["my age"]),
        ("info->x\nphoto-op->x", [("info", "x"), ("photo-op", "x")], []),
        ("0 1\n01 1\n", [("0", "1"), ("01", "1")], []),
        ("'=a,b\n", [("=a", "b")], []),
        ("a b\nc\n", [("a", "b")], ["c"]),
        ('"a #1" -> b # why\n', [("a #1", "b")], []),
        ("cause -> effect\nx <- effect\n", [("cause", "effect"), ("effect", "x")], []),
        ("a -> b\nsource\t->\ttarget\n", [("a", "b"), ("source", "target")], []),
        ("parent,child\nsource,target\n", [("source", "target")], []),
    ],
)
def test_names_stay_as_written(read, text, edges, lone):
    assert read(text) == bn.Graph(edges, nodes=lone)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no nodes"),
        ("a,b\nb,a\n", "cycle"),
        ("a,b\n\na,b,c\n", "line 3 has 3 cells"),
        ("0 1 2\n", "line 1 has 3 cells"),
        ("from,to\na,b\na,b,c\n", "line 3 has 3 cells"),
        ("a,b\nsource,target\n", "line 1 stands above"),
        ('a,"b\nb,c\n', "line 1 .* never closes"),
        ("a -> b\nb -- c\n", "line 2 .* without one direction"),
        ("a <-> b\n", "without one direction"),
        ("Source,Target,Type\na,b,Undirected\n", "line 2 .* without one direction"),
        ("a -> b, c\n", "line 1 is not of the form"),
        ("digraph {\na -> b\n}\n", "line 1 is not of the form"),
        ("My network\na,b\n", "line 1 has no ','"),
        ("cause,effect\n", "names no nodes"),
        ("[a][b|a][b]", "twice"),
        ("a,b\na,b\n# note\nc\n", "line 4 has no ','"),
        pytest.param("a,b\n" + "a," * 40_000, "line 2 has over 65,536 characters", id="long"),
        ("é,b".encode("cp1252"), "UTF-8"),
        ("a,b".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_what_is_unclear_is_refused_by_file_and_line(read, text, message):
    with pytest.raises(bn.DataError, match=f"edges: .*{message}"):
        read(text)


@pytest.mark.parametrize(("parent", "child"), [("src", "dst"), ("Cause", "Effect")])
def test_a_frame_of_arcs_takes_the_headings_that_a_file_does(read, parent, child):
    frame = pa.table({child: ["b"], parent: ["a"]})
    assert bn.Graph(frame) == read(f"{child},{parent}\nb,a\n") == bn.Graph([("a", "b")])


def test_repeated_lines_take_no_memory_of_their_own(read):
    text = "a,b\n" * 250_000
    tracemalloc.start()
    try:
        assert read(text) == bn.Graph([("a", "b")])
        assert tracemalloc.get_traced_memory()[1] < 25 * len(text)
    finally:
        tracemalloc.stop()
