"""Brute force on the full joint table, for Markov networks that are small enough."""

from itertools import product

import numpy as np

import bncount as bn

TRIANGLE = [("a", "b"), ("b", "c"), ("a", "c")]


def abc(text):
    """`"010 1?0"` is two rows of the columns a, b and c."""
    rows = [[None if cell == "?" else int(cell) for cell in row] for row in text.split()]
    return {name: [row[i] for row in rows] for i, name in enumerate("abc")}


def grid(side):
    across = [(v, v + 1) for v in range(side * side) if (v + 1) % side]
    return across + [(v, v + side) for v in range(side * side - side)]


def random_cliques(rng, nodes):
    """Over the nodes 0, 1, ...: most have cycles, and some are nested or given twice."""
    sizes = rng.choice([1, 2, 2, 2, 3], rng.integers(1, 2 * nodes + 1))
    cliques = [tuple(rng.permutation(nodes)[:size].tolist()) for size in sizes]
    return cliques + [(v,) for v in range(nodes) if not any(v in c for c in cliques)]


def random_network(rng, nodes, zeros=0.0):
    sizes, potentials = rng.choice([1, 2, 2, 3], nodes).tolist(), []
    for clique in {frozenset(c): c for c in random_cliques(rng, nodes)}.values():
        shape = [sizes[v] for v in clique]
        values = np.exp(2 * rng.normal(size=shape)) * (rng.random(shape) >= zeros)
        values.flat[0] = 1
        potentials.append(bn.Table(values, {v: sizes[v] for v in clique}))
    return bn.MarkovNetwork(potentials)


def weights_of(network):
    """The product of the potentials, with the axes in sorted order of the nodes."""
    nodes = sorted(network.nodes)
    weights = np.ones([len(network.states[v]) for v in nodes])
    for setting in np.ndindex(weights.shape):
        for table in network.potentials:
            weights[setting] *= table.values[tuple(setting[nodes.index(v)] for v in table.names)]
    return weights


def joint_of(network):
    weights = weights_of(network)
    return weights / weights.sum()


def margin(joint, axes):
    return np.einsum(joint, range(joint.ndim), list(axes))


def every_row(shape):
    return np.array(list(product(*map(range, shape))))
