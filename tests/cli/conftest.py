"""Each test of the command runs in its own copy of a small folder."""

import json
import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as pacsv
import pytest

import bncount as bn
from bncount.cli import main
from bncount.cli.demo import garden


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("files")):
        Path("xy.csv").write_text("X,Y,w\na,0,1\na,0,2\na,1,0.5\nb,1,0\n")
        Path("gap.csv").write_text("X,Y\na,0\n,1\n")
        Path("odd.csv").write_text("X,Y,w\na,0,2\nb,0,0\n")  # b0 is impossible
        Path("new.csv").write_text("X,Y\nz,1\n")
        bn.save(bn.count("[X][Y|X]", "xy.csv"), "counts.npz")
        bn.save(bn.fit("[X][Y|X]", "xy.csv"), "model.npz")
        bn.save(garden(), "garden.bif")
        pacsv.write_csv(pa.table(garden().sample(3000, seed=0)), "rows.csv")
    return folder


@pytest.fixture(autouse=True)
def folder(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path, dirs_exist_ok=True))
    monkeypatch.setenv("PYTHONPATH", str(Path(bn.__file__).parents[1]))


@pytest.fixture
def run(capsys):
    def run(line):
        assert main(shlex.split(line)) == 0
        out, err = capsys.readouterr()
        assert re.fullmatch("(bncount \\w+: nothing was saved; .*\n)?", err)
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run


@pytest.fixture
def contents():
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def mistake(capsys, contents):
    """The command fails with one line that has no Python in it, and changes no file."""

    def mistake(line, message):
        before = contents()
        with pytest.raises(SystemExit) as end:
            sys.exit(main(shlex.split(line)))
        out, err = capsys.readouterr()
        assert end.value.code in (1, 2)
        assert (out, err.count("\n")) == ("", 1)
        assert re.match(f"bncount.*{message}", err)
        assert not re.search(r"[a-z]=(?!18,)|scan_csv|\w\(|\bBins\b", err)
        assert contents() == before
        return end.value.code

    return mistake
