"""Sends results to standard output or to files, and guards those files."""

import os
import shlex
import stat
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from bncount.cli.inputs import files_read
from bncount.cli.locking import locked
from bncount.cli.messages import tell
from bncount.cli.printing import Figures, print_json, print_network
from bncount.core.graph import Graph, Pattern
from bncount.data.sources.locations import Location, ObjectPath, locate
from bncount.data.sources.stores import StoreError
from bncount.formats import refuse_other_formats, row_files, save
from bncount.formats.atomic import replacing
from bncount.formats.dot import DOT_SUFFIXES
from bncount.formats.edge_lists import edge_list
from bncount.formats.row_files import Field, Part
from bncount.models.counts import Counts
from bncount.models.model import Model
from bncount.plot.canvas import PICTURE_SUFFIXES

EDGE_SUFFIXES = (".csv", *DOT_SUFFIXES)


def destination(options: Namespace, suffixes: Sequence[str]) -> Location | None:
    """The file to write, or None for standard output. Call it before reading any input."""
    inputs = list(files_read(options))
    if options.output in (None, "-"):
        with suppress(OSError):  # a stream in memory has no file
            status = os.fstat(sys.stdout.fileno())
            if stat.S_ISREG(status.st_mode) and _is_among(status, inputs):
                raise ValueError("standard output is also an input; write somewhere else")
        return None
    return _writable(options.output, suffixes, inputs, options)


def picture(options: Namespace) -> Location | None:
    """The file of `--plot`. Call it before reading any input."""
    if options.plot is None:
        return None
    return _writable(options.plot, PICTURE_SUFFIXES, [], options)


def _writable(
    name: str, suffixes: Sequence[str], inputs: list[Location], options: Namespace
) -> Location:
    path, force = locate(name), getattr(options, "force", False)
    refuse_other_formats(path)
    if not path.name.lower().endswith(tuple(suffixes)):
        *others, last = [s for s in suffixes if s == ".csv.gz" or not s.endswith(".gz")]
        choices = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"cannot write {name!r}: the name must end in {choices}")
    check_folder(path, path.resolve().parent if isinstance(path, Path) else path.parent)
    if isinstance(path, ObjectPath):
        return _in_a_store(path, inputs, options)
    if path.exists():
        if not path.is_file():
            raise ValueError(f"cannot write {path}: it is there already, and is not a plain file")
        # Any other command that writes it waits until this one has read and replaced it.
        waiting = f"waiting for another command that is writing {path}"
        # Some file systems have no locks. Without --force no input is replaced, so we can go on.
        with nullcontext() if force else suppress(OSError):
            options.held.enter_context(locked(path, lambda: tell(options, waiting)))
        if not force and _is_among(path.stat(), inputs):
            raise _also_an_input(path, options)
    return path


def check_folder(output: Location, folder: Location) -> None:
    """Refuse an output that cannot be written in `folder` now, and not after the work."""
    if isinstance(folder, ObjectPath):
        _ = folder.store.connection  # a fault in the URI is raised here
        with suppress(StoreError):  # some may write in a bucket, but not look at it
            if not ObjectPath(folder.store, ()).exists():
                raise ValueError(f"cannot write {output}: there is no such bucket")
    elif not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {output}: {folder} is not a folder that you can write in")


def _in_a_store(path: ObjectPath, inputs: list[Location], options: Namespace) -> ObjectPath:
    if str(path) not in map(str, inputs):
        return path
    if not options.force:
        raise _also_an_input(path, options)
    # A store has no locks, so a command that finds another's result in its place gives up.
    return replace(path, version=path.store.version(path.parts))


def _is_among(status: os.stat_result, inputs: list[Location]) -> bool:
    return any(os.path.samestat(status, file.stat()) for file in inputs if isinstance(file, Path))


def _also_an_input(path: Location, options: Namespace) -> ValueError:
    advice = "choose another name, or pass --force"
    if options.command == "fit" and options.data and path.suffix == ".npz":
        advice = "to add rows to a model, use bncount update; to start afresh, pass --force"
    return ValueError(f"{path} is also an input; {advice}")


def write_rows(
    options: Namespace, path: Location | None, fields: Sequence[Field], parts: Iterable[Part]
) -> None:
    if path is None:
        write = row_files.write_json if options.json else row_files.write_csv
        write(fields, parts, sys.stdout.buffer)
        return
    written = 0

    def tallied() -> Iterator[Part]:
        nonlocal written
        for part in parts:
            written += len(part[0])
            yield part

    row_files.save_rows(fields, tallied(), path)
    if options.json:
        print_json({"output": str(path), "rows": written})


def write_records(
    options: Namespace, path: Location | None, columns: Mapping[str, Iterable[Any]]
) -> None:
    """A few rows of results."""
    fields = [Field(name, copied=True) for name in columns]
    write_rows(options, path, fields, [list(map(pa.array, columns.values()))])


def write_edges(
    options: Namespace,
    path: Location | None,
    graph: Graph | Pattern,
    columns: Mapping[str, Callable[..., float]] = {},
    figures: Figures | None = None,
) -> None:
    """An edge list has further `columns`, and JSON further `figures`."""
    if path and path.suffix.lower() in DOT_SUFFIXES:
        save(graph, path)
    elif path:
        with replacing(path) as file:
            file.write(edge_list(graph, columns).encode())
    if path or options.json:
        print_network(options, graph, {}, figures)
    else:
        sys.stdout.buffer.write(edge_list(graph, columns).encode())


def deliver(
    result: Counts | Model,
    path: Location | None,
    options: Namespace,
    figures: Figures | None = None,
) -> None:
    if path:
        save(result, path)
    tables = {} if path else {node: result[node] for node in result.graph.nodes}
    print_network(options, result, tables, figures)
    # JSON is a whole result, but one may expect update and merge to change their first file.
    if options.output is None and (not options.json or options.command in ("update", "merge")):
        advice = "add -o FILE"
        if options.command == "update":
            advice += f", or -o {shlex.quote(options.model)} --force to replace the model"
        tell_unsaved(options, advice)


def tell_unsaved(options: Namespace, advice: str) -> None:
    sys.stdout.flush()  # so that the note is not lost above the tables
    tell(options, f"nothing was saved; {advice}")
