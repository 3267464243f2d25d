"""The numbers come from make_reference.R; ../reference/SOURCES.md credits the data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wilks

DIRECTORY = Path(__file__).parent
CASES = json.loads((DIRECTORY / "mgcv.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_fit_equals_mgcv(name):
    case = CASES[name]
    data = pd.read_csv(DIRECTORY.parent / "reference" / "data" / f"{case['data']}.csv")
    fit = wilks.fit(case["formula"], data, family=case["family"], var_weights=case["weights"])
    names, errors = case["names"], np.array(case["se"])
    assert np.abs((fit.uncorrected_params[names] - case["coef"]) / errors).max() < 0.02
    covariance = fit.cov_params("nonrobust").loc[names, names]
    assert np.sqrt(np.diag(covariance)) == pytest.approx(errors, rel=0.02)
    predicted = fit.predict(data.iloc[case["rows"]])
    assert np.abs((predicted - case["fitted"]) / case["fitted_se"]).max() < 0.02
    assert fit.edf == pytest.approx(case["edf"], abs=0.1)
    terms = [row for label, row in fit.summary().curves.items() if not label.startswith("ridge")]
    assert [row["edf"] for row in terms] == pytest.approx(case["term_edf"], abs=0.1)
    std_devs = [row["std_dev"] for row in terms if "std_dev" in row]
    assert std_devs == pytest.approx(case["std_dev"], rel=0.01)
