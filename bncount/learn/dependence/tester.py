"""What runs many tests at once, and when a test can be relied on."""

from copy import copy

import numpy as np

from bncount.data.progress import Progress
from bncount.learn.dependence.chi_square import critical

ROWS_PER_DF = 5
_MANY_DF = 200


class Tester:
    """Takes a row `(x, y, *given)` for each test, padded with -1, and gives `chi_square`'s sums.

    With `missing="available"`, the code 0 of each variable is a gap, and a test leaves out the rows
    that have a gap in its own variables.
    """

    method: str
    states: np.ndarray  # how many of each variable occur
    n_rows: float  # or their weight
    # Whether each statistic is the G of all the rows, and so obeys the laws of information.
    is_information = False

    def __call__(self, tests: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The same with nothing given, for most of all the pairs."""
        return self(np.stack([x, y], axis=1))


class CorrectedTester(Tester):
    """The tests as `pc` takes them, without two biases that would join independent columns.

    - A resample of the rows adds about `excess` to a statistic for each degree of freedom, so that
      is taken off.
    - Where G may be large only because its table is thin, X² decides, as it has no such bias.
    """

    def __init__(self, tester: Tester, alpha: float, excess: float, progress: Progress) -> None:
        self._tester, self._alpha, self._excess = tester, alpha, excess
        self._progress, self._done = progress, 0
        self.states, self.n_rows = tester.states, tester.n_rows
        self.is_information = tester.is_information and not excess

    def __call__(self, tests: np.ndarray) -> np.ndarray:
        return self._corrected(tests, self._tester(tests))

    def pairs(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._corrected(np.stack([x, y], axis=1), self._tester.pairs(x, y))

    def _corrected(self, tests: np.ndarray, sums: np.ndarray) -> np.ndarray:
        sums = self._less_excess(sums)
        doubtful = np.flatnonzero(may_be_bias(sums, self._alpha))
        if self._tester.method == "g" and len(doubtful):
            by_x2 = copy(self._tester)
            by_x2.method = "x2"
            second = self._less_excess(by_x2(tests[doubtful]))
            overrules = second[0] < critical(second[1], self._alpha)
            sums[:, doubtful[overrules]] = second[:, overrules]
        self._done += len(tests)
        self._progress.update(self._done, None)
        return sums

    def _less_excess(self, sums: np.ndarray) -> np.ndarray:
        sums[0] = np.maximum(sums[0] - self._excess * sums[1], 0)
        return sums


def is_reliable(sums: np.ndarray) -> np.ndarray:
    """Whether each test could have found a dependence, so that a high p-value means something."""
    _, df, rows, strata = sums
    return (df > 0) & (rows >= ROWS_PER_DF * np.maximum(df, strata))


def may_be_bias(sums: np.ndarray, alpha: float) -> np.ndarray:
    """Whether each G is significant by no more than it may run high with few rows in each cell.

    That bias is at most about 0.4 a degree of freedom, and falls as the rows grow. Beside G's
    spread, which grows only with their root, it matters for many degrees of freedom.
    """
    statistic, df, rows, _ = sums
    marked, many = np.zeros(len(df), bool), np.flatnonzero(df >= _MANY_DF)
    if len(many):
        excess = statistic[many] - critical(df[many], alpha)
        bias = df[many] * np.minimum(10 * df[many] / rows[many], 0.4)
        marked[many] = (excess >= 0) & (excess < bias)
    return marked
