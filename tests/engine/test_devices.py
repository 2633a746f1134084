"""The accelerator's plan, and data that lies on devices. The CPU can stand in for both."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import XY, assert_tables, problems, random_problem, run_on_devices, xy
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn
from bncount import reference
from bncount.data.device import columns as device_columns
from bncount.engine import device_pairs, host_rows, schedule
from bncount.engine.cuda import launch as cuda_launch
from bncount.kernels.plan import ACCELERATOR
from bncount.learn.structure import trees

SMALL_BLOCKS = ACCELERATOR._replace(tile=64, block_rows=128, resident_rows=128)
EDGES = st.sampled_from([1, 127, 128, 129, 300])


@pytest.fixture(params=[SMALL_BLOCKS], ids=[""])
def accelerator(request, monkeypatch):
    monkeypatch.setattr(cuda_launch, "card_of", lambda device: None)
    monkeypatch.setattr(schedule, "tuning_for", lambda device: request.param)
    monkeypatch.setattr(device_columns, "is_host", lambda device: False)


@pytest.fixture
def nothing_staged_on_the_host(accelerator, monkeypatch):
    monkeypatch.delattr(host_rows, "blocks")


@settings(max_examples=15)
@given(problems(rows=EDGES, nodes=st.sampled_from([1, 9, 80]), gaps=(0, 0.1)), st.booleans())
def test_the_plan_on_rows_from_the_host(accelerator, problem, weighted):
    weights = problem.rng.random(problem.rows) if weighted else None
    data = bn.Dataset(problem.matrix, problem.sizes)
    counts = bn.count(problem.graph, data, weights=weights, missing="available")
    expected = reference.count(problem.graph, problem.codes, problem.sizes, weights)
    assert_tables(counts, expected, rtol=1e-12 * weighted)


@settings(max_examples=15)
@given(
    problems(rows=EDGES, nodes=st.just(7), gaps=(0, 0.1)),
    st.booleans(),
    st.sampled_from(["drop", "available"]),
)
def test_a_dataset_on_the_device(nothing_staged_on_the_host, problem, weighted, missing):
    for codes in problem.codes.values():
        codes[0] = 0
    weights = problem.rng.random(problem.rows, np.float32) if weighted else None
    data = bn.Dataset(jnp.asarray(problem.matrix), problem.sizes)
    counts = bn.count(
        problem.graph, data, weights=jnp.asarray(weights) if weighted else None, missing=missing
    )
    kept = (problem.matrix >= 0).all(axis=1) | (missing == "available")
    codes = {node: column[kept] for node, column in problem.codes.items()}
    weights = weights[kept] if weighted else None
    expected = reference.count(problem.graph, codes, problem.sizes, weights)
    assert_tables(counts, expected, rtol=1e-12 * weighted)
    assert counts.n_rows == pytest.approx(weights.sum(dtype=float) if weighted else kept.sum())


@pytest.mark.parametrize("accelerator", [ACCELERATOR], indirect=True, ids=[""])
@pytest.mark.parametrize("place", [np.asarray, jnp.asarray])
def test_the_plan_at_full_size(accelerator, place):
    problem = random_problem(0, nodes=6, rows=2**22 + 5, skew=0.9)
    counts = bn.count(
        problem.graph, bn.Dataset(place(problem.matrix.astype(np.uint8)), problem.sizes)
    )
    assert_tables(counts, reference.count(problem.graph, problem.codes, problem.sizes))


@pytest.mark.parametrize(
    ("dtype", "labels"),
    [
        ("u1", [0, 1, 2]),
        ("i1", [-100, -1, 100]),
        ("i2", [-3, 1, 28]),
        ("i4", [1, 2, 10**9]),
        ("i8", [2**32 + 1, 2**32 + 2, 2**32 + 3]),
        ("u8", [2**64 - 1, 2**64 - 2]),
        ("?", [True, False]),
        ("f4", [2, -0.0, np.nan]),
    ],
)
def test_labels_are_found_on_the_device(nothing_staged_on_the_host, dtype, labels):
    values = np.random.default_rng(0).choice(np.array(labels, dtype), (300, 3))
    with jax.enable_x64(True):
        array, columns = jnp.asarray(values), {i: jnp.asarray(values[:, i]) for i in range(3)}
    seen = [int(label) for label in sorted(label for label in labels if label == label)]
    codes = {i: [seen.index(int(v)) if v == v else -1 for v in values[:, i]] for i in range(3)}
    graph = bn.Graph([(2, 0)])
    expected = reference.count(graph, codes, dict.fromkeys(range(3), len(seen)))
    for data in array, columns:
        counts = bn.count(graph, data, missing="available")
        assert counts.states[0] == tuple(seen)
        assert_tables(counts, expected)
    reversed_states = bn.count(graph, array, states={2: seen[::-1]}, missing="available")
    assert (reversed_states[0].values == expected[0][::-1]).all()


@pytest.mark.parametrize("missing", ["drop", "available"])
@pytest.mark.parametrize("labels", [[0, 1, 2], [70, 5, np.nan]])
def test_groups_and_folds_are_counted_on_the_device(accelerator, monkeypatch, missing, labels):
    rng = np.random.default_rng(0)
    rows = {name: rng.choice(np.array(labels, "f4"), 300) for name in ("X", "Y", "day")}
    options = {"missing": missing, "weights": rng.integers(3, size=300)}

    def results(data):
        groups = [bn.count_by(XY, data, by, **options) for by in ("day", "X")]
        scores = bn.cross_validate(XY, data, seed=0, **options | {"missing": "drop"})
        return groups, scores.round(12).tolist()

    expected = results(rows)
    monkeypatch.delattr(host_rows, "blocks")
    assert results({name: jnp.asarray(column) for name, column in rows.items()}) == expected


def test_data_is_checked_on_the_device(nothing_staged_on_the_host):
    good = {"X": jnp.array([0, 1]), "Y": jnp.array([0, 2])}
    for data, options, message in [
        (good, {"states": {"Y": 2}}, "'Y' has the label 2"),
        (good | {"Y": jnp.array([1, 0.5])}, {}, "'Y' holds 0.5"),
        (good | {"Y": jnp.array([1, jnp.nan])}, {}, "'Y' has a missing cell"),
        (good, {"weights": jnp.array([1, -1])}, "weight.*-1"),
        (bn.Dataset(jnp.array([[0, -1]]), {"X": 1, "Y": 1}), {}, "'Y' has a missing cell"),
        ({"X": jnp.zeros(0), "Y": jnp.zeros(0)}, {}, "no rows"),
    ]:
        with pytest.raises(bn.DataError, match=message):
            bn.count(XY, data, **options)
    with pytest.raises(bn.DataError, match="'Y' has the code 3"):
        bn.Dataset(jnp.array([[0, 3]]), {"X": 3, "Y": 3})
    assert bn.count(XY, good, weights="Y") == bn.count(XY, good, weights=[0, 2])


def test_a_stream_of_host_and_device_rows(accelerator):
    def batches():
        yield xy("10 21")
        column = jnp.array([3, 1])
        yield {"X": column, "Y": column}
        column.delete()
        yield {"X": jnp.array([2]), "Y": [1]}

    assert bn.count(XY, batches()) == bn.count(XY, xy("10 21 33 11 21"))
    assert bn.encode(batches()).codes.tolist() == [[0, 0], [1, 1], [2, 2], [0, 1], [1, 1]]


@pytest.mark.parametrize("claimed", [1, 2], ids=["host", "device"])
def test_dlpack_tensors(accelerator, claimed):
    class Tensor:
        """Its first answer is where we are told it lies. JAX, which asks next, hears the truth."""

        def __init__(self, array):
            self.array, self.shape, self.places = array, array.shape, iter([(claimed, 0)])

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return next(self.places, (1, 0))

    values = np.array([[2**32 + 1, 0], [1, 1], [1, 1]])
    expected = bn.count([(0, 1)], values)
    assert bn.count([(0, 1)], Tensor(values)) == expected
    assert bn.count([(0, 1)], {i: Tensor(values[:, i].copy()) for i in range(2)}) == expected
    assert bn.count("[X]", bn.Dataset(Tensor(values[1:, :1].copy()), {"X": 2})).n_rows == 2


def test_shards_are_counted_where_they_lie():
    run_on_devices(
        4,
        """
import jax, numpy as np, bncount as bn
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from bncount.engine import panel

used, kernel = [], panel.add_block
def spy(*arguments, **options):
    totals = kernel(*arguments, **options)
    used.extend(device.id for device in totals.devices())
    return totals
panel.add_block = spy

mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))
def put(array, *spec):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))
rng = np.random.default_rng(0)
values = np.sort(rng.integers(0, 9, (400, 4), np.int32), axis=0)  # shards see different labels
weights = rng.random(400, np.float32)
graph = bn.Graph([(0, 3), (1, 3), (3, 2)])
plain, weighted = bn.count(graph, values), bn.count(graph, values, weights=weights)
for spec, devices in [([("a", "b")], 4), (["a"], 2), (["a", "b"], 2), ([None, "b"], 1), ([], 1)]:
    used.clear()
    assert bn.count(graph, put(values, *spec)) == plain, spec
    assert len(used) == len(set(used)) == devices, (spec, used)
sharded = bn.Dataset(put(values, ("a", "b")), dict.fromkeys(range(4), 9))
assert bn.count(graph, sharded, weights=put(weights, "b")) == weighted
columns = {i: put(values[:, i], spec) for i, spec in enumerate(["a", "b", ("a", "b"), None])}
assert bn.count(graph, columns, weights=weights) == weighted

used.clear()
with jax.default_device(jax.devices()[3]):
    assert bn.count(graph, values) == plain
assert used == [3]
""",
    )


@pytest.mark.parametrize("missing", ["drop", "available"])
@pytest.mark.parametrize(
    ("weighted", "where"), [(False, "device"), (True, "device"), (True, "host")]
)
def test_trees_count_their_pairs_on_the_device(accelerator, monkeypatch, missing, weighted, where):
    problem = random_problem(3, nodes=6, rows=900, gaps=0.03)
    weights = problem.rng.integers(0, 9, problem.rows) / 4 if weighted else None
    options, target = {"missing": missing, "weights": weights}, problem.graph.nodes[2]

    def learned(place):
        data = bn.Dataset(place(problem.matrix), problem.sizes)
        with mock.patch.object(trees, "pair_gains", wraps=trees.pair_gains) as gains:
            graphs = bn.chow_liu(data, **options), bn.tan(data, target, score="aic", **options)
        counts = [call.args[0] for call in gains.call_args_list]
        return graphs, [[c.length, c.dropped, *c.gaps] for c in counts], counts

    expected, tallies, on_host = learned(np.asarray)
    monkeypatch.setattr(device_pairs, "_BLOCK_ROWS", 256)
    if where == "host":
        monkeypatch.setattr(device_pairs, "_MOST_CELLS", 1)
    graphs, found, counts = learned(jnp.asarray)
    assert (graphs, found) == (expected, tallies)
    for ours, theirs in zip(counts, on_host, strict=True):
        assert len(ours.rest()) == (len(theirs.rest()) if where == "host" else 0)
        for each in ours, theirs:
            each.fold(each.rest().take(np.zeros(0, np.intp)))  # so that `matrices` folds the rest
        np.testing.assert_array_equal(ours.matrices(), theirs.matrices())
