"""A pandas index serves for a node that has no column, and is no node by itself, anywhere."""

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from helpers import XY, xy

import bncount as bn

ROWS = pd.DataFrame(xy("a0 b1 b1 a1")).assign(Z=[5, 6, 6, 6])
ARROW = {
    "table": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "stream": lambda frame: pa.Table.from_pandas(frame).to_reader(max_chunksize=3),
    "dataset": lambda frame: ds.dataset(pa.Table.from_pandas(frame)),
    "list": lambda frame: [pa.Table.from_pandas(part) for part in (frame[:2], frame[2:])],
}
FRAMES = {
    "unnamed": ROWS.set_axis([7, 3, 4, 9]),
    "named": ROWS.set_index("X"),
    "two levels": ROWS.set_index(["X", "Y"]),
    "also a column": ROWS.set_axis(pd.Index([*"pqqq"], name="X")),
    "range": ROWS.drop(columns="X").set_axis(pd.RangeIndex(10, 18, 2, name="X")),
}


@pytest.mark.parametrize("container", ARROW.values(), ids=list(ARROW))
@pytest.mark.parametrize("frame", FRAMES.values(), ids=list(FRAMES))
def test_arrow_is_as_pandas(frame, container):
    model = bn.fit(XY, container(frame))
    assert model.counts == bn.count(XY, frame)
    assert list(bn.encode(container(frame)).states) == list(frame.columns)
    assert (model.predict_proba(container(frame), "Y") == model.predict_proba(frame, "Y")).all()


def test_an_unnamed_index_is_known_without_pandas_metadata():
    table = pa.Table.from_pandas(FRAMES["unnamed"]).replace_schema_metadata()
    assert list(bn.encode(table).states) == ["X", "Y", "Z"]


def test_a_range_index_does_not_serve_once_rows_are_gone():
    with pytest.raises(bn.DataError, match="no column 'X'"):
        bn.count(XY, pa.Table.from_pandas(FRAMES["range"])[1:])


@pytest.mark.parametrize("kind", ["named", "also a column", "range"])
def test_dask_is_as_pandas(kind, tmp_path):
    dd, frame = pytest.importorskip("dask.dataframe"), FRAMES[kind].astype({"Y": str})
    frame.to_parquet(tmp_path / "rows.parquet", index=True)
    stored = [] if kind == "also a column" else [dd.read_parquet(tmp_path)]  # which Dask refuses
    for spread in dd.from_pandas(frame, npartitions=2), *stored:
        model = bn.fit(XY, spread)
        assert model.counts == bn.count(XY, frame)
        assert bn.fit_em(XY, spread).model == bn.fit_em(XY, frame).model
        assert bn.count("[X]", spread) == bn.count("[X]", frame)
        assert model.log_likelihood(spread) == pytest.approx(model.log_likelihood(frame))


def test_an_index_of_two_levels_in_dask():
    dd = pytest.importorskip("dask.dataframe")
    spread = dd.from_pandas(ROWS, npartitions=2).groupby(["X", "Y"]).size().to_frame("n")
    assert bn.count(XY, spread, weights="n") == bn.count(XY, ROWS)
