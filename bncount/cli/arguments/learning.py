"""The arguments of the commands that count rows, and fit tables."""

from bncount.cli.arguments import options
from bncount.cli.arguments.options import GRAPH, MODEL_FILE, Parser


def fit(parser: Parser) -> None:
    """Learn a new model from data, or from saved counts.

    A model file as GRAPH gives its states, but none of its rows: update keeps those.
    AIC and BIC score the graph, whatever the prior.

    With --em, the figures are those of the observed cells. Saved counts with gaps
    do not give them, so show leaves them out. If --max-iter runs out, the model is
    saved with a warning; --strict fails instead, and --tol 0 runs all in silence.

    example: bncount fit '[rain][wet|rain]' garden.csv --prior 1 -o garden.bif
    """
    parser.add_argument("graph", metavar="GRAPH", help=f"{GRAPH}; without DATA, saved counts")
    options.add_data(parser, "*")
    options.add_output(parser, f"save the model as {MODEL_FILE}, in place of printing its tables")
    options.add_prior(parser, "0, or as saved")
    options.add_counting(parser)
    em = parser.add_argument_group("EM")
    add = em.add_argument
    add("--em", action="store_true", help="learn from missing cells and hidden variables by EM")
    about = "a node of N states, or of the labels A,B, whose column is absent or ignored"
    options.add_pairs(em, "--hidden", metavar="NODE=N", help=about)
    add("--start", metavar="MODEL", help=f"the model to begin with: {MODEL_FILE}")
    add("--seed", type=options.whole, help="for the start of hidden variables (default: 0)")
    add("--max-iter", type=options.whole, metavar="N", help="the most iterations (default: 1000)")
    about = "stop once a step moves under this share of any table (default: 1e-10)"
    add("--tol", type=options.number, metavar="X", help=about)


def update(parser: Parser) -> None:
    """Add rows to a fitted model, which keeps its counts and its prior.

    example: bncount update 2025.npz 2026.csv -o both.npz
    """
    parser.add_argument("model", metavar="MODEL", help="a .npz file from fit")
    options.add_data(parser)
    options.add_output(parser, f"save the model as {MODEL_FILE}, in place of printing its tables")
    options.add_counting_rows(parser, as_in_fit=True)


def count(parser: Parser) -> None:
    """Count each node with its parents.

    Only counts with the same bins add up. Give the edges, or take the bins of
    earlier counts: bncount count may.npz june.csv --ignore-states -o june.npz

    example: bncount count edges.csv '2026/*.parquet' -o 2026.npz
    """
    parser.add_argument("graph", metavar="GRAPH", help=GRAPH)
    options.add_data(parser)
    options.add_output(parser, "save the counts as a .npz file, in place of printing their tables")
    about = "count each of its labels apart; -o then names a folder for COLUMN=LABEL.npz"
    parser.add_argument("--by", metavar="COLUMN", help=about)
    options.add_counting(parser)


def drift(parser: Parser) -> None:
    """Test which nodes' tables differ between two sets of counts.

    A low p_value tells that a node's table has changed, and distance how much.
    Weights make the p-values wrong, unless they are numbers of repeated rows.

    example: bncount drift 2025.npz 2026.npz
    """
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a .npz file of counts, or of a fitted model")
    add("after", metavar="AFTER", help="another, of the same graph and other rows")
    options.add_row_output(parser)
