"""Fixed effects against dense fits of their indicators, and the awkward inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import wilks
from wilks.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


def simulate_panel(worker_count, firm_count, period_count=5, seed=0):
    rng = np.random.default_rng(seed)
    worker, year = np.divmod(np.arange(worker_count * period_count), period_count)
    firm = rng.permutation(len(worker)) % firm_count
    x, u, noise = rng.normal(size=(3, len(worker)))
    mean = 0.5 * x + np.sin(worker) / 2 + np.cos(firm) / 2 + year / 10
    table = pd.DataFrame({"worker": worker, "firm": firm, "year": year, "x": x, "u": u})
    weight = rng.integers(1, 3, len(worker))
    return table.assign(y=mean + noise, count=rng.poisson(np.exp(mean + 2)), weight=weight)


@pytest.fixture(scope="module", params=[20, 310], ids=["few_firms", "many_firms"])
def panel(request):
    """Over 300 levels beside the largest factor take the sparse storage."""
    return simulate_panel(60 if request.param == 20 else 320, request.param)


def solve_dense(table, indicators):
    """Return the influence of each row on x's slope, the hat matrix, and the rank."""
    columns = np.column_stack([table["x"], *indicators])
    values, vectors = np.linalg.eigh(columns.T @ columns)
    root = vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8])
    basis = columns @ root
    return basis @ root[0], basis @ basis.T, root.shape[1]


def make_indicators(codes):
    return pd.get_dummies(codes).to_numpy(float)


def test_fit_is_that_of_all_the_indicators(panel):
    table = panel.assign(half=panel["firm"] % 2, year=panel["year"] + 2000)
    fit = wilks.fit("y ~ x | worker[year] + firm + half^year", table, cluster="worker")
    workers, cells = make_indicators(table["worker"]), 2 * table["year"] + table["half"]
    trends = workers * panel["year"].to_numpy()[:, None]
    indicators = workers, trends, make_indicators(table["firm"]), make_indicators(cells)
    influence, hat, rank = solve_dense(table, indicators)
    residuals = table["y"].to_numpy() - hat @ table["y"]
    assert fit.params["x"] == pytest.approx(influence @ table["y"])
    assert_allclose(fit.predict(table), table["y"] - residuals, atol=1e-6)
    assert fit.edf == pytest.approx(rank)
    expected = influence**2 @ (residuals**2 / np.maximum(1 - hat.diagonal(), 1e-9))
    assert fit.cov_params("HC2").values.item() == pytest.approx(expected)
    effects = fit.fixed_effects
    assert [*effects] == ["worker", "worker[year]", "firm", "half^year"]
    keys = table[["worker", "firm"]].astype(str)
    total = effects["worker"][keys["worker"]] + effects["firm"][keys["firm"]].to_numpy()
    total += effects["worker[year]"][keys["worker"]].to_numpy() * table["year"].to_numpy()
    total += effects["half^year"][[f"{a}:{b}" for a, b in table[["half", "year"]].values]].values
    assert_allclose(total + fit.params["x"] * table["x"].to_numpy(), fit.fittedvalues, atol=1e-6)


def test_cr2_is_exact(panel):
    fit = wilks.fit("y ~ x | worker + firm", panel, cluster="firm")
    influence, hat, rank = solve_dense(panel, map(make_indicators, (panel.worker, panel.firm)))
    residuals, expected = panel["y"].to_numpy() - hat @ panel["y"], 0.0
    for rows in panel.groupby("firm").indices.values():
        values, vectors = np.linalg.eigh(np.eye(len(rows)) - hat[np.ix_(rows, rows)])
        root = vectors / np.where(values > 1e-8, values, np.inf) ** 0.25
        expected += (influence[rows] @ root @ root.T @ residuals[rows]) ** 2
    assert fit.cov_params("CR2").values.item() == pytest.approx(expected)
    assert fit.edf == pytest.approx(rank)
    errors = fit.predict_interval(panel, cov_type="nonrobust")["std_error"]
    assert_allclose(errors**2, hat.diagonal() * (residuals @ residuals) / (len(panel) - rank))
    assert fit.bse["x"] ** 2 == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_table_does_not_depend_on_order_baseline_or_spelling(panel, response, family):
    expected = wilks.fit(f"{response} ~ x | worker + firm", panel, family=family).table()
    shuffled = panel.sample(frac=1, random_state=0).assign(firm=lambda t: -t["firm"])
    for terms in ("x | firm + worker", "x + C(firm) + C(worker, ref=7)", "x + C(worker) | firm"):
        fit = wilks.fit(f"{response} ~ {terms}", shuffled, family=family)
        assert_allclose(fit.table("x"), expected, rtol=1e-5, atol=1e-9)


def test_units_and_frequency_weights(panel):
    formula, repeated = "y ~ x + s(u, k=6) | worker + firm", panel.index.repeat(panel["weight"])
    expected = wilks.fit(formula, panel.loc[repeated]).table().iloc[:, :4]
    rescaled = panel.assign(y=1e12 * panel["y"], x=1e-6 * panel["x"] + 1)
    actual = wilks.fit(formula, rescaled, freq_weights="weight").table().iloc[:, :4]
    assert_allclose(actual, 1e18 * expected, rtol=1e-4)


def test_long_chain_of_firms_converges():
    """Each worker links two neighbouring firms, which iteration alone would need 1000 steps for."""
    worker, year = np.divmod(np.arange(4000), 4)
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    table = pd.DataFrame({"worker": worker, "firm": worker + year // 2, "x": x})
    table["y"] = x + noise + np.sqrt(table["firm"])
    # The graph is a tree, so the effects span every pair of worker and firm.
    expected = wilks.fit("y ~ x | worker^firm", table)
    fit = wilks.fit("y ~ x | worker + firm", table)
    assert_allclose(fit.fittedvalues, expected.fittedvalues, atol=1e-6)
    assert fit.edf == pytest.approx(expected.edf)
    assert fit.bse["x"] == pytest.approx(expected.bse["x"], rel=0.01)


@pytest.mark.parametrize("scale", [1, 1e9])
def test_absorbed_covariate_is_an_error(panel, scale):
    table = panel.assign(size=scale * (np.sqrt(panel["firm"]) + panel["worker"] / 7))
    with pytest.raises(wilks.IdentificationError, match=r"'size' is aliased with the fixed eff"):
        wilks.fit("y ~ x + size | worker + firm", table)


def append_rows(panel, **columns):
    return pd.concat([panel, pd.DataFrame(columns | {"x": 0.3})], ignore_index=True)


def test_singletons_are_dropped_and_counted(panel, tmp_path):
    # Worker -1 becomes a singleton only once firm -1 is dropped.
    table = append_rows(panel, worker=[-1, -1], firm=[-1, 0], y=[5.0, 7.0])
    fit = wilks.fit("y ~ x | worker + firm", table)
    assert fit.nobs == len(panel) and "2 singletons" in str(fit.summary())
    assert_allclose(fit.table(), wilks.fit("y ~ x | worker + firm", panel).table())
    expected = [*fit.fittedvalues, np.nan, np.nan]
    saved = [wilks.load(fit.save(tmp_path / f"{k}.wilks", keep_data=k)) for k in (False, True)]
    for each in (fit, *saved):
        assert_allclose(each.predict(table), expected, atol=1e-7)
        with pytest.raises(wilks.DataError, match="not seen in fitting"):
            each.predict({"x": [0.0], "worker": [-2], "firm": [0]})


def test_separated_rows_are_dropped_and_counted(panel):
    # Only zeros link worker -1 and firm -1 to the others, and worker -2 has only zeros.
    columns = {"worker": [-1, -1, -1, -1, -2, -2], "firm": [-1, -1, 0, 1, 0, 1]}
    table = append_rows(panel, **columns, count=[3, 4, 0, 0, 0, 0])
    fit = wilks.fit("count ~ x | worker + firm", table, family="poisson")
    assert "2 in singleton or constant levels, 2 separated" in str(fit.summary())
    expected = wilks.fit("count ~ x | worker + firm", panel, family="poisson")
    assert fit.params["x"] == pytest.approx(expected.params["x"])
    assert_allclose(fit.predict(table.tail(2)), 0)


def test_saved_file_withholds_a_row_that_alone_links_two_groups(panel, tmp_path):
    table = append_rows(panel, worker=[-1] * 3, firm=[-1, -1, 0], y=[1.0, 2.0, 3.0])
    loaded = wilks.load(wilks.fit("y ~ x | worker + firm", table).save(tmp_path / "fit.wilks"))
    assert_allclose(loaded.predict(table.iloc[-3:-1]), 1.5)
    with pytest.raises(wilks.UnsupportedError, match="single fitted row"):
        loaded.predict(table.tail(1))


def test_target_of_one_row_or_cluster_has_no_sandwich_error(panel):
    table = panel.assign(row=panel.index == 7, state=panel["worker"] % 12)
    table["treated"] = (table["state"] == 3) & (table["year"] > 2)
    for term, cluster in ("row", None), ("treated", "state"):
        fit = wilks.fit(f"y ~ {term} | worker + firm + year", table, cluster=cluster)
        assert np.isnan(fit.table(method="wald")["std_error"].item())


def test_slope_that_a_level_does_not_determine_is_not_predicted(panel):
    table = panel.assign(year=panel["year"].where(panel["worker"] > 0, 2))
    fit = wilks.fit("y ~ x | worker[year]", table)
    assert fit.edf == pytest.approx(2 * table["worker"].nunique())
    assert_allclose(fit.predict(table), fit.fittedvalues)
    with pytest.raises(wilks.DataError, match="do not determine"):
        fit.predict(panel)


def test_partitioned_fit_equals_that_in_memory(panel):
    dask = pytest.importorskip("dask.dataframe")
    table = append_rows(panel, worker=[-1, -2, -2], firm=[0, 0, 1], count=[1, 0, 0], year=0)
    formula, options = "count ~ x | worker + firm[year]", {"family": "poisson", "cluster": "worker"}
    fit = wilks.fit(formula, dask.from_pandas(table, npartitions=2), **options)
    assert_allclose(fit.table(), wilks.fit(formula, table, **options).table(), rtol=1e-5)


@pytest.mark.parametrize("family", ["quantile", "huber", "negative_binomial", "gamma"])
def test_other_families_equal_their_fits_with_factors(family):
    table = simulate_panel(55, 4).eval("count = count + 1")
    fit = wilks.fit("count ~ x | worker + firm", table, family=family)
    expected = wilks.fit("count ~ x + C(worker) + C(firm)", table, family=family)
    assert_allclose(fit.uncorrected_params, expected.uncorrected_params["x"], rtol=1e-5)


def test_bias_is_corrected_for_the_workers_that_never_leave_their_cluster():
    table = simulate_panel(300, 1, 6)
    table["firm"] = (table["worker"] + (table["worker"] < 10) * (table["year"] > 2)) % 50
    family = wilks.Binomial(link="probit")
    by_firm, by_worker = (
        wilks.fit("I(y > 0) ~ x | worker", table, family=family, cluster=cluster).table().loc["x"]
        for cluster in ("firm", "worker")
    )
    assert by_worker["uncorrected"] > 1.15 * by_worker["estimate"]
    assert by_firm["estimate"] == pytest.approx(by_worker["estimate"], rel=0.03)


def test_several_predictors_on_many_rows():
    table = simulate_panel(900, 1).eval("share = 1/(1 + exp(-y))")
    fit = wilks.fit("share ~ x | worker + year", table, family="beta")
    expected = wilks.fit("share ~ x + C(year) + C(worker)", table, family="beta")
    assert_allclose(fit.table("x"), expected.table("x"), rtol=1e-4, atol=1e-9)


def test_interaction_loses_the_baseline_that_the_effects_span():
    table = simulate_panel(60, 1).eval("treated = worker < 30\npost = year > 2\ndose = worker/60")
    fit = wilks.fit("y ~ treated:post + C(year):dose | worker + year", table)
    products = [f"I((year == {year})*dose)" for year in range(1, 5)]
    expected = wilks.fit(f"y ~ I(treated & post) + {' + '.join(products)} | worker + year", table)
    assert [*fit.params.index[:2]] == ["treated[T.True]:post[T.True]", "C(year)[T.1]:dose"]
    assert_allclose(fit.params, expected.params)


def test_command_line_reads_factors_as_labels_and_slopes_as_numbers(tmp_path):
    table = simulate_panel(20, 3)
    # These labels are distinct as text, but equal in pairs as numbers.
    table["worker"] = [f"{worker // 2}.1" + "0" * (worker % 2) for worker in table["worker"]]
    table.to_csv(tmp_path / "panel.csv", index=False)
    formula, saved = "y ~ x | worker[year] + firm", tmp_path / "fit.wilks"
    arguments = ["fit", str(tmp_path / "panel.csv"), formula, "--save", str(saved)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert_allclose(wilks.load(saved).table(), wilks.fit(formula, table).table())


def test_effects_that_fit_every_row_are_an_error():
    with pytest.raises(wilks.DataError, match="fit every row perfectly"):
        wilks.fit("y ~ x | worker^year", simulate_panel(10, 3))


def test_allowance_for_residual_bias_survives_clustering_by_the_effects():
    rng, worker = np.random.default_rng(0), np.arange(2000).repeat(3)
    x, noise = rng.normal(size=(2, len(worker)))
    table = {"y": x + rng.normal(size=2000)[worker] / 2 > noise, "x": x, "worker": worker}
    by_row, by_worker = (
        wilks.fit("y ~ x | worker", table, family=wilks.Binomial(link="probit"), cluster=cluster)
        for cluster in (None, "worker")
    )
    assert by_worker.bse["x"] == pytest.approx(by_row.bse["x"], rel=0.1)


def test_summary_leaves_out_the_notices_of_another_table():
    rng, state = np.random.default_rng(0), np.arange(20).repeat(10)
    x = rng.normal(size=200) * np.where(state == 0, 20, 1)
    fit = wilks.fit(
        "y ~ x | state", {"y": rng.normal(size=200), "x": x, "state": state}, cluster=state
    )
    expected = str(fit.summary())
    assert fit.table(cov_type="CR1")["std_error"].isna().all()
    assert "no standard error" in fit.notices[-1]
    assert str(fit.summary()) == expected
