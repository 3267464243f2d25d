"""`Fit.fixed_effects`."""

import pandas as pd

from wilks.errors import UnsupportedError
from wilks.model import Model
from wilks.problems.formula_model import FormulaModel
from wilks.problems.regression.quantile_levels import QuantileLevelsModel
from wilks.terms.absorbed_effects import FixedEffects, format_factor_name
from wilks.terms.effect_columns import EffectColumns
from wilks.terms.linear import MAX_REPORTED_LEVELS, SparseLinearTerm
from wilks.terms.summands import Product
from wilks.terms.term import qualify_name


def tabulate_fixed_effects(model: Model) -> dict[str, pd.Series]:
    if isinstance(model, QuantileLevelsModel):
        return {
            qualify_name(label, name): effects
            for label, level in model.models.items()
            for name, effects in tabulate_fixed_effects(level).items()
        }
    if not isinstance(model, FormulaModel):
        raise UnsupportedError(
            "This model has no formula, so it has no fixed effects. Use `params`."
        )
    predictor, tables = model.predictor, dict[str, pd.Series]()
    # Without an intercept, the first level of a C(g) that has no baseline is the same sum.
    owners = (t for t in predictor.terms if t.includes_origin or t.names[:1] == ("Intercept",))
    intercept = 0.0
    if (owner := next(owners, None)) is not None:
        intercept = predictor.evaluate_standardized(owner.names[0], model.point.coef)[0]
    for term in predictor.terms:
        if isinstance(term, FixedEffects):
            # A partial likelihood has copies of the runs.
            runs = {(t.basis, t.run): t for t in predictor.terms if isinstance(t, EffectColumns)}
            coefs = [model.get_term_coef(runs[run.basis, run.run]) for run in term.runs]
            tables |= term.tabulate_effects(coefs, intercept)
            intercept = 0.0
    for term in predictor.terms:
        if isinstance(term, SparseLinearTerm) and len(term.spec.levels) > MAX_REPORTED_LEVELS:
            product = next(term.summands(model.get_term_coef(term)))
            assert isinstance(product, Product)
            name = format_factor_name(term.spec.parts[0].expression)
            index = pd.Index(term.spec.levels, name=name)
            tables[name] = pd.Series(product.weights + intercept, index, name=name)
            intercept = 0.0
    return tables
