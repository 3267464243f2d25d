"""The conditional likelihood, as a family and behind the default table of a logit."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats.contingency import odds_ratio

import wilks

pytestmark = pytest.mark.filterwarnings("ignore:.*set aside")

FAMILY = "conditional_logistic"


def draw_sets(set_count, size):
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(set_count), size)
    x, z = rng.normal(size=(2, len(codes)))
    y = x + rng.normal(size=set_count)[codes] + rng.logistic(size=len(codes)) > 0
    table = pd.DataFrame(
        {"y": y * 1, "x": x, "z": z, "g": codes, "h": rng.choice([*"abc"], len(x))}
    )
    return table.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "counts", [[[3, 9], [7, 4]], [[3000, 9000], [7000, 14_000]], [[2, 5000], [9, 4000]]]
)
def test_one_set_gives_the_conditional_odds_ratio(counts):
    table = {
        "cases": np.array(counts)[:, 0],
        "controls": np.array(counts)[:, 1],
        "x": [1, 0],
        "g": [1, 1],
    }
    fit = wilks.fit("cbind(cases, controls) ~ x + strata(g)", table, family=FAMILY)
    assert np.exp(fit.uncorrected_params["x"]) == pytest.approx(
        odds_ratio(counts).statistic, rel=1e-7
    )


def test_separated_sets_give_firths_fit():
    table = draw_sets(6, 5)
    table["y"] = table.groupby("g")["x"].rank() > 1 + table["g"] % 3
    with pytest.warns(wilks.WilksWarning, match="Firth"):
        fit = wilks.fit("y ~ x + strata(g)", table, family=FAMILY)
    sets = [
        (rows["x"] @ rows["y"], np.sum([*combinations(rows["x"], rows["y"].sum())], axis=1))
        for _, rows in table.groupby("g")
    ]

    def compute_penalized_loss(slope):
        likelihood = information = 0
        for observed, totals in sets:
            odds = np.exp(slope * (totals - observed))
            likelihood -= np.log(odds.sum())
            information += np.cov(totals, aweights=odds, ddof=0)
        return -likelihood - np.log(information) / 2

    expected = minimize_scalar(compute_penalized_loss, bounds=(0, 20), options={"xatol": 1e-8}).x
    assert fit.params["x"] == pytest.approx(expected, rel=1e-5)


def test_weights_apply_to_whole_sets():
    table, formula = draw_sets(30, 4), "y ~ x + strata(g)"
    copies = pd.concat([table, table[table["g"] < 10].assign(g=lambda rows: rows["g"] + 100)])
    weighted = wilks.fit(formula, table, family=FAMILY, sampling_weights=1 + (table["g"] < 10))
    expected = wilks.fit(formula, copies, family=FAMILY).uncorrected_params
    assert_allclose(weighted.uncorrected_params, expected, rtol=1e-8)
    with pytest.raises(wilks.DataError, match="differ within a matched set"):
        wilks.fit(formula, table, family=FAMILY, sampling_weights=table["x"] ** 2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "needs the matched sets"),
        ("y ~ x + g + strata(g)", "'g'.*matched set"),
        ("y ~ x + strata(y)", "both a case and a control"),
        ("plogis(z) ~ x + strata(g)", "0 and 1"),
    ],
)
def test_invalid_matched_models_are_refused(formula, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(formula, draw_sets(30, 4), family=FAMILY)


@pytest.mark.parametrize(("levels", "size"), [("+ C(g)", 2), ("| g", 2), ("+ C(g)", 4)])
def test_logit_with_small_levels_reports_the_conditional_table(levels, size):
    table = draw_sets(160 // size * 2, size)
    table = table[table.groupby("g")["y"].transform("var") > 0]
    fit = wilks.fit(f"y ~ x + h {levels}", table, family="binomial")
    conditional = wilks.fit("y ~ x + h + strata(g)", table, family=FAMILY)
    targets = ["x", "`h[T.b]` - `h[T.c]`", "exp(x)"]
    assert_allclose(fit.conf_int(targets), conditional.conf_int(targets), rtol=1e-3)
    for hypothesis in "h", "x = 1, `h[T.b]` = 0":
        assert fit.test(hypothesis).p_value == pytest.approx(
            conditional.test(hypothesis).p_value, 1e-4
        )
    assert fit.params["x"] == pytest.approx(conditional.params["x"], rel=1e-6)
    assert not fit.diagnose("x").table["fragile"].any()
    # With pairs the unconditional maximizer is exactly twice the conditional one.
    ratio = fit.uncorrected_params["x"] / conditional.uncorrected_params["x"]
    assert ratio == pytest.approx(size / (size - 1), abs=1e-6 if size == 2 else 0.15)


def test_clusters_that_divide_the_sets_keep_the_variance():
    table, formula = draw_sets(1500, 2), "y ~ x + strata(g)"
    expected = wilks.fit(formula, table, family=FAMILY).bse
    divided = wilks.fit(formula, table, family=FAMILY, cluster=np.arange(len(table)) // 2)
    assert_allclose(divided.bse, expected, rtol=0.05)
