"""The options of every call that reads rows."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from bncount.core.errors import DataError, Remedy, check_choice, closest, preview
from bncount.core.labels import FoundStates, Label, Name
from bncount.data.wanted import AllBut, Names

Missing: TypeAlias = Literal["raise", "drop", "available"]
Unknown: TypeAlias = Literal["raise", "missing"]

_POLICIES = {
    "drop": "pass missing='drop' to skip such rows",
    "available": "missing='available' to count each family on the rows where it is complete",
    "sum": "missing='sum' to sum it out",
}
_BY_EM = Remedy(
    "use fit_em to learn from every observed cell", "use fit --em to learn from every observed cell"
)


@dataclass(frozen=True)
class Reading:
    """What to read, and how. `count` describes the options that users give."""

    columns: Names  # None for all but the weights
    states: Mapping[Name, Sequence[Label]]
    weights: Any = None
    missing: str = "sum"  # which leaves each gap as the code -1, for the statistic to deal with
    unknown: str = "raise"
    progress: bool | None = None
    policies: tuple[str, ...] = ("sum",)  # the values of `missing` that the call offers
    answers_rows: bool = False  # whether each row gets an answer, so that none may be skipped
    to_host: bool = False  # whether rows on a device have to come to the host
    # Given the columns and their numbers of states so far, it refuses a job that is too large.
    check_sizes: Callable[[Sequence[Name], tuple[int, ...]], None] | None = None
    has_graph: bool = True  # without which `fit_em` is no remedy for gaps

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, *self.policies)
        check_choice("unknown", self.unknown, "raise", "missing")

    def with_weights(self) -> Names:
        """The columns, and that of the weights if they are one."""
        if self.columns is None or not names_a_column(self.weights):
            return self.columns
        if isinstance(self.columns, AllBut):
            return self.columns.needing(self.weights)
        return list(dict.fromkeys([*self.columns, self.weights]))

    def remedies_for_gaps(self) -> list[str | Remedy]:
        offered = [text for policy, text in _POLICIES.items() if policy in self.policies]
        return [*offered, _BY_EM] if "available" in self.policies and self.has_graph else [*offered]


def check_states(nodes: Collection[Name], states: Mapping[Name, Sequence[Label]]) -> None:
    """States may cover more than the nodes. If they also leave some out, a spare name is a typo."""
    if states and any(node not in states for node in nodes):
        known = {*nodes, *(name for name in states if isinstance(states[name], FoundStates))}
        if spare := [name for name in states if name not in known]:
            close = closest(spare[0], list(nodes))
            raise DataError(
                f"states= names {preview(spare)}, not among the graph's nodes {preview(nodes)}"
                + ("" if close is None else f". Did you mean {close!r}?"),
                *["leave those out of states="] * (close is None),
            )


def names_a_column(weights: Any) -> bool:
    if weights is None or not isinstance(weights, Hashable):
        return False
    return isinstance(weights, str) or not hasattr(weights, "__len__")
