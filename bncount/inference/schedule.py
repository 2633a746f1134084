"""Runs a plan's steps on the pool.

Every step costs some NumPy calls however few rows it has, and each call hands the GIL over. Short
blocks, one for each thread, would multiply those calls. So a block is long, and its steps are the
tasks. Only a step with many entries is cut into spans of rows. No cut depends on the cores.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeAlias, TypeVar

from bncount.core.memory import slices_of
from bncount.core.parallel import parallel_map
from bncount.inference.factors import Entries, Runs, runs_of
from bncount.inference.plan import Plan, Step

Result = TypeVar("Result")
Earlier: TypeAlias = Callable[[int], tuple[Result, Runs]]  # by source; it waits for that step

_SCHEDULED_ROWS = 2**13  # the steps of fewer rows run whole, and in turn
_TASK_ENTRIES = 2**18
_TASK_CELLS = 2**21
_THREADED_ENTRIES = 2**13  # in a mean step; shorter NumPy calls only pass the GIL around


class _Once(Generic[Result]):
    """The first thread to call this does the work, so none waits for a task that has not begun."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self._lock = threading.Lock()

    def __call__(self) -> Result:
        with self._lock:
            if self._work:
                self._result, self._work = self._work(), None
        return self._result


def run_steps(
    plan: Plan,
    run: Callable[[Entries, Earlier[Result]], Result],
    join: Callable[[list[Result]], Result],
) -> list[Result]:
    """Return what `run` gives for each span of the last step. `join` joins those of the others."""
    steps = dict(enumerate(plan.steps, len(plan.layout.families)))
    if plan.evidence.length < _SCHEDULED_ROWS:
        return [_in_turn(plan, steps, run)]
    last, results = max(steps), dict[int, _Once[tuple[Result, Runs]]]()
    readers = Counter(operand.source for step in plan.steps for operand in step.operands)

    def of_span(runs: _Once[Runs], span: slice) -> Result:
        return run(Entries(runs(), plan, span), lambda source: results[source]())

    def of_step(runs: _Once[Runs], parts: list[_Once[Result]]) -> tuple[Result, Runs]:
        return join([part() for part in parts]) if parts[1:] else parts[0](), runs()

    def tasks() -> Iterator[tuple[int, bool, _Once[Result]]]:
        for source in _by_depth(steps):
            runs = _Once(partial(runs_of, steps[source], plan))
            parts = [_Once(partial(of_span, runs, span)) for span in _spans(steps[source])]
            results[source] = _Once(partial(of_step, runs, parts))
            yield from ((source, part is parts[-1], part) for part in parts)

    pays = sum(step.entries for step in plan.steps) >= _THREADED_ENTRIES * len(steps)
    pays &= bool(plan.steps[1:] or _spans(steps[last])[1:])
    answers = []
    for source, ends, result in parallel_map(lambda task: (*task[:2], task[2]()), tasks(), pays):
        if source == last:
            answers.append(result)
        for operand in steps[source].operands if ends else ():
            readers[operand.source] -= 1
            if not readers[operand.source]:
                results.pop(operand.source, None)
    results.clear()  # its tasks refer to it, so only the garbage collector would free them
    return answers


def _in_turn(
    plan: Plan, steps: dict[int, Step], run: Callable[[Entries, Earlier[Result]], Result]
) -> Result:
    last_readers = {operand.source: step for step in plan.steps for operand in step.operands}
    results: dict[int, tuple[Result, Runs]] = {}

    def earlier(source: int) -> tuple[Result, Runs]:
        return results.pop(source) if last_readers[source] is step else results[source]

    for source, step in steps.items():
        runs = runs_of(step, plan)
        results[source] = run(Entries(runs, plan, slice(0, step.length)), earlier), runs
    return results[source][0]


def _by_depth(steps: dict[int, Step]) -> list[int]:
    """An order in which neighbours seldom wait for each other."""
    depths: dict[int, int] = {}
    for source, step in steps.items():
        depths[source] = 1 + max((depths.get(o.source, 0) for o in step.operands), default=0)
    depths[source] = len(steps)  # the last step stays last
    return sorted(steps, key=depths.__getitem__)


def _spans(step: Step) -> list[slice]:
    tasks = step.entries * max(1 / _TASK_ENTRIES, math.prod(step.shape) / _TASK_CELLS)
    return slices_of(step.length, math.ceil(step.length / max(round(tasks), 1)))
