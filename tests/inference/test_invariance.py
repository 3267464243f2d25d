"""One model written in two ways gives one answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

METHODS = [
    {},
    {"cov_type": "nonrobust"},
    {"cov_type": "HC3"},
    {"method": "profile"},
    {"method": "profile", "cov_type": "nonrobust"},
    {"method": "bootstrap", "reps": 40},
]


def make_data(seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.choice([*"pq"], 120, p=[0.4, 0.6]), rng.choice([*"LMH"], 120, p=[0.5, 0.3, 0.2])
    x, z, n = rng.normal(1, size=120), rng.normal(size=120), rng.integers(1, 9, 120)
    eta = 0.2 * (a == "q") * (1 + (b == "M")) + 0.1 * x
    y, k = eta + rng.normal(size=120), rng.binomial(n, expit(eta))
    return pd.DataFrame(
        {"a": a, "b": b, "x": x, "z": z, "n": n, "y": y, "k": k, "site": np.arange(120) % 20}
    )


def recode_columns(data):
    """Other baselines, and other origins of the numeric columns."""
    a, b = pd.Categorical(data.a, [*"qp"]), pd.Categorical(data.b, [*"MLH"])
    return data.assign(a=a, b=b, x=data.x - 7, z=data.z + 3)


def expand_trials(data):
    rows = data.loc[data.index.repeat(data.n)]
    return rows.assign(k=1 * (rows.groupby(level=0).cumcount() < rows.k)).reset_index(drop=True)


@pytest.mark.parametrize(
    ("formula", "family", "options", "expected"),
    [
        # car::Anova(lm(...)), with vcov. = vcovHC(model, "HC3") in the second case.
        (
            "y ~ a*b*x",
            "gaussian",
            {"cov_type": "nonrobust"},
            [0.7735117, 0.2065881, 0.8163451, 0.3544935],
        ),
        (
            "y ~ a*b*x",
            "gaussian",
            {"cov_type": "HC3"},
            [0.4561529, 0.09616691, 0.7403473, 0.2428371],
        ),
        # car::Anova(glm(...)), by likelihood ratio and with test = "Wald".
        (
            "cbind(k, n - k) ~ a*b + a*x",
            "binomial",
            METHODS[4],
            [0.8907534, 0.9158678, 0.6814772, 0.5716316],
        ),
        (
            "cbind(k, n - k) ~ a*b + a*x",
            "binomial",
            {"cov_type": "nonrobust"},
            [0.890577, 0.9163385, 0.6816607, 0.5724783],
        ),
    ],
)
def test_term_tests_equal_car_anova(formula, family, options, expected):
    fit = wilks.fit(formula, make_data(), family=family)
    actual = [fit.test(term, **options).p_value for term in ("a", "b", "x", "b:a")]
    assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("options", METHODS, ids=str)
@pytest.mark.parametrize(
    ("first", "second", "terms"),
    [
        ("y ~ a*b*x", "y ~ x*b*a", ["a", "b", "x", "a:x"]),
        ("y ~ a*b", "y ~ 0 + b*a", ["a", "b"]),
        ("y ~ x*z", "y ~ z*x", ["x"]),
        ("y ~ a + b + a:x + b:x", "y ~ a + b + b:x + a:x", ["a:x", "b:x"]),
        ("y ~ b + s(x, by=b, k=5)", "y ~ s(x, by=b, k=5) + b", ["b"]),
    ],
)
def test_term_tests_are_invariant_to_coding(first, second, terms, options):
    data = make_data(1)
    fits = wilks.fit(first, data), wilks.fit(second, recode_columns(data))
    for term in terms:
        assert_allclose(*(fit.test(term, **options).p_value for fit in fits), rtol=2e-3)


def test_factor_with_by_smooth_is_tested_with_a_common_curve():
    data = make_data()
    by_level = wilks.fit("y ~ b + s(x, by=b, k=5, fx=True)", data)
    common = wilks.fit("y ~ b + s(x, k=5, fx=True)", data)
    sums_of_squares = [
        fit.test("b", cov_type="nonrobust").statistic * (fit.resid**2).sum() / (120 - fit.edf)
        for fit in (by_level, common)
    ]
    assert_allclose(*sums_of_squares)


def test_smooth_with_varying_coefficient_is_invariant_to_centring():
    formula, data = "y ~ s(x, k=5, fx=True) + s(x, by=z, k=5, fx=True)", make_data()
    fits = [wilks.fit(formula, sample) for sample in (data, recode_columns(data))]
    assert_allclose(*(fit.test("s(x)").p_value for fit in fits), rtol=1e-4)


@pytest.mark.parametrize("options", METHODS[:5], ids=str)
def test_term_test_equals_table_and_region(options):
    fit = wilks.fit("y ~ a + b + s(x, k=6)", make_data())
    assert_allclose(fit.test("a", **options).p_value, fit.table("a[T.q]", **options).p_value)
    region = fit.region(["b[T.L]", "b[T.M]"], **options)
    assert_allclose(fit.test("b", **options).p_value, region.p_value([0, 0]))
    assert_allclose(fit.test("b[T.L] = 0, b[T.M] = 1", **options).p_value, region.p_value([0, 1]))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("cov_type", ["nonrobust", "CR0"])
@pytest.mark.parametrize(("response", "trials"), [("k", "n"), ("cbind(k, n - k)", None)])
def test_effects_of_grouped_rows_equal_those_of_single_rows(response, trials, cov_type, seed):
    data, options = make_data(seed), {"family": "binomial", "cluster": "site"}
    grouped = wilks.fit(f"{response} ~ a*b + a*x", data, trials=trials, **options)
    single = wilks.fit("k ~ a*b + a*x", expand_trials(data), **options)
    assert_allclose(*(fit.effects(cov_type=cov_type) for fit in (grouped, single)), rtol=1e-5)
    for new in data[:30], data.assign(n=data.n[::-1].to_numpy()):
        expected = single.effects(data=expand_trials(new), cov_type=cov_type)
        assert_allclose(grouped.effects(data=new, cov_type=cov_type), expected, rtol=1e-5)


def test_effects_on_new_rows_equal_marginaleffects():
    """avg_slopes(model, newdata = data[1:30, ], wts = "n")."""
    data = make_data()
    fit = wilks.fit("cbind(k, n - k) ~ a*b + a*x", data, family="binomial")
    table = fit.effects(["a", "x"], data[:30], cov_type="nonrobust")
    assert_allclose(
        table[["estimate", "std_error"]],
        [[0.01099037, 0.0460469], [0.008938997, 0.02031967]],
        rtol=2e-4,
    )


@pytest.mark.parametrize("options", METHODS[:4], ids=str)
def test_frequency_weights_equal_repeated_rows(options):
    data = make_data(2)
    rows = data.loc[data.index.repeat(data.n)].reset_index(drop=True)
    weighted = wilks.fit("k ~ a*x", data, family="poisson", freq_weights="n")
    repeated = wilks.fit("k ~ a*x", rows, family="poisson")
    fits = weighted, repeated
    assert_allclose(*(fit.test("a", **options).p_value for fit in fits), rtol=1e-4)
    assert_allclose(*(fit.effects(**options) for fit in fits), rtol=1e-3)
    expected = repeated.effects(data=rows[rows.b == "L"], **options)
    assert_allclose(weighted.effects(data=data[data.b == "L"], **options), expected, rtol=1e-3)


def test_negative_weights_in_new_data_are_rejected():
    data = make_data()
    fit = wilks.fit("y ~ a*x", data, freq_weights="n")
    with pytest.raises(wilks.DataError, match="'n'"):
        fit.effects(data=data.assign(n=-1))


@pytest.mark.parametrize("options", [{}, {"freq_weights": "n"}, {"sampling_weights": "n"}], ids=str)
def test_effects_count_rows_of_levels_without_events_as_zeros(options):
    data = make_data().eval("k = k * (site > 3)")
    fit = wilks.fit("k ~ x + C(site)", data, family="poisson", **options)
    for new, rows in (None, data), (data[:50], data[:50]):
        mean = np.average(fit.predict(rows), weights=rows.n if options else None)
        assert fit.effects("x", new).uncorrected.item() == pytest.approx(fit.params["x"] * mean)


def test_curve_of_zoned_times_is_invariant_to_zone_and_rejects_naive_times():
    times = pd.date_range("2024-01-01", periods=120, freq="h", tz="Asia/Tokyo")
    fit, at = wilks.fit("y ~ s(time, k=5)", make_data().assign(time=times)), times[10:12]
    assert_allclose(fit.curve(at=at), fit.curve(at=at.tz_convert("UTC")))
    with pytest.raises(wilks.DataError, match="time zone"):
        fit.curve(at=at.tz_localize(None))
