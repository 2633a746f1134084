"""When two values are the same label, how a value finds its state, and what is in doubt."""

import datetime as dt
import pickle
import warnings
from decimal import Decimal
from functools import reduce
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import bncount as bn
from bncount.core import alignment


@pytest.fixture
def column(tmp_path):
    """Writes a CSV file whose column X has the given cells, as they stand."""

    def write(*cells):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("X,n\n" + "".join(f"{cell},0\n" for cell in cells), "utf-8")
        return path

    return write


def tally(data, **options):
    return as_dict(bn.count("[X]", data, **options))


def as_dict(counts):
    return dict(zip(counts.states["X"], counts["X"].values.tolist(), strict=True))


def each_way(*parts):
    """One pass, a sum and updates, with the parts in both orders."""
    for order in parts, parts[::-1]:
        yield bn.count("[X]", list(order))
        yield sum(bn.count("[X]", part) for part in order)
        model = bn.fit("[X]", order[0])
        for part in order[1:]:
            model = model.update(part)
        yield model.counts


def test_the_hour_that_comes_twice_is_two_states(tmp_path):
    stamps = pd.date_range("2026-10-25", periods=3, freq="h", tz="UTC").tz_convert("Europe/Paris")
    frame = pd.DataFrame({"X": stamps})
    pq.write_table(pa.table(frame), tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    python = [stamp.to_pydatetime().astimezone(ZoneInfo("Europe/Paris")) for stamp in stamps]
    sources = [frame, pa.table(frame), pl.from_pandas(frame), tmp_path / "a.parquet", {"X": python}]
    sources += [frame.astype("category"), duckdb.sql("from frame")]
    for source in sources:
        assert list(tally(source).values()) == [1, 1, 1]
    for counts in each_way(*sources[:5], tmp_path / "a.csv"):
        assert counts["X"].values.tolist() == [6, 6, 6]
    bn.save(bn.count("[X]", sources[1]), tmp_path / "a.npz")
    assert bn.load(tmp_path / "a.npz") == bn.count("[X]", frame)


@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["2026-01-01 00:00", "2026-01-01 12:00"]),
        pd.to_datetime(["2026-01-01", "2026-01-02"]),
        pd.to_datetime(["2026-01-01 00:00:00.000", "2026-01-01 00:00:00.250"]),
        pd.to_datetime([1, 2], unit="ns"),
        pd.to_timedelta(["1h", "26h"]),
        pd.to_timedelta(["-1h", "2 days"]),
        pd.to_timedelta(["1 days", "2 days"]),
        pd.to_timedelta([1, 1500], unit="ns"),
        [dt.time(4), dt.time(4, 0, 0, 500_000)],
    ],
    ids=range(9),
)
def test_times_are_the_same_states_in_any_container(values, tmp_path):
    frame = pd.DataFrame({"X": values})
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    parts = [frame, pa.table(frame), pl.from_pandas(frame), tmp_path / "pandas.csv"]
    if getattr(values, "unit", "") != "ns":  # which DuckDB's durations lack
        duckdb.sql("from frame").write_csv(str(tmp_path / "duck.csv"))
        parts += [duckdb.sql("from frame").to_arrow_table(), tmp_path / "duck.csv"]
    states = bn.count("[X]", frame).states
    assert list(states["X"]) == list(values)
    for counts in each_way(*parts):
        assert repr(counts.states) == repr(states)
        assert counts["X"].values.tolist() == [len(parts)] * 2
    assert tally(tmp_path / "pandas.csv", states=states) == tally(frame)


def test_numbers_keep_their_spelling_for_when_text_arrives(column):
    for counts in each_way(column("1.0", "2.0"), column("1.0", "2.0", "beta")):
        assert as_dict(counts) == {"1.0": 2, "2.0": 2, "beta": 1}
    for counts in each_way(column("1.0", "2.0"), column("beta")):
        assert as_dict(counts) == {"1.0": 1, "2.0": 1, "beta": 1}
    for counts in each_way({"X": [1.0, 2.0]}, {"X": ["beta"]}, {"X": ["1.0"]}):
        assert as_dict(counts) == {"1.0": 2, "2": 1, "beta": 1}


def test_numbers_find_states_that_spell_them():
    model = bn.Model("[X]", {"X": ["0.0", "1.0"]}, {"X": [0.25, 0.75]})
    assert bn.fit(model, {"X": [0.0, 1.0, 1.0]})["X"].values == approx([1 / 3, 2 / 3])
    assert model.query("X", evidence={"X": 1.0}).values.tolist() == [0, 1]
    assert model.log_prob({"X": [0]}, unknown="missing") == approx(np.log(0.25))
    assert tally({"X": [0.5, Decimal("0.10")]}, states={"X": ["0.50", 0.1]}) == {"0.50": 1, 0.1: 1}
    with pytest.raises(bn.DataError, match=r"label '1\.10'"):  # two texts are never numbers
        tally({"X": ["1.10"]}, states={"X": ["1.1"]})


@pytest.mark.parametrize(
    "values",
    [
        pa.array([Decimal(1), None, Decimal(2), Decimal(2)], pa.decimal32(3, 1)),
        pa.array([Decimal(1), None, Decimal(2), Decimal(2)], pa.decimal64(12, 2)),
        pa.RunEndEncodedArray.from_arrays([2, 3, 6], [1, None, 2])[1:5],
        pa.RunEndEncodedArray.from_arrays([1, 2, 4], ["1", None, "2"]),
        pa.RunEndEncodedArray.from_arrays([1, 2, 4], pa.array(["1", None, "2"], pa.string_view())),
        pa.array([1, None, 2, 2], pa.float32()).cast(pa.float16()),
        pa.array([b"1", None, b"2", b"2"], pa.binary_view()),
    ],
    ids=lambda values: str(values.type),
)
def test_rarer_arrow_types(values):
    table = pa.table({"X": values})
    for data in table, [table[:1], table[1:]], table.to_reader():
        assert tally(data, states={"X": [1, 2]}, missing="drop") == {1: 1, 2: 2}


def test_an_accent_is_one_state_however_it_is_encoded(column):
    one, two = "\u00e9", "e\u0301"
    for data in column(one, two), {"X": [two, one]}, {"X": pd.Categorical([one, two])}:
        assert tally(data) == {one: 2}
    for counts in each_way(column(one), column(two)):
        assert as_dict(counts) == {one: 2}
    assert tally(column(two)) == tally(column(one), states={"X": [two]}) == {two: 1}


def test_an_apostrophe_comes_off_only_to_match_a_declared_state(column):
    both = {"'+44 20": 1, "+44 20": 1}
    assert tally(column(*both)) == tally(column(*both), states={"X": list(both)}) == both
    assert tally(column(*both), states={"X": ["+44 20"]}) == {"+44 20": 2}
    with pytest.warns(bn.DataWarning, match="an apostrophe guards"):
        bn.fit("[X]", {"X": ["-a"]}).update(column("'-a"))


def test_numbers_as_other_programs_write_them(column):
    assert tally(column(1, "n/a", "1.0E7"), missing="drop") == {1: 1, 10**7: 1}
    assert tally(column("1e5", "2E3")) == {"1e5": 1, "2E3": 1}  # these may be codes


DOUBTFUL = {
    "missing cell": [("a", m) for m in ("*", ".", "#DIV/0!", "Inf", r"\N")] + [(1, 2, "-")],
    "Unicode form": [("1", "\uff11", "b")],
    "only in case": [("good", "GOOD"), ("no", "No"), ("m", "M"), ("True", "TRUE", "maybe")],
    "same number": [("1", "1.0", "beta")],
    "with a comma": [('"17,5"', "18")],
    "as Spark does": [(r'"5\" pipe"',), (r'"say \"hi\""',)],
    "stray quote": [('"big', 'small"', "a")],
}


@pytest.mark.parametrize(
    ("cause", "cells"), [(cause, cells) for cause, each in DOUBTFUL.items() for cells in each]
)
def test_doubtful_labels_get_a_warning_unless_they_are_declared(column, cause, cells):
    path = column(*cells)
    with pytest.warns(bn.DataWarning, match=rf"column 'X' has \[.*{cause}.*states=") as caught:
        counts = bn.count("[X]", path)
    assert [each.filename for each in caught] == [__file__]
    assert bn.count("[X]", path, states=counts.states) == counts
    for call in bn.encode, bn.chow_liu, lambda data: bn.fit_em("[X]", data):
        with pytest.warns(bn.DataWarning, match=cause):
            call(path)


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "Aa", "aa"],
        ["AaBb", "AABB", "aabb"],
        ["A", "a"],
        ["*", "**", "***"],
        ["low", "-", "none"],
        ["1.1", "1.10", "beta"],
        ["[1, 2]", "[1, 3]", "(1, 2)", "(1, 3)"],
        ["two\nlines", "a, b"],
    ],
)
def test_sound_labels_get_no_warning(labels, tmp_path):
    frame = pd.DataFrame({"X": labels, "n": 0})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert tally(frame) == tally(tmp_path / "a.csv") == dict.fromkeys(labels, 1)


def test_a_doubt_is_told_once_when_its_labels_meet():
    first, second = {"X": ["good"]}, {"X": ["GOOD", "bad"]}
    with pytest.warns(bn.DataWarning, match="'GOOD', 'good'") as caught:
        total, model = (
            bn.count("[X]", first) + bn.count("[X]", second),
            bn.fit("[X]", first).update(second),
        )
    assert len(caught) == 2
    assert total + bn.count("[X]", {"X": ["new"]}) == model.update({"X": ["new"]}).counts
    with pytest.warns(bn.DataWarning, match="'Bad', 'bad'"):
        model.update({"X": ["Bad"]})
    with pytest.warns(bn.DataWarning, match="with and without a zone"):
        tally({"X": [dt.datetime(2026, 1, 1), dt.datetime(2026, 1, 1, tzinfo=dt.UTC)]})


def test_the_public_tables_give_no_warning(public_data):
    paths = sorted((public_data / "tables").glob("*.csv.gz"))
    with warnings.catch_warnings(action="error"):
        for path in paths:
            bn.encode(pd.read_csv(path, nrows=3000, dtype=str).iloc[:, :50])
    assert len(paths) > 20


class TestIntervals:
    ages = pd.DataFrame({"X": [3, 18, 18.5, 70]})
    binned = pd.DataFrame({"X": pd.cut(ages["X"], [0, 18, 65, 120])})

    def test_each_number_finds_its_interval(self, column):
        model = bn.fit("[X]", self.binned)
        expected = model.log_prob(self.binned)
        sources = [self.ages, pl.from_pandas(self.ages), {"X": [3, 18, 18.5, 70]}]
        for data in [*sources, column(3, 18, 18.5, 70)]:
            assert model.log_prob(data, unknown="missing").tolist() == expected.tolist()
            assert model.update(data).counts == 2 * model.counts
        assert model.query("X", evidence={"X": 18}).values.tolist() == [1, 0, 0]
        assert model.log_prob({"X": np.array([np.nan, 70.5])}) == approx([0, np.log(0.25)])

    @pytest.mark.parametrize("states", [["(0, 18]", "(18.0, inf]"], ["[0,18]", "(18,65]"]])
    def test_intervals_may_be_text(self, states):
        assert list(tally({"X": np.array([18, 18.5, 20])}, states={"X": states}).values()) == [1, 2]

    def test_a_number_outside_them_all(self):
        model = bn.fit("[X]", self.binned)
        with pytest.raises(bn.DataError, match=r"holds 0, which lies in none.*Bins or find_bins"):
            model.log_prob({"X": np.array([0.0, 5.5])})
        with pytest.raises(bn.DataError, match=r"130\.5, which lies in none of its intervals"):
            model.update({"X": [130.5]})
        with pytest.warns(bn.DataWarning, match=r"\[130\], which lie in none"):
            model.update({"X": [130]})

    def test_they_meet_their_own_text(self, tmp_path):
        self.binned.to_csv(tmp_path / "a.csv", index=False)
        for counts in each_way(self.binned, tmp_path / "a.csv"):
            assert as_dict(counts) == as_dict(2 * bn.count("[X]", self.binned))

    @pytest.mark.parametrize("dtype", ["category", object, str])
    def test_bins_at_other_edges_are_refused(self, dtype):
        days = [pd.DataFrame({"X": pd.qcut(np.arange(8) + d, 2)}).astype(dtype) for d in (0, 2)]
        for call in (
            lambda: bn.fit("[X]", days[0]).update(days[1]),
            lambda: bn.count("[X]", days[0]) + bn.count("[X]", days[1]),
            lambda: bn.count("[X]", days),
        ):
            with pytest.raises(bn.DataError, match=r"intervals .* of 'X' overlap"):
                call()
        assert bn.count("[X]", days[0]) != bn.count("[X]", days[1])


class TestUnknownLabels:
    model = bn.fit("[X][Y|X]", {"X": ["red", "green"], "Y": [0, 1]}, prior=1)

    @pytest.mark.parametrize("kind", [list, np.array, pd.Categorical, pa.array])
    def test_a_long_column_with_no_state_is_refused(self, kind):
        data = {"X": kind(["r", "g"] * 40), "Y": [0, 1] * 40}
        for call in (
            lambda: self.model.predict(data, "Y", unknown="missing"),
            lambda: self.model.log_prob([data, data], unknown="missing"),
            lambda: self.model.log_likelihood(data, unknown="missing"),
            lambda: bn.fit(self.model, data, unknown="missing", missing="available"),
            lambda: bn.fit_em(self.model, data, unknown="missing"),
        ):
            with pytest.raises(bn.DataError, match=r"no cell of column 'X' .* such as \['[rg]'"):
                call()

    def test_one_known_cell_or_few_unknown_ones_will_do(self):
        late = [{"X": ["new"] * 70_000}, {"X": ["red"]}]
        assert len(self.model.predict(late, "Y", unknown="missing")) == 70_001
        assert len(self.model.predict({"X": ["new"] + [None] * 99}, "Y", unknown="missing")) == 100

    def test_a_label_in_another_case_gets_a_warning(self):
        with pytest.warns(bn.DataWarning, match=r"\['RED'\].*differs from a state only in case"):
            self.model.predict({"X": ["RED"]}, "Y", unknown="missing")

    def test_the_classifier(self):
        classifier = pytest.importorskip("bncount.sklearn").NetworkClassifier
        ages = np.linspace(1, 99, 200)
        X = pd.DataFrame({"age": pd.cut(ages, [0, 50, 100]), "cap": ["x", "b"] * 100})
        fitted = classifier().fit(X, ages > 50)
        assert fitted.score(X.assign(age=ages), ages > 50) == 1
        with pytest.raises(bn.DataError, match="no cell of column 'cap'"):
            fitted.predict(X.assign(cap=X["cap"].str.upper()))


class TestSlidingWindow:
    old = {"X": [f"id{i}" for i in range(1000)]}  # noqa: RUF012
    new = {"X": ["a"] * 60 + ["b"] * 40}  # noqa: RUF012

    @pytest.mark.parametrize("kind", [list, pd.Categorical])
    @pytest.mark.parametrize("scale", [1, 0.1])
    def test_states_that_a_subtraction_empties_go(self, kind, scale):
        a, b = (scale * bn.count("[X]", {"X": kind(part["X"])}) for part in (self.old, self.new))
        for window in a + b - a, a - a + b, b + a - a:
            model = bn.estimate(window, prior=scale)
            assert model["X"].states["X"] == ("a", "b")
            assert model["X"].values == approx([61 / 102, 41 / 102])

    def test_declared_states_and_the_categories_of_other_rows_stay(self):
        levels = ("low", "mid", "high")
        frame = pd.DataFrame({"X": pd.Categorical(["low", "high"], levels)})
        part, plain = bn.count("[X]", frame[1:]), bn.count("[X]", {"X": ["high"]})
        declared = bn.count("[X]", {"X": ["low", "high"]}, states={"X": levels})
        for whole in bn.count("[X]", frame), declared:
            assert (whole - part).states["X"] == (whole - plain).states["X"] == levels
        assert (declared + plain - declared).states["X"] == ("high",)


@pytest.mark.parametrize(
    "add", [lambda total, part: total + part, lambda total, part: part + total]
)
def test_a_long_sum_moves_its_table_only_a_few_times(monkeypatch, add):
    parts = [bn.count("[X]", {"X": [f"{i}-{j}" for j in range(10)] + ["all"]}) for i in range(200)]
    labels, join = [], alignment.joined
    monkeypatch.setattr(
        alignment,
        "joined",
        lambda own: labels.extend(x for v in own for x in v.states) or join(own),
    )
    total = reduce(add, parts)
    assert total.n_rows == 2200
    assert pickle.loads(pickle.dumps(total)).states["X"] == tuple(sorted(set(labels)))
    assert len(labels) < 6 * 2200
    assert as_dict(total) == dict.fromkeys(labels, 1) | {"all": 200}
    with pytest.raises(bn.DataError, match="different graphs"):
        sum(parts) + bn.count("[Y]", {"Y": [0]})


def test_a_quoted_na_gets_a_warning_unless_it_is_settled(column):
    path = column('"EU"', '"NA"', "NA")
    for call in lambda: tally(path, missing="drop"), lambda: bn.fit_em("[X]", path):
        with pytest.warns(bn.DataWarning, match=r"'X' has \['NA'\].*in quotes"):
            call()
    assert tally(path, states={"X": ["EU", "NA"]}) == {"EU": 1, "NA": 2}
    assert tally(path, states={"X": ["EU"]}, missing="drop") == {"EU": 1}
    assert tally(bn.scan_csv(path, na_values=["NA"]), missing="drop") == {"EU": 1}
    assert tally(column('"EU"', "NA"), missing="drop") == {"EU": 1}


def test_the_names_of_hive_folders_are_taken_as_they_stand(tmp_path):
    for name in "1", "1.0", "%20a", "a", "NULL":
        (tmp_path / f"X={name}").mkdir()
        pq.write_table(pa.table({"n": [0]}), tmp_path / f"X={name}" / "0.parquet")
    assert tally(tmp_path, missing="drop") == {" a": 1, "1": 1, "1.0": 1, "a": 1}
    assert tally(tmp_path / "X=1*") == {"1": 1, "1.0": 1}
    assert tally(tmp_path / "X=1") == {1: 1}


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("2026-01-01", "2026-01-01 00:00:00"),
        ("1 days", "1 days 00:00:00"),
        ("2026-01-01T12:00:00Z", "2026-01-01 12:00:00+00:00"),
    ],
)
def test_files_that_spell_a_time_in_two_ways_give_one_state(column, short, long):
    for counts in each_way(column(short), column(long)):
        assert as_dict(counts) == {long: 2}


def test_a_fraction_is_text_if_any_file_shows_the_column_to_be(column):
    files = [column("1.5"), column("S")]
    assert tally(files) == tally(files[::-1]) == {"1.5": 1, "S": 1}


def test_labels_that_a_file_or_a_type_keeps_apart_get_a_warning(column):
    with pytest.warns(bn.DataWarning, match="loses its outer spaces"):
        bn.fit("[X]", {"X": ["a "]}).update(column("a "))
    with pytest.warns(bn.DataWarning, match="numbers beside times"):
        bn.fit("[X]", {"X": [1]}).update({"X": pd.to_datetime([1], unit="ns")})


def test_intervals_of_time(tmp_path):
    days = pd.date_range("2026-03-01", periods=60, tz="Europe/Paris")
    first, later = (bn.count("[X]", {"X": pd.cut(days[start:], 2)}) for start in (0, 9))
    bn.save(first, tmp_path / "a.npz")
    assert (bn.load(tmp_path / "a.npz") + first).states == first.states
    with pytest.raises(bn.DataError, match="overlap"):
        first + later


def test_a_number_beside_an_interval_and_its_text(column):
    parts = {"X": pd.cut([30, 50], [0, 40, 100])}, column('"(0, 40]"'), {"X": [30]}
    assert list(tally(list(parts)).values()) == [3, 1]


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_label_beside_a_missing_parent_stays_as_long_as_its_row(weights):
    def counts(x, y):
        data = {"X": x, "Y": y, "w": [0.1] * len(x)}
        return bn.count("[X][Y|X]", data, missing="available", weights=weights)

    gap, whole = counts(["p", None], ["u", "v"]), counts(["p"], ["v"])
    for total in gap + whole, counts(["p", None, "p"], ["u", "v", "v"]):
        assert (total - whole).states["Y"] == ("u", "v")
        assert (total - gap).states["Y"] == ("v",)
    assert (gap + counts(["p"], ["u"]) - gap).states["Y"] == ("u",)


def test_an_empty_label_is_counted_in_a_row_of_empty_cells(tmp_path):
    (path := tmp_path / "a.csv").write_text('X,Y\n,\n"",""\na,b\n')
    states = {"X": ["", "a"], "Y": ["", "b"]}
    assert tally(path, states=states) == tally(bn.encode(path, states=states)) == {"": 2, "a": 1}
    assert tally(path) == {"a": 1}
