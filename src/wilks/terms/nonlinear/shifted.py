"""An ``nl()`` term whose parameters have random effects, held at given values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices
from wilks.errors import UnsupportedError
from wilks.formula.frame import ModelFrame
from wilks.terms.nonlinear.term import NonlinearTerm
from wilks.terms.random_effects import GroupingFactor
from wilks.terms.summands import ExpressionSummand
from wilks.terms.term import Inputs


class ShiftedTerm(NonlinearTerm):
    """Its last input is each row's shift of each parameter, from the ``effects`` of its levels."""

    def __init__(
        self, term: NonlinearTerm, factors: Sequence[GroupingFactor], effects: Sequence[Array]
    ) -> None:
        vars(self).update(vars(term))
        self.factors, self.effects = factors, effects

    def compute_shifts(self, codes: Sequence[Indices]) -> Array:
        """Return parameters by rows, from each factor's ``codes``. A new level has no shift."""
        names = [parameter.name for parameter in self.parameters]
        shifts = np.zeros((len(names), len(codes[0])))
        for factor, effects, levels in zip(self.factors, self.effects, codes, strict=True):
            shifts[[*map(names.index, factor.names)]] += effects[:, levels] * (levels >= 0)
        return shifts

    def read(self, frame: ModelFrame) -> Inputs:
        codes = [factor.read(frame).codes for factor in self.factors]
        return (*super().read(frame), self.compute_shifts(codes))

    def summands(self, coef: Array) -> Iterator[ExpressionSummand]:
        raise UnsupportedError(
            "The file format has no form for random effects on the parameters of nl(). Pickle the "
            "fit, or write its `report`."
        )

    def _get_group_codes(self, inputs: Inputs) -> Any:
        return super()._get_group_codes(inputs[:-1])

    def _build_arguments(self, inputs: Inputs, coef: Array) -> list[Any]:
        arguments = super()._build_arguments(inputs, coef)
        for j, shift in enumerate(inputs[-1]):
            arguments[j] = arguments[j] + shift
        return arguments
