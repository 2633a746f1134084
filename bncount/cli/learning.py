"""The subcommands that count rows, fit tables, and compare counts."""

from argparse import Namespace
from typing import Any

from bncount.cli import counting, inputs, labels, outputs, segments
from bncount.cli.arguments.options import given, refuse
from bncount.cli.messages import UsageError
from bncount.cli.printing import Figures
from bncount.core.errors import DataError
from bncount.core.graph import Graph
from bncount.formats import SUFFIXES
from bncount.formats.row_files import ROW_SUFFIXES
from bncount.learn import EMResult, fit_em
from bncount.learn.dependence.drift import drift
from bncount.models.counts import Counts
from bncount.models.from_rows import count
from bncount.models.model import Model, estimate
from bncount.models.priors import Prior
from bncount.models.scores import Scorer

_EM_OPTIONS = "hidden", "start", "seed", "max_iter", "tol"
_ROW_OPTIONS = "weights", "missing", "unknown", "max_cells"


def run_fit(options: Namespace) -> None:
    path, source = outputs.destination(options, SUFFIXES), inputs.graph_source(options.graph)
    prior = inputs.prior(options)
    if prior is None:  # a model that is estimated again from its own counts keeps its prior
        prior = (source.prior if isinstance(source, Model) and not options.data else None) or 0.0
    if options.em:
        result = _fit_em(source, prior, options)
        outputs.deliver(result.model, path, options, _em_figures(result, options.json))
        return
    refuse(options, _EM_OPTIONS, "needs --em")
    counts = _counted(source, options) if options.data else _saved_counts(source, options)
    outputs.deliver(estimate(counts, prior=prior), path, options)


def _counted(source: Graph | Counts | Model, options: Namespace) -> Counts:
    return count(**counting.of_graph(source, options), missing=options.missing)


def _saved_counts(source: Graph | Counts | Model, options: Namespace) -> Counts:
    if isinstance(source, Graph) or (isinstance(source, Model) and source.counts is None):
        raise DataError("give DATA after the graph, or a .npz file of counts in its place")
    names = "states", "bins", "ignore_states", *_ROW_OPTIONS
    refuse(options, names, "applies to DATA, not to saved counts")
    return inputs.counts_of(source, options.graph)


def _fit_em(source: Graph | Counts | Model, prior: Prior, options: Namespace) -> EMResult:
    if not options.data:
        raise UsageError("--em needs DATA after the graph; saved counts have no rows to fill in")
    refuse(options, ["missing"], "does not apply to --em, which learns from missing cells itself")
    hidden = labels.states(labels.nodes_of(source), options.hidden)
    arguments: dict[str, Any] = given(options, _EM_OPTIONS) | {"hidden": hidden, "prior": prior}
    if options.start is not None:
        arguments["start"] = inputs.model_in(options.start)
    arguments |= counting.of_graph(source, options, hidden)
    for node, own in hidden.items():
        if node in arguments["states"]:
            raise UsageError(
                f"{node!r} is in both --hidden and --states; --hidden takes labels too"
            )
        is_number_of_states = list(map(type, own)) == [int]
        arguments["states"][node] = own[0] if is_number_of_states else own
    return fit_em(**arguments)


def _em_figures(result: EMResult, with_history: bool) -> Figures:
    """Of the observed cells. Those of the expected counts would score the filled-in cells too."""
    model, total = result.model, result.log_likelihood
    assert model.counts is not None
    rows = model.counts.n_rows
    return {
        "rows": rows,
        "log_likelihood": total,
        "aic": total - Scorer("aic", rows).penalty(model.n_parameters),
        "bic": total - Scorer("bic", rows).penalty(model.n_parameters),
        "iterations": len(result.history),
        "converged": result.converged,
    } | ({"history": result.history} if with_history else {})


def run_update(options: Namespace) -> None:
    path, model = outputs.destination(options, SUFFIXES), inputs.model_in(options.model)
    inputs.counts_of(model, options.model)
    arguments = given(options, [*_ROW_OPTIONS, "progress"])
    if options.unweighted:
        arguments["weights"] = None
    outputs.deliver(model.update(inputs.data(options), **arguments), path, options)


def run_count(options: Namespace) -> None:
    if options.by is not None:
        segments.count_apart(options)
        return
    path = outputs.destination(options, [".npz"])
    outputs.deliver(_counted(inputs.graph_source(options.graph), options), path, options)


def run_drift(options: Namespace) -> None:
    path, files = outputs.destination(options, ROW_SUFFIXES), [options.before, options.after]
    before, after = map(inputs.saved_counts, files)
    for file, counts in zip(files, [before, after], strict=True):
        if not counts.n_rows:
            raise DataError(f"{file} has no rows to compare")
    found = {name: own.values() for name, own in vars(drift(before, after)).items()}
    outputs.write_records(options, path, {"node": map(str, before.graph.nodes), **found})
