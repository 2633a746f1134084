"""Private or undocumented behaviour of other packages, where a change would lose speed silently.

`test_dask.py` holds that of Dask's plan, and `test_jax_state.py` that of knowing that JAX started.
"""

import importlib.util
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import XY, run_python, xy

import bncount as bn
from bncount.core.parallel import core_count
from bncount.engine import panel
from bncount.kernels import blocks

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="concerns XLA on the CPU")


def test_pandas_gives_a_column_without_a_series():
    frame = pd.DataFrame(xy("a0 b1 b1"))
    with mock.patch.object(pd.DataFrame, "iloc", property(lambda _: pytest.fail("the slow way"))):
        assert bn.count(XY, frame)["Y"].values.tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize("error", [AttributeError, TypeError])
def test_pandas_is_read_without_its_private_method(error):
    kinds = ["category", object, "string", "Int8", "float32", "bool", "datetime64[ns]"]
    frame = pd.DataFrame({str(kind): pd.Series([1, 0, 1]).astype(kind) for kind in kinds})
    graph = bn.Graph(nodes=list(frame))
    expected = bn.count(graph, frame)
    with mock.patch.object(pd.DataFrame, "_get_column_array", side_effect=error):
        counts = bn.count(graph, frame)
    assert (counts, repr(counts.states)) == (expected, repr(expected.states))


@on_cpu
@pytest.mark.skipif(core_count() == 1, reason="XLA splits no loop on one core")
def test_the_compiler_option_keeps_xla_from_splitting_a_loop_among_threads():
    def is_split(jit):
        lowered = jit(lambda x: jnp.sin(x) * 2).lower(jax.ShapeDtypeStruct((2**24,), "f4"))
        return '"outer_dimension_partitions":["' in lowered.compile().as_text()

    assert (is_split(jax.jit), is_split(blocks.engine_jit)) == (True, False)


@on_cpu
def test_the_unused_callback_keeps_the_kernel_in_the_caller_s_thread(monkeypatch):
    """This compares shares of the processor's time, which do not depend on the machine's load."""
    rows = dict(enumerate(np.random.default_rng(0).integers(200, size=(30, 10**5), dtype="u1")))
    shares = []

    def measured(*arguments, **options):
        own, whole = time.thread_time(), time.process_time()
        totals = blocks.add_block(*arguments, **options).block_until_ready()
        shares.append((time.thread_time() - own) / (time.process_time() - whole))
        return totals

    monkeypatch.setattr(panel, "add_block", measured)
    for _ in range(9):
        bn.count(bn.Graph(nodes=list(rows)), rows)
    assert np.median(shares) > 0.6, shares  # without the callback it is about 0.1


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy, but no GPU")
def test_cupy_translates_each_form_of_the_histogram():
    run_python("""
import itertools, cupy, numpy as np
from unittest import mock
from bncount.engine.cuda import launch as cuda_launch
card = cuda_launch.Card(132, 232_448)
# The translator would ask the card for the size of a warp.
cupy._core._get_warpsize, cupy._core._full_mask = lambda: 32, lambda: 2**32 - 1
assert cupy.RawKernel.max_dynamic_shared_size_bytes
for by_row, weights in itertools.product([False, True], [None, np.uint8, np.float64]):
    with mock.patch.object(cupy, "RawKernel") as compiler:
        cuda_launch._kernel(None, card, 37 if by_row else 1, 8, by_row, weights)
    code, name, options = compiler.call_args.args
    assert f'extern "C" __global__ __launch_bounds__(1024, 1) void {name}(' in code
    assert "atomicAdd" in code and "__shared__" in code
    assert cupy.RawKernel(code, name, options).name == name
""")
