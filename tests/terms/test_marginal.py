"""The table of a mixed model for rare events, against its likelihood integrated on a grid."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import wilks


@pytest.mark.parametrize(("groups", "size"), [(1500, 4), (45, 60)])
def test_intercept_allows_for_the_unknown_variance(groups, size):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(groups, size))
    y = rng.binomial(1, expit(-4 + 0.5 * x + 1.5 * rng.normal(size=(groups, 1))))
    grid = np.linspace(-5, 5, 41)

    def compute_loss(v):
        eta = v[0] + v[1] * x + v[2] * grid[:, None, None]
        logs = (y * eta - np.logaddexp(0, eta)).sum(axis=2) - grid[:, None] ** 2 / 2
        group_log_likelihoods = logsumexp(logs, axis=0)
        residuals = np.exp(logs - group_log_likelihoods)[:, :, None] * (y - expit(eta))
        slopes = [(residuals * column).sum() for column in (1, x, grid[:, None, None])]
        return -group_log_likelihoods.sum(), -np.array(slopes)

    best = minimize(compute_loss, [-4, 0.5, 1.5], jac=True).x
    hessian = [
        (compute_loss(best + step)[1] - compute_loss(best - step)[1]) / 2e-4
        for step in 1e-4 * np.eye(3)
    ]
    error = np.sqrt(np.linalg.inv(hessian)[0, 0])
    data = {"y": y.ravel(), "x": x.ravel(), "g": np.repeat(np.arange(groups), size)}
    fit = wilks.fit("y ~ x + re(g)", data, family="binomial")
    row = fit.table("Intercept").iloc[0]
    assert row["estimate"] == pytest.approx(best[0], abs=0.25 * error)
    assert row["std_error"] == pytest.approx(error, rel=0.12)
    assert fit.test(f"Intercept = {row['lower']}").p_value == pytest.approx(0.05, rel=0.02)
    assert not fit.diagnose("Intercept").table["fragile"].item()
