"""The lasso with the binomial family, and with clusters."""

import json
from pathlib import Path

import numpy as np
import pytest

import wilks

REFERENCE = json.loads((Path(__file__).parent / "logistic_lasso_reference.json").read_text())
SMOKERS = wilks.datasets.smokers()


def test_binomial_path_and_cross_validation_equal_glmnet():
    penalties, folds = REFERENCE["penalties"], np.arange(len(SMOKERS)) % 4
    fit = wilks.lasso("quit ~ .", SMOKERS, family="binomial", penalty=penalties, folds=folds)
    np.testing.assert_allclose(fit.path(penalties).params, REFERENCE["coef"], 1e-5, 1e-7)
    np.testing.assert_allclose(fit.cross_validation["mean_square"], REFERENCE["deviance"], 1e-6)
    np.testing.assert_allclose(fit.predict(SMOKERS), fit.fittedvalues)
    assert fit.fittedvalues.mean() == pytest.approx(SMOKERS["quit"].mean())


def test_binomial_matrix_takes_labels():
    labels, matrix = SMOKERS["quit"].map({0: "no", 1: "yes"}), SMOKERS.drop(columns="quit")
    fit = wilks.lasso(matrix, labels, family="binomial", penalty=0.01)
    np.testing.assert_allclose(fit.params, REFERENCE["coef"][1], 1e-5, 1e-7)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_table_of_few_columns_is_the_clustered_regression(family):
    data = wilks.datasets.insurance().dropna()
    options = {"family": family, "cluster": "village"}
    actual = wilks.lasso("insured ~ .", data, penalty=0.01, **options).conf_int()
    expected = wilks.fit("insured ~ .", data, **options).conf_int()
    np.testing.assert_allclose(actual, expected, 1e-4)


def test_whole_clusters_in_folds_prevent_overfitting():
    rng = np.random.default_rng(0)
    cluster = np.arange(200) % 20
    matrix, y = rng.normal(size=(20, 15))[cluster], rng.normal(size=20)[cluster]
    errors = [
        wilks.lasso(matrix, y, cluster=each).cross_validation["mean_square"].min()
        for each in (None, cluster)
    ]
    assert errors[0] < 0.5 * y.var() and errors[1] > 0.7 * y.var()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson"}, "no lasso family"),
        ({"family": "binomial", "radius": 1}, "takes no `radius`"),
        ({"cluster": "education", "folds": 6}, "exceeds the 5 clusters"),
        ({"cluster": "education", "folds": SMOKERS["female"]}, "splits a cluster"),
        ({"cluster": np.zeros(len(SMOKERS))}, "only one label"),
        ({"cluster": ["age", "education"]}, "one `cluster` column"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.lasso("quit ~ .", SMOKERS, **options)
