"""The calibrated interval of docs/intervals.md in dense matrices, as an independent reference."""

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, stdtrit


class DenseReference:
    """A GLM whose first column is the target.

    `nested` has the codes of a factor within the units, `nonlinear` stands for a user's criterion,
    and `omit` names corrections to leave out.
    """

    def __init__(
        self,
        family,
        y,
        design,
        unit=None,
        *,
        nested=None,
        nonlinear=False,
        omit=(),
    ):
        self.family, self.y, self.x = family, np.asarray(y, float), np.asarray(design, float)
        self.unit = np.arange(len(y)) if unit is None else np.unique(unit, return_inverse=True)[1]
        self.nested, self.nonlinear, self.is_clustered = nested, nonlinear, unit is not None
        self.optimism_weight = 1.0
        self.omit = {*omit, "optimism"} if family == "gaussian" else set(omit)

    def evaluate_rows(self, coef, expected=False):
        """Each row's criterion, its derivative and its weight."""
        eta, y = self.x @ coef, self.y
        if self.family == "gaussian":
            return -((y - eta) ** 2) / 2, y - eta, np.ones(len(y))
        if self.family == "poisson":
            return y * eta - np.exp(eta), y - np.exp(eta), np.exp(eta)
        if self.family == "gamma":
            ratio = y * np.exp(-eta)
            return -ratio - eta, ratio - 1, np.ones(len(y)) if expected else ratio
        return y * eta - np.logaddexp(0, eta), y - expit(eta), expit(eta) * expit(-eta)

    def sum_by_unit(self, coef, expected=False):
        m, r, w = self.evaluate_rows(coef, expected)
        parts = m, r[:, None] * self.x, np.einsum("i,ij,ik->ijk", w, self.x, self.x)
        order = np.argsort(self.unit, kind="stable")
        starts = np.flatnonzero(np.diff(self.unit[order], prepend=-1))
        return [np.add.reduceat(part[order], starts) for part in parts]

    def fit_free(self, coef, free):
        coef, x = np.array(coef), self.x[:, free]
        for _ in range(100):
            _, r, w = self.evaluate_rows(coef)
            step = np.linalg.solve(x.T * w @ x, r @ x)
            coef[free] += step / max(1, np.abs(x @ step).max())
            if np.abs(step).max() < 1e-12:
                break
        return coef

    def profile_units(self, theta, start):
        """Each unit's adjusted profile at `theta`, and the constrained fit."""
        coef = self.fit_free(np.r_[theta, start[1:]], slice(1, None))
        m, g, hessians = self.sum_by_unit(coef)
        if "optimism" in self.omit:
            return m, coef
        g, hessians = g[:, 1:], hessians[:, 1:, 1:]
        others, half = hessians.sum(0) - hessians, self.optimism_weight / 2
        if self.nested is None:
            return m - (g * np.linalg.solve(others, g[..., None])[..., 0]).sum(1) * half, coef
        # The other units say nothing of a unit's own effect, for which its score is zero.
        optimism = np.einsum("ij,ijk,ik->i", g, np.linalg.pinv(others, 1e-10, hermitian=True), g)
        if "nested_effects" not in self.omit:
            _, r, w = self.evaluate_rows(coef)
            optimism += np.bincount(
                self.unit, r**2 / (np.bincount(self.nested, w)[self.nested] - w)
            )
        return m - optimism / 2, coef

    def project_units(self, coef):
        """Each unit's b, g, d, e, h and u, then F⁻¹, for the direction a with aᵀFa = 1."""
        _, g, hessians = self.sum_by_unit(coef, "expected_leverage" not in self.omit)
        inverse = np.linalg.inv(hessians.sum(0))
        a = inverse[0] / np.sqrt(inverse[0, 0])
        b = hessians @ a
        h = np.minimum((b @ inverse * b).sum(1) / np.maximum(b @ a, 1e-300), 1)
        return b, g, b @ a, g @ a, h, (1 - h) / np.maximum(1 - h, 0.01) ** 2, inverse

    def apply_rule(self, coef):
        """What the rule adds to the sandwich, the degrees of freedom, and the asymmetry."""
        b, g, d, e, h, u, inverse = self.project_units(coef)
        k, omega = (inverse @ (v.T * u) @ v for v in (b, g))
        own, hc2 = (1 - 2 * h) * u**2, u @ e**2
        tau = self.keep("tau", np.clip(hc2 / (own @ e**2 + np.trace(k @ omega)), 1, 100), 1)
        inverse_df = self.keep("design_df", own @ d**2 + np.trace(k @ k), 1e-12)
        if self.nonlinear:
            return (min(tau, 2) - 1) * hc2, 1 / inverse_df, 0.0
        return self.shrink_sandwich(coef, hc2, tau, inverse_df)

    def shrink_sandwich(self, coef, hc2, tau, inverse_df):
        _, _, d, e, h, u, inverse = self.project_units(coef)
        _, residual, weight = self.evaluate_rows(coef, expected=True)
        t = np.sqrt(weight) * (self.x @ inverse[0]) / np.sqrt(inverse[0, 0])
        s2 = {"binomial": 1 / weight - 4, "poisson": 1 / weight}.get(self.family, 0 * weight)
        kurtosis = self.keep("family_kurtosis", t**4 @ s2, 0)
        z, w, m = residual / np.sqrt(weight), 1 / (1 + s2 / 2), 1 - h
        if self.is_clustered:
            t, z, w = np.sqrt(d), e / np.sqrt(d), d / (d + 1e-12)
        is_fixed = self.family == "binomial" and not self.is_clustered
        pooled, pooled_df = 1 if is_fixed else w @ z**2 / (w @ m), w @ m
        excess = max(0, w**2 @ z**4 / (w**2 @ m**2) / pooled**2 - 3)
        unobserved = self.keep("unobserved", d @ (1 - m * u), 0)
        gap = max(inverse_df - 1 / pooled_df, 1e-3 / pooled_df)

        centred = t - (w * m) @ t / pooled_df
        trend = self.keep("trend", (w * centred) @ z**2 / pooled, 0)
        if self.is_clustered:
            pooled = self.keep("loading", self.match_loading(coef, pooled, w * m), pooled)
        sandwich = hc2 + unobserved * pooled
        statistic = max(0, sandwich / pooled - 1) ** 2 / (
            (2 + excess) * gap + kurtosis
        ) + trend**2 / (2 + excess) / (w @ (m * centred) ** 2 + 1e-9)
        evidence = self.keep("evidence", 1 - np.exp(-statistic / 6), 0)
        threshold = pooled * (1 + 3 * np.sqrt(2 * gap + kurtosis))
        outlier = max(0, tau - 2) * max(0, sandwich - threshold)
        sandwich += evidence * (min(tau, 2) - 1) * hc2 + outlier
        slope = trend / (w @ centred**2 + 1e-9)
        working = pooled * (1 + evidence * max(0, slope * (d @ centred)))
        deficit = self.keep("working_variance", max(0, 1 - sandwich / working), 0)
        z4 = (deficit**2 / (2 * gap + kurtosis)) ** 2
        kappa = sandwich + 0.75 * np.exp(-z4 / 8) * deficit * working
        prior = 1 / 3 if self.is_clustered else min(1 / 3, gap**3 / (gap + 1 / pooled_df) ** 2)
        prior = self.keep("pooled_df", self.keep("prior_df", prior, 0), 1)
        v = max(1 / pooled_df + gap * (evidence + (1 - evidence) * prior), (outlier / kappa) ** 2)
        v = min(1, v + unobserved**2 / 3)

        skewness = 0 if self.is_clustered else w @ z**3 / (w @ m**1.5) / pooled**1.5
        if self.family in ("binomial", "poisson"):
            distance = np.log(kappa) if kappa > 1 else 1 - kappa
            evidence = 1 - np.exp(-(distance**2) / (2 * v + kurtosis) / 3)
            kappa += self.keep("family_variance", (1 - evidence) * max(0, 1 - kappa), 0)
            v *= 1 if self.is_clustered else self.keep("family_df", evidence, 1)
            skewness *= evidence
        return (
            kappa - hc2,
            1 / max(v, 1e-12),
            self.keep("skewness", np.tanh(skewness * (m @ t**3)), 0),
        )

    def match_loading(self, coef, pooled, pooling_weights):
        """The clusters' pooled variance, less the part of a shared shock that the target avoids."""
        _, _, d, _, _, _, inverse = self.project_units(coef)
        _, residual, weight = self.evaluate_rows(coef, expected=True)
        loading = np.bincount(self.unit, weight * (self.x @ inverse[0])) ** 2 / inverse[0, 0] / d
        ratio = (1 + d @ loading) / (1 + np.average(loading, weights=pooling_weights))
        return pooled - max(0, pooled - np.mean(residual**2 / weight)) * max(0, 1 - ratio)

    def weigh_optimism(self, coef, added):
        """From the bias that the model expects, in standard errors."""
        _, _, hessians = self.sum_by_unit(coef)
        inverse, (_, _, weight) = np.linalg.inv(hessians.sum(0)), self.evaluate_rows(coef)
        slopes = {"binomial": 1 - 2 * expit(self.x @ coef), "gamma": -1}
        t = self.x @ inverse[0] / np.sqrt(inverse[0, 0])
        nuisance = (self.x @ inverse * self.x).sum(1) - t**2
        e, _, u = self.project_units(coef)[3:6]
        drift = (slopes.get(self.family, 1) * weight * t) @ nuisance
        return np.interp(abs(drift) * np.sqrt(u @ e**2 + added) / 2, [0.05, 0.15], [0, 1])

    def keep(self, correction, value, neutral):
        return neutral if correction in self.omit else value

    def compute_interval(self):
        """Estimate, standard error, lower limit, upper limit and degrees of freedom."""
        coef = self.fit_free(np.zeros(self.x.shape[1]), slice(None))
        _, g, hessians = self.sum_by_unit(coef)
        added, df, asymmetry = self.apply_rule(coef)
        scale = np.sqrt(self.project_units(coef)[-1][0, 0] * added)
        scale = np.hypot(scale, np.linalg.norm(g @ np.linalg.inv(hessians.sum(0))[0]))
        if not (self.is_clustered or self.nonlinear or "optimism_weight" in self.omit):
            self.optimism_weight = self.weigh_optimism(coef, added)

        def compute_loss(theta):
            return -self.profile_units(theta, coef)[0].sum()

        maximum = minimize_scalar(compute_loss, bracket=(coef[0] - scale, coef[0]), tol=1e-7).x
        delta = scale / 50
        below, center, above = (
            self.profile_units(maximum + s * delta, coef)[0] for s in (-1, 0, 1)
        )
        curvature = (2 * center - below - above).sum() / delta**2
        constrained = self.profile_units(maximum, coef)[1]
        _, _, d, _, h, u, inverse = self.project_units(constrained)
        squares = ((above - below) / (2 * delta)) ** 2 * self.keep("score_leverage", u, 1)
        kappa, shift, mean_h = (
            squares.sum() / curvature,
            curvature * (maximum - coef[0]) ** 2,
            h @ d,
        )
        if self.nested is not None:
            w, solved = self.evaluate_rows(constrained)[2], self.x @ inverse
            row_d, row_h = w * solved[:, 0] ** 2 / inverse[0, 0], w * np.vecdot(solved, self.x)
            mean_h = max(mean_h, row_d @ row_h)
        kappa += self.keep("residual_bias", shift * (mean_h**2 / (1 - mean_h)) ** 2, 0)
        if self.nonlinear:
            kappa += self.keep("chi_square", min(2 * shift / max(len(coef) - 1, 10), kappa / 10), 0)
        kappa += curvature * inverse[0, 0] * added
        quantile, error = stdtrit(df, 0.975), np.sqrt(kappa / curvature)

        def find_limit(sign):
            root = quantile * np.exp(max(sign * asymmetry / 2, sign * asymmetry / 4))
            if "asymmetry" in self.omit:
                return maximum + sign * root * error

            def compute_excess(theta):
                return 2 * (compute_loss(theta) + center.sum()) - kappa * root**2

            return brentq(compute_excess, maximum, maximum + sign * 2.5 * root * error)

        limits = find_limit(-1), find_limit(1)
        estimate = maximum if abs(maximum - coef[0]) > error / 4 else coef[0]
        return np.array([estimate, error, *limits, df])
