"""The approximations of quantile regression on many rows, against the program of all rows."""

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.inference.calibrated import compute_calibrated_intervals
from wilks.inference.score import ScoreProfile
from wilks.problems.regression.families.check_loss import PROBE_ROWS
from wilks.problems.regression.families.quantile import MIN_NONLINEAR_SCREENING_ROWS


def make_table(rows):
    random = np.random.default_rng(3)
    x, g = random.lognormal(size=rows), random.choice(10, rows, p=np.arange(1, 11) / 55)
    y = x / 4 + g / 20 + np.sin(x) + random.standard_t(3, rows)
    weight = random.uniform(0.5, 2, rows)
    return pd.DataFrame({"x": x, "g": g, "y": y, "tied": y.round(), "weight": weight})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + C(g)", {"sampling_weights": "weight"}),
        ("y ~ C(g) + s(x, k=8)", {}),
        ("tied ~ C(g)", {}),
    ],
)
def test_rows_near_the_fit_give_the_intervals_of_all_rows(formula, options):
    def compute_table(data, **weights):
        fit = wilks.fit(formula, data, family=wilks.Quantile(0.7), **options, **weights)
        return fit.table(["C(g)[T.1]", "C(g)[T.9]"])[["estimate", "lower", "upper", "p_value"]]

    # Repeats take the table past the size at which rows are screened; frequency weights do not.
    table = make_table(PROBE_ROWS).assign(repeats=1 + np.arange(PROBE_ROWS) % 3)
    approximate = compute_table(table.loc[table.index.repeat(table.repeats)])
    exact = compute_table(table, freq_weights="repeats")
    np.testing.assert_allclose(approximate, exact, rtol=1e-5, atol=1e-7)


def test_large_statistic_is_extrapolated_closely():
    fit = wilks.fit("y ~ g", make_table(20_000), family="quantile")
    problem, point = fit.solution
    (interval,) = compute_calibrated_intervals(problem, point, [problem.target("g")])
    arguments = problem, point, interval.target, interval.curve.unscaled_std_error, interval.kappa
    # With df=1 no root has a p-value so small that it is extrapolated.
    exact, approximate = (
        ScoreProfile(*arguments, df).compute_root(0.15) for df in (1, interval.df)
    )
    assert approximate == interval.curve.compute_root(0.15) != exact
    assert approximate**2 == pytest.approx(exact**2, rel=0.1)


def test_nonlinear_fits_near_rows_give_nearly_the_same_interval():
    random = np.random.default_rng(4)
    x = random.lognormal(size=MIN_NONLINEAR_SCREENING_ROWS)
    table = pd.DataFrame({"x": x, "y": random.normal(2 * x / (x + 1))})

    def compute_limits(data, **options):
        formula, start = "y ~ nl(V*x/(x + K))", {"V": 2, "K": 2}
        fit = wilks.fit(formula, data, start=start, family="quantile", **options)
        return fit.conf_int("V").to_numpy()

    # The repeated row takes the table past the limit; its frequency weight does not.
    exact = compute_limits(table, freq_weights=1 + (table.index == 0))
    approximate = compute_limits(pd.concat([table, table[:1]], ignore_index=True))
    assert 0 < np.abs(approximate - exact).max() < 0.01 * np.ptp(exact)
