"""Saving and loading. The suffix of the path chooses the format."""

import os
from pathlib import Path

from bncount.core.errors import naming
from bncount.counts import Counts
from bncount.formats import npz
from bncount.formats.atomic import replacing
from bncount.model import Model


def save(obj: Counts | Model, path: str | os.PathLike[str]) -> None:
    """Write Counts or a Model to an `.npz` file. If this fails, an older file stays whole."""
    if not isinstance(obj, Counts | Model):
        raise TypeError(f"save(obj, path) takes Counts or a Model, not {type(obj).__name__}")
    with replacing(_checked(path)) as file:
        npz.write(obj, file)


def load(path: str | os.PathLike[str]) -> Counts | Model:
    """Read what `save` wrote."""
    with _checked(path).open("rb") as file, naming(str(path)):
        return npz.read(file)


def _checked(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() != ".npz":
        raise ValueError(f"cannot tell the format of {path.name!r}; end the name in .npz")
    return path
