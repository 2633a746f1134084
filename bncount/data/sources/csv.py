"""CSV and TSV files."""

import codecs
import lzma
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

import pyarrow as pa

from bncount.core.errors import DataError, Remedy
from bncount.core.labels import Name
from bncount.data.chunk import Chunk
from bncount.data.sources.ahead import Part
from bncount.data.sources.csv_blocks import BLOCK_BYTES, parse_rows
from bncount.data.sources.csv_header import HeaderFinder
from bncount.data.sources.locations import Location, locate

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": None}

_HEAD_BYTES = 2**20
_BYTES_IN_PARSING = 2  # for each byte of text


@dataclass(frozen=True)
class CsvScan:
    """CSV files and how to read them. Made by `scan_csv`, and read each time it is counted."""

    path: Location
    delimiter: str | None = None
    encoding: str = "utf-8"
    na_values: frozenset[str] | None = None
    names: tuple[Name, ...] | None = None


def scan_csv(
    path: str | os.PathLike[str],
    *,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    na_values: Iterable[str] | None = None,
    names: Iterable[Name] | None = None,
) -> CsvScan:
    r"""Say how to read CSV files for which a plain path is not enough. Reads nothing yet.

    Args:
        path: A file, folder or glob, or the URI of one.
        delimiter: One character. By default a comma, semicolon, tab, bar or space.
        encoding: Any encoding that Python knows.
        na_values: All the spellings of a missing cell, in place of the usual ones, such as
            the empty cell, NA and ?.
        names: The names of all columns, for a file without a header.

    Returns:
        A source to pass as `data`. The files are read each time that it is used.

    Raises:
        ValueError: The delimiter is not one ASCII character, or is a quote or a line break.
        LookupError: Python does not know the encoding.

    Notes:
        These rules also hold for a plain path.

        The header is the row that has the wanted columns, within the first 100 rows and 1 MB. Its
        letter case may differ, unless two columns could be meant. Single spaces serve as the
        delimiter only if the header is on the first line. Lines such as `home town` above `New
        York` may be one column or two; where nothing tells, a DataWarning says how they were read.

        These change no count: a BOM, any line ending, spaces around cells, quotes with line breaks
        inside, blank rows, a title above the header, R's column of row names, and a delimiter at
        the end of each row.

        A column has integer labels if every cell is a whole number as programs print it: `7`, `-7`,
        `7.0`, `1e+05` or `1.0E7`. Otherwise it is text. The empty cell, `NA`, `N/A`, `n/a`, `#N/A`,
        `<NA>`, `NaN`, `nan`, `-nan`, `NULL`, `null` and `?` are missing, unless declared as states.
        An apostrophe that guards text, as in `'=a`, comes off only to match a node or a declared
        state.

        A row of empty cells is a blank row, unless `""` is a declared state. But `log_prob` and
        predictions keep a line of delimiters, so that their answers line up with `pandas.read_csv`,
        and they refuse an empty line in a file of one column.

        A ragged row or a quote that never closes is a DataError. So is a header that comes again
        further down, unless it could well be data, such as `a,b` or `0,1,2`. Two stray quotes make
        one cell of the rows between them; in any column that is a DataError, or a DataWarning if
        the cell may be real. A quoted `"NA"`, which is taken for missing, and Spark's `\"` also
        give a warning.

    Example:
        >>> import bncount as bn
        >>> from pathlib import Path
        >>> _ = Path("regions.txt").write_text("NA:1\nEU:-\n")
        >>> rows = bn.scan_csv("regions.txt", delimiter=":", na_values=["-"], names=["region", "n"])
        >>> bn.count("[region]", rows).states["region"]
        ('EU', 'NA')
    """
    if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter= must be one ASCII character, not {delimiter!r}")
    if isinstance(names, str):
        raise TypeError(f"names= must be a list of names, not {names!r}")
    if isinstance(na_values, str):
        na_values = [na_values]
    return CsvScan(
        locate(path),
        delimiter,
        codecs.lookup(encoding).name,
        None if na_values is None else frozenset(str(text).strip() for text in na_values),
        None if names is None else tuple(names),
    )


def csv_part(
    path: Location,
    file: IO[bytes],
    options: CsvScan,
    find_header: HeaderFinder,
    optional: Collection[Name],
) -> Part:
    """Read the header of the open `file` now, in the thread that its warnings should point at.

    The file may lack the columns that are `optional`. It is closed after its last chunk.
    """
    file_bytes, is_pipe = max(path.stat().st_size, 1), not path.is_file()
    with _decoding(options.encoding):
        stream = _as_utf8(file, path.suffix.lower(), options.encoding)
        head = stream.read(_HEAD_BYTES)
        size = file_bytes if stream is file and not is_pipe else None  # of the text, if known
        size = len(head) if len(head) < _HEAD_BYTES else size
        head = head.removeprefix(codecs.BOM_UTF8)
        header = find_header(head, optional, options.delimiter, options.names)
    if options.na_values is not None:
        header = replace(header, na_values=options.na_values)

    def chunks(start: bytes) -> Iterator[Chunk]:
        with file, stream, _decoding(options.encoding):
            for chunk in parse_rows(start, stream, size, header):
                yield replace(chunk, done=None if is_pipe else file.tell() / file_bytes)

    memory = _BYTES_IN_PARSING * size if size and size <= BLOCK_BYTES else None
    return Part(chunks(head[header.length :]), memory)


@contextmanager
def _decoding(encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"the text is not {encoding} ({error})",
            Remedy(
                "give its encoding, as in scan_csv(path, encoding='cp1252'), or utf-16",
                "give its encoding, as in --encoding cp1252, or utf-16",
            ),
        ) from None


def _as_utf8(file: IO[bytes], suffix: str, encoding: str) -> Any:
    if suffix not in COMPRESSIONS and encoding == "utf-8":
        return file  # Arrow would copy it, on the one thread that feeds all the others
    source = lzma.open(file) if suffix == ".xz" else file  # noqa: SIM115 - Arrow has no xz
    stream = pa.input_stream(source, COMPRESSIONS.get(suffix))
    return pa.transcoding_input_stream(stream, encoding, "utf-8")
