"""From a fitted model's summands to the record of its predictor."""

import math
from collections.abc import Iterable, Sequence

from wilks.formula.factor import Factor
from wilks.formula.missing import absorbs_missing
from wilks.losses.family import Family
from wilks.losses.multiple import MultiPredictorFamily
from wilks.problems.formula_model import FormulaModel
from wilks.storage.archive import Record
from wilks.storage.inputs import write_family
from wilks.storage.margins import write_margin
from wilks.storage.tabulation import tabulate_curve
from wilks.storage.withholding import Withheld
from wilks.terms.absorbed_effects import FixedEffects
from wilks.terms.summands import (
    EmpiricalCurve,
    ExpressionSummand,
    FactorConnectivity,
    NullVector,
    Product,
    Summand,
)


def write_predictor(model: FormulaModel, withheld: Withheld | None) -> Record:
    record: Record = _write_sum(model.summands()) | {"withheld": None}
    coef = model.point.coef
    shared, masked = ([], []) if withheld is None else model.split_random_summands()
    if withheld is not None and (withheld.direction.any() or masked):
        slices, direction, coef = (
            model.predictor.coef_slices.items(),
            withheld.direction,
            withheld.coef,
        )
        kept = model.predictor.list_summands(coef)
        changed = ((term, direction[at]) for term, at in slices if direction[at].any())
        omitted = (s for term, coef in changed for s in term.summands(coef))
        record = _write_sum([*kept, *shared]) | {"withheld": _write_sum([*omitted, *masked])}
    if isinstance(model.family, MultiPredictorFamily):
        sums = (model.predictor.list_summands(coef, k) for k in range(1, model.predictor.count))
        record |= _write_extra_predictors(model.family, [*map(_write_sum, sums)])
    record["terms"] += [{"kind": "offset", "expression": o.text} for o in model.formula.offsets]
    columns = model.specification.frame.get_contents()[0]
    predictors = model.formula.predictors
    used = dict.fromkeys(name for expression in predictors for name in expression.names)
    names = [name for name in used if name in columns]
    has_missing_rules = any(absorbs_missing(node) for each in predictors for node in each.walk())
    singletons = [set()] * len(model.dropped_levels) if withheld is None else withheld.levels
    has_effects = any(isinstance(term, FixedEffects) for term in model.predictor.terms)
    return {
        "columns": names,
        "text_columns": [name for name in names if isinstance(columns[name].values, Factor)],
        "date_columns": [name for name in names if columns[name].is_date],
        "zoned_columns": [name for name in names if columns[name].is_zoned],
        "duration_columns": [name for name in names if columns[name].is_duration],
        "missing": model.formula.missing,
        **({} if (index := model.formula.lag_index) is None else {"lag_index": index._asdict()}),
        "expressions": [expression.text for expression in predictors] if has_missing_rules else [],
        "link": model.family.mean_name,
        **record,
        **({"drops_separated_rows": True} if has_effects else {}),
        "set_aside": [
            {
                "expression": factor.factor.text,
                "levels": [*factor.limits],
                "means": [_write_mean(mean, k in levels) for k, mean in factor.limits.items()],
            }
            for factor, levels in zip(model.dropped_levels, singletons, strict=True)
        ],
    }


def merge_predictors(family: Family, records: Sequence[Record]) -> Record:
    """Return one record for the predictors of the same formula, as at several quantiles."""
    sums = [{key: each[key] for key in ("constant", "terms")} for each in records[1:]]
    return records[0] | _write_extra_predictors(family, sums)


def _write_extra_predictors(family: Family, sums: list[Record]) -> Record:
    # As pairs, since a record with the key "levels" is a factor.
    return {"family": [*map(list, write_family(family).items())], "extra_predictors": sums}


def _write_mean(mean: float, is_withheld: bool) -> float | str | None:
    """JSON has no NaN or infinity, which are the predictions of some dropped levels."""
    if is_withheld and not math.isnan(mean):
        return None
    return mean if math.isfinite(mean) else str(mean)


def _write_sum(summands: Iterable[Summand]) -> Record:
    constant, terms = 0.0, []
    for summand in summands:
        match summand:
            case Product():
                terms.append(_write_product(summand))
                constant += float(summand.weights.sum()) * (terms[-1]["centre"] - summand.centre)
            case ExpressionSummand():
                terms.append(_write_expression(summand))
            case EmpiricalCurve():
                terms.append(_write_table(summand))
            case NullVector():
                constraint = {"null_vector": len(terms), "null_constant": summand.constant}
                terms += [_write_product(product) | constraint for product in summand.products]
            case FactorConnectivity():
                terms.append(_write_connectivity(summand))
            case _:
                constant += float(summand)
    return {"constant": constant, "terms": terms}


def _write_product(summand: Product) -> Record:
    return {
        "kind": "product",
        "label": summand.label,
        "margins": [write_margin(margin) for margin in summand.margins],
        "weights": summand.weights,
        # The centre of a linear term is the value of a row.
        "centre": float(f"{summand.centre:.2g}"),
    }


def _write_connectivity(connectivity: FactorConnectivity) -> Record:
    factors = [
        {"label": label, "expression": variable.text, "levels": [*levels], "groups": 1.0 * groups}
        for (label, variable, levels, _), groups in zip(*connectivity, strict=True)
    ]
    return {"kind": "link", "factors": factors}


def _write_expression(summand: ExpressionSummand) -> Record:
    parameters = [
        {
            "name": parameter.name,
            "group": None if parameter.group is None else parameter.group.text,
            "levels": list(parameter.levels),
            "values": parameter.values,
        }
        for parameter in summand.parameters
    ]
    return {"kind": "expression", "expression": summand.expression.text, "parameters": parameters}


def _write_table(summand: EmpiricalCurve) -> Record:
    breaks, pieces, is_accurate, error = tabulate_curve(summand.curve, summand.fitted_points)
    return {
        "kind": "table",
        "label": summand.label,
        "expression": summand.variable.text,
        "breaks": breaks,
        "pieces": pieces,
        "accurate": is_accurate,
        "largest_error": error,
    }
