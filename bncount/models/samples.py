"""Random rows. Given evidence, they come from a network whose distribution is the posterior."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from bncount.core.flat_tables import FlatTables
from bncount.core.layout import Layout
from bncount.data.sources.dataset import Dataset, trusted_dataset
from bncount.engine.sample import Sampler, brood_cells
from bncount.engine.sparse_sample import SparseSampler
from bncount.inference.evidence import one_row
from bncount.inference.pruning import needed_tables
from bncount.inference.queries import conditioned
from bncount.models.evidence import EvidenceLike, coded_evidence, given_of, impossible_evidence

# Each model's last sampler, with what it was made for.
_last_used: WeakKeyDictionary[FlatTables, tuple[Any, Sampler]] = WeakKeyDictionary()


def sample_parts(
    model: FlatTables, n: int, seed: Any, most: int, evidence: EvidenceLike | None = None
) -> Iterator[Dataset]:
    """The rows of `sample`, at most `most` at a time."""
    if operator.index(n) < 0:
        raise ValueError(f"the number of rows must be 0 or more, not {n}")
    sampler = _sampler(model, evidence, brood_cells(int(n)))
    start = np.uint64(np.random.default_rng(seed).bit_generator.random_raw())
    for first in range(0, max(n, 1), most):
        yield trusted_dataset(sampler.codes(start, first, min(most, n - first)).T, model.states)


def _sampler(model: FlatTables, evidence: EvidenceLike | None, most_cells: int) -> Sampler:
    observed, likelihoods = coded_evidence(model, evidence)
    key = most_cells, observed, {v: weights.tobytes() for v, weights in likelihoods.items()}
    last_key, sampler = _last_used.get(model, (None, None))
    if sampler is None or key != last_key:
        network: tuple[Layout, np.ndarray] | None = model.held_layout, model.held
        kept: Mapping[int, np.ndarray] = {}
        if observed or likelihoods or not model.structure.is_directed:
            given = given_of(model, evidence, "sample")
            network, kept = conditioned(given, len(model.nodes)), given.kept
        if network is None:
            raise impossible_evidence(evidence)
        if model.sparse:
            needed = needed_tables(model.layout, one_row(observed, len(model.nodes)), likelihoods)
            left = model.sparse.keys() - needed
            sampler = SparseSampler(model, network, kept, left, most_cells)
        else:
            sampler = Sampler(*network, most_cells)
        _last_used[model] = key, sampler
    return sampler
