"""The default basis of a skewed variable, whose rows concentrate in a small part of its range.

Equal spans cannot resolve the mode, and a uniform penalty cannot suit both the mode and the
tail: the curvature of a logarithm can be 10⁵ times greater at one end than at the other.
"""

import numpy as np

from wilks.arrays import Array, Indices
from wilks.terms.bases.basis import BIN_OFFSET, Basis
from wilks.terms.bases.cardinal import NaturalSpline

MAX_SKEWNESS_SAMPLE_ROWS = 1 << 15
"""Of more rows than this, an evenly spaced sample shows whether a variable is skewed."""

MAX_KNOT_SAMPLE_ROWS = 1 << 20
"""Of more rows than this, such a sample places the knots."""

BIN_COUNT = 40
"""The bins of the skewness test: whole numbers of them make a quarter and a tenth of the range."""

DEFAULT_GRADE_WEIGHTS = np.eye(5)[0]
"""Five grades, with all weight on the steepest until the weights are estimated."""

MAX_SINGULAR_RATIO = 20
"""Times size², the limit on the ratio of the penalty root's singular values."""


def subsample_column(column: Array) -> Array:
    return column[:: 1 + len(column) // MAX_SKEWNESS_SAMPLE_ROWS]


def is_skewed(u: Array, freq_weights: Array | None, basis: Basis) -> bool:
    """Whether half the rows lie in an outer quarter of the range, or in the fullest tenth of it."""
    sample = subsample_column(u)
    weights = None if freq_weights is None else subsample_column(freq_weights)
    bin_counts = np.bincount(basis.assign_bins(sample, BIN_COUNT), weights, BIN_COUNT)
    half = bin_counts.sum() / 2
    if max(bin_counts[: BIN_COUNT // 4].sum(), bin_counts[-BIN_COUNT // 4 :].sum()) > half:
        return True
    if np.sort(bin_counts)[-BIN_COUNT // 10 :].sum() <= half:
        return False
    # A discrete variable with one value in each occupied bin needs no finer knots.
    return len(np.unique(sample)) > int(np.count_nonzero(bin_counts))


class GradedSpline(NaturalSpline):
    """A natural spline with knots that follow the rows, and the penalty ∫f″²/v, by differences.

    The prior variance v(u) is a mixture of (1 + |u − c|/s)⁻³ over several radii s, where c is the
    mode of the rows. Each grade is to log(s + |u − c|) what ∫f″² is to u, and the
    last is ∫f″² itself. None penalizes a line in u, up to the `max_span_ratio`.

    Attributes
    ----------
    grades : array
        Each radius's v at the inner knots, the steepest first.
    grade_weights : array
        The weight of each grade.
    max_span_ratio : float
        The maximum length of a span in the penalty, in interquartile ranges.
        A line through a farther outlier would be flat over the other rows, so that one row alone
        would decide whether the likelihood has a maximum.
    """

    max_span_ratio = 300.0

    def __init__(self, u: Array, size: int, grade_weights: Array = DEFAULT_GRADE_WEIGHTS) -> None:
        Basis.__init__(self, u, size)
        sample = np.r_[self.low, u[:: 1 + len(u) // MAX_KNOT_SAMPLE_ROWS], self.high]
        positions = np.unique((sample - self.low) / (self.high - self.low))
        quartiles = np.quantile(positions, [0.25, 0.5, 0.75])
        centre, scale = _locate_mode(positions, quartiles)
        self.knots, self.width = _choose_knots(positions, centre, scale, size), 2 * size
        self._cardinal = self._build_interpolation()[0]
        spans = np.minimum(np.diff(self.knots), self.max_span_ratio * np.ptp(quartiles))
        self._line = np.r_[0, spans.cumsum()]
        second_differences = np.diff(np.diff(np.eye(size), axis=0) / spans[:, None], axis=0)
        self._penalty_root = second_differences / np.sqrt(spans[1:] + spans[:-1])[:, None]
        distances = np.abs(self._line[1:-1] - np.interp(centre, self.knots, self._line))
        radii = np.r_[np.geomspace(scale / 3, 1, len(grade_weights))[:-1], np.inf]
        self.grades, self.grade_weights = (1 + distances / radii[:, None]) ** -3, grade_weights

    @property
    def breaks(self) -> Array:
        return np.interp(self.knots, [0, 1], [self.low, self.high])

    def assign_bins(self, u: Array, bin_count: int) -> Indices:
        bin_position = np.interp(u, self.breaks, np.linspace(0, bin_count, self.size))
        return np.minimum(bin_position + BIN_OFFSET, bin_count - 1).astype(np.int32)

    def spectrum(self) -> tuple[Array, Array]:
        knot_values, singular, _ = self._decompose_penalty()
        return self._cardinal @ knot_values, np.r_[0, (singular / singular[-1]) ** 2]

    def compute_curvature_weights(self) -> Array:
        """The penalized curves' weights in a unit curvature at each inner knot, as columns."""
        _, singular, left_vectors = self._decompose_penalty()
        return left_vectors / np.outer(singular, np.sqrt(self.grade_weights @ self.grades))

    def _decompose_penalty(self) -> tuple[Array, Array, Array]:
        """Return the knot values of the curves by roughness, and the rest of the penalty's SVD."""
        # Remove the null space first: rounding could confuse it with the smallest singular value.
        orthogonal_basis = np.linalg.qr(np.c_[np.ones(self.size), self._line], mode="complete")[0]
        root = self._penalty_root / np.sqrt(self.grade_weights @ self.grades)[:, None]
        left, singular, right = np.linalg.svd(root @ orthogonal_basis[:, 2:])
        knot_values = np.c_[orthogonal_basis[:, 1], orthogonal_basis[:, 2:] @ right[::-1].T]
        # Only the penalty identifies a curve in a wide gap. Even knots give a ratio below size².
        singular = np.maximum(singular, singular[0] / (MAX_SINGULAR_RATIO * self.size**2))
        return knot_values, singular[::-1], left.T[::-1]


class WinsorizedSpline(GradedSpline):
    """For a surface or the levels of a factor, most of whose curves have no outlier."""

    max_span_ratio = 30.0


def _locate_mode(positions: Array, quartiles: Array) -> tuple[float, float]:
    """Return the end at which the values concentrate, or else their median, and their scale."""
    median, interquartile_range = float(quartiles[1]), float(quartiles[2] - quartiles[0])
    if min(median, 1 - median) > 2 * interquartile_range:
        return median, interquartile_range / 2
    tail_rank = min(5, len(positions) // 4 + 1)
    if median < 0.5:
        return 0.0, float(positions[tail_rank])
    return 1.0, float(1 - positions[-1 - tail_rank])


def _choose_knots(positions: Array, centre: float, scale: float, size: int) -> Array:
    """Equal steps in the sum of the position, its rank, and its logarithm about the centre."""
    logarithm = np.arcsinh((positions - centre) / scale)
    gaps = np.diff(positions + logarithm / np.ptp(logarithm)) + 1 / (len(positions) - 1)
    # A gap without rows gets a few knots, so that bands can widen across it, but no more: gaps
    # are clipped to the length of one of `part_count` equal parts of what then remains.
    part_count = (size - 1) / np.clip(min(len(positions) // size, size // 5), 1, 4)
    remaining = np.sort(gaps).cumsum()[::-1][: int(np.ceil(part_count))]
    max_gap = (remaining / (part_count - np.arange(len(remaining)))).min()
    cumulative_gaps = np.r_[0, np.minimum(gaps, max_gap).cumsum()]
    inner = np.interp(np.linspace(0, cumulative_gaps[-1], size)[1:-1], cumulative_gaps, logarithm)
    return np.r_[0, centre + scale * np.sinh(inner), 1]
