"""What a summary shows beside a factor whose levels are nuisance."""

import numpy as np
import pandas as pd
import pytest

import wilks

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def panel():
    random = np.random.default_rng(0)
    firm = np.repeat(np.arange(60), 5)
    x = random.normal(size=len(firm))
    return pd.DataFrame({"y": random.normal(x + firm / 30), "x": x, "firm": firm})


def test_baseline_is_left_out_with_the_other_levels(panel):
    fit = wilks.fit("y ~ x + C(firm)", panel, cluster="firm")
    summary = fit.summary()
    assert list(summary.table.index) == ["x"]
    assert summary.facts["Not shown"] == "60 levels of C(firm), and their baseline, the Intercept"
    with pytest.warns(wilks.WilksWarning, match="'Intercept' rests on a single cluster"):
        assert list(fit.table().index) == list(fit.params.index) == ["Intercept", "x"]
    assert str(fit.summary()) == str(summary)
    assert "rests on a single cluster" in str(fit.summary("Intercept"))


@pytest.mark.parametrize("formula", ["y ~ C(firm)", "y ~ x + re(firm)", "y ~ x + C(mod(firm, 50))"])
def test_any_other_intercept_is_shown(panel, formula):
    assert "Intercept" in wilks.fit(formula, panel).summary().table.index


def test_loaded_fit_shows_the_same(panel, tmp_path):
    fit = wilks.fit("y ~ x + C(firm)", panel)
    fit.save(tmp_path / "fit.wilks")
    loaded = wilks.load(tmp_path / "fit.wilks")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.table(), fit.table())
