"""One replicate: draw, analyse, and reduce the result to numbers."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from wilks.errors import OptionError, suggest_name
from wilks.parallel.threads import limit_blas_threads

RESULT_FIELDS = ("estimate", "lower", "upper", "std_error", "p_value")
DEFAULT_TARGET_NAME = "value"

type ResultRow = list[Any]
"""A method's label, a target's name, then the `RESULT_FIELDS`."""

_caught: ContextVar[list[Any]] = ContextVar("caught")


class DrawError(OptionError):
    """An exception in ``draw``. Leaving such replicates out would change the design."""


class _ResultFormatError(OptionError):
    """An invalid return value of ``analyse``, which stops the study."""


@dataclass(frozen=True)
class Replicate:
    """The result of one draw: rows of numbers, or the message of its failure."""

    n: int | None
    number: int
    rows: list[ResultRow]
    failure: str | None
    warned: bool


@dataclass(frozen=True)
class Experiment:
    """Everything that determines a replicate, apart from its size and number."""

    draw: Callable[..., Any]
    analyse: Callable[[Any], Any]
    targets: tuple[str, ...] | None
    seed: int

    def run_replicate(self, n: int | None, number: int) -> Replicate:
        """Run one replicate on a stream of its own, so that order and workers do not matter."""
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(n or 0, number)))
        with limit_blas_threads():
            try:
                data = self.draw(rng) if n is None else self.draw(rng, n)
            except Exception as error:
                raise DrawError(
                    f"draw failed in replicate {number}{f' at n={n}' * bool(n)}, with "
                    f"{type(error).__name__}: {error}. It must give a data set every time."
                ) from error
            with _capture_warnings() as caught:
                try:
                    rows, failure = self._extract_rows(self.analyse(data)), None
                except _ResultFormatError:
                    raise
                except Exception as error:
                    rows, failure = [], f"{type(error).__name__}: {error}"
        return Replicate(n, number, rows, failure, bool(caught))

    def _extract_rows(self, result: Any) -> list[ResultRow]:
        if isinstance(result, Mapping) and result and all(map(_has_named_targets, result.values())):
            results = {str(method): value for method, value in result.items()}
        else:
            results = {"": result}
        return [[key, *row] for key, value in results.items() for row in self._parse_result(value)]

    def _parse_result(self, result: Any) -> list[ResultRow]:
        if _is_fit(result):
            result = result.table(self.targets and list(self.targets))
        if isinstance(result, pd.DataFrame):
            by_target = _parse_table(result)
        elif isinstance(result, pd.Series) and ("estimate" in result or _is_interval(result)):
            by_target = _parse_table(result.to_frame(result.name or DEFAULT_TARGET_NAME).T)
        elif isinstance(result, Mapping | pd.Series):
            by_target = {str(name): _parse_numbers(value) for name, value in result.items()}
        else:
            name = self.targets[0] if self.targets else DEFAULT_TARGET_NAME
            by_target = {name: _parse_numbers(result)}
        for name in self.targets or ():
            if name not in by_target:
                advice = suggest_name(name, by_target)
                raise _ResultFormatError(f"analyse did not return truth's '{name}'. {advice}")
        return [[name, *by_target[name]] for name in self.targets or by_target]


def _is_fit(result: Any) -> bool:
    return callable(getattr(result, "table", None))


def _is_interval(row: pd.Series) -> bool:
    return list(row.index) == ["lower", "upper"]


def _has_named_targets(result: Any) -> bool:
    return isinstance(result, Mapping | pd.DataFrame | pd.Series) or _is_fit(result)


def _parse_table(table: pd.DataFrame) -> dict[str, list[float]]:
    if not set(RESULT_FIELDS) & set(table.columns):
        raise _ResultFormatError(
            f"analyse returned a table with none of the columns {', '.join(RESULT_FIELDS)}. "
            "Return a fit's table(), or name the columns as it does."
        )
    values = table.reindex(columns=RESULT_FIELDS).to_numpy(float).tolist()
    return dict(zip(map(str, table.index), values, strict=True))


def _parse_numbers(value: Any) -> list[float]:
    if hasattr(value, "statistic") and hasattr(value, "p_value"):
        return [float(value.statistic), math.nan, math.nan, math.nan, float(value.p_value)]
    numbers = np.ravel(np.array(value, object)).tolist()
    if len(numbers) not in (1, 3) or not all(isinstance(x, Real | np.bool_) for x in numbers):
        raise _ResultFormatError(
            f"analyse returned {value!r:.60} for a target. Return a fit, its table, a test, a "
            "number, (estimate, lower, upper), or a dict of these."
        )
    if len(numbers) == 3 and numbers[1] > numbers[2]:
        raise _ResultFormatError(
            f"analyse returned {value!r:.60}, whose lower limit is above its upper. Three numbers "
            "are read as (estimate, lower, upper); for three targets return a dict."
        )
    return [*map(float, numbers), *[math.nan] * (len(RESULT_FIELDS) - len(numbers))]


class _CaptureState:
    """`warnings.catch_warnings` changes the whole process, so a worker's threads share one."""

    lock = threading.Lock()
    active_count = 0
    exit_stack = ExitStack()


@contextmanager
def _capture_warnings() -> Iterator[list[Any]]:
    """The warnings of this thread's block, which are not shown."""
    with _CaptureState.lock:
        if not _CaptureState.active_count:
            _CaptureState.exit_stack.enter_context(warnings.catch_warnings(action="always"))
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
        _CaptureState.active_count += 1
    try:
        with _caught.set([]):
            yield _caught.get()
    finally:
        with _CaptureState.lock:
            _CaptureState.active_count -= 1
            if not _CaptureState.active_count:
                _CaptureState.exit_stack.close()


def _show_warning(original_handler: Any, message: Any, *location: Any) -> None:
    if (caught := _caught.get(None)) is None:
        original_handler(message, *location)
    else:
        caught.append(message)
