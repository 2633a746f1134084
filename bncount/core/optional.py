"""Recognizes the objects of packages that bncount does not need."""

import sys


def is_instance(value: object, package: str, *types: str) -> bool:
    """`isinstance` that does not import an optional package."""
    module = sys.modules.get(package)
    return module is not None and isinstance(value, tuple(getattr(module, t) for t in types))
