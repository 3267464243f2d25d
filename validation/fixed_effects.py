"""Coverage with fixed effects: ``python -m validation.fixed_effects REPS SEED [DESIGN ...]``."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import wilks

SLOPE = 0.5


def simulate_workers(
    rng: np.random.Generator, workers: int, firms: int, periods: int, move_rate: float
) -> pd.DataFrame:
    """A panel in which a worker changes firm with probability ``move_rate`` in each period."""
    moves = rng.random((workers, periods)) < move_rate
    spells = np.maximum.accumulate(moves * np.arange(periods), axis=1)
    firm = np.take_along_axis(rng.integers(firms, size=moves.shape), spells, axis=1).ravel()
    worker, year = np.divmod(np.arange(workers * periods), periods)
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] + np.sin(year)
    x = rng.normal(size=len(worker)) + effects / 2
    return pd.DataFrame({"worker": worker, "firm": firm, "year": year, "x": x, "effects": effects})


def simulate_wages(rng: np.random.Generator, shape: tuple, is_serial: bool) -> pd.DataFrame:
    """Errors whose variance grows with |x|. With ``is_serial``, x and they trend by worker."""
    data = simulate_workers(rng, *shape)
    trends = rng.normal(size=(2, shape[0]))[:, data.worker] * (
        data.year.to_numpy() / shape[2] - 0.5
    )
    data["x"] += 3 * is_serial * trends[0]
    noise = rng.normal(size=len(data)) * (0.5 + np.abs(data.x) / 2) + 3 * is_serial * trends[1]
    return data.assign(y=SLOPE * data.x + data.effects + noise)


def simulate_choices(rng: np.random.Generator, shape: tuple, link: str) -> pd.DataFrame:
    data = simulate_workers(rng, *shape)
    eta = SLOPE * data.x + data.effects / 3
    return data.assign(y=rng.random(len(data)) < (expit if link == "logit" else ndtr)(eta))


def make_linear_design(shape: tuple, cluster: str | None) -> tuple:
    simulate = partial(simulate_wages, shape=shape, is_serial=cluster is not None)
    return simulate, "y ~ x | worker + firm + year", {"cluster": cluster}


def make_binary_design(shape: tuple, link: str, effects: str, cluster: str | None) -> tuple:
    options = {"family": wilks.Binomial(link=link), "cluster": cluster}
    return partial(simulate_choices, shape=shape, link=link), f"y ~ x | {effects}", options


DESIGNS = {
    "few_movers": make_linear_design((400, 60, 4, 0.03), None),
    "few_movers_by_firm": make_linear_design((400, 60, 4, 0.03), "firm"),
    "many_firms": make_linear_design((2000, 500, 3, 0.05), None),
    "many_firms_by_worker": make_linear_design((2000, 500, 3, 0.05), "worker"),
    "many_firms_by_firm": make_linear_design((2000, 500, 3, 0.05), "firm"),
    "logit": make_binary_design((200, 2, 8, 0.0), "logit", "worker + year", None),
    "logit_by_worker": make_binary_design((200, 2, 8, 0.0), "logit", "worker + year", "worker"),
    "probit": make_binary_design((200, 2, 8, 0.0), "probit", "worker + year", None),
    "probit_by_firm": make_binary_design(
        (300, 50, 8, 0.03), "probit", "worker + firm + year", "firm"
    ),
    "logit_many_firms": make_binary_design(
        (1000, 400, 8, 0.5), "logit", "worker + firm + year", None
    ),
}


def run_design(name: str, reps: int, seed: int) -> pd.DataFrame:
    """The coverage and median width of the default and of the conventional intervals."""
    simulate, formula, options = DESIGNS[name]
    conventional = ("CR1", "CR2") if options["cluster"] else ("nonrobust", "HC1", "HC2")
    rng, limits = np.random.default_rng(seed), []
    for _ in range(reps):
        fit = wilks.fit(formula, simulate(rng), **options)
        tables = (fit.table("x", cov_type=cov_type) for cov_type in (None, *conventional))
        limits.append([table[["lower", "upper"]].to_numpy()[0] for table in tables])
    lower, upper = np.transpose(limits, (2, 0, 1))
    coverage = ((lower <= SLOPE) & (upper >= SLOPE)).mean(axis=0)
    columns = {"coverage": coverage, "width": np.median(upper - lower, axis=0)}
    return pd.DataFrame(columns, ["default", *conventional])


if __name__ == "__main__":
    warnings.simplefilter("ignore", wilks.WilksWarning)
    has_failed = False
    for design in sys.argv[3:] or DESIGNS:
        table = run_design(design, int(sys.argv[1]), int(sys.argv[2]))
        cells = (f"{name} {row.coverage:.1%} {row.width:.3f}" for name, row in table.iterrows())
        print(design, *cells, sep=" | ", flush=True)
        margin = 0.02 + 2 * np.sqrt(0.95 * 0.05 / int(sys.argv[1]))
        has_failed |= abs(table.loc["default", "coverage"] - 0.95) > margin
    sys.exit(int(has_failed))
