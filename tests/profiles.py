"""The two paths to a default interval, each selected through the arguments of the method."""

from copy import copy

import numpy as np

from wilks.inference.calibrated import compute_calibrated_intervals
from wilks.inference.numerical_profile import NumericalProfile
from wilks.targets import find_targets


def compute_expanded_interval(fit, name, solution=None):
    """Return the interval of target `name`, and fail if it needs a constrained fit."""
    problem, point = solution or fit.solution
    without_solver = copy(problem)
    without_solver.solve = None
    return compute_calibrated_intervals(without_solver, point, find_targets(problem, name))[0]


def compute_profiled_limits(fit, names, scale_factor=6, solution=None):
    """Return the limits of the numerical profiles of the targets `names`.

    A profile interval is equivariant under the transformation exp(θ/(scale_factor·std_error)).
    The default is too nonlinear for an expansion; any factor rules out an interpolated profile.
    """
    problem, point = solution or fit.solution
    limits = []
    for name, row in fit.table(names, method="wald").iterrows():
        centre, scale = row["estimate"], scale_factor * row["std_error"]
        targets = find_targets(problem, f"exp((({name}) - ({centre})) / {scale})")
        (interval,) = compute_calibrated_intervals(problem, point, targets)
        assert isinstance(interval.curve, NumericalProfile)
        limits.append(centre + scale * np.log(interval.compute_limits(0.05)))
    return np.array(limits)
