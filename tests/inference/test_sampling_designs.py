"""A new sampling design takes one class and one registry entry."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated import simulate_data

import wilks
from wilks.sampling import registry
from wilks.sampling.clusters import Clusters
from wilks.sampling.design import CovarianceType


class PairedClusters(Clusters):
    """Strata of two consecutive clusters."""

    cov_types = Clusters.cov_types | {
        "paired": CovarianceType("cluster", clustered=True, additive=False, requirement="pairs.")
    }
    default_cov_type = "paired"

    def describe_units(self):
        return {"Strata": str(self.cluster_count // 2)}

    def get_reference_df(self):
        return self.cluster_count / 2

    def compute_total_variance(self, cov_type, scores, counts, reference=None):
        if cov_type != "paired":
            return super().compute_total_variance(cov_type, scores, counts)
        differences = scores[:, ::2] - scores[:, 1::2]
        return differences @ differences.T


def test_registered_design_gives_the_covariance_df_and_summary(monkeypatch):
    monkeypatch.setattr(registry, "DESIGNS", [PairedClusters, *registry.DESIGNS])
    data = simulate_data("gaussian")
    fit = wilks.fit("y ~ x", data, cluster="school")
    x = np.c_[np.ones(len(data)), data.x]
    influence = np.linalg.pinv(x) * (data.y - x @ fit.params).to_numpy()
    totals = np.array([np.bincount(data.school, row) for row in influence])
    differences = totals[:, ::2] - totals[:, 1::2]
    assert_allclose(fit.cov_params("paired"), differences @ differences.T)
    assert fit.table(cov_type="paired")["df"].tolist() == [10, 10]
    assert "Strata" in str(fit.summary())
    with pytest.raises(wilks.WilksError, match="cov_type='paired' needs pairs"):
        wilks.fit("y ~ x", data).cov_params("paired")
