"""Makes commands that rewrite the same file take turns, so that none loses another's rows."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":

    @contextmanager
    def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
        """An open file cannot be replaced here, so the lock is another, which ends with us."""
        try:
            lock = os.open(f"{path.resolve()}.lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            raise ValueError(
                f"another command is rewriting {path}; run this one after it"
            ) from None
        try:
            yield
        finally:
            os.close(lock)

else:
    import fcntl

    @contextmanager
    def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold the file that is at `path` now. The system frees it however the process ends."""
        while True:
            # NFS locks only a file that is open for writing.
            with path.open("r+b" if os.access(path, os.W_OK) else "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(file, fcntl.LOCK_EX)
                # Whoever held the lock may have put a new file in this one's place.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    yield
                    return
