"""The contraction's backward pass, which gives expected counts.

A cell's expected count is the derivative of the log sum-product by the cell's logarithm. These
derivatives are posterior probabilities times weights, so they need no scaling: each sum hands
its own to its terms in proportion, and each product to all of its factors.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from bncount.core.layout import Layout
from bncount.core.memory import scratch, scratch_zeros
from bncount.core.packing import runs_within
from bncount.core.parallel import parallel_map
from bncount.inference.blocks import check_plan
from bncount.inference.circuit import LONG_ROWS, Circuit, Roots, wire
from bncount.inference.contraction import from_logs, log
from bncount.inference.evidence import Evidence, Tables
from bncount.inference.nodes import FIRST_CELL, ONE, Node
from bncount.inference.plan import cells_by_row, cells_of, plan_contraction

Result = TypeVar("Result")

_CIRCUIT_CELLS = 2**24  # of the products and indices of several rows
_LONG_CIRCUIT_CELLS = 2**26  # the threads share such a circuit, so there is only one at a time
_THREADED_CELLS = 2**13  # in a level's mean node; shorter NumPy calls only pass the GIL around
_DEAR_STEP_CELLS = 2**12  # in a row's mean step: enough to repay NumPy calls for that row alone
_INDEX_CELLS = 1 / 4  # the memory of an entry's index into an operand, a narrow integer


def circuits(
    layout: Layout, evidence: Evidence, tables: Tables, weights: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, Circuit, Roots]]:
    """Wire the rows in parts that fit in memory, and give each part's rows."""

    def weights_of(rows: np.ndarray) -> np.ndarray | None:
        return None if weights is None else weights[rows]

    plan = plan_contraction(layout, evidence, tables(evidence), ())
    total = sum(cells_of(step, _INDEX_CELLS) for step in plan.steps)
    if evidence.length == 1:
        check_plan(plan)
    if evidence.length == 1 or total <= _most_cells(evidence.length):
        yield np.arange(evidence.length), *wire(plan, weights)
        return
    costs, dear = cells_by_row(plan, _INDEX_CELLS), _DEAR_STEP_CELLS * len(plan.steps)
    del plan

    # The dearest rows go first, so that a refusal comes early. Alone, a row gets its own order.
    order = np.argsort(-costs, kind="stable")
    while len(order) and costs[order[0]] > dear:
        row = evidence[order[:1]]
        plan = plan_contraction(layout, row, tables(row), ())
        if cells_by_row(plan, _INDEX_CELLS)[0] > 0.9 * costs[order[0]]:
            break  # sharing work with the others gains more
        check_plan(plan)
        yield order[:1], *wire(plan, weights_of(order[:1]))
        order = order[1:]

    total = costs[order].sum()
    # The dearer parts have fewer rows than the mean, and must still be long.
    most = _most_cells(len(order) * _LONG_CIRCUIT_CELLS / max(total, _LONG_CIRCUIT_CELLS) / 2)
    share = total / max(math.ceil(1.1 * total / most), 1)
    for part in runs_within(costs[order], share):
        rows = order[part]
        for within, circuit, roots in circuits(layout, evidence[rows], tables, weights_of(rows)):
            yield rows[within], circuit, roots


def _most_cells(rows: float) -> int:
    return _LONG_CIRCUIT_CELLS if rows >= LONG_ROWS else _CIRCUIT_CELLS


class Sweep:
    """A circuit's forward pass, on the logarithms of the tables' cells."""

    def __init__(self, circuit: Circuit, logs: np.ndarray) -> None:
        self._circuit, self._cells = circuit, slice(FIRST_CELL, FIRST_CELL + len(logs))
        self.logs = scratch((circuit.size,), np.float64)  # of the number at each address
        self.logs[ONE], self.logs[self._cells] = 0, logs
        self._sums: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # terms and totals, by node's id
        for level in circuit.levels:
            list(self._map(self._forward, level))

    def counts(self, addresses: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The expected counts, where `addresses` are roots of those weights. It ends the sweep."""
        mass = scratch_zeros(self._circuit.size, np.float64)
        np.add.at(mass, addresses, weights)
        backward = partial(self._backward, mass)
        for level in reversed(self._circuit.levels):
            for handed in self._map(backward, level):
                for reads, shares in handed:  # in this thread, so that the order is always the same
                    np.add.at(mass, reads, shares)
        return mass[self._cells].copy()

    def _map(self, function: Callable[[Node], Result], level: list[Node]) -> Iterator[Result]:
        if not self._circuit.is_long:
            return map(function, level)
        cells = sum(math.prod(node.shape) for node in level)
        return parallel_map(function, level, cells >= _THREADED_CELLS * len(level))

    def _forward(self, node: Node) -> None:
        logs = node.product(self.logs)
        if node.sums:
            try:  # shifting by the peaks is slow, and seldom needed
                with np.errstate(under="raise", over="raise", divide="ignore"):
                    terms = np.exp(logs, out=logs)
                    logs = np.log(totals := np.add.reduce(terms))
            except FloatingPointError:
                terms, peaks = from_logs(node.product(self.logs))
                logs = log(totals := np.add.reduce(terms)) + peaks
            self._sums[id(node)] = terms, totals
        self.logs[node.result] = logs.ravel()

    def _backward(self, mass: np.ndarray, node: Node) -> list[tuple[np.ndarray, np.ndarray]]:
        shares = mass[node.result].reshape(node.shape[node.sums :])
        if not node.sums:
            return node.hand_back(shares.copy())  # or `add.at` would copy all of `mass`
        terms, totals = self._sums.pop(id(node))
        with np.errstate(under="ignore"):
            terms /= np.maximum(totals, 5e-324)  # where a total is 0, so are its terms
            return node.hand_back(np.multiply(terms, shares, out=terms))
