"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import wilks
from wilks.sklearn import Classifier, Regressor

rng = np.random.default_rng(5)
X = pd.DataFrame(
    {"x": rng.normal(size=300), "y": rng.uniform(0, 6, 300), "g": rng.choice(list("abc"), 300)},
    index=rng.permutation(300),
)
NUMBERS = X[["x", "y"]]
SIGNAL = (X.x + 2 * np.sin(2 * X.y) + (X.g == "b")).to_numpy()
RESPONSE = SIGNAL + rng.normal(0, 0.3, 300)
LABELS = np.where(rng.random(300) < expit(SIGNAL), "sick", "healthy")
WEIGHTS = rng.uniform(0.5, 2, 300)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@parametrize_with_checks([Regressor(), Classifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_weighted_fits_equal_scikit_learns():
    actual, expected = (
        m.fit(NUMBERS, RESPONSE, WEIGHTS) for m in (Regressor(), LinearRegression())
    )
    assert_allclose(actual.predict(NUMBERS), expected.predict(NUMBERS))
    unpenalized = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12)
    actual, expected = (m.fit(NUMBERS, LABELS, WEIGHTS) for m in (Classifier(), unpenalized))
    assert_allclose(actual.predict_proba(NUMBERS), expected.predict_proba(NUMBERS), atol=1e-6)
    assert_allclose(
        actual.decision_function(NUMBERS), expected.decision_function(NUMBERS), atol=1e-6
    )
    assert (actual.predict(NUMBERS) == expected.predict(NUMBERS)).all()


def test_arrays_and_tables_give_the_fit_of_the_formula():
    expected = wilks.fit("r ~ x + s(y)", X.assign(r=RESPONSE)).fittedvalues
    for formula, table in [
        ("x + s(y)", X),
        ("x + s(y)", pl.from_pandas(X)),
        ("x0 + s(x1)", NUMBERS.to_numpy()),
    ]:
        # The Series has another index than X, and must be matched by position.
        model = Regressor(formula).fit(table, pd.Series(RESPONSE))
        assert_allclose(model.predict(table), expected)


@pytest.mark.parametrize(
    ("meaning", "role"), [("auto", "sampling_weights"), ("variance", "var_weights")]
)
def test_weights_have_the_meaning_asked_for(meaning, role):
    model = Regressor("x + s(y)", weights=meaning).fit(X, RESPONSE, WEIGHTS)
    direct = wilks.fit("r ~ x + s(y)", X.assign(r=RESPONSE), **{role: WEIGHTS})
    assert_allclose(model.fit_.table(), direct.table())
    assert model.fit_.summary().facts["Weights"] == role


def test_grid_search_finds_the_curve():
    grid = {"formula": ["x + g + y", "x + g + s(y)"]}
    for model, target, scoring in [
        (Regressor(), RESPONSE, "r2"),
        (Classifier(), LABELS, "roc_auc"),
    ]:
        with pytest.warns(wilks.WilksWarning, match="beyond"):
            search = GridSearchCV(model, grid, scoring=scoring, cv=3).fit(X, target)
        assert search.best_params_ == {"formula": "x + g + s(y)"}
        assert search.best_score_ > 0.8


def test_pipeline_may_encode_every_level():
    encode = make_column_transformer((OneHotEncoder(), ["g"]), remainder=StandardScaler())
    expected = cross_val_score(make_pipeline(encode, LinearRegression()), X, RESPONSE)
    with pytest.warns(wilks.WilksWarning, match="'x2' left out"):
        assert_allclose(cross_val_score(make_pipeline(encode, Regressor()), X, RESPONSE), expected)


def test_clusters_are_routed_to_each_fold():
    site = np.arange(300) // 10
    with config_context(enable_metadata_routing=True):
        model = Regressor("x").set_fit_request(cluster=True)
        metadata = {"groups": site, "cluster": site}
        run = cross_validate(
            model, X, RESPONSE, cv=GroupKFold(3), params=metadata, return_estimator=True
        )
    assert [each.fit_.summary().facts["Clusters"] for each in run["estimator"]] == ["20"] * 3


def test_more_classes_work_one_against_the_rest():
    thirds = np.digitize(X.x + 0.4 * np.sin(50 * X.y), [-0.5, 0.5])
    assert OneVsRestClassifier(Classifier("s(x)")).fit(X, thirds).score(X, thirds) > 0.7


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor("r ~ x"), "follows '~'"),
        (Regressor("s(z)"), "no column 'z'"),
        (Regressor(weights="varaince"), "Did you mean 'variance'"),
    ],
)
def test_errors_are_both_wilks_and_scikit_learn_errors(model, message):
    with pytest.raises(ValueError, match=message) as caught:
        model.fit(X, RESPONSE)
    assert isinstance(caught.value, wilks.WilksError)


def test_missing_value_never_becomes_a_class():
    model = Classifier("x").fit(X, LABELS)
    assert len(model.predict(X.assign(y=np.nan))) == 300
    with pytest.raises(ValueError, match="missing value"):
        model.predict(X.assign(x=X.x.where(X.x > -1)))


def test_what_scikit_learn_refuses_is_a_wilks_error_too():
    with pytest.raises(wilks.WilksError, match="same order"):
        Regressor("x").fit(X, RESPONSE).predict(X[X.columns[::-1]])


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial", "quantile"])
def test_array_is_predicted_as_the_fit_predicts_it(family):
    random = np.random.default_rng(2)
    X = random.normal(size=(150, 4))
    X[:, 2] = X[:, 0] - X[:, 1]
    model = Regressor(family=family).fit(X, random.negative_binomial(2, 1 / (1 + np.exp(X[:, 3]))))
    assert list(model.fit_.params.index) == ["Intercept", "x0", "x1", "x3"]
    assert np.allclose(model.predict(X), model.fit_.fittedvalues)
