"""Strategies and shorthands that several test files use."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import bncount as bn

XY = bn.Graph([("X", "Y")])


def xy(text):
    """`"a0 b1"` is the rows (a, 0) and (b, 1), and `?` is a missing cell."""

    def cell(character):
        return None if character == "?" else int(character) if character.isdigit() else character

    rows = text.split()
    return {"X": [cell(row[0]) for row in rows], "Y": [cell(row[1]) for row in rows]}


@dataclass
class Problem:
    graph: bn.Graph
    sizes: dict
    codes: dict
    rng: np.random.Generator

    @property
    def rows(self):
        return len(next(iter(self.codes.values())))

    @property
    def matrix(self):
        return np.stack(list(self.codes.values()), axis=1)


def random_problem(seed, nodes, rows, sizes=(2, 3, 4), skew=0.0, gaps=0.0, most_cells=20_000):
    rng = np.random.default_rng(seed)
    size = {f"v{i}": int(rng.choice(sizes)) for i in range(nodes)}
    parents, earlier = {}, []
    for node in rng.permutation(list(size)).tolist():
        parents[node] = rng.permutation(earlier)[: rng.integers(6)].tolist()
        while (
            parents[node]
            and np.prod([size[v] for v in (*parents[node], node)], dtype=float) > most_cells
        ):
            parents[node].pop()
        earlier.append(node)
    codes = {}
    for node in size:
        codes[node] = rng.integers(size[node], size=rows) * (rng.random(rows) >= skew)
        codes[node][rng.random(rows) < gaps * rng.integers(2)] = -1
    return Problem(bn.Graph.from_parents({node: parents[node] for node in size}), size, codes, rng)


def problems(rows=None, nodes=None, gaps=(0.0,)):
    return st.builds(
        random_problem,
        seed=st.integers(0, 2**32),
        nodes=st.integers(1, 9) if nodes is None else nodes,
        rows=st.integers(1, 300) if rows is None else rows,
        sizes=st.sampled_from(
            [(2,), (1, 2, 3), (2, 3, 4, 7), (2, 127, 128, 255, 256, 257), (3, 70_000)]
        ),
        skew=st.sampled_from([0.0, 0.95]),
        gaps=st.sampled_from(gaps),
    )


def assert_tables(result, expected, rtol=0.0):
    assert set(result.graph.nodes) == set(expected)
    for node, table in expected.items():
        assert result[node].values.dtype == table.dtype
        np.testing.assert_allclose(result[node].values, table, rtol=rtol, atol=0, strict=True)


def run_python(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=240, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def run_on_devices(count, code):
    """Run code where JAX has several CPU devices. Placement needs no optimized kernels."""
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "XLA_FLAGS": f"--xla_force_host_platform_device_count={count}",
    }
    run_python(code, env=os.environ | settings)
