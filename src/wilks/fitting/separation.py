"""Likelihoods without a maximum: constant levels, and separation."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Mask
from wilks.errors import IdentificationError, WilksError, format_names
from wilks.fitting.problem import PenalizedProblem
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.linalg.matrices import InformationMatrix
from wilks.parallel.partitioned_array import map_rows
from wilks.parallel.partitions import sum_over_rows
from wilks.problem import Point
from wilks.solvers.tangent import SolverStalledError
from wilks.terms.effect_columns import EffectColumns
from wilks.terms.fixed_effects import FixedEffect

MIN_RELATIVE_PENALTY = 1e-7
"""A λ below this fraction of its initial value has vanished."""

ALLOWED_FACTORS = ContextVar[frozenset[Expression] | None]("allowed_factors", default=None)
"""The only factors whose levels may be set aside, so that a saved fit is repeated as it was."""

DROPS_SEPARATED_ROWS = ContextVar("drops_separated_rows", default=True)
"""False to repeat a saved fit that gave Firth's estimates where only its factors separate rows."""

MAX_CONVERGED_CHANGE = 0.005
"""A Newton step from the maximum that moves any predictor by more than this shows separation."""

MAX_INFORMATION_LOSS = 1e10
"""Beyond this, rounding hides the diverging direction from Newton's steps, which then stall."""

MIN_HIDDEN_LOSS, LOST_FRACTION = 1e6, 1e-9
"""From this loss, diverging directions are also sought by their information, since rounding in the
sums over other rows can hide them from a step."""


class SeparationError(WilksError):
    """The criterion keeps rising as the coefficients of ``terms`` go to infinity.

    If those are all fixed effects, ``rows`` marks the rows whose means go to a limit.
    """

    def __init__(self, terms: list[str], rows: Mask | None = None) -> None:
        super().__init__(f"The response is separated by {format_names(terms)}.")
        self.terms, self.rows = terms, rows


class DroppedLevels(NamedTuple):
    """Levels of a factor in which the response never leaves one of its limits.

    A limit of NaN marks a level that lost its rows otherwise, as a singleton does.
    """

    factor: Expression
    label: str
    limits: dict[str, float]
    rows: int

    @property
    def notice(self) -> str:
        return (
            f"The response is constant at its limit in level{'s' * (len(self.limits) > 1)} "
            f"{format_names(self.limits, 5)} of {self.label}, so {self.rows} rows, which say "
            "nothing of the other parameters, were set aside."
        )


def find_constant_levels(
    effects: Sequence[FixedEffect], frame: ModelFrame, y: Array, limits: Sequence[float]
) -> tuple[DroppedLevels, Mask] | None:
    """The constant levels of the finest factor that has any, and the rows outside them.

    A factor that would be left with a single level is kept whole for Firth's fit, since its
    contrast is then likely to be what the user asked for.
    """
    for effect in sorted(effects, key=lambda e: (-len(frame.factor(e.factor).levels), e.label)):
        if (allowed := ALLOWED_FACTORS.get()) is not None and effect.factor not in allowed:
            continue
        factor = frame.factor(effect.factor)
        level_limits = np.full(len(factor.levels), np.nan)
        for limit in limits:
            count = partial(np.bincount, minlength=len(level_limits))
            level_limits[sum_over_rows(count, factor.codes, y != limit) == 0] = limit
        varies = np.isnan(level_limits)
        if 2 <= varies.sum() < len(varies):
            retained = map_rows(varies.take, factor.codes)
            dropped = {factor.levels[j]: float(level_limits[j]) for j in np.flatnonzero(~varies)}
            row_count = int((~retained).sum())
            return DroppedLevels(effect.factor, effect.label, dropped, row_count), retained
    return None


def check_separation(problem: PenalizedProblem, point: Point, gram: InformationMatrix) -> None:
    """Raise `SeparationError` if Newton's steps go on moving rows after the criterion converged.

    ``gram`` holds cross-products under fixed weights. Only when some direction has lost nearly
    all of that information is a pass over the rows needed.
    """
    problem.check_boundary(point)
    if not problem.can_separate or problem.firth:
        return
    information_loss = point.inverse.compute_trace(gram) / (1000 + 10 * len(point.coef))
    if information_loss > 1 and len(problem.family.limits) == 2:
        # Rare events leave every direction little information, whether or not it separates.
        rate = float(problem.sample.y.mean())
        information_loss *= min(1, 20 * rate * (1 - rate)) if 0 < rate < 1 else 1
    # An approximate trace misses a direction that spans several levels, but the last step shows it.
    if information_loss < 1 and (point.inverse.has_exact_leverages or _has_settled(point)):
        return
    # A curve that separates the response shows as a λ that REML drives towards zero.
    predictor = problem.design.predictor
    initial = predictor.penalty.compute_initial_parameters(gram.get_diagonal())
    is_small = problem.smoothing_parameters < MIN_RELATIVE_PENALTY * initial
    if terms := list(compress(predictor.penalty_terms, is_small & predictor.penalty.is_free)):
        raise SeparationError([term.label for term in terms])
    has_stalled = False
    try:
        point = problem.solve(problem.evaluate(problem.solve(point).coef), approximate=True)
    except SolverStalledError as error:
        point, has_stalled = error.point or point, True
    except IdentificationError:
        pass  # The information vanished on the way, and the last step shows the direction.
    step = point.inverse.solve(point.score)
    is_moving = problem.compute_max_predictor_change(point.coef, step) > MAX_CONVERGED_CHANGE
    effects = {term.label for term in predictor.terms if isinstance(term, EffectColumns)}
    can_cancel = effects or problem.family.stratified or predictor.count > 1
    if can_cancel and not is_moving and information_loss > MIN_HIDDEN_LOSS:
        step = _project_on_lost_directions(point, gram)
        is_moving = problem.compute_max_predictor_change(point.coef, step) > MAX_CONVERGED_CHANGE
    if is_moving or (has_stalled and information_loss > MAX_INFORMATION_LOSS):
        names = find_separating_terms(problem, step, gram)
        can_drop_rows = is_moving and problem.family.limits and DROPS_SEPARATED_ROWS.get()
        # The rows of a partial likelihood interact, so a diverging one still informs the others.
        if problem.family.stratified or not (can_drop_rows and effects.issuperset(names)):
            raise SeparationError(names)
        changes = problem.design.predict(point.coef + step) - problem.design.predict(point.coef)
        raise SeparationError(names, abs(changes) > MAX_CONVERGED_CHANGE)


def _project_on_lost_directions(point: Point, gram: InformationMatrix) -> Array:
    """The part of the coefficients that has under `LOST_FRACTION` of the information ``gram``."""
    ridge = gram.scale_by(LOST_FRACTION)
    return (point.information + ridge).factorize().solve(ridge.dot(point.coef))


def _has_settled(point: Point) -> bool:
    """Whether the solver's last step barely moved any absorbed level."""
    if point.expansion_coef is None:
        return False
    step = (point.coef - point.expansion_coef)[len(point.penalty) :]
    return bool(np.abs(step).max() < MAX_CONVERGED_CHANGE)


def find_separating_terms(
    problem: PenalizedProblem, step: Array, gram: InformationMatrix
) -> list[str]:
    """The columns and terms that a diverging ``step`` moves."""
    column_norms = np.sqrt(gram.get_diagonal())
    names = problem.design.predictor.find_involved_names(step, column_norms)
    return [name for name in names if name != "Intercept"] or names
