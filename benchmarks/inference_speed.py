"""Times the questions that a model answers beside pgmpy and pyAgrum, and checks that all agree."""

import argparse
import gc
import logging
import statistics
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pyagrum as gum
from networks import labelled, load_network
from pgmpy.inference import VariableElimination
from timing import once, print_machine, print_table, race

from bncount.interop import to_pgmpy, to_pyagrum

PEER_ROWS = 150  # the peers answer one row at a time, so they are timed on a sample
QUERIES = 60
CALLS = ["predict_proba", "query", "marginals", "impute", "sample", "by_node"]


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


def with_gaps(network, rows, share):
    rng = np.random.default_rng(0)
    return {
        node: np.where(rng.random(rows) < share, -1, column.astype(np.int16))
        for node, column in network.draw(rows).items()
    }


def predictions(network, model, peers, target, rows, share):
    codes = with_gaps(network, rows, share)
    del codes[target]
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


def a_fifth_observed(network, model):
    """The same nodes each time, with the labels of another row."""
    drawn = network.draw(QUERIES)
    nodes = np.random.default_rng(0).permutation(list(drawn))[: len(drawn) // 5].tolist()
    return [{n: model.states[n][drawn[n][row]] for n in nodes} for row in range(QUERIES)]


def marginals(network, model):
    """pyAgrum's first call makes its engine, and later ones change only the labels."""
    theirs, engines = to_pyagrum(model), []

    def lazy_propagation(evidence):
        if not engines:
            engines.append(gum.LazyPropagation(theirs))
            engines[0].setNumberOfThreads(1)
        engines[0].updateEvidence(evidence)
        engines[0].makeInference()
        return {node: engines[0].posterior(node) for node in model.states}

    times = []
    for evidence in a_fifth_observed(network, model):
        ours, found = once(partial(model.marginals, evidence))
        peer, expected = once(partial(lazy_propagation, evidence))
        times.append((ours * 1e3, peer * 1e3))
        for node, table in found.items():
            np.testing.assert_allclose(table.values, expected[node].toarray(), 1e-8, 1e-12)
    row = {"network": network.name}
    for call, (ours, peer) in ("first", times[0]), ("later", np.median(times[1:], axis=0)):
        row |= {f"{call} call": ours, f"{call}, pyAgrum": peer, f"{call}, x": peer / ours}
    return row


def imputation(network, model, rows):
    """Ties may be settled in other ways, so it is the rows' probabilities that must agree."""
    codes, coded = with_gaps(network, rows, 0.1), network.model()
    frame, theirs = labelled(network, codes), to_pyagrum(coded)
    first, filled = once(lambda: model.impute(frame))
    ours = race({"": lambda: model.impute(frame)})[""]
    lazy, eliminator = gum.LazyPropagation(theirs), VariableElimination(to_pgmpy(coded))
    lazy.setNumberOfThreads(1)

    def by_pyagrum(seen):
        lazy.setEvidence(seen)
        return lazy.mpe().todict(withLabels=False)

    def by_pgmpy(seen):
        return eliminator.map_query(list(codes.keys() - seen), seen, show_progress=False)

    table = np.column_stack(list(codes.values()))[:PEER_ROWS].tolist()
    scores = model.log_prob(filled)[:PEER_ROWS]
    row = {"network": network.name, "first call": first * 1e3, "bncount": ours * 1e3}
    # pgmpy makes the joint table of all of a row's gaps.
    peers = {"pyAgrum": by_pyagrum} | ({"pgmpy": by_pgmpy} if len(codes) < 50 else {})
    for name, peer in peers.items():
        times = []
        for cells, score in zip(table, scores, strict=True):
            seen = {node: code for node, code in zip(codes, cells, strict=True) if code >= 0}
            with suppress(gum.FatalError):  # it fails on some evidence
                seconds, best = once(partial(peer, seen)) if -1 in cells else (0, {})
                np.testing.assert_allclose(coded.probability(seen | best, log=True), score)
                times.append(seconds)
        row[name] = np.mean(times) * rows * 1e3
    return row | {"x faster peer": min(row[name] for name in peers) / row["bncount"]}


def samples(network, model, rows):
    """The sampler for the last evidence is kept, so each call has new evidence."""
    evidence, draw = a_fifth_observed(network, model)[:6], partial(model.sample, rows, seed=0)
    draw()
    plain = race({"": draw}, rounds=2)[""]
    given = statistics.median(once(partial(draw, evidence=each))[0] for each in evidence)
    again = race({"": partial(draw, evidence=evidence[0])}, rounds=2)[""]
    times = {"no evidence": plain * 1e3, "new evidence": given * 1e3, "the same again": again * 1e3}
    return {"network": network.name, **times, "new / none": given / plain}


def terms_by_node(network, model, rows):
    """No peer has them, so they are timed beside the rows' totals, which they must add up to."""
    frame = labelled(network, with_gaps(network, rows, 0.1))
    model.log_prob(frame)
    whole, totals = once(lambda: model.log_prob(frame))
    split, terms = once(lambda: model.log_prob(frame, by_node=True))
    np.testing.assert_allclose(terms.sum(axis=1), totals, 1e-10, 1e-10)
    times = {"log_prob": whole * 1e3, "by node": split * 1e3}
    return {"network": network.name, **times, "by node / log_prob": split / whole}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks",
        nargs="*",
        default=["random:40"],
        help="BIF files, naive:FEATURES or random:NODES",
    )
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pgmpy").disabled = True
    print_machine("numpy", "pgmpy", "pyagrum")

    rows, tables = options.rows, {call: [] for call in options.calls}
    for network in map(load_network, options.networks):
        model, peers = network.model(labelled=True), peers_of(network.model())
        gc.collect()  # or the peers' objects may be swept during a first call
        if "marginals" in tables:
            tables["marginals"].append(marginals(network, model))
        if "query" in tables:
            tables["query"] += [queries(network, model, peers, seen) for seen in (2, 5, 20)]
        if "predict_proba" in tables:
            by_blanket = sorted((len(blanket(network, node)), node) for node in network.parents)
            tables["predict_proba"] += [
                predictions(network, model, peers, target, rows, share)
                for _, target in (by_blanket[len(by_blanket) // 2], by_blanket[-1])
                for share in (0.0, 0.1)
            ]
        for call, run in ("impute", imputation), ("sample", samples), ("by_node", terms_by_node):
            if call in tables:
                tables[call].append(run(network, model, rows))
    for call, table in tables.items():
        each = "a call" if call in ("query", "marginals") else f"{rows:,} rows"
        print_table(f"{call}, milliseconds for {each}", table)


if __name__ == "__main__":
    main()
