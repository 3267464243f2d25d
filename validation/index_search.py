"""How often index() finds a random direction under a symmetric link.

python -m validation.index_search [--reps 200] [DESIGN ...]
"""

import numpy as np

import wilks
from validation.harness import parse_options
from validation.index_designs import Design, evaluate_cosine

MIN_CORRELATION = 0.9
"""A direction is recovered when its index has this correlation with the true one."""

DESIGNS = {
    f"{name}_{covariates}_p{columns}": Design(link, 300, columns, covariates)
    for name, link in {"square": np.square, "cos": evaluate_cosine}.items()
    for covariates in ("normal", "uniform", "correlated", "skewed")
    for columns in (5, 10)
} | {
    "cos_beside_p10": Design(evaluate_cosine, 300, 10, beside=True),
    "cos_p20": Design(evaluate_cosine, 500, 20),
    "cos4_p10": Design(lambda u: np.cos(4 * u), 500, 10),
    "cos3_p5": Design(lambda u: np.cos(3 * u), 500, 5),
    "cos3_p10": Design(lambda u: np.cos(3 * u), 1000, 10),
    "cos_logistic_p10": Design(lambda u: 2 * evaluate_cosine(u), 1000, 10, family="binomial"),
}


def is_recovered(design: Design, rng: np.random.Generator) -> bool:
    theta = rng.normal(size=design.columns)
    theta /= np.linalg.norm(theta)
    data = design.draw(theta, rng)
    try:
        estimate = design.fit(data).uncorrected_params.filter(like="index[").to_numpy()
    except wilks.WilksError:
        return False
    x = data.filter(like="x").to_numpy()
    return abs(np.corrcoef(x @ estimate, x @ theta)[0, 1]) > MIN_CORRELATION


def main() -> None:
    options = parse_options(__doc__, DESIGNS, reps=200)
    for name in options.names:
        runs = [
            is_recovered(DESIGNS[name], np.random.default_rng(seed)) for seed in range(options.reps)
        ]
        print(f"{name:24} {np.mean(runs):6.1%}", flush=True)


if __name__ == "__main__":
    main()
