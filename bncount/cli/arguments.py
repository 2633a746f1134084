"""The subcommands and their options. `commands.py` has a function for each."""

import argparse
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NoReturn

from bncount.cli.messages import printable

_MODEL_FILE = "a .npz, .bif, .xmlbif, .net or .xdsl file"
_GRAPH = "a model file, an edge-list file, or a model string such as '[a][b|a]'"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    about = "Learn the tables of discrete Bayesian networks."
    top = Parser(prog="bncount", description=about, allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, declare in _DECLARATIONS.items():
        summary, _, example = (declare.__doc__ or "").partition("\n\n")
        parser = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example: {example.strip()}",
            allow_abbrev=False,
        )
        parser.set_defaults(command=name)
        declare(parser)
    if arguments and arguments[0] in commands.choices:
        # Only a parser without subcommands lets options stand between its other arguments.
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    if top.parse_args(arguments).version:
        from importlib.metadata import version

        print(f"bncount {version('bncount')}")
        top.exit()
    top.error(f"give a command: {', '.join(commands.choices)}")


def _fit(parser: Parser) -> None:
    """Learn a new model from data, or from saved counts.

    bncount fit '[rain][wet|rain]' garden.csv --prior 1 -o garden.bif
    """
    parser.add_argument("graph", metavar="GRAPH", help=f"{_GRAPH}; without DATA, saved counts")
    _data(parser, "*")
    _output(parser, f"save the model as {_MODEL_FILE}, in place of printing its tables")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--prior", type=_number, metavar="N", help="add N to each cell (default: 0, or as saved)")
    add("--bdeu", type=_number, metavar="ESS", help="spread ESS imaginary rows over each table")
    _counting(parser)
    em = parser.add_argument_group("EM")
    add = em.add_argument
    add("--em", action="store_true", help="learn from missing cells and hidden variables by EM")
    about = "a node of N states, or of the labels A,B, whose column is absent or ignored"
    _pairs(em, "--hidden", metavar="NODE=N", help=about)
    add("--start", metavar="MODEL", help=f"the model to begin with: {_MODEL_FILE}")
    add("--seed", type=_whole, help="for the start of hidden variables (default: 0)")
    add("--max-iter", type=_whole, metavar="N", help="the most iterations (default: 100)")
    add("--tol", type=_number, metavar="X", help="stop at a gain under X a row (default: 1e-6)")


def _update(parser: Parser) -> None:
    """Add rows to a fitted model, which keeps its counts and its prior.

    bncount update 2025.npz 2026.csv -o both.npz
    """
    parser.add_argument("model", metavar="MODEL", help="a .npz file from fit")
    _data(parser)
    _output(parser, f"save the model as {_MODEL_FILE}, in place of printing its tables")
    _counting_rows(parser)


def _count(parser: Parser) -> None:
    """Count each node with its parents.

    bncount count edges.csv '2026/*.parquet' -o 2026.npz
    """
    parser.add_argument("graph", metavar="GRAPH", help=_GRAPH)
    _data(parser)
    _output(parser, "save the counts as a .npz file, in place of printing their tables")
    _counting(parser)


def _learn(parser: Parser) -> None:
    """Learn a graph, and write it as an edge list.

    bncount learn garden.csv --max-parents 3 -o edges.csv
    """
    _data(parser)
    _output(parser, "write the edges to a .csv file (default: standard output)")
    parser.add_argument("--columns", metavar="A,B", help="the columns to use (default: all)")
    _choice(parser, "--method", "hill-climb chow-liu tan", "the search")
    parser.add_argument("-t", "--target", metavar="NODE", help="tan's class, or chow-liu's root")
    add = parser.add_mutually_exclusive_group().add_argument
    about = "what to maximize (default: bic, and loglik for tan)"
    add("--score", choices=["bic", "aic", "k2", "loglik"], help=about)
    add("--bdeu", type=_number, metavar="ESS", help="maximize the BDeu score")
    _weights(parser)
    _choice(parser, "--missing", "raise drop", "at a missing cell: stop, or skip the row")
    _pairs(parser, "--states", metavar="NODE=A,B", help="a node's labels, in order")
    _unknown(parser)
    add = parser.add_argument_group("hill climbing").add_argument
    add("--start", metavar="GRAPH", help=f"the graph to begin with: {_GRAPH}")
    add("--required", metavar="GRAPH", help="arcs that the result must have")
    add("--forbidden", metavar="FILE", help="an edge list of arcs that it must not have")
    add("--max-parents", type=_whole, metavar="N", help="the most parents of any node")
    add("--tabu", type=_whole, metavar="N", help="try up to N losing moves from each optimum")


def _merge(parser: Parser) -> None:
    """Add up saved counts.

    bncount merge 2025.npz 2026.npz -o all.npz
    """
    add = parser.add_argument
    add("files", nargs="+", metavar="COUNTS", help=".npz files of counts, or of fitted models")
    _output(parser, "save the sum as a .npz file, in place of printing its tables")


def _show(parser: Parser) -> None:
    """Print or draw a model, counts or a graph.

    bncount show garden.bif wet --plot wet.png
    """
    add = parser.add_argument
    add("graph", metavar="SOURCE", help=f"saved counts, {_GRAPH}")
    add("nodes", nargs="*", default=[], metavar="NODE", help="show these nodes' tables")
    add("--counts", action="store_true", help="show the counts behind a fitted model")
    _pairs(parser, "--given", metavar="PARENT=LABEL", help="show only this part of each table")
    _output(parser, "draw the network, or one NODE's table, as .png, .svg or .pdf", ["--plot"])


def _score(parser: Parser) -> None:
    """Give the log-likelihood of data under a model.

    bncount score garden.bif held-out.csv
    """
    _model(parser)
    _data(parser)
    parser.add_argument("--per-row", action="store_true", help="write each row's log-probability")
    _row_output(parser)
    _weights(parser)
    _choice(parser, "--missing", "sum drop raise", "sum a missing cell out, skip its row, or stop")
    _unknown(parser)


def _predict(parser: Parser) -> None:
    """Give each row's most probable label of a node.

    bncount predict garden.bif new.csv --target rain --proba
    """
    _model(parser)
    _data(parser)
    parser.add_argument("-t", "--target", required=True, metavar="NODE", help="the node to predict")
    parser.add_argument("--proba", action="store_true", help="add each state's probability")
    _row_output(parser)
    _unknown(parser)
    about = "for a row that rules out every state: stop, or answer as if nothing were observed"
    _choice(parser, "--impossible", "raise marginal", about)


def _sample(parser: Parser) -> None:
    """Draw rows from a model.

    bncount sample garden.bif -n 1e6 --seed 0 -o rows.parquet
    """
    _model(parser)
    add = parser.add_argument
    add("-n", "--rows", type=_whole, required=True, metavar="N", help="how many rows to draw")
    add("--seed", type=_whole, help="the same seed and N give the same rows (default: random)")
    _row_output(parser)
    _progress(parser)


def _query(parser: Parser) -> None:
    """Give the exact distribution of some nodes, given evidence.

    bncount query garden.bif rain --given wet=yes
    """
    _model(parser)
    parser.add_argument("nodes", nargs="+", metavar="NODE", help="several give their joint table")
    _pairs(parser, "--given", "--evidence", metavar="NODE=LABEL", help="an observation")
    _json(parser)


def _convert(parser: Parser) -> None:
    """Save a model in another format.

    bncount convert garden.bif garden.xdsl
    """
    _model(parser)
    parser.add_argument("output", metavar="OUTPUT", help="its suffix chooses the format")
    _force(parser)
    _json(parser)


def _demo(parser: Parser) -> None:
    """Draw rows from a small network, and learn it back.

    bncount demo -o garden.bif
    """
    _output(parser, f"save the learned model as {_MODEL_FILE}")


_DECLARATIONS: dict[str, Callable[[Parser], None]] = {
    declare.__name__[1:]: declare
    for declare in (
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


def _model(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL_FILE)


def _data(parser: Parser, nargs: str = "+") -> None:
    about = "CSV or Parquet files, folders or globs; - is CSV on standard input"
    parser.add_argument("data", nargs=nargs, default=[], metavar="DATA", help=about)
    _progress(parser)
    add = parser.add_argument_group("reading CSV").add_argument
    add("--delimiter", metavar="CHARACTER", help="one character, or \\t (default: as found)")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--na-values", metavar="A,B", help="all spellings of missing (default: ,NA,NaN,? and more)")
    add("--names", metavar="A,B", help="the names of all columns, for files without a header")


def _counting(parser: Parser) -> None:
    add = parser.add_argument
    _pairs(parser, "--states", metavar="NODE=A,B", help="a node's labels, in order")
    add("--ignore-states", action="store_true", help="take only the graph from a model file")
    _counting_rows(parser)


def _counting_rows(parser: Parser) -> None:
    add = parser.add_argument
    _weights(parser)
    about = "at a missing cell: stop, skip the row, or count each family where it is complete"
    _choice(parser, "--missing", "raise drop available", about)
    _unknown(parser)
    add("--max-cells", type=_whole, metavar="N", help="the largest table allowed (default: 2^28)")


def _weights(parser: Parser) -> None:
    parser.add_argument("--weights", metavar="COLUMN", help="the column of row weights")


def _unknown(parser: Parser) -> None:
    about = "at a label outside the states: stop, or take it as missing"
    _choice(parser, "--unknown", "raise missing", about)


def _progress(parser: Parser) -> None:
    about = "draw a bar on standard error (default: for long work on a terminal)"
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, help=about)


def _row_output(parser: Parser) -> None:
    _output(parser, "write the rows to a .csv, .csv.gz or .parquet file (default: standard output)")


def _output(parser: Parser, about: str, flags: Sequence[str] = ("-o", "--output")) -> None:
    parser.add_argument(*flags, dest="output", metavar="FILE", help=about)
    _force(parser)
    _json(parser)


def _force(parser: Parser) -> None:
    parser.add_argument("--force", action="store_true", help="let the output replace an input")


def _json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _choice(parser: Parser, flag: str, words: str, about: str) -> None:
    choices = words.split()
    parser.add_argument(
        flag, choices=choices, default=choices[0], help=f"{about} (default: {choices[0]})"
    )


def _pairs(parser: Any, *flags: str, help: str, **options: Any) -> None:
    def pair(text: str) -> str:
        if "=" not in text:
            raise argparse.ArgumentTypeError(f"expected {options['metavar']}, not {text!r}")
        return text

    about = f"{help}; repeat it for more"
    parser.add_argument(*flags, action="append", type=pair, default=[], help=about, **options)


def _number(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of 0 or more, not {text!r}")


def _whole(text: str) -> int:
    """Also 1e6 and 1_000_000."""
    if not _number(text).is_integer():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(Decimal(text))
