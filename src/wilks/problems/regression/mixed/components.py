"""Standard deviations, correlations and intraclass correlations, with profile intervals."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri
lazy from scipy.optimize import approx_fprime, minimize

from wilks.arrays import TINY, Array
from wilks.fitting.mixed.laplace import LaplaceLikelihood
from wilks.fitting.mixed.likelihood import Evaluation
from wilks.fitting.mixed.optimizer import compute_information, decompose_information, try_parameters
from wilks.losses.gamma import Gamma
from wilks.problems.regression.mixed.solution import MixedSolution
from wilks.terms.random_effects import GroupingFactor, RandomSlopes

LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}
"""The variance of the latent error that each link implies."""

LIMIT_TOLERANCE, MAX_LIMIT_ITERATIONS = 1e-5, 60
"""Of a limit, in standard errors, and of the deviance there."""

MAX_DEVIANCE_ERROR = 0.02
"""A search that ends further outside the confidence region has failed."""

MAX_DISTANCE = 1e3
"""A limit beyond this many standard errors of the parameters is infinite."""

BOUNDARY_TOLERANCE = 2e-3
"""A limit within this fraction of the interval's width from a bound is on the bound."""

type Quantity = Callable[[Array], float]


class _Region(NamedTuple):
    """The parameters centre + axes·x at which the deviance rises by at most ``radius``²."""

    centre: Evaluation
    axes: Array
    radius: float


class VarianceProfiler:
    """Finds the extremes of a quantity over a likelihood ratio region: its profile limits.

    The parameters are those of the likelihood, and for least squares log σ after them.
    """

    def __init__(self, solution: MixedSolution, counts: Array | None) -> None:
        self._counts = np.ones(solution.matrix.row_count) if counts is None else counts
        self.solution, self.likelihood = solution, solution.likelihood
        self.is_linear = not isinstance(solution.likelihood, LaplaceLikelihood)
        log_scale = [np.log(solution.maximum.dispersion) / 2] * self.is_linear
        self.estimate = np.append(solution.parameters, log_scale)

    def build_component_table(self, alpha: float) -> pd.DataFrame:
        rows = []
        for j, factor in self._ordered_factors:
            for term, part in factor.term_slices.items():
                is_zero = []
                for name, selector in term.list_components():
                    variance = partial(self._compute_variance, j, part, selector)
                    rows.append((factor.name, name, *self._profile_deviation(variance, alpha)))
                    is_zero.append(rows[-1][3] == 0)
                for a, b in combinations(range(len(is_zero) * isinstance(term, RandomSlopes)), 2):
                    correlation = partial(
                        self._compute_correlation, j, [part.start + a, part.start + b]
                    )
                    # Where a variance may be zero, any correlation is as likely.
                    is_open = is_zero[a] or is_zero[b]
                    limits = (
                        (-1.0, 1.0) if is_open else self._find_limits(correlation, alpha, (-1, 1))
                    )
                    name = f"cor({term.names[a]}, {term.names[b]})"
                    rows.append((factor.name, name, correlation(self.estimate), *limits))
        if self.is_linear or isinstance(getattr(self.likelihood, "family", None), Gamma):
            rows.append(("Residual", "", *self._profile_deviation(self._compute_dispersion, alpha)))
        return pd.DataFrame(rows, columns=["group", "term", "estimate", "lower", "upper"])

    def build_correlation_table(self, alpha: float) -> pd.DataFrame | None:
        """Return `compute_shares` with their limits."""
        if (shares := self.compute_shares()) is None:
            return None

        def compute_root(name: str, parameters: Array) -> float:
            return float(np.sqrt((self.compute_shares(parameters) or {})[name]))

        limits = [self._find_limits(partial(compute_root, name), alpha, (0, 1)) for name in shares]
        values = np.c_[[*shares.values()], np.square(limits)]
        return pd.DataFrame(values, [*shares], ["estimate", "lower", "upper"])

    def compute_shares(self, parameters: Array | None = None) -> dict[str, float] | None:
        """Return each factor's share of the variance, or None for a link without a latent error."""
        likelihood, parameters = (
            self.likelihood,
            self.estimate if parameters is None else parameters,
        )
        residual: float | None = 1.0
        if isinstance(likelihood, LaplaceLikelihood):
            residual = LATENT_VARIANCES.get(likelihood.family.link)
        if residual is None:
            return None
        roots = likelihood.pattern.build_roots(parameters[likelihood.theta_slice], 0.0)
        variances = [np.vdot(root, m @ root) for root, m in zip(roots, self._moments, strict=True)]
        total = sum(variances) + residual
        return {factor.name: float(variances[j] / total) for j, factor in self._ordered_factors}

    @cached_property
    def _moments(self) -> list[Array]:
        """The mean of zzᵀ over the rows, for each factor."""
        weights, factors = self._counts / self._counts.sum(), self.solution.matrix.factors
        return [(each.values * weights) @ each.values.T for each in factors]

    @property
    def _ordered_factors(self) -> list[tuple[int, GroupingFactor]]:
        """As in lme4, by decreasing number of levels."""
        return sorted(enumerate(self.solution.factors), key=lambda pair: -len(pair[1].levels))

    def _compute_dispersion(self, parameters: Array) -> float:
        return float(np.exp(parameters[-1] * (1 + self.is_linear)))

    def _compute_variance(self, j: int, part: slice, selector: Array, parameters: Array) -> float:
        root = self.solution.compute_roots(parameters)[j][part]
        scale = self._compute_dispersion(parameters) if self.is_linear else 1.0
        return scale * float(np.vdot(root, selector @ root))

    def _compute_correlation(self, j: int, indices: list[int], parameters: Array) -> float:
        first, second = self.solution.compute_roots(parameters)[j][indices]
        norms = np.linalg.norm(first) * np.linalg.norm(second)
        return float(np.clip(first @ second / norms, -1, 1)) if norms else np.nan

    def _profile_deviation(self, variance: Quantity, alpha: float) -> tuple[float, float, float]:
        def compute_deviation(parameters: Array) -> float:
            return float(np.sqrt(variance(parameters)))

        limits = self._find_limits(compute_deviation, alpha, (0, np.inf))
        return compute_deviation(self.estimate), *limits

    @cached_property
    def _centre_and_axes(self) -> tuple[Evaluation, Array]:
        centre, information = self.solution.maximum, self.solution.information.copy()
        if self.is_linear:
            centre = self.likelihood.evaluate(np.append(centre.parameters, self.estimate[-1]))
            information = compute_information(self.likelihood, centre)
        # On the boundary the likelihood may be flat to fourth order.
        indices = np.arange(self.likelihood.coef_count, len(information))
        information[indices, indices] += 0.5 / (1 + centre.parameters[indices] ** 2)
        values, axes = decompose_information(information)
        return centre, axes / np.sqrt(np.maximum(np.abs(values), 1e-12))

    def _find_limits(
        self, quantity: Quantity, alpha: float, bounds: tuple[float, float]
    ) -> tuple[float, float]:
        region = _Region(*self._centre_and_axes, float(np.sqrt(chdtri(1, alpha))))
        estimate, limits = quantity(self.estimate), []
        for sign, bound in zip((-1, 1), bounds, strict=True):
            is_on_bound = abs(estimate - bound) < 1e-9 * abs(bound) + TINY
            limits.append(bound if is_on_bound else self._find_limit(quantity, region, sign, bound))
        width = min(limits[1] - limits[0], max(abs(estimate), 1 if bounds[0] else limits[1]))
        lower, upper = (
            bound
            if abs(limit - bound) < BOUNDARY_TOLERANCE * min(width, abs(estimate - bound))
            else limit
            for limit, bound in zip(limits, bounds, strict=True)
        )
        return float(np.minimum(lower, estimate)), float(np.maximum(upper, estimate))

    def _find_limit(self, quantity: Quantity, region: _Region, sign: int, bound: float) -> float:
        """Return the extreme on one side, or NaN if no search reaches it."""
        (centre, axes, radius), cache = region, dict[bytes, Evaluation | None]()

        def evaluate_quantity(x: Array) -> float:
            return quantity(centre.parameters + axes @ x)

        def evaluate_likelihood(x: Array) -> Evaluation | None:
            if x.tobytes() not in cache:
                cache.clear()
                cache[x.tobytes()] = try_parameters(self.likelihood, centre.parameters + axes @ x)
            return cache[x.tobytes()]

        def compute_slack(x: Array) -> float:
            trial = evaluate_likelihood(x)
            return -1e6 if trial is None else radius**2 / 2 + trial.value - centre.value

        def differentiate_slack(x: Array) -> Array:
            return -x if (trial := evaluate_likelihood(x)) is None else trial.gradient @ axes

        for start in self._iter_starts(evaluate_quantity, region, sign, bound):
            # Towards a bound the quantity has a kink, which its squared distance has not.
            power, origin = (2, bound) if sign < 0 and bound == 0 else (1, 0.0)

            def compute_objective(x: Array, power: int = power, origin: float = origin) -> float:
                return -sign * (evaluate_quantity(x) - origin) ** power

            scale = np.linalg.norm(approx_fprime(start, compute_objective, 1e-6)) / radius + TINY
            with suppress(ValueError), np.errstate(all="ignore"):
                result = minimize(
                    lambda x, scale=scale: compute_objective(x) / scale,
                    start,
                    method="SLSQP",
                    bounds=[(-MAX_DISTANCE, MAX_DISTANCE)] * len(start),
                    constraints={"type": "ineq", "fun": compute_slack, "jac": differentiate_slack},
                    options={"ftol": LIMIT_TOLERANCE, "maxiter": MAX_LIMIT_ITERATIONS, "eps": 1e-6},
                )
                slack = compute_slack(result.x)
                # A search that stops inside the region has run into the quantity's bound.
                if slack > MAX_DEVIANCE_ERROR and result.success:
                    return bound
                if abs(slack) <= MAX_DEVIANCE_ERROR:
                    return evaluate_quantity(result.x)
        return np.nan

    def _iter_starts(
        self, quantity: Quantity, region: _Region, sign: int, bound: float
    ) -> Iterator[Array]:
        """Yield the Wald limit, or the best point on an axis of θ, and then nearer points."""
        size, radius = len(region.axes), region.radius
        # The columns of the axes' transpose move one parameter, and the others as they covary.
        moves = region.axes[self.likelihood.coef_count :]
        gradient = approx_fprime(np.zeros(size), quantity, 1e-6)
        directions = np.vstack([sign * gradient, moves, -moves])
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + TINY
        centre = quantity(np.zeros(size))
        length = min(radius, 0.7 * abs(bound - centre) / (np.linalg.norm(gradient) + TINY))
        best = max(
            length * directions, key=lambda x: np.nan_to_num(sign * quantity(x), nan=-np.inf)
        )
        yield from (best, best / 3, best / 10)
