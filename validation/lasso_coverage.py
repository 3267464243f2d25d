"""Do the lasso's debiased 95% intervals cover?

    python -m validation.lasso_coverage [--reps 1000] [--workers 2] [DESIGN ...]

In every design x1 has an effect, and x2 has none but lies between two columns that do.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

import wilks
from validation.harness import get_study_options, parse_options


@dataclass(frozen=True)
class Design:
    rows: int = 200
    columns: int = 500
    adjacent_correlation: float = 0.0  # the correlation of adjacent columns
    common_correlation: float = 0.0  # the correlation of all pairs
    effects: tuple[float, ...] = (1, 0, 1, -1, 0.5, 0.5)
    heteroskedastic: bool = False
    binary: bool = False

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(size=(self.rows, self.columns))
        x[:, 1:] *= np.sqrt(1 - self.adjacent_correlation**2)
        x = np.sqrt(1 - self.common_correlation) * lfilter([1], [1, -self.adjacent_correlation], x)
        x += np.sqrt(self.common_correlation) * rng.normal(size=(self.rows, 1))
        if self.binary:
            x = 3.0 * (x > 1.28)
        noise = rng.normal(size=self.rows)
        if self.heteroskedastic:
            noise = (rng.exponential(size=self.rows) - 1) * (0.3 + np.abs(x[:, 0]))
        return x, x[:, : len(self.effects)] @ self.effects + noise


DESIGNS = {
    "independent": Design(),
    "neighbours": Design(adjacent_correlation=0.5),
    "close_neighbours": Design(adjacent_correlation=0.9),
    "equicorrelated": Design(common_correlation=0.5),
    "unequal_skewed": Design(adjacent_correlation=0.5, heteroskedastic=True),
    "rare_indicators": Design(adjacent_correlation=0.5, binary=True),
    "decaying": Design(adjacent_correlation=0.5, effects=(1, 0, *(1 / np.arange(1, 99)))),
    "small": Design(rows=60, adjacent_correlation=0.5),
    "large": Design(rows=500, columns=2000, adjacent_correlation=0.5),
    "few_columns": Design(columns=60, adjacent_correlation=0.5, effects=(1, 0, *[0.2] * 58)),
    "many_weak": Design(adjacent_correlation=0.5, effects=(1, 0, *[0.15] * 60)),
    "many_weak_shared": Design(common_correlation=0.5, effects=(1, 0, *[0.15] * 60)),
}


def main() -> None:
    options = parse_options(__doc__, DESIGNS, reps=1000, seed=1, workers=1)
    for name in options.names:
        table = wilks.study.run(
            DESIGNS[name].draw,
            # The intervals choose their own penalties, so the fit's radius does not matter.
            lambda data: wilks.lasso(*data, radius=0),
            truth={"x1": 1, "x2": 0},
            **get_study_options(options),
        ).table()
        cells = (
            f"{row.Index}: {row.coverage:6.1%}  width {row.width:.3f}  "
            f"bias/sd {np.divide(row.bias, row.sd):+.2f}  failed {row.failures}"
            for row in table.itertuples()
        )
        print(f"{name:18}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
