"""Exact derivatives of the user's function, by JAX in double precision."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs

from wilks.arrays import Array
from wilks.errors import OptionError
from wilks.problems.custom.function import CustomFunction, UserCallable, arrange_output
from wilks.problems.custom.parameters import ParameterLayout
from wilks.problems.custom.precision import to_double_precision


@jax.tree_util.register_pytree_node_class
class ColumnAccessor(dict[str, Any]):
    """A table's numeric columns, by key or, as in pandas, by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], arrays: tuple[Any, ...]) -> ColumnAccessor:
        return cls(zip(names, arrays, strict=True))


class JaxFunction(CustomFunction):
    """A `CustomFunction` that is compiled, and is its own `Differentiator`."""

    def __init__(
        self, user_function: UserCallable, data: Any, parameters: ParameterLayout, is_system: bool
    ) -> None:
        try:
            super().__init__(user_function, _to_arrays(data), parameters, is_system)
        except (AttributeError, TypeError, KeyError) as error:
            raise OptionError(
                f"The function failed with {error!r}. With derivatives='jax' a table reaches it as "
                "a dict of its numeric columns, each a plain array without pandas' methods."
            ) from error

        def compute_values(data: Any, coef: Any) -> Any:
            return arrange_output(user_function(parameters.unpack(coef), data), is_system, jnp)

        # The only trace: values and derivatives all come from it and from a copy of the outer
        # arrays that it read, so no later change to those reaches this fit.
        with jax.enable_x64(True):
            try:
                traced = jax.jit(compute_values).trace(self.data, parameters.start)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
                raise OptionError(
                    f"JAX cannot trace the {self.noun}. Write it with jax.numpy and without "
                    "branches on values, or leave out derivatives='jax'."
                ) from error
            constants, closed_function = traced.closure_convert()
            self.data = jax.tree.map(jnp.array, (constants, self.data))
            digest = sha256(traced.lower().as_text().encode())
        # An object's `__call__` can be hashed even if the object cannot.
        layout = jax.tree.structure(self.data)
        key = user_function.__call__, layout, digest.digest()  # type: ignore[operator]
        compile_program = _compile.__wrapped__ if _has_nested_constants(traced.jaxpr) else _compile
        self._compiled = compile_program(_Program(key, closed_function))

    def __call__(self, coef: Array) -> Array:
        return self._run_compiled(0, coef)

    def differentiate(
        self, coef: Array, steps: Array, centre: Array | None = None
    ) -> Iterator[Array]:
        return (self._run_compiled(1, coef, step) for step in steps)

    def differentiate_twice(self, coef: Array, steps: Array, precise: bool) -> Iterator[Array]:
        return (self._run_compiled(2, coef, step, steps)[: j + 1] for j, step in enumerate(steps))

    def differentiate_totals(
        self, coef: Array, steps: Array, weight: Array, centre: Array
    ) -> Array:
        return np.array([change @ weight for change in self.differentiate(coef, steps)]).T

    def _run_compiled(self, order: int, *arguments: Array) -> Array:
        with jax.enable_x64(True):
            return self.select_rows(np.asarray(self._compiled[order](self.data, *arguments)))


@dataclass(frozen=True)
class _Program:
    """A traced function of (constants, data, coef), which is equal to any with the same key."""

    key: tuple[Any, ...]
    function: Any = field(compare=False)


def _has_nested_constants(jaxpr: Jaxpr) -> bool:
    """Whether an inner program holds arrays, which are neither copied nor part of the key."""
    return any(inner.consts or _has_nested_constants(inner) for inner in subjaxprs(jaxpr))


@lru_cache(maxsize=32)
def _compile(program: _Program) -> list[Any]:
    """Data and outer arrays are arguments, so that new ones of the same shape need no compiling."""

    def compute_values(data: Any, coef: Any) -> Any:
        return program.function(*data, coef)

    def compute_first(data: Any, coef: Any, step: Any) -> Any:
        return jax.jvp(partial(compute_values, data), (coef,), (step,))[1]

    def compute_second(data: Any, coef: Any, step: Any, others: Any) -> Any:
        along = partial(compute_first, data, step=step)
        return jax.vmap(lambda other: jax.jvp(along, (coef,), (other,))[1])(others)

    return [jax.jit(compute_values), jax.jit(compute_first), jax.jit(compute_second)]


def _to_arrays(data: Any) -> Any:
    """The data as JAX can take them: a table becomes a dict of its numeric columns."""
    table = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        data = {name: table.get_column(name).to_numpy() for name in table.columns}
    if not isinstance(data, Mapping):
        return jax.tree.map(np.asarray, data)
    columns = {name: to_double_precision(np.asarray(column)) for name, column in data.items()}
    return ColumnAccessor(
        (name, column) for name, column in columns.items() if column.dtype.kind in "biuf"
    )
