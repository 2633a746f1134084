"""The format of the UAI competitions, for Bayesian and Markov networks.

It numbers variables and states. Their names go in comments at the end, which other programs skip.
"""

import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from bncount.core.errors import preview, warn_of_data
from bncount.core.labels import Name, States, declared_labels
from bncount.core.limits import MAX_CELLS, MOST_PARENTS
from bncount.core.table import Table
from bncount.formats.draft import Draft
from bncount.formats.numbers import numbers, probability_rows
from bncount.formats.scanner import Scanner, statement
from bncount.formats.spans import Span, decoded, fault, unexpected
from bncount.formats.writing import spelled_rows
from bncount.models.given_tables import ROW_SUM_TOLERANCE
from bncount.models.markov import MarkovNetwork
from bncount.models.model import Model

NAME = LABEL = re.compile(r"[^\0\ud800-\udfff]*")

_MOST_STATES = 2**24  # of all variables; a few digits could otherwise ask for any number of labels
_COMMENT = r"#.*|(?m:^c(?: .*)?$)"
_PLAIN = rf'[^"#c]++|(?!{_COMMENT})c'
_NAMES = re.compile(r"^# names of ([0-9]{1,9}): *(.*)", re.MULTILINE)
_KIND = statement(r"(?i:(BAYES|MARKOV))(?!\S)")
_WORD = statement(r"(\S*+)")
_EXPONENT = re.compile(r"\S+e\S+")
# aGrUM follows each scope of a Bayesian network by the node's name, and the size of each table of
# a Markov network by its axes. Nothing else tells that it wrote the file.
_AGRUM_SCOPE = re.compile(r"(?:[0-9]+ )+  # .*")
_AGRUM_AXES = re.compile(r"[0-9]+ # \{([0-9]+(?:, [0-9]+)*)\}\s*")


class _Function(NamedTuple):
    scope: list[int]
    line: int  # of the scope
    size_line: int
    span: Span  # of the cells
    cells: np.ndarray


def read(content: bytes) -> Model | MarkovNetwork:
    scanner = Scanner(text := decoded(content), _COMMENT, _PLAIN)
    is_markov = scanner.expect(_KIND, "BAYES or MARKOV")[1].upper() == "MARKOV"
    n_variables = _whole(scanner, "the number of variables", 1, _MOST_STATES)
    line = scanner.line
    sizes = [
        _whole(scanner, f"the number of states of variable {v}", 1, _MOST_STATES)
        for v in range(n_variables)
    ]
    if sum(sizes) > _MOST_STATES:
        raise fault(line, f"the variables have over {_MOST_STATES:,} states in all")
    functions = _read_functions(scanner, sizes)
    if not scanner.done:
        raise scanner.unexpected("the end of the file, after the last table")
    states = _states(text, sizes)
    wanted = {n for function in functions for n in (function.line, function.size_line)}
    lines = islice(enumerate(io.StringIO(text), 1), max(wanted, default=0))
    written = {n: each.rstrip("\n") for n, each in lines if n in wanted}  # with their comments
    if is_markov:
        return _markov(states, functions, written)
    return _bayesian(states, functions, written, line)


def _whole(scanner: Scanner, what: str, least: int, most: int) -> int:
    line, word = scanner.line, scanner.expect(_WORD, what)[1]
    if not (re.fullmatch("[0-9]{1,30}", word) and least <= int(word) <= most):
        bounds = f"{least:,}" if least == most else f"from {least:,} to {most:,}"
        raise unexpected(line, f"{what}, {bounds}", word)
    return int(word)


def _read_functions(scanner: Scanner, sizes: list[int]) -> list[_Function]:
    scopes, total = [], 0
    for _ in range(_whole(scanner, "the number of tables", 0, MAX_CELLS)):
        line = scanner.line
        length = _whole(scanner, "the number of a table's variables", 0, MOST_PARENTS + 1)
        scope = [_whole(scanner, "a variable", 0, len(sizes) - 1) for _ in range(length)]
        if len(set(scope)) < length:
            raise fault(line, f"the variables {preview(scope)} hold a repeat")
        scopes.append((scope, line, size := math.prod(sizes[v] for v in scope)))
        if (total := total + size) > MAX_CELLS:
            raise fault(line, f"this table takes the file over {MAX_CELLS:,} cells")
    functions = []
    for scope, line, size in scopes:
        size_line, table = scanner.line, f"the table over {preview(scope)}"
        _whole(scanner, f"the size of {table}", size, size)
        start, run = scanner.line, scanner.take(re.compile(rf"(?:\S++\s*+){{0,{size}}}+"))
        span = Span(run[0] if run else "", start)
        if len(cells := numbers([span])) < size:
            raise unexpected(size_line, f"{size:,} numbers for {table}", "")
        functions.append(_Function(scope, line, size_line, span, cells))
    return functions


def _plain_states(sizes: Sequence[int]) -> dict[str, tuple[str, ...]]:
    """pgmpy's names, which every other format can hold."""
    return {f"var_{v}": tuple(map(str, range(size))) for v, size in enumerate(sizes)}


def _states(text: str, sizes: list[int]) -> dict[str, tuple[str, ...]]:
    if not (notes := list(_NAMES.finditer(text))):
        return _plain_states(sizes)
    states: dict[str, tuple[str, ...]] = {}
    for v, size in enumerate(sizes):
        note = notes[min(v, len(notes) - 1)]
        try:
            name, *labels = names = json.loads(note[2])
            is_text = isinstance(names, list) and all(NAME.fullmatch(each) for each in names)
            if not is_text or int(note[1]) != v or name in states or len(labels) != size:
                raise ValueError
            states[name] = tuple(map(str, declared_labels(name, labels)))
        except (ValueError, TypeError, RecursionError):
            raise fault(
                text.count("\n", 0, note.start()) + 1,
                f"expected a comment with the name of variable {v} and its {size:,} labels; mend"
                " it, or remove all such comments",
            ) from None
    return states


def _bayesian(
    states: dict[str, tuple[str, ...]],
    functions: list[_Function],
    written: dict[int, str],
    line: int,
) -> Model:
    draft, names = Draft(), list(states)
    for node, labels in states.items():
        draft.add_node(node, labels, line)
    for function in functions:
        if not function.scope:
            raise fault(function.line, "a table of a Bayesian network needs a variable")
        *parents, node = (names[v] for v in function.scope)
        draft.add_family(node, parents, function.line)
    nodes = [names[function.scope[-1]] for function in functions]
    tables = [(f.cells, draft.shapes[node]) for f, node in zip(functions, nodes, strict=True)]
    by_pgmpy = _is_by_pgmpy(tables)
    is_reversed = by_pgmpy or _is_by_agrum(functions, written)
    for node, function in zip(nodes, functions, strict=True):
        width = len(states[node])
        rows = probability_rows(function.cells, [function.span], width, by_column=by_pgmpy)
        draft.add_table(node, rows, function.size_line, first_fastest=is_reversed)
    return draft.model()


def _is_by_pgmpy(tables: list[tuple[np.ndarray, list[int]]]) -> bool:
    """The last variable of a scope varies fastest. pgmpy has the first, so its rows do not sum."""

    def worst(totals: Iterator[np.ndarray]) -> float:
        return max((np.abs(each - 1).max() for each in totals), default=0.0)

    as_specified = worst(cells.reshape(-1, shape[-1]).sum(1) for cells, shape in tables)
    as_pgmpy = worst(cells.reshape(shape[-1], -1).sum(0) for cells, shape in tables)
    if not as_pgmpy <= ROW_SUM_TOLERANCE < as_specified:
        return False
    warn_of_data(
        "the rows sum to 1 only if the first variable of each table varies fastest, as pgmpy"
        " writes them, and so they were read that way",
        "to be sure, save the network there as .xmlbif",
    )
    return True


def _is_by_agrum(functions: list[_Function], written: dict[int, str]) -> bool:
    """aGrUM has the first parent vary fastest."""
    lines = [written[function.line] for function in functions]
    if all(len(function.scope) < 3 for function in functions):
        return False
    if all(map(_AGRUM_SCOPE.fullmatch, lines)):
        return True
    if all("#" in line for line in lines):
        warn_of_data(
            "each scope has a comment, as in the files of aGrUM, which orders a table's parents in"
            " reverse; this file is spaced otherwise, and was read in the standard order",
            "if it is aGrUM's, save it there as .bifxml",
            "if not, remove the comments",
        )
    return False


def _markov(
    states: dict[str, tuple[str, ...]], functions: list[_Function], written: dict[int, str]
) -> MarkovNetwork:
    names, sizes = list(states), list(map(len, states.values()))
    products: dict[frozenset[int], tuple[list[int], np.ndarray]] = {}
    for scope, _, line, _, cells in functions:
        if (wrong := cells[~(np.isfinite(cells) & (cells >= 0))]).size:
            raise fault(line, f"the table over {preview(scope)} holds {wrong[0]}")
        axes = scope
        if found := _AGRUM_AXES.fullmatch(written[line]):  # from the fastest to the slowest
            listed = [int(word[:30]) for word in found[1].split(",")]
            axes = listed[::-1] if sorted(listed) == sorted(scope) else scope
        # Tables over the same variables multiply.
        order, product = products.get(frozenset(scope), (scope, np.ones(())))
        table = cells.reshape([sizes[v] for v in axes]).transpose([axes.index(v) for v in order])
        products[frozenset(scope)] = order, product * table
    _, constant = products.pop(frozenset(), ([], np.ones(())))
    covered = set().union(*products)
    lone = [([v], np.ones(size)) for v, size in enumerate(sizes) if v not in covered]
    tables = [*products.values(), *lone]
    tables[0] = tables[0][0], tables[0][1] * constant
    return MarkovNetwork(
        Table(cells, {names[v]: states[names[v]] for v in scope}) for scope, cells in tables
    )


def write(model: Model | MarkovNetwork, states: States) -> Iterator[str]:
    # Nodes that a UAI file numbered keep their numbers, whatever their order here.
    numbered: list[Name] = [f"var_{v}" for v in range(len(states))]
    if states.keys() == set(numbered):
        states = {name: states[name] for name in numbered}
    index, sizes = {name: v for v, name in enumerate(states)}, list(map(len, states.values()))
    is_markov = isinstance(model, MarkovNetwork)
    tables = model.potentials if isinstance(model, MarkovNetwork) else [model[n] for n in states]
    yield f"{'MARKOV' if is_markov else 'BAYES'}\n{len(sizes)}\n"
    yield f"{' '.join(map(str, sizes))}\n{len(tables)}\n"
    for table in tables:
        yield f"{len(table.names)} {' '.join(str(index[name]) for name in table.names)}\n"
    for table in tables:
        yield f"\n{table.values.size}\n"
        for row in spelled_rows(table):
            yield f"{_EXPONENT.sub(_in_full, row) if 'e' in row else row}\n"
    if states != _plain_states(sizes):
        yield "\n"
        for v, (name, labels) in enumerate(states.items()):
            yield f"# names of {v}: {json.dumps([name, *labels])}\n"


def _in_full(number: re.Match[str]) -> str:
    """pgmpy reads no exponent."""
    return np.format_float_positional(float(number[0]), trim="0")
