"""Where many coefficients minimize the check loss, the fit is their centre."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks


@pytest.mark.parametrize("rows", [4, 300, 30_000])
def test_even_median(rows):
    y = np.random.default_rng(rows).exponential(size=rows)
    assert_allclose(wilks.fit("y ~ 1", {"y": y}, family="quantile").params, np.median(y), 1e-8)


def test_medians_by_group():
    random = np.random.default_rng(1)
    table = pd.DataFrame({"y": random.normal(size=200), "g": random.choice(list("abcdefgh"), 200)})
    fit = wilks.fit("y ~ g", table, family="quantile")
    assert_allclose(fit.fittedvalues, table.groupby("g").y.transform("median"), atol=1e-8)
