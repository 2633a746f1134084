"""`drift`: its statistic, the exact moments behind its p-values, and their uniformity."""

import itertools
import math
import pickle

import numpy as np
import pytest
from helpers import XY, xy
from scipy import stats

import bncount as bn
from bncount.learn.dependence import shuffled_g


def margins_of(*settings):
    """Each setting is (the pooled count of each state, the rows of the first sample)."""
    pooled, first = zip(*settings, strict=True)
    first, rows = np.array(first, float), np.array([float(sum(own)) for own in pooled])
    lengths = np.array(list(map(len, pooled)))
    return shuffled_g.Margins(np.concatenate(pooled).astype(float), lengths, first, rows - first)


def every_deal(pooled, first):
    """Each table that has these margins, its chance, and its G."""
    pooled = np.array(pooled)
    x = np.array(list(itertools.product(*(range(min(n, first) + 1) for n in pooled[:-1]))))
    x = np.column_stack([x, first - x.sum(axis=1)])
    x = x[(x[:, -1] >= 0) & (x[:, -1] <= pooled[-1])]
    expected = np.outer([first, pooled.sum() - first], pooled).ravel() / pooled.sum()
    cells = np.hstack([x, pooled - x])
    g = 2 * (cells * np.log(np.maximum(cells, 1) / expected)).sum(axis=1)
    return x, stats.multivariate_hypergeom.pmf(x, pooled, first), g


def counts_of(table):
    """Counts of X -> Y, in which Y has this table."""
    table = np.asarray(table)
    x, y = np.indices(table.shape).reshape(2, -1)
    return bn.count(XY, {"X": x, "Y": y}, weights=table.ravel())


SETTINGS = [
    ([1, 1], 1),
    ([2, 2], 2),
    ([1, 9], 1),
    ([1, 1, 1, 1, 2, 3], 4),
    ([16, 16], 16),
    ([3, 20, 41], 30),
    ([60, 70], 65),
    ([5, 90, 400], 40),
    ([1, 3, 100_000], 50_000),
    ([2, 30, 100_000], 99_990),
    ([3000, 5000], 2500),
]


def test_the_moments_are_those_of_every_deal():
    margins = margins_of(*SETTINGS, *SETTINGS[::-1])
    found, deviations = shuffled_g.cumulants(margins), shuffled_g.mean_deviations(margins)
    np.testing.assert_array_equal(found, found[:, ::-1])
    for i, (pooled, first) in enumerate(SETTINGS):
        x, chances, g = every_deal(pooled, first)
        mean, centre = chances @ g, np.multiply(pooled, first / sum(pooled))
        expected = mean, chances @ (g - mean) ** 2, chances @ (g - mean) ** 3
        np.testing.assert_allclose(found[:, i], expected, rtol=1e-3, atol=1e-9)
        assert found[0, i] == pytest.approx(mean, rel=1e-5)
        np.testing.assert_allclose(
            deviations[margins.starts[i] :][: len(pooled)], chances @ abs(x - centre), 1e-6
        )
        likeliest = x[chances.argmax()].astype(float)
        log = shuffled_g.log_chances(likeliest, margins_of((pooled, first)))
        assert log[0] == pytest.approx(math.log(chances.max()), abs=1e-7)


@pytest.mark.parametrize("scale", [10**4, 10**9, 10**14])
def test_many_rows_have_the_moments_of_chi_square(scale):
    found = shuffled_g.cumulants(margins_of(([scale, 2 * scale, 4 * scale], 3 * scale)))
    np.testing.assert_allclose(found[:, 0], [2, 4, 16], rtol=1e-3)


def test_a_large_table_agrees_with_scipy():
    before, after = [[500, 300, 200], [900, 1100, 0]], [[530, 260, 190], [480, 510, 0]]
    result = bn.drift(counts_of(before), counts_of(after))
    tests = [
        stats.chi2_contingency([a[:n], b[:n]], False, "log-likelihood")
        for a, b, n in zip(before, after, (3, 2), strict=True)
    ]
    assert result.statistic["Y"] == pytest.approx(sum(test.statistic for test in tests))
    assert result.df["Y"] == 3
    assert result.p_value["Y"] == pytest.approx(stats.chi2.sf(result.statistic["Y"], 3), rel=0.01)


@pytest.mark.parametrize("max_cells", [2**28, 6])
def test_it_is_the_test_of_independence_from_the_side(max_cells):
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=900)
    data = {name: rng.integers(4, size=900) + side for name in "abc"} | {"side": side}
    rows = [{name: column[side == s] for name, column in data.items()} for s in (0, 1)]
    graphs = "[a][b|a][c|a:b]", "[c|b:a][b|a][a]"
    result = bn.drift(
        *(bn.count(*own, max_cells=max_cells) for own in zip(graphs, rows, strict=True))
    )
    expected = bn.independence(
        [("side", "a"), ("side", "b", ["a"]), ("side", "c", list("ab"))], data
    )
    np.testing.assert_allclose(list(result.statistic.values()), expected.statistic)
    assert list(result.df.values()) == expected.df.tolist()


@pytest.mark.parametrize(
    ("settings", "chances", "rows", "max_cells"),
    [
        (3, [0.5, 0.3, 0.2], (2000, 2000), 2**28),
        (300, [0.5, 0.5], (500, 500), 2**28),
        (300, [0.5, 0.3, 0.2], (900, 900), 100),
        (200, [0.97, 0.03], (3000, 300), 100),
        (1, [1 / 300] * 300, (500, 200), 2**28),
    ],
)
def test_p_values_are_uniform_when_nothing_changed(settings, chances, rows, max_cells):
    """The children of one parent are as many independent trials."""
    rng, children, total = np.random.default_rng(1), 250, sum(rows)
    data = dict(enumerate(rng.choice(len(chances), (children, total), p=chances)))
    data |= {"x": rng.integers(settings, size=total), "side": np.repeat([0, 1], rows)}
    graph = [("x", child) for child in range(children)]
    limit = max(max_cells, settings)
    result = bn.drift(*bn.count_by(graph, data, "side", max_cells=limit).values())
    p, g, df, distance, noise = (
        np.array([own[child] for child in range(children)])
        for own in (result.p_value, result.statistic, result.df, result.distance, result.noise)
    )
    assert stats.kstest(p, "uniform").pvalue > 0.01
    assert np.mean(p < 0.01) < 0.03
    assert distance.mean() == pytest.approx(noise.mean(), rel=0.05)
    if settings != 3:  # the plain law fails here
        assert stats.kstest(stats.chi2.sf(g, df), "uniform").pvalue < 1e-6


def test_a_change_shows_at_its_own_node_in_a_sparse_table():
    rng = np.random.default_rng(0)

    def counts(rate):
        shop, item = rng.integers(100, size=(2, 20_000))
        fraud = rng.random(20_000) < rate
        flagged = rng.random(20_000) < np.where(fraud, 0.9, 0.1)
        data = {"shop": shop, "item": item, "fraud": fraud, "flagged": flagged}
        graph = "[shop][item][fraud|shop:item][flagged|fraud]"
        return bn.count(graph, data, states={"shop": 10**4, "item": 10**5})

    p = bn.drift(counts(0.1), counts(0.3)).p_value
    assert [node for node in p if p[node] < 0.01] == ["fraud"]


def test_the_size_of_a_change():
    result = bn.drift(
        counts_of([[80, 20], [50, 0], [200, 0]]), counts_of([[50, 50], [50, 0], [0, 0]])
    )
    assert result.distance["Y"] == pytest.approx(0.3 * 2 / 3)
    assert result.overlap == {"X": 1, "Y": pytest.approx(0.6)}
    pytest.importorskip("pandas")
    frame = pickle.loads(pickle.dumps(result)).to_pandas()
    assert frame.loc["Y", "distance"] == result.distance["Y"]
    assert repr(result).split()[:4] == ["node", "statistic", "df", "p_value"]


def test_few_rows_prove_nothing():
    assert bn.drift(counts_of([[1, 0]]), counts_of([[0, 1]])).p_value["Y"] == 1
    assert bn.drift(counts_of([[1, 0]]), counts_of([[0, 9]])).p_value["Y"] == pytest.approx(0.1)
    with pytest.warns(bn.DataWarning, match=r"\[.Y.\] cannot be compared"):
        apart = bn.drift(bn.count(XY, xy("a0 a0")), bn.count(XY, xy("b1")))
    assert [own["Y"] for own in (apart.p_value, apart.df, apart.distance, apart.overlap)] == [
        1,
        0,
        0,
        0,
    ]
    same = bn.drift(*[bn.count(XY, xy("a0"))] * 2)
    assert (same.p_value, same.noise) == ({"X": 1, "Y": 1}, {"X": 0, "Y": 0})


def test_weights_are_repeats_and_fractions_are_in_doubt():
    before, after = bn.count(XY, xy("a0 a0 a1 b1")), bn.count(XY, xy("a1 a1 a0 b1 b0"))
    repeated = bn.drift(before + before, after + after)
    assert bn.drift(2.0 * before, 0.1 * (20 * after)).p_value == repeated.p_value
    with pytest.warns(bn.DataWarning, match="fractions"):
        scaled = bn.drift(0.01 * before, 0.01 * after)
    assert scaled.distance == pytest.approx(repeated.distance)
    assert scaled.p_value == {"X": 1, "Y": 1}


def test_bad_input():
    counts = bn.count(XY, xy("a0 b1"))
    with pytest.raises(TypeError, match=r"model\.counts"):
        bn.drift(bn.estimate(counts), counts)
    with pytest.raises(bn.DataError, match="different graphs"):
        bn.drift(counts, bn.count("[X][Y]", xy("a0")))
    binned = (bn.count("[X]", {"X": [1.5, 9.5]}, states={"X": bn.Bins([n])}) for n in (3, 4))
    with pytest.raises(bn.DataError, match="overlap"):
        bn.drift(*binned)
    with pytest.raises(bn.DataError, match="too many"):
        bn.drift(1e200 * counts, counts)
    with pytest.raises(bn.DataError, match="after= have no rows"):
        bn.drift(counts, counts - counts)
    with pytest.raises(bn.DataError, match="EM's expected"):
        bn.drift(bn.fit_em(XY, xy("a0 ?1 b1")).model.counts, counts)


def test_rows_with_gaps_lower_the_overlap():
    whole = bn.count("[X][Y]", {"X": [0, 1] * 5, "Y": [0, 1] * 5})
    patchy = bn.count("[X][Y]", {"X": [0, 1] * 5, "Y": [0, 1] + [None] * 8}, missing="available")
    assert bn.drift(whole, patchy).overlap == {"X": 1, "Y": 0.6}
