"""The default intervals and tests under weak identification, in formulas and in `solve`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh
from scipy.stats import chi2

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

INSTRUMENTS = ["z0", "z0 + z1 + z2"]


def simulate_table(f_statistic, row_count=400, seed=0):
    rng = np.random.default_rng(seed)
    x, shock, noise, *instruments = rng.normal(size=(6, row_count))
    price = np.sqrt(f_statistic / row_count) * sum(instruments) + x + shock
    table = {"y": x + price + 0.8 * shock + 0.6 * noise, "x": x, "price": price}
    table |= {f"z{j}": column for j, column in enumerate(instruments)}
    return table | {"g": np.arange(row_count) % 15}


@pytest.mark.parametrize("cluster", [None, "g"])
def test_one_instrument_inverts_the_anderson_rubin_regression(cluster):
    table = simulate_table(20)
    fit = wilks.fit("y ~ x | price ~ z0", table, cluster=cluster)
    for limit in fit.conf_int("price").iloc[0]:
        regression = wilks.fit(f"I(y - {limit}*price) ~ x + z0", table, cluster=cluster)
        # The fit calibrates the variance once, at its estimate, and this regression at the limit.
        assert regression.pvalues["z0"] == pytest.approx(0.05, abs=0.012)


def test_several_instruments_give_moreiras_test_under_equal_variances():
    table = simulate_table(4, row_count=20_000)
    exogenous = np.c_[np.ones(20_000), table["x"]]
    columns = np.column_stack([table[name] for name in ("y", "price", "z0", "z1", "z2")])
    columns -= exogenous @ np.linalg.lstsq(exogenous, columns)[0]
    outcomes, basis = columns[:, :2], np.linalg.qr(columns[:, 2:]).Q
    explained = (basis.T @ outcomes).T @ (basis.T @ outcomes)
    covariance = (outcomes.T @ outcomes - explained) / (20_000 - 5)
    smallest, largest = eigh(explained, covariance, eigvals_only=True)
    first, rest = chi2.rvs([[1], [2]], size=(2, 200_000), random_state=0)
    fit = wilks.fit("y ~ x | price ~ z0 + z1 + z2", table)
    for limit in fit.conf_int("price").iloc[0]:
        null = np.array([1, -limit])
        ratio = null @ explained @ null / (null @ covariance @ null) - smallest
        assert np.mean(first / ratio + rest / largest > 1) == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("instruments", INSTRUMENTS)
def test_strong_instruments_give_the_usual_intervals_and_tests(instruments):
    fit = wilks.fit(f"y ~ x | price ~ {instruments}", simulate_table(5000))
    targets = ["Intercept", "x", "price", "x - price", "x/price"]
    table, wald = fit.table(targets), fit.table(targets, cov_type="HC2")
    widths = [each["upper"] - each["lower"] for each in (table, wald)]
    assert_allclose(*widths, rtol=0.08)
    assert_allclose((table["lower"] - wald["lower"]) / widths[1], 0, atol=0.06)
    tests = [fit.test("x = 1, price = 1", cov_type=kind) for kind in (None, "HC2")]
    assert tests[0].p_value == pytest.approx(tests[1].p_value, rel=0.25)
    assert not fit.notices


@pytest.mark.parametrize("instruments", INSTRUMENTS)
def test_irrelevant_instruments_give_unbounded_intervals_with_a_notice(instruments):
    fit = wilks.fit(f"y ~ x | price ~ {instruments}", simulate_table(0))
    with pytest.warns(wilks.WilksWarning, match="'price' is weakly identified"):
        table = fit.table()
    assert np.isinf(table[["lower", "upper"]]).all(axis=None)
    assert (table["p_value"] > 0.05).all()
    assert np.isinf(fit.effects("price")["upper"].item())
    assert fit.diagnose().table["fragile"].all()


@pytest.mark.parametrize("instruments", INSTRUMENTS)
@pytest.mark.parametrize("seed", range(4))
def test_limits_hold_the_estimate_and_agree_with_the_p_value(instruments, seed):
    fit = wilks.fit(f"y ~ x | price ~ {instruments}", simulate_table(8, seed=seed), cluster="g")
    for alpha in 0.05, 0.9:
        for name, row in fit.table(["x", "price"], alpha=alpha).iterrows():
            assert row["lower"] <= row["estimate"] <= row["upper"]
            assert (row["p_value"] < alpha) != (row["lower"] <= 0 <= row["upper"])
            for limit, step in (row["lower"], -1e-5), (row["upper"], 1e-5):
                if np.isfinite(limit) and limit != row["estimate"]:
                    assert fit.test(f"{name} = {limit + step}").p_value < alpha
                    assert fit.test(f"{name} = {limit - step}").p_value > alpha


def test_levels_hold_where_the_wald_tests_fail():
    p_values = []
    for seed in range(60):
        fit = wilks.fit("y ~ x | price ~ z0 + z1 + z2", simulate_table(0.2, 200, seed))
        tests = ("price = 1", None), ("price = 1, x = 1", None), ("price = 1", "HC1")
        p_values.append([fit.test(null, cov_type=kind).p_value for null, kind in tests])
    single, joint, wald = (np.array(p_values) < 0.05).sum(axis=0)
    assert single <= 6 and joint <= 6 and wald >= 15


def solve_moments(table, instruments, **options):
    def compute_moments(params, data):
        residuals = data["y"] - params["a"] - params["b"] * data["x"] - params["c"] * data["price"]
        return np.column_stack([residuals, *(residuals * data[n] for n in ["x", *instruments])])

    return wilks.solve(compute_moments, table, dict.fromkeys("abc", 0.0), **options)


@pytest.mark.parametrize("instruments", [["z0"], ["z0", "z1", "z2"]])
@pytest.mark.parametrize("cluster", [None, "g"])
def test_solve_reports_weak_identification(instruments, cluster):
    fit = solve_moments(simulate_table(0), instruments, cluster=cluster)
    with pytest.warns(wilks.WilksWarning, match="weakly identified"):
        assert np.isinf(fit.table().iloc[2][["lower", "upper"]]).all()
    diagnosis = fit.diagnose()
    assert diagnosis.table["fragile"].iloc[2]
    assert any("weakly identified" in message for message in diagnosis.messages)
    strong = solve_moments(simulate_table(100), instruments, cluster=cluster)
    assert np.isfinite(strong.conf_int()).all(axis=None) and not strong.notices


def test_solve_gives_nearly_the_anderson_rubin_interval():
    table = simulate_table(20)
    fit = wilks.fit("y ~ x | price ~ z0", table)
    expected, wald = (fit.conf_int("price", cov_type=kind).to_numpy() for kind in (None, "HC2"))
    errors = np.abs(solve_moments(table, ["z0"]).conf_int("c").to_numpy() - expected)
    assert errors.max() < np.abs(wald - expected).max() / 3


def test_solve_takes_no_rare_regressor_for_a_weak_instrument():
    table = simulate_table(0) | {"price": 1.0 * (np.arange(400) < 3)}
    fit = solve_moments(table, ["price"])
    assert np.isfinite(fit.conf_int()).all(axis=None)
    assert not any("weakly identified" in notice for notice in fit.notices)


def test_instruments_that_disagree_keep_the_wald_interval():
    table = simulate_table(100, 5000)
    fit = wilks.fit("I(y + 0.3*z0) ~ x | price ~ z0 + z1 + z2", table)
    with pytest.warns(wilks.WilksWarning, match="instruments that disagree"):
        row = fit.table("price").iloc[0]
    margins = row["estimate"] - row["lower"], row["upper"] - row["estimate"]
    assert min(margins) > 1.9 * row["std_error"]


def test_many_instruments_bias_the_estimate_and_not_the_interval():
    table = simulate_table(200, 2000) | {"judge": np.arange(2000) % 100}
    table["price"] = table["price"] + 0.3 * (table["judge"] % 2)
    table["y"] = table["y"] + 0.3 * (table["judge"] % 2)
    fit = wilks.fit("y ~ x + z0 + z1 + z2 | price ~ C(judge)", table)
    assert fit.conf_int("price", cov_type="HC1")["lower"].item() > 1
    with pytest.warns(wilks.WilksWarning, match="many instruments|weakly identified"):
        row = fit.table("price").iloc[0]
    assert row["lower"] < 1 < row["estimate"] <= row["upper"]


def test_instruments_that_are_the_clusters_give_an_unbounded_interval():
    fit = wilks.fit("y ~ x | price ~ C(g)", simulate_table(10), cluster="g")
    with pytest.warns(wilks.WilksWarning, match="nearly all the variation between clusters"):
        assert np.isinf(fit.conf_int("price")).all(axis=None)
    assert np.isnan(fit.first_stage["f_statistic"].item())


@pytest.mark.parametrize(
    "options",
    [
        {"time": "row"},
        {"cluster": ["g", "h"]},
        {"cluster": "g", "time": "h"},
        {"cluster": "g", "strata": "stratum", "sampling_weights": "weight"},
    ],
    ids=str,
)
def test_every_design_gives_the_regressions_first_stage_and_intervals(options):
    rows = np.arange(400)
    table = simulate_table(1e6) | {"row": rows, "h": rows // 20, "stratum": rows % 3}
    table["weight"] = 1 + rows % 4
    fit, first = (wilks.fit(f, table, **options) for f in ("y ~ x | price ~ z0", "price ~ x + z0"))
    wald = first.table("z0", method="wald")
    if "time" not in options:  # A bandwidth is chosen for the scores that are asked for.
        expected = (wald["estimate"] / wald["std_error"]).item() ** 2
        assert fit.first_stage["f_statistic"].item() == pytest.approx(expected, rel=0.05)
    alone = wilks.fit("y ~ x | price ~ z0", table, **options).conf_int("x")
    assert_allclose(fit.conf_int().loc[["x"]], alone, rtol=1e-9)
