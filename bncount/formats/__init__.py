"""Saving and loading. The suffix of the path chooses the format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeAlias

from bncount.core.aliases import PathLike
from bncount.core.errors import naming
from bncount.core.graph import Graph
from bncount.formats import model_files, npz
from bncount.formats.atomic import replacing
from bncount.models.counts import Counts
from bncount.models.markov import MarkovNetwork
from bncount.models.model import Model

SUFFIXES = (".npz", *model_files.FORMATS, *(f"{suffix}.gz" for suffix in model_files.FORMATS))

# Counts, a Model or a MarkovNetwork. Only the file tells which, and a union would make a type
# checker refuse `load(path).query(...)`.
Loaded: TypeAlias = Any


def save(obj: Counts | Model | MarkovNetwork, path: PathLike) -> None:
    """Write Counts, a Model or a MarkovNetwork to a file. If this fails, an older file stays whole.

    Args:
        obj: What to write.
        path: Its suffix chooses the format. `.npz` keeps everything. `.bif`, `.xmlbif`, `.net` and
            `.xdsl`, which `.gz` may follow, are for other programs: they keep a Model's graph and
            tables, and its labels as text.

    Raises:
        ValueError: The suffix is none of these, or the format cannot hold a name or label.
        TypeError: The format cannot hold this kind of object.

    Example:
        >>> import bncount as bn
        >>> model = bn.fit("[coin]", {"coin": ["heads", "tails"]})
        >>> bn.save(model, "coin.npz")
        >>> bn.load("coin.npz") == model
        True
    """
    if not isinstance(obj, Counts | Model | MarkovNetwork):
        raise TypeError(
            f"save(obj, path) takes Counts, a Model or a MarkovNetwork, not {type(obj).__name__}"
            + "; keep a graph as the text of graph.to_string()" * isinstance(obj, Graph)
        )
    path = Path(os.path.expanduser(path))
    suffix = _suffix(path)
    with replacing(path) as file:
        if suffix == ".npz":
            npz.write(obj, file)
        elif isinstance(obj, Model):
            model_files.write(obj, file, suffix)
        elif isinstance(obj, MarkovNetwork):
            raise TypeError(f"a {suffix} file holds only a directed network; use .npz")
        else:
            raise TypeError(f"a {suffix} file holds no counts; use .npz, or save estimate(counts)")


def load(path: PathLike) -> Loaded:
    """Read what `save` wrote, or another program's BIF, XMLBIF, NET or XDSL file. Never unpickles.

    Args:
        path: The file, whose suffix gives the format, as in `save`.

    Returns:
        From `.npz`, the Counts, Model or MarkovNetwork that was saved. From another format, a
        Model with no counts.

    Raises:
        ValueError: The suffix is not known.
        DataError: The file is damaged, or of a newer format.

    Example:
        >>> import bncount as bn
        >>> bn.save(bn.fit("[coin]", {"coin": ["heads", "tails"]}), "coin.bif")
        >>> bn.load("coin.bif")["coin"].values.tolist()
        [0.5, 0.5]
    """
    suffix = _suffix(Path(path))
    with Path(os.path.expanduser(path)).open("rb") as file, naming(str(path)):
        return npz.read(file) if suffix == ".npz" else model_files.read(file, suffix)


def _suffix(path: Path) -> str:
    for suffix in SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise ValueError(
        f"cannot tell the format of {path.name!r}; end the name in .npz, or in one of"
        f" {', '.join(model_files.FORMATS)}, which .gz may follow"
    )
