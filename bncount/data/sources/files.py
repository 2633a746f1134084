"""Reads files, folders and globs, on this machine or in an object store."""

import lzma
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from bncount.core.errors import DataError, Remedy, naming, preview, warn_of_data
from bncount.core.labels.spelling import Dialect
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.sources.ahead import Part, fetch_ahead, read_ahead
from bncount.data.sources.csv import CsvScan, csv_part
from bncount.data.sources.csv_header import HeaderFinder
from bncount.data.sources.fetching import fetch_map
from bncount.data.sources.folders import find_all, is_parquet, partition, suffix
from bncount.data.sources.locations import Location, ObjectPath, locate
from bncount.data.sources.parquet import ParquetReader
from bncount.data.sources.stores import StoreError
from bncount.data.wanted import Names

Stored = str | os.PathLike | CsvScan

_NOT_TEXT = set(".xlsx .xls .ods .zip .feather .arrow .npy .npz .json .jsonl .arff".split())
_HIVE = Dialect(frozenset({"__HIVE_DEFAULT_PARTITION__", "NULL"}))  # DuckDB up to 1.4 writes NULL


class _File(NamedTuple):
    path: Location
    options: CsvScan
    hive: dict[str, str]


def is_in_a_store(source: object) -> bool:
    return isinstance(source, Stored) and isinstance(_as_scan(source).path, ObjectPath)


def can_open_again(source: Stored) -> bool:
    """A pipe cannot. A glob can, though nothing of its name exists."""
    path = _as_scan(source).path
    return isinstance(path, ObjectPath) or path.is_file() or path.is_dir() or not path.exists()


def _as_scan(source: Stored) -> CsvScan:
    return source if isinstance(source, CsvScan) else CsvScan(locate(source))


def file_chunks(sources: Sequence[Stored], names: Names) -> Iterator[Chunk]:
    """The sources are all on this machine, or all in stores."""
    scans, files = list(map(_as_scan, sources)), []
    for scan, (root, paths, hidden) in zip(scans, find_all(s.path for s in scans), strict=True):
        files += [_File(path, scan, partition(path.parent, root)) for path in paths]
        if hidden:
            warn_of_data(
                f"the files {preview(hidden)} are left out, since a name that starts with _ or a"
                " dot marks a draft or a copy",
                "rename them to count them, or else move them or choose the files with a glob,"
                " such as '[!_.]*.csv'",
            )
    is_remote = is_in_a_store(scans[0])
    # Files are opened ahead of their turn, so an error in one must close the others.
    with ExitStack() as streams, closing(_parts(files, names, is_remote, streams)) as parts:
        yield from (fetch_ahead if is_remote else read_ahead)(parts)


def _parts(
    files: list[_File], names: Names, is_remote: bool, streams: ExitStack
) -> Generator[Part, None, None]:
    sizes = [max(file.path.stat().st_size, 1) for file in files]
    total, find_header = sum(sizes), HeaderFinder(names)

    def placed(chunks: Iterator[Chunk], file: _File, before: int, size: int) -> Iterator[Chunk]:
        """Give the chunks their hive columns, their file's name, and their share of all bytes."""
        with _reading(file.path):
            for chunk in chunks:
                for name, text in file.hive.items():
                    if name not in chunk.columns and (names is None or name in names):
                        codes = np.zeros(chunk.rows, np.int8)
                        chunk.columns[name] = Coded(codes, [text], dialect=_HIVE)
                done = (before + size * (chunk.done or 0)) / total
                yield replace(chunk, origin=str(file.path), done=done)

    mapped: Any = fetch_map if is_remote else map
    opened = mapped(partial(_open, names), files)
    for file, own, size, end in zip(files, opened, sizes, accumulate(sizes), strict=True):
        if not isinstance(own, list):
            streams.enter_context(own)
            with _reading(file.path):
                own = [csv_part(file.path, own, file.options, find_header, file.hive)]
        for part in own:
            yield Part(placed(part.chunks, file, end - size, size), part.size)


def _open(names: Names, file: _File) -> list[Part] | IO[bytes]:
    """The parts of a Parquet file, or the stream of a CSV file."""
    path = file.path
    with _reading(path):
        if (kind := suffix(path)) in _NOT_TEXT:
            raise DataError(
                f"only Parquet and CSV files are read, not {kind[1:].upper()}",
                Remedy("load this one into a frame first", "convert this one first"),
            )
        if not is_parquet(path):
            return path.open("rb")
        if isinstance(path, ObjectPath):
            source = path.store.open(path.parts)
            check = partial(path.store.check_unchanged, path.parts, source)
        else:
            source, check = path, partial(_check_unchanged, path, _version(path))
        return ParquetReader(source, names, file.hive).parts(check)


def _version(path: Path) -> object:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_unchanged(path: Path, version: object) -> None:
    if _version(path) != version:
        raise DataError("the file was replaced while it was being read", "read it again")


@contextmanager
def _reading(file: Location) -> Iterator[None]:
    asking = (
        file.store.asking("read", file.parts) if isinstance(file, ObjectPath) else nullcontext()
    )
    with naming(str(file)):
        try:
            with asking:
                yield
        except (PermissionError, FileNotFoundError, StoreError):
            raise
        except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
            raise DataError(f"the file is damaged or cut short ({error})") from error
