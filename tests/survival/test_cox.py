"""Cox regression: hand-computed examples, invariances, awkward inputs and the shared interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import wilks
from wilks.cli import main

FORMULA = "Surv(time, status) ~ trt + karno"
BRESLOW = wilks.Cox(ties="breslow")

# The three data sets of Therneau and Grambsch's validation appendix.
SIMPLE = {"stop": [9, 1, 1, 6, 6, 8], "event": [1, 1, 0, 1, 1, 0], "x": [0, 1, 1, 1, 0, 0]}
LATE_ENTRY = {
    "start": [1, 2, 5, 2, 1, 7, 3, 4, 8, 8],
    "stop": [2, 3, 6, 7, 8, 9, 9, 9, 14, 17],
    "event": [1, 1, 1, 1, 1, 1, 1, 0, 0, 0],
    "x": [1, 0, 0, 1, 0, 1, 1, 1, 0, 0],
}
WEIGHTED = {
    "stop": [1, 1, 2, 2, 2, 2, 3, 4, 5],
    "event": [1, 0, 1, 1, 1, 0, 0, 1, 0],
    "x": [2, 0, 1, 1, 0, 1, 0, 1, 0],
    "w": [1, 2, 3, 4, 3, 2, 1, 2, 1],
}


@pytest.fixture
def veteran():
    return wilks.datasets.veteran()


@pytest.mark.parametrize(
    ("table", "ties", "estimate", "power", "risk_sets"),
    [
        # The likelihood is r^power over the product of each polynomial in r to its exponent.
        (SIMPLE, "breslow", np.log((3 + 33**0.5) / 2), 2, {(3, 3): 1, (1, 3): 2}),
        (SIMPLE, "efron", 1.676857, 2, {(3, 3): 1, (1, 3): 1, (0.5, 2.5): 1}),
        (LATE_ENTRY, "breslow", -0.084526, 4, {(1, 1): 1, (1, 2): 1, (3, 2): 3, (3, 1): 2}),
        (
            LATE_ENTRY,
            "efron",
            -0.021105,
            4,
            {(1, 1): 1, (1, 2): 1, (3, 2): 2, (3, 1): 2, (2, 2): 1},
        ),
        (WEIGHTED, "breslow", 0.859557, 11, {(1, 11, 7): 1, (11, 5): 10, (2, 1): 2}),
        (
            WEIGHTED,
            "efron",
            0.872604,
            11,
            {(1, 11, 7): 1, (11, 5): 10 / 3, (26 / 3, 4): 10 / 3, (19 / 3, 3): 10 / 3, (2, 1): 2},
        ),
    ],
)
def test_validation_appendix(table, ties, estimate, power, risk_sets):
    formula = "Surv(start, stop, event) ~ x" if "start" in table else "Surv(stop, event) ~ x"
    fit = wilks.fit(formula, table, family=wilks.Cox(ties), var_weights=table.get("w"))

    def compute_likelihood(slope):
        totals = [n * np.log(np.polyval(total, np.exp(slope))) for total, n in risk_sets.items()]
        return power * slope - sum(totals)

    slope, step = fit.uncorrected_params["x"], 1e-3
    below, centre, above = (compute_likelihood(slope + s) for s in (-step, 0, step))
    assert slope == pytest.approx(estimate, abs=1e-6)
    assert fit.llf == pytest.approx(centre, abs=1e-10)
    variance = step**2 / (2 * centre - below - above)
    assert fit.cov_params("nonrobust").iloc[0, 0] == pytest.approx(variance, rel=1e-5)


def test_validation_appendix_residuals():
    fit, r = wilks.fit("Surv(stop, event) ~ x", SIMPLE, family=BRESLOW), (3 + 33**0.5) / 2
    early, late = 1 / (3 * r + 3), 1 / (3 * r + 3) + 2 / (r + 3)
    assert_allclose(fit.resid, [-late, 1 - r * early, -r * early, 1 - r * late, 1 - late, -late])
    assert_allclose(fit.survival({"x": [0]}, [1, 6])["estimate"], np.exp([-early, -late]))


def test_equivalent_inputs_give_one_table(veteran):
    expected = wilks.fit(FORMULA, veteran).table()
    rounding = 1 + 1e-13 * np.random.default_rng(0).normal(size=len(veteran))
    for changed in (
        veteran.sample(frac=1, random_state=0),
        veteran.assign(status=veteran["status"] + 1),
        veteran.assign(status=veteran["status"] == 1),
        veteran.assign(status=np.where(veteran["status"], "yes", "no")),
        veteran.assign(time=veteran["time"] * rounding * 1e-12),
        veteran.assign(time=veteran["time"] - 1, karno=veteran["karno"] + 1e9),
    ):
        assert_allclose(wilks.fit(FORMULA, changed).table(), expected, rtol=1e-5)


def test_frequency_weights_equal_repeated_rows(veteran):
    counts = 1 + veteran["age"] % 3
    fits = (
        wilks.fit(FORMULA, veteran, freq_weights=counts),
        wilks.fit(FORMULA, veteran.loc[veteran.index.repeat(counts)]),
    )
    for query in (
        wilks.Fit.table,
        wilks.Fit.concordance,
        lambda fit: fit.restricted_mean(200, "trt"),
        lambda fit: fit.test("proportional_hazards").statistic,
    ):
        assert_allclose(*map(query, fits), rtol=1e-5)


def test_split_follow_up_changes_nothing(veteran):
    whole, cut = veteran.assign(start=0.0, id=veteran.index), veteran["time"] / 2
    split = pd.concat([whole.assign(time=cut, status=0), whole.assign(start=cut)])
    formula = "Surv(start, time, status) ~ trt + karno"
    fits = [wilks.fit(formula, table, cluster="id") for table in (whole, split)]
    assert_allclose(*(fit.cov_params("CR0") for fit in fits), rtol=1e-8)
    assert_allclose(*(fit.conf_int() for fit in fits), rtol=5e-3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, 0*status) ~ trt", {}, "no event"),
        ("Surv(time, status + trt) ~ karno", {}, "0/1, 1/2 or Booleans"),
        ("Surv(time, celltype) ~ karno", {}, "Name the event"),
        ("Surv(time - 5, status) ~ karno", {}, "negative"),
        ("Surv(age, time, status) ~ karno", {}, "not after 'age'"),
        ("Surv(time - 1e-12, time, status) ~ karno", {}, "rounding error"),
        ("Surv(time, status, type='left') ~ karno", {}, "right-censored"),
        ("Surv(time, status) ~ trt + karno + strata(trt)", {}, "'trt'.*strata"),
        ("Surv(time, status) ~ karno + I(2*karno)", {}, "aliased"),
        ("Surv(time, status) ~ karno:strata(trt)", {}, "term of its own"),
        ("Surv(time, status) ~ index(karno, age)", {}, "does not support"),
        ("Surv(time, status) ~ trt + kernel(age)", {}, "kernel"),
        ("Surv(time, status) ~ age | trt ~ karno", {}, "does not take .instruments"),
        ("Surv(time, status) ~ trt", {"family": "poisson"}, "does not take Surv"),
        ("time ~ trt + strata(celltype)", {}, "does not take strata"),
        ("time ~ trt", {"family": "cox"}, "needs the response Surv"),
    ],
)
def test_invalid_models_are_refused(formula, options, message, veteran):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(formula, veteran, **options)


def test_stratum_and_level_without_events_are_set_aside(veteran, tmp_path):
    is_large = veteran["celltype"] == "large"
    table = veteran.assign(status=veteran["status"] * ~is_large)
    for term in "strata(celltype)", "celltype":
        with pytest.warns(wilks.WilksWarning, match="27 rows.*set aside"):
            fit = wilks.fit(f"{FORMULA} + {term}", table)
        expected = wilks.fit(f"{FORMULA} + {term}", table[~is_large])
        assert_allclose(fit.uncorrected_params, expected.uncorrected_params, rtol=1e-7)
        assert fit.survival(table[is_large], 50)["estimate"].eq(1).all()
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    assert np.isneginf(loaded.predict(table[is_large])).all()


@pytest.mark.parametrize("x", [[1, 1, 1, 0, 0, 0, 0, 0], [8, 7, 6, 5, 4, 3, 2, 1]])
def test_monotone_likelihood_gives_firths_fit(x):
    with pytest.warns(wilks.WilksWarning, match="Firth"):
        fit = wilks.fit("Surv(t) ~ x", {"t": range(8), "x": x})

    def compute_penalized_loss(slope):
        likelihood = information = 0
        for at_risk in (np.array(x[i:]) for i in range(8)):
            shares = np.exp(slope * at_risk) / np.exp(slope * at_risk).sum()
            likelihood += np.log(shares[0])
            information += shares @ (at_risk - shares @ at_risk) ** 2
        return -likelihood - np.log(information) / 2

    expected = minimize_scalar(compute_penalized_loss, bounds=(0, 8), options={"xatol": 1e-8}).x
    assert fit.params["x"] == pytest.approx(expected, rel=1e-5)
    lower, upper = fit.conf_int().iloc[0]
    assert 0 < lower < expected < upper < np.inf


def test_standardized_variance_is_the_infinitesimal_jackknife(veteran):
    table = veteran.iloc[::6].assign(w=1.0)

    def estimate(weights):
        fit = wilks.fit(f"{FORMULA} + strata(age > 60)", table, sampling_weights=weights)
        return fit.restricted_mean(50, "trt", cov_type="HC0")

    base, steps = estimate(table["w"]), 1e-6 * np.eye(len(table))
    influence = [(estimate(table["w"] + step) - base)["estimate"] / 1e-6 for step in steps]
    assert_allclose(base["std_error"], np.linalg.norm(influence, axis=0), rtol=1e-4)


def test_standardized_survival_averages_the_rows(veteran):
    fit = wilks.fit(f"{FORMULA} + strata(celltype)", veteran)
    for variable, level in ({"karno": [60]}, {"karno": 60}), ("celltype", {"celltype": "squamous"}):
        expected = fit.survival(veteran.assign(**level), 80)["estimate"].mean()
        assert fit.standardized_survival(variable, 80)["estimate"].iloc[-1] == pytest.approx(
            expected
        )


def test_survival_at_the_edges(veteran):
    fit = wilks.fit(f"{FORMULA} + strata(celltype)", veteran)
    rows = pd.DataFrame(
        {"trt": [1, None, 1], "karno": 50, "celltype": ["adeno", "adeno", None]}, list("abc")
    )
    curves = fit.survival(rows, [0, 50]).set_index(["row", "time"])
    assert curves.loc["a", 0]["estimate"] == 1 > curves.loc["a", 0]["lower"] > 0.5
    assert curves.loc[["b", "c"]].isna().all(axis=None)
    with pytest.warns(wilks.WilksWarning, match="Follow-up ends at time 999"):
        last = wilks.fit("Surv(time, status) ~ 1", veteran).survival(times=1000).iloc[0]
    assert last["estimate"] == last["lower"] == 0 < last["upper"] < 0.05
    with pytest.raises(wilks.DataError, match="not seen in fitting"):
        fit.survival(rows.assign(celltype="other"), 50)
    with pytest.raises(wilks.OptionError, match="times must be"):
        fit.survival(rows, ["early"])
    with pytest.raises(wilks.UnsupportedError, match="Surv"):
        wilks.fit("time ~ trt", veteran).survival()


@pytest.mark.parametrize("terms", ["trt + s(karno) + strata(celltype)", "strata(trt)"])
def test_saved_fit_holds_no_event_times(terms, veteran, tmp_path):
    fit = wilks.fit(f"Surv(time, status) ~ {terms}", veteran)
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    assert_allclose(loaded.predict(veteran), fit.predict(veteran), atol=1e-9)
    assert str(loaded.summary()) == str(fit.summary())
    with pytest.raises(wilks.UnsupportedError, match="keep_data"):
        loaded.survival(veteran, 50)
    kept = wilks.load(fit.save(tmp_path / "data.wilks", keep_data=True))
    pd.testing.assert_frame_equal(kept.survival(veteran, 50), fit.survival(veteran, 50))


def test_figures_show_the_estimates(veteran):
    fit = wilks.fit(FORMULA, veteran)
    times, values = fit.plot("survival", "trt").axes[0].lines[1].get_data()
    assert_allclose(values, fit.standardized_survival({"trt": [2]}, times)["estimate"])
    panels = fit.plot("proportional_hazards").axes
    means = [axes.collections[0].get_offsets()[:, 1].mean() for axes in panels]
    assert_allclose(means, fit.uncorrected_params, rtol=1e-6)
    assert (
        len(wilks.fit("Surv(time, status) ~ strata(celltype)", veteran).plot().axes[0].lines) == 4
    )


def test_sieve_path_refits_the_same_model(veteran):
    path = wilks.fit("Surv(time, status) ~ trt + s(karno)", veteran).sieve_path(
        "s(karno)", sizes=[6]
    )
    assert_allclose(
        path, wilks.fit("Surv(time, status) ~ trt + s(karno, k=6)", veteran).table(), 1e-4
    )


def test_frailty_test_finds_the_cell_types(veteran):
    table = veteran.assign(
        real=veteran["celltype"] + (veteran.index % 2).astype(str), null=veteran.index % 8
    )
    real, null = (
        wilks.fit(f"{FORMULA} + re({g})", table).test(f"re({g})", seed=0) for g in ("real", "null")
    )
    assert real.p_value < 0.05 < null.p_value


def test_command_line_keeps_the_labels_of_strata(veteran, tmp_path, capsys):
    table = veteran.assign(g=np.where(veteran["age"] > 60, "01", "1"))
    table.to_csv(path := tmp_path / "veteran.csv", index=False)
    formula = f"{FORMULA} + strata(celltype, g)"
    assert main(["fit", str(path), formula, "--ties", "breslow"]) == 0
    assert str(wilks.fit(formula, table, family=BRESLOW).summary()) in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("seed", range(6))
def test_covariate_that_only_censored_rows_have_gives_firths_fit(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"time": rng.exponential(size=300), "status": rng.uniform(size=300) < 0.4})
    data["dose"] = ~data["status"] * (data.index % 5 == 0) * (1 + data.index % 3)
    fit = wilks.fit("Surv(time, status) ~ dose", data)
    assert "Firth" in fit.notices[0]
    assert -6 < fit.uncorrected_params["dose"] < -1


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_many_small_levels_give_the_stratified_estimate():
    rng, group = np.random.default_rng(0), np.arange(160) // 4
    x = rng.normal(size=160)
    time = rng.exponential(np.exp(-x - np.sin(group)))
    data = {"time": np.minimum(time, 2), "status": time < 2, "x": x, "group": group}
    factor, stratified = (
        wilks.fit(f"Surv(time, status) ~ x + {name}(group)", data) for name in ("C", "strata")
    )
    assert factor.params["x"] == pytest.approx(stratified.uncorrected_params["x"], abs=0.02)
    assert factor.uncorrected_params["x"] > 1.05 * factor.params["x"]


def test_summary_names_the_product_limit_estimator(veteran):
    summary = wilks.fit("Surv(time, status) ~ strata(trt)", veteran).summary()
    assert summary.facts["Family"].startswith("Kaplan-Meier")


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_fixed_effects_equal_a_factor(veteran, tmp_path):
    # One level has no event, and one has a single row, which is in other rows' risk sets.
    table = veteran.assign(status=veteran["status"] * (veteran["celltype"] != "large"))
    table["celltype"] = ["single", *table["celltype"][1:]]
    absorbed, factor = (wilks.fit(f"{FORMULA} {sign} celltype", table) for sign in "|+")
    assert absorbed.llf == pytest.approx(factor.llf)
    assert_allclose(absorbed.table("karno"), factor.table("karno"), rtol=1e-4)
    loaded = wilks.load(absorbed.save(tmp_path / "effects.wilks", identifiers=True))
    assert_allclose(loaded.predict(table), absorbed.predict(table))
    assert (absorbed.predict(table)[table["celltype"] == "large"] == -np.inf).all()
