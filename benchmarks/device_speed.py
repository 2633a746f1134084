"""Times counting on JAX's default device beside plain histograms, and checks every result.

Needs only bncount. PyTorch and CuPy join in where they are installed and the device is a GPU.
"""

import argparse
import importlib.util
import math
import os
from unittest import mock

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need memory too

import jax
import jax.numpy as jnp
import numpy as np
from networks import random_network
from timing import print_machine, print_table, race

import bncount as bn

SHAPES = {"like alarm": (37, 4), "like pigs": (441, 3), "like barley": (48, 16)}  # nodes, states
DRAWN_CELLS = 2**24  # repeated up to the full size, so that the reference can check it
PEER_SHARE = 8  # the peers count an eighth of the rows, as all would take them seconds


def installed(package):
    on_gpu = jax.default_backend() == "gpu"
    return (
        importlib.import_module(package) if on_gpu and importlib.util.find_spec(package) else None
    )


def plain_histograms(layout, columns, widen, histogram):
    """One mixed-radix index and one histogram for each family."""
    tables = []
    for family, shape in layout:
        index = widen(columns[family[0]])
        for column, size in zip(family[1:], shape[1:], strict=True):
            index = index * size + columns[column]
        tables.append(histogram(index, math.prod(shape)))
    return tables


def peer_calls(network, host_columns):
    """Each peer gets its rows column by column, on the device, and returns NumPy tables."""
    sizes, positions = network.sizes, {node: i for i, node in enumerate(network.parents)}
    layout = [([positions[v] for v in f], [sizes[v] for v in f]) for f in network.families]

    def widen(codes):
        return codes.astype("int32")

    def segment_sum(index, cells):
        return jax.ops.segment_sum(jnp.ones_like(index), index, cells)

    in_jax = jnp.asarray(host_columns)
    jitted = jax.jit(lambda columns: plain_histograms(layout, columns, widen, segment_sum))
    calls = {"segment_sum": lambda: jax.device_get(jitted(in_jax))}
    if (torch := installed("torch")) and torch.cuda.is_available():
        in_torch = torch.from_numpy(host_columns).cuda()
        torch_parts = torch.Tensor.int, lambda index, n: torch.bincount(index, minlength=n)
        calls["torch"] = lambda: [
            t.cpu().numpy() for t in plain_histograms(layout, in_torch, *torch_parts)
        ]
    if cupy := installed("cupy"):
        in_cupy = cupy.asarray(host_columns)
        cupy_parts = widen, lambda index, n: cupy.bincount(index, minlength=n)
        calls["CuPy"] = lambda: [t.get() for t in plain_histograms(layout, in_cupy, *cupy_parts)]
    return calls


def ceilings(gigabytes):
    """The speeds of reading the bytes once, in the widest words, and of moving them."""
    words = jnp.arange(int(gigabytes * 1e9) // 4, dtype=jnp.uint32)
    host = np.ones(min(words.nbytes, 2**31), np.uint8)
    calls = {
        "read once": lambda: words.max().block_until_ready(),
        "upload": lambda: jax.device_put(host, may_alias=False).block_until_ready(),
    }
    if cupy := installed("cupy"):
        pinned, there = installed("cupyx").empty_like_pinned(host), cupy.empty_like(host)
        calls["pinned upload"] = lambda: (there.set(pinned), cupy.cuda.Device().synchronize())
    for call in calls.values():
        call()
    times = race(calls, 2).items()
    return {name: (words if "read" in name else host).nbytes / time / 1e9 for name, time in times}


def measure(network, gigabytes, skew):
    graph, sizes = network.graph, network.sizes
    rng, rows = np.random.default_rng(0), DRAWN_CELLS // len(sizes)
    drawn = {
        v: rng.integers(n, size=rows, dtype=np.uint8) * (rng.random(rows) >= skew)
        for v, n in sizes.items()
    }
    repeats = max(round(gigabytes * 1e9 / DRAWN_CELLS / PEER_SHARE), 1)
    counted = bn.reference.count(graph, drawn, sizes).values()
    few = np.tile(np.stack(list(drawn.values())), repeats)
    resident = bn.Dataset(jnp.tile(jnp.asarray(few).T, (PEER_SHARE, 1)), sizes)
    on_host = bn.Dataset(np.tile(few, PEER_SHARE).T, sizes)
    weights = jnp.ones(len(resident), jnp.float32)
    model = network.model()

    def on_cpu():
        with jax.default_device("cpu"):
            return bn.count(graph, on_host)

    def by_scatter():
        with mock.patch("bncount.engine.cuda.launch.card_of", return_value=None):
            return bn.count(graph, resident)

    theirs = peer_calls(network, few)
    ours = {
        "on device": lambda: bn.count(graph, resident),
        "weighted": lambda: bn.count(graph, resident, weights=weights),
        "without CuPy": by_scatter,
        "from host": lambda: bn.count(graph, on_host),
        "CPU path": on_cpu,
    }
    for name, call in (theirs | ours).items():
        result, times = call(), repeats if name in theirs else repeats * PEER_SHARE
        tables = result if name in theirs else [result[node].values for node in graph.nodes]
        for table, truth in zip(tables, counted, strict=True):
            assert np.array_equal(table.ravel(), truth.ravel() * times), name
    truth = sum(np.log(model[v].values)[tuple(drawn[u] for u in model[v].names)] for v in sizes)
    scores = model.log_prob(resident).reshape(-1, rows)
    np.testing.assert_allclose([scores.min(axis=0), scores.max(axis=0)], [truth, truth], 1e-12)
    del scores

    seconds = race(theirs | ours | {"log_prob": lambda: model.log_prob(resident)}, 2)
    speed = {
        name: few.nbytes * (1 if name in theirs else PEER_SHARE) / time / 1e9
        for name, time in seconds.items()
    }
    return speed | {"x best peer": speed["on device"] / max(speed[name] for name in theirs)}


def main():
    device = jax.devices()[0]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=0.15 if device.platform == "cpu" else 8)
    gigabytes = parser.parse_args().gigabytes
    print_machine("jax", "jaxlib")
    limits = ceilings(gigabytes)
    print(", ".join(f"{name}: {speed:,.1f} GB/s" for name, speed in limits.items()))
    table = []
    for name, shape in SHAPES.items():
        for rows, skew in ("uniform", 0.0), ("skewed", 0.99):
            speeds = measure(random_network(*shape), gigabytes, skew)
            shares = {
                "% of read": 100 * speeds["on device"] / limits["read once"],
                "% of upload": 100 * speeds["from host"] / limits["upload"],
            }
            table.append({"network": name, "rows": rows} | speeds | shares)
    print_table(f"Gigabytes of codes per second, on {device.device_kind}", table)


if __name__ == "__main__":
    main()
