"""Times `log_prob`, `sample` and the public kernels beside their peers, and checks the results.

pomegranate joins in where it is installed. It and pgmpy are timed on fewer rows.
"""

import argparse
import copy
import importlib.util
import logging
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import peers
from networks import labelled, load_network
from timing import geometric_means, once, print_machine, print_table, race

import bncount as bn
from bncount import kernels
from bncount.interop import to_pgmpy

NUMPY_ROWS = 2**16  # in each call of the NumPy sampler, which keeps its arrays in cache
PGMPY_CELLS = 2_000_000
POMEGRANATE_CELLS = 50_000
KERNEL_CELLS = 20_000_000


def pomegranate_scorer(network, codes):
    import torch
    from pomegranate.bayesian_network import BayesianNetwork
    from pomegranate.distributions import Categorical, ConditionalCategorical

    tables = {
        node: (ConditionalCategorical if table.ndim > 1 else Categorical)(
            torch.tensor(table[None]), check_data=False
        )
        for node, table in network.tables.items()
    }
    edges = [(tables[parent], tables[node]) for node in tables for parent in network.parents[node]]
    theirs = BayesianNetwork(list(tables.values()), edges, check_data=False)
    rows = torch.tensor(np.column_stack([codes[node] for node in tables]), dtype=torch.int32)
    return lambda: theirs.log_probability(rows).numpy()


def scoring(network, model, cells):
    rows, nodes = cells // len(network.parents), len(network.parents)
    codes = network.draw(rows)
    frame = labelled(network, codes)
    truth = sum(np.log(model[v].values[tuple(codes[u] for u in model[v].names)]) for v in codes)
    scores = network.model(labelled=True).log_prob(frame)
    np.testing.assert_allclose(scores, truth, rtol=1e-12)
    fitted, their_rows = bn.fit(model.graph, frame), peers.pybnesian_rows(frame)
    theirs = peers.pybnesian_fitter(model.graph, their_rows)()
    calls = {
        "fit": lambda: bn.fit(model.graph, frame),
        "log_prob": lambda: fitted.log_prob(frame),
        "PyBNesian": lambda: theirs.logl(their_rows),
    }
    np.testing.assert_allclose(calls["PyBNesian"](), calls["log_prob"](), rtol=1e-10)
    row = {name: time / frame.size * 1e9 for name, time in race(calls, 3).items()}
    row["/ fit"] = row["log_prob"] / row["fit"]
    row["x PyBNesian"] = row.pop("PyBNesian") / row["log_prob"]
    if importlib.util.find_spec("pomegranate"):
        few = POMEGRANATE_CELLS // nodes
        seconds, found = once(pomegranate_scorer(network, {v: c[:few] for v, c in codes.items()}))
        np.testing.assert_allclose(found, scores[:few], rtol=1e-4)
        row["x pomegranate"] = seconds / (few * nodes) * 1e9 / row["log_prob"]
    return row


def sampling(network, model, cells):
    from pgmpy.sampling import BayesianModelSampling

    rows, nodes = cells // len(network.parents), len(network.parents)
    sampler, few = BayesianModelSampling(to_pgmpy(model)), PGMPY_CELLS // nodes
    seconds, theirs = once(lambda: sampler.forward_sample(size=few, seed=0, show_progress=False))
    ours = model.log_prob(model.sample(rows, seed=0))
    for other in theirs, network.draw(NUMPY_ROWS):
        scores = model.log_prob(other)
        assert abs(scores.mean() - ours.mean()) < 5 * ours.std() / np.sqrt(len(scores))
    calls = {
        # A copy has no tables ready from an earlier call.
        "sample": lambda: copy.copy(model).sample(rows, seed=0),
        "NumPy": lambda: network.draw(NUMPY_ROWS),
    }
    times = race(calls, 3)
    each = times["sample"] / rows
    return {
        "sample": each / nodes * 1e9,
        "x NumPy": times["NumPy"] / NUMPY_ROWS / each,
        "x pgmpy": seconds / few / each,
    }


def pure_kernels(model):
    rows, layout = KERNEL_CELLS // len(model.graph.nodes), kernels.layout(model)
    data, cells = model.sample(rows, seed=0), jnp.asarray(layout.cells(model))
    codes = jnp.asarray(data.codes)
    calls = {
        "count": lambda: kernels.count(layout, codes).block_until_ready(),
        "log_prob": lambda: kernels.log_prob(layout, cells, codes).block_until_ready(),
        "sample": lambda: kernels.sample(
            layout, cells, jax.random.key(0), rows
        ).block_until_ready(),
    }
    assert np.array_equal(calls["count"](), layout.cells(bn.count(model, data)))
    np.testing.assert_allclose(calls["log_prob"](), model.log_prob(data), rtol=1e-4)
    assert np.isfinite(kernels.log_prob(layout, cells, calls["sample"]())).all()
    return {name: time / codes.size * 1e9 for name, time in race(calls, 1).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="+", help="model files, naive:FEATURES or random:NODES")
    parser.add_argument("--cells", type=int, default=150_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    print_machine("jax", "numpy", "pgmpy", "pybnesian")
    methods, pure = [], []
    for network in map(load_network, options.networks):
        model = network.model()
        name, arguments = {"network": network.name}, (network, model, options.cells)
        methods.append(name | scoring(*arguments) | sampling(*arguments))
        pure.append(name | pure_kernels(model))
    ratios = [head for head in methods[0] if head[0] in "x/"]
    print_table("Nanoseconds per cell, and ratios", [*methods, geometric_means(methods, ratios)])
    print_table("bncount.kernels, in nanoseconds per cell", pure)


if __name__ == "__main__":
    main()
