"""The contraction's backward pass, against brute force."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import bncount as bn
from bncount.core.layout import Layout, flatten, spread
from bncount.core.parallel import limited_to
from bncount.inference import circuit, gradient, nodes, schedule
from bncount.inference.contraction import log
from bncount.inference.evidence import Evidence
from bncount.inference.gradient import Sweep, circuits


def every_table(layout):
    return lambda evidence: dict.fromkeys(range(len(layout.families)), evidence.everyone)


def nothing_observed(layout):
    return Evidence([], np.zeros((0, 1), np.int8), range(len(layout.sizes)))


def enumerated(layout, cells, codes, weights):
    """Build each row's whole posterior."""
    rank = len(layout.sizes)
    joint = np.zeros((*layout.sizes, codes.shape[1]))
    with np.errstate(divide="ignore"):
        for table, family in enumerate(layout.families):
            joint += spread(np.log(layout.table(cells, table)), family, rank + 1)
    for v, size in enumerate(layout.sizes):
        agrees = (np.arange(size)[:, None] == codes[v]) | (codes[v] < 0)
        joint += spread(np.where(agrees, 0, -np.inf), (v, rank), rank + 1)
    logs = logsumexp(joint.reshape(-1, codes.shape[1]), axis=0)
    total = np.exp(joint - np.where(logs > -np.inf, logs, 0)) @ weights
    return logs, flatten(np.einsum(total, range(rank), family) for family in layout.families)


@st.composite
def cases(draw):
    """Any cliques, with zeros, and with cells whose products underflow or overflow."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rank, length = draw(st.integers(1, 6)), draw(st.sampled_from([1, 2, 9, 70, 1500]))
    sizes = rng.choice(draw(st.sampled_from([(2,), (1, 2, 3), (2, 3, 4)])), rank).tolist()
    families = [rng.permutation(rank)[: rng.integers(1, 4)] for _ in range(rng.integers(9))]
    families += [[v] for v in range(rank) if not any(v in family for family in families)]
    layout = Layout(tuple(tuple(map(int, family)) for family in families), tuple(sizes))
    zeros, decades = draw(st.sampled_from([(0, 1), (0.2, 1), (0.05, 200)]))
    cells = 10 ** rng.uniform(-decades, decades, layout.offsets[-1])
    cells[rng.random(len(cells)) < zeros] = 0
    codes = rng.integers(np.array(sizes)[:, None], size=(rank, length)).astype(np.int8)
    shares = rng.choice(draw(st.sampled_from([[0], [0.15], [0.5], [0, 0.3, 1], [1]])), (rank, 1))
    codes[rng.random(codes.shape) < shares] = -1
    return layout, cells, codes, rng.choice([0, 0.5, 1, 7], length)


def expected_counts(layout, cells, evidence, tables, weights=None):
    """The weighted sum of the rows' log sum-products, and each cell's count."""
    total, counts = 0.0, np.zeros(len(cells))
    for _, wired, roots in circuits(layout, evidence, tables, weights):
        sweep = Sweep(wired, log(cells))
        total += sweep.logs[roots.addresses] @ roots.rows
        counts += sweep.counts(*roots)
    return total, counts


SCHEDULED = {"_SCHEDULED_ROWS": 0, "_THREADED_ENTRIES": 0}
FORMS = [
    {"LONG_ROWS": 2**16},
    {"LONG_ROWS": 1, "_JOINED_ENTRIES": 0},
    {"LONG_ROWS": 1},
    {"LONG_ROWS": 1, "_SPARSE_LIMITS": [(np.inf, 3)]},
]


@given(
    cases(),
    st.sampled_from(FORMS),
    st.booleans(),
    st.sampled_from([8, 10**6]),
    st.sampled_from([0, 99]),
)
def test_expected_counts_match_enumeration(case, forms, is_cut, cells_per_row, dear):
    layout, cells, codes, weights = case
    present = np.flatnonzero(codes.max(axis=1) >= 0).tolist()
    evidence = Evidence(present, codes[present], set(range(len(codes))) - set(present))
    logs, expected = enumerated(layout, cells, codes, weights)
    is_possible, few = logs > -np.inf, 1 + len(weights) // 3 if is_cut else 2**18
    with (
        mock.patch.multiple(circuit, **forms),
        mock.patch.multiple(
            nodes, _MANY_ENTRIES=2 if is_cut else 2**11, _NODE_FACTORS=few, _SCATTERED_ENTRIES=50
        ),
        mock.patch.multiple(schedule, _TASK_ENTRIES=few, **SCHEDULED),
        mock.patch.multiple(
            gradient,
            _DEAR_STEP_CELLS=dear,
            _CIRCUIT_CELLS=cells_per_row * len(weights),
            _THREADED_CELLS=0,
        ),
    ):
        arguments = layout, cells, evidence, every_table(layout)
        total, counts = expected_counts(*arguments, weights * is_possible)
        if not is_possible.all():
            assert expected_counts(*arguments)[0] == -np.inf
    assert total == pytest.approx(logs[is_possible] @ weights[is_possible], rel=1e-11, abs=1e-9)
    np.testing.assert_allclose(counts, expected, rtol=1e-9, atol=1e-290, strict=True)


def test_a_table_is_counted_only_in_its_rows():
    layout, cells = Layout(((0,), (0, 1)), (2, 2)), np.array([1.0, 3, 1, 1, 2, 4])
    evidence = Evidence([0, 1], np.array([[-1, -1, 0], [1, 1, 1]]), ())
    total, counts = expected_counts(layout, cells, evidence, lambda _: {0: 0b011, 1: 0b010})
    assert np.exp(total) == pytest.approx(4 * 13 * 1)
    np.testing.assert_allclose(counts, [1 / 4 + 1 / 13, 3 / 4 + 12 / 13, 0, 1 / 13, 0, 12 / 13])


def test_the_counts_are_the_same_to_the_bit_on_any_cores():
    rng = np.random.default_rng(0)
    layout = Layout(tuple((v // 3, v // 2 + 12, v + 24) for v in range(24)), (3,) * 48)
    cells, codes = rng.random(layout.offsets[-1]), rng.integers(3, size=(48, 4000), dtype=np.int8)
    codes[rng.random(codes.shape) < 0.1] = -1
    arguments = layout, cells, Evidence(list(range(48)), codes, ()), every_table(layout)
    with (
        mock.patch.multiple(schedule, _TASK_ENTRIES=300, **SCHEDULED),
        mock.patch.object(circuit, "LONG_ROWS", 1),
        mock.patch.object(nodes, "_NODE_FACTORS", 500),
        mock.patch.object(gradient, "_THREADED_CELLS", 0),
    ):
        results = []
        for cores in 1, 2, 16:
            with limited_to(cores):
                total, counts = expected_counts(*arguments)
            results.append((total, counts.tolist()))
    assert results[0] == results[1] == results[2]


def test_a_long_chain_neither_overflows_nor_underflows():
    layout = Layout(tuple((v, v + 1) for v in range(400)), (2,) * 401)
    for scale in 1e-30, 1e30:
        cells = np.tile([3.0, 1, 1, 3], 400) * scale
        logs, counts = expected_counts(layout, cells, nothing_observed(layout), every_table(layout))
        np.testing.assert_allclose(logs, np.log(2) + 400 * np.log(4 * scale))
        np.testing.assert_allclose(counts, cells / scale / 8)


@pytest.mark.parametrize(
    ("length", "width", "size"), [(40, 40, "a table of .* cells"), (90, 24, "cells in all")]
)
def test_too_much_is_refused_before_it_is_made(length, width, size):
    pairs = tuple((u, v) for v in range(length) for u in range(max(v - width, 0), v))
    layout = Layout(pairs, (2,) * length)
    tracemalloc.start()
    with pytest.raises(bn.DataError, match=size):
        expected_counts(
            layout, np.ones(4 * len(pairs)), nothing_observed(layout), every_table(layout)
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25
