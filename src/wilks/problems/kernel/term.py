"""``kernel(u, h=, estimator=)`` as a formula gives it, and what may stand beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from wilks.errors import FormulaError, IdentificationError, UnsupportedError
from wilks.fitting.sample import Sample
from wilks.formula.coding import ColumnSpec, build_column_specs
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.losses.family import Family
from wilks.sampling.multiway import MultiwayClusters
from wilks.sampling.registry import choose_design
from wilks.sampling.replicates import ReplicateWeights
from wilks.terms import options
from wilks.terms.builder import build_model_matrix
from wilks.terms.model_matrix import ModelMatrix
from wilks.terms.term import TermContext

ESTIMATORS = ("profile", "linear", "difference", "pairwise")

MAX_ENTRIES = 2e8
"""The limit on rows times parameters. Removing the curve makes every column dense."""


@dataclass(frozen=True)
class KernelTerm:
    """The term's arguments. ``bandwidth`` (h) is None if the data are to choose it."""

    label: str
    variable: Expression
    is_date: bool
    bandwidth: float | None
    estimator: str


def read_kernel(frame: ModelFrame, family: Family) -> KernelTerm:
    """The formula's one kernel term. Refuses the models that a kernel profile cannot fit."""
    specials = frame.formula.specials
    special = next(candidate for candidate in specials if candidate.kind == "kernel")
    options.check_options(special, ("h", "estimator"))
    if len(special.arguments) != 1:
        raise FormulaError(f"{special.label} must have one variable, as in kernel(u, h=0.1).")
    (variable,) = special.arguments
    if not family.quadratic:
        raise UnsupportedError(
            f"{special.label} is fitted by least squares, so it cannot take the {family.name} "
            f"family. Write s({variable.text}) instead."
        )
    if issubclass(choose_design(frame.roles), MultiwayClusters | ReplicateWeights):
        raise UnsupportedError(
            f"The bands of {special.label} cannot allow for several `cluster` columns, `cluster` "
            f"with `time`, or `replicate_weights`. Write s({variable.text}) instead."
        )
    for other in specials:
        if other is not special and other.kind != "nl":
            raise UnsupportedError(
                f"{special.label} can stand beside linear terms and nl() only, and the formula "
                f"also has {other.label}. Write each curve with s(), as in s({variable.text})."
            )
    if any(term.variables == (variable,) for term in frame.formula.linear):
        raise IdentificationError(
            f"'{variable.text}' is both a linear term and the variable of {special.label}, "
            "which holds that line already. Remove the linear term."
        )
    estimator = options.get_choice(special, "estimator", ESTIMATORS, "profile")
    if estimator == "difference" and frame.get_extra_numeric("freq_weights") is not None:
        raise UnsupportedError(
            "estimator='difference' depends on the order of repeated rows, so it cannot take "
            "freq_weights. Use the default estimator."
        )
    bandwidth = options.number(special, "h", 0)
    if bandwidth == 0:
        raise FormulaError(f"In {special.label}, h must be above zero. Or leave it out.")
    return KernelTerm(special.label, variable, frame.is_date(variable), bandwidth, estimator)


def build_parametric_part(
    frame: ModelFrame, sample: Sample, start: Mapping[str, Any], bounds: Mapping[str, Any]
) -> tuple[ModelMatrix, list[ColumnSpec]]:
    """The terms beside the kernel. The curve holds the constant, even after ``0 +``."""
    pieces = build_column_specs(replace(frame.formula, intercept=True), frame, sample.count)
    context = TermContext(sample.count, start, bounds)
    design = build_model_matrix(frame, pieces, context, constant=False)
    if design.size * design.predictor.size > MAX_ENTRIES:
        raise UnsupportedError(
            f"kernel() cannot absorb a factor's levels, and {design.predictor.size:,} columns of "
            f"{design.size:,} rows are too many to hold. Write the curve with s() instead."
        )
    return design, pieces
