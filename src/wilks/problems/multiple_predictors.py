"""The ``formulas`` option of `fit`, and the features that need a single linear predictor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, OptionError, UnsupportedError, format_names
from wilks.formula.parser import Formula, parse_formula
from wilks.losses.categorical import CategoricalFamily
from wilks.losses.counts import NegativeBinomialLocationShape
from wilks.losses.family import Family
from wilks.losses.gaussian import Gaussian
from wilks.losses.location_scale import GaussianLocationScale
from wilks.losses.multiple import MultiPredictorFamily
from wilks.losses.negative_binomial import NegativeBinomial
from wilks.losses.quantile import QuantileLevels
from wilks.parallel.partitions import is_partitioned

EXTENSIONS = {
    (Gaussian(), "scale"): GaussianLocationScale(),
    (NegativeBinomial(), "shape"): NegativeBinomialLocationShape(),
}
"""What a family with one predictor becomes when ``formulas`` names a second."""


def require_single_predictor(family: Family, feature: str) -> None:
    if isinstance(family, MultiPredictorFamily):
        raise UnsupportedError(
            f"The {family.name} family has several linear predictors, and does not support "
            f"{feature}. It takes linear terms, factors, s() and te() on a table in memory, and "
            "`cluster` for grouped rows."
        )


def extend_family(family: Family, formulas: Mapping[str, str] | None) -> Family:
    """Return the family that has the predictors which ``formulas`` names."""
    names = formulas if isinstance(formulas, Mapping) else ()
    matches = (new for (old, name), new in EXTENSIONS.items() if old == family and name in names)
    return next(matches, family)


def label_predictions(
    family: Family, values: Array | float, rows: Indices | slice, index: pd.Index
) -> pd.Series | pd.DataFrame:
    """Return ``values`` at the ``rows`` of ``index``, and NaN elsewhere. Levels are columns."""
    labels = family.labels if isinstance(family, CategoricalFamily | QuantileLevels) else None
    out = np.full(len(index) if labels is None else (len(labels), len(index)), np.nan)
    out[..., rows] = values
    return pd.Series(out, index) if labels is None else pd.DataFrame(out.T, index, list(labels))


def attach_formulas(
    formula: Formula, formulas: Mapping[str, str] | None, family: Family
) -> Formula:
    """Return ``formula`` with the ``formulas`` of the extra predictors of ``family``."""
    names, formulas = _list_modelled_predictors(family), {} if formulas is None else formulas
    if not isinstance(formulas, Mapping):
        raise OptionError("formulas must be a dict by predictor, as in formulas={'scale': '~ z'}.")
    if unknown := [str(name) for name in formulas if name not in names]:
        names += tuple(name for old, name in EXTENSIONS if old == family)
        expected = f"takes {format_names(names)}" if names else "takes no further formula"
        raise OptionError(
            f"formulas names {format_names(unknown)}, but the {family.name} family {expected}."
        )
    if invalid := [name for name, text in formulas.items() if not isinstance(text, str)]:
        raise OptionError(f"formulas['{invalid[0]}'] must be a string, as in '~ z'.")
    extra = {
        name: parse_formula(text if "~" in text else f"~ {text}", formula.special_names)
        for name, text in formulas.items()
    }
    for name, parsed in extra.items():
        if parsed.response is not None or parsed.has_dot or parsed.offsets or parsed.part_labels:
            raise FormulaError(
                f"formulas['{name}'] must have no response, '.', '|' or offset(), as in '~ z'."
            )
    return replace(formula, extra_formulas=tuple(extra.items())) if extra else formula


def _list_modelled_predictors(family: Family) -> tuple[str, ...]:
    if not isinstance(family, MultiPredictorFamily) or isinstance(family, CategoricalFamily):
        return ()
    return tuple(n for n in family.extra_predictors if n not in family.constant_predictors)


def validate_features(
    formula: Formula, family: Family, data: Any, extras: Mapping[str, Any]
) -> None:
    """Raise `UnsupportedError` for terms, row options and data that need a single predictor."""
    if not isinstance(family, MultiPredictorFamily):
        return
    formulas = formula, *dict(formula.extra_formulas).values()
    features = [s.label for each in formulas for s in each.specials if s.kind not in ("s", "te")]
    features += ["partitioned data"] * is_partitioned(data)
    if features:
        require_single_predictor(family, format_names(features))
