"""Files, folders and globs."""

import glob
import lzma
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from bncount.core.errors import DataError, naming
from bncount.data.chunk import Chunk, Names
from bncount.data.coded import Coded, Dialect
from bncount.data.csv import COMPRESSIONS, CsvScan, csv_chunks
from bncount.data.parquet import parquet_chunks

_PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_CSV_SUFFIXES = {".csv", ".tsv", ".tab"}
_NOT_TEXT = set(".xlsx .xls .ods .zip .feather .arrow .npy .npz .json .jsonl".split())
_NOTES = {".md", ".json", ".yaml", ".yml", ".crc", ".log"}
_HIVE_NULL = frozenset({"__HIVE_DEFAULT_PARTITION__"})


def file_chunks(source: str | os.PathLike[str] | CsvScan, names: Names) -> Iterator[Chunk]:
    options = source if isinstance(source, CsvScan) else CsvScan(Path(source))
    root, files = find_files(options.path)
    sizes = [max(file.stat().st_size, 1) for file in files]
    before, total = 0, sum(sizes)
    for file, size in zip(files, sizes, strict=True):
        with naming(str(file)):
            for chunk in _read(file, _partition(file, root), options, names):
                done = (before + size * (chunk.done or 0)) / total
                yield replace(chunk, origin=str(file), done=done)
        before += size


def _read(file: Path, partition: dict[str, str], options: CsvScan, names: Names) -> Iterator[Chunk]:
    try:
        if _suffix(file) in _NOT_TEXT:
            raise DataError("only Parquet and CSV files are read; load this one into a frame first")
        is_parquet = _suffix(file) in _PARQUET_SUFFIXES or _starts_as_parquet(file)
        for chunk in (
            parquet_chunks(file, names, partition)
            if is_parquet
            else csv_chunks(file, options, names, partition)
        ):
            for name, text in partition.items():
                if name not in chunk.columns and (names is None or name in names):
                    zeros = np.zeros(chunk.rows, np.int8)
                    chunk.columns[name] = Coded(zeros, [text], dialect=Dialect(_HIVE_NULL))
            yield chunk
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
        raise DataError(f"the file is damaged or cut short ({error})") from error


def find_files(path: Path) -> tuple[Path, list[Path]]:
    """Return the folder below which partitions count, and the files in a fixed order."""
    path = Path(os.path.expanduser(path))  # which, unlike Path, leaves ~rows.csv alone
    if path.exists() or not glob.has_magic(str(path)):
        path.stat()
        root, matches = path if path.is_dir() else path.parent, [path]
    else:
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        matches = list(map(Path, glob.glob(str(path), recursive=True)))
        matches = [m for m in matches if not _in_drafts(m.relative_to(root), path)]
        if path.name in ("*", "**"):  # the same as naming the folder
            matches = [m for m in matches if _is_data(m.relative_to(root))]
    files = {
        file for match in matches for file in (_files_in(match) if match.is_dir() else [match])
    }
    if not files:
        raise FileNotFoundError(f"no data files match {str(path)!r}")
    return root, sorted(files)


def _files_in(folder: Path) -> Iterator[Path]:
    if (folder / "_delta_log").exists():
        raise DataError(
            f"{folder} is a Delta table, whose files include deleted rows; pass"
            " polars.scan_delta(path) instead"
        )
    for entry in folder.iterdir():
        if not _is_data(Path(entry.name)):
            continue
        if entry.is_dir():
            yield from _files_in(entry)
        elif _suffix(entry) in _PARQUET_SUFFIXES | _CSV_SUFFIXES or _starts_as_parquet(entry):
            yield entry
        else:  # it may hold rows, and skipping it would give a shorter count
            raise DataError(
                f"{entry} is not named as Parquet or CSV; choose the files with a glob, such as"
                f" {str(folder / '*.csv')!r}"
            )


def _is_data(path: Path) -> bool:
    if _suffix(path) in _PARQUET_SUFFIXES | _CSV_SUFFIXES:
        return not path.name.startswith((".", "~$"))
    is_note = path.suffix.lower() in _NOTES or path.stem.upper() in ("README", "LICENSE")
    return not (is_note or _is_hidden(path.name))


def _in_drafts(match: Path, pattern: Path) -> bool:
    """Whether a wildcard led into a folder such as Spark's _temporary, which repeats rows."""
    return any(_is_hidden(part) and part not in pattern.parts for part in match.parent.parts)


def _is_hidden(name: str) -> bool:
    """Writers keep their bookkeeping under names such as _SUCCESS and .part-0.crc."""
    return name.startswith((".", "_")) and "=" not in name


def _suffix(file: Path) -> str:
    inner = file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file
    return inner.suffix.lower()


def _starts_as_parquet(file: Path) -> bool:
    if _suffix(file) in _CSV_SUFFIXES or not file.is_file():  # peeking would eat from a pipe
        return False
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def _partition(file: Path, root: Path) -> dict[str, str]:
    """The columns that hive keeps in folder names, such as `year=2026`."""
    while "=" in root.name:
        root = root.parent
    pairs = [part.split("=", 1) for part in file.parent.relative_to(root).parts if "=" in part]
    return {unquote(name): unquote(text) for name, text in pairs}
