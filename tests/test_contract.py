"""Every model against every method of inference: a checked answer, or a deliberate refusal.

The checks tie the methods to each other and to refits. The stored numbers from R, in other files,
tie them to the outside.
"""

import pickle
from functools import cache, partial
from itertools import product

import catalogue
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import stdtrit
from simulated import assert_one_estimator, compute_wald_errors

import wilks
from wilks.errors import OptionError, UnsupportedError
from wilks.inference.influence import compute_influence

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::wilks.WilksWarning"),
]
DESIGNS = {
    "rows": {},
    "clusters": {"cluster": "site"},
    "time": {"time": "day"},
    "frequencies": {"freq_weights": "weight"},
    "variances": {"var_weights": "weight"},
    "survey": {"cluster": "site", "sampling_weights": "weight"},
}
KINDS = ("multiplier", "pairs", "cluster", "wild", "likelihood")

WITHOUT_CRITERION = ("kernel_difference", "kernel_pairwise", "equations", "gmm")
WITHOUT_CRITERION += ("stepped", "cornered", "instruments")
NONSMOOTH_MODELS = ("quantile", "stepped", "cornered")


def is_among(model, names):
    return any(part in names for part in model.split(":"))


UNFITTED = {("gaussian:kernel_difference", "frequencies"): (UnsupportedError, "repeated rows")}
UNFITTED |= {(model, "time"): (TypeError, "time") for model in catalogue.FUNCTIONS}
CELLS = [cell for cell in product(catalogue.MODELS, DESIGNS) if cell not in UNFITTED]
# A criterion with kinks is solved as "stepped" equations, but far more slowly.
CELLS = [(model, design) for model, design in CELLS if model != "cornered" or design == "survey"]
every_cell = pytest.mark.parametrize(("model", "design"), CELLS)

# These have other named covariances and bootstraps, which tests/sampling checks against R.
DEPENDENT_DESIGNS = {
    "two_way": {"cluster": ["site", "month"]},
    "panel": {"cluster": "site", "time": "month"},
    "strata": {"cluster": "site", "strata": "stratum", "subpopulation": "u > 0.1"},
}
MULTIPART_FORMULAS = {
    "gaussian:effects": "y ~ a + b | person + half[u]",
    "poisson:effects": "y ~ a + b + s(u, k=6) | person + half",
    "gaussian:instruments": "y ~ b + u | half | a ~ z1 + z2",
}
INTERVAL_CELLS = [*CELLS, *product(MULTIPART_FORMULAS, ["rows", "clusters", *DEPENDENT_DESIGNS])]
every_interval_cell = pytest.mark.parametrize(("model", "design"), INTERVAL_CELLS)


@cache
def fit_model(model, design):
    if model in MULTIPART_FORMULAS:
        family = model.split(":")[0]
        data = catalogue.make_table(f"{family}:linear").eval(
            "z1 = a + v / 2 \n z2 = a + w / 2 \n month = day // 10 \n stratum = site // 3"
        )
        options = (DESIGNS | DEPENDENT_DESIGNS)[design]
        return wilks.fit(MULTIPART_FORMULAS[model], data, family=family, **options)
    return catalogue.fit_model(model, catalogue.make_table(model), **DESIGNS[design])


def assert_refused(call, error=UnsupportedError):
    with pytest.raises(error, match=r"Use|Fit with"):
        call()


def assert_near_the_sandwich(fit, row, alpha, tolerance):
    """The width and the midpoint, as fractions of the Wald interval's width."""
    lower, upper = fit.conf_int("a", method="wald", alpha=alpha).loc["a"]
    assert abs(np.log((row["upper"] - row["lower"]) / (upper - lower))) < tolerance
    assert abs(row["upper"] + row["lower"] - upper - lower) / 2 < tolerance * (upper - lower)


@pytest.mark.parametrize("cell", UNFITTED, ids="-".join)
def test_designs_that_a_model_refuses(cell):
    error, reason = UNFITTED[cell]
    with pytest.raises(error, match=reason):
        fit_model(*cell)


@every_cell
def test_covariances(model, design):
    fit = fit_model(model, design)
    problem, point = fit.solution
    assert abs(fit.uncorrected_params["a"] - 0.5) < 3.5 * compute_wald_errors(fit)["a"] < 0.8

    def compute_std_error(cov_type):
        return np.sqrt(fit.cov_params(cov_type).loc["a", "a"])

    if not problem.sampling_design.cluster_count:
        assert_refused(partial(compute_std_error, "CR2"), OptionError)
    if design != "time":
        assert_refused(partial(compute_std_error, "HAC"), OptionError)
    assert compute_wald_errors(fit)["a"] == compute_std_error(
        "HAC" if design == "time" else "CR2" if problem.sampling_design.cluster_count else "HC2"
    )
    for units, count in {"HC": fit.nobs, "CR": problem.sampling_design.cluster_count}.items():
        if count:
            uncorrected, df_corrected, unbiased, jackknife = (
                compute_std_error(f"{units}{kind}") for kind in range(4)
            )
            factor = (
                count
                / (count - 1)
                * (fit.nobs - 1)
                / (fit.nobs - problem.with_expected_information(point).edf)
            )
            assert df_corrected == pytest.approx(uncorrected * np.sqrt(factor))
            assert uncorrected < unbiased < jackknife < 1.8 * uncorrected
    # The family is the true one. Only the weights are not.
    if problem.has_criterion or problem.textbook_cov_type == "nonrobust":
        assert compute_std_error("nonrobust") == pytest.approx(compute_std_error("HC2"), rel=0.4)
    else:
        assert_refused(partial(compute_std_error, "nonrobust"))


@every_cell
def test_influence_is_the_slope_of_a_refit_and_sums_to_the_sandwich(model, design):
    fit = fit_model(model, design)
    problem, point = fit.solution
    values = fit.influence("a")["a"]
    df_corrected = design == "frequencies" and not problem.sampling_design.cluster_count
    repeats = catalogue.make_table(model)["weight"][values.index] if df_corrected else 1
    error = np.sqrt(
        fit.cov_params("CR0" if problem.sampling_design.cluster_count else "HC0").loc["a", "a"]
    )
    assert np.sqrt((values**2 * repeats).sum()) == pytest.approx(error)

    # The units' own order is that of the `Problem` interface.
    target, expected = problem.target("a"), problem.with_expected_information(point)
    direction = expected.inverse.solve(target.evaluate(point.coef)[1][None])
    (slopes,), count = compute_influence(problem, expected, direction)
    assert_allclose(np.sort(slopes), np.sort(values), atol=1e-6 * error)
    # A loss with kinks has a slope only over steps that carry many rows across the fit. Those
    # rows have gained weight, which shortens the step.
    is_nonsmooth = is_among(model, NONSMOOTH_MODELS)
    perturbation = np.sign(slopes) * (0.5 if is_nonsmooth else 0.02)
    up, down = (
        target.evaluate(coef)[0]
        for coef in problem.refit(1 + np.array([perturbation, -perturbation]), point)
    )
    slope = (up - down) / 2 * (1.5 if is_nonsmooth else 1)
    assert slope == pytest.approx(perturbation * count @ slopes, rel=0.35 if is_nonsmooth else 0.15)


@every_interval_cell
def test_intervals(model, design):
    fit = fit_model(model, design)
    assert_one_estimator(fit)
    wald = fit.table("a", method="wald").loc["a"]
    arm = stdtrit(wald["df"], 0.975) * compute_wald_errors(fit)["a"]
    assert_allclose(wald[["lower", "upper"]], fit.uncorrected_params["a"] + np.array([-arm, arm]))
    for method in ("calibrated", "wald", "profile"):
        if method == "profile" and is_among(model, WITHOUT_CRITERION):
            assert_refused(partial(fit.table, "a", method=method))
            continue
        row = fit.table("a", method=method).loc["a"]
        # A density, or a variance from a few long blocks, is noisy.
        noisy = design in ("time", "panel") or is_among(model, NONSMOOTH_MODELS)
        assert_near_the_sandwich(fit, row, 0.05, 0.5 if noisy else 0.3)
        assert row["uncorrected"] == fit.uncorrected_params["a"]
        # The test rejects just outside a confidence limit, and not just inside it.
        limits = row["lower"] + np.array([-0.01, 0.01]) * (row["upper"] - row["lower"])
        outside, inside = (fit.test(f"a = {limit}", method=method).p_value for limit in limits)
        assert outside < 0.05 < inside, method


@every_interval_cell
def test_joint_tests_and_regions_accept_true_and_reject_false_nulls(model, design):
    fit = fit_model(model, design)
    a, b = fit.uncorrected_params[["a", "b"]] + 0.3 * compute_wald_errors(fit)[["a", "b"]]
    for method in ("calibrated", "wald", "profile"):
        run_joint_test = partial(fit.test, f"a = {a}, b = {b}", method=method)
        if method == "profile" and is_among(model, WITHOUT_CRITERION + NONSMOOTH_MODELS):
            assert_refused(run_joint_test)
            continue
        assert run_joint_test().p_value > 0.4, method
        assert not fit.region(["a", "b"], method=method).contains([-0.5, 0]), method


def get_expected_refusal(model, design, kind):
    if kind == "cluster" and not fit_model(model, design).solution[0].sampling_design.cluster_count:
        return OptionError
    if kind == "likelihood" and is_among(model, WITHOUT_CRITERION + NONSMOOTH_MODELS):
        return UnsupportedError
    return None


@every_cell
def test_few_replicates_of_every_bootstrap(model, design):
    fit, actual = fit_model(model, design), {}
    for kind in KINDS:
        query = partial(fit.table, "a", method="bootstrap", kind=kind, reps=3, alpha=0.6)
        if error := get_expected_refusal(model, design, kind):
            assert_refused(query, error)
            continue
        actual[kind] = query()
        assert actual[kind]["lower"].item() < actual[kind]["upper"].item()
        assert_allclose(
            actual[kind][["lower", "upper"]],
            fit.uncorrected_params["a"],
            atol=6 * compute_wald_errors(fit)["a"],
        )
    assert actual.get("cluster", actual["pairs"]).equals(actual["pairs"])


@pytest.mark.parametrize("model", [model for model in catalogue.MODELS if model != "cornered"])
def test_bootstrap_intervals(model):
    """Enough replicates to judge a width are slow, so the designs are used in rotation."""
    designs = [design for design in DESIGNS if (model, design) in CELLS]
    for offset, kind in enumerate(("multiplier", "pairs", "wild", "likelihood")):
        design = designs[(catalogue.MODELS.index(model) + offset) % len(designs)]
        if not get_expected_refusal(model, design, kind):
            fit = fit_model(model, design)
            row = fit.table("a", method="bootstrap", kind=kind, reps=39, alpha=0.2).loc["a"]
            assert_near_the_sandwich(fit, row, 0.2, 0.6)


@every_interval_cell
def test_summary_the_diagnosis_and_a_pickle_agree_with_the_table(model, design):
    fit = fit_model(model, design)
    row = fit.table("a").loc["a"]
    report = fit.diagnose("a").table.loc["a"]
    assert report["df"] == row["df"]
    assert report["asymmetry"] == pytest.approx(
        (row["upper"] - row["estimate"]) / (row["estimate"] - row["lower"])
    )
    assert 0.7 < report["textbook_coverage"] < 1 or np.isnan(report["textbook_coverage"])
    printed = next(line for line in str(fit.summary("a")).splitlines() if line.startswith("a "))
    assert_allclose([float(cell.rstrip("†")) for cell in printed.split()[1:5]], row[:4], atol=1e-3)
    unpickled = pickle.loads(pickle.dumps(fit)).table("a").loc["a"]
    pd.testing.assert_series_equal(unpickled, row, rtol=1e-4)


@pytest.mark.parametrize("name", catalogue.NONREGULAR)
def test_nonregular_estimator_has_one_method_and_refuses_the_rest(name):
    estimate, target, truth = catalogue.NONREGULAR[name]
    fit = estimate(catalogue.make_nonregular_table())
    wide, narrow = (fit.table(target, alpha=alpha).loc[target] for alpha in (0.01, 0.3))
    assert wide["lower"] <= narrow["lower"] <= narrow["estimate"]
    assert narrow["estimate"] <= narrow["upper"] <= wide["upper"]
    assert truth - 1 < wide["lower"] < truth < wide["upper"] < truth + 1
    for method in ("calibrated", "wald", "profile", "bootstrap"):
        with pytest.raises(UnsupportedError):
            fit.table(target, method=method)
    for member in ("bse", "cov_params", "bootstrap"):
        with pytest.raises(UnsupportedError):
            getattr(fit, member)()
    supported = {"cluster"} if name == "lasso" else set()
    for option in {option for design in DESIGNS.values() for option in design} - supported:
        with pytest.raises(TypeError, match=option):
            estimate(catalogue.make_nonregular_table(), **{option: "weight"})
