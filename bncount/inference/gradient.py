"""The contraction's backward pass, which gives expected counts.

A cell's expected count is the derivative of the log sum-product by the cell's logarithm. These
derivatives are posterior probabilities times weights, so they need no scaling: each sum hands
its own to its terms in proportion, and each product to all of its factors.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from bncount.core.errors import DataError
from bncount.core.layout import Layout
from bncount.inference.blocks import MAX_PRODUCT_CELLS, check_size, parts_within
from bncount.inference.circuit import FIRST_CELL, ONE, Circuit, Roots, wire
from bncount.inference.contraction import Values, combined, from_logs, log
from bncount.inference.evidence import Evidence, RowSet
from bncount.inference.factors import Factor
from bncount.inference.plan import EVERY, Plan, cells_per_row, plan_contraction

Tables = Callable[[Evidence], Mapping[int, RowSet]]

_CIRCUIT_CELLS = 2**24  # of the products and indices of several rows
_DEAR_STEP_CELLS = 2**12  # in a row's mean step: enough to repay NumPy calls for that row alone
_LEAST_ROOT = 1e-200  # far above all that underflow can lose


def circuits(
    layout: Layout, evidence: Evidence, tables: Tables
) -> Iterator[tuple[np.ndarray, Circuit, Roots]]:
    """Wire the rows in parts that fit in memory, and give each part's rows."""
    plan = plan_contraction(layout, evidence, tables(evidence), ())
    if evidence.length == 1:
        check_plan(plan)
    elif (costs := _costs(plan)).sum() > _CIRCUIT_CELLS:
        dear = _DEAR_STEP_CELLS * len(plan.steps)
        del plan
        # The dearest rows go first, so that a refusal comes early. Alone, a row gets its own order.
        order = np.argsort(-costs, kind="stable")
        while len(order) and costs[order[0]] > dear:
            row = evidence[order[:1]]
            plan = plan_contraction(layout, row, tables(row), ())
            if _costs(plan)[0] > 0.9 * costs[order[0]]:  # then sharing work gains more
                break
            check_plan(plan)
            yield order[:1], *wire(plan)
            order = order[1:]
        total = costs[order].sum()
        share = total / max(math.ceil(1.1 * total / _CIRCUIT_CELLS), 1)
        for part in parts_within(costs[order], share):
            for rows, circuit, roots in circuits(layout, evidence[order[part]], tables):
                yield order[part][rows], circuit, roots
        return
    yield np.arange(evidence.length), *wire(plan)


def _costs(plan: Plan) -> np.ndarray:
    costs = np.zeros(plan.evidence.length)
    for step in plan.steps:
        # Each operand has an index, mostly of narrow integers.
        costs[step.positions] += cells_per_row(step) + step.widths * (len(step.operands) / 4)
    return costs


def check_plan(plan: Plan) -> None:
    """The backward pass keeps every product, so their sum has a limit too."""
    check_size(max((step.shape for step in plan.steps), key=math.prod))
    if (cells := sum(math.prod(step.shape) for step in plan.steps)) > MAX_PRODUCT_CELLS:
        raise DataError(
            f"the exact answer needs tables of {cells:,} cells in all (2^{math.log2(cells):.1f}),"
            " and the limit is 2^28"
        )


class Sweep:
    """A circuit's forward pass on `cells`. As in `contract`, it takes logarithms if it must.

    Give `roots` only if the cells are a Bayesian network's. No factor is then large, so a term
    that underflows is of no account unless a root is nearly as small.
    """

    def __init__(
        self, circuit: Circuit, cells: np.ndarray, roots: np.ndarray | None = None
    ) -> None:
        self._circuit, self._cells = circuit, slice(FIRST_CELL, FIRST_CELL + len(cells))
        try:
            with np.errstate(under="raise" if roots is None else "ignore", over="raise"):
                self._forward(Values(cells, False))
            if roots is None or self._values.array.take(roots).min(initial=1) > _LEAST_ROOT:
                return
        except FloatingPointError:
            pass
        self._forward(Values(log(cells), True))

    def _forward(self, cells: Values) -> None:
        combine = np.add if cells.are_logs else np.multiply
        vector = np.empty(self._circuit.size)
        vector[ONE], vector[self._cells] = combine.identity, cells.array
        self._values = Values(vector, cells.are_logs)
        self._sums: list[tuple[np.ndarray, np.ndarray]] = []  # the terms and total of each
        for factors, shape, sums, result in self._circuit.nodes:
            read = (Factor(vector.take(array), places, chosen) for array, places, chosen in factors)
            product, out = combined(read, combine, shape), vector[result].reshape(shape[sums:])
            if not sums:
                out[...] = product
            elif cells.are_logs:
                terms, peaks = from_logs(product)
                self._sums.append((terms, totals := terms.sum(axis=0)))
                np.add(log(totals), peaks, out=out)
            else:
                self._sums.append((product, np.add.reduce(product, axis=0, out=out)))

    def logs(self, addresses: np.ndarray) -> np.ndarray:
        return self._values._replace(array=self._values.array.take(addresses)).logs()

    def counts(self, addresses: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The expected counts, where `addresses` are roots of those weights. It ends the sweep."""
        mass = np.zeros(self._circuit.size)
        np.add.at(mass, addresses, weights)
        with np.errstate(under="ignore"):
            for factors, shape, sums, result in reversed(self._circuit.nodes):
                shares = mass[result].reshape(shape[sums:])
                if sums:
                    terms, totals = self._sums.pop()
                    terms /= np.maximum(totals, 5e-324)  # where a total is 0, so are its terms
                    shares = np.multiply(terms, shares, out=terms)
                else:
                    shares = shares.copy()  # or `add.at` would copy all of `mass`
                for factor in factors:
                    np.add.at(mass, factor.array.ravel(), _share_of(factor, shares).ravel())
        return mass[self._cells]


def _share_of(factor: Factor, shares: np.ndarray) -> np.ndarray:
    """Undo the factor's gather and broadcast, by adding up."""
    array, places, chosen = factor
    if chosen is not EVERY:
        shares = shares.take(chosen, axis=-1)
    shape = array.shape if places is None else (*array.shape[:-1], len(places))
    if shape != shares.shape:
        axes = tuple(axis for axis, size in enumerate(shape) if size < shares.shape[axis])
        shares = np.add.reduce(shares, axes)
    if places is None:
        return shares
    return np.array(
        [np.bincount(places, row, array.shape[-1]) for row in shares.reshape(-1, len(places))]
    )
