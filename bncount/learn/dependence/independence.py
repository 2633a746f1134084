"""Any number of tests of conditional independence, in one pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bncount.core.aliases import Data, Weights
from bncount.core.arcs import as_names
from bncount.core.display import GAP, MOST_ROWS, Grid, ends, listing, shown
from bncount.core.errors import (
    DataError,
    Remedy,
    check_choice,
    optional_import,
    preview,
    warn_of_data,
)
from bncount.core.labels import Name, StatesLike, plain
from bncount.data.reading import Missing, Reading, Unknown
from bncount.learn.dependence.chi_square import METHODS, p_values
from bncount.learn.dependence.pass_tester import PassTester
from bncount.learn.dependence.tester import ROWS_PER_DF, is_reliable, may_be_bias
from bncount.learn.structure.search_data import check_weights_apart, search_reading

if TYPE_CHECKING:
    import pandas

Test = tuple[Name, Name, tuple[Name, ...]]

_PLAINLY_DEPENDENT = 0.001  # a p-value that no one would read as independence


@dataclass(frozen=True, eq=False, repr=False)
class Independence:
    """What `independence` returns. Each array has an entry for each test.

    Attributes:
        tests: Each `(x, y, given)`.
        statistic: G or X².
        df: The degrees of freedom.
        p_value: The chance of a statistic this large if x and y are independent. 1 if `df` is 0.
        reliable: Whether the test had the rows to find a dependence. If not, a high p-value says
            nothing.

    Example:
        >>> import bncount as bn
        >>> bn.independence([("a", "b")], {"a": [0, 1] * 10, "b": [0, 1] * 10})
        x  y  given  statistic  df    p_value  reliable
        a  b           27.7259   1  1.398e-07      True
    """

    tests: tuple[Test, ...]
    statistic: np.ndarray
    df: np.ndarray
    p_value: np.ndarray
    reliable: np.ndarray

    def __post_init__(self) -> None:
        for values in self.statistic, self.df, self.p_value, self.reliable:
            values.flags.writeable = False

    def to_pandas(self) -> pandas.DataFrame:
        """Make a frame, for sorting and filtering.

        Returns:
            A row for each test, with `x`, `y`, `given` and the four arrays as columns.

        Example:
            >>> import bncount as bn
            >>> result = bn.independence([("a", "b")], {"a": [0, 1] * 10, "b": [0, 0, 1, 1] * 5})
            >>> result.to_pandas()["p_value"].tolist()
            [1.0]
        """
        frame = optional_import("pandas").DataFrame(list(self.tests), columns=["x", "y", "given"])
        return frame.assign(
            statistic=self.statistic, df=self.df, p_value=self.p_value, reliable=self.reliable
        )

    def __repr__(self) -> str:
        def line(at: int) -> list[str]:
            x, y, given = self.tests[at]
            numbers = f"{self.statistic[at]:.6g}", f"{self.df[at]}", f"{self.p_value[at]:.4g}"
            return [shown(x), shown(y), listing(given), *numbers, str(self.reliable[at])]

        heads = "x y given statistic df p_value reliable".split()
        positions = ends(len(self.tests), MOST_ROWS)
        lines = [[GAP] * len(heads) if at is None else line(at) for at in positions]
        return Grid(heads, lines, 3).text()


def independence(
    tests: Iterable[tuple[Name, Name] | tuple[Name, Name, Iterable[Name]]],
    data: Data,
    *,
    method: Literal["g", "x2"] = "g",
    states: StatesLike | None = None,
    weights: Weights | None = None,
    missing: Missing = "raise",
    unknown: Unknown = "raise",
    progress: bool | None = None,
) -> Independence:
    """Test whether pairs of columns are independent given some others, in one pass over `data`.

    Each setting of the given columns that occurs adds `(r - 1) * (c - 1)` degrees of freedom, where
    `r` and `c` count the states of x and y that occur with it. These are the degrees of freedom of
    R bnlearn's `"mi-adf"` and `"x2-adf"`. The statistics are those of its `"mi"` and `"x2"`, and so
    are the p-values where no state is absent from any setting.

    A test is reliable if it has degrees of freedom, and at least 5 rows for each of them, and for
    each setting that occurs.

    R's default degrees of freedom also count empty cells, which makes sparse tables look
    independent.

    Args:
        tests: `(x, y, given)`, where `given` is a list of any number of columns, or `(x, y)`.
        data: Any source that `fit` takes.
        method: `"g"` for the likelihood ratio, or `"x2"` for Pearson's X², with no correction.
        states: For some or all columns, the labels in order, `r` for `range(r)`, or `Bins`.
        weights: The name of a column or, for one table in memory, an array. A row of weight 3
            counts as three rows.
        missing: `"raise"`, `"drop"` to skip, for all tests, a row with a gap in any one, or
            `"available"` to run each test on the rows that are complete in its own columns.
        unknown: For a label outside the declared states, `"raise"` or `"missing"`.
        progress: Whether to draw a bar. By default, long work on a terminal or notebook does.

    Returns:
        An Independence, with the arrays `statistic`, `df`, `p_value` and `reliable`.

    Raises:
        ValueError: A test names a column twice.
        DataError: A column is absent, there is only one row, or `fit` would refuse the rows.

    Warns:
        DataWarning: An x or y is constant, or a test is not reliable and has a p-value over 0.001,
            or a G may be significant only because its table is thin.

    Example:
        >>> import bncount as bn
        >>> data = {"x": [0, 0, 1, 1] * 9, "y": [0, 1, 0, 1] * 9, "sum": [0, 1, 1, 2] * 9}
        >>> result = bn.independence([("x", "y"), ("x", "y", ["sum"])], data)
        >>> result.df.tolist(), result.p_value.round(3).tolist()
        ([1, 1], [1.0, 0.0])
    """
    check_choice("method", method, *METHODS)
    if hasattr(tests, "columns"):
        raise TypeError(f"the first argument is the tests, not a {type(tests).__name__}")
    asked = tuple(map(_as_test, tests))
    if not asked:
        return Independence((), np.zeros(0), np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))
    position: dict[Name, int] = {}
    numbered = np.full((len(asked), 2 + max(len(given) for _, _, given in asked)), -1)
    for own, (x, y, given) in zip(numbered, asked, strict=True):
        own[: 2 + len(given)] = [position.setdefault(v, len(position)) for v in (x, y, *given)]
    reading = search_reading(position, states, weights, missing, unknown, progress)
    check_weights_apart(reading, "the tests")
    tester = PassTester(data, reading, method)
    sums = tester(numbered)
    check_rows(tester.n_rows, reading)
    statistic, df = sums[0].clip(0), sums[1].astype(np.int64)
    p_value, reliable = p_values(statistic, df), is_reliable(sums)

    tester.read.warn("pass missing='available'")
    names, is_constant = list(position), tester.states[numbered[:, :2]] < 2
    warn_of_constants([names[v] for v in np.unique(numbered[:, :2][is_constant])])
    is_doubtful = ~reliable & (p_value > _PLAINLY_DEPENDENT) & ~is_constant.any(axis=1)
    if doubtful := [asked[at] for at in np.flatnonzero(is_doubtful)]:
        warn_of_data(
            f"the high p-values of {preview(doubtful, 2)} do not show independence: these tests"
            f" have under {ROWS_PER_DF} rows for each degree of freedom or setting of the given"
            " columns, or no setting in which both x and y vary. The result has `reliable` false"
            " for them",
            "give fewer columns",
            "merge or bin their states",
        )
    if method == "g" and len(biased := np.flatnonzero(may_be_bias(sums, 0.05))):
        warn_of_data(
            f"the low p-values of {preview([asked[at] for at in biased], 2)} may not show a"
            " dependence: G runs high in a table of many cells with few rows each",
            Remedy("pass method='x2'", "pass --statistic x2"),
            "merge or bin their states",
        )
    return Independence(asked, statistic, df, p_value, reliable)


def _as_test(test: Any) -> Test:
    if not isinstance(test, tuple | list) or len(test) not in (2, 3):
        raise TypeError(
            f"each test is (x, y) or (x, y, given), as in [('a', 'b', ['c', 'd'])], not {test!r}"
        )
    x, y = plain(test[0]), plain(test[1])
    given = as_names(test[2], f"what is given for {x!r} and {y!r}") if len(test) == 3 else []
    if len(set(members := [x, y, *given])) < len(members):
        raise ValueError(f"the test {test!r} names {max(members, key=members.count)!r} twice")
    return x, y, tuple(given)


def check_rows(n_rows: float, reading: Reading) -> None:
    if n_rows < 2 and reading.weights is None:
        raise DataError("one row is too few to test an independence", "pass more rows")
    if n_rows < 2:
        raise DataError(
            f"weights count as rows, and their sum of {n_rows:.3g} is too small for a test",
            "scale them to sum to the number of observations",
        )


def warn_of_constants(names: Sequence[Name]) -> None:
    if names:
        warn_of_data(
            f"the columns {preview(names)} are constant, so no test can relate them to others",
            "leave them out",
        )
