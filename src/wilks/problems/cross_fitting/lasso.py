"""The built-in lasso learners: on the controls, and on their splines and products."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit

from wilks.arrays import Array
from wilks.solvers.lasso.proximal import GramLasso, ProximalLasso, RowLasso, compute_row_losses

PENALTY_RATIO, MAX_STEPS, MAX_STALLED_STEPS = 0.8, 45, 3
"""The path falls by this ratio until the held-out loss has not improved for so many steps."""

RELATIVE_TOLERANCE = 0.02
"""Of the penalty. It moves a prediction by a tenth of what one step of the path does."""

RELAXATIONS = np.array([0.5, 1.0])
"""The fractions of the shrinkage that a candidate removes. Shrinkage is common to the nuisances,
so it biases the estimate, whereas the noise of a refit only widens the interval."""

MAX_SELECTED_FRACTION = 0.75
"""Of the training rows. With more columns the refit interpolates them."""

MAX_FEATURES, MAX_FEATURE_ENTRIES = 1000, 5e7
"""Limits on the expanded columns, and on the columns whose Gram matrices are stored."""

MAX_DEVIATIONS = 5
"""Powers and products use each control clipped here, so that an outlier is not extrapolated."""

CONSTANT_TOLERANCE = 1e-7
"""A standardized column with a smaller deviation within the fixed effects is absorbed by them."""


def standardize_columns(columns: Array) -> Array:
    """Return a copy with mean 0 and deviation 1 in each row, or zeros for a constant one."""
    centred = columns - columns[:, :1]
    centred -= centred.mean(axis=1, keepdims=True)
    deviation = np.sqrt(np.einsum("ji,ji->j", centred, centred) / centred.shape[1])
    centred /= np.where(deviation > 0, deviation, 1)[:, None]
    return centred


def expand_controls(controls: Array) -> Array:
    """Add to standardized columns their squares, cubes, splines and products, within the limits."""
    row_count = controls.shape[1]
    clipped = standardize_columns(np.clip(controls, -MAX_DEVIATIONS, MAX_DEVIATIONS))
    clipped = clipped[clipped.any(axis=1)]
    curved = [u for u in clipped if ((u > u.min()) & (u < u.max())).any()]
    # The optimal number of knots of a linear spline grows as the fifth root of the rows.
    probabilities = np.linspace(0, 1, 2 + 2 * round(row_count**0.2 / 2) + 1)[1:-1]

    def iter_splines() -> Iterator[Array]:
        for u in curved:
            knots = np.unique(np.quantile(u, probabilities, method="inverted_cdf"))
            yield from (np.abs(u - knot) for knot in knots if u.min() < knot < u.max())

    kinds = (
        (len(curved), (u**2 for u in curved)),
        (len(curved), (u**3 for u in curved)),
        (len(curved) * len(probabilities), iter_splines()),
        (len(clipped) * (len(clipped) - 1) // 2, (u * v for u, v in combinations(clipped, 2))),
    )
    features, limit = [*controls], min(MAX_FEATURES, MAX_FEATURE_ENTRIES / row_count)
    for count, columns in kinds:
        if len(features) + count <= limit:
            features += columns
    return standardize_columns(np.array(features))


class LassoLearner:
    """The relaxed lasso on standardized ``features``, whose rows are in the order of ``folds``.

    One penalty, of least held-out loss, serves all folds. With ``remove_effects`` it is fitted to
    the features within the fixed effects.
    """

    def __init__(
        self, features: Array, folds: list[slice], remove_effects: Callable[[Array], Array] | None
    ) -> None:
        self._folds, self._features = folds, features
        if remove_effects is not None:
            within = remove_effects(features)
            deviation = within.std(axis=1, keepdims=True)
            deviation[deviation < CONSTANT_TOLERANCE] = np.inf
            self._features, features = features / deviation, within / deviation
        self._columns = np.vstack([np.ones(features.shape[1]), features])
        self._gram_cache: tuple[Array, Array] | None = None

    def fit_folds(self, y: Array, weight: Array, is_logistic: bool) -> Array:
        """Return the coefficients that were trained without each fold, one row for each."""
        solvers, compute_loss = self._create_solvers(y, weight, is_logistic)
        best = np.array([solver.coef for solver in solvers])
        max_selected = MAX_SELECTED_FRACTION * np.count_nonzero(weight) * (1 - 1 / len(solvers))
        least_losses = np.full(len(RELAXATIONS), compute_loss(best))
        penalty, stalled_steps = max(np.abs(each.gradient[1:]).max() for each in solvers), 0
        for _ in range(MAX_STEPS if penalty > 0 else 0):
            penalty *= PENALTY_RATIO
            for solver in solvers:
                solver.solve_penalized(penalty, RELATIVE_TOLERANCE * penalty)
            shrunk = np.array([solver.coef for solver in solvers])
            relaxed = np.array([solver.compute_relaxed_coef() for solver in solvers])
            candidates = shrunk + RELAXATIONS[:, None, None] * (relaxed - shrunk)
            losses = compute_loss(candidates)
            if losses.min() < least_losses.min():
                best = candidates[losses.argmin()]
            stalled_steps = 0 if (losses < least_losses).any() else stalled_steps + 1
            least_losses = np.minimum(losses, least_losses)
            selected_count = np.count_nonzero(shrunk, axis=1).max()
            if stalled_steps > MAX_STALLED_STEPS or selected_count > max_selected:
                break
        return best

    def predict_held_out(self, coefs: Array, is_logistic: bool = False) -> Array:
        """Predict each fold by its row of ``coefs``, which may have leading axes."""
        parts = [coefs[..., k, :] @ self._columns[:, rows] for k, rows in enumerate(self._folds)]
        eta = np.concatenate(parts, axis=-1)
        return expit(eta) if is_logistic else eta

    def predict_levels(self, coefs: Array) -> Array:
        """As `predict_held_out`, from the features with their variation between fixed effects."""
        pairs = zip(coefs, self._folds, strict=True)
        return np.concatenate([coef[1:] @ self._features[:, rows] for coef, rows in pairs])

    @cached_property
    def _stores_grams(self) -> bool:
        count, row_count = self._columns.shape
        return count <= row_count and count**2 * len(self._folds) <= MAX_FEATURE_ENTRIES

    def _create_solvers(
        self, y: Array, weight: Array, is_logistic: bool
    ) -> tuple[list[ProximalLasso], Callable[[Array], Array]]:
        """Return each fold's solver, and the held-out loss as a function of their coefficients."""
        columns, solvers = self._columns, list[ProximalLasso]()
        if is_logistic or not self._stores_grams:
            for rows in self._folds:
                training = weight.copy()
                training[rows] = 0
                solvers.append(RowLasso(columns, y, training / training.sum(), is_logistic))

            def sum_row_losses(coefs: Array) -> Array:
                return compute_row_losses(y, self.predict_held_out(coefs), is_logistic) @ weight

            return solvers, sum_row_losses
        if self._gram_cache is None or self._gram_cache[0] is not weight:
            blocks = (columns[:, rows] * np.sqrt(weight[rows]) for rows in self._folds)
            self._gram_cache = weight, np.array([block @ block.T for block in blocks])
        grams, total = self._gram_cache[1], self._gram_cache[1].sum(axis=0)
        products = np.array([columns[:, rows] @ (weight * y)[rows] for rows in self._folds])
        for gram, product in zip(grams, products.sum(axis=0) - products, strict=True):
            training_weight = total[0, 0] - gram[0, 0]
            solvers.append(GramLasso((total - gram) / training_weight, product / training_weight))

        def sum_moment_losses(coefs: Array) -> Array:
            return np.vecdot(np.matvec(grams, coefs) - 2 * products, coefs).sum(axis=-1)

        return solvers, sum_moment_losses
