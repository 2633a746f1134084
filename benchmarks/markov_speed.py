"""Times fit_markov beside proportional fitting on the full joint table, in NumPy and in R.

R's `loglin` runs if Rscript is on the PATH.
"""

import shutil
import subprocess
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
from timing import once, print_machine, print_table, race

import bncount as bn

TOL = 1e-8
GRID_SECONDS = 3  # the target for a 6 x 6 grid
PEER_VARIABLES = 16

# `tabulate` on a flat index is several times faster than `table`. Loading is not timed.
LOGLIN = """
a <- commandArgs(TRUE); n <- as.integer(a[2]); k <- as.integer(a[3])
x <- matrix(as.integer(readBin(a[1], "raw", n * k)), n, k)
margins <- lapply(strsplit(a[-(1:4)], ","), as.integer)
fit <- function() {
  counts <- array(tabulate(x %*% 2^(seq_len(k) - 1) + 1, 2^k), rep(2, k))
  m <- loglin(counts, margins, fit = TRUE, eps = as.numeric(a[4]) * n, iter = 1e5, print = FALSE)
  sum(counts[counts > 0] * log(m$fit[counts > 0] / n))
}
times <- c()
while (sum(times) < 0.5) {
  start <- Sys.time(); ll <- fit(); times <- c(times, as.numeric(Sys.time() - start, "secs"))
}
cat(median(times), format(ll, digits = 15))
"""


def grid(side):
    across = [(v, v + 1) for v in range(side * side) if (v + 1) % side]
    return across + [(v, v + side) for v in range(side * side - side)]


def draw(cliques, rows, coupling):
    """Each binary variable leans towards its earlier neighbours, by `coupling` for each."""
    graph = bn.Graph(cliques, nodes=range(max(map(max, cliques)) + 1))
    rng, tables = np.random.default_rng(0), {}
    for v in graph.nodes:
        spins = (2 * np.indices([2] * len(graph.parents(v))) - 1).sum(axis=0)
        p = 1 / (1 + np.exp(-2 * coupling * spins - 0.3 * rng.normal()))
        tables[v] = np.stack([1 - p, p], axis=-1)
    codes = bn.Model(graph, dict.fromkeys(graph.nodes, 2), tables).sample(rows, seed=0).codes
    return {v: np.array(codes[:, v], np.uint8) for v in graph.nodes}


def numpy_ipf(cliques, columns):
    """Return the log-likelihood. Pairs are in rising order."""
    k, rows = len(columns), len(columns[0])
    index = np.zeros(rows, np.uint16)
    for column in columns.values():
        index <<= 1
        index |= column
    counts = np.bincount(index, minlength=2**k)
    shapes = [(2**a, 2, 2 ** (b - a - 1), 2, 2 ** (k - b - 1)) for a, b in cliques]
    targets = [np.einsum("iajbk->ab", counts.reshape(shape)) / rows for shape in shapes]
    joint, gap = np.full(2**k, 2.0**-k), 1.0
    while gap > TOL:
        gap = 0.0
        for shape, target in zip(shapes, targets, strict=True):
            view = joint.reshape(shape)
            margin = np.einsum("iajbk->ab", view)
            gap = max(gap, np.abs(margin - target).max())
            view *= (target / np.maximum(margin, 1e-300))[:, None, :, None]
    return counts[counts > 0] @ np.log(joint[counts > 0])


def r_loglin(cliques, columns):
    """Return the seconds and the log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        script, data = Path(folder, "fit.R"), Path(folder, "rows")
        script.write_text(LOGLIN)
        np.stack(list(columns.values())).tofile(data)
        margins = (f"{a + 1},{b + 1}" for a, b in cliques)
        command = ["Rscript", script, data, len(columns[0]), len(columns), TOL, *margins]
        done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True)
    return map(float, done.stdout.split())


def measure(name, cliques, rows, coupling):
    columns = draw(cliques, rows, coupling)
    calls = {"bncount": lambda: bn.fit_markov(cliques, columns, tol=TOL)}
    first, network = once(calls["bncount"])
    assert network.converged
    peers = {}
    if len(columns) <= PEER_VARIABLES:
        peers["NumPy"] = once(lambda: numpy_ipf(cliques, columns))
        if peers["NumPy"][0] < 0.5:
            calls["NumPy"] = lambda: numpy_ipf(cliques, columns)
        if shutil.which("Rscript"):
            peers["R"] = tuple(r_loglin(cliques, columns))
    for _, likelihood in peers.values():
        np.testing.assert_allclose(network.log_likelihood(columns), likelihood, rtol=1e-8)
    seconds = {peer: taken for peer, (taken, _) in peers.items()} | race(calls, 3)
    ours = seconds.pop("bncount")
    assert cliques != grid(6) or ours < GRID_SECONDS
    return {
        "model": name,
        "rows": rows,
        "iterations": network.n_iter,
        "first call, ms": 1000 * first,
        "bncount, ms": 1000 * ours,
        **{f"{peer}, ms": 1000 * taken for peer, taken in seconds.items()},
        **({"x faster peer": min(seconds.values()) / ours} if seconds else {}),
    }


def main():
    print_machine("jax", "numpy")
    pairs, chain = list(combinations(range(6), 2)), [(v, v + 1) for v in range(15)]
    cases = [
        ("all pairs of 6", pairs, 2_000, 0.2),
        ("all pairs of 6", pairs, 10**7, 0.2),
        ("chain of 16", chain, 10**6, 0.5),
        ("4 x 4 grid, weak", grid(4), 10**6, 0.2),
        ("4 x 4 grid, strong", grid(4), 10**6, 1.0),
        ("6 x 6 grid, weak", grid(6), 10**6, 0.2),
        ("6 x 6 grid, strong", grid(6), 10**6, 1.5),
        ("6 x 6 grid, strong", grid(6), 100, 1.0),
        ("10 x 10 grid, weak", grid(10), 10**6, 0.2),
    ]
    print_table("fit_markov", [measure(*case) for case in cases])


if __name__ == "__main__":
    main()
