"""The most probable states of each row's missing cells, taken together.

The contraction takes the greatest term in place of each sum, and notes which one that was. Going
back through the steps, each then finds its own state from those of the variables that came later.

A tie goes to the earliest state, so the order of the steps settles it. Callers give an order that
depends on the model alone, and then so does the rounding. A row gets the same answer in any block.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bncount.core.flat_tables import FlatTables
from bncount.data.coding.coded import MISSING, code_dtype
from bncount.inference.blocks import check_size, must_run_alone, parts_of, widest
from bncount.inference.contraction import Network, contract, log
from bncount.inference.evidence import Evidence, Tables
from bncount.inference.factors import runs_of
from bncount.inference.given import Given
from bncount.inference.order import fixed_order
from bncount.inference.plan import Plan, Step, plan_contraction
from bncount.inference.pruning import every_table, tables_with_gaps
from bncount.inference.slicing import by_slices

TIE = 1e-12  # probabilities within this share of each other differ only by rounding
_FEW_STATES = 32


def first_reaching(values: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The first position along the first axis whose value is `least` or more. One must be."""
    if len(values) > max(_FEW_STATES, values[0].size / _FEW_STATES):
        return np.asarray((values >= least).argmax(axis=0), code_dtype(len(values)))
    first = np.zeros(values.shape[1:], code_dtype(len(values)))
    passed = np.ones(values.shape[1:], bool)
    for row in values[:-1]:  # `argmax` is slow along a short axis
        passed &= row < least
        first += passed
    return first


def best_setting(given: Given, order: Sequence[int]) -> list[int] | None:
    """The code of every variable; None if the evidence is impossible."""
    variables = list(range(len(given.layout.sizes)))
    column = np.array([[given.observed.get(v, MISSING)] for v in variables], np.int32)
    evidence = Evidence(variables, column, ())
    logs = Network(given.layout, log(given.cells))
    codes = filled(logs, evidence, partial(every_table, given.layout), order)
    for v, own in given.kept.items():
        codes[v] = own[codes[v]]
    return None if codes[-1, 0] else codes[:-1, 0].tolist()


def filler_of(model: FlatTables) -> Callable[[Evidence], np.ndarray]:
    """`filled`, for tables of either kind and a block with a line for each node in turn."""
    order, tables = fixed_order(model.layout), partial(tables_with_gaps, model.layout)
    logs = log(model.dense_factors)

    def answer(network: Network, rows: Evidence, used: Tables) -> list[np.ndarray]:
        # `by_slices` makes sparse tables dense, where that is cheaper.
        cells = logs if network.cells is model.dense_factors else log(network.cells)
        return [filled(network._replace(cells=cells), rows, used, order)]

    return lambda block: by_slices(model, block, tables, answer, range(len(model.nodes)))[0]


def filled(logs: Network, evidence: Evidence, tables: Tables, order: Sequence[int]) -> np.ndarray:
    """The evidence's table with its gaps filled, and one more line that marks impossible rows.

    Those keep their gaps. The network's `cells` are logarithms. No variable may be `absent`.
    """
    layout, used = logs.layout, tables(evidence)
    plan = plan_contraction(layout, evidence, used, (), order)
    if evidence.length == 1 and must_run_alone(plan):  # so its own order can change no answer
        plan = plan_contraction(layout, evidence, used, ())
        check_size(widest(plan), "observe more nodes")
    if parts := parts_of(plan):
        del plan
        return parts.map(lambda part: filled(logs, part, tables, order))

    choices: dict[int, dict[int, np.ndarray]] = defaultdict(dict)  # by variable, then by first row

    def note(step: Step, start: int, terms: np.ndarray, peaks: np.ndarray) -> None:
        choices[step.axes[0]][start] = choice = first_reaching(terms, peaks - TIE)
        choice[np.broadcast_to(peaks == -np.inf, choice.shape)] = MISSING

    # An impossible row shows by a gap that stays, so the steps' results need not be multiplied.
    *steps, last = plan.steps
    last = replace(last, operands=[o for o in last.operands if o.source < len(layout.families)])
    rest = contract(plan._replace(steps=[*steps, last]), logs, note, maximize=True).array
    table = np.concatenate([evidence.table, rest[None] == -np.inf])
    codes = dict(zip(evidence.codes, table, strict=False))
    for v in evidence.gaps:
        if layout.sizes[v] == 1:  # it has no step
            codes[v][:] = 0
    for step in reversed(steps):
        spans = [choice for _, choice in sorted(choices.pop(step.axes[0]).items())]
        choice = np.concatenate(spans, axis=-1) if spans[1:] else spans[0]
        codes[step.axes[0]][step.positions] = choice.take(_chosen(step, plan, codes), mode="clip")
    table[-1] |= table.min(axis=0) == MISSING
    impossible = np.flatnonzero(table[-1])
    table[:-1, impossible] = evidence.table[:, impossible]
    return table


def _chosen(step: Step, plan: Plan, codes: Mapping[int, np.ndarray]) -> np.ndarray:
    """The cell of the step's result that agrees with the `codes` of each of its rows."""
    index = np.zeros(step.length, np.intp)
    for v, size in zip(step.axes[1:], step.shape[1:], strict=True):
        index = index * size + codes[v][step.positions]
    index *= int(step.entries)
    if not step.ragged:
        return index + np.arange(step.length)
    _, starts, strides, *_ = runs_of(step, plan)
    assert starts is not None
    states = np.array([codes[v][step.positions] for v in step.ragged])
    return index + starts[:-1] + np.einsum("vn,vn->n", states, strides)
