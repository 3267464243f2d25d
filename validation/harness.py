"""The command-line options and the Monte Carlo helpers that the validation scripts share."""

import argparse
import math
import operator
import warnings
import zlib
from collections.abc import Callable, Collection

import wilks


def parse_options(
    description: str,
    names: Collection[str] = (),
    *,
    matches: Callable[[str, str], bool] = operator.eq,
    parser: argparse.ArgumentParser | None = None,
    **integer_defaults: int,
) -> argparse.Namespace:
    """Parse the command line, and silence the `WilksWarning`s of the simulated fits.

    Parameters
    ----------
    names : collection of str
        The script's designs. The result's ``names`` are those selected; by default all.
    matches : callable
        ``matches(name, argument)`` is whether a positional argument selects a design.
    parser : argparse.ArgumentParser, optional
        A parser with the script's other arguments.
    **integer_defaults
        An integer option for each, such as ``reps=2000`` for ``--reps``.
    """
    parser = parser or argparse.ArgumentParser()
    parser.description, parser.formatter_class = description, argparse.RawDescriptionHelpFormatter
    if names:
        parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(names)}")
    for option, default in integer_defaults.items():
        parser.add_argument(f"--{option}", type=int, default=default, help="default: %(default)s")
    options = parser.parse_intermixed_args()
    selected = []
    for argument in getattr(options, "names", ()):
        if not (matching := [name for name in names if matches(name, argument)]):
            parser.error(f"'{argument}' matches none of {', '.join(names)}")
        selected += matching
    options.names = list(dict.fromkeys(selected or names))
    warnings.simplefilter("ignore", wilks.WilksWarning)
    return options


def get_study_options(options: argparse.Namespace) -> dict[str, int]:
    """The command's arguments for `wilks.study`."""
    return {"reps": options.reps, "seed": options.seed, "workers": options.workers}


def derive_seed(seed: int, name: str) -> int:
    """A seed that gives each named design its own random stream."""
    return seed << 32 | zlib.crc32(name.encode())


def compute_rate_tolerance(reps: int) -> float:
    """Two Monte Carlo standard errors of a rate of 5% or 95%."""
    return 2 * math.sqrt(0.05 * 0.95 / reps)
