"""A faulty model file gives a DataError with the file, the line and the cause."""

import gzip
import random
import re
import tracemalloc

import numpy as np
import pytest
from random_models import SUFFIXES, plain_model

import bncount as bn
from bncount.formats import model_files, xml_tree

SOUND = bn.Model(
    "[a][b|a]", {"a": [*"xy"], "b": [*"uv"]}, {"a": [0.3, 0.7], "b": [[0.1, 0.9], [0.25, 0.75]]}
)
ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))


def text_of(model, path):
    bn.save(model, path)
    return path.read_text("utf-8")


# "@" marks the line that the error must give.
@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".bif", "(y) 0.25,", "@(z) 0.25,", r"'z' is not among the states of 'a': \['x', 'y'\]"),
        (".bif", "(y) 0.25,", "@(x) 0.25,", r"the row \(x\) was already given on line 13"),
        (".bif", "(y) 0.25,", "@( x) 0.25,", "the row of 'b' for {'a': 'x'} was already given"),
        (".bif", "(y) 0.25,", "@(y, x) 0.25,", r"the row names \['y', 'x'\]"),
        (".bif", "(x) 0.1,", "@(x) 0.2,", "the row of 'b' for {'a': 'x'} sums to 1.1, not 1"),
        (".bif", "0.25, 0.75", "@-0.25, 1.25", "holds -0.25"),
        (".bif", "0.25, 0.75", "@NaN, NaN", "holds nan"),
        (".bif", "0.25, 0.75", "@0,25, 0,75", "2 states, but the row has 4 numbers"),
        (".bif", "0.25, 0.75", "0.25,\n@O.75", "'O.75' is not a number"),
        (".bif", "0.9;", "@0.9", "expected .* with numbers and ';'"),
        (".bif", "{\n  (x) 0.1, 0.9;", "@{", "the row of 'b' for {'a': 'x'} is missing"),
        (".bif", "(x) 0.1, 0.9;", "@table 1 1 0 0;", "both a 'table' and single rows"),
        (".bif", "0.3, 0.7;", "0.3, 0.7;\n@table 1 0;", "a second 'table'"),
        (
            ".bif",
            "[ 2 ] { u",
            "@[ 99999999999 ] { u",
            "declares 99,999,999,999 states, but lists 2",
        ),
        (".bif", "{\n  type discrete [ 2 ] { u, v", "@{ type discrete[2] {u, u", "more than once"),
        (".bif", "variable b", "@variable a", "'a' was already declared on line 3"),
        (".bif", "variable b", "@variable b\udce9", "not UTF-8"),
        (".bif", "b | a", "@b | c", "'c' is not among the nodes"),
        (".bif", "b | a", "@b | a, a", "hold a repeat"),
        (".bif", "b | a", "@a", "'a' already has a table"),
        (".bif", "variable b", "@/* variable b", r"this /\* is never closed"),
        (".bif", "variable b", '@variable "b', 'this " is never closed'),
        (".bif", "network", "@<BIF> network", r"this is XML; end the file's name in \.xmlbif"),
        (".net", "b | a", "@b | b", "the graph has a cycle: b -> b"),
        (".net", "node b", "@continuous node b", "'b' is a continuous node"),
        (".net", "node b", "@decision b", "influence diagram"),
        (".net", "node b", "@instance i : C (); node b", "'i' is a.* instance node"),
        (".net", "node b", '@node c { states = ("k"); }\nnode b', "'c' has no table"),
        (".net", "node b", "@node c { }\nnode b", "'c' needs at least one state"),
        (".net", "=\n    (0.3 0.7)", "@= (0 0)", "the table of 'a' sums to 0"),
        (".net", "=\n    (0.3 0.7)", "@= (1 2 3)", "has 3 numbers, but needs 2"),
        (".net", "\n{\n  data =\n    (0.3 0.7)", "@{ model_data = (f(1))", "'a' is a formula"),
        (".net", "0.75", "@x", "'x' is not a number"),
        (".xmlbif", "0.75", "@x", "'x' is not a number"),
        (".xmlbif", "<FOR>b</FOR>", "@<FOR>b</FOO>", "mismatched tag"),
        (".xmlbif", "<DEFINITION>\n  <FOR>b</FOR>", "@<DEFINITION>", "needs one <FOR>, but has 0"),
        (".xmlbif", ">u<", ">@u<i/><", "must hold only text"),
        (".xmlbif", '"nature">\n  <NAME>b', '@"utility"><NAME>b', "influence diagram"),
        (".xmlbif", "<BIF", f'@<!DOCTYPE BIF [<!ENTITY e0 "x">{ENTITIES}]><BIF', "entity 'e0'"),
        (".xmlbif", "UTF-8", "@nonsense", "cannot read the XML's encoding"),
        (".xdsl", "<smile", '@<!DOCTYPE smile [<!ENTITY e SYSTEM "absent">]><smile', "entity 'e'"),
        (".xdsl", "<nodes>", '<nodes>\n@<noisyadder id="c"/>', "'c' is a noisy-adder node"),
        (".xdsl", "</nodes>", "</nodes>\n@<dynamic/>", "a dynamic network"),
        (".xdsl", 'state id="u"', "@state", "<state> has no id"),
        (".xdsl", " 0.75", "@", "has 3 numbers, but needs 4"),
    ],
)
def test_errors_give_the_file_line_and_cause(tmp_path, suffix, old, new, message):
    path = tmp_path / f"bad{suffix}"
    text = text_of(SOUND, path)
    assert text.count(old) == 1
    before, after = text.replace(old, new).split("@")
    path.write_text(before + after, "utf-8", "surrogateescape")
    line = before.count("\n") + 1
    with pytest.raises(bn.DataError, match=rf"bad\{suffix}: line {line}: .*({message})"):
        bn.load(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bif", b"", "line 1: the file declares no nodes"),
        ("a.bif", "network a {}".encode("utf-16"), "not UTF-8"),
        ("a.net", b"*Vertices 3", r"line 1: expected 'net {', but found '\*Vertices 3'"),
        ("a.xml", b"\n<smile/>", r"line 2: expected <BIF>, but found <smile>.*\.xdsl"),
        ("a.bif", gzip.compress(b"network a {}", mtime=0), r"add \.gz"),
        ("a.bif.gz", b"network a {}", "not gzipped"),
        ("a.bif.gz", gzip.compress(b"network a {}", mtime=0)[:-5], "damaged"),
    ],
)
def test_files_of_the_wrong_kind(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(bn.DataError, match=f"{name}: .*{message}"):
        bn.load(tmp_path / name)


@pytest.mark.parametrize(
    ("states", "parents", "children", "message"),
    [(2, 40, 1, "2,199,023,255,552 cells"), (2, 26, 3, "over its limit"), (1, 70, 1, "70 parents")],
)
def test_sizes_past_the_limit_are_refused_before_allocation(
    tmp_path, states, parents, children, message
):
    names = [f"v{i}" for i in range(parents + children)]
    listed = ", ".join("ab"[:states])
    lines = [f"variable {name} {{ type discrete[{states}] {{{listed}}}; }}" for name in names]
    for child in names[parents:]:
        lines.append(f"probability ({child} | {', '.join(names[:parents])}) {{ default 1 0; }}")
    (path := tmp_path / "large.bif").write_text("\n".join(lines))
    tracemalloc.start()
    try:
        with pytest.raises(bn.DataError, match=f"line {len(lines)}: .*{message}"):
            bn.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


VARIABLE = "<BIF><NETWORK><VARIABLE><NAME>a</NAME>"
BLOCK = "variable a { type discrete[2] {x, y}; } probability (a) {"


@pytest.mark.parametrize(
    ("suffix", "start", "piece", "end", "message"),
    [
        (".xml", "<BIF><NETWORK>", "<a/>", "", "no part of a network"),
        (".xml", "<BIF>", "<NETWORK/>", "", "a second <NETWORK>"),
        (".xml", "<BIF><NETWORK>", "<VARIABLE/>", "", "needs one <NAME>"),
        (".xml", VARIABLE, "<OUTCOME>x</OUTCOME>", "", "'x' more than once"),
        (".xml", "<BIF><NETWORK>", "<DEFINITION><FOR>a</FOR></DEFINITION>", "", "already has"),
        (".xdsl", '<smile><nodes><cpt id="a">', '<state id="x"/>', "", "'x' more than once"),
        (".bif", "", "probability (a) {}", "", "already has a table"),
        (".bif", BLOCK, "(x) 1 0;", "}", "already given"),
        (".bif", BLOCK + "table", " .5", ";}", "numbers, but needs 2"),
        (".bif", BLOCK + "default", " .5", ";}", "2 states, but the row has"),
        (".bif", BLOCK + "(", "x)", "", "expected 'table'"),
        (".bif", "variable a { type discrete[2] {", "xy,", "};}", "more than once"),
        (".net", "net {} ", "potential (a) {}", "", "already has a table"),
        (".net", "net {} node a { states = (", '"xy"', ");}", "more than once"),
    ],
)
def test_a_file_of_endless_repeats_is_refused_in_little_memory(
    tmp_path, monkeypatch, suffix, start, piece, end, message
):
    monkeypatch.setattr(xml_tree, "_MOST_UNUSED", 1000)
    text = start + piece * (2**20 // len(piece)) + end
    (path := tmp_path / f"repeats{suffix}.gz").write_bytes(gzip.compress(text.encode()))
    tracemalloc.start()
    try:
        with pytest.raises(bn.DataError, match=message):
            bn.load(path)
        assert tracemalloc.get_traced_memory()[1] < 12 * len(text)
    finally:
        tracemalloc.stop()


def test_text_past_the_limit_is_neither_read_nor_written(tmp_path, monkeypatch):
    bn.save(SOUND, path := tmp_path / "a.bif.gz")
    monkeypatch.setattr(model_files, "_MOST_BYTES", 200)
    with pytest.raises(bn.DataError, match="over the limit of 200 bytes"):
        bn.load(path)
    with pytest.raises(bn.DataError, match=r"200 bytes of text; save this model as \.npz"):
        bn.save(SOUND, path)


def outcome(path, content):
    """The model in the file, or None where it is refused as it should be."""
    path.write_bytes(content)
    try:
        return bn.load(path)
    except bn.DataError as error:
        line = re.match(rf"{re.escape(str(path))}: line (\d+): ", str(error))
        assert line and 1 <= int(line[1]) <= len(content.splitlines()) + 1, content
        return None


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_short_never_gives_another_table(tmp_path, suffix):
    content = text_of(SOUND, path := tmp_path / f"cut{suffix}").encode().rstrip()
    assert [n for n in range(len(content)) if outcome(path, content[:n]) is not None] == []


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_mutated_files_are_refused_or_give_a_sound_model(tmp_path, suffix):
    whole = text_of(plain_model(1), path := tmp_path / f"mutant{suffix}").encode()
    tokens = re.findall(rb"[\w.+-]+|\s+|.", whole)
    extras = b'" /* // % \\ | ( ) { } ; , = < > & \xff \0 -1 1e999 nan default class'.split()
    rng, refused = random.Random(0), 0
    for _ in range(250):
        mutant = list(tokens)
        for _ in range(rng.choice([1, 1, 2, 4])):
            start = rng.randrange(len(mutant))
            new = rng.choice(
                [[], [rng.choice(extras)], [rng.choice(tokens)], mutant[start:][:40] * 2]
            )
            mutant[start : start + rng.choice([0, 1, 1, 40])] = new
        if (model := outcome(path, b"".join(mutant))) is None:
            refused += 1
            continue
        for node in model.graph.nodes:
            np.testing.assert_allclose(model[node].values.sum(axis=-1), 1, rtol=1e-9)
    assert 125 < refused < 250
