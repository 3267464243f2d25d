"""What users do with by=, te(), re() and ridge() once they are fitted, and their bad inputs."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.errors import DataError, FormulaError, IdentificationError, UnsupportedError

TERMS = {
    "re(g)": "re(g)",
    "re(h) + re(g)": "re(h)",
    "f + s(u, by=f, k=6)": "s(u,by=f)",
    "s(u, by=z, k=6)": "s(u, by=z)",
    "te(u, v, k=4)": "te(u,v)",
    "ridge(u, v, z)": "ridge(u, v, z)",
}


@pytest.fixture(scope="module")
def data():
    random, n = np.random.default_rng(0), 400
    d = pd.DataFrame(random.random((n, 3)), columns=["u", "v", "p"])
    d["x"], d["z"], d["w"] = *random.normal(size=(2, n)), random.integers(1, 4, n)
    d["f"], d["g"], d["h"] = (
        random.choice(list("abc"), n),
        *random.integers([20, 60], size=(n, 2)).T,
    )
    d["y"] = d.x + 2 * np.sin(5 * d.u) + d.z * d.u + random.normal(size=n)
    d["y"] += random.normal(size=20)[d.g] + random.normal(size=60)[d.h]
    return d.assign(event=d.y > 0, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(900 * d.u, "D"))


@pytest.mark.parametrize("term", TERMS)
def test_real_effect_is_found_and_reported(data, term):
    fit = wilks.fit(f"y ~ x + {term}", data)
    assert fit.test(TERMS[term]).p_value < 0.01
    assert fit.predict(data.iloc[::-7]).to_numpy() == pytest.approx(fit.fittedvalues.iloc[::-7])
    assert abs(fit.diagnose().table.loc["x", "bias"]) < 1
    error = fit.table().loc["x", "std_error"]
    assert np.std(fit.bootstrap(60, seed=1)["x"]) == pytest.approx(error, rel=0.35)
    assert np.linalg.norm(fit.influence()["x"]) == pytest.approx(error, rel=0.2)


@pytest.mark.parametrize("term", TERMS)
def test_frequency_weights_are_repeated_rows(data, term):
    counted = wilks.fit(f"event ~ x + {term}", data, family="binomial", freq_weights="w")
    repeated = wilks.fit(
        f"event ~ x + {term}", data.loc[data.index.repeat(data.w)], family="binomial"
    )
    assert counted.table("x").to_numpy() == pytest.approx(
        repeated.table("x").to_numpy(), 2e-3, 1e-6
    )


@pytest.mark.parametrize("term", [term for term in TERMS if "u" in term])
def test_dates_and_units_have_no_effect(data, term):
    baseline = wilks.fit(f"y ~ x + {term}", data)
    changed = data.assign(u=data.day, v=1e12 * data.v, z=1e-12 * data.z)
    other = wilks.fit(f"y ~ x + {term}", changed)
    assert other.predict(changed).to_numpy() == pytest.approx(baseline.fittedvalues, abs=1e-4)
    assert other.table("x").to_numpy() == pytest.approx(baseline.table("x").to_numpy(), 1e-3, 1e-9)


@pytest.mark.parametrize("family", ["quantile", "huber"])
@pytest.mark.parametrize("term", ["re(h)", "te(u, v, k=4)"])
def test_robust_families_agree_with_least_squares(data, term, family):
    squares, robust = (wilks.fit(f"y ~ x + {term}", data, family=f) for f in ("gaussian", family))
    assert abs(robust.params["x"] - squares.params["x"]) < 2 * squares.bse["x"]
    assert robust.edf == pytest.approx(squares.edf, rel=0.3)


def test_terms_combine_with_a_nonlinear_term(data):
    d = data.assign(y=data.y + 30 * data.p / (0.2 + data.p))
    formula = "y ~ x + nl(A*p/(B + p)) + te(u, z, k=5) + re(g) + re(h)"
    table = wilks.fit(formula, d, start={"A": 10, "B": 1}).table(["A", "B"])
    assert (abs(table["estimate"] - [30, 0.2]) < 3 * table["std_error"]).all()
    assert (table["std_error"] < [2, 0.05]).all()


def test_each_level_has_its_own_centred_curve(data):
    fit = wilks.fit("y ~ f + s(u, by=f, k=6)", data)
    at = pd.DataFrame({"u": data.u, "f": "b"})
    curve = fit.curve("s(u, by=f)[b]", at=data.u)["estimate"].to_numpy()
    assert curve.mean() == pytest.approx(0, abs=1e-9)
    assert curve + fit.params[["Intercept", "f[T.b]"]].sum() == pytest.approx(fit.predict(at))
    assert fit.test("s(u, by=f)[b]", null="linear").p_value < 0.01
    assert fit.test("s(u, by=f)", null="linear").df > fit.test("s(u, by=f)[b]", null="linear").df
    with pytest.raises(DataError, match="not seen"):
        fit.predict(at.assign(f="d"))


def test_varying_coefficient_is_not_centred(data):
    fit = wilks.fit("y ~ s(u) + s(u, by=x)", data)
    assert fit.curve("s(u, by=x)", at=[0.5])["estimate"].item() == pytest.approx(1, abs=0.3)
    assert fit.test("s(u, by=x)").p_value < 1e-6
    assert fit.test("s(u, by=x)", null="linear").p_value > 0.05


@pytest.mark.parametrize("term", ["f + s(u, by=f)", "s(u, by=z)", "te(u, v)"])
def test_default_bases_grow_when_they_must(term):
    random = np.random.default_rng(1)
    d = pd.DataFrame(random.random((2000, 2)), columns=["u", "v"])
    d["z"], d["f"] = random.normal(size=2000), random.choice(["a", "b"], 2000)
    waves = {"f": np.sin(70 * d.u) * np.where(d.f == "a", 1, -1), "s": np.sin(70 * d.u) * d.z}
    wave = waves.get(term[0], np.sin(18 * d.u) * np.cos(18 * d.v))
    noise = 0.3 * random.normal(size=2000)
    assert wilks.fit(f"y ~ {term}", d.assign(y=wave + noise)).resid.std() < 0.32
    sizes = [
        row["k"] for row in wilks.fit(f"y ~ {term}", d.assign(y=noise)).summary().curves.values()
    ]
    assert set(sizes) <= {20, 49}


@pytest.mark.parametrize("factor", ["g", "h"])
def test_unknown_level_is_predicted_at_the_population_level(data, factor):
    fit = wilks.fit(f"y ~ x + re({factor})", data)
    with pytest.warns(wilks.WilksWarning, match="'999'.*population level"):
        new, known = fit.predict({"x": [0.0, 0.0], factor: [999, 3]})
    assert new == pytest.approx(fit.params["Intercept"])
    assert known - new == pytest.approx(fit.random_effects[factor].loc["3", "Intercept"])
    assert "std_dev" in str(fit.summary())


@pytest.mark.parametrize("factor", ["g", "h"])
def test_sandwich_is_that_of_generalized_least_squares(data, factor):
    fit = wilks.fit(f"y ~ x + re({factor}, sp=2)", data)
    X, groups = np.c_[np.ones(len(data)), data.x], data[factor].to_numpy()
    weighted = np.linalg.solve(np.eye(len(X)) + (groups[:, None] == groups) / 2, X)
    bread = np.linalg.inv(X.T @ weighted)
    coef = bread @ weighted.T @ data.y
    scores = pd.DataFrame(weighted * (data.y.to_numpy() - X @ coef)[:, None]).groupby(groups).sum()
    assert fit.params.to_numpy() == pytest.approx(coef)
    assert fit.cov_params("CR0").to_numpy() == pytest.approx(
        bread @ (scores.T @ scores).values @ bread
    )


@pytest.mark.parametrize("cluster", [None, "h", np.arange(400) % 50])
def test_intercept_variance_includes_random_effects_for_any_clustering(data, cluster):
    fit = wilks.fit("y ~ x + re(g)", data, cluster=cluster)
    assumed = np.sqrt(fit.cov_params("nonrobust").iloc[0, 0])
    assert fit.bse["Intercept"] == pytest.approx(assumed, rel=0.2)
    assert np.std(fit.bootstrap(100, seed=0)["Intercept"]) == pytest.approx(assumed, rel=0.3)


def test_logit_on_small_groups_is_not_attenuated():
    random = np.random.default_rng(0)
    g, x = np.arange(12_000) // 4, random.normal(size=12_000)
    y = random.logistic(size=len(g)) < x + random.normal(size=3000)[g]
    fit = wilks.fit("y ~ x + re(g)", {"y": y, "x": x, "g": g}, family="binomial")
    row = fit.table("x").iloc[0]
    assert row["lower"] < 1 < row["upper"]
    assert row["uncorrected"] == row["estimate"]


def test_zero_variance_component_is_not_detected(data):
    assert wilks.fit("x ~ z + re(h)", data).test("re(h)", reps=200).p_value > 0.05


def test_fifty_thousand_levels_are_absorbed():
    random = np.random.default_rng(0)
    g = np.arange(150_000) // 3
    y = 2 * random.normal(size=50_000)[g] + random.normal(size=len(g))
    fit = wilks.fit("y ~ re(g)", {"y": y, "g": g})
    # In a balanced design REML is the analysis of variance.
    within = y.reshape(-1, 3).var(axis=1, ddof=1).mean()
    between = y.reshape(-1, 3).mean(axis=1).var(ddof=1) - within / 3
    assert fit.summary().curves["re(g)"]["std_dev"] == pytest.approx(np.sqrt(between), rel=1e-4)


def test_quantile_fit_refuses_more_levels_than_it_can_hold():
    g = np.arange(21_000) // 3
    with pytest.raises(UnsupportedError, match="limit"):
        wilks.fit("y ~ re(g)", {"y": np.sin(np.arange(len(g))), "g": g}, family="quantile")


def test_rare_counts_in_small_groups_converge():
    for seed in range(6):
        random = np.random.default_rng(seed)
        g, x = np.arange(300) // 3, random.normal(size=300)
        y = random.poisson(np.exp(x / 2 - 3 + 2 * random.normal(size=100)[g]))
        fit = wilks.fit("y ~ x + re(g)", {"y": y, "x": x, "g": g}, family="poisson")
        row = fit.table("x").iloc[0]
        assert abs(row["estimate"] - 0.5) < 4 * row["std_error"] < 2


def test_separated_response_does_not_grow_a_basis(data):
    with pytest.warns(wilks.WilksWarning, match="separated"):
        fit = wilks.fit("I(x > 0) ~ x + s(u)", data, family="binomial")
    assert fit.summary().curves["s(u)"]["k"] == 20


def test_ridge_with_a_fixed_penalty_equals_the_closed_form(data):
    fit = wilks.fit("y ~ ridge(u, v, z, sp=7, scale=False)", data)
    X = np.c_[np.ones(len(data)), data[["u", "v", "z"]]]
    expected = np.linalg.solve(X.T @ X + np.diag([0, 7, 7, 7]), X.T @ data.y)
    assert fit.params[["Intercept", "u", "v", "z"]].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("term", "error", "message"),
    [
        ("te(u)", FormulaError, "two to four"),
        ("te(u, v, k=c(4, 5, 6))", FormulaError, "one a variable"),
        ("te(u, v, bs='wavelet')", FormulaError, "bs must be"),
        ("u + te(u, v)", IdentificationError, "contains 'u' already"),
        ("s(u) + te(u, v)", IdentificationError, "its main effects"),
        ("z + s(u, by=z)", IdentificationError, "not centred"),
        ("f + s(u) + s(u, by=f)", IdentificationError, "whole curve"),
        ("s(u, by=3)", FormulaError, "must be a column"),
        ("s(u, by='f')", FormulaError, "without quotes"),
        ("re(g, h)", FormulaError, "one factor"),
        ("re(u > 2)", IdentificationError, "only the level"),
        ("g + re(u)", IdentificationError, "every row"),
        ("C(g) + re(g)", IdentificationError, "fixed"),
        ("u + ridge(u, v)", FormulaError, "'u' twice"),
        ("ridge(u, f)", DataError, "must be numbers"),
        ("ridge(u, 0*v)", IdentificationError, "constant"),
    ],
)
def test_invalid_input_is_named(data, term, error, message):
    with pytest.raises(error, match=message):
        wilks.fit(f"y ~ {term}", data)


@pytest.mark.parametrize(
    "terms",
    [
        "te(u, v, k=2000)",
        "te(u, v, w, k=15, bs='cr')",
        "s(u, by=C(g), k=100)",
        "s(u, by=C(g))",
        "re(g, sp=1) + re(h)",
        "C(g) + re(h)",
        " + ".join(f"s(u + {j}*v, k=2000)" for j in range(30)),
    ],
)
def test_too_many_coefficients_are_refused_before_they_are_built(terms):
    d = dict(zip("yuvw", np.random.default_rng(0).random((4, 14_000)), strict=True))
    d |= {"g": np.arange(14_000) // 2, "h": np.arange(14_000) % 7000}
    tracemalloc.start()
    with pytest.raises(FormulaError, match="limit"):
        wilks.fit(f"y ~ {terms}", d)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("seed", range(4))
def test_level_of_two_rows_has_bands_and_can_be_saved(seed, tmp_path):
    random, g = np.random.default_rng(seed), np.repeat(["a", "b"], [58, 2])
    u = random.uniform(size=60)
    fit = wilks.fit("y ~ g + s(u, by=g)", {"y": random.normal(np.sin(6 * u), 0.5), "u": u, "g": g})
    with pytest.raises(wilks.WilksError, match="passes exactly through a row"):
        fit.save(tmp_path / "fit.wilks")
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", identifiers=True))
    assert np.isfinite(loaded.curve("s(u, by=g)[b]").to_numpy()).all()
