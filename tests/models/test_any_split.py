"""The central promise: any label type, container and split give the same model."""

import datetime as dt
from collections import Counter
from decimal import Decimal
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import XY
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount.core.labels import LabelIndex

COLUMNS = {
    "integers": [-1, 0, 7, 2**40],
    "floats": [1.0, 2.0, -3.0, 1e16],
    "decimals": [Decimal("1.0"), Decimal("20.0"), Decimal("-3.0")],
    "booleans": [False, True],
    "text": ["a", "b c", 'd"e', "é", "日本", "'+1", "f,g"],
    "numbers and text": ["1.0", "2.0", "10", "beta"],
    "dates": [dt.date(2026, 1, 1), dt.date(1999, 12, 31)],
    "stamps": list(pd.to_datetime(["2026-01-01 00:00", "2026-01-01 12:00", "2026-01-02 00:00"])),
    "nanoseconds": list(pd.to_datetime([0, 1, 1000], unit="ns")),
    "zoned": list(pd.date_range("2026-10-25 01:00", periods=4, freq="h", tz="Europe/Paris")),
    "times": [dt.time(0), dt.time(12, 30, 0, 250_000)],
    "durations": list(pd.to_timedelta(["0h", "-1h", "24h", "26h"])),
    "intervals": list(pd.interval_range(0, 3)),
}


def _csv(frame, path):
    frame.to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


def _parquet(frame, path):
    frame.to_parquet(path.with_suffix(".parquet"), index=False)
    return path.with_suffix(".parquet")


CONTAINERS = {
    "pandas": lambda frame, _: frame,
    "categorical": lambda frame, _: frame.astype({"X": "category"}),
    "lists": lambda frame, _: frame.to_dict("list"),
    "arrow": lambda frame, _: pa.table(frame),
    "dataset": lambda frame, _: bn.encode(frame),
    "parquet": _parquet,
    "csv": _csv,
    "polars": lambda frame, _: pl.from_pandas(frame),
    "duckdb": lambda frame, _: duckdb.from_arrow(pa.table(frame)).to_arrow_table(),
}
ROWS = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 1), st.integers(1, 3)), min_size=1, max_size=4
)


@pytest.mark.parametrize("kind", COLUMNS)
@settings(max_examples=max(settings().max_examples // 6, 1))
@given(data=st.data())
def test_the_model_is_that_of_one_fit(kind, tmp_path_factory, data):
    labels, folder, numbers = COLUMNS[kind], tmp_path_factory.mktemp("split"), count()
    containers = st.sampled_from(list(CONTAINERS)[: -2 if kind == "intervals" else None])
    options = {"weights": data.draw(st.sampled_from([None, "w"]))}

    def part():
        rows = [(labels[x % len(labels)], y, w) for x, y, w in data.draw(ROWS)]
        frame = pd.DataFrame(rows, columns=["X", "Y", "w"])
        return rows, CONTAINERS[data.draw(containers)](frame, folder / str(next(numbers)))

    rows, first = part()
    sources, model = [first], bn.fit(XY, first, prior=1, **options)
    steps = data.draw(st.lists(st.sampled_from(["+", "update", "-"]), min_size=1, max_size=4))
    for step in steps:
        more, source = part()
        counts = bn.count(XY, source, **options)
        if step == "-":  # these rows come, and go again after a save
            bn.save(counts + model.counts, folder / "counts.npz")
            model = bn.estimate(bn.load(folder / "counts.npz") - counts, prior=1)
            continue
        rows, sources = rows + more, [*sources, source]
        model = bn.estimate(model.counts + counts, prior=1) if step == "+" else model.update(source)
        bn.save(model, folder / "model.npz")
        model = bn.load(folder / "model.npz")

    whole = bn.fit(XY, sources, prior=1, **options)
    assert model == whole
    if "-" not in steps:  # rows that have gone again may have shown the type of a CSV file's cells
        assert repr(model.states) == repr(whole.states) or kind == "zoned"  # DuckDB gives UTC
    expected = Counter()
    for x, y, w in rows:
        expected[LabelIndex(model.states["X"]).find(x), y] += w if options["weights"] else 1
    assert len(model.states["X"]) == len({x for x, _, _ in rows}) == len({x for x, _ in expected})
    table = model.counts["Y"].values
    found = {(x, model.states["Y"][y]): table[x, y] for x, y in np.argwhere(table).tolist()}
    assert found == expected


def test_polars_batches_keep_decimals_of_a_greater_precision():
    batches = [
        pl.DataFrame({"X": pl.Series([Decimal(text)], dtype=pl.Decimal(len(text) - 1, 1))})
        for text in ("1.0", "20.0")
    ]
    assert bn.count("[X]", batches, missing="drop")["X"].values.tolist() == [1, 1]
