"""The fit and inference of a regression with one threshold, on rows sorted by its variable."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp

from wilks.arrays import Array, Indices
from wilks.errors import DataError
from wilks.model import TestResult
from wilks.nonregular.linear_matrix import orthonormalize, project_out
lazy from wilks.nonregular.split_gains import compute_split_gains

EXACT_FIT_TOLERANCE = 1e-26
"""Residuals whose sum of squares is below this fraction of the response's are rounding errors."""

MIN_NEAREST_ROWS, VARIANCE_RATIO_Z = 8, 2.0
"""The local error variance is that of at least 8 rows on each side of the split. It is used if
its logarithm exceeds that of the other rows' by 2 standard errors."""

MIN_WINDOW_ROWS, MIN_ROWS_PER_JUMP, MAX_STEP_LEVERAGE = 50, 10, 0.99
"""A side's random walk is estimated from a window of rows. With fewer rows per jump the sides are
pooled, since overfitted residuals understate the variance. The cap bounds their correction."""

TEST_BLOCKS = 500
"""The test's rows share a sign in this many blocks, so that a draw costs the same at any n."""

TEST_TRIM = 0.1
"""The test's candidate splits leave this fraction of the rows on each side."""


class SplitFit(NamedTuple):
    """Least squares with a given split. ``coef`` holds the coefficients, then the jumps.

    ``added_basis`` completes the orthonormal basis of the model without a split.
    """

    coef: Array
    resid: Array
    added_basis: Array
    r_factor: Array


class ThresholdRegression:
    """Every split of sorted rows. Split k puts rows 0 to k below the threshold.

    ``y``, ``columns`` and ``changing`` are overwritten.

    Attributes
    ----------
    gains : array
        Each split's reduction of the residual sum of squares; −∞ if it is not allowed.
    best : int
        The first split with the largest gain.
    """

    def __init__(
        self, along: Array, y: Array, columns: Array, changing: Array, names: list[str], trim: float
    ) -> None:
        self.along, self.names = along, names
        self.basis, self.changing_basis, self.resid = columns, changing, y
        self.r_factor = self.changing_r_factor = orthonormalize(columns, names)
        if changing is not columns:
            self.changing_r_factor = orthonormalize(changing, names[len(columns) :])
        self.projected = project_out(y, columns)
        if self.resid @ self.resid <= EXACT_FIT_TOLERANCE * (self.projected @ self.projected):
            raise DataError(
                "The response is constant, or the model fits it exactly without a change, so "
                "there is no threshold to find. Check the response."
            )
        self.gains = compute_split_gains(self.changing_basis, self.basis, self.resid)
        self.gains[along[1:] == along[:-1]] = -np.inf
        margin = max(int(np.ceil(trim * len(y) - 1e-9)), len(changing)) - 1
        self.gains[:margin] = self.gains[len(self.gains) - margin :] = -np.inf
        max_gain = self.gains.max()
        if max_gain == -np.inf:
            raise DataError(
                "No threshold leaves enough distinct rows on both sides to fit the jumps. Check "
                "that `along` varies, lower `trim`, or let fewer coefficients change."
            )
        self.best = int((self.gains >= max_gain * (1 - 1e-13)).argmax())

    @property
    def y(self) -> Array:
        """The response."""
        return self.resid + self.projected @ self.basis

    def fit(self, split: int) -> SplitFit:
        """Least squares with the threshold after this row."""
        added, resid = np.zeros(self.changing_basis.shape), self.resid.copy()
        added[:, split + 1 :] = self.changing_basis[:, split + 1 :]
        right = orthonormalize(added, self.names, self.basis) @ self.changing_r_factor
        r_factor = np.c_[np.pad(self.r_factor, [(0, len(added)), (0, 0)]), right]
        projected = np.r_[self.projected, project_out(resid, added)]
        if resid @ resid <= EXACT_FIT_TOLERANCE * (projected @ projected):
            resid[:] = 0
        return SplitFit(solve_triangular(r_factor, projected), resid, added, r_factor)

    def find_accepted_splits(self, fit: SplitFit, alpha: float) -> Indices:
        """The splits that the likelihood ratio does not reject, given the fit at the best.

        Moving the threshold past a row with jump d and error e costs d² ± 2de. Seen from the
        true threshold the sum of squares is thus a random walk on each side, and the ratio is
        the depth of its minimum. Each side's steps are those of its own nearest rows.
        """
        size, split = len(self.resid), self.best + 1
        window_size = max(MIN_WINDOW_ROWS, round(2 * size ** (2 / 3)))
        below = np.arange(max(0, split - window_size), split)
        above = np.arange(split, min(size, split + window_size))
        jump_coef = self.changing_r_factor @ fit.coef[len(self.basis) :]
        log_tail = np.log(alpha / (1 + np.sqrt(1 - alpha)))
        cutoffs = []
        for side, sign in ((below, -1), (above, 1)):
            rows = (
                side
                if len(side) >= MIN_ROWS_PER_JUMP * len(self.changing_basis)
                else np.r_[below, above]
            )
            jump = jump_coef @ self.changing_basis[:, rows]
            basis = np.r_[self.basis[:, rows], fit.added_basis[:, rows]]
            leverage = np.minimum((basis**2).sum(axis=0), MAX_STEP_LEVERAGE)
            cross_terms = 2 * sign * jump * fit.resid[rows] / np.sqrt(1 - leverage)
            steps = jump**2 + cross_terms - cross_terms.mean()
            cutoffs.append(-log_tail * _compute_lundberg_scale(steps))
        local_cutoff = -log_tail * self._compute_local_scale(fit, below, above)
        # A true threshold below the estimate is compared with the random walk above it.
        critical_values = np.where(np.arange(size - 1) < self.best, *cutoffs[::-1])
        critical_values = critical_values.clip(local_cutoff)
        return np.flatnonzero(self.gains >= self.gains[self.best] * (1 - 1e-12) - critical_values)

    def _compute_local_scale(self, fit: SplitFit, below: Indices, above: Indices) -> float:
        """The Lundberg scale of the rows nearest the split, if their variance is the largest.

        The error variance often peaks at a change, where a wider average would understate it.
        """
        sides = fit.resid[below[::-1]] ** 2, fit.resid[above] ** 2
        scale, count = 0.0, MIN_NEAREST_ROWS
        while 2 * count <= min(map(len, sides)):
            nearest = np.mean([side[:count] for side in sides])
            further = np.mean([side[count:].mean() for side in sides])
            # The logarithm of a mean of 2·count normal squares has the variance 1/count.
            if nearest > further * np.exp(VARIANCE_RATIO_Z / np.sqrt(count)):
                scale = max(scale, 2 * nearest)
            count *= 2
        return scale

    def test_no_change(self, reps: int, seed: int) -> TestResult:
        """Hansen's wild bootstrap of the largest gain, which allows heteroskedasticity."""
        size, jump_count = len(self.resid), len(self.changing_basis)
        cuts: Indices = np.flatnonzero(self.gains > -np.inf) + 1
        inner = cuts[np.minimum(cuts, size - cuts) >= TEST_TRIM * size]
        cuts = select_evenly(inner if len(inner) else cuts, TEST_BLOCKS)
        starts = np.union1d(cuts, select_evenly(np.arange(size), TEST_BLOCKS))
        block_indices = starts.searchsorted(cuts) - 1

        def sum_blocks(left: Array, right: Array) -> Array:
            return np.stack([np.add.reduceat(row * right, starts, axis=-1).T for row in left], 1)

        cross = sum_blocks(self.changing_basis, self.basis).cumsum(axis=0)[block_indices]
        gram = sum_blocks(self.changing_basis, self.changing_basis).cumsum(axis=0)[block_indices]
        inverse = np.linalg.pinv(gram - cross @ cross.transpose(0, 2, 1), hermitian=True)
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], (len(starts), reps + 1))
        signs[:, 0] = 1
        block_scores = sum_blocks(self.changing_basis, self.resid)[:, :, None] * signs[:, None]
        scores = block_scores.cumsum(axis=0)[block_indices]
        refitted = sum_blocks(self.basis, self.resid).T @ signs
        scores -= cross @ refitted
        gains = (scores * (inverse @ scores)).sum(axis=1).max(axis=0)
        rss = np.maximum(self.resid @ self.resid - (refitted**2).sum(axis=0) - gains, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = gains / rss * (size - len(self.basis) - jump_count)
        p_value = float(np.mean(~(ratios < ratios[0] * (1 - 1e-10))))
        return TestResult("no change", "wild bootstrap", float(ratios[0]), jump_count, p_value)


def select_evenly(values: Indices, max_count: int) -> Indices:
    """At most ``max_count`` of the values, evenly spaced, with the first and the last."""
    return values[np.linspace(0, len(values) - 1, min(max_count, len(values))).round().astype(int)]


def _compute_lundberg_scale(steps: Array) -> float:
    """An s such that a random walk of ``steps`` falls below −c with probability ≤ exp(−c/s).

    By Lundberg's inequality any s with E exp(−step/s) ≤ 1 is valid. A few rows may not show the
    errors' tail, so s is at least that of normal steps; then the bound is Hansen's.
    """
    if steps.mean() <= 0:
        return np.inf
    normal = steps.var() / (2 * steps.mean())
    if normal == 0:
        return 0.0
    scales = normal * np.geomspace(1, 20, 100)

    def satisfies_bound(scale: float) -> bool:
        return bool(logsumexp(-steps / scale) <= np.log(len(steps)))

    if satisfies_bound(normal):
        return normal
    return scales[bisect_left(scales[:-1], True, key=satisfies_bound)]
