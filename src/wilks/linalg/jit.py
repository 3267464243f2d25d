"""The one way in which a loop is handed to Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def make_jit_decorator(*fastmath_flags: str) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that compiles on first use. ``fastmath_flags`` are LLVM's fast-math flags.

    Numba checks only a function's own file for changes, so a compiled function may call compiled
    functions, and read constants, of its own module only.
    """
    options: dict[str, Any] = {"nogil": True, "fastmath": {*fastmath_flags}, "error_model": "numpy"}

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            # Neither the package's directory nor the user's cache is writable.
            return njit(**options)(function)

    return compile_function
