"""Correct digits on NIST's linear least squares problems (Statistical Reference Datasets).

Exits with 1 unless estimates and standard errors have 9 digits on Longley and 5 on the others.
Filip alone may be refused instead.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import wilks

WAMPLER = [f"Wampler{number}" for number in range(1, 6)]
PROBLEMS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *WAMPLER]
CERTIFIED_DIGITS = 15
HEADER_LINES = 60


@dataclass(frozen=True)
class Problem:
    formula: str
    data: pd.DataFrame
    estimates: np.ndarray
    errors: np.ndarray


def read_problem(path: Path) -> Problem:
    certified = np.array(re.findall(r"^ +B(\d+) +(\S+) +(\S+)", path.read_text(), re.M), float)
    indices, estimates, errors = certified.T
    values = np.loadtxt(path, skiprows=HEADER_LINES)
    columns = [f"x{number}" for number in range(1, values.shape[1])]
    # A problem with one predictor is a polynomial, in which Bk multiplies the k-th power.
    terms = columns if len(columns) > 1 else [f"I(x1^{power:.0f})" for power in indices if power]
    formula = " + ".join(["y ~ 1" if 0 in indices else "y ~ 0", *terms])
    return Problem(formula, pd.DataFrame(values, columns=["y", *columns]), estimates, errors)


def count_correct_digits(computed: np.ndarray, certified: np.ndarray) -> float:
    """The least log relative error; it is absolute where the certified value is zero."""
    error = np.abs(computed - certified) / np.where(certified == 0, 1, np.abs(certified))
    return float(-np.log10(np.maximum(error, 10.0**-CERTIFIED_DIGITS).max()))


def check_problem(name: str, problem: Problem) -> bool:
    try:
        fit = wilks.fit(problem.formula, problem.data)
        covariance = fit.cov_params(cov_type="nonrobust")
    except wilks.WilksError as error:
        print(f"{name:<10}refused: {error}")
        return name == "Filip"
    min_digits = 9 if name == "Longley" else 5
    estimate_digits = count_correct_digits(fit.uncorrected_params.to_numpy(), problem.estimates)
    error_digits = count_correct_digits(np.sqrt(np.diag(covariance)), problem.errors)
    passed = estimate_digits >= min_digits and error_digits >= min_digits
    status = "ok" if passed else "MISSED"
    print(f"{name:<10}{estimate_digits:>10.1f}{error_digits:>8.1f}{min_digits:>8}  {status}")
    return passed


def run_checks(description: str, heading: str, checks: Callable[[Path], Iterable[bool]]) -> int:
    """A command's exit status, from the checks of the directory that it is given."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path, help="the directory of the problems' .dat files")
    directory = parser.parse_args().directory
    print(heading)
    return int(not all([*checks(directory)]))


def check_all(directory: Path) -> Iterable[bool]:
    return (check_problem(name, read_problem(directory / f"{name}.dat")) for name in PROBLEMS)


if __name__ == "__main__":
    sys.exit(run_checks(__doc__, "problem    estimates  errors  needed", check_all))
