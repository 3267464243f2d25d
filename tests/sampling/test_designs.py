"""Multi-way clusters, panels and surveys, through every output and on awkward input."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import t as student

import wilks
from wilks.cli import main
from wilks.errors import DataError, OptionError, UnsupportedError
from wilks.sklearn import Regressor

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

REPLICATES = [f"r{j}" for j in range(8)]


def simulate_data():
    """480 rows. The strata's means differ far more than anything within a stratum."""
    rng, (stratum, unit, year) = np.random.default_rng(0), np.indices((12, 2, 20)).reshape(3, -1)
    firm, size = 2 * stratum + unit, len(year)
    x, u, noise = rng.normal(size=size), rng.random(size), rng.normal(size=size)
    data = pd.DataFrame({"stratum": stratum, "unit": unit, "firm": firm, "year": year}).assign(
        x=x,
        u=u,
        g=rng.choice(list("abc"), size),
        w=rng.uniform(1, 3, size),
        population=50 + stratum,
        y=x + np.sin(5 * u) + rng.normal(size=24)[firm] / 2 + noise,
        graded=stratum + noise,
        by_year=x + 3 * rng.normal(size=20)[year] + noise,
    )
    factors = {name: data.w * rng.choice([0.5, 1.5], size) for name in REPLICATES}
    return data.assign(**factors)


DATA = simulate_data()
SURVEY = {"strata": "stratum", "cluster": "unit", "sampling_weights": "w"}
TWO_WAY = {"cluster": ["firm", "year"]}
REPLICATED = {"replicate_weights": REPLICATES, "replicate_scale": 0.5, "sampling_weights": "w"}
DESIGNS = {
    "two_way": TWO_WAY,
    "panel": {"cluster": "firm", "time": "year"},
    "survey": SURVEY | {"subpopulation": "firm != 3 & u > 0.1"},
    "stratified_rows": {"strata": "stratum", "fpc": "population", "subpopulation": "u > 0.1"},
    "replicates": REPLICATED,
}
each_design = pytest.mark.parametrize("options", DESIGNS.values(), ids=DESIGNS)


def assert_same_table(actual, expected, rtol=1e-6):
    assert_allclose(actual.table(), expected.table(), rtol=rtol, atol=1e-12)


def compute_width(table):
    return (table["upper"] - table["lower"]).mean()


@each_design
def test_row_order_and_units_change_nothing(options):
    shuffled = DATA.sample(frac=1, random_state=1)
    shuffled[["w", *REPLICATES]] *= 100
    fit = wilks.fit("y ~ x + g", DATA, **options)
    other = wilks.fit("y ~ x + g", shuffled, **options)
    assert_same_table(other, fit)
    assert other.test("g").p_value == pytest.approx(fit.test("g").p_value)
    scaled = wilks.fit("I(1e12 * y) ~ x + g", DATA, **options)
    assert_allclose(scaled.conf_int(), 1e12 * fit.conf_int(), rtol=1e-6)


@each_design
def test_frequency_weights_equal_repeated_rows(options):
    data = DATA.assign(repeats=np.arange(len(DATA)) % 3, population=500)
    weighted = wilks.fit("y ~ x", data, freq_weights="repeats", **options)
    assert_same_table(
        weighted, wilks.fit("y ~ x", data.loc[data.index.repeat(data.repeats)], **options)
    )


@each_design
def test_saved_and_pickled_fits_keep_the_design(options, tmp_path):
    fit = wilks.fit("y ~ x", DATA.assign(x=DATA.x.where(DATA.firm != 5)), **options)
    for keep_data in (False, True):
        loaded = wilks.load(fit.save(tmp_path / f"{keep_data}.wilks", keep_data=keep_data))
        assert_same_table(loaded, fit)
        assert str(loaded.summary()) == str(fit.summary())
    for copy in (loaded, pickle.loads(pickle.dumps(fit))):
        assert_allclose(copy.table("x + Intercept"), fit.table("x + Intercept"))


@pytest.mark.parametrize("name", ["two_way", "panel", "survey", "stratified_rows"])
def test_partitions_equal_memory(name):
    shuffled = DATA.sample(frac=1, random_state=2, ignore_index=True)
    partitioned = wilks.fit("y ~ x", dd.from_pandas(shuffled, npartitions=3), **DESIGNS[name])
    assert str(partitioned.summary()) == str(wilks.fit("y ~ x", DATA, **DESIGNS[name]).summary())


@each_design
def test_command_line_equals_python(options, tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    flags = [f"--{k.replace('_', '-')}={v}" for k, each in options.items() for v in np.ravel(each)]
    assert main(["fit", str(path), "y ~ x", *flags]) == 0
    assert capsys.readouterr().out.strip() == str(wilks.fit("y ~ x", DATA, **options).summary())


def test_stratified_mean_has_the_textbook_interval():
    options = {"strata": "stratum", "cluster": "unit"}
    fit = wilks.fit("graded ~ 1", DATA, **options)
    means = DATA.groupby(["stratum", "unit"]).graded.mean().unstack()
    error = np.linalg.norm(means[0] - means[1]) / 24
    assert_allclose(fit.table()[["std_error", "df"]], [[error, 12]], rtol=5e-3)
    assert compute_width(fit.table()) == pytest.approx(2 * student.ppf(0.975, 12) * error, rel=5e-3)
    assert fit.bootstrap(reps=400).std().item() == pytest.approx(error, rel=0.12)
    bootstrap = fit.table(method="bootstrap", reps=400)
    assert compute_width(bootstrap) == pytest.approx(compute_width(fit.table()), rel=0.15)


def test_every_output_gains_from_strata():
    formula = "graded ~ x"
    stratified = wilks.fit(formula, DATA, strata="stratum", cluster="firm")
    clustered = wilks.fit(formula, DATA, cluster="firm")
    centre = DATA.head(1).assign(x=0)
    widths = [compute_width(fit.predict_interval(centre)) for fit in (stratified, clustered)]
    assert widths[0] < widths[1] / 3
    null = f"Intercept = {stratified.params['Intercept'] + 1.2}, x = 0"
    assert stratified.test(null).p_value < 0.01 < clustered.test(null).p_value


def test_every_output_allows_for_the_second_dimension():
    """The covariate and the error both vary mostly by year, so firms alone are far too narrow."""
    rng = np.random.default_rng(1)
    data = DATA.assign(z=rng.normal(size=20)[DATA.year], v=rng.normal(size=20)[DATA.year])
    clusters = ["firm", "year"], "firm"
    linear = [wilks.fit("by_year ~ z + v", data, cluster=each) for each in clusters]
    smooth = [wilks.fit("by_year ~ s(z, k=5)", data, cluster=each) for each in clusters]
    for (two_way, one_way), query in (
        (linear, lambda fit: fit.table()),
        (linear, lambda fit: fit.effects()),
        (linear, lambda fit: fit.predict_interval(data.head())),
        (smooth, lambda fit: fit.curve()),
    ):
        assert compute_width(query(two_way)) > 5 * compute_width(query(one_way))
    assert linear[1].test("z = 0, v = 0").p_value < 1e-3 < linear[0].test("z = 0, v = 0").p_value
    assert (linear[0].diagnose().table["se_ratio"] < 0.4).all()


def test_negative_two_way_variance_gives_a_valid_interval():
    firm, year = np.indices((6, 6)).reshape(2, -1)
    data = {"y": (-1.0) ** (firm + year) + firm / 50, "firm": firm, "year": year}
    fit = wilks.fit("y ~ 1", data, **TWO_WAY)
    assert fit.bse.item() == pytest.approx(0.85**0.5 * np.std(data["y"], ddof=1) / 6, rel=1e-3)
    with pytest.warns(wilks.WilksWarning, match="negative variance"):
        assert fit.cov_params("CR0").iloc[0, 0] == pytest.approx(np.var(data["y"]) / 36)


def test_period_effects_have_errors_in_a_panel_but_not_under_year_clusters():
    data, formula = DATA[DATA.year < 3], "y ~ x + C(year)"
    assert wilks.fit(formula, data, **TWO_WAY).bse.filter(like="year").isna().all()
    panel = wilks.fit(formula, data, cluster="firm", time="year")
    by_firm = wilks.fit(formula, data, cluster="firm")
    assert_allclose(panel.cov_params("CR1"), by_firm.cov_params("CR1"))
    ratios = (panel.bse / by_firm.bse).filter(like="year")
    assert ratios.between(0.95, 1.3).all()


@pytest.mark.parametrize("period_count", [2, 3, 5])
def test_short_panel_without_common_shocks_is_as_narrow_as_by_cluster(period_count):
    rng, (firm, year) = np.random.default_rng(0), np.indices((100, period_count)).reshape(2, -1)
    ratios = []
    for _ in range(12):
        x, y = rng.normal(size=(2, 100))[:, firm] + rng.normal(size=(2, len(firm)))
        data = {"y": y, "x": x, "firm": firm, "year": year}
        panel, by_firm = (
            compute_width(wilks.fit("y ~ x", data, cluster="firm", time=time).table("x"))
            for time in ("year", None)
        )
        ratios.append(panel / by_firm)
    assert 0.93 < np.mean(ratios) < 1.05


def test_short_panel_allows_for_large_common_shocks():
    data = DATA[DATA.year < 5]
    panel = wilks.fit("by_year ~ 1", data, cluster="firm", time="year").table()
    by_year = wilks.fit("by_year ~ 1", data, cluster="year").table()
    assert 0.95 < compute_width(panel) / compute_width(by_year) < 1.3


@pytest.mark.parametrize("cluster", [None, "firm", ["worker", "firm"]])
def test_large_panel_of_two_periods_keeps_its_degrees_of_freedom(cluster):
    """Every row has a leverage of 1/2, and each worker links two of 500 firms."""
    rng, size = np.random.default_rng(0), 40_000
    x, firm = rng.normal(size=size), rng.integers(500, size=size)
    data = {"x": x, "firm": firm, "worker": np.arange(size) // 2}
    data["y"] = x * rng.normal(size=500)[firm] + rng.normal(size=size)
    row = wilks.fit("y ~ x | worker", data, cluster=cluster).table().loc["x"]
    assert row["df"] > 150
    if cluster:
        assert row["std_error"] == pytest.approx(500**-0.5, rel=0.15)


def test_random_probes_do_not_depend_on_labels_or_row_order():
    rng, (firm, year) = np.random.default_rng(0), np.indices((1200, 4)).reshape(2, -1)
    x, noise = rng.normal(size=(2, len(firm)))
    data = pd.DataFrame({"y": x * year + noise, "x": x, "firm": firm, "year": year})
    relabelled = data.assign(firm=rng.permutation(1200)[firm]).sample(frac=1, random_state=0)
    expected = wilks.fit("y ~ x | firm + year", data, **TWO_WAY)
    assert_same_table(wilks.fit("y ~ x | year + firm", relabelled, **TWO_WAY), expected)


def test_one_treated_cluster_has_no_standard_error_however_large():
    data = DATA.assign(firm=np.maximum(DATA.firm, 9), treated=DATA.firm <= 9)
    errors = wilks.fit("y ~ x + treated", data, **TWO_WAY).bse
    assert errors.isna().tolist() == [False, False, True]


def test_large_table_has_the_leverage_correction_of_its_frequency_table():
    """Many rows are probed at random, and controls that vary by year make those probes noisy."""
    controls = np.random.default_rng(2).normal(size=(20, 8))[DATA.year]
    data = DATA.join(pd.DataFrame(controls).add_prefix("v"))
    formula = "by_year ~ " + " + ".join(f"v{j}" for j in range(8))
    weighted = wilks.fit(formula, data, freq_weights=250, **TWO_WAY)
    repeated = wilks.fit(formula, data.loc[data.index.repeat(250)], **TWO_WAY)
    assert_allclose(repeated.bse, weighted.bse, rtol=0.03)


def test_row_covariances_ignore_the_design():
    table = wilks.fit("y ~ x", DATA, **TWO_WAY).table(cov_type="HC1")
    assert_allclose(table, wilks.fit("y ~ x", DATA).table(cov_type="HC1"))


def test_cluster_columns_in_any_form():
    expected, columns = wilks.fit("y ~ x", DATA, **TWO_WAY), DATA[["firm", "year"]]
    for cluster in (columns, columns.to_numpy(), ("firm", DATA.year[::-1]), ["year", "firm"]):
        assert_same_table(wilks.fit("y ~ x", DATA, cluster=cluster), expected)
    one_way = wilks.fit("y ~ x", DATA, cluster="firm")
    for cluster in (["firm"], [f"firm {j}" for j in DATA.firm]):
        assert_same_table(wilks.fit("y ~ x", DATA, cluster=cluster), one_way)
    estimator = Regressor("x").fit(DATA[["x"]], DATA.y, cluster=columns.set_axis(DATA.index[::-1]))
    assert_same_table(estimator.fit_, expected)


def test_user_criterion_takes_two_way_clusters():
    def compute_criterion(params, data):
        return -((data["y"] - params["a"] - params["b"] * data["x"]) ** 2) / 2

    fit = wilks.maximize(compute_criterion, DATA, start={"a": 0, "b": 0}, **TWO_WAY)
    expected = wilks.fit("y ~ x", DATA, **TWO_WAY)
    assert_allclose(fit.cov_params("CR1"), expected.cov_params("CR1"), rtol=1e-5)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=0.05)


def test_subpopulation_missing_values_and_zero_weights_keep_the_design():
    member = (DATA.firm % 5 > 0) & (DATA.u > 0.2)
    expected = wilks.fit("graded ~ x", DATA, subpopulation="mod(firm, 5) > 0 & u > 0.2", **SURVEY)
    assert "24, of which 19 have rows used" in str(expected.summary())
    assert f"{(~member).sum()} outside the subpopulation" in str(expected.summary())
    for data, subpopulation in (
        (DATA, member[::-1]),
        (DATA.assign(x=DATA.x.where(member, -9999)), member.to_numpy(int)),
        (DATA.assign(inside=member.astype("boolean").where(member)), "inside"),
        (DATA.assign(x=DATA.x.where(member)), None),
        (DATA.assign(w=DATA.w * member), None),
    ):
        fit = wilks.fit("graded ~ x", data, subpopulation=subpopulation, **SURVEY)
        assert_same_table(fit, expected)


def test_single_unit_stratum_has_a_notice_unless_it_was_certain():
    data = DATA[DATA.firm != 0]
    with pytest.warns(wilks.WilksWarning, match="One stratum has a single sampling unit"):
        single_unit = wilks.fit("graded ~ 1", data, **SURVEY)
    certain = wilks.fit("graded ~ 1", data, fpc=np.where(data.stratum, 1e9, 1), **SURVEY)
    assert not certain.notices
    assert certain.bse.item() < single_unit.bse.item() / 2


def test_kernel_takes_strata_of_rows():
    fit = wilks.fit("graded ~ x + kernel(u, h=1e6)", DATA, strata="stratum")
    line = wilks.fit("graded ~ x + u", DATA, strata="stratum")
    assert fit.cov_params("survey").iloc[0, 0] == pytest.approx(line.cov_params("survey").x["x"])


def test_census_has_no_sampling_error():
    table = wilks.fit("y ~ 1", DATA, strata="stratum", fpc=40).table()
    assert_allclose(table[["lower", "upper", "std_error"]], [[DATA.y.mean(), DATA.y.mean(), 0]])


def test_subpopulation_within_one_unit_has_no_standard_error():
    fit = wilks.fit("y ~ 1", DATA, subpopulation="firm == 4", **SURVEY)
    assert fit.conf_int().to_numpy().tolist() == [[-np.inf, np.inf]]


def test_negative_replicate_weights_need_the_linearized_variance():
    data = DATA.assign(r0=DATA.r0.where(DATA.index > 0, -1))
    fit = wilks.fit("y ~ 1", data, **REPLICATED)
    deviations = data[REPLICATES].T @ (data.y - fit.params.item()) / data.w.sum()
    assert fit.cov_params("replicate").iloc[0, 0] == pytest.approx(0.5 * deviations @ deviations)
    with pytest.raises(UnsupportedError, match="some replicate weights are negative"):
        fit.cov_params("survey")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cluster": ["firm", "yaer"]}, DataError, "Did you mean 'year'"),
        ({"cluster": ["firm", np.ones(480)]}, DataError, "only one cluster"),
        ({"cluster": ["firm", "year", "g", "unit", "stratum"]}, OptionError, "at most 4"),
        ({"cluster": []}, OptionError, "is empty"),
        (TWO_WAY | {"strata": "stratum"}, OptionError, "only the primary sampling unit"),
        ({"strata": "stratum", "time": "year"}, OptionError, "cannot be combined"),
        ({"strata": "stratum", "fpc": 10}, DataError, "less than the number of sampled units"),
        ({"strata": "unit", "fpc": "population"}, DataError, "varies"),
        ({"fpc": 0}, DataError, "zero or negative"),
        ({"subpopulation": "u > 2"}, DataError, "true in no row"),
        ({"subpopulation": "g == a"}, DataError, "quotation marks"),
        ({"subpopulation": "year"}, OptionError, "true or false"),
        ({"subpopulation": "__import__('os')"}, wilks.WilksError, "__import__"),
        ({"replicate_weights": REPLICATES}, OptionError, "7/8 for the jackknife"),
        ({"replicate_scale": 1}, OptionError, "needs `replicate_weights`"),
        (REPLICATED | {"replicate_weights": "r0"}, OptionError, "at least two"),
        (REPLICATED | {"sampling_weights": 100 * DATA.w}, DataError, "multiply them"),
        (REPLICATED | {"cluster": "firm"}, OptionError, "already describe the design"),
    ],
)
def test_invalid_design_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        wilks.fit("y ~ x", DATA, **options)


@pytest.mark.parametrize(
    ("options", "kind"), [(TWO_WAY, "pairs"), (REPLICATED, "multiplier"), (SURVEY, "wild")]
)
def test_bootstrap_that_would_ignore_the_design_is_refused(options, kind):
    with pytest.raises(UnsupportedError, match="independent units"):
        wilks.fit("y ~ x", DATA, **options).table(method="bootstrap", kind=kind)
