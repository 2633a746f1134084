"""Times `fit` from files, text and streams, each beside its yardstick, and checks the counts."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import peers
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from networks import labelled, load_network
from timing import in_new_process, print_machine, print_table, race

import bncount as bn

STREAM = """
import networks, timing, bncount as bn
network = networks.load_network({spec!r})
frame = networks.labelled(network, network.draw(10**6))
batches = (frame.copy() for _ in range({millions}))
seconds, counts = timing.once(lambda: bn.count(network.graph, batches))
assert counts == bn.count(counts.graph, frame) * {millions}
print(seconds, timing.peak_megabytes())
"""


def comparisons(network, rows, folder):
    """Yield a name, a function that gives the source, its counts, and calls to compare with."""
    codes, families = network.draw(rows), network.families
    graph, frame = network.graph, labelled(network, codes)
    numbers, dictionaries = pa.table(codes), pa.table(frame)
    text = pa.table({name: dictionaries[name].cast(pa.string()) for name in codes})
    enums = pl.from_arrow(text).cast({n: pl.Enum(list(frame[n].cat.categories)) for n in codes})
    expected = {True: bn.count(graph, frame), False: bn.count(graph, codes)}

    def group_bys(is_text, lazy, **duckdb_source):
        calls = {
            "DuckDB": peers.duckdb_counter(families, **duckdb_source),
            "Polars": peers.polars_counter(families, lazy),
        }
        for call in calls.values():
            peers.check_groups(call(), expected[is_text], families)
        return calls

    for kind, table in ("integer", numbers), ("text", text):
        is_text, path = kind == "text", folder / f"{kind}.parquet"
        pq.write_table(table, path)
        calls = {"read_table": lambda path=path: pq.read_table(path)}
        if is_text:
            calls["read_table as dictionaries"] = lambda path=path: pq.read_table(
                path, read_dictionary=list(codes)
            )
        calls |= group_bys(is_text, pl.scan_parquet(path), source=path)
        yield f"Parquet, {kind}", lambda path=path: path, expected[is_text], calls

        path = folder / f"{kind}.csv"
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        calls = {"read_csv": lambda path=path: pyarrow.csv.read_csv(path)}
        calls["Polars"] = lambda path=path: peers.polars_counter(
            families, pl.read_csv(path).lazy()
        )()
        peers.check_groups(calls["Polars"](), expected[is_text], families)
        yield f"CSV, {kind}", lambda path=path: path, expected[is_text], calls

    pandas_fit = {"categoricals": lambda: bn.fit(graph, frame)}
    yield "Polars enums", lambda: enums, expected[True], pandas_fit
    yield "Arrow dictionaries", lambda: dictionaries, expected[True], pandas_fit
    in_pandas, in_polars = text.to_pandas(), pl.from_arrow(text)
    calls = group_bys(True, in_polars.lazy(), table=text)
    yield "pandas text", lambda: in_pandas, expected[True], calls
    yield "Polars text", lambda: in_polars, expected[True], calls

    matrix = np.column_stack([*codes.values()])
    by_row = bn.Dataset(matrix, network.states)
    yield "a Dataset of row-major uint8", lambda: by_row, expected[True], pandas_fit

    wholes = {
        "categoricals": (frame, True),
        "Arrow dictionaries": (dictionaries, True),
        "Polars enums": (enums, True),
        "Arrow integers": (numbers, False),
    }
    for kind, (whole, is_text) in wholes.items():
        parts = [whole[start : start + 10_000] for start in range(0, rows, 10_000)]
        calls = {"one frame": lambda whole=whole: bn.fit(graph, whole)}
        yield (
            f"10,000-row batches of {kind}",
            lambda parts=parts: iter(parts),
            expected[is_text],
            calls,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "network", nargs="?", default="random:40", help="a BIF file, naive:FEATURES or random:NODES"
    )
    parser.add_argument("--cells", type=float, default=150e6, help="rows x nodes")
    parser.add_argument("--millions", type=int, default=1000, help="of rows in the long stream")
    options = parser.parse_args()
    print_machine("jax", "pyarrow", "duckdb", "polars")
    spec = (
        str(Path(options.network).resolve()) if Path(options.network).exists() else options.network
    )
    network = load_network(spec)
    graph = network.graph
    rows = int(options.cells / len(graph.nodes))

    table = []
    with tempfile.TemporaryDirectory() as folder:
        for name, source, expected, calls in comparisons(network, rows, Path(folder)):
            assert bn.count(graph, source()) == expected, name
            seconds = race(
                {"ours": lambda source=source: bn.fit(graph, source())} | calls, rounds=3
            )
            per_cell = {key: time / rows / len(graph.nodes) * 1e9 for key, time in seconds.items()}
            ours = per_cell.pop("ours")
            table += [
                {
                    "source": name,
                    "bncount": ours,
                    "yardstick": key,
                    "its time": time,
                    "ours / its": ours / time,
                }
                for key, time in per_cell.items()
            ]
    print_table(f"Nanoseconds per cell: {rows:,} rows of {network.name}", table)

    streams = []
    for millions in options.millions // 10, options.millions:
        seconds, peak = in_new_process(STREAM.format(spec=spec, millions=millions))
        streams.append({"rows": millions * 10**6, "seconds": seconds, "peak MB": peak})
    print_table("A generator of million-row frames; the memory is the whole process's", streams)


if __name__ == "__main__":
    main()
