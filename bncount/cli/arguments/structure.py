"""The arguments of the commands that find a graph in rows, or test one."""

from typing import Any

from bncount.cli.arguments import options
from bncount.cli.arguments.options import GRAPH, Parser

_SEARCHES = "hill-climb pc chow-liu tan"


def learn(parser: Parser) -> None:
    """Learn a graph, and write it as an edge list.

    Where PC leaves a direction open, the list picks one so that it can be fitted,
    and has no under decided. The list holds no bins, so give fit the same --bins.

    example: bncount learn garden.csv --max-parents 3 -o edges.csv
    """
    options.add_data(parser)
    options.add_output(parser, "write the edges to a .csv or .dot file (default: standard output)")
    options.add_plot(parser, "the graph")
    _add_reading(parser)
    parser.add_argument("-t", "--target", metavar="NODE", help="tan's class, or chow-liu's root")
    options.add_choice(parser, "--method", _SEARCHES, "the search")
    score = _add_search(parser)
    score.add_argument("--bdeu", type=options.number, metavar="ESS", help="maximize the BDeu score")
    add = parser.add_argument_group("strength of arcs").add_argument
    add("--resamples", type=options.whole, metavar="N", help="search N resamples of the rows")
    about = "keep the arcs that this share of them has (default: 0.5)"
    add("--threshold", type=options.share, metavar="X", help=about)
    add("--seed", type=options.whole, help="for the resamples (default: 0)")


def independence(parser: Parser) -> None:
    """Test whether pairs of columns are independent, given others.

    example: bncount independence garden.csv --test rain,sprinkler,cloudy
    """
    options.add_data(parser)
    about = "test X against Y, given any further columns; repeat it for more"
    parser.add_argument("--test", action="append", required=True, metavar="X,Y,...", help=about)
    _add_statistic(parser)
    options.add_row_output(parser)
    _add_reading(parser)


def cross_validate(parser: Parser) -> None:
    """Score a graph or a search on rows that it was not fitted to.

    example: bncount cross-validate garden.csv --graph edges.csv
    """
    options.add_data(parser)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--graph", metavar="GRAPH", help=GRAPH)
    add("--method", choices=_SEARCHES.split(), help="a search, to run in each fold")
    add = parser.add_argument
    add("--folds", type=options.whole, default=10, metavar="N", help="how many (default: 10)")
    add("--seed", type=options.whole, default=0, help="for the folds (default: 0)")
    add("-t", "--target", metavar="NODE", help="score this node given the rest; also tan's class")
    options.add_prior(parser, "1")
    options.add_counting(parser)
    _add_search(parser)


def _add_reading(parser: Parser) -> None:
    options.add_states(parser)
    options.add_weights(parser)
    options.add_missing(parser)
    options.add_unknown(parser)


def _add_statistic(parser: Any) -> None:
    about = "the test: the likelihood ratio, or Pearson's (default: g)"
    parser.add_argument("--statistic", choices=["g", "x2"], help=about)


def _add_search(parser: Parser) -> Any:
    """Return the group of the options that choose the score."""
    search = parser.add_argument_group("search")
    add = search.add_argument
    add("--columns", metavar="A,B", help="the columns to use (default: all)")
    about = "a group of nodes; repeat it for later groups, from which no arc goes back"
    add("--tiers", action="append", metavar="A,B", help=about)
    add("--required", metavar="GRAPH", help="arcs that the result must have")
    add("--forbidden", metavar="GRAPH", help="arcs to avoid; an edge list may have cycles")
    score = search.add_mutually_exclusive_group()
    about = "what to maximize (default: bic, and loglik for tan)"
    score.add_argument("--score", choices=["bic", "aic", "k2", "loglik"], help=about)
    add = parser.add_argument_group("hill climbing").add_argument
    add("--start", metavar="GRAPH", help=f"the graph to begin with: {GRAPH}")
    add("--max-parents", type=options.whole, metavar="N", help="the most parents of any node")
    about = "try up to N losing moves from each optimum"
    add("--tabu", type=options.whole, metavar="N", help=about)
    pc = parser.add_argument_group("PC")
    about = "a p-value above this counts as independence (default: 0.01)"
    pc.add_argument("--alpha", type=options.level, metavar="X", help=about)
    about = "the most columns given in a test"
    pc.add_argument("--max-given", type=options.whole, metavar="N", help=about)
    _add_statistic(pc)
    return score
