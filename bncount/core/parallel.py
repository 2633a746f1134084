"""An ordered, bounded map over threads that outlast Ctrl-C.

An interrupt can leave a lock of `ThreadPoolExecutor` held, and its workers stuck for good. Here a
worker waits only for its queue.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from bncount.core.machine import affinity, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_allowed_cores: ContextVar[int | None] = ContextVar("allowed_cores", default=None)


class Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self._held: list[Any] = [work]  # then the result, or the error
        self._failed = False
        self._taken, self.unfinished = threading.Lock(), threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        if self._taken.acquire(blocking=False):
            try:
                self._held.append(self._held.pop()())
            except BaseException as error:
                self._held, self._failed = [error], True
            self.unfinished.release()

    def cancel(self) -> bool:
        return self._taken.acquire(blocking=False)

    def wait(self) -> None:
        with self.unfinished:
            pass

    def result(self) -> Any:
        if self._failed:
            raise self._held.pop()
        return self._held.pop()


def _work(jobs: "SimpleQueue[Job | None]", prepare: Callable[[], object]) -> None:
    prepare()
    while job := jobs.get():
        job.run()
        del job
    jobs.put(None)


class Pool:
    """Its threads run the jobs that are put in `jobs`, and end once it is dropped."""

    def __init__(self, threads: int, prepare: Callable[[], object]) -> None:
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        weakref.finalize(self, self.jobs.put, None).atexit = False
        for n in range(threads):
            threading.Thread(None, _work, f"bncount_{n}", (self.jobs, prepare), daemon=True).start()


@contextmanager
def limited_to(cores: int) -> Iterator[None]:
    """Keep this thread's work to its share of a machine that a cluster divides among tasks."""
    token = _allowed_cores.set(cores)
    try:
        yield
    finally:
        _allowed_cores.reset(token)


def core_count() -> int:
    return _allowed_cores.get() or usable_cores()


@lru_cache(maxsize=1)
def _pool(process: int, cores: frozenset[int]) -> Pool:
    """The threads stay, since new ones start with no pooled memory. A forked child gets its own."""
    # A map inside a worker runs in that worker, so none waits for another.
    return Pool(usable_cores(), partial(_allowed_cores.set, 1))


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
    pool, most_pending = _pool(os.getpid(), affinity()), _allowed_cores.get() or core_count() + 2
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
