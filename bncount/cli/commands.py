"""What each subcommand does: a thin call into the library. `arguments.py` declares them."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Generator
from contextlib import closing, redirect_stdout
from itertools import product
from pathlib import Path

from bncount import plot
from bncount.cli import em, inputs, outputs
from bncount.core.errors import DataError, naming
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import text_of
from bncount.counting import MAX_CELLS, count
from bncount.counts import Counts
from bncount.data.chunk_sizes import rows_per_copy
from bncount.data.progress import Progress
from bncount.demo import run_demo
from bncount.formats import SUFFIXES, save
from bncount.formats.atomic import replacing
from bncount.formats.edge_lists import edge_list, read_edges
from bncount.formats.rows import ROW_SUFFIXES, Field, Part
from bncount.learn import chow_liu, hill_climb, tan
from bncount.model import Model, estimate
from bncount.predicting import most_probable, posterior_batches
from bncount.priors import BDeu
from bncount.scoring import scored_batches, weighted_total

_CLIMBING_OPTIONS = "start", "required", "forbidden", "max_parents", "tabu"
_COUNTS_SUFFIXES = (".npz",)
_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


def _fit(options: Namespace) -> None:
    path = outputs.destination(options, SUFFIXES)
    source = inputs.graph_source(options.graph)
    prior = options.prior if options.bdeu is None else BDeu(options.bdeu)
    if prior is None:  # a model that is estimated again from its own counts keeps its prior
        prior = (source.prior if isinstance(source, Model) and not options.data else None) or 0.0
    if options.em:
        em.fit(source, prior, path, options)
        return
    em.refuse_options(options)
    counts = _counted(source, options) if options.data else _saved_counts(source, options)
    outputs.deliver(estimate(counts, prior=prior), path, options)


def _saved_counts(source: Graph | Counts | Model, options: Namespace) -> Counts:
    if isinstance(source, Graph) or (isinstance(source, Model) and source.counts is None):
        raise DataError("give DATA after the graph, or a .npz file of counts in its place")
    for name in "states", "ignore_states", "weights", "missing", "unknown", "max_cells":
        if getattr(options, name) not in (None, False, [], "raise"):
            raise ValueError(f"--{name.replace('_', '-')} applies to DATA, not to saved counts")
    return inputs.counts_in(source, options.graph)


def _update(options: Namespace) -> None:
    path, model = outputs.destination(options, SUFFIXES), inputs.model_in(options.model)
    inputs.counts_in(model, options.model)
    given = {name: getattr(options, name) for name in ("weights", "missing", "unknown", "progress")}
    most = MAX_CELLS if options.max_cells is None else options.max_cells
    outputs.deliver(model.update(inputs.data(options), max_cells=most, **given), path, options)


def _count(options: Namespace) -> None:
    path = outputs.destination(options, _COUNTS_SUFFIXES)
    outputs.deliver(_counted(inputs.graph_source(options.graph), options), path, options)


def _counted(source: Graph | Counts | Model, options: Namespace) -> Counts:
    return count(**inputs.counting(source, options), missing=options.missing)


def _learn(options: Namespace) -> None:
    path, method, target = outputs.destination(options, [".csv"]), options.method, options.target
    given = {name: getattr(options, name) for name in _CLIMBING_OPTIONS}
    given["score"] = options.score if options.bdeu is None else BDeu(options.bdeu)
    given = {name: value for name, value in given.items() if value is not None}
    allowed = {"hill-climb": given, "tan": ["score"], "chow-liu": []}[method]
    if spare := [name for name in given if name not in allowed]:
        raise ValueError(f"--{spare[0].replace('_', '-')} does not apply to --method {method}")
    if method == "hill-climb" and target is not None:
        raise ValueError("--target needs --method tan or --method chow-liu")
    if method == "tan" and target is None:
        raise ValueError("--method tan needs --target, the class")
    for name in given.keys() & {"start", "required"}:
        graph = as_graph(inputs.graph_source(given[name]))
        given[name] = graph if name == "start" else graph.edges
    if "forbidden" in given:
        given["forbidden"], _ = read_edges(Path(os.path.expanduser(given["forbidden"])))
    given |= {
        name: getattr(options, name) for name in ("weights", "missing", "unknown", "progress")
    }
    named = Graph(nodes=[pair.partition("=")[0] for pair in options.states])
    given["states"] = inputs.states(named, options.states) if options.states else None
    given["columns"] = None if options.columns is None else inputs.cells(options.columns)

    data = inputs.data(options)
    if method == "hill-climb":
        graph = hill_climb(data, **given)
    else:
        graph = (
            tan(data, target, **given) if method == "tan" else chow_liu(data, root=target, **given)
        )
    if path:
        with replacing(path) as file:
            file.write(edge_list(graph).encode())
    if path or options.json:
        outputs.print_network(options, graph, {})
    else:
        sys.stdout.buffer.write(edge_list(graph).encode())


def _merge(options: Namespace) -> None:
    path = outputs.destination(options, _COUNTS_SUFFIXES)
    parts = (inputs.counts_in(inputs.loaded(file), file) for file in options.files)
    total = next(parts)
    for file, counts in zip(options.files[1:], parts, strict=True):
        with naming(file):
            total += counts
    outputs.deliver(total, path, options)


def _show(options: Namespace) -> None:
    path = outputs.destination(options, _PICTURE_SUFFIXES)
    source = inputs.graph_source(options.graph)
    source = inputs.counts_in(source, options.graph) if options.counts else source
    if options.nodes:
        if isinstance(source, Graph):
            raise DataError(f"{options.graph} is a graph, which has no tables; fit it first")
        _show_tables(source, path, options)
        return
    if options.given:
        raise ValueError("--given picks a part of a table; name its NODE")
    if path:
        plot.network(source, path)
    tables = {}
    if options.json and not isinstance(source, Graph):
        tables = {node: source[node] for node in source.graph.nodes}
    outputs.print_network(options, source, tables)


def _show_tables(source: Counts | Model, path: Path | None, options: Namespace) -> None:
    nodes = [inputs.node(source, text) for text in options.nodes]
    given = inputs.observations(source, options.given)
    for name, node in product(given, nodes):
        if name not in source.graph.parents(node):
            raise DataError(f"--given fixes parents, and {name!r} is not a parent of {node!r}")
    tables = {node: source[node].sel(given) for node in nodes}
    if path:
        if len(nodes) > 1:
            raise ValueError("--plot draws one table; name one NODE, or none for the network")
        plot.table(source, nodes[0], path, given=given)
    if options.json:
        outputs.print_network(options, source, tables)
    else:
        outputs.print_text("\n\n".join(outputs.tables_text(source, tables, given)))


def _score(options: Namespace) -> None:
    if options.output and not options.per_row:
        raise ValueError("--output takes rows; add --per-row")
    if options.per_row and (options.weights is not None or options.missing != "sum"):
        raise ValueError("--per-row scores each row alone, so it takes no --weights or --missing")
    path = outputs.destination(options, ROW_SUFFIXES)
    model, data = inputs.model_in(options.model), inputs.data(options)
    reading = {name: getattr(options, name) for name in ("weights", "unknown", "progress")}
    if options.per_row:
        parts = ([logs] for _, logs in scored_batches(model, data, **reading))
        outputs.write_rows(options, path, [Field("log_prob")], parts)
        return
    rows: float
    if options.missing == "sum":
        total, rows = 0.0, 0
        for batch, logs in scored_batches(model, data, **reading):
            total += weighted_total(logs, batch.weights)
            rows += batch.rows if batch.weights is None else batch.weights.sum(dtype=float).item()
    else:
        most = len(model._cells)
        counts = count(model, data, missing=options.missing, max_cells=most, **reading)
        total, rows = model.log_likelihood(counts), counts.n_rows
    if not rows:
        raise DataError("the data has no rows" + " of any weight" * (options.weights is not None))
    figures = {"rows": rows, "log_likelihood": total, "mean_log_likelihood": total / rows}
    if options.json:
        outputs.print_json(figures)
    else:
        print(outputs.figures_text(figures))


def _predict(options: Namespace) -> None:
    path, model = outputs.destination(options, ROW_SUFFIXES), inputs.model_in(options.model)
    target = inputs.node(model, options.target)
    fields = [Field(target, model.states[target])]
    if options.proba:
        fields += [Field(f"P({target}={text_of(label)})") for label in model.states[target]]
    batches = posterior_batches(
        model, inputs.data(options), target, options.unknown, options.impossible, options.progress
    )
    parts = ([most_probable(each), *(each.T if options.proba else ())] for each in batches)
    outputs.write_rows(options, path, fields, parts)


def _sample(options: Namespace) -> None:
    path, model = outputs.destination(options, ROW_SUFFIXES), inputs.model_in(options.model)
    fields = [Field(*each) for each in model.states.items()]

    def parts() -> Generator[Part, None, None]:
        done, most = 0, rows_per_copy(4 * len(fields))
        with closing(Progress(options.progress)) as progress:
            for rows in model._sample_parts(options.rows, options.seed, most):
                yield list(rows.codes.T)
                done += len(rows)
                progress.update(done, done / max(options.rows, 1))

    with closing(parts()) as drawn:  # so that the bar ends before any message
        outputs.write_rows(options, path, fields, drawn)


def _query(options: Namespace) -> None:
    model = inputs.model_in(options.model)
    nodes = [inputs.node(model, text) for text in options.nodes]
    table = model.query(nodes, evidence=inputs.observations(model, options.given))
    if options.json:
        outputs.print_json(outputs.table_json(table))
    else:
        outputs.print_text(repr(table))


def _convert(options: Namespace) -> None:
    if not (path := outputs.destination(options, SUFFIXES)):
        raise ValueError("OUTPUT must be a file, whose suffix chooses the format")
    save(inputs.model_in(options.model), path)
    if options.json:
        outputs.print_json({"output": str(path)})


def _demo(options: Namespace) -> None:
    path = outputs.destination(options, SUFFIXES)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        model = run_demo()
    if options.json:
        outputs.deliver(model, path, options)
    elif path:
        save(model, path)


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    run.__name__[1:]: run
    for run in (
        _fit,
        _update,
        _count,
        _learn,
        _merge,
        _show,
        _score,
        _predict,
        _sample,
        _query,
        _convert,
        _demo,
    )
}
