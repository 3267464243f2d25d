"""A random intercept's level as a target."""

import pytest

import wilks


def test_level_has_the_normal_interval_of_its_conditional_distribution():
    fit = wilks.fit("log(Ozone) ~ Wind + re(Month)", wilks.datasets.airquality())
    mode, std_dev = fit.random_effects["Month"].loc["7"]
    row = fit.table("re(Month)[7]", cov_type="nonrobust").iloc[0]
    assert [row["estimate"], row["upper"]] == pytest.approx([mode, mode + 1.959964 * std_dev])
    assert fit.conf_int(["re(Month)[7]"], cov_type="nonrobust")["lower"].item() == row["lower"]
    with pytest.raises(wilks.OptionError, match="neither a parameter"):
        fit.table("re(Month)[13]", cov_type="nonrobust")
