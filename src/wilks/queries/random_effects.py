"""A model's variance components, intraclass correlations and random effects, as tables."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from wilks.arrays import TINY
from wilks.errors import UnsupportedError
from wilks.formula.random_terms import format_group_name
from wilks.model import Model
from wilks.problems.regression.model import RegressionModel
from wilks.queries.labels import INTERCEPT
from wilks.report.summary import COMPONENT_COLUMNS
from wilks.terms.random import RandomIntercept
lazy from wilks.problems.regression.mixed.model import MixedModel


def has_random_terms(model: Model) -> bool:
    specials = model.formula.specials if isinstance(model, RegressionModel) else ()
    return any(special.kind == "re" for special in specials)


def _require_random_terms(model: Model) -> RegressionModel:
    if not (isinstance(model, RegressionModel) and has_random_terms(model)):
        raise make_no_random_terms_error()
    return model


def make_no_random_terms_error() -> UnsupportedError:
    return UnsupportedError("The model has no random effects. Add a term such as (1 | g).")


def tabulate_variance_components(model: Model, alpha: float) -> pd.DataFrame:
    """Penalized random intercepts have no marginal likelihood to profile, and so no limits."""
    if isinstance(model := _require_random_terms(model), MixedModel):
        return model.profiler.build_component_table(alpha)
    curves = model.summarize_curves()
    rows = [
        (format_group_name(term.variable), "Intercept", curves[term.label]["std_dev"])
        for term in _list_penalized_terms(model)
    ]
    if model.family.quadratic:
        rows.append(("Residual", "", np.sqrt(model.problem.estimate_dispersion(model.point))))
    return pd.DataFrame([(*row, np.nan, np.nan) for row in rows], columns=COMPONENT_COLUMNS)


def tabulate_intraclass_correlations(model: Model, alpha: float) -> pd.DataFrame:
    model = _require_random_terms(model)
    table = model.profiler.build_correlation_table(alpha) if isinstance(model, MixedModel) else None
    if table is None:
        raise UnsupportedError(
            "The intraclass correlation needs a gaussian or binomial fit by its marginal "
            "likelihood. Use `variance_components`."
        )
    return table


def describe_intraclass_correlations(model: Model) -> dict[str, str]:
    """Return the summary's line, without the limits, which cost a profile for each factor."""
    if not isinstance(model, MixedModel) or (shares := model.profiler.compute_shares()) is None:
        return {}
    text = ", ".join(f"{share:.3g} within {name}" for name, share in shares.items())
    return {"Intraclass correlation": text + ", on the latent scale" * (not model.family.quadratic)}


def tabulate_random_effects(model: Model) -> dict[str, pd.DataFrame]:
    if isinstance(model := _require_random_terms(model), MixedModel):
        return model.tabulate_random_effects()
    point, tables = model.problem.with_expected_information(model.point), {}
    errors = np.sqrt(model.problem.estimate_dispersion(point) / point.curvature.get_diagonal())
    for term in _list_penalized_terms(model):
        name, part = format_group_name(term.variable), model.predictor.get_coef_slice(term)
        columns = {"Intercept": point.coef[part], "std_error[Intercept]": errors[part]}
        tables[name] = pd.DataFrame(columns, pd.Index(term.levels, name=name), copy=True)
    return tables


def _list_penalized_terms(model: RegressionModel) -> list[RandomIntercept]:
    return [term for term in model.predictor.terms if isinstance(term, RandomIntercept)]


def build_level_table(model: Model, names: Sequence[Any], alpha: float) -> pd.DataFrame | None:
    """Return the model-based intervals of random intercepts, if ``names`` are all ``re(g)[a]``."""
    matches = [re.fullmatch(r"re\((.+?)\)\[(.*)\]", str(name)) for name in names]
    if not (matches and all(matches) and isinstance(model, MixedModel)):
        return None
    tables, rows = model.tabulate_random_effects(), []
    for group, level in (match.groups() for match in matches if match):
        if (
            group not in tables
            or level not in tables[group].index
            or INTERCEPT not in tables[group]
        ):
            return None
        rows.append(tables[group].loc[level, [INTERCEPT, f"std_error[{INTERCEPT}]"]])
    estimate, std_error = np.array(rows, float).T
    radius = ndtri(1 - alpha / 2) * std_error
    columns = {"estimate": estimate, "std_error": std_error}
    columns |= {"lower": estimate - radius, "upper": estimate + radius}
    columns["p_value"] = 2 * ndtr(-np.abs(estimate) / (std_error + TINY))
    return pd.DataFrame(columns | {"df": np.inf, "uncorrected": estimate}, [*names])
