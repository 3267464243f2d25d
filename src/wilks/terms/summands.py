"""The serializable forms of a fitted term's contribution to the predictor.

A saved file holds these and no term, so a new term needs no new format.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import DataError
from wilks.formula.expression import Expression
from wilks.formula.factor import recode
from wilks.formula.frame import ModelFrame
from wilks.formula.transforms import NumericColumn
from wilks.terms.bases.basis import Basis

ESTIMABILITY_TOLERANCE = 1e-6
"""A sum is zero up to rounding if it is below this fraction of its addends' absolute sum."""


class FactorMargin(NamedTuple):
    """The indicators of a factor's levels. ``on_unknown_level`` is "error" or "zero"."""

    label: str
    variable: Expression
    levels: Sequence[str]
    on_unknown_level: str = "error"


class BasisMargin(NamedTuple):
    """A basis in a weighted sum of centred variables, and the range that it was fitted on."""

    basis: Basis
    variables: Sequence[Expression]
    centres: Array
    weights: Array
    fitted_range: tuple[float, float]


Margin = NumericColumn | FactorMargin | BasisMargin


class Product(NamedTuple):
    """Σ weights[i, j, …]·(aᵢ·bⱼ·… − centre), where aᵢ, bⱼ, … are the margins' functions."""

    label: str
    margins: Sequence[Margin]
    weights: Array
    centre: float = 0.0


class FittedParameter(NamedTuple):
    """A parameter's value, or its value in each level of ``group``."""

    name: str
    values: Array
    group: Expression | None = None
    levels: Sequence[str] = ()


class ExpressionSummand(NamedTuple):
    """An expression in columns and parameters."""

    expression: Expression
    parameters: Sequence[FittedParameter]


class EmpiricalCurve(NamedTuple):
    """A curve that only the fitted values ``fitted_points`` of its variable define.

    With ``has_jumps``, its value at one of them may differ from its limits there.
    """

    label: str
    variable: Expression
    curve: Callable[[Array], Array]
    fitted_points: Array
    has_jumps: bool


class FactorConnectivity(NamedTuple):
    """Two factors, and each level's connected component in the graph whose edges are the rows.

    Within a component, moving a constant from one factor's effects to the other's changes no
    fitted value. So the sum of two effects is identified only within a component.
    """

    factors: tuple[FactorMargin, FactorMargin]
    components: tuple[Indices, Indices]

    def validate_rows(self, frame: ModelFrame) -> None:
        """Raise if a row's two levels lie in different components."""
        first, second = self.factors
        left, right = (recode(frame.factor(f.variable), f.levels, f.label) for f in self.factors)
        if len(rows := np.flatnonzero(self.components[0][left] != self.components[1][right])):
            raise DataError(
                f"No fitted rows connect level '{first.levels[left[rows[0]]]}' of {first.label} "
                f"with level '{second.levels[right[rows[0]]]}' of {second.label}, so the fit does "
                "not determine the sum of their effects. Correct or remove rows with such pairs."
            )


class NullVector(NamedTuple):
    """Products and a constant that sum to zero in exactly the estimable rows."""

    label: str
    products: Sequence[Product]
    constant: float


type Summand = Product | ExpressionSummand | EmpiricalCurve | Constraint | float
type Constraint = FactorConnectivity | NullVector
"""Adds nothing to the predictor, and rejects rows whose prediction is not estimable."""


def check_estimable(label: str, addends: Sequence[Array]) -> None:
    """Raise if the ``addends`` of a `NullVector` do not sum to zero in every row."""
    tolerance = ESTIMABILITY_TOLERANCE * np.abs(addends).sum(0)
    if count := np.count_nonzero(np.abs(np.sum(addends, 0)) > tolerance):
        raise DataError(
            f"{count} rows have a combination of levels of {label} that the fitted rows do not "
            "determine, such as an empty cell. Remove those rows, or merge levels."
        )


def number(label: str, variable: Expression) -> NumericColumn:
    """Return a numeric margin that also accepts dates, as days."""
    return NumericColumn(label, variable, is_date=True)
