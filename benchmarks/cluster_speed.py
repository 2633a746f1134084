"""Times `fit` on Dask and Spark beside their own group-bys and a local fit, on Parquet."""

import argparse
import os
import sys
import tempfile
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from networks import labelled, load_network
from peers import check_groups
from timing import CORES, once, print_machine, print_table, race

import bncount as bn
from bncount.passes.clusters.job import pack

FILE_ROWS = 10**6


def write_files(network, files, text, folder):
    """Files that are already there are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(files):
        if not (path := folder / f"{number:04}.parquet").exists():
            codes = network.draw(FILE_ROWS, seed=number)
            table = pa.table(labelled(network, codes) if text else codes)
            kind = pa.string() if text else pa.int8()
            pq.write_table(table.cast(pa.schema([(name, kind) for name in codes])), path)


@contextmanager
def dask_workers(count):
    """Each worker is one process, held to a core of its own."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for pid, core in zip(client.run(os.getpid).values(), os.sched_getaffinity(0), strict=False):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})
        yield client


@contextmanager
def spark_session():
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as session:
        yield session


def checked_fit(expected, data):
    assert bn.fit(expected.graph, data).counts == expected


def dask_overhead(folder, expected, families):
    import dask.dataframe as dd

    def fit_on(client):
        with client.as_current():
            checked_fit(expected, dd.read_parquet(folder))

    with dask_workers(CORES) as every, dask_workers(1) as one:
        first_call = once(lambda: fit_on(every))[0]
        fit_on(one)
        calls = {
            "Dask workers": lambda: fit_on(every),
            "one Dask worker": lambda: fit_on(one),
            "Dask threads": lambda: checked_fit(expected, dd.read_parquet(folder)),
            "local fit": lambda: checked_fit(expected, folder),
        }
        return race(calls, rounds=3) | {"Dask workers, first call": first_call}


def dask_group_by(folder, expected, families):
    import dask
    import dask.dataframe as dd

    with dask_workers(CORES) as client, client.as_current():
        frame = dd.read_parquet(folder)
        checked_fit(expected, frame)
        seconds = race({"Dask workers": lambda: checked_fit(expected, frame)}, rounds=3)
        sizes = [frame.groupby(list(family)).size(split_out=1) for family in families]
        seconds["a group-by for each family"], found = once(lambda: dask.compute(*sizes))
    check_groups([size.reset_index().to_numpy().T for size in found], expected, families)
    return seconds


def grouping_sets(frame, families):
    from pyspark.sql import functions

    # Past this size the JVM does not compile a method, and wide queries take three times as long.
    frame.sparkSession.conf.set("spark.sql.codegen.hugeMethodLimit", 8000)
    sets = dict.fromkeys(map(frozenset, families))
    grouped = frame.groupingSets(list(map(list, sets)), *frame.columns)
    rows = [row.asDict() for row in grouped.agg(functions.count("*").alias("n")).collect()]
    for key in sets:  # no cell is missing, so the nulls tell the sets apart
        sets[key] = [r for r in rows if key == {c for c in frame.columns if r[c] is not None}]
    return [[[r[c] for r in sets[frozenset(f)]] for c in (*f, "n")] for f in families]


def separate_group_bys(frame, families):
    from pyspark.sql import functions

    queries = [
        frame.groupBy(*family).count().select(functions.lit(i), functions.array(*family), "count")
        for i, family in enumerate(families)
    ]
    found = [[] for _ in families]
    for position, key, count in reduce(type(frame).union, queries).collect():
        found[position].append((*key, count))
    return [list(zip(*rows, strict=True)) for rows in found]


def against_spark(name, peer):
    def compare(folder, expected, families):
        with spark_session() as spark:
            frame = spark.read.parquet(str(folder))
            first_call = once(lambda: checked_fit(expected, frame))[0]
            seconds = race({"Spark": lambda: checked_fit(expected, frame)}, rounds=1)
            peer(spark.read.parquet(str(min(folder.iterdir()))).limit(10**5), families)  # warms up
            seconds[name], found = once(lambda: peer(frame, families))
        check_groups(found, expected, families)
        return seconds | {"Spark, first call": first_call}

    return compare


def bytes_sent(graph, folder):
    """A partition sends its tables and their labels, which is about what Counts hold."""
    return len(pack(bn.count(graph, min(folder.iterdir()))))


PARTS = {
    "dask-overhead": dask_overhead,
    "dask-group-by": dask_group_by,
    "spark-grouping-sets": against_spark("grouping sets", grouping_sets),
    "spark-group-by": against_spark("a group-by for each family", separate_group_bys),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "network", nargs="?", default="random:12", help="a BIF file, naive:FEATURES or random:NODES"
    )
    parser.add_argument("--millions", type=int, default=50, help="of rows")
    parser.add_argument("--text", action="store_true", help="text labels in place of integers")
    parser.add_argument("--folder", type=Path, help="keeps the files here for the next run")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    print_machine("jax", "pyarrow", "pandas", "dask", "pyspark")
    network = load_network(options.network)
    graph = network.graph
    title = f"{network.name}-{options.millions}M-{'text' if options.text else 'integers'}"

    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)) / title.replace(":", "")
        write_files(network, options.millions, options.text, folder)
        expected = bn.count(graph, folder)
        cells = sum(table.size for table in network.tables.values())
        print(f"{cells:,} cells of tables; a partition sends {bytes_sent(graph, folder):,} bytes")
        for part in options.parts:
            seconds = PARTS[part](folder, expected, network.families)
            ours = next(iter(seconds.values()))
            rows = [{"call": k, "seconds": s, "x first row": s / ours} for k, s in seconds.items()]
            print_table(f"{part}: {title}", rows)


if __name__ == "__main__":
    main()
