"""Random effects beside sampling weights, and in the families that have a scale or a shape."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri

import wilks

FORMULA = "y ~ x + re(g)"
RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "huber": lambda rng, eta: rng.normal(eta),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(eta) / 2),
}


def make_survey_data(family, groups, size, within=0.0, tilt=0.0):
    """Groups are sampled in proportion to exp(tilt·effect), which their weights undo."""
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(groups), size)
    x, effect = rng.normal(size=len(g)), tilt + ndtri((g + 0.5) / groups)
    y = RESPONSES[family](rng, -1 + 0.8 * x + effect)
    weight = np.exp(within * rng.normal(size=len(g)) - tilt * effect)
    return pd.DataFrame({"y": y, "x": x, "g": g, "w": weight})


def assert_near_truth(table, intercept=-1.0):
    assert ((table["estimate"] - [intercept, 0.8]).abs() < 2.5 * table["std_error"]).all()


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize("weights", [{"within": 1.0}, {"tilt": 0.5}], ids=str)
def test_weights_within_and_between_groups_recover_the_truth(family, weights):
    data = make_survey_data(family, 2000, 6, **weights)
    fit = wilks.fit(FORMULA, data, family=family, sampling_weights="w")
    assert_near_truth(fit.table())
    assert fit.summary().curves["re(g)"]["std_dev"] == pytest.approx(1, abs=0.12)
    assert fit.diagnose().effective_dimension > 0


@pytest.mark.parametrize("family", RESPONSES)
def test_table_keeps_the_invariances_of_weights(family):
    data = make_survey_data(family, 60, 6, within=0.7).assign(count=np.arange(360) % 7 % 3)

    def compute_table(rows, **weights):
        actual = wilks.fit(FORMULA, rows, family=family, **weights).table()
        return actual[["estimate", "lower", "upper"]].to_numpy()

    def approximate_table(actual):
        return pytest.approx(actual, abs=2e-3)

    assert compute_table(data, sampling_weights=100 * data.w) == approximate_table(
        compute_table(data, sampling_weights="w")
    )
    assert compute_table(data, sampling_weights=np.full(360, 7.0)) == approximate_table(
        compute_table(data)
    )
    kept = data["count"] > 0
    assert compute_table(data, sampling_weights=data.w * kept) == approximate_table(
        compute_table(data[kept], sampling_weights="w")
    )
    assert compute_table(data, sampling_weights="w", freq_weights="count") == approximate_table(
        compute_table(data.loc[data.index.repeat(data["count"])], sampling_weights="w")
    )


def test_uncorrected_estimate_takes_sampling_weights_as_mgcv_takes_weights():
    data = make_survey_data("gaussian", 60, 6, within=0.7)
    sampled = wilks.fit(FORMULA, data, sampling_weights="w")
    assert sampled.uncorrected_params.to_numpy() == pytest.approx(
        wilks.fit(FORMULA, data, var_weights="w").uncorrected_params.to_numpy(), rel=1e-4
    )


def test_cases_and_controls_are_refused_with_an_alternative():
    data = make_survey_data("binomial", 300, 20)
    data = data.assign(w=3.0 - 2 * data.y)[(data.y == 1) | (data.index % 3 == 0)]
    fit = wilks.fit(FORMULA, data, family="binomial", sampling_weights="w")
    with pytest.raises(wilks.UnsupportedError, match="`cluster`"):
        fit.table()
    assert fit.test("re(g)").p_value < 0.01


def test_counts_sampled_by_their_response_within_small_groups_are_refused():
    data = make_survey_data("poisson", 500, 14)
    data = data.assign(w=np.where(data.y > 0, 1.0, 3.0))[(data.y > 0) | (data.index % 3 == 0)]
    with pytest.raises(wilks.UnsupportedError, match="follow the response"):
        wilks.fit(FORMULA, data, family="poisson", sampling_weights="w").table()


def test_gamma_effects_are_integrated_out_in_any_units():
    data = make_survey_data("gamma", 4000, 3)
    table = wilks.fit(FORMULA, data, family="gamma").table()
    assert_near_truth(table)
    other = wilks.fit(FORMULA, data, family="gamma", var_weights=np.full(len(data), 50.0)).table()
    assert other["lower"].to_numpy() == pytest.approx(table["lower"].to_numpy(), abs=2e-3)


def test_negative_binomial_shape_is_estimated_with_the_effects_integrated_out():
    data = make_survey_data("negative_binomial", 5000, 2, within=1.0)
    fit = wilks.fit(FORMULA, data, family="negative_binomial", sampling_weights="w")
    row = fit.table().loc["Intercept"]
    assert row["lower"] < -1 < row["upper"]


def test_probit_takes_random_effects_with_a_nonlinear_term():
    data, probit = make_survey_data("binomial", 60, 6), wilks.Binomial(link="probit")
    nonlinear = wilks.fit("y ~ nl(b*x) + re(g)", data, family=probit, start={"b": 1})
    linear = wilks.fit(FORMULA, data, family=probit).table().loc["x"]
    assert nonlinear.table().loc["b", "estimate"] == pytest.approx(linear["estimate"], rel=0.1)


def test_tail_quantile_allows_for_noise_absorbed_by_small_groups():
    fit = wilks.fit(FORMULA, make_survey_data("gaussian", 200, 4), family=wilks.Quantile(0.9))
    row = fit.table().loc["Intercept"]
    assert row["estimate"] < ndtri(0.9) - 1 < row["upper"]
