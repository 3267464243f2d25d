"""Estimate the rates of events by simulation, and check each against its range."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import wilks
from validation.harness import compute_rate_tolerance, derive_seed, parse_options


@dataclass(frozen=True)
class Check:
    draw: Callable  # generator -> data
    compute_events: Callable  # data -> {name: whether it occurred}
    min_rate: float
    max_rate: float
    unchecked: frozenset = frozenset()  # events that are printed but not checked


def main(checks: Mapping[str, Check], description: str) -> None:
    """Exit with 1 if a rate is more than two Monte Carlo errors outside its range."""
    options = parse_options(
        description, checks, matches=str.startswith, reps=2000, seed=1, workers=1
    )
    tolerance, failed = compute_rate_tolerance(options.reps), False
    for name in options.names:
        check = checks[name]
        study = wilks.study.run(
            check.draw,
            lambda data, check=check: {k: float(v) for k, v in check.compute_events(data).items()},
            reps=options.reps,
            seed=derive_seed(options.seed, name),
            workers=options.workers,
        )
        cells = []
        rates = study.replicates.groupby("target", sort=False)["estimate"].mean()
        for event, rate in rates.items():
            in_range = check.min_rate - tolerance <= rate <= check.max_rate + tolerance
            passed = in_range or event in check.unchecked
            failed |= not passed
            cells.append(f"{event} {rate:.1%}{'' if passed else ' MISSED'}")
        if len(study.failures):
            failed = True
            cells.append(f"{len(study.failures)} failed: {study.failures['message'].iloc[0]}")
        print(f"{name:28}", ", ".join(cells), flush=True)
    sys.exit(failed)
