"""A progress bar for long work."""

import sys
import time
from typing import Any

_QUIET_SECONDS = 2.0


def _someone_watches() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """`shown=None` draws the bar on a terminal or notebook, once the work has proved long."""

    def __init__(self, shown: bool | None, unit: str = "rows") -> None:
        self._unit = unit
        self._shown = _someone_watches() if shown is None else shown
        self._due = time.monotonic() + (_QUIET_SECONDS if shown is None else 0)
        self._bar: Any = None

    def update(self, rows: int, done: float | None) -> None:
        """Report the rows so far, and their share of the whole if that is known."""
        if not self._shown or time.monotonic() < self._due:
            return
        total = round(rows / done) if done else None
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc="bncount", total=total, initial=rows, unit=f" {self._unit}", unit_scale=True
            )
        self._bar.total = total
        self._bar.update(rows - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
