"""Reads files, folders and globs."""

import lzma
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from bncount.core.errors import DataError, Remedy, naming, preview, warn_of_data
from bncount.core.labels.spelling import Dialect
from bncount.data.chunk import Chunk
from bncount.data.coding.coded import Coded
from bncount.data.sources.ahead import Part, read_ahead
from bncount.data.sources.csv import CsvScan, csv_part
from bncount.data.sources.folders import find_files, is_parquet, partition, suffix
from bncount.data.sources.parquet import parquet_parts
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
    yield from read_ahead(_parts(root, files, options, names))


def _parts(root: Path, files: list[Path], options: CsvScan, names: Names) -> Iterator[Part]:
    sizes = [max(file.stat().st_size, 1) for file in files]
    total = sum(sizes)

    def placed(
        chunks: Iterator[Chunk], file: Path, hive: dict[str, str], before: int, size: int
    ) -> Iterator[Chunk]:
        with _reading(file):
            for chunk in chunks:
                for name, text in hive.items():
                    if name not in chunk.columns and (names is None or name in names):
                        codes = np.zeros(chunk.rows, np.int8)
                        chunk.columns[name] = Coded(codes, [text], dialect=_HIVE)
                done = (before + size * (chunk.done or 0)) / total
                yield replace(chunk, origin=str(file), done=done)

    for file, size, end in zip(files, sizes, accumulate(sizes), strict=True):
        hive = partition(file.parent, root)
        with _reading(file):
            if suffix(file) in _NOT_TEXT:
                raise DataError(
                    "only Parquet and CSV files are read",
                    Remedy("load this one into a frame first", "convert this one first"),
                )
            own = (
                parquet_parts(file, names, hive)
                if is_parquet(file)
                else [csv_part(file, options, names, hive)]
            )
        for part in own:
            yield Part(placed(part.chunks, file, hive, end - size, size), part.size)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    with naming(str(file)):
        try:
            yield
        except PermissionError:
            raise
        except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
            raise DataError(f"the file is damaged or cut short ({error})") from error
