"""Maximum likelihood for a Markov network: count the cliques, then match their marginals."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np

from bncount.core.aliases import CliquesLike, Data, Weights
from bncount.core.cliques import Cliques, as_cliques
from bncount.core.errors import check_stopping
from bncount.core.flat_tables import known_states
from bncount.core.labels import Name, StatesLike
from bncount.core.layout import Layout, shared_layout
from bncount.data.reading import Reading, Unknown
from bncount.learn.markov.potentials import fit_potentials
from bncount.models.markov import MarkovNetwork, Potentials, check_reach, network_of
from bncount.models.priors import BDeu, check_with_prior, checked_pseudo_counts, spread_evenly
from bncount.passes.family_tables import FamilyTables
from bncount.passes.reduce import reduce


def fit_markov(
    cliques: CliquesLike,
    data: Data,
    *,
    states: StatesLike | None = None,
    weights: Weights | None = None,
    prior: float | BDeu = 0.0,
    max_iter: int = 1000,
    tol: float = 1e-8,
    missing: Literal["raise", "drop"] = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> MarkovNetwork:
    """Learn a Markov network's table for each clique, by maximum likelihood, from one pass.

    Without a prior, an empty cell gets the potential 0. Sparse data can also drive the probability
    of other settings towards 0, and the fit follows that limit to within `tol`. A prior such as
    `BDeu(1)` avoids both. On sparse data, a pseudo-count of 0.0001 can take ten times as many
    iterations as one of 1.

    A clique may have 51 variables, and the elimination of the network 2^28 cells in all. More is
    refused before any row is read if `states` shows it, and otherwise at the first batch that does.

    Args:
        cliques: Tuples of names, an undirected networkx graph for its maximal cliques, or a
            MarkovNetwork, which also gives its states. A variable with no links is `("a",)`.
            Cliques may be nested, and a repeat is left out.
        data: Any source that `fit` takes.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array.
        prior: Adds rows spread evenly over all settings: `ess` of them for `BDeu(ess)`, and for a
            number, enough to add it to each cell of the largest table. Smaller tables then get more
            in each cell, so that overlapping cliques still agree.
        max_iter: The most iterations. A decomposable model needs none.
        tol: How far the probability of any event within a clique may be from its share of the data.
            The fit stops at 1e-14 in any case.
        missing: `"raise"`, or `"drop"` to skip rows with a missing cell.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        The MarkovNetwork whose clique marginals are those of the data and the prior's rows.

    Raises:
        DataError: `fit` would refuse the rows, or the network is too dense for exact inference.

    Warns:
        RuntimeWarning: The fit did not come within `tol`. The closest one is returned, and its
            `converged` is false.

    Example:
        >>> import bncount as bn
        >>> votes = {"ann": list("yyynnnyn"), "bo": list("yynnnyyn"), "cy": list("ynynyyyn")}
        >>> network = bn.fit_markov([("ann", "bo"), ("bo", "cy"), ("cy", "ann")], votes, prior=1)
        >>> network.query("bo", evidence={"ann": "y"}).values.round(3).tolist()
        [0.333, 0.667]
    """
    if not isinstance(prior, Real | BDeu):
        raise TypeError(
            f"prior= is a number or a BDeu, not a {type(prior).__name__}: pseudo-counts for each"
            " clique could disagree where cliques overlap"
        )
    prior = prior if isinstance(prior, BDeu) else checked_pseudo_counts("prior=", prior)
    check_stopping(max_iter, tol)
    structure, declared = as_cliques(cliques), known_states(cliques, states)
    policies, check = ("raise", "drop"), partial(_check_sizes, structure)
    reading = Reading(
        structure.nodes, declared, weights, missing, unknown, progress, policies, check_sizes=check
    )
    counts, vocabularies, n_rows = reduce(data, reading, partial(FamilyTables, structure.families))
    found = {node: own.states for node, own in vocabularies.items()}
    layout = shared_layout(structure.families, tuple(map(len, found.values())))
    targets = _shares(layout, counts, n_rows, prior)
    cells, distance, iterations = fit_potentials(layout, targets, max_iter, tol)
    if distance > tol:
        remedy = "max_iter= or tol=" if iterations == max_iter else "tol=, as rounding stopped it"
        warnings.warn(
            f"fit_markov did not converge in {iterations:,} iterations: a clique's marginal is"
            f" {distance:.2g} from the data's, over tol={tol:g}; raise {remedy}",
            RuntimeWarning,
            stacklevel=2,
        )
    return network_of(Potentials(structure, found, cells, (bool(distance <= tol), iterations)))


def _check_sizes(cliques: Cliques, _: Sequence[Name], sizes: tuple[int, ...]) -> None:
    check_reach(cliques, tuple(size or 1 for size in sizes))


def _shares(layout: Layout, counts: np.ndarray, n_rows: float, prior: float | BDeu) -> np.ndarray:
    """Each cell's share of the rows, with those of the prior.

    The prior adds the same rows to every clique, so cliques still agree on shared variables.
    """
    imagined = prior.ess if isinstance(prior, BDeu) else prior * max(layout.cells)
    check_with_prior(n_rows + imagined)
    return (counts + spread_evenly(imagined, layout)) / (n_rows + imagined)
