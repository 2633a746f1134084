"""Reads files, folders and globs."""

import lzma
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from bncount.core.errors import DataError, Remedy, naming, preview, warn_of_data
from bncount.core.labels.spelling import Dialect
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.sources.csv import CsvScan, csv_chunks
from bncount.data.sources.folders import find_files, is_parquet, partition, suffix
from bncount.data.sources.parquet import parquet_chunks
from bncount.data.wanted import Names

_NOT_TEXT = set(".xlsx .xls .ods .zip .feather .arrow .npy .npz .json .jsonl".split())
_HIVE = Dialect(frozenset({"__HIVE_DEFAULT_PARTITION__", "NULL"}))  # DuckDB up to 1.4 writes NULL


def file_chunks(source: str | os.PathLike[str] | CsvScan, names: Names) -> Iterator[Chunk]:
    options = source if isinstance(source, CsvScan) else CsvScan(Path(source))
    root, files, hidden = find_files(options.path)
    if hidden:
        warn_of_data(
            f"the files {preview(hidden)} are left out, since a name that starts with _ or a dot"
            " marks a draft or a copy",
            "rename them to count them, or else move them or choose the files with a glob, such"
            " as '[!_.]*.csv'",
        )
    sizes = [max(file.stat().st_size, 1) for file in files]
    before, total = 0, sum(sizes)
    for file, size in zip(files, sizes, strict=True):
        with naming(str(file)):
            for chunk in _read(file, partition(file.parent, root), options, names):
                done = (before + size * (chunk.done or 0)) / total
                yield replace(chunk, origin=str(file), done=done)
        before += size


def _read(file: Path, hive: dict[str, str], options: CsvScan, names: Names) -> Iterator[Chunk]:
    try:
        if suffix(file) in _NOT_TEXT:
            raise DataError(
                "only Parquet and CSV files are read",
                Remedy("load this one into a frame first", "convert this one first"),
            )
        for chunk in (
            parquet_chunks(file, names, hive)
            if is_parquet(file)
            else csv_chunks(file, options, names, hive)
        ):
            for name, text in hive.items():
                if name not in chunk.columns and (names is None or name in names):
                    chunk.columns[name] = Coded(
                        np.zeros(chunk.rows, np.int8), [text], dialect=_HIVE
                    )
            yield chunk
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
        raise DataError(f"the file is damaged or cut short ({error})") from error
