"""The conventional intervals that the real-data gauntlet compares with.

Each maps a `Model`, a data set and its wilks fit to the lower and upper 95% limits.
"""

import math
from functools import partial

import numpy as np
import patsy
import statsmodels.api as sm
from scipy import linalg, optimize, special, stats

import wilks

RESAMPLE_COUNT = 999
GLM_FAMILIES = {
    "gaussian": sm.families.Gaussian,
    "binomial": sm.families.Binomial,
    "poisson": sm.families.Poisson,
}


class Model:
    """A regression of column `y` on `terms`; `options` are passed to `wilks.fit`."""

    def __init__(self, terms: str, target: str, **options):
        self.terms, self.target, self.options = terms, target, options

    def fit_wilks(self, data):
        offset = " + offset(log(exposure))" if "exposure" in data else ""
        return wilks.fit(f"y ~ {self.terms}{offset}", data, **self.options)

    def fit_statsmodels(self, data):
        matrix = patsy.dmatrix(self.terms, data, return_type="dataframe")
        family = self.options.get("family", "gaussian")
        if isinstance(family, wilks.Quantile):
            return sm.QuantReg(data.y, matrix).fit(family.level, p_tol=1e-10, max_iter=10_000)
        response = np.c_[data.y, data.trials - data.y] if "trials" in data else data.y
        return sm.GLM(response, matrix, GLM_FAMILIES[family](), exposure=data.get("exposure")).fit()

    def build_matrix(self, data):
        """Return the design matrix and the index of the target's column."""
        matrix = patsy.dmatrix(self.terms, data)
        return np.asarray(matrix), matrix.design_info.column_names.index(self.target)


def get_table_interval(model, data, fit, **options):
    row = fit.table(model.target, **options).loc[model.target]
    return row["lower"], row["upper"]


def build_t_interval(estimate, variance, df=math.inf):
    half_width = stats.t.ppf(0.975, df) * np.sqrt(variance)
    return estimate - half_width, estimate + half_width


def compute_quasi_t(model, data, fit, min_dispersion=0.0):
    """Quasi-likelihood t interval with Pearson's dispersion, floored at `min_dispersion`."""
    glm = model.fit_statsmodels(data)
    dispersion = max(glm.pearson_chi2 / glm.df_resid, min_dispersion)
    variance = dispersion * glm.normalized_cov_params.loc[model.target, model.target]
    return build_t_interval(glm.params[model.target], variance, glm.df_resid)


def compute_newcombe(model, data, fit):
    """Newcombe's hybrid score interval for the risk difference between x = 1 and x = 0."""
    treated, control = data.y[data.x == 1], data.y[data.x == 0]
    counts = treated.sum(), treated.size, control.sum(), control.size
    return sm.stats.confint_proportions_2indep(*counts, method="newcomb")


def compute_bootstrap_t(model, data, fit, symmetric=False):
    """Pairs bootstrap-t interval for least squares, studentized by HC0."""
    matrix, index = model.build_matrix(data)
    row_count, column_count = matrix.shape
    y = data.y.to_numpy(float)
    rows = np.random.default_rng(0).integers(row_count, size=(RESAMPLE_COUNT // 2, row_count))
    counts = np.array([np.ones(row_count), *(np.bincount(r, minlength=row_count) for r in rows)])
    gram = counts @ (matrix[:, :, None] * matrix[:, None, :]).reshape(row_count, -1)
    # The ridge keeps `gram` invertible when a resample omits a factor level.
    inverse = np.linalg.inv(
        gram.reshape(-1, column_count, column_count) + 1e-9 * np.eye(column_count)
    )
    params = np.einsum("bjk,bk->bj", inverse, counts @ (matrix * y[:, None]))
    influence = (inverse[:, index] @ matrix.T) * (y - params @ matrix.T)
    estimates, errors = params[:, index], np.sqrt((counts * influence**2).sum(1))
    pivots = (estimates[1:] - estimates[0]) / errors[1:]
    pivots = np.r_[pivots, -pivots] if symmetric else pivots
    return estimates[0] - errors[0] * np.nanquantile(pivots, [0.975, 0.025], method="weibull")


def compute_quantile_bootstrap(model, data, fit):
    """Pairs percentile bootstrap for the slope of a quantile regression on one covariate."""
    x, y = data[model.target].to_numpy(), data.y.to_numpy()
    level = model.options["family"].level
    rows = np.random.default_rng(0).integers(y.size, size=(RESAMPLE_COUNT // 5, y.size))
    x, y, rank = x[rows], y[rows], math.ceil(level * y.size) - 1
    lower, upper = np.outer([-10, 10], y.std(1) / x.std(1))
    for _ in range(25):  # Bisection on the derivative of the profiled check loss.
        slopes = (lower + upper) / 2
        order = np.argpartition(y - slopes[:, None] * x, rank, axis=1)
        ordered = np.take_along_axis(x, order, axis=1)
        below = ordered[:, :rank].sum(1) + (level * x.shape[1] - rank) * ordered[:, rank]
        increasing = below > level * x.sum(1)
        lower, upper = np.where(increasing, lower, slopes), np.where(increasing, slopes, upper)
    return np.quantile(slopes, [0.025, 0.975], method="weibull")


def compute_state_changes(data):
    """Return each state's mean `y` after less before, for the treated and the control states."""
    means = data.groupby(["treated", "state", "after"]).y.mean().unstack()
    changes = means[True] - means[False]
    return changes[True].to_numpy(), changes[False].to_numpy()


def compute_donald_lang(model, data, fit):
    return stats.ttest_ind(*compute_state_changes(data)).confidence_interval()


def compute_conley_taber(model, data, fit):
    treated, control = compute_state_changes(data)
    size = (RESAMPLE_COUNT, treated.size)
    placebos = np.random.default_rng(0).choice(control, size).mean(1)
    placebos = control if treated.size == 1 else placebos
    return treated.mean() - np.quantile(placebos, [0.975, 0.025], method="weibull")


def compute_conditional_wald(model, data, fit):
    """Wald interval of the conditional logit, for equal strata with one case each."""
    names = list(data.columns.drop(["y", "stratum"]))
    x = data[names].to_numpy(float).reshape(data.stratum.nunique(), -1, len(names))
    is_case = data.y.to_numpy().reshape(x.shape[:2]) == 1
    params = np.zeros(len(names))
    for _ in range(20):
        probabilities = special.softmax(x @ params, axis=1)[..., None]
        centered = x - (probabilities * x).sum(1, keepdims=True)
        covariance = np.linalg.inv(np.einsum("sij,sik->jk", probabilities * centered, centered))
        params += covariance @ centered[is_case].sum(0)
    index = names.index(model.target)
    return build_t_interval(params[index], covariance[index, index])


def compute_ar1_t(model, data, fit, generalized=False):
    """t interval under AR(1) noise fitted by REML, around the OLS or the GLS estimate."""
    matrix, index = model.build_matrix(data)
    columns, df = np.c_[matrix, data.y], len(matrix) - matrix.shape[1]

    def compute_cholesky(rho):
        whitened = np.r_[math.sqrt(1 - rho**2) * columns[:1], columns[1:] - rho * columns[:-1]]
        return np.linalg.cholesky(whitened.T @ whitened)

    def compute_deviance(rho):
        logs = np.log(np.diag(compute_cholesky(rho)))
        return 2 * df * logs[-1] + 2 * logs[:-1].sum() - math.log(1 - rho**2)

    rho = optimize.minimize_scalar(compute_deviance, bounds=(-0.99, 0.999)).x
    factor = compute_cholesky(rho)
    covariance = linalg.toeplitz(rho ** np.arange(len(matrix))) / (1 - rho**2)
    instruments = np.linalg.solve(covariance, matrix) if generalized else matrix
    weights = np.linalg.solve(instruments.T @ matrix, instruments.T)[index]
    variance = factor[-1, -1] ** 2 / df * (weights @ covariance @ weights)
    return build_t_interval(weights @ data.y, variance, df)


COMPARATORS = {
    **{
        cov_type: partial(get_table_interval, cov_type=cov_type)
        for cov_type in ("nonrobust", "HC0", "HC3", "CR1", "CR2", "CR3", "HAC")
    },
    "profile": partial(get_table_interval, method="profile", cov_type="nonrobust"),
    "quasi_t": compute_quasi_t,
    "floored_quasi_t": partial(compute_quasi_t, min_dispersion=1.0),
    "newcombe": compute_newcombe,
    "bootstrap_t": compute_bootstrap_t,
    "symmetric_bootstrap_t": partial(compute_bootstrap_t, symmetric=True),
    "percentile_bootstrap": compute_quantile_bootstrap,
    "donald_lang": compute_donald_lang,
    "conley_taber": compute_conley_taber,
    "conditional_wald": compute_conditional_wald,
    "ar1_ols": compute_ar1_t,
    "ar1_gls": partial(compute_ar1_t, generalized=True),
}
