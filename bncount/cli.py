"""The `bncount` command."""

import argparse
from collections.abc import Sequence

from bncount.demo import run_demo


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="bncount", description="Learn the tables of discrete Bayesian networks."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="draw rows from a small network, and learn it back")
    parser.parse_args(arguments)
    run_demo()
