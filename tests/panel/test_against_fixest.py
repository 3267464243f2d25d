"""Fixed effects on real data, against the numbers of make_reference.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

DIRECTORY = Path(__file__).parent
CASES = json.loads((DIRECTORY / "reference.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_estimates_and_covariances_equal_those_of_fixest(name):
    case = CASES[name]
    data = pd.read_csv(DIRECTORY.parent / f"{case['data']}.csv")
    options = {key: case.get(key) for key in ("family", "cluster", "time")}
    fit = wilks.fit(case["formula"], data, var_weights=case.get("weights"), **options)
    # fixest keeps the rows that only several effects together separate.
    assert fit.nobs == case["nobs"] or "separated" in str(fit.summary())
    errors = np.sqrt(np.diag(case["covariances"]["CR0"]))
    assert np.abs((fit.uncorrected_params - case["params"]) / errors).max() < 1e-6
    for cov_type, expected in case["covariances"].items():
        scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert np.abs((fit.cov_params(cov_type).values - expected) / scale).max(axis=None) < 2e-6, (
            cov_type
        )
