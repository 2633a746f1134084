"""The command: its results, its errors, and how it ends."""

import errno
import io
import os
import re
import shlex
import signal
import subprocess
import sys
import time
import warnings
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv
import pyarrow.parquet as pq
import pytest
from helpers import run_python

import bncount as bn
from bncount.cli import main
from bncount.cli.arguments import COMMANDS, parse
from bncount.cli.demo import garden
from bncount.cli.locking import locked
from bncount.core.errors import warn_of_data

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "bncount"]
XY = "'[X][Y|X]'"
on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals and a shell")


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--prior 0.5 --weights w", {"prior": 0.5, "weights": "w"}),
        ("--bdeu 2 gap.csv --missing available", {"prior": bn.BDeu(2), "missing": "available"}),
        (
            "--states Y=1,0,7 --states 'X=b, a,\"c,d\"'",
            {"states": {"Y": [1, 0, 7], "X": ["b", "a", "c,d"]}},
        ),
    ],
)
def test_fit_gives_the_library_s_model(run, flags, options):
    run(f"fit {XY} -o out.npz xy.csv {flags}")
    expected = bn.fit("[X][Y|X]", ["xy.csv", *re.findall("gap.csv", flags)], **options)
    assert bn.load("out.npz") == expected
    assert bn.load("out.npz").states == expected.states


def test_csv_options_reach_the_reader(run):
    Path("raw.txt").write_bytes("é\tNA\n-\tNA\n".encode("cp1252"))
    flags = r"--delimiter '\t' --encoding cp1252 --names X,Y --na-values=- --missing drop"
    found = run(f"count {XY} raw.txt {flags} --json")
    assert found["tables"][1] == {"names": ["X", "Y"], "states": [["é"], ["NA"]], "values": [[1]]}


def test_a_model_file_brings_its_states_unless_told_not_to(run):
    assert run("count model.npz odd.csv --json")["nodes"][1]["states"] == [0, 1]
    assert run("count model.npz new.csv --ignore-states --json")["nodes"][0]["states"] == ["z"]


def test_a_saved_model_keeps_its_prior_and_takes_more_rows(run):
    run(f"fit {XY} xy.csv --bdeu 2 -o first.npz")
    run("update first.npz new.csv gap.csv --missing drop -o later.npz")
    run("fit later.npz -o again.npz")
    run("fit later.npz --prior 0 -o plain.npz")
    counts = bn.count("[X][Y|X]", ["xy.csv", "new.csv", "gap.csv"], missing="drop")
    assert bn.load("later.npz") == bn.load("again.npz") == bn.estimate(counts, prior=bn.BDeu(2))
    assert bn.load("plain.npz") == bn.estimate(counts)


def test_update_reads_rows_as_the_fit_did_unless_told_otherwise(run, capsys):
    run(f"fit {XY} xy.csv --weights w --missing drop -o first.npz")
    assert run("update first.npz odd.csv --json")["rows"] == 3.5 + 2
    assert run("update first.npz xy.csv --json")["rows"] == 3.5 + 3.5
    assert run("update first.npz gap.csv --unweighted --json")["rows"] == 3.5 + 1
    assert main("update first.npz gap.csv --unweighted --missing raise".split()) == 1
    assert main("update first.npz gap.csv".split()) == 1
    assert "pass --unweighted" in capsys.readouterr().err


def test_predict_is_told_which_nodes_have_no_column(run, capsys):
    bn.save(bn.fit("[X][Y|X][Z|Y]", {"X": [*"ab"], "Y": [0, 1], "Z": [*"uv"]}), "chain.npz")
    Path("renamed.csv").write_text("X,last\nb,u\n")
    assert main("predict chain.npz renamed.csv -t Y".split()) == 1
    assert "--hidden" in capsys.readouterr().err
    assert run("predict chain.npz renamed.csv -t Y --hidden Z") == "Y\n1\n"


def test_merged_counts_fit_as_all_rows_do(run):
    run(f"count {XY} new.csv -o new.npz")
    run("merge model.npz new.npz counts.npz -o counts.npz --force")
    run("fit counts.npz --prior 1 -o all.npz")
    run("convert all.npz all.net.gz")
    expected = bn.fit("[X][Y|X]", ["xy.csv", "new.csv", "xy.csv"], prior=1)
    assert bn.load("all.net.gz") == expected


def test_show_gives_graphs_counts_and_parts_of_tables(run):
    assert run(f"show {XY}") == "Graph: 2 nodes, 1 edge\nX\nY <- X\n"
    assert run("show model.npz Y --counts --given X=a").split() == "N(X=a, Y) Y=0 Y=1 2 1".split()
    tables = run("show garden.bif --json")["tables"]
    assert [t["values"] for t in tables] == [
        garden()[t["names"][-1]].values.tolist() for t in tables
    ]
    assert len(tables) == 6


@pytest.mark.parametrize(
    ("line", "rows", "chance"),
    [
        ("gap.csv", 2, 1 / 2 * 1 / 2),
        ("gap.csv --missing drop", 1, 1 / 2),
        ("new.csv --unknown missing", 1, 1 / 2),
        ("odd.csv --weights w", 2, 1 / 4),
        ("odd.csv", 2, 0),
    ],
)
def test_score(run, line, rows, chance):
    found = run(f"score model.npz {line} --json")
    assert found["rows"] == rows
    assert np.exp(float(found["log_likelihood"])) == pytest.approx(chance)
    assert np.exp(float(found["mean_log_likelihood"]) * rows) == pytest.approx(chance)


@pytest.mark.parametrize("name", [None, "out.csv", "out.csv.gz", "out.parquet"])
def test_rows_equal_the_library_s(run, name, monkeypatch):
    def rows(line):
        out = run(line if name is None else f"{line} -o {name}")
        if name == "out.parquet":
            return pq.read_table(name).to_pydict()
        return pacsv.read_csv(name or io.BytesIO(out.encode())).to_pydict()

    monkeypatch.setattr("bncount.core.memory._COPY_ROWS", 300)
    model = bn.load("garden.bif")
    data = pa.table(model.sample(1000, seed=3))
    pq.write_table(data, "in.parquet")
    assert rows("sample garden.bif -n 1e3 --seed 3") == data.to_pydict()
    assert rows("sample garden.bif -n 0") == dict.fromkeys(model.states, [])  # noqa: RUF024
    scores = rows("score garden.bif in.parquet --per-row")
    np.testing.assert_allclose(scores["log_prob"], model.log_prob(data), rtol=1e-12)
    found = rows("predict garden.bif in.parquet -t rain --proba")
    assert found.pop("rain") == model.predict(data, "rain").tolist()
    assert list(found) == ["P(rain=no)", "P(rain=yes)"]
    np.testing.assert_allclose([*found.values()], model.predict_proba(data, "rain").T, rtol=1e-12)


def test_rows_as_json(run):
    assert run("score model.npz odd.csv --per-row --json")[1] == {"log_prob": "-Infinity"}
    assert run("predict model.npz odd.csv -t Y --json") == [{"Y": 0}, {"Y": 1}]
    assert run("sample model.npz -n 5 -o s.csv --json") == {"output": "s.csv", "rows": 5}


def test_awkward_labels_survive_sample_then_fit_and_score(run):
    labels = ["=1+1", "NA", "", "01", " a", "-1", "'=b", "1.0", "\tc"]
    bn.save(bn.fit("[@x]", {"@x": labels}), "odd.npz")
    run("sample odd.npz -n 300 --seed 0 -o rows.csv")
    counts = run("count odd.npz rows.csv --json")
    assert counts["nodes"][0]["states"] == sorted(labels)
    assert all(counts["tables"][0]["values"])
    assert run("score odd.npz rows.csv --json")["mean_log_likelihood"] == pytest.approx(-np.log(9))


def test_text_finds_integers_booleans_and_labels_with_equals_signs(run):
    data = {0: [1, 2], "ok": [True, False], "a=b": ["<=5", ">5"]}
    bn.save(bn.fit([(0, "ok"), (0, "a=b")], data), "typed.npz")
    for evidence in "ok=true", "ok=True", "'a=b=<=5'":
        assert run(f"query typed.npz 0 --given {evidence} --json")["values"] == [1, 0]
    for evidence in "0=2", "0=2.0":
        found = run(f"query typed.npz ok --evidence {evidence} --json")
        assert found == {"names": ["ok"], "states": [[False, True]], "values": [1, 0]}
    pq.write_table(pa.table({"ok": [True, True, False]}), "ok.parquet")
    assert run("predict typed.npz ok.parquet -t 0") == "0\n1\n1\n2\n"
    found = run("count '[ok]' ok.parquet --states ok=true,false --json")
    assert found["tables"][0]["values"] == [2, 1]


MISTAKES = {
    "": "give a command",
    "fitt": "invalid choice",
    f"fit {XY} xy.csv --prior -1": "--prior: expected a number",
    f"fit {XY} xy.csv --prior 1 --bdeu 1": "not allowed with",
    f"fit {XY} xy.csv --bdeu 0": "positive",
    f"fit {XY} xy.csv --states X": "expected NODE=A,B",
    f"fit {XY} xy.csv --states Z=1": "'Z' is not among the nodes",
    f"fit {XY} xy.csv --states X=": "at least one state",
    f"fit {XY} xy.csv --encoding hex": "--encoding hex",
    f"fit {XY} xy.csv --delimiter ab": "--delimiter must be",
    f"fit {XY} xy.csv --max-cells 1": "over --max-cells 1: .* raise --max-cells$",
    f"fit {XY} gap.csv": "among the states or leave it out of --na-values.*--missing drop",
    f"fit {XY} 'no\nfile.csv'": r"no\\nfile.csv: No such file",
    f"fit {XY} '*.parquet'": "no data files match",
    f"fit {XY} xy.csv -o out.txt": "must end in .npz, .bif",
    f"fit {XY} xy.csv -o no/out.npz": "not a folder",
    f"fit {XY}": "give DATA",
    "fit '[X][Z|X]' xy.csv": "no column 'Z'.* --delimiter, --encoding or --names",
    "fit '[w]' xy.csv": "bin it with --bins, or list its values in --states",
    "fit '[X|Y][Y|X]' xy.csv": "cycle",
    "fit edges.csv xy.csv": "neither a file nor a model string",
    f"fit xy.csv {XY}": "no data files match",
    "fit counts.npz --missing drop": "--missing applies to DATA",
    "fit model.npz new.csv": "pass --unknown missing",
    f"count {XY} xy.csv -o out.bif": "must end in .npz$",
    "fit model.npz xy.csv -o model.npz": "use bncount update",
    "update garden.bif xy.csv": "garden.bif holds no counts",
    "merge counts.npz garden.bif": "garden.bif holds no counts",
    "show .": "Is a directory",
    f"show {XY} X": "no tables",
    "show model.npz X Y --plot a.png": "one NODE",
    "show model.npz X --given Y=0": "not a parent",
    "show model.npz --plot a.jpg": ".png, .svg or .pdf",
    "score counts.npz xy.csv": "holds counts; make a model",
    "score model.npz gap.csv --missing raise": "--missing sum",
    "score model.npz xy.csv -o out.csv": "add --per-row",
    "score model.npz xy.csv --per-row --weights w": "--weights does not apply",
    "score model.npz xy.csv new.csv --per-row -o gap.csv": "new.csv: .*'z'",
    "predict model.npz new.csv -t Y": "--unknown missing",
    "predict model.npz xy.csv -t y": "not among the nodes",
    "sample model.npz -n 1.5": "whole number",
    "sample absent.bif -n 1": "absent.bif: No such file",
    "query model.npz X --given Y=5": "5'? is not among the states",
    "query model.npz X --given Y=0 --given Y=1": "given twice",
    "query model.npz X --given X=b --given Y=0": "with --prior, which rules",
    "convert xy.csv out.bif": "cannot tell the format",
    "convert model.npz ./model.npz": "also an input",
    "fit counts.npz -o counts.npz": "also an input",
    "predict model.npz xy.csv -t Y -o xy.csv": "also an input",
    "predict model.npz 'x*.csv' -t Y -o xy.csv": "also an input",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_one_line_and_changes_no_file(line, mistake):
    mistake(line, MISTAKES[line])


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("fit xy.csv", 1),
        ("fit --em=1", 2),
        (f"fit {XY} xy.csv --tol 1", 2),
        ("show m.npz -o a.csv", 2),
    ],
)
def test_the_status_tells_bad_input_from_bad_arguments(line, status, mistake):
    assert mistake(line, "") == status


@on_posix
def test_an_input_is_known_through_links_folders_and_redirection(capsys, monkeypatch):
    Path("data").mkdir()
    os.link("xy.csv", "data/part.csv")
    os.symlink("xy.csv", "link.csv")
    assert main("predict model.npz data -t Y -o link.csv".split()) == 1
    with open("xy.csv", "a") as file:
        monkeypatch.setattr(sys, "stdout", file)
        assert main("predict model.npz data -t Y".split()) == 1
        monkeypatch.undo()
    assert capsys.readouterr().err.count("is also an input") == 2


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("update model.npz xy.csv", "add -o FILE, or -o model.npz --force to replace the model"),
        ("update model.npz xy.csv --force --json", "add -o FILE, or -o model.npz --force .*"),
        ("merge counts.npz model.npz --json", "add -o FILE"),
        (f"fit {XY} xy.csv", "add -o FILE"),
        (f"fit {XY} gap.csv --em", "add -o FILE"),
        (f"count {XY} xy.csv", "add -o FILE"),
        (f"fit {XY} xy.csv --json", None),
        ("update model.npz xy.csv -o -", None),
        ("update model.npz xy.csv -o new.npz", None),
    ],
)
def test_a_command_that_saves_nothing_says_so(line, note, capsys):
    words = shlex.split(line)
    assert main(words) == 0
    expected = f"bncount {words[0]}: nothing was saved; {note}\n" if note else ""
    assert re.fullmatch(expected, capsys.readouterr().err)


def test_a_data_warning_is_one_line_and_the_command_goes_on(capsys, monkeypatch):
    def doubtful(*arguments, **options):
        warn_of_data("'X' has the label 'a\nb'; list the labels in states=")
        warnings.warn("of another kind", FutureWarning, stacklevel=1)
        return bn.count(*arguments, **options)

    monkeypatch.setattr("bncount.cli.learning.count", doubtful)
    with pytest.warns(FutureWarning):
        assert main(shlex.split(f"count {XY} xy.csv -o out.npz")) == 0
    told = "bncount count: warning: 'X' has the label 'a\\nb'; list the labels in --states\n"
    assert (capsys.readouterr().err, bn.load("out.npz")) == (told, bn.load("counts.npz"))


def test_strict_fails_at_a_warning(mistake):
    Path("cases.csv").write_text("X,id\na,=1+1\ngood,2\nGOOD,3\n")
    assert mistake("count [X] cases.csv -o counts.npz --strict", "'GOOD'") == 1
    line = "impute model.npz cases.csv --unknown missing --keep id -o gap.csv --strict"
    assert mistake(line, "a spreadsheet would run") == 1


@on_posix
def test_commands_that_rewrite_one_file_at_once_lose_no_rows():
    def start(name):
        command = [*COMMAND, "merge", name, "counts.npz", "-o", name, "--force"]
        return subprocess.Popen(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    os.symlink("model.npz", "link.npz")
    with locked(Path("model.npz"), pytest.fail):
        others = [start("link.npz"), start("model.npz")]
        notes = [process.stderr.readline() for process in others]
        bn.save(bn.count("[X][Y|X]", "new.csv"), "model.npz")
    assert [process.communicate(timeout=120) and process.returncode for process in others] == [0, 0]
    assert all("waiting for another command" in note for note in notes)
    assert bn.load("model.npz")["X"] == bn.Table([6, 2, 1], {"X": [*"abz"]})


@on_posix
def test_update_takes_its_turn_before_it_reads_the_model(run, monkeypatch):
    def after_another(path, on_wait):
        bn.save(bn.fit("[X][Y|X]", "new.csv"), path)
        return locked(path, on_wait)

    monkeypatch.setattr("bncount.cli.outputs.locked", after_another)
    assert run("update model.npz odd.csv -o model.npz --force --json")["rows"] == 1 + 2


@on_posix
def test_without_locks_only_replacing_an_input_is_refused(capsys, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    assert main("merge model.npz model.npz -o counts.npz".split()) == 0
    assert main("merge counts.npz model.npz -o counts.npz --force".split()) == 1
    assert "No locks" in capsys.readouterr().err
    assert bn.load("counts.npz").n_rows == 8


def test_a_missing_package_gives_the_install_command(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.font_manager", None)
    assert main("show model.npz --plot a.png".split()) == 1
    assert re.fullmatch("bncount show: .*pip install matplotlib.*\n", capsys.readouterr().err)


def test_progress_goes_to_standard_error(capsys):
    assert main("sample model.npz -n 3 --progress".split()) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 4
    assert "100%" in err


@pytest.mark.parametrize(("start", "status"), [("-m bncount --help", 0), ("bin/bncount fit", 2)])
def test_help_and_usage_errors_import_no_array_library(start, status):
    Path("bin").mkdir()  # as pip writes it
    Path("bin/bncount").write_text("from bncount.cli import main\nraise SystemExit(main())")
    command = [sys.executable, "-X", "importtime", *start.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status
    assert "bncount.cli.arguments.using" in done.stderr
    assert not re.search(r"\b(jax|numpy|pyarrow)\b", done.stderr)


def test_merge_starts_without_jax():
    run_python(
        "import sys; from bncount.cli import main;"
        " assert main('merge counts.npz model.npz --minus counts.npz -o out.npz'.split()) == 0;"
        " assert 'jax' not in sys.modules"
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_ends_in_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    example = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert example[:3] == ["example:", "bncount", command]
    assert parse(example[2:]).command == command


def test_the_version_is_the_package_s(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"bncount {bn.__version__}\n"


def test_the_names_load_on_first_use():
    assert "fit" in dir(bn)
    assert not hasattr(bn, "fits")
    run_python(
        "import sys, bncount as bn; assert 'jax' not in sys.modules;"
        f" from bncount import *; assert fit is bn.fit and bn.__all__ == {bn.__all__}"
    )


@on_posix
def test_rows_come_from_a_pipe_and_a_closed_one_ends_quietly(monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")  # under which a short write could pass for whole
    command = [*COMMAND, *"predict model.npz - -t Y".split()]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        process.stdin.write(b"X\n" + b"b\n" * 10**5)
        process.stdin.close()
        assert process.stdout.read(4) == b"Y\n1\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@on_posix
@pytest.mark.parametrize(("name", "stop"), [("xy.csv", "SIGINT"), ("a.parquet", "SIGTERM")])
def test_a_signal_ends_quietly_and_leaves_the_older_file(name, stop, contents):
    before, deadline = contents(), time.monotonic() + 60
    # A test run in the background passes on that SIGINT is ignored, unless it has a handler.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [*COMMAND, *f"sample garden.bif -n 1e12 -o {name}".split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            while not any(path.stat().st_size > 100 for path in Path().glob(".bncount-*")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            process.send_signal(signal.Signals[stop])
            assert (process.wait(30), process.stderr.read()) == (-signal.Signals[stop], b"")
        finally:
            process.kill()
            signal.signal(signal.SIGINT, earlier)
    assert contents() == before


@on_posix
def test_the_manual_s_examples_print_what_it_says(capsys):
    page = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    blocks = re.findall(r"```console\n(.*?)```", page, re.DOTALL)
    examples = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)
    assert len(examples) > 10
    for line, expected in examples:
        found = ""
        for stage in line.split(" | "):
            if not stage.startswith("bncount "):
                found = subprocess.check_output(stage, shell=True, input=found, text=True)
                continue
            # In this process, since each new one would import JAX again.
            Path("piped").write_text(found)
            words = shlex.split(stage.removesuffix(" > /dev/null"))[1:]
            status = main(["piped" if word == "-" and found else word for word in words])
            out, err = capsys.readouterr()
            assert bool(status) == bool(err) or "nothing was saved" in err
            found = ("" if stage.endswith("/dev/null") else out) + err
        flags = ELLIPSIS | NORMALIZE_WHITESPACE
        assert OutputChecker().check_output(expected, found, flags), f"{line}\n{found}"
