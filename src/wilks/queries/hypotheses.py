"""Tests and confidence regions, from the text of a hypothesis to its statistic."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from wilks.arrays import Array
from wilks.errors import FormulaError, OptionError, UnsupportedError, suggest_name
from wilks.formula.parser import parse_formula
from wilks.inference.analysis import Analysis, InferenceMethod, calibrate_targets
from wilks.inference.bootstrap import BootstrapPlan
from wilks.inference.bootstrap_intervals import run_bootstrap_test
from wilks.inference.contrast_test import run_contrast_test
from wilks.inference.covariance import compute_covariance
from wilks.inference.estimability import validate_estimable
from wilks.inference.interval import LinearizedTargets
from wilks.inference.joint import JointTestResult, run_restricted_test, run_wald_test
from wilks.inference.leverage import has_known_variance
from wilks.inference.reduced_form import run_overidentification_test
from wilks.inference.region import Region
from wilks.inference.reported import (
    CALIBRATED,
    compute_calibrated_covariance,
    compute_estimates,
    get_centred_intervals,
)
from wilks.inference.restricted import Restriction, WhitenedRestriction
from wilks.model import Model, TermHypothesis, TestResult, require_curves
from wilks.options import validate_choice
from wilks.problem import InstrumentedProblem, Point, Problem, Target
from wilks.problems.formula_model import FormulaModel
from wilks.queries import type_two
from wilks.queries.estimates import compute_target_covariance
from wilks.queries.labels import match_label
from wilks.targets import find_restrictions
lazy from wilks.inference.weak_instruments import run_instrumented_test
lazy from wilks.problems.regression.multiple.extensions import build_proportional_odds_hypothesis
lazy from wilks.problems.regression.quantile_levels import QuantileLevelsModel
lazy from wilks.queries.quantile_levels import build_slope_differences
lazy from wilks.queries.survival.proportional_hazards import ProportionalHazardsCheck

NULLS = ("constant", "linear")
SPECIFICATION_TESTS = ("overidentification", "proportional_hazards")


class NamedHypothesis(NamedTuple):
    """That ``targets`` are zero, in the model's problem or in an auxiliary one."""

    text: str
    problem: Problem
    point: Point
    targets: list[Target]


class HypothesisModel(Model):
    """A model with hypotheses of its own, which every method of inference can test."""

    def build_named_hypothesis(self, name: str) -> NamedHypothesis | None:
        return None


def run_test(
    model: Model,
    analysis: Analysis,
    hypothesis: str,
    null: str,
    method: InferenceMethod,
    plan: BootstrapPlan,
) -> TestResult:
    if not isinstance(hypothesis, str):
        raise OptionError(f"A hypothesis is text, as in 'a = 0, b = c', not {hypothesis!r}.")
    validate_choice("null", null, NULLS)
    label = (
        match_label(model.summarize_curves(), hypothesis)
        if isinstance(model, QuantileLevelsModel)
        else None
    )
    if label is None:
        return _run_model_test(model, analysis, hypothesis, null, method, plan)
    level, term = model.resolve_curve(label)
    result = _run_model_test(level, Analysis(level.problem, level.point), term, null, method, plan)
    return replace(result, hypothesis=result.hypothesis.replace(term, label, 1))


def _run_model_test(
    model: Model,
    analysis: Analysis,
    hypothesis: str,
    null: str,
    method: InferenceMethod,
    plan: BootstrapPlan,
) -> TestResult:
    known_names = (*model.tests, *model.problem.names)
    if hypothesis not in known_names and (
        result := _run_named_test(model, analysis, hypothesis, method)
    ):
        return result
    term = match_label(model.get_curve_axes(), hypothesis) or _resolve_random_label(hypothesis)
    model_test = model.tests.get(hypothesis) if null == "constant" else None
    if term in (*model.get_curve_axes(), *model.summarize_curves()):
        model_test = require_curves(model).test_curve(term, null, plan.reps, plan.seed)
    if model_test is not None:
        if method.name != "calibrated" or plan.kind != BootstrapPlan.kind:
            raise OptionError(
                f"{term} has its own test ({model_test.method}). Omit `method`, `cov_type` and "
                "`kind`."
            )
        return model_test
    # One call may serve every term of a model, so `reps` is valid for any term.
    replace(plan, reps=BootstrapPlan.reps).validate_method(method.name)
    if hypothesis == "proportional_odds" and hypothesis not in model.problem.names:
        return _test_proportional_odds(model, method)
    if result := _test_term(model, analysis, term, null, method):
        return result
    if null != "constant":
        suggestion = suggest_name(term, model.get_curve_axes())
        raise OptionError(f"null='{null}' is for a curve. {suggestion}")
    plan.validate_method(method.name)
    if hypothesis == "equal_slopes" and isinstance(model, QuantileLevelsModel):
        targets = build_slope_differences(model)
    else:
        targets = find_restrictions(model.problem, hypothesis)
    outcome = _test_targets(analysis, targets, method, np.zeros(len(targets)))
    return TestResult(hypothesis, str(method), *outcome)


def _run_named_test(
    model: Model, analysis: Analysis, name: str, method: InferenceMethod
) -> TestResult | None:
    if isinstance(model, HypothesisModel) and (named := model.build_named_hypothesis(name)):
        text, problem, point, targets = named
        analysis = analysis if problem is analysis.problem else Analysis(problem, point)
        outcome = _test_targets(analysis, targets, method, np.zeros(len(targets)))
        return TestResult(text, str(method), *outcome)
    return _run_specification_test(model, name, method) if name in SPECIFICATION_TESTS else None


def _resolve_random_label(text: str) -> str:
    """Return the label of a random term however it is spelt, and any other ``text`` stripped."""
    if "|" in text:
        with suppress(FormulaError):
            formula = parse_formula(f"~ {text}", frozenset({"re"}))
            if len(formula.specials) == 1 and not formula.linear:
                return formula.specials[0].label
    return text.strip()


def _run_specification_test(model: Model, name: str, method: InferenceMethod) -> TestResult:
    if method.name not in ("calibrated", "wald"):
        raise OptionError(f"The test of {name} takes a `cov_type`, but no `method`.")
    if name == "proportional_hazards":
        return ProportionalHazardsCheck(model).run_test(method.cov_type)
    if not isinstance(model.problem, InstrumentedProblem):
        raise UnsupportedError(
            "That test needs instruments, or `solve` with more equations than parameters."
        )
    return run_overidentification_test(model.problem, model.point, method.cov_type)


def _test_proportional_odds(model: Model, method: InferenceMethod) -> TestResult:
    """The default is a score test, which needs no fit of the larger model."""
    problem, point, normals, *_ = build_proportional_odds_hypothesis(model)
    if method.name != "calibrated":
        point = problem.solve(point)
    outcome = _test_restriction(problem, point, Restriction.from_normals(normals), method)
    return TestResult("the slopes are the same at every threshold", str(method), *outcome)


def build_region(
    analysis: Analysis, targets: list[Target], method: InferenceMethod, alpha: float
) -> Region:
    if not targets:
        raise OptionError("A region needs at least one target.")
    names = [target.name for target in targets]
    if method == CALIBRATED:
        values = compute_estimates(analysis, targets, method)
        matrix = compute_calibrated_covariance(analysis, targets)
    else:
        values = LinearizedTargets.from_point(analysis.point, targets).values
        matrix = compute_target_covariance(analysis, targets, method.cov_type)
    center, shape = pd.Series(values, names), pd.DataFrame(matrix, names, names)
    compute_p_value = partial(_compute_p_value, analysis, targets, method)
    return Region(center, shape, alpha, str(method), compute_p_value)


def _compute_p_value(
    analysis: Analysis, targets: list[Target], method: InferenceMethod, values: Array
) -> float:
    return _test_targets(analysis, targets, method, values).p_value


def _test_targets(
    analysis: Analysis, targets: list[Target], method: InferenceMethod, values: Array
) -> JointTestResult:
    """The test behind both `test` and `region`. One target's is that of its interval."""
    if len(targets) > 1:
        analysis, targets = analysis.condition_targets(targets, method)
        restriction = Restriction.from_targets(targets, values)
        if method.name == "calibrated" and (outcome := run_contrast_test(analysis, restriction)):
            return outcome
        return _test_restriction(*analysis.get_solution(method), restriction, method)
    (interval,), value = get_centred_intervals(analysis, targets, method), float(values[0])
    root = interval.compute_root(value)
    # A product, since a float's power raises an error where it overflows.
    return JointTestResult(root * root, 1, interval.compute_p_value(value))


def _test_term(
    model: Model, analysis: Analysis, label: str, null: str, method: InferenceMethod
) -> TestResult | None:
    """The test of a whole term; None if ``label`` names none, or only one coefficient."""
    if not isinstance(model, FormulaModel):
        return None
    hypothesis = f"{label} is {'a line' if null == 'linear' else 'absent'}"
    if null == "constant" and (term := type_two.find_linear_term(model, label)):
        term_hypothesis = type_two.build_linear_hypothesis(model, term)
        names = [n for piece in model.pieces if piece.label == term.label for n in piece.names]
        if term_hypothesis.given is None and len(term_hypothesis.normals) == 1:
            (normal,) = term_hypothesis.normals
            contrast = Target(hypothesis, lambda coef: (float(normal @ coef), normal))
            target = (
                model.problem.target(*model.qualify_parameter(names[0]))
                if len(names) == 1
                else contrast
            )
            outcome = _test_targets(analysis, [target], method, np.zeros(1))
            return TestResult(label if label == target.name else hypothesis, str(method), *outcome)
        if method.name == "calibrated" and analysis.conditional is not None:
            analysis, term_hypothesis = _condition_hypothesis(analysis, term_hypothesis)
        problem, point = analysis.get_solution(method)
        is_parametric = True
    elif null == "constant" and label in model.problem.names:
        return None
    elif (smooth := model.build_term_hypothesis(label, null)) is not None:
        term_hypothesis = type_two.add_smooth_interactions(model, label, smooth)
        problem, point, is_parametric = term_hypothesis.problem, term_hypothesis.point, False
        if term_hypothesis.has_few_groups and method.cov_type is None:
            problem = problem.unclustered()
    else:
        return None
    normals, given = term_hypothesis.normals, term_hypothesis.given
    if given is not None:
        hypothesis += " (type II)"
        normals = _orthogonalize(problem, point, normals, given, method)
    restriction, penalized = Restriction.from_normals(normals), term_hypothesis.penalized
    if (
        is_parametric
        and method.name == "calibrated"
        and (limited := run_contrast_test(analysis, restriction))
    ):
        return TestResult(hypothesis, str(method), *limited)
    outcome = _test_restriction(problem, point, restriction, method, penalized, given)
    return TestResult(hypothesis, str(method), *outcome)


def _condition_hypothesis(
    analysis: Analysis, hypothesis: TermHypothesis
) -> tuple[Analysis, TermHypothesis]:
    """Return the hypothesis in the conditional likelihood, if its coefficients are there."""
    assert analysis.conditional is not None
    (conditional, solution), given = analysis.conditional, hypothesis.given
    if any(a is not None and a[:, ~solution.is_kept].any() for a in (hypothesis.normals, given)):
        return analysis, hypothesis
    normals = hypothesis.normals[:, solution.is_kept]
    given = None if given is None else given[:, solution.is_kept]
    return conditional, hypothesis._replace(normals=normals, given=given)


def _orthogonalize(
    problem: Problem, point: Point, normals: Array, given: Array, method: InferenceMethod
) -> Array:
    """The normals minus their regression on ``given``, in the covariance that the test uses."""
    point = problem.with_expected_information(point)
    whitened = WhitenedRestriction.from_point(point, Restriction.from_normals(given))
    given = whitened.gradients
    normals = normals - normals @ whitened.directions.T @ given
    # A penalty leaves a sandwich nearly singular, so the information then serves.
    if method.name != "wald" or (given[:, : len(point.penalty)] @ point.penalty).any():
        return normals
    validate_estimable(problem, point, whitened.directions, method.cov_type)
    matrix = compute_covariance(problem, point, np.vstack([given, normals]), method.cov_type)
    within, cross = np.split(np.nan_to_num(matrix[: len(given)]), [len(given)], axis=1)
    if np.linalg.matrix_rank(within, rtol=1e-10) < len(given):
        raise UnsupportedError(
            f"The {method.cov_type} covariance of the term's interactions is singular, so there is "
            "no type II Wald test. Use the default method."
        )
    return normals - np.linalg.solve(within, cross).T @ given


def _test_restriction(
    problem: Problem,
    point: Point,
    restriction: Restriction,
    method: InferenceMethod,
    penalized: bool = False,
    given: Array | None = None,
) -> JointTestResult:
    if not has_known_variance(problem) and problem.is_exact(point):
        raise UnsupportedError("The fit leaves no residuals to test against. Read `params`.")
    if method.plan is not None:
        return run_bootstrap_test(problem, point, restriction, method.plan)
    if isinstance(problem, InstrumentedProblem) and method == CALIBRATED and not penalized:
        calibrate = partial(calibrate_targets, problem, point)
        return run_instrumented_test(problem, point, restriction, calibrate)
    can_profile = problem.has_criterion and not problem.kinked
    if method.name == "profile" and not can_profile:
        raise UnsupportedError("This model has no smooth likelihood ratio. Use the default method.")
    # Restricted fits hold only core coefficients, not an absorbed factor's levels.
    absorbed = restriction.evaluate(point.coef)[1][:, len(point.penalty) :].any()
    if (
        not can_profile
        or (absorbed and method.name == "calibrated")
        or (method.name == "wald" and not penalized)
    ):
        return run_wald_test(problem, point, restriction, method.cov_type, penalized=penalized)
    statistic = {"calibrated": "score", "profile": "ratio", "wald": "distance"}[method.name]
    return run_restricted_test(
        problem, point, restriction, statistic, method.cov_type, penalized=penalized, given=given
    )
