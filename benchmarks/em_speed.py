"""Times `fit_em` beside pyAgrum's EM, from the same start, and checks that the tables agree."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyagrum as gum
from networks import labelled, load_network
from peers import check_pyagrum
from timing import CORES, once, print_machine, print_table, race

import bncount as bn
from bncount.interop import to_pyagrum

MISSING = 0.1
PEER_ITERATIONS = 2
LONG_RUN = 30


def rows_of(network, rows, hidden, whole=()):
    rng = np.random.default_rng(1)
    shares = dict.fromkeys(whole, 0) | dict.fromkeys(hidden, 1)
    codes = {
        node: np.where(rng.random(rows) < shares.get(node, MISSING), -1, column.view("i1"))
        for node, column in network.draw(rows).items()
    }
    return labelled(network, codes)


def poor_start(network):
    """Halfway to uniform. From a good start, pyAgrum can iterate and then return the start."""
    tables = {node: (table + 1 / table.shape[-1]) / 2 for node, table in network.tables.items()}
    return bn.Model(network.graph, network.states, tables)


def pyagrum_em(start, frame):
    """Loads the rows now. It refuses unseen parent settings without a prior, so both get K2's."""
    network = to_pyagrum(start)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False, na_rep="?")
        learner = gum.BNLearner(str(path), network, ["?"])
    learner.setNumberOfThreads(CORES)
    learner.useSmoothingPrior(1)
    learner.useEMWithRateCriterion(1e-300, 0.0)
    learner.EMsetMaxIter(PEER_ITERATIONS)
    seconds, learned = once(lambda: learner.learnParameters(network, False))
    return seconds, learner.EMnbrIterations(), learned


def compare(network, hidden, peer_rows, many_rows):
    frame = rows_of(network, peer_rows, hidden)
    start = poor_start(network)
    fit = partial(bn.fit_em, start.graph, start=start, prior=1, tol=0)
    peer, iterations, _ = pyagrum_em(start, frame)
    peer_iteration = peer / (iterations + 1)  # like ours, its call makes one more pass

    # pyAgrum fills in a missing leaf and we leave it out, so the steps agree only with none.
    leaves = set(start.graph.nodes) - {parent for parent, _ in start.graph.edges}
    unpruned = rows_of(network, peer_rows, hidden, leaves)
    _, steps, learned = pyagrum_em(start, unpruned)
    check_pyagrum(learned, fit(unpruned, max_iter=steps).model)

    def seconds(rows, rounds):
        fit(rows, max_iter=1)  # compiles the counting kernel
        calls = {n: partial(fit, rows, max_iter=n) for n in (iterations, iterations + LONG_RUN)}
        short, long = race(calls, rounds).values()
        return short, (long - short) / LONG_RUN

    call, iteration = seconds(frame, 2)
    long_call, long_iteration = seconds(rows_of(network, many_rows, hidden), 3)
    name = {"network": network.name + " (class hidden)" * bool(hidden)}
    return name | {
        "pyAgrum iteration": 1000 * peer_iteration,
        "iteration": 1000 * iteration,
        "x pyAgrum": peer_iteration / iteration,
        f"call of {iterations} iterations": 1000 * call,
        "x pyAgrum, whole call": peer / call,
    }, name | {
        "iteration": 1000 * long_iteration,
        f"call of {iterations} iterations": 1000 * long_call,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    about = "model files, random:NODES, or naive:FEATURES, whose class is hidden"
    parser.add_argument("networks", nargs="*", default=["random:40", "naive:10"], help=about)
    parser.add_argument("--rows", type=int, default=1_500, help="for the comparison")
    parser.add_argument("--many-rows", type=int, default=1_000_000, help="for bncount alone")
    options = parser.parse_args()
    print_machine("numpy", "pyagrum")

    results = [
        compare(
            load_network(spec),
            ["label"] * spec.startswith("naive:"),
            options.rows,
            options.many_rows,
        )
        for spec in options.networks
    ]
    for rows, table in zip(
        (options.rows, options.many_rows), zip(*results, strict=True), strict=True
    ):
        print_table(f"Milliseconds for {rows:,} rows, {MISSING:.0%} of cells missing", list(table))


if __name__ == "__main__":
    main()
