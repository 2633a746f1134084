"""Exact, fast parameter learning for discrete Bayesian networks."""

import importlib as _importlib
import typing as _typing

from bncount.core import forks as _forks  # noqa: F401

__version__ = "0.2.0"

# The names load on first use, since JAX is slow to import and `bncount --help` needs none of them.
if _typing.TYPE_CHECKING:
    from bncount.api import *  # noqa: F403
    from bncount.api import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'bncount' has no attribute {name!r}")
        api = _importlib.import_module("bncount.api")
        globals().update({each: getattr(api, each) for each in [*api.__all__, "__all__"]})
        if name not in globals():
            raise AttributeError(f"module 'bncount' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
