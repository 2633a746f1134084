"""What a Model and a MarkovNetwork both answer.

What needs JAX is imported where it is called, so a model can be opened and queried without it.
"""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from bncount.core.aliases import Data, OneOrMoreNames, Seed, Weights
from bncount.core.flat_tables import Flat, Tables, flat
from bncount.core.labels import Label, Name
from bncount.core.table import Table
from bncount.data.reading import Reading, Unknown
from bncount.models.counts import Counts
from bncount.models.evidence import EvidenceLike
from bncount.models.flat_counts import FlatCounts
from bncount.models.questions import best_labels, marginals, probability, query
from bncount.models.renaming import Renames, Renaming, StateRenames

if TYPE_CHECKING:
    from bncount.data.sources.dataset import Dataset


class Distribution(Tables[Flat]):
    """A row's probability is the product of its cell in each table, scaled to sum to 1."""

    def log_likelihood(
        self,
        data: Data | Counts,
        *,
        weights: Weights | None = None,
        missing: Literal["sum", "drop", "raise"] = "sum",
        unknown: Unknown = "raise",
        progress: bool | None = None,
    ) -> float:
        """The natural log of the probability of all the rows, in bounded memory.

        Args:
            data: Any source that `fit` takes, with a column for each node. A Model also takes
                Counts of its graph.
            weights: The name of a column or, for one table in memory, an array.
            missing: `"sum"` to sum a missing cell out, `"drop"` to skip its row, or `"raise"`.
            unknown: For a label outside the model's states, `"raise"` or `"missing"`.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

        Returns:
            The weighted sum of `log_prob`, which is -inf if a row is impossible.

        Raises:
            DataError: A column is absent, or has a cell that `missing` or `unknown` refuses.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[coin]", {"coin": ["heads", "tails"]})
            >>> round(model.log_likelihood({"coin": ["heads", "heads"]}), 3)
            -1.386
        """
        if isinstance(data, Counts):
            if weights is not None:
                raise TypeError("weights= applies to rows, not Counts; pass it to count()")
            flat(data).check_whole_rows()
            return self._log_likelihood_of(flat(data))
        from bncount.models.log_prob import total_log_prob

        policies = "sum", "drop", "raise"
        reading = Reading(
            self._flat.nodes, self._flat.states, weights, missing, unknown, progress, policies
        )
        return total_log_prob(self._flat, data, reading)[0]

    def log_prob(
        self,
        data: Data,
        *,
        by_node: bool = False,
        unknown: Unknown = "raise",
        progress: bool | None = None,
    ) -> np.ndarray:
        """The natural log of each row's probability. Missing cells are summed out exactly.

        Args:
            data: Any source that `fit` takes but Dask and Spark, with a column for each node.
            by_node: For a Model, whether to split each row's value into a term for each node:
                ln P(its cell | the row's cells of earlier nodes). Where its parents are observed,
                that is the log of its cell in its table. A missing cell has 0. The nodes go in the
                graph's order, except that each waits for its parents.
            unknown: For a label outside the model's states, `"raise"` or `"missing"`.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

        Returns:
            A float64 array in the order of the rows, with -inf for an impossible one. With
            `by_node` it is `(rows, nodes)`, with columns in the order of `states`.

        Raises:
            DataError: A column is absent, or has a label that `unknown` refuses.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[coin]", {"coin": ["heads", "tails"]})
            >>> model.log_prob({"coin": ["heads", None]}).round(3).tolist()
            [-0.693, 0.0]
        """
        from bncount.models.log_prob import log_prob
        from bncount.models.row_answers import log_prob_by_node

        return (log_prob_by_node if by_node else log_prob)(self._flat, data, unknown, progress)

    def query(self, variables: OneOrMoreNames, evidence: EvidenceLike | None = None) -> Table:
        """The exact joint distribution of some nodes, given what is known of others.

        Evidence of probability 0 is an error, even where it has no bearing on `variables`.

        A sparse table is sliced over its nodes that are not observed, and a set of labels counts
        only as those labels. A table that the answer does not depend on needs no slice, so `sample`
        draws a node as usual unless the evidence is on it or below it. A parent with no parents or
        other children is summed out of the table itself, unless the answer is about it, as that of
        `most_probable`, `impute` and `sample` is. For `marginals` this holds if no evidence is on
        the table's node or below it.

        Args:
            variables: A node, or a list of nodes.
            evidence: For each of some nodes, its label, a set of the labels that it may have, or a
                dict from label to likelihood, in which a label that is left out has 0. A Table of
                one axis serves as such a dict. None or NaN leaves a node unobserved.

        Returns:
            A Table with an axis for each of `variables`, in that order.

        Raises:
            KeyError: A name is not a node.
            DataError: A label is not among its node's states, the evidence is impossible, or the
                query needs a table of over 2^28 cells.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> model = bn.fit("[rain][wet|rain]", data)
            >>> model.query("rain", {"wet": "yes"})
            rain=no  rain=yes
                0.5       0.5
            >>> model.query("rain", {"wet": {"no": 0.25, "yes": 0.75}})
            rain=no  rain=yes
              0.625     0.375
        """
        return query(self._flat, variables, evidence)

    def marginals(self, evidence: EvidenceLike | None = None) -> dict[Name, Table]:
        """The exact distribution of every node, for about the cost of a few queries.

        Args:
            evidence: As in `query`: a label, a set of labels or likelihoods for each of some nodes.

        Returns:
            A Table for each node, the observed ones included, in the order of `states`.

        Raises:
            KeyError: A name is not a node.
            DataError: A label is not among its node's states, the evidence is impossible, or the
                answer needs tables of over 2^28 cells in all.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> model = bn.fit("[rain][wet|rain]", data)
            >>> model.marginals({"wet": "yes"})["rain"]
            rain=no  rain=yes
                0.5       0.5
        """
        return marginals(self._flat, evidence)

    def probability(self, evidence: EvidenceLike, *, log: bool = False) -> float:
        """The exact probability of some evidence.

        Args:
            evidence: As in `query`. Likelihoods weigh each state's probability, and are not scaled.
            log: Whether to give the natural log. It is exact even where the probability itself
                is under 1e-308, and so too small for a float.

        Returns:
            P(evidence), which is 0 if it is impossible, or its logarithm.

        Raises:
            KeyError: A name is not a node.
            DataError: A label is not among its node's states, or the answer needs a table of over
                2^28 cells.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[sky]", {"sky": ["clear", "clear", "rain", "snow"]})
            >>> model.probability({"sky": {"rain", "snow"}})
            0.5
        """
        return probability(self._flat, evidence, log)

    def most_probable(self, evidence: EvidenceLike | None = None) -> dict[Name, Label]:
        """The most probable labels of all nodes together, which may not be each node's own best.

        A tie goes to the earlier state, node by node, in an order that depends only on the model.

        Args:
            evidence: As in `query`: a label, a set of labels or likelihoods for each of some nodes.

        Returns:
            A label for each node, the observed ones included, in the order of `states`.

        Raises:
            KeyError: A name is not a node.
            DataError: A label is not among its node's states, the evidence is impossible, or the
                answer needs a table of over 2^28 cells.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> bn.fit("[rain][wet|rain]", data).most_probable({"rain": "yes"})
            {'rain': 'yes', 'wet': 'yes'}
        """
        return best_labels(self._flat, evidence)

    def impute(
        self,
        data: Data,
        *,
        hidden: Collection[Name] = (),
        unknown: Unknown = "raise",
        impossible: Literal["raise", "keep"] = "raise",
        progress: bool | None = None,
    ) -> Dataset:
        """Fill each row's missing cells together, as `most_probable` would given its other cells.

        An absent column is filled throughout. No row's answer depends on the other rows.

        Args:
            data: Any source that `fit` takes but Dask and Spark. Rows keep their order.
            hidden: Nodes to fill throughout, whose columns are not read. If the data has columns
                that the model lacks, each absent node must be named here, since it could be one
                of them under another name.
            unknown: For a label outside the model's states, `"raise"`, or `"missing"` to fill it.
            impossible: For a row in which the tables that hold its gaps rule out every way to fill
                them, `"raise"`, or `"keep"` to leave its gaps.
            progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

        Returns:
            A Dataset with a column for each node. Its `to_pandas()` has the labels.

        Raises:
            KeyError: A name in `hidden` is not a node.
            DataError: `unknown` or `impossible` refuses a row, a column seems to be misnamed, or
                a row needs a table of over 2^28 cells.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> model = bn.fit("[rain][wet|rain]", data)
            >>> model.impute({"rain": ["yes", None], "wet": [None, "no"]}).codes.tolist()
            [[1, 1], [0, 0]]
        """
        from bncount.models.row_answers import impute

        return impute(self._flat, data, hidden, unknown, impossible, progress)

    def sample(self, n: int, *, seed: Seed, evidence: EvidenceLike | None = None) -> Dataset:
        """Draw independent rows. Given evidence, they are exact however unlikely it is.

        Args:
            n: How many.
            seed: An integer, a NumPy Generator, or None for fresh entropy. The same `n` and
                integer give the same rows on any number of cores.
            evidence: As in `query`: a label, a set of labels or likelihoods for each of some nodes.

        Returns:
            A Dataset with a column for each node. Its `to_pandas()` has the labels.

        Raises:
            ValueError: `n` is negative.
            KeyError, DataError: As in `marginals`.

        Example:
            >>> import bncount as bn
            >>> data = {"rain": ["no", "no", "no", "yes"], "wet": ["no", "no", "yes", "yes"]}
            >>> model = bn.fit("[rain][wet|rain]", data)
            >>> model.sample(1000, seed=0)
            Dataset(1,000 rows, columns=['rain', 'wet'])
            >>> model.sample(2, seed=0, evidence={"wet": "no"}).codes.tolist()
            [[0, 0], [0, 0]]
        """
        from bncount.models.samples import sample_parts

        [rows] = sample_parts(self._flat, n, seed, max(operator.index(n), 1), evidence)
        return rows

    def rename(self, nodes: Renames | None = None, states: StateRenames | None = None) -> Self:
        """A copy under other names. A Model's counts and prior follow, so it can still `update`.

        New labels count as declared, so `update` refuses rows that still have the old ones.

        Args:
            nodes: A dict from old names to new ones, or a function from one to the other.
            states: For each of some nodes, by its old name: a dict from old labels to new ones, a
                function, or a list of all its new labels. One function serves for all nodes.

        Returns:
            The copy, with the same numbers in the same order. This one is unchanged.

        Raises:
            KeyError: An old name is not a node.
            DataError: An old label is not a state, or two nodes or states would get the same name.

        Example:
            >>> import bncount as bn
            >>> model = bn.fit("[age]", {"age": ["(0, 5]", "(5, 9]"]})
            >>> model.rename({"age": "Age"}, {"age": ["infant", "child"]})["Age"]
            Age=infant  Age=child
                   0.5        0.5
        """
        return self._renamed(Renaming(self._flat, nodes, states))

    def _renamed(self, renaming: Renaming) -> Self:
        raise NotImplementedError

    def _log_likelihood_of(self, counts: FlatCounts) -> float:
        raise TypeError(f"a {type(self).__name__} scores rows; Counts belong to a directed graph")
