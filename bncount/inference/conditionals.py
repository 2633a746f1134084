"""The backward pass for one question: all posteriors, or a network to sample from.

A step's product, divided by its totals, is the distribution of the step's variable given the
evidence and the step's other variables. Those are summed out later, so these tables make up a
Bayesian network whose distribution is the posterior.
"""

from functools import lru_cache

import numpy as np

from bncount.core.layout import Family, Layout, flatten
from bncount.inference.contraction import contract, from_logs
from bncount.inference.evidence import one_row
from bncount.inference.given import Given
from bncount.inference.gradient import check_plan
from bncount.inference.plan import Plan, Step, plan_contraction
from bncount.inference.pruning import every_table, needed_tables

_LEAST = np.array(5e-324)  # where a total is 0, so are its terms


def all_posteriors(given: Given) -> dict[int, np.ndarray] | None:
    """The posterior of each unobserved variable of several states; None if none is possible."""
    steps = _steps(given.layout, frozenset(given.observed))
    tables = _conditionals(Plan(given.layout, given.evidence, steps), given.cells)
    if tables is None:
        return None
    posteriors, scopes, joints = {}, dict[int, Family](), dict[Family, np.ndarray]()
    with np.errstate(under="ignore"):
        for axes, joint in reversed(tables.items()):
            v, parents = axes[0], axes[1:]
            if parents:
                if parents not in joints:  # the step of the first of them has them all
                    scope = scopes[parents[0]]
                    others = tuple([i for i, u in enumerate(scope) if u not in parents])
                    joints[parents] = np.add.reduce(joints[scope], others)
                joint *= joints[parents]
                posteriors[v] = np.add.reduce(joint.reshape(len(joint), -1), 1)
            else:
                posteriors[v] = joint
            scopes[v], joints[axes], joints[v,] = axes, joint, posteriors[v]
    return posteriors


@lru_cache(maxsize=16)
def _steps(layout: Layout, observed: frozenset[int]) -> list[Step]:
    """They serve any labels of the same variables."""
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
    if (conditionals := _conditionals(plan, cells)) is None:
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


def _conditionals(plan: Plan, cells: np.ndarray) -> dict[Family, np.ndarray] | None:
    """Each step's table by its axes, in the order of the steps; None if all settings have 0."""
    products: dict[Family, tuple[np.ndarray, np.ndarray]] = {}

    def note(step: Step, start: int, terms: np.ndarray, totals: np.ndarray) -> None:
        products[step.axes] = terms, totals

    total, are_logs = contract(plan, cells, note)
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
