"""Recognizes Dask and Spark data without importing either, and keeps it from being collected."""

from functools import lru_cache
from typing import Any

_PACKAGES = {"dask.": "Dask", "pyspark.pandas.": "pandas-on-Spark", "pyspark.": "Spark"}
_ENGINES = {"Dask DataFrame": "dask", "Spark DataFrame": "spark"}
_COLLECTIONS = frozenset({"DataFrame", "Series", "Index", "Array", "Bag", "RDD"})
_RECIPES = {
    "dask": "frame.map_partitions(function, meta=...), or collect it with .compute()",
    "spark": "frame.mapInArrow(function, schema), or collect it with .toArrow()",
}


def cluster_engine(data: Any) -> str | None:
    """`"dask"` or `"spark"` for a DataFrame of that engine, and otherwise None."""
    return _ENGINES.get(_collection(data.__class__))


def refuse_distributed(data: Any) -> None:
    """Such data can be iterated or streamed, which would pull all its rows into this process."""
    kind = _collection(data.__class__)
    if kind in _ENGINES:
        raise TypeError(
            f"this would collect a {kind} in one process. The calls that learn, and log_likelihood,"
            " run on the cluster if given one frame, so join several into one first. For other"
            f" calls, use {_RECIPES[_ENGINES[kind]]}"
        )
    if kind:
        way = ".to_spark()" if "pandas" in kind else "a DataFrame that has the graph's columns"
        raise TypeError(f"this would collect a {kind} in one process; pass {way} instead")


@lru_cache(maxsize=256)
def _collection(kind: type) -> str:
    for base in kind.__mro__:
        for package, title in _PACKAGES.items():
            if base.__name__ in _COLLECTIONS and base.__module__.startswith(package):
                return f"{title} {base.__name__}"
    return ""
