"""A formula's own columns, kept so that one of them can be changed and the model read again."""

from dataclasses import replace

import numpy as np

from wilks.arrays import Indices
from wilks.formula.columns import Column
from wilks.formula.expression import Expression
from wilks.formula.frame import ModelFrame
from wilks.parallel.partitions import find_partitions

MAX_CACHED_VALUES = 4_000_000
"""A fit keeps a copy of its covariates up to this many values, which is 32 MB."""


class Covariates(ModelFrame):
    """A frame of the columns that prediction needs."""

    @classmethod
    def from_frame(cls, frame: ModelFrame) -> Covariates:
        """Without a copy."""
        used = {name for expression in frame.formula.predictors for name in expression.names}
        columns = {n: column for n, column in frame.get_contents().columns.items() if n in used}
        fitted = frame.fitted_types or frame.column_types
        formula, rows = frame.formula, frame.row_indices
        return cls(formula, frame.index, frame.functions, columns, {}, {}, rows, {}, fitted)

    @classmethod
    def copy_if_small(cls, frame: ModelFrame, rows: Indices | None) -> Covariates | None:
        """A copy of ``rows`` of the user's table, or of all; None if large or in partitions."""
        if find_partitions(frame) is not None:
            return None
        shared = cls.from_frame(frame)
        if rows is None and not frame.shares_user_memory:
            return shared
        if frame.size * len(shared.columns) > MAX_CACHED_VALUES:
            return None
        indices = np.arange(frame.size) if rows is None else rows
        if rows is not None and frame.row_indices is not None:
            inverse = np.empty(frame.total_rows, int)
            inverse[frame.rows] = np.arange(frame.size)
            indices = inverse[rows]
        return cls.from_frame(shared.take(indices))

    @property
    def columns(self) -> dict[str, Column]:
        return dict(self._columns)

    @property
    def factors(self) -> tuple[Expression, ...]:
        """The expressions that have been read as factors so far."""
        return tuple(self._factors)

    def with_column(self, name: str, column: Column) -> Covariates:
        return replace(self, _columns={**self._columns, name: column}, _factors={})
