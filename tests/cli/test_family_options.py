"""The command line's options for families with several predictors."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wilks

DATA = Path(__file__).parents[1] / "families" / "data"


@pytest.mark.parametrize(
    ("name", "formula", "arguments", "options"),
    [
        (
            "affairs",
            "affairs ~ rating",
            ["--right", "4", "--formulas", "scale=~ age"],
            {"family": wilks.Tobit(right=4), "formulas": {"scale": "~ age"}},
        ),
        (
            "bank_wages",
            "job ~ education",
            ["--family", "ordinal", "--link", "probit", "--levels", "custodial,admin,manage"],
            {"family": wilks.Ordinal("probit", levels=["custodial", "admin", "manage"])},
        ),
    ],
)
def test_fit_and_predict_equal_the_library(name, formula, arguments, options, run_command):
    path, saved = DATA / f"{name}.csv", "fit.wilks"
    expected = wilks.fit(formula, pd.read_csv(path), **options)
    document = json.loads(
        run_command("fit", path, formula, *arguments, "--json", "--save", saved)[1]
    )
    assert document["params"] == pytest.approx(expected.params.to_dict())
    predicted = pd.read_csv(io.StringIO(run_command("predict", saved, path)[1]), index_col="row")
    np.testing.assert_allclose(predicted.squeeze(), expected.predict())
