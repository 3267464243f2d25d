"""Does the default 95% interval cover where the model-based Wald interval fails?

    python -m validation.gauntlet [--reps 2000] [--workers 2] [GROUP or SCENARIO ...]

A scenario passes when its coverage is 93-97%, within two Monte Carlo errors, and its median width
is within its limit. A replicate that raises counts as noncoverage. A scenario that fails is rerun
with four times the replicates. The group "frontier" does not affect the exit status.

The column "textbook" is the Wald interval with the model-based covariance, on the same data sets.
"""

import argparse
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import wilks
from validation.harness import compute_rate_tolerance, derive_seed, parse_options
from validation.scenarios import SCENARIOS, Scenario, match_name_or_group

__all__ = ["SCENARIOS", "Scenario", "main"]

MIN_RATE, MAX_RATE = 0.93, 0.97
ROW_FORMAT = "{:28}{:>6}{:>12}{:>7}{:>9}{:>8}{:>10}{:>9}{:>8}  {}"
HEADER = ROW_FORMAT.format(
    "scenario", "reps", "calibrated", "mcse", "width", "limit", "textbook", "width", "failed", ""
)


def compute_intervals(scenario: Scenario, data: Any) -> dict[str, pd.DataFrame]:
    fit = scenario.fit(data)
    tables = {"calibrated": fit.table(scenario.target)}
    # Estimating equations have no model-based covariance, so other tools report the sandwich.
    problem, _ = fit.solution
    sandwich = "CR0" if problem.sampling_design.cluster_count else "HC0"
    cov_type = "nonrobust" if problem.has_criterion else sandwich
    # A failure of the comparator must not count against the default.
    with suppress(wilks.WilksError):
        tables["textbook"] = fit.table(scenario.target, cov_type=cov_type)
    return tables


def check_scenario(name: str, scenario: Scenario, reps: int, options: argparse.Namespace) -> bool:
    """Run one scenario, and print its line."""
    try:
        study = wilks.study.run(
            scenario.draw,
            partial(compute_intervals, scenario),
            truth={scenario.target: scenario.truth},
            reps=reps,
            seed=derive_seed(options.seed, name),
            workers=options.workers,
            checkpoint=options.checkpoints and options.checkpoints / f"{name}.jsonl",
        )
    except wilks.WilksError as error:
        print(f"{name:28}{error}", flush=True)
        return False
    table = study.table().droplevel("target").reindex(["calibrated", "textbook"])
    calibrated, wald = table.loc["calibrated"], table.loc["textbook"]
    cells = [
        *(
            f"{calibrated.coverage:.1%}",
            f"{calibrated.coverage_mcse:.1%}",
            f"{calibrated.width:.3g}",
        ),
        *(f"{scenario.max_width:g}", f"{wald.coverage:.1%}", f"{wald.width:.3g}"),
        *(f"{calibrated.failures:.0f}", "".join(study.failures["message"][:1])),
    ]
    print(
        ROW_FORMAT.format(name, reps, *("-" if c in ("nan", "nan%") else c for c in cells)),
        flush=True,
    )
    tolerance = compute_rate_tolerance(reps)
    in_range = MIN_RATE - tolerance <= calibrated.coverage <= MAX_RATE + tolerance
    return in_range and calibrated.width <= scenario.max_width


def main(scenarios: Mapping[str, Scenario] = SCENARIOS) -> None:
    """Run the scenarios that the command line names, and exit with 1 if one fails."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--checkpoints", type=Path, help="a directory for finished replicates")
    matches = partial(match_name_or_group, scenarios)
    options = parse_options(
        __doc__, scenarios, matches=matches, parser=parser, reps=2000, seed=1, workers=1
    )
    selected = {name: scenarios[name] for name in options.names}
    if options.checkpoints:
        options.checkpoints.mkdir(parents=True, exist_ok=True)
    print(HEADER)
    failed = []
    for name, scenario in selected.items():
        multipliers = [1] if scenario.group == "frontier" else [1, 4]
        if not any(check_scenario(name, scenario, k * options.reps, options) for k in multipliers):
            failed.append(name)
    print(f"{len(selected) - len(failed)} of {len(selected)} hold", *failed, sep="; ")
    sys.exit(any(selected[name].group != "frontier" for name in failed))


if __name__ == "__main__":
    main()
