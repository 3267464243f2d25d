"""Every probability bound of wilks.theory against simulation.

A bound must hold. A control, which is a misprinted form or the bound without one of its terms,
must be violated: that shows the simulation can detect a wrong bound. "used" is the quantile of the
quantity over its bound at the promised level, so that 1 is sharp and 0.01 is very loose.
Exits with 1 unless every row has the expected result.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc, expit, ndtr

import wilks
from validation.harness import parse_options
from wilks import theory

X = 4.0
TAIL = float(np.exp(-X))


@dataclass(frozen=True)
class Row:
    name: str
    observed: float
    allowed: float
    violated: bool
    control: bool
    used: float


def check_tail(name, values, bound, allowed, *, control=False) -> Row:
    """Violated if a binomial test of the rate of exceedances rejects ``allowed`` at 0.001."""
    values = np.abs(values)
    count = int((values > bound * (1 + 1e-9) + 1e-9).sum())
    rejected = count > 0 and bdtrc(count - 1, len(values), allowed) < 1e-3
    used = np.quantile(values / bound, 1 - allowed) if np.all(bound > 0) else np.nan
    return Row(name, count / len(values), allowed, rejected, control, used)


def check_mean(name, values, bound, *, control=False, exact=False) -> Row:
    """Violated if the mean is 3.3 standard errors above the bound or, if exact, away from it."""
    gap = (values.mean() - bound) / (values.std() / np.sqrt(len(values)))
    violated = (abs(gap) if exact else gap) > 3.3
    return Row(name, values.mean(), bound, violated, control, values.mean() / bound)


def compute_norms(vectors):
    return np.linalg.norm(vectors, axis=-1)


def check_deviations(rng) -> Iterator[Row]:
    reps = 200_000
    values, allowed = np.sqrt(rng.chisquare(500, reps)), theory.norm_tail(5)
    yield check_tail(
        "S A.2: Gaussian, p=500", values, theory.norm_quantile(np.ones(500), 5), allowed
    )
    yield check_tail("AS (A.2) as printed", values, np.sqrt(500 + 6 * 6), allowed, control=True)

    weights = 9 / np.arange(1, 21) ** 2
    for distribution, draws in [
        ("Gaussian", rng.normal(size=(reps, 20))),
        ("uniform", rng.uniform(-(3**0.5), 3**0.5, (reps, 20))),
    ]:
        values, bound = np.sqrt(draws**2 @ weights), theory.norm_quantile(weights, X)
        yield check_tail(f"S A.2: {distribution}, unequal B", values, bound, 2 * TAIL)
    values = np.sqrt(rng.chisquare(1, (reps, 20)) @ weights)
    printed = np.sqrt(weights.sum()) + np.sqrt(2 * X)
    yield check_tail("S 3.10 as printed, without λ", values, printed, 2 * TAIL, control=True)

    # Laplace noise of scale 1/5 has log E exp(γξ) = −log(1 − γ²/25) ≤ γ²/2 within this range.
    moment_range, small, exponent = 3.4, 1e-4, 9
    allowed = theory.norm_tail(exponent, moment_range=moment_range)
    bound = theory.norm_quantile([small], exponent, moment_range=moment_range)
    laplace, normal = rng.laplace(0, 0.2, 10**6) * small**0.5, rng.normal(0, small**0.5, 10**6)
    yield check_tail("S A.2: beyond x_c, Laplace", laplace, bound, allowed)
    yield check_tail("S A.2: beyond x_c, Gaussian", normal, bound, allowed)
    critical_quantile = theory.norm_quantile(
        [small], moment_range**2 / 4, moment_range=moment_range
    )
    printed = critical_quantile + (bound - critical_quantile) * small**0.5
    yield check_tail("S (A.4) as printed, 2λ", normal, printed, allowed, control=True)

    weights = 1 / np.arange(1, 201)
    suprema = np.sqrt(rng.chisquare(1, (20_000, 200)) @ weights)
    bound = theory.chaining_quantile(theory.ellipsoid_entropy(weights), X)
    yield check_tail("S B.1, B.9: supremum on an ellipsoid", suprema, bound, TAIL)
    suprema, bound = np.sqrt(rng.chisquare(200, reps)), theory.entropy_quantile(400, X)
    yield check_tail("AS (2.5): supremum on a ball", suprema, bound, TAIL)
    yield check_tail(
        "  without entropy", suprema, theory.entropy_quantile(0, X), TAIL, control=True
    )


def check_critical_example(rng) -> Iterator[Row]:
    """Y = (θ + |η|², η) + N(0, I/n) at zero. There D² = nI, ρ = 0 and ω = 2/√n."""
    n, size, reps = 1e4, 200, 100_000
    score, nuisance = rng.normal(size=reps), rng.chisquare(size - 1, reps)
    error = score - nuisance / np.sqrt(n)
    # With θ fixed at zero the fit shrinks η along its observation, to a length that solves a cubic.
    length = np.sqrt(nuisance)
    for _ in range(30):
        gap = length**2 / np.sqrt(n) - score
        slope = 2 * length * gap / np.sqrt(n) + length - np.sqrt(nuisance)
        length -= slope / (1 + 2 * gap / np.sqrt(n) + 4 * length**2 / n)
    excess = (length**2 / np.sqrt(n) - score) ** 2 + (length - np.sqrt(nuisance)) ** 2
    distance = np.maximum(np.sqrt(error**2 + nuisance), length)
    radius = float(np.quantile(distance, 1 - TAIL))

    def compute_efficient_spread(radius):
        return theory.semiparametric_spread(
            radius,
            X,
            dimension=size,
            target_dimension=1,
            identifiability=0,
            curvature_noise=0,
            drift=lambda r: 2 * r / np.sqrt(n),
        )

    spread = compute_efficient_spread(radius)
    yield check_tail("AS 2.2: Fisher", error - score, spread, 2 * TAIL)
    bounds = np.array([theory.profile_wilks_error(abs(item), spread) for item in score])
    yield check_tail("AS 2.2: Wilks", excess - score**2, bounds, 2 * TAIL)
    full = theory.parametric_spread(
        radius,
        X,
        dimension=size,
        curvature_noise=2 / np.sqrt(n),
        drift=lambda r: 4 * r / np.sqrt(n) + 6 * r * r / n,
    )
    yield check_tail("AS (2.11): parametric spread", error - score, full, 2 * TAIL)
    refined = theory.refined_radius(radius, X, sandwich=np.ones(size), spread=full)
    yield check_tail(
        "AS 2.4: Fisher at r₁", error - score, compute_efficient_spread(refined), 5 * TAIL
    )

    # The least spread that is true makes the sets sharp enough to test.
    sharp = float(np.quantile(np.abs(error - score), 1 - 2 * TAIL))
    for name, used in [("AS 2.13: widened set", sharp), ("  without the spread", 0)]:
        result = theory.widened_set([0], [n], spread=used, exponent=X)
        yield check_tail(name, error, result.radius, 1 - result.coverage, control=not used)
    for name, used in [("AS 2.14: likelihood set", sharp), ("  without the spread", 0)]:
        cutoff = theory.widened_threshold([1], spread=used)
        yield check_tail(name, excess, cutoff, 0.05 + 2 * TAIL, control=not used)
    covered = np.abs(error) < 1.959964
    yield check_mean(
        "AS 2.20: exact coverage", covered, theory.critical_coverage(n, size), exact=True
    )


def check_linear_sieve(rng) -> Iterator[Row]:
    """Gaussian least squares that omits a column. Its spread is zero, and b = 1/2."""
    n, size, reps = 60, 6, 20_000
    columns = rng.normal(size=(n, size + 1)) + rng.normal(size=(n, 1))
    design, omitted, noise = columns[:, :size], 0.5 * columns[:, size], rng.normal(size=(reps, n))
    target, nuisance = design[:, 0], design[:, 1:]
    projected = target - nuisance @ np.linalg.lstsq(nuisance, target)[0]
    root, rho = compute_norms(projected), np.sqrt(1 - projected @ projected / (target @ target))
    score, bias = noise @ projected / root, abs(omitted @ projected / root)
    responses = (omitted + noise).T
    estimate, residual = np.linalg.lstsq(design, responses)[:2]
    error, excess = root * estimate[0], np.linalg.lstsq(nuisance, responses)[1] - residual

    bound = theory.sieve_fisher_error(0, bias)
    yield check_tail("AS 2.8: Fisher with sieve bias", error - score, bound, 2 * TAIL)
    values, vectors = np.linalg.eigh(nuisance.T @ nuisance)
    mixing = (vectors / np.sqrt(values)) @ vectors.T @ nuisance.T @ target
    printed = noise @ (target - nuisance @ mixing) / root
    yield check_tail("AS 2.8 as printed, AH⁻¹", error - printed, bound, 2 * TAIL, control=True)
    for name, used in [("AS 2.9: Wilks with sieve bias", bias), ("  at half the bias", bias / 2)]:
        options = {"spread": lambda r: 0, "radius": 1, "identifiability": rho, "bias": used}
        bounds = np.array([theory.sieve_wilks_error(abs(item), **options) for item in score])
        yield check_tail(name, excess - score**2, bounds, 2 * TAIL, control=used < bias)
    bound = theory.projection_factor(rho) * theory.norm_quantile([1], X)
    yield check_tail("AS 2.1: efficient score's scale", score, bound, 2 * TAIL)

    full, depth = compute_norms(noise @ np.linalg.qr(design)[0]), 50
    radius = theory.concentration_radius(size, X, growth=0.5, depth=depth)
    yield check_tail("AS 2.3: level set", full + np.sqrt(full**2 + 2 * depth), radius, TAIL)
    refined = theory.refined_radius(radius, X, sandwich=np.ones(size), spread=0)
    yield check_tail("AS 2.4: refined radius", full, refined, 4 * TAIL)


def check_random_ridge(rng) -> Iterator[Row]:
    """Ridge regression on a Gaussian design at θ* = 0, where ω = 2/√n up to g = √n/2."""
    n, size, reps = 4000, 10, 4000
    penalty = n * np.arange(size) ** 2 / 10
    scale = np.sqrt(n + penalty)
    moments = np.array([(z := rng.normal(size=(n, size + 1))).T @ z for _ in range(reps)])
    gram, score = moments[:, 1:, 1:] + np.diag(penalty), moments[:, 0, 1:]
    estimate = np.linalg.solve(gram, score[..., None])[..., 0]
    excess, standard = (estimate * score).sum(axis=1), score / scale

    values = theory.sandwich_eigenvalues(np.full(size, n), penalty=penalty)
    dimension = theory.effective_dimension(np.full(size, n), penalty=penalty)
    yield check_mean("S (2.2): mean excess is p_G", excess, dimension, exact=True)
    yield check_mean("  taken for χ² on p", excess, size, exact=True, control=True)
    # The score's cumulants, −(n/2)·log(1 − λ²/n), stay below 1.16·λ²/2 on that range.
    moment = {"moment_scale": 1.16**0.5, "moment_range": np.sqrt(n) / 2}
    radius = theory.penalized_radius(values, X, **moment)
    yield check_tail("S 2.1: concentration", compute_norms(estimate * scale), radius, 3 * TAIL)
    noise = {"entropy": 2 * theory.ellipsoid_entropy(values), "curvature_noise": 2 / np.sqrt(n)}
    errors = theory.expansion_errors(radius, theory.penalized_spread(radius, X, **noise, **moment))
    yield from check_expansions("S 2.2, 2.3", estimate * scale, standard, excess, errors, 5 * TAIL)
    spread = theory.risk_spread(radius, **noise, **moment)
    risk = theory.penalty_risk(np.full(size, n), penalty=penalty, truth=0 * scale, spread=spread)
    yield check_mean("S 2.4: risk bound", n * compute_norms(estimate) ** 2, risk.bound)

    truth = 0.05 / np.arange(1, size + 1) ** 0.5
    shrunk = (n * truth + np.sqrt(n) * rng.normal(size=(100_000, size))) / scale**2
    losses = n * compute_norms(shrunk - truth) ** 2
    risk = theory.penalty_risk(np.full(size, n), penalty=penalty, truth=truth)
    yield check_mean("S (2.13): risk, fixed design", losses, risk.total, exact=True)
    yield check_mean("  without the bias", losses, risk.variance, control=True)


def check_expansions(name, error, score, excess, errors, allowed) -> Iterator[Row]:
    yield check_tail(f"{name}: Fisher", compute_norms(error - score), errors.fisher, allowed)
    yield check_tail(f"{name}: Wilks", excess - compute_norms(score) ** 2, errors.wilks, allowed)
    yield check_tail(
        f"{name}: root Wilks", np.sqrt(excess) - compute_norms(score), errors.root_wilks, allowed
    )


def check_fitted_glm(rng, family, formula, *, size, noise_scale=1) -> Iterator[Row]:
    """Fit each replicate, and compare its errors with the plug-in bounds of its own fit."""
    u = np.linspace(-1, 1, 40)
    binomial, reps = family == "binomial", 1000
    means = size * (expit(u - 0.5) if binomial else np.exp(u / 2))
    options = {"family": family} | ({"trials": np.full(len(u), size)} if binomial else {})

    def fit_model(y):
        return wilks.fit(formula, {"u": u, "y": y}, **options)

    # The criterion is linear in y, so the fit to the means is the target θ*_G.
    target = fit_model(means).solution[1]
    root = np.linalg.cholesky(np.linalg.inv(target.inverse.solve(np.eye(len(target.coef)))))
    observed, bounds = [], []
    for _ in range(reps):
        y = rng.binomial(size, means / size) if binomial else rng.poisson(means)
        fit = fit_model(means + noise_scale * (y - means))
        problem, point = fit.solution
        truth = problem.evaluate(target.coef)
        excess = 2 * (problem.evaluate(point.coef).value - truth.value)
        observed.append(
            ((point.coef - target.coef) @ root, np.linalg.solve(root, truth.score), excess)
        )
        bounds.append(theory.glm_bounds(fit, exponent=X, noise_scale=noise_scale))
    kept = [(*draw, item) for draw, item in zip(observed, bounds, strict=True) if item.holds]
    error, score, excess, bounds = zip(*kept, strict=True)
    error, score, excess = np.array(error), np.array(score), np.array(excess)

    def collect_field(name):
        return np.array([getattr(item, name) for item in bounds])

    allowed, errors = 1 - bounds[0].probability, theory.ExpansionErrors(*collect_field("errors").T)
    penalized = "s(" in formula
    name = f"S 3.10 {family}" if penalized else f"S 3.4, 3.5 {family}, α={noise_scale}"
    yield Row(
        f"{name}: refused", 1 - len(kept) / reps, 0.02, len(kept) < 0.98 * reps, False, np.nan
    )
    yield check_tail(
        f"{name}: score", compute_norms(score), collect_field("score_quantile"), allowed
    )
    yield check_tail(f"{name}: radius", compute_norms(error), collect_field("radius"), allowed)
    yield from check_expansions(name, error, score, excess, errors, allowed)
    if not penalized:
        yield check_tail(
            f"S 3.7 {family}, α={noise_scale}",
            compute_norms(error),
            collect_field("simple_radius"),
            allowed,
        )
    if noise_scale > 1:
        printed = collect_field("simple_radius") / noise_scale
        yield check_tail(
            "S 3.7 as printed, without α", compute_norms(error), printed, allowed, control=True
        )


def check_glms(rng) -> Iterator[Row]:
    smooth = "y ~ s(u, k=8, sp=30000)"
    yield from check_fitted_glm(rng, "binomial", "y ~ u", size=10_000)
    yield from check_fitted_glm(rng, "binomial", smooth, size=20_000)
    yield from check_fitted_glm(rng, "poisson", "y ~ u", size=2000)
    yield from check_fitted_glm(rng, "poisson", smooth, size=5000)
    yield from check_fitted_glm(rng, "poisson", "y ~ u", size=10**6, noise_scale=12)


def draw_change_point_distances(rng, n, reps):
    """√|θ̂ − θ₀| for a unit step at 1/2 under N(0, 1) noise."""
    z = np.sort(rng.uniform(size=(reps, n)))
    gains = np.cumsum((z <= 0.5) + rng.normal(size=(reps, n)) - 0.5, axis=1)
    return np.sqrt(np.abs(z[np.arange(reps), gains.argmax(axis=1)] - 0.5))


def draw_window_distances(rng, n, reps):
    """|θ̂| for the window of width 2 that holds the most of a normal sample."""
    rows = np.sort(rng.normal(size=(reps, n)))
    return np.abs([x[(np.searchsorted(x, x + 2) - np.arange(n)).argmax()] + 1 for x in rows])


def check_rates(rng) -> Iterator[Row]:
    def compute_modulus(distance):
        # Doob's inequality on each side of θ₀, where E(Y − 1/2)² = 5/4.
        return 2 * np.sqrt(2 * 1.25) * distance

    result, distances = theory.convergence_rate(compute_modulus, 2000), draw_change_point_distances
    allowed = result.tail(4, curvature=0.5)
    yield check_tail(
        "VW 3.2.5: change point", distances(rng, 2000, 2000), 16 * result.rate, allowed
    )
    # For the mean, M falls by d² and the modulus is 2d·E|Z|.
    result = theory.convergence_rate(lambda d: 2 * np.sqrt(2 / np.pi) * d, 100)
    errors = rng.exponential(size=(20_000, 100)).mean(axis=1) - 1
    yield check_tail("VW 3.2.5: mean", errors, 8 * result.rate, result.tail(3))

    for name, draw, modulus, control in [
        ("VW 3.2.5: change point's", distances, compute_modulus, False),
        ("VW 3.2.5: modal window's", draw_window_distances, np.sqrt, False),
        ("  root-n for the window's", draw_window_distances, lambda d: d, True),
    ]:
        few, many = (np.mean(draw(rng, n, 1000)) for n in (250, 8000))
        wide, narrow = (theory.convergence_rate(modulus, n).rate for n in (250, 8000))
        observed, power = np.log([few / many, wide / narrow]) / np.log(32)
        yield Row(
            f"{name} power of n", observed, power, abs(observed - power) > 0.05, control, np.nan
        )


def solve_l1_ball(moments, radius):
    """Frank and Wolfe's method over |β|₁ ≤ radius, for each matrix of moments of (Y, X)."""
    coef, item = np.zeros(moments.shape[:2]), np.arange(len(moments))
    coef[:, 0] = -1
    for step in range(1000):
        gradient = (moments[:, 1:] @ coef[..., None])[..., 0]
        best, step_size = np.abs(gradient).argmax(axis=1), 2 / (step + 2)
        coef[:, 1:] *= 1 - step_size
        coef[item, best + 1] -= step_size * radius * np.sign(gradient[item, best])
    return coef


def check_persistence(rng) -> Iterator[Row]:
    """Signs, with Y the sign of X₁ + N(0, 1) and twice as many predictors as rows."""
    n, size, radius = 50, 100, 1.0
    x = rng.choice([-1.0, 1.0], (100, n, size))
    z = np.concatenate([np.sign(x[..., :1] + rng.normal(size=(100, n, 1))), x], axis=2)
    moments, truth = z.transpose(0, 2, 1) @ z / n, np.eye(size + 1)
    truth[0, 1] = truth[1, 0] = link = 2 * ndtr(1) - 1
    coef = solve_l1_ball(moments, radius)
    excess = ((coef @ truth) * coef).sum(axis=1) - (1 - link**2)
    envelope = 1 + (1 - ndtr(1)) * ((1 + link) ** 2 - 1)
    bound = theory.persistence_bound(n, size, l1_radius=radius, envelope=envelope)
    yield check_mean("GR 3: excess risk", excess, bound)
    uniform = 2 * (radius + 1) ** 2 * np.abs(moments - truth).max(axis=(1, 2))
    yield check_mean("GR 3: its maximal inequality", uniform, bound)
    bound = theory.persistence_bound(n, 1, l1_radius=radius, envelope=envelope) / np.log(6) ** 0.5
    yield check_mean("  without the logarithm", uniform, bound, control=True)


CHECKS = [
    check_deviations,
    check_critical_example,
    check_linear_sieve,
    check_random_ridge,
    check_glms,
    check_rates,
    check_persistence,
]


def main() -> int:
    seed = parse_options(__doc__, seed=0).seed
    rows = [
        row for i, check in enumerate(CHECKS) for row in check(np.random.default_rng([seed, i]))
    ]
    table = pd.DataFrame(rows).set_index("name")
    table["result"] = np.where(table.violated, "violated", "holds")
    table["verdict"] = np.where(table.violated == table.control, "expected", "WRONG")
    print("AS: Andresen and Spokoiny (2014). S: Spokoiny (2017).")
    print("VW: van der Vaart and Wellner (1996). GR: Greenshtein and Ritov (2004).")
    print(table.drop(columns=["violated", "control"]).to_string(float_format="{:.3g}".format))
    print(f"{(~table.control).sum()} bounds and {table.control.sum()} controls")
    return int((table.violated != table.control).any())


if __name__ == "__main__":
    sys.exit(main())
