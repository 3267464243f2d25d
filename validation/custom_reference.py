"""Store delicatessen's results for the stacked equations of tests/custom/test_solve.py.

python -m validation.custom_reference
"""

import json
from pathlib import Path

import delicatessen
import numpy as np
import pandas as pd
from delicatessen.estimating_equations import ee_aipw, ee_ipw

TESTS = Path(__file__).parents[1] / "tests"


def main() -> None:
    births = pd.read_csv(TESTS / "reference/data/birthwt.csv")
    y, smoke = births["bwt"].to_numpy(float), births["smoke"].to_numpy(float)
    w = np.c_[np.ones(len(y)), births[["age", "lwt"]]]
    x, x1, x0 = (np.c_[w, smoke * 0 + a] for a in (smoke, 1, 0))
    stacks = {
        "ipw": (lambda theta: ee_ipw(theta, y, smoke, w), [0, 3000, 3000, 0, 0, 0]),
        "aipw": (
            lambda theta: ee_aipw(theta, y, smoke, w, x, x1, x0),
            [0, 3000, 3000, 0, 0, 0, 3000, 0, 0, 0],
        ),
    }
    stored: dict[str, object] = {"delicatessen": delicatessen.__version__}
    for name, (stack, start) in stacks.items():
        estimator = delicatessen.MEstimator(stack, init=start)
        estimator.estimate(tolerance=1e-13, deriv_method="exact")
        errors = np.sqrt(estimator.variance.diagonal())
        stored[name] = {"params": estimator.theta.tolist(), "errors": errors.tolist()}
    (TESTS / "custom/delicatessen.json").write_text(json.dumps(stored, indent=1) + "\n")


if __name__ == "__main__":
    main()
