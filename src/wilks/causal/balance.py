"""Covariate balance and the overlap of the propensities, for the summary and the figure."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from wilks.arrays import Array, Mask
from wilks.errors import IdentificationError, UnsupportedError
from wilks.formula.coding import FactorIndicators
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula, ParsedTerm
from wilks.problems.cross_fitting.inputs import code_controls, evaluate_columns
from wilks.queries.results import DEFAULT_ALPHA, Results
from wilks.report.panels import BALANCE_COLUMNS, BalancePanel, CurvePanel, CurveTrace
from wilks.sampling.design import list_roles
from wilks.terms.linear import MAX_REPORTED_LEVELS

EXTREME_PROBABILITY, ZERO_PROBABILITY = 0.01, 1e-8
"""Below the first, where other tools clip, there is a notice. Below the second, a row that occurs
would outweigh any sample."""

MAX_EXTREME_FRACTION = 0.5
"""With more of the target population at extreme propensities, the estimate is an extrapolation."""

BIN_COUNT = 20

OVERLAP_ADVICE = "Use estimand='ato', restrict the rows, or change the propensity model."


def validate_overlap(estimand: str, is_treated: Mask, propensity: Array) -> list[str]:
    """Raise for propensities that give an infinite weight, and return a notice for extreme ones."""
    if count := np.count_nonzero((propensity < 0) | (propensity > 1)):
        raise IdentificationError(
            f"The propensity is below 0 or above 1 in {count:,} rows. Give probabilities, or a "
            "classifier, as in learner={'outcome': regressor, 'treatment': classifier}."
        )
    # A rare treatment has small propensities everywhere, which is no lack of overlap.
    limit = min(EXTREME_PROBABILITY, min(is_treated.mean(), 1 - is_treated.mean()) / 10)
    # The effect on the treated needs controls like the treated, but not the converse.
    of_treatment = np.ones(len(propensity)) if estimand == "att" else propensity
    is_extreme, ends = (
        np.minimum(1 - propensity, of_treatment) < limit,
        "1" if estimand == "att" else "0 or 1",
    )
    text = f"{is_extreme.sum():,} of {len(propensity):,} rows have a propensity within "
    text += f"{limit:.2g} of {ends}"
    if is_extreme.all():
        raise IdentificationError(f"{text}. Remove the confounders that determine the treatment.")
    if estimand == "ato" or not is_extreme.any():
        return []
    if count := np.count_nonzero(
        np.where(is_treated, of_treatment, 1 - propensity) < ZERO_PROBABILITY
    ):
        raise IdentificationError(
            f"{count:,} rows have a propensity of {ends} but are in the other group, so their "
            f"weight is infinite. {OVERLAP_ADVICE}"
        )
    if is_extreme[is_treated | (estimand == "ate")].mean() > MAX_EXTREME_FRACTION:
        raise IdentificationError(
            f"{text}, so most of the target population has no comparison. {OVERLAP_ADVICE}"
        )
    return [
        f"{text}. None was trimmed or clipped, so their effect rests on the outcome model's "
        f"extrapolation, which the interval cannot check. {OVERLAP_ADVICE}"
    ]


def build_balance_table(
    frame: ModelFrame, formulas: Iterable[Formula], is_treated: Mask, weights: tuple[Array, Array]
) -> pd.DataFrame:
    """Return each confounder's group means under both ``weights``, and standardized differences."""
    variables = [v for f in formulas for term in f.linear for v in term.variables]
    variables += [v for f in formulas for special in f.specials for v in special.arguments]
    sources = frame.get_contents().sources
    clusters = {sources[role] for role in list_roles(sources, "cluster")}
    specs = []
    for spec in code_controls(frame, [ParsedTerm((v,)) for v in dict.fromkeys(variables)]):
        if isinstance(part := spec.parts[0], FactorIndicators):
            # Such labels identify rows or clusters, and the table goes into reports and files.
            if len(part.levels) > MAX_REPORTED_LEVELS or clusters & {*part.expression.names}:
                continue
            spec = replace(spec, parts=(replace(part, reduced=len(part.levels) == 2),))
        specs.append(spec)
    columns, groups = evaluate_columns(frame, specs), np.array([is_treated, ~is_treated])
    before, after = ((groups * w).T / (groups @ w) for w in weights)
    means = columns @ before
    variances = [(columns - means[:, [k]]) ** 2 @ before[:, k] for k in range(2)]
    deviation = np.sqrt(np.mean(variances, axis=0))
    deviation[np.ptp(columns, axis=1) == 0] = np.inf
    with np.errstate(divide="ignore"):
        parts = [np.c_[m, (m[:, 0] - m[:, 1]) / deviation] for m in (means, columns @ after)]
    names = [name for spec in specs for name in spec.names]
    return pd.DataFrame(np.hstack(parts), names, list(BALANCE_COLUMNS))


def find_balance_table(results: Results) -> pd.DataFrame:
    """Return the table from the figure's panels, which a saved fit has too."""
    for panel in results.build_panels(DEFAULT_ALPHA, None):
        if isinstance(panel, BalancePanel):
            return panel.table.copy()
    raise UnsupportedError("Only wilks.treatment_effect with confounders has a balance table.")


def describe_overlap(
    balance: pd.DataFrame, is_treated: Mask, propensity: Array, weight: Array
) -> dict[str, str]:
    """Return the summary's lines on each group, with Kish's effective size, and on balance."""
    fields = {}
    for name, rows in (("Treated", is_treated), ("Controls", ~is_treated)):
        fields[name] = (
            f"{rows.sum():,} rows, {weight[rows].sum() ** 2 / (weight[rows] ** 2).sum():,.0f} "
            f"effective; propensities {propensity[rows].min():.2g} to {propensity[rows].max():.2g}"
        )
    if len(balance):
        before, after = balance[["difference", "weighted_difference"]].abs().max()
        fields["Balance"] = f"largest standardized difference {before:.2f}, weighted {after:.2f}"
    return fields


def build_overlap_panel(is_treated: Mask, propensity: Array, weight: Array) -> CurvePanel:
    """Return each group's histogram of the propensities."""
    limits = (
        np.floor(100 * propensity.min()) / 100,
        min(1, np.floor(100 * propensity.max() + 1) / 100),
    )
    traces = []
    for name, rows in (("treated", is_treated), ("controls", ~is_treated)):
        totals, edges = np.histogram(propensity[rows], BIN_COUNT, limits, weights=weight[rows])
        steps = pd.Index(edges.repeat(2)[1:-1], name="propensity")
        heights = pd.DataFrame({"estimate": totals.repeat(2) / totals.sum()}, steps)
        traces.append(CurveTrace(name, heights))
    return CurvePanel("fraction of the group", traces)
