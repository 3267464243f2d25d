"""nl(): an expression in columns and in parameters of its own."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from wilks.arrays import Array, Indices, Mask
from wilks.errors import ConvergenceError, DataError
from wilks.formula.expression import Call, Expression, Name
from wilks.formula.factor import Factor, recode
from wilks.formula.frame import ModelFrame
from wilks.formula.parser import SpecialCall
from wilks.terms.linear import MAX_DENSE_LEVELS, MAX_REPORTED_LEVELS, fill_indicators
from wilks.terms.nonlinear.finite_differences import estimate_derivative
from wilks.terms.nonlinear.parameters import merge_nonlinear_calls, read_parameters
from wilks.terms.summands import ExpressionSummand, FittedParameter
from wilks.terms.term import Columns, Inputs, SpecialTerm, TermContext
lazy from wilks.terms.nonlinear.symbolic import CompiledExpression, compile_expression


class NonlinearTerm(SpecialTerm):
    """g(x; β), whose coefficients are the parameters themselves.

    A parameter with many levels is one band, with a single non-zero a row. The inputs are the
    expression's variables, then the codes of each grouping.

    Attributes
    ----------
    coef_slices : list of slice
        Each parameter's coefficients.
    """

    linear = False
    needs_intercept = False
    initial: Array
    epsilon = float(np.finfo(float).eps)
    """The coarsest relative precision of what the user's functions have returned."""

    def __init__(self, special: SpecialCall, frame: ModelFrame, context: TermContext) -> None:
        self.label = special.label
        self.expression, self.parameters = read_parameters(
            special.arguments[0], frame, context.start, context.bounds
        )
        called = {node.function for node in self.expression.walk() if isinstance(node, Call)}
        self.functions = {name: f for name, f in frame.functions.items() if name in called}
        self.groups = {p.group: p.levels for p in self.parameters if p.group is not None}
        stored = sorted(self.parameters, key=lambda p: len(p.levels) > MAX_DENSE_LEVELS)
        sizes = [len(p.start) for p in stored]
        stops = dict(zip(stored, accumulate(sizes), strict=True))
        self.coef_slices = [slice(stops[p] - len(p.start), stops[p]) for p in self.parameters]
        wide_sizes = [size for size in sizes if size > MAX_DENSE_LEVELS]
        self.bands, self.width = len(wide_sizes), sum(wide_sizes)
        self.dense = sum(sizes) - self.width
        self.names = tuple(name for p in self.parameters for name in p.names)
        hidden = (p.names for p in stored if len(p.levels) > MAX_REPORTED_LEVELS)
        self.hidden_names = frozenset[str]().union(*hidden)
        self.coef_indices = np.r_[tuple(self.coef_slices)]
        self.initial = np.concatenate([p.start for p in stored])
        low, high = np.repeat([[p.low for p in stored], [p.high for p in stored]], sizes, axis=1)
        self.bounds = (low, high) if np.isfinite([low, high]).any() else None

    @classmethod
    def merge_calls(cls, specials: Sequence[SpecialCall]) -> Sequence[SpecialCall]:
        merged = merge_nonlinear_calls(specials)
        assert merged is not None
        return [merged, *(special for special in specials if special.kind != merged.kind)]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "compiled"}

    @cached_property
    def compiled(self) -> CompiledExpression:
        names = tuple(parameter.name for parameter in self.parameters)
        return compile_expression(self.expression, names, frozenset(self.functions))

    @property
    def nonlinear_slices(self) -> list[slice]:
        """The coefficient slices of the parameters that do not enter linearly."""
        linear_indices = self.compiled.linear_indices
        return [span for j, span in enumerate(self.coef_slices) if j not in linear_indices]

    def read(self, frame: ModelFrame) -> Inputs:
        passed = {child for call in self.compiled.calls for child in call.children}
        variables = [_read_variable(frame, v, v in passed) for v in self.compiled.variables]
        codes = (recode(frame.factor(g), levels, g.text) for g, levels in self.groups.items())
        return (*variables, *map(np.array, codes))

    def columns(self, inputs: Inputs, coef: Array, starts: Indices, values: Array) -> Columns:
        row_count, codes = starts.shape[1], self._get_group_codes(inputs)
        with np.errstate(all="ignore"):
            value, derivatives = self._differentiate(self._build_arguments(inputs, coef), row_count)
        dense, band = np.empty((self.dense, row_count)), 0
        for p, span, derivative in zip(self.parameters, self.coef_slices, derivatives, strict=True):
            if p.group is None:
                dense[span.start] = derivative
            elif span.start < self.dense:
                dense[span] = 0
                dense[span.start + codes[p.group], np.arange(row_count)] = derivative
            else:
                column = codes[p.group] + (span.start - self.dense)
                fill_indicators(column, derivative, self.width, starts[band:], values[band])
                band += 1
        return Columns(dense, value)

    def evaluate_parameter(self, position: int, coef: Array) -> tuple[float, Array]:
        return super().evaluate_parameter(self.coef_indices[position], coef)

    def get_parameter_bounds(self, position: int) -> tuple[float, float]:
        if self.bounds is None:
            return super().get_parameter_bounds(position)
        low, high = (float(limits[self.coef_indices[position]]) for limits in self.bounds)
        return low, high

    def summands(self, coef: Array) -> Iterator[ExpressionSummand]:
        pairs = zip(self.parameters, self.coef_slices, strict=True)
        values = [FittedParameter(p.name, coef[span], p.group, p.levels) for p, span in pairs]
        yield ExpressionSummand(self.expression, values)

    def find_involved_names(
        self, direction: Array, column_norms: Array, threshold: float
    ) -> list[str]:
        return self.select_names(np.abs(direction * column_norms) > threshold)

    def select_names(self, mask: Mask) -> list[str]:
        """The names of some of the coefficients."""
        return [self.names[j] for j in np.flatnonzero(mask[self.coef_indices])]

    def count_poles(self, inputs: Inputs, coef: Array) -> int:
        """How many of the expression's divisors change sign among the rows."""
        with np.errstate(all="ignore"):
            divisors = self.compiled.divisors(*self._build_arguments(inputs, coef))
        return sum(bool(np.min(divisor) < 0 < np.max(divisor)) for divisor in divisors)

    def _get_group_codes(self, inputs: Inputs) -> dict[Expression, Indices]:
        return dict(zip(self.groups, inputs[len(self.compiled.variables) :], strict=True))

    def _build_arguments(self, inputs: Inputs, coef: Array) -> list[Any]:
        """Return the arguments of the compiled functions."""
        codes, compiled = self._get_group_codes(inputs), self.compiled
        parameter_values = [
            coef[span.start] if p.group is None else coef[span][codes[p.group]]
            for p, span in zip(self.parameters, self.coef_slices, strict=True)
        ]
        calls = [partial(self._call_function, *pair) for pair in self._call_templates]
        return [*parameter_values, *inputs[: len(compiled.variables)], *calls]

    def _differentiate(self, arguments: list[Any], row_count: int) -> tuple[Array, list[Any]]:
        """The value and its derivatives, which are all finite wherever the value is."""
        compiled = self.compiled
        value, *derivatives = compiled.derivatives(*arguments)
        if np.ndim(value) == 0:
            value = np.full(row_count, value, float)
        for j, derivative in enumerate(derivatives):
            if j in compiled.numeric_indices:
                derivative = derivatives[j] = self._estimate_derivative(j, arguments, value)
            if np.isfinite(np.add.reduce(derivative, None)):
                continue
            # As in exp(z)/(1 + exp(z))² for a large z: the value has a limit, and so has its slope.
            derivative = derivatives[j] = np.array(np.broadcast_to(derivative, row_count))
            if (nonfinite := np.flatnonzero(np.isfinite(value) & ~np.isfinite(derivative))).size:
                subset = [a[nonfinite] if np.ndim(a) else a for a in arguments]
                derivative[nonfinite] = self._estimate_derivative(j, subset, value[nonfinite])
        return value, derivatives

    def _estimate_derivative(self, j: int, arguments: list[Any], value: Array) -> Array:
        def evaluate_at(trial: Array) -> Array:
            return np.asarray(self.compiled.value(*arguments[:j], trial, *arguments[j + 1 :]))

        parameter = self.parameters[j]
        return estimate_derivative(
            evaluate_at, arguments[j], value, parameter.low, parameter.high, self.epsilon
        )

    @cached_property
    def _call_templates(self) -> list[tuple[Call, Expression]]:
        """Each call, and the same with a name for each argument that is not constant."""
        calls = self.compiled.calls
        return [(c, c.map_operands(lambda x: Name(x.text) if x.names else x)) for c in calls]

    def _call_function(self, call: Call, template: Expression, *varying: Any) -> Array:
        """Call a user's function, given those of its arguments that are not constant."""
        values = dict(zip((c.text for c in call.children if c.names), varying, strict=True))
        try:
            result = template.evaluate(values, self.functions)
        except DataError as error:
            if not isinstance(error.__cause__, ValueError | ArithmeticError):
                raise
            # To a solver this means that a trial left the function's domain.
            raise ConvergenceError(f"{error} Check the function, or give another start.") from error
        shape = np.broadcast_shapes(*map(np.shape, varying))
        if result.dtype.kind not in "biuf" or result.shape not in ((), shape):
            raise DataError(
                f"{call} must give one real number for each row that it is passed, but gave "
                f"{result.dtype} values of shape {result.shape} for arguments of shape {shape}."
            )
        if result.dtype.kind == "f" and result.itemsize < 8:
            self.epsilon = max(self.epsilon, float(np.finfo(result.dtype).eps))
        return np.asarray(result, float)


def _read_variable(frame: ModelFrame, expression: Expression, passed: bool) -> np.ndarray:
    """A copy of a part without parameters. One ``passed`` to a user's function may be text."""
    value = frame.evaluate(expression) if passed else None
    if isinstance(value, Factor) and not value.is_boolean:
        return value.to_labels()
    return np.array(frame.numeric(expression))
