"""By default, EM ends at a maximum: however few rows inform a table, and past any plateau."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from helpers import XY, xy

import bncount as bn
from bncount.core.flat_tables import flat

CHAIN = bn.Model(
    "[A][B|A][C|B]",
    {"A": 2, "B": 3, "C": 2},
    {
        "A": [0.3, 0.7],
        "B": [[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]],
        "C": [[0.9, 0.1], [0.5, 0.5], [0.0, 1.0]],
    },
)


def population(model, weight_by_gaps):
    """Every possible row, weighted by its probability. So `model` is the exact maximum."""
    states = dict(model.states)
    whole = np.array(list(itertools.product(*map(range, map(len, states.values())))))
    shares = np.exp(model.log_prob(bn.Dataset(whole, states)))
    codes = [np.where([node in gaps for node in states], -1, whole) for gaps in weight_by_gaps]
    weights = np.outer(list(weight_by_gaps.values()), shares).ravel()
    return bn.Dataset(np.concatenate(codes), states), weights


def assert_at_the_top(graph, data, more=150, **options):
    result = bn.fit_em(graph, data, **options)
    longer = bn.fit_em(graph, data, tol=0, max_iter=len(result.history) + more, **options)
    assert result.converged
    assert (np.diff(longer.history) >= 0).all()
    assert result.history[-1] == pytest.approx(longer.history[-1], abs=1e-3)
    assert bn.estimate(result.model.counts, prior=result.model.prior) == result.model
    return result


@pytest.mark.parametrize("rare", ["A", "B", "C", "AB", "BC"])
@pytest.mark.parametrize("others", [1e3, 1e6, 1e8])
def test_a_rarely_filled_node_is_learned(rare, others):
    rows, weights = population(CHAIN, {"": 100, rare: others})
    result = bn.fit_em(CHAIN, rows, weights=weights, start=_far_from(CHAIN))
    assert result.converged
    best = CHAIN.log_likelihood(rows, weights=weights)
    assert result.log_likelihood == pytest.approx(best, abs=0.01, rel=0)
    np.testing.assert_allclose(flat(result.model).cells, flat(CHAIN).cells, atol=1e-3)


def _far_from(model):
    tables = {node: model[node].values for node in model.graph.nodes}
    blurred = {node: (table + 1 / table.shape[-1]) / 2 for node, table in tables.items()}
    return bn.Model(model.graph, model.states, blurred)


@pytest.mark.parametrize("scale", [1e-250, 1e-9, 1 / 100_100, 1e15, 1e250])
def test_the_scale_of_the_weights_does_not_matter(scale):
    rows, weights = population(CHAIN, {"": 100, "B": 1e5})
    result = bn.fit_em(CHAIN, rows, weights=weights * scale)
    assert result.converged
    np.testing.assert_allclose(flat(result.model).cells, flat(CHAIN).cells, atol=1e-5)


def test_a_rare_setting_of_the_parents_is_learned():
    tables = {node: CHAIN[node].values for node in "BC"} | {"A": [1e-7, 1 - 1e-7]}
    model = bn.Model(CHAIN.graph, CHAIN.states, tables)
    rows, weights = population(model, {"": 1e7, "B": 1e9})
    result = bn.fit_em(model, rows, weights=weights, start=_far_from(model))
    np.testing.assert_allclose(flat(result.model).cells, flat(model).cells, atol=0.01)


@pytest.mark.parametrize("prior", [0, 1, bn.BDeu(5)])
def test_a_missing_leaf_is_left_out(prior):
    codes = CHAIN.sample(50_000, seed=0).codes.astype(np.int8)
    codes[200:, 2] = -1
    rows = bn.Dataset(codes, CHAIN.states)
    result = bn.fit_em(CHAIN, rows, prior=prior)
    available = bn.fit(CHAIN, rows, prior=prior, missing="available")
    assert (result.converged, len(result.history)) == (True, 2)
    assert (result.model, result.model.counts) == (available, available.counts)
    more = CHAIN.sample(100, seed=1)
    assert result.model.update(more) == available.update(more)


def test_a_setting_is_unseen_if_no_row_informs_it():
    model = bn.fit_em(XY, xy("an ay ay b? b?")).model
    assert model.unseen("Y").values.tolist() == [False, True]
    np.testing.assert_allclose(model["Y"].values, [[1 / 3, 2 / 3], [0.5, 0.5]])


@pytest.mark.parametrize("tiny", [1e-12, 1e-200])
def test_a_tiny_probability_that_grows_is_no_maximum(tiny):
    """P(X=b) grows by 2% a step, so plain steps would gain nothing for thousands."""
    rows, weights = xy("?n ?y"), [51, 49]
    start = bn.Model(
        XY, {"X": ["a", "b"], "Y": ["n", "y"]}, {"X": [1, tiny], "Y": [[0.5, 0.5], [1, 0]]}
    )
    # A strong prior holds the table of Y, so only P(X) can explain the rows.
    result = bn.fit_em(XY, rows, weights=weights, start=start, prior={"Y": [[1e6, 1e6], [0, 0]]})
    assert result.converged
    np.testing.assert_allclose(result.model["X"].values, [0.98, 0.02], atol=1e-4)


def test_states_that_the_complete_rows_do_not_tell_apart_are_parted():
    rng = np.random.default_rng(0)
    copies = rng.integers(2, size=(500, 1)) ^ (rng.random((500, 3)) < 0.1)
    graph, data = [("H", i) for i in range(3)], {i: [*copies[:, i], 0, 0] for i in range(3)}
    result = bn.fit_em(graph, data | {"H": [None] * 500 + [0, 1]})
    hidden = bn.fit_em(graph, data, states={"H": 2})
    assert result.log_likelihood == pytest.approx(hidden.log_likelihood, abs=15)


def test_a_cluster_climbs_to_the_same_tables():
    dd = pytest.importorskip("dask.dataframe")
    codes = CHAIN.sample(300, seed=0).codes
    gaps = np.random.default_rng(0).random(codes.shape) < 0.3
    frame = pa.table(
        {node: pa.array(codes[:, i], mask=gaps[:, i]) for i, node in enumerate("ABC")}
    ).to_pandas()
    found, local = (bn.fit_em(CHAIN.graph, rows) for rows in (dd.from_pandas(frame, 2), frame))
    assert found.converged
    np.testing.assert_allclose(flat(found.model).cells, flat(local.model).cells, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "classes", "seed", "prior"),
    [
        *(("mushroom", 2, seed, 0) for seed in range(3)),
        ("mushroom", 4, 2, 0),
        ("mushroom", 5, 0, 1),
        ("vote", 6, 1, 0),
        ("soybean", 8, 0, 0),
    ],
)
def test_hidden_classes_do_not_stop_on_a_plateau(public_data, name, classes, seed, prior):
    rows = bn.encode(public_data / "tables" / f"{name}.csv.gz")
    graph = [("H", column) for column in rows.states if column.lower() != "class"]
    assert_at_the_top(graph, rows, states={"H": classes}, seed=seed, prior=prior)


@pytest.mark.parametrize("rare", ["xray", "either", "smoke"])
def test_a_rare_column_of_asia(public_data, rare):
    asia = bn.load(public_data / "networks" / "asia.bif.gz")
    codes = asia.sample(100_000, seed=0).codes.astype(np.int8)
    codes[500:, asia.graph.nodes.index(rare)] = -1
    assert_at_the_top(asia, bn.Dataset(codes, asia.states))
