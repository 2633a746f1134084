"""The answers to one question: posteriors, the probability of evidence, and its best setting."""

from functools import partial
from typing import Any

import numpy as np

from bncount.core.errors import preview
from bncount.core.flat_tables import FlatTables
from bncount.core.labels import Label, Name
from bncount.core.table import Table, wrapped
from bncount.inference.best import best_setting
from bncount.inference.blocks import check_size, sum_product
from bncount.inference.order import fixed_order
from bncount.inference.pruning import needed_tables
from bncount.inference.queries import all_posteriors, certain, joint_posterior
from bncount.models.evidence import (
    EvidenceLike,
    given_of,
    impossible_evidence,
    one_or_more,
    position_of,
)


def query(model: FlatTables, variables: Any, evidence: EvidenceLike | None) -> Table:
    is_one = isinstance(variables, tuple) and variables in model.states  # a node named by a tuple
    targets = [
        position_of(model, name) for name in ([variables] if is_one else one_or_more(variables))
    ]
    names = [model.nodes[v] for v in targets]
    if not targets or len(set(targets)) < len(targets):
        raise ValueError(f"a query needs one or more nodes, each once, not {preview(names)}")
    check_size([model.layout.sizes[v] for v in targets])
    given = given_of(model, evidence, "query", targets)
    if (values := joint_posterior(given, targets)) is None:
        raise impossible_evidence(evidence)
    values = given.widened(values, tuple(targets), model.layout.sizes)
    return wrapped(values, {name: model.states[name] for name in names})


def marginals(model: FlatTables, evidence: EvidenceLike | None) -> dict[Name, Table]:
    given = given_of(model, evidence, "marginals")
    if (found := all_posteriors(given)) is None:
        raise impossible_evidence(evidence)
    tables, sizes = {}, model.layout.sizes
    for v, (node, states) in enumerate(model.states.items()):
        values = (
            found[v] if v in found else certain(given.layout.sizes[v], given.observed.get(v, 0))
        )
        tables[node] = wrapped(given.widened(values, (v,), sizes), {node: states})
    return tables


def probability(model: FlatTables, evidence: EvidenceLike | None, log: bool) -> float:
    given = given_of(model, evidence, "probability")
    total = sum_product(given.network, given.evidence, partial(needed_tables, given.layout))
    if not (log or total.are_logs or model.log_total):
        return total.array.item()
    logarithm = total.logs().item() - model.log_total
    with np.errstate(under="ignore", over="ignore"):
        return logarithm if log else float(np.exp(logarithm))


def best_labels(model: FlatTables, evidence: EvidenceLike | None) -> dict[Name, Label]:
    given = given_of(model, evidence, "most_probable")
    if (codes := best_setting(given, fixed_order(model.layout))) is None:
        raise impossible_evidence(evidence)
    return {node: own[code] for (node, own), code in zip(model.states.items(), codes, strict=False)}
