"""The options of ``wilks fit`` that define the model and its intervals."""

import csv
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from wilks.cli.options import define_option
from wilks.errors import OptionError
from wilks.options import validate_choice, validate_count, validate_reps
lazy from wilks.inference.analysis import METHODS
lazy from wilks.inference.covariance import COV_TYPES
lazy from wilks.losses.registry import FAMILIES

_ASSIGNMENT = re.compile(r"[^-~=][^~=]*=[^~=/]*")

FAMILY_OPTIONS = {
    "link": ("binomial", "ordinal"),
    "ties": ("cox",),
    "quantile": ("quantile",),
    "levels": ("ordinal", "multinomial"),
    "left": ("tobit",),
    "right": ("tobit",),
    "power": ("tweedie",),
}
"""The options that become arguments of a family, and the families that take each."""


@dataclass(kw_only=True)
class ModelOptions:
    """The options that become arguments of `wilks.fit`."""

    family: str | None = define_option("NAME", "gaussian (the default), binomial, poisson, ...")
    link: str | None = define_option("NAME", "logit, probit, cloglog, log or identity.")
    formulas: list[str] = define_option("NAME=FORMULA", 'As in "zero=~ z". Repeatable.', ())
    levels: str | None = define_option("A,B,C", "The response's levels, lowest first.")
    left: float | None = define_option("NUMBER", "Tobit: the lower limit; 0. -inf for none.")
    right: float | None = define_option("NUMBER", "Tobit: the upper limit.")
    power: float | None = define_option("NUMBER", "Tweedie: fix the power.")
    ties: str | None = define_option("NAME", "Cox: efron (the default) or breslow.")
    quantile: list[float] = define_option(
        "LEVEL", "Fit this quantile, such as 0.9. Repeatable.", ()
    )
    trials: str | None = define_option("COLUMN", "Trials behind each binomial count.")
    cluster: list[str] = define_option("COLUMN", "Labels of independent groups. Repeatable.", ())
    time: str | None = define_option("COLUMN", "Orders rows that depend over time.")
    freq_weights: str | None = define_option("COLUMN", "Times each row occurs.")
    var_weights: str | None = define_option("COLUMN", "Each row's precision.")
    sampling_weights: str | None = define_option("COLUMN", "Survey weights.")
    strata: str | None = define_option("COLUMN", "A survey's strata.")
    fpc: str | None = define_option("COLUMN", "Each stratum's population size.")
    subpopulation: str | None = define_option("CONDITION", "As --where, but keeps the design.")
    replicate_weights: list[str] = define_option("COLUMN", "Repeat it for each replicate.", ())
    replicate_scale: float | None = define_option("NUMBER", "The factor on their sum of squares.")
    start: list[str] = define_option("NAME=NUMBER", "For nl(), as in b1=30. Repeatable.", ())
    bounds: list[str] = define_option("NAME=LOWER:UPPER", "As in b=0:100 or b=0:. Repeatable.", ())
    learner: list[str] = define_option(
        "NAME", "For ml(): lasso, splines, boosting. Repeatable.", ()
    )
    folds: str | None = define_option("COUNT|COLUMN", "For ml(): 5, or each row's fold.")
    fold_seed: int | None = define_option("NUMBER", "For ml(): the seed of folds and learners; 0.")

    @property
    def numeric_columns(self) -> tuple[str | None, ...]:
        weights = self.freq_weights, self.var_weights, self.sampling_weights
        folds = None if self.folds is None or self.folds.isdecimal() else self.folds
        return self.trials, self.time, self.fpc, folds, *weights, *self.replicate_weights

    @property
    def label_columns(self) -> list[str]:
        return [*self.cluster, *([self.strata] if self.strata else [])]

    def build_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `wilks.fit` for the options that were given."""
        arguments = vars(self) | dict.fromkeys(FAMILY_OPTIONS) | {"family": self._parse_family()}
        arguments["formulas"] = self.parse_formulas() or None
        arguments["cluster"] = list(self.cluster) or None
        arguments["replicate_weights"] = list(self.replicate_weights) or None
        arguments["learner"] = list(self.learner) or None
        arguments["seed"] = arguments.pop("fold_seed")
        if self.folds is not None and self.folds.isdecimal():
            arguments["folds"] = int(self.folds)
        arguments["start"] = parse_start_values(self.start) or None
        arguments["bounds"] = parse_bounds(self.bounds) or None
        return {name: value for name, value in arguments.items() if value is not None}

    def parse_formulas(self) -> dict[str, str]:
        return _parse_assignments(self.formulas, '--formulas takes NAME=FORMULA, as in "zero=~ z"')

    def _parse_family(self) -> object:
        """Without ``--family``, an option implies the first family that takes it."""
        given = {name: value for name in FAMILY_OPTIONS if (value := vars(self)[name]) is not None}
        if not self.quantile:
            given.pop("quantile", None)
        if not given:
            return self.family
        candidates = [f for f in FAMILIES if all(f in FAMILY_OPTIONS[name] for name in given)]
        flags = " and ".join(f"--{name}" for name in given)
        if not candidates:
            raise OptionError(f"{flags} belong to different families. Give one.")
        if self.family not in (None, *candidates):
            families = " or ".join(candidates)
            raise OptionError(f"{flags} goes with --family {families}, not with '{self.family}'.")
        if "levels" in given:
            given["levels"] = [level.strip() for level in next(csv.reader([given["levels"]]))]
        if "quantile" in given:
            levels = given.pop("quantile")
            given["level"] = levels if len(levels) > 1 else levels[0]
        return FAMILIES[self.family or candidates[0]](**given)


@dataclass(kw_only=True)
class IntervalMethodOptions:
    """The options that become arguments of `Fit.table` and `Fit.summary`."""

    method: str | None = define_option("NAME", "calibrated (default), wald, profile or bootstrap.")
    cov_type: str | None = define_option(
        "NAME", "nonrobust, HC0 to HC3, CR0 to CR3, HAC, DK or survey. Alone, means wald."
    )
    reps: int | None = define_option("COUNT", "Replicates of the bootstrap; 1000.")
    seed: int | None = define_option("NUMBER", "The bootstrap's seed; 0.")

    def __post_init__(self) -> None:
        if (self.reps, self.seed) != (None, None) and self.method != "bootstrap":
            raise OptionError("--reps and --seed are for the bootstrap. Add --method bootstrap.")
        validate_choice("--method", self.method or "wald", METHODS)
        validate_choice("--cov-type", self.cov_type or "HC0", COV_TYPES)
        validate_reps(2 if self.reps is None else self.reps)
        validate_count("--seed", self.seed or 0, 0)

    def build_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def expand_repeated_options(arguments: Iterable[str]) -> list[str]:
    """Repeat ``--start`` or ``--bounds`` before each further value: Typer's options take one.

    Examples
    --------
    >>> expand_repeated_options(["--start", "a=1", "b=2", "y~nl(a*x^b)"])
    ['--start', 'a=1', '--start', 'b=2', 'y~nl(a*x^b)']
    """
    expanded: list[str] = []
    for argument in arguments:
        follows_value = len(expanded) > 1 and expanded[-2] in ("--start", "--bounds")
        if follows_value and _ASSIGNMENT.fullmatch(argument):
            expanded.append(expanded[-2])
        expanded.append(argument)
    return expanded


def parse_start_values(arguments: Iterable[str]) -> dict[str, float]:
    """Read the values of ``--start``.

    Examples
    --------
    >>> parse_start_values(["b1=30", "b2=-5e2"])
    {'b1': 30.0, 'b2': -500.0}
    """
    usage = "--start takes NAME=NUMBER, as in --start b1=30 --start b2=500"
    assignments = _parse_assignments(arguments, usage)
    return {name: _parse_number(text, usage) for name, text in assignments.items()}


def parse_bounds(arguments: Iterable[str]) -> dict[str, tuple[float, float]]:
    """Read the values of ``--bounds``. An omitted bound is infinite.

    Examples
    --------
    >>> parse_bounds(["b1=-1:1", "b2=0:"])
    {'b1': (-1.0, 1.0), 'b2': (0.0, inf)}
    """
    usage = "--bounds takes NAME=LOWER:UPPER, as in --bounds b1=0:100 or --bounds b2=0:"
    bounds = {}
    for name, text in _parse_assignments(arguments, usage).items():
        lower, colon, upper = text.partition(":")
        if not colon:
            raise OptionError(f"'{text}' has no colon. {usage}")
        bounds[name] = (_parse_number(lower or "-inf", usage), _parse_number(upper or "inf", usage))
    return bounds


def _parse_assignments(arguments: Iterable[str], usage: str) -> dict[str, str]:
    values = {}
    for argument in arguments:
        name, equals, value = (part.strip() for part in argument.partition("="))
        if not (name and equals):
            raise OptionError(f"'{argument}' cannot be read. {usage}")
        if name in values:
            raise OptionError(f"'{name}' is given twice. {usage}")
        values[name] = value
    return values


def _parse_number(text: str, usage: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise OptionError(f"'{text}' is not a number. {usage}")
    return number
