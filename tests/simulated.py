"""A small simulated table for every family, and assertions that two fits agree."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

FAMILIES = ["gaussian", "binomial", "poisson", "gamma"]
LINEAR = "y ~ x + z"
SMOOTH = "y ~ x + z + s(dose, k=8)"
ESTIMATES = ["estimate", "std_error", "lower", "upper", "uncorrected"]


def simulate_data(family, *, rows=160, seed=0):
    """`y` depends on `x`, `dose` and `site` but not on `z`; `school` has 20 clusters."""
    random = np.random.default_rng(seed)
    dose = random.uniform(size=rows)
    x = random.normal(size=rows) + dose / 2
    site = np.arange(rows) % 4
    predictor = 0.5 * x + np.sin(6 * dose) + 0.1 * site - 0.3
    responses = {
        "gaussian": random.normal(predictor),
        "binomial": random.binomial(1, expit(predictor)),
        "poisson": random.poisson(np.exp(predictor + 1)),
        "gamma": random.gamma(4, np.exp(predictor) / 4),
    }
    columns = {
        "y": responses[family].astype(float),
        "x": x,
        "z": random.normal(size=rows),
        "dose": dose,
        "site": np.array(["east", "north", "south", "west"])[site],
        "school": random.permutation(rows) % 20,
        "weight": random.integers(1, 4, size=rows).astype(float),
    }
    return pd.DataFrame(columns)


def assert_same_table(actual, expected, tolerance=1e-3):
    """Equal within `tolerance` standard errors."""
    assert list(actual.index) == list(expected.index)
    differences = (actual[ESTIMATES] - expected[ESTIMATES]).div(expected["std_error"], axis=0)
    assert_allclose(
        differences, 0, atol=tolerance, err_msg=f"Gaps in standard errors:\n{differences}"
    )
    assert_allclose(actual["p_value"], expected["p_value"], atol=tolerance, equal_nan=False)
    assert_allclose(actual["df"], expected["df"], rtol=tolerance, equal_nan=False)


def assert_same_fit(actual, expected, *, targets=("x", "z"), factors=1.0):
    """The same smoothness, standard errors and table, with `actual` divided by `factors`."""
    targets = list(targets)
    assert list(actual.params.index) == list(expected.params.index)
    assert_allclose(actual.edf, expected.edf, atol=0.01)
    assert_allclose(actual.bse / factors, expected.bse, rtol=1e-3, equal_nan=False)
    assert_allclose((actual.params / factors - expected.params) / expected.bse, 0, atol=1e-3)
    table = actual.table(targets).copy()
    scale = pd.Series(factors, index=expected.params.index)[targets]
    table[ESTIMATES] = table[ESTIMATES].div(scale, axis=0)
    assert_same_table(table, expected.table(targets))


def assert_one_estimator(fit):
    """Every member describes the default table, whose estimates follow the quarter-error rule."""
    table, covariance = fit.table(), fit.cov_params()
    columns = {"params": "estimate", "bse": "std_error", "pvalues": "p_value"}
    for member, column in (columns | {"uncorrected_params": "uncorrected"}).items():
        assert_array_equal(getattr(fit, member), table[column])
    assert fit.conf_int().equals(table[["lower", "upper"]])
    assert not ((table.estimate < table.lower) | (table.estimate > table.upper)).any()
    correction = (table.estimate - table.uncorrected).abs()
    assert not ((correction > 0) & (correction <= table.std_error / 4)).any()
    assert_allclose(np.diag(covariance), fit.bse**2, rtol=1e-12)
    errors = fit.bse[fit.bse > 0]
    correlation = covariance.loc[errors.index, errors.index] / np.outer(errors, errors)
    assert_allclose(correlation, correlation.T, atol=1e-12)
    assert (np.linalg.eigvalsh(correlation) > -1e-10).all()


def compute_wald_errors(fit):
    """The standard errors of the maximizer: HC2, CR2 with clusters, or HAC with `time`."""
    return fit.table(method="wald")["std_error"]
