"""The default interval and joint test on designs that have a textbook answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wilks

LIMITS = ["lower", "upper"]
# Agresti, Categorical Data Analysis: AIDS symptoms by AZT use and race.
AZT = pd.DataFrame({"y": [14, 32, 11, 12], "n": [107, 113, 63, 55], "x": [1, 0, 1, 0]})
AZT["white"] = [1, 1, 0, 0]


def split_cells(cells):
    """Return one row for each cell's successes and one for its failures, with their counts."""
    successes, failures = (
        cells.assign(count=cells.y, y=1),
        cells.assign(count=cells.n - cells.y, y=0),
    )
    return pd.concat([successes, failures], ignore_index=True)


def compute_likelihood_limits(fit):
    return fit.table("x", method="profile", cov_type="nonrobust")[LIMITS]


@pytest.mark.parametrize(("events", "trials"), [([1, 50], 5000), ([189, 104], 11034)])
def test_two_by_two_table_has_the_likelihood_interval_as_cells_and_as_rows(events, trials):
    cells = pd.DataFrame({"y": events, "n": trials, "x": [0, 1]})
    grouped = wilks.fit("y ~ x", cells, family="binomial", trials="n")
    weighted = wilks.fit("y ~ x", split_cells(cells), family="binomial", freq_weights="count")
    expected = compute_likelihood_limits(grouped)
    with pytest.warns(wilks.WilksWarning, match="family's own variance"):
        assert_allclose(grouped.table("x")[LIMITS], expected, rtol=2e-3)
    assert_allclose(weighted.table("x")[LIMITS], expected, rtol=2e-3)
    assert weighted.table("x").p_value.item() < 1e-6


def test_only_cells_can_show_overdispersion():
    counts = split_cells(AZT)
    rows = counts.loc[counts.index.repeat(counts["count"])].reset_index(drop=True)
    single, weighted, grouped = (
        wilks.fit("y ~ x + white", data, family="binomial", **options).table("x")[LIMITS]
        for data, options in [
            (rows, {}),
            (counts, {"freq_weights": "count"}),
            (AZT, {"trials": "n"}),
        ]
    )
    assert_allclose(np.exp(single), [[0.28, 0.84]], atol=0.005)
    assert_allclose(weighted, single, rtol=1e-6)
    assert 1 < np.ptp(grouped.to_numpy()) / np.ptp(single.to_numpy()) < 1.25


def test_one_treated_cluster_borrows_the_controls_variance():
    random, (state, year) = np.random.default_rng(0), np.divmod(np.arange(180), 6)
    y = random.normal(size=(30, 6)).cumsum(axis=1)
    data = {"y": y.ravel(), "x": 1.0 * ((state == 0) & (year > 2)), "state": state, "year": year}
    fit = wilks.fit("y ~ x + C(state) + C(year)", data, cluster="state")
    with pytest.warns(wilks.WilksWarning, match="as variable as the others"):
        row = fit.table("x").iloc[0]
    changes = y[:, 3:].mean(axis=1) - y[:, :3].mean(axis=1)
    # Donald and Lang's standard error, with fewer degrees of freedom for the assumption.
    assert row.std_error == pytest.approx(changes[1:].std(ddof=1) * np.sqrt(30 / 29), rel=0.02)
    assert 2.5 < row.df < 3


def test_linear_probability_model_has_newcombes_interval():
    data = {"y": 1.0 * (np.arange(1000) < 49), "x": 1.0 * (np.arange(1000) >= 980)}
    # Newcombe's limits for 0 of 20 against 49 of 980.
    assert_allclose(wilks.fit("y ~ x", data).table("x")[LIMITS], [[-0.0655, 0.1116]], rtol=0.05)


def test_skewed_residuals_lengthen_one_side_and_give_a_notice():
    random = np.random.default_rng(0)
    data = {"y": random.lognormal(0, 1.5, 200), "x": 1.0 * (np.arange(200) < 20)}
    with pytest.warns(wilks.WilksWarning, match="skewed"):
        row = wilks.fit("y ~ x", data).table("x").iloc[0]
    assert row.upper - row.estimate > 1.3 * (row.estimate - row.lower)
    symmetric = wilks.fit("log(y) ~ x", data)
    symmetric.table()
    assert not symmetric.notices


def test_unequal_sampling_weights_leave_the_designs_degrees_of_freedom():
    random = np.random.default_rng(0)
    data = {"y": random.normal(size=60), "w": random.lognormal(size=60)}
    data["y"] /= np.sqrt(data["w"])
    sampled, pooled = (
        wilks.fit("y ~ 1", data, **{role: "w"}).table().df.item()
        for role in ("sampling_weights", "var_weights")
    )
    assert sampled == pytest.approx(data["w"].sum() ** 2 / (data["w"] @ data["w"]), rel=0.2)
    assert pooled > 1.3 * sampled


def test_joint_test_of_small_groups_is_close_to_the_f_test():
    y = np.array([[0.1, 1.0], [0.5, 1.5], [2.0, 3.1], [6.0, 7.0]])
    fit = wilks.fit("y ~ C(g)", {"y": y.ravel(), "g": np.arange(8) // 2})
    # The test allows for unequal variances, and sign flips alone could not go below 2⁻⁷.
    assert 1 <= fit.test("C(g)").p_value / stats.f_oneway(*y).pvalue < 1.3


def test_saturated_table_has_the_binomial_prediction_errors():
    cells = pd.DataFrame({"y": [20, 45], "n": 100, "x": [0, 1]})
    actual = wilks.fit("y ~ x", cells, family="binomial", trials="n").predict_interval()
    assert_allclose(actual.std_error, np.sqrt([0.0016, 0.002475]), rtol=1e-5)


def test_interaction_of_a_saturated_table_has_pearsons_test():
    counts = np.array([[20, 30, 22], [40, 60, 20], [30, 25, 10]])
    row, column = np.divmod(np.arange(9), 3)
    fit = wilks.fit("y ~ C(a)*C(b)", {"y": counts.ravel(), "a": row, "b": column}, family="poisson")
    expected = stats.chi2_contingency(counts).pvalue
    assert fit.test("C(a):C(b)").p_value == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_effect_that_rests_on_an_outlier_of_high_leverage_is_not_significant():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(180, 3)), columns=["y", "x", "z"])
    data["z"] += data.x
    data.loc[0] = [40, 0, 50]
    fit = wilks.fit("y ~ x + z", data)
    assert fit.table("x", cov_type="HC2").p_value.item() < 0.05
    row = fit.table("x").iloc[0]
    assert row.lower < 0 < row.upper
    assert row.df < 5


def test_profile_test_of_a_saturated_table_needs_the_model_based_covariance():
    fit = wilks.fit("y ~ g", {"g": list("abc"), "y": [10, 18, 29]}, family="poisson")
    with pytest.raises(wilks.UnsupportedError, match="cov_type='nonrobust'"):
        fit.test("g", method="profile")
    expected = stats.power_divergence([10, 18, 29], lambda_="log-likelihood").pvalue
    assert_allclose(fit.test("g", method="profile", cov_type="nonrobust").p_value, expected, 1e-5)
