"""Coverage of a slope in the families with several predictors, and in the binomial's other links.

Each family has four designs: easy (400 rows), few events (200 rows with about 15 events, or 30 rows
where the family has no events), 12 clusters of 25 rows, and 20 covariates for 120 rows. Clusters
are dependent through a Gaussian copula, so the family stays right for each row. The width is the
median ratio to that of the model-based Wald interval, which is R's default.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit, ndtr, ndtri, softmax

import wilks
from validation.harness import derive_seed, parse_options

type Draw = Callable[[np.ndarray, np.ndarray, np.ndarray, bool, np.random.Generator], Any]
"""From the predictor, a uniform variate, a second covariate and whether events are few, to y."""

DESIGNS = {"easy": (400, 3), "few": (200, 2), "clusters": (300, 2), "many": (120, 20)}
"""The numbers of rows and of covariates."""

WIDTH_REPLICATIONS = 40
"""The first replications, over which the width is measured."""


class Model(NamedTuple):
    draw: Draw
    family: Any
    formulas: dict[str, str] | None = None
    slope: float = 0.5
    target: str = "x0"
    has_events: bool = True


def draw_ordinal(eta, uniform, z, is_rare, rng, quantile=logit):
    cumulative = [0.94, 0.975] if is_rare else [0.25, 0.5, 0.8]
    return np.digitize(eta + quantile(uniform), quantile(cumulative))


def draw_multinomial(eta, uniform, z, is_rare, rng):
    logits = np.array([0 * eta, -eta / 2, eta - 1.9 * is_rare])
    return (uniform > softmax(logits, axis=0).cumsum(axis=0)).sum(axis=0)


def draw_counts(eta, uniform, z, is_rare, rng, shape=1e8, is_inflated=True):
    inflation = expit(-1 + 0.5 * z * (not is_rare)) * is_inflated
    mean = np.exp(eta + (-2.2 if is_rare else 1))
    remainder = np.maximum((uniform - inflation) / (1 - inflation), 1e-300)
    return stats.nbinom.ppf(remainder, shape, shape / (shape + mean))


def draw_tweedie(eta, uniform, z, is_rare, rng):
    root_mean = np.exp(eta / 2)
    count = stats.poisson.ppf(uniform, (0.08 if is_rare else 1.2) * root_mean)
    return rng.gamma(count, root_mean)


def draw_beta(eta, uniform, z, is_rare, rng):
    return stats.beta.ppf(uniform, 10 * expit(eta), 10 * expit(-eta)).clip(1e-12, 1 - 1e-12)


def draw_times(quantile):
    def draw(eta, uniform, z, is_rare, rng):
        time = np.exp(eta + 0.7 * quantile(uniform))
        end = np.exp(0.7 * quantile(0.06 if is_rare else 0.75) - 0.2 * is_rare) * rng.uniform(
            0.5, 1.5, len(z)
        )
        return np.minimum(time, end), time < end

    return draw


def draw_risk(inverse_link):
    def draw(eta, uniform, z, is_rare, rng):
        return 1 * (uniform < inverse_link(eta, is_rare))

    return draw


MODELS = {
    "ordinal": Model(draw_ordinal, "ordinal"),
    "ordinal_probit": Model(
        lambda *arguments: draw_ordinal(*arguments, quantile=ndtri), wilks.Ordinal("probit")
    ),
    "multinomial": Model(draw_multinomial, "multinomial", target="2[x0]"),
    "zero_inflated_poisson": Model(draw_counts, "zero_inflated_poisson", {"zero": "~ z"}),
    "zero_inflated_negative_binomial": Model(
        lambda *arguments: draw_counts(*arguments, shape=2),
        "zero_inflated_negative_binomial",
        {"zero": "~ z"},
    ),
    "negative_binomial": Model(
        lambda *arguments: draw_counts(*arguments, shape=2, is_inflated=False), "negative_binomial"
    ),
    "tweedie": Model(draw_tweedie, "tweedie"),
    "beta": Model(draw_beta, "beta", has_events=False),
    "tobit": Model(
        lambda eta, u, z, is_rare, rng: np.maximum(0, eta + ndtri(u) + (-1.5 if is_rare else 0.4)),
        "tobit",
    ),
    "location_scale": Model(
        lambda eta, u, z, is_rare, rng: eta + np.exp(0.5 * z) * ndtri(u),
        "gaussian",
        {"scale": "~ z"},
        has_events=False,
    ),
    "weibull": Model(draw_times(lambda u: np.log(-np.log1p(-u))), "weibull"),
    "lognormal": Model(draw_times(ndtri), "lognormal"),
    "loglogistic": Model(draw_times(logit), "loglogistic"),
    "binomial_log": Model(
        draw_risk(lambda eta, is_rare: (0.07 if is_rare else 0.3) * np.exp(eta)),
        wilks.Binomial("log"),
        slope=0.4,
    ),
    "binomial_identity": Model(
        draw_risk(lambda eta, is_rare: (0.08 if is_rare else 0.4) + eta),
        wilks.Binomial("identity"),
        slope=0.03,
    ),
}


def draw_data(model: Model, design: str, rng: np.random.Generator) -> pd.DataFrame:
    row_count, covariate_count = DESIGNS[design]
    row_count = 30 if design == "few" and not model.has_events else row_count
    group, normals = np.arange(row_count) % 12, rng.normal(size=(covariate_count + 2, row_count))
    if design == "clusters":
        for index, correlation in (0, 0.5), (-1, 0.2):
            normals[index] *= np.sqrt(1 - correlation)
            normals[index] += np.sqrt(correlation) * rng.normal(size=12)[group]
    *x, z, uniform = ndtr(normals)
    x, z = (np.sqrt(12) * (np.array(each) - 0.5) for each in (x, z))
    response = model.draw(model.slope * (x[0] - x[1] / 2), uniform, z, design == "few", rng)
    columns = dict(zip(("y", "status"), np.atleast_2d(response), strict=False))
    return pd.DataFrame(
        {f"x{j}": column for j, column in enumerate(x)} | columns | {"z": z, "g": group}
    )


def measure_coverage(model: Model, design: str, reps: int, seed: int) -> str:
    rng, covered, ratios, errors = np.random.default_rng(seed), [], [], []
    terms = " + ".join(f"x{j}" for j in range(DESIGNS[design][1]))
    # A few events determine no model of the zeros.
    formulas = None if design == "few" and model.has_events else model.formulas
    options = {"family": model.family, "formulas": formulas}
    for _ in range(reps):
        data = draw_data(model, design, rng)
        formula = f"{'Surv(y, status)' if 'status' in data else 'y'} ~ {terms}"
        try:
            fit = wilks.fit(formula, data, cluster="g" if design == "clusters" else None, **options)
            std_error = np.sqrt(fit.cov_params("nonrobust").loc[model.target, model.target])
            half_width = ndtri(0.975) * std_error
            # The test inverts the interval, and costs fewer fits than its limits.
            p_value = fit.test(f"{model.target} = {model.slope}").p_value
            error = abs(fit.uncorrected_params[model.target] - model.slope)
            covered.append([p_value >= 0.05, error <= half_width])
            if len(ratios) < WIDTH_REPLICATIONS:
                ratios.append(np.ptp(fit.conf_int(model.target).to_numpy()) / (2 * half_width))
        except wilks.WilksError as failure:
            errors.append(str(failure))
    default, wald = np.mean(covered, axis=0)
    failures = f"  {len(errors)} errors: {errors[0]}" if errors else ""
    return f"{default:9.1%}{np.median(ratios):7.2f}{wald:9.1%}{failures}"


def main() -> None:
    names = [f"{family}/{design}" for family in MODELS for design in DESIGNS]
    options = parse_options(__doc__, names, matches=str.__contains__, reps=400, seed=0)
    print(f"{'':42}{'default':>9}{'width':>7}{'Wald':>9}")
    for name in options.names:
        (family, design), start = name.split("/"), time.process_time()
        line = measure_coverage(
            MODELS[family], design, options.reps, derive_seed(options.seed, name)
        )
        print(f"{name:42}{line}  ({time.process_time() - start:.1f} s)", flush=True)


if __name__ == "__main__":
    main()
