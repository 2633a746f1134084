"""The arguments of the commands that apply a model to rows, or draw rows."""

from bncount.cli.arguments import options
from bncount.cli.arguments.options import MODEL_FILE, Parser


def score(parser: Parser) -> None:
    """Give the log-likelihood of data under a model.

    example: bncount score garden.bif held-out.csv
    """
    options.add_model(parser)
    options.add_data(parser)
    parser.add_argument("--per-row", action="store_true", help="write each row's log-probability")
    parser.add_argument("--by-node", action="store_true", help="the same, with each node's term")
    options.add_keep(parser)
    options.add_row_output(parser)
    options.add_weights(parser)
    about = "sum a missing cell out, skip its row, or stop"
    options.add_choice(parser, "--missing", "sum drop raise", about)
    options.add_unknown(parser)


def predict(parser: Parser) -> None:
    """Give each row's most probable label of a node.

    example: bncount predict garden.bif new.csv --target rain --proba
    """
    options.add_model(parser)
    options.add_data(parser)
    parser.add_argument("-t", "--target", required=True, metavar="NODE", help="the node to predict")
    parser.add_argument("--proba", action="store_true", help="add each state's probability")
    options.add_hidden(parser)
    options.add_keep(parser)
    options.add_row_output(parser)
    options.add_unknown(parser)
    about = "for a row that rules out every state: stop, or answer as if nothing were observed"
    options.add_choice(parser, "--impossible", "raise marginal", about)


def impute(parser: Parser) -> None:
    """Fill each row's missing cells with their most probable labels.

    example: bncount impute garden.bif gaps.csv --keep id -o filled.csv
    """
    options.add_model(parser)
    options.add_data(parser)
    options.add_hidden(parser)
    options.add_keep(parser)
    options.add_row_output(parser)
    options.add_unknown(parser)
    about = "for a row that no labels make possible: stop, or leave its gaps"
    options.add_choice(parser, "--impossible", "raise keep", about)


def sample(parser: Parser) -> None:
    """Draw rows from a model.

    example: bncount sample garden.bif -n 1e6 --seed 0 -o rows.parquet
    """
    options.add_model(parser)
    add = parser.add_argument
    add("-n", "--rows", type=options.whole, required=True, metavar="N", help="how many to draw")
    about = "the same seed and N give the same rows (default: random)"
    add("--seed", type=options.whole, help=about)
    options.add_evidence(parser)
    options.add_row_output(parser)
    options.add_progress(parser)


def demo(parser: Parser) -> None:
    """Draw rows from a small network, and learn it back.

    example: bncount demo -o garden.bif
    """
    options.add_output(parser, f"save the learned model as {MODEL_FILE}")
