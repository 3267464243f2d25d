"""Coverage and width of the default interval under weak and strong instruments.

A design is named for its dependence, its k instruments and the population's robust first-stage F.
Widths are median ratios to the usual Wald interval (HC1, CR1 or HAC). The cautious Wald interval
is HC3, CR3 or the design's default. `control` is the coverage of an exogenous coefficient, and
`joint` that of the region for both.

    python -m validation.instruments --reps 1000
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import wilks
from validation.harness import derive_seed, parse_options

ROW_COUNT, ERROR_CORRELATION, AUTOCORRELATION = 450, 0.6, 0.5
ROWS = np.arange(ROW_COUNT)
LABELS = {"row": ROWS, "firm": ROWS % 15, "year": ROWS // 45}


class Dependence(NamedTuple):
    options: dict
    cov_types: tuple[str, str]
    design_effect: float  # of a slope on a column that is drawn like the errors


DEPENDENCES = {
    "rows": Dependence({}, ("HC1", "HC3"), 1),
    "clusters": Dependence({"cluster": "firm"}, ("CR1", "CR3"), 1 + 29 / 4),
    "twoway": Dependence({"cluster": ["firm", "year"]}, ("CR1", "multiway"), 1 + (29 + 44 + 4) / 9),
    "time": Dependence({"time": "row"}, ("HAC", "HAC"), 5 / 3),
}


class Design(NamedTuple):
    dependence: str
    instrument_count: int
    f_statistic: int
    endogenous_count: int = 1


DESIGNS = {
    "{}-k{}-F{}".format(*design) + "-two" * (design.endogenous_count > 1): design
    for design in [
        *map(Design._make, product(("rows", "clusters"), (1, 4), (2, 10, 100), (1,))),
        Design("rows", 20, 2),
        Design("clusters", 20, 10),
        Design("rows", 4, 10, 2),
        Design("twoway", 1, 10),
        Design("twoway", 4, 10),
        Design("time", 4, 10),
    ]
}


def draw_columns(dependence, count, rng):
    """Return standard normal columns, with equal parts of their variance from each source."""
    own = rng.normal(size=(count, ROW_COUNT))
    if dependence == "time":
        return lfilter([(1 - AUTOCORRELATION**2) ** 0.5], [1, -AUTOCORRELATION], own)
    factors = {"rows": [], "clusters": ["firm"], "twoway": ["firm", "year"]}[dependence]
    shared = sum(rng.normal(size=(count, 15))[:, LABELS[name]] for name in factors)
    return (own + shared) / np.sqrt(1 + len(factors))


def simulate_table(design, rng):
    """Return a table in which every coefficient of the structural equation is 1."""
    dependence, count, f_statistic, endogenous_count = design
    instruments = draw_columns(dependence, count, rng)
    x, noise, *first_stage_noise = draw_columns(dependence, 2 + endogenous_count, rng)
    noise = ERROR_CORRELATION * first_stage_noise[0] + (1 - ERROR_CORRELATION**2) ** 0.5 * noise
    variances = np.full(count, float(DEPENDENCES[dependence].design_effect))
    if dependence == "rows":
        # The two equations' variances depend on different columns, so no Kronecker form holds.
        noise *= np.sqrt(0.2 + 0.8 * instruments[0] ** 2)
        first_stage_noise = first_stage_noise * np.sqrt(0.5 + 0.5 * instruments[-1] ** 2)
        variances[-1] = 2
    slopes = np.sqrt(f_statistic * variances / ROW_COUNT)
    slopes = np.array([slopes, slopes * (-1) ** np.arange(count)])[:endogenous_count]
    endogenous = slopes @ instruments + 0.5 * x + first_stage_noise
    table = LABELS | {"y": 1 + x + endogenous.sum(axis=0) + noise, "x": x}
    table |= {f"d{j}": column for j, column in enumerate(endogenous)}
    return table | {f"z{j}": column for j, column in enumerate(instruments)}


def measure_design(design, reps, seed):
    endogenous = " + ".join(f"d{j}" for j in range(design.endogenous_count))
    instruments = " + ".join(f"z{j}" for j in range(design.instrument_count))
    options, cov_types, _ = DEPENDENCES[design.dependence]
    rng, limits, joint_p_values = np.random.default_rng(seed), [], []
    for _ in range(reps):
        table = simulate_table(design, rng)
        fit = wilks.fit(f"y ~ x | {endogenous} ~ {instruments}", table, **options)
        wald = [fit.conf_int("d0", cov_type=cov_type).to_numpy() for cov_type in cov_types]
        limits.append(np.vstack([fit.conf_int(["d0", "x"]).to_numpy(), *wald]))
        try:
            joint_p_values.append(fit.test("d0 = 1, x = 1").p_value)
        except wilks.UnsupportedError:
            joint_p_values.append(1.0)  # The instruments fit the clusters, so nothing is rejected.
    lower, upper = np.moveaxis(limits, -1, 0)
    coverage, widths = 100 * ((lower <= 1) & (upper >= 1)).mean(axis=0), upper - lower
    ratios = np.median(widths / widths[:, 2:3], axis=0)
    return {
        "covered": coverage[0],
        "unbounded": 100 * np.isinf(widths[:, 0]).mean(),
        "width": ratios[0],
        "usual": coverage[2],
        "cautious": coverage[3],
        "its width": ratios[3],
        "control": coverage[1],
        "joint": 100 * np.mean(np.array(joint_p_values) >= 0.05),
    }


def main():
    options = parse_options(__doc__, DESIGNS, matches=str.startswith, reps=1000, seed=0)
    for index, name in enumerate(options.names):
        results = measure_design(DESIGNS[name], options.reps, derive_seed(options.seed, name))
        if not index:
            print(" " * 18 + "".join(f"{label:>10}" for label in results))
        print(f"{name:18}" + "".join(f"{value:10.2f}" for value in results.values()), flush=True)


if __name__ == "__main__":
    main()
