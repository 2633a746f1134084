"""Samples against the exact joint distribution."""

import tracemalloc
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from helpers import random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from inference.test_inference import log_joint, random_model
from scipy import stats

import bncount as bn
from bncount.cli.demo import garden
from bncount.core import parallel
from bncount.core.flat_tables import flat
from bncount.engine import sample
from bncount.kernels.alias import write_aliases
from bncount.models.samples import sample_parts


def assert_drawn_from(chances, seen):
    """Each count is within a binomial tail of 1e-9, which is none at all for a chance of 0."""
    low, high = stats.binom.interval(1 - 1e-9, seen.sum(), np.clip(chances, 0, 1))
    assert ((low <= seen) & (seen <= high)).all()


@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.integers(1, 7),
    st.sampled_from([(2,), (1, 2, 3), (2, 3, 5)]),
    st.sampled_from([3000, 600_000]),
)
def test_rows_follow_the_joint_distribution(seed, nodes, sizes, rows):
    problem = random_problem(seed, nodes, 1, sizes)
    model = random_model(problem.graph, problem.sizes, problem.rng, zeros=0.3, power=3)
    joint, data = np.exp(log_joint(model)), model.sample(rows, seed=seed)
    assert data.states == model.states and data.codes.shape == (rows, nodes)
    cells = np.ravel_multi_index(tuple(data.codes.T), joint.shape)
    assert_drawn_from(joint.ravel(), np.bincount(cells, minlength=joint.size))


@pytest.mark.parametrize(
    ("nodes", "sizes"), [(100, (2, 3, 4)), (4, (2, 128, 129, 300)), (2, (70_000,))]
)
def test_each_family_of_a_large_network(nodes, sizes):
    problem = random_problem(0, nodes, 1, sizes)
    model = random_model(problem.graph, problem.sizes, problem.rng, zeros=0.2, power=8)
    counts = bn.count(model, model.sample(300_000, seed=1))
    for node in model.graph.nodes:
        seen = counts[node].values
        low, high = stats.binom.interval(1 - 1e-10, seen.sum(-1, keepdims=True), model[node].values)
        assert ((low <= seen) & (seen <= high)).all()


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 30]),
    st.sampled_from([0, 0.6]),
    st.sampled_from([7, 999]),
)
def test_alias_tables_hold_the_probabilities(seed, power, zeros, run_cells):
    rng = np.random.default_rng(seed)
    tables = [np.full((2, 4), 0.25)]
    for shape in rng.permutation([(1, 1), (3, 2), (2, 16), (5, 4)]):
        table = rng.random(shape) ** power * (rng.random(shape) >= zeros)
        table[:, -1] += table.sum(axis=1) == 0
        tables.append(table / table.sum(axis=1, keepdims=True))
    out = np.empty(sum(table.size for table in tables), np.uint64)
    with mock.patch("bncount.kernels.alias._RUN_CELLS", run_cells):
        write_aliases(tables, out)
    entries = iter(out.tolist())
    for row in (row for table in tables for row in table):
        chances = [Fraction(0)] * len(row)
        for cell in range(len(row)):
            entry = next(entries)
            alias = entry % len(row)
            kept = Fraction(entry - alias, 2**64)
            chances[cell] += kept / len(row)
            chances[alias] += (1 - kept) / len(row)
        np.testing.assert_allclose(list(map(float, chances)), row, rtol=0, atol=1e-15)
        assert not any(chance for chance, p in zip(chances, row, strict=True) if p == 0)


def test_rare_states_keep_their_frequency():
    chances = np.array([2e-6, 0, 1 - 2e-6 - 1e-6 - 1e-12, 1e-12, 1e-6, 0])
    model = bn.Model("[X]", {"X": 6}, {"X": chances})
    assert_drawn_from(chances, bn.count(model, model.sample(60_000_000, seed=0))["X"].values)


def test_rows_are_independent_of_their_neighbours():
    model = bn.Model(
        bn.Graph(nodes=range(40)), dict.fromkeys(range(40), 2), dict.fromkeys(range(40), (0.5, 0.5))
    )
    signs = model.sample(50_000, seed=0).codes * 2.0 - 1
    for lag in 0, 1, 2**13:
        products = signs[lag:].T @ signs[: len(signs) - lag] - np.eye(40) * len(signs) * (lag == 0)
        assert np.abs(products).max() < 5 * np.sqrt(len(signs))


def test_a_seed_gives_the_same_rows_on_any_cores_and_in_any_parts(monkeypatch):
    rows = garden().sample(100_000, seed=7).codes
    for cores in 1, 5:
        for module in parallel, sample:
            monkeypatch.setattr(module, "core_count", lambda cores=cores: cores)
        assert np.array_equal(garden().sample(100_000, seed=7).codes, rows)
    parts = [part.codes for part in sample_parts(flat(garden()), 100_000, 7, 30_001)]
    assert np.array_equal(np.concatenate(parts), rows)
    for seed in 8, None, np.random.default_rng(1):
        assert (garden().sample(100_000, seed=seed).codes != rows).any()


def test_a_large_table_needs_little_more_memory_than_its_own():
    model = bn.Model(
        "[a][b|a]", {"a": 2000, "b": 2000}, {"a": np.full(2000, 5e-4), "b": np.eye(2000)}
    )
    tracemalloc.start()
    codes = model.sample(1000, seed=0).codes
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 2.5 * model["b"].values.nbytes
    assert np.array_equal(*codes.T)


def test_bad_arguments():
    with pytest.raises(ValueError, match="0 or more, not -1"):
        garden().sample(-1, seed=0)
    with pytest.raises(TypeError, match="float"):
        garden().sample(2.5, seed=0)
    with pytest.raises(ValueError, match="negative"):
        garden().sample(1, seed=-1)


def test_a_long_sample_has_the_rows_that_a_short_one_would(monkeypatch):
    model = bn.fit("[a][b|a][c|b]", {"a": [0, 1, 1], "b": [0, 1, 2], "c": [1, 1, 0]}, prior=1)
    expected = model.sample(400_001, seed=0).codes
    monkeypatch.setattr(sample, "_LONG_SAMPLE", 1)
    np.testing.assert_array_equal(model.sample(400_001, seed=0).codes, expected)
