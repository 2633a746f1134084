"""From the text of arguments to graphs, models and data."""

import codecs
import glob
import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from bncount.cli.labels import cells
from bncount.cli.messages import UsageError
from bncount.core.errors import DataError, preview, warn_of_data
from bncount.core.graph import Graph, Pattern, as_graph
from bncount.core.pattern import Edge
from bncount.data.sources.csv import CsvScan, scan_csv
from bncount.data.sources.folders import find_all
from bncount.data.sources.locations import Location, ObjectPath, locate
from bncount.formats import SUFFIXES, load, refuse_other_formats
from bncount.formats.edge_lists import read_edges, read_graph
from bncount.models.counts import Counts
from bncount.models.distribution import Distribution
from bncount.models.markov import MarkovNetwork
from bncount.models.model import Model
from bncount.models.priors import BDeu, Prior, Shrink


def _directed(path: str | Location) -> Counts | Model:
    if isinstance(found := _with_tables(path), MarkovNetwork):
        raise DataError(
            f"{path} holds a Markov network, which has no graph",
            "use it with query, score, impute, sample or convert",
        )
    return found


def _with_tables(path: str | Location) -> Counts | Model | MarkovNetwork:
    if isinstance(found := load(path), Graph | Pattern):
        raise DataError(f"{path} holds a graph, which has no tables", "fit it first")
    return found


def graph_source(text: str, read: Callable[[Location], Any] = read_graph) -> Any:
    """Counts, a Model, or what `read` makes of a file of edges."""
    refuse_other_formats(path := locate(text))
    if path.name.lower().endswith(SUFFIXES):
        return _directed(text)
    if text and _may_exist(path):
        return read(path)
    if text.lstrip().startswith("["):
        return Graph.from_string(text)
    raise DataError(f"{text!r} is neither a file nor a model string such as '[a][b][c|a:b]'")


def arcs_in(text: str) -> Sequence[Edge]:
    """Those of a file of edges may form cycles."""
    found = graph_source(text, lambda path: list(read_edges(path)[0]))
    return found if isinstance(found, list) else as_graph(found).edges


def model_in(path: str) -> Model:
    return _not_counts(_directed(path), path)


def network_in(path: str) -> Distribution[Any]:
    return _not_counts(_with_tables(path), path)


def _not_counts(found: Any, path: str) -> Any:
    if isinstance(found, Counts):
        raise DataError(
            f"{path} holds counts", f"make a model with: bncount fit {path} -o model.npz"
        )
    return found


def saved_counts(path: str | Location) -> Counts:
    return counts_of(_directed(path), path)


def counts_of(source: Graph | Counts | Model, origin: str | Location) -> Counts:
    counts = source.counts if isinstance(source, Model) else source
    if not isinstance(counts, Counts):
        raise DataError(f"{origin} holds no counts; only the .npz files of count and fit do")
    return counts


def count_files(texts: Iterable[str]) -> Iterator[Location]:
    """A folder stands for its .npz files. No shell expands a glob in an object store."""
    for text in texts:
        path = locate(_not_empty(text))
        pattern = path / "*.npz" if path.is_dir() else path
        if not glob.has_magic(str(pattern)):
            path.stat()  # or a folder that is not there would be refused for its suffix
            yield locate(text)  # which has not remembered its size from before the output is locked
            continue
        [found] = find_all([pattern])
        if found.hidden:
            warn_of_data(
                f"the files {preview(found.hidden)} are left out, as their names mark drafts",
                "name them to count them",
            )
        yield from found.files


def data(options: Namespace) -> list[CsvScan]:
    """A scan reads Parquet too."""
    try:
        codecs.lookup(options.encoding)
        b"a".decode(options.encoding, "ignore")  # refuses codecs such as hex
    except LookupError:
        raise UsageError(f"--encoding {options.encoding} is not a known text encoding") from None
    csv_options = {
        "delimiter": "\t" if options.delimiter == r"\t" else options.delimiter,
        "encoding": options.encoding,
        "na_values": None if options.na_values is None else cells(options.na_values),
        "names": None if options.names is None else cells(options.names),
    }
    return [scan_csv(_data_path(text), **csv_options) for text in options.data]


def reading(options: Namespace) -> dict[str, Any]:
    return {"weights": options.weights, "unknown": options.unknown, "progress": options.progress}


def prior(options: Namespace) -> Prior | None:
    if options.shrink is not None:
        return Shrink(None if options.shrink == "auto" else options.shrink)
    return options.prior if options.bdeu is None else BDeu(options.bdeu)


def files_read(options: Namespace) -> Iterator[Location]:
    """Each file that the command will read. Data that is not there is refused now, not midway."""
    given = vars(options)
    named = map(given.get, "graph model start required forbidden distance before after".split())
    for text in (*named, *given.get("files", ()), *given.get("minus", ())):
        if text is not None and _may_exist(path := locate(text)):
            yield path
    for found in find_all(map(locate, map(_data_path, given.get("data", ())))):
        yield from found.files


def _may_exist(path: Location) -> bool:
    """A long model string is no name of a file, and `Path.exists` would raise for it."""
    return isinstance(path, ObjectPath) or os.path.exists(path)


def _data_path(text: str) -> str:
    return "/dev/stdin" if text == "-" else _not_empty(text)


def _not_empty(path: str) -> str:
    if not path:  # as from an unset variable; it would mean the current folder
        raise DataError("the name of an input is empty")
    return path
