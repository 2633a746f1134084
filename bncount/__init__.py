"""Exact, fast parameter learning for discrete Bayesian networks."""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing

__version__ = "0.1.0"


def _is_the_command() -> bool:
    """Whether this process was started as `bncount` or `python -m bncount`."""
    program, *arguments = _sys.argv or [""]
    if program == "-m" and len(_sys.orig_argv) > len(arguments):  # Python is finding that module
        return _sys.orig_argv[-len(arguments) - 1] in ("bncount", "-mbncount")
    return _os.path.basename(program) in ("bncount", "bncount.exe")


# A program pays for JAX here, so that its first call is quick. The command must answer --help
# without JAX, so there the same names load on first use.
if _typing.TYPE_CHECKING or not _is_the_command():
    from bncount.api import *  # noqa: F403
    from bncount.api import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        return getattr(_importlib.import_module("bncount.api"), name)
