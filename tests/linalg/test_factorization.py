"""Every storage of an information matrix, against dense formulas."""

import numpy as np
import pytest
from numpy.linalg import inv
from numpy.testing import assert_allclose

from wilks import IdentificationError
from wilks.linalg.bordered import make_block
from wilks.linalg.jacobian_block import ColumnLayout

# Rows, width of the banded columns, absorbed levels and groups. A width of 300 gives CSR storage,
# and 1500 groups the trace that does not visit every pair of them.
STORAGES = {
    "dense": (200, 6, 0, 20),
    "dense_csr_totals": (3000, 300, 0, 1500),
    "bordered": (200, 6, 12, 20),
    "bordered_csr": (3000, 300, 600, 500),
    "bordered_csr_many_groups": (3000, 300, 600, 1500),
}


class Case:
    def __init__(self, row_count, width, level_count, group_count):
        random, rows = np.random.default_rng(0), np.arange(row_count)
        self.core_count = size = 2 + width
        dense, values = random.normal(size=(2, row_count)), random.normal(size=(1, row_count, 4))
        starts = random.integers(2, size - 3, (1, row_count), dtype=np.int32)
        self.x = np.zeros((row_count, size + level_count))
        self.x[:, :2] = dense.T
        self.x[rows[:, None], starts.T + np.arange(4)] = values[0]
        level = None
        if level_count:
            level = (random.permutation(rows) % (level_count + 1) - 1).astype(np.int32)
            self.x[rows[level >= 0], size + level[level >= 0]] = 1
        self.block = make_block(ColumnLayout(size, size, level_count), dense, starts, values, level)
        self.group = (rows * group_count // row_count).astype(np.int32)
        self.scale, weight = random.uniform(0.5, 2, (2, row_count))
        self.vectors = random.normal(size=(3, size + level_count))
        ridge = np.ones(size + level_count)
        self.matrix = self.block.compute_gram(weight).with_diagonal(ridge)
        self.array = self.x.T * weight @ self.x + np.diag(ridge)
        self.inverse, self.covariance = self.matrix.factorize(), inv(self.array)


@pytest.fixture(scope="module", params=STORAGES)
def case(request):
    return Case(*STORAGES[request.param])


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-10)


def test_matrix_operations(case):
    matrix, array, size, vector = case.matrix, case.array, case.core_count, case.vectors[0]
    assert_close((matrix + matrix.scale_by(2)).to_dense(), 3 * array)
    assert_close(matrix.dot(case.vectors), case.vectors @ array)
    assert_close(matrix.get_diagonal(), array.diagonal())
    schur = matrix.eliminate_absorbed().to_dense()
    assert_close(inv(schur), case.covariance[:size, :size])
    reduced = matrix.reduce_vector(vector)
    assert_close(inv(schur) @ reduced, (case.covariance @ vector)[:size])
    assert_close(array[size:] @ matrix.extend_vector(reduced), 0)
    norm = reduced @ inv(schur) @ reduced + matrix.compute_absorbed_norm(vector)
    assert_close(norm, vector @ case.covariance @ vector)


def test_fixed_coefficient_is_decoupled(case):
    fixed = np.arange(len(case.array)) == 1
    expected = case.array * np.outer(~fixed, ~fixed) + np.diag(fixed)
    assert_close(case.matrix.fix_coefficients(fixed).to_dense(), expected)


def test_singular_matrix_raises(case):
    with pytest.raises(IdentificationError, match="singular"):
        case.matrix.insert_zeros([1]).factorize()


def test_factorization_operations(case):
    inverse, covariance, size = case.inverse, case.covariance, case.core_count
    assert_close(inverse.solve(case.vectors), case.vectors @ covariance)
    assert_close(inverse.log_determinant, np.linalg.slogdet(case.array)[1])
    assert_close(inverse.get_inverse_diagonal(), covariance.diagonal())
    whitener = inverse.compute_whitener()
    assert_close(whitener.T @ whitener, covariance[:size, :size])
    expected = case.vectors @ covariance**2 @ case.vectors.T
    assert_close(inverse.compute_diagonal_traces(case.vectors), expected)


def test_sums_over_rows(case):
    x, inverse, meat = case.x, case.inverse, case.block.compute_gram(case.scale)
    product = case.covariance @ (x.T * case.scale @ x)
    assert_close(inverse.compute_trace(meat), product.trace())
    assert_close(inverse.compute_product_trace(meat, meat), np.vdot(product, product.T))
    assert_close(case.block.compute_variances(inverse), (x @ case.covariance * x).sum(axis=1))
    forms = case.block.compute_quadratic_forms(inverse.compute_sandwich(meat))
    assert_close(forms, (x @ (product @ case.covariance) * x).sum(axis=1))


def test_sums_over_groups(case):
    block, inverse, group, scale = case.block, case.inverse, case.group, case.scale
    expected = np.add.reduceat(case.x * scale[:, None], np.unique(group, return_index=True)[1])
    totals, solved = block.compute_totals(scale, group), expected @ case.covariance
    products, gram = solved @ expected.T, totals.compute_gram()
    assert_close(totals.dot(case.vectors), case.vectors @ expected.T)
    assert_close(totals.compute_squared_norms(inverse), products.diagonal())
    assert_close(inverse.compute_trace(gram.scale_by(2)), 2 * products.trace())
    assert_close(inverse.compute_product_trace(gram, gram), np.vdot(products, products))
    actual = block.apply_group_covariance(inverse, scale, group)
    assert_close(actual, (case.x * solved[group]).sum(axis=1))
    meat = block.compute_gram(scale)
    actual = block.apply_group_covariance(inverse, scale, group, inverse.transform_matrix(meat))
    assert_close(actual, (case.x * (solved @ meat.to_dense() @ case.covariance)[group]).sum(axis=1))
