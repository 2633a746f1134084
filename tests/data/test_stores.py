"""Data, models and the command's files in an object store."""

import gzip
import io
import os
import pickle
import re
import signal
import threading
import traceback

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import XY, xy

import bncount as bn
from bncount.cli import main
from bncount.core.uris import split_uri, without_secrets
from bncount.data.sources import stores

pytest.importorskip("moto.server")
from s3_server import KEY, serving

ROWS = xy("a0 b1 b1 c0")
MODEL = bn.fit(XY, ROWS)


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, serving() as running:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_ACCESS_KEY_ID", "AKIDOFTHEENVIRONMENT")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "another")
        patch.setenv("no_proxy", "127.0.0.1")
        yield running


@pytest.fixture
def s3(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.reset()
    return server


def parquet(rows, **options):
    pq.write_table(pa.table(rows), sink := io.BytesIO(), **options)
    return sink.getvalue()


def csv(rows):
    return pd.DataFrame(rows).to_csv(index=False).encode()


def labels(source, column="X"):
    data = bn.encode(source)
    return [data.states[column][code] for code in data.codes[:, list(data.states).index(column)]]


def test_a_store_gives_the_rows_that_a_disk_does(s3, tmp_path):
    files = {
        "a.parquet": parquet(xy("a0")),
        "b é+%20#.csv": csv(xy("b0")),
        "c.csv.gz": gzip.compress(csv(xy("c0"))),
        "deep/000000_0": parquet(xy("d0")),
        "deep/er/e.parquet": parquet(xy("e0 f1"), row_group_size=1),
        "deep-2/g.csv": csv(xy("g0")),
        "_temporary/z.parquet": parquet(xy("z0")),
        "_SUCCESS": b"",
        "README.md": b"notes",
    }
    for name, content in files.items():
        (path := tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    s3.put_folder(tmp_path / "d", "d")
    s3.put("d2/beside.csv", csv(xy("z0")))
    for marker in "d/", "d/deep", "d/deep_$folder$", "d/empty/":
        s3.put(marker, b"")
    assert labels(s3.uri("d")) == labels("d") == [*"abcgdef"]
    globs = ["**", "**/*.parquet", "?.*", "*/*.csv", "de*/er", "[ab]*"]
    for name in "deep", "deep/er/", "deep/000000_0", "b é+%20#.csv", *globs:
        assert labels(s3.uri(f"d/{name}")) == labels(f"d/{name}"), name
    assert labels([s3.uri("d/c.csv.gz"), s3.uri("d/a.parquet")]) == [*"ca"]
    assert labels([s3.uri("d/c.csv.gz"), "d/a.parquet", xy("k0")]) == [*"cak"]


def test_hive_folders_and_a_whole_bucket(s3, tmp_path):
    table = pa.table({"X": ["a b/c", "01", "01", None], "Y": [10, 2, 2, 2], "Z": [0, 0, 1, 1]})
    pq.write_to_dataset(table, "t", ["X", "Y"])
    s3.put_folder(tmp_path / "t", "t")
    expected = bn.count(XY, table, missing="available")
    for key in "", "t", "t/**/*.parquet", "t/X=*/Y=*/*":
        assert bn.count(XY, s3.uri(key), missing="available") == expected
    assert labels(s3.uri("t/X=a%20b%2Fc")) == ["a b/c"]


def test_a_scan_has_options_and_lists_again_each_time(s3):
    s3.put("d/a.csv", "é:0\n".encode("cp1252"))
    scan = bn.scan_csv(s3.uri("d"), delimiter=":", encoding="cp1252", names=["X", "Y"])
    assert labels(scan) == ["é"]
    s3.put("d/b.csv", b"b:1\n")
    assert labels(scan) == labels(pickle.loads(pickle.dumps(scan))) == ["é", "b"]
    assert "s3://lake/d" in repr(scan) and "cret" not in repr(scan)


def test_keys_come_from_the_uri_or_the_environment(s3):
    s3.put("a.csv", csv(ROWS))
    for keys, used in (f"{KEY}:top%2Fse%2Bcret@", KEY), ("", "AKIDOFTHEENVIRONMENT"):
        s3.requests.clear()
        assert bn.fit(XY, s3.uri("a.csv", keys)) == MODEL
        assert {re.search(r"Credential=(\w+)", r.signature)[1] for r in s3.requests} == {used}


def test_a_listing_of_several_pages_is_whole_or_an_error(s3):
    for n in range(1050):
        s3.put(*((f"d/{n:04}.csv", csv(ROWS)) if n % 350 == 349 else (f"d/{n:04}.log", b"")))
    assert bn.count(XY, s3.uri("d")).n_rows == bn.count(XY, s3.uri("d/*.csv")).n_rows == 12
    s3.denies = lambda request: "continuation-token" in request.query
    for key in "d", "d/*.csv":
        with pytest.raises(OSError, match="cannot list s3://lake/d: "):
            bn.count(XY, s3.uri(key))


@pytest.mark.parametrize("name", ["b.parquet", "b.csv", "b.csv.gz", "b"])
def test_any_request_that_fails_is_an_error_that_names_the_object(s3, name, monkeypatch):
    monkeypatch.setattr(stores, "_BLOCK_BYTES", 2**15)
    rows = {"X": np.random.default_rng(0).integers(0, 9, 10_000), "Y": np.arange(10_000) % 2}
    text = csv(rows)
    content = {"b.csv": text, "b.csv.gz": gzip.compress(text, 0)}.get(name)
    s3.put(f"d/{name}", content or parquet(rows, use_dictionary=False, compression=None))
    s3.put("d/a.parquet", parquet(rows))
    assert bn.count(XY, s3.uri("d")).n_rows == 20_000
    total = sum(request.path == f"/lake/d/{name}" for request in s3.requests)
    assert total >= 3
    for allowed in range(total):
        turns = iter(range(allowed))
        s3.denies = lambda r, turns=turns: r.path == f"/lake/d/{name}" and next(turns, -1) < 0
        with pytest.raises(OSError, match=f"^cannot read s3://lake/d/{name}: "):
            bn.count(XY, s3.uri("d"))


@pytest.mark.parametrize("rows", ["a0", "a0 b1 b1 c0 c0 c0"])
def test_an_object_that_is_replaced_midway_is_an_error(s3, rows):
    s3.put("a.csv", csv(ROWS))
    s3.denies = lambda request: request.range and s3.put("a.csv", csv(xy(rows)))
    with pytest.raises(OSError, match=r"cannot read s3://lake/a\.csv: .*(few bytes|replaced)"):
        bn.count(XY, s3.uri("a.csv"))


def test_a_parquet_object_that_is_replaced_after_its_footer_is_an_error(s3):
    older, newer = (parquet({"X": x}, use_dictionary=False) for x in ([0, 1, 1], [0, 0, 1]))
    s3.put("a.parquet", older)
    reads = iter(range(9))
    s3.denies = lambda r: r.range and next(reads) == 1 and s3.put("a.parquet", newer)
    with pytest.raises(OSError, match=r"cannot read s3://lake/a\.parquet: .*replaced"):
        bn.count("[X]", s3.uri("a.parquet"))


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("d/b.parquet", parquet(ROWS)[:-9], r"s3://lake/d/b\.parquet: the file is damaged"),
        ("d/b.csv.gz", gzip.compress(csv(ROWS))[:-9], r"s3://lake/d/b\.csv\.gz: "),
        ("d/b.csv", b"", r"s3://lake/d/b\.csv: the file is empty"),
        ("d/b.csv", b"X\na\n", r"s3://lake/d/b\.csv: .*no column 'Y'"),
        ("d/b.txt", b"X,Y\na,0\n", r"s3://lake/d/b\.txt is not named as Parquet or CSV"),
        ("d//a.parquet", parquet(ROWS), r"s3://lake/d//a\.parquet"),
        ("d/a.parquet/b.csv", csv(ROWS), r"s3://lake/d/a\.parquet is both an object and a folder"),
        ("d", csv(ROWS), "s3://lake/d is both an object and a folder"),
        ("d/_delta_log/0.json", b"{}", "s3://lake/d is a Delta table"),
        ("_delta_log/0.json", b"{}", "s3://lake is a Delta table"),
        ("metadata/v2.metadata.json", b"{}", "s3://lake is an Iceberg table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_miscounted_is_refused(s3, key, content, message):
    s3.put("d/a.parquet", parquet(ROWS))
    s3.put(key, content)
    with pytest.raises((bn.DataError, OSError), match=message):
        bn.count(XY, s3.uri("d"))


def test_nothing_to_read(s3):
    for key, bucket in ("a.csv", "lake"), ("d/*.csv", "lake"), ("a.csv", "pond"), ("*", "pond"):
        with pytest.raises(FileNotFoundError, match=re.escape(f"s3://{bucket}/{key}")):
            bn.count(XY, s3.uri(key, bucket=bucket))
    with pytest.raises(FileNotFoundError, match=r"s3://lake/m\.npz"):
        bn.load(s3.uri("m.npz"))


def test_a_user_who_may_see_only_one_folder_or_object(s3):
    s3.put("team/d/a.parquet", parquet(ROWS))
    s3.denies = lambda r: "team/d" not in f"{r.path} {r.query}".replace("%2F", "/")
    assert bn.fit(XY, s3.uri("team/d")) == MODEL
    s3.denies = lambda request: request.path != "/lake/team/d/a.parquet"
    assert bn.fit(XY, s3.uri("team/d/a.parquet")) == MODEL


@pytest.mark.parametrize("kind", ["parquet", "csv", "list"])
def test_several_objects_are_fetched_at_once(s3, kind):
    keys = [f"d/k={n}/a.{'csv' if kind == 'csv' else 'parquet'}" for n in range(6)]
    for key in keys:
        s3.put(key, csv(ROWS) if kind == "csv" else parquet(ROWS))
    s3.delay = 0.07
    source = list(map(s3.uri, keys)) if kind == "list" else s3.uri("d")
    assert bn.count(XY, source).n_rows == 24
    assert s3.most_at_once >= 4
    if kind != "list":  # one listing serves all the folders
        assert not any("k%3D" in request.query for request in s3.requests)


def test_only_the_needed_columns_are_fetched(s3):
    rng = np.random.default_rng(0)
    rows = {name: rng.integers(0, 4, 50_000) for name in "abXcdefgYh"}
    content = parquet(rows, use_dictionary=False, compression=None, row_group_size=25_000)
    s3.put("a.parquet", content)
    assert bn.count(XY, s3.uri("a.parquet")) == bn.count(XY, rows)
    assert 0.2 * len(content) < s3.sent < 0.2 * len(content) + 2**17  # and the footer


@pytest.mark.parametrize("name", ["m.npz", "m.bif", "m.xmlbif.gz", "a b/m.uai"])
def test_save_and_load(s3, name, tmp_path):
    bn.save(MODEL, s3.uri(name))
    (tmp_path / "a b").mkdir()
    (tmp_path / name).write_bytes(s3.get(name))
    assert bn.load(s3.uri(name)) == bn.load(name) == MODEL
    assert s3.keys() == [name]


def test_a_save_that_fails_leaves_the_older_object(s3):
    s3.put("m.xdsl", b"older")
    with pytest.raises(bn.DataError, match="cannot hold"):
        bn.save(bn.fit("[X]", {"X": ["a b"]}), s3.uri("m.xdsl"))
    s3.denies = lambda request: request.method == "PUT"
    with pytest.raises(OSError, match=r"cannot write s3://lake/m\.xdsl: "):
        bn.save(MODEL, s3.uri("m.xdsl"))
    assert (s3.keys(), s3.get("m.xdsl")) == (["m.xdsl"], b"older")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX signals")
def test_ctrl_c_never_leaves_part_of_an_object(s3):
    once = iter([threading.main_thread().ident])
    s3.denies = lambda request: any(signal.pthread_kill(each, signal.SIGINT) for each in once)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bn.save(MODEL, s3.uri("m.npz"))
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert bn.load(s3.uri("m.npz")) == MODEL


def test_no_error_holds_keys_or_options(s3, capsys):
    s3.put("a.csv", b"X\na\n")
    s3.put("m.npz", b"damaged")
    bn.save(MODEL, "m.npz")
    uris = [s3.uri(key) for key in ("a.csv", "absent.npz", "*.pq", "m.npz", "m.odd", "x.dne")]
    uris += [s3.uri("no.npz"), s3.uri("m.npz") + "&sig=cret", s3.uri("m.npz").replace("s3", "ftp")]
    uris += [s3.uri("m.npz", bucket="la ke"), s3.uri("m.npz", f"{KEY}:se@cret@")]
    s3.denies = lambda request: "no.npz" in request.path or request.method in ("PUT", "POST")
    calls = [lambda uri: bn.count(XY, uri), bn.load, lambda uri: bn.save(MODEL, uri)]
    for uri in uris:
        for call in calls:
            with pytest.raises((ValueError, OSError)) as caught:
                call(uri)
            shown = "".join(traceback.format_exception(caught.value))
            assert "cret" not in shown and KEY not in shown, shown
        for command in (
            ["count", "[X][Y|X]", uri],
            ["query", uri, "X"],
            ["convert", "m.npz", uri],
        ):
            assert main(command) == 1
        with pytest.raises(SystemExit):
            main(["demo", uri])
        told = capsys.readouterr().err
        assert told.count("\n") == 4 and "cret" not in told and KEY not in told, told


@pytest.mark.parametrize(
    ("uri", "parts", "shown"),
    [
        ("s3://b/a-?.csv", ("s3", "", "b", "/a-?.csv", ""), "s3://b/a-?.csv"),
        ("S3://k:a/b@c@b/x@y?r=1", ("s3", "k:a/b@c", "b", "/x@y", "r=1"), "S3://b/x@y"),
        ("s3:/k:s@b/x", ("s3", "k:s", "b", "/x", ""), "s3:/b/x"),
        ("gs://anonymous@b/t=1:2@3", ("gs", "", "anonymous@b", "/t=1:2@3", ""), None),
        (
            "abfs://c@a.net/x y?sv=1&sig=s",
            ("abfs", "", "c@a.net", "/x y", "sv=1&sig=s"),
            "abfs://c@a.net/x y",
        ),
        ("abfs://:s@a.net/c", ("abfs", ":s", "a.net", "/c", ""), "abfs://a.net/c"),
        ("C://data/a.csv", None, None),
        ("runs/s3://a?b.csv", None, None),
    ],
)
def test_the_parts_of_a_uri(uri, parts, shown):
    assert split_uri(uri) == parts
    assert without_secrets(f"no {uri} here") == f"no {shown or uri} here"


def test_file_uris(tmp_path):
    (folder := tmp_path / "a b#é").mkdir()
    (folder / "1.csv").write_bytes(csv(ROWS))
    for uri in folder.as_uri(), f"{folder.as_uri()}/?.csv", (folder / "*.csv").as_uri():
        assert bn.fit(XY, uri) == MODEL
    assert bn.fit(XY, folder.as_uri().replace("///", "/")) == MODEL  # as Spark spells it
    bn.save(MODEL, (folder / "m.npz").as_uri())
    assert bn.load(folder / "m.npz") == bn.load((folder / "m.npz").as_uri()) == MODEL
    with pytest.raises(ValueError, match="file:///"):
        bn.load("file://m.npz")


def test_the_command_reads_and_writes_objects(s3, capsys):
    s3.put("d/a.csv", csv(ROWS))
    s3.put("edges.txt", b"X -> Y\n")
    assert main(["fit", s3.uri("edges.txt"), s3.uri("d"), "-o", s3.uri("m.npz")]) == 0
    assert bn.load(s3.uri("m.npz")) == MODEL
    for name in "rows.parquet", "rows.csv.gz":
        assert main(["sample", s3.uri("m.npz"), "-n", "9", "-o", s3.uri(name), "--json"]) == 0
        assert capsys.readouterr().out.endswith(f'{{"output": "s3://lake/{name}", "rows": 9}}\n')
        assert bn.count(XY, s3.uri(name)).n_rows == 9
    assert main(["learn", s3.uri("d"), "--method", "chow-liu", "-o", s3.uri("g.dot")]) == 0
    assert main(["convert", s3.uri("m.npz"), s3.uri("m.dsc")]) == 0
    assert (bn.load(s3.uri("g.dot")), bn.load(s3.uri("m.dsc"))) == (MODEL.graph, MODEL)
    assert main(["count", s3.uri("g.dot"), s3.uri("d"), "-o", s3.uri("m.npz", bucket="pond")]) == 1
    assert "no such bucket" in capsys.readouterr().err


def test_groups_are_counted_into_a_store_and_merged_from_it(s3, capsys):
    s3.put("a.csv", csv(ROWS))
    count = ["count", "[X][Y|X]", s3.uri("a.csv"), "--by", "X", "-o"]
    assert main([*count, s3.uri("days")]) == 0
    assert sorted(s3.keys()) == ["a.csv", "days/X=a.npz", "days/X=b.npz", "days/X=c.npz"]
    assert main(["merge", s3.uri("days"), "--minus", s3.uri("days/*c.npz"), "-o", "m.npz"]) == 0
    assert bn.load("m.npz") == bn.count(XY, xy("a0 b1 b1"))
    assert main([*count, s3.uri("days", bucket="pond")]) == 1
    assert "no such bucket" in capsys.readouterr().err


def test_the_command_draws_into_a_store(s3):
    pytest.importorskip("pygraphviz")
    assert main(["show", "[X][Y|X]", "--plot", s3.uri("g.svg")]) == 0
    assert b"<svg" in s3.get("g.svg")


def test_the_command_loses_no_input_and_no_other_commands_rows(s3, capsys):
    s3.put("a.csv", csv(ROWS))
    bn.save(MODEL, s3.uri("m.npz"))
    update = ["update", s3.uri("m.npz"), s3.uri("a.csv"), "-o", s3.uri("m.npz")]
    assert main(update) == main(["learn", s3.uri("*.csv"), "-o", s3.uri("a.csv")]) == 1
    assert capsys.readouterr().err.count("is also an input") == 2
    assert main([*update, "--force"]) == 0
    assert bn.load(s3.uri("m.npz")).counts.n_rows == 8
    s3.denies = lambda r: r.range and r.path.endswith(".csv") and s3.put("m.npz", b"another's")
    assert main([*update, "--force"]) == 1
    assert "another program has replaced s3://lake/m.npz" in capsys.readouterr().err
    assert s3.get("m.npz") == b"another's"
