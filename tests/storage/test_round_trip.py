import json
import pickle
import subprocess
import sys
import zipfile
from decimal import Decimal

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from simulated import assert_one_estimator
from stored_models import (
    CUSTOM,
    FILES,
    FUNCTIONS,
    MODELS,
    SANDWICHES,
    fit_model,
    make_new_rows,
    make_table,
)

import wilks
from wilks.errors import DataError, OptionError, UnsupportedError

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(fit, keep_data=False):
        return wilks.load(fit.save(tmp_path / "fit.wilks", keep_data), FUNCTIONS)

    return save_and_load


@pytest.mark.parametrize("name", [name for name in (*MODELS, *CUSTOM) if name != "kernel"])
def test_without_data_gives_the_default_results_and_holds_no_rows(name, round_trip, tmp_path):
    fit = fit_model(name)
    loaded = round_trip(fit)
    assert (loaded.nobs, loaded.edf, loaded.notices) == (fit.nobs, fit.edf, fit.notices)
    assert str(loaded.summary()) == str(fit.summary())
    for member in ("params", "uncorrected_params", "bse", "pvalues"):
        assert_series_equal(getattr(loaded, member), getattr(fit, member), check_exact=True)
    for method in ("table", "conf_int", "cov_params"):
        assert_frame_equal(getattr(loaded, method)(), getattr(fit, method)(), check_exact=True)
    assert_frame_equal(loaded.diagnose().table, fit.diagnose().table)
    assert loaded.curve_names == fit.curve_names
    for label in fit.curve_names:
        assert_frame_equal(loaded.curve(label), fit.curve(label), check_exact=True)
    if name in MODELS:
        actual, expected = loaded.predict(make_new_rows()), fit.predict(make_new_rows())
        assert_series_equal(actual, expected, rtol=1e-12, atol=1e-12)
        assert expected.isna().sum() == 1

    content = (tmp_path / "fit.wilks").read_bytes()
    assert b"SECRET" not in content
    for column in make_table().select_dtypes(float).to_numpy().T:
        # The bounds of a range and the knots of a "cr" or "cc" basis.
        assert sum(value.tobytes() in content for value in column) <= 8
    with np.load(tmp_path / "fit.wilks", allow_pickle=False) as arrays:
        assert not any(211 in arrays[key].shape for key in arrays if key != "fit.json")


@pytest.mark.parametrize("name", MODELS)
def test_with_data_restores_the_complete_fit(name, round_trip):
    fit = fit_model(name)
    loaded = round_trip(fit, keep_data=True)
    assert_series_equal(loaded.resid, fit.resid, rtol=1e-9)
    assert_frame_equal(loaded.table(cov_type="HC1"), fit.table(cov_type="HC1"), rtol=1e-9)


def test_with_data_keeps_arrays_given_with_the_table_and_counts_dropped_rows(round_trip):
    data = make_table().set_index(["day", "ward"])[["y", "x", "g", "w"]]
    data.iloc[5, 0] = np.nan
    fit = wilks.fit("y ~ .", data, cluster=np.arange(211) % 9, freq_weights="w")
    loaded = round_trip(round_trip(fit, keep_data=True), keep_data=True)
    assert str(loaded.summary()) == str(fit.summary())
    assert_series_equal(loaded.fittedvalues, fit.fittedvalues)
    assert_frame_equal(loaded.influence(), fit.influence())


def test_table_changed_after_fitting_is_not_stored(tmp_path):
    data = {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}
    fit = wilks.fit("y ~ x", data)
    data["y"][0] = 50
    with pytest.raises(DataError, match="has changed"):
        fit.save(tmp_path / "fit", keep_data=True)
    assert not list(tmp_path.iterdir())


def test_influential_rows_label_is_not_stored(round_trip):
    data = make_table()
    data.loc["SECRET-row-7", ["x", "y"]] = 9, -40
    fit = wilks.fit("y ~ x", data)
    assert "SECRET-row-7" in str(fit.diagnose())
    assert "Leaving out one unit would move 'x'" in round_trip(fit).diagnose().messages[-1]
    assert "SECRET" not in str(round_trip(fit).diagnose())


@pytest.mark.parametrize(
    "query",
    [
        lambda fit: fit.resid,
        lambda fit: fit.fittedvalues,
        lambda fit: fit.solution,
        lambda fit: fit.predict(),
        lambda fit: fit.predict_interval(make_new_rows()),
        lambda fit: fit.table("exp(x)"),
        lambda fit: fit.table(alpha=0.1),
        lambda fit: fit.conf_int(method="profile"),
        lambda fit: fit.cov_params("HC0"),
        lambda fit: fit.summary(cov_type="nonrobust"),
        lambda fit: fit.test("x = 0"),
        lambda fit: fit.region(),
        lambda fit: fit.table(5),
        lambda fit: fit.curve(at=[0.5]),
        lambda fit: fit.curve(derivative=1),
        lambda fit: fit.effects(),
        lambda fit: fit.sieve_path("kernel(u)"),
        lambda fit: fit.bootstrap(),
        lambda fit: fit.influence(),
        lambda fit: fit.diagnose("x"),
        lambda fit: fit.plot("residuals"),
        lambda fit: fit.plot(alpha=0.1),
        lambda fit: fit.save("unwritten", keep_data=True),
    ],
)
def test_what_needs_the_data_names_keep_data(query):
    with pytest.raises(UnsupportedError, match="keep_data"):
        query(wilks.load(FILES / "version-1" / "kernel.wilks"))


@pytest.mark.parametrize("name", ["by", "tensor", "nonlinear"])
def test_plots_its_terms_without_data(name, round_trip):
    fit = fit_model(name)
    drawn = [
        [axes.get_xlabel() for axes in candidate.plot().axes]
        for candidate in (fit, round_trip(fit))
    ]
    assert drawn[0] == drawn[1]


def test_chosen_and_relabelled_parameters_without_data(round_trip):
    fit, chosen = fit_model("kernel"), {"slope": "x"}
    assert_frame_equal(round_trip(fit).summary(chosen).table, fit.table(chosen))


def test_reports_without_data(round_trip, tmp_path):
    assert "kernel(u" in round_trip(fit_model("kernel")).report(tmp_path / "fit.html").read_text()


def test_unknown_levels_and_undefined_values(round_trip):
    for name, change in (("by", {"g": "new"}), ("nonlinear", {"v": 0.0})):
        with pytest.raises(DataError):
            round_trip(fit_model(name)).predict(make_new_rows().assign(**change))
    fit, rows = fit_model("penalized"), make_new_rows().assign(mid=99)
    with pytest.warns(wilks.WilksWarning, match="population level"):
        assert_series_equal(round_trip(fit).predict(rows), fit.predict(rows), rtol=1e-12)


@pytest.mark.parametrize("flags", [[False, True], [0, 1], [1, 2]])
def test_random_effect_reads_booleans_and_their_numbers_alike(flags, round_trip):
    fit = wilks.fit("y ~ re(flag, sp=1)", make_table())
    as_fitted = fit.predict({"flag": [False, True]}).tolist()
    expected = as_fitted if flags[0] == 0 else [as_fitted[1], fit.uncorrected_params["Intercept"]]
    for candidate in (fit, round_trip(fit)):
        np.testing.assert_allclose(candidate.predict({"flag": flags}), expected, rtol=1e-12)


def test_code_is_never_stored(tmp_path):
    class UserFamily(wilks.Poisson):
        pass

    path = tmp_path / "fit.wilks"
    with pytest.raises(UnsupportedError, match="UserFamily is your own code"):
        wilks.fit("count ~ x", make_table(), family=UserFamily()).save(path)
    with pytest.raises(UnsupportedError, match="holds no code"):
        fit_model("solve").save(path, keep_data=True)
    with pytest.raises(OptionError, match=r"functions=\{'bend'"):
        wilks.load(fit_model("linear").save(path))


def test_data_that_give_other_results_are_rejected():
    with pytest.warns(wilks.WilksWarning, match="do not give its stored results"):
        loaded = wilks.load(FILES / "version-1" / "linear.wilks", {"bend": np.exp})
    with pytest.raises(UnsupportedError):
        loaded.influence()


def test_saving_a_loaded_fit_gives_the_same_file(tmp_path):
    first = fit_model("penalized").save(tmp_path / "first")
    assert wilks.load(first).save(tmp_path / "again").read_bytes() == first.read_bytes()


def test_predicts_the_same_in_a_new_process(tmp_path):
    path, row = fit_model("index").save(tmp_path / "fit"), {"x": [0.3], "z": [-1], "v": [0.5]}
    script = f"import sys, wilks; print(wilks.load(sys.argv[1]).predict({row}).iloc[0])"
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert float(printed) == pytest.approx(fit_model("index").predict(row).iloc[0], abs=1e-14)


@pytest.mark.parametrize(
    "path", sorted(FILES.glob("version-?/*.wilks")), ids=lambda path: path.stem
)
def test_files_of_every_version_still_open(path):
    expected = json.loads((path.parent / "expected.json").read_text())
    expected = expected[path.stem.removesuffix("-data")]
    loaded = wilks.load(path, FUNCTIONS)
    assert loaded.uncorrected_params.to_dict() == pytest.approx(expected["params"], rel=1e-6)
    assert_one_estimator(loaded)
    stored = wilks.load(path, FUNCTIONS, refit=False)
    cov_type = expected.get("cov_type", SANDWICHES.get(path.stem, "HC2"))
    assert_one_estimator(stored)
    errors = np.sqrt(np.diag(stored.cov_params(cov_type)))
    assert errors.tolist() == pytest.approx(expected["bse"], rel=1e-4)
    if "table" in expected:
        np.testing.assert_array_equal(stored.table(), expected["table"])
    assert str(loaded.summary())
    if "predictions" in expected:
        rows = pd.read_csv(path.parent / "new_rows.csv", parse_dates=["day"])
        np.testing.assert_allclose(loaded.predict(rows), expected["predictions"], atol=1e-6)
    with zipfile.ZipFile(path) as archive:
        if json.loads(archive.read("fit.json"))["data"]:
            assert loaded.solution[0].nobs == loaded.nobs


@pytest.mark.parametrize("name", [*MODELS, *CUSTOM])
def test_survives_pickling(name, round_trip):
    has_lambda = name in ("linear", *CUSTOM)
    for fit in (fit_model(name), round_trip(fit_model(name), keep_data=name == "kernel")):
        copy = pickle.loads((cloudpickle if has_lambda else pickle).dumps(fit))
        assert_frame_equal(copy.table(), fit.table())
        if name in MODELS:
            assert_series_equal(copy.predict(make_new_rows()), fit.predict(make_new_rows()))
    copy = pickle.loads(cloudpickle.dumps(fit_model(name)))
    assert_frame_equal(copy.table(cov_type="HC0"), fit_model(name).table(cov_type="HC0"))


@pytest.mark.parametrize(
    "labels",
    [
        [10**20 + offset for offset in range(3)],
        [Decimal(f"0.1000000000000000000{digit}") for digit in (1, 2, 3)],
        pd.date_range("2020-01-01", periods=3, freq="ns"),
        pd.date_range("2020-01-01", periods=3, freq="h", tz="Asia/Tokyo"),
    ],
    ids=["integers", "decimals", "nanoseconds", "zoned"],
)
@pytest.mark.parametrize("keep_data", [False, True])
def test_labels_that_floats_would_merge_survive(labels, keep_data, round_trip):
    data = make_table(30).assign(g=list(labels) * 10)
    fit = wilks.fit("y ~ x + C(g)", data)
    loaded = round_trip(fit, keep_data)
    assert len(fit.params) == 4
    assert_series_equal(loaded.params, fit.params)
    assert_series_equal(loaded.predict(data), fit.predict(data))
