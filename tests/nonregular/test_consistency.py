"""What holds for every nonregular estimator: p-values match intervals, and options are checked."""

import numpy as np
import pytest

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


def make_data(seed):
    z, x, noise = np.random.default_rng(seed).normal(size=(3, 80))
    y = 0.2 * x + (z > 0) + noise
    return {"z": z, "x": x, "y": y, "event": y > 0.5}


def fit_wide_lasso(seed):
    rng = np.random.default_rng(seed)
    return wilks.lasso(rng.normal(size=(100, 45)), rng.normal(size=100), penalty=0.12)


@pytest.mark.parametrize("seed", range(4))
def test_p_value_is_below_alpha_exactly_when_interval_excludes_zero(seed):
    data = make_data(seed)
    changepoint = wilks.changepoint("y ~ x", data, along="z")
    for fit in (changepoint, wilks.lasso("y ~ x + z", data), fit_wide_lasso(seed)):
        p_values = fit.pvalues[fit.pvalues.between(1e-8, 0.9)]
        for alpha in [0.05, *p_values * 0.98, *p_values * 1.02]:
            table = fit.table(alpha=alpha).dropna(subset="p_value")
            assert ((table.p_value < alpha) == (table.lower * table.upper > 0)).all()


def test_default_lasso_table_allows_for_selecting_its_rows():
    fit = fit_wide_lasso(0)
    selected = fit.table()
    named = fit.table(list(selected.index), alpha=0.05 / 45)
    np.testing.assert_allclose(selected[["lower", "upper"]], named[["lower", "upper"]])
    assert len(selected) > 3
    assert (selected.lower * selected.upper < 0).all()


@pytest.mark.parametrize(
    ("option", "call"),
    [
        ("reps", lambda d, k: wilks.modal_interval(d["x"]).table(reps=k)),
        ("alpha", lambda d, k: wilks.modal_interval(d["x"]).table(alpha=1 / k)),
        ("reps", lambda d, k: wilks.changepoint("y ~ x", d, along="z").test(reps=k)),
        ("sweeps", lambda d, k: wilks.max_score("event ~ x + z", d, sweeps=k)),
        ("folds", lambda d, k: wilks.lasso("y ~ x + z", d, folds=k)),
        ("steps", lambda d, k: wilks.lasso("y ~ x + z", d).path(steps=k)),
        ("reps", lambda d, k: wilks.study(lambda rng: 0, float, reps=k)),
        ("workers", lambda d, k: wilks.study(lambda rng: 0, float, workers=k)),
        ("n must", lambda d, k: wilks.study(lambda rng, n: 0, float, n=k)),
    ],
)
def test_excessive_count_is_rejected(option, call):
    with pytest.raises(wilks.WilksError, match=option):
        call(make_data(0), 10**12)


def test_missing_codes_are_dropped():
    data = make_data(0)
    data["x"][:3] = -9999
    fits = (
        wilks.modal_interval(data["x"], missing=[-9999]),
        wilks.changepoint("y ~ x", data, along="z", missing=[-9999]),
        wilks.max_score("event ~ x", data, missing=[-9999]),
        wilks.lasso("y ~ x + z", data, missing=[-9999]),
    )
    assert [fit.nobs for fit in fits] == [77] * 4
