"""Finds the data files that a path, folder or glob stands for."""

import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bncount.core.errors import DataError, Remedy, preview
from bncount.data.sources.csv import COMPRESSIONS

_PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
_CSV_SUFFIXES = {".csv", ".tsv", ".tab"}
_NOTES = {".md", ".json", ".yaml", ".yml", ".crc", ".log"}
# What programs keep beside the data. Much of it looks like data, and repeats rows.
_BOOKKEEPING = re.compile(
    r"_temporary|_(common_|spark_)?metadata|_delta_log|__MACOSX|~\$.*"
    r"|\.(_.*|git|dvc|hoodie|ipynb_checkpoints|(spark|hive)-staging.*)"
)
_ICEBERG_METADATA = re.compile(
    r"(v?\d+|(\d+-)?[0-9a-f-]{36}|\d{5}-.*)(\.gz)?\.metadata\.json(\.gz)?|snap-.*\.avro"
)


class Found(NamedTuple):
    root: Path  # the folder below which hive's names count
    files: list[Path]
    hidden: list[str]  # data files that were left out for a name that starts with _ or a dot


def find_files(path: Path) -> Found:
    path = Path(os.path.expanduser(path))  # which, unlike Path, leaves ~rows.csv alone
    if path.exists() or not glob.has_magic(str(path)):
        path.stat()
        root = path if path.is_dir() else path.parent
    else:
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
    pattern = path.relative_to(root).parts
    matches = [path] if path.exists() else _matches(root, pattern)
    # A pattern that ends in * is the same as naming the folder.
    chosen = set() if path.name in ("*", "**") else {m for m in matches if not m.is_dir()}
    folders = _folders(match for match in matches if match.is_dir())
    inside = {*matches, *(entry for folder in folders for entry in _entries(folder))} - chosen
    inside = {file for file in inside if not file.is_dir() and not _is_note(file)}

    hidden = {f for f in chosen | inside if _is_hidden(f.parts[len(root.parts) :], pattern)}
    files = sorted((chosen | inside) - hidden, key=str)  # as Arrow, and so pandas, orders them
    _refuse_tables(file for file in files if suffix(file) not in _CSV_SUFFIXES)
    if strangers := [file for file in files if file in inside and not _is_data(file)]:
        raise DataError(  # it may hold rows, and skipping it would give a shorter count
            f"{strangers[0]} is not named as Parquet or CSV",
            f"choose the files with a glob, such as {str(strangers[0].with_name('*.csv'))!r}",
        )
    left_out = sorted(str(file) for file in hidden if file in chosen or _is_data(file))
    if not files:
        but = f", but for {preview(left_out)}, whose _ or dot must be given" * bool(left_out)
        raise FileNotFoundError(f"no data files match {str(path)!r}{but}")
    return Found(root, _once_each(files, root), left_out)


def suffix(file: Path) -> str:
    inner = file.with_suffix("") if file.suffix.lower() in COMPRESSIONS else file
    return inner.suffix.lower()


def is_parquet(file: Path) -> bool:
    if suffix(file) in _PARQUET_SUFFIXES | _CSV_SUFFIXES or not file.is_file():
        return suffix(file) in _PARQUET_SUFFIXES  # peeking would eat from a pipe
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"


def partition(folder: Path, root: Path) -> dict[str, str]:
    """The columns that hive keeps in folder names, such as `year=2026`."""
    while "=" in root.name:
        root = root.parent
    pairs = [part.split("=", 1) for part in folder.parts[len(root.parts) :] if "=" in part]
    return {unquote(name): unquote(text) for name, text in pairs}


def _matches(root: Path, pattern: tuple[str, ...]) -> list[Path]:
    """Python's own `**` goes round and round in links that loop."""
    found = [root]
    for part in pattern:
        folders = [path for path in found if path.is_dir()]
        if part == "**":
            found = list(_folders(folders))
        elif glob.has_magic(part):
            found = [path for folder in folders for path in _entries(folder, part)]
        else:
            found = [folder / part for folder in folders if (folder / part).exists()]
    return found


def _entries(folder: Path, pattern: str = "*") -> list[Path]:
    """What matches in a folder, without bookkeeping or links back up."""
    if folder.name.startswith((".", "_")) and not os.access(folder, os.R_OK):
        return []  # such as another user's .Trash
    with os.scandir(folder) as entries:
        return sorted(
            folder / entry.name
            for entry in entries
            if fnmatch(entry.name, pattern)
            and not _BOOKKEEPING.fullmatch(entry.name)
            and not (entry.is_symlink() and _real(folder).is_relative_to(_real(entry)))
        )


def _folders(starts: Iterable[Path]) -> Iterator[Path]:
    """Each folder at or below `starts` once. Links and hidden names come last."""
    seen, waiting = set(), deque(sorted(starts, key=_is_roundabout))
    while waiting:
        folder = waiting.popleft()
        if (real := _real(folder)) not in seen:
            seen.add(real)
            yield folder
            for inner in filter(Path.is_dir, _entries(folder)):
                (waiting.append if _is_roundabout(inner) else waiting.appendleft)(inner)


def _is_roundabout(folder: Path) -> int:
    return 2 * folder.name.startswith((".", "_")) + folder.is_symlink()


def _once_each(files: list[Path], root: Path) -> list[Path]:
    """Leave out the paths that links repeat."""
    real_folder, real_root = cache(_real), _real(root)

    @cache
    def detour(folder: Path) -> tuple[int, bool]:
        is_direct = real_folder(folder) == real_root / folder.relative_to(root)
        return -len(partition(folder, root)), not is_direct

    places: dict[Path, Path] = {}
    for file in sorted(files, key=lambda file: detour(file.parent)):
        places.setdefault(real_folder(file.parent) / file.name, file)
    once: dict[object, Path] = {}
    for place, file in places.items():
        target = _real(place) if place.is_symlink() else place
        if target == place or target not in places:
            # Caches link equal files to one copy. In two partitions, they are different rows.
            once.setdefault((target, *partition(file.parent, root).items()), file)
    return sorted(once.values(), key=str)


def _refuse_tables(files: Iterable[Path]) -> None:
    """Only the log of a table format says which of its files and rows are current."""
    folders = set()
    for file in files:
        folders |= {file.parent, _real(file).parent} if file.is_symlink() else {file.parent}
    above = {parent for real in map(_real, folders) for parent in (real, *real.parents)}
    for folder in sorted(above):
        metadata = glob.iglob("*", root_dir=folder / "metadata")
        if os.path.exists(folder / "_delta_log"):
            kind, reader = "a Delta", "polars.scan_delta(path)"
        elif os.path.exists(folder / ".hoodie"):
            kind, reader = "a Hudi", "spark.read.format('hudi').load(path)"
        elif any(map(_ICEBERG_METADATA.fullmatch, metadata)):
            kind, reader = "an Iceberg", "polars.scan_iceberg(table)"
        else:
            continue
        raise DataError(
            f"{folder} is {kind} table, whose files include deleted rows",
            Remedy(f"pass {reader} instead", "export it to Parquet first"),
        )


def _real(path: os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))  # which, unlike Path.resolve, takes a loop


def _is_data(file: Path) -> bool:
    return suffix(file) in _CSV_SUFFIXES or is_parquet(file)


def _is_note(file: Path) -> bool:
    if suffix(file) in _PARQUET_SUFFIXES | _CSV_SUFFIXES:
        return False
    return file.suffix.lower() in _NOTES or file.stem.upper() in ("README", "LICENSE")


def _is_hidden(names: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether one of `names` starts with _ or a dot, and `pattern` does not ask for that."""
    return any(
        name.startswith((".", "_"))
        and "=" not in name
        and not any(
            part == name or (part[0] == name[0] and fnmatch(name, part)) for part in pattern
        )
        for name in names
    )
