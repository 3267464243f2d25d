"""Each correction of the calibrated interval, on data where leaving it out would show."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from dense import DenseReference
from numpy.testing import assert_allclose
from scipy.special import expit

import wilks
from wilks.inference.calibrated import compute_calibrated_intervals

COLUMNS = ["estimate", "std_error", "lower", "upper", "df"]
TOLERANCE = 2e-3


def draw_response(random, family, predictor):
    if family == "gaussian":
        return random.normal(predictor)
    if family == "binomial":
        return random.binomial(1, expit(predictor))
    return (
        random.poisson(np.exp(predictor))
        if family == "poisson"
        else random.exponential(np.exp(predictor))
    )


def simulate_glm(family, row_count, column_count, seed, intercept=0.0):
    random = np.random.default_rng(seed)
    x = np.c_[random.normal(size=(row_count, column_count)), np.ones(row_count)]
    return x, draw_response(random, family, intercept + 0.8 * x[:, 0])


def fit_glm(family, x, y, cluster=None, **dense_options):
    """The table's row for the first column, and the arguments of its `DenseReference`."""
    data = pd.DataFrame(x[:, :-1]).add_prefix("x")
    fit = wilks.fit("y ~ " + " + ".join(data), data.assign(y=y), family=family, cluster=cluster)
    return fit.table("x0"), (family, y, x, cluster), dense_options


def fit_many_columns():
    return fit_glm("gaussian", *simulate_glm("gaussian", 24, 12, seed=0))


def fit_unequal_clusters():
    """The largest cluster has most of the information, and most of the error variance."""
    x, y = simulate_glm("gaussian", 60, 1, seed=0)
    cluster = np.maximum(np.arange(60) // 5, 6)
    return fit_glm("gaussian", x, y + 2 * x[:, 0] * (cluster == 6), cluster)


def fit_outlier():
    x, y = simulate_glm("gaussian", 60, 2, seed=0)
    y[np.abs(x[:, 0]).argmax()] += 8
    return fit_glm("gaussian", x, y)


def fit_heteroskedastic():
    x, y = simulate_glm("gaussian", 30, 1, seed=3)
    x[:, 0] = np.exp(x[:, 0])
    return fit_glm("gaussian", x, y * np.sqrt(x[:, 0]))


def fit_rare_within_clusters():
    x, y = simulate_glm("gaussian", 200, 1, seed=0)
    x[:, 0], cluster = np.arange(200) % 67 == 0, np.arange(200) // 20
    return fit_glm("gaussian", x, y + np.sin(cluster), cluster)


def fit_singleton():
    x, y = simulate_glm("gaussian", 30, 2, seed=0)
    x[:, 0] = np.arange(30) == 0
    with pytest.warns(wilks.WilksWarning, match="as variable as the others"):
        return fit_glm("gaussian", x, y)


def fit_small_poisson():
    return fit_glm(
        "poisson", *simulate_glm("poisson", 12, 1, seed=2, intercept=2), omit=["optimism"]
    )


def fit_small_logit():
    return fit_glm("binomial", *simulate_glm("binomial", 90, 6, seed=0))


def fit_large_logit():
    """Large enough for the expansion to replace the constrained fits."""
    return fit_glm("binomial", *simulate_glm("binomial", 1500, 4, seed=0))


def fit_large_poisson():
    """A skewed column makes the profile asymmetric, yet close enough to its expansion."""
    random = np.random.default_rng(0)
    x = np.c_[np.arange(1000) < 150, np.ones(1000)]
    return fit_glm("poisson", x, draw_response(random, "poisson", x[:, 0]), omit=["optimism"])


def fit_rare_events():
    x, y = simulate_glm("binomial", 200, 1, seed=1, intercept=-3.8)
    assert 0 < y.sum() <= 10
    return fit_glm("binomial", x, y)


def fit_small_gamma():
    return fit_glm("gamma", *simulate_glm("gamma", 40, 3, seed=0))


def fit_clustered_gamma():
    """The expansion serves, with so few clusters that their leverages matter."""
    x, y = simulate_glm("gamma", 3000, 1, seed=0)
    return fit_glm("gamma", x, y, cluster=np.arange(3000) % 8)


def fit_panel(clustered=False):
    random, level = np.random.default_rng(0), np.arange(160) // 4
    x = random.normal(size=len(level))
    data = pd.DataFrame({"y": draw_response(random, "binomial", x), "x": x, "g": level})
    data = data[data.groupby("g").y.transform("std") > 0]
    codes = pd.factorize(data.g)[0] if clustered else None
    fit = wilks.fit("y ~ x + C(g)", data, family="binomial", cluster=codes)
    design = np.c_[data.x, pd.get_dummies(data.g)]
    return fit.table("x"), ("binomial", data.y, design, codes), {"nested": codes}


def fit_clustered_panel():
    return fit_panel(clustered=True)


def fit_user_criterion():
    x, y = simulate_glm("binomial", 90, 6, seed=0)

    def compute_log_likelihood(parameters, _):
        predictor = x @ parameters["b"]
        return y * predictor - np.logaddexp(0, predictor)

    fit = wilks.maximize(compute_log_likelihood, None, {"b": np.zeros(x.shape[1])})
    return fit.table("b[0]"), ("binomial", y, x), {"nonlinear": True}


def measure_difference(actual, expected):
    """The largest difference, in standard errors or in 1/df."""
    difference = np.abs(actual - expected)[:4].max() / expected[1]
    return max(difference, abs(1 / actual[4] - 1 / expected[4]))


@cache
def compute_case(fit_case):
    table, arguments, options = fit_case()
    expected = DenseReference(*arguments, **options).compute_interval()
    return table[COLUMNS].to_numpy()[0], expected, arguments, options


@pytest.mark.parametrize(
    ("correction", "fit_case", "tolerance"),
    [
        ("optimism", fit_small_logit, TOLERANCE),
        ("optimism_weight", fit_large_logit, 0.01),
        ("score_leverage", fit_many_columns, TOLERANCE),
        ("tau", fit_unequal_clusters, TOLERANCE),
        ("design_df", fit_many_columns, TOLERANCE),
        ("pooled_df", fit_many_columns, TOLERANCE),
        ("prior_df", fit_unequal_clusters, TOLERANCE),
        ("working_variance", fit_many_columns, TOLERANCE),
        ("evidence", fit_heteroskedastic, TOLERANCE),
        ("trend", fit_heteroskedastic, TOLERANCE),
        ("unobserved", fit_singleton, TOLERANCE),
        ("loading", fit_rare_within_clusters, TOLERANCE),
        ("skewness", fit_outlier, TOLERANCE),
        ("residual_bias", fit_panel, TOLERANCE),
        ("chi_square", fit_user_criterion, TOLERANCE),
        ("family_variance", fit_rare_events, TOLERANCE),
        ("family_kurtosis", fit_rare_events, TOLERANCE),
        ("family_df", fit_small_poisson, TOLERANCE),
        ("nested_effects", fit_clustered_panel, TOLERANCE),
        ("expected_leverage", fit_small_gamma, TOLERANCE),
        ("expected_leverage", fit_clustered_gamma, TOLERANCE),
        ("asymmetry", fit_small_logit, TOLERANCE),
        ("asymmetry", fit_large_poisson, TOLERANCE),
    ],
)
def test_table_matches_the_dense_interval_only_with_the_correction(correction, fit_case, tolerance):
    actual, expected, arguments, options = compute_case(fit_case)
    omit = [correction, *options.get("omit", ())]
    uncorrected = DenseReference(*arguments, **options | {"omit": omit}).compute_interval()
    assert measure_difference(actual, expected) < tolerance
    assert measure_difference(uncorrected, expected) > 2 * tolerance


@pytest.mark.parametrize(("amplitude", "roughest"), [(0, "y ~ x +"), (3, "x ~")])
def test_table_divides_the_least_smoothing_parameter_by_thirty(amplitude, roughest):
    """That of the response, or of the target's column if that varies faster."""
    random = np.random.default_rng(0)
    u = random.uniform(size=200)
    x = amplitude * np.sin(20 * u) + random.normal(size=200)
    data = {"y": np.sin(6 * u) + random.normal(size=200), "x": x, "u": u}
    fit = wilks.fit("y ~ x + s(u, k=20)", data)
    problem, point = fit.solution
    gram = point.curvature.to_dense()
    penalty = wilks.fit(f"{roughest} s(u, k=20)", data).solution[1].penalty
    penalty = point.penalty * penalty.trace() / point.penalty.trace()
    coef = np.linalg.solve(gram + penalty / 30, gram @ point.coef + point.gradient)
    row = fit.table("x").loc["x"]
    correction = problem.target("x").evaluate(coef)[0] - row.uncorrected
    # The limits are asymmetric, but the centre is the point that divides them alike at any level.
    narrow = fit.table("x", alpha=0.3).loc["x"]
    below, above = narrow.lower - row.lower, row.upper - narrow.upper
    centre = (row.lower * above + row.upper * below) / (below + above)
    # A column's smoothing parameter is chosen on a grid.
    assert centre - row.uncorrected == pytest.approx(correction, rel=0.01)


def test_uncertainty_of_a_random_effect_variance_widens_each_side():
    random, group = np.random.default_rng(0), np.arange(120) // 3
    x = random.normal(size=120)
    y = draw_response(random, "binomial", x + random.normal(size=40)[group])
    data = {"y": y, "x": x, "g": group, "w": 1 + group % 2 / 10}
    fit = wilks.fit("y ~ x + re(g)", data, family="binomial", sampling_weights="w")
    problem, point = fit.solution[0].undersmoothed(fit.solution[1])
    target, (centre, shifts, _) = problem.target("x"), problem.leeway(point)
    (fixed,) = compute_calibrated_intervals(problem, point, [target])
    value, gradient = target.evaluate(point.coef)
    estimate = fixed.estimate + target.evaluate(centre)[0] - value
    moves = np.r_[0, shifts @ gradient] / fixed.std_error
    factors = np.hypot(1, [moves.min(), moves.max()])
    expected = estimate + factors * (np.array(fixed.compute_limits(0.05)) - fixed.estimate)
    assert factors.max() > 1.02
    assert_allclose(fit.table("x").loc["x", ["lower", "upper"]], expected, rtol=1e-6)
