"""CSV and TSV files."""

import codecs
import lzma
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from bncount.core.errors import DataError
from bncount.core.labels import Name
from bncount.data.chunk import Chunk, Names
from bncount.data.coded import Dialect
from bncount.data.csv_blocks import parse_rows
from bncount.data.csv_header import find_header
from bncount.data.spelling import NA_VALUES

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}

_HEAD_BYTES = 2**20


@dataclass(frozen=True)
class CsvScan:
    """CSV files and how to read them. Made by `scan_csv`, and read each time it is counted."""

    path: Path
    delimiter: str | None = None
    encoding: str = "utf-8"
    na_values: frozenset[str] = NA_VALUES
    names: tuple[Name, ...] | None = None


def scan_csv(
    path: str | os.PathLike[str],
    *,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    na_values: Iterable[str] | None = None,
    names: Iterable[Name] | None = None,
) -> CsvScan:
    """Describe a CSV file, folder or glob whose options are not the defaults. Reads nothing yet.

    Args:
        delimiter: One character. By default a comma, semicolon, tab or bar, found in the header.
        encoding: Any encoding that Python knows.
        na_values: All the spellings of a missing cell, in place of the usual ones, such as
            the empty cell, NA and ?.
        names: The names of all columns, for a file without a header.
    """
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter= must be one ASCII character, not {delimiter!r}")
    if isinstance(names, str):
        raise TypeError(f"names= must be a list of names, not {names!r}")
    if isinstance(na_values, str):
        na_values = [na_values]
    return CsvScan(
        Path(path),
        delimiter,
        codecs.lookup(encoding).name,
        NA_VALUES if na_values is None else frozenset(str(text).strip() for text in na_values),
        None if names is None else tuple(names),
    )


def csv_chunks(
    path: Path, options: CsvScan, names: Names, optional: Collection[Name]
) -> Iterator[Chunk]:
    """Read `names`, of which the file may lack those that are `optional`."""
    size = max(path.stat().st_size, 1)
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        stream = stack.enter_context(
            _utf8(file, COMPRESSIONS.get(path.suffix.lower()), options.encoding)
        )
        try:
            head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
            text = codecs.getincrementaldecoder("utf-8")().decode(head)
            if "\0" in text[:100]:  # UTF-16 of ASCII text is valid UTF-8
                raise UnicodeError("it holds zero bytes")
            header = find_header(text, names, optional, options.delimiter, options.names)
            start = head[len(text[: header.length].encode()) :]
            for rows in parse_rows(start, stream, header):
                done = file.tell() / size if file.seekable() else None
                for coded in rows.columns.values():
                    coded.dialect = Dialect(options.na_values, header.delimiter, header.width)
                yield Chunk(dict(rows.columns), rows.count, done=done)
        except UnicodeError as error:
            raise DataError(
                f"the text is not {options.encoding} ({error}); give its encoding, as in"
                " scan_csv(path, encoding='cp1252'), or utf-16"
            ) from None


def _utf8(file: IO[bytes], compression: str | None, encoding: str) -> Any:
    stream: Any = file
    if compression == "xz":
        stream = lzma.open(file)  # noqa: SIM115 - the caller closes it
    elif compression:
        stream = pa.CompressedInputStream(file, compression)
    return (
        stream
        if encoding == "utf-8"
        else pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
    )
