"""Probabilities of many rows, in bounded memory."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from bncount.core.errors import DataError
from bncount.core.layout import Layout
from bncount.core.memory import scratch, slices_of
from bncount.core.packing import runs_within
from bncount.core.parallel import parallel_map
from bncount.data.coding.coded import Column, code_dtype
from bncount.inference.contraction import Network, Values, contract, from_logs
from bncount.inference.evidence import Evidence, Tables, column_groups
from bncount.inference.plan import Plan, cells_by_row, cells_of, plan_contraction

Result = TypeVar("Result")

MAX_PRODUCT_CELLS = 2**28  # for one row

# Limits on a block of rows: on its codes, on its missing cells, and on the products of its plan.
_BLOCK_ROWS = 2**18
_BLOCK_CELLS = 2**26
_BLOCK_GAPS = 2**22
_STEP_CELLS = 2**22
_PLAN_CELLS = 2**26
_SAMPLE_ROWS = 2**12
_LONG_BLOCK = 4  # where the threads share one block, it may be this many times those limits

# Threads that make only short NumPy calls spend their time passing the GIL around.
_THREADED_ROWS = 2**14
_THREADED_CELLS = 2**16


def map_blocks(
    function: Callable[[Evidence], Result],
    layout: Layout,
    length: int,
    columns: Mapping[int, Column],
    absent: Collection[int] = (),
    width: int | None = None,
) -> Iterator[Result]:
    """Apply `function` to the evidence of each block of rows, in order.

    `width` is the number of cells that each row needs; by default, an absent variable's states.
    """
    width = width or max((layout.sizes[v] for v in absent), default=1)
    listed = list(columns.values())

    def evidence_of(rows: slice) -> Evidence:
        codes = scratch((len(columns), rows.stop - rows.start), code_dtype(max(layout.sizes)))

        def stage(group: slice) -> None:
            for column, out in zip(listed[group], codes[group], strict=True):
                column.write(rows.start, rows.stop, out)

        list(parallel_map(stage, column_groups(*codes.shape)))
        return Evidence(list(columns), codes, absent)

    def run(rows: slice) -> list[Result]:
        evidence = evidence_of(rows)
        if evidence.length == 1 or sum(evidence.gaps.values()) <= 2 * scale * _BLOCK_GAPS:
            return [function(evidence)]
        middle = (rows.start + rows.stop) // 2  # it has far more gaps than the sample
        del evidence
        return run(slice(rows.start, middle)) + run(slice(middle, rows.stop))

    # The first rows show how long a block may be, and whether threads will pay.
    sample = evidence_of(slice(0, _SAMPLE_ROWS)).gaps if length > _SAMPLE_ROWS else {}
    gaps = sum(sample.values()) / _SAMPLE_ROWS
    most = min(
        _BLOCK_ROWS,
        _BLOCK_GAPS / max(gaps, 1),
        _BLOCK_CELLS / max(len(columns), 1),
        _STEP_CELLS / width,
    )
    # Gaps make a plan of many steps, which the threads share. Otherwise each takes its own block.
    scale = _LONG_BLOCK if gaps else 1
    blocks = slices_of(length, max(int(scale * most), 1))
    pays = not gaps and min(most, length) >= _THREADED_ROWS
    return chain.from_iterable(parallel_map(run, blocks, pays))


def posteriors(
    network: Network,
    evidence: Evidence,
    tables: Tables,
    targets: Sequence[int],
    in_logs: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """P(targets | row) as `(settings, rows)`, and the rows that rule out every setting.

    Those hold zeros. The targets must be absent from the evidence.
    """
    array, are_logs = sum_product(network, evidence, tables, targets)
    array = np.ascontiguousarray(array.reshape(-1, evidence.length))  # or its sums are slow
    weights, peaks = from_logs(array) if are_logs else (array, 0.0)
    if evidence.length == 1 and (peak := weights.max()) > 1:  # potentials, whose sum may overflow
        weights = weights / peak
    totals = weights.sum(axis=0)
    impossible = totals == 0
    totals[impossible] = 1
    if in_logs:  # these stay finite where the probabilities round to 0
        return Values(array, are_logs).logs() - peaks - np.log(totals), impossible
    with np.errstate(under="ignore"):
        return weights / totals, impossible


def sum_product(
    network: Network, evidence: Evidence, tables: Tables, keep: Sequence[int] = ()
) -> Values:
    """Plan and run a contraction, in parts if the rows need too much memory together."""
    plan = plan_contraction(network.layout, evidence, tables(evidence), keep)
    if (parts := parts_of(plan)) is None:
        return contract(plan, network)
    del plan
    return Values(parts.map(lambda part: sum_product(network, part, tables, keep).logs()), True)


class Parts(NamedTuple):
    """The distinct rows of a block that needs too much memory, cut into shorter runs."""

    evidence: Evidence
    runs: list[np.ndarray]
    places: np.ndarray  # of each row of the block, among those of the runs
    threads_pay: bool

    def map(self, answer: Callable[[Evidence], np.ndarray]) -> np.ndarray:
        """Join the answers of the runs. Each has its rows along the last axis."""

        def of_run(rows: np.ndarray) -> np.ndarray:
            return answer(self.evidence[rows])

        answers = [of_run(self.runs[0]), *parallel_map(of_run, self.runs[1:], self.threads_pay)]
        return np.concatenate(answers, axis=-1).take(self.places, axis=-1)


def parts_of(plan: Plan) -> Parts | None:
    """None if the plan can run as it is. A lone row that cannot is refused."""
    if plan.evidence.length == 1:
        check_size(widest(plan))
        return None
    if (excess := _excess(plan)) <= 1:
        return None
    costs = cells_by_row(plan)
    share = costs.sum() / math.ceil(excess)

    # The dearest rows go first, so that a refusal comes early. Alone, a row gets its own order.
    firsts, copies = plan.evidence.distinct()
    order = np.argsort(-costs[firsts], kind="stable")
    rows, pays = firsts[order], share >= _THREADED_CELLS * len(plan.steps)
    runs = [rows[run] for run in runs_within(costs[rows], share)]
    return Parts(plan.evidence, runs, np.argsort(order)[copies], pays)


def widest(plan: Plan) -> tuple[int, ...]:
    """The shape of a lone row's largest product."""
    return max([step.shape for step in plan.steps], key=math.prod)


def must_run_alone(plan: Plan) -> bool:
    """Whether no block could hold this lone row, were it planned in the same order."""
    return math.prod(widest(plan)) > _LONG_BLOCK * _STEP_CELLS


def _excess(plan: Plan) -> float:
    """How many times over the limits the products are. A long block is allowed a few times."""
    cells = list(map(cells_of, plan.steps))
    excess = max(max(cells) / _STEP_CELLS, sum(cells) / _PLAN_CELLS)
    return 1 if excess <= min(plan.evidence.length / _THREADED_ROWS, _LONG_BLOCK) else excess


def spelled_cells(cells: int) -> str:
    power = f"2^{math.log2(cells):.1f}"
    return f"{cells:,} cells ({power})" if cells < 2**64 else f"{power} cells"


def check_size(shape: Sequence[int], *remedies: str) -> None:
    if (cells := math.prod(shape)) > MAX_PRODUCT_CELLS:
        raise DataError(
            f"the exact answer needs a table of {spelled_cells(cells)} over {len(shape)} variables,"
            " and the limit is 2^28",
            *(remedies or ["observe more variables", "ask for fewer"]),
        )


def check_plan(plan: Plan, *remedies: str) -> None:
    """The backward pass keeps every product, so their sum has a limit too."""
    check_size(widest(plan), *remedies)
    if (cells := sum(math.prod(step.shape) for step in plan.steps)) > MAX_PRODUCT_CELLS:
        raise DataError(
            f"the exact answer needs tables of {cells:,} cells in all (2^{math.log2(cells):.1f}),"
            " and the limit is 2^28",
            *remedies,
        )
