"""Out-of-fold predictions of several learners, and their best convex combination."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from joblib import Parallel, delayed
lazy from scipy.optimize import nnls

from wilks.arrays import Array, Mask
from wilks.errors import DataError
from wilks.problems.cross_fitting.estimators import FoldTask, Learners, predict_fold
from wilks.problems.cross_fitting.folds import Folds, is_binary
from wilks.problems.cross_fitting.lasso import LassoLearner, expand_controls, standardize_columns
from wilks.progress import track_progress

LASSO_LEARNERS = ("lasso", "splines")


class StackedPrediction(NamedTuple):
    """One column's out-of-fold predictions: the stack's ``values``, and each learner's."""

    values: Array
    by_learner: dict[str, Array]
    stack_weights: Array

    def describe_fit(self, y: Array, weight: Array) -> str:
        """Return the out-of-fold R² of the stack and of each learner, for the summary."""
        total = weight @ (y - np.average(y, weights=weight)) ** 2

        def format_r_squared(values: Array) -> str:
            return f"{1 - weight @ (y - values) ** 2 / total if total > 0 else 1:.3f}"

        if len(self.by_learner) == 1:
            return f"{format_r_squared(self.values)} by {next(iter(self.by_learner))}"
        pairs = zip(self.by_learner.items(), self.stack_weights, strict=True)
        parts = (f"{label} {format_r_squared(v)} ({share:.0%})" for (label, v), share in pairs)
        return f"{format_r_squared(self.values)}, stacking {', '.join(parts)}"


class CrossFitter:
    """Predicts columns from ``controls``. Arguments and results are in the frame's row order.

    With ``remove_effects``, both are within the fixed effects.
    """

    def __init__(
        self,
        controls: Array,
        folds: Folds,
        weight: Array,
        seed: int,
        remove_effects: Callable[[Array], Array] | None = None,
    ) -> None:
        self._controls, self._weight = controls.take(folds.order, axis=1), weight[folds.order]
        self._folds, self._seed, self._remove_effects = folds, seed % 2**32, remove_effects
        self._lassos: dict[str, LassoLearner] = {}

    def predict_column(
        self, label: str, values: Array, learners: Learners, subset: Mask | None = None
    ) -> StackedPrediction:
        """Predict the column ``label`` in every row, training on the rows in ``subset``."""
        order, inverse_order = self._folds.order, self._folds.inverse_order
        y, weight = values[order], self._weight if subset is None else self._weight * subset[order]
        is_probability = self._remove_effects is None and is_binary(y[weight > 0])
        self._validate_training_rows(label, y, weight, is_probability)
        predictions = np.array(
            [
                self._run_learner(label, each, y, weight, is_probability)
                for each in learners.values()
            ]
        )
        stack_weights = _compute_stack_weights((predictions - y) * np.sqrt(weight))
        predictions = predictions[:, inverse_order]
        by_learner = dict(zip(learners, predictions, strict=True))
        return StackedPrediction(stack_weights @ predictions, by_learner, stack_weights)

    def _run_learner(
        self, label: str, learner: Any, y: Array, weight: Array, is_probability: bool
    ) -> Array:
        if np.ptp(used := y[weight > 0]) == 0:
            return np.full(len(y), used[0])
        is_built_in = isinstance(learner, str)
        centre, scale = (used.mean(), used.std()) if is_built_in and not is_probability else (0, 1)
        y = (y - centre) / scale
        if is_built_in and learner in LASSO_LEARNERS:
            lasso = self._get_lasso(learner)
            coefs = lasso.fit_folds(y, weight, is_probability)
            return centre + scale * lasso.predict_held_out(coefs, is_probability)
        if self._remove_effects is not None:
            # Demeaned controls would lose their nonlinear terms. These learners see the controls
            # themselves, and the column less the effects of a fit that is linear in a basis.
            lasso = self._get_lasso("splines")
            coefs = lasso.fit_folds(y, weight, False)
            y = y - lasso.predict_held_out(coefs) + lasso.predict_levels(coefs)
        predictions = self._run_estimator(label, learner, y, weight, is_probability)
        if self._remove_effects is not None:
            predictions = self._remove_sorted_effects(predictions[None])[0]
        return centre + scale * predictions

    def _run_estimator(
        self, label: str, learner: Any, y: Array, weight: Array, is_probability: bool
    ) -> Array:
        folds, rows = self._folds, np.flatnonzero(weight)
        if folds.table_rows is not None and not isinstance(learner, str):
            # An estimator that resamples rows then trains exactly as it does in other tools.
            rows = rows[np.argsort(folds.table_rows[rows], kind="stable")]
        controls = np.ascontiguousarray(self._controls.T)

        def build_task(held_out: slice) -> FoldTask:
            training = rows[(rows < held_out.start) | (rows >= held_out.stop)]
            return FoldTask(controls, y, weight, training, held_out, is_probability, self._seed)

        with Parallel(return_as="generator") as parallel:
            parts = parallel(delayed(predict_fold)(learner, build_task(s)) for s in folds.slices)
            return np.concatenate([*track_progress(parts, len(folds.sizes), f"Learning {label}")])

    @cached_property
    def _standardized(self) -> Array:
        return standardize_columns(self._controls)

    def _get_lasso(self, name: str) -> LassoLearner:
        if name not in self._lassos:
            features = (
                expand_controls(self._standardized) if name == "splines" else self._standardized
            )
            remove_effects = None if self._remove_effects is None else self._remove_sorted_effects
            self._lassos[name] = LassoLearner(features, self._folds.slices, remove_effects)
        return self._lassos[name]

    def _remove_sorted_effects(self, columns: Array) -> Array:
        assert self._remove_effects is not None
        return self._remove_effects(columns[:, self._folds.inverse_order])[:, self._folds.order]

    def _validate_training_rows(
        self, label: str, y: Array, weight: Array, is_probability: bool
    ) -> None:
        classes = {"rows": weight}
        if is_probability:
            classes = {"zeros": weight * (1 - y), "ones": weight * y}
        for name, values in classes.items():
            if sum(values[rows].any() for rows in self._folds.slices) < 2:
                raise DataError(
                    f"All {name} of {label} lie in one fold, so a learner has none to train on. "
                    "Cross-fitting needs them in two independent rows or clusters, in different "
                    "folds. Add data, change `folds`, or write the controls as ordinary terms."
                )


def _compute_stack_weights(errors: Array) -> Array:
    """Return the convex combination of the rows of ``errors`` with the least sum of squares."""
    if len(errors) == 1 or not (norm := np.linalg.norm(errors)):
        return np.full(len(errors), 1 / len(errors))
    # The solution of min |Ew|² + (Σw − 1)² is proportional to that under the constraint Σw = 1.
    matrix = np.vstack([np.linalg.qr(errors.T / norm, mode="r"), np.ones(len(errors))])
    weights = nnls(matrix, np.r_[np.zeros(len(matrix) - 1), 1])[0]
    return weights / weights.sum()
