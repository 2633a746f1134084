"""Every question gets the same answer from sparse tables as from dense ones, or a quick refusal."""

import pickle
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models.test_sampling import assert_drawn_from
from models.test_sparse import FEW, LOW, PRIORS, both, dataset, kinds, labelled, problems, with_gaps

import bncount as bn
from bncount.core.flat_tables import flat
from bncount.core.sparse import Sparse
from bncount.inference import blocks, slicing

SHORTCUTS = st.booleans()


@contextmanager
def as_if_large(is_so):
    """Small problems then take the ways of large ones."""
    if not is_so:
        yield
        return
    with (
        mock.patch.multiple(slicing, _SMALL_SLICE=0, _UNCHECKED_CELLS=8),
        mock.patch("bncount.core.sparse._WIDE_SLICE", 1),
    ):
        yield


def some_evidence(problem):
    """Labels, sets and likelihoods, which mostly agree with a row of the data."""
    rng, evidence = problem.rng, {}
    row = problem.matrix[rng.integers(problem.rows)].tolist()
    for (node, size), code in zip(problem.sizes.items(), row, strict=True):
        code = code if rng.random() < 0.8 else int(rng.integers(size))
        labels = {code, *rng.integers(size, size=rng.integers(3)).tolist()}
        kinds = [None, None, None, code, labels, {label: rng.random() + 0.1 for label in labels}]
        evidence[node] = kinds[rng.integers(len(kinds))]
    return evidence


@given(problems(), PRIORS, SHORTCUTS, st.booleans())
def test_questions(problem, prior, is_large, intervenes):
    dense, sparse = both(problem, prior)
    evidence, nodes = some_evidence(problem), problem.graph.nodes
    if intervenes:
        node = problem.rng.choice(nodes).item()
        dense, sparse = (model.do({node: problem.sizes[node] - 1}) for model in (dense, sparse))
    asked = problem.rng.permutation(nodes)[: problem.rng.integers(1, 3)].tolist()
    total = dense.probability(evidence, log=True)
    with as_if_large(is_large):
        assert sparse.probability(evidence, log=True) == pytest.approx(total, abs=1e-9)
        if total == -np.inf:
            for ask in (
                sparse.marginals,
                sparse.most_probable,
                lambda evidence: sparse.query(asked, evidence),
                lambda evidence: sparse.sample(1, seed=0, evidence=evidence),
            ):
                with pytest.raises(bn.DataError, match="is impossible"):
                    ask(evidence)
            return
        found = sparse.marginals(evidence) | {"joint": sparse.query(asked, evidence)}
        assert sparse.most_probable(evidence) == dense.most_probable(evidence)
    for name, table in (
        dense.marginals(evidence) | {"joint": dense.query(asked, evidence)}
    ).items():
        np.testing.assert_allclose(found[name].values, table.values, rtol=1e-9, strict=True)


@FEW
@given(problems(), PRIORS)
def test_samples_follow_the_posterior(problem, prior):
    (dense, sparse), evidence = both(problem, prior), some_evidence(problem)
    if dense.probability(evidence):
        joint = dense.query(problem.graph.nodes, evidence).values
        rows = sparse.sample(20_000, seed=0, evidence=evidence)
        cells = np.ravel_multi_index(tuple(rows.codes.T), joint.shape)
        assert_drawn_from(joint.ravel(), np.bincount(cells, minlength=joint.size))


@settings(max_examples=settings().max_examples // 2)
@given(problems(), PRIORS, SHORTCUTS)
def test_rows_with_gaps(problem, prior, is_large):
    dense, sparse = both(problem, prior)
    codes, target = with_gaps(problem, 20), problem.rng.choice(problem.graph.nodes).item()
    codes[::3, problem.rng.integers(codes.shape[1])] = -1
    rows, hidden = bn.Dataset(codes, problem.sizes), problem.graph.nodes[2:3]
    calls = [
        lambda model: model.impute(rows, impossible="keep").codes,
        lambda model: model.log_prob(rows),
        lambda model: model.log_prob(rows, by_node=True),
        lambda model: model.predict_proba(rows, target, impossible="marginal"),
        lambda model: model.predict_proba(rows, target, hidden=hidden, impossible="marginal"),
        lambda model: model.log_prob(bn.Dataset(codes[:1], problem.sizes)),
    ]
    for call in calls:
        expected = call(dense)
        with as_if_large(is_large):
            np.testing.assert_allclose(call(sparse), expected, atol=1e-9, strict=True)
    alone = sparse.impute(bn.Dataset(codes[3:4], problem.sizes), impossible="keep")
    assert alone.codes[0].tolist() == calls[0](dense)[3].tolist()


@pytest.mark.parametrize("length", [300, 9000])
def test_scattered_gaps_among_many_parents_need_one_plan(length):
    rng, sizes = np.random.default_rng(0), dict.fromkeys(range(13), 2)
    codes, graph = rng.integers(2, size=(length, 13)), [(v, 12) for v in range(12)]
    dense, sparse = (bn.fit(graph, codes, prior=1, max_cells=most) for most in (2**28, 2))
    rows = bn.Dataset(np.where(rng.random(codes.shape) < 0.1, -1, codes), sizes)
    with mock.patch.object(blocks, "contract", wraps=blocks.contract) as contract:
        np.testing.assert_allclose(sparse.log_prob(rows), dense.log_prob(rows), rtol=1e-12)
    assert contract.call_count == 2
    assert (sparse.impute(rows).codes == dense.impute(rows).codes).all()


@FEW
@given(problems(), PRIORS)
def test_do_and_rename_keep_sparse_tables(tmp_path_factory, problem, prior):
    model, first = both(problem, prior)[1], problem.graph.nodes[0]
    done = model.do({first: 0})
    assert kinds(done) == kinds(model) - {first}
    assert flat(done).max_cells == LOW
    for own in model, done:
        renamed = own.rename(lambda node: f"{node}!", lambda label: f"s{label}")
        assert kinds(renamed) == {f"{node}!" for node in kinds(own)}
        rows = {f"{node}!": column for node, column in labelled(problem).items()}
        assert renamed.log_prob(rows).tolist() == own.log_prob(dataset(problem)).tolist()
        bn.save(renamed, path := tmp_path_factory.getbasetemp() / "renamed.npz")
        assert bn.load(path) == renamed == pickle.loads(pickle.dumps(renamed))


def test_long_rows_are_not_rescaled_in_a_model_with_no_counts(tmp_path):
    model = bn.fit("[a][b]", {"a": np.arange(100_000), "b": [0] * 100_000}, prior=0.1).do({"b": 0})
    bn.save(model, tmp_path / "model.npz")
    assert bn.load(tmp_path / "model.npz") == model


@pytest.mark.parametrize("max_cells", [3, 2**28])
def test_counts_that_were_subtracted_can_be_renamed(max_cells):
    def count(names, labels, weights):
        data = dict.fromkeys(names, labels)
        return bn.count([names], data, weights=np.array(weights), max_cells=max_cells)

    left = count(("a", "b"), [0, 1], [0.3, 0.7]) - count(("a", "b"), [0], [0.1])
    renamed = bn.estimate(left).rename(str.upper, {"a": ["y", "x"], "b": ["y", "x"]})
    rest = renamed.counts - count(("A", "B"), ["y"], [0.2])
    assert rest == count(("A", "B"), ["x"], [0.7])


@pytest.fixture(scope="module")
def shop():
    data = {"postcode": [7, 7, 7, 39_999], "product": [5, 5, 5, 99_999], "fraud": [0, 0, 1, 0]}
    data["alert"] = [0, 1, 1, 0]
    graph = "[postcode][product][fraud|postcode:product][alert|fraud]"
    states = {"postcode": 40_000, "product": 100_000}
    return bn.fit(graph, data, states=states, prior={"postcode": 1e-5, "product": 1e-5})


@contextmanager
def slices_within(cells):
    real = Sparse.slices

    def slices(table, fixed, count, some):
        free = [len(some.get(i, range(n))) for i, n in enumerate(table.shape) if i not in fixed]
        assert count * np.prod(free, dtype=float) <= cells
        return real(table, fixed, count, some)

    with mock.patch.object(Sparse, "slices", slices):
        yield


def test_a_set_of_labels_costs_only_its_slice(shop):
    evidence = {"postcode": {7, 39_999}, "product": {5: 1, 99_999: 1, 0: 0}, "fraud": 1}
    shares = np.array([9 / 3, 3 / 2, 3 / 2, 0]) / 6
    with slices_within(4):
        assert shop.query("product", evidence).values[5] == pytest.approx(0.75, abs=1e-4)
        assert shop.marginals(evidence)["postcode"].values[7] == pytest.approx(0.75, abs=1e-4)
        assert shop.probability(evidence) == pytest.approx(6 / 4.4 / 5, abs=1e-4)
        assert list(shop.most_probable(evidence).values()) == [7, 5, 1, 1]
        rows = shop.sample(4000, seed=0, evidence=evidence).codes
    cells = 2 * (rows[:, 0] == 39_999) + (rows[:, 1] == 99_999)
    assert_drawn_from(shares, np.bincount(cells, minlength=4))


def test_roots_that_bear_on_nothing_else_need_no_slice(shop):
    often, once = ((n + 1e-5) ** 2 / 4.4 / 5 for n in (3, 1))
    fraud = often / 3 + (1 - often - once) / 2
    with slices_within(6):
        assert shop.query("fraud").values[1] == pytest.approx(fraud)
        assert shop.marginals()["fraud"].values[1] == pytest.approx(fraud)
        assert shop.probability({"fraud": 1}) == pytest.approx(fraud)
        found = shop.predict_proba({"postcode": [7, 8, None]}, "fraud")[:, 1]
        assert found == pytest.approx([0.6 / 3 + 0.4 / 2, 0.5, fraud], abs=1e-5)
        row = {"postcode": [None], "product": [None], "fraud": [1], "alert": [1]}
        assert shop.log_prob(row, by_node=True)[0] == pytest.approx([0, 0, np.log(fraud), 0])
        done = shop.do({"postcode": 7, "product": 5})
        assert done.query("fraud").values == pytest.approx([2 / 3, 1 / 3])


def test_a_sample_needs_no_slice_of_a_table_that_the_evidence_is_not_below(shop):
    with slices_within(0):
        rows = shop.sample(4000, seed=0, evidence={"postcode": 7}).codes
    assert (rows[:, 0] == 7).all()
    assert_drawn_from([0.6, 0.4], np.bincount(rows[:, 2]))


def test_a_large_parent_is_filled(shop):
    rows = {"postcode": [7, None], "product": [None, 99_999], "fraud": [1, None]}
    assert shop.impute(rows).codes.tolist() == [[7, 5, 1, 1], [7, 99_999, 1, 1]]


def test_too_large_a_slice_is_refused_with_its_size(shop):
    for ask in (
        lambda: shop.marginals({"fraud": 1}),
        lambda: shop.most_probable({"fraud": 1}),
        lambda: shop.sample(1, seed=0, evidence={"fraud": 1}),
        lambda: shop.impute({"fraud": [1]}),
    ):
        with slices_within(0), pytest.raises(bn.DataError, match=r"4,000,000,000 cells.*'fraud'"):
            ask()


def test_slices_are_not_made_if_their_product_is_too_large():
    graph, data = "[a][b][c][x|a:b][y|b:c][z|a:c]", {node: [0, 1] for node in "abcxyz"}
    model = bn.fit(graph, data, states=dict.fromkeys("abc", 5000), prior=1, max_cells=10**4)
    seen = dict.fromkeys("xyz", 0)
    for ask in (
        model.probability,
        model.marginals,
        model.most_probable,
        lambda seen: model.query("a", seen),
        lambda seen: model.predict({node: [0] for node in seen}, "a"),
    ):
        with slices_within(0), pytest.raises(bn.DataError, match="125,000,000,000 cells"):
            ask(seen)
