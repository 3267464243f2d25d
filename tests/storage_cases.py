"""The options and meanings of format version 1 that `stored_models` leaves out.

With the release that writes a version on the path, ``python tests/storage_cases.py`` writes that
version's files, with and without data, and the results of the fits themselves.
"""

import json
import warnings

import numpy as np
import pandas as pd
from stored_models import FILES, FUNCTIONS, make_table

import wilks
from wilks.storage.archive import VERSION


def make_data():
    data = make_table(106).reset_index(drop=True)
    position = np.arange(len(data))
    return data.assign(
        month=position % 12 + 1,
        trials=data["count"] + data["w"],
        zoned=data["day"].dt.tz_localize("Europe/Paris"),
        duration=pd.to_timedelta(data["v"].round(3) * 1000, unit="min"),
        separated=data["x"] > 0,
        answer=np.where(data["event"], "yes", "no"),
        coded=data["z"].where(position != 4, -9999),
        region=np.where(position == 7, "NORTH", np.where(position % 2, "north", "south")),
        gaps=data["z"].where(position % 9 > 0),
        weight=data["w"] - 1,
        firm=position // 2 % 6,
        cell_event=data["event"] & ~((data["g"] == "b") & data["flag"]),
        cell_count=data["count"] * (data["g"] != "b"),
        is_a=1 * (data["g"] == "a"),
        is_b=1 * (data["g"] == "b"),
        shifted=data["u"] + 0.6 * data["flag"],
        tenths=(position % 7 + 0.5) / 10,
        visit=pd.Timestamp("2021-03-01") + pd.to_timedelta(position % 4 * 36, unit="h"),
        dose=pd.Series([1e-5, 0.1, 2.5, 1e15])[position % 4].to_numpy(),
        delay=pd.to_timedelta(position % 3 * 12, unit="h"),
    )


CASES = {
    "cyclic": ("y ~ s(month, bs='cc', k=5) + x", {}),
    "cyclic_dates_by": ("y ~ flag + s(day, by=flag, bs = 'cc', k=4)", {}),
    "cyclic_tensor": ("y ~ te(u, month, k=4, bs=c('ps', 'cc'))", {}),
    "bases": ("y ~ s(x, k=5, bs='cr') + s(z, k=5, bs='fourier') + s(u, k=6, bs='wavelet')", {}),
    "default_smooth": ("count ~ x + s(u)", {"family": "poisson", "cluster": "ward"}),
    "fixed_smoothing": ("y ~ s(u, k=5, sp=2) + s(v, k=4, fx=TRUE, by=x)", {}),
    "times": ("y ~ zoned + duration", {"time": "zoned"}),
    "trials": ("count ~ x", {"family": "binomial", "trials": "trials"}),
    "cloglog": ("cbind(count, w) ~ x", {"family": wilks.Binomial(link="cloglog")}),
    "probit": ("answer ~ x", {"family": wilks.Binomial(link="probit"), "freq_weights": "w"}),
    "separation": ("separated ~ x", {"family": "binomial"}),
    "set_aside": ("event ~ x + C(mid)", {"family": "binomial"}),
    "negative_binomial": ("count ~ x + offset(log(w))", {"family": "negative_binomial"}),
    "gamma": ("size ~ x", {"family": "gamma", "sampling_weights": "w", "cluster": "ward"}),
    "huber": ("y ~ x", {"family": "huber"}),
    "zero_weights": ("y ~ x + gaps", {"var_weights": "weight"}),
    "absorbed": ("y ~ x + C(wide)", {"cluster": "wide"}),
    "random": ("y ~ x + re(mid) + re(ward)", {}),
    "random_logit": ("event ~ x + re(mid)", {"family": "binomial"}),
    "ridge": ("y ~ u + ridge(x, z, log(v))", {}),
    "index": ("linked ~ v + index(x, z, k=6)", {}),
    "kernel": ("y ~ x + kernel(month)", {}),
    "functions": ("bend(y) ~ bend(x) + poly(u, 2) + scale(v)", {"functions": FUNCTIONS}),
    "unchecked_values": ("y ~ coded + region", {}),
    "baselines": ("y ~ relevel(factor(w), 2) + C(month, contr.treatment(3))", {}),
    "membership": ("y ~ x + I(w + firm %in% c(2, 3)) + C(2*w %in% c(2, 4) & flag)", {}),
    "rounding": ("y ~ round(tenths, 1) + s(round(u, 2), bs='cc', k=4)", {}),
    "date_levels": ("y ~ x + C(visit) + C(delay)", {"cluster": "day"}),
    "date_groups": ("y ~ x + re(visit)", {}),
    "constant_cell": ("cell_event ~ x + g*flag", {"family": "binomial"}),
    "constant_dummy": ("cell_count ~ x + is_a + is_b", {"family": "poisson"}),
    "partial_overlap": ("y ~ flag + s(shifted, by=flag, k=5)", {}),
    "combined_effects": ("y ~ x + C(firm):flag", {"cluster": "firm"}),
    "float_levels": ("y ~ x + C(dose, ref=0.1)", {}),
}


def write_files():
    directory = FILES / f"version-{VERSION}-cases"
    directory.mkdir()
    data, expected = make_data(), {}
    for name, (formula, options) in CASES.items():
        fit = wilks.fit(formula, data, **options)
        fit.save(directory / f"{name}.wilks")
        fit.save(directory / f"{name}-data.wilks", keep_data=True)
        expected[name] = {
            "nobs": fit.nobs,
            "edf": fit.edf,
            "params": fit.uncorrected_params.tolist(),
            "table": fit.table().to_numpy().tolist(),
            "predictions": fit.predict(data[:12]).tolist(),
            "residuals": fit.resid[:5].tolist(),
        }
    (directory / "expected.json").write_text(json.dumps(expected) + "\n")
    data[:12].to_parquet(directory / "new_rows.parquet")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore", category=wilks.WilksWarning):
        write_files()
