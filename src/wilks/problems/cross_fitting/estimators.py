"""The option ``learner``, and the training of scikit-learn estimators on one fold."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import get_cached_controller
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
lazy from sklearn.utils.validation import has_fit_parameter

from wilks.arrays import Array, Indices
from wilks.errors import DataError, OptionError, UnsupportedError
from wilks.options import validate_choice

BUILT_IN_LEARNERS = ("lasso", "splines", "boosting")
ROLES = ("outcome", "treatment")

MAX_TREES, MIN_LEAVES, MAX_LEAVES = 500, 4, 31
"""Boosting stops earlier on the held-out loss. Its trees have √n/5 leaves, within these limits."""

LEAF_SIZE_LIMITS = (3, 20)
"""A leaf holds at least 1% of the rows, within these limits. Larger leaves leave the confounding
in the tails of a control."""

type Learners = dict[str, Any]
"""By label, the name of a built-in learner or an estimator."""


class FoldTask(NamedTuple):
    """What one fit needs. A row of zero ``weight`` is predicted, but never trained on."""

    controls: Array  # rows by columns
    y: Array
    weight: Array
    training: Indices
    held_out: slice
    is_probability: bool
    seed: int


def resolve_learners(learner: Any) -> dict[str, Learners]:
    """Return the learners to stack for each of `ROLES`."""
    if not isinstance(learner, Mapping):
        return dict.fromkeys(ROLES, _label_learners(learner))
    for role in learner:
        validate_choice("key of learner", role, ROLES)
    return {role: _label_learners(learner.get(role)) for role in ROLES}


def _label_learners(learner: Any) -> Learners:
    learner = BUILT_IN_LEARNERS if learner is None else learner
    labelled: Learners = {}
    for each in learner if isinstance(learner, list | tuple) and learner else [learner]:
        if isinstance(each, str):
            validate_choice("learner", each, BUILT_IN_LEARNERS)
        elif isinstance(each, type) or not all(hasattr(each, m) for m in ("fit", "get_params")):
            raise OptionError(
                "learner must be 'lasso', 'splines', 'boosting', a scikit-learn estimator such as "
                f"RandomForestRegressor(), or a list of those, not {each!r}."
            )
        if each not in ("lasso", "splines") and find_spec("sklearn") is None:
            raise UnsupportedError(
                "Boosting, which the default learner includes, needs scikit-learn. Install "
                "wilks[sklearn], or pass learner=['lasso', 'splines'], which does not."
            )
        label = each if isinstance(each, str) else type(each).__name__
        labelled[f"{label} {len(labelled) + 1}" if label in labelled else label] = each
    return labelled


def predict_fold(learner: Any, task: FoldTask) -> Array:
    """Train "boosting" or a copy of an estimator, and return its held-out predictions."""
    controls, y, weight, training, held_out = task[:5]
    is_weighted = np.ptp(weight[training]) > 0
    if isinstance(learner, str):
        estimator, options = _configure_boosting(task)
    else:
        estimator, options = _copy_estimator(learner, task), {}
    if is_weighted and has_fit_parameter(estimator, "sample_weight"):
        options["sample_weight"] = weight[training]
    # The order of a threaded sum would make the result depend on the number of workers.
    with get_cached_controller().limit(limits=1):
        estimator.fit(controls[training], y[training], **options)
        if is_classifier(estimator):
            predictions = estimator.predict_proba(controls[held_out])[:, 1]
        else:
            predictions = np.ravel(estimator.predict(controls[held_out]))
    if not np.isfinite(predictions).all():
        raise DataError(f"{type(estimator).__name__} predicted NaN or infinity. Change `learner`.")
    return np.asarray(predictions, float)


def _configure_boosting(task: FoldTask) -> tuple[Any, dict[str, Any]]:
    kind = HistGradientBoostingClassifier if task.is_probability else HistGradientBoostingRegressor
    estimator = kind(
        max_iter=MAX_TREES,
        max_leaf_nodes=int(np.clip(np.sqrt(len(task.training)) / 5, MIN_LEAVES, MAX_LEAVES)),
        min_samples_leaf=int(np.clip(len(task.training) / 100, *LEAF_SIZE_LIMITS)),
        early_stopping=True,
        random_state=task.seed,
    )
    rows = task.held_out.start + np.flatnonzero(task.weight[task.held_out])
    rows = rows if len(rows) else task.training
    validation = task.controls[rows], task.y[rows], task.weight[rows]
    return estimator, dict(zip(("X_val", "y_val", "sample_weight_val"), validation, strict=True))


def _copy_estimator(learner: Any, task: FoldTask) -> Any:
    """Return an unfitted copy in which every unset ``random_state`` is the task's seed."""
    estimator = clone(learner)
    if is_classifier(estimator) and not (task.is_probability and hasattr(learner, "predict_proba")):
        raise OptionError(
            f"The classifier {type(learner).__name__} needs predict_proba and a binary column, "
            "without fixed effects. Use a regressor, or give one learner for each role, as in "
            "learner={'outcome': regressor, 'treatment': classifier}."
        )
    parameters = estimator.get_params().items()
    unset = [key for key, value in parameters if key.endswith("random_state") and value is None]
    return estimator.set_params(**dict.fromkeys(unset, task.seed))
