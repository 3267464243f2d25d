"""A subsample keeps each row's own state, such as its winsorized response or its density."""

import numpy as np
import pytest

import wilks


@pytest.mark.parametrize("family", ["gaussian", "huber", "quantile"])
def test_subsample_approximates_the_full_problem(family):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0.1, 10, 8000))
    # The error's scale follows the row order, so misaligned densities change the information.
    data = {"x": x, "y": 3 * x / (2 + x) + (0.02 + 0.05 * x) * rng.normal(size=len(x))}
    fit = wilks.fit("y ~ nl(V * x / (K + x))", data, family=family, start={"V": 2, "K": 1})
    problem, point = fit.solution
    subsampled = problem.draw_subsample(2000).evaluate(point.coef)
    assert subsampled.criterion == pytest.approx(point.criterion, rel=0.1)
    expected = point.curvature.get_diagonal()
    assert subsampled.curvature.get_diagonal() == pytest.approx(expected, rel=0.25)
