"""The options that several subcommands share, and the types of their values."""

import argparse
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

from bncount.cli.messages import UsageError, printable

MODEL_FILE = "a .npz, .bif, .xmlbif, .net, .xdsl, .dsc or .uai file"
GRAPH = "a model file, a DOT or edge-list file, or a model string such as '[a][b|a]'"

_BINNING = re.compile(r"(?:(.+?)=)??(?:([0-9]+)|(quantile|width|mdl|edges):(.+))", re.DOTALL)


class Binning(NamedTuple):
    """One `--bins`."""

    node: str | None  # None for each column that needs it
    method: str
    value: str  # the number of bins, the target or the edges


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, **texts: Any) -> None:
        keeping_lines = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, **texts, formatter_class=keeping_lines, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def given(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Those of the options `names` that differ from their defaults."""
    values = {name: getattr(options, name) for name in names}
    return {name: value for name, value in values.items() if value != options.default_of(name)}


def refuse(options: argparse.Namespace, names: Iterable[str], why: str) -> None:
    for name in given(options, names):
        raise UsageError(f"--{name.replace('_', '-')} {why}")


def add_model(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_FILE)


def add_data(parser: Parser, nargs: str = "+") -> None:
    about = "CSV or Parquet files, folders or globs, here or at a URI; - is CSV on standard input"
    parser.add_argument("data", nargs=nargs, default=[], metavar="DATA", help=about)
    add_progress(parser)
    add = parser.add_argument_group("reading CSV").add_argument
    add("--delimiter", metavar="CHARACTER", help="one character, or \\t (default: as found)")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--na-values", metavar="A,B", help="all spellings of missing (default: ,NA,NaN,? and more)")
    add("--names", metavar="A,B", help="the names of all columns, for files without a header")


def add_states(parser: Parser) -> None:
    add_pairs(parser, "--states", metavar="NODE=A,B", help="a node's labels, in order")
    about = (
        "bin a node, or else each column with fractions or over N numbers (4 for mdl): N for N bins"
        " of equally many rows, width:N for equal widths, mdl:TARGET for the cuts that tell a"
        " class, or edges:A,B; repeat it for more. To find edges, a pipe is first copied to a file"
    )
    parser.add_argument(
        "--bins", action="append", type=binning, default=[], metavar="[NODE=]HOW", help=about
    )


def add_prior(parser: Parser, default: str) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--prior", type=number, metavar="N", help=f"add N to each cell (default: {default})")
    add("--bdeu", type=number, metavar="ESS", help="spread ESS imaginary rows over each table")
    about = "pull rare settings towards the marginal by N imaginary rows; auto picks N"
    add("--shrink", type=_strength, metavar="N", help=about)


def add_counting(parser: Parser) -> None:
    add_states(parser)
    about = "admit new labels: take from a model file only its graph, and bins not given anew"
    parser.add_argument("--ignore-states", action="store_true", help=about)
    add_counting_rows(parser)


def add_counting_rows(parser: Parser, as_in_fit: bool = False) -> None:
    """With `as_in_fit`, an option that is not given is None, and the model's own applies."""
    weights = parser.add_mutually_exclusive_group()
    add_weights(weights, as_in_fit)
    if as_in_fit:
        about = "count each row once, though the fit had weights"
        weights.add_argument("--unweighted", action="store_true", help=about)
    add_missing(parser, as_in_fit)
    add_unknown(parser, as_in_fit)
    default = "as in the fit" if as_in_fit else "2^28"
    about = f"the largest dense table; a larger one is sparse (default: {default})"
    parser.add_argument("--max-cells", type=whole, metavar="N", help=about)


def add_weights(parser: Any, as_in_fit: bool = False) -> None:
    about = "the column of row weights" + " (default: as in the fit)" * as_in_fit
    parser.add_argument("--weights", metavar="COLUMN", help=about)


def add_missing(parser: Parser, as_in_fit: bool = False) -> None:
    about = "at a missing cell: stop, skip the row, or count each family where it is complete"
    add_choice(parser, "--missing", "raise drop available", about, as_in_fit)


def add_unknown(parser: Parser, as_in_fit: bool = False) -> None:
    about = "at a label outside the states: stop, or take it as missing"
    add_choice(parser, "--unknown", "raise missing", about, as_in_fit)


def add_evidence(parser: Parser) -> None:
    about = "an observation: a label, one of A,B, or likelihoods as A:0.8,B:0.2"
    add_pairs(parser, "--given", "--evidence", metavar="NODE=LABEL", help=about)
    add_do(parser)


def add_do(parser: Parser) -> None:
    about = "set a node from outside: to a label, or to a distribution as A:0.8,B:0.2"
    add_pairs(parser, "--do", metavar="NODE=LABEL", help=about)


def add_hidden(parser: Parser) -> None:
    about = "nodes that are meant to have no column, and are not just renamed in DATA"
    parser.add_argument("--hidden", metavar="A,B", help=about)


def add_keep(parser: Parser) -> None:
    about = (
        "columns of DATA to copy, such as an ID; an answer of the same name then becomes"
        " predicted_NAME, imputed_NAME or new_NAME"
    )
    parser.add_argument("--keep", metavar="A,B", help=about)


def add_plot(parser: Any, what: str) -> None:
    parser.add_argument("--plot", metavar="FILE", help=f"draw {what} as .png, .svg or .pdf")


def add_progress(parser: Parser) -> None:
    about = "draw a bar on standard error (default: for long work on a terminal)"
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, help=about)


def add_row_output(parser: Parser) -> None:
    about = "write the rows to a .csv, .csv.gz or .parquet file (default: standard output)"
    add_output(parser, about)


def add_output(parser: Parser, about: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=about)
    add_force(parser)


def add_force(parser: Parser) -> None:
    parser.add_argument("--force", action="store_true", help="let the output replace an input")


def add_choice(parser: Parser, flag: str, words: str, about: str, as_in_fit: bool = False) -> None:
    choices = words.split()
    default = None if as_in_fit else choices[0]
    about += f" (default: {default or 'as in the fit'})"
    parser.add_argument(flag, choices=choices, default=default, help=about)


def add_pairs(parser: Any, *flags: str, help: str, **options: Any) -> None:
    def pair(text: str) -> str:
        if "=" not in text:
            raise argparse.ArgumentTypeError(f"expected {options['metavar']}, not {text!r}")
        return text

    about = f"{help}; repeat it for more"
    parser.add_argument(*flags, action="append", type=pair, default=[], help=about, **options)


def binning(text: str) -> Binning:
    if found := _BINNING.fullmatch(text):
        how = Binning(found[1], found[3] or "quantile", found[2] or found[4])
        has_value = how.method in ("mdl", "edges") or how.value.isdecimal()
        if has_value and (how.node or how.method != "edges"):
            return how
    raise argparse.ArgumentTypeError(
        f"expected N, width:N, mdl:TARGET or NODE=edges:A,B, not {text!r}"
    )


def _number_type(expected: str, is_allowed: Callable[[float], bool]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        with suppress(ValueError):
            if math.isfinite(value := float(text)) and is_allowed(value):
                return value
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return convert


number = _number_type("a number of 0 or more", lambda x: x >= 0)
share = _number_type("a number above 0 and at most 1", lambda x: 0 < x <= 1)
level = _number_type("a number between 0 and 1", lambda x: 0 < x < 1)


def _strength(text: str) -> float | str:
    return (
        text if text == "auto" else _number_type("auto or a positive number", lambda x: x > 0)(text)
    )


def whole(text: str) -> int:
    """Also 1e6 and 1_000_000."""
    _number_type("a whole number of 0 or more", lambda x: x >= 0 and x.is_integer())(text)
    return int(Decimal(text))  # a float would round a long seed
