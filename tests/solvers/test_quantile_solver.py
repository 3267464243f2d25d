import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.optimize import linprog

from wilks.errors import DataError, IdentificationError, OptionError
from wilks.solvers.quantile.solver import solve_quantile

KINDS = ["normal", "heavy tails", "ties", "groups", "rare levels", "zeros", "weights", "leverage"]


def make_sample(kind, n, seed=0):
    rng = np.random.default_rng(seed)
    columns, weights = np.vstack([np.ones(n), rng.normal(size=(3, n))]), np.ones(n)
    y = columns.sum(axis=0) + rng.normal(size=n)
    if kind == "heavy tails":
        y += rng.standard_cauchy(n) * np.exp(columns[1])
    elif kind == "ties":
        columns, y = columns.round(), y.round()
    elif kind == "groups":
        columns[1:], y = np.arange(n) % 4 == np.c_[1:4], rng.poisson(2, n).astype(float)
    elif kind == "rare levels":
        columns[1:] = np.sqrt(n) * (np.arange(n) // 2 == np.c_[1:4])
        y[:8] += 20
    elif kind == "zeros":
        y *= rng.random(n) < 0.2
    elif kind == "weights":
        weights = rng.lognormal(0, 2, n) * (rng.random(n) < 0.8)
    elif kind == "leverage":
        columns[1:] = rng.standard_cauchy((3, n))
        columns[1:] /= columns[1:].std(axis=1, keepdims=True)
    return columns, y, weights


def assert_optimal(solution, columns, y, level, weights, penalty=0.0):
    """The conditions of Karush, Kuhn and Tucker, which prove the optimum of a convex problem."""
    coefficients, scores = solution.coefficients, solution.scores
    residuals = y - coefficients @ columns
    loss = weights @ (residuals * (level - (residuals < 0)))
    assert_allclose(solution.residuals, residuals, atol=1e-9)
    assert_allclose(solution.objective, loss + np.sum(penalty * coefficients**2) / 2, rtol=1e-11)
    assert scores.min() >= level - 1 and scores.max() <= level
    assert_allclose(columns @ (weights * scores), penalty * coefficients, atol=1e-9 * weights.sum())
    assert_allclose(weights @ (scores * residuals), loss, rtol=1e-10)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.75])
@pytest.mark.parametrize("kind", KINDS)
def test_reaches_the_objective_of_a_simplex_solver(kind, level):
    columns, y, weights = make_sample(kind, 200)
    bounds = np.outer(weights, [level - 1, level])
    dual = linprog(-y, A_eq=columns, b_eq=np.zeros(4), bounds=bounds, method="highs-ds")
    solution = solve_quantile(columns, y, level, weights=weights)
    assert_allclose(solution.objective, -dual.fun, rtol=1e-10)


@pytest.mark.parametrize("penalty", [[0, 0, 0, 0], [0, 1e-4, 30, 1e9]])
@pytest.mark.parametrize("level", [0.002, 0.5, 0.9])
@pytest.mark.parametrize("n", [30, 12_000])
@pytest.mark.parametrize("kind", KINDS)
def test_solutions_are_optimal(kind, n, level, penalty):
    columns, y, weights = make_sample(kind, n)
    penalty = np.array(penalty, float)
    solution = solve_quantile(columns, y, level, weights=weights, penalty=penalty)
    assert_optimal(solution, columns, y, level, weights, penalty)


class SparseDesign:
    def __init__(self, matrix):
        self.matrix, self.width = matrix, matrix.shape[1]

    def dot(self, coefficients):
        return self.matrix @ coefficients

    def transposed_dot(self, values):
        return self.matrix.T @ values

    def compute_gram(self, weights):
        return (self.matrix.T @ sparse.diags_array(weights) @ self.matrix).toarray()

    def take(self, chosen):
        return SparseDesign(self.matrix[chosen])


@pytest.mark.parametrize("smoothing_parameter", [1e-6, 1.0])
@pytest.mark.parametrize("n", [20, 500, 30_000])
def test_banded_design_with_sparse_tails(n, smoothing_parameter):
    rng = np.random.default_rng(1)
    u = rng.normal(size=n)
    y = np.sin(2 * u) + rng.normal(size=n)
    matrix = BSpline.design_matrix(u, np.linspace(-7, 7, 34), 3)
    penalty = np.full(30, smoothing_parameter)
    solution = solve_quantile(SparseDesign(matrix), y, 0.3, penalty=penalty)
    assert_optimal(solution, matrix.toarray().T, y, 0.3, np.ones(n), penalty)


@pytest.mark.parametrize("n", [200, 12_000])
def test_starts_units_and_outliers_do_not_change_the_fit(n):
    columns, y, _ = make_sample("normal", n)
    baseline = solve_quantile(columns, y, 0.4)
    expected = baseline.coefficients
    assert (np.abs(baseline.residuals) < 1e-9).sum() == 4
    for start in (expected, expected + 0.01, expected + 100):
        assert_allclose(solve_quantile(columns, y, 0.4, start=start).coefficients, expected)
    for scale in (1e-12, 1e12):
        assert_allclose(solve_quantile(columns, y * scale, 0.4).coefficients, expected * scale)
    assert_allclose(solve_quantile(columns, y + 1e9, 0.4).coefficients[1:], expected[1:], atol=1e-5)
    y[baseline.residuals.argmax()] = 1e12
    assert_allclose(solve_quantile(columns, y, 0.4).coefficients, expected)


def test_weights_equal_repeated_rows():
    columns, y, _ = make_sample("ties", 100)
    counts = np.random.default_rng(2).integers(0, 4, 100)
    weighted = solve_quantile(columns, y, 0.5, weights=counts)
    repeated = solve_quantile(columns.repeat(counts, axis=1), y.repeat(counts), 0.5)
    assert_allclose(weighted.objective, repeated.objective, rtol=1e-11)


@pytest.mark.parametrize("slope", [0.0, 2.0])
@pytest.mark.parametrize("n", [4, 12_000])
def test_exact_fit(n, slope):
    columns, _, _ = make_sample("normal", n)
    solution = solve_quantile(columns, slope * columns.sum(axis=0), 0.2)
    assert_allclose(solution.coefficients, slope, atol=1e-12)


@pytest.mark.parametrize("n", [50, 12_000])
def test_collinear_columns_are_refused(n):
    columns, y, _ = make_sample("normal", n)
    columns[3] = columns[1] - columns[2]
    with pytest.raises(IdentificationError, match="collinear"):
        solve_quantile(columns, y, 0.5)


def test_bad_input_is_refused():
    columns, y, weights = make_sample("normal", 20)
    with pytest.raises(OptionError, match="level"):
        solve_quantile(columns, y, 1.0)
    with pytest.raises(OptionError, match="penalty"):
        solve_quantile(columns, y, 0.5, penalty=-np.ones(4))
    with pytest.raises(DataError, match="weights"):
        solve_quantile(columns, y, 0.5, weights=-weights)
    with pytest.raises(DataError, match="response"):
        solve_quantile(columns, y * np.nan, 0.5)


def test_huge_columns_and_huge_penalties_converge():
    random = np.random.default_rng(0)
    columns, y = np.vstack([np.ones(100), random.normal(size=(2, 100))]), random.normal(size=100)
    baseline = solve_quantile(columns[:2], y, 0.3).coefficients
    scale = np.array([1, 1e12, 1])
    penalty, start = np.array([0, 0, 1e24]), np.array([0, 0, 0.5])
    actual = solve_quantile(columns * scale[:, None], y, 0.3, penalty=penalty, start=start)
    np.testing.assert_allclose(actual.coefficients * scale, [*baseline, 0], atol=1e-8)
