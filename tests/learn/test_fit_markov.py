"""Fitting Markov networks."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markov_helpers import TRIANGLE, abc, every_row, grid, joint_of, margin, random_cliques

import bncount as bn
from bncount.learn.markov import quasi_newton

SEEDS = st.integers(0, 2**32)
ROWS = abc("000 001 010 011 100 101 110 111 000 011 011 110")


def never_read():
    raise AssertionError("the data was read")
    yield


def histogram(rows, shape, weights=1.0):
    counts = np.zeros(shape)
    np.add.at(counts, tuple(rows.T), weights)
    return counts


@pytest.mark.parametrize(
    ("sets", "expected", "parameters"),
    [
        (list(combinations(range(6), 2)), -6678.652177, 21),
        ([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (5,)], -6734.693353, 11),
    ],
)
def test_coronary_as_in_r(public_data, sets, expected, parameters):
    path = public_data / "tables" / "coronary.csv.gz"
    names = pd.read_csv(path, nrows=0).columns
    network = bn.fit_markov([names[list(s)] for s in sets], path)
    assert (network.converged, network.n_parameters) == (True, parameters)
    assert network.log_likelihood(path) == pytest.approx(expected, abs=1e-6)


@given(SEEDS, st.sampled_from([3, 20, 500]), st.sampled_from([0, 0.5, bn.BDeu(2)]), st.booleans())
def test_marginals_equal_the_datas(seed, length, prior, weighted):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 2, 3, 3], rng.integers(1, 7)).tolist()
    cliques = random_cliques(rng, len(shape))
    rows = rng.integers(shape, size=(length, len(shape)))
    weights = rng.random(length) if weighted else None
    states = dict(enumerate(shape))
    network = bn.fit_markov(cliques, rows, states=states, weights=weights, prior=prior)

    counts = histogram(rows, shape, 1 if weights is None else weights)
    largest = max(margin(counts, clique).size for clique in cliques)
    counts += (prior.ess if isinstance(prior, bn.BDeu) else prior * largest) / counts.size
    joint = joint_of(network)
    assert network.converged
    for clique in cliques:
        found, wanted = margin(joint, clique), margin(counts, clique) / counts.sum()
        assert np.abs(found - wanted).sum() / 2 <= 1e-8
        np.testing.assert_array_equal(found == 0, wanted == 0)


@given(SEEDS, st.sampled_from([0, bn.BDeu(3)]))
@settings(max_examples=25)
def test_a_decomposable_model_is_a_bayesian_network(seed, prior):
    rng = np.random.default_rng(seed)
    families = [(0,)]
    for v in range(1, 7):  # parents that lie within one family are all linked
        earlier = families[rng.integers(v)]
        families.append((*(u for u in earlier if rng.random() < 0.7), v))
    graph = bn.Graph.from_parents({f[-1]: f[:-1] for f in families})
    rows, states = rng.integers(2, size=(40, 7)), dict.fromkeys(range(7), 2)
    model = bn.fit(graph, rows, prior=prior, states=states)
    cliques = [rng.permutation(families[i]) for i in rng.permutation(7)]
    network = bn.fit_markov(cliques, rows, prior=prior, states=states)
    assert (network.converged, network.n_iter) == (True, 0)
    assert network.n_parameters == model.n_parameters
    assert network.log_partition == pytest.approx(0, abs=1e-13)
    every = every_row([2] * 7)
    np.testing.assert_allclose(network.log_prob(every), model.log_prob(every), 1e-13)


def test_separation_gives_independence_and_nothing_else_does():
    nx = pytest.importorskip("networkx")
    graph = nx.Graph(grid(3)[:4] + [(0, 3), (1, 4), (2, 5), (0, 4)])  # noqa: RUF005
    every = every_row([2] * 6)
    spins = 2 * every - 1  # the data has a strong interaction that the graph lacks, too
    energy = 0.6 * sum(spins[:, a] * spins[:, b] for a, b in [*graph.edges, (3, 2)])
    weights = np.exp(energy) * np.random.default_rng(0).uniform(0.5, 2, 64)
    joint = joint_of(bn.fit_markov(graph, every, weights=weights))
    assert joint.min() > 0
    outcomes = []
    for a, b in combinations(range(6), 2):
        others = [v for v in range(6) if v not in (a, b)]
        for between in (s for n in range(5) for s in combinations(others, n)):
            table = margin(joint, (a, b, *between))
            odds = table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0])
            outcomes.append(not nx.has_path(graph.subgraph({*range(6)} - {*between}), a, b))
            assert (np.abs(np.log(odds)).max() < 1e-10) == outcomes[-1], (a, b, between)
    assert 20 < sum(outcomes) < len(outcomes) - 20


@pytest.mark.parametrize(("flips", "length"), [(0.3, 5000), (0.002, 5000), (0.05, 30)])
def test_a_grid_whose_joint_would_not_fit(flips, length):
    rng = np.random.default_rng(0)
    rows = (rng.random((length, 1)) < 0.4) ^ (rng.random((length, 36)) < flips)
    network = bn.fit_markov(grid(6), rows.astype(np.int8))
    assert network.converged
    assert network.n_iter < 200
    for clique in grid(6)[::7]:
        wanted = histogram(rows[:, clique].astype(int), (2, 2)) / length
        np.testing.assert_allclose(network.query(clique).values, wanted, 0, 1e-8)


def test_an_optimum_on_the_boundary_with_no_empty_cell():
    rows = abc("001 001 001 010 100 011 101 110")  # the limit rules out 000 and 111
    network = bn.fit_markov(TRIANGLE, rows)
    assert network.converged
    np.testing.assert_allclose(joint_of(network).ravel() * 8, [0, 3, 1, 1, 1, 1, 1, 0], atol=1e-6)


@pytest.mark.parametrize(("name", "prior"), [("soybean", 1e-4), ("mushroom", 1e-8)])
def test_sparse_data_with_a_small_prior_converges(public_data, name, prior):
    rows = bn.encode(public_data / "tables" / f"{name}.csv.gz")
    *features, label = rows.states
    features = features[:14]
    cliques = [*pairwise(features), *((label, feature) for feature in features)]
    cliques = cliques if name == "soybean" else combinations(features[:6], 2)
    most = 400 if name == "soybean" else 1000  # with a memory of 30 steps, soybean takes 684
    assert bn.fit_markov(cliques, rows, prior=prior, missing="drop", max_iter=most).converged


def test_a_short_memory_of_steps_wraps_around(monkeypatch):
    monkeypatch.setattr(quasi_newton, "_MOST_STEPS", 4)
    network = bn.fit_markov(TRIANGLE, ROWS, tol=1e-12)
    assert network.converged
    assert 4 < network.n_iter < 40


def test_weights_far_apart_and_extreme_priors():
    weights = [1e-300, 1e-200, 1, 1e-20, 3, 1e-5, 2, 1, 1, 1e-300, 1e-300, 4]
    for options in {"weights": weights}, {"prior": 1e-300}, {"prior": 1e300}:
        network = bn.fit_markov(TRIANGLE, ROWS, **options)
        assert network.converged
        assert np.isfinite(network.log_prob(ROWS)).all()
    with pytest.raises(bn.DataError, match="more than float64"):
        bn.fit_markov(TRIANGLE, abc("000 111"), weights=[1e308] * 2)
    with pytest.raises(bn.DataError, match="more than float64"):
        bn.fit_markov(TRIANGLE, ROWS, prior=1e308)


def test_failure_to_converge_is_reported():
    with pytest.warns(RuntimeWarning, match="in 2 iterations.*raise max_iter=") as caught:
        network = bn.fit_markov(TRIANGLE, ROWS, max_iter=2)
    assert caught[0].filename == __file__
    assert (network.converged, network.n_iter) == (False, 2)
    assert "not converged" in repr(network)
    assert np.exp(network.log_prob(abc("???"))) == pytest.approx(1)
    with pytest.warns(RuntimeWarning, match="raise tol=, as rounding"):
        assert bn.fit_markov(TRIANGLE, ROWS, tol=1e-30).n_iter < 100


def test_ways_to_give_the_cliques():
    nx = pytest.importorskip("networkx")
    plain = bn.fit_markov(TRIANGLE, ROWS, states={"a": [1, 0]})
    assert bn.fit_markov(plain, ROWS).states == plain.states
    untidy = bn.fit_markov([["a"], *TRIANGLE, ("b", "a"), {"c", "b"}], ROWS)
    assert untidy.cliques == (("a",), *TRIANGLE)
    assert untidy.n_parameters == plain.n_parameters == 6
    np.testing.assert_allclose(untidy.log_prob(ROWS), plain.log_prob(ROWS), atol=1e-6)
    assert bn.fit_markov(set(map(frozenset, TRIANGLE)), ROWS).cliques == tuple(sorted(TRIANGLE))
    graph = nx.Graph(TRIANGLE)
    assert bn.fit_markov(graph.edges, ROWS).cliques == tuple(sorted(TRIANGLE))
    graph.add_node("d")
    assert bn.fit_markov(graph, ROWS | {"d": ROWS["a"]}).cliques == (("a", "b", "c"), ("d",))
    with pytest.raises(TypeError, match="DiGraph is directed"):
        bn.fit_markov(nx.DiGraph(TRIANGLE), never_read())
    with pytest.raises(ValueError, match=r"too dense.*maximal cliques"):
        bn.fit_markov(nx.complete_multipartite_graph(*[3] * 20), never_read())


def test_sources_agree(tmp_path):
    frame = pd.DataFrame(ROWS).assign(b=lambda rows: rows.b.map({0: "y", 1: "x"}))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    expected = bn.fit_markov(TRIANGLE, frame)
    for data in tmp_path / "rows.csv", bn.encode(frame), iter([frame[:1], frame[1:5], frame[5:]]):
        assert bn.fit_markov(TRIANGLE, data) == expected
    grouped = frame.value_counts().reset_index()
    assert bn.fit_markov(TRIANGLE, grouped, weights="count") == expected


def test_missing_cells():
    gaps = {name: cells + abc("2?0")[name] for name, cells in ROWS.items()}
    with pytest.raises(bn.DataError, match=r"'b' has a missing.*missing='drop' to skip such rows$"):
        bn.fit_markov(TRIANGLE, gaps)
    expected = bn.fit_markov(TRIANGLE, ROWS)
    assert bn.fit_markov(TRIANGLE, gaps, missing="drop") == expected
    strange = {name: cells + abc("200")[name] for name, cells in ROWS.items()}
    assert bn.fit_markov(expected, strange, missing="drop", unknown="missing") == expected


@pytest.mark.parametrize(
    ("cliques", "options", "error", "message"),
    [
        ("[a][b|a]", {}, TypeError, "list of cliques.*not a str"),
        (["ab", "bc"], {}, TypeError, "a clique must be a tuple or list of names, not 'ab'"),
        (ROWS, {}, TypeError, "not a dict"),
        (pd.DataFrame(ROWS), {}, TypeError, "not a DataFrame"),
        (bn.Graph(TRIANGLE), {}, TypeError, "Graph is directed"),
        ([], {}, ValueError, "no cliques"),
        ([("a",), ()], {}, ValueError, "a clique is empty"),
        ([("a", "b", "a")], {}, ValueError, "more than once"),
        ([[["a", "b"]]], {}, TypeError, "no name"),
        ([range(60)], {}, bn.DataError, "limit of 51 variables"),
        (TRIANGLE, {"states": {"A": 2}}, bn.DataError, r"states= names \['A'\]"),
        (TRIANGLE, {"prior": {"a": 1}}, TypeError, "a number or a BDeu"),
        (TRIANGLE, {"prior": -1}, ValueError, "not negative"),
        (TRIANGLE, {"max_iter": 0}, ValueError, "max_iter="),
        (TRIANGLE, {"tol": float("nan")}, ValueError, "tol="),
        (TRIANGLE, {"missing": "available"}, ValueError, "'raise', 'drop'"),
        (TRIANGLE, {"unknown": "drop"}, ValueError, "unknown="),
        (TRIANGLE, {"states": dict.fromkeys("abc", 1000)}, bn.DataError, "1,001,001,001 cells"),
        (grid(30), {"states": dict.fromkeys(range(900), 2)}, bn.DataError, r"too dense.*2\^\d\d"),
    ],
)
def test_refusals_before_the_data_is_read(cliques, options, error, message):
    with pytest.raises(error, match=message):
        bn.fit_markov(cliques, never_read(), **options)


def test_refusals_of_the_data():
    with pytest.raises(bn.DataError, match=r"too dense.*over 40 variables"):
        bn.fit_markov(combinations(range(40), 2), np.eye(40, dtype=int))
    with pytest.raises(bn.DataError, match="no rows"):
        bn.fit_markov(TRIANGLE, abc(""))
    with pytest.raises(bn.DataError, match="'d'"):
        bn.fit_markov([("a", "d")], ROWS)
