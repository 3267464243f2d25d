"""A model of each kind that can be saved.

``python tests/stored_models.py files`` writes their files for a new version of the format, with
the predictions of the fits themselves. ``agreement`` prints how closely loaded fits predict.
"""

import json
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import wilks
from wilks.storage.archive import VERSION

FILES = Path(__file__).parent / "storage" / "files"
FUNCTIONS = {"bend": lambda x: x / (1 + x * x)}


def make_table(rows=211, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, rows))
    u, v = rng.uniform(size=(2, rows))
    g = rng.choice(["a", "b", "=c"], rows)
    signal = 0.5 * x + np.sin(5 * u) + 0.4 * (g == "b")
    mid = rng.permutation(rows) % 12
    columns = {
        "y": signal + 0.3 * noise + 0.1 * (mid % 5),
        "event": (rng.logistic(size=rows) < signal) & (mid != 3),
        "count": rng.negative_binomial(3, 3 / (3 + np.exp(signal))),
        "size": np.exp(signal / 2) * rng.gamma(5, size=rows),
        "linked": np.tanh(x + 0.6 * z) + 0.1 * noise,
        "rate": (2 + (g == "b")) * u / (0.3 + u) + 0.1 * noise,
        "x": x,
        "z": z,
        "u": u,
        "v": v,
        "far out": 1e9 + z,
        "g": g,
        "flag": v > 0.5,
        "mid": mid,
        "wide": rng.permutation(rows) % 52,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(rows) % 9999, unit="D"),
        "ward": [f"SECRET-ward-{i % 23}" for i in range(rows)],
        "w": rng.integers(1, 4, rows),
    }
    return pd.DataFrame(columns, [f"SECRET-row-{i}" for i in range(rows)])


def make_new_rows():
    """Some lie beyond the fitted ranges, and one has missing values."""
    rows = make_table(53, seed=1).reset_index(drop=True)
    rows["u"] = 1.2 * rows["u"] - 0.05
    rows.loc[2, ["x", "u"]] = np.nan
    return rows


MODELS = {
    "linear": (
        "y ~ poly(x, 3) + scale(v)*C(g, ref='b') + `far out` + flag + bend(u) + offset(0.1*v)",
        {"cluster": "ward", "functions": FUNCTIONS},
    ),
    "factors": ("y ~ x + C(wide) + u:C(mid)", {"var_weights": "w"}),
    "bases": (
        "y ~ s(u, k=8) + s(x, k=6, bs='cr') + s(v, k=6, bs='cc') + s(z, k=7, bs='fourier')"
        " + s(day, k=6, bs='wavelet')",
        {},
    ),
    "by": ("y ~ g + s(u, k=6, by=g) + s(v, k=5, by=x)", {}),
    "tensor": ("y ~ z + te(u, x, k=c(5, 4), bs=c('ps', 'cr'))", {}),
    "penalized": ("y ~ ridge(x, z, log(v)) + re(mid) + re(wide)", {}),
    "nonlinear": (
        "rate ~ nl(V[g]*u/(K + u) + b*flag*log(v))",
        {"start": {"V": {"a": 2, "b": 3, "=c": 2}, "K": 1, "b": 0}, "bounds": {"K": (0.1, None)}},
    ),
    "index": ("linked ~ v + index(x, z, k=8)", {}),
    "kernel": ("y ~ x + g + kernel(u, h=0.2)", {}),
    "logit": ("event ~ x + C(mid)", {"family": "binomial"}),
    "probit": ("event ~ x", {"family": wilks.Binomial(link="probit"), "freq_weights": "w"}),
    "cloglog": ("cbind(count, w) ~ x", {"family": wilks.Binomial(link="cloglog")}),
    "poisson": ("count ~ x + offset(log(w))", {"family": "poisson", "time": "day"}),
    "negative_binomial": ("count ~ x + u", {"family": "negative_binomial"}),
    "gamma": ("size ~ x", {"family": "gamma", "sampling_weights": "w"}),
    "quantile": ("y ~ x", {"family": wilks.Quantile(0.75)}),
    "huber": ("y ~ x", {"family": wilks.Huber(threshold=2)}),
}
VERSION_3_MODELS = {
    "fixed_effects": ("y ~ x | mid + g[z]", {"cluster": "ward"}),
    "instruments": ("y ~ v | g | x ~ linked + z", {}),
    "multiway": ("y ~ x", {"cluster": ["ward", "mid"]}),
    "survey": ("event ~ x", {"family": "binomial", "strata": "g", "sampling_weights": "w"}),
    "cox": ("Surv(size, event) ~ x + strata(g)", {}),
    "weibull": ("Surv(size, event) ~ x", {"family": "weibull"}),
    "ordinal": ("w ~ x + u", {"family": "ordinal"}),
    "multinomial": ("g ~ x", {"family": "multinomial"}),
    "zero_inflated": ("count ~ x", {"family": "zero_inflated_poisson", "formulas": {"zero": "~u"}}),
    "tweedie": ("count ~ x", {"family": "tweedie"}),
    "thin_plate": ("y ~ z + s(u, x, k=12)", {}),
    "monotone": ("rate ~ x + s(u, monotone='increasing')", {}),
}
"""Each has a file without data and one with. Their own tests cover the round trip."""

CUSTOM = ("maximize", "solve")
SANDWICHES = {"linear": "CR2", "penalized": "CR2", "solve": "CR2", "poisson": "HAC"}
"""The covariance in the files of versions 1 and 2, where it is not HC2."""

WITH_DATA = ("linear", "nonlinear", "poisson", "quantile", "kernel")


@cache
def fit_model(name):
    data = make_table()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wilks.WilksWarning)
        if name == "maximize":
            return wilks.maximize(lambda p, d: -((d["y"] - p["m"]) ** 2), data, {"m": 0})
        if name == "solve":
            return wilks.solve(lambda p, d: d[["x", "z"]] - p["m"], data, {"m": 0}, cluster="ward")
        formula, options = (MODELS | VERSION_3_MODELS)[name]
        return wilks.fit(formula, data, **options)


def print_agreement():
    rng, cases = (
        np.random.default_rng(0),
        {name: (fit_model(name), make_new_rows()) for name in MODELS},
    )
    for size in (200, 5000, 30_000):
        data, rows = make_table(size), {"x": np.zeros(200_000), "u": rng.uniform(size=200_000)}
        cases[f"kernel, {size} rows"] = wilks.fit("y ~ x + kernel(u)", data), rows
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name, (fit, rows) in cases.items():
            loaded = wilks.load(fit.save(f"{directory}/fit"), FUNCTIONS)
            try:
                print(f"{name:24}{(loaded.predict(rows) - fit.predict(rows)).abs().max():.0e}")
            except wilks.WilksError:
                print(f"{name:24}refused")


def write_files():
    directory = FILES / f"version-{VERSION}"
    directory.mkdir(parents=True)
    expected = {}
    for name in (*MODELS, *CUSTOM, *VERSION_3_MODELS):
        fit = fit_model(name)
        cov_type = fit.solution[0].sampling_design.default_cov_type
        expected[name] = {
            "params": fit.uncorrected_params.to_dict(),
            "cov_type": cov_type,
            "bse": np.sqrt(np.diag(fit.cov_params(cov_type))).tolist(),
            "table": fit.table().to_numpy().tolist(),
        }
        if name not in CUSTOM:
            expected[name]["predictions"] = fit.predict(make_new_rows()).to_numpy().tolist()
        fit.save(directory / f"{name}.wilks", keep_data=name in WITH_DATA)
        if name in VERSION_3_MODELS:
            fit.save(directory / f"{name}-data.wilks", keep_data=True)
    (directory / "expected.json").write_text(json.dumps(expected) + "\n")
    make_new_rows().drop(columns="ward").to_csv(directory / "new_rows.csv", index=False)


if __name__ == "__main__":
    {"files": write_files, "agreement": print_agreement}[sys.argv[1]]()
