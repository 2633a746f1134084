"""The public kernels, by themselves and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import XY, problems, random_problem, xy
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount import kernels, reference
from bncount.cli.demo import garden


@settings(max_examples=8)
@given(problems(rows=st.sampled_from([1, 300, 70_000]), gaps=(0, 0.1)), st.booleans())
def test_they_equal_the_reference(problem, weighted):
    layout = kernels.layout(problem.graph, problem.sizes)
    codes = problem.matrix.astype(np.min_scalar_type(-max(problem.sizes.values())))
    weights = problem.rng.random(problem.rows, np.float32) if weighted else None
    complete = (codes >= 0).all(axis=1)
    kept = {node: column[complete] for node, column in problem.codes.items()}
    counts = reference.count(
        problem.graph, kept, problem.sizes, weights[complete] if weighted else None
    )
    tables = reference.estimate(counts, 0.5)

    found = kernels.count(layout, codes, weights)
    probabilities = kernels.normalize(layout, found, 0.5)
    assert found.dtype == (np.float32 if weighted else np.int32)
    for node, table in layout.tables(np.asarray(found)).items():
        np.testing.assert_allclose(table, counts[node], rtol=1e-4 * weighted)
    for node, table in layout.tables(np.asarray(probabilities)).items():
        np.testing.assert_allclose(table, tables[node], rtol=2e-3)
    expected = sum(
        np.log(table[tuple(kept[v] for v in (*problem.graph.parents(node), node))])
        for node, table in tables.items()
    )
    scores = np.asarray(kernels.log_prob(layout, probabilities, codes))
    np.testing.assert_allclose(scores[complete], expected, atol=5e-3)
    assert (scores[~complete] == -np.inf).all()


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        ("u1", 3),
        ("u1", 255),
        ("i1", -1),
        ("i1", -128),
        ("i4", 257),
        ("u4", 2**32 - 1),
        ("i8", 2**32 + 1),
        ("u8", 2**64 - 1),
    ],
)
def test_a_code_out_of_range_lands_nowhere(dtype, bad):
    layout = kernels.layout(XY, {"X": 3, "Y": 3})
    codes = np.array([[0, bad], [bad, 0], [2, 1]], dtype)
    assert np.flatnonzero(kernels.count(layout, codes)).tolist() == [2, 3 + 2 * 3 + 1]
    scores = kernels.log_prob(layout, np.full(12, 1 / 3), codes)
    assert scores.tolist() == pytest.approx([-np.inf, -np.inf, np.log(1 / 9)])


def test_counts_and_weights_past_32_bits():
    counts = bn.count("[X]", {"X": [0, 0, 0, 1]}) * 10**9
    layout = kernels.layout(counts)
    assert jax.jit(kernels.normalize)(layout, layout.cells(counts)).tolist() == [0.75, 0.25]
    assert kernels.normalize(layout, counts["X"].values).tolist() == [0.75, 0.25]
    assert kernels.count(layout, [[1]], np.array([2**31])).tolist() == [0, 2**31]


@pytest.mark.parametrize("states", [1, 2**22])
def test_float32_weights_do_not_drift(states):
    layout = kernels.layout("[X]", {"X": states})
    total = kernels.count(layout, jnp.zeros((10**7, 1), "u1"), jnp.full(10**7, 0.1))
    assert total[0] == pytest.approx(10**6, rel=1e-6)


def test_a_bootstrap_by_vmap_over_weights():
    problem = random_problem(0, nodes=5, rows=400)
    layout = kernels.layout(problem.graph, problem.sizes)
    weights = jax.random.poisson(jax.random.key(0), 1.0, (20, problem.rows))

    @jax.jit
    def bootstrap(layout, codes, weights):
        return jax.vmap(lambda w: kernels.normalize(layout, kernels.count(layout, codes, w)))(
            weights
        )

    for cells, row in zip(bootstrap(layout, problem.matrix, weights), weights, strict=True):
        model = bn.fit(problem.graph, problem.codes, states=problem.sizes, weights=np.asarray(row))
        np.testing.assert_allclose(cells, layout.cells(model), rtol=1e-6)


def test_gradient_ascent_reaches_the_counting_solution():
    problem = random_problem(2, nodes=3, rows=2000, sizes=(2, 3))
    model = bn.fit(problem.graph, problem.codes)
    layout = kernels.layout(model)

    def mean_log_prob(logits):
        probabilities = kernels.normalize(layout, jnp.exp(logits))
        return kernels.log_prob(layout, probabilities, problem.matrix).mean()

    def step(logits, _):
        return logits + 2 * jax.grad(mean_log_prob)(logits), None

    logits, _ = jax.lax.scan(step, jnp.zeros(layout.size), length=400)
    np.testing.assert_allclose(
        kernels.normalize(layout, jnp.exp(logits)), layout.cells(model), atol=1e-4
    )


def test_gradients_are_finite_beside_zeros_and_reach_the_weights():
    model = bn.fit(XY, xy("a0 b1 b1"))
    layout, codes = kernels.layout(model), np.array([[0, 0], [1, 1], [1, 1]])
    slope = jax.grad(lambda p: kernels.log_prob(layout, p, codes).sum())(
        jnp.array(layout.cells(model))
    )
    assert slope.tolist() == pytest.approx([3, 3, 1, 0, 0, 2])
    slope = jax.grad(lambda w: kernels.count(layout, codes, w)[1])(jnp.ones(3))
    assert slope.tolist() == [0, 1, 1]


def test_scan_over_batches_and_vmap_over_tables_and_keys():
    model = garden()
    layout = kernels.layout(model)
    cells = layout.cells(model)
    keys = jax.random.split(jax.random.key(1), 4)
    batches = jax.vmap(lambda key: kernels.sample(layout, cells, key, 50_000))(keys)
    assert batches.shape == (4, 50_000, 6) and (batches[0] != batches[1]).any()
    counts, _ = jax.lax.scan(
        lambda total, codes: (total + kernels.count(layout, codes), None),
        jnp.zeros(layout.size, jnp.int32),
        batches,
    )
    rows = bn.Dataset(np.concatenate(batches), layout.states)
    assert counts.tolist() == layout.cells(bn.count(model, rows)).tolist()
    learned = kernels.normalize(layout, counts)
    np.testing.assert_allclose(learned, cells, atol=0.02)
    both = jax.vmap(kernels.log_prob, (None, 0, None))(
        layout, jnp.stack([jnp.array(cells), learned]), rows.codes
    )
    np.testing.assert_allclose(both[0], model.log_prob(rows), rtol=1e-5)
    assert np.sum(np.asarray(both[1], float) - np.asarray(both[0], float)) > 0


def test_sampling_skips_states_of_probability_zero():
    chances = np.array([0, 0.3, 0, 0, 0.6999, 1e-4, 0])
    layout = kernels.layout("[X][Y]", {"X": 7, "Y": 1})
    codes = kernels.sample(layout, np.append(chances, 1), jax.random.key(0), 10**6)
    seen = np.bincount(np.asarray(codes[:, 0]), minlength=7)
    assert (np.abs(seen - 10**6 * chances) <= 4.5 * np.sqrt(10**6 * chances)).all()
    assert not codes[:, 1].any()


@pytest.mark.parametrize("x64", [False, True])
def test_no_rows_and_either_precision(x64):
    layout = kernels.layout(XY, {"X": 2, "Y": 2})
    with jax.enable_x64(x64):
        for rows in 0, 3:
            codes = kernels.sample(layout, np.full(6, 0.5), jax.random.key(0), rows)
            assert kernels.count(layout, codes).sum() == 2 * rows
            cells = kernels.normalize(layout, kernels.count(layout, codes, np.ones(rows)))
            scores = kernels.log_prob(layout, cells, codes)
            assert (scores.shape, scores.dtype.itemsize) == ((rows,), 8 if x64 else 4)


def test_bad_arguments():
    layout, codes = kernels.layout(XY, {"X": 2, "Y": 2}), np.zeros((3, 2), int)
    for call, message in [
        (lambda: kernels.layout(XY, {"X": 2}), r"nothing for the nodes \['Y'\]"),
        (lambda: kernels.layout(XY, {"X": 2**15, "Y": 2**15}), "over the limit"),
        (lambda: kernels.count(layout, codes.T), r"\(rows, 2\)"),
        (lambda: kernels.count(layout, codes * 1.0), "integers"),
        (lambda: kernels.count(layout, codes, [1, 2]), "3 rows"),
        (lambda: kernels.normalize(layout, np.ones(5)), "6 cells"),
        (lambda: kernels.log_prob(layout, np.ones((2, 6)), codes), "vmap"),
        (lambda: layout.cells(bn.fit(XY, xy("a0 b1"))), "other nodes, parents or states"),
    ]:
        with pytest.raises(bn.DataError, match=message):
            call()
    for labelled in np.ma.masked_equal(codes, 0), bn.encode(xy("a0")).to_pandas():
        with pytest.raises(TypeError, match="plain array"):
            kernels.count(layout, labelled)
