"""Do the errors shrink at the rates that theory gives?

    python -m validation.nonregular_rates [--reps 2000] [DESIGN ...]

The exponent is the slope of the log root mean squared error in log n, for n from 500 to 32,000.
"""

import argparse
import sys

import wilks
from validation.harness import get_study_options, parse_options
from validation.nonregular_designs import DESIGNS

SIZES = [500, 2000, 8000, 32000]
TOLERANCE = 0.05
THEORY = {
    "change/jump_1": ("threshold", -1),
    "window/normal": ("center", -1 / 3),
    "window/half_normal": ("center", -1 / 3),
    "score/two": ("Intercept", -1 / 3),
    "smooth/two": ("Intercept", -2 / 5),
}


def check_design(name: str, options: argparse.Namespace) -> bool:
    draw, fit, truth = DESIGNS[name]
    target, theory = THEORY[name]
    study = wilks.study.run(
        draw,
        lambda data: fit(data).uncorrected_params[target],
        truth=truth[target],
        n=SIZES,
        **get_study_options(options),
    )
    rate = study.rates().iloc[0]
    print(f"{name:20}{rate.exponent:8.3f} ± {rate.mcse:.3f}   theory {theory:.3f}", flush=True)
    return abs(rate.exponent - theory) <= TOLERANCE


def main() -> None:
    options = parse_options(__doc__, THEORY, reps=2000, seed=1, workers=1)
    failed = [name for name in options.names if not check_design(name, options)]
    sys.exit(f"Off by more than {TOLERANCE}: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
