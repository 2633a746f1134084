"""The .npz format."""

import datetime as dt
import json
import math
import os
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import XY, xy

import bncount as bn
from bncount.core.flat_tables import flat

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def reloaded(obj, path):
    bn.save(obj, path)
    return bn.load(path)


@pytest.mark.parametrize(
    "labels",
    [
        [1, "1", False, "True", 0.5, float("inf"), 2**70, b"\xff", (1, ("a", None))],
        ["(0, 5]", "é", "日本", 'a"b', "<b>", "", "nul\0", "\ud800"],
        [
            dt.date(2026, 1, 1),
            dt.datetime(2026, 1, 2, 3),
            dt.time(4),
            dt.timedelta(1, 2, 3),
            Decimal("1.50"),
        ],
        [pd.Timestamp("2026-01-01 00:00:00.000000001"), pd.Timedelta(5), pd.Period("2026-03")],
        list(pd.cut([0.1, 5, 9], 3).categories),
        list(pd.cut([1, 7], [0, 5, 10]).categories),
    ],
)
def test_labels_keep_their_types(path, labels):
    name = ("a", 1)
    counts = bn.count(bn.Graph(nodes=[name]), {name: labels}, states={name: labels})
    loaded = reloaded(counts, path)
    assert [(x, type(x), str(x)) for x in loaded.states[name]] == [
        (x, type(x), str(x)) for x in labels
    ]
    assert loaded[name].values.tolist() == [1] * len(labels)


@pytest.mark.parametrize(
    "prior",
    [0, 0.1, bn.BDeu(3), {"Y": [1, 2], "X": 0.5}, {"X": bn.Table([1, 2], {"X": ["b", "a"]})}],
)
@pytest.mark.parametrize("weights", [None, [0.1, 0.2, 0.3]])
def test_a_loaded_model_goes_on_as_the_saved_one(path, prior, weights):
    model = bn.fit(XY, xy("a0 b1 b1"), prior=prior, weights=weights, states={"X": ["b", "a"]})
    loaded = reloaded(model, path)
    assert loaded == model
    assert loaded.counts["Y"] == model.counts["Y"]
    assert loaded.counts["Y"].values.dtype == model.counts["Y"].values.dtype
    assert repr(loaded.prior) == repr(model.prior)
    assert loaded.update(xy("a1"), weights=None) == model.update(xy("a1"), weights=None)
    with pytest.raises(bn.DataError, match="label 'z'"):
        loaded.update(xy("z0"), weights=None)


def test_other_things_that_can_be_saved(path):
    huge = bn.count(XY, xy("a0")) * (2**60 + 1)
    assert reloaded(huge, path)["Y"].values.item() == reloaded(huge, path).n_rows == 2**60 + 1
    by_hand = bn.Model("[X]", {"X": 2}, {"X": [0.1, 0.9]})
    assert (reloaded(by_hand, path), reloaded(by_hand, path).counts) == (by_hand, None)
    large, small = (bn.count(XY, xy("a0"), weights=[w]) for w in (1e6 + 0.1, 1e-3))
    assert (reloaded(large + small - large, path) - small)["Y"].values.item() == 0


def test_files_of_version_1_still_open():
    model = bn.load(FIXTURES / "model-v1.npz")
    assert model.graph.edges == (("X", "Y"),)
    assert model.states == {"X": ("b", "é", "c"), "Y": (0, 1)}
    assert model.prior == bn.BDeu(6)
    assert model.counts["Y"].values.tolist() == [[0, 2], [1, 0], [0, 0]]
    assert model["Y"].values.tolist() == [[1 / 4, 3 / 4], [2 / 3, 1 / 3], [1 / 2, 1 / 2]]
    counts = bn.load(FIXTURES / "counts-v1.npz")
    assert counts.states == {0: (False, True), "size": (0.5, (1, "a"))}
    assert counts["size"].values.tolist() == [[0.25, 0], [0, 1.5]]
    assert counts.n_rows == 1.75


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    counts = bn.count(XY, xy("a0"))
    bn.save(counts, path)
    with pytest.raises(bn.DataError, match="cannot save the label 1j"):
        bn.save(bn.count("[X]", {"X": [1j]}), path)

    def full_disk(_):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        bn.save(counts * 2, path)
    assert bn.load(path) == counts
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_permissions_and_links(path):
    counts = bn.count(XY, xy("a0"))
    bn.save(counts, path)
    path.chmod(0o600)
    link = path.with_name("link.npz")
    link.symlink_to(path)
    bn.save(counts * 2, link)
    assert (bn.load(path).n_rows, path.stat().st_mode & 0o777) == (2, 0o600)


def test_damage_is_an_error_or_harmless(path):
    model = bn.fit(XY, xy("a0 b1 b1"), prior=1)
    bn.save(model, path)
    whole = path.read_bytes()
    refused = 0
    for position in (positions := range(0, len(whole), 3)):
        for content in (
            whole[:position],
            whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :],
        ):
            path.write_bytes(content)
            try:
                loaded = bn.load(path)
            except bn.DataError as error:
                assert "saved.npz: the file is damaged" in str(error)
                refused += 1
            else:
                assert (loaded, loaded.counts, loaded.prior) == (model, model.counts, 1)
    assert refused > 1.5 * len(positions)


def test_newer_foreign_and_pickled_files(path):
    bn.save(bn.count(XY, xy("a0")), path)
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes()) | {"version": 3}
    newer = arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    pickled = arrays | {"counts": np.array([1, 1], object)}
    for content, message in (
        (newer, "version 3.*upgrade"),
        ({"x": 1}, "not saved by"),
        (pickled, "damaged"),
    ):
        np.savez(path, **content)
        with pytest.raises(bn.DataError, match=message):
            bn.load(path)
    for suffix in ".pkl", ".npz.gz":
        with pytest.raises(ValueError, match=r"end the name in \.npz, or in one of \.bif"):
            bn.save(bn.count(XY, xy("a0")), path.with_suffix(suffix))


def test_a_version_1_model_from_em_opens():
    model = bn.load(FIXTURES / "em-v1.npz")
    assert model["X"].values.tolist() == pytest.approx([0.8, 0.2], abs=1e-3)
    assert model.counts.n_rows == 5
    with pytest.raises(bn.DataError, match="EM"):
        model.counts.score("bic")


def test_counts_of_version_1_add_and_subtract():
    model = bn.load(FIXTURES / "model-v1.npz")
    assert model.update(xy("c2")).states == {"X": ("b", "é", "c"), "Y": (0, 1, 2)}
    assert (model.counts - bn.count(XY, xy("é0"))).states == {"X": ("b", "é", "c"), "Y": (1,)}


def test_a_sparse_model_of_version_2_opens():
    model = bn.load(FIXTURES / "sparse-v2.npz")
    assert model.prior == {"Y": bn.Shrink(2), "Z": bn.BDeu(8), "p0": bn.Shrink()}
    assert model.counts["Y"].to_pandas().to_numpy().tolist() == [[0, 1], [2, 0]]
    row = model["Y"].sel({f"p{i}": int(i == 0) for i in range(70)})
    assert row.values.tolist() == [(2 + 2 * 0.625) / 4, 2 * 0.375 / 4]
    assert model.counts["Z"].sel({"Y": 0, "p0": 1}).values.tolist() == [0, 2, 0]
    with pytest.raises(bn.DataError, match="max_cells=8"):
        np.asarray(model["Z"])


def test_a_model_of_version_2_opens_with_all_that_it_remembers(tmp_path):
    model = bn.load(FIXTURES / "model-v2.npz")
    assert model.states == {"X": ("low", "mid", "high"), "Y": (1, 2), "Z": ("7", "z")}
    assert model.counts["Y"].values.tolist() == [[100, 0], [0, 0], [0, 1]]
    batch = {"X": ["low", None], "Y": ["beta", "beta"], "Z": ["7.0", "z"], "w": [5, 9]}
    updated = model.update(batch)
    assert updated.counts["Y"].states["Y"] == ("1.0", "2.0", "beta")
    assert updated.counts["Z"] == bn.Table([105, 1], {"Z": ["7.0", "z"]})
    row = {"X": ["high"], "Y": [2], "Z": ["z"]}
    left = model.counts - bn.count(model.graph, row)
    assert left.states == {"X": ("low", "mid", "high"), "Y": (1,), "Z": (7,)}


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*-v2.npz")), ids=lambda path: path.stem)
def test_version_2_is_written_as_it_was_at_its_release(path, fixture):
    def content(file):
        with np.load(file) as arrays:
            found = {name: (each.dtype, each.tolist()) for name, each in arrays.items()}
            return found | {"header": json.loads(arrays["header"].tobytes())}

    bn.save(bn.load(fixture), path)
    assert content(path) == content(fixture)


def test_version_2_holds_bins_priors_by_label_and_the_errors_of_subtraction():
    model = bn.load(FIXTURES / "weighted-v2.npz")
    assert model.states == {"age": bn.Bins([18, 65.5]), "kind": ("a", "b", "c"), "y": (0, 1)}
    assert model.prior["kind"] == bn.Table([3, 2, 1], {"kind": [*"cba"]})
    assert (model.prior["age"], model.prior["y"].tolist()) == (0.5, [1, 2])
    assert model.query("y", {"age": 4, "kind": "a"}).values[0] == pytest.approx(1.5 / 3.5)
    row = {"age": [70], "kind": ["b"], "y": [1]}
    left = model.counts - bn.count(model, row, weights=[1e-3], max_cells=8)
    assert left["y"].to_pandas().to_numpy().tolist() == [[0.5, 0], [0, 0.25]]


def test_version_2_holds_a_renamed_sparse_model_after_an_intervention():
    model = bn.load(FIXTURES / "do-v2.npz")
    assert (model.counts, model["kind"]) == (None, bn.Table([0.25, 0.75], {"kind": [*"pq"]}))
    [found] = model.log_prob({"age": [4], "kind": ["p"], ("y", 1): [1]})
    assert found == pytest.approx(math.log(0.5 * 0.25) + math.log(1e-305 / 12))


def test_version_2_holds_expected_counts_and_markov_networks():
    model = bn.load(FIXTURES / "em-v2.npz")
    assert model.prior == bn.Shrink(2)
    assert model.counts["Y"].values.round(9).tolist() == [[2, 0], [0, 2]]
    with pytest.raises(bn.DataError, match="EM"):
        model.counts.score("bic")
    network = bn.load(FIXTURES / "markov-v2.npz")
    assert (network.cliques, network.converged) == ((("X", "Y"), ("Z", "Y")), True)
    assert network.query("Z").values.tolist() == pytest.approx([0.375, 0.625])


def test_version_2_holds_labels_of_every_type():
    labels = [
        *(1, "1", False, 0.5, b"\xff", (1, ("a", None)), Decimal("1.50"), uuid.UUID(int=7)),
        *(dt.date(2026, 1, 1), dt.time(4), dt.datetime(2026, 1, 2, 3, tzinfo=dt.UTC)),
        *(dt.timedelta(1, 2, 3), pd.Timestamp("2026-01-01 00:00:00.000000001"), pd.Timedelta(5)),
        *(pd.Period("2026-03"), pd.Interval(0, 5)),
    ]
    assert repr(bn.load(FIXTURES / "labels-v2.npz").states["X"]) == repr(tuple(labels))


def test_a_model_without_counts_or_sparse_tables_keeps_its_limit(path):
    model = bn.fit(XY, xy("a0 b1"), max_cells=8).do({"Y": 0})
    assert flat(reloaded(model, path)).max_cells == 8


@pytest.mark.parametrize("member", ["counts.npy", "header.npy"])
def test_a_huge_declared_shape_is_refused_before_it_is_allocated(path, member):
    bn.save(bn.count(XY, xy("a0")), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name != member}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        with archive.open(member, "w") as stream:
            header = {"descr": "<i8", "fortran_order": False, "shape": (2**45,)}
            np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(bn.DataError, match=f"damaged.*{member} declares the shape"):
        bn.load(path)
