"""The sweep's inputs: a network with rows drawn from it, in each form that users pass."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from networks import Network, load_network, random_network

import bncount as bn

BATCH_ROWS = 10_000
DIGITS = 6  # each label ends in its code


@dataclass
class Job:
    network: Network
    rows: int
    is_new_model: bool = True  # or an earlier job has timed the calls that read no rows

    @property
    def graph(self):
        return self.network.graph

    @property
    def cells(self):
        return self.rows * len(self.graph.nodes)

    @cached_property
    def codes(self):
        sizes = self.network.sizes
        drawn = self.network.model().sample(self.rows, seed=0).codes
        return {
            node: column.astype(np.min_scalar_type(size - 1))
            for (node, size), column in zip(sizes.items(), drawn.T, strict=True)
        }

    @cached_property
    def positions(self):
        return {node: position for position, node in enumerate(self.network.parents)}

    @cached_property
    def most_states(self):
        return max(self.network.sizes.values())

    @cached_property
    def target(self):
        few = [node for node, size in self.network.sizes.items() if size < 1000]
        return few[len(few) // 2]

    @cached_property
    def in_polars(self):
        return pl.DataFrame(self.codes).lazy

    @cached_property
    def folder(self):
        self._folder = tempfile.TemporaryDirectory()
        return Path(self._folder.name)

    @cached_property
    def usual(self):
        return FORMS["pandas categoricals"](self)

    def file(self, name, write):
        if not (path := self.folder / name).exists():
            write(path)
        return path


@dataclass
class Form:
    """A job's rows in one container. `spell` gives the label of a code."""

    job: Job
    spell: object
    data: object  # returns the source
    lazy: object  # returns the same rows for Polars, converting only what it cannot hold
    numbered: bool = False  # the columns are named 0, 1, ...

    def name(self, node):
        return self.job.positions[node] if self.numbered else node

    @cached_property
    def graph(self):
        parents = self.job.network.parents
        return bn.Graph.from_parents({self.name(n): [*map(self.name, parents[n])] for n in parents})

    @cached_property
    def model(self):
        network = self.job.network
        states = {self.name(n): [*map(self.spell, range(r))] for n, r in network.sizes.items()}
        return bn.Model(self.graph, states, {self.name(n): t for n, t in network.tables.items()})

    @cached_property
    def fitted(self):
        return bn.fit(self.model, self.data(), prior=1)

    @cached_property
    def evidence(self):
        """The first row's labels, for every fifth node from the last."""
        observed = self.job.graph.nodes[::-5]
        return {self.name(node): self.spell(int(self.job.codes[node][0])) for node in observed}


short = "s{:06}".format
long = "a label of some length, number {:06}".format


def dictionaries(job, spell=short):
    labels = pa.array(map(spell, range(job.most_states)))
    return pa.table(
        {
            node: pa.DictionaryArray.from_arrays(
                job.codes[node].astype(np.min_scalar_type(-size)), labels[:size]
            )
            for node, size in job.network.sizes.items()
        }
    )


def text(job, spell=short):
    table = dictionaries(job, spell)
    return pa.table([column.cast(pa.string()) for column in table], table.column_names)


def enums(job):
    table = dictionaries(job)
    kinds = {name: pl.Enum(table[name].chunk(0).dictionary.to_pylist()) for name in job.codes}
    return pl.from_arrow(table).cast(kinds)


def held(job, spell, data, table=None, numbered=False):
    """Polars gets `table` already loaded, or else the codes."""
    lazy = job.in_polars if table is None else pl.DataFrame(table).lazy
    return Form(job, spell, lambda: data, lazy, numbered)


def as_text(job, convert, spell=short):
    table = text(job, spell)
    return held(job, spell, convert(table), table)


def python_text(job, dtype):
    if job.rows > 5_000_000 or len(job.graph.nodes) > 2000:  # the peer would take long
        return None
    labels = np.array([*map(short, range(job.most_states))], dtype)
    columns = {node: labels[codes] for node, codes in job.codes.items()}
    return Form(job, short, lambda: columns, lambda: pl.DataFrame(columns).lazy())


def numbers(job, dtype):
    return held(job, int, pd.DataFrame({n: c.astype(dtype) for n, c in job.codes.items()}))


def array(job, dtype=None):
    return held(job, int, np.column_stack([*job.codes.values()]).astype(dtype), numbered=True)


def parquet(job, spell, table):
    path = job.file(f"{spell(0)}.parquet", lambda path: pq.write_table(table(job), path))
    return Form(job, spell, lambda: path, lambda: pl.scan_parquet(path))


def csv(job):
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    path = job.file("rows.csv", lambda path: pyarrow.csv.write_csv(text(job), path, options))
    return Form(job, short, lambda: path, lambda: pl.read_csv(path).lazy())


def stream(form):
    whole, starts = form.data(), range(0, form.job.rows, BATCH_ROWS)
    parts = [whole[start : start + BATCH_ROWS] for start in starts]
    return Form(form.job, form.spell, lambda: iter(parts), form.lazy)


FORMS = {
    "pandas categoricals": lambda job: held(job, short, dictionaries(job).to_pandas()),
    "pandas int64": lambda job: numbers(job, np.int64),
    "pandas float64": lambda job: numbers(job, np.float64),
    "pandas text": lambda job: as_text(job, pa.Table.to_pandas),
    "Polars enums": lambda job: held(job, short, enums(job)),
    "Polars integers": lambda job: held(job, int, pl.DataFrame(job.codes)),
    "Polars text": lambda job: as_text(job, pl.from_arrow),
    "Polars long text": lambda job: as_text(job, pl.from_arrow, long),
    "Arrow dictionaries": lambda job: held(job, short, dictionaries(job)),
    "Arrow long text": lambda job: as_text(job, lambda table: table, long),
    "NumPy columns": lambda job: held(job, int, job.codes),
    "NumPy 2-D int64": lambda job: array(job, np.int64),
    "NumPy 2-D narrow": lambda job: array(job, np.min_scalar_type(job.most_states - 1)),
    "NumPy objects": lambda job: python_text(job, object),
    "NumPy strings": lambda job: python_text(job, str),
    "Dataset": lambda job: held(job, short, bn.encode(dictionaries(job).to_pandas())),
    "Parquet integers": lambda job: parquet(job, int, lambda job: pa.table(job.codes)),
    "Parquet text": lambda job: parquet(job, short, text),
    "CSV text": csv,
    "pandas stream": lambda job: stream(job.usual),
    "Polars stream": lambda job: stream(FORMS["Polars enums"](job)),
    "Arrow stream": lambda job: stream(FORMS["Arrow dictionaries"](job)),
}


def many_states(states):
    """An identifier between two small variables."""
    rng = np.random.default_rng(0)
    parents = {"a": (), "id": ("a",), "b": ("id",)}
    shapes = {"a": (3,), "id": (3, states), "b": (states, 4)}
    tables = {node: rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for node, shape in shapes.items()}
    return Network(f"states:{states}", parents, tables)


SHAPES = {
    "100 rows": lambda: Job(random_network(30, 6), 100),
    "30 x 300k": lambda: Job(random_network(30, 6), 300_000, False),
    "binary": lambda: Job(random_network(100, 2), 100_000),
    "3 x 20M": lambda: Job(many_states(5), 20_000_000, False),
    "5,000 x 1k": lambda: Job(random_network(5000), 1000),
    "100k states": lambda: Job(many_states(100_000), 1_000_000),
}

# For each axis, the job at some scale. The sweep compares the scales 1 and 10.
GROWTH = {
    "rows": lambda scale: Job(random_network(20), 100_000 * scale, False),
    "columns": lambda scale: Job(random_network(100 * scale), 1000),
    "states": lambda scale: Job(many_states(3000 * scale), 15_000 * scale),
}


READING = {
    "100 rows": SHAPES["100 rows"],
    "20 x 100k": lambda: Job(random_network(20), 100_000),
}


def commands(job):
    """The arguments of each command, on files in the job's folder."""
    csv, parquet = (FORMS[name](job).data() for name in ("CSV text", "Parquet text"))
    model = job.file("fitted.npz", lambda path: bn.save(job.usual.fitted, path))
    out, first, last = job.folder / "out", job.graph.nodes[0], job.graph.nodes[-1]
    return {
        "--help": ["--help"],
        "fit, CSV": ["fit", model, csv, "-o", f"{out}.bif"],
        "fit --em": ["fit", model, parquet, "--em", "-o", f"{out}.npz"],
        "update": ["update", model, parquet, "-o", f"{out}.npz"],
        "count, Parquet": ["count", model, parquet, "-o", f"{out}.npz"],
        "learn": ["learn", parquet, "--method", "chow-liu"],
        "independence": ["independence", parquet, "--test", f"{first},{last}"],
        "cross-validate": ["cross-validate", parquet, "--graph", model],
        "merge": ["merge", model, model, "-o", f"{out}.npz"],
        "drift": ["drift", model, model],
        "show": ["show", model],
        "graph": ["graph", model, "--pattern"],
        "score": ["score", model, parquet, "--per-row", "-o", f"{out}.csv"],
        "predict": ["predict", model, parquet, "-t", first, "--proba", "-o", f"{out}.csv"],
        "impute": ["impute", model, parquet, "-o", f"{out}.csv"],
        "sample": ["sample", model, "-n", job.rows, "-o", f"{out}.csv"],
        "query": ["query", model, last],
        "convert": ["convert", model, f"{out}.xdsl"],
        "demo": ["demo"],
    }


def file_job(path):
    network = load_network(path)
    return Job(network, 10_000_000 // len(network.parents))
