"""Times counting on JAX's default device beside plain histograms, and checks every result.

Needs only bncount. PyTorch and CuPy join in where they are installed and the device is a GPU.
"""

import argparse
import importlib.util
import math
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need memory too

import jax
import jax.numpy as jnp
import numpy as np
from networks import random_network
from timing import print_machine, print_table, race

import bncount as bn

SHAPES = {"like alarm": (37, 4), "like pigs": (441, 3), "like barley": (48, 16)}  # nodes, states
DRAWN_CELLS = 2**25  # repeated up to the full size, so that the reference can check it


def plain_histograms(layout, columns, widen, histogram):
    """One mixed-radix index and one histogram for each family."""
    tables = []
    for family, shape in layout:
        index = widen(columns[family[0]])
        for column, size in zip(family[1:], shape[1:], strict=True):
            index = index * size + widen(columns[column])
        tables.append(histogram(index, math.prod(shape)))
    return tables


def peer_calls(layout, host_columns, on_gpu):
    """Each peer gets its rows column by column, on the device, and returns NumPy tables."""

    def segment_sum(index, cells):
        return jax.ops.segment_sum(jnp.ones_like(index), index, cells)

    jitted = jax.jit(
        lambda c: plain_histograms(layout, c, lambda x: x.astype("int32"), segment_sum)
    )
    in_jax = jnp.asarray(host_columns)
    calls = {"segment_sum": lambda: jax.device_get(jitted(in_jax))}
    if (
        on_gpu
        and importlib.util.find_spec("torch")
        and (torch := importlib.import_module("torch")).cuda.is_available()
    ):
        in_torch = torch.from_numpy(host_columns).cuda()
        torch_parts = torch.Tensor.int, lambda index, n: torch.bincount(index, minlength=n)
        calls["torch"] = lambda: [
            t.cpu().numpy() for t in plain_histograms(layout, in_torch, *torch_parts)
        ]
    if on_gpu and importlib.util.find_spec("cupy"):
        cupy = importlib.import_module("cupy")
        in_cupy = cupy.asarray(host_columns)
        cupy_parts = lambda x: x.astype("int32"), lambda index, n: cupy.bincount(index, minlength=n)
        calls["CuPy"] = lambda: [t.get() for t in plain_histograms(layout, in_cupy, *cupy_parts)]
    return calls


def measure(network, cells, skew, on_gpu):
    graph, sizes = bn.Graph.from_parents(network.parents), network.sizes
    rng, rows = np.random.default_rng(0), int(min(cells, DRAWN_CELLS)) // len(sizes)
    drawn = {
        v: rng.integers(n, size=rows, dtype=np.uint8) * (rng.random(rows) >= skew)
        for v, n in sizes.items()
    }
    repeats = max(round(cells / DRAWN_CELLS), 1)
    expected = [table * repeats for table in bn.reference.count(graph, drawn, sizes).values()]
    columns = np.tile(np.stack(list(drawn.values())), repeats)
    array = jnp.asarray(columns.T)
    resident, on_host = bn.Dataset(array, sizes), bn.Dataset(columns.T, sizes)
    weights = jnp.ones(len(array), jnp.float32)

    def count(data, **options):
        counts = bn.count(graph, data, **options)
        return [counts[node].values for node in graph.nodes]

    def on_cpu():
        with jax.default_device("cpu"):
            return count(on_host)

    positions = {node: i for i, node in enumerate(sizes)}
    layout = [([positions[v] for v in f], [sizes[v] for v in f]) for f in network.families]
    theirs = peer_calls(layout, columns, on_gpu)
    calls = theirs | {
        "resident": lambda: count(resident),
        "weighted": lambda: count(resident, weights=weights),
        "from host": lambda: count(on_host),
        "CPU path": on_cpu,
    }
    for name, call in calls.items():
        for table, truth in zip(call(), expected, strict=True):
            assert np.array_equal(table.ravel(), truth.ravel()), name
    limits = {
        "read once": lambda: array.max().block_until_ready(),
        "upload": lambda: jax.device_put(columns, may_alias=False).block_until_ready(),
    }
    limits["read once"]()
    speed = {name: columns.nbytes / time / 1e9 for name, time in race(calls | limits, 3).items()}
    return speed | {
        "x best peer": speed["resident"] / max(speed[name] for name in theirs),
        "% of read": 100 * speed["resident"] / speed["read once"],
        "% of upload": 100 * speed["from host"] / speed["upload"],
    }


def main():
    device = jax.devices()[0]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=0.15 if device.platform == "cpu" else 4)
    options = parser.parse_args()
    print_machine("jax", "jaxlib")
    table = []
    for name, shape in SHAPES.items():
        for rows, skew in ("uniform", 0.0), ("skewed", 0.99):
            speeds = measure(
                random_network(*shape), options.gigabytes * 1e9, skew, device.platform == "gpu"
            )
            table.append({"network": name, "rows": rows} | speeds)
    print_table(f"Gigabytes of codes per second, on {device.device_kind}", table)


if __name__ == "__main__":
    main()
