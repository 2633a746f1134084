"""Times `predict_proba` and `query` beside pgmpy and pyAgrum, and checks that all agree."""

import argparse
import logging
import statistics
import warnings
from functools import partial

import numpy as np
import pyagrum as gum
from networks import labelled, load_network
from pgmpy.inference import VariableElimination
from timing import once, print_machine, print_table, race

from bncount.interop import to_pgmpy, to_pyagrum

PEER_ROWS = 150  # the peers answer one row at a time, so they are timed on a sample
QUERIES = 60


def pgmpy_engine(model):
    engine = VariableElimination(to_pgmpy(model))
    return lambda target, evidence: engine.query([target], evidence, show_progress=False).values


def pyagrum_engine(model, kind):
    """One engine serves all calls, so it keeps what it can from one to the next."""
    network = to_pyagrum(model)
    engine, targets = kind(network), set()
    engine.setNumberOfThreads(1)  # more are slower on tables this small

    def posterior(target, evidence):
        if target not in targets:
            targets.clear()
            targets.add(target)
            engine.setTargets(targets)
        engine.setEvidence(evidence)
        return engine.posterior(target).toarray()

    posterior.network = network  # the engine does not keep it alive
    return posterior


def peers_of(model):
    return {
        "pgmpy": [pgmpy_engine(model)],
        "pyAgrum": [
            pyagrum_engine(model, k) for k in (gum.LazyPropagation, gum.VariableElimination)
        ],
    }


def seconds_each(engine, questions, expected):
    times, answers = zip(*(once(partial(engine, *question)) for question in questions), strict=True)
    for answer, ours in zip(answers, expected, strict=True):
        np.testing.assert_allclose(answer, ours, rtol=1e-8, atol=1e-12)
    return times


def blanket(network, target):
    return {node for family in network.families if target in family for node in family} - {target}


def predictions(network, model, peers, target, rows, share):
    rng = np.random.default_rng(0)
    codes = {
        node: np.where(rng.random(rows) < share, -1, column.astype(np.int16))
        for node, column in network.draw(rows).items()
        if node != target
    }
    frame = labelled(network, codes)
    first, found = once(lambda: model.predict_proba(frame, target))
    ours = race({"": lambda: model.predict_proba(frame, target)})[""]

    # Where a row's Markov blanket is complete, the peers get nothing else to think about.
    table = np.column_stack(list(codes.values()))
    inside = np.isin(list(codes), list(blanket(network, target)))
    table[np.ix_((table[:, inside] >= 0).all(axis=1), ~inside)] = -1
    questions = [
        (target, {node: code for node, code in zip(codes, row, strict=True) if code >= 0})
        for row in table[:PEER_ROWS].tolist()
    ]
    theirs = {
        name: min(np.mean(seconds_each(e, questions, found[:PEER_ROWS])) for e in engines) * rows
        for name, engines in peers.items()
    }
    # A careful user would find the distinct rows, and ask the peer about those only.
    keys = list(frame.columns[inside] if not share else frame.columns)
    grouping, _ = once(lambda: frame.groupby(keys, observed=True, dropna=False).ngroup())
    careful = grouping + min(theirs.values()) * len({row.tobytes() for row in table}) / rows
    return {
        "network": network.name,
        "target": target,
        "blanket": int(inside.sum()),
        "missing": f"{share:.0%}",
        "first call": first * 1e3,
        "bncount": ours * 1e3,
        **{name: seconds * 1e3 for name, seconds in theirs.items()},
        "x faster peer": min(theirs.values()) / ours,
        "x peer on distinct rows": careful / ours,
    }


def queries(network, model, peers, observed):
    """Each query has its own target and evidence, and is asked once."""
    rng, drawn, questions = np.random.default_rng(observed), network.draw(QUERIES), []
    for row in range(QUERIES):
        target, *given = rng.permutation(list(drawn))[: observed + 1].tolist()
        questions.append((target, {node: int(drawn[node][row]) for node in given}))
    labels = [(t, {n: model.states[n][c] for n, c in given.items()}) for t, given in questions]
    times, found = zip(*(once(partial(model.query, t, evidence=e)) for t, e in labels), strict=True)
    row = {"network": network.name, "observed": observed, "bncount": statistics.mean(times) * 1e3}
    for name, engines in peers.items():
        row[name] = min(np.mean(seconds_each(e, questions, found)) for e in engines) * 1e3
    return row | {f"x {name}": row[name] / row["bncount"] for name in peers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks",
        nargs="*",
        default=["random:40"],
        help="BIF files, naive:FEATURES or random:NODES",
    )
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pgmpy").disabled = True
    print_machine("numpy", "pgmpy", "pyagrum")

    predicted, asked = [], []
    for network in map(load_network, options.networks):
        model, peers = network.model(labelled=True), peers_of(network.model())
        by_blanket = sorted((len(blanket(network, node)), node) for node in network.parents)
        for _, target in by_blanket[len(by_blanket) // 2], by_blanket[-1]:
            for share in 0.0, 0.1:
                predicted.append(predictions(network, model, peers, target, options.rows, share))
        asked += [queries(network, model, peers, observed) for observed in (2, 5, 20)]
    print_table(f"predict_proba, milliseconds for {options.rows:,} rows", predicted)
    print_table("query, mean milliseconds", asked)


if __name__ == "__main__":
    main()
