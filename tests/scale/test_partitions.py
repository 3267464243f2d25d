"""Rows in memory, streamed from Parquet and on a Dask cluster give the same answers."""

import json
import os
import pickle
import signal
from contextlib import suppress
from itertools import count, pairwise

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from scipy.special import expit

import wilks
from wilks.cli import main
from wilks.errors import DataError, IdentificationError, OptionError, UnsupportedError
from wilks.fitting.start import PILOT_ROWS, SEARCH_ROWS
from wilks.inference.calibrated import compute_calibrated_intervals
from wilks.inference.numerical_profile import NumericalProfile
from wilks.parallel.partitioned_array import PartitionedArray
from wilks.partitions.cluster import DaskPartitionStore
from wilks.partitions.parquet import MAX_IN_MEMORY_VALUES
from wilks.problems.regression.model import MAX_PLOTTED_ROWS
from wilks.queries.residuals import compute_working_residuals
from wilks.result import get_model

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

ROWS = 3000
EDGES = [0, 0, 700, 701, 701, 1500, 1540, 2300, ROWS]


def simulate_data():
    """Sorted by u. One partition has no complete row, and the level "a" is in the last alone."""
    random = np.random.default_rng(5)
    u = np.sort(random.uniform(size=ROWS))
    x, z, v, noise = random.normal(size=(4, ROWS))
    g = random.choice(["b", "c", "d"], ROWS)
    g[-150:] = "a"
    firm = random.integers(60, size=ROWS)
    eta = 0.5 * x + np.sin(4 * u) + 0.3 * (g == "c")
    table = pd.DataFrame({"u": u, "x": x, "z": z, "v": v, "g": g, "firm": firm}).assign(
        y=eta + noise,
        wavy=np.sin(70 * u) + 0.5 * x + 0.3 * noise,
        event=random.binomial(1, expit(eta)),
        stuck=lambda t: t["event"] * (firm != 7),
        answer=lambda t: np.where(t["event"], "yes", "no"),
        visits=random.negative_binomial(3, 3 / (3 + np.exp(eta))),
        cost=random.gamma(3, np.exp(eta) / 3),
        rate=3 * u / (0.3 + u) + 0.2 * noise,
        single=np.sin(x + 0.5 * z - 0.5 * v) + 0.3 * noise,
        near=x + 1e-4 * z,
        repeats=random.integers(4, size=ROWS),
        w=random.uniform(0.5, 2, ROWS),
        town=[f"town {j}" for j in random.integers(150, size=ROWS)],
    )
    table.loc[1500:1539, "x"] = table.loc[::97, "x"] = np.nan
    return table


TABLE = simulate_data()
MODELS = {
    "linear": ("y ~ x*g + scale(z) + poly(v, 3) + offset(u)", {}),
    "ill-conditioned": ("y ~ x + near", {"var_weights": "w"}),
    "growing": ("wavy ~ x + s(u)", {}),
    "logistic": ("answer ~ x + s(u, k=8)", {"family": "binomial", "freq_weights": "repeats"}),
    "clustered": ("y ~ x + g + s(u, k=8)", {"cluster": "town", "sampling_weights": "w"}),
    "absorbed": ("stuck ~ x + C(firm)", {"family": "binomial", "cluster": "firm"}),
    "gamma": ("cost ~ x + s(u, bs='cr', k=8)", {"family": "gamma"}),
    "counts": ("visits ~ x + s(u, k=8)", {"family": "negative_binomial"}),
    "surface": ("y ~ g + te(u, z, k=4) + s(v, by=g, k=5)", {}),
    "nonlinear": ("rate ~ nl(top * u / (half + u))", {"start": {"top": 1, "half": 1}}),
    "index": ("single ~ g + index(x, z, v)", {"var_weights": "w"}),
}


def split_table(table):
    return [table.iloc[first:last] for first, last in pairwise(EDGES)]


def make_dask_frame(table=TABLE):
    """Fewer partitions, since each costs a task in each pass. One is empty, one incomplete."""
    parts = [
        table.iloc[first:last] for first, last in pairwise([0, 0, 1500, 1540, 2300, len(table)])
    ]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=table.iloc[:0])


def assert_same(actual, reference):
    result, expected = actual.table(), reference.table()
    assert list(result.index) == list(expected.index)
    columns = ["estimate", "std_error", "lower", "upper", "uncorrected"]
    assert result.isna().equals(expected.isna())
    result, expected = result.dropna(), expected.dropna()
    differences = (result[columns] - expected[columns]).div(expected["std_error"], axis=0)
    assert np.abs(differences.to_numpy()).max() < 1e-6
    assert (actual.nobs, actual.notices) == (reference.nobs, reference.notices)
    np.testing.assert_allclose(
        actual.predict(TABLE[::50]), reference.predict(TABLE[::50]), atol=1e-6
    )


def repeat_rows(min_rows):
    """Return `TABLE` with each row repeated, so that more than `min_rows` are complete."""
    repeats = min_rows // TABLE["x"].count() + 1
    return TABLE.loc[TABLE.index.repeat(repeats)].reset_index(drop=True)


@pytest.fixture
def partitioned():
    """Without a Dask client, the partitions are streamed from disk like those of Parquet files."""
    return make_dask_frame()


@pytest.fixture
def small_directory(tmp_path):
    for number, partition in enumerate(split_table(TABLE)):
        partition.to_parquet(tmp_path / f"{number}.parquet", index=False)
    return tmp_path


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """`TABLE`, with so many rows of missing values that two columns exceed the memory limit."""
    path = tmp_path_factory.mktemp("large") / "rows.parquet"
    table = pa.Table.from_pandas(TABLE[["y", "x", "u", "g", "firm"]], preserve_index=False)
    length = MAX_IN_MEMORY_VALUES // (2 * len(EDGES[1:]))
    padding = pa.table([pa.nulls(length, field.type) for field in table.schema], table.column_names)
    with pq.ParquetWriter(path, table.schema) as writer:
        for first, last in pairwise(EDGES):
            writer.write_table(pa.concat_tables([table[first:last], padding]))
    return path


@pytest.fixture(scope="module")
def cluster():
    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with local:
        yield local


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.mark.parametrize("name", MODELS)
def test_streamed_agrees_with_memory(name, partitioned):
    formula, options = MODELS[name]
    actual, expected = (
        wilks.fit(formula, partitioned, **options),
        wilks.fit(formula, TABLE, **options),
    )
    assert actual.solution[0].partitions is not None
    assert_same(actual, expected)
    assert str(actual.summary()) == str(expected.summary())


@pytest.mark.parametrize("name", ["logistic", "nonlinear"])
def test_cluster_agrees_with_memory(name, client):
    # On this many rows, the starts of a nonlinear fit are compared on a subsample.
    table = repeat_rows(2 * SEARCH_ROWS) if name == "nonlinear" else TABLE
    formula, options = MODELS[name]
    actual = wilks.fit(formula, make_dask_frame(table), **options)
    assert isinstance(actual.solution[0].partitions, DaskPartitionStore)
    assert_same(actual, wilks.fit(formula, table, **options))


def test_pilot_takes_the_same_rows():
    table, random = repeat_rows(PILOT_ROWS), np.random.default_rng(6)
    # Repeated responses would be fitted as signal, by a basis that keeps growing.
    table["event"] = random.logistic(0.5 * table["x"].fillna(0) + np.sin(4 * table["u"])) > 0
    sources = make_dask_frame(table), table
    assert_same(*(wilks.fit("event ~ x + s(u)", data, family="binomial") for data in sources))


def test_clusters_agree_where_the_profile_is_expanded(partitioned):
    options = {"family": "binomial", "cluster": "town"}
    assert_same(*(wilks.fit("event ~ x + s(u)", data, **options) for data in (partitioned, TABLE)))


def test_dask_without_a_cluster_keeps_the_order_of_categories():
    table = TABLE.assign(g=pd.Categorical(TABLE["g"], ["d", "unused", "a", "c", "b"]))
    assert_same(wilks.fit("y ~ x + g", make_dask_frame(table)), wilks.fit("y ~ x + g", table))


def test_other_queries_agree(partitioned):
    actual, expected = (wilks.fit("y ~ x + g + s(u, k=8)", data) for data in (partitioned, TABLE))
    for query in (
        lambda fit: fit.curve("s(u)"),
        lambda fit: fit.cov_params("HC3"),
        lambda fit: fit.diagnose().influential,
        lambda fit: fit.predict_interval(TABLE[1:9], cov_type="HC2"),
        lambda fit: fit.sieve_path("s(u)", "x", sizes=[6]),
    ):
        pd.testing.assert_frame_equal(query(actual), query(expected), rtol=1e-6)
    assert actual.test("g").statistic == pytest.approx(expected.test("g").statistic)


def test_bootstraps_and_studies_on_a_cluster_match_serial_runs(client):
    def draw_sample(random, n):
        return {"y": random.normal(size=n)}

    def fit_mean(data):
        return wilks.fit("y ~ 1", data)

    def get_process_id(data):
        return os.getpid()

    def run_bootstrap_and_study():
        study = wilks.study.run(
            draw_sample, fit_mean, truth={"Intercept": 0.0}, n=20, reps=6, seed=1
        )
        return fit.bootstrap(120, seed=3), study.replicates.drop(columns="seconds", errors="ignore")

    fit = wilks.fit("event ~ x", TABLE, family="binomial")
    expected = run_bootstrap_and_study()
    with joblib.parallel_config("dask"):
        result = run_bootstrap_and_study()
        assert (
            os.getpid()
            not in wilks.study.run(
                draw_sample, get_process_id, n=1, reps=2
            ).replicates.estimate.array
        )
    for actual, reference in zip(result, expected, strict=True):
        pd.testing.assert_frame_equal(actual, reference, check_exact=True)


def test_fit_outlives_its_client_only_to_predict(cluster):
    with Client(cluster):
        fit = wilks.fit("y ~ x", make_dask_frame())
    assert fit.predict({"x": [1.0]}).notna().all()
    with pytest.raises(DataError, match="is closed"):
        fit.table()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + kernel(u)", {}),
        ("y ~ x + re(firm)", {}),
        ("y ~ x", {"time": "u"}),
        ("y ~ x", {"family": "quantile"}),
        ("y ~ x", {"family": "huber"}),
    ],
)
def test_models_that_need_all_rows_are_refused_early(formula, options, large_file, small_directory):
    assert wilks.fit(formula, small_directory, **options).nobs == TABLE["x"].count()
    # With a corrupt first page, reading any row of `y` would raise `DataError`.
    content, corrupt_file = large_file.read_bytes(), small_directory / "corrupt.parquet"
    corrupt_file.write_bytes(content[:4] + bytes(9) + content[13:])
    with pytest.raises(DataError, match="cannot be read"):
        wilks.fit("y ~ x", corrupt_file)
    with pytest.raises(UnsupportedError, match="needs all rows at once"):
        wilks.fit(formula, corrupt_file, **options)


def test_results_for_every_row_are_refused(partitioned, tmp_path):
    fit = wilks.fit("y ~ x + s(u)", partitioned)
    for query in (
        fit.predict,
        fit.influence,
        fit.bootstrap,
        fit.effects,
        lambda: fit.resid,
        lambda: fit.predict_interval(TABLE[:3]),
        lambda: fit.table(method="bootstrap"),
        lambda: fit.save(tmp_path / "fit.wilks", keep_data=True),
    ):
        with pytest.raises(UnsupportedError, match="needs all rows at once"):
            query()


def test_saved_or_pickled_fit_predicts(partitioned, tmp_path):
    formula = "y ~ g + s(u, k=6) + te(z, v, k=4) + nl(slope * x)"
    fit = wilks.fit(formula, partitioned, start={"slope": 1})
    for copy in (wilks.load(fit.save(tmp_path / "fit.wilks")), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(copy.predict(TABLE), fit.predict(TABLE), atol=1e-9)
    np.testing.assert_allclose(
        fit.predict(make_dask_frame()).compute(), fit.predict(TABLE), atol=1e-9
    )


def test_figures_show_a_sample_of_the_rows():
    table = repeat_rows(MAX_PLOTTED_ROWS).assign(u=lambda t: np.linspace(0, 1, len(t)))
    fit = wilks.fit("y ~ s(u, k=8)", make_dask_frame(table), cluster="town")
    checks, u = (
        compute_working_residuals(get_model(fit)).diagnostics,
        get_model(fit).plotting_model.rows_on_curve("s(u)")[0],
    )
    assert np.isin(checks.observed, TABLE["y"]).sum() == MAX_PLOTTED_ROWS
    np.testing.assert_allclose(checks.fitted, fit.predict({"u": u}))
    assert (np.diff(u[np.argsort(checks.row_numbers)]) > 0).all()
    assert fit.plot("residuals").get_suptitle() == f"A sample of {MAX_PLOTTED_ROWS:,} rows"


def test_numerical_profile_keeps_its_arrays_in_the_partitions(partitioned):
    formula, options = "event ~ I(u < 0.006)", {"family": "binomial"}
    actual = wilks.fit(formula, partitioned, **options)
    problem, point = actual.solution
    targets = [problem.target(name) for name in problem.names]
    interval = compute_calibrated_intervals(problem, point, targets)[-1]
    assert isinstance(interval.curve, NumericalProfile)
    assert isinstance(interval.curve.maximize(interval.estimate).slopes, PartitionedArray)
    assert_same(actual, wilks.fit(formula, TABLE, **options))


def test_bad_input_is_explained(partitioned):
    with pytest.raises(DataError, match="Did you mean 'town'"):
        wilks.fit("y ~ towns", partitioned)
    with pytest.raises(OptionError, match="name of a column"):
        wilks.fit("y ~ x", partitioned, cluster=TABLE["firm"])
    with pytest.raises(DataError, match="depends on the other rows"):
        wilks.fit("y ~ f(u)", partitioned, functions={"f": lambda u: u - u.mean()})
    with pytest.raises(DataError, match="counts of zero or more"):
        wilks.fit("y ~ u", partitioned, family="poisson")
    with pytest.raises(IdentificationError, match="aliased"):
        wilks.fit("y ~ u + f(u)", partitioned, functions={"f": lambda u: 2 * u})


@pytest.mark.parametrize("backend", ["partitioned", "client"])
def test_interrupt_stops_a_pass(backend, request, tmp_path):
    caller, mark = os.getpid(), tmp_path / "interrupted"

    def send_interrupt(u):
        if len(u) > 100 and not mark.exists():
            with suppress(FileExistsError):
                mark.mkdir()
                os.kill(caller, signal.SIGINT)
        return u

    # A shell starts background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    request.getfixturevalue(backend)
    with pytest.raises(KeyboardInterrupt):
        wilks.fit("y ~ interrupt(u)", make_dask_frame(), functions={"interrupt": send_interrupt})
    assert wilks.fit("y ~ u", make_dask_frame()).nobs == ROWS


def test_command_line_streams_a_directory_or_a_large_file(large_file, capsys):
    expected = wilks.fit("y ~ x + g", TABLE).params.to_dict()
    for path in (large_file.parent, large_file):
        main(["fit", str(path), "y ~ x + g", "--json"])
        assert json.loads(capsys.readouterr().out)["params"] == pytest.approx(expected)


def test_few_selected_rows_allow_every_model(large_file):
    command = ["fit", str(large_file), "y ~ x", "--quantile", "0.5"]
    assert (main(command), main([*command, "--where", "u > 0.9"])) == (2, 0)


def test_killed_worker_has_no_effect(client, monkeypatch):
    submit, calls = client.map, count()
    workers, killed = client.run(os.getpid), []

    def submit_and_kill(function, inputs, *arguments, **options):
        futures = submit(function, inputs, *arguments, **options)
        if next(calls) == 27:
            (worker_address, *_), *_ = client.who_has(inputs[:1]).values()
            os.kill(workers[worker_address], signal.SIGKILL)
            killed.append(worker_address)
        return futures

    monkeypatch.setattr(client, "map", submit_and_kill)
    formula, options = MODELS["clustered"]
    actual = wilks.fit(formula, make_dask_frame(), **options)
    assert killed
    assert_same(actual, wilks.fit(formula, TABLE, **options))
