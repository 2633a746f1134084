"""The scikit-learn estimators."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bncount as bn

pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")

from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.naive_bayes import CategoricalNB  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import KBinsDiscretizer  # noqa: E402
from sklearn.utils import estimator_checks  # noqa: E402

from bncount.cli.demo import garden  # noqa: E402
from bncount.sklearn import NetworkClassifier, NetworkDensity  # noqa: E402

FRACTIONS = dict.fromkeys(
    [
        "check_positive_only_tag_during_fit",
        "check_sample_weight_equivalence_on_dense_data",
        "check_classifiers_one_label_sample_weights",
    ],
    "it fits on fractions in spite of the categorical tag, and a fraction is no label",
)


@estimator_checks.parametrize_with_checks(
    [NetworkClassifier(), NetworkClassifier("tan"), NetworkDensity()],
    expected_failed_checks=lambda estimator: FRACTIONS,
    xfail_strict=True,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", FRACTIONS)
def test_the_checks_that_use_fractions_pass_once_those_are_rounded(name, monkeypatch):
    monkeypatch.setattr("bncount.sklearn.base._as_array", lambda X, _: np.rint(X))
    getattr(estimator_checks, name)("NetworkClassifier", NetworkClassifier())
    if "classifiers" not in name:
        getattr(estimator_checks, name)("NetworkDensity", NetworkDensity())


@pytest.mark.parametrize("kind", [NetworkClassifier, NetworkDensity])
def test_column_names_are_checked_as_scikit_learn_does(kind, monkeypatch):
    def rounded(X):
        return list(np.rint(X.to_numpy()).T) if isinstance(X, pd.DataFrame) else None

    monkeypatch.setattr("bncount.sklearn.base._frame_columns", rounded)
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.fixture(scope="module")
def weather():
    frame = garden().sample(3000, seed=0).to_pandas().astype(str)
    return frame.drop(columns="rain"), frame["rain"]


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([5, 60, 1500]),
    alpha=st.sampled_from([0.01, 1, 3.5]),
    least=st.sampled_from([None, 9, [1, 20, 3]]),
    dtype=st.sampled_from(["int64", "uint8", "float32"]),
    weighted=st.booleans(),
    container=st.sampled_from([np.asarray, np.asfortranarray, pd.DataFrame, np.ndarray.tolist]),
)
def test_naive_bayes_equals_categorical_nb(seed, rows, alpha, least, dtype, weighted, container):
    rng = np.random.default_rng(seed)
    X = container(rng.choice([1, 2, 5, 6], (rows, 3)).astype(dtype))  # 0, 3 and 4 never occur
    y, weights = rng.choice([-3, 0, 8], rows), rng.random(rows) if weighted else None
    ours = NetworkClassifier(prior=alpha, min_categories=least).fit(X, y, weights)
    theirs = CategoricalNB(alpha=alpha, min_categories=least).fit(X, y, weights)
    np.testing.assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    asked = rng.integers(theirs.n_categories_, size=(40, 3))
    np.testing.assert_allclose(ours.predict_proba(asked), theirs.predict_proba(asked), rtol=1e-10)


@pytest.mark.parametrize("graph", [None, "tan", "[0][y|0][2|y:0][1|2]", "[y][0][1|0]"])
@pytest.mark.parametrize("prior", [0, 0.5])
def test_a_few_rows_of_codes_get_the_answers_of_the_general_way(monkeypatch, graph, prior):
    rng = np.random.default_rng(0)
    X, y = rng.integers([2, 3, 4], size=(40, 3)), rng.choice([*"cab"], 40)
    fitted = NetworkClassifier(graph, prior=prior).fit(X, y)
    every = np.indices([2, 3, 4]).reshape(3, -1).T  # with no prior, some of these are impossible
    odd = [np.array([[0, value, 1]]) for value in (-1, 3, np.nan)]

    def answers(*inputs):
        return np.concatenate([fitted.predict_log_proba(each) for each in inputs])

    monkeypatch.setattr("bncount.sklearn.few_rows._STEP_CELLS", 100)
    with monkeypatch.context() as patch:
        patch.setattr(fitted, "_refuse_fractions", pytest.fail)  # only the general way calls it
        usual = answers(*(plain := [X, X.astype("float32"), pd.DataFrame(X)]))
    found = np.concatenate([usual, answers(every, *odd)])
    with pytest.raises(bn.DataError, match="a fraction"):
        fitted.predict([[0.5, 0, 0]])
    monkeypatch.setattr("bncount.sklearn.few_rows._MOST_ROWS", 0)
    np.testing.assert_allclose(found, answers(*plain, every, *odd), atol=1e-12)


def test_a_model_that_is_assigned_is_the_one_that_answers():
    fitted = NetworkClassifier().fit([[0], [1]], ["a", "b"])
    fitted.model_ = fitted.model_.do({"class": "b"})
    assert fitted.predict([[0]]).tolist() == ["b"]


def test_an_array_that_is_read_in_pieces_keeps_y_and_weights_in_step(monkeypatch):
    monkeypatch.setattr("bncount.core.memory._COPY_ROWS", 700)
    rng = np.random.default_rng(0)
    y, weights = rng.integers(3, size=5000), rng.random(5000)
    X = (y[:, None] + rng.integers(2, size=(5000, 4))) % 4
    found = NetworkClassifier().fit(X, y, weights).predict_log_proba(X)
    np.testing.assert_allclose(
        found, CategoricalNB().fit(X, y, weights).predict_log_proba(X), atol=1e-10
    )


def test_log_probabilities_stay_finite_where_probabilities_round_to_zero():
    y = np.arange(40) % 2
    X = np.repeat(y[:, None], 400, axis=1)
    expected = CategoricalNB().fit(X, y).predict_log_proba(X)
    assert expected.min() < -1000
    found = NetworkClassifier().fit(X, y).predict_log_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_log_probabilities_of_ruled_out_classes_and_rows():
    classifier = NetworkClassifier(prior=0).fit([[0, 0], [1, 1], [1, 1], [1, 1]], [0, 1, 1, 1])
    found = classifier.predict_log_proba([[0, 0], [0, 1]])
    np.testing.assert_allclose(found, [[0, -np.inf], np.log([0.25, 0.75])])


def test_years_and_negative_integers_are_labels_not_codes():
    model = NetworkClassifier().fit([[2025, -1, 3], [2026, 1, 1]], ["a", "b"]).model_
    assert [model.states[i] for i in range(3)] == [(2025, 2026), (-1, 1), (0, 1, 2, 3)]
    with pytest.raises(bn.DataError, match="cells"):
        NetworkClassifier(min_categories=1).fit([[10**15], [0]], ["a", "b"])


@pytest.mark.parametrize("library", ["pandas", "categorical", "polars", "pyarrow"])
def test_a_given_graph_gives_the_library_s_model(weather, library):
    X, y = weather
    expected = bn.fit(garden().graph, X.assign(rain=y), prior=2)
    frame = X.astype("category") if library == "categorical" else X
    if library == "polars":
        frame, y = (pytest.importorskip("polars").from_pandas(each) for each in (X, y))
    elif library == "pyarrow":
        frame = pytest.importorskip("pyarrow").Table.from_pandas(X)
    fitted = NetworkClassifier(garden().graph, prior=2).fit(frame, y)
    assert (fitted.model_, fitted.target_) == (expected, "rain")
    assert fitted.predict(frame).tolist() == expected.predict(X, "rain").tolist()


def test_a_model_string_names_an_array_s_columns_by_number():
    X, y = np.array([[0, 9, 0], [0, 9, 1], [1, 9, 0], [1, 9, 1]]), np.array([0, 1, 1, 0])
    fitted = NetworkClassifier("[y][0|y][2|0:y]", states={2: 3}).fit(X, y)
    assert fitted.predict(X).tolist() == y.tolist()
    assert fitted.model_.states["2"] == (0, 1, 2)


def test_a_model_as_the_graph_brings_its_states(weather):
    X, y = weather
    fitted = NetworkClassifier(garden()).fit(X[:1], y[:1])
    assert fitted.model_.states == garden().states
    assert fitted.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize(
    "y",
    [
        np.array([True, False, True]),
        np.array([2.0, 1.0, 2.0], np.float32),
        np.array(["b", "a", "b"]),
        np.array(["2026-02", "2026-01", "2026-02"], "M8[D]"),
        pd.Series(pd.Categorical(["b", "a", "b"], ["unused", "b", "a"]), name="x"),
        pd.Series([7, 3, 7], dtype="Int64"),
    ],
)
def test_classes_are_the_sorted_labels_seen_in_the_type_of_y(y):
    X = pd.DataFrame({"x": ["p", "q", "p"], "class": [0, 0, 0]})
    fitted = NetworkClassifier(prior=0.1).fit(X, y)
    np.testing.assert_array_equal(fitted.classes_, np.unique(y))
    assert not isinstance(y, np.ndarray) or fitted.classes_.dtype == y.dtype
    assert fitted.predict(X).tolist() == y.tolist()
    assert fitted.predict_proba(X).argmax(axis=1).tolist() == [1, 0, 1]


@pytest.mark.parametrize("kind", [NetworkClassifier, NetworkDensity])
def test_batches_that_bring_new_labels_equal_one_fit(weather, kind):
    X, y = weather
    X = X.assign(code=np.arange(len(X)) // 500 * 2)
    order = np.argsort(y.to_numpy())[::-1]
    batched = kind()
    for rows in np.split(order, [1, 3, 500]):
        batched.partial_fit(X.iloc[rows], y.iloc[rows])
    assert batched.model_ == kind().fit(X, y).model_
    assert batched.score(X, y) == pytest.approx(kind().fit(X, y).score(X, y))


def test_given_classes_hold_and_a_failed_batch_changes_nothing():
    fitted = NetworkClassifier().partial_fit([["a"]], [5], classes=[9, 5])
    assert fitted.predict_proba([["a"]]).tolist() == [[1, 0]]
    with pytest.raises(bn.DataError, match=r"label 7, .* classes \[5, 9\]"):
        fitted.partial_fit([["b"]], [7])
    assert fitted.partial_fit([["b"]], [9]).model_.counts.n_rows == 2
    with pytest.raises(bn.DataError):
        fitted.fit([[0.5]], [1])
    with pytest.raises(NotFittedError):
        fitted.predict([["a"]])


def test_grid_search_survives_labels_that_a_fold_lacks(weather):
    X, y = weather
    X = X.assign(season=["rare", None, *X["season"][2:]], id=np.arange(len(X)) // 700)
    for estimator in NetworkClassifier(), NetworkDensity():
        grid = {"graph": [None, garden().graph], "prior": [1, bn.BDeu(5)]}
        data = X if isinstance(estimator, NetworkClassifier) else X.assign(rain=y)
        search = GridSearchCV(estimator, grid, cv=3, error_score="raise").fit(data, y)
        assert np.isfinite(search.cv_results_["mean_test_score"]).all()
        assert search.best_params_["graph"] == garden().graph


def test_a_pipeline_bins_continuous_columns():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    X = rng.normal(size=(500, 3)) + y[:, None]
    bins = KBinsDiscretizer(encode="ordinal", strategy="uniform")
    ours, theirs = (
        make_pipeline(bins, last).fit(X, y) for last in (NetworkClassifier(), CategoricalNB())
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_unseen_missing_and_impossible_cells_are_summed_out():
    X, y = [["a", "x"], ["a", "x"], ["b", "y"], [np.nan, "y"]], [0, 0, 0, 1]
    fitted = NetworkClassifier(prior=0).fit(X, y)
    assert fitted.model_.states[0] == ("a", "b")
    found = fitted.predict_proba([["new", "y"], [None, "y"], ["new", "new"]])
    np.testing.assert_allclose(found, [[0.5, 0.5], [0.5, 0.5], [0.75, 0.25]])
    with pytest.raises(bn.DataError, match="'new'"):
        fitted.set_params(unknown="raise").predict([["new", "y"]])
    ruled_out = NetworkClassifier(prior=0).fit(X[1:3], [0, 1]).predict_proba([["a", "y"]])
    assert ruled_out.tolist() == [[0.5, 0.5]]
    masked = np.ma.masked_equal([[0], [9], [1]], 9)
    assert NetworkClassifier().fit(masked, [0, 0, 1]).model_.states[0] == (0, 1)


def test_the_density_is_the_model_s_and_a_new_label_is_rare_not_free():
    X = pd.DataFrame({"X": list("aaab"), "Y": [0, 0, 0, 1]})
    fitted = NetworkDensity([("X", "Y")], prior=0).fit(X)
    asked = pd.DataFrame({"X": ["a", None, "z", "z"], "Y": [0, 1, 1, 5]})
    chances = np.array([3 / 4, 1 / 4, 1 / 4 / 5, 1 / 25])
    np.testing.assert_allclose(np.exp(fitted.score_samples(asked)), chances)
    assert fitted.score(asked, sample_weight=[1, 2, 0, 0]) == pytest.approx(np.log(3 / 64))
    found = fitted.set_params(unknown="missing").score_samples(asked)
    np.testing.assert_allclose(np.exp(found), [3 / 4, 1 / 4, 1 / 4, 1])
    with pytest.raises(bn.DataError, match="'z'"):
        fitted.set_params(unknown="raise").score_samples(asked)
    drawn = fitted.sample(50, random_state=0).to_pandas()
    assert set(zip(drawn["X"], drawn["Y"], strict=True)) == {("a", 0), ("b", 1)}


@pytest.mark.parametrize(
    ("estimator", "y", "weights", "message"),
    [
        (NetworkClassifier(), ["a", None], None, "y has a missing value"),
        (NetworkClassifier(), ["a", np.nan], None, "y has a missing value"),
        (NetworkClassifier(), [0.5, 1], None, "Unknown label type"),
        (NetworkClassifier(), [0], None, "2 rows, but y has 1"),
        (NetworkClassifier(), [0, 1], [1, -1], "negative"),
        (NetworkClassifier("[a][b|a]"), [0, 1], None, r"other nodes are \[\]"),
        (NetworkClassifier("[y][c|y][a|y]"), [0, 1], None, r"other nodes are \['y', 'c'\]"),
        (NetworkClassifier(states={"c": 2}), [0, 1], None, "'c'"),
        (NetworkClassifier(min_categories=[1]), [0, 1], None, "min_categories"),
        (NetworkClassifier(prior=-1), [0, 1], None, "negative"),
        (NetworkDensity("[a][c|a]"), None, None, r"\['c'\] are not among the columns"),
        (NetworkDensity(unknown="skip"), None, None, "unknown="),
    ],
)
def test_bad_input_is_named(estimator, y, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(pd.DataFrame({"a": [0, 1], "b": [0, 1]}), y, sample_weight=weights)


def test_without_scikit_learn_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "bncount.sklearn")
    with pytest.raises(ModuleNotFoundError, match="pip install scikit-learn"):
        __import__("bncount.sklearn")


@pytest.mark.parametrize("score", ["loglik", "bic"])
def test_tan_learns_its_tree_from_the_first_batch(score):
    frame = garden().sample(4000, seed=0).to_pandas()
    frame.loc[::9, "cloudy"] = None
    X, y, weights = frame.drop(columns="wet"), frame["wet"], np.arange(4000) % 3
    graph = bn.tan(frame, "wet", score=score, weights=weights, missing="drop")
    expected = NetworkClassifier(graph).fit(X, y, weights)
    found = NetworkClassifier("tan", tan_score=score).fit(X, y, weights)
    assert found.model_ == expected.model_
    assert len(graph.edges) > X.shape[1]
    assert found.partial_fit(X[:5], y[:5]).model_ == expected.partial_fit(X[:5], y[:5]).model_


def test_tan_learns_what_naive_bayes_cannot():
    X = np.random.default_rng(0).integers(2, size=(2000, 3))
    y = X[:, 0] ^ X[:, 2]
    assert NetworkClassifier("tan").fit(X, y).score(X, y) == 1
    assert NetworkClassifier().fit(X, y).score(X, y) < 0.8


def test_tan_learns_from_rows_of_which_none_is_complete():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(4000, 4)).astype(float)
    y, whole = (X[:, 0] != X[:, 2]).astype(int), X.copy()
    X[np.arange(4000), rng.integers(4, size=4000)] = np.nan
    assert NetworkClassifier("tan").fit(X, y).score(whole, y) == 1


def test_tan_warns_if_it_drops_most_rows():
    X = np.random.default_rng(0).choice([0, 1, np.nan], (300, 4))
    y = np.arange(300) % 2
    with pytest.warns(bn.DataWarning, match="keeps only 52 of 300 rows"):
        assert len(NetworkClassifier("tan", missing="drop").fit(X, y).model_.graph.edges) == 7


def test_an_array_prior_follows_the_declared_classes():
    options = {"states": {"y": ["yes", "no"]}, "prior": {"y": [98, 0]}}
    fitted = NetworkClassifier("[y][0|y]", **options).fit([[0], [0]], ["no", "yes"])
    assert fitted.classes_.tolist() == ["no", "yes"]
    assert fitted.predict_proba([[0]])[0] == pytest.approx([0.01, 0.99])
    assert fitted.predict([[0]]).tolist() == ["yes"]


@pytest.mark.parametrize("missing", ["available", "drop"])
@pytest.mark.parametrize("kind", [NetworkClassifier, NetworkDensity])
def test_a_later_batch_may_have_only_gaps_in_a_column(kind, missing):
    X, y = np.array([[0, 1], [1, 0], [2, np.nan]]), [0, 1, 0]
    parts = kind(missing=missing).fit(X[:2], y[:2]).partial_fit(X[2:], y[2:])
    assert parts.model_ == kind(missing=missing).fit(X, y).model_


def test_input_that_would_be_misread_is_refused():
    X = np.array([[0, 1], [1, 2], [1, 1]])
    density = NetworkDensity([(1, 0)]).fit(X)
    drawn = density.sample(5, 0)
    assert list(drawn.states) == [0, 1]
    assert density.score(drawn.to_pandas()) == pytest.approx(density.model_.log_likelihood(drawn))
    with pytest.raises(bn.DataError, match="by position"):
        density.score(drawn.to_pandas()[[1, 0]])
    with pytest.raises(bn.DataError, match=r"holds 0\.5, a fraction"):
        NetworkClassifier().fit(X, [0, 1, 0]).predict(X + 0.5)


def test_a_misspelt_column_does_not_become_the_class():
    X, y = pd.DataFrame({"sex": [0, 1], "year": [1, 2]}), pd.Series([0, 1], name="species")
    with pytest.raises(bn.DataError, match=r"'yaer' is no column.*'year'"):
        NetworkClassifier([("sex", "yaer")]).fit(X, y)
    assert NetworkClassifier([("sex", "yaer")]).fit(X, y.rename("yaer")).target_ == "yaer"
    with pytest.raises(ValueError, match="'tan', 'hill_climb' or a graph"):
        NetworkClassifier("climb").fit(X, y)


def test_codes_that_were_only_smoothed_in_do_not_pass_for_known_labels():
    X, y = pd.DataFrame({"a": [10, 20, 30, 40] * 25}), [0, 0, 1, 1] * 25
    with pytest.raises(bn.DataError, match="no cell of column 'a'"):
        NetworkClassifier().fit(X, y).predict(X // 10)
    assert len(NetworkClassifier(min_categories=41).fit(X, y).predict(X // 10)) == 100


@pytest.mark.parametrize(
    ("first", "later", "classes"),
    [
        (["true", "false"], ["True", "False"], ["False", "True"]),
        (["e\u0301", "a"], ["\u00e9", "a"], ["a", "\u00e9"]),
        ([0, 1], ["1", "a"], ["0", "1", "a"]),
    ],
)
def test_the_classes_of_batches_join_as_any_labels_do(first, later, classes):
    X = np.array([[0], [1]])
    fitted = NetworkClassifier().partial_fit(X, first).partial_fit(X, later)
    assert fitted.classes_.tolist() == classes
    assert fitted.model_.counts["class"].values.sum() == 4
    assert fitted.predict_proba(X).shape == (2, len(classes))


def test_an_array_as_the_prior_follows_its_labels():
    fitted = NetworkClassifier(prior={"x": [100, 0]}).fit(pd.DataFrame({"x": ["hi", "lo"]}), [0, 0])
    fitted.partial_fit(pd.DataFrame({"x": pd.Categorical(["hi"], ["lo", "hi"])}), [0])
    assert float(fitted.model_["x"].sel({"class": 0, "x": "hi"})) == pytest.approx(102 / 103)
