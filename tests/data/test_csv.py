"""CSV as people save it."""

import csv
import io

import pyarrow as pa
import pytest
from helpers import XY, xy
from hypothesis import given
from hypothesis import strategies as st

import bncount as bn
from bncount.data.sources import csv as csv_source
from bncount.data.sources import csv_blocks
from bncount.data.sources.files import file_chunks


@pytest.fixture
def saved(tmp_path):
    def save(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


SAVED_FORMS = {
    "clean": "X,Y\na,0\nb,1\nb,1\n",
    "semicolons": "X;note;Y\na;1,5;0\nb;2,5;1\nb;;1\n",
    "tabs": "X\tY\na\t0\nb\t1\nb\t1\n",
    "bars": "X|Y\na|0\nb|1\nb|1\n",
    "bom": '\ufeff"X","Y"\na,0\nb,1\nb,1\n',
    "crlf": "X,Y\r\na,0\r\nb,1\r\nb,1\r\n",
    "cr": "X,Y\ra,0\rb,1\rb,1\r",
    "no last newline": "X,Y\na,0\nb,1\nb,1",
    "spaces": " X , Y \n a , 0 \nb, 1\nb\u00a0,1\n",
    "quotes": '"X","Y"\n"a","0"\nb,"1"\n"b",1\n',
    "spaces before quotes": '"Y", "X"\n0, "a"\n1, "b"\n1, "b"\n',
    "lines in a cell": 'X,note,Y\na,"one\ntwo,3",0\nb,5" disk,1\nb,"""",1\n',
    "blank rows": "\nX,Y\n\na,0\n,\n  \nb,1\n , \nb,1\n\n\n",
    "blank rows, other columns": "X,Y,Z\na,0,\n,,\nb,1,\nb,1,z\n",
    "title": "Survey of X, Y and Z\n\nX;Y\na;0\nb;1\nb;1\n",
    "padded title": "Survey,\n,\nX,Y\na,0\nb,1\nb,1\n",
    "sep line": "sep=;\nX;Y\na;0\nb;1\nb;1\n",
    "write.csv": '"","X","Y"\n"1","a",0\n"2","b",1\n"3","b",1\n',
    "write.table": '"X","Y"\n"1","a",0\n"2","b",1\n"3","b",1\n',
    "spaces between": "X Y\na 0\nb 1\nb 1\n",
    "R spaces": '"X" "Z" "Y"\n"1" "a" "(0, 1]" 0\n"2" "b" "(1, 2]" 1\n"3" "b" "1,2" 1\n',
    "spaces, unquoted row names": "X Y Z\n1 a 0 0\n2 b 1 0\n3 b 1 1\n",
    "spaces inside cells": "X,a b,Y\na,c d,0\nb,c d,1\nb,d c,1\n",
    "lower case": "x,y\na,0\nb,1\nb,1\n",
    "exact case wins": "x,X,Y\nq,a,0\nq,b,1\nq,b,1\n",
    "trailing delimiters": "X,Y,\na,0,\nb,1,\nb,1,\n",
    "trailing in rows": "X,Y\na,0,\nb,1,\nb,1,\n",
    "whole floats": "X,Y\na,0.0\nb,1.0\nb,1\n",
    "a delimiter in spaced quotes": 'X, note, Y\na, "p,q", 0\nb, r, 1\nb, "s\nt", 1\n',
    "title with a comma": "Survey, 2026\nX,Y\na,0\nb,1\nb,1\n",
    "title of the names": "x,y,\n,,\nX,Y,Z\na,0,1\nb,1,1\nb,1,1\n",
    "unquoted row names": "X,Y\n1,a,0\n2,b,1\n3,b,1\n",
    "blank headings": "X,,,Y\na,1,1,0\nb,1,1,1\nb,1,1,1\n",
}


@pytest.mark.parametrize("text", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_each_form_gives_the_clean_counts(saved, text):
    counts = bn.count(XY, saved(text))
    assert counts.states == {"X": ("a", "b"), "Y": (0, 1)}
    assert counts["Y"].values.tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize(
    "form",
    sorted(
        SAVED_FORMS.keys()
        - {"lower case", "title with a comma", "title of the names", "blank headings"}
        - {"spaces between"}
    ),
)
@pytest.mark.filterwarnings("ignore:column 'note'.*numbers with a comma")
def test_encode_finds_the_header_without_a_graph(saved, form):
    data = bn.encode(saved(SAVED_FORMS[form]))
    assert bn.count(XY, data) == bn.count(XY, xy("a0 b1 b1"))


@pytest.mark.parametrize(
    ("cells", "states"),
    [
        ("10 2 -3", (-3, 2, 10)),
        ("1e+05 2.0", (2, 100_000)),
        ("01 1", ("01", "1")),
        ("1.0 1.5 beta", ("1.0", "1.5", "beta")),
        ("AA Aa aa", ("AA", "Aa", "aa")),
        ("None yes True na", ("None", "True", "na", "yes")),
        ("9007199254740993 9007199254740992", (9007199254740992, 9007199254740993)),
        ("X a", ("X", "a")),
    ],
)
def test_label_types(saved, cells, states):
    assert bn.count("[X]", saved("\n".join(["X", *cells.split()]))).states["X"] == states


def test_a_column_is_typed_over_all_its_files(saved):
    files = [saved("X\n2\n1.0\n", "a.csv"), saved("X\n2\n5more\n", "b.csv")]
    assert bn.count("[X]", files)["X"] == bn.Table([1, 2, 1], {"X": ["1.0", "2", "5more"]})


@pytest.mark.parametrize("spelling", ["", *"NA N/A #N/A <NA> NaN nan NULL null ?".split()])
def test_missing_cells(saved, spelling):
    path = saved(f"X,Y\na,0\n {spelling},1\n")
    with pytest.raises(
        bn.DataError, match=r"rows.csv: column 'X'.*na_values.*missing='drop'"
    ) as error:
        bn.count(XY, path)
    assert repr(spelling) in str(error.value)
    assert bn.count(XY, path, missing="drop").n_rows == 1
    assert bn.count(XY, path, states={"X": ["a", spelling]})["X"].values.tolist() == [1, 1]
    other = bn.count(XY, bn.scan_csv(path, na_values=["a"]), missing="drop")
    assert other.states["X"] == (spelling,)


def test_rows_that_only_look_like_filler_are_counted(saved):
    assert bn.count(XY, saved("X,Y,Z\na,0,\n,,z\n"), missing="available").n_rows == 2
    assert bn.count("[A][C|A]", saved("A,C,G,T\nA,C,G,T\nA,G,G,C\n")).n_rows == 2


def test_declared_states_find_numbers(saved):
    counts = bn.count(
        XY, saved("X,Y\n0.50,1\n1.5,2.0\n"), states={"X": [0.5, 1.5], "Y": ["1", "2"]}
    )
    assert counts["Y"].values.tolist() == [[1, 0], [0, 1]]


def test_weights_in_a_long_file_whose_columns_share_their_labels(saved):
    path = saved("X,w\n" + "0,2\n1,3\n1,2\n" * 6000)
    assert bn.count("[X]", path, weights="w")["X"].values.tolist() == [12_000, 30_000]


def test_options(saved):
    path = saved("é:0:2\né:1: 0.5\n".encode("cp1252"), "rows.data")
    source = bn.scan_csv(path, delimiter=":", encoding="cp1252", names=["X", "Y", "w"])
    for _ in range(2):
        assert bn.count(XY, source, weights="w") == bn.count(XY, xy("é0 é1"), weights=[2, 0.5])
    wide = saved("X\tY\r\né\t0\r\n".encode("utf-16"))
    assert bn.count(XY, bn.scan_csv(wide, encoding="utf-16")) == bn.count(XY, xy("é0"))
    numbered = bn.count([(1, 0)], bn.scan_csv(saved("0,1\n1,1\n"), names=range(2)))
    assert numbered[0].values.tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("suffix", "codec"), [("gz", "gzip"), ("bz2", "bz2"), ("zst", "zstd"), ("lz4", "lz4")]
)
def test_compression(saved, suffix, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(SAVED_FORMS["clean"].encode())
    path = saved(sink.getvalue().to_pybytes(), f"rows.csv.{suffix}")
    assert bn.count(XY, path) == bn.count(XY, xy("a0 b1 b1"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("X,Y\na,0\nb\nb,1\n", "1 cells where 2 were expected: 'b'"),
        ("X,Y\na,0\nb,1,2\n", "3 cells where 2 were expected: 'b,1,2'"),
        ("X,Y\na,0,5\na,1,5\n", "3 cells where 2"),
        ('X,Y\na,"0\nb,1\n', "quoted cell never closes"),
        ("X,Y\né,0\n".encode("cp1252"), "encoding="),
        (b"X,Y\n" + b"a,0\n" * 300_000 + b"\xe9,0\n", "encoding="),
        ("X,Y\na,0\n".encode("utf-16"), "encoding="),
        ("X,Y\na,0\n".encode("utf-16-le"), "no column.*encoding"),
        ("X,Y,Y\na,0,0\n", "2 columns named 'Y'"),
        ("X,Z\na,0\n", r"no column 'Y'; its columns are \['X', 'Z'\]"),
        ("X,Y\n0.5,0\n", "'X' holds 0.5"),
        ("", "empty"),
        ("X,Y\nParis, TX,0\nRome, GA,1\n", "3 cells where 2"),
        ('X,Y,note\na,0,"big\nb,1,\nb,1,"small\nb,1,\n', "stray quote.*big"),
        ("\ufeffX,Y,note\na,0,\n" * 2, "repeats the header"),
        ("p,q\nX,b\nX,Y\na,b\n", "no column 'X'"),
        ('X,Y,note\na,0,"big\n\nb,1," small\n', "stray quote.*big"),
        ("X Y\na 0\nb c 1\n", "3 cells where 2"),
    ],
    ids=range(18),
)
def test_errors_name_the_file_and_the_cause(saved, content, message):
    with pytest.raises(bn.DataError, match=rf"rows\.csv: .*{message}"):
        bn.count(XY, saved(content))


def test_a_row_of_data_is_not_taken_for_the_header(saved):
    with pytest.raises(bn.DataError, match=r"no column 0.*scan_csv"):
        bn.count([(0, 1)], saved("1,1\n1,0\n0,0\n"))
    with pytest.raises(bn.DataError, match="no column 'rain'"):
        bn.count("[rain]", saved("weather,wet\nsun,no\nrain,yes\nsun,no\n"))
    for text in "Smoker\n\nsmoker\nyes\nno\n", "Survey\nsmoker\nyes\nno\n":
        assert bn.count("[smoker]", saved(text)).states["smoker"] == ("no", "yes")


@pytest.mark.parametrize("cell", ["true", "TRUE", "True"])
def test_booleans_find_their_text(saved, cell):
    flags, path = {"X": [False, True]}, saved(f"X\n{cell}\n")
    model = bn.fit("[X]", flags)
    assert model.log_likelihood(path) == pytest.approx(-0.693147)
    for counts in model.update(path).counts, bn.count("[X]", [path, flags]):
        assert counts["X"].values.tolist() == [1, 2]


def test_update_types_a_file_as_one_fit_would(saved):
    model = bn.fit("[X]", saved("X\n1.0\n1.5\nbeta\n")).update(saved("X\n1.0\n1.5\n"))
    assert model.counts["X"] == bn.Table([2, 2, 1], {"X": ["1.0", "1.5", "beta"]})


def test_letter_case_must_be_unambiguous(saved):
    with pytest.raises(bn.DataError, match=r"'age' could be any of the columns \['AGE', 'Age'\]"):
        bn.count("[age]", saved("Age,AGE\n1,2\n"))
    with pytest.raises(bn.DataError, match="no column 'x'"):
        bn.count("[x][X]", saved("X,Y\n1,2\n"))


@given(
    st.lists(
        st.tuples(st.text('ab,"\n\r', max_size=9), st.integers(0, 2)), min_size=1, max_size=30
    ),
    st.integers(1, 40),
    st.sampled_from(["\n", "\r\n"]),
)
@pytest.mark.filterwarnings("ignore:.*that a stray quote has joined")
def test_blocks_may_end_anywhere(tmp_path_factory, rows, block_bytes, newline):
    columns = {"X": [f"<{text}>" for text, _ in rows], "Y": [number for _, number in rows]}
    text = io.StringIO(f'X,Y{newline}5" disk,0{newline}', newline="")
    text.seek(0, io.SEEK_END)
    csv.writer(text, lineterminator=newline, quoting=csv.QUOTE_NONNUMERIC).writerows(
        zip(*columns.values(), strict=True)
    )
    path = tmp_path_factory.mktemp("blocks") / "rows.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_blocks, "BLOCK_BYTES", block_bytes)
        patch.setattr(csv_source, "_HEAD_BYTES", 18)
        counts = bn.count(XY, path)
    assert counts == bn.count(XY, [columns, {"X": ['5" disk'], "Y": [0]}])


@pytest.mark.parametrize("other", ["True\nFalse\nTrue", "true\nfalse\ntrue"])
def test_booleans_from_two_programs_are_two_states(saved, other):
    files = [saved("a\nTRUE\nFALSE\n", "r.csv"), saved(f"a\n{other}\n")]
    for order in files, files[::-1]:
        apart = sum(bn.count("[a]", file) for file in order)
        for counts in bn.count("[a]", order), apart, bn.count("[a]", bn.encode(order)):
            assert [label.lower() for label in counts.states["a"]] == ["false", "true"]
            assert counts["a"].values.tolist() == [2, 3]
            assert counts == apart
    with pytest.warns(bn.DataWarning, match="only in case"):
        counts = bn.count("[a]", saved("a\nTrue\nTRUE\nmaybe\n"))
    assert counts.states["a"] == ("TRUE", "True", "maybe")


def test_a_header_and_a_row_of_data_are_not_mistaken_for_each_other(saved):
    with pytest.raises(bn.DataError, match="it is a header"):
        bn.count(XY, bn.scan_csv(saved("X,Y\na,0\n"), names=["X", "Y"]))
    with pytest.raises(bn.DataError, match=r"looks like data.*names="):
        bn.chow_liu(saved("39,gov,m\n50,firm,m\n28,gov,f\n"))
    with pytest.raises(bn.DataError, match="column 2 has cells, but no name"):
        bn.chow_liu(saved("Details,,,Values\na,b,c,d\n0,1,0,1\n"))
    assert bn.chow_liu(saved("1,2\n1,3\n2,2\n")).nodes == ("1", "2")
    assert bn.chow_liu(saved("0,1\n0,0\n1,1\n")).nodes == ("0", "1")


@pytest.mark.parametrize(
    "text",
    [
        'X,Y,note\na,0,"big\nb,1,\nb,1,5"\nb,1,\n',
        'note,X,Y\r\n",a,0\r\n\r\n",b,1\r\n,b,1\r\n',
        'X;note;Y\na;"big;0\nb;small";1\nb;;1\n',
    ],
)
def test_rows_between_stray_quotes_in_an_unread_column_are_reported(saved, text):
    with pytest.warns(bn.DataWarning, match="between two stray quotes") as caught:
        bn.count(XY, saved(text))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("rain wet\nyes no\nno no\n", {"rain": ("no", "yes"), "wet": ("no",)}),
        ("rain wet \r\nyes no \r\nno no \r\n", {"rain": ("no", "yes"), "wet": ("no",)}),
        ('"a b" "c"\n"1" "New York" 2\n', {"a b": ("New York",), "c": (2,)}),
        ('"a"\n"1" "x"\n"2" "y"\n', {"a": ("x", "y")}),
        ("town\nNew York\nLos Angeles\n", {"town": ("Los Angeles", "New York")}),
        ("home town\nRome\nOslo\nNew York\n", {"home town": ("New York", "Oslo", "Rome")}),
        ('"home town"\n"New York"\n', {"home town": ("New York",)}),
    ],
)
def test_spaces_between_cells_or_inside_them(saved, text, states):
    assert bn.encode(saved(text)).states == states
    assert bn.count(bn.Graph(nodes=states), saved(text)).states == states


def test_words_that_may_be_one_column_or_two(saved):
    path = saved("home town\nNew York\nLos Angeles\n")
    with pytest.warns(bn.DataWarning, match="'home town'.*read as several.*delimiter=','"):
        assert list(bn.encode(path).states) == ["home", "town"]
    assert list(bn.encode(bn.scan_csv(path, delimiter=",")).states) == ["home town"]
    assert bn.count("[home town]", path).states["home town"] == ("Los Angeles", "New York")
    with pytest.warns(bn.DataWarning, match="read as one"):
        assert list(bn.encode(saved("rain  wet\nyes   no\nno    no\n")).states) == ["rain  wet"]
    with pytest.raises(bn.DataError, match="no column 'age'"):
        bn.count("[age]", saved("age group,sex\nyoung adult,m\n"))


def test_a_file_from_genie(public_data):
    rows = bn.encode(public_data / "more_formats" / "mikolajww_Holmes_alarm_data.txt")
    assert rows.states == dict.fromkeys(["Alarm", "Burglary", "Earthquake"], ("No", "Yes"))


def test_each_column_reports_its_quoted_spellings_of_a_gap(saved):
    def quoted(source):
        [chunk] = file_chunks([source], None)
        return {name: set(coded.dialect.quoted) for name, coded in chunk.columns.items()}

    path = saved('a,b,c\n"NA",NA,"x,""NA"""\nNA,"",NA\n?,"?", "null"\n')
    assert quoted(path) == {"a": {"NA"}, "b": {"?"}, "c": {"null"}}
    assert quoted(bn.scan_csv(path, na_values=["NA"])) == {"a": set(), "b": set(), "c": set()}


def test_an_apostrophe_comes_off_a_heading_only_to_match_a_name(saved):
    path = saved("'=a,'+b,+b\n0,1,2\n")
    assert list(bn.encode(path).states) == ["'=a", "'+b", "+b"]
    assert bn.count("[=a][+b]['+b]", path).states == {"=a": (0,), "+b": (2,), "'+b": (1,)}


@pytest.mark.parametrize("block_bytes", range(1, 8))
def test_an_empty_line_is_noticed_between_blocks(saved, monkeypatch, block_bytes):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(csv_source, "_HEAD_BYTES", 4)
    with pytest.raises(bn.DataError, match="an empty line"):
        bn.fit("[X]", {"X": ["a"]}).log_prob(saved("X\na\na\n\na\na\n"))
