"""Writes discontinuity.json with rdrobust 2.1.1. Run it in this directory."""

import json
from pathlib import Path

import pandas as pd

SENATE = Path(__file__).parents[2] / "src" / "wilks" / "datasets" / "senate.csv"


def read_senate():
    """The Senate's elections, with an artificial treatment and weights."""
    data = pd.read_csv(SENATE)
    treated = (data["margin"] >= 0) != (data.index % 5 == 0)
    return data.assign(treated=1.0 * treated, weight=1.0 + data["state"] % 3)


CASES = {
    "triangular": {"h": 17.754},
    "uniform": {"h": 10, "kernel": "uniform"},
    "epanechnikov": {"h": 25, "kernel": "epanechnikov", "c": 5},
    "covariate": {"h": 20, "covs": "year"},
    "weights": {"h": 20, "weights": "weight"},
    "fuzzy": {"h": 30, "fuzzy": "treated"},
    "fuzzy-covariate": {"h": 30, "fuzzy": "treated", "covs": "year"},
}

if __name__ == "__main__":
    from rdrobust import rdrobust

    senate, reference = read_senate().dropna(), {}
    for name, case in CASES.items():
        options = {k: senate[v] if v in senate.columns else v for k, v in case.items()}
        result = rdrobust(senate["vote"], senate["margin"], vce="hc0", **options)
        reference[name] = {
            "conventional": result.coef.iloc[0, 0],
            "corrected": result.coef.iloc[1, 0],
            "hc0": result.se.iloc[0, 0],
        }
    Path("discontinuity.json").write_text(json.dumps(reference, indent=1) + "\n")
