"""An ordered, bounded map over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, TypeVar

from bncount.core.pool import Job, Pool

Item = TypeVar("Item")
Result = TypeVar("Result")

_allowed_cores: ContextVar[int | None] = ContextVar("allowed_cores", default=None)


@contextmanager
def limited_to(cores: int) -> Iterator[None]:
    """Keep this thread's work to its share of a machine that a cluster divides among tasks."""
    token = _allowed_cores.set(cores)
    try:
        yield
    finally:
        _allowed_cores.reset(token)


def core_count() -> int:
    return _allowed_cores.get() or len(_cores())


def _cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


@lru_cache(maxsize=1)
def _pool(process: int, cores: frozenset[int]) -> Pool:
    """The threads stay, since new ones start with no pooled memory. A forked child gets its own."""
    # A map inside a worker runs in that worker, so none waits for another.
    return Pool(len(cores), partial(_allowed_cores.set, 1))


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads_pay: bool = True
) -> Iterator[Result]:
    """Yield `function(item)` in order, computed on one thread a core.

    `items` advances in the caller's thread, a few items ahead of the results, so
    producing items overlaps with the work and memory stays bounded.
    """
    is_lone = isinstance(items, list) and len(items) == 1  # peeking would delay a stream's first
    if is_lone or not threads_pay or _allowed_cores.get() == 1:
        yield from map(function, items)
        return
    pool, most_pending = _pool(os.getpid(), _cores()), _allowed_cores.get() or core_count() + 2
    pending: deque[Job] = deque()

    def oldest() -> Any:
        pending[0].wait()
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(Job(partial(function, item)))
            pool.jobs.put(pending[-1])
            while pending and (len(pending) >= most_pending or not pending[0].unfinished.locked()):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        running = [job for job in pending if not job.cancel()]
        if _allowed_cores.get() != 1:  # the garbage collector may close this in a worker
            for job in running:
                job.wait()
