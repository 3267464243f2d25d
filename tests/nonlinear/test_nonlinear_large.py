"""The approximations of a nonlinear profile on many rows, against the numerical profile."""

import numpy as np
import pytest
from profiles import compute_profiled_limits

import wilks
from wilks.inference.calibrated import compute_calibrated_intervals
from wilks.inference.expansion import PROBE_ROW_COUNT
from wilks.inference.interval import CubicProfile


@pytest.mark.parametrize(
    ("rows", "targets"),
    [(50_000, ["V[0]", "V[1]", "V[2]", "K"]), (4 * PROBE_ROW_COUNT, ["V[2]", "K"])],
    ids=["all rows", "subsample"],
)
def test_probed_profile_matches_the_numerical_profile_limits(rows, targets):
    random = np.random.default_rng(2)
    x, g = random.exponential(size=rows), random.choice(3, rows, p=[0.7, 0.29, 0.01])
    table = {"x": x, "g": g, "y": 3 * x / (x + 0.7) + random.standard_t(5, rows)}
    fit = wilks.fit("y ~ nl(V[g]*x/(x + K))", table, start={"V": 2, "K": 1})
    problem, point = fit.solution
    intervals = compute_calibrated_intervals(problem, point, [*map(problem.target, targets)])
    assert any(isinstance(interval.curve, CubicProfile) for interval in intervals)
    approximate = np.array([interval.compute_limits(0.05) for interval in intervals])
    profiled = compute_profiled_limits(fit, targets)
    assert 0 < (np.abs(approximate - profiled) / np.diff(profiled)).max() < 0.01
