"""Scores of count tables. Logarithms are natural, and higher is better."""

import math
from typing import Literal, TypeAlias

import numpy as np

from bncount.core.errors import DataError
from bncount.core.layout import Layout
from bncount.priors import BDeu

Score: TypeAlias = Literal["loglik", "aic", "bic", "k2"] | BDeu


def total_score(layout: Layout, cells: np.ndarray, n_rows: float, score: Score) -> float:
    if isinstance(score, BDeu):
        return _log_evidence(layout, cells, score._per_cell(layout))
    if score == "k2":
        return _log_evidence(layout, cells, np.ones(len(cells)))
    if score not in ("loglik", "aic", "bic"):
        raise ValueError(f"score must be 'loglik', 'aic', 'bic', 'k2' or BDeu(ess), not {score!r}")
    if score == "bic" and not n_rows:
        raise DataError("BIC is undefined for counts of no rows")
    penalty = math.log(n_rows) / 2 if score == "bic" else 1 if score == "aic" else 0
    seen = cells > 0
    totals = np.repeat(layout.row_sums(cells), layout.row_lengths)
    best = log_likelihood(cells[seen], cells[seen] / totals[seen])
    return best - penalty * layout.n_parameters


def log_likelihood(cells: np.ndarray, probabilities: np.ndarray) -> float:
    """The sum of count x log-probability, in which 0 log 0 is 0."""
    seen = cells > 0
    with np.errstate(divide="ignore"):
        return float(np.sum(cells[seen] * np.log(probabilities[seen])))


def _log_evidence(layout: Layout, cells: np.ndarray, prior: np.ndarray) -> float:
    """The Bayesian Dirichlet score: the likelihood with the tables integrated out."""
    from scipy.special import gammaln  # slow to import, and needed only here

    def log_rising_factorials(start: np.ndarray, steps: np.ndarray) -> float:
        seen = steps > 0
        return float(np.sum(gammaln(start[seen] + steps[seen]) - gammaln(start[seen])))

    rows = log_rising_factorials(layout.row_sums(prior), layout.row_sums(cells))
    return log_rising_factorials(prior, cells) - rows
