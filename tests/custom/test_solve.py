"""Stacked equations against delicatessen, and GMM against its formulas."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import chdtrc, expit

import wilks
from wilks.problems.custom.base import MAX_HESSIAN_ENTRIES

DIRECTORY = Path(__file__).parent
STORED = json.loads(
    (DIRECTORY / "delicatessen.json").read_text()
)  # by validation/custom_reference.py


def load_births(unit=1.0):
    table = pd.read_csv(DIRECTORY.parent / "reference/data/birthwt.csv")
    covariates = np.c_[np.ones(len(table)), table[["age", "lwt"]]]
    return table["bwt"].to_numpy() * unit, table["smoke"].to_numpy(), covariates


def compute_ipw_equations(params, data, outcomes=(0, 0)):
    y, smoke, covariates = data
    probability = expit(covariates @ params["gamma"])
    return {
        "effect": params["mu1"] - params["mu0"] - params["effect"],
        "smokers": outcomes[1] + smoke / probability * (y - outcomes[1]) - params["mu1"],
        "others": outcomes[0] + (1 - smoke) / (1 - probability) * (y - outcomes[0]) - params["mu0"],
        "propensity": covariates * (smoke - probability)[:, None],
    }


def compute_aipw_equations(params, data):
    y, smoke, covariates = data
    design, level = np.c_[covariates, smoke], covariates @ params["beta"][:3]
    outcome = design * (y - design @ params["beta"])[:, None]
    return compute_ipw_equations(params, data, (level, level + params["beta"][3])) | {
        "outcome": outcome
    }


@pytest.mark.parametrize("stores_matrices", [True, False])
@pytest.mark.parametrize("unit", [1, 1e9, 1e-9])
@pytest.mark.parametrize(
    ("name", "stack"), [("ipw", compute_ipw_equations), ("aipw", compute_aipw_equations)]
)
def test_stacks_equal_delicatessen_from_zeros(name, stack, unit, stores_matrices):
    start = {"effect": 0, "mu1": 0, "mu0": 0, "gamma": np.zeros(3)}
    start["beta"], data = np.zeros(4 * (name == "aipw")), load_births(unit)
    size = len(STORED[name]["params"])
    repeats = 1 if stores_matrices else MAX_HESSIAN_ENTRIES // (len(data[0]) * size**2) + 1
    fit = wilks.solve(stack, tuple(column.repeat(repeats, axis=0) for column in data), start)
    assert fit.solution[0].can_store_matrices(size) == stores_matrices
    units = np.where(fit.params.index.str.startswith("gamma"), 1, unit)
    assert_allclose(fit.params / units, STORED[name]["params"], rtol=1e-7)
    errors = np.sqrt(np.diag(fit.cov_params("HC0")))
    assert_allclose(
        errors * np.sqrt(repeats) / units,
        STORED[name]["errors"],
        rtol=1e-6 if stores_matrices else 1e-5,
    )
    assert_allclose(fit.table()["std_error"], errors, rtol=0.25)


def make_iv_data(rows=300):
    random = np.random.default_rng(9)
    z, shock = np.c_[np.ones(rows), random.normal(size=(rows, 3))], random.normal(size=rows)
    x = np.c_[np.ones(rows), z.sum(axis=1) + shock]
    return x @ [1, -1] + shock * (1 + z[:, 1] ** 2), x, z


def compute_iv_moments(params, data):
    y, x, z = data
    return z * (y - x @ params["beta"])[:, None]


@pytest.mark.parametrize("size", [1, 5])
def test_two_step_gmm(size):
    y, x, z = data = make_iv_data()

    def estimate_gmm(weight):
        return np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight @ z.T @ y)

    def compute_meat(beta):
        sums = compute_iv_moments({"beta": beta}, data).reshape(-1, size, 4).sum(axis=1)
        return sums.T @ sums

    beta = np.zeros(2)
    for _ in range(30):
        beta = estimate_gmm(np.diag(1 / compute_meat(beta).diagonal()))
    weight = np.linalg.inv(compute_meat(beta))
    beta = estimate_gmm(weight)
    total = z.T @ (y - x @ beta)
    influence = np.linalg.solve(x.T @ z @ weight @ z.T @ x, x.T @ z @ weight)

    cluster = np.arange(300) // size if size > 1 else None
    fit = wilks.solve(compute_iv_moments, data, {"beta": np.zeros(2)}, cluster=cluster)
    assert_allclose(fit.params, beta, rtol=1e-6)
    sandwich = fit.cov_params("CR0" if size > 1 else "HC0")
    assert_allclose(sandwich, influence @ compute_meat(beta) @ influence.T, rtol=1e-5)
    test, statistic = fit.test("overidentification"), total @ weight @ total
    assert_allclose([test.statistic, test.df], [statistic, 2], rtol=1e-5)
    assert_allclose(test.p_value, chdtrc(2, statistic), rtol=1e-5)
    assert "J test" in str(fit.summary())


def test_gmm_ignores_the_units_of_its_equations():
    y, x, z = make_iv_data()
    fits = [
        wilks.solve(compute_iv_moments, (y, x, z * scale), {"beta": np.zeros(2)})
        for scale in (1, [1e9, 1, 1e-9, 1])
    ]
    assert_allclose(fits[0].table(), fits[1].table(), rtol=1e-4, atol=1e-12)


def test_repeated_equation_cannot_be_weighted():
    y, x, z = make_iv_data()
    with pytest.raises(wilks.WilksError, match="repeat"):
        wilks.solve(compute_iv_moments, (y, x, z[:, [0, 1, 1]]), {"beta": np.zeros(2)})


def test_equations_have_no_profile():
    with pytest.raises(wilks.WilksError, match="no criterion"):
        wilks.solve(compute_iv_moments, make_iv_data(), {"beta": np.zeros(2)}).table(
            method="profile"
        )
