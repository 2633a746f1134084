"""Published figures, and pgmpy, on real tables."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import bncount as bn


def load(public_data, name):
    graph = bn.Graph.from_string((public_data / "tables" / f"{name}.model.txt").read_text())
    path = public_data / "tables" / f"{name}.csv.gz"
    return graph, path, pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("name", ["asia", "alarm", "insurance", "lizards", "learning.test"])
def test_scores_equal_r_bnlearn(public_data, name):
    graph, path, frame = load(public_data, name)
    row = pd.read_csv(public_data / "tables" / "scores_bnlearn5.1.csv", index_col=0).loc[name]
    model = bn.fit(graph, frame)
    assert bn.count(graph, path) == model.counts
    assert (model.counts.n_rows, model.n_parameters) == (row["rows"], row["nparams"])
    assert model.log_likelihood(path) == approx(row["loglik"], rel=1e-13)
    scores = {s: s for s in ("loglik", "aic", "bic", "k2")}
    for column, score in (scores | {"bde_iss1": bn.BDeu(1), "bde_iss10": bn.BDeu(10)}).items():
        assert model.counts.score(score) == approx(row[column], rel=1e-13)


def test_the_car_classifier(public_data):
    frame = pd.read_csv(public_data / "tables" / "car.csv.gz")
    edges = [("class", name) for name in frame.columns[:-1]]
    edges += [("buying", "maint"), ("persons", "safety"), ("safety", "lug_boot")]
    model = bn.fit(edges, frame, prior=0.01)
    assert model.log_likelihood(frame) == approx(-13280.39, abs=0.005)
    assert model.n_parameters == 131


@pytest.mark.parametrize("name", ["alarm", "insurance"])
def test_tables_equal_pgmpy(public_data, name):
    models = pytest.importorskip("pgmpy.models")
    graph, _, frame = load(public_data, name)
    model = bn.fit(graph, frame)
    theirs = models.DiscreteBayesianNetwork(graph.edges).fit(frame.astype("category"))
    assert len(theirs.cpds) == len(graph.nodes)
    for cpd in theirs.cpds:
        ours = model[cpd.variable]
        values = cpd.values.transpose([cpd.variables.index(name) for name in ours.names])
        order = [[cpd.state_names[name].index(s) for s in ours.states[name]] for name in ours.names]
        np.testing.assert_allclose(ours.values, values[np.ix_(*order)], rtol=1e-13)


ADULT = (
    "age work weight education years marital job relation race sex gain loss hours country income"
)


@pytest.mark.parametrize(
    ("name", "target", "features", "names"),
    [
        ("mushroom", "class", None, None),
        ("vote", "Class", None, None),
        ("soybean", "class", None, None),
        ("adult.train", "income", ["work", "years", "job", "race", "country"], ADULT.split()),
        ("titanic_kaggle_train", "Survived", ["Pclass", "Sex", "Cabin", "Embarked"], None),
    ],
)
def test_files_with_gaps_fit_as_pandas_reads_them(public_data, name, target, features, names):
    path = public_data / "tables" / f"{name}.csv.gz"
    frame = pd.read_csv(
        path, names=names, skipinitialspace=True, keep_default_na=False, na_values=["?", ""]
    )
    features = features or frame.columns.drop(target).tolist()
    graph = bn.Graph([(target, feature) for feature in features])
    source = bn.scan_csv(path, names=names)

    counts = bn.count(graph, source, missing="available")
    for feature in features:
        expected = pd.crosstab(frame[target], frame[feature]).reindex(
            counts.states[target], fill_value=0
        )
        assert counts.states[feature] == tuple(expected.columns)
        assert (counts[feature].values == expected.to_numpy()).all()
    assert bn.fit(graph, source, missing="drop") == bn.fit(
        graph, frame[[target, *features]].dropna()
    )
    with pytest.raises(bn.DataError, match=rf"{name}.*missing cell \(spelled '\??'"):
        bn.count(graph, source)
