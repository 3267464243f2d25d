"""Sampling designs on real data, against the numbers that make_reference.R stored."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks

DIRECTORY = Path(__file__).parent
CASES = json.loads((DIRECTORY / "reference.json").read_text())
COVARIANCES = [(name, cov_type) for name, case in CASES.items() for cov_type in case["covariances"]]

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@cache
def fit_case(name):
    case = CASES[name]
    data, options = pd.read_csv(DIRECTORY / "data" / f"{case['data']}.csv"), case["options"]
    if case["replicates"]:
        weights = np.array(case["replicates"])
        options = options | {"sampling_weights": weights[:, 0], "replicate_weights": weights[:, 1:]}
    return wilks.fit(case["formula"], data, family=case["family"], **options)


@pytest.mark.parametrize(("name", "cov_type"), COVARIANCES)
def test_estimates_covariance_and_df_equal_r(name, cov_type):
    case, fit = CASES[name], fit_case(name)
    expected = np.array(case["covariances"][cov_type])
    errors = np.sqrt(expected.diagonal())
    assert_allclose((fit.uncorrected_params - case["params"]) / errors, 0, atol=1e-6)
    assert_allclose((fit.cov_params(cov_type) - expected) / np.outer(errors, errors), 0, atol=1e-6)
    assert (fit.table(cov_type=cov_type)["df"] == case["df"][cov_type]).all()
