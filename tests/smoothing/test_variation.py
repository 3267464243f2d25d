"""Columns that repeat their values along a curve's variable, or are functions of it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from simulated import compute_wald_errors

import wilks
from validation import repeats
from wilks.smoothing.variation import DistinctValues

pytestmark = pytest.mark.filterwarnings("error")

NONSMOOTH_FUNCTIONS = {
    "step": lambda u: 1.0 * (u > 120),
    "kink": lambda u: np.maximum(u - 120, 0),
    "weekend": lambda u: 1.0 * (u % 7 > 4),
    "rounded wave": lambda u: np.cos(u / 6).round(4),
}
SMOOTH_FUNCTIONS = {"square": np.square, "log": np.log1p, "slow wave": lambda u: np.sin(u / 70)}


@pytest.mark.parametrize("name", NONSMOOTH_FUNCTIONS | SMOOTH_FUNCTIONS)
@pytest.mark.parametrize("shift", [0, 1e9])
def test_function_of_the_variable_is_exact(name, shift):
    u = np.random.default_rng(0).integers(365, size=3000) * 1.0
    actual = DistinctValues(u + shift).measure_variation(
        (NONSMOOTH_FUNCTIONS | SMOOTH_FUNCTIONS)[name](u) * 1e-8
    )
    assert (actual.is_noiseless, actual.is_nonsmooth) == (True, name in NONSMOOTH_FUNCTIONS)


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_counted_once_for_each_independent_location(seed):
    random = np.random.default_rng(seed)
    day, cluster = np.repeat(np.arange(200), 6), np.repeat(np.arange(400), 3)
    sites = DistinctValues(day * 1.0, cluster)
    random_walk, rare = random.normal(size=200).cumsum(), 1.0 * (random.permutation(200) < 8)
    low_noise = np.sin(np.arange(200) / 9) + 0.02 * random.normal(size=200)
    for daily in (random_walk, rare, low_noise):
        actual = sites.measure_variation(daily[day])
        assert (actual.independent_count, actual.is_noiseless) == (200, False)
    assert sites.measure_variation(random.normal(size=400)[cluster]).independent_count == 400
    assert sites.measure_variation(random.normal(size=1200)).independent_count == np.inf


@pytest.mark.parametrize(
    "name",
    [
        "trial_20",
        "trial_100",
        "visits",
        "step",
        "step_50_values",
        "step_and_kink",
        "step_kernel",
        "harmonic",
    ],
)
def test_table_keeps_the_information_of_the_fit(name):
    if name.startswith(("step", "harmonic")):
        # A mark would rank below the module's own.
        warnings.filterwarnings("ignore", ".*nearly a function")
    scenario = repeats.SCENARIOS[name]
    for seed in range(5):
        fit = scenario.fit(scenario.draw(np.random.default_rng(seed)))
        row = fit.table("x").loc["x"]
        assert abs(row.estimate - 0.5) < 3.5 * row.std_error
        assert row.std_error < 4 * compute_wald_errors(fit)["x"]
        assert not any("basis" in notice for notice in fit.summary().notices)


@pytest.mark.parametrize("name", ["confounded_clusters", "seasons"])
def test_high_frequency_confounder_is_still_fitted(name):
    scenario = repeats.SCENARIOS[name]
    fit = scenario.fit(scenario.draw(np.random.default_rng(0)))
    assert fit.summary().curves["s(u)"]["k"] == 80
    assert abs(fit.table().loc["x", "estimate"] - 0.5) < 2.5 * fit.table().loc["x", "std_error"]


@pytest.mark.parametrize("terms", ["x + s(u)", "x + te(u, v)", "x + s(u) + re(group)"])
def test_effects_of_clusters_do_not_grow_a_basis(terms):
    data = pd.DataFrame(repeats.draw_trial(np.random.default_rng(1), 300))
    data["v"] = np.random.default_rng(2).uniform(size=300)[data["group"]]
    fit = wilks.fit(f"y ~ {terms}", data, cluster=None if "re(" in terms else "group")
    assert next(iter(fit.summary().curves.values()))["k"] < 50


def test_step_does_not_compensate_for_a_small_basis():
    data = repeats.draw_step(np.random.default_rng(0), 200_000)
    row = wilks.fit("y ~ x + te(u, v)", data).table().loc["x"]
    assert abs(row.estimate - 0.5) < 2.5 * row.std_error


@pytest.mark.parametrize("function", ["u^2", "log(u)"])
def test_column_spanned_by_the_smooth_has_a_notice(function):
    for seed in range(10):
        random = np.random.default_rng(seed)
        u = random.lognormal(0, 0.5, 500)
        fit = wilks.fit(f"y ~ I({function}) + s(u)", {"y": random.normal(np.sin(2 * u)), "u": u})
        with pytest.warns(wilks.WilksWarning, match="rest on the assumption that s.u. is smooth"):
            std_error = fit.table()["std_error"].iloc[1]
        assert std_error > 1.5 * compute_wald_errors(fit).iloc[1]
