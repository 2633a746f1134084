"""Adds rows to counts, reading them as the earlier rows were read."""

from dataclasses import replace
from typing import Any

from bncount.core.errors import DataError, check_choice, preview, warn_of_data
from bncount.counting import NoRowsError, graph_request
from bncount.counts import Counts
from bncount.data.any_of import AllBut


class _AsInFit:
    def __repr__(self) -> str:
        return "<as in the fit>"


AS_IN_FIT: Any = _AsInFit()


def updated(
    counts: Counts,
    data: Any,
    weights: Any,
    missing: str,
    unknown: str,
    max_cells: int,
    progress: bool | None,
) -> Counts:
    """The options that are given hold for these rows only. With no rows, it is `counts` itself."""
    missing = _earlier_policy(counts, "missing") if missing is AS_IN_FIT else missing
    unknown = _earlier_policy(counts, "unknown") if unknown is AS_IN_FIT else unknown
    check_choice("missing", missing, "raise", "drop", "available")
    is_remembered, graph = weights is AS_IN_FIT, counts.graph
    weights = _earlier_weights(counts) if is_remembered else weights
    request = graph_request(graph, counts._states_so_far(), weights, missing, unknown, max_cells)
    if missing == "available":
        remedy = "rename its column or, if there is none, leave those out or add one of nulls"
        known = [*graph.nodes, *(value for name, value in counts._options if name == "weights")]
        columns = AllBut(graph.nodes, known, graph._positions, (), remedy)
        request = replace(request, columns=columns)
    try:
        return counts + Counts(graph, *request.run(data, progress)[:3])
    except NoRowsError:
        return counts
    except DataError as error:
        if is_remembered and weights is not None and error.absent == (weights,):
            error.args = (
                f"{error}. The fit took its weights from it; to go without, pass weights=None",
            )
        raise


def _earlier(counts: Counts, option: str) -> list[Any]:
    return sorted((value for name, value in counts._options if name == option), key=repr)


def _earlier_policy(counts: Counts, option: str) -> str:
    """If the earlier rows were read in several ways, the caller has to choose when it matters."""
    policies = _earlier(counts, option)
    return policies[0] if len(policies) == 1 else "raise"


def _earlier_weights(counts: Counts) -> Any:
    earlier = _earlier(counts, "weights")
    columns = [name for name in earlier if name is not None]
    if len(columns) > 1:
        raise DataError(
            f"the earlier rows were weighted by the columns {preview(columns)}; name one in"
            " weights=, or pass weights=None"
        )
    if earlier and not columns:
        warn_of_data(
            "the earlier rows had an array of weights, and each new row is counted once; give"
            " their weights in weights=, or pass weights=None"
        )
    return columns[0] if columns else None
