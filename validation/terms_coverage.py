"""Coverage of the default interval beside re(), surfaces, s(by=), ridge() and skewed smooths.

Run ``python -m validation.terms_coverage [--reps N] [PREFIX ...]``. Width is the median width
over that of the shortest interval about the estimates that would cover 95% of the time.
"""

from functools import partial

import numpy as np
from scipy.special import expit, ndtri

import wilks
from validation.harness import parse_options

PROBIT = wilks.Binomial(link="probit")


def draw_response(rng, eta, family):
    if family == "binomial":
        return 1.0 * (rng.random(len(eta)) < expit(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    if family == PROBIT:
        return 1.0 * (rng.normal(size=len(eta)) < eta)
    if family == "gamma":
        return rng.gamma(2, np.exp(eta) / 2)
    if family == "negative_binomial":
        return rng.poisson(rng.gamma(2, np.exp(eta) / 2))
    return eta + rng.normal(size=len(eta))


def draw_grouped(rng, groups, size, family="gaussian", effect_sd=1.0, slopes=0.0, crossed=0):
    """x varies within groups of unequal size, and z between them."""
    g = np.repeat(np.arange(groups), rng.integers(size // 2, size * 3 // 2 + 1, groups))
    x, z = rng.normal(size=len(g)), rng.normal(size=groups)[g]
    eta = 0.5 * x + 0.5 * z + effect_sd * rng.normal(size=groups)[g]
    eta += slopes * rng.normal(size=groups)[g] * x
    data, formula = {"x": x, "z": z, "g": g}, "y ~ x + z + re(g)"
    targets = {"x": 0.5, "z": 0.5}
    if crossed:
        h = rng.integers(crossed, size=len(g))
        data |= {"h": h, "w": rng.normal(size=crossed)[h]}
        eta += rng.normal(size=crossed)[h]
        formula, targets = formula + " + w + re(h)", targets | {"w": 0.0}
    return formula, data | {"y": draw_response(rng, eta, family)}, family, targets


def draw_rare(rng, groups, size, intercept, effect_sd):
    """Few events, so that the Intercept depends on the effects' variance."""
    g = np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(g))
    y = draw_response(rng, intercept + 0.5 * x + effect_sd * rng.normal(size=groups)[g], "binomial")
    return "y ~ x + re(g)", {"y": y, "x": x, "g": g}, "binomial", {"Intercept": intercept}


def draw_survey(rng, groups, size, family, within=0.0, between=0.0, tilt=0.0, crossed=0):
    """Lognormal sampling weights, with these deviations of their logs within and between groups.

    Groups are sampled in proportion to exp(tilt·effect), which their weights undo.
    """
    g = np.repeat(np.arange(groups), size)
    x, effect = rng.normal(size=len(g)), rng.normal(tilt, size=groups)
    eta = -1 + 0.8 * x + effect[g]
    data, formula = {"x": x, "g": g}, "y ~ x + re(g)"
    if crossed:
        data["h"], formula = rng.integers(crossed, size=len(g)), formula + " + re(h)"
        eta += 0.5 * rng.normal(size=crossed)[data["h"]]
    data["y"] = draw_response(rng, eta, family)
    if within or between or tilt:
        logs = (between * rng.normal(size=groups) - tilt * effect)[g]
        data["weight"] = np.exp(logs + within * rng.normal(size=len(g)))
    return formula, data, family, {"Intercept": -1.0, "x": 0.8}


def draw_selected(rng, groups, size, family, odds):
    """Sample rows from each group of 100, with a higher probability if the response is high."""
    x = rng.normal(size=(groups, 100))
    eta = -1 + 0.8 * x + rng.normal(size=(groups, 1))
    y = draw_response(rng, eta.ravel(), family).reshape(x.shape)
    probability = np.where(y > 0, odds, 1.0)
    probability /= probability.sum(axis=1, keepdims=True)
    g = np.repeat(np.arange(groups), size)
    rows = g, (rng.random((len(g), 1)) > probability.cumsum(axis=1)[g, :-1]).sum(axis=1)
    data = {"y": y[rows], "x": x[rows], "g": g, "weight": 1 / probability[rows]}
    return "y ~ x + re(g)", data, family, {"Intercept": -1.0, "x": 0.8}


def draw_quantiles(rng, groups, size, level, skewed=False):
    """The errors are normal or exponential, and their quantile is part of the Intercept."""
    g = np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(g))
    noise = (rng.exponential if skewed else rng.normal)(size=len(g))
    data = {"y": 0.8 * x + rng.normal(size=groups)[g] + noise, "x": x, "g": g}
    intercept = -np.log1p(-level) if skewed else ndtri(level)
    return "y ~ x + re(g)", data, wilks.Quantile(level), {"Intercept": intercept, "x": 0.8}


def draw_skewed(rng, variable, term="s(u)", family="gaussian", rows=300):
    """The logarithm of a skewed variable confounds x."""
    u = {
        "lognormal": rng.lognormal(0, 2, rows),
        "pareto": 1 + rng.pareto(1, rows),
        "outlier": np.r_[rng.uniform(0.05, 3, rows - 1), 1e6],
    }[variable]
    x = np.log(u) + 0.3 * rng.normal(size=rows)
    y = draw_response(rng, 0.3 * x + (2 if family == "gaussian" else 0.3) * np.log(u), family)
    return f"y ~ x + {term}", {"y": y, "x": x, "u": u, "v": rng.random(rows)}, family, {"x": 0.3}


def draw_surface(rng, rows, waves, family="gaussian", term="te(a, b)"):
    """A surface confounds x."""
    a, b = rng.random((2, rows))
    height = np.sin(waves * a) * np.cos(waves * b)
    x = height + 0.7 * rng.normal(size=rows)
    y = draw_response(rng, 0.5 * x + height, family)
    return f"y ~ x + {term}", {"y": y, "x": x, "a": a, "b": b}, family, {"x": 0.5}


def draw_curves(rng, rows, levels, waves, family="gaussian"):
    """Each level's own curve confounds x."""
    u, g = rng.random(rows), rng.integers(levels, size=rows)
    level_curves = np.sin(waves * u + 2 * np.arange(levels)[:, None])
    height = level_curves[g, np.arange(rows)]
    x = height + 0.7 * rng.normal(size=rows)
    data = {"y": draw_response(rng, 0.5 * x + height, family), "x": x, "u": u, "g": g}
    targets = {"x": 0.5, "C(g)[T.1]": level_curves[1].mean() - level_curves[0].mean()}
    return "y ~ x + C(g) + s(u, by=C(g))", data, family, targets


def draw_varying(rng, rows, waves):
    u, z = rng.random(rows), rng.normal(size=rows)
    height = z * np.sin(waves * u)
    x = height + 0.7 * rng.normal(size=rows)
    data = {"y": draw_response(rng, 0.5 * x + height, "gaussian"), "x": x, "u": u, "z": z}
    return "y ~ x + s(u, by=z)", data, "gaussian", {"x": 0.5}


def draw_controls(rng, rows, count, family="gaussian"):
    """Many small effects, all of which confound x in the same direction."""
    columns = {f"c{j}": rng.normal(size=rows) for j in range(count)}
    total = sum(columns.values()) / np.sqrt(count)
    x = total + rng.normal(size=rows)
    data = columns | {"x": x, "y": draw_response(rng, 0.5 * x + total, family)}
    return f"y ~ x + ridge({', '.join(columns)})", data, family, {"x": 0.5, "c0": count**-0.5}


FAMILIES = {"logit": "binomial", "probit": PROBIT} | {
    name: name for name in ("gaussian", "poisson", "negative_binomial", "gamma", "huber")
}
SURVEYS = {
    "within": {"groups": 1000, "size": 8, "within": 1.0},
    "between": {"groups": 1000, "size": 4, "between": 0.7, "tilt": 0.5},
    "large": {"groups": 40, "size": 50, "within": 0.7, "between": 0.5},
    "crossed": {"groups": 200, "size": 8, "within": 0.7, "between": 0.5, "crossed": 40},
}

DESIGNS = {
    "re/5x20": partial(draw_grouped, groups=5, size=20),
    "re/5x20_slight": partial(draw_grouped, groups=5, size=20, effect_sd=0.3),
    "re/5x20_slopes": partial(draw_grouped, groups=5, size=20, slopes=0.5),
    "re/10x20": partial(draw_grouped, groups=10, size=20),
    "re/30x10_slopes": partial(draw_grouped, groups=30, size=10, slopes=0.5),
    "re/30x10_none": partial(draw_grouped, groups=30, size=10, effect_sd=0.0),
    "re/200x3": partial(draw_grouped, groups=200, size=3),
    "re/60x8_crossed": partial(draw_grouped, groups=60, size=8, crossed=12),
    "glmm/logit_15x20": partial(draw_grouped, groups=15, size=20, family="binomial"),
    "glmm/logit_200x4": partial(draw_grouped, groups=200, size=4, family="binomial"),
    "glmm/logit_2000x4": partial(draw_grouped, groups=2000, size=4, family="binomial"),
    "glmm/logit_300x4_wide": partial(
        draw_grouped, groups=300, size=4, family="binomial", effect_sd=2.5
    ),
    "glmm/logit_60x8_crossed": partial(
        draw_grouped, groups=60, size=8, family="binomial", crossed=40
    ),
    "glmm/poisson_100x4": partial(
        draw_grouped, groups=100, size=4, family="poisson", effect_sd=0.7
    ),
    "rare/200x5": partial(draw_rare, groups=200, size=5, intercept=-3.5, effect_sd=1.0),
    "rare/50x20": partial(draw_rare, groups=50, size=20, intercept=-3.5, effect_sd=1.0),
    "rare/1000x4": partial(draw_rare, groups=1000, size=4, intercept=-4.0, effect_sd=1.5),
    **{
        f"family/{name}": partial(draw_survey, groups=1000, size=4, family=family)
        for name, family in FAMILIES.items()
        if name not in ("gaussian", "logit")
    },
    **{
        f"survey/{name}_{label}": partial(draw_survey, family=family, **options)
        for name, family in FAMILIES.items()
        for label, options in SURVEYS.items()
        if label in ("within", "between") or name in ("gaussian", "logit", "poisson", "gamma")
    },
    **{
        f"survey/{name}_selected": partial(
            draw_selected, groups=500, size=8, family=FAMILIES[name], odds=3
        )
        for name in ("gaussian", "logit", "poisson")
    },
    "many/probit_5000x4": partial(draw_survey, groups=5000, size=4, family=PROBIT, within=1.0),
    "quantile/0.9_200x4": partial(draw_quantiles, groups=200, size=4, level=0.9),
    "quantile/0.9_50x20": partial(draw_quantiles, groups=50, size=20, level=0.9),
    "quantile/0.5_200x4_skewed": partial(
        draw_quantiles, groups=200, size=4, level=0.5, skewed=True
    ),
    **{
        f"lopsided/{variable}{suffix}": partial(draw_skewed, variable=variable, **options)
        for variable in ("lognormal", "pareto", "outlier")
        for suffix, options in [
            ("", {}),
            ("_counts", {"family": "poisson"}),
            ("_te", {"term": "te(u, v)"}),
            ("_ps", {"term": "s(u, k=20)"}),
        ]
    },
    "te/300": partial(draw_surface, rows=300, waves=5),
    "te/1500_fine": partial(draw_surface, rows=1500, waves=18),
    "te/600_logit": partial(draw_surface, rows=600, waves=5, family="binomial"),
    "tp/300": partial(draw_surface, rows=300, waves=5, term="s(a, b)"),
    "tp/1500_fine": partial(draw_surface, rows=1500, waves=18, term="s(a, b)"),
    "tp/600_logit": partial(draw_surface, rows=600, waves=5, family="binomial", term="s(a, b)"),
    "ti/300": partial(draw_surface, rows=300, waves=5, term="s(a) + s(b) + ti(a, b)"),
    "by/300x3": partial(draw_curves, rows=300, levels=3, waves=6),
    "by/900x2_fine": partial(draw_curves, rows=900, levels=2, waves=70),
    "by/600x2_logit": partial(draw_curves, rows=600, levels=2, waves=6, family="binomial"),
    "by/400_number": partial(draw_varying, rows=400, waves=8),
    "by/1000_number_fine": partial(draw_varying, rows=1000, waves=70),
    "ridge/200x50": partial(draw_controls, rows=200, count=50),
    "ridge/400x20_logit": partial(draw_controls, rows=400, count=20, family="binomial"),
}


def measure_coverage(design, reps):
    """Each target's coverage, width and bias in standard deviations, and the refusals."""
    limits = []
    for seed in range(reps):
        formula, data, family, targets = design(np.random.default_rng(seed))
        fit = wilks.fit(formula, data, family=family, sampling_weights=data.get("weight"))
        try:
            table = fit.table(list(targets))
        except wilks.UnsupportedError:
            continue
        limits.append(table[["estimate", "lower", "upper"]].to_numpy().T - list(targets.values()))
    error, lower, upper = np.transpose(limits, (1, 0, 2))
    width = np.median(upper - lower, axis=0) / (2 * np.quantile(np.abs(error), 0.95, axis=0))
    covered = ((lower <= 0) & (upper >= 0)).mean(axis=0)
    bias = error.mean(axis=0) / error.std(axis=0)
    return zip(targets, covered, width, bias, strict=True), reps - len(limits)


def main():
    options = parse_options(__doc__, DESIGNS, matches=str.startswith, reps=1000)
    for name in options.names:
        rows, refused = measure_coverage(DESIGNS[name], options.reps)
        cells = (f"{t} {c:.1%} (width {w:.2f}, bias {b:+.2f})" for t, c, w, b in rows)
        print(f"{name:34}", "; ".join(cells) + f"; {refused} refused" * bool(refused), flush=True)


if __name__ == "__main__":
    main()
