"""The answers to one question: a joint posterior, all posteriors, or a network to sample from.

The last two come from a backward pass. A step's product, divided by its totals, is the distribution
of the step's variable given the evidence and the step's other variables. Those are summed out
later, so these tables make up a Bayesian network whose distribution is the posterior.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from bncount.core.layout import Family, Layout, flatten
from bncount.inference.blocks import check_plan, posteriors, sum_product
from bncount.inference.contraction import Network, contract, from_logs
from bncount.inference.evidence import Evidence, one_row
from bncount.inference.given import Given
from bncount.inference.plan import Plan, Step, plan_contraction
from bncount.inference.pruning import every_table, linked_tables, needed_tables

_LEAST = np.array(5e-324)  # where a total is 0, so are its terms


def joint_posterior(given: Given, targets: Sequence[int]) -> np.ndarray | None:
    """P(targets | evidence), with an axis for each target; None if the evidence is impossible."""
    layout, observed, evidence = given.layout, given.observed, given.evidence
    free = [v for v in targets if v not in observed]
    needed = needed_tables(layout, evidence, free)
    linked = linked_tables(layout, evidence, free, needed)
    values, impossible = posteriors(given.network, evidence, lambda _: linked, free)
    rest = [v for v in needed if v not in linked]
    if impossible[0] or not _is_possible(given.network, evidence, rest):
        return None
    table = np.zeros([layout.sizes[v] for v in targets])
    cut = tuple(observed.get(v, slice(None)) for v in targets)
    table[cut] = values.reshape(table[cut].shape)
    return table


def _is_possible(network: Network, evidence: Evidence, rest: list[int]) -> bool:
    """Tables that cancel in the posterior can still rule the evidence out, if they hold a 0."""
    # One possible setting settles it, and each variable's likeliest state usually gives one.
    layout, cells, _ = network
    sizes, states = layout.sizes, dict(evidence.row)
    for v in reversed(rest):
        row = 0
        for parent in layout.families[v][:-1]:
            row = row * sizes[parent] + states[parent]
        start = layout.offsets[v] + row * sizes[v]
        if v not in states:
            states[v] = int(cells[start : start + sizes[v]].argmax())
        if not cells[start + states[v]]:
            break
    else:
        return True
    doubtful = {v: evidence.everyone for v in rest if not layout.table(cells, v).all()}
    return bool(sum_product(network, evidence, lambda _: doubtful).logs() > -np.inf)


def all_posteriors(given: Given) -> dict[int, np.ndarray] | None:
    """The posterior of each unobserved variable of several states; None if none is possible."""
    steps = _steps(given.layout, frozenset(given.observed))
    tables = _conditionals(Plan(given.layout, given.evidence, steps), given.network)
    if tables is None:
        return None
    found, scopes, joints = {}, dict[int, Family](), dict[Family, np.ndarray]()
    with np.errstate(under="ignore"):
        for axes, joint in reversed(tables.items()):
            v, parents = axes[0], axes[1:]
            if parents:
                if parents not in joints:  # the step of the first of them has them all
                    scope = scopes[parents[0]]
                    others = tuple([i for i, u in enumerate(scope) if u not in parents])
                    joints[parents] = np.add.reduce(joints[scope], others)
                joint *= joints[parents]
                found[v] = np.add.reduce(joint.reshape(len(joint), -1), 1)
            else:
                found[v] = joint
            scopes[v], joints[axes], joints[v,] = axes, joint, found[v]
    return found


@lru_cache(maxsize=16)
def _steps(layout: Layout, observed: frozenset[int]) -> list[Step]:
    """The steps depend only on which variables are observed, and not on their labels."""
    evidence = one_row(dict.fromkeys(observed, 0), len(layout.sizes))
    plan = plan_contraction(layout, evidence, every_table(layout, evidence), ())
    check_plan(plan, "query one node at a time", "observe more nodes")
    return plan.steps


def conditioned(given: Given, nodes: int) -> tuple[Layout, np.ndarray] | None:
    """The posterior of the first `nodes` variables, as a network; None if there is none.

    A variable with nothing observed at or below it keeps its table.
    """
    (layout, cells, observed, _), evidence = given, given.evidence
    needed = needed_tables(layout, evidence)
    plan = plan_contraction(layout, evidence, needed, ())
    check_plan(plan, "observe more nodes", "sample with no evidence, and keep the rows that agree")
    if (conditionals := _conditionals(plan, given.network)) is None:
        return None
    families, tables = list(layout.families[:nodes]), {}
    for axes, table in conditionals.items():
        table[0] += ~table.any(axis=0)  # no row comes to such a setting, but it must sum to 1
        families[axes[0]], tables[axes[0]] = (*axes[1:], axes[0]), np.moveaxis(table, 0, -1)
    for v in range(nodes):
        if v not in needed:
            tables[v] = layout.table(cells, v)
        elif v not in tables:
            families[v], tables[v] = (v,), certain(layout.sizes[v], observed.get(v, 0))
    return Layout(tuple(families), layout.sizes[:nodes]), flatten(tables[v] for v in range(nodes))


def certain(size: int, code: int) -> np.ndarray:
    table = np.zeros(size)
    table[code] = 1
    return table


def _conditionals(plan: Plan, network: Network) -> dict[Family, np.ndarray] | None:
    """Each step's table by its axes, in the order of the steps; None if all settings have 0."""
    products: dict[Family, tuple[np.ndarray, np.ndarray]] = {}

    def note(step: Step, start: int, terms: np.ndarray, totals: np.ndarray) -> None:
        products[step.axes] = terms, totals

    total, are_logs = contract(plan, network, note)
    if total.item() == (-np.inf if are_logs else 0):
        return None
    tables = {}
    with np.errstate(under="ignore"):
        for axes in list(products):
            terms, totals = products.pop(axes)
            if are_logs:
                totals = (terms := from_logs(terms)[0]).sum(axis=0)
            tables[axes] = terms / np.maximum(totals, _LEAST)
    return tables
