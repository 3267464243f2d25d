"""Coverage and width under multi-way clusters, panels and survey designs.

python -m validation.sampling_designs [--reps 2000] [NAME ...]

The width is the mean over that of the conventional interval, which is named in each row.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import hadamard
from scipy.signal import lfilter
from scipy.special import expit, logit, ndtr

import wilks
from validation.harness import derive_seed, parse_options

STRATUM_COUNT, UNIT_SIZE = 15, 40


def fit_two_way(rng, shape, shocks, *, effects=False):
    """The covariate and the error each have these standard deviations by firm and by year."""
    firm, year = np.indices(shape).reshape(2, -1)

    def draw_variable():
        by_firm, by_year = (sd * rng.normal(size=n) for sd, n in zip(shocks, shape, strict=True))
        return by_firm[firm] + by_year[year] + rng.normal(size=len(firm))

    x, error = draw_variable(), draw_variable()
    if effects:  # Fixed effects absorb shocks to the level, but not to the slope.
        error += 0.3 * x * (rng.normal(size=shape[0])[firm] + rng.normal(size=shape[1])[year])
    data = pd.DataFrame({"y": x + error, "x": x, "firm": firm, "year": year})
    fit = wilks.fit("y ~ x" + " | firm + year" * effects, data, cluster=["firm", "year"])
    return fit, {"x": 1.0} | ({} if effects else {"Intercept": 0.0}), ["CR1"]


def fit_panel(rng, shape, shocks):
    """As `fit_two_way`, but the years' shocks are AR(1) with a coefficient of 0.6."""
    firm, year = np.indices(shape).reshape(2, -1)

    def draw_variable():
        common = lfilter([0.8], [1, -0.6], rng.normal(size=shape[1] + 20))[20:]
        by_firm = shocks[0] * rng.normal(size=shape[0])
        return by_firm[firm] + shocks[1] * common[year] + rng.normal(size=len(firm))

    x = draw_variable()
    data = pd.DataFrame({"y": x + draw_variable(), "x": x, "firm": firm, "year": year})
    return wilks.fit("y ~ x", data, cluster="firm", time="year"), {"x": 1.0}, ["CR1", "DK"]


def draw_survey(rng, concentration):
    """Strata of two units. A lower ``concentration`` puts the subpopulation in fewer units."""
    unit = np.arange(2 * STRATUM_COUNT).repeat(UNIT_SIZE)
    stratum, size = unit // 2, len(unit)
    x_shock, y_shock = 0.5 * rng.normal(size=(2, 2 * STRATUM_COUNT))[:, unit]
    x = x_shock + rng.normal(size=size)
    share = rng.beta(0.3 * concentration, 0.7 * concentration, 2 * STRATUM_COUNT)[unit]
    level = np.linspace(-1, 1, STRATUM_COUNT)[stratum]
    columns = {
        "stratum": stratum,
        "unit": unit % 2,
        "weight": (1 + np.abs(level)) * rng.lognormal(sigma=0.5, size=size),
        "member": rng.random(size) < share,
        "x": x,
        "y": level + x + y_shock + rng.normal(size=size),
    }
    # A Gaussian copula keeps the marginal model logistic.
    latent = (y_shock + rng.normal(size=size)) / 1.25**0.5
    return pd.DataFrame(columns).assign(
        event=ndtr(latent) < expit(0.7 * x - 1), rare=ndtr(latent) < 0.03
    )


def fit_survey(rng, formula, truths, family="gaussian", concentration=8, *, replicated=False):
    data = draw_survey(rng, concentration)
    design = {"strata": "stratum", "cluster": "unit"}
    if replicated:  # Fay's balanced half-samples
        signs = hadamard(16)[1:][data.stratum] * (2 * data.unit.to_numpy()[:, None] - 1)
        weights = data.weight.to_numpy()[:, None] * (1 + signs / 2)
        design = {"replicate_weights": weights, "replicate_scale": 4 / 16}
    options = {"family": family, "sampling_weights": "weight", "subpopulation": "member"}
    return wilks.fit(formula, data, **options, **design), truths, ["survey"]


SHOCKS = {"none": (0, 0), "firm": (1, 0), "year": (0, 1), "both": (1, 1)}
LINE = {"formula": "y ~ x", "truths": {"Intercept": 0.0, "x": 1.0}}
MEAN = {"formula": "y ~ 1", "truths": {"Intercept": 0.0}}
DESIGNS = {
    **{
        f"two_way_{shape[0]}_{name}": partial(fit_two_way, shape=shape, shocks=shocks)
        for shape in ((10, 15), (50, 50))
        for name, shocks in SHOCKS.items()
    },
    "two_way_10_effects": partial(fit_two_way, shape=(10, 15), shocks=(1, 1), effects=True),
    "panel_long": partial(fit_panel, shape=(30, 60), shocks=(1, 1)),
    "panel_short": partial(fit_panel, shape=(100, 5), shocks=(1, 0)),
    "survey_mean": partial(fit_survey, **MEAN),
    "survey_concentrated_mean": partial(fit_survey, **MEAN, concentration=1),
    "survey_line": partial(fit_survey, **LINE),
    "survey_logit": partial(
        fit_survey, formula="event ~ x", truths={"Intercept": -1.0, "x": 0.7}, family="binomial"
    ),
    "survey_rare_proportion": partial(
        fit_survey, formula="I(1 * rare) ~ 1", truths={"Intercept": 0.03}
    ),
    "survey_rare_logit": partial(
        fit_survey, formula="rare ~ 1", truths={"Intercept": logit(0.03)}, family="binomial"
    ),
    "survey_median": partial(fit_survey, **MEAN, family="quantile"),
    "survey_replicates": partial(fit_survey, **LINE, replicated=True),
}


def simulate_design(name, reps, seed):
    """Print each target's coverage, and the size of the joint test of all targets."""
    rng, outcomes, p_values = np.random.default_rng(derive_seed(seed, name)), defaultdict(list), []
    for _ in range(reps):
        fit, truths, cov_types = DESIGNS[name](rng)
        for cov_type in (None, *cov_types):
            limits = fit.conf_int(cov_type=cov_type)
            for target, truth in truths.items():
                low, high = limits.loc[target]
                outcomes[target, cov_type].append((low <= truth <= high, high - low))
        if len(truths) > 1:
            p_values.append(fit.test(", ".join(f"{k} = {v}" for k, v in truths.items())).p_value)
    for target in truths:
        coverage, width = np.mean(outcomes[target, None], axis=0)
        line = f"{name:26}{target:11}default {coverage:.1%}"
        for cov_type in cov_types:
            coverage, other_width = np.mean(outcomes[target, cov_type], axis=0)
            line += f"  {cov_type} {coverage:.1%}, width {width / other_width:.2f}"
        print(line, flush=True)
    if p_values:
        print(f"{name:26}joint test rejects {np.mean(np.less(p_values, 0.05)):.1%}", flush=True)


if __name__ == "__main__":
    arguments = parse_options(__doc__, DESIGNS, matches=str.startswith, reps=2000, seed=1)
    for design_name in arguments.names:
        simulate_design(design_name, arguments.reps, arguments.seed)
