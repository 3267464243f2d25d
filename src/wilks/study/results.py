"""`Study`: the replicates of a study, and its measures with their Monte Carlo standard errors."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.options import validate_choice
from wilks.study.replicate import RESULT_FIELDS, Replicate

type Truth = float | Mapping[str, float] | None
INDEX_COLUMNS = ["method", "target", "n"]
RATE_MEASURES = ("rmse", "median_error", "sd", "width")
MAX_LISTED_FAILURES = 5

type MonteCarloEstimate = tuple[float, float]
MISSING_ESTIMATE = (math.nan, math.nan)


class Study:
    """What `run` returns. Print it, or read `table`, `rates`, `replicates` and `failures`.

    Tables are indexed by ``method``, ``target`` and ``n``; the first and the last appear only
    in a study that has them.

    Examples
    --------
    >>> import wilks
    >>> study = wilks.study(lambda rng: rng.normal(), lambda x: (x, x - 9, x + 9), truth=0, reps=20)
    >>> study.table().loc["value", ["failures", "coverage"]].tolist()
    [0.0, 1.0]
    """

    def __init__(
        self, replicates: Sequence[Replicate], truths: Mapping[int | None, Truth], seed: int
    ) -> None:
        self._replicates, self._truths, self._seed = replicates, truths, seed
        self._reps = len(replicates) // len(truths)
        self._rows = pd.DataFrame(
            [[item.n or 0, item.number, *row] for item in replicates for row in item.rows],
            columns=["n", "replicate", "method", "target", *RESULT_FIELDS],
        )
        self._unused_columns = ["method"] * (self._rows["method"] == "").all().item()
        self._unused_columns += ["n"] * (None in truths)

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each successful replicate, method and target, with the analysis's result."""
        return self._rows.drop(columns=self._unused_columns)

    @property
    def failures(self) -> pd.DataFrame:
        """A row for each replicate whose analysis raised an exception, with its ``message``."""
        failed = [(item.n, item.number, item.failure) for item in self._replicates if item.failure]
        frame = pd.DataFrame(failed, columns=["n", "replicate", "message"])
        return frame.drop(columns=self._unused_columns, errors="ignore")

    def table(self) -> pd.DataFrame:
        """The measures of each target; ``NAME_mcse`` is the Monte Carlo error of ``NAME``.

        ``mean``, ``bias``, ``sd``, ``rmse`` and ``median_error`` describe the finite estimates.
        ``std_error`` and ``width`` are medians. ``coverage`` is a fraction of all ``reps``
        replicates, so that ``failures`` count against it.
        """
        return self._set_index(self._measures, INDEX_COLUMNS)

    def rates(self, of: str = "rmse") -> pd.DataFrame:
        """The ``exponent`` r with which a measure behaves like n^r, and its ``mcse``.

        Parameters
        ----------
        of : {"rmse", "median_error", "sd", "width"}
            The column of `table`. Choose "median_error" for an estimator with heavy tails.
        """
        validate_choice("rate of", of, RATE_MEASURES)
        if len(self._truths) < 2:
            raise OptionError("A rate needs two sample sizes or more, as in n=[100, 400, 1600].")
        records = [
            (*key, *_estimate_rate_exponent(*group[["n", of, f"{of}_mcse"]].to_numpy(float).T))
            for key, group in self._measures.groupby(INDEX_COLUMNS[:2], sort=False)
        ]
        frame = pd.DataFrame(records, columns=[*INDEX_COLUMNS[:2], "exponent", "mcse"])
        return self._set_index(frame, INDEX_COLUMNS[:2])

    def __repr__(self) -> str:
        table = self.table()
        names = ["bias" if table["bias"].notna().any() else "mean", "sd", "rmse", "coverage"]
        formatted = table[["failures"]]
        for name in [*names, "width"]:
            if table[name].notna().any():
                formatted[name] = table[name].combine(table[f"{name}_mcse"], _format_with_error)
        title = f"{self._reps} replicates, seed {self._seed}; Monte Carlo errors in brackets"
        parts = [title, formatted.to_string()]
        if len(self._truths) > 1 and table["rmse"].notna().any():
            rates = self.rates()
            cells = rates["exponent"].combine(rates["mcse"], _format_with_error)
            parts.append(cells.to_frame("rmse falls as n to the").to_string())
        failure_counts = self.failures["message"].value_counts().head(MAX_LISTED_FAILURES)
        notes = [f"* {count} failed with {message}" for message, count in failure_counts.items()]
        if warned := sum(replicate.warned for replicate in self._replicates):
            notes.append(f"* {warned} gave a warning.")
        return "\n\n".join(filter(None, [*parts, "\n".join(notes)]))

    @cached_property
    def _measures(self) -> pd.DataFrame:
        records = []
        for (method, target), rows in self._rows.groupby(INDEX_COLUMNS[:2], sort=False):
            for n, truth in self._truths.items():
                value = truth.get(target) if isinstance(truth, Mapping) else truth
                value = math.nan if value is None else value
                measures = _compute_measures(rows[rows["n"] == (n or 0)], value, self._reps)
                records.append({"method": method, "target": target, "n": n, **measures})
        return pd.DataFrame(records)

    def _set_index(self, frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        used = [key for key in keys if key not in self._unused_columns]
        return frame.drop(columns=self._unused_columns, errors="ignore").set_index(used)


def _format_with_error(value: float, error: float) -> str:
    """Format ``value`` to the precision of two significant digits of ``error``."""
    if not 0 < error < math.inf or not math.isfinite(value):
        return "" if math.isnan(value) else f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(error))
    if 0 <= decimals <= 6:
        return f"{value:.{decimals}f} ({error:.{decimals}f})"
    return f"{value:.4g} ({error:.2g})"


def _compute_measures(rows: pd.DataFrame, truth: float, reps: int) -> dict[str, float]:
    """One row of a study's table, from the ``rows`` of the successful ones of ``reps`` runs."""
    columns = rows[["estimate", "lower", "upper", "std_error"]]
    estimate, lower, upper, std_error = columns.to_numpy().T
    finite, has_interval = np.isfinite(estimate), ~np.isnan(lower) & ~np.isnan(upper)
    # A replicate fails if it lacks a quantity that another reports.
    reported = [mask for mask in (finite, has_interval) if mask.any()]
    usable = np.all(reported, axis=0) if reported else rows["p_value"].notna().to_numpy()
    has_truth = not math.isnan(truth)
    errors = estimate[finite] - truth if has_truth else np.empty(0)
    coverage = np.sum((lower <= truth) & (truth <= upper)) / reps
    coverage_error = math.sqrt(coverage * (1 - coverage) / reps)
    has_coverage = has_truth and (has_interval.any() or rows.empty)
    centred = estimate[finite] - _estimate_mean(estimate[finite])[0]
    sd = _estimate_rms(centred * math.sqrt(len(centred) / max(len(centred) - 1, 1)))
    with np.errstate(invalid="ignore"):
        widths = np.where(upper == lower, 0.0, upper - lower)[has_interval]
    measures = {
        "mean": _estimate_mean(estimate[finite]),
        "bias": _estimate_mean(errors),
        "sd": sd if len(centred) > 1 else MISSING_ESTIMATE,
        "rmse": _estimate_rms(errors),
        "median_error": _estimate_median(np.abs(errors)),
        "std_error": _estimate_median(std_error[~np.isnan(std_error)]),
        "coverage": (coverage, coverage_error) if has_coverage else MISSING_ESTIMATE,
        "width": _estimate_median(widths),
    }
    record: dict[str, float] = {"reps": reps, "failures": reps - int(usable.sum())}
    for name, (value, error) in measures.items():
        record |= {name: value, f"{name}_mcse": error}
    return record


def _estimate_rate_exponent(sizes: Array, values: Array, errors: Array) -> MonteCarloEstimate:
    """The least-squares slope of log(values) on log(sizes), which are independent of each other."""
    if len(sizes) < 2 or not np.all(np.isfinite(values) & (values > 0)):
        return MISSING_ESTIMATE
    centred = np.log(sizes) - np.log(sizes).mean()
    weights = centred / (centred @ centred)
    return float(weights @ np.log(values)), float(np.linalg.norm(weights * errors / values))


def _estimate_mean(values: Array) -> MonteCarloEstimate:
    if len(values) < 2:
        return (values[0], math.nan) if len(values) else MISSING_ESTIMATE
    return values.mean(), values.std(ddof=1) / math.sqrt(len(values))


def _estimate_rms(values: Array) -> MonteCarloEstimate:
    square, error = _estimate_mean(values**2)
    root = math.sqrt(square)
    return root, error / (2 * root) if root else 0.0


def _estimate_median(values: Array) -> MonteCarloEstimate:
    """The standard error is from the order statistics at ±2 binomial standard deviations."""
    count = len(values)
    if count < 2:
        return (values[0], math.nan) if count else MISSING_ESTIMATE
    ordered = np.sort(values)
    low = max(0, round((count - 1) / 2 - math.sqrt(count)))
    return float(np.median(ordered)), (float(ordered[-1 - low]) - float(ordered[low])) / 4
