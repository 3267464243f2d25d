"""The quantile, Huber and negative binomial fits against quantreg, MASS and mgcv."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks

DIRECTORY = Path(__file__).parent
REFERENCE = json.loads((DIRECTORY / "reference.json").read_text())


def parametrize_cases(kind):
    return pytest.mark.parametrize("case", REFERENCE[kind], ids=lambda case: case["data"])


def read_case_data(case):
    path = DIRECTORY / "data" / f"{case['data']}.csv"
    data = pd.read_csv(
        path if path.exists() else DIRECTORY.parent / "reference" / "data" / path.name
    )
    return data.assign(w=1 + np.arange(1, len(data) + 1) % 3)


def fit_like_mass(case, family):
    weights = {} if case["weights"] == "none" else {case["weights"]: "w"}
    fit = wilks.fit(case["formula"], read_case_data(case), family=family, **weights)
    assert [name.replace("[T.", "").rstrip("]") for name in fit.params.index] == case["names"]
    assert_allclose((fit.uncorrected_params - case["params"]) / case["errors"], 0, atol=1e-7)
    assert_allclose(np.sqrt(np.diag(fit.cov_params("nonrobust"))), case["errors"], rtol=1e-7)
    return fit.solution[0]


@parametrize_cases("quantile")
def test_quantile_reaches_quantregs_objective(case):
    data, level = read_case_data(case), case["level"]
    weights = data["w"] if case["weighted"] else None
    formula = case["formula"].replace("factor(", "C(")
    residuals = wilks.fit(formula, data, family=wilks.Quantile(level), var_weights=weights).resid
    losses = residuals * (level - (residuals < 0)) * (1 if weights is None else weights)
    assert_allclose(losses.sum(), case["objective"], rtol=1e-9)


@parametrize_cases("huber")
def test_huber_equals_rlm(case):
    assert_allclose(fit_like_mass(case, "huber").objective.scale, case["scale"], rtol=1e-8)


@parametrize_cases("negative_binomial")
def test_negative_binomial_equals_glm_nb(case):
    assert_allclose(fit_like_mass(case, "negative_binomial").family.shape, case["shape"], rtol=1e-7)


@parametrize_cases("smooth")
def test_negative_binomial_smooth_is_close_to_mgcv(case):
    fit = wilks.fit(case["formula"], read_case_data(case), family="negative_binomial")
    assert_allclose(fit.solution[0].family.shape, case["shape"], rtol=0.01)
    assert_allclose(fit.edf, case["edf"], atol=0.1)
    assert_allclose(fit.fittedvalues[:20], case["fitted"], rtol=0.005)


@parametrize_cases("rank_interval")
def test_default_quantile_interval_is_close_to_the_rank_interval(case):
    fit = wilks.fit(case["formula"], read_case_data(case), family=wilks.Quantile(case["level"]))
    limits, width = fit.conf_int("income").to_numpy()[0], np.ptp(case["limits"])
    # quantreg interpolates between kinks, and assumes that the model is right.
    assert (np.array([-1, 1]) * (limits - case["limits"]) > -0.1 * width).all()
    assert np.ptp(limits) < 1.6 * width
