"""Which rows a regression is fitted to, once those that factors fit perfectly are set aside."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from wilks.arrays import Array, Mask
from wilks.errors import DataError, IdentificationError
from wilks.fitting.sample import read_sample, select_usable_rows
from wilks.fitting.separation import DroppedLevels, SeparationError, find_constant_levels
from wilks.fitting.uninformative_levels import find_lost_levels, find_uninformative_levels
from wilks.formula.coding import ColumnSpec, build_column_specs
from wilks.formula.frame import ModelFrame
from wilks.losses.family import Family
from wilks.terms.fixed_effects import find_fixed_effects


@dataclass(frozen=True)
class RowSelection:
    """The rows that remain, and why the others were set aside.

    Attributes
    ----------
    dropped_terms : frozenset of str
        The labels of the dummies that the ``dropped_levels`` leave redundant.
    absorbed_count : int
        The rows in singleton or constant levels of the factors after '|'.
    separated_count : int
        The rows that only several fixed effects together separate.
    """

    frame: ModelFrame
    dropped_levels: tuple[DroppedLevels, ...] = ()
    dropped_terms: frozenset[str] = frozenset()
    absorbed_count: int = 0
    separated_count: int = 0

    def filter_rows(self, kept: Mask) -> RowSelection:
        frame = select_usable_rows(self.frame.formula, self.frame.filter_rows(kept))
        return replace(self, frame=frame)

    def list_notices(self) -> list[str]:
        notices = [dropped.notice for dropped in self.dropped_levels if dropped.rows]
        separated = (
            f"The fixed effects together separate {self.separated_count} rows, whose means tend to "
            "a limit and which say nothing of the other parameters, so those were set aside."
        )
        return notices + [separated] * bool(self.separated_count)

    def describe_dropped_rows(self) -> dict[str, str]:
        """The line of the summary on the rows that the fixed effects fit perfectly."""
        has_limits = any(dropped.rows for dropped in self.dropped_levels)
        singletons = "singleton" if self.absorbed_count == 1 else "singletons"
        reason = "in singleton or constant levels" if has_limits else singletons
        counts = {reason: self.absorbed_count, "separated": self.separated_count}
        text = ", ".join(f"{count} {reason}" for reason, count in counts.items() if count)
        return {"Set aside": text} if text else {}


def fit_informative_rows[Result](
    usable: ModelFrame, family: Family, fit_rows: Callable[[ModelFrame, frozenset[str]], Result]
) -> tuple[RowSelection, Result]:
    """Call ``fit_rows`` on a frame and the terms to omit, until no effects separate rows."""
    fallback = _drop_absorbed_rows(RowSelection(usable), family)
    selection = _drop_constant_levels(fallback, family)
    can_fall_back = selection is not fallback
    while True:
        try:
            result = fit_rows(selection.frame, selection.dropped_terms)
            break
        except SeparationError as error:
            if error.rows is None:
                raise
            count = selection.separated_count + int(error.rows.sum())
            selection = replace(selection.filter_rows(~error.rows), separated_count=count)
            selection = _drop_constant_levels(_drop_absorbed_rows(selection, family), family)
        except IdentificationError:
            if not can_fall_back:
                raise
            # The remaining rows do not determine the model, so Firth's penalty is used.
            selection, can_fall_back = fallback, False
    lost = find_lost_levels(usable, selection.frame, selection.dropped_levels)
    return replace(selection, dropped_levels=(*selection.dropped_levels, *lost)), result


def code_without(
    frame: ModelFrame, dropped: frozenset[str], counts: Array | None
) -> list[ColumnSpec]:
    """Code the linear terms but those labelled ``dropped``."""
    linear = tuple(term for term in frame.formula.linear if term.label not in dropped)
    return build_column_specs(replace(frame.formula, linear=linear), frame, counts)


def _drop_absorbed_rows(selection: RowSelection, family: Family) -> RowSelection:
    if not (frame := selection.frame).formula.fixed_effects:
        return selection
    sample = read_sample(frame.formula, frame, family)
    constant, kept = find_uninformative_levels(frame, sample, family)
    if kept is None:
        return selection
    selection = selection.filter_rows(kept)
    count = selection.absorbed_count + frame.size - selection.frame.size
    dropped_levels = *selection.dropped_levels, *constant
    return replace(selection, dropped_levels=dropped_levels, absorbed_count=count)


def _drop_constant_levels(selection: RowSelection, family: Family) -> RowSelection:
    """Set aside constant levels of the terms until none is left, since some expose others."""
    formula = selection.frame.formula
    while family.limits:
        frame, dropped = selection.frame, selection.dropped_terms
        sample = read_sample(formula, frame, family)
        y = sample.outcome
        if y[0] in family.limits and (y == y[0]).all():
            raise DataError(
                f"The response '{formula.response}' is the same in every row used, so there is "
                f"nothing for the {family.name} family to explain. Check its coding."
            )
        try:
            effects = find_fixed_effects(code_without(frame, dropped, sample.count), frame)
        except IdentificationError:
            break  # Fitting these rows raises it again.
        if (constant := find_constant_levels(effects, frame, y, family.limits)) is None:
            break
        aside, kept = constant
        means = {level: family.predict_at_limit(limit) for level, limit in aside.limits.items()}
        aside = aside._replace(limits=means)
        dummies = next(effect.dummies for effect in effects if effect.label == aside.label)
        remaining = [d.label for j, d in enumerate(dummies, 1) if str(j) not in aside.limits]
        # If the baseline is set aside the next level replaces it, as in a factor.
        dropped |= {d.label for d in dummies}.difference(remaining["0" in aside.limits :])
        selection = replace(selection, dropped_levels=(*selection.dropped_levels, aside))
        selection = replace(selection.filter_rows(kept), dropped_terms=dropped)
        selection = _drop_absorbed_rows(selection, family)
    return selection
