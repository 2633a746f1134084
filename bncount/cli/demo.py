"""A small network that shows the library at work."""

import time

import numpy as np

from bncount.models.fit import fit
from bncount.models.model import Model

_NO_YES = ["no", "yes"]


def garden() -> Model:
    return Model(
        "[season][cloudy|season][sprinkler|cloudy][rain|season:cloudy][wet|rain:sprinkler][slippery|wet]",
        {"season": ["spring", "summer", "autumn", "winter"]}
        | dict.fromkeys(["cloudy", "sprinkler", "rain", "wet", "slippery"], _NO_YES),
        {
            "season": [0.25, 0.25, 0.25, 0.25],
            "cloudy": _yes([0.5, 0.2, 0.6, 0.8]),
            "sprinkler": _yes([0.5, 0.1]),
            "rain": _yes([[0.1, 0.7], [0.05, 0.5], [0.1, 0.8], [0.15, 0.75]]),
            "wet": _yes([[0.02, 0.9], [0.8, 0.99]]),
            "slippery": _yes([0.01, 0.6]),
        },
    )


def _yes(chances: list[float] | list[list[float]]) -> np.ndarray:
    return np.stack([1 - np.array(chances), chances], axis=-1)


def learn_garden() -> Model:
    """Print the comparison, and return the learned model."""
    truth, rows = garden(), 5_000_000
    print(f"Drawing {rows:,} rows from a network of {len(truth.graph.nodes)} nodes.\n")
    data = truth.sample(rows, seed=0)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model = fit(truth.graph, data)
        seconds.append(time.perf_counter() - start)

    true, learned = (repr(each["wet"]).splitlines() for each in (truth, model))
    titles = "True P(wet | rain, sprinkler)", "Learned"
    for left, right in [titles, *zip(true, learned, strict=True)]:
        print(f"{left:40}{right}")
    print(f"\nLog-likelihood: {model.log_likelihood(model.counts):,.1f}", end=" ")
    print(f"(the true tables give {truth.log_likelihood(model.counts):,.1f})")
    print(f"First fit, with compilation: {seconds[0]:.2f} s")
    print(f"Second fit: {seconds[1]:.3f} s, {rows / seconds[1]:,.0f} rows per second")
    return model
