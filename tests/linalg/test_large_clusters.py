"""Clusters compressed to a few pseudo-rows, against the same clusters in full."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from wilks.linalg.jacobian_block import JacobianBlock
from wilks.units.clusters import ClusterUnits
from wilks.units.large_clusters import LargeClusterUnits, has_large_clusters
from wilks.units.rows import RowUnits


@pytest.mark.parametrize("has_slope", [False, True])
def test_compressed_clusters_give_the_same_statistics(has_slope):
    random, cluster = np.random.default_rng(0), np.repeat(np.arange(6, dtype=np.int32), 1600)
    ones, weight = np.ones(len(cluster)), random.uniform(0.1, 0.25, len(cluster))
    block = JacobianBlock.from_dense(np.array([ones, cluster % 2, random.normal(cluster)]))
    residual = random.normal(random.normal(size=6)[cluster] / 10, weight**0.5)
    rows = RowUnits(
        block, 0 * ones, residual, weight, weight * (0.2 - weight) if has_slope else None
    )
    inverse = block.compute_gram(weight).factorize()
    directions = inverse.get_inverse_block() / np.sqrt(inverse.get_inverse_diagonal())[:, None]

    def compute_statistics(units):
        stats = units.compute_directional_stats(directions, inverse, higher_order=True)
        scores = [units.compute_scores(inverse, power).dot(directions) for power in (0, 0.5, 1)]
        optimism = units.compute_optimism(inverse, directions[1])
        terms = [*stats.higher_order, stats.adjusted_score] if has_slope else []
        return stats.score, stats.information, stats.leverage, optimism, *scores, *terms

    assert has_large_clusters(rows, cluster)
    expected = compute_statistics(ClusterUnits(rows, cluster))
    actual = compute_statistics(LargeClusterUnits(rows, cluster))
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert_allclose(actual_value, expected_value, rtol=1e-6, atol=1e-10)
