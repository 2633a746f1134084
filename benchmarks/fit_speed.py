"""Times `fit` on data in memory beside its peers, and checks that all agree.

The first network is also used for the small-input, scaling and memory figures.
"""

import argparse
import logging
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import polars as pl
import pyarrow as pa
import pyarrow.csv
from chart import draw_times
from networks import labelled, load_network
from timing import CORES, geometric_means, in_new_process, once, print_machine, print_table, race

import bncount as bn

FIRST_CALL = """
import networks, timing, bncount as bn
network = networks.load_network({spec!r})
frame = networks.labelled(network, network.draw({rows}))
before = timing.peak_megabytes(reset=True)
seconds, _ = timing.once(lambda: bn.fit(network.graph, frame))
print(seconds, timing.peak_megabytes() - before)
"""


def read_once(columns):
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(np.max, np.array_split(columns, CORES)))


def against_peers(network, graph, codes, frame, slow_peers):
    model, table = bn.fit(graph, frame), pa.table(codes)
    calls = {
        "DuckDB": peers.duckdb_counter(network.families, table),
        "Polars": peers.polars_counter(network.families, pl.from_arrow(table).lazy()),
    }
    for call in calls.values():
        peers.check_groups(call(), model.counts, network.families, "state{:02}".format)
    calls["PyBNesian"] = peers.pybnesian_fitter(graph, peers.pybnesian_rows(frame))
    peers.check_pybnesian(calls["PyBNesian"](), model)
    block = np.stack(list(codes.values()))
    ours = {"read once": lambda: read_once(block), "bncount": lambda: bn.fit(graph, frame)}
    seconds = race(ours | calls)
    if slow_peers:
        with tempfile.TemporaryDirectory() as folder:
            pyarrow.csv.write_csv(table, Path(folder, "rows.csv"))
            fit_pyagrum = peers.pyagrum_fitter(network, Path(folder, "rows.csv"))
        seconds["pyAgrum"], theirs = once(fit_pyagrum)
        peers.check_pyagrum(theirs, bn.estimate(model.counts, prior=1))
        seconds["pgmpy"], theirs = once(peers.pgmpy_fitter(graph, frame))
        peers.check_pgmpy(theirs, model)
        if peers.has_bnlearn():
            seconds["R bnlearn"] = peers.bnlearn_seconds(model, codes)
    row = {"network": network.name, "rows": len(frame), "nodes": len(codes)}
    row |= {name: time / frame.size * 1e9 for name, time in seconds.items()}
    row["x PyBNesian"] = seconds["PyBNesian"] / seconds["bncount"]
    row["x group-by"] = min(seconds["DuckDB"], seconds["Polars"]) / seconds["bncount"]
    return row | ({"x pgmpy": seconds["pgmpy"] / seconds["bncount"]} if slow_peers else {})


def other_inputs(network, graph, codes, frame):
    position = {node: i for i, node in enumerate(codes)}
    numbered = bn.Graph(
        [(position[a], position[b]) for a, b in graph.edges], nodes=range(len(codes))
    )
    narrow, array = pd.DataFrame(codes), np.column_stack(list(codes.values()))
    wide, weights = narrow.astype(np.int64), np.full(len(frame), 0.5)
    calls = {
        "categorical": lambda: bn.fit(graph, frame),
        "uint8 columns": lambda: bn.fit(graph, narrow),
        "int64 columns": lambda: bn.fit(graph, wide),
        "row-major uint8": lambda: bn.fit(numbered, array),
        "weighted": lambda: bn.fit(graph, frame, weights=weights),
    }
    per_row = [call().counts for call in calls.values()]
    per_row = [counts.score("loglik") / counts.n_rows for counts in per_row]
    np.testing.assert_allclose(per_row, per_row[0], rtol=1e-10)
    seconds = race(calls)
    base = seconds.pop("categorical")
    return {"network": network.name} | {name: time / base for name, time in seconds.items()}


def small_and_large(spec, network, rows):
    graph = network.graph
    large = labelled(network, network.draw(10 * rows))
    base, small = large.iloc[:rows], large.iloc[:1000]
    fit_pgmpy = peers.pgmpy_fitter(graph, small)
    peers.check_pgmpy(fit_pgmpy(), bn.fit(graph, small))
    frames = {"small": small, "base": base, "large": large}
    calls = {name: lambda frame=frame: bn.fit(graph, frame) for name, frame in frames.items()}
    seconds = race(calls | {"pgmpy": fit_pgmpy})
    first = [in_new_process(FIRST_CALL.format(spec=spec, rows=1000))[0] for _ in range(5)]
    _, memory = in_new_process(FIRST_CALL.format(spec=spec, rows=10 * rows))
    figures = {
        "1,000 rows, warm, ms": seconds["small"] * 1e3,
        "1,000 rows, warm, x pgmpy": seconds["pgmpy"] / seconds["small"],
        "1,000 rows, first call after import, s": float(np.median(first)),
        f"time for {10 * rows:,} rows / time for {rows:,}": seconds["large"] / seconds["base"],
        f"MB beyond the input and the import, {10 * rows:,} rows": memory,
    }
    return [{"measure": name, network.name: value} for name, value in figures.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks",
        nargs="*",
        default=["random:40", "random:400", "naive:1000"],
        help="BIF files, naive:FEATURES or random:NODES",
    )
    parser.add_argument("--cells", type=float, default=150e6, help="rows x nodes for each network")
    parser.add_argument("--quick", action="store_true", help="leave the slow peers out")
    parser.add_argument("--chart", type=Path, help="a picture file to draw the times in")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("pgmpy").disabled = True
    print_machine("jax", "duckdb", "pybnesian", "polars", "pgmpy", "pyagrum")

    specs = [
        str(Path(spec).resolve()) if Path(spec).exists() else spec for spec in options.networks
    ]
    networks = [load_network(spec) for spec in specs]
    speeds, inputs = [], []
    for network in networks:
        graph = network.graph
        codes = network.draw(int(options.cells / len(graph.nodes)))
        frame = labelled(network, codes)
        speeds.append(against_peers(network, graph, codes, frame, not options.quick))
        inputs.append(other_inputs(network, graph, codes, frame))
    ratios = [head for head in speeds[0] if head.startswith("x ")]
    print_table(
        "Nanoseconds per cell, and our speed-up", [*speeds, geometric_means(speeds, ratios)]
    )
    print_table(
        "Time relative to categoricals", [*inputs, geometric_means(inputs, list(inputs[0])[1:])]
    )
    if options.chart:
        tools = set(speeds[0]) - {"network", "rows", "nodes", "read once", *ratios}
        seconds = {tool: [row[tool] * options.cells / 1e9 for row in speeds] for tool in tools}
        title = f"Fitting {options.cells / 1e6:.0f} million cells on {CORES} cores"
        draw_times(seconds, title, options.chart)
    print_table("Small and large inputs", small_and_large(specs[0], networks[0], speeds[0]["rows"]))


if __name__ == "__main__":
    main()
