"""A Markov network with its tables."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache, partial
from typing import cast

import numpy as np

from bncount.core.aliases import OneOrMoreNames
from bncount.core.cliques import Clique, Cliques
from bncount.core.display import counted, listing
from bncount.core.errors import DataError, preview
from bncount.core.flat_tables import FlatTables
from bncount.core.labels import Label, Name, States
from bncount.core.layout import Layout, flatten, holders_of, shared_layout
from bncount.core.limits import MOST_AXES
from bncount.core.table import Table, aligned, has_states, wrapped
from bncount.inference.blocks import MAX_PRODUCT_CELLS, spelled_cells, sum_product
from bncount.inference.contraction import Network
from bncount.inference.evidence import one_row
from bncount.inference.plan import plan_contraction
from bncount.inference.pruning import every_table
from bncount.models.distribution import Distribution
from bncount.models.renaming import Renaming

_MOST_VARIABLES = MOST_AXES - 1


class Potentials(FlatTables):
    """The inside of a MarkovNetwork. `fit` is whether it converged, and in how many iterations."""

    structure: Cliques

    def __init__(
        self, cliques: Cliques, states: States, cells: np.ndarray, fit: tuple[bool, int] | None
    ) -> None:
        super().__init__(cliques, states, cells)
        self.fit = fit

    @cached_property
    def log_total(self) -> float:  # type: ignore[override]
        network, nothing = Network(self.layout, self.cells), one_row({}, len(self.nodes))
        return sum_product(network, nothing, partial(every_table, self.layout)).logs().item()


class MarkovNetwork(Distribution[Potentials]):
    """An undirected model: a distribution in proportion to a product of tables, its potentials.

    `network["a", "b"]` is the Table of that clique. A network is immutable. `fit_markov` learns
    one, and the constructor builds one by hand.

    Args:
        potentials: A Table for each clique, of finite numbers that are not negative. States are
            matched by label.

    Raises:
        DataError: Two tables are over the same clique or disagree on a variable's states, a cell
            is negative or not finite, the product is always 0, or the network is too dense for
            exact inference.

    Example:
        >>> import bncount as bn
        >>> agree = bn.Table([[3, 1], [1, 3]], {"a": 2, "b": 2})
        >>> bn.MarkovNetwork([agree]).query("b", evidence={"a": 0})
         b=0   b=1
        0.75  0.25
    """

    _HEADS = "clique", "shape"

    def __init__(self, potentials: Iterable[Table]) -> None:
        tables = list(potentials) if isinstance(potentials, Iterable) else [None]
        if not all(isinstance(table, Table) for table in tables):
            raise TypeError("MarkovNetwork() takes a list of Tables; fit_markov() takes cliques")
        cliques, states = Cliques(table.names for table in tables), _shared_states(tables)
        if len(cliques.sets) < len(tables):
            again = next(t.names for i, t in enumerate(tables) if cliques.number(t.names) < i)
            raise DataError(f"two potentials are over {preview(again)}", "give their product")
        check_reach(cliques, tuple(map(len, states.values())))
        cells = flatten(_checked(table, states) for table in tables)
        self._flat = Potentials(cliques, states, cells, None)
        if self._flat.log_total == -math.inf:
            raise DataError("the potentials rule out every setting: their product is always 0")

    @property
    def cliques(self) -> tuple[Clique, ...]:
        """The variables of each potential, in the order of its axes."""
        return self._flat.structure.sets

    @property
    def nodes(self) -> tuple[Name, ...]:
        """The variables, in the order in which the cliques first name them."""
        return self._flat.structure.nodes

    @property
    def potentials(self) -> tuple[Table, ...]:
        """The Table of each clique. Many choices of them give the same distribution."""
        return tuple(map(self._flat.table, range(len(self.cliques))))

    @property
    def log_partition(self) -> float:
        """ln Z, where Z is the product of the potentials, summed over all settings."""
        return self._flat.log_total

    @property
    def converged(self) -> bool | None:
        """Whether the fit came within `tol`; None for a network built by hand."""
        return None if self._flat.fit is None else self._flat.fit[0]

    @property
    def n_iter(self) -> int | None:
        """The iterations that the fit took; None for a network built by hand."""
        return None if self._flat.fit is None else self._flat.fit[1]

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, as in a log-linear model. Empty cells do not lower it."""
        return _dimension(self._flat.layout) - 1

    def __getitem__(self, clique: OneOrMoreNames) -> Table:
        """A clique's Table, with the axes in the order asked for. `network["a"]` is `("a",)`'s."""
        is_lone = not isinstance(clique, tuple | list) or (
            isinstance(clique, tuple) and clique in self._flat.states
        )
        names = tuple(cast(Clique, [clique] if is_lone else clique))
        table = self._flat.table(self._flat.structure.number(names))
        states = {name: self._flat.states[name] for name in names}
        return wrapped(aligned(table, states), states)

    def __eq__(self, other: object) -> bool:
        """Whether the cliques and potentials are equal, which is more than equal distributions."""
        if not isinstance(other, MarkovNetwork):
            return NotImplemented
        theirs = other._flat.structure.numbers
        return self._flat.structure.numbers.keys() == theirs.keys() and all(
            self._flat.table(i) == other._flat.table(theirs[clique])
            for clique, i in self._flat.structure.numbers.items()
        )

    def _renamed(self, renaming: Renaming) -> MarkovNetwork:
        cliques, inside = Cliques(renaming.scopes()), self._flat
        return network_of(Potentials(cliques, renaming.states, inside.cells, inside.fit))

    def _summary(self) -> str:
        sizes = f"{counted(len(self.cliques), 'clique')}, {counted(self.n_parameters, 'parameter')}"
        return sizes + (", not converged" if self.converged is False else "")

    def _describe(self, position: int) -> list[str]:
        shape = " x ".join(map(str, self._flat.layout.shapes[position]))
        return [listing(self.cliques[position]), shape]


def network_of(potentials: Potentials) -> MarkovNetwork:
    network = MarkovNetwork.__new__(MarkovNetwork)
    network._flat = potentials
    return network


def check_reach(cliques: Cliques, sizes: tuple[int, ...]) -> None:
    """Refuse what is too large to count or to sum over. `sizes` may still be lower bounds."""
    widest = max(cliques.sets, key=len)
    if len(widest) > _MOST_VARIABLES:
        raise DataError(
            f"the clique {preview(widest)} is over the limit of {_MOST_VARIABLES} variables"
        )
    if math.prod(sizes) > 2**20:  # with fewer settings in all, no table of a sum can be large
        _check_density(shared_layout(cliques.families, sizes))


@lru_cache(maxsize=8)
def _check_density(layout: Layout) -> None:
    """A fit keeps the product of every step, so the limit is on all of those together."""
    nothing = one_row({}, len(layout.sizes))
    steps = plan_contraction(layout, nothing, every_table(layout, nothing), ()).steps
    cells = max(sum(math.prod(step.shape) for step in steps), layout.offsets[-1])
    if cells > MAX_PRODUCT_CELLS:
        size, widest = spelled_cells(cells), max(len(step.shape) for step in steps)
        raise DataError(
            f"the network is too dense for exact inference: it needs tables of {size} in all, the"
            f" widest over {widest} variables, and the limit is 2^28",
            "use fewer or smaller cliques",
            "merge states",
        )


def _shared_states(tables: list[Table]) -> States:
    """Each variable's labels, in the order of the first table that has them."""
    states: dict[Name, tuple[Label, ...]] = {}
    for table in tables:
        states.update({name: states.get(name, labels) for name, labels in table.states.items()})
    return states


def _checked(table: Table, states: States) -> np.ndarray:
    ours, what = {name: states[name] for name in table.names}, f"the potential over {table.names}"
    if ours != table.states and not has_states(table, ours):
        odd = next(name for name in ours if set(ours[name]) != set(table.states[name]))
        raise DataError(
            f"{what} gives {odd!r} the states {preview(table.states[odd])}, but an earlier one"
            f" gives it {preview(ours[odd])}"
        )
    if table.values.dtype.kind not in "biuf":
        raise TypeError(f"{what} must hold real numbers, not {table.values.dtype}")
    values = aligned(table, ours).astype(np.float64)
    if (wrong := values[~(np.isfinite(values) & (values >= 0))]).size:
        raise DataError(f"{what} holds {wrong[0]}; potentials must be finite and not negative")
    return values


def _dimension(layout: Layout) -> int:
    """The dimension of the space of log-potentials, the constant included.

    Each family adds its number of cells, less the dimension that it shares with earlier families.
    """

    @cache
    def spanned(sets: frozenset[frozenset[int]]) -> int:
        listed = sorted(sets, key=len, reverse=True)
        holders, total = holders_of(listed), 0
        earlier: dict[int, set[frozenset[int]]] = {v: set() for v in holders}
        for i, variables in enumerate(listed):
            shared = {variables & other for v in variables for other in earlier[v]}
            common = frozenset(v for v in variables if len(holders[v]) > 1)  # often the same
            for v in common:
                earlier[v].add(common)
            if variables not in shared:
                total += math.prod(layout.sizes[v] for v in variables)
                total -= spanned(frozenset(shared)) if shared else i > 0  # the constants
        return total

    return spanned(frozenset(map(frozenset, layout.families)))
