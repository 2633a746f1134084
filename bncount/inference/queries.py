"""One joint posterior."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bncount.core.layout import Layout
from bncount.inference.blocks import check_size, posteriors, sum_product
from bncount.inference.evidence import Evidence
from bncount.inference.pruning import linked_tables, needed_tables


def joint_posterior(
    layout: Layout, cells: np.ndarray, targets: Sequence[int], observed: Mapping[int, int]
) -> np.ndarray | None:
    """P(targets | observed), with an axis for each target; None if the evidence is impossible."""
    check_size(shape := [layout.sizes[v] for v in targets])
    column = np.fromiter(observed.values(), np.int32).reshape(-1, 1)
    absent = [v for v in range(len(layout.sizes)) if v not in observed]
    evidence = Evidence(list(observed), column, absent)
    free = [v for v in targets if v not in observed]
    linked = linked_tables(layout, evidence, free)
    values, impossible = posteriors(layout, cells, evidence, free, tables=lambda _: linked)
    if impossible[0] or not _rest_is_possible(layout, cells, evidence, linked):
        return None
    table = np.zeros(shape)
    cut = tuple(observed.get(v, slice(None)) for v in targets)
    table[cut] = values.reshape(table[cut].shape)
    return table


def _rest_is_possible(
    layout: Layout, cells: np.ndarray, evidence: Evidence, linked: Collection[int]
) -> bool:
    """Tables that cancel in the posterior can still rule the evidence out, if they hold a 0."""
    rest = {v: layout.table(cells, v) for v in needed_tables(layout, evidence) if v not in linked}
    # One possible setting settles it, and each variable's likeliest state usually gives one.
    states = {v: codes.item() for v, codes in evidence.codes.items()}
    for v, table in reversed(rest.items()):
        row = table[tuple(states[parent] for parent in layout.families[v][:-1])]
        if not row[states.setdefault(v, row.argmax())]:
            break
    else:
        return True
    doubtful = {v: evidence.everyone for v, table in rest.items() if not table.all()}
    return bool(sum_product(layout, cells, evidence, lambda _: doubtful).logs() > -np.inf)
