"""The worked examples run, write their table and figure, and agree with other tools.

The uncorrected estimates were computed by R 4.5.3 and mgcv 1.9.4, with the call given beside each.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_script(name):
        names = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        assert "\\begin{tabular}" in Path(f"{name}.tex").read_text(encoding="utf-8")
        assert Path(f"{name}.pdf").read_bytes().startswith(b"%PDF")
        return names

    return run_script


def test_odds_ratio(run_example):
    names = run_example("odds_ratio")
    # glm(insured ~ literate, binomial)
    assert_allclose(names["crude"].uncorrected_params, [-0.33050205, 0.23605805], rtol=1e-6)
    # gam(insured ~ literate + male + s(age, bs="ps", k=20), binomial, method="REML")
    assert_allclose(
        names["fit"].uncorrected_params, [-0.39312157, 0.45925892, -0.12757145], atol=1e-4
    )
    literate = names["table"].to_frame().iloc[0]
    assert literate["Crude", "lower"] < 1 < literate["Adjusted", "lower"]
    assert_allclose(literate["Adjusted"][["estimate", "lower", "upper"]], [1.58, 1.18, 2.19], 0.01)


def test_wage_equation(run_example):
    names = run_example("wage_equation")
    # gam(log(wage) ~ ... + s(experience, bs="ps", k=20), weights=weight/mean(weight), "REML")
    expected = [5.231168927, 0.076086384, -0.206835841, -0.108287523, 0.159053836]
    assert_allclose(names["fit"].uncorrected_params, expected, atol=1e-5)
    assert_allclose(names["table"].to_frame().iloc[0], [7.91, 7.06, 8.83], atol=0.03)


def test_saturation_curve(run_example):
    names = run_example("saturation_curve")
    # nls() with a centred parabola in the year, which is close to the smooth but not the same.
    expected = [37.345, 22.138, 34.489, 33.927, 39.002, 1225.8]
    assert_allclose(names["fit"].uncorrected_params, expected, rtol=0.01)
    assert_allclose(names["table"].to_frame().iloc[-1], [16.8, 12.5, 21.5], atol=0.2)


def test_treatment_effect(run_example):
    names = run_example("treatment_effect")
    effect = names["table"].to_frame().iloc[-1]
    # lm(gain ~ quit), weighted by the inverse of glm's fitted probability of each row's treatment
    assert_allclose(effect["estimate"], 3.4405362, rtol=1e-6)
    assert_allclose(effect[["lower", "upper"]], [2.46, 4.42], atol=0.02)

    # The influence function by hand: each weighted mean's own, and the propensity's through it.
    fit, (design, quit, gain) = names["fit"], names["data"].values()
    probability = expit(design @ fit.uncorrected_params.filter(like="gamma").to_numpy())
    information = design.T * (probability * (1 - probability)) @ design
    propensity = np.linalg.solve(information, design.T * (quit - probability))
    influence = 0
    for sign, name, treated in [(1, "quit", quit), (-1, "smoke", 1 - quit)]:
        weight = treated / np.where(quit, probability, 1 - probability)
        score = weight * (gain - fit.uncorrected_params[name])
        influence += (
            sign * (score - (score * (quit - probability)) @ design @ propensity) / weight.sum()
        )
    error = fit.table("quit - smoke", cov_type="HC0")["std_error"]
    assert_allclose(error, np.linalg.norm(influence), rtol=1e-5)
