"""An ordered, bounded map over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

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
def _pool(process: int, cores: frozenset[int]) -> ThreadPoolExecutor:
    """The threads stay, since new ones start with no pooled memory. A forked child gets its own.

    A map inside a worker runs in that worker, so none waits for another.
    """
    return ThreadPoolExecutor(len(cores), "bncount", _allowed_cores.set, (1,))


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
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) >= most_pending or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        running = [future for future in pending if not future.cancel()]
        if _allowed_cores.get() != 1:  # the garbage collector may close this in a worker
            wait(running)
