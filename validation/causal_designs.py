"""Coverage and width of `discontinuity` and `event_study`, and the sizes of their tests.

Widths are ratios of means to the peer's, on the same draws. For a discontinuity that is rdrobust's
robust interval, from the file that validation/discontinuity_designs.py writes with the same seed.
For an event study it is fixest's sunab, whose interval is the CR1 one on clusters − 1 degrees of
freedom. `rejects` is the size of the test of sorting or of pre-trends, at 5%.

    python -m validation.causal_designs --reps 1000 --peer rdrobust.json
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import stdtrit

import wilks
from validation import discontinuity_designs
from validation.harness import derive_seed, parse_options

PERIOD_COUNT = 10


class Panel(NamedTuple):
    adoptions: tuple[int, ...]
    unit_count: int = 50
    autocorrelation: float = 0.5
    treated_scale: float = 1.0
    missing_fraction: float = 0.0


PANELS = {
    "30-treated": Panel((3, 5, 7) * 10, 60, missing_fraction=0.15),
    "20-units": Panel((4, 7) * 5, 20),
    "5-treated-together": Panel((5,) * 5),
    "5-treated-two-dates": Panel((4, 4, 4, 7, 7)),
    "5-treated-apart": Panel((3, 4, 5, 6, 7)),
    "5-treated-random-walk": Panel((3, 4, 5, 6, 7), autocorrelation=1.0),
    "5-treated-noisy": Panel((5,) * 5, treated_scale=2.0),
    "5-treated-apart-noisy": Panel((3, 4, 5, 6, 7), treated_scale=2.0),
}


def simulate_panel(panel, rng):
    """Return the columns and each row's effect, which varies with the cohort and the period."""
    adoption = np.r_[panel.adoptions, np.full(panel.unit_count - len(panel.adoptions), np.inf)]
    unit, time = np.indices((panel.unit_count, PERIOD_COUNT)).reshape(2, -1)
    shocks = rng.normal(size=(panel.unit_count, PERIOD_COUNT))
    shocks[: len(panel.adoptions)] *= panel.treated_scale
    noise = lfilter([1], [1, -panel.autocorrelation], shocks).ravel()
    since = time - adoption[unit]
    effect = np.where(since >= 0, (1 + since.clip(0)) * 4 / adoption[unit], 0)
    y = rng.normal(size=panel.unit_count)[unit] + np.sin(time) + effect + noise
    columns = {"y": y, "unit": unit, "time": time, "adoption": adoption[unit]}
    kept = (rng.uniform(size=len(y)) >= panel.missing_fraction) | (since == -1)
    return {name: values[kept] for name, values in columns.items()}, effect[kept], since[kept]


def measure_event_study(name, reps, seed):
    rng, rows = np.random.default_rng(derive_seed(seed, name)), []
    for _ in range(reps):
        data, effect, since = simulate_panel(PANELS[name], rng)
        fit = wilks.event_study("y ~ 1", data, unit="unit", time="time", adoption="adoption")
        estimate, _, lower, upper = fit.table().loc["effect"].iloc[:4]
        truth, curve = effect[since >= 0].mean(), fit.curve().drop(-1)
        truths = np.array([effect[since == k].mean() for k in curve.index])
        peer = stdtrit(PANELS[name].unit_count - 1, 0.975) * fit.cov_params("CR1").iloc[0, 0] ** 0.5
        pointwise, band = (
            (curve[f"{prefix}lower"] <= truths) & (truths <= curve[f"{prefix}upper"])
            for prefix in ("", "simultaneous_")
        )
        rates = lower <= truth <= upper, abs(estimate - truth) <= peer, pointwise.mean(), band.all()
        rows.append([*rates, fit.test("pre_trends").p_value < 0.05, upper - lower, 2 * peer])
    *rates, width, peer_width = np.mean(rows, axis=0)
    labels = "covers", "peer", "by period", "band", "rejects"
    return dict(zip(labels, 100 * np.array(rates), strict=True)) | {"width": width / peer_width}


def measure_discontinuity(name, reps, seed, peer_limits):
    limits, p_values = [], []
    for replication in range(reps):
        data = discontinuity_designs.simulate(name, seed, replication)
        options = {"treatment": data.get("d"), "cluster": data.get("g")}
        fit = wilks.discontinuity("y ~ 1", data, running="x", cutoff=0, **options)
        limits.append(fit.conf_int().to_numpy()[0])
        p_values.append(fit.test("sorting").p_value)

    def compute_coverage(limits):
        lower, upper = np.transpose(limits) - discontinuity_designs.EFFECT
        return 100 * np.mean((lower <= 0) & (upper >= 0))

    result = {"covers": compute_coverage(limits), "rejects": 100 * np.mean(np.less(p_values, 0.05))}
    if peer := peer_limits.get(name, [])[:reps]:
        result["on the peer's draws"] = compute_coverage(limits[: len(peer)])
        result["peer"] = compute_coverage(peer)
        result["width"] = np.diff(limits[: len(peer)]).mean() / np.diff(peer).mean()
    return result


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--peer", type=Path, help="rdrobust's intervals")
    names = [*discontinuity_designs.DESIGNS, *PANELS]
    options = parse_options(__doc__, names, parser=parser, reps=1000, seed=1)
    peer_limits = json.loads(options.peer.read_text()) if options.peer else {}
    for name in options.names:
        if name in PANELS:
            result = measure_event_study(name, options.reps, options.seed)
        else:
            result = measure_discontinuity(name, options.reps, options.seed, peer_limits)
        text = ", ".join(f"{label} {value:.3g}" for label, value in result.items())
        print(f"{name:24}{text}", flush=True)


if __name__ == "__main__":
    main()
