"""The rows that a regression uses, with their response, weights and sampling design."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.errors import DataError, FormulaError, OptionError
from wilks.formula.factor import Factor
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import Formula
from wilks.formula.survival import read_follow_up, read_strata
from wilks.losses.family import Family
from wilks.parallel.columns import sum_column_blocks
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import PartitionContext, Partitions, find_partitions, sum_over_rows
from wilks.sampling.clusters import Clusters
from wilks.sampling.design import SamplingDesign, map_row_arrays
from wilks.sampling.independent import IndependentRows
from wilks.sampling.registry import choose_design
from wilks.terms.random import MIN_GROUPS, read_grouping_factors

WEIGHT_ROLES = ("freq_weights", "var_weights", "sampling_weights")

MIN_NESTED_FRACTION = 0.05
"""A smaller fraction of a factor's levels lies within clusters by chance, and adds little bias."""

MIN_UNIT_STRATA = 20
"""Fewer strata would cost too many degrees of freedom as clusters."""


@dataclass(frozen=True)
class Sample:
    """One entry a row, in the order that ``sampling_design`` needs.

    Attributes
    ----------
    trials, prior : array, optional
        A row's criterion is multiplied by both. ``prior`` holds the variance weights and the
        sampling weights, the latter scaled to a mean of one.
    precision : array, optional
        The variance weights alone.
    count : array, optional
        How many identical rows each stands for.
    status, entry : array, optional
        Under ``Surv()``, 1 for an event at ``y`` and 0 for censoring; the start of follow-up.
    stratum : int32 array, optional
        The codes of ``strata()``, into ``stratum_labels``.
    """

    y: Array
    trials: Array | None = None
    prior: Array | None = None
    count: Array | None = None
    sampling_design: SamplingDesign = field(default_factory=IndependentRows)
    event: str | None = None
    precision: Array | None = None
    status: Array | None = None
    entry: Array | None = None
    stratum: Indices | None = None
    stratum_labels: tuple[str, ...] = ()

    @cached_property
    def weight(self) -> Array | None:
        """The weight of a single row."""
        return _multiply_optional(self.trials, self.prior)

    @cached_property
    def total_weight(self) -> Array | None:
        """The weight of a row with its repeats."""
        return _multiply_optional(self.weight, self.count)

    @property
    def outcome(self) -> Array:
        """What a family's `limits` apply to: the status of a censored time, or else ``y``."""
        return self.y if self.status is None else self.status

    @property
    def sampling(self) -> Array | None:
        """The sampling weights alone."""
        if self.prior is None or self.precision is None:
            return self.prior
        return self.prior / self.precision

    @cached_property
    def population_weight(self) -> Array | None:
        """How much of the population each row stands for."""
        return _multiply_optional(self.sampling, self.count)

    def with_sampling(self, weights: Array) -> Sample:
        scaled = weights / np.average(weights, weights=self.count)
        return replace(self, prior=_multiply_optional(self.precision, scaled))

    @cached_property
    def mean_prior(self) -> float:
        assert self.prior is not None
        return float(np.average(self.prior, weights=self.count))

    @cached_property
    def nobs(self) -> float:
        return float(len(self.y) if self.count is None else self.count.sum())

    @property
    def cluster(self) -> Indices | None:
        """Each row's unit, or None if each row is one."""
        return self.sampling_design.cluster

    @property
    def partitions(self) -> Partitions | None:
        return find_partitions(self.y)

    @cached_property
    def weight_imbalance(self) -> float:
        """Kish's design effect of the sampling weights."""
        if self.prior is None or self.prior is self.precision:
            return 1.0

        def sum_powers(prior: Array, precision: Array | None, count: Array | None) -> Array:
            weights = prior if precision is None else prior / precision
            powers = np.array([np.ones(len(weights)), weights, weights**2])
            return powers.sum(axis=1) if count is None else powers @ count

        size, total, squares = sum_column_blocks(sum_powers, self.prior, self.precision, self.count)
        return float(size * squares / total**2)

    @cached_property
    def has_integer_totals(self) -> bool:
        """Whether y times its trials and variance weight is an integer in every row."""

        def count_fractions(y: Array, trials: Array | None, precision: Array | None) -> int:
            scale = _multiply_optional(trials, precision)
            totals = y if scale is None else y * scale
            return int(np.count_nonzero(np.abs(totals - np.rint(totals)) > 1e-9 * totals))

        return not sum_column_blocks(count_fractions, self.y, self.trials, self.precision)

    @cached_property
    def is_binary(self) -> bool:
        """Whether every row is a single outcome of 0 or 1."""

        def count_others(y: Array, trials: Array | None) -> int:
            is_other = (y != 0) & (y != 1)
            return int(np.count_nonzero(is_other if trials is None else is_other | (trials != 1)))

        return not sum_column_blocks(count_others, self.y, self.trials)

    def take(self, rows: Indices | slice) -> Sample:
        return map_row_arrays(self, lambda array: array[rows])

    def unclustered(self) -> Sample:
        return replace(self, sampling_design=self.sampling_design.unclustered())

    def renumber_clusters(self) -> Sample:
        return replace(self, sampling_design=self.sampling_design.renumber_clusters())

    def adapt_to_residuals(self, residuals: Array) -> Sample:
        return replace(self, sampling_design=self.sampling_design.adapt_to_residuals(residuals))

    def with_nested_factor(self, factors: list[Factor], *, by_level: bool = False) -> Sample:
        """Record the finest of the ``factors`` whose levels lie within the clusters.

        With ``by_level``, a row's finest such level counts even if other levels of its factor span
        clusters, as a worker who never changes firm does.
        """
        assert self.cluster is not None
        nested, first_code = None, 0
        for factor in sorted(factors, key=lambda factor: -len(factor.levels)):
            is_inside = _find_nested_levels(factor, self.cluster)
            if is_inside.mean() >= (MIN_NESTED_FRACTION if by_level else 1):
                lookup = np.where(is_inside, first_code + np.arange(len(is_inside)), -1)
                codes = map_rows(lookup.astype(np.int32).take, factor.codes)
                nested = codes if nested is None else map_rows(_fill_codes, nested, codes)
                first_code += len(is_inside)
            if is_inside.all():
                break
        if nested is None:
            return self
        return replace(self, sampling_design=replace(self.sampling_design, nested=nested))

    def expand_unit_weights(self, weights: Array) -> Array:
        """Each row's weight from those of the units. Any units after the rows' own are ignored."""
        return weights[: len(self.y)] if self.cluster is None else weights[self.cluster]

    def reweighted(self, weights: Array) -> Sample:
        """The sample with each unit counted as many times as its weight."""
        count = _multiply_optional(self.expand_unit_weights(weights), self.count)
        return replace(self, count=count)

    def for_partition(self, partition: PartitionContext) -> Sample:
        """The sample of one partition, its clusters numbered from zero."""

        def get_shard(array: Any) -> Any:
            in_memory = isinstance(array, np.ndarray)
            return array[partition.rows] if in_memory else partition.get_shard(array)

        return map_row_arrays(self, get_shard).renumber_clusters()


def _multiply_optional(left: Array | None, right: Array | None) -> Array | None:
    return left if right is None else right if left is None else left * right


def _read_trials(formula: Formula, frame: ModelFrame) -> Array | None:
    given = frame.get_extra_numeric("trials")
    if formula.trials is not None and given is not None:
        raise OptionError("The trials are given twice, by cbind() and by `trials`. Keep one.")
    return given if formula.trials is None else frame.numeric(formula.trials)


def _find_implicit_clusters(frame: ModelFrame) -> Factor | None:
    """Return the groups of the random effect within which the most others are nested.

    Without one, return the strata if they are many and small, since their rows are then dependent.
    """
    factors = read_grouping_factors(frame.formula, frame)

    def rank_factor(outer: Factor) -> tuple[int, int]:
        return sum(is_nested(inner, outer.codes) for inner in factors), len(outer.levels)

    if groups := [factor for factor in factors if len(factor.levels) >= MIN_GROUPS]:
        return max(groups, key=rank_factor)
    strata = read_strata(frame) if frame.formula.predictors else None
    return strata if strata is not None and are_units(len(strata.levels), frame.size) else None


def are_units(stratum_count: int, row_count: int) -> bool:
    """Whether strata serve as the independent units: at least as many as each has rows."""
    return stratum_count >= max(MIN_UNIT_STRATA, row_count / stratum_count)


def is_nested(factor: Factor, cluster: Indices) -> bool:
    return bool(_find_nested_levels(factor, cluster).all())


def _find_nested_levels(factor: Factor, cluster: Indices) -> Mask:
    levels = len(factor.levels)

    def count_level_clusters(codes: Indices, cluster: Indices) -> Indices:
        """For each level, whether it lies in none, one or several of these clusters."""
        level_cluster = np.full(levels, -1, np.int32)
        level_cluster[codes] = cluster
        counts = (level_cluster >= 0).astype(np.int32)
        counts[codes[level_cluster.take(codes) != cluster]] = 2
        return counts

    return sum_over_rows(count_level_clusters, factor.codes, cluster) < 2


def _fill_codes(codes: Indices, others: Indices) -> Indices:
    return np.where(codes < 0, others, codes)


def select_usable_rows(formula: Formula, frame: ModelFrame) -> ModelFrame:
    """The frame without rows of zero weight, in the order of its sampling design."""
    if formula.response is None:
        raise FormulaError(f"The formula '{formula.text}' has no response. Write it as 'y ~ x'.")
    for role in (*WEIGHT_ROLES, "trials"):
        weight = _read_trials(formula, frame) if role == "trials" else frame.get_extra_numeric(role)
        if weight is None or weight.min() > 0:
            continue
        if weight.min() < 0:
            raise DataError(
                f"{frame.format_extra_label(role)} has {np.count_nonzero(weight < 0)} negative "
                f"values, such as {weight.min():g}. Correct them, or set them to zero to leave "
                "rows out."
            )
        if role == "trials" and frame.numeric(formula.response)[weight == 0].any():
            raise DataError(f"'{formula.response.text}' has successes in a row with no trials.")
        if not weight.any():
            raise DataError(f"{frame.format_extra_label(role)} is zero in every row.")
        frame = frame.filter_rows(weight != 0)
    design = choose_design(frame.get_contents().extras)
    if design is IndependentRows and (groups := _find_implicit_clusters(frame)) is not None:
        return frame.sort_by_cluster(groups)
    return design.sort_rows(frame)


def _read_design(frame: ModelFrame) -> SamplingDesign:
    design = choose_design(frame.get_contents().extras)
    if design is IndependentRows and (groups := _find_implicit_clusters(frame)) is not None:
        codes = groups.codes.astype(np.int32)
        return Clusters(cluster=codes, labels=groups.levels, is_implicit=True)
    return design.from_frame(frame)


def read_sample(formula: Formula, frame: ModelFrame, family: Family) -> Sample:
    """Read a frame from `select_usable_rows` into arrays that share no memory with the table."""
    assert formula.response is not None
    follow_up = None if formula.status is None else read_follow_up(frame)
    value = frame.evaluate(formula.response) if follow_up is None else follow_up.time
    values, levels = (value.codes, value.levels) if isinstance(value, Factor) else (value, None)
    count, variance, sampling, trials = (
        None if given is None else given.copy()
        for given in (*map(frame.get_extra_numeric, WEIGHT_ROLES), _read_trials(formula, frame))
    )
    response = family.response(values.astype(float), levels, trials, formula.response.text)
    if count is not None and (count != np.round(count)).any():
        raise DataError(
            f"{frame.format_extra_label('freq_weights')} must count rows, but has "
            f"{count[count != np.round(count)][0]:g}. Use var_weights or sampling_weights."
        )
    columns = response.values, response.trials, variance, count
    sample = Sample(*columns, _read_design(frame), response.event, precision=variance)
    if follow_up is not None:
        _, status, entry, event_label = follow_up
        sample = replace(sample, status=status, entry=entry, event=event_label)
    if (strata := read_strata(frame)) is not None:
        sample = replace(sample, stratum=strata.codes.copy(), stratum_labels=strata.levels)
    sampling = sample.sampling_design.derive_weights(frame) if sampling is None else sampling
    return sample if sampling is None else sample.with_sampling(sampling)
