"""A map over further Python processes, for work that holds the GIL.

`multiprocessing` will not do: JAX hangs in a fork, and a spawned child runs the caller's script
again. These processes only lend a hand, so the caller does whatever they fail to.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from bncount.core.parallel import core_count, limited_to

Item = TypeVar("Item")
Result = TypeVar("Result")

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
    f" from {__name__} import serve; serve()"
)
_ONE_CORE = {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def process_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Yield `function(item)` in any order, computed here and in so many further processes."""
    try:
        setup = pickle.dumps(sys.path) + pickle.dumps(function) if workers > 0 else b""
    except (pickle.PicklingError, AttributeError, TypeError):  # such as a lambda
        setup = b""
    if not setup or not sys.executable or getattr(sys, "frozen", False):
        yield from map(function, items)
        return
    waiting, done = deque(items), deque[Result]()
    team: list[_Worker] = []

    def work_here() -> Iterator[Result]:
        for item in _drained(waiting):
            with limited_to(max(core_count() - workers, 1)):
                done.append(function(item))
            yield from _drained(done)

    try:
        with suppress(OSError):
            while len(team) < workers:
                team.append(_Worker(setup, waiting, done))
        yield from work_here()
        for worker in team:
            worker.stop()  # which hands back any item that it failed on
        yield from work_here()
        yield from _drained(done)
    finally:
        waiting.clear()
        for worker in team:
            worker.kill()


def _drained(items: deque[Any]) -> Iterator[Any]:
    with suppress(IndexError):
        while True:
            yield items.popleft()


class _Worker:
    """A process, and the thread that passes it one item at a time."""

    def __init__(self, setup: bytes, waiting: deque[Any], done: deque[Any]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ONE_CORE,
        )
        self._has_started = False
        self._thread = threading.Thread(target=self._feed, args=(setup, waiting, done), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Wait for the item in hand, but not for a process that is still starting."""
        if self._has_started:
            self._thread.join()
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._thread.join()

    def _feed(self, setup: bytes, waiting: deque[Any], done: deque[Any]) -> None:
        in_hand = []
        with suppress(OSError, EOFError, pickle.UnpicklingError), self._process:
            self._ask(setup)
            self._has_started = True
            for item in _drained(waiting):
                in_hand = [item]
                done.append(self._ask(pickle.dumps(item)))
                in_hand = []
            self._process.kill()  # which is faster than Python's own way out
        waiting += in_hand

    def _ask(self, question: bytes) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(question)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


def serve() -> None:
    """What a worker runs. It ends when its input does, or at any error."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing printed gets among the answers
    function, answer = pickle.load(sys.stdin.buffer), None
    with limited_to(1):
        while True:
            answers.write(pickle.dumps(answer))
            answers.flush()
            answer = function(pickle.load(sys.stdin.buffer))
