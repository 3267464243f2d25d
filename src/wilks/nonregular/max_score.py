"""Manski's maximum score estimator, and Horowitz's smoothed version."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
lazy from matplotlib.figure import Figure

from wilks.arrays import TINY, Array, Indices
from wilks.errors import DataError, FormulaError, OptionError
from wilks.fitting.sample import read_sample
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import MissingCodes
from wilks.losses.binomial import Binomial
from wilks.nonregular import directions, linear_matrix, subsampling
from wilks.nonregular.directions import normalize_rows
from wilks.nonregular.linear_matrix import DenseModelMatrix
from wilks.nonregular.result import IntervalOptions, NonregularFit
from wilks.options import validate_count, validate_flags
from wilks.progress import show_progress
from wilks.report.estimates import EstimateRow

MIN_DISTINCT_VALUES = 10
"""A covariate with this many values counts as continuous, which identification requires."""

DEFAULT_SWEEPS, SUBSAMPLE_SWEEPS, RESTARTS = 1000, 50, 4
"""The sweeps for each coefficient after the first, and the annealing runs that share the fit's."""

MAX_SWEEPS = 1_000_000
LOCAL_MAXIMUM_NOTICE = (
    "With more than two coefficients the maximum comes from a seeded search and is not proved "
    "to be global. More `sweeps` or another `seed` may score higher."
)


@show_progress("Fitting")
def max_score(
    formula: str,
    data: Any,
    *,
    smooth: bool = False,
    bandwidth: float | None = None,
    sweeps: int | None = None,
    seed: int = 0,
    missing: MissingCodes = None,
) -> MaxScore:
    """The unit vector β that maximizes Σ(2y − 1)·1{xᵀβ > 0} for a binary response.

    It assumes only that the median of the latent error is zero at every x, and converges at the
    rate n^(-1/3). Two coefficients are found exactly, and more by a search.

    Parameters
    ----------
    formula : str
        Linear terms, with at least two coefficients. The intercept counts as one.
    data : pandas, polars or Arrow table, or dict of columns
    smooth : bool
        Replace the indicator by the normal distribution function, as Horowitz does. That is
        quicker on large data, and converges at the rate n^(-2/5).
    bandwidth : float, optional
        For ``smooth``, in units of the index's root mean square. By default ∝ n^(-1/5).
    sweeps, seed : int
        The length of the search, by default 1,000 for each coefficient after the first, and
        its seed.
    missing : list, optional
        As in `wilks.fit`.

    Examples
    --------
    >>> import wilks
    >>> x = list(range(-5, 7))
    >>> fit = wilks.max_score("y ~ x", {"x": x, "y": [0, 0, 1, 0, 0, 0, 1, 1, 1, 0, 1, 1]})
    >>> fit.correct, fit.predict({"x": [0, 1]}).tolist()
    (10, [0.0, 1.0])
    """
    validate_flags(smooth=smooth)
    positive = isinstance(bandwidth, Real) and 0 < float(bandwidth) < np.inf
    if bandwidth is not None and not (smooth and positive):
        raise OptionError("bandwidth must be a positive number, and needs smooth=True.")
    if sweeps is not None:
        validate_count("sweeps", sweeps, 1, MAX_SWEEPS)
    validate_count("seed", seed, 0)
    frame = linear_matrix.read_linear_frame(formula, data, "max_score", missing)
    return MaxScore(frame, smooth, bandwidth, sweeps, seed)


class MaxScore(NonregularFit):
    """What `max_score` returns.

    Attributes
    ----------
    correct : int
        The number of rows classified correctly.
    exact : bool
        Whether the maximum is proved to be global.
    """

    methods = ("subsampling",)
    irregularity = "the estimate converges at the rate n^(-1/3) to a non-normal distribution"

    def __init__(
        self,
        frame: ModelFrame,
        smooth: bool,
        bandwidth: float | None,
        sweeps: int | None,
        seed: int,
    ) -> None:
        signs, event = _read_signs(frame)
        self._matrix = matrix = DenseModelMatrix(frame)
        width = len(matrix.names)
        if width < 2:
            raise FormulaError("A unit vector of one coefficient is only a sign. Add a term.")
        r_factor = linear_matrix.orthonormalize(matrix.columns.copy(), matrix.names)
        r_factor /= np.sqrt(frame.size)
        whiten = solve_triangular(r_factor, np.eye(width))
        columns = whiten.T @ matrix.columns
        self._to_original = matrix.to_original @ whiten
        self._tied_directions = np.empty((0, width))
        self.exact = width == 2 and not smooth
        boundary_row, notices = None, []
        if smooth:
            bandwidth = bandwidth or directions.choose_bandwidth(columns, signs)
            self.irregularity = "the smoothed estimate's bias is of the order of its standard error"
            self._direction = directions.maximize_smoothed_score(columns, signs, bandwidth)
            maximum = f"smoothed with bandwidth {bandwidth:.3g}; a local maximum, not proved global"
        elif self.exact:
            sweep = directions.sweep_circle(columns, signs)
            self._direction, self._tied_directions, boundary_row = sweep
            maximum = "exact"
        else:
            sweeps, rng = sweeps or DEFAULT_SWEEPS * (width - 1), np.random.default_rng(seed)
            self._direction = directions.search_sphere(columns, signs, sweeps, rng, RESTARTS)
            maximum, notices = f"searched by {sweeps} sweeps, not proved", [LOCAL_MAXIMUM_NOTICE]
        self._whitened, self._signs, self._bandwidth = columns, signs, bandwidth
        coef = self._to_original @ self._direction
        self._coef = whiten @ self._direction / np.linalg.norm(coef)
        if boundary_row is not None:
            self._coef = _choose_boundary_direction(matrix, signs, boundary_row, self._coef)
            self._direction = normalize_rows(r_factor @ self._coef)
        self.correct = _count_correct(self._coef, matrix.columns, signs)
        summary_fields = {"Event": event, "Rows": matrix.rows_description, "Maximum": maximum}
        summary_fields["Correct"] = f"{self.correct} ({self.correct / frame.size:.1%})"
        params = pd.Series(matrix.to_original @ self._coef, matrix.names)
        super().__init__(matrix.formula.text, params, frame.size, summary_fields, notices)

    def predict(self, data: Any = None) -> pd.Series:
        """1 where the index is positive and 0 elsewhere; by default, for the rows used."""
        if data is None:
            return pd.Series(1.0 * (self._coef @ self._matrix.columns > 0), self._matrix.index)
        frame, columns = self._matrix.read_new_data(data)
        return linear_matrix.expand_to_all_rows(frame, 1.0 * (self._coef @ columns > 0))

    def _build_rows(self, names: list[str], options: IntervalOptions) -> list[EstimateRow]:
        if reason := self._explain_unbounded():
            self._notices.add(reason)
            lower, upper = np.outer([-1, 1], np.ones(len(self._params)))
        else:
            lower, upper = self._compute_limits(options)
        rows = {
            name: EstimateRow(value, np.nan, min(low, value), max(high, value), uncorrected=value)
            for (name, value), low, high in zip(self._params.items(), lower, upper, strict=True)
        }
        return [rows[name] for name in names]

    def _explain_unbounded(self) -> str | None:
        if self.nobs < subsampling.MIN_ROWS:
            return subsampling.TOO_FEW_ROWS_NOTICE
        if all(len(np.unique(column)) < MIN_DISTINCT_VALUES for column in self._matrix.columns):
            return (
                f"No covariate takes {MIN_DISTINCT_VALUES} values or more, so a whole set of "
                "directions fits equally well and the intervals are [-1, 1]. Add a continuous one."
            )
        if self.predict().nunique() == 1:
            return (
                "The best direction predicts the same class for every row, so the data do not "
                "locate a boundary and the intervals are [-1, 1]."
            )
        return None

    def _refit(self, rows: Indices, rng: np.random.Generator) -> Array:
        """The estimate from a subsample, where fewer local maxima need a shorter search."""
        columns, signs = self._whitened.take(rows, axis=1), self._signs[rows]
        if self._bandwidth is not None:
            bandwidth = self._bandwidth * (self.nobs / len(rows)) ** (1 / 5)
            return directions.maximize_smoothed_score(columns, signs, bandwidth)
        if len(columns) == 2:
            return directions.sweep_circle(columns, signs).direction
        return directions.search_sphere(columns, signs, SUBSAMPLE_SWEEPS * (len(columns) - 1), rng)

    def _compute_limits(self, options: IntervalOptions) -> tuple[Array, Array]:
        """Intervals that are symmetric in each coefficient's arcsine, which is an angle."""
        direction = self._direction
        replicates = subsampling.estimate_on_subsamples(self._refit, self.nobs, options)
        shrinkage = subsampling.compute_rescaling(self.nobs, 1 / 3)
        if self._bandwidth is not None:
            # This estimate is nearly an average, so it needs a finite-population correction.
            unsampled_fraction = 1 - subsampling.choose_subsample_size(self.nobs) / self.nobs
            shrinkage = subsampling.compute_rescaling(self.nobs, 2 / 5) / unsampled_fraction**0.5
        angles = np.arccos(np.clip(replicates @ direction, -1, 1)) * shrinkage
        orthogonal = replicates - np.outer(replicates @ direction, direction)
        orthogonal /= np.maximum(np.linalg.norm(orthogonal, axis=1, keepdims=True), TINY)
        orthogonal *= np.sin(angles)[:, None]
        parallel = np.outer(np.cos(angles), direction)
        centre = self._compute_arcsines(direction[None])
        draws = self._compute_arcsines(np.r_[parallel + orthogonal, parallel - orthogonal])
        radius = subsampling.compute_radius(draws - centre, options.alpha)
        ties = self._compute_arcsines(self._tied_directions)
        limits = np.r_[centre - radius, centre + radius, ties]
        limits = np.sin(np.clip(limits, -np.pi / 2, np.pi / 2))
        # Every error moves a coefficient of ±1 inward, so its axis is judged by the whole angle.
        axes = normalize_rows(np.linalg.inv(self._to_original).T) @ direction
        min_cosine = np.cos(subsampling.compute_radius(angles, options.alpha))
        lower, upper = limits.min(axis=0), limits.max(axis=0)
        return np.where(-axes >= min_cosine, -1, lower), np.where(axes >= min_cosine, 1, upper)

    def _compute_arcsines(self, whitened: Array) -> Array:
        """The arcsines of the unit-length coefficients, in a form that stays accurate near ±1."""
        coef = whitened @ self._to_original.T
        return np.arctan2(coef, np.sqrt(coef**2 @ (1 - np.eye(coef.shape[1]))))

    def _draw_figure(self, figure: Figure) -> None:
        index, events = self._coef @ self._matrix.columns, self._signs > 0
        groups = np.array_split(np.argsort(index), min(40, int(np.sqrt(self.nobs))))
        axes = figure.subplots()
        axes.plot([index[g].mean() for g in groups], [events[g].mean() for g in groups], "o")
        axes.axvline(0, color="0.6")
        axes.axhline(0.5, color="0.6")
        axes.set(xlabel="index", ylabel=f"proportion with {self._summary_fields['Event']}")


def _read_signs(frame: ModelFrame) -> tuple[Array, str]:
    response = frame.formula.response
    advice = "Code it as 0 and 1, or as two labels."
    try:
        sample = read_sample(frame.formula, frame, Binomial())
    except DataError as error:
        # The family's own message offers trials and other families, which do not apply here.
        raise DataError(f"The response '{response}' is not binary. {advice}") from error
    if not np.isin(sample.y, (0, 1)).all():
        raise DataError(f"The response '{response}' holds proportions. {advice}")
    if sample.y.min() == sample.y.max():
        raise DataError(
            f"The response '{response}' has only one class in the rows used, so there is no "
            "boundary to find. Check its coding."
        )
    return 2 * sample.y - 1, str(sample.event)


def _count_correct(coef: Array, columns: Array, signs: Array) -> int:
    return int(np.count_nonzero((coef @ columns > 0) == (signs > 0)))


def _choose_boundary_direction(
    matrix: DenseModelMatrix, signs: Array, row: int, coef: Array
) -> Array:
    """The best of ``coef`` and the two directions orthogonal to a row."""
    normal = matrix.columns[::-1, row] * [-1, 1]
    # A factor with few bits keeps the row's index exactly zero on gridded data.
    fraction, exponent = np.frexp(1 / np.linalg.norm(matrix.to_original @ normal))
    normal *= np.ldexp(np.round(fraction * 2**42), exponent - 42)
    return max(coef, normal, -normal, key=lambda c: _count_correct(c, matrix.columns, signs))
