"""Times NetworkClassifier beside CategoricalNB, validation included, and checks that they agree."""

import argparse

import numpy as np
import pandas as pd
from sklearn.naive_bayes import CategoricalNB
from timing import in_new_process, once, print_machine, print_table, race

from bncount.sklearn import NetworkClassifier

CHECKED_ROWS = 200_000
FIRST_CALL = """import sklearn_speed as s
X, y = s.labelled_rows({}, {})
print(s.once(lambda: s.NetworkClassifier().fit(X, y))[0])"""


def labelled_rows(rows, columns):
    """Five classes, and columns of 2 to 12 categories that lean on the class."""
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=rows, dtype=np.uint8)
    X = np.empty((columns, rows), np.uint8)
    for column, size in zip(X, rng.integers(2, 13, columns).tolist(), strict=True):
        noise = rng.integers(2 * size, size=rows, dtype=np.uint8)
        column[:] = np.where(noise < size, noise, y % size)
    return X.T.astype(np.int64, order="C"), y.astype(np.int64)


def containers(X, y):
    """Yield a name, then the arguments of `fit`."""
    names = [f"x{i}" for i in range(X.shape[1])]
    for dtype in "int64", "uint8":
        yield f"{dtype} array", X.astype(dtype), y, None
        yield f"{dtype} array, column-major", X.astype(dtype, order="F"), y, None
        yield f"{dtype} frame", pd.DataFrame(X.astype(dtype), columns=names), pd.Series(y), None
    yield "float64 array", X.astype(float), y, None
    yield "int64 array, weights", X, y, np.random.default_rng(1).random(len(y))


def predicting_ratio(ours, theirs, X):
    calls = {"ours": lambda: ours.predict_proba(X), "theirs": lambda: theirs.predict_proba(X)}
    seconds = race(calls, rounds=1)
    return seconds["theirs"] / seconds["ours"]


def measure(name, X, y, weights):
    ours, theirs = NetworkClassifier(), CategoricalNB()
    head = X[:CHECKED_ROWS]
    found = ours.fit(X, y, weights).predict_proba(head)
    seconds = race({"fit": lambda: ours.fit(X, y, weights)}, rounds=3)["fit"]
    peer = min(once(lambda: theirs.fit(X, y, weights))[0] for _ in range(2))
    np.testing.assert_allclose(found, theirs.predict_proba(head), rtol=1e-8)
    return {
        "X": name,
        "fit, s": seconds,
        "CategoricalNB, s": peer,
        "fit ratio": peer / seconds,
        "predict_proba ratio": predicting_ratio(ours, theirs, head),
        "on 1 row": predicting_ratio(ours, theirs, X[:1]),
        "on 100": predicting_ratio(ours, theirs, X[:100]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--columns", type=int, default=20)
    options = parser.parse_args()
    print_machine("scikit-learn", "jax", "pandas")
    results = [measure(*each) for each in containers(*labelled_rows(options.rows, options.columns))]
    print_table(f"{options.rows:,} rows of {options.columns} columns", results)
    [first] = in_new_process(FIRST_CALL.format(options.rows, options.columns))
    print(f"\nThe first fit of a process, on the int64 array: {first:.2f} s")


if __name__ == "__main__":
    main()
