"""Coverage and width of ml() and treatment_effect, or of DoubleML on the same draws.

With --peer the script imports DoubleML and not wilks, so it can run in another environment.
A design's name is its estimator, its data and its learner. The true effect is 1 in each.
"""

import argparse
import time
import warnings
import zlib

import numpy as np
import pandas as pd
from scipy.special import expit

DESIGNS = (
    "ml/nonlinear-500/default",
    "ml/nonlinear-5000/default",
    "ml/wide/lasso",
    "ml/overlap/default",
    "ml/clusters/default",
    "ml/dense/lasso",
    "ml/nonlinear-500/boosting",
    "ate/nonlinear-500/default",
    "ate/nonlinear-5000/default",
    "ate/wide/lasso",
    "ate/clusters/lasso",
    "ate/overlap/linear",
    "att/overlap/linear",
    "ato/overlap/linear",
    "ate/clusters/linear",
    "ate/nonlinear-500/smooth",
)


def simulate_rows(name, is_binary, rng):
    """Return a table of controls x0, x1, ..., the treatment d, the outcome y and a cluster."""
    kind, _, size = name.partition("-")
    row_count, column_count = (200, 500) if kind in ("wide", "dense") else (int(size or 500), 10)
    x, cluster = rng.normal(size=(row_count, column_count)), np.arange(row_count) % 20
    for j in range(1, column_count):
        x[:, j] = 0.5 * x[:, j - 1] + 0.75**0.5 * x[:, j]
    shocks = rng.normal(size=(3, 20))[:, cluster] * (kind == "clusters")
    x[:, 0] += shocks[0]
    if kind == "nonlinear":
        index = (
            np.sin(1.5 * x[:, 0]) + 0.5 * np.tanh(x[:, 1] * x[:, 2]) + 0.5 * np.abs(x[:, 3]) - 0.6
        )
        curve = 2 * expit(3 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + np.cos(x[:, 3])
    else:
        coef = 1 / np.arange(1, column_count + 1) ** 2
        curve = x @ (0.15 * (np.arange(column_count) < 50) if kind == "dense" else coef)
        index = curve * (2 if kind == "overlap" else 0.5 if is_binary else 1)
    if is_binary or kind == "overlap":
        treatment = (index + shocks[1] + rng.logistic(size=row_count) > 0) * 1.0
    else:
        treatment = index + shocks[1] + rng.normal(size=row_count)
    # With clusters the effect varies by cluster too, around 1.
    effect = 1 + 0.5 * rng.normal(size=20)[cluster] * (kind == "clusters" and is_binary)
    y = effect * treatment + curve + 0.7 * shocks[2] + rng.normal(size=row_count)
    table = pd.DataFrame(x).add_prefix("x")
    return pd.concat([table, pd.DataFrame({"d": treatment, "y": y, "cluster": cluster})], axis=1)


def compute_interval(table, estimator, learner, cluster, seed):
    import wilks

    names = [name for name in table if name.startswith("x")]
    formula, options = f"ml({', '.join(names)})", {"cluster": cluster}
    if learner == "linear":
        formula = " + ".join(names)
    elif learner == "smooth":
        formula = "s(x0) + x1 * x2 + s(x3)"
    else:
        options |= {"learner": None if learner == "default" else learner.split("+"), "seed": seed}
    if estimator == "ml":
        fit = wilks.fit(f"y ~ d + {formula}", table, **options)
    else:
        options |= {"treatment": "d", "estimand": estimator}
        fit = wilks.treatment_effect(f"y ~ {formula}", table, **options)
    return fit.table()[["estimate", "lower", "upper"]].to_numpy()[0]


def compute_peer_interval(table, estimator, learner, cluster, seed):
    """DoubleML with boosting for nonlinear data, and otherwise with linear learners."""
    import doubleml
    from sklearn import ensemble, linear_model

    names = [name for name in table if name.startswith("x")]
    if learner in ("default", "boosting", "smooth"):
        settings = {"max_depth": 2, "random_state": seed}
        regressor = ensemble.HistGradientBoostingRegressor(**settings)
        classifier = ensemble.HistGradientBoostingClassifier(**settings, learning_rate=0.05)
    elif len(names) > len(table):
        regressor = linear_model.LassoCV(alphas=15, eps=0.05, cv=3)
        penalties = np.geomspace(0.03, 0.3, 4)
        options = {"l1_ratios": [1], "solver": "liblinear", "scoring": "neg_log_loss"}
        classifier = linear_model.LogisticRegressionCV(Cs=penalties, cv=3, **options)
    else:
        regressor, classifier = linear_model.LinearRegression(), linear_model.LogisticRegression()
    np.random.seed(seed)  # noqa: NPY002  (DoubleML draws its folds from the global state)
    data = doubleml.DoubleMLData(table, "y", "d", names, cluster_cols=cluster)
    if estimator == "ml":
        model = doubleml.DoubleMLPLR(data, regressor, regressor).fit()
    else:
        score = {"ate": "ATE", "att": "ATTE"}[estimator]
        model = doubleml.DoubleMLIRM(data, regressor, classifier, score=score).fit()
    return np.r_[model.coef, model.confint().to_numpy()[0]]


def run_design(name, options):
    estimator, kind, learner = name.split("/")
    compute, rows = compute_peer_interval if options.peer else compute_interval, []
    start = time.process_time()
    for rep in range(options.reps):
        rng = np.random.default_rng([options.seed, zlib.crc32(kind.encode()), rep])
        table = simulate_rows(kind, estimator != "ml", rng)
        rows.append(
            compute(table, estimator, learner, "cluster" if kind == "clusters" else None, rep)
        )
    estimate, lower, upper = np.transpose(rows)
    width = upper - lower
    print(
        f"{name:30} covers {np.mean((lower <= 1) & (upper >= 1)):6.1%}, "
        f"bias {estimate.mean() - 1:6.3f}, sd {estimate.std():.3f}, median width "
        f"{np.median(width):.3f} ({np.median(width[: options.first]):.3f} in the first "
        f"{options.first}), {options.reps} draws in {time.process_time() - start:.0f} s",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DESIGNS, help=", ".join(DESIGNS))
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--reps", type=int, default=200)
    parser.add_argument("--first", type=int, default=40, help="draws shared with a shorter run")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.names:
        if not (options.peer and name.startswith("ato")):
            run_design(name, options)


if __name__ == "__main__":
    main()
