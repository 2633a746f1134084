"""Calls in a forked process, and under the caller's mesh."""

import os

import pytest
from helpers import run_on_devices, run_python

FORKING = """
import multiprocessing, jax, numpy as np, bncount as bn
rows = np.random.default_rng(0).integers(2, size=(5000, 2), dtype="u1")
model = bn.Model([(0, 1)], {0: 2, 1: 2}, {0: [0.5, 0.5], 1: [[0.9, 0.1], [0.2, 0.8]]})
def outcome(call):
    try:
        return eval(call)
    except RuntimeError as error:
        return str(error)
def in_a_fork(call):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(outcome, [call]).get(60)
FIT = "bn.fit([(0, 1)], rows).counts.n_rows"
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.parametrize("start", ["outcome(FIT)", "jax.numpy.ones(1) + 1"])
def test_a_fork_works_before_jax_has_started_and_names_spawn_after(start):
    run_python(f"""{FORKING}
assert in_a_fork(FIT) == 5000
{start}
for call in FIT, "model.log_prob(rows)", "model.sample(5, seed=0)", "bn.estimate(counts)":
    assert 'get_context("spawn")' in in_a_fork(call), call
    counts = bn.count(model, rows)
assert in_a_fork("model.query(1, evidence={{0: 0}}).values.tolist()") == [0.9, 0.1]
assert in_a_fork("model.predict(rows, 1).tolist()") == rows[:, 0].tolist()
assert in_a_fork("len(bn.encode(rows))") == outcome(FIT) == 5000
""")


MESH = """
import jax, numpy as np, pyarrow as pa, bncount as bn
from bncount import kernels, reference
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
rng = np.random.default_rng(0)
rows, weights = rng.integers(3, size=(4000, 3), dtype="i4"), rng.random(4000, "f4")
rows[:, 1] = rows[:, 0]
graph, states = bn.Graph([(0, 1), (1, 2)]), dict.fromkeys(range(3), 3)
def put(array, *spec):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))
def assert_weighted(counts):
    for node, table in reference.count(graph, dict(enumerate(rows.T)), states, weights).items():
        np.testing.assert_allclose(counts[node].values, table, rtol=1e-12)
"""


def on_two_devices(code):
    run_on_devices(2, MESH + code)


@pytest.mark.parametrize("kind", ["Explicit", "Auto"])
def test_calls_under_a_mesh(kind):
    on_two_devices(f"""
mesh = jax.make_mesh((2,), ("x",), (AxisType.{kind},))
assert_weighted(bn.count(graph, put(rows, "x"), weights=put(weights, "x")))
with jax.set_mesh(mesh):
    for data in rows, put(rows, "x"), put(rows):
        assert_weighted(bn.count(graph, data, weights=put(weights, "x")))
    model = bn.estimate(bn.count(graph, iter([put(rows.astype("f4"), "x")])))
    scores = [model.log_prob(data) for data in (rows, put(rows, "x"))]
    sample, found = model.sample(50, seed=0), bn.hill_climb(put(rows, "x"))
    assert jax.jit(lambda n: n + bn.count(graph, rows).n_rows)(1) == 4001
    assert jax.sharding.get_mesh() == mesh
assert model == bn.fit(graph, rows) and found == bn.hill_climb(rows)
np.testing.assert_allclose(scores, [model.log_prob(rows)] * 2)
assert (sample.codes == model.sample(50, seed=0).codes).all()
""")


@pytest.mark.parametrize("kind", ["Explicit", "Auto"])
def test_kernels_under_a_mesh(kind):
    on_two_devices(f"""
mesh, layout = jax.make_mesh((2,), ("x",), (AxisType.{kind},)), kernels.layout(graph, states)
def results(rows, weights):
    cells = kernels.normalize(layout, kernels.count(layout, rows, weights))
    drawn = kernels.sample(layout, cells, jax.random.key(0), 8)
    return cells, kernels.log_prob(layout, cells, rows), drawn
expected, sharded = results(rows, weights), (put(rows, "x"), put(weights, "x"))
outside = results(*sharded)
with jax.set_mesh(mesh):
    for found in outside, results(*sharded), jax.jit(results)(*sharded):
        for pair in zip(found, expected):
            np.testing.assert_allclose(*pair, rtol=1e-5)
""")


def test_an_accelerator_s_array_on_a_mesh_of_one_device():
    on_two_devices("""
from bncount.data.device import columns as device_columns
device_columns.is_host = lambda device: False
mesh = jax.make_mesh((1,), ("x",), (AxisType.Explicit,), devices=jax.devices()[1:])
with jax.set_mesh(mesh):
    assert_weighted(bn.count(graph, put(rows, "x"), weights=put(weights, "x")))
""")
