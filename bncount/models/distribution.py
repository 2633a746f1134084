"""What a Model and a MarkovNetwork both answer."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from bncount.core.flat_tables import Flat, Tables, flat
from bncount.core.table import Table
from bncount.data.reading import Reading, Unknown
from bncount.models.counts import Counts
from bncount.models.flat_counts import FlatCounts
from bncount.models.log_prob import log_prob, total_log_prob
from bncount.models.posteriors import query
from bncount.models.scores import log_likelihood


class Distribution(Tables[Flat]):
    """A row's probability is the product of its cell in each table, over the total of all rows."""

    def log_likelihood(
        self,
        data: Any,
        *,
        weights: Any = None,
        missing: Literal["sum", "drop", "raise"] = "sum",
        unknown: Unknown = "raise",
        progress: bool | None = None,
    ) -> float:
        """The natural log of the probability of data or Counts; -inf if a row is impossible.

        Missing cells are summed out, as in `log_prob`, unless `missing` is `"drop"` or `"raise"`.
        """
        if isinstance(data, Counts):
            if weights is not None:
                raise TypeError("weights= applies to rows, not Counts; pass it to count()")
            flat(data).check_whole_rows()
            return log_likelihood(self._cells_of(flat(data)), self._flat.cells)
        policies = "sum", "drop", "raise"
        reading = Reading(
            self._flat.nodes, self._flat.states, weights, missing, unknown, progress, policies
        )
        return total_log_prob(self._flat, data, reading)[0]

    def log_prob(
        self, data: Any, *, unknown: Unknown = "raise", progress: bool | None = None
    ) -> np.ndarray:
        """The natural log of each row's probability, as float64; -inf if it is impossible.

        `data` is any local source that `count` takes, and its rows keep their order. Missing
        cells are summed out exactly, as are unknown labels with `unknown="missing"`.
        """
        return log_prob(self._flat, data, unknown, progress)

    def query(self, variables: Any, *, evidence: Mapping[Any, Any] | None = None) -> Table:
        """The exact joint distribution of `variables`, a node or a list of them, given `evidence`.

        `evidence` maps nodes to labels; None or NaN leaves a node unobserved. Impossible
        evidence raises a DataError, as does a query that needs a table of over 2^28 cells.
        """
        return query(self._flat, variables, evidence)

    def _cells_of(self, counts: FlatCounts) -> np.ndarray:
        raise TypeError(f"a {type(self).__name__} scores rows; Counts belong to a directed graph")
