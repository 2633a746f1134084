"""The subcommands that use what was learned. `arguments.py` declares them."""

import sys
from argparse import Namespace
from collections.abc import Generator
from contextlib import closing, redirect_stdout
from itertools import product
from pathlib import Path

from bncount import plot
from bncount.cli import demo, inputs, outputs
from bncount.core.errors import DataError
from bncount.core.flat_tables import flat
from bncount.core.graph import Graph
from bncount.core.labels import text_of
from bncount.core.memory import rows_per_copy
from bncount.data.progress import Progress
from bncount.data.reading import Reading
from bncount.formats import SUFFIXES, save
from bncount.formats.row_files import ROW_SUFFIXES, Field, Part
from bncount.models.counts import Counts
from bncount.models.log_prob import log_probs, total_log_prob
from bncount.models.model import Model, sample_parts
from bncount.models.posteriors import most_probable, posterior_batches
from bncount.plot.canvas import PICTURE_SUFFIXES


def run_show(options: Namespace) -> None:
    path = outputs.destination(options, PICTURE_SUFFIXES)
    source = inputs.graph_source(options.graph)
    source = inputs.counts_in(source, options.graph) if options.counts else source
    if options.nodes:
        if isinstance(source, Graph):
            raise DataError(f"{options.graph} is a graph, which has no tables", "fit it first")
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


def run_score(options: Namespace) -> None:
    if options.output and not options.per_row:
        raise ValueError("--output takes rows; add --per-row")
    if options.per_row and (options.weights is not None or options.missing != "sum"):
        raise ValueError("--per-row scores each row alone, so it takes no --weights or --missing")
    path = outputs.destination(options, ROW_SUFFIXES)
    model, data = inputs.model_in(options.model), inputs.data(options)
    if options.per_row:
        parts = ([logs] for logs in log_probs(flat(model), data, options.unknown, options.progress))
        outputs.write_rows(options, path, [Field("log_prob")], parts)
        return
    policies = "sum", "drop", "raise"
    reading = Reading(
        model.graph.nodes,
        model.states,
        **inputs.reading(options),
        missing=options.missing,
        policies=policies,
    )
    total, rows = total_log_prob(flat(model), data, reading)
    if not rows:
        raise DataError("the data has no rows" + " of any weight" * (options.weights is not None))
    figures = {"rows": rows, "log_likelihood": total, "mean_log_likelihood": total / rows}
    if options.json:
        outputs.print_json(figures)
    else:
        print(outputs.figures_text(figures))


def run_predict(options: Namespace) -> None:
    path, model = outputs.destination(options, ROW_SUFFIXES), inputs.model_in(options.model)
    target = inputs.node(model, options.target)
    fields = [Field(target, model.states[target])]
    if options.proba:
        fields += [Field(f"P({target}={text_of(label)})") for label in model.states[target]]
    hidden = inputs.cells(options.hidden) if options.hidden else []
    batches = posterior_batches(
        flat(model),
        inputs.data(options),
        target,
        options.unknown,
        options.impossible,
        options.progress,
        hidden=[inputs.node(model, text) for text in hidden],
    )
    parts = ([most_probable(each), *(each.T if options.proba else ())] for each in batches)
    outputs.write_rows(options, path, fields, parts)


def run_sample(options: Namespace) -> None:
    path, model = outputs.destination(options, ROW_SUFFIXES), inputs.model_in(options.model)
    fields = [Field(*each) for each in model.states.items()]

    def parts() -> Generator[Part, None, None]:
        done, most = 0, rows_per_copy(4 * len(fields))
        with closing(Progress(options.progress)) as progress:
            for rows in sample_parts(model, options.rows, options.seed, most):
                yield list(rows.codes.T)
                done += len(rows)
                progress.update(done, done / max(options.rows, 1))

    with closing(parts()) as drawn:  # so that the bar ends before any message
        outputs.write_rows(options, path, fields, drawn)


def run_query(options: Namespace) -> None:
    model = inputs.model_in(options.model)
    nodes = [inputs.node(model, text) for text in options.nodes]
    table = model.query(nodes, evidence=inputs.observations(model, options.given))
    if options.json:
        outputs.print_json(outputs.table_json(table))
    else:
        outputs.print_text(repr(table))


def run_convert(options: Namespace) -> None:
    if not (path := outputs.destination(options, SUFFIXES)):
        raise ValueError("OUTPUT must be a file, whose suffix chooses the format")
    save(inputs.model_in(options.model), path)
    if options.json:
        outputs.print_json({"output": str(path)})


def run_demo(options: Namespace) -> None:
    path = outputs.destination(options, SUFFIXES)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        model = demo.run_demo()
    if options.json:
        outputs.deliver(model, path, options)
    elif path:
        save(model, path)
