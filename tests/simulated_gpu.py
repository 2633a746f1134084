"""Runs the histogram kernel's own Python on threads, in place of CuPy and a GPU."""

import contextlib
import ctypes
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace

import numpy as np

from bncount.engine import schedule
from bncount.engine.cuda import launch as cuda_launch
from bncount.engine.cuda import panel as cuda_panel

THREADS = 128
CARD = cuda_launch.Card(multiprocessors=2, shared_bytes=16_000)

_here = threading.local()
_atomic = threading.Lock()


class Pointer:
    """An access outside all of `extents`, which are (start, stop) addresses, fails."""

    def __init__(self, address, dtype, extents):
        self.address, self.dtype, self.extents = int(address), np.dtype(dtype), extents

    def __add__(self, items):
        return Pointer(self.address + int(items) * self.dtype.itemsize, self.dtype, self.extents)

    def _item(self, index):
        address, size = (self + index).address, self.dtype.itemsize
        # An aligned word may end past the last row, since it cannot cross into another page.
        assert any(start <= address < stop for start, stop in self.extents)
        assert address % size == 0
        return np.frombuffer((ctypes.c_char * size).from_address(address), self.dtype)

    def __getitem__(self, index):
        return self._item(index)[0]

    def __setitem__(self, index, value):
        self._item(index)[0] = value


def _extent(array):
    address = np.asarray(array).ctypes.data
    return address, address + array.nbytes


def _into(array, dtype=None):
    return Pointer(array.ctypes.data, dtype or array.dtype, [_extent(array)])


def _lent(array):
    """Note an array whose address may be given to the kernel."""
    _here.lent = [*getattr(_here, "lent", [])[-3:], _extent(array)]
    return array


class Jit:
    threadIdx = property(lambda _: SimpleNamespace(x=_here.thread))
    blockIdx = property(lambda _: SimpleNamespace(x=_here.block.number))
    gridDim = property(lambda _: SimpleNamespace(x=_here.block.grid))

    def rawkernel(self, device):
        return lambda function: function

    def range(self, stop, unroll):
        return range(stop)

    def shared_memory(self, dtype, size):
        return _into(_here.block.shared, dtype)

    def syncthreads(self):
        _here.block.barrier.wait()

    def atomic_add(self, pointer, index, value):
        with _atomic:
            pointer[index] += value

    def shfl_sync(self, mask, value, lane, width):
        block, (warp, own) = _here.block, divmod(_here.thread, 32)
        block.lanes[warp, own] = value
        block.warps[warp].wait()
        value = block.lanes[warp, lane]
        block.warps[warp].wait()
        return value

    def shfl_xor_sync(self, mask, value, bits, width):
        return self.shfl_sync(mask, value, _here.thread % 32 ^ bits, width)


def _run_block(function, arguments, number, grid, shared_bytes):
    assert shared_bytes <= CARD.shared_bytes
    block = SimpleNamespace(number=number, grid=grid, lanes={})
    block.shared = np.full(shared_bytes, 0xAB, np.uint8)
    block.barrier = threading.Barrier(THREADS, timeout=20)
    block.warps = [threading.Barrier(32, timeout=20) for _ in range(THREADS // 32)]

    def run(thread):
        _here.block, _here.thread = block, thread
        try:
            with np.errstate(over="ignore"), contextlib.suppress(threading.BrokenBarrierError):
                function(*arguments)
        except BaseException:
            for barrier in block.barrier, *block.warps:
                barrier.abort()
            raise

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))
    assert not any(barrier.broken for barrier in (block.barrier, *block.warps))


def _kernel(device, card, *variant):
    function = sys.modules["bncount.engine.cuda.histogram"].histogram(*variant)

    def launch(grid, threads, arguments, shared_mem):
        totals, codes, words, weights, plan, *numbers = arguments
        pointers = (
            _into(totals),
            Pointer(codes, "u1", _here.lent),
            Pointer(words, "u8", _here.lent),
            Pointer(weights, variant[-1], _here.lent),
            _into(plan),
        )
        for number in range(*grid):
            _run_block(function, (*pointers, *numbers), number, *grid, shared_mem)

    return launch


class Array(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    def get(self):
        return np.asarray(self)


def _module(**members):
    module = ModuleType("simulated")
    vars(module).update(members)
    return module


def install(monkeypatch):
    stream = SimpleNamespace(record=lambda: SimpleNamespace(synchronize=lambda: None))
    cuda = SimpleNamespace(Device=contextlib.nullcontext, get_current_stream=lambda: stream)
    cupy = _module(
        cuda=cuda, asarray=lambda a: _lent(a).view(Array), zeros=lambda *a: np.zeros(*a).view(Array)
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx", _module(jit=Jit(), empty_pinned=np.empty))
    from bncount.engine.cuda import histogram

    address = cuda_panel._address
    monkeypatch.setattr(cuda_panel, "_address", lambda array: address(_lent(array)))
    monkeypatch.setattr(histogram, "THREADS", THREADS)
    monkeypatch.setattr(schedule, "is_host", lambda device: False)
    monkeypatch.setattr(cuda_launch, "card_of", lambda device: CARD)
    monkeypatch.setattr(cuda_launch, "_kernel", _kernel)
