"""The arguments of the commands that read no rows."""

from bncount.cli.arguments import options
from bncount.cli.arguments.options import GRAPH, Parser


def show(parser: Parser) -> None:
    """Print or draw a model, counts or a graph.

    A large table is shortened, and -o or --json gives all of it. Past the fit's
    --max-cells, they list only the counts that are not 0, or the settings of the
    parents that have data; if that is over 2^28 rows, only the cells with data.

    example: bncount show garden.bif wet --plot wet.png
    """
    add = parser.add_argument
    add("graph", metavar="SOURCE", help=f"saved counts, {GRAPH}")
    add("nodes", nargs="*", default=[], metavar="NODE", help="show these nodes' tables")
    add("--counts", action="store_true", help="show the counts behind a fitted model")
    about = "add each probability's interval, at a level such as 0.95"
    add("--interval", type=options.level, metavar="LEVEL", help=about)
    about = "show only this part of each table"
    options.add_pairs(parser, "--given", metavar="PARENT=LABEL", help=about)
    about = "write one NODE's table to a .csv, .csv.gz or .parquet file; - prints CSV"
    options.add_output(parser, about)
    options.add_plot(parser, "the network, or one NODE's table,")


def graph(parser: Parser) -> None:
    """Answer a question about a graph, or write it as an edge list or DOT.

    A text file of a graph is UTF-8, and # begins a comment. It holds one of:
      a parent and a child on each line    rain,wet   or   rain wet
      a table under a header               from,to,weight
      arrows                               rain -> wet <- sprinkler
      a model string                       [rain][wet|rain]
    A node without edges stands alone on a line, before a comma if others have one.

    A header names from and to, parent and child, source and target or destination,
    src and dst, cause and effect, or tail and head. Any other first line is an edge.

    example: bncount graph garden.bif --separated rain,sprinkler,cloudy
    """
    parser.add_argument("graph", metavar="GRAPH", help=GRAPH)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--children", metavar="NODE", help="list its children")
    add("--blanket", metavar="NODE", help="list its Markov blanket")
    about = "tell whether X and Y are d-separated, given any further nodes"
    add("--separated", metavar="X,Y,...", help=about)
    about = "count the pairs that the two patterns join differently"
    add("--distance", metavar="GRAPH", help=about)
    add("--pattern", action="store_true", help="mark the edges that equivalent graphs turn")
    options.add_output(parser, "write the edges to a .csv or .dot file (default: standard output)")
    options.add_plot(parser, "the graph")


def query(parser: Parser) -> None:
    """Give the exact distribution of some nodes, or of each, given evidence.

    A raw number finds its bin, as in --given age=41.

    example: bncount query garden.bif rain --given wet=yes
    """
    options.add_model(parser)
    about = "several give their joint table, and none gives a table for each node"
    parser.add_argument("nodes", nargs="*", default=[], metavar="NODE", help=about)
    options.add_evidence(parser)
    instead = parser.add_mutually_exclusive_group()
    add = instead.add_argument
    add("--probability", action="store_true", help="give the probability of the evidence")
    add("--most-probable", action="store_true", help="give the best labels of all nodes together")
    options.add_plot(instead, "the network with each node's distribution")


def merge(parser: Parser) -> None:
    """Add up saved counts, and take others away.

    example: bncount merge week.npz day-8.npz --minus day-1.npz -o next.npz
    """
    add = parser.add_argument
    about = ".npz files of counts or of fitted models, or folders or globs of them"
    add("files", nargs="+", metavar="COUNTS", help=about)
    about = "counts to take out of the sum; repeat it for more"
    add("--minus", action="append", default=[], metavar="COUNTS", help=about)
    options.add_output(parser, "save the sum as a .npz file, in place of printing its tables")


def convert(parser: Parser) -> None:
    """Save a model in another format or under other names, or its graph as DOT.

    example: bncount convert garden.bif garden.xdsl
    """
    options.add_model(parser)
    parser.add_argument("output", metavar="OUTPUT", help="its suffix chooses the format")
    options.add_pairs(parser, "--rename", metavar="NODE=NAME", help="a node's new name")
    about = "a new label for each of a node's states, in order"
    options.add_pairs(parser, "--relabel", metavar="NODE=A,B", help=about)
    options.add_do(parser)
    options.add_force(parser)
