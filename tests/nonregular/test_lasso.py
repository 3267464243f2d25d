import json
import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.optimize import linprog

import wilks
from wilks.errors import DataError, FormulaError, OptionError, UnsupportedError
from wilks.solvers.lasso.columns import DenseLassoMatrix

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
GLMNET = json.loads(Path(__file__).with_name("lasso_reference.json").read_text())
STORAGE = pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csc_matrix])


def simulate_data(rows=80, columns=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, 1 + 2 * x[:, 0] - x[:, 1] + 0.5 * rng.normal(size=rows)


def generate_uniform(count, salt):
    residue = (np.arange(1, count + 1) + salt) ** 2 % 1000003
    return (residue**2 + residue) % 999983 / 999983 - 0.5


def build_reference_design(rows, columns, shared, filled):
    x = generate_uniform(rows * columns, 5000).reshape(columns, rows)
    x += shared * generate_uniform(rows, 90000)
    x *= generate_uniform(rows * columns, 200000).reshape(columns, rows) + 0.5 < filled
    x = x.T * (1 + np.arange(1, columns + 1) % 3)
    return x, x[:, :5] @ [3, -2, 1, 1, -1] + 2 * generate_uniform(rows, 400000)


@STORAGE
@pytest.mark.parametrize("case", GLMNET)
def test_paths_reach_the_objective_of_glmnet(case, to_matrix):
    x, y = build_reference_design(**case["design"])
    fit = wilks.lasso(to_matrix(x), y, penalty=1, standardize=case["standardize"])
    penalties, expected = np.array(case["penalty"]), np.array(case["objective"])
    path = fit.path(penalties)
    intercepts, slopes = path.params.to_numpy()[:, 0], path.params.to_numpy()[:, 1:]
    norms = np.abs(slopes * (x.std(axis=0) if case["standardize"] else 1)).sum(axis=1)
    actual = np.mean((y[:, None] - intercepts - x @ slopes.T) ** 2, axis=0) / 2 + penalties * norms
    assert np.all(actual <= expected * (1 + 1e-13))
    assert actual == pytest.approx(expected, rel=1e-5)
    assert path.table["objective"].to_numpy() == pytest.approx(actual, rel=1e-10)
    assert fit.path(steps=30).table.index[: len(penalties)].to_numpy() == pytest.approx(penalties)


def iter_faces(x):
    for signs in map(np.array, product((-1, 0, 1), repeat=x.shape[1])):
        yield x[:, signs != 0], signs[signs != 0]


def brute_force_penalized(x, y, penalty):
    def compute_objective(columns, signs):
        coef = np.linalg.pinv(columns.T @ columns) @ (columns.T @ y - len(y) * penalty * signs)
        return np.mean((y - columns @ coef) ** 2) / 2 + penalty * np.abs(coef).sum()

    return min(compute_objective(*face) for face in iter_faces(x))


def brute_force_constrained(x, y, radius):
    best = np.inf
    for columns, signs in iter_faces(x):
        system = np.block([[columns.T @ columns, signs[:, None]], [signs, 0]])
        on_sphere = (np.linalg.pinv(system) @ np.r_[columns.T @ y, radius])[:-1]
        for coef in (on_sphere, np.linalg.pinv(columns) @ y):
            if np.abs(coef).sum() <= radius + 1e-11:
                best = min(best, np.mean((y - columns @ coef) ** 2))
    return best


@pytest.mark.parametrize("seed", range(40))
def test_both_forms_equal_brute_force_with_ties(seed):
    rng = np.random.default_rng(seed)
    rows, intercept = rng.choice([2, 3, 4, 6, 20]), bool(seed % 2)
    x, y = rng.integers(-1, 2, (rows, 4)).astype(float), rng.integers(-2, 3, rows).astype(float)
    if seed % 5 == 0:
        x[:, 3] = x[:, 0] if seed % 2 else (x[:, 0] + x[:, 1]) / 2
    matrix = sparse.csr_array(x) if seed % 3 == 0 else x
    centred = (x - intercept * x.mean(axis=0), y - intercept * y.mean())
    penalty, radius = rng.choice([0, 0.01, 0.1, 0.25]), rng.choice([0.1, 1, 2, 50])
    fit = wilks.lasso(matrix, y, penalty=penalty, standardize=False, intercept=intercept)
    value = np.mean((y - fit.predict(x)) ** 2) / 2 + penalty * fit.params.iloc[-4:].abs().sum()
    assert value == pytest.approx(brute_force_penalized(*centred, penalty), abs=1e-9)
    fit = wilks.lasso(matrix, y, radius=radius, intercept=intercept)
    assert fit.params.iloc[-4:].abs().sum() <= radius * (1 + 1e-12)
    assert np.mean(fit.resid**2) == pytest.approx(
        brute_force_constrained(*centred, radius), abs=1e-9
    )


@pytest.mark.parametrize("rows", [3, 200, 200_000])
def test_screening_bounds_every_inner_product(rows):
    rng = np.random.default_rng(rows)
    x = np.c_[rng.standard_cauchy((rows, 3)), rng.choice([-1.0, 1.0], (rows, 3))]
    columns = DenseLassoMatrix(x, centred=False)
    for vector in (*x.T, rng.normal(size=rows), np.zeros(rows)):
        exact = np.abs(vector @ x) / np.linalg.norm(x, axis=0)
        assert np.all(exact <= columns.screen_columns(vector)[1] * (1 + 1e-10))


def test_a_radius_and_its_penalty_give_the_same_fit():
    x, y = simulate_data()
    penalized = wilks.lasso(x, y, penalty=0.02)
    constrained = wilks.lasso(x, y, radius=penalized.radius, standardize=True)
    assert constrained.penalty == pytest.approx(0.02)
    assert constrained.params.to_numpy() == pytest.approx(penalized.params.to_numpy(), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_on_nearly_equal_columns(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 1)) + 1e-9 * rng.normal(size=(40, 7))
    y = x[:, 0] + rng.normal(size=40)
    single_column = wilks.lasso(x[:, :1], y, penalty=0)
    assert wilks.lasso(x, y, radius=3).resid.to_numpy() == pytest.approx(
        single_column.resid, abs=1e-6
    )


@STORAGE
def test_columns_far_from_zero(to_matrix):
    x, y = simulate_data()
    shifted, expected = (wilks.lasso(m, y, penalty=0.02).params for m in (to_matrix(x + 1e7), x))
    assert shifted.to_numpy()[1:] == pytest.approx(expected.to_numpy()[1:], abs=1e-6)


def test_a_common_factor_is_controlled_for():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 400)) + rng.normal(size=(200, 1))
    y = 0.02 * x[:, 10:].sum(axis=1) + rng.normal(size=200)
    table = wilks.lasso(x, y, radius=1).table([f"x{j}" for j in range(1, 11)])
    assert abs((table["estimate"] / table["std_error"]).mean()) < 1


def test_a_dot_stands_for_any_number_of_columns():
    x, y = simulate_data(30, 2500)
    data = {f"x{j + 1}": column for j, column in enumerate(x.T)}
    fit = wilks.lasso("y ~ 0 + .", data | {"y": y}, radius=2)
    expected = wilks.lasso(x, y, radius=2, intercept=False)
    pd.testing.assert_series_equal(fit.params, expected.params)
    assert fit.predict(data).to_numpy() == pytest.approx(expected.fittedvalues)


def test_a_nonbinding_radius_gives_the_minimum_norm_interpolant():
    x, y = simulate_data(20, 60)
    with pytest.warns(wilks.WilksWarning, match="does not bind"):
        fit = wilks.lasso(x, y, radius=np.inf, intercept=False)
    assert np.abs(fit.resid).max() < 1e-9
    assert fit.radius == pytest.approx(linprog(np.ones(120), A_eq=np.c_[x, -x], b_eq=y).fun)


@pytest.mark.parametrize("radius", [0, 1e-30, 1e-9])
def test_a_tiny_radius(radius):
    x, y = simulate_data()
    fit = wilks.lasso(x, y, radius=radius)
    assert fit.params["Intercept"] == pytest.approx(y.mean())
    assert fit.params.iloc[1:].tolist() == pytest.approx([radius] + [0] * 199, rel=1e-9, abs=0)


def test_descent_on_many_sparse_columns_meets_the_optimality_conditions():
    rng, row_count, penalty = np.random.default_rng(0), 6000, 1e-3
    x = sparse.random_array((row_count, 1800), density=0.002, rng=rng, format="csr")
    y = x @ rng.normal(size=1800) + rng.normal(size=row_count)
    fit = wilks.lasso(x, y, penalty=penalty, intercept=False)
    scale = np.sqrt(x.power(2).sum(axis=0) / row_count).clip(1e-300)
    gradient = x.T @ fit.resid.to_numpy() / row_count / scale / penalty
    signs = np.sign(fit.params.to_numpy())
    # The manual gives 1,500 nonzero coefficients as the limit of the active-set method.
    assert np.count_nonzero(signs) > 1500
    assert gradient[signs != 0] == pytest.approx(signs[signs != 0], abs=1e-4)
    assert np.abs(gradient).max() <= 1 + 1e-4


def test_cross_validation_equals_a_loop_of_fits():
    x, y = simulate_data(45, 60)
    fold, penalties = np.arange(45) % 4, [0.5, 0.12, 0.1, 0.01]
    fit = wilks.lasso(x, y, penalty=penalties, folds=np.array(list("abcd"))[fold])
    expected = np.zeros(4)
    for (index, penalty), k in product(enumerate(penalties), range(4)):
        training_fit = wilks.lasso(x[fold != k], y[fold != k], penalty=penalty)
        expected[index] += np.sum((y[fold == k] - training_fit.predict(x[fold == k])) ** 2) / 45
    assert fit.cross_validation["mean_square"].to_numpy() == pytest.approx(expected)
    assert fit.penalty == penalties[expected.argmin()]


def test_the_default_finds_the_signal_and_reports_it():
    x, y = simulate_data()
    fit, one_se = wilks.lasso(x, y, folds=3), wilks.lasso(x, y, folds=3, rule="1se")
    assert one_se.penalty > fit.penalty
    assert {"x1", "x2"} <= set(one_se.selected)
    assert "cross-validation" in str(one_se.summary())
    assert "columns at once" in one_se.notices[0]
    assert len(fit.plot().axes) == 2
    assert pickle.loads(pickle.dumps(fit)).predict(x).equals(fit.predict(x))


def test_a_formula_equals_its_matrix():
    x, y = simulate_data(120, 2)
    data = pd.DataFrame({"y": y, "a": x[:, 0], "g": [f"g{i % 40:02}" for i in range(120)]})
    matrix = pd.get_dummies(data[["a", "g"]], drop_first=True, dtype=float)
    fit = wilks.lasso("y ~ .", pl.DataFrame(data.to_dict("list")), penalty=0.05)
    expected = wilks.lasso(matrix, data["y"][::-1], penalty=0.05)
    assert fit.params.to_numpy() == pytest.approx(expected.params.to_numpy(), abs=1e-9)
    assert fit.predict(data).to_numpy() == pytest.approx(expected.predict(matrix.iloc[:, ::-1]))
    assert fit.predict({"a": [None, 1], "g": ["g01"] * 2}).isna().tolist() == [True, False]
    with pytest.raises(DataError, match="new"):
        fit.predict({"a": [1], "g": ["new"]})


@STORAGE
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_units_change_no_conclusion(to_matrix, factor):
    x, y = simulate_data()
    base = wilks.lasso(x, y, penalty=0.1)
    x[:, 0] /= factor
    scaled = wilks.lasso(to_matrix(x), y * factor, penalty=0.1 * factor)
    assert scaled.selected == base.selected
    columns = ["estimate", "lower", "upper", "uncorrected"]
    assert scaled.table("x1")[columns].to_numpy() / factor**2 == pytest.approx(
        base.table("x1")[columns].to_numpy()
    )


@STORAGE
def test_rows_with_missing_values_are_dropped(to_matrix):
    x, y = simulate_data()
    expected = wilks.lasso(x[2:], y[2:], penalty=0.1)
    x[0, 7] = y[1] = np.nan
    fit = wilks.lasso(to_matrix(x), y, penalty=0.1)
    assert fit.nobs == 78
    assert fit.params.to_numpy() == pytest.approx(expected.params.to_numpy())
    assert fit.predict(to_matrix(x[:2])).isna().tolist() == [True, False]


def test_changing_the_arrays_later_changes_nothing():
    x, y = simulate_data()
    expected, fit = wilks.lasso(x, y, penalty=0.1).table("x1"), wilks.lasso(x, y, penalty=0.1)
    x[:], y[:] = 0, 0
    assert fit.table("x1").equals(expected)


@STORAGE
@pytest.mark.parametrize("columns", [5, 200])
def test_constant_data(to_matrix, columns):
    x, y = simulate_data(columns=columns)
    constant_fit = wilks.lasso(to_matrix(x), np.full(80, 0.1))
    assert constant_fit.params.tolist() == [0.1] + [0] * columns
    assert constant_fit.table("x1").loc["x1", ["lower", "upper"]].tolist() == [0, 0]
    with pytest.warns(wilks.WilksWarning, match="Constant columns"):
        empty = wilks.lasso(to_matrix(np.full_like(x, 0.1)), y)
    assert empty.params.tolist() == pytest.approx([y.mean()] + [0] * columns)
    assert empty.table("x1")["upper"].item() == np.inf
    assert "Intervals" in str(empty.summary())


@pytest.mark.parametrize("columns", [5, 200])
def test_a_duplicated_column_has_an_unbounded_interval(columns):
    x, y = simulate_data(columns=columns)
    x[:, 4] = -3 * x[:, 0]
    with pytest.warns(wilks.WilksWarning, match="'x1', 'x5' include multiples"):
        table = wilks.lasso(x, y, penalty=0.1).table(["x1", "x2", "x5"])
    assert np.isinf(table["upper"]).tolist() == [True, False, True]


def test_too_few_rows_give_an_unbounded_interval():
    fit = wilks.lasso(*simulate_data(5, 30))
    assert fit.table("x1")["lower"].item() == -np.inf
    assert "20 rows" in fit.notices[-1]


def test_with_few_columns_the_intervals_are_those_of_least_squares():
    data, formula = wilks.datasets.airquality(), "Ozone ~ Solar.R + Wind + C(Month)"
    actual, expected = (
        wilks.lasso(formula, data, penalty=3).table(),
        wilks.fit(formula, data).table(),
    )
    pd.testing.assert_frame_equal(actual.iloc[:, :-1], expected.iloc[:, :-1], rtol=1e-7)


def test_debiasing_removes_the_bias_of_a_confounder_that_the_lasso_misses():
    def draw(rng):
        x = rng.normal(size=(100, 150))
        x[:, 0] = x[:, 1] + 0.4 * x[:, 0]
        return x, x[:, 0] + 0.5 * x[:, 1] + rng.normal(size=100)

    study = wilks.study(
        draw, lambda data: wilks.lasso(*data, penalty=0.3), truth={"x1": 1}, reps=100
    )
    row = study.table().loc["x1"]
    assert abs(row["bias"]) < 3 * row["bias_mcse"]
    assert row["coverage"] >= 0.9
    assert row["width"] < 1.3


@pytest.mark.parametrize("method", ["wald", "bootstrap", "profile"])
def test_invalid_methods_name_the_valid_one(method):
    with pytest.raises(UnsupportedError, match="debiased"):
        wilks.lasso(*simulate_data(), radius=1).table("x1", method=method)


@pytest.mark.parametrize(
    "options",
    [
        {"radius": -1},
        {"radius": np.nan},
        {"penalty": -1},
        {"penalty": "cv"},
        {"penalty": []},
        {"radius": 1, "penalty": 1},
        {"radius": 1, "folds": 5},
        {"folds": 1},
        {"folds": 81},
        {"rule": "1SE"},
    ],
)
def test_bad_options(options):
    with pytest.raises(OptionError):
        wilks.lasso(*simulate_data(), **options)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1, 2]], [1], "two complete rows"),
        ([[1], [2]], [1, 2], "Cross-validation needs"),
        (np.empty((0, 3)), [], "two complete rows"),
        ([1, 2, 3], [1, 2, 3], "rows by columns"),
        ([[1], [2], [3]], [1, 2], "one value a row"),
        ([[1, 2], [2, np.inf]], [1, 2], "'x2' is infinite in row 1"),
        (sparse.csr_array([[1, 2], [2, -np.inf]]), [1, 2], "'x2' is infinite in row 1"),
        ([[1], [2]], [1, np.inf], "finite numbers"),
        ([["a"], ["b"]], [1, 2], "use a formula"),
        (np.eye(2) * 1j, [1, 2], "complex"),
    ],
)
def test_bad_data(x, y, message):
    with pytest.raises(DataError, match=message):
        wilks.lasso(x, y)


@pytest.mark.parametrize("formula", ["Ozone ~ s(Temp)", "Ozone ~ 1", "~ Temp"])
def test_bad_formulas(formula):
    with pytest.raises(FormulaError):
        wilks.lasso(formula, wilks.datasets.airquality())


def test_a_confounder_is_not_biased_by_the_others_that_its_treatment_depends_on():
    def draw(rng):
        x = rng.normal(size=(200, 300))
        confounding = x[:, 1:6].sum(axis=1)
        x[:, 0] += confounding / 2
        return x, x[:, 0] / 2 + 0.3 * confounding + rng.normal(size=200)

    study = wilks.study(draw, lambda data: wilks.lasso(*data, radius=0), truth={"x2": 0.3}, reps=60)
    row = study.table().loc["x2"]
    assert abs(row["bias"]) < row["sd"] / 2


@pytest.mark.parametrize(("intercept", "standardize"), [(True, True), (True, False), (False, True)])
def test_cross_validation_by_moments_is_that_by_rows(intercept, standardize):
    rng = np.random.default_rng(2)
    x = rng.lognormal(size=(200, 5)) * [1, 10, 0.1, 1, 1]
    x[1:, 4] = 3  # Constant outside one fold.
    y = rng.normal(5 + x[:, 0] - 4 * x[:, 2])

    # A tall dense matrix is cross-validated by moments, and a sparse one by rows.
    by_moments, by_rows = (
        wilks.lasso(matrix, y, intercept=intercept, standardize=standardize).cross_validation
        for matrix in (x, sparse.csr_array(x))
    )
    np.testing.assert_allclose(by_moments, by_rows, rtol=1e-7)
