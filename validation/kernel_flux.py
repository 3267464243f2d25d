"""Check the kernel estimators on a month of flux-tower data against dense reference values.

    python -m validation.kernel_flux DE_Tha_Jun_2014.csv

The file is the Tharandt data set of the R package bigleaf, written as CSV.
"""

import argparse
import sys
from collections.abc import Iterator

import pandas as pd

import wilks


def iter_comparisons(flux: pd.DataFrame) -> Iterator[tuple[str, object, str]]:
    """Each quantity's name, its values here, and its reference values to the digits known."""

    def fit_model(estimator: str = "profile", cluster: str | None = None) -> wilks.Fit:
        formula = f"NEE ~ nl(-b1*PPFD/(PPFD+b2)) + kernel(Tair, h=3, estimator='{estimator}')"
        return wilks.fit(formula, flux, start={"b1": 30, "b2": 500}, cluster=cluster)

    def get_std_errors(fit: wilks.Fit, cov_type: str) -> pd.Series:
        return fit.table(cov_type=cov_type)["std_error"]

    fit = fit_model()
    dark = {"Tair": [10, 15, 20, 25], "PPFD": [0, 0, 0, 0]}
    yield "rows", [fit.nobs], "845"
    yield "profile estimates", fit.uncorrected_params, "37.208870 466.46448"
    yield "their errors", get_std_errors(fit, "nonrobust"), "0.9406 34.119"
    yield "sum of squares", [(fit.resid**2).sum()], "15046.858"
    yield "trace of S", [fit.edf - 2], "7.3532"
    yield "curve", fit.predict(dark), "6.248 6.698 9.762 13.462"
    yield "difference-based", fit_model("difference").uncorrected_params, "36.70315 455.2757"
    yield "one step", fit_model("linear").uncorrected_params, "37.22352 467.2650"
    yield "CR0 errors by day", get_std_errors(fit_model(cluster="doy"), "CR0"), "1.4842 42.194"
    yield "likelihood ratio", [fit.test("kernel(Tair)", null="constant").statistic], "221.567"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    flux = pd.read_csv(parser.parse_args().file)
    flux = flux[(flux[["NEE_qc", "PPFD_qc", "Tair_qc"]] == 0).all(axis=1)]
    passed = True
    for name, values, reference in iter_comparisons(flux):
        digits = [len(number.partition(".")[2]) for number in reference.split()]
        actual = " ".join(f"{value:.{d}f}" for value, d in zip(values, digits, strict=True))
        passed &= actual == reference
        print(f"{name:20}{actual:28}{'agrees' if actual == reference else 'expected ' + reference}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
