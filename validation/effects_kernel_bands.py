"""How often does the 95% simultaneous band of a kernel curve contain the whole curve?

python -m validation.effects_kernel_bands [--reps 2000] [NAME ...]
"""

from functools import partial

import wilks
from validation.bands import CURVES, DESIGNS, draw
from validation.rate_checks import Check, main


def check_coverage(curve, noise, data):
    fit = wilks.fit("y ~ x1 + kernel(u)", data, cluster="g" if noise == "clusters" else None)
    band = fit.curve()
    truth = CURVES[curve](band.index.to_numpy())
    return {
        "curve": band["simultaneous_lower"].le(truth).all()
        and band["simultaneous_upper"].ge(truth).all(),
        "pointwise": (band["lower"].le(truth) & band["upper"].ge(truth)).mean(),
    }


CHECKS = {
    f"{curve}_{noise}_{n}": Check(
        partial(draw, curve, noise, n, distribution),
        partial(check_coverage, curve, noise),
        0.93,
        0.98,
        frozenset({"pointwise"}),
    )
    for curve, noise, n, distribution in DESIGNS
    if not distribution and noise not in ("binomial", "poisson")
}

if __name__ == "__main__":
    main(CHECKS, __doc__)
