"""Sparse tables give what dense ones give. A low `max_cells` makes small tables sparse."""

import itertools
import math
import pickle
from collections import Counter
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_problem
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

import bncount as bn
from bncount import interop, reference
from bncount.core import keys, limits
from bncount.core.flat_tables import flat
from bncount.core.sparse import as_dense
from bncount.data.device import columns as device_columns
from bncount.models.samples import sample_parts
from bncount.passes import reduce as passes
from bncount.passes import sparse_tables

LOW = 7  # as many cells as a node of these problems has states
PRIORS = st.sampled_from([0, 1, 0.3, bn.BDeu(5), bn.Shrink(2), bn.Shrink()])
FEW = settings(max_examples=max(settings().max_examples // 3, 1))


def problems(gaps=(0.0,)):
    return st.builds(
        random_problem,
        seed=st.integers(0, 2**32),
        nodes=st.integers(2, 6),
        rows=st.integers(1, 80),
        sizes=st.sampled_from([(2,), (1, 2, 3), (2, 3, 4, 7)]),
        skew=st.sampled_from([0.0, 0.7]),
        gaps=st.sampled_from(gaps),
        most_cells=st.just(600),
    )


def dataset(problem, rows=slice(None)):
    return bn.Dataset(problem.matrix[rows], problem.sizes)


def labelled(problem, rows=slice(None)):
    return {
        node: [None if code < 0 else f"s{code}" for code in column[rows]]
        for node, column in problem.codes.items()
    }


def cells(tables, node):
    return as_dense(flat(tables).stored(flat(tables).position(node)))


def kinds(tables):
    return {flat(tables).nodes[v] for v in flat(tables).sparse}


def assert_cells(tables, expected):
    for node, table in expected.items():
        np.testing.assert_allclose(cells(tables, node), table, rtol=1e-12, strict=True)


def both(problem, prior):
    return [bn.fit(problem.graph, dataset(problem), prior=prior, max_cells=n) for n in (2**28, LOW)]


def with_gaps(problem, rows=12):
    codes = np.stack([problem.rng.integers(n, size=rows) for n in problem.sizes.values()], axis=1)
    codes[: rows // 2] = problem.matrix[problem.rng.integers(problem.rows, size=rows // 2)]
    codes[problem.rng.random(codes.shape) < 0.3] = -1
    return codes


@pytest.fixture(autouse=True, scope="module")
def short_pieces():
    """So that a few rows take the ways of many."""
    with (
        mock.patch.multiple(keys, PIECE_KEYS=16, _HASHED_KEYS=8),
        mock.patch.multiple(sparse_tables, _MANY_STATES=2),
    ):
        yield


@example(random_problem(1, 2, 1, (3,)), True, "available", True)
@given(problems((0, 0.2)), st.booleans(), st.sampled_from(["drop", "available"]), st.booleans())
def test_each_kind_counts_as_the_reference(problem, weighted, missing, on_device):
    for column in problem.codes.values():
        column[0] = 0
    weights = problem.rng.choice([0, 0.3, 2], problem.rows) if weighted else None
    if weighted:
        weights[0] = 1
    kept = (problem.matrix >= 0).all(axis=1) | (missing == "available")
    codes = {node: column[kept] for node, column in problem.codes.items()}
    expected = reference.count(
        problem.graph, codes, problem.sizes, weights[kept] if weighted else None
    )
    on_device &= problem.matrix.shape == (1, 2)  # each shape compiles
    for most in 2**28, LOW:
        with mock.patch.multiple(device_columns, is_host=lambda device: False):
            matrix = jnp.asarray(problem.matrix) if on_device else problem.matrix
            data = bn.Dataset(matrix, problem.sizes)
            counts = bn.count(problem.graph, data, weights=weights, missing=missing, max_cells=most)
        assert kinds(counts) == {node for node, table in expected.items() if table.size > most}
        assert_cells(counts, expected)


@FEW
@given(problems(), st.sampled_from([0, 1, 0.3]))
def test_each_kind_estimates_and_scores_as_the_reference(problem, prior):
    counts = reference.count(problem.graph, problem.codes, problem.sizes)
    expected = reference.estimate(counts, prior)
    total = pytest.approx(reference.log_likelihood(counts, expected), abs=1e-9)
    dense, sparse = both(problem, prior)
    for model in dense, sparse:
        assert_cells(model, expected)
        assert model.log_prob(dataset(problem)).sum() == total
        assert model.log_likelihood(dataset(problem)) == total
        assert model.log_likelihood(dense.counts) == total == model.log_likelihood(sparse.counts)
    assert sparse.n_parameters == dense.n_parameters
    assert sparse.counts == dense.counts
    assert sparse == dense or prior == 0.3  # only whole numbers add up alike in any order
    for score in "loglik", "aic", "bic", "k2", bn.BDeu(3):
        assert sparse.counts.score(score) == pytest.approx(dense.counts.score(score), abs=1e-9)


@settings(max_examples=settings().max_examples // 2)
@given(problems((0, 0.2)), st.sampled_from([LOW, 20, 2**28]), st.sampled_from([4, 16]), PRIORS)
def test_any_split_gives_the_same_tables_of_the_same_kinds(problem, most, small, prior):
    """Labels come in any order, so tables cross the limits in a stream, a merge or a sum."""
    cuts = sorted({0, problem.rows, *problem.rng.integers(problem.rows, size=4).tolist()})
    for column in problem.codes.values():
        column[cuts[:-1]] = column[cuts[:-1]].clip(0)
    parts = [labelled(problem, slice(*ends)) for ends in itertools.pairwise(cuts)]
    graph, options = problem.graph, {"max_cells": most, "missing": "available"}

    def on_cluster(data, wanted, read, merge):
        total, *others = (pickle.loads(pickle.dumps(read(part))) for part in parts)
        for other in others:
            total = merge(total, other)
        return total

    with (
        mock.patch.multiple(limits, _SMALL_CELLS=small),
        mock.patch.multiple(sparse_tables, _WAITING_ROWS=30, _LEAST_WAITING_ROWS=2),
    ):
        whole = bn.fit(graph, labelled(problem), prior=prior, **options)
        each = [bn.count(graph, part, **options) for part in parts]
        updated = bn.estimate(each[0], prior=prior)
        for part in parts[1:]:
            updated = updated.update(part)
        found = [
            bn.count(graph, iter(parts), **options),
            sum(each),
            sum(each[::-1]),
            updated.counts,
        ]
        with mock.patch.multiple(passes, cluster_engine=bool, reduce_partitions=on_cluster):
            found.append(bn.count(graph, "frame", **options))
        for counts in found:
            assert counts.states == whole.states
            assert kinds(counts) == kinds(whole.counts)
            assert counts == whole.counts
            assert bn.estimate(counts, prior=prior) == whole
        if each[1:]:
            left, rest = whole.counts - each[0], sum(each[1:])
            assert (left == rest, left.states, kinds(left)) == (True, rest.states, kinds(rest))
    dense = bn.count(graph, labelled(problem), missing="available")
    assert_cells(whole.counts, {node: dense[node].values for node in graph.nodes})


@FEW
@given(problems())
def test_weighted_counts_subtract_without_residue_in_any_order_of_parents(problem):
    graph, weights, half = problem.graph, problem.rng.random(problem.rows) + 0.1, problem.rows // 2
    turned = bn.Graph.from_parents({node: graph.parents(node)[::-1] for node in graph.nodes[::-1]})

    def count(graph, rows, most=LOW):
        return bn.count(graph, labelled(problem, rows), weights=weights[rows], max_cells=most)

    whole, late = count(graph, slice(None)), count(turned, slice(half, None))
    assert whole == count(turned, slice(None), 2**28)
    left = 3 * (whole - late) + late
    assert left - late == (3 * count(graph, slice(half)) if half else 0 * late)
    with pytest.raises(bn.DataError, match="never added: the count of"):
        late - 1.5 * whole


@FEW
@given(problems(), PRIORS)
def test_parts_of_tables_are_those_of_dense_tables(problem, prior):
    def values(table):
        return as_dense(table._values)

    dense, sparse = both(problem, prior)
    for node in kinds(sparse):
        assert sparse.unseen(node) == dense.unseen(node)
        for ours, theirs in (sparse[node], dense[node]), (sparse.counts[node], dense.counts[node]):
            frame, seen = ours.to_pandas(), ~dense.unseen(node).values.ravel()
            assert frame.index.equals(theirs.to_pandas().index[seen])
            np.testing.assert_allclose(frame, theirs.to_pandas()[seen], rtol=1e-12)
            for name in problem.rng.permutation(ours.names).tolist():
                fixed = {name: int(problem.rng.integers(problem.sizes[name]))}
                ours, theirs = ours.sel(fixed), theirs.sel(fixed)
                np.testing.assert_allclose(values(ours), theirs.values, rtol=1e-12, strict=True)
                assert repr(ours)


@FEW
@given(problems(), PRIORS, st.booleans())
def test_files_and_pickles_keep_sparse_tables(tmp_path_factory, problem, prior, weighted):
    path, data = tmp_path_factory.getbasetemp() / "sparse.npz", labelled(problem)
    weights = problem.rng.random(problem.rows) + 0.1 if weighted else None
    counts = bn.count(problem.graph, data, weights=weights, max_cells=LOW)
    model = bn.estimate(3 * counts - counts, prior={problem.graph.nodes[-1]: prior})
    by_hand = bn.Model(model.graph, model.states, {node: model[node] for node in model.states})
    for saved in counts, by_hand, model:
        bn.save(saved, path)
        for loaded in pickle.loads(pickle.dumps(saved)), bn.load(path):
            assert loaded == saved
            assert kinds(loaded) == kinds(saved) == kinds(counts)
    assert loaded.prior == model.prior
    assert loaded.update(counts) == model.update(counts)
    assert loaded.counts - counts == counts


@pytest.mark.parametrize("prior", [0, 0.5, bn.Shrink(3), {"c": [1, 0, 2, 0, 0]}])
def test_samples_follow_the_joint_distribution(prior):
    rng, sizes = np.random.default_rng(0), {"d": 2, "a": 3, "b": 3, "c": 5}
    data = {node: rng.integers(size, size=14) for node, size in sizes.items()}
    model = bn.fit("[d|c][a][b][c|a:b]", data, states=sizes, prior=prior, max_cells=10)
    assert kinds(model) == {"c"}
    with mock.patch.multiple(keys, PIECE_KEYS=2**12):
        drawn = model.sample(40_000, seed=0)
        parts = [np.asarray(part.codes) for part in sample_parts(flat(model), 40_000, 0, 9_999)]
    np.testing.assert_array_equal(np.concatenate(parts), drawn.codes)
    joint = model.query(list(drawn.states)).values
    seen = np.zeros(joint.shape)
    np.add.at(seen, tuple(np.asarray(drawn.codes).T), 1)
    assert not seen[joint == 0].any()
    assert chisquare(seen[joint > 0], 40_000 * joint[joint > 0]).pvalue > 1e-3


def test_cells_too_small_for_a_float_are_still_possible():
    others = {f"p{i}": 0 for i in range(110)}
    graph = bn.Graph([(parent, "y") for parent in ("x", *others)])
    rows = {parent: [0] * 3 for parent in others} | {"x": [0, 1, 1], "y": [0, 1, 1]}
    states = dict.fromkeys(others, 1024) | {"x": 2, "y": 3}
    model = bn.fit(graph, rows, states=states, prior={"y": bn.BDeu(6)})

    # Each cell has the pseudo-count 2^-1100, and each state of x gives a third of that.
    evidence, expected = others | {"y": 2}, math.log(2 / 3) - 1100 * math.log(2)
    assert model.probability(evidence, log=True) == pytest.approx(expected)
    assert model.query("x", evidence).values == pytest.approx([0.5, 0.5])
    assert model.marginals(evidence)["x"].values == pytest.approx([0.5, 0.5])
    assert model.most_probable(evidence)["x"] in (0, 1)
    for length in 1, 3:
        gaps = {node: [label] * length for node, label in (evidence | {"x": None}).items()}
        assert model.log_prob(gaps) == pytest.approx(expected)
        assert model.log_prob(gaps, by_node=True).sum(axis=1) == pytest.approx(expected)
        assert model.predict_proba(gaps, "x") == pytest.approx(0.5)
        assert model.log_prob(model.impute(gaps)) == pytest.approx(expected - math.log(2))


@pytest.mark.parametrize("sizes", [[2] * 63, [2] * 64, [3, 1, 300] * 16, [1] * 70, [2] * 1100])
def test_any_number_of_parents(sizes, tmp_path):
    rng, parents = np.random.default_rng(0), [f"p{i}" for i in range(len(sizes))]
    graph = bn.Graph([(parent, "y") for parent in parents])
    rows = np.tile(rng.integers(sizes, size=(1, len(sizes))), (60, 1))
    for column in 0, len(sizes) // 2, -1:  # settings that differ in one word only
        rows[:, column] = rng.integers(sizes[column], size=60)
    data = dict(zip(parents, rows.T, strict=True)) | {"y": rng.integers(3, size=60)}
    states = dict(zip(parents, sizes, strict=True)) | {"y": 4}
    model = bn.fit(graph, data, states=states, prior={"y": bn.BDeu(2)})
    first = bn.count(model, {node: column[:25] for node, column in data.items()})
    assert model.counts - first + first == model.counts
    bn.save(model, tmp_path / "wide.npz")
    assert bn.load(tmp_path / "wide.npz") == model

    settings = list(map(tuple, rows.tolist()))
    in_row, in_cell = Counter(settings), Counter(zip(settings, data["y"].tolist(), strict=True))
    q = math.prod(sizes)
    assert model.n_parameters == 3 * q + sum(sizes) - len(sizes)
    frame = model.counts["y"].to_pandas()
    assert {(s, y): n for s, row in frame.iterrows() for y, n in row.items() if n} == in_cell
    expected = [
        [(in_cell[s, y] + 2 / (4 * q)) / (in_row[s] + 2 / q) for y in range(4)] for s in settings
    ]
    np.testing.assert_allclose(model.predict_proba(data, "y"), expected, rtol=1e-12, atol=1e-300)
    assert not model.unseen("y").sel(dict(zip(parents, settings[0], strict=True)))

    # The state 3 never occurs, so its probability may be too small for a float, but not its log.
    gap, never = (model.log_prob(data | {"y": [y] * 60})[0] for y in (None, 3))
    log_share = math.log(2) - math.log(4 * q)
    assert never - gap == pytest.approx(log_share - math.log(in_row[settings[0]] + 2 / q))
    roots = bn.count(bn.Graph(nodes=parents), data, states=dict(zip(parents, sizes, strict=True)))
    score = bn.score_families([("y", parents)], data, states=states, score=bn.BDeu(2))
    assert model.counts.score(bn.BDeu(2)) == pytest.approx(roots.score(bn.BDeu(2)) + score[0])
    assert model.counts.score("bic") < -q.bit_length()
    assert model.sample(5, seed=0).codes.shape == (5, len(sizes) + 1)
    assert "y=3" in repr(model["y"])
    assert "parameters" in repr(model)


@pytest.fixture(scope="module")
def shop():
    data = {"postcode": [7, 7, 7, 39_999], "product": [5, 5, 5, 99_999], "fraud": [0, 0, 1, 0]}
    data["alert"] = [0, 1, 1, 0]
    graph = "[postcode][product][fraud|postcode:product][alert|fraud]"
    return bn.fit(graph, data, states={"postcode": 40_000, "product": 100_000})


def test_a_huge_table_shows_the_rows_that_occur(shop):
    assert repr(shop.counts["fraud"]).splitlines() == [
        "postcode  product  fraud=0  fraud=1",
        "       7        5        2        1",
        "   39999    99999        1        0",
        "[4,000,000,000 rows x 2 columns, with data in 2 rows]",
    ]
    assert "39999" in shop._repr_html_()
    assert len(pickle.dumps(flat(shop).sparse)) < 1000
    assert shop["fraud"].sel({"postcode": 1, "product": 5}).values.tolist() == [0.5, 0.5]
    assert shop.unseen("fraud").sel({"postcode": 7}).values.sum() == 99_999


def test_inference_needs_only_a_slice(shop):
    assert shop.query("fraud", evidence={"postcode": 7}).values == pytest.approx([5 / 8, 3 / 8])
    assert shop.query("alert", evidence={"fraud": 1}).values.tolist() == [0, 1]
    assert shop.query("postcode").values[7] == 0.75
    assert shop.predict({"product": [5], "fraud": [1]}, "postcode").tolist() == [7]


def test_what_needs_a_dense_table_refuses_with_the_size(shop, tmp_path):
    for call in (
        lambda: shop["fraud"].values,
        lambda: np.asarray(shop.counts["fraud"]),
        lambda: flat(shop).cells,
        lambda: bn.fit_em(shop, iter(lambda: 1 / 0, None)),
    ):
        with pytest.raises(bn.DataError, match="'fraud' needs at least 8,000,000,000 cells"):
            call()
    with pytest.raises(bn.DataError, match="holds at most 268,435,456 cells"):
        bn.save(shop, tmp_path / "shop.bif")


def test_a_child_may_have_many_states():
    rng = np.random.default_rng(0)
    data = {"user": np.arange(3000), "item": rng.integers(100_000, size=3000)}
    model = bn.fit("[user][item|user]", data, states={"item": 100_000}, prior={"item": 1e-5})
    assert flat(model).n_held < 110_000
    np.testing.assert_allclose(model.log_prob(data), math.log((1 + 1e-5) / 2 / 3000))
    assert model.predict({"user": [3, 4]}, "item").tolist() == data["item"][3:5].tolist()
    plain = bn.estimate(model.counts)
    assert plain == bn.estimate(2 * model.counts) != model  # not by 300 million cells
    shares = np.bincount(data["item"], minlength=100_000) / 3000
    np.testing.assert_allclose(plain.query("item").values, shares, rtol=1e-12)
    frame = model.counts["item"].to_pandas()
    assert frame["value"].to_dict() == dict.fromkeys(enumerate(data["item"].tolist()), 1)
    with mock.patch.multiple(keys, PIECE_KEYS=2**12):
        users, items = np.asarray(model.sample(4000, seed=0).codes).T
    assert (data["item"][users] == items).mean() == pytest.approx(0.5, abs=0.03)


def test_a_sparse_table_within_max_cells_does_all_that_a_dense_one_does(monkeypatch, tmp_path):
    data, graph, states = {"a": [0, 5, 5], "b": [1, 2, None]}, "[a][b|a]", {"a": 9, "b": 9}
    options = {"states": states, "missing": "available"}
    priors = 1, {"b": np.arange(81.0).reshape(9, 9)}, {"b": bn.Table(np.eye(9), states)}
    expected = [bn.fit(graph, data, prior=prior, **options) for prior in priors]
    monkeypatch.setattr(limits, "_SMALL_CELLS", 10)
    for prior, dense in zip(priors, expected, strict=True):
        model = bn.fit(graph, data, prior=prior, **options)
        assert kinds(model.counts) == {"b"}
        assert model["b"].values.tolist() == dense["b"].values.tolist()
        assert model["b"].to_pandas().equals(dense["b"].to_pandas())
        assert bn.kernels.layout(model).cells(model).tolist() == flat(dense).cells.tolist()
        assert model.log_prob(data) == pytest.approx(dense.log_prob(data))
        assert model.log_likelihood(data, missing="drop") == dense.log_likelihood(
            data, missing="drop"
        )
        for name in "model.npz", "model.bif":
            bn.save(model, tmp_path / name)
            assert bn.load(tmp_path / name) == dense
    results = (bn.fit_em(graph, data, start=m, max_iter=1, tol=0).model for m in (model, dense))
    assert next(results) == next(results)


@pytest.mark.parametrize("low", [0, -7, 300])
def test_long_batches_that_bring_labels_in_another_order(low):
    rng = np.random.default_rng(0)
    labels = [[9, 4, 12], [2, 4, 9, 30], [0, 1, 2, 30]]
    parts = [{node: low + rng.choice(own, 400) for node in "abc"} for own in labels]
    sparse, dense = (bn.count("[a][b][c|a:b]", iter(parts), max_cells=n) for n in (LOW, 2**28))
    assert kinds(sparse) == {"c"}
    assert_cells(sparse, {node: dense[node].values for node in "abc"})


def test_a_table_that_fills_up_in_a_stream_ends_dense(monkeypatch):
    monkeypatch.setattr(limits, "_SMALL_CELLS", 20)
    rng = np.random.default_rng(0)
    parts = [{"a": [29], "b": [4]}, {"a": np.arange(30), "b": np.arange(30)}]
    parts += [{node: rng.integers(30, size=70) for node in "ab"} for _ in range(6)]
    counts = bn.count("[a][b|a]", iter(parts))
    codes = {node: np.concatenate([part[node] for part in parts]) for node in "ab"}
    assert not kinds(counts)
    assert_cells(counts, reference.count(counts.graph, codes, {"a": 30, "b": 30}))


def test_a_sparse_table_may_have_no_cells(tmp_path):
    data, states = {"a": [0, None], "b": [None, 1]}, {"a": 3, "b": 3}
    model = bn.fit("[a][b|a]", data, states=states, missing="available", max_cells=3)
    assert model["b"].to_pandas().shape == (0, 3)
    assert "with data in 0 rows" in repr(model["b"])
    assert model.log_prob(data) == pytest.approx([0, math.log(1 / 3)])
    assert set(np.asarray(model.sample(50, seed=0).codes)[:, 1]) == {0, 1, 2}
    bn.save(model, tmp_path / "empty.npz")
    assert bn.load(tmp_path / "empty.npz") == model


def test_a_part_with_no_data_of_a_table_of_many_parents():
    data = {parent: [0, 1] for parent in [*range(60), "y"]}
    model = bn.fit([(parent, "y") for parent in range(60)], data)
    part = model["y"].sel({0: 0, 1: 1})
    assert "with data in 0 rows" in repr(part)
    assert part.sel(dict.fromkeys(range(2, 60), 0)).values.tolist() == [0.5, 0.5]


def test_the_classifier_takes_a_huge_table():
    estimators = pytest.importorskip("bncount.sklearn", exc_type=ImportError)
    X, y = np.random.default_rng(0).integers(2, size=(30, 40)), np.arange(30) % 3
    graph = bn.Graph([(column, "y") for column in range(40)])
    classifier = estimators.NetworkClassifier(graph, prior=bn.Shrink(0.1))
    classifier.partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:])
    assert classifier.predict(X).tolist() == y.tolist()
    assert classifier.predict(np.where(np.eye(30, 40), np.nan, X)).tolist() == y.tolist()
    np.testing.assert_allclose(classifier.predict_proba(1 - X), 1 / 3)


@pytest.mark.parametrize("convert", [interop.to_pgmpy, interop.to_pyagrum])
def test_other_libraries_are_not_given_a_huge_table(shop, convert):
    with pytest.raises(bn.DataError, match="'fraud' needs at least 8,000,000,000 cells"):
        convert(shop)


def test_a_missing_cell_is_refused():
    with pytest.raises(bn.DataError, match="'b' has a missing cell"):
        bn.count("[a][b|a]", bn.Dataset(np.array([[0, -1]]), {"a": 3, "b": 3}), max_cells=3)


def test_a_sparse_table_that_outgrows_memory_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 5e4)
    monkeypatch.setattr(limits, "_SURE_BYTES", 0)
    data = {"a": np.arange(2000) % 50, "b": np.arange(2000) // 50}
    with pytest.raises(bn.DataError, match="sparse table of 'b' has up to 2,000 cells"):
        bn.count("[a][b|a]", data, max_cells=50)


@pytest.mark.parametrize(
    "keys", [[[2], [1]], [[1], [1]], [[1], [3]], [[1], [64]], [[1, 1], [2, 2]]]
)
def test_damaged_keys_are_refused(tmp_path, keys):
    counts = bn.count("[a][b|a]", {"a": [0, 0], "b": [1, 2]}, states={"a": 3, "b": 3}, max_cells=3)
    bn.save(counts, path := tmp_path / "counts.npz")
    with np.load(path) as arrays:
        changed = dict(arrays) | {"counts_1_keys": np.array(keys, np.uint64)}
    np.savez(path, **changed)
    with pytest.raises(bn.DataError, match=r"damaged.*keys of counts_1"):
        bn.load(path)
