"""The subcommands. Each module here declares those that its namesake in `cli` runs.

A function's docstring is its command's help: a summary, and then the text below the options.
"""

import argparse
import inspect
from collections.abc import Callable, Sequence

from bncount import __version__
from bncount.cli.arguments import learning, looking, structure, using
from bncount.cli.arguments.options import Parser

_DECLARATIONS = [
    *(learning.fit, learning.update, learning.count, looking.merge, learning.drift),
    *(structure.learn, structure.independence, structure.cross_validate),
    *(looking.show, looking.graph, looking.query, looking.convert),
    *(using.score, using.predict, using.impute, using.sample, using.demo),
]
COMMANDS = {declare.__name__.replace("_", "-"): declare for declare in _DECLARATIONS}

_RULES = """\
A list is one line of CSV, so quotes protect a comma: --states 'a="1,5",2'.

The exit status is 1 for bad input, 2 for bad arguments, and 130, 143 or 141
after Ctrl-C, kill or a closed pipe. A warning leaves it 0, unless --strict.

A command that fails leaves the older output whole. Commands that write the
same file take turns; on Windows the later one is refused. Other programs do
not wait. An object store has no locks, so run such commands in turn there:
one that finds its input replaced writes nothing.

In CSV output, an apostrophe guards text that a spreadsheet would run or that
bncount would misread: '=a, 'NA, '1.0. A tilde closes a cell that ends in white
space, and '~ is the empty label. bncount takes the marks off to match a node
or a declared state. Parquet and JSON need none, and keep the labels' types.

With --json, a command prints one value, and minus infinity is "-Infinity".
  A table has names, states for each axis, and nested values. Past --max-cells,
    cells has its rows instead.
  A model, counts or a graph has kind, its figures, nodes (each with name,
    parents and states) and tables, which is empty with -o. EM adds history,
    resamples add all arcs, and a pattern adds undirected.
  Rows are an array of objects. With -o, there are output and a number of rows.
"""


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    if arguments and arguments[0] in COMMANDS:
        # Only a parser without subcommands lets options stand between its other arguments.
        return _parser_of(arguments[0]).parse_intermixed_args(arguments[1:])
    top = Parser("bncount", description="Learn discrete Bayesian networks.", epilog=_RULES)
    version = f"bncount {__version__}"
    top.add_argument("--version", action="version", version=version, help="print the version")
    commands = top.add_subparsers(metavar="COMMAND")
    for name, declare in COMMANDS.items():
        commands.add_parser(name, help=_help_of(declare)[0])
    top.parse_args(arguments)
    top.error(f"give a command: {', '.join(COMMANDS)}")


def _parser_of(command: str) -> Parser:
    declare = COMMANDS[command]
    summary, rules = _help_of(declare)
    declare(parser := Parser(f"bncount {command}", description=summary, epilog=rules))
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--strict", action="store_true", help="fail at a warning")
    parser.set_defaults(
        command=command,
        module=declare.__module__.replace(".arguments", ""),
        function=f"run_{declare.__name__}",
        default_of=parser.get_default,
    )
    return parser


def _help_of(declare: Callable[[Parser], None]) -> tuple[str, str]:
    summary, _, rules = (inspect.getdoc(declare) or "").partition("\n\n")
    return summary, rules
