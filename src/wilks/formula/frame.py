"""The complete rows of the columns that a model needs."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wilks.arrays import Array, Indices, Mask
from wilks.errors import DataError, format_names
from wilks.formula.categorical import unwrap_factor
from wilks.formula.columns import Column, read_column, validate_column_type
from wilks.formula.expression import Expression, Name
from wilks.formula.factor import Factor, factorize, recode, validate_float_levels
from wilks.formula.operations import Functions
from wilks.formula.parser import Formula
from wilks.formula.rowwise import validate_rowwise
from wilks.formula.times import resolve_times
from wilks.parallel.columns import copy_column
from wilks.sampling.design import DesignInfo

VALUE_CHECKS_ENABLED = ContextVar("value_checks_enabled", default=True)


class FrameContents(NamedTuple):
    """The columns by name, the extras by role, and the source column of each named extra."""

    columns: Mapping[str, Column]
    extras: Mapping[str, Column]
    sources: Mapping[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class ModelFrame:
    """The rows where every term has a value. Its arrays may be the user's own: never write to them.

    Values are checked when they are asked for, so rows removed by `take` raise no error.

    Attributes
    ----------
    formula : Formula
        The formula that was read, with any '.' replaced by the table's columns.
    index : pandas.Index
        The index of the user's whole table.
    row_indices : array, optional
        The positions of the kept rows in that table; None if all rows are kept, in order.
    fitted_types : mapping
        For rows to predict, the `column_types` of the rows that were fitted.
    shares_user_memory : bool
        Whether the user can still reach the arrays, and change them.
    dropped_sums : mapping
        Each numeric column's sum over the incomplete rows, which a totals row includes.
    design_info : DesignInfo
        What the sampling design needs to know of the rows that were dropped.
    """

    formula: Formula
    index: pd.Index
    functions: Functions
    _columns: Mapping[str, Column]
    _extras: Mapping[str, Column]
    _sources: Mapping[str, str]
    row_indices: Indices | None = None
    _factors: dict[Expression, Factor] = field(default_factory=dict)
    fitted_types: Mapping[str, str] = field(default_factory=dict)
    shares_user_memory: bool = True
    dropped_sums: Mapping[str, float] = field(default_factory=dict)
    design_info: DesignInfo = field(default_factory=DesignInfo)

    @property
    def roles(self) -> Collection[str]:
        """The roles of the extras."""
        return self.get_contents().extras.keys()

    @property
    def total_rows(self) -> int:
        """The number of rows in the user's table."""
        return len(self.index)

    @property
    def size(self) -> int:
        """The number of rows kept."""
        return self.total_rows if self.row_indices is None else len(self.row_indices)

    @cached_property
    def rows(self) -> Indices:
        """The positions of the kept rows in the user's table."""
        return np.arange(self.total_rows) if self.row_indices is None else self.row_indices

    @property
    def column_types(self) -> dict[str, str]:
        """What each column holds by its name, and each extra by its role and an equals sign."""
        columns, extras, _ = self.get_contents()
        named = {**columns, **{f"{role}=": column for role, column in extras.items()}}
        return {name: column.kind for name, column in named.items()}

    def get_named_columns(self) -> dict[str, Column]:
        """The columns by name. An extra that is no column is under its role and an equals sign."""
        columns, extras, sources = self.get_contents()
        return {**columns, **{sources.get(r, f"{r}="): column for r, column in extras.items()}}

    def map_partitions[Result](self, function: Callable[[ModelFrame], Result]) -> Iterable[Result]:
        """The function's result for each partition. Rows in memory are one partition."""
        return [function(self)]

    def take(self, positions: Indices) -> ModelFrame:
        """A subset or reordering of the rows. Factors lose the levels that it does not use."""
        # A column with several roles, such as a fixed effect and the cluster, is taken once.
        distinct = {id(each): each for each in (*self._columns.values(), *self._extras.values())}
        taken = {key: column.take(positions) for key, column in distinct.items()}
        columns = {name: taken[id(column)] for name, column in self._columns.items()}
        extras = {role: taken[id(column)] for role, column in self._extras.items()}
        rows = positions if self.row_indices is None else self.row_indices[positions]
        return replace(self, _columns=columns, _extras=extras, row_indices=rows, _factors={})

    def filter_rows(self, mask: Mask) -> ModelFrame:
        """The rows that a mask keeps."""
        return self.take(np.flatnonzero(mask))

    def sort_by_cluster(self, cluster: Factor) -> ModelFrame:
        """The rows in the order of their clusters, and otherwise as they are."""
        if not (np.diff(cluster.codes) < 0).any():
            return self
        # Sorting composite integer keys is several times faster than a stable argsort.
        keys = np.sort(cluster.codes.astype(np.int64) * self.size + np.arange(self.size))
        return self.take(keys % self.size)

    def map_rows(self, read: Callable[[ModelFrame], tuple[Any, ...]]) -> tuple[Any, ...]:
        """The arrays that a function makes of the rows, each row by itself."""
        return read(self)

    def evaluate(self, expression: Expression) -> Array | Factor:
        """A factor for text, Booleans, categories and C(...); otherwise floats."""
        if unwrap_factor(expression)[0] is not expression:
            return self.factor(expression)
        column, label = self._evaluate_column(expression), f"'{expression}'"
        if column.kind in ("text", "Booleans"):
            self._validate_not_numeric_text(column, label, f", or write C({expression})")
            return self._factors.setdefault(expression, factorize(column.values))
        return self._to_bounded_floats(column, label)

    def numeric(self, expression: Expression) -> Array:
        """Floats: Booleans as 0 and 1, durations in days, dates in days since 1970."""
        return self._to_bounded_floats(self._evaluate_column(expression), f"'{expression}'")

    def copy_numeric(self, expression: Expression) -> Array:
        """`numeric`, contiguous and safe from later changes to the user's table."""
        values = self.numeric(expression)
        return copy_column(values) if self.shares_user_memory else np.ascontiguousarray(values)

    def factor(self, expression: Expression) -> Factor:
        """Any kind of values as a factor, a chosen baseline first if the rows have it."""
        if expression not in self._factors:
            variable, baseline = unwrap_factor(expression)
            factor = self._read_labels(self._evaluate_column(variable), f"'{variable}'")
            if baseline is not None and baseline in factor.levels:
                levels = (baseline, *(level for level in factor.levels if level != baseline))
                factor = Factor(recode(factor, levels, baseline), levels)
            self._factors[expression] = factor
        return self._factors[expression]

    def is_date(self, expression: Expression) -> bool:
        """Whether the expression is a column of dates or timestamps."""
        return isinstance(expression, Name) and self._get_column(expression.name).is_date

    def get_extra_numeric(self, role: str) -> Array | None:
        """The extra with this role as floats, if it was given."""
        if role not in self._extras:
            return None
        label = self.format_extra_label(role)
        validate_column_type(self._extras[role], label, self.fitted_types.get(f"{role}="))
        return self._to_floats(self._require_finite(self._extras[role], label), label)

    def get_extra_factor(self, role: str) -> Factor | None:
        """The extra with this role as a factor, if it was given."""
        if role not in self._extras:
            return None
        label = self.format_extra_label(role)
        return self._read_labels(self._require_finite(self._extras[role], label), label)

    def format_extra_label(self, role: str) -> str:
        """How a message names an extra: by its role, and by its column if it is one."""
        column = self._sources.get(role)
        return f"'{role}'" if column is None else f"'{role}' (column '{column}')"

    def get_contents(self) -> FrameContents:
        return FrameContents(self._columns, self._extras, self._sources)

    def _read_labels(self, column: Column, label: str) -> Factor:
        is_float = column.kind == "numbers" and np.asarray(column.values).dtype.kind == "f"
        if is_float and column.exact_values is None and VALUE_CHECKS_ENABLED.get():
            validate_float_levels(column.factor.levels, label, fitting=not self.fitted_types)
        return column.factor

    def _get_column(self, name: str, *, computed: bool = False) -> Column:
        if name not in self._columns:
            raise DataError(f"'{name}' is used as a column, but is not one of the table's. Add it.")
        column, label = self._columns[name], f"Column '{name}'"
        if column.missing is not None and not computed:
            raise DataError(
                f"{label} is needed by itself here, but is missing in row "
                f"{self.index[self.rows[column.missing.argmax()]]}. Fill it, or remove such rows."
            )
        if not column.is_all_missing:
            validate_column_type(column, label, self.fitted_types.get(name), computed=computed)
        return self._require_finite(column, label)

    def _evaluate_column(self, expression: Expression) -> Column:
        if isinstance(expression, Name):
            return self._get_column(expression.name)
        if not self.size:
            # A column that is missing throughout has no type for a transform to go by.
            return Column(np.empty(0))
        inputs = {name: self._get_column(name, computed=True) for name in expression.names}
        values = {name: column.get_operand() for name, column in inputs.items()}
        expression = resolve_times(expression, inputs)
        try:
            result = expression.evaluate(values, self.functions)
        except DataError:
            for name, column in inputs.items():
                self._validate_not_numeric_text(column, f"'{name}'")
            raise
        column = self._convert_result(expression, result, inputs)
        if self.fitted_types and self.functions and not isinstance(result, Factor):
            rows = np.broadcast_to(result, self.size)
            validate_rowwise(expression, values, rows, self.functions)
        return column

    def _convert_result(
        self, expression: Expression, result: Any, inputs: Mapping[str, Column]
    ) -> Column:
        """An expression's ``result`` as a column, which must be finite in every row."""
        if isinstance(result, Factor) and len(result) == self.size:
            if (result.codes < 0).any():
                self._raise_undefined(expression, result.to_labels(), inputs)
            return Column(result)
        if np.isscalar(result) or getattr(result, "ndim", None) == 0:
            result = np.full(self.size, result)
        if not isinstance(result, np.ndarray) or result.shape != (self.size,):
            raise DataError(f"'{expression}' must give one value for each of the {self.size} rows.")
        column = read_column(result, f"'{expression}'")
        if column.missing is not None or column.has_infinity:
            self._raise_undefined(expression, result, inputs)
        return column

    def _raise_undefined(
        self, expression: Expression, result: NDArray[Any], inputs: Mapping[str, Column]
    ) -> None:
        nonfinite = np.flatnonzero(pd.isna(result) | pd.Series(result).isin([np.inf, -np.inf]))
        cells = [
            f", where {name} is {float(column.get_operand()[nonfinite[0]]):g}"
            for name, column in inputs.items()
            if not isinstance(column.values, Factor)
        ]
        others = f" (and not finite in {len(nonfinite) - 1:,} more)" if len(nonfinite) > 1 else ""
        raise DataError(
            f"'{expression}' is {result[nonfinite[0]]} in row {self.index[self.rows[nonfinite[0]]]}"
            f"{''.join(cells[:3])}{others}. Change the transform, or remove those rows."
        )

    def _require_finite(self, column: Column, label: str) -> Column:
        values = column.values
        if column.has_infinity and isinstance(values, np.ndarray) and np.isinf(values).any():
            row = self.index[self.rows[np.isinf(values).argmax()]]
            raise DataError(
                f"{label} is infinite in row {row}. Correct it, or set it to NaN to drop the row."
            )
        return column

    def _to_bounded_floats(self, column: Column, label: str) -> Array:
        column.validate_magnitude(label, fitting=not self.fitted_types)
        return self._to_floats(column, label)

    def _to_floats(self, column: Column, label: str) -> Array:
        if not isinstance(column.values, Factor):
            return column.values.astype(np.float64, copy=False)
        if not self.size:
            return np.empty(0)
        self._validate_not_numeric_text(column, label)
        raise DataError(
            f"{label} must be numbers, but holds text or categories "
            f"({format_names(column.values.levels, 3)}). Convert it to numbers."
        )

    def _validate_not_numeric_text(self, column: Column, label: str, alternative: str = "") -> None:
        if column.suspect_cell:
            row, cell = column.suspect_cell
            raise DataError(
                f"{label} looks like numbers, but is stored as text: row {self.index[row]} holds "
                f"'{cell}'. Convert it to numbers, with NaN for what is missing{alternative}."
            )
