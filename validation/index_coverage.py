"""The coverage of one entry of a single index, under several links and families.

python -m validation.index_coverage [--reps 2000] [SCENARIO ...]
"""

from functools import partial

import numpy as np

from validation.gauntlet import Scenario, main
from validation.index_designs import Design, evaluate_cosine

DESIGNS = {
    "square": Design(np.square, 300, 5),
    "cos": Design(evaluate_cosine, 300, 5, "correlated"),
    "cos_p10": Design(evaluate_cosine, 500, 10),
    "line": Design(lambda u: u, 200, 4),
    "long_tails": Design(lambda u: 2 * np.tanh(u), 300, 4, "lognormal"),
    "beside": Design(evaluate_cosine, 300, 4, "skewed", beside=True),
    "logistic": Design(lambda u: 1.5 * u + np.sin(2 * u), 600, 4, family="binomial"),
    "logistic_square": Design(lambda u: u**2 - 1, 600, 4, family="binomial"),
    "poisson": Design(lambda u: 1 + np.sin(2 * u), 300, 4, family="poisson"),
    "wavelet": Design(evaluate_cosine, 300, 4, "uniform", options=", bs='wavelet', fx=True"),
    "fourier": Design(np.square, 300, 4, "uniform", options=", bs='fourier'"),
}


def make_scenario(design: Design) -> Scenario:
    theta = np.resize([1, -0.7, 0.4, 0, 0.6], design.columns)
    theta /= np.linalg.norm(theta)
    return Scenario("index", partial(design.draw, theta), design.fit, "index[x1]", theta[1])


if __name__ == "__main__":
    main({name: make_scenario(design) for name, design in DESIGNS.items()})
