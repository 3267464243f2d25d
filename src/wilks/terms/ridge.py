"""``ridge(a, b, ...)``: linear columns under one penalty on their squared coefficients."""

from collections.abc import Iterator

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import FormulaError, IdentificationError
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.formula.parts import format_variable_label
from wilks.formula.transforms import freeze_transforms
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.terms import options
from wilks.terms.summands import Product, number
from wilks.terms.term import Columns, Inputs, SpecialTerm, TermContext


class RidgeTerm(SpecialTerm):
    """Columns stored at unit standard deviation, so that their units do not matter.

    With ``scale=False`` the penalty is on the coefficients in the columns' own units.
    """

    has_penalized_parameters = True

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        options.check_options(special, ("sp", "scale"))
        self.label, self.names = special.label, tuple(map(format_variable_label, special.arguments))
        if not self.names:
            raise FormulaError("ridge() needs one or more columns, as in ridge(a, b, c).")
        freq_weights = context.freq_weights
        self.variables = [freeze_transforms(v, frame, freq_weights) for v in special.arguments]
        self.dense = len(self.names)
        self.smoothing_parameter = options.number(special, "sp", 0)
        self.centre, self.scale = np.zeros(self.dense), np.ones(self.dense)
        for j, variable in enumerate(self.variables):
            column = frame.numeric(variable)
            if column.min() == column.max():
                raise IdentificationError(
                    f"The column '{self.names[j]}' of ridge() is constant in the rows used. "
                    "Remove it."
                )
            mean = np.average(column, weights=freq_weights)
            self.scale[j] = np.sqrt(np.average((column - mean) ** 2, weights=freq_weights))
            self.centre[j] = mean if frame.formula.intercept else 0
        self.origin_columns = -self.centre / self.scale
        scaled = "scale" not in special.options or options.get_flag(special, "scale")
        self.penalty_diagonal = np.ones(self.dense) if scaled else self.scale**-2

    def read(self, frame: ModelFrame) -> Inputs:
        columns = np.array([frame.numeric(variable) for variable in self.variables])
        columns -= self.centre[:, None]
        columns /= self.scale[:, None]
        return (columns,)

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        return Columns(inputs[0])

    def get_component_slices(self) -> dict[str, slice]:
        short_label = f"ridge({', '.join(self.names[:3])}, ...)"
        return {short_label if self.dense > 4 else self.label: slice(0, self.size)}

    def penalties(self) -> list[DiagonalPenalty]:
        penalty = DiagonalPenalty(self.penalty_diagonal, self.smoothing_parameter)
        return [] if self.smoothing_parameter == 0 else [penalty]

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        value, gradient = super().evaluate_parameter(position, coef)
        return value / self.scale[position], gradient / self.scale[position]

    def summands(self, coef: Array) -> Iterator[Product]:
        columns = map(number, self.names, self.variables, strict=False)
        for column, slope, centre in zip(columns, coef / self.scale, self.centre, strict=True):
            yield Product(self.label, [column], np.array([slope]), centre)
