"""A smooth's basis in a large generalized mixed model."""

import numpy as np
from scipy.special import expit

import wilks


def test_many_small_groups_do_not_enlarge_a_sufficient_basis():
    """The residuals at the effects' modes have a nonzero mean, which is no lack of fit."""
    random, group_count = np.random.default_rng(1), 50_000
    g = random.integers(group_count, size=5 * group_count)
    x, u = random.normal(size=len(g)), random.random(len(g))
    eta = x / 2 + np.sin(5 * u) + random.normal(size=group_count)[g]
    data = {"y": random.binomial(1, expit(eta)), "x": x, "u": u, "g": g}
    summary = wilks.fit("y ~ x + s(u) + (1 | g)", data, family="binomial").summary()
    assert summary.curves["s(u)"]["k"] == 20
    assert "too small" not in str(summary)
