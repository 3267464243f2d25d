"""The negative binomial's shape, which is no coefficient of its fit, as a target."""

import re

from wilks.losses.negative_binomial import NegativeBinomial
from wilks.model import Model
from wilks.options import to_list
from wilks.problems.formula_model import FormulaModel
from wilks.queries.labels import Targets, strip_labels

SHAPE = "shape[Intercept]"


def has_estimated_shape(model: Model) -> bool:
    return isinstance(model, FormulaModel) and (
        isinstance(model.family, NegativeBinomial)
        and getattr(model.specification.family, "shape", None) is None
    )


def refers_to_shape(model: Model, targets: Targets) -> bool:
    """Whether a target holds the estimated shape, and not a covariate of that name."""
    if targets is None or not has_estimated_shape(model):
        return False
    is_ambiguous = any(re.search(r"\bshape\b", name) for name in model.problem.names)
    pattern = re.escape(SHAPE) if is_ambiguous else r"\bshape\b"
    return any(re.search(pattern, str(text)) for text in to_list(strip_labels(targets)))
