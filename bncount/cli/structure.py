"""The subcommands that find a graph in rows, or test one."""

import csv
import io
import math
from argparse import Namespace
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

import bncount.plot as plot  # `from bncount import` would load the whole library
from bncount.cli import counting, inputs, labels, outputs, printing
from bncount.cli.arguments.options import given, refuse
from bncount.cli.messages import UsageError
from bncount.core.graph import as_graph
from bncount.formats.row_files import MINUS_INFINITY, ROW_SUFFIXES
from bncount.learn import arc_strength, chow_liu, hill_climb, independence, pc, tan
from bncount.learn.structure.strength import every_arc
from bncount.learn.validation import cross_validate
from bncount.models.priors import BDeu

# Each search, and the options that it takes beside `columns` and `tiers`.
_SEARCHES: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "hill-climb": (hill_climb, ["required", "forbidden", "score", "start", "max_parents", "tabu"]),
    "pc": (pc, ["required", "forbidden", "alpha", "max_given", "statistic"]),
    "chow-liu": (chow_liu, []),
    "tan": (tan, ["score"]),
}
_SEARCH_OPTIONS = dict.fromkeys(chain(*(names for _, names in _SEARCHES.values())))


def run_learn(options: Namespace) -> None:
    path, picture = outputs.destination(options, outputs.EDGE_SUFFIXES), outputs.picture(options)
    if "score" not in _SEARCHES[options.method][1]:
        refuse(options, ["bdeu"], f"does not apply to --method {options.method}")
    if options.method not in ("tan", "chow-liu"):
        refuse(options, ["target"], "needs --method tan or --method chow-liu")
    if options.resamples is None:
        refuse(options, ["threshold", "seed"], "needs --resamples")
    search, arguments = _search(options)
    if options.bdeu is not None:
        arguments["score"] = BDeu(options.bdeu)
    if options.target is not None:
        arguments["target" if search is tan else "root"] = options.target
    if options.resamples is None:
        found = search(**arguments)
        outputs.write_edges(options, path, found)
        if picture:
            plot.network(found, options.plot)
        return
    arcs = arc_strength(
        search=search, resamples=options.resamples, seed=options.seed or 0, **arguments
    )
    threshold = options.threshold or 0.5
    columns = {"strength": arcs.strength, "direction": arcs.direction}
    keys = "from", "to", "strength", "direction"
    every = [dict(zip(keys, line, strict=True)) for line in every_arc(arcs)]
    figures = {"resamples": arcs.resamples, "arcs": every} if options.json else None
    outputs.write_edges(options, path, arcs.to_graph(threshold), columns, figures)
    if picture:
        plot.network(arcs, options.plot, threshold=threshold)


def run_cross_validate(options: Namespace) -> None:
    if any(how.method == "mdl" for how in options.bins):
        raise UsageError(
            "--bins mdl would choose its cuts by the held-out rows too, and flatter the scores;"
            " use N, width:N or edges:A,B"
        )
    if options.graph is None:
        refuse(options, ["ignore_states"], "needs --graph")
        search, arguments = _search(options)
        arguments |= {"graph": search, **given(options, ["target", "max_cells"])}
    else:
        refuse(options, [*_SEARCH_OPTIONS, "columns", "tiers"], "needs --method, not --graph")
        source = inputs.graph_source(options.graph)
        if options.target is not None:
            options.target = labels.node(labels.nodes_of(source), options.target)
        arguments = counting.of_graph(source, options) | given(options, ["target", "missing"])
    if (prior := inputs.prior(options)) is not None:
        arguments["prior"] = prior
    try:
        scores = cross_validate(**arguments, folds=options.folds, seed=options.seed)
    except KeyError as error:  # a search's columns are known only once the rows are read
        raise ValueError(*error.args) from None
    figures: dict[str, Any] = {"mean_log_likelihood": scores.mean()}
    if np.isfinite(scores).all():
        figures["standard_error"] = scores.std(ddof=1) / math.sqrt(len(scores))
    if options.json:
        figures["folds"] = [x if x > -math.inf else MINUS_INFINITY for x in scores.tolist()]
    printing.print_figures(options, figures)


def _search(options: Namespace) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The search of `--method`, and all its arguments but the target."""
    search, own = _SEARCHES[options.method]
    others = [name for name in _SEARCH_OPTIONS if name not in own]
    refuse(options, others, f"does not apply to --method {options.method}")
    if search is tan and options.target is None:
        raise UsageError("--method tan needs --target, the class")
    arguments = given(options, [*own, "missing"])
    if "start" in arguments:
        arguments["start"] = as_graph(inputs.graph_source(options.start))
    for name in arguments.keys() & {"required", "forbidden"}:
        arguments[name] = inputs.arcs_in(arguments[name])
    if "statistic" in arguments:
        arguments["method"] = arguments.pop("statistic")
    arguments["tiers"] = list(map(labels.cells, options.tiers or ()))
    columns = None if options.columns is None else labels.cells(options.columns)
    if columns is not None and options.target not in (None, *columns):
        columns.append(options.target)
    return search, {"columns": columns, **arguments, **counting.of_columns(options, None, columns)}


def run_independence(options: Namespace) -> None:
    path = outputs.destination(options, ROW_SUFFIXES)
    tests = [labels.pair_and_given(None, text, "--test") for text in options.test]
    columns = list(dict.fromkeys(name for x, y, rest in tests for name in (x, y, *rest)))
    rows = counting.of_columns(options, columns, columns)
    found = independence(tests, **rows, method=options.statistic or "g", missing=options.missing)
    x, y, rest = zip(*tests, strict=True)
    numbers = {name: getattr(found, name) for name in ("statistic", "df", "p_value", "reliable")}
    outputs.write_records(options, path, {"x": x, "y": y, "given": map(_as_list, rest), **numbers})


def _as_list(names: list[str]) -> str:
    """The reverse of `cells`."""
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return text.getvalue()
