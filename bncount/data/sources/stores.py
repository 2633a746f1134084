"""A bucket of an object store, through `pyarrow.fs`. An object's name is a tuple of its parts."""

import errno
import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Any, TypeAlias
from urllib.parse import quote, unquote

from bncount.core.errors import DataError
from bncount.core.uris import Uri, without_secrets
from bncount.data.sources.fetching import fetch_map

Parts: TypeAlias = tuple[str, ...]

FOLDER = -1  # in place of a size
_BLOCK_BYTES = 2**22
_UPLOAD_BYTES = 2**26


class StoreError(OSError):
    """A request failed. The message names the object, and holds no secret."""


class Store:
    """It connects on first use, and remembers each listing. So each pass needs a new one."""

    def __init__(self, uri: Uri) -> None:
        self.uri = uri._replace(path="")
        self._sizes: dict[Parts, int | None] = {}
        self._listings: dict[Parts, dict[str, int]] = {}
        self._whole: set[Parts] = set()  # folders that are listed to any depth

    def name(self, parts: Parts) -> str:
        return "/".join([f"{self.uri.scheme}://{self.uri.host}", *parts])

    @contextmanager
    def asking(self, action: str, parts: Parts) -> Iterator[None]:
        """Name the object in an error of Arrow's. The original is hidden, as it may quote a URI."""
        try:
            yield
        except StoreError:
            raise
        except FileNotFoundError:
            raise self.not_found(parts) from None
        except OSError as error:
            raise self._failure(action, parts, error) from None

    def not_found(self, parts: Parts) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name(parts))

    def _failure(self, action: str, parts: Parts, error: Exception | str) -> StoreError:
        text = without_secrets(str(error))
        if password := self.uri.keys.partition(":")[2]:
            text = text.replace(password, "***").replace(unquote(password), "***")
        return StoreError(f"cannot {action} {self.name(parts)}: {text}")

    @cached_property
    def connection(self) -> tuple[Any, str]:
        """Arrow's file system, and the bucket's path in it."""
        from pyarrow import ArrowException, fs  # it is slow to import

        scheme, keys, host, _, options = self.uri
        keys = ":".join(quote(unquote(key), safe="") for key in keys.split(":", 1))
        try:
            return fs.FileSystem.from_uri(
                f"{scheme}://{keys}{'@' * bool(keys)}{host}/{'?' * bool(options)}{options}"
            )
        except (OSError, ArrowException) as error:
            text = str(error).replace(options, "***") if options else error
            raise self._failure("open", (), text) from None

    def _place(self, parts: Parts) -> tuple[Any, str]:
        system, bucket = self.connection
        return system, "/".join([bucket.strip("/"), *parts]).lstrip("/")

    def size(self, parts: Parts) -> int | None:
        """An object's bytes, or FOLDER, or None if there is nothing of this name."""
        if parts and (parts[:-1] in self._listings or self._is_whole(parts[:-1])):
            return self.listing(parts[:-1]).get(parts[-1])
        if parts not in self._sizes:
            self._sizes[parts] = self._ask_size(parts)
        return self._sizes[parts]

    def _ask_size(self, parts: Parts) -> int | None:
        system, path = self._place(parts)
        with self.asking("find", parts):
            info = system.get_file_info(path)
        if not info.is_file:
            return FOLDER if info.type.name == "Directory" else None
        if "." not in parts[-1] or not info.size:
            with suppress(StoreError):  # some may read an object, but not list
                if self.listing(parts):
                    return self._one_meaning(parts, info.size, FOLDER)
        return info.size

    def _one_meaning(self, parts: Parts, size: int, other: int) -> int:
        """Unlike on a disk, an object may have a folder's name. An empty one only marks it."""
        if min(size, other) == FOLDER and max(size, other) > 0:
            raise DataError(f"{self.name(parts)} is both an object and a folder", "rename one")
        return min(size, other)

    def _is_whole(self, parts: Parts) -> bool:
        return any(parts[:end] in self._whole for end in range(len(parts) + 1))

    def listing(self, parts: Parts, deep: bool = False) -> dict[str, int]:
        """The size of each entry of a folder. `deep` also lists the folders below, all at once."""
        if self._is_whole(parts) or (parts in self._listings and not deep):
            return self._listings.get(parts, {})
        if parts and parts[:-1] in self._listings and self.size(parts) != FOLDER:
            return {}
        from pyarrow import fs

        system, path = self._place(parts)
        with self.asking("list", parts):
            infos = system.get_file_info(fs.FileSelector(path, True, deep))
        listings: dict[Parts, dict[str, int]] = {parts: {}}
        for info in infos:
            below = info.path[len(path) :].removeprefix("/").split("/")
            own, size = (*parts, *below), info.size if info.is_file else FOLDER
            while len(own) > len(parts):
                entries = listings.setdefault(own[:-1], {})
                entries[own[-1]] = self._one_meaning(own, size, entries.get(own[-1], size))
                own, size = own[:-1], FOLDER
        self._listings.update(listings)
        if deep:
            self._whole.add(parts)
        return listings[parts]

    def open(self, parts: Parts) -> Any:
        """Arrow's file, of which any thread may read any part."""
        system, path = self._place(parts)
        with self.asking("read", parts):
            try:
                return system.open_input_file(path)
            except ValueError as error:  # as for a name with two slashes in a row
                raise self._failure("read", parts, error) from None

    def version(self, parts: Parts) -> object:
        """A value that changes when the object does."""
        return _version(self.open(parts))

    def check_unchanged(self, parts: Parts, file: Any) -> None:
        """Each read of the open `file` is a request, which gets whatever has the name by then."""
        if self.version(parts) != _version(file):
            raise self._failure("read", parts, "it was replaced while it was being read")

    def blocks(self, parts: Parts) -> Generator[bytes, None, None]:
        """The object's bytes. After the first block, several are fetched at once."""
        file = self.open(parts)
        size = file.size()

        def block(start: int) -> bytes:
            length = min(_BLOCK_BYTES, size - start)
            with self.asking("read", parts):
                content = file.read_at(length, start)
            if len(content) < length:
                raise self._failure("read", parts, "the store sent too few bytes")
            return content

        first = block(0)
        if size > _BLOCK_BYTES:
            yield first
            yield from fetch_map(block, range(_BLOCK_BYTES, size, _BLOCK_BYTES), lambda _: 2)
            self.check_unchanged(parts, file)
        else:  # so that the thread which opens a small object makes all its requests
            self.check_unchanged(parts, file)
            yield first

    def upload(self, parts: Parts, file: IO[bytes]) -> None:
        """Arrow publishes whatever a stream holds when it closes, even on Ctrl-C.

        So the upload has a thread of its own, which no signal interrupts.
        """
        system, path = self._place(parts)

        def send(file: IO[bytes]) -> None:
            with self.asking("write", parts), system.open_output_stream(path, None) as stream:
                while piece := file.read(_UPLOAD_BYTES):
                    stream.write(piece)
                    stream.flush()  # or the whole file would queue in memory

        list(fetch_map(send, [file]))


def _version(file: Any) -> object:
    return file.size(), [tag for key, tag in file.metadata().items() if key.lower() == "etag"]
