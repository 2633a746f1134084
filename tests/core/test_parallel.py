"""The map over threads."""

import os
import threading
import time

import pytest
from helpers import run_python

from bncount.core.parallel import core_count, parallel_map


def test_a_map_inside_a_worker_runs_in_that_worker():
    def threads_used(_):
        return {threading.get_ident(), *parallel_map(lambda _: threading.get_ident(), range(5))}

    assert [len(used) for used in parallel_map(threads_used, range(20))] == [1] * 20


@pytest.mark.parametrize(("items", "threads_pay"), [(1, True), (5, False)])
def test_work_that_repays_no_thread_stays_in_the_caller_s(items, threads_pay):
    used = parallel_map(lambda _: threading.get_ident(), list(range(items)), threads_pay)
    assert list(used) == [threading.get_ident()] * items


def test_no_work_outlives_an_error():
    started, ended = [], []

    def work(item):
        started.append(item)
        time.sleep(0.05)
        ended.append(item)

    def items():
        yield from range(core_count())
        time.sleep(0.01)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        list(parallel_map(work, items()))
    assert started
    assert sorted(ended) == sorted(started)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_forked_child_has_threads_of_its_own():
    run_python("""
import os, signal
from bncount.core.parallel import parallel_map
assert sum(parallel_map(abs, range(100))) == 4950
if not os.fork():
    signal.alarm(60)
    os._exit(sum(parallel_map(abs, range(100))) != 4950)
assert os.wait()[1] == 0
""")
