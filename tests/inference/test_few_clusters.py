"""Large-data approximations against the numerical profile, with a few unequal clusters."""

import numpy as np
import pandas as pd
import pytest
from profiles import compute_profiled_limits
from scipy.special import expit

import wilks
from wilks.inference.leverage import is_costly

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


def fit_poisson(seed):
    random, rows = np.random.default_rng(seed), 6000
    cluster = (9 * random.random(rows) ** 2).astype(int)
    x, treated = random.normal(0.6 * random.normal(size=9)[cluster]), random.random(rows) < 0.3
    mean = np.exp(0.4 * x + 0.4 * treated + 0.3 * random.normal(size=9)[cluster])
    data = {"y": random.poisson(mean), "x": x, "treated": 1.0 * treated}
    return wilks.fit("y ~ x + treated", data, family="poisson", cluster=cluster)


def fit_binomial(seed):
    """One cluster has half of the information on the treatment."""
    random, rows = np.random.default_rng(seed), 5000
    cluster, site = (60 * random.random(rows) ** 3).astype(int), random.integers(120, size=rows)
    treated = 1.0 * (cluster % 7 == 0)
    y = random.binomial(1, expit(0.3 * random.normal(size=120)[site]))
    data = {"y": y, "treated": treated, "site": site}
    return wilks.fit("y ~ treated + C(site)", data, family="binomial", cluster=cluster)


@pytest.mark.parametrize(
    ("fit_model", "seed", "targets"),
    [(fit_poisson, 5, ["Intercept", "x", "treated"]), (fit_binomial, 2, ["treated"])],
)
def test_approximation_matches_the_numerical_profile_limits(fit_model, seed, targets):
    fit = fit_model(seed)
    assert is_costly(*fit.solution)
    approximate, full = fit.conf_int(targets).to_numpy(), compute_profiled_limits(fit, targets)
    assert (np.abs(approximate - full).max(axis=1) / np.ptp(full, axis=1)).max() < 0.01


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_cluster_correction_terminates_with_one_smooth_per_cluster():
    """Many of its eigenvalues are then zero but for rounding."""
    random, rows = np.random.default_rng(17), 200
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "z", "u"])
    data["g"] = random.choice(list("abcd"), rows, p=[0.5, 0.3, 0.12, 0.08])
    data["y"] = random.poisson(np.exp(0.3 * data.x + np.sin(3 * data.u)))
    weights = random.lognormal(0, 0.6, rows)
    fit = wilks.fit(
        "y ~ x + z + g + s(u, by=g)", data, family="poisson", cluster="g", sampling_weights=weights
    )
    # The slope of x is not zero, but four clusters are weak evidence of that.
    assert 0.01 < fit.test("x = 0, z = 0").p_value < 0.1
