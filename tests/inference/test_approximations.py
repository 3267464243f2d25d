"""Large-data approximations against the exact computations, on the least data that use them."""

import numpy as np
import pandas as pd
import pytest
from dense import DenseReference
from numpy.testing import assert_allclose
from profiles import compute_expanded_interval, compute_profiled_limits
from scipy.special import expit, stdtrit
from simulated import assert_same_table

import wilks
from wilks.inference import leverage
from wilks.inference.calibrated import compute_calibrated_intervals
from wilks.inference.interval import LinearizedTargets
from wilks.inference.numerical_profile import NumericalProfile

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
TARGETS = ["x", "z"]
LARGE_ROW_COUNT = 5100


def make_panel(family, rows, workers, *, firms=1, clusters=10, base=0.0, shock=0.25):
    random = np.random.default_rng(1)
    worker, firm, cluster = (random.permutation(rows) % k for k in (workers, firms, clusters))
    effect = random.normal(size=workers)[worker] / 2
    x, z = random.normal(effect / 2), random.lognormal(0, 0.5, rows)
    eta = base + 0.4 * x - 0.2 * z + effect + shock * random.normal(size=clusters)[cluster]
    responses = {
        "gaussian": random.normal(eta, z),
        "binomial": random.binomial(1, expit(eta)),
        "poisson": random.poisson(np.exp(eta + 1)),
        "gamma": random.gamma(2, np.exp(eta)),
        "huber": eta + random.standard_t(3, rows),
    }
    columns = {"y": responses[family], "x": x, "z": z, "u": random.random(rows)}
    labels = {"worker": worker, "firm": firm, "cluster": cluster}
    return pd.DataFrame(columns | labels | {"weight": random.lognormal(0, 0.5, rows)})


@pytest.mark.parametrize(
    ("family", "terms", "sizes", "cluster", "needs_fits"),
    [
        ("poisson", "C(worker)", {"workers": 510}, "worker", False),
        ("poisson", "C(worker)", {"workers": 200}, None, False),
        ("binomial", "u", {"workers": 1, "base": -3.5}, None, False),
        ("binomial", "u", {"workers": 1}, "cluster", False),
        ("binomial", "re(worker)", {"workers": 850}, None, False),
        ("binomial", "C(worker)", {"workers": 510}, None, True),
        ("binomial", "C(worker)", {"workers": 510, "clusters": 40}, "cluster", True),
        ("gamma", "C(worker)", {"workers": 340}, None, True),
        ("gamma", "C(worker)", {"workers": 85}, None, False),
        ("huber", "C(worker)", {"workers": 125}, None, False),
    ],
)
def test_expansion_is_within_a_hundredth_of_the_width_of_the_numerical_profile(
    family, terms, sizes, cluster, needs_fits
):
    data = make_panel(family, LARGE_ROW_COUNT, **sizes)
    fit = wilks.fit(f"y ~ x + z + {terms}", data, family=family, cluster=cluster)
    problem, point = solution = fit.solution[0].undersmoothed(fit.solution[1])
    if needs_fits:
        (interval,) = compute_calibrated_intervals(problem, point, [problem.target("x")])
    else:
        interval = compute_expanded_interval(fit, "x", solution)
    assert not isinstance(interval.curve, NumericalProfile)
    (expected,) = compute_profiled_limits(fit, ["x"], solution=solution)
    assert_allclose(interval.compute_limits(0.05), expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize(
    ("family", "cluster"), [("gaussian", None), ("gaussian", "cluster"), ("gamma", None)]
)
def test_omitted_sums_move_no_limit_by_a_hundredth_of_the_width(family, cluster):
    data = make_panel(family, LARGE_ROW_COUNT, 10, clusters=200)
    fit = wilks.fit("y ~ z + x + C(worker)", data, family=family, cluster=cluster)
    design = np.c_[data.z, data.x, pd.get_dummies(data.worker)]
    dense = DenseReference(family, data.y, design, cluster and data[cluster]).compute_interval()
    assert_allclose(fit.conf_int("z").iloc[0], dense[2:4], atol=0.01 * (dense[3] - dense[2]))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_rows_share_one_sandwich_exactly(family):
    def compute_inflations(cluster):
        fit = wilks.fit("y ~ x + z + C(worker) + C(firm)", data, family=family, cluster=cluster)
        problem, point = fit.solution
        assert leverage.is_costly(problem, point)
        assert (problem.sampling_design.cluster is None) == (cluster is None)
        targets = [problem.target(name) for name in (*problem.names, *problem.all_names[-20:])]
        directions = LinearizedTargets.from_point(point, targets).directions
        summary = leverage.LeverageSummary.from_problem(problem, point, directions)
        return [summary.compute_inflation(j) for j in range(len(targets))]

    # Clusters of one row are the same units, but each direction has its own pass.
    data = make_panel(family, 6000, 1000, firms=150)
    actual = [compute_inflations(cluster) for cluster in (None, np.arange(len(data)))]
    assert max(actual[0]) > 1.01
    assert_allclose(*actual, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "terms", "options"),
    [
        ("gaussian", "C(worker) + C(firm) + s(u, k=5, sp=1)", {}),
        ("poisson", "C(worker) + C(firm)", {"cluster": "cluster"}),
        ("gaussian", "C(worker) + C(firm)", {"cluster": "worker", "sampling_weights": "weight"}),
        ("gaussian", "C(worker) + C(firm)", {"cluster": "worker"}),
        ("gaussian", "re(worker) + C(firm)", {}),
        ("gaussian", "C(firm)", {"cluster": "worker"}),
    ],
)
def test_sparse_factor_equals_dense_indicators(family, terms, options):
    def compute_results(terms):
        fit = wilks.fit(f"y ~ x + z + {terms}", data, family=family, **options)
        return fit.table(TARGETS), np.r_[
            fit.bse[TARGETS], fit.diagnose(TARGETS).effective_dimension
        ]

    # With this many firms, the sums over each worker's rows are stored as CSR arrays.
    data = make_panel(family, 1000, 200, firms=150)
    indicators = pd.get_dummies(data.firm, prefix="firm", drop_first=True, dtype=float)
    data = data.join(indicators)
    actual = compute_results(terms)
    expected = compute_results(terms.replace("C(firm)", " + ".join(indicators)))
    assert_same_table(actual[0], expected[0], 1e-6)
    assert_allclose(actual[1], expected[1], rtol=1e-6)


def test_batched_targets_equal_single_targets():
    random = np.random.default_rng(2)
    data = pd.DataFrame(random.lognormal(size=(1000, 25))).add_prefix("x")
    formula, cluster = "x0 ~ " + " + ".join(data.columns[1:]), random.integers(10, size=1000)
    joint, separate = (wilks.fit(formula, data, cluster=cluster) for _ in range(2))
    assert_same_table(joint.table().loc[["x3"]], separate.table("x3"), 1e-9)


def test_tiny_p_value_is_bounded_from_above():
    random = np.random.default_rng(0)
    x = random.normal(size=30_000)
    data = {"y": random.binomial(1, expit(x - 8.5)), "x": x}
    fit = wilks.fit("y ~ x", data, family="binomial")
    (problem, point), row = fit.solution, fit.table("Intercept").iloc[0]
    # In units of this `scale`, zero is so distant that its root is extrapolated.
    target, scale = problem.target("Intercept"), row["std_error"] / 3
    profile = NumericalProfile(problem, point, target, scale, adjusted=True, nonlinear=False)
    profile.maximize(row["estimate"])
    bound = profile.compute_root(0.0)
    exact = np.sqrt(2 * (profile.max_value - profile.evaluate(0.0).objective_value))
    assert stdtrit(row["df"], 1 - 1e-3 / 2) < bound < 0.99 * exact
