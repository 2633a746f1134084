"""What lets the engine use many cores: the copy in bulk, and enough even tasks."""

import heapq
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from helpers import assert_tables, problems, random_problem
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount import reference
from bncount.core.parallel import limited_to
from bncount.data.batches import BatchReader
from bncount.data.reading import Reading
from bncount.engine import bulk_copy, schedule, totals

TILE = schedule.CPU.tile


def in_some_form(codes, size, rng):
    """Mostly as the engine can copy it, and else in a form that needs recoding."""
    narrow = codes.astype(np.min_scalar_type(-size))
    form = rng.integers(16)
    if form == 0:
        return pd.Categorical.from_codes(narrow, range(size)).reorder_categories(range(size)[::-1])
    if form == 1:
        return pd.Categorical.from_codes(np.repeat(narrow, 2)[::2], range(size))
    if form == 2 and codes.min() >= 0:
        return codes.astype(narrow.dtype.newbyteorder())
    return pd.Categorical.from_codes(narrow, range(size))


@settings(max_examples=25)
@given(
    problems(st.sampled_from([TILE, TILE + 1, 3 * TILE - 5]), st.integers(2, 12), (0, 0.1)),
    st.booleans(),
    st.sampled_from([1, 2, 5]),
)
def test_the_copy_in_bulk_equals_the_reference(problem, weighted, cores):
    rng, sizes = problem.rng, problem.sizes
    frame = {node: in_some_form(codes, sizes[node], rng) for node, codes in problem.codes.items()}
    weights = rng.random(problem.rows) if weighted else None
    with (
        mock.patch.object(bulk_copy, "_LEAST_ROWS", 1),
        mock.patch.object(schedule, "_LEAST_TASK_ROWS", TILE),
        limited_to(cores),
    ):
        options = {"states": sizes, "weights": weights, "missing": "available"}
        model = bn.fit(problem.graph, frame, prior=1, **options)
        scores = model.log_prob(frame) if problem.matrix.min() >= 0 else None
    expected = reference.count(problem.graph, problem.codes, sizes, weights)
    assert_tables(model.counts, expected, rtol=1e-10 * weighted)
    if scores is not None:
        np.testing.assert_allclose(scores, model.log_prob(frame), rtol=1e-12)


@pytest.mark.parametrize(("dtype", "size", "low"), [("u1", 3, 200), ("i1", 5, -2), (">u2", 300, 0)])
def test_a_long_frame_of_numbers_is_copied_in_bulk(dtype, size, low):
    problem = random_problem(0, 8, 2**19 + 77, sizes=[size], most_cells=10**5)
    frame = {node: (codes + low).astype(dtype) for node, codes in problem.codes.items()}
    with mock.patch.object(bulk_copy, "_write", wraps=bulk_copy._write) as write:
        counts = bn.count(problem.graph, frame)
    assert_tables(counts, reference.count(problem.graph, problem.codes, problem.sizes))
    assert write.called or dtype == ">u2"


def test_the_tasks_of_a_panel_add_up_past_32_bits():
    cells = np.array([2**30 - 1, 1], np.int32)
    task = mock.Mock(rows=2**30, is_last=False, **{"panel.used": 2})
    last = mock.Mock(rows=2**30, is_last=True, **{"panel.used": 2})
    with mock.patch.object(totals, "replace"):
        [(_, total)] = totals._added_by_panel([(task, cells)] * 4 + [(last, cells)])
    assert total.tolist() == [5 * (2**30 - 1), 5]


@pytest.mark.parametrize("cores", [16, 64])
@pytest.mark.parametrize("nodes", [40, 400, 1000])
def test_a_billion_cells_make_enough_even_tasks(nodes, cores):
    problem = random_problem(1, nodes, 4096)
    frame = pd.DataFrame(problem.codes, dtype="category")
    [batch] = BatchReader(frame, Reading(tuple(frame), {}))
    long = replace(batch, rows=10**9 // nodes)  # the plan reads only the first rows
    position = {node: v for v, node in enumerate(frame)}
    families = tuple(
        tuple(position[v] for v in (*problem.graph.parents(node), node)) for node in frame
    )
    with limited_to(cores):
        tasks = schedule.round_tasks([long], families, list(frame), schedule.default_device())
    loads = [0] * cores
    for task in tasks:  # each goes to the core that is free first
        work = task.rows * (len(task.panel.variables) + 4 * len(task.panel.groups))
        heapq.heapreplace(loads, loads[0] + work)
    assert sum(loads) / max(loads) > 0.7 * cores
