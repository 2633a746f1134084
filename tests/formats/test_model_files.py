"""BIF, XMLBIF, NET and XDSL: other programs' files, round trips, and what our peers read back."""

import datetime as dt
import gzip
import json
import re
import shutil
import string
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import XY, xy
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import (
    SUFFIXES,
    assert_identical,
    assert_pgmpy_holds,
    assert_pyagrum_holds,
    models,
    plain_model,
    random_model,
)

import bncount as bn
from bncount.interop import from_pyagrum, to_pyagrum

each_format = pytest.mark.parametrize("suffix", SUFFIXES)
AWKWARD = [
    "(0, 5]",
    "é",
    "日本",
    'a"b',
    "<b>",
    "$x$",
    "very low",
    "a//b",
    "50%",
    "a;b",
    "a\\",
    "-1",
]
AWKWARD += ["&amp;", "]]>", " a", "", "a\nb", "nul\0", "\ud800", "table", "a,b", "a|b", "1e5"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


def saved(model, folder, suffix):
    bn.save(model, path := folder / f"model{suffix}")
    return path


def loaded(text, folder, suffix, encoding="utf-8"):
    (path := folder / f"given{suffix}").write_bytes(text.encode(encoding))
    return bn.load(path)


def test_other_programs_files_give_their_expected_tables(public_data):
    answers = sorted(public_data.glob("formats/*.expected.json"))
    assert len(answers) >= 31
    for answer in answers:
        model = bn.load(str(answer).removesuffix(".expected.json"))
        expected = json.loads(answer.read_text("utf-8"))
        assert set(model.graph.nodes) == set(expected), answer
        for node, entry in expected.items():
            assert model.states[node] == tuple(entry["states"]), answer
            assert model.graph.parents(node) == tuple(entry["parents"]), answer
            table = np.array(entry["table"])
            table /= table.sum(axis=-1, keepdims=True)
            np.testing.assert_allclose(model[node].values, table, rtol=1e-11, err_msg=str(answer))


def test_files_that_are_not_plain_networks_are_refused_by_name(public_data):
    with pytest.raises(bn.DataError, match=r"carpo\.bif: line 504: 'N5' is a noisy-max node"):
        bn.load(public_data / "formats/dxpress_carpo.bif")
    with pytest.raises(bn.DataError, match=r"line 4: 'BusinessDecision' .* an influence diagram"):
        bn.load(public_data / "formats/genie_pinball_influence_diagram.xdsl")


def test_the_standard_networks_load(public_data):
    sizes = {}
    for path in public_data.glob("networks/*.bif.gz"):
        model, text = bn.load(path), gzip.decompress(path.read_bytes()).decode()
        assert model.graph.nodes == tuple(re.findall(r"variable (\S+)", text))
        sizes[path.name] = len(model.graph.edges), model.n_parameters
    assert len(sizes) >= 14
    assert (sizes["alarm.bif.gz"], sizes["munin.bif.gz"]) == ((46, 509), (1397, 80_592))


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".xml", ".bifxml.gz", ".BIF.GZ", ".net.gz"])
def test_round_trips_are_exact(folder, suffix):
    for seed in range(5):
        assert_identical(bn.load(saved(plain_model(seed), folder, suffix)), plain_model(seed))
    content = saved(plain_model(0), folder, suffix).read_bytes()
    assert content.startswith(b"\x1f\x8b") == suffix.lower().endswith(".gz")


_words = st.sampled_from([first + rest for first in "abc" for rest in ("", "b", "0", "_", "_1")])
_keywords = st.sampled_from("table default variable probability property node net data".split())
_texts = st.one_of(_words, _words, _keywords, st.sampled_from(AWKWARD), st.text(max_size=3))


@settings(max_examples=30)
@given(models(_words | _keywords, _texts) | models(_texts, _words))
def test_a_model_comes_back_equal_or_the_error_names_formats_that_hold_it(folder, model):
    for suffix in SUFFIXES:
        try:
            paths = [saved(model, folder, suffix)]
        except bn.DataError as error:
            cause, advice = str(error).rsplit(", or save the model as ", 1)
            assert "model.rename(" in cause
            texts = [text for node, labels in model.states.items() for text in (node, *labels)]
            assert any(repr(text) in cause for text in texts)
            paths = [saved(model, folder, other) for other in advice.split(" or ")]
        for path in paths:
            assert_identical(bn.load(path), model)


@pytest.mark.parametrize(
    ("suffix", "held"),
    [
        (".bif", ["é", "日本", "<b>"]),
        (".xmlbif", ["(0, 5]", "é", "日本", 'a"b', "<b>"]),
        (".net", ["(0, 5]", "<b>"]),
        (".xdsl", ["é", "日本"]),
    ],
)
def test_which_labels_each_format_holds(folder, suffix, held):
    for label in AWKWARD[:5]:
        model = random_model(0, {"X": [label, "z"], "Y": ["z", label]})
        if label in held:
            assert_identical(bn.load(saved(model, folder, suffix)), model)
        else:
            with pytest.raises(bn.DataError, match=re.escape(f"{label!r} of 'X'") + r".*\.xmlbif"):
                saved(model, folder, suffix)


@each_format
def test_integer_labels_score_the_same_after_a_round_trip(folder, suffix):
    data = {"X": [10, 2, 2, 2]}
    model = bn.load(saved(bn.fit("[X]", data), folder, suffix))
    assert model.states == {"X": ("2", "10")}
    assert model.log_likelihood(data) == pytest.approx(-2.249341, abs=1e-6)


def test_labels_of_other_types_are_found_by_their_text(folder):
    days = [dt.date(2026, 1, 1), dt.date(2026, 1, 2), dt.date(2026, 1, 2)]
    frame = pd.DataFrame({"a": [True, False, True], "b": pd.cut([1, 7, 8], [0, 5, 10]), "c": days})
    frame["d"] = pd.to_datetime(frame["c"])
    model = bn.fit("[a][b|a][c|b][d|a]", frame)
    back = bn.load(saved(model, folder, ".xmlbif"))
    assert (back, back.log_likelihood(frame)) == (model, model.log_likelihood(frame))


@each_format
def test_a_refused_save_leaves_the_old_file(tmp_path, suffix):
    path = saved(plain_model(0), tmp_path, suffix)
    with pytest.raises(bn.DataError, match=r"labels 1 and '1' of 'X'.*\.npz"):
        bn.save(random_model(0, {"X": [1, "1"]}), path)
    with pytest.raises(bn.DataError, match=r"the name 0, which is not text.*\.npz"):
        bn.save(random_model(0, {0: "a b".split()}), path)
    with pytest.raises(TypeError, match=r"holds no counts; use \.npz"):
        bn.save(bn.count(XY, xy("a0")), path)
    assert (bn.load(path), list(tmp_path.iterdir())) == (plain_model(0), [path])


def read_by_pgmpy(path):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    return getattr(readwrite, f"{path.suffix[1:].upper()}Reader")(str(path)).get_model()


@each_format
def test_pgmpy_reads_our_files_exactly(folder, suffix):
    model = plain_model(0)
    assert_pgmpy_holds(read_by_pgmpy(saved(model, folder, suffix)), model)


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net"])
def test_pyagrum_reads_our_files(folder, suffix):
    gum = pytest.importorskip("pyagrum")
    for model in map(plain_model, range(3)):
        network = gum.loadBN(str(saved(model, folder, suffix)))
        assert_pyagrum_holds(network, model, 0 if suffix == ".bifxml" else 1e-7)  # it uses float32


def test_pyagrum_never_misreads_our_xdsl(folder):
    gum = pytest.importorskip("pyagrum")
    with pytest.raises(gum.GumException, match="extensions"):
        gum.loadBN(str(saved(plain_model(0), folder, ".xdsl")))


@each_format
def test_a_peer_reads_back_every_label_that_we_write(folder, suffix):
    gum = pytest.importorskip("pyagrum")
    held = ["yes", "no"]
    for label in dict.fromkeys(
        [*AWKWARD, *string.punctuation, *map("a{}b".format, string.printable)]
    ):
        try:
            saved(random_model(0, {"X": [label, "other"]}), folder, suffix)
            held.append(label)
        except bn.DataError:
            pass
    model = random_model(0, {"X": held, "Y": ["yes", "no"]})
    assert model.graph.edges == (("X", "Y"),)  # so the labels also name rows
    path = saved(model, folder, suffix)
    if suffix == ".net":
        assert_pyagrum_holds(gum.loadBN(str(path)), model, 1e-7)
    else:
        assert_pgmpy_holds(read_by_pgmpy(path), model)


WET = bn.Model(
    "[rain][tap][wet|rain:tap]",
    {"rain": ["no", "very light"], "tap": ["off", "on"], "wet": ["no", "yes"]},
    {"rain": [0.75, 0.25], "tap": [0.5, 0.5], "wet": [[[1, 0], [0.2, 0.8]], [[0.4, 0.6], [1, 0]]]},
)


@pytest.mark.parametrize(
    "block",
    [
        "(wet | rain, tap) {(very light, on) 1, 0; (no, on) .2, .8; (no, off) 1, 0;"
        " (very light, off) 4e-1, 6E-1;}",
        '("wet" "rain" "tap") { table 1 0.2 0.4 1 /* } */ 0 0.8 0.6 0; }',
        '(wet|rain,tap) {\nproperty note "a; // }"\n("very light" off) .4 .6;\n'
        "default 1 0; // the rest\n(no on) .2 .8;}",
    ],
)
def test_bif_rows_go_by_label_in_any_order_and_dialect(folder, block):
    text = f"""network "a {{ b" {{ property x = 1; }}
        probability {block}
        variable rain {{ type discrete [ 2 ] {{ no, very light }}; }}
        variable "tap" {{ property at = (1, 2); type discrete[2] {{ "off" "on" }}; }}
        variable wet{{type discrete[2]{{no yes}};}}
        probability (rain) {{ table 0.75, 0.25; }} probability (tap) {{ default 0.5 0.5; }}"""
    assert_identical(loaded(text, folder, ".bif"), WET)


def test_hugin_classes_weights_escapes_and_implied_labels(folder):
    text = r"""class Garden { inputs = (); HR_Desc = "50% of \"æ\"; {";
        discrete node a { states = ("" ""); subtype = boolean; }  % isn't "closed
        node b { states = ("" ""); subtype = interval; state_values = (0 5 infinity); }
        node c { states = ("" ""); subtype = number; state_values = (1 2.5); }
        node d { states = ("x \"y\"" "(z)"); }
        potential (a) { data = (1 3); experience = 4; } potential (b |) { data = (2 2); }
        potential (c) { model_nodes = (); model_data = (if (a == 1, 2, 3)); data = (0 1); }
        potential (d | a) { data = ((1 1) (0 7)); } }"""
    model = loaded(text, folder, ".net", "cp1252")
    labels = [("false", "true"), ("0 - 5", "5 - infinity"), ("1", "2.5"), ('x "y"', "(z)")]
    assert list(model.states.values()) == labels
    assert model["a"].values.tolist() == [0.25, 0.75]
    assert model["d"].values.tolist() == [[0.5, 0.5], [0, 1]]


def test_xdsl_deterministic_nodes_and_declared_encodings(folder):
    text = """<?xml version="1.0" encoding="ISO-8859-1"?><smile><nodes>
        <cpt id="a"><state id="é"/><state id="f"/><state id="g"/>
        <probabilities>.5 .25 .25</probabilities></cpt>
        <deterministic id="b"><state id="x"/><state id="y"/><parents>a</parents>
        <resultingstates>y y x</resultingstates></deterministic></nodes></smile>"""
    model = loaded(text, folder, ".xdsl", "latin-1")
    assert model["b"] == bn.Table([[0, 1], [0, 1], [1, 0]], {"a": [*"éfg"], "b": [*"xy"]})


@each_format
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_line_ends_and_byte_order_marks_do_not_matter(folder, suffix, newline):
    text = saved(plain_model(0), folder, suffix).read_text().replace("\n", newline)
    assert_identical(loaded(text, folder, suffix, "utf-8-sig"), plain_model(0))


def assert_close(found, model):
    assert (found.graph, dict(found.states)) == (model.graph, dict(model.states))
    for node in model.graph.nodes:
        order = [found[node].names.index(name) for name in model[node].names]
        values = found[node].values.transpose(order)
        np.testing.assert_allclose(values, model[node].values, atol=1e-5)


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net", ".xdsl"])
def test_what_pyagrum_writes_is_read_right(folder, suffix):
    gum = pytest.importorskip("pyagrum")
    models = list(map(plain_model, range(6)))
    assert any(model[node].values.ndim == 4 for model in models for node in model.states)
    for model in models:
        gum.saveBN(to_pyagrum(model), path := str(folder / f"theirs{suffix}"))
        assert_close(bn.load(path), model)


AGRUM_XDSL = """<smile><nodes>
    <cpt id="a"><state id="0"/><state id="1"/><probabilities>.5 .5</probabilities></cpt>
    <cpt id="b"><state id="0"/><state id="1"/><probabilities>.5 .5</probabilities></cpt>
    <cpt id="c"><state id="0"/><state id="1"/><parents>a b</parents>
    <probabilities>.1 .9 .3 .7 .2 .8 .4 .6</probabilities></cpt></nodes>
    <extensions><genie app="{}"/></extensions></smile>"""


def test_the_order_of_an_xdsl_table_depends_on_who_wrote_it(folder):
    def row(program):
        return loaded(AGRUM_XDSL.format(program), folder, ".xdsl")["c"].values[0, 1].tolist()

    assert row("GeNIe 4.1") == [0.3, 0.7]
    assert row("aGrUM 3.3.1") == row("aGrUM 1.17.2") == [0.2, 0.8]
    with pytest.warns(UserWarning, match=r"'aGrUM 3\.10\.0' was read that way.*\.bifxml"):
        assert row("aGrUM 3.10.0") == [0.2, 0.8]


def test_pyagrum_s_net_files_with_intervals_and_numbers(folder):
    gum = pytest.importorskip("pyagrum")
    network = gum.fastBN("a[-1.5,0,2.5,1e7]->b{-1|5}<-c{<=5|>5};d+[0,1,2,3]->b")
    gum.saveBN(network, path := str(folder / "theirs.net"))
    assert bn.load(path).states["a"] == ("[-1.5;0[", "[0;2.5[", "[2.5;1e+07]")
    assert_close(bn.load(path), from_pyagrum(network))


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net"])
def test_a_name_that_is_a_keyword_is_refused_or_read_by_pyagrum(folder, suffix):
    gum = pytest.importorskip("pyagrum")
    refused = set()
    for name in """type table data net network variable probability property discrete default node
        potential states label name class continuous decision utility Table datas""".split():
        model = random_model(0, {name: ["x", "y"], "other": ["x", "y"]})
        try:
            assert_pyagrum_holds(gum.loadBN(str(saved(model, folder, suffix))), model, 1e-7)
        except bn.DataError as error:
            assert re.search(rf"{name!r}, which is one of its keywords.*\.xmlbif", str(error))
            refused.add(name)
    assert len(refused) == {".bif": 8, ".bifxml": 0, ".net": 4}[suffix]


def test_pyagrum_keeps_our_repeated_spaces(folder):
    gum = pytest.importorskip("pyagrum")
    model = random_model(0, {"a  b": ["c   d", "c d"]})
    assert_pyagrum_holds(gum.loadBN(str(saved(model, folder, ".bifxml"))), model)


CITIES = bn.fit(
    "[city][only][size|city][mix|city:size]",
    {
        "city": ["New York", "Rome", "Rome"],
        "only": ["just one"] * 3,
        "size": ["very big", "big", "very big"],
        "mix": ["a", "b", "b"],
    },
)


def test_bif_labels_with_spaces_have_no_quotes(folder):
    path = saved(CITIES, folder, ".bif")
    assert "{ New York, Rome }" in path.read_text() and '"' not in path.read_text()
    assert_identical(bn.load(path), CITIES)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="it needs R with bnlearn")
@pytest.mark.parametrize("kind", ["bif", "net"])
def test_r_reads_labels_with_spaces(folder, kind):
    code = f"""if (!requireNamespace("bnlearn")) quit(status = 77)
        fitted <- bnlearn::read.{kind}(commandArgs(TRUE))
        cat(fitted$size$prob["very big", ], dimnames(fitted$size$prob)$city, sep = "|")"""
    command = ["Rscript", "-e", code, saved(CITIES, folder, f".{kind}")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("it needs R with bnlearn")
    assert done.stdout == "1|0.5|New York|Rome"


@each_format
def test_bytes_that_are_not_text_are_refused(folder, suffix):
    with pytest.raises(bn.DataError, match=r"b'\\xff' of 'X', which is not UTF-8.*\.npz"):
        saved(random_model(0, {"X": [b"\xff", b"n"]}), folder, suffix)


def with_row(row, form):
    """A file whose node b has `row` twice."""
    cells, labels = row.split(), [f"s{i}" for i in range(len(row.split()))]
    if form == "xml":
        outcomes = "".join(f"<OUTCOME>{label}</OUTCOME>" for label in labels)
        return f"""<BIF><NETWORK><VARIABLE><NAME>b</NAME>{outcomes}</VARIABLE>
            <DEFINITION><FOR>b</FOR><TABLE>{row}</TABLE></DEFINITION></NETWORK></BIF>"""
    by_column = " ".join(f"{cell} {cell}" for cell in cells)
    table = f"(x) {row}; default {row};" if form == "rows.bif" else f"table {by_column};"
    return f"""variable a {{ type discrete[2] {{x, y}}; }} probability (a) {{ table 1 0; }}
        variable b {{ type discrete[{len(cells)}] {{{" ".join(labels)}}}; }}
        probability (b | a) {{ {table} }}"""


@pytest.mark.parametrize("form", ["xml", "rows.bif", "table.bif"])
def test_rounding_is_judged_by_the_digits_written(folder, form):
    for row in "0.33 " * 3, "0.167 " * 6, ".17 " * 6, "0.13 0.88", "3.3e-1 " * 3, "0.5 0.17 0.34 0":
        cells = np.array(row.split(), float)
        found = loaded(with_row(row, form), folder, f".{form}")["b"].values.reshape(-1, len(cells))
        np.testing.assert_allclose(found[-1], cells / cells.sum(), rtol=1e-15)
    slips = ["0.5 0.6", "0.3 0.3 0.3", "1 1 0", "0.330 " * 3, "0.25 0.77", "0.52 0.51" + " 0" * 9]
    for row in *slips, "0.51" + " 0.00" * 100:
        with pytest.raises(bn.DataError, match="sums to"):
            loaded(with_row(row, form), folder, f".{form}")


@pytest.mark.parametrize(
    "text",
    [
        "property note = one\n two\n\n table of three;",
        'property "note = one;\n table 1 0;" ;',
        "property position =\n (10, 20);",
        "property shape = {\n (1, 2),\n (3, 4)\n};",
        "property source = http://example.org/a;\n",
        "property one = 1\n property two = 2\n",
    ],
)
def test_a_bif_property_runs_to_its_semicolon_or_the_next_statement(folder, text):
    content = f"""network n {{ {text} }}
        variable a {{ {text} type discrete[2] {{x, y}}; {text} }}
        variable b {{ type discrete[2] {{x, y}}; }}
        probability (a) {{ {text} table .25 .75; }}
        probability (b | a) {{ {text} (x) 0 1; {text} default 1 0; {text} }}"""
    model = loaded(content, folder, ".bif")
    assert model["a"].values.tolist() == [0.25, 0.75]
    assert model["b"].values.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("label", ["other (rare)", "50%"])
def test_a_net_label_that_r_would_silently_cut_short_is_refused(folder, label):
    with pytest.raises(bn.DataError, match=r"the last label .* which R would cut short.*\.xmlbif"):
        saved(random_model(0, {"X": ["a", label]}), folder, ".net")
    model = random_model(0, {"X": [label, "a"]})
    assert_identical(bn.load(saved(model, folder, ".net")), model)


@each_format
def test_bytes_are_saved_as_their_text(folder, suffix):
    model = bn.fit("[X]", {"X": [b"y", b"n", b"n"]})
    back = bn.load(saved(model, folder, suffix))
    assert back.states == {"X": ("n", "y")}
    assert back["X"].values.tolist() == model["X"].values.tolist()
