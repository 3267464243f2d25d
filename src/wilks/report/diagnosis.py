"""The coverage diagnostics, and their findings as sentences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from wilks.errors import format_names
from wilks.inference.diagnostics import (
    MAX_RELIABLE_SHIFT,
    MIN_RELIABLE_DF,
    TargetDiagnostics,
)
from wilks.inference.identification import MAX_INFINITY_P_VALUE
from wilks.options import format_level
from wilks.report.grid import TextGrid
from wilks.report.html import render_template
from wilks.report.table import Table
from wilks.report.text import format_bullets

type Rows = Mapping[str, TargetDiagnostics]

MAX_COVERAGE_SHORTFALL = 0.10
"""A model-based Wald interval is reported when its coverage is this far below the nominal level."""

MIN_REPORTED_BIAS, MAX_REPORTED_SE_RATIO = 0.4, 0.9
"""The ``bias`` and ``se_ratio`` beyond which each is named as a cause of that shortfall."""

MAX_UNSAFE_SE_RATIO, EVIDENCE_LEVEL = 0.7, 0.005
"""Without a ``textbook_coverage``, a shortfall is reported for a ``se_ratio`` below the first, or
a ``bias`` above 1, if a one-sided test at the second's level confirms it."""

MAX_SAFE_CORRELATION = 0.99
"""A larger ``identifiability`` is reported as near collinearity."""

WITHHELD_NOTE = (
    "textbook_coverage is nan where one sample cannot determine it to within five points."
)

COLUMNS = ["bias", "se_ratio", "df", "asymmetry", "textbook_coverage"]


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `Fit.diagnose` returns.

    Attributes
    ----------
    table : pandas.DataFrame
        For each target: the uncorrected estimate's ``bias`` in standard errors; ``se_ratio``, the
        model-based standard error over the robust one; the calibrated interval's ``df`` and
        ``asymmetry``; the predicted ``textbook_coverage``, NaN where the sample cannot tell; and
        ``fragile``, true where the calibrated interval is in doubt or rests on an assumption.
    effective_dimension : float
        p_G, the effective number of parameters, nuisance and targets together.
    critical_ratios : dict
        p_G²/n and p_G³/n. Classical theory needs the first to be small, and at worst the second.
    identifiability : float
        The largest canonical correlation of the targets with the nuisance; 1 is aliased.
    influential : pandas.DataFrame
        For each target, the unit whose removal would move it most, in standard errors.
    small_bases : tuple of str
        The smooths whose basis misses structure in the response or in a target's column.
    messages : tuple of str
    """

    table: pd.DataFrame
    effective_dimension: float
    critical_ratios: dict[str, float]
    identifiability: float
    influential: pd.DataFrame
    small_bases: tuple[str, ...]
    messages: tuple[str, ...]

    @property
    def figures(self) -> dict[str, float]:
        """The figures on the fit as a whole."""
        dimension = {"effective dimension": self.effective_dimension}
        return dimension | self.critical_ratios | {"identifiability": self.identifiability}

    def remove_labels(self) -> Diagnosis:
        """A copy without the label of any row or cluster."""
        nameless = self.influential.assign(unit="unit")
        closing = describe_minor_issues(nameless, self.identifiability, "one")
        opening = self.messages[: len(self.messages) - len(closing)]
        return replace(self, influential=nameless, messages=(*opening, *closing))

    def to_grid(self) -> TextGrid:
        is_withheld = self.table["textbook_coverage"].isna().any()
        return replace(Table(self.table).to_grid(), note=WITHHELD_NOTE * bool(is_withheld))

    def format_figures(self) -> dict[str, str]:
        return {name: f"{value:.3g}" for name, value in self.figures.items()}

    def _repr_html_(self) -> str:
        return render_template("cell.html", diagnosis=self)

    def __repr__(self) -> str:
        line = ", ".join(map(" ".join, self.format_figures().items()))
        bullets = format_bullets(self.messages or ["Nothing here needs your attention."])
        return "\n\n".join([self.to_grid().to_text(), line, bullets])


def build_diagnostics_table(
    names: Sequence[str], diagnostics: Sequence[TargetDiagnostics], has_small_basis: bool
) -> pd.DataFrame:
    values = [[getattr(row, column) for column in COLUMNS] for row in diagnostics]
    fragile = np.array([row.is_fragile or has_small_basis for row in diagnostics], bool)
    return pd.DataFrame(values, [*names], COLUMNS, dtype=float).assign(fragile=fragile)


def describe_serious_issues(
    names: Sequence[str],
    diagnostics: Sequence[TargetDiagnostics],
    small_bases: Sequence[str],
    alpha: float,
) -> list[str]:
    """The findings that end a summary, a sentence or two for each cause."""
    rows = dict(zip(names, diagnostics, strict=True))
    messages = [
        f"The basis of {label} is too small for the response or for a reported column, which can "
        "bias the estimates. Give it a larger k, or transform its variable if that is skewed."
        for label in small_bases
    ]
    # An interval with a notice has already said what it rests on.
    unexplained = {name: row for name, row in rows.items() if row.notice is None}
    if flagged := _flag_targets(rows, lambda row: abs(row.shift), MAX_RELIABLE_SHIFT):
        messages.append(
            f"The correction for incidental-parameter bias moved {_format_subject(flagged)} by "
            f"{abs(rows[flagged[0]].shift):.1f} standard errors, so even the calibrated interval "
            "may undercover. Use fewer parameters, or more rows for each."
        )
    if flagged := _flag_targets(unexplained, lambda row: -row.df, -MIN_RELIABLE_DF):
        messages.append(
            f"The calibrated standard error of {_format_subject(flagged)} has only "
            f"{rows[flagged[0]].df:.1f} degrees of freedom, since it rests on a few independent "
            "observations. So its interval is wide, and its level less certain."
        )
    if flagged := [name for name, row in unexplained.items() if row.is_smoothing_dependent]:
        messages.append(
            f"{_format_subject(flagged)} is weakly identified, as when a column is a function of a "
            f"curve's variable. Its standard error is {rows[flagged[0]].widening:.0f} times that "
            "of the uncorrected estimate, which depends on the smoothing. Drop one term."
        )
        rows = {name: row for name, row in rows.items() if name not in flagged}
    if flagged := _flag_targets(rows, lambda row: row.infinity_p_value, MAX_INFINITY_P_VALUE):
        messages.append(
            f"No Wald interval is reliable for the weakly identified {format_names(flagged, 5)}."
        )
        rows = {name: row for name, row in rows.items() if name not in flagged}
    return messages + _describe_textbook_interval(rows, alpha, bool(small_bases))


def _describe_textbook_interval(rows: Rows, alpha: float, has_small_basis: bool) -> list[str]:
    """Say where the model-based Wald interval undercovers, with a figure only if one is known."""
    min_coverage = 1 - alpha - MAX_COVERAGE_SHORTFALL
    withheld = {name: row for name, row in rows.items() if np.isnan(row.textbook_coverage)}
    flagged = _flag_targets(rows, lambda row: -row.textbook_coverage, -min_coverage)
    if not (flagged := flagged + [name for name, row in withheld.items() if _is_undercovered(row)]):
        return []
    worst, verdict = rows[flagged[0]], "would probably undercover"
    if flagged[0] not in withheld:
        verdict = f"would cover about {worst.textbook_coverage:.0%} of the time"
    is_fragile = has_small_basis or any(rows[name].is_fragile for name in flagged)
    advice = "" if is_fragile else " The calibrated interval allows for this."
    subject = f"A model-based {format_level(alpha)} Wald interval for {_format_subject(flagged)}"
    return [f"{subject} {verdict}: {_describe_cause(worst)}.{advice}"]


def _is_undercovered(row: TargetDiagnostics) -> bool:
    """Whether the bias or the shortfall in variance is large, and beyond its sampling error."""
    df = np.minimum(row.df, row.design_df)
    is_small = row.se_ratio < min(MAX_UNSAFE_SE_RATIO, np.sqrt(df / chdtri(df, EVIDENCE_LEVEL)))
    noise = np.sqrt(np.maximum(row.widening**2 - 1, 0))
    return bool(is_small or abs(row.bias) > 1 - ndtri(EVIDENCE_LEVEL) * noise)


def _flag_targets(
    rows: Rows, measure: Callable[[TargetDiagnostics], float], limit: float
) -> list[str]:
    """The targets whose ``measure`` exceeds ``limit``, the worst first."""
    flagged = (name for name in rows if measure(rows[name]) > limit)
    return sorted(flagged, key=lambda name: -measure(rows[name]))


def _format_subject(names: list[str]) -> str:
    others = f" (and likewise {format_names(names[1:], 4)})" if len(names) > 1 else ""
    return f"'{names[0]}'{others}"


def _describe_cause(diagnostics: TargetDiagnostics) -> str:
    causes, bias, ratio = [], abs(diagnostics.bias), diagnostics.se_ratio
    if bias > MIN_REPORTED_BIAS:
        causes.append(f"the uncorrected estimate is biased by about {bias:.1f} standard errors")
    if ratio < MAX_REPORTED_SE_RATIO:
        causes.append(f"the model-based standard error is only {ratio:.0%} of the robust one")
    return ", and ".join(causes) or "its standard error is a little small, and its centre biased"


def describe_minor_issues(
    influential: pd.DataFrame, identifiability: float, unit: str
) -> list[str]:
    """Further findings, for the full report only."""
    messages = []
    shifts = influential["move"].abs().dropna()
    if len(shifts) and shifts.max() > 1:
        name = shifts.idxmax()
        messages.append(
            f"Leaving out {unit} {influential.loc[name, 'unit']} would move '{name}' by "
            f"{shifts.max():.1f} standard errors. Check it, and report the fit without it too."
        )
    if identifiability > MAX_SAFE_CORRELATION:
        messages.append(
            f"The targets are nearly collinear with the other terms (correlation "
            f"{identifiability:.4f}), so small changes to those terms can move them far. Check "
            "that the conclusion survives such changes."
        )
    return messages
