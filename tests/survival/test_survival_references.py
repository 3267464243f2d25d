"""Cox and conditional logistic regression against R's survival and mgcv."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import wilks

pytestmark = pytest.mark.filterwarnings("ignore:.*of the strata")

LUNG = "Surv(time, status) ~ age + sex + ph.ecog"
COX_CASES = {
    "lung": (LUNG, {}),
    "lung_breslow": (LUNG, {"family": wilks.Cox(ties="breslow")}),
    "lung_clusters": ("Surv(time, status) ~ age + sex", {"cluster": "inst"}),
    "veteran_strata": ("Surv(time, status) ~ trt + karno + strata(celltype)", {}),
    "veteran_weights": (
        "Surv(time, status) ~ trt + celltype + offset(-karno/30)",
        {"var_weights": "weight"},
    ),
    "heart": ("Surv(start, stop, event) ~ age + year + transplant", {"cluster": "id"}),
    "heart_strata": (
        "Surv(start, stop, event) ~ age + transplant + strata(surgery)",
        {"cluster": "id", "var_weights": "weight"},
    ),
}
MATCHED_CASES = {
    "infert": "case ~ spontaneous + induced + strata(stratum)",
    "infert_pooled": "case ~ spontaneous + induced + strata(education)",
    "veteran": "I(time < 80) ~ trt + karno + strata(celltype)",
    "rats": "status ~ rx + strata(litter)",
}


def assert_matches_reference(fit, expected):
    covariance = np.atleast_2d(expected["nonrobust"])
    differences = (fit.uncorrected_params - expected["params"]) / covariance.diagonal() ** 0.5
    assert np.abs(differences).max() < 1e-7
    assert_allclose(fit.cov_params("nonrobust"), covariance, rtol=1e-6)
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-8)


@pytest.mark.parametrize("name", COX_CASES)
def test_cox_equals_coxph(name, tables, reference):
    (formula, options), expected = COX_CASES[name], reference["cox"][name]
    fit = wilks.fit(formula, tables[name.partition("_")[0]], **options)
    assert_matches_reference(fit, expected)
    robust = fit.cov_params("CR0" if "cluster" in options else "HC0")
    assert_allclose(robust, expected["robust"], rtol=1e-6)
    assert_allclose(fit.resid[:8], expected["martingale"], atol=1e-7)
    if "var_weights" not in options:  # With late entry, R centres on unweighted means.
        assert_allclose(fit.predict()[:8], expected["predictor"], atol=1e-7)


@pytest.mark.parametrize("name", MATCHED_CASES)
def test_conditional_logistic_equals_clogit(name, tables, reference):
    table = tables[name.partition("_")[0]]
    fit = wilks.fit(MATCHED_CASES[name], table, family="conditional_logistic")
    assert_matches_reference(fit, reference["matched"][name])


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("veteran", "trt + s(karno, k=10) + s(age, k=10)"),
        ("lung", "sex + s(age, k=10)"),
        ("rats", "rx + re(litter)"),
    ],
)
def test_penalized_cox_is_near_mgcv(name, terms, tables, reference):
    fit = wilks.fit(f"Surv(time, status) ~ {terms}", tables[name], family=wilks.Cox("breslow"))
    expected = reference["smooth"][name]
    assert abs(fit.uncorrected_params.iloc[0] - expected["params"]) < 0.02 * expected["error"]
    assert fit.cov_params("nonrobust").iloc[0, 0] ** 0.5 == pytest.approx(expected["error"], 0.01)
    assert fit.edf == pytest.approx(expected["edf"], abs=0.15)


@pytest.mark.parametrize(
    "name", ["lung", "lung_breslow", "veteran_strata", "heart", "heart_strata"]
)
def test_model_checks_equal_survival(name, tables, reference):
    (formula, options), expected = COX_CASES[name], reference["cox"][name]
    fit = wilks.fit(formula, tables[name.partition("_")[0]], **options)
    concordance = fit.concordance()
    assert concordance["estimate"] == pytest.approx(expected["concordance"], rel=1e-9)
    assert concordance["std_error"] == pytest.approx(expected["concordance_error"], rel=1e-6)
    test = fit.test("proportional_hazards", cov_type="nonrobust")
    *by_parameter, overall = expected["proportional_hazards"]
    assert test.statistic == pytest.approx(overall, rel=1e-6)
    assert_allclose([*test.details.values()], chi2.sf(by_parameter, 1), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "table", "formula", "rows"),
    [
        ("lung", "lung", LUNG, {"age": [50, 70], "sex": [1, 2], "ph.ecog": [0, 1]}),
        (
            "veteran",
            "veteran",
            COX_CASES["veteran_strata"][0],
            {"trt": [1, 2], "karno": [40, 70], "celltype": ["large", "adeno"]},
        ),
        ("kaplan_meier", "veteran", "Surv(time, status) ~ strata(celltype)", None),
        ("late_entry", "heart", "Surv(start, stop, event) ~ 1", None),
    ],
)
def test_survival_equals_survfit(name, table, formula, rows, tables, reference):
    curves = wilks.fit(formula, tables[table]).survival(rows, [20, 60, 150], cov_type="nonrobust")
    assert curves.columns.tolist() == ["row", "time", "estimate", "lower", "upper"]
    for column in "estimate", "lower", "upper":
        assert_allclose(curves[column], reference["curves"][name][column], rtol=1e-6)


def test_restricted_means_equal_survfit(tables, reference):
    fit = wilks.fit("Surv(time, status) ~ strata(celltype)", tables["veteran"])
    means, expected = fit.restricted_mean(150), reference["curves"]["kaplan_meier"]
    assert_allclose(means["estimate"][:4], expected["mean"], rtol=1e-9)
    assert_allclose(means["std_error"][:4], expected["mean_error"], rtol=1e-9)
    difference = means.loc["celltype[large - adeno]"]
    assert difference["std_error"] == pytest.approx(np.hypot(*expected["mean_error"][:2]))


def test_survey_design_equals_svycoxph(tables, reference):
    lung, formula = tables["lung"].dropna(), "Surv(time, status) ~ age + ph.ecog"
    fit = wilks.fit(formula, lung, cluster="inst", strata="sex", sampling_weights=lung["age"] / 60)
    assert_allclose(fit.uncorrected_params, reference["survey"]["params"], rtol=1e-7)
    assert_allclose(fit.cov_params("survey"), reference["survey"]["covariance"], rtol=1e-6)
    assert_allclose(fit.bse, np.diag(reference["survey"]["covariance"]) ** 0.5, rtol=0.15)


def test_summary_has_the_medians_of_survfit(tables, reference):
    summary = str(wilks.fit("Surv(time, status) ~ strata(celltype)", tables["veteran"]).summary())
    for median, lower, upper in reference["curves"]["kaplan_meier"]["medians"]:
        assert f"{median} ({lower}, {upper})" in summary
