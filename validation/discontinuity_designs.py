"""Simulated regression discontinuities. It needs only NumPy, so a peer's environment can run it.

The two quintics are those of Calonico, Cattaneo and Titiunik (2014), fitted to Lee's elections and
to Ludwig and Miller's Head Start counties. Run as a script with rdrobust installed, it writes that
package's intervals: python validation/discontinuity_designs.py REPS SEED OUTPUT.json [DESIGN ...]
"""

import json
import sys
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyval

LEE = [0, 1.27, 7.18, 20.21, 21.54, 7.33], [0, 0.84, -3.00, 7.99, -9.01, 3.56]
HEAD_START = [0, 2.30, 3.28, 1.45, 0.23, 0.03], [0, 18.49, -54.81, 74.30, -45.02, 9.83]
EFFECT = 0.5
DESIGNS = (
    "linear",
    "lee",
    "head-start",
    "sine",
    "discrete",
    "discrete-coarse",
    "fuzzy",
    "20-clusters",
    "clustered-running",
)


def simulate(design, seed, replication):
    """Return the columns y and x, with d in a fuzzy design and g in a clustered one."""
    rng = np.random.default_rng([seed, replication, DESIGNS.index(design)])
    size = {"lee": 500, "head-start": 500, "discrete-coarse": 20_000}.get(design, 2000)
    x, noise, columns = rng.uniform(-1, 1, size), 0.5 * rng.standard_normal(size), {}
    if design in ("lee", "head-start"):
        x = 2 * rng.beta(2, 4, size) - 1
    elif design.startswith("discrete"):
        count = 20 if design == "discrete" else 8
        x = np.floor(x * count) / count
    elif design in ("20-clusters", "clustered-running"):
        count = 20 if design == "20-clusters" else 100
        columns["g"] = g = rng.integers(count, size=size)
        x = x if design == "20-clusters" else rng.uniform(-1, 1, count)[g]
        level, jump = rng.normal(0, [[0.3], [0.2]], (2, count))
        noise += level[g] + jump[g] * (x >= 0)
    treated = x >= 0
    mean = 0.5 * x if design == "linear" else np.sin(3 * x) + x * np.abs(x)
    if design == "sine":
        mean = np.sin(6 * x)
    elif design in ("lee", "head-start"):
        left, right = LEE if design == "lee" else HEAD_START
        mean, noise = np.where(treated, polyval(x, right), polyval(x, left)), 0.259 * noise
    elif design == "fuzzy":
        resistance = rng.uniform(size=size)
        columns["d"] = treated = 1.0 * (resistance < 0.2 + 0.1 * x + 0.6 * treated)
        noise += resistance - 0.5
    return {"y": mean + EFFECT * treated + noise, "x": x, **columns}


def compute_peer_limits(columns):
    from rdrobust import rdrobust

    result = rdrobust(columns["y"], columns["x"], fuzzy=columns.get("d"), cluster=columns.get("g"))
    return result.ci.iloc[2].tolist()


if __name__ == "__main__":
    reps, seed, output, *designs = sys.argv[1:]
    limits = {
        design: [compute_peer_limits(simulate(design, int(seed), j)) for j in range(int(reps))]
        for design in designs or DESIGNS
    }
    Path(output).write_text(json.dumps(limits))
