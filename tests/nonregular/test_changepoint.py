from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wilks


def simulate_data(seed, rows=300, jump=1.5):
    rng = np.random.default_rng(seed)
    z, x, noise = rng.normal(size=(3, rows))
    return pd.DataFrame({"z": z, "x": x, "y": 1 + x + jump * (z > 0.2) + noise})


def fit_all_thresholds(y, columns, changing, z, min_rows=1):
    """The sum of squares and coefficients at each threshold that identifies them."""
    fits = {}
    for threshold in np.unique(z)[:-1]:
        above = z > threshold
        design = np.c_[columns, changing * above[:, None]]
        coef, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-9)
        if rank == design.shape[1] and min_rows <= above.sum() <= len(z) - min_rows:
            fits[threshold] = (np.sum((y - design @ coef) ** 2), coef)
    return fits


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("formula", "changing", "indices", "jump_indices"),
    [
        ("y ~ 1", None, [0], [0]),
        ("y ~ x + z", None, [0, 1, 2], [0, 1, 2]),
        ("y ~ x + z", "x", [0, 1, 2], [1]),
        ("y ~ x + z", ["z", "Intercept"], [0, 1, 2], [0, 2]),
        ("y ~ 0 + x", None, [1], [1]),
    ],
)
def test_equals_brute_force(formula, changing, indices, jump_indices, tied):
    rng = np.random.default_rng(1)
    for rows in [*rng.integers(20, 40, size=25), 700]:
        y, x, z = rng.integers(1, 7, size=(3, rows)) if tied else rng.normal(2, size=(3, rows))
        columns = np.c_[np.ones(rows), x, z]
        trim = rng.choice([0, 0.2])
        fits = fit_all_thresholds(
            y, columns[:, indices], columns[:, jump_indices], z, trim * rows - 1e-9
        )
        data = {"y": y, "x": x, "z": z}
        fit = wilks.changepoint(formula, data, along="z", changing=changing, trim=trim)
        rss, coef = fits[fit.params["threshold"]]
        assert rss == pytest.approx(min(result[0] for result in fits.values()), rel=1e-9)
        assert fit.rss == pytest.approx(rss)
        np.testing.assert_allclose(fit.params.iloc[1:], coef, rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(fit.predict(data), fit.predict(), atol=1e-8)


def test_the_nile_changes_after_1898():
    # Annual flow at Aswan, from R's `Nile`: Durbin and Koopman (2001); see also Cobb (1978).
    nile = pd.read_csv(Path(__file__).with_name("nile.csv"))
    fit = wilks.changepoint("flow ~ 1", nile, along="year")
    before, after = nile.flow[:28].mean(), nile.flow[28:].mean()
    np.testing.assert_allclose(fit.params, [1898, before, after - before])
    assert fit.test().statistic == pytest.approx(98 * (99 * nile.flow.var() / fit.rss - 1))
    assert fit.test().p_value == 0.001
    lower, upper = fit.conf_int("threshold").iloc[0]
    assert 1894 <= lower <= 1898 < upper <= 1903


def test_the_interval_covers():
    fits = (wilks.changepoint("y ~ x", simulate_data(s, jump=1), along="z") for s in range(150))
    limits = np.array([fit.conf_int("threshold").iloc[0] for fit in fits])
    assert np.mean((limits[:, 0] <= 0.2) & (limits[:, 1] >= 0.2)) >= 0.92
    assert np.median(np.diff(limits)) < 0.3


def test_no_change_test_keeps_its_size_under_heteroskedasticity():
    rng, z = np.random.default_rng(2), np.arange(150)
    draws = rng.normal(size=(150, len(z))) * np.where(z > 120, 4, 1)
    fits = (wilks.changepoint("y ~ 1", {"y": y}, along=z) for y in draws)
    p_values = np.array([fit.test(reps=99).p_value for fit in fits])
    assert np.mean(p_values <= 0.05) < 0.1
    assert 0.4 < p_values.mean() < 0.6


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units_and_row_order_change_nothing(factor):
    data = simulate_data(3)
    before = wilks.changepoint("y ~ x", data, along="z").conf_int()
    transformed = data.assign(y=data.y * factor, z=data.z + 1e6).iloc[::-1]
    after = wilks.changepoint("y ~ x", transformed, along="z").conf_int()
    np.testing.assert_allclose(after.iloc[0] - 1e6, before.iloc[0], atol=1e-8)
    np.testing.assert_allclose(after.iloc[1:] / factor, before.iloc[1:], rtol=1e-8)


def test_a_step_without_noise_is_bracketed_by_its_neighbours():
    fit = wilks.changepoint("y ~ 1", {"y": [2] * 7 + [5] * 5, "z": range(12)}, along="z")
    np.testing.assert_allclose(fit.conf_int(), [[6, 7], [2, 2], [3, 3]], atol=1e-12)


def test_missing_values_dates_and_factors():
    data = simulate_data(4).sort_values("z").assign(day=pd.date_range("2020-01-01", periods=300))
    data = data.assign(g=np.resize(["a", "b", "c"], 300), x=data.x.mask(data.index == 5))
    fit = wilks.changepoint("y ~ x + g", data, along="day", changing=["Intercept", "g"])
    assert list(fit.params.index[-3:]) == ["jump[Intercept]", "jump[g[T.b]]", "jump[g[T.c]]"]
    assert fit.nobs == 299 and "after day = 2020-0" in str(fit.summary())
    assert list(fit.predict(data).isna().loc[lambda is_missing: is_missing].index) == [5]


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        ("y ~ 1", {"y": 0.1}, {}, "constant"),
        ("y ~ 1", {"z": 1.0}, {}, "`along` varies"),
        ("y ~ x", {"x": 1.0}, {}, "'x' is constant"),
        ("y ~ x", {"z": np.inf}, {}, "infinite"),
        ("y ~ x", {"z": "a"}, {}, "must be numbers"),
        ("y ~ x", {"y": [1, 2, 4] + [None] * 297}, {}, "more than 4 rows"),
        ("y ~ s(x)", {}, {}, "only linear terms"),
        ("y ~ x", {}, {"changing": "xx"}, "Did you mean 'x'"),
        ("y ~ x", {}, {"trim": 0.5}, "trim"),
    ],
)
def test_bad_input_is_named(formula, columns, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.changepoint(formula, simulate_data(5).assign(**columns), along="z", **options)


def test_the_interval_covers_when_the_variance_peaks_at_the_change():
    def draw(rng):
        z = rng.random(500)
        error_sd = 0.3 + 2 * np.exp(-(((z - 0.5) / 0.05) ** 2))
        return {"z": z, "y": (z > 0.5) + error_sd * rng.normal(size=500)}

    def analyse(data):
        return wilks.changepoint("y ~ 1", data, along="z")

    study = wilks.study(draw, analyse, truth={"threshold": 0.5}, reps=150)
    assert study.table().loc["threshold", "coverage"] > 0.9


def test_residuals_and_fitted_values_keep_the_order_of_the_rows():
    data = {"y": [7.0, 1, 6, 2, np.nan, 8, 0], "z": [5, 1, 6, 2, 3, 7, 0]}
    fit = wilks.changepoint("y ~ 1", data, along="z")
    assert fit.fittedvalues.to_dict() == pytest.approx({0: 7, 1: 1, 2: 7, 3: 1, 5: 7, 6: 1})
    assert fit.resid.tolist() == pytest.approx([0, 0, -1, 1, 1, -1])
