"""The subcommands that read no rows, and so start without JAX."""

from argparse import Namespace
from itertools import product
from operator import add, sub
from typing import Any

import bncount.plot as plot  # `from bncount import` would load the whole library
from bncount.cli import inputs, labels, outputs, printing
from bncount.cli.arguments.options import given, refuse
from bncount.cli.messages import UsageError, printable, tell
from bncount.cli.tables import cell_rows, is_listed
from bncount.core.display import shown
from bncount.core.errors import DataError, naming, preview
from bncount.core.graph import Graph, Pattern, as_graph
from bncount.core.labels import Name
from bncount.core.table import Table
from bncount.data.sources.locations import Location
from bncount.formats import SUFFIXES, save
from bncount.formats.dot import DOT_SUFFIXES
from bncount.formats.edge_lists import read_pattern
from bncount.formats.row_files import ROW_SUFFIXES, json_label
from bncount.models.counts import Counts
from bncount.models.markov import MarkovNetwork
from bncount.models.model import Model


def run_show(options: Namespace) -> None:
    if len(options.nodes) != 1:
        refuse(options, ["output"], "writes one table; name one NODE")
    if len(options.nodes) > 1:
        refuse(options, ["plot"], "draws one table; name one NODE, or none for the network")
    if not options.nodes:
        refuse(options, ["given", "interval"], "applies to a table; name its NODE")
    path, picture = outputs.destination(options, ROW_SUFFIXES), outputs.picture(options)
    source = inputs.graph_source(options.graph, read_pattern)
    source = inputs.counts_of(source, options.graph) if options.counts else source
    has_tables = isinstance(source, Counts | Model)
    if options.nodes:
        if not has_tables:
            raise DataError(f"{options.graph} is a graph, which has no tables", "fit it first")
        _show_tables(source, path, options)
        return
    if picture:
        plot.network(source, options.plot)
    tables = {node: source[node] for node in source.states} if options.json and has_tables else {}
    printing.print_network(options, source, tables)


def _show_tables(source: Counts | Model, path: Location | None, options: Namespace) -> None:
    nodes = [labels.node(source.graph.nodes, text) for text in options.nodes]
    part = labels.observations(source, options.given)
    for name, node in product(part, nodes):
        if name not in source.graph.parents(node):
            raise DataError(f"--given fixes parents, and {name!r} is not a parent of {node!r}")
    tables = {node: source[node].sel(part) for node in nodes}
    bounds = {node: _bounds(source, node, part, options) for node in nodes}
    if options.plot:
        if is_listed(tables[nodes[0]], source):
            raise DataError("the table is too large to draw", "pick a part with --given")
        plot.table(source, nodes[0], options.plot, given=part)
    if options.output is not None:
        [table] = tables.values()
        outputs.write_rows(options, path, *cell_rows(table, source, bounds[nodes[0]]))
        if is_listed(table, source):
            tell(
                options, "the table is huge, so only what occurs is listed; --given picks any part"
            )
    elif options.json:
        printing.print_network(options, source, tables, bounds=bounds)
    else:
        printing.print_text("\n\n".join(printing.tables_text(source, tables, part, bounds)))


def _bounds(source: Any, node: Name, part: Any, options: Namespace) -> dict[str, Table]:
    if options.interval is None:
        return {}
    if isinstance(source, Counts):
        raise DataError("--interval applies to a model's probabilities, not to counts")
    inputs.counts_of(source, options.graph)
    low, high = source.interval(node, options.interval)
    return {"low": low.sel(part), "high": high.sel(part)}


def run_graph(options: Namespace) -> None:
    path, picture = outputs.destination(options, outputs.EDGE_SUFFIXES), outputs.picture(options)
    if asked := given(options, ["children", "blanket", "separated", "distance"]):
        [(question, text)] = asked.items()
        refuse(options, ["output", "plot"], f"does not apply to --{question}, which only prints")
        answer = _answer(question, options.graph, text)
        if options.json:
            printing.print_json({question: answer})
        else:
            for line in answer if isinstance(answer, list) else [answer]:
                printing.print_text(printable(str(line)))
        return
    graph = _pattern_in(options.graph) if options.pattern else _edges_in(options.graph)
    if picture:
        plot.network(graph, options.plot)
    outputs.write_edges(options, path, graph)


def _answer(question: str, source: str, text: str) -> Any:
    if question == "distance":
        first, second = _pattern_in(source), _pattern_in(text)
        if apart := set(first.nodes) ^ set(second.nodes):
            raise DataError(
                f"only one of the two graphs has the nodes {preview(sorted(apart, key=repr))}",
                "list a node without edges on a line of its own",
            )
        return first.distance(second)
    graph = as_graph(inputs.graph_source(source))
    if question == "separated":
        return graph.separated(*labels.pair_and_given(graph.nodes, text, "--separated"))
    return list(map(json_label, getattr(graph, question)(labels.node(graph.nodes, text))))


def _edges_in(text: str) -> Graph | Pattern:
    source = inputs.graph_source(text, read_pattern)
    return source if isinstance(source, Pattern) else as_graph(source)


def _pattern_in(text: str) -> Pattern:
    return graph if isinstance(graph := _edges_in(text), Pattern) else graph.pattern()


def run_query(options: Namespace) -> None:
    if options.nodes:
        why = "is about the whole network, so it takes no NODE"
        refuse(options, ["probability", "most_probable"], why)
    picture = outputs.picture(options)
    model = labels.intervened(inputs.network_in(options.model), options)
    nodes = [labels.node(labels.nodes_of(model), text) for text in options.nodes]
    evidence = labels.evidence(model, options.given)
    result: dict[str, Any]
    if options.probability:
        logarithm = model.probability(evidence, log=True)
        result = {"probability": model.probability(evidence), "log_probability": logarithm}
        text = printing.figures_text(result)
    elif options.most_probable:
        best = model.most_probable(evidence)
        result = {"names": [*map(json_label, best)], "labels": [*map(json_label, best.values())]}
        text = "\n".join(f"{shown(node)}={shown(label)}" for node, label in best.items())
    elif nodes:
        table = model.query(nodes, evidence)
        result, text = printing.table_json(table), repr(table)
    else:
        tables = model.marginals(evidence).values()
        result = {"tables": list(map(printing.table_json, tables))}
        text = "\n\n".join(map(repr, tables))
    if picture:
        plot.posteriors(model, evidence, options.plot, nodes=nodes or None)
    if options.json:
        printing.print_json(result)
    else:
        printing.print_text(text)


def run_merge(options: Namespace) -> None:
    options.files = list(inputs.count_files(options.files))
    options.minus = list(inputs.count_files(options.minus))
    path = outputs.destination(options, [".npz"])
    total = inputs.saved_counts(options.files[0])
    for files, combine in (options.files[1:], add), (options.minus, sub):
        for file in files:
            counts = inputs.saved_counts(file)
            with naming(str(file)):
                total = combine(total, counts)
    outputs.deliver(total, path, options)


def run_convert(options: Namespace) -> None:
    if not (path := outputs.destination(options, (*SUFFIXES, *DOT_SUFFIXES))):
        raise UsageError("OUTPUT must be a file, whose suffix chooses the format")
    changes = options.do or options.rename or options.relabel
    if path.suffix.lower() in DOT_SUFFIXES and not changes:
        source: Any = _edges_in(options.model)
    else:
        source = _renamed(labels.intervened(inputs.network_in(options.model), options), options)
        holds_markov = path.name.lower().removesuffix(".gz").endswith((".npz", ".uai"))
        if isinstance(source, MarkovNetwork) and not holds_markov:
            raise DataError(f"{options.model} holds a Markov network", "write .npz or .uai")
    save(source, path)
    if options.json:
        printing.print_json({"output": str(path)})


def _renamed(model: Any, options: Namespace) -> Any:
    nodes = labels.nodes_of(model)
    names, states = labels.by_node(nodes, options.rename), labels.states(nodes, options.relabel)
    if "" in names.values():
        raise UsageError("--rename needs a name after NODE=")
    for node, new in states.items():
        if len(new) != len(old := model.states[node]):
            raise DataError(f"--relabel needs a label for each state of {node!r}: {preview(old)}")
    return model.rename(names, states) if names or states else model
