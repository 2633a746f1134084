"""Networks to benchmark on, read from model files or generated, and rows drawn from them."""

from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np

import bncount as bn


@dataclass
class Network:
    name: str
    parents: dict[str, tuple[str, ...]]
    tables: dict[str, np.ndarray]  # axes (*parents, child)

    @property
    def sizes(self) -> dict[str, int]:
        return {node: self.tables[node].shape[-1] for node in self.parents}

    @property
    def states(self) -> dict[str, list[str]]:
        return {node: [f"state{i:02}" for i in range(size)] for node, size in self.sizes.items()}

    @cached_property
    def graph(self) -> bn.Graph:
        return bn.Graph.from_parents(self.parents)

    def model(self, labelled: bool = False) -> bn.Model:
        return bn.Model(self.graph, self.states if labelled else self.sizes, self.tables)

    @property
    def families(self) -> list[tuple[str, ...]]:
        return [(*parents, node) for node, parents in self.parents.items()]

    def draw(self, rows: int, seed: int = 0) -> dict[str, np.ndarray]:
        """One column of uint8 codes for each node. Plain NumPy, as a peer that compiles nothing."""
        rng = np.random.default_rng(seed)
        columns = {}
        for node in TopologicalSorter(self.parents).static_order():
            table = self.tables[node]
            setting = np.zeros(rows, np.intp)
            for parent, size in zip(self.parents[node], table.shape, strict=False):
                setting = setting * size + columns[parent]
            edges = table.reshape(-1, table.shape[-1]).cumsum(axis=1)
            edges = (edges / edges[:, -1:]).astype(np.float32)
            uniform = rng.random(rows, np.float32)
            columns[node] = np.zeros(rows, np.uint8)
            for edge in edges.T[:-1]:
                columns[node] += uniform >= edge.take(setting)
        return {node: columns[node] for node in self.parents}


def read_network(path: Path) -> Network:
    model = bn.load(path)
    parents = {node: model.graph.parents(node) for node in model.graph.nodes}
    return Network(path.name.split(".")[0], parents, {node: model[node].values for node in parents})


def _with_random_tables(name, parents, sizes, rng, concentration) -> Network:
    tables = {
        node: rng.dirichlet(np.full(sizes[node], concentration), [sizes[p] for p in given])
        for node, given in parents.items()
    }
    return Network(name, parents, tables)


def naive_bayes(features: int) -> Network:
    """A class of 4 states over features of 2 to 4 states."""
    rng = np.random.default_rng(0)
    parents = {"label": ()} | {f"x{i}": ("label",) for i in range(features)}
    sizes = {node: int(rng.integers(2, 5)) for node in parents} | {"label": 4}
    return _with_random_tables(f"naive:{features}", parents, sizes, rng, 1.0)


def random_network(nodes: int, most_states: int = 4) -> Network:
    """Each node has up to 3 parents among the 12 nodes before it."""
    rng = np.random.default_rng(0)
    names = [f"x{i}" for i in range(nodes)]
    parents = {
        node: tuple(rng.permutation(names[max(0, i - 12) : i])[: rng.integers(4)].tolist())
        for i, node in enumerate(names)
    }
    sizes = {node: int(rng.integers(2, most_states + 1)) for node in names}
    return _with_random_tables(f"random:{nodes}", parents, sizes, rng, 0.5)


def labelled(network: Network, codes: dict[str, np.ndarray]):
    """The rows as a pandas frame of categoricals."""
    import pandas as pd

    states = network.states
    return pd.DataFrame({n: pd.Categorical.from_codes(c, states[n]) for n, c in codes.items()})


def load_network(spec: str) -> Network:
    """`spec` is a model file, `naive:FEATURES` or `random:NODES`."""
    kind, _, size = spec.partition(":")
    generators = {"naive": naive_bayes, "random": random_network}
    return generators[kind](int(size)) if kind in generators else read_network(Path(spec))
