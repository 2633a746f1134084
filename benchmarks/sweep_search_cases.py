"""The sweep's calls that score, test or learn graphs."""

from itertools import islice

import numpy as np
from numpy.testing import assert_allclose
from sweep_registry import Race, case

import bncount as bn


@case("score_families", "source")
def score_families(form):
    job = form.job
    families = [(node, form.graph.parents(node)) for node in form.graph.nodes]

    def bincounts():
        from scipy.special import xlogy

        tables = bn.reference.count(job.graph, job.codes, job.network.sizes).values()
        return [xlogy(t, t).sum() - xlogy(t.sum(-1), t.sum(-1)).sum() for t in tables]

    return Race(
        lambda: bn.score_families(families, form.data(), score="loglik"),
        "NumPy",
        lambda: bincounts,
        lambda ours, theirs: assert_allclose(ours, theirs, atol=1e-5),
    )


@case("chow_liu", "source")
def chow_liu(form):
    job, size = form.job, form.job.most_states

    def ours():
        return bn.chow_liu(form.data())

    def prepare():
        from structure_speed import one_hot_product

        array = np.column_stack([*job.codes.values()])
        return lambda: one_hot_product(array, size)

    def check(graph, counts):
        from structure_speed import best_tree_likelihood

        best = best_tree_likelihood(counts, size, job.rows)
        assert_allclose(bn.count(graph, form.data()).score("loglik"), best)

    is_small = size * len(job.graph.nodes) < 1000 and job.rows < 2**24
    return Race(ours, "one-hot product", prepare, check) if is_small else ours


@case("hill_climb", "source")
def hill_climb(form):
    job = form.job

    def ours():
        return bn.hill_climb(form.data())

    def prepare():
        from structure_speed import pyagrum_climber

        return pyagrum_climber(job.network, job.codes)

    def check(*graphs):
        ours, theirs = (bn.count(graph, job.codes).score("bic") for graph in graphs)
        assert ours > theirs * 1.01

    if len(job.graph.nodes) > 2000:
        return None
    is_small = job.cells < 10**6 and len(job.graph.nodes) < 200 and not form.numbered
    return Race(ours, "pyAgrum", prepare, check) if is_small else ours


@case("tan", "source")
def tan(form):
    return lambda: bn.tan(form.data(), form.graph.nodes[0])


@case("independence", "source")
def independence(form):
    """Each node against its first parent, given the others."""
    job = form.job
    families = list(islice((f for f in job.network.families if len(f) > 1), 100))
    tests = [
        (form.name(child), form.name(first), [*map(form.name, others)])
        for first, *others, child in families
    ]

    def bincounts():
        from scipy.special import xlogy

        statistics = []
        for family in families:
            shape = [job.network.sizes[node] for node in family]
            cells = np.ravel_multi_index([job.codes[node] for node in family], shape)
            table = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
            margins = table, table.sum((0, -1)), table.sum(0), table.sum(-1)
            statistics.append(np.dot([2, 2, -2, -2], [xlogy(m, m).sum() for m in margins]))
        return statistics

    return Race(
        lambda: bn.independence(tests, form.data()),
        "NumPy",
        lambda: bincounts,
        lambda ours, theirs: assert_allclose(ours.statistic, theirs, atol=1e-5),
    )


@case("pc", "source")
def pc(form):
    """Two programs find different patterns, so the peer is left to pc_speed.py."""
    return (lambda: bn.pc(form.data())) if len(form.graph.nodes) <= 2000 else None


@case("arc_strength, 10 resamples", "rows")
def arc_strength(form):
    suits = len(form.graph.nodes) <= 100
    return (lambda: bn.arc_strength(form.data(), resamples=10, seed=0)) if suits else None


@case("cross_validate", "source")
def cross_validate(form):
    return lambda: bn.cross_validate(form.graph, form.data(), seed=0)


@case("cross_validate, target", "rows")
def cross_validate_target(form):
    return lambda: bn.cross_validate(form.graph, form.data(), target=form.job.target, seed=0)
