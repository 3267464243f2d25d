"""`run`: validate a study's options, and distribute its replicates over the workers."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from joblib import Parallel, delayed

from wilks.errors import OptionError, WilksError, warn_user
from wilks.options import validate_count, validate_reps
from wilks.progress import track_progress
from wilks.study.checkpoint import Checkpoint
from wilks.study.replicate import Experiment, Replicate
from wilks.study.results import Study, Truth

type ReplicateKey = tuple[int | None, int]  # the sample size and the replicate's number
MAX_WORKERS = 1024
MAX_SAMPLE_SIZE = 10**9


def run(
    draw: Callable[..., Any],
    analyse: Callable[[Any], Any],
    *,
    truth: Truth | Callable[[int], Truth] = None,
    n: int | Iterable[int] | None = None,
    reps: int = 1000,
    seed: int = 0,
    workers: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Study:
    """Draw and analyse many data sets, and measure bias, error, coverage and width.

    Parameters
    ----------
    draw : callable
        ``draw(rng, n)`` returns one data set, or ``draw(rng)`` if ``n`` is not given. ``rng`` is
        a `numpy.random.Generator`, and should be the only source of randomness.
    analyse : callable
        ``analyse(data)`` returns a fit, its table, a test, a number, ``(estimate, lower, upper)``,
        or a dict from targets' names to the last three. A dict of fits, tables or dicts compares
        methods on the same data. An exception counts as a failure, and as an interval that missed.
    truth : dict, number or callable, optional
        The true value of each target, one value for all, or a function of ``n`` that gives
        either. A dict also chooses the targets.
    n : int or list of int, optional
        Sample sizes. Two or more give `Study.rates`.
    reps : int
        Replicates at each size.
    seed : int
        With the size and the replicate's number, it fixes that replicate's random numbers.
    workers : int, optional
        Processes; -1 is one per core. By default one, or as ``joblib.parallel_config`` says.
    checkpoint : path, optional
        A file that keeps finished replicates. The same study resumes from it, also with more
        replicates or other sizes; a different study is refused.

    Examples
    --------
    >>> import wilks
    >>> study = wilks.study.run(
    ...     lambda rng, n: rng.normal(size=n), np.mean, truth=0.0, n=[10, 100, 1000], reps=400
    ... )
    >>> print(study.rates().loc["value", "exponent"].round(1))
    -0.5
    """
    sizes = _parse_sizes(n)
    _validate_signature(draw, "draw", ("rng",) if n is None else ("rng", "n"))
    _validate_signature(analyse, "analyse", ("data",))
    validate_reps(reps, 1)
    reps, seed = int(reps), validate_count("seed", seed, 0)
    if workers not in (None, -1):
        workers = validate_count("workers (or -1, for one per core)", workers, 1, MAX_WORKERS)
    if not isinstance(checkpoint, str | PathLike | None):
        raise OptionError(f"checkpoint must be a file's name, not {checkpoint!r}.")
    truths = {size: _resolve_truth(truth, size) for size in sizes}
    first_truth = truths[sizes[0]]
    targets = tuple(first_truth) if isinstance(first_truth, Mapping) else None
    experiment = Experiment(draw, analyse, targets, seed)
    store = None if checkpoint is None else Checkpoint(Path(checkpoint), experiment)
    # Sizes alternate, so that the progress bar's estimate of the remaining time is unbiased.
    keys = [(size, number) for number in range(reps) for size in sizes]
    replicates = _run_replicates(experiment, keys, workers, store)
    failures = [replicate.failure for replicate in replicates if replicate.failure]
    if not any(replicate.rows for replicate in replicates):
        raise WilksError(
            f"No replicate gave a result. The first gave {failures[0] if failures else 'no target'}"
            " (call analyse on one draw to see where)."
        )
    if failures:
        warn_user(
            f"{len(failures)} of {len(keys)} replicates failed, and count as intervals that "
            f"missed. The first: {failures[0]}"
        )
    return Study(replicates, truths, seed)


def _run_replicates(
    experiment: Experiment, keys: list[ReplicateKey], workers: int | None, store: Checkpoint | None
) -> list[Replicate]:
    """Return the replicate of each key, and run those that ``store`` lacks."""
    completed = {(item.n, item.number): item for item in (store.resume() if store else ())}
    pending = [key for key in keys if key not in completed]
    with Parallel(workers, return_as="generator") as parallel:
        results = parallel(delayed(experiment.run_replicate)(*key) for key in pending)
        results = store.record_replicates(results) if store else results
        for replicate in track_progress(results, len(pending), "Study"):
            completed[replicate.n, replicate.number] = replicate
    return [completed[key] for key in keys]


def _parse_sizes(n: Any) -> list[int | None]:
    if n is None:
        return [None]
    requested = n if np.iterable(n) else [n]
    sizes = sorted({validate_count("n", size, 1, MAX_SAMPLE_SIZE) for size in requested})
    if not sizes:
        raise OptionError("n is empty. Give at least one sample size, or leave it out.")
    return [*sizes]


def _validate_signature(function: Any, name: str, arguments: tuple[str, ...]) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:
        pass  # Some built-in functions have no signature.
    except TypeError as error:
        hint = " It takes n exactly when the study is given n." * (name == "draw")
        raise OptionError(
            f"{name} must be callable as {name}({', '.join(arguments)}): {error}.{hint}"
        ) from None


def _resolve_truth(truth: Any, n: int | None) -> Truth:
    if callable(truth):
        if n is None:
            raise OptionError("truth is a function of the sample size, so the study needs n.")
        truth = truth(n)
    if truth is None:
        return None
    is_mapping = isinstance(truth, Mapping | pd.Series)
    values = list(dict(truth).values()) if is_mapping else [truth]
    if not values or not all(isinstance(x, Real) and math.isfinite(x) for x in values):
        raise OptionError(
            f"truth must be a finite number, or a dict from targets to such numbers, not {truth!r}."
        )
    return {str(name): float(x) for name, x in truth.items()} if is_mapping else float(truth)
