"""All that an expression can do: its operators and its fixed list of functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache, reduce
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
lazy import scipy.special

from wilks.errors import DataError, FormulaError, OptionError, format_names, suggest_name
from wilks.formula.factor import (
    MAX_EXACT_INTEGER,
    Factor,
    factorize,
    format_level_label,
    unwrap_labels,
)
from wilks.formula.user_function import CheckedFunction

Functions = Mapping[str, Callable[..., Any]]

# Calls that mark a factor, and transforms that learn from the fitted rows.
CATEGORICAL = frozenset({"C", "factor", "as.factor", "relevel"})
STATEFUL = frozenset({"scale", "center", "poly"})

_SPLINE_ADVICE = "For a spline use s(x), or s(x, k=5, fx=True) unpenalized."
_ALTERNATIVES = {
    **dict.fromkeys(("bs", "ns", "lo", "pspline"), _SPLINE_ADVICE),
    "cluster": "Name the column in the option `cluster` of fit.",
    "frailty": "For a frailty use re(g).",
    "tt": "For a time-varying term, split the rows and use Surv(start, stop, event).",
    **dict.fromkeys(("mean", "sd"), "To standardize use center(x) or scale(x)."),
    **dict.fromkeys(("min", "max"), "For each row's extreme use pmin() or pmax()."),
    **dict.fromkeys(("cut", "lag", "signif"), "Compute it as a column of the table."),
}

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_get_signature = cache(inspect.signature)


def _is_text(value: Any) -> bool:
    if isinstance(value, Factor):
        return True
    array = np.asarray(value)
    if array.dtype.kind == "O":
        return not all(isinstance(cell, Number) for cell in array.flat)
    return array.dtype.kind in "US"


def _to_objects(value: Any) -> Any:
    return np.asarray(unwrap_labels(value), dtype=object)


def _to_float(value: Any) -> Any:
    """Floats, so that integers cannot overflow and Booleans add up."""
    if _is_text(value):
        examples = value.levels if isinstance(value, Factor) else np.ravel(value)[:3]
        listed = format_names(examples, 3)
        raise TypeError(f"it needs numbers, and got text or categories ({listed})")
    return np.asarray(value, dtype=np.float64)


def _is_missing(value: Any) -> Any:
    return value.codes < 0 if isinstance(value, Factor) else np.asarray(pd.isna(value))


def _mask_undefined(result: Any, undefined: Any) -> Any:
    """Booleans, with NaN where undefined: log(-1) > 0 must not pass for False."""
    return np.where(undefined, np.nan, result) if np.any(undefined) else result


def _compare_labels(left: Any, right: Any) -> Any:
    if isinstance(right, Factor) and not isinstance(left, Factor):
        left, right = right, left
    if isinstance(left, Factor) and not isinstance(right, Factor) and np.ndim(right) == 0:
        label = format_level_label(np.asarray(right).item())
        return left.codes == (left.levels.index(label) if label in left.levels else -1)
    if not (_is_text(left) and _is_text(right)):
        raise TypeError("it compares numbers with text")
    return np.equal(_to_objects(left), _to_objects(right))


def _compare(operator: str, left: Any, right: Any) -> Any:
    undefined = _is_missing(left) | _is_missing(right)
    if undefined.size and undefined.all():  # A column that is missing throughout has no type.
        return np.full(undefined.shape, np.nan)
    if operator in ("==", "!=") and (_is_text(left) or _is_text(right)):
        return _mask_undefined(np.equal(_compare_labels(left, right), operator == "=="), undefined)
    exact_left, exact_right = _convert_exact(left, right), _convert_exact(right, left)
    if exact_left is not None and exact_right is not None:
        return _mask_undefined(_COMPARISONS[operator](exact_left, exact_right), undefined)
    has_long_integer = any(type(x) is int and abs(x) > MAX_EXACT_INTEGER for x in (left, right))
    left, right = _match_precision(left, right), _match_precision(right, left)
    if has_long_integer and np.any(left == right):
        raise TypeError("floats above 2^53 merge distinct integers; store them as integers")
    return _mask_undefined(_COMPARISONS[operator](left, right), undefined)


def _convert_exact(value: Any, other: Any) -> Any:
    """Integers and decimals as they are, and a constant in their type; None for other values."""
    if _is_text(value):
        return None
    if isinstance(value, float) and np.ndim(other) and np.isfinite(value):
        if value.is_integer():
            return int(value)
        return Decimal(str(value)) if np.asarray(other).dtype.kind == "O" else None
    return value if np.asarray(value).dtype.kind in "iuO" else None


def _match_precision(value: Any, other: Any) -> Any:
    """Floats. A constant such as 0.1 equals its rounding in a float32 column."""
    value = _to_float(value)
    if value.ndim or not np.ndim(other) or value % 1 == 0:
        return value
    single = float(np.float32(value))
    return value if single == value else np.where(_to_float(other) == single, single, value)


def _apply_logical(operator: str, left: Any, right: Any) -> Any:
    """R's three-valued & and |: one operand can determine the result if the other is NaN."""
    left, right = _to_float(left), _to_float(right)
    is_or = operator == "|"
    is_determined = (abs(left) > 0) | (abs(right) > 0) if is_or else (left == 0) | (right == 0)
    undefined = ~is_determined & (np.isnan(left) | np.isnan(right))
    return _mask_undefined(is_determined == is_or, undefined)


def apply_unary(operator: str, operand: Any) -> Any:
    """Apply - or !."""
    if operator == "-" and type(operand) is int:
        return -operand
    return -_to_float(operand) if operator == "-" else _compare("==", _to_float(operand), 0.0)


def apply_binary(operator: str, left: Any, right: Any) -> Any:
    """Apply an arithmetic, comparing or logical operator."""
    if operator == "^":
        return _to_float(left) ** _to_float(right)
    if operator in _ARITHMETIC:
        return _ARITHMETIC[operator](_to_float(left), _to_float(right))
    if operator in _COMPARISONS:
        return _compare(operator, left, right)
    if operator == "%in%":
        choices = right if isinstance(right, tuple) else (right,)
        # As in R, it is false for a missing value.
        return reduce(np.logical_or, (_compare("==", left, x) == 1 for x in choices), np.False_)
    return _apply_logical(operator, left, right)


def _select_by_condition(test: Any, yes: Any, no: Any) -> Any:
    test = _to_float(test)
    undefined = np.isnan(test)
    if not (_is_text(yes) or _is_text(no)):
        return _mask_undefined(np.where(test != 0, yes, no), undefined)
    yes, no = _to_objects(yes), _to_objects(no)
    return np.where(undefined, np.array(None), np.where(test != 0, yes, no))


def _round_like_r(x: Any, digits: Any = 0) -> Any:
    if np.ndim(digits) or not abs(_to_float(digits)) <= 308:
        raise FormulaError("round() takes one small number of digits, as in round(x, 2).")
    # As in R, the nearer of the two neighbouring doubles: round(0.15, 1) is 0.1, not NumPy's 0.2.
    x, scale = _to_float(x), 10.0 ** np.floor(digits + 0.5)
    below = np.floor(x * scale)
    lower, upper = below / scale, np.ceil(x * scale) / scale
    is_lower = (x - lower < upper - x) | ((x - lower == upper - x) & (below % 2 == 0))
    return np.where(np.abs(x * scale) >= 1e15, x, np.where(is_lower, lower, upper))


def _compute_log(x: Any, base: Any = np.e) -> Any:
    if np.ndim(base) == 0 and base in (2, 10):
        # Exact at the powers, as in R, so that floor(log(1000, 10)) is 3.
        return (np.log2 if base == 2 else np.log10)(_to_float(x))
    return np.log(_to_float(x)) / np.log(_to_float(base))


def _combine_factors(x: Any, *others: Any) -> Factor:
    """One level for each combination that occurs, as ``a:b``. Escapes keep the labels distinct."""
    factors = [to_factor(value) for value in (x, *others)]
    codes = np.zeros(len(factors[0]), np.int64)
    for factor in factors:
        codes = pd.factorize(codes * len(factor.levels) + factor.codes, sort=True)[0]
    rows = np.empty(codes.max() + 1, np.intp)
    rows[codes] = np.arange(len(codes))
    escapes = str.maketrans({":": r"\:", "\\": r"\\"})
    labels = ([f.levels[j].translate(escapes) for j in f.codes[rows]] for f in factors)
    return Factor(codes.astype(np.int32), tuple(map(":".join, zip(*labels, strict=True))))


def _wrap_ufunc(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    # A bare ufunc would take a second argument as the array to overwrite.
    return lambda x: function(_to_float(x))


def _wrap_scipy_function(name: str) -> Callable[[Any], Any]:
    return lambda x: getattr(scipy.special, name)(_to_float(x))


_NUMPY_FUNCTIONS = (
    *("exp", "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "cbrt", "square", "abs", "sign"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "floor", "ceil", "trunc"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)
_SCIPY_FUNCTIONS = ("expit", "logit", "ndtr", "ndtri", "erf", "erfc", "gamma", "gammaln")

FUNCTIONS: Functions = {
    **{name: _wrap_ufunc(getattr(np, name)) for name in _NUMPY_FUNCTIONS},
    **{name: _wrap_scipy_function(name) for name in _SCIPY_FUNCTIONS},
    "I": lambda x: x,
    "as.numeric": _wrap_ufunc(np.asarray),
    "is.na": _is_missing,
    "log": _compute_log,
    "round": _round_like_r,
    "power": lambda x, y: apply_binary("^", x, y),
    "mod": lambda x, y: np.mod(_to_float(x), _to_float(y)),
    "arctan2": lambda y, x: np.arctan2(_to_float(y), _to_float(x)),
    "minimum": lambda x, *others: reduce(np.minimum, map(_to_float, others), _to_float(x)),
    "maximum": lambda x, *others: reduce(np.maximum, map(_to_float, others), _to_float(x)),
    "clip": lambda x, lower, upper: np.clip(_to_float(x), _to_float(lower), _to_float(upper)),
    "where": _select_by_condition,
    "interaction": _combine_factors,
}

_SYNONYMS = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "absolute": "abs",
    "ceiling": "ceil",
    "ifelse": "where",
    "lgamma": "gammaln",
    "plogis": "expit",
    "pmax": "maximum",
    "pmin": "minimum",
    "pnorm": "ndtr",
    "pow": "power",
    "qlogis": "logit",
    "qnorm": "ndtri",
}


def validate_functions(functions: Functions | None) -> Functions:
    """The user's `functions` option, which may be absent."""
    functions = {} if functions is None else functions
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise OptionError("functions must map names to callables, as in {'f': numpy.cbrt}.")
    return {
        name: f if isinstance(f, CheckedFunction) else CheckedFunction(name, f)
        for name, f in functions.items()
    }


def get_canonical_name(function: str) -> str:
    """The key in `FUNCTIONS` for any spelling of a function.

    Examples
    --------
    >>> get_canonical_name("np.log"), get_canonical_name("pmax")
    ('log', 'maximum')
    """
    bare = function.removeprefix("np.").removeprefix("numpy.")
    return _SYNONYMS.get(bare, bare)


def call_function(
    name: str, arguments: Sequence[Any], options: dict[str, Any], functions: Functions
) -> Any:
    """Call one of the user's functions, or else one from the fixed list."""
    if name in functions:
        keywords = {key: unwrap_labels(value) for key, value in options.items()}
        return np.asarray(functions[name](*map(unwrap_labels, arguments), **keywords))
    if name in STATEFUL:
        context = "as a term or in an interaction" if name == "poly" else "in the linear terms"
        raise FormulaError(
            f"{name}() learns from the fitted rows and works only {context}. "
            "Compute it as a column of the table instead."
        )
    key = get_canonical_name(name)
    if key not in FUNCTIONS:
        choices = [*functions, *FUNCTIONS, *_SYNONYMS, *sorted(CATEGORICAL | STATEFUL), "offset"]
        raise FormulaError(
            f"Unknown function '{name}'. {_ALTERNATIVES.get(name) or suggest_name(name, choices)} "
            f"To use your own, pass functions={{'{name}': ...}}."
        )
    try:
        bound = _get_signature(FUNCTIONS[key]).bind(*arguments, **options)
    except TypeError as error:
        parameter_names = format_names(_get_signature(FUNCTIONS[key]).parameters)
        raise FormulaError(f"{name}() takes {parameter_names}: {error}.") from None
    result = FUNCTIONS[key](*arguments, **options)
    if key == "round" and name != key:  # np.round breaks ties in NumPy's way.
        return np.round(_to_float(bound.args[0]), int(bound.arguments.get("digits", 0)))
    return result


def to_factor(value: Any) -> Factor:
    """The result of C(value)."""
    if isinstance(value, Factor):
        return value
    values = np.atleast_1d(value)
    if (missing := _is_missing(values)).any():
        present = to_factor(values[~missing])
        codes = np.full(len(values), -1, np.int32)
        codes[~missing] = present.codes
        return Factor(codes, present.levels)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError("A factor cannot be made of values that are not finite. Remove those rows.")
    if values.dtype.kind == "f" and np.abs(values).max(initial=0) >= MAX_EXACT_INTEGER:
        raise DataError("Floats of 2^53 or more cannot be labels. Store them as integers or text.")
    return factorize(values)
