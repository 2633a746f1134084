"""Tables, oracles and shorthands for the tests of structure learning."""

import math
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import combinations, pairwise, permutations

import numpy as np
import pytest
from hypothesis import strategies as st

import bncount as bn
from bncount.data.batches import BatchReader
from bncount.data.sources.any_source import table_chunks
from bncount.learn import chow_liu, hill_climb, score_families, tan
from bncount.passes import candidate_counts, pair_counts, rounds

SCORES = ["loglik", "aic", "bic", "k2", bn.BDeu(1), bn.BDeu(25)]
LEARNERS = [
    chow_liu,
    hill_climb,
    lambda data, **options: tan(data, "v0", score="aic", **options),
    lambda data, **options: (
        score_families([("v0", ["v1", "v2"]), ("v2", [])], data, **options).round(7).tolist()
    ),
]


@contextmanager
def setting(*changes):
    with pytest.MonkeyPatch.context() as patch:
        for change in changes:
            patch.setattr(*change)
        yield


def textbook(child, parents, data, score, weights=None):
    weights = np.ones(len(data[child])) if weights is None else weights
    cells, settings = Counter(), Counter()
    for weight, *row in zip(weights, *(data[v].tolist() for v in (*parents, child)), strict=True):
        if weight:
            cells[tuple(row)] += weight
            settings[tuple(row[:-1])] += weight
    r, q = len(set(data[child])), math.prod(len(set(data[v])) for v in parents)
    if score in ("loglik", "aic", "bic"):
        each = {"loglik": 0, "aic": 1, "bic": math.log(sum(weights)) / 2}[score]
        return sum(n * math.log(n / settings[c[:-1]]) for c, n in cells.items()) - each * q * (
            r - 1
        )
    a = 1 if score == "k2" else score.ess / q / r
    return sum(math.lgamma(a + n) - math.lgamma(a) for n in cells.values()) - sum(
        math.lgamma(a * r + n) - math.lgamma(a * r) for n in settings.values()
    )


def related(seed, columns=5, length=400, sizes=(2, 3, 4)):
    """Each column is a noisy function of two earlier ones."""
    rng, data = np.random.default_rng(seed), []
    for _ in range(columns):
        size = rng.choice(sizes)
        column = rng.integers(size, size=length)
        if data:
            a, b = (data[i] for i in rng.integers(len(data), size=2))
            column = np.where(rng.random(length) < 0.3, column, (a + (b > 0)) % size)
        data.append(column)
    return {f"v{i}": column for i, column in enumerate(data)}


@st.composite
def tables(draw, least=2):
    """Columns and weights. Sorted rows bring their states late."""
    seed, length = draw(st.integers(0, 2**32)), draw(st.sampled_from([2, 30, 700]))
    sizes = draw(st.sampled_from([(2,), (1, 2, 3), (2, 3, 7), (2, 40, 900)]))
    data = related(seed, draw(st.integers(least, 6)), length, sizes)
    if draw(st.booleans()):
        order = np.argsort(-data["v1"])
        data = {name: column[order] for name, column in data.items()}
    weights = np.random.default_rng(seed).choice([0, 0.7, 2.1], length) + (np.arange(length) < 2)
    return data, draw(st.sampled_from([None, weights]))


def in_chunks(data, weights=None, parts=5):
    """A one-shot source, and its options."""
    whole = data if weights is None else {"w": weights, **data}
    length = len(data["v0"])
    cuts = [length * i // parts for i in range(parts + 1)]
    chunks = ({k: v[a:b] for k, v in whole.items()} for a, b in pairwise(cuts))
    return chunks, {} if weights is None else {"weights": "w"}


def short_rounds(size=400):
    """Make a small table pass through the totals that a long stream needs."""
    return setting(
        (rounds, "_ROUND_BYTES", size),
        (candidate_counts.CandidateCounts, "table_bytes", lambda *_: 0),
        (pair_counts.PairCounts, "table_bytes", lambda *_: 0),
        (candidate_counts, "_MOST_CELLS", 600),
    )


@contextmanager
def one_batch_a_chunk():
    with (
        setting(
            (
                BatchReader,
                "_chunks",
                lambda self, names: (c for d in self._data for c in table_chunks(d, names)),
            )
        ),
        short_rounds(1000),
    ):
        yield


def total(graph, data, score, weights=None):
    pairs = [(node, graph.parents(node)) for node in graph.nodes]
    return score_families(pairs, data, score=score, weights=weights).sum()


def neighbours(graph):
    for arc in permutations(graph.nodes, 2):
        toggled = set(graph.edges) ^ {arc}
        for edges in [toggled, toggled | {arc[::-1]}][: 1 + (arc in graph.edges)]:
            with suppress(ValueError):
                yield bn.Graph(edges, nodes=graph.nodes)


def equivalence_class(graph):
    skeleton = set(map(frozenset, graph.edges))
    couples = {(frozenset(p), v) for v in graph.nodes for p in combinations(graph.parents(v), 2)}
    return skeleton, {couple for couple in couples if couple[0] not in skeleton}
