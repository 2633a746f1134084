"""A network with the evidence of one question, in the one form that inference takes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bncount.core.layout import Family, Layout, flatten
from bncount.inference.contraction import Network
from bncount.inference.evidence import Evidence, one_row


class Given(NamedTuple):
    """A directed network, in which table `v` is over `(*parents, v)`, and some observed codes.

    The model's nodes are the first variables. Any other table, such as a potential or a node's
    likelihoods, belongs to an extra child that has one state and is observed.
    """

    layout: Layout
    cells: np.ndarray
    observed: Mapping[int, int]
    kept: Mapping[int, np.ndarray] = {}  # the model's codes, where a variable has only some states

    @property
    def network(self) -> Network:
        return Network(self.layout, self.cells)

    @property
    def evidence(self) -> Evidence:
        return one_row(self.observed, len(self.layout.sizes))

    def times(self, families: tuple[Family, ...], *cells: np.ndarray) -> "Given":
        """The same with more tables, whose `cells` lie end to end."""
        layout = with_children(self.layout, families)
        children = dict.fromkeys(range(len(self.layout.sizes), len(layout.sizes)), 0)
        return Given(
            layout, flatten([self.cells, *cells]), {**self.observed, **children}, self.kept
        )

    def widened(self, values: np.ndarray, variables: Family, sizes: Sequence[int]) -> np.ndarray:
        """A table over `variables`, with zeros for the states that were not kept."""
        if not self.kept or self.kept.keys().isdisjoint(variables):
            return values
        table = np.zeros([sizes[v] for v in variables])
        table[np.ix_(*(self.kept.get(v, np.arange(sizes[v])) for v in variables))] = values
        return table


def as_directed(layout: Layout, cells: np.ndarray, observed: Mapping[int, int]) -> Given:
    """A Markov network, whose variables become roots with tables of ones."""
    roots = Layout(tuple((v,) for v in range(len(layout.sizes))), layout.sizes)
    return Given(roots, np.ones(sum(layout.sizes)), observed).times(layout.families, cells)


@lru_cache(maxsize=8)
def with_children(layout: Layout, families: tuple[Family, ...]) -> Layout:
    """The same network, with a further child of one state for each of `families`."""
    added = ((*family, child) for child, family in enumerate(families, len(layout.sizes)))
    return Layout((*layout.families, *added), layout.sizes + (1,) * len(families))
