"""The arguments of the library's calls that count rows. Finding bins takes a pass of its own."""

import shutil
import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bncount.cli import inputs, labels
from bncount.cli.arguments.options import Binning, given
from bncount.cli.messages import UsageError
from bncount.core.errors import DataError, naming, warn_of_data
from bncount.core.graph import Graph, as_graph
from bncount.core.labels import Name
from bncount.core.labels.bins import Bins
from bncount.core.labels.intervals import Intervals
from bncount.core.labels.spelling import amount_in
from bncount.data.chunk import Chunk
from bncount.data.sources.any_source import ChunkSource, can_read_again, stream_chunks
from bncount.data.sources.csv import CsvScan
from bncount.data.wanted import Names
from bncount.learn.bins.find import find_bins

_FEW_CLASSES = 20


def of_graph(source: Any, options: Namespace, hidden: Collection[Name] = ()) -> dict[str, Any]:
    """The arguments that `count` shares with `count_by`, `fit_em` and `cross_validate`."""
    graph = as_graph(source) if options.ignore_states else source
    bins_all = any(how.node is None for how in options.bins)
    if bins_all and not isinstance(graph, Graph):
        raise DataError(
            f"{options.graph} brings its own states, so --bins has no column to pick",
            "add --ignore-states",
            "name the node, as in --bins NODE=4",
        )
    nodes = labels.nodes_of(source)
    named = [*nodes, by] if (by := getattr(options, "by", None)) not in (None, *nodes) else nodes
    observed = [node for node in nodes if node not in hidden]
    arguments = of_columns(options, named, observed)
    if graph is not source and not bins_all:
        # Bins admit any number already, and only counts with the same edges add up.
        bins = {n: own for n in observed if Intervals(own := source.states[n])}
        arguments["states"] = bins | arguments["states"]
    return {"graph": graph, **arguments, **given(options, ["max_cells"])}


def of_columns(options: Namespace, nodes: labels.Nodes, columns: Names) -> dict[str, Any]:
    """The arguments of a call that reads `columns`, but for `missing`."""
    data, states = inputs.data(options), labels.states(nodes, options.states)
    general = [how for how in options.bins if how.node is None]
    if len(general) > 1:
        raise UsageError("only one --bins may go without a NODE")
    to_find, named = defaultdict[Binning, list[Name]](list), {*states}
    for how in (how for how in options.bins if how.node is not None):
        if (name := labels.node(nodes, how.node)) in named:
            raise UsageError(f"{name!r} is given twice among --bins and --states")
        named.add(name)
        if how.method == "edges":
            states[name] = _given_bins(name, how.value)
        else:
            to_find[how._replace(node=None)].append(name)
    if to_find or general:
        data = [_stored(scan, options) for scan in data]
    reading = {"states": states, **inputs.reading(options)}
    for how, names in to_find.items():
        states |= find_bins(data, names, **_method(how), **reading)
    for how in general:
        states |= _bins_where_needed(data, columns, _method(how), reading)
    if (target := getattr(options, "target", None)) in states.keys() - named:
        _warn_if_classes(data, target, reading)
    return {"data": data, **reading}


def _warn_if_classes(data: Any, target: Name, reading: dict[str, Any]) -> None:
    """A column needs no bins if it has no more whole numbers than the bins asked for."""
    if not _bins_where_needed(data, [target], {"bins": _FEW_CLASSES}, reading | {"states": {}}):
        warn_of_data(
            f"--bins cuts the target {target!r} too, though its few whole numbers may be classes",
            "list them in --states",
            "if that is meant, give it a --bins NODE=N of its own",
        )


def _method(how: Binning) -> dict[str, Any]:
    own = {"target": how.value} if how.method == "mdl" else {"bins": int(how.value)}
    return {"method": how.method, **own}


def _bins_where_needed(
    data: Any, columns: Names, method: dict[str, Any], reading: dict[str, Any]
) -> dict[Name, Bins]:
    """`find_bins` picks columns only if none is named, so the others are hidden from it."""
    if columns is not None:
        if not (free := [name for name in columns if name not in reading["states"]]):
            return {}
        wanted = dict.fromkeys([*free, method.get("target"), reading["weights"]])
        data = _Only(data, [name for name in wanted if name is not None])
    return find_bins(data, **method, **reading)


def _given_bins(name: Name, text: str) -> Bins:
    edges: list[Any] = [
        cell if (edge := amount_in(cell.strip())) is None else edge for cell in labels.cells(text)
    ]
    with naming(f"--bins {name}"):
        return Bins(edges)


@dataclass
class _Only(ChunkSource):
    """Rows that seem to have only some of their columns."""

    data: Any
    columns: list[Name]

    def chunks(self, names: Names) -> Iterable[Chunk]:
        return stream_chunks(self.data, self.columns if names is None else names)


def _stored(scan: CsvScan, options: Namespace) -> CsvScan:
    """A pipe is copied to a temporary file, to be read twice."""
    if can_read_again(scan):
        return scan
    folder = options.held.enter_context(tempfile.TemporaryDirectory(prefix="bncount-"))
    with scan.path.open("rb") as pipe, (copy := Path(folder, scan.path.name)).open("wb") as file:
        shutil.copyfileobj(pipe, file)
    options.pipes_copied[str(copy)] = str(scan.path)
    return replace(scan, path=copy)
