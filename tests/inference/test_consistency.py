"""P-values agree with intervals, no variance is falsely small, and no option is ignored."""

import catalogue
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

METHODS = [
    {},
    {"method": "wald"},
    {"method": "profile"},
    *(
        {"method": "bootstrap", "kind": kind, "reps": 39}
        for kind in ("pairs", "wild", "likelihood")
    ),
]


def make_data(seed, row_count=40, family="gaussian"):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count))
    y = 1.0 * catalogue.FAMILIES[family][1](0.2 * x + 0.15 * z, rng)
    return pd.DataFrame({"y": y, "x": x, "z": z, "t": np.arange(row_count) // 15})


def assert_p_value_matches_interval(compute_table, null=0.0):
    """Also at levels on either side of the p-value, where a search's tolerance would show."""
    p_value = compute_table(0.05)["p_value"].item()
    for alpha in (0.05, 0.3, p_value * 0.9999, p_value * 1.0001):
        if 1e-6 < alpha < 0.99:
            row = compute_table(alpha).iloc[0]
            assert (row.p_value < alpha) == (not row.lower <= null <= row.upper), (alpha, row)
            assert row.lower <= row.upper


@pytest.mark.parametrize(("seed", "family"), list(enumerate(catalogue.FAMILIES)))
def test_p_value_is_below_alpha_exactly_when_interval_excludes_null(seed, family):
    fit = wilks.fit("y ~ x + z", make_data(seed, 60, family), family=catalogue.FAMILIES[family][0])
    for options in METHODS[0], METHODS[1 + seed % 5]:
        for target, null in {"x": 0, "x/z": 0, "exp(x)": 1, "x^2": 0, "1/x - 5": 0}.items():
            assert_p_value_matches_interval(lambda a: fit.table(target, alpha=a, **options), null)  # noqa: B023
    assert_p_value_matches_interval(lambda alpha: fit.effects("x", alpha=alpha))


@pytest.mark.parametrize("options", METHODS[:3], ids=str)
@pytest.mark.parametrize("lower_bound", [0, 0.05])
def test_p_value_of_bounded_parameter_matches_interval(options, lower_bound):
    bounds = {"b": (lower_bound, None)}
    fit = wilks.fit("y ~ z + nl(b*x)", make_data(3), start={"b": 1}, bounds=bounds)
    assert_p_value_matches_interval(lambda alpha: fit.table("b", alpha=alpha, **options))
    assert_allclose(fit.test("b = 0", **options).p_value, fit.table("b", **options).p_value)


def test_ratio_interval_contains_both_branches_of_fiellers_set():
    data = make_data(0).eval("y = y + 2*x - 0.15*z")
    table = wilks.fit("y ~ x + z", data).table(["x", "z", "x/z"])
    assert table.p_value["x"] < 0.001 < 0.05 < table.p_value["z"]
    assert table.loc["x/z", ["lower", "upper"]].tolist() == [-np.inf, np.inf]
    assert table.p_value["x/z"] == pytest.approx(table.p_value["z"])


def test_value_outside_range_of_function_is_rejected():
    assert wilks.fit("y ~ x", make_data(0)).test("exp(x) = -1").p_value == 0


@pytest.mark.parametrize(
    ("design", "cov_type"),
    [
        *(({"time": "t"}, name) for name in (None, "HAC")),
        *(({"cluster": "t"}, name) for name in (None, "CR0", "CR1", "CR2", "CR3")),
    ],
)
def test_effect_of_one_period_or_cluster_has_no_standard_error(design, cov_type):
    data, levels = make_data(1, 300), ["C(t)[T.1]", "C(t)[T.2]"]
    fit = wilks.fit("y ~ x + C(t)", data, **design)
    for table in (
        fit.table(levels, cov_type=cov_type),
        fit.effects("t", cov_type=cov_type),
        fit.predict_interval(data, cov_type=cov_type),
    ):
        assert table.std_error.isna().all()
        assert np.isinf(table[["lower", "upper"]]).all(axis=None)
    assert fit.region(levels, cov_type=cov_type).boundary(4).isna().all(axis=None)
    assert 0.015 < fit.table("x", cov_type=cov_type).std_error.item() < 0.05  # 0.5 / sqrt(300)
    for options in {"method": "wald", "cov_type": cov_type}, METHODS[3]:
        with pytest.raises(wilks.UnsupportedError, match="leverage"):
            fit.test(", ".join(levels), **options)


@pytest.mark.parametrize("design", [{"time": "t"}, {"cluster": "t"}], ids=str)
def test_default_standard_errors_and_replicates_are_nan_without_residuals(design):
    fit = wilks.fit("y ~ x + C(t)", make_data(1, 300), **design)
    assert fit.bse.dropna().index.tolist() == ["x"]
    assert fit.bootstrap(5, kind="wild").dropna(axis=1).columns.tolist() == ["x"]


def test_uncorrected_sandwich_is_not_reported_at_leverage_near_one():
    data = make_data(0)
    data.loc[0, "x"] = 1e3
    fit = wilks.fit("y ~ x + z", data)
    for cov_type in "HC0", "HC1":
        assert fit.table(["x", "z"], cov_type=cov_type).std_error.isna().tolist() == [True, False]


def test_hac_estimates_a_long_regime_but_not_two_periods():
    data = make_data(2, 200).assign(t=range(200), y=lambda d: d.y.rolling(4, min_periods=1).sum())
    fit = wilks.fit(
        "y ~ late + pulse",
        data.assign(late=1 * (data.t > 170), pulse=1 * (data.t // 2 == 40)),
        time="t",
    )
    assert fit.table(["late", "pulse"], cov_type="HAC").std_error.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("hypothesis", "method"), [("s(z)", "wald"), ("s(z)", "profile"), ("x, Intercept", "profile")]
)
def test_every_cov_type_gives_its_own_test(hypothesis, method):
    fit = wilks.fit("y ~ x + s(z, k=6)", make_data(4, 300).eval("y = y - 0.2*x - 0.15*z"), time="t")
    names = ["nonrobust", "HAC", *(f"{unit}{kind}" for unit in ("HC", "CR") for kind in range(4))]
    p_values = {fit.test(hypothesis, method=method, cov_type=name).p_value for name in names}
    assert len(p_values) == len(names)
    assert all(0 < p_value < 1 for p_value in p_values)


@pytest.mark.parametrize("term", ["re(t)", "kernel(z)"])
@pytest.mark.parametrize("options", [{"cov_type": "HC0"}, {"method": "profile"}, {"kind": "pairs"}])
def test_term_with_its_own_test_rejects_other_methods(term, options):
    with pytest.raises(wilks.OptionError, match="own test"):
        wilks.fit(f"y ~ x + {term}", make_data(0, 150)).test(term, **options)


def test_unused_or_excessive_reps_is_rejected():
    fit = wilks.fit("y ~ x + C(t)", make_data(0, 600))
    with pytest.raises(wilks.OptionError, match="method='bootstrap'"):
        fit.test("x = 0", reps=200)
    with pytest.raises(wilks.OptionError, match="at most 1,000,000"):
        fit.bootstrap(10**8)
    with pytest.raises(wilks.OptionError, match="800 MB"):
        fit.bootstrap(10**6, kind="wild")
