"""A job as one Spark query. It uses only the DataFrame API, which is all that Spark Connect has."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby, starmap
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bncount.core.errors import DataError, Remedy
from bncount.core.labels import Name
from bncount.passes.clusters.job import Job

_RESULTS = "key long, result binary"
_FAN_IN = 128
_ALL = 2**31  # more partitions than a query can have
_MARK = "bncount refuses the data: "

Batches = Iterator[pa.RecordBatch]


def reduce_on_spark(frame: Any, positions: Mapping[Name, int], job: Job) -> bytes | None:
    bundled, bundles = _bundled(frame, positions)
    results = _mapped(bundled, partial(_run, job, bundles))
    # Learning the number of partitions can run part of the query, so the depth is fixed.
    for fan_in, layout in (_FAN_IN, (results["key"] / _FAN_IN).cast("long")), (_ALL, 1):
        grouped = results.repartition(layout).sortWithinPartitions("key")
        results = _mapped(grouped, partial(_fold, job, fan_in))
    try:
        rows = results.collect()
    except Exception as error:
        if marked := re.search(rf'{_MARK}(\[".*\])', str(error)):
            cause, remedies = json.JSONDecoder().raw_decode(marked[1])[0]
            raise DataError(cause, *starmap(Remedy, remedies)) from None
        raise
    return bytes(rows[0].result) if rows else None


def _bundled(frame: Any, positions: Mapping[Name, int]) -> tuple[Any, list[list[Name]]]:
    """Put the columns of each type in one array column. Return that frame, and their names.

    Most of the time goes to the JVM's copy into Arrow, and it copies arrays twice as fast.
    """
    fields, by_type = frame.schema.fields, defaultdict(list)
    for name, position in positions.items():
        by_type[fields[position].dataType].append(name)
    bundles = list(by_type.values())
    # Spark would read dots in a name as nesting, and would not tell "a" from "A".
    numbered = frame.toDF(*(f"c{position}" for position in range(len(fields))))
    members = (", ".join(f"c{positions[name]}" for name in names) for names in bundles)
    return numbered.selectExpr(*(f"array({m}) as b{i}" for i, m in enumerate(members))), bundles


def _unbundled(bundles: list[list[Name]], batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = {}
    for names, bundle in zip(bundles, batch.columns, strict=True):
        cells = bundle.flatten()
        row_starts = pa.array(np.arange(0, len(cells), len(names)))
        for place, name in enumerate(names):
            columns[name] = pc.take(cells[place:], row_starts, boundscheck=False)
    return pa.record_batch(columns)


def _mapped(frame: Any, step: Callable[[Batches], Iterator[tuple[int, bytes]]]) -> Any:
    def bncount(batches: Batches) -> Batches:
        try:
            for key, result in step(batches):
                yield pa.record_batch({"key": [key], "result": [result]})
        except DataError as error:
            # Failing stops the query at once, but only the error's text gets through the JVM.
            raise RuntimeError(_MARK + json.dumps([error.cause, error.remedies])) from None

    return frame.mapInArrow(bncount, _RESULTS)


def _run(job: Job, bundles: list[list[Name]], batches: Batches) -> Iterator[tuple[int, bytes]]:
    from pyspark import TaskContext

    task: Any = TaskContext.get()
    yield task.partitionId(), job.run((_unbundled(bundles, b) for b in batches), task.cpus())


def _fold(job: Job, fan_in: int, batches: Batches) -> Iterator[tuple[int, bytes]]:
    rows = (
        (key.as_py() // fan_in, result.as_buffer())
        for batch in batches
        for key, result in zip(*batch.columns, strict=True)
    )
    for key, group in groupby(rows, itemgetter(0)):
        yield key, job.fold(map(itemgetter(1), group))
