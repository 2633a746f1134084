"""Threads that outlast Ctrl-C.

An interrupt can leave a lock of `ThreadPoolExecutor` held, and its workers stuck for good. Here a
worker waits only for its queue.
"""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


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
