"""The sweep's calls that read or draw rows."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sweep_inputs import DIGITS
from sweep_registry import Race, case, plain

import bncount as bn
from bncount import kernels


def _gathered(job, node, codes):
    family = (*job.network.parents[node], node)
    with np.errstate(divide="ignore"):
        return np.log(job.network.tables[node])[tuple(codes[v] for v in family)]


@case("fit", "source")
def fit(form):
    import polars as pl

    families = form.job.network.families

    def group_by():
        lazy = form.lazy()
        if len(families) > 200:  # planning so many together takes quadratic time
            frame = lazy.collect()
            return [frame[:, list(family)].group_by(family).len() for family in families]
        return pl.collect_all([lazy.group_by(family).len() for family in families])

    def check(model, frames):
        for family, frame in zip(families, frames, strict=True):
            table, cell = model.counts[form.name(family[-1])], []
            for labels, keys in zip(table.states.values(), frame, strict=False):
                codes = keys if keys.dtype.is_integer() else keys.str.tail(DIGITS).cast(int)
                cell.append(np.searchsorted([int(str(x)[-DIGITS:]) for x in labels], codes))
            assert_array_equal(table.values[*cell], frame["len"])
            assert table.values.sum() == form.job.rows

    return Race(lambda: bn.fit(form.graph, form.data()), "Polars", lambda: group_by, check)


def _numpy_log_prob(job):
    return lambda: sum(_gathered(job, node, job.codes) for node in job.codes)


@case("log_prob", "source")
def log_prob(form):
    model = form.model
    return Race(
        lambda: model.log_prob(form.data()),
        "NumPy",
        lambda: _numpy_log_prob(form.job),
        assert_allclose,
    )


@case("log_likelihood", "source")
def log_likelihood(form):
    model = form.model
    return Race(
        lambda: model.log_likelihood(form.data()),
        "NumPy",
        lambda: _numpy_log_prob(form.job),
        lambda ours, theirs: assert_allclose(ours, theirs.sum()),
    )


def _numpy_posterior(job):
    def posterior():
        codes = job.codes | {job.target: np.arange(job.network.sizes[job.target])[:, None]}
        linked = [family[-1] for family in job.network.families if job.target in family]
        weights = np.exp(sum(_gathered(job, node, codes) for node in linked))
        return np.broadcast_to(weights / weights.sum(axis=0), (len(weights), job.rows)).T

    return posterior


def _predicting(method, check):
    def build(form):
        job, call = form.job, getattr(form.model, method)
        return Race(
            lambda: call(form.data(), form.name(job.target)),
            "NumPy",
            lambda: _numpy_posterior(job),
            lambda ours, theirs: check(form, ours[:100_000], theirs[:100_000]),
        )

    case(method, "source")(build)


def _check_labels(form, labels, probabilities):
    position = {label: i for i, label in enumerate(form.model.states[form.name(form.job.target)])}
    chosen = probabilities[np.arange(len(labels)), [position[label] for label in labels.tolist()]]
    assert_allclose(chosen, probabilities.max(axis=1))


_predicting("predict_proba", lambda _, ours, theirs: assert_allclose(ours, theirs, atol=1e-12))
_predicting("predict", _check_labels)


@case("encode", "source")
def encode(form):
    return lambda: bn.encode(form.data())


plain("update", "source", lambda form: form.fitted.update(form.data()))
plain("log_prob, by node", "rows", lambda form: form.model.log_prob(form.data(), by_node=True))


@case("count_by", "source")
def count_by(form):
    """The groups are the states of the first node."""
    by = form.graph.nodes[0]
    graph = bn.Graph(
        [edge for edge in form.graph.edges if by not in edge], nodes=form.graph.nodes[1:]
    )
    return lambda: bn.count_by(graph, form.data(), by)


@case("fit, sparse", "rows")
def fit_sparse(form):
    """One node with up to 60 parents."""
    child, *parents = form.graph.nodes[:61]
    return lambda: bn.fit([(parent, child) for parent in parents], form.data())


def _measurements(job):
    """Each code with noise added, as float64."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {node: codes + rng.normal(size=job.rows) for node, codes in job.codes.items()}
    )


@case("find_bins", "rows")
def find_bins(form):
    frame = _measurements(form.job)
    return Race(
        lambda: bn.find_bins(frame),
        "NumPy",
        lambda: lambda: np.quantile(frame.to_numpy(), [0.25, 0.5, 0.75], axis=0).T,
        # On the longest shapes our quantiles may come from a sketch.
        lambda ours, theirs: assert_allclose(
            [own.edges for own in ours.values()], theirs, 0.01, 0.01
        ),
    )


@case("find_bins, mdl", "rows")
def find_bins_mdl(form):
    target = form.job.target
    frame = _measurements(form.job)
    frame[target] = form.job.codes[target]
    return lambda: bn.find_bins(frame, method="mdl", target=target)


@case("fit through Bins", "rows")
def fit_through_bins(form):
    frame, edges = _measurements(form.job), [0.5, 1.5, 2.5]
    states = dict.fromkeys(frame, bn.Bins(edges))

    def searched():
        codes = {node: np.searchsorted(edges, frame[node].to_numpy()) for node in frame}
        return bn.reference.count(form.graph, codes, dict.fromkeys(frame, 4))

    def check(model, tables):
        for node, table in tables.items():
            assert_array_equal(model.counts[node].values, table)

    return Race(lambda: bn.fit(form.graph, frame, states=states), "NumPy", lambda: searched, check)


@case("count, drop", "rows")
def dropping(form):
    return lambda: bn.count(form.graph, form.data(), missing="drop")


@case("count, weights", "rows")
def weighted(form):
    weights = np.full(form.job.rows, 0.5)
    return lambda: bn.count(form.graph, form.data(), weights=weights)


def _with_gaps(name, call):
    def build(form):
        if form.job.most_states > 1000 or form.job.rows > 1_000_000:
            return None
        model, codes = form.model, bn.encode(form.data()).codes.copy()
        codes[np.random.default_rng(0).random(codes.shape, np.float32) < 0.02] = -1
        data = bn.Dataset(codes, model.states)
        return lambda: call(model, data)

    case(name, "rows")(build)


_with_gaps("log_prob, gaps", lambda model, data: model.log_prob(data))
_with_gaps("log_prob, gaps, by node", lambda model, data: model.log_prob(data, by_node=True))
_with_gaps("impute", lambda model, data: model.impute(data))
_with_gaps("fit_em, 2 steps", lambda model, data: bn.fit_em(model, data, max_iter=2, tol=0))


@case("fit_markov", "source")
def fit_markov(form):
    chain = list(pairwise(form.graph.nodes))
    return lambda: bn.fit_markov(chain, form.data())


def _markov(form):
    """A chain, fitted with a prior so that no row is impossible."""
    return bn.fit_markov(list(pairwise(form.graph.nodes)), form.data(), prior=1)


@case("Markov log_prob", "rows")
def markov_log_prob(form):
    network = _markov(form)
    return lambda: network.log_prob(form.data())


@case("Markov log_likelihood", "rows")
def markov_log_likelihood(form):
    network = _markov(form)
    return lambda: network.log_likelihood(form.data())


@case("Markov query", "model")
def markov_query(form):
    network, (first, *_, last) = _markov(form), form.graph.nodes
    return lambda: network.query(last, evidence={first: network.states[first][0]})


@case("Dataset.to_pandas", "rows")
def to_pandas(form):
    return bn.encode(form.data()).to_pandas


@case("sample", "rows")
def sample(form):
    job, model = form.job, form.model

    def ours():
        return model.sample(job.rows, seed=1)

    def check(*samples):
        numbered = job.network.model()
        ours, theirs = model.log_prob(samples[0]), numbered.log_prob(samples[1])
        assert abs(ours.mean() - theirs.mean()) < 7 * ours.std() / np.sqrt(job.rows)

    numpy = Race(ours, "NumPy", lambda: lambda: job.network.draw(job.rows), check)
    return numpy if job.most_states < 256 else ours


@case("sample, evidence", "rows")
def sample_given(form):
    model, evidence = form.model, form.evidence
    return lambda: model.sample(form.job.rows, seed=1, evidence=evidence)


def _kernel(name, call):
    def build(form):
        import jax

        layout, job = kernels.layout(form.model), form.job
        cells = jax.numpy.asarray(layout.cells(form.model))
        codes = jax.numpy.asarray(np.column_stack([*job.codes.values()]))
        key = jax.random.key(0)
        return lambda: call(layout, cells, codes, key).block_until_ready()

    case(f"kernels.{name}", "rows")(build)


_kernel("count", lambda layout, cells, codes, key: kernels.count(layout, codes))
_kernel("normalize", lambda layout, cells, codes, key: kernels.normalize(layout, cells))
_kernel("log_prob", lambda layout, cells, codes, key: kernels.log_prob(layout, cells, codes))
_kernel("sample", lambda layout, cells, codes, key: kernels.sample(layout, cells, key, len(codes)))


def _labelled(job):
    y, *columns = job.codes.values()
    return np.column_stack(columns).astype(np.int64), y


@case("classifier fit", "rows")
def classifier_fit(form):
    from sklearn.naive_bayes import CategoricalNB

    from bncount.sklearn import NetworkClassifier

    X, y = _labelled(form.job)

    def check(ours, theirs):
        assert_allclose(ours.predict_proba(X[:1000]), theirs.predict_proba(X[:1000]), atol=1e-9)

    return Race(
        lambda: NetworkClassifier().fit(X, y),
        "CategoricalNB",
        lambda: lambda: CategoricalNB().fit(X, y),
        check,
    )


@case("classifier predict", "rows")
def classifier_predict(form):
    from sklearn.naive_bayes import CategoricalNB

    from bncount.sklearn import NetworkClassifier

    X, y = _labelled(form.job)
    ours = NetworkClassifier().fit(X, y)

    def prepare():
        theirs = CategoricalNB().fit(X, y)
        return lambda: theirs.predict_log_proba(X)

    return Race(
        lambda: ours.predict_log_proba(X),
        "CategoricalNB",
        prepare,
        lambda ours, theirs: assert_allclose(ours, theirs, atol=1e-8),
    )


@case("density fit, score", "rows")
def density(form):
    from bncount.sklearn import NetworkDensity

    return lambda: NetworkDensity(form.graph).fit(form.data()).score(form.data())
