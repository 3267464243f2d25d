"""Correct digits on NIST's nonlinear least squares problems (Statistical Reference Datasets).

Each is fitted from both of its starts, as a formula with default settings. Exits with 1 unless
the estimates have 6 digits and the standard errors 4. Lanczos1's are rounding error, and exempt.
"""

import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

import wilks
from validation.nist_linear import HEADER_LINES, count_correct_digits, run_checks

RISE = "b1*(1 - exp(-b2*x))"
CHWIRUT = "exp(-b1*x)/(b2 + b3*x)"
LANCZOS = "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)"
GAUSS = "b1*exp(-b2*x) + b3*exp(-(x - b4)^2/b5^2) + b6*exp(-(x - b7)^2/b8^2)"
CUBICS = "(b1 + b2*x + b3*x^2 + b4*x^3)/(1 + b5*x + b6*x^2 + b7*x^3)"
CURVES = {
    "Misra1a": RISE,
    "Chwirut2": CHWIRUT,
    "Chwirut1": CHWIRUT,
    "Lanczos3": LANCZOS,
    "Gauss1": GAUSS,
    "Gauss2": GAUSS,
    "DanWood": "b1*x^b2",
    "Misra1b": "b1*(1 - (1 + b2*x/2)^(-2))",
    "Kirby2": "(b1 + b2*x + b3*x^2)/(1 + b4*x + b5*x^2)",
    "Hahn1": CUBICS,
    "Nelson": "b1 - b2*x*exp(-b3*z)",
    "MGH17": "b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Lanczos1": LANCZOS,
    "Lanczos2": LANCZOS,
    "Gauss3": GAUSS,
    "Misra1c": "b1*(1 - (1 + 2*b2*x)^(-0.5))",
    "Misra1d": "b1*b2*x/(1 + b2*x)",
    "Roszman1": "b1 - b2*x - atan(b3/(x - b4))/pi",
    "ENSO": "b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4) + b6*sin(2*pi*x/b4)"
    " + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)",
    "MGH09": "b1*(x^2 + x*b2)/(x^2 + x*b3 + b4)",
    "Thurber": CUBICS,
    "BoxBOD": RISE,
    "Rat42": "b1/(1 + exp(b2 - b3*x))",
    "MGH10": "b1*exp(b2/(x + b3))",
    "Eckerle4": "b1/b2*exp(-0.5*((x - b3)/b2)^2)",
    "Rat43": "b1/(1 + exp(b2 - b3*x))^(1/b4)",
    "Bennett5": "b1*(b2 + x)^(-1/b3)",
}


def read_problem(path: Path) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """The formula, the data, and by parameter both starts, the estimate and its standard error."""
    lines = re.findall(r"^ +(b\d) += +(\S+) +(\S+) +(\S+) +(\S+)", path.read_text(), re.M)
    columns = ["name", "start 1", "start 2", "estimate", "error"]
    certified = pd.DataFrame(lines, columns=columns).set_index("name").astype(float)
    values = np.loadtxt(path, skiprows=HEADER_LINES)
    data = pd.DataFrame(values, columns=["y", "x", "z"][: values.shape[1]])
    response = "log(y)" if path.stem == "Nelson" else "y"
    return f"{response} ~ nl({CURVES[path.stem]})", data, certified


def check_problem(path: Path, start: str) -> bool:
    formula, data, certified = read_problem(path)
    start_time = time.process_time()
    try:
        fit = wilks.fit(formula, data, start=certified[start].to_dict())
    except wilks.WilksError as error:
        print(f"{path.stem:<10}{start}  refused: {error}")
        return False
    errors = np.sqrt(np.diag(fit.cov_params(cov_type="nonrobust")))
    seconds = time.process_time() - start_time
    estimate_digits = count_correct_digits(
        fit.uncorrected_params.to_numpy(), certified["estimate"].to_numpy()
    )
    error_digits = count_correct_digits(errors, certified["error"].to_numpy())
    passed = estimate_digits >= 6 and (error_digits >= 4 or path.stem == "Lanczos1")
    status = "ok" if passed else "MISSED"
    cells = f"{estimate_digits:>10.1f}{error_digits:>8.1f}{seconds:>9.3f}"
    print(f"{path.stem:<10}{start}{cells}  {status}")
    return passed


def check_all(directory: Path) -> Iterable[bool]:
    starts = "start 1", "start 2"
    return (check_problem(directory / f"{name}.dat", start) for name in CURVES for start in starts)


if __name__ == "__main__":
    sys.exit(run_checks(__doc__, "problem           estimates  errors  seconds", check_all))
