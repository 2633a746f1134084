"""The subcommands that apply a model to rows, or draw rows."""

import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, redirect_stdout
from typing import Any

import pyarrow as pa

from bncount.cli import demo, inputs, labels, outputs, printing
from bncount.cli.arguments.options import refuse
from bncount.cli.keeping import Keeping
from bncount.core.errors import DataError
from bncount.core.flat_tables import flat
from bncount.core.labels import Name, text_of
from bncount.core.memory import rows_per_copy
from bncount.data.progress import Progress
from bncount.data.reading import Reading
from bncount.data.sources.locations import Location
from bncount.formats import SUFFIXES, save
from bncount.formats.row_files import ROW_SUFFIXES, Field, Part
from bncount.models.log_prob import log_probs, total_log_prob
from bncount.models.posteriors import most_probable, posterior_blocks
from bncount.models.row_answers import imputed_parts, node_term_parts
from bncount.models.samples import sample_parts

# For an answer that has the name of a kept column.
_PREFIXES = {"score": "new_", "predict": "predicted_", "impute": "imputed_"}


def run_score(options: Namespace) -> None:
    if options.per_row or options.by_node:
        _score_rows(options)
        return
    refuse(options, ["output", "keep"], "is for rows; add --per-row")
    outputs.destination(options, ROW_SUFFIXES)
    model, data = inputs.network_in(options.model), inputs.data(options)
    reading = Reading(
        flat(model).nodes,
        model.states,
        **inputs.reading(options),
        missing=options.missing,
        policies=("sum", "drop", "raise"),
    )
    total, rows = total_log_prob(flat(model), data, reading)
    if not rows:
        raise DataError("the data has no rows" + " of any weight" * (options.weights is not None))
    figures = {"rows": rows, "log_likelihood": total, "mean_log_likelihood": total / rows}
    printing.print_figures(options, figures)


def _score_rows(options: Namespace) -> None:
    refuse(options, ["weights", "missing"], "does not apply where each row is scored alone")
    path = outputs.destination(options, ROW_SUFFIXES)
    model = (inputs.model_in if options.by_node else inputs.network_in)(options.model)
    fields = [Field("log_prob")]
    fields += [Field(f"log_prob({node})") for node in model.states if options.by_node]

    def answers(data: Any) -> Iterator[Part]:
        given = flat(model), data, options.unknown, options.progress
        if options.by_node:
            return ([terms.sum(axis=0), *terms] for terms in node_term_parts(*given))
        return ([logs] for logs in log_probs(*given))

    _write_answers(options, path, model, fields, answers)


def run_predict(options: Namespace) -> None:
    path, model = outputs.destination(options, ROW_SUFFIXES), inputs.model_in(options.model)
    target, hidden = labels.node(model.graph.nodes, options.target), _hidden(model, options)
    fields = [Field(target, model.states[target])]
    if options.proba:
        fields += [Field(f"P({target}={text_of(label)})") for label in model.states[target]]

    def answers(data: Any) -> Iterator[Part]:
        given = options.unknown, options.impossible, options.progress
        for part in posterior_blocks(flat(model), data, target, *given, hidden=hidden):
            each = part.whole()
            yield [most_probable(each), *(each.T if options.proba else ())]

    _write_answers(options, path, model, fields, answers, hidden)


def run_impute(options: Namespace) -> None:
    path, model = outputs.destination(options, ROW_SUFFIXES), inputs.network_in(options.model)
    fields, hidden = [Field(*each) for each in model.states.items()], _hidden(model, options)

    def answers(data: Any) -> Iterator[Part]:
        given = options.unknown, options.impossible, options.progress
        for codes in imputed_parts(flat(model), data, hidden, *given):
            yield [pa.array(own, mask=own < 0) if own.min() < 0 else own for own in codes]

    _write_answers(options, path, model, fields, answers, hidden)


def _hidden(model: Any, options: Namespace) -> list[Name]:
    texts = labels.cells(options.hidden) if options.hidden else []
    return [labels.node(labels.nodes_of(model), text) for text in texts]


def _write_answers(
    options: Namespace,
    path: Location | None,
    model: Any,
    fields: Sequence[Field],
    answers: Callable[[Any], Iterable[Part]],
    hidden: Collection[Name] = (),
) -> None:
    data = inputs.data(options)
    if options.keep is None:
        outputs.write_rows(options, path, fields, answers(data))
        return
    rows = Keeping(data, labels.cells(options.keep), labels.nodes_of(model), hidden)
    fields = rows.fields(fields, _PREFIXES[options.command])
    outputs.write_rows(options, path, fields, rows.beside(answers(rows)))


def run_sample(options: Namespace) -> None:
    path = outputs.destination(options, ROW_SUFFIXES)
    model = labels.intervened(inputs.network_in(options.model), options)
    evidence = labels.evidence(model, options.given)
    fields = [Field(*each) for each in model.states.items()]

    def parts() -> Generator[Part, None, None]:
        done, most = 0, rows_per_copy(4 * len(fields))
        with closing(Progress(options.progress)) as progress:
            for rows in sample_parts(flat(model), options.rows, options.seed, most, evidence):
                yield list(rows.codes.T)
                done += len(rows)
                progress.update(done, done / max(options.rows, 1))

    with closing(parts()) as drawn:  # so that the bar ends before any message
        outputs.write_rows(options, path, fields, drawn)


def run_demo(options: Namespace) -> None:
    path = outputs.destination(options, SUFFIXES)
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        model = demo.learn_garden()
    if options.json:
        outputs.deliver(model, path, options)
    elif path:
        save(model, path)
