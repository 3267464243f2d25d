"""Do the 95% intervals of the non-regular estimators cover at least 93% of the time?

    python -m validation.nonregular_coverage [--reps 1000] [--rows 500] [PREFIX ...]

For each design it prints each target's coverage and, in brackets, its median width over the
oracle's: the width of the central 95% of the estimator's simulated distribution.
"""

import argparse
import sys

import wilks
from validation.harness import compute_rate_tolerance, get_study_options, parse_options
from validation.nonregular_designs import DESIGNS

MIN_RATE = 0.93


def check_design(name: str, options: argparse.Namespace) -> bool:
    draw, fit, truth = DESIGNS[name]
    study = wilks.study.run(
        draw,
        lambda data: fit(data).table(),
        truth=truth,
        n=options.rows,
        **get_study_options(options),
    )
    table = study.table().droplevel("n")
    estimates = study.replicates.groupby("target")["estimate"]
    ratio = table["width"] / (estimates.quantile(0.975) - estimates.quantile(0.025))
    cells = [f"{target} {table.coverage[target]:.1%} ({ratio[target]:.2f})" for target in truth]
    print(f"{name:22}", "  ".join(cells), flush=True)
    return table["coverage"].min() >= MIN_RATE - compute_rate_tolerance(options.reps)


def main() -> None:
    options = parse_options(
        __doc__, DESIGNS, matches=str.startswith, reps=1000, rows=500, seed=1, workers=1
    )
    names = options.names
    failed = [name for name in names if not check_design(name, options)]
    print(f"{len(names) - len(failed)} of {len(names)} hold", *failed, sep="; ")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
