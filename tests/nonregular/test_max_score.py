from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import wilks

pytestmark = pytest.mark.filterwarnings("ignore:With more than two coefficients")


def simulate_data(seed, rows=500):
    rng = np.random.default_rng(seed)
    x, w, noise = rng.normal(size=(3, rows))
    return pd.DataFrame({"x": x, "w": w, "y": 0.75 + x + noise * (1 + x * x) / 2 > 0})


def count_correct(columns, y, coef):
    return np.sum(((columns * coef).sum(axis=1) > 0) == y)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + w + x"])
def test_two_coefficients_equal_brute_force(formula, tied):
    rng = np.random.default_rng(1)
    for rows in rng.integers(8, 25, size=150):
        w, x = rng.integers(-3, 4, size=(2, rows)) if tied else rng.normal(size=(2, rows))
        y = np.r_[0, 1, rng.integers(0, 2, size=rows - 2)]
        columns = np.c_[w if "w" in formula else np.ones(rows), x]
        # Every direction orthogonal to a row, and one just to each side of it.
        expected = max(
            count_correct(columns, y, sign * np.array([-b, a]) + offset * np.array([a, b]))
            for (a, b), sign, offset in product(columns, (1, -1), (0, 1e-8, -1e-8))
            if a or b
        )
        fit = wilks.max_score(formula, {"y": y, "w": w, "x": x})
        assert fit.exact and np.linalg.norm(fit.params) == pytest.approx(1, abs=1e-12)
        assert fit.correct == count_correct(columns, y, fit.params.to_numpy()) == expected


def test_the_search_reaches_brute_force_and_says_that_it_is_not_proved():
    for seed in range(8):
        data = simulate_data(seed, rows=40)
        columns, y = np.c_[np.ones(40), data.x, data.w], data.y.to_numpy()
        # Beside the plane through two rows, both of them can be classified correctly.
        expected = 2 + max(
            count_correct(
                np.delete(columns, pair, 0), np.delete(y, pair), s * np.cross(*columns[pair])
            )
            for pair, s in product(map(list, combinations(range(40), 2)), (1, -1))
        )
        with pytest.warns(wilks.WilksWarning, match="not proved"):
            fit = wilks.max_score("y ~ x + w", data)
        assert not fit.exact
        assert fit.correct == count_correct(columns, y, fit.params.to_numpy()) == expected


def test_the_smoothed_estimate_maximizes_its_criterion():
    data = simulate_data(2)
    fit = wilks.max_score("y ~ x", data, smooth=True, bandwidth=0.3)
    angles = np.linspace(-np.pi, np.pi, 2000)
    coefs = np.r_[[fit.params], np.c_[np.cos(angles), np.sin(angles)]]
    index = coefs @ [np.ones(500), data.x]
    index /= np.sqrt(np.mean(index**2, axis=1, keepdims=True))
    assert (ndtr(index / 0.3) @ (2 * data.y - 1)).argmax() == 0


def test_the_interval_covers():
    fits = (wilks.max_score("y ~ x", simulate_data(seed)) for seed in range(100))
    limits = np.array([fit.conf_int("Intercept", reps=60).iloc[0] for fit in fits])
    assert np.mean((limits[:, 0] <= 0.6) & (limits[:, 1] >= 0.6)) >= 0.92
    assert np.median(np.diff(limits)) < 0.45


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + w"])
@pytest.mark.parametrize(("factor", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e7)])
def test_units_and_coding_change_no_prediction(formula, smooth, factor, shift):
    data = simulate_data(3, rows=200)
    transformed = data.assign(x=data.x * factor + shift, y=np.where(data.y, "yes", "no"))
    before, after = (wilks.max_score(formula, d, smooth=smooth) for d in (data, transformed))
    assert after.predict(transformed).equals(before.predict())


def test_an_unidentified_boundary_has_uninformative_intervals():
    data = simulate_data(4)
    with pytest.warns(wilks.WilksWarning, match="No covariate takes"):
        table = wilks.max_score("y ~ x", data.assign(x=np.sign(data.x))).conf_int()
    assert table.to_numpy().tolist() == [[-1, 1], [-1, 1]]


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        ("y ~ x", {"y": 1}, {}, "only one class"),
        ("y ~ x", {"y": 0.5}, {}, "proportions"),
        ("x ~ w", {}, {}, "0 and 1"),
        ("y ~ 1", {}, {}, "only a sign"),
        ("y ~ x + w", {"w": 2.0}, {}, "'w' is constant"),
        ("y ~ x + I(2*x)", {}, {}, "linear combination"),
        ("y ~ x", {"y": [0, 1] + [None] * 498}, {}, "only 2 rows"),
        ("y ~ x", {}, {"bandwidth": 1}, "smooth=True"),
    ],
)
def test_bad_input_is_named(formula, columns, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.max_score(formula, simulate_data(5).assign(**columns), **options)


def test_a_nonbinary_response_or_nonboolean_flag_is_rejected():
    data = {"x": [1, 2, 3, 4], "y": [0, 1, 0, 1], "amount": [0.5, 7, 3, 2]}
    with pytest.raises(wilks.WilksError, match="'amount' is not binary"):
        wilks.max_score("amount ~ x", data)
    with pytest.raises(wilks.WilksError, match="True or False"):
        wilks.max_score("y ~ x", data, smooth="no")
