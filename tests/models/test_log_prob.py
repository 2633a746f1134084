"""Row scores, against the tables themselves and against enumeration."""

import gc
import itertools
import pickle
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from engine.test_devices import EDGES, accelerator  # noqa: F401
from helpers import XY, problems, random_problem, xy
from hypothesis import given, settings
from hypothesis import strategies as st
from inference.test_inference import GARDEN, cases, enumerated, log_joint, random_model

import bncount as bn
from bncount.core.flat_tables import flat
from bncount.models import log_prob as scoring


def looked_up(model, codes):
    with np.errstate(divide="ignore"):
        return sum(
            np.log(model[node].values)[tuple(codes[name] for name in model[node].names)]
            for node in model.graph.nodes
        )


@settings(max_examples=12)
@given(
    problems(rows=st.sampled_from([1, 300, 2**14 + 1, 2**19 + 1]))
    | problems(rows=st.sampled_from([5, 40_000]), nodes=st.just(150)),
    st.sampled_from([0, 0.05]),
)
def test_complete_rows(problem, zeros):
    model = random_model(problem.graph, problem.sizes, problem.rng, zeros)
    scores = model.log_prob(problem.codes)
    np.testing.assert_allclose(scores, looked_up(model, problem.codes), 1e-13, 1e-13, strict=True)


@settings(max_examples=30)
@given(cases())
def test_gaps_are_summed_out_and_the_likelihood_is_the_sum(case):
    model, codes = case
    data, joint = bn.Dataset(codes.T, model.states), log_joint(model)
    scores = model.log_prob(data)
    expected = [float(np.squeeze(enumerated(joint, row))) for row in codes.T[:70]]
    np.testing.assert_allclose(scores[:70], expected, 1e-11, 1e-11)
    assert model.log_likelihood(data) == pytest.approx(scores.sum(), rel=1e-11)
    weights = np.arange(len(scores)) % 3 / 2 + (len(scores) == 1)
    total = scores[weights > 0] @ weights[weights > 0]
    assert model.log_likelihood(data, weights=weights) == pytest.approx(total, rel=1e-11)


@settings(max_examples=4)
@given(
    problems(rows=EDGES, nodes=st.sampled_from([1, 7, 70]), gaps=(0, 0.01)),
    st.sampled_from([np.asarray, jnp.asarray]),
)
def test_the_accelerators_plan(accelerator, problem, place):  # noqa: F811
    model = random_model(problem.graph, problem.sizes, problem.rng)
    complete = (problem.matrix >= 0).all(axis=1)
    scores = model.log_prob(bn.Dataset(place(problem.matrix), problem.sizes))
    np.testing.assert_allclose(
        scores[complete], looked_up(model, problem.codes)[complete], 1e-13, 1e-13
    )
    summed = scoring.summed_logs(flat(model), problem.matrix[~complete].T)
    np.testing.assert_allclose(scores[~complete], summed, 1e-12, 1e-12)


def test_known_answers():
    assert GARDEN.log_prob(xy("?y a? ??")) == pytest.approx([-1.049822, -1.386294, 0], abs=1e-6)
    assert GARDEN.log_likelihood(xy("?y a? ??")) == pytest.approx(-2.436116)
    assert GARDEN.log_likelihood(xy("?y ay"), missing="drop") == pytest.approx(np.log(0.05))
    model = bn.fit(XY, xy("a0 a0 a0 b1"))
    for score in model.log_prob, model.log_likelihood:
        with pytest.raises(bn.DataError, match=r"'X'.*'z'"):
            score(xy("z1"))
        assert score(xy("z1"), unknown="missing") == pytest.approx(np.log(1 / 4))
        assert np.all(score(xy("a1")) == -np.inf)
        with pytest.raises(bn.DataError, match="no column 'Y'"):
            score({"X": ["a"]})
        with pytest.raises(ValueError, match="unknown="):
            score(xy("a0"), unknown="skip")
    with pytest.raises(bn.DataError, match="'X' has a missing cell"):
        model.log_likelihood(xy("?0"), missing="raise")
    switch = bn.Model("[X]", {"X": ["off", "on"]}, {"X": [0.5, 0.5]})
    with pytest.raises(bn.DataError, match=r"'X' has the label [01]"):
        switch.log_prob({"X": [1, 1, 0, 1]})


def test_no_rows():
    for data in xy(""), [], GARDEN.sample(0, seed=0):
        assert GARDEN.log_prob(data).shape == (0,)
        assert GARDEN.log_likelihood(data) == 0


def test_rows_that_weigh_nothing():
    for data in xy("an by"), bn.encode(xy("an by")):
        assert GARDEN.log_likelihood(data, weights=[0, 0]) == 0


def test_a_row_that_is_out_of_reach_is_named():
    graph = bn.Graph(
        [(i, j) for j, pair in enumerate(itertools.combinations(range(40), 2), 40) for i in pair]
    )
    sizes = dict.fromkeys(range(820), 2)
    model = random_model(graph, sizes, np.random.default_rng(0))
    codes = np.zeros((5, 820), np.int8)
    codes[1, 0] = codes[3, :40] = -1
    with pytest.raises(bn.DataError, match=r"row 3 .*table of.*missing='drop'"):
        model.log_prob(bn.Dataset(codes, sizes))


def test_the_callers_jax_settings_do_not_matter():
    def work(zero):
        model = bn.fit(XY, xy("a0 b1 b1"))
        return zero + model.log_prob(xy("a1 ?1")), model.sample(3, seed=0).codes

    expected = work(0.0)
    with jax.debug_nans(True), jax.debug_infs(True):
        np.testing.assert_equal(work(0.0), expected)
    for found, wanted in zip(jax.jit(work)(0.0), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_a_thousand_nodes_do_not_underflow():
    graph = bn.Graph([(i, i + 1) for i in range(999)])
    tables = {i: np.full((10, 10) if i else 10, 0.1) for i in range(1000)}
    model = bn.Model(graph, dict.fromkeys(range(1000), 10), tables)
    codes = np.zeros((2, 1000), np.int8)
    codes[1, ::4] = -1
    scores = model.log_prob(bn.Dataset(codes, model.states))
    assert scores == pytest.approx(np.log(0.1) * np.array([1000, 750]))


def test_rows_keep_their_order_in_every_source(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_GAP_CELLS", 2000)
    settings = list(itertools.product(["a", "b", None], ["n", "y", None]))
    known = np.log([0.2, 0.05, 0.25, 0.45, 0.3, 0.75, 0.65, 0.35, 1])
    chosen = np.random.default_rng(0).integers(9, size=40_000)
    frame = pd.DataFrame([settings[i] for i in chosen], columns=["X", "Y"])
    table = pa.table(frame)
    pq.write_table(table, tmp_path / "one.parquet", row_group_size=7000)
    cuts = [0, 3, 3, 10, 30_000, 30_001, 40_000]
    parts = [frame[start:stop] for start, stop in itertools.pairwise(cuts)]
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"part{number}.csv", index=False)
    for data in [
        frame,
        frame.astype(pd.CategoricalDtype(["y", "b", "n", "a"])),
        table,
        table.to_pydict(),
        table.to_reader(max_chunksize=999),
        bn.encode(frame),
        parts,
        (part.astype("category") for part in parts),
        tmp_path / "one.parquet",
        tmp_path / "part*.csv",
    ]:
        np.testing.assert_allclose(GARDEN.log_prob(data), known[chosen], atol=1e-14)


def test_new_rows_and_networks_do_not_compile(compilations):
    for seed, (nodes, rows) in enumerate([(30, 1000), (30, 1), (3, 400_000), (300, 2000)]):
        problem = random_problem(seed, nodes, rows)
        model = random_model(problem.graph, problem.sizes, problem.rng)
        model.log_prob(problem.codes)
        if not seed:
            compilations.clear()
    assert compilations == []


def test_a_used_model_pickles_small():
    size = len(pickle.dumps(GARDEN))
    GARDEN.log_prob(GARDEN.sample(10, seed=0))
    assert len(pickle.dumps(GARDEN)) < size + 100


def test_models_that_take_turns_keep_their_own_tables_and_can_be_freed():
    rows, models = xy("a0 b1"), [bn.fit(XY, xy(text)) for text in ("a0 b1", "a0 a0 a0 b1")]
    for turn in 0, 1, 1, 0:
        expected = [[0.5, 0.5], [0.75, 0.25]][turn]
        np.testing.assert_allclose(np.exp(models[turn].log_prob(rows)), expected)
    last = weakref.ref(flat(models.pop(0)))
    gc.collect()
    assert last() is None


def test_weighted_rows_that_may_have_gaps():
    model = bn.fit("[X][Y|X]", {"X": list("aabb"), "Y": [0, 1, 1, 1]})
    rows = {"X": ["a", "b", None], "Y": [0, 0, 1]}
    expected = 2 * np.log(1 / 4) + 0.5 * np.log(3 / 4)
    assert model.log_likelihood(rows, weights=[2, 0, 0.5]) == pytest.approx(expected)
