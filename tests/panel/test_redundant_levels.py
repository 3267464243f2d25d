"""Nested or disconnected high-cardinality factors, against dense fits of their indicators."""

import numpy as np
import pandas as pd
import pytest
from simulated import compute_wald_errors

import wilks
from wilks.errors import DataError, IdentificationError

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@pytest.fixture(scope="module")
def panel():
    """Workers move within three regions. Industries cut across those, and hold whole firms."""
    random = np.random.default_rng(3)
    worker = np.repeat(np.arange(150), 8)
    firm = 3 * random.integers(40, size=len(worker)) + (worker + 1) % 3
    x, noise = random.normal(size=(2, len(worker)))
    mean = 0.5 * x + np.sin(worker) / 2 + np.cos(firm) / 2
    table = pd.DataFrame({"worker": worker, "firm": firm, "x": x, "y": mean + noise})
    return table.assign(
        industry=firm // 2,
        region=firm % 3,
        # Only the first few firms are split, so that under four levels are free.
        plant=np.where(firm < 2, 200 + x // 9, firm // 2),
        count=random.poisson(np.exp(mean + 2)),
    )


def build_dense_design(table, factors):
    indicators = [pd.get_dummies(table[name]).to_numpy(float) for name in factors]
    return np.column_stack([table["x"], *indicators])


@pytest.mark.parametrize("start", ["", "0 + "])
@pytest.mark.parametrize(
    "factors", ["worker firm", "firm worker", "industry firm", "firm plant", "worker firm industry"]
)
def test_fit_is_that_of_all_the_indicators(panel, start, factors):
    factors = factors.split()
    fit = wilks.fit(f"y ~ {start}x + " + " + ".join(f"C({f})" for f in factors), panel)
    columns, y = build_dense_design(panel, factors), panel["y"].to_numpy()
    solver, rank = np.linalg.pinv(columns, 1e-10), np.linalg.matrix_rank(columns)
    residuals, remainder = y - columns @ (solver @ y), 1 - np.einsum("ij,ji->i", columns, solver)
    assert fit.params["x"] == pytest.approx(solver[0] @ y)
    assert fit.edf == pytest.approx(rank)
    assert compute_wald_errors(fit)["x"] ** 2 == pytest.approx(
        solver[0] ** 2 @ (residuals**2 / remainder)
    )
    variance = residuals @ residuals / (len(y) - rank) * (solver[0] @ solver[0])
    assert fit.cov_params("nonrobust").loc["x", "x"] == pytest.approx(variance)
    assert np.allclose(fit.predict(panel), y - residuals)
    assert np.isfinite(fit.table().loc["x"]).all()
    assert fit.notices


@pytest.mark.parametrize("start", ["", "0 + "])
@pytest.mark.parametrize("shift", [0, 2])
def test_parameter_is_given_only_if_the_data_determine_it(panel, start, shift):
    table = panel.assign(firm=(panel["firm"] + shift) % 120)
    fit = wilks.fit(f"y ~ {start}x + C(firm) + C(worker)", table)
    columns = build_dense_design(table, ["firm", "worker"])
    solver, axes = np.linalg.pinv(columns, 1e-10), np.eye(columns.shape[1])
    firms, workers = axes[1:121], axes[121:]
    contrasts = {f"C(worker)[T.{j}]": workers[j] - workers[0] for j in range(1, 7)}
    if start:
        contrasts |= {f"C(firm)[{j}]": firms[j] + workers[0] for j in range(7)}
    else:
        contrasts |= {f"C(firm)[T.{j}]": firms[j] - firms[0] for j in range(1, 7)}
        contrasts["Intercept"] = firms[0] + workers[0]
    assert ("Intercept" in fit.params) == (shift == 2 and not start)
    for name, contrast in contrasts.items():
        if np.allclose(contrast @ solver @ columns, contrast):
            estimate = fit.table(name, method="wald")["estimate"].item()
            assert estimate == pytest.approx(contrast @ solver @ table["y"])
        else:
            with pytest.raises(IdentificationError, match="no rows connect"):
                fit.table(name)
    with pytest.raises(IdentificationError, match="no rows connect"):
        fit.test("C(firm)")


@pytest.mark.parametrize("family", ["poisson", "quantile", "huber"])
def test_outer_factor_has_no_effect(panel, family):
    nested, inner = (
        wilks.fit(f"count ~ x + C(firm){outer}", panel, family=family, cluster="worker")
        for outer in (" + C(industry)", "")
    )
    assert np.allclose(nested.table("x"), inner.table("x"))


@pytest.mark.parametrize("other", ["worker", "industry"])
def test_saved_and_partitioned_fits_predict_only_within_a_group(panel, other, tmp_path):
    formula = f"y ~ x + C(firm) + C({other})"
    fit = wilks.fit(formula, panel)
    (tmp_path / "rows").mkdir()
    for j, first in enumerate(range(0, len(panel), 300)):
        panel[first : first + 300].to_parquet(tmp_path / "rows" / f"{j}.parquet")
    saved = [wilks.load(fit.save(tmp_path / f"{k}.wilks", keep_data=k)) for k in (False, True)]
    for candidate in (fit, *saved, wilks.fit(formula, tmp_path / "rows")):
        assert np.allclose(candidate.table(), fit.table())
        assert np.allclose(candidate.predict(panel), fit.fittedvalues)
        with pytest.raises(DataError, match="No fitted rows connect level"):
            candidate.predict({"x": [0.0], "firm": [5], other: [0]})


@pytest.mark.parametrize(
    "terms",
    [
        "C(region) + C(firm) + C(worker)",
        "I(firm^2) + C(firm) + C(industry)",
        "0 + C(x > 0) + C(firm) + C(worker)",
    ],
)
def test_aliasing_with_a_reported_column_is_an_error(panel, terms):
    with pytest.raises(IdentificationError, match="aliased"):
        wilks.fit(f"y ~ {terms}", panel)
