"""An ordered, bounded map over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, computed on one thread a core.

    `items` advances in the caller's thread, a few items ahead of the results, so
    producing items overlaps with the work and memory stays bounded.
    """
    if isinstance(items, list) and len(items) == 1:
        yield function(items[0])
        return
    workers = core_count()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="bncount")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > workers + 1 or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
