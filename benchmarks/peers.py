"""Other tools doing our job, each used as well as we know how, and checks that they agree."""

from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import polars as pl
from timing import CORES


def duckdb_counter(families, table=None, source="rows"):
    """Group-bys on a loaded table, or on `source`. Several at once keep all cores busy."""
    connection = duckdb.connect()
    connection.execute("set perfect_ht_threshold = 20")
    if table is not None:
        connection.from_arrow(table).create(source)
    keys = [", ".join(f'"{name}"' for name in family) for family in families]
    queries = [f"select {key}, count(*) from '{source}' group by all" for key in keys]

    def run(share):
        cursor = connection.cursor()
        return [
            list(cursor.execute(query).fetchnumpy().values()) for query in queries[share::CORES]
        ]

    def count():
        results = [None] * len(queries)
        with ThreadPoolExecutor(CORES) as pool:
            for share, found in enumerate(pool.map(run, range(CORES))):
                results[share::CORES] = found
        return results

    return count


def polars_counter(families, lazy):
    plans = [lazy.group_by(family).len() for family in families]
    return lambda: [frame.get_columns() for frame in pl.collect_all(plans)]


def check_groups(results, counts, families, label=lambda value: value):
    """Each result holds a family's key columns, then its counts."""
    for (*keys, found), family in zip(results, families, strict=True):
        table = counts[family[-1]]
        cells = tuple(
            [table.states[name].index(label(value)) for value in np.asarray(key).tolist()]
            for name, key in zip(family, keys, strict=True)
        )
        assert (
            np.array_equal(table.values[cells], found)
            and np.sum(np.asarray(found)) == counts.n_rows
        )


def pgmpy_fitter(graph, frame):
    from pgmpy.models import DiscreteBayesianNetwork

    network = DiscreteBayesianNetwork(graph.edges)
    network.add_nodes_from(graph.nodes)
    return lambda: network.fit(frame)


def check_pgmpy(network, model):
    for cpd in network.cpds:
        ours = model[cpd.variable]
        values = cpd.values.transpose([cpd.variables.index(name) for name in ours.names])
        # pgmpy keeps only the states that occur.
        seen = [[ours.states[name].index(s) for s in cpd.state_names[name]] for name in ours.names]
        rows = ~model.unseen(cpd.variable).values[np.ix_(*seen[:-1])]
        np.testing.assert_allclose(values[rows], ours.values[np.ix_(*seen)][rows], rtol=1e-9)


def pyagrum_fitter(network, csv_path):
    """Loads the rows now. It refuses unseen parent settings without a prior, so it gets K2's."""
    import pyagrum as gum

    template = gum.BayesNet()
    for node, size in network.sizes.items():
        template.add(gum.LabelizedVariable(node, node, size))
    template.addArcs(
        [(parent, node) for node, given in network.parents.items() for parent in given]
    )
    learner = gum.BNLearner(str(csv_path), template)
    learner.setNumberOfThreads(CORES)
    learner.useSmoothingPrior(1)
    return lambda: learner.learnParameters(template.dag(), False)


def check_pyagrum(network, smoothed):
    for node in smoothed.graph.nodes:
        ours, theirs = smoothed[node], network.cpt(node)
        values = theirs.toarray().transpose([theirs.names[::-1].index(name) for name in ours.names])
        np.testing.assert_allclose(values, ours.values, rtol=1e-9)
