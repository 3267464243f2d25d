"""Timings of wilks against its peers. Run `python -m benchmarks --help`."""

import os

# One thread for every contender. The libraries read these when they are first imported.
for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
