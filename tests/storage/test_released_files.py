"""The files that the first release wrote open whole, although meanings have changed since."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated import assert_one_estimator
from storage_cases import CASES
from stored_models import FILES, FUNCTIONS

import wilks
from wilks.storage.archive import read_archive, write_archive

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

DIRECTORY = FILES / "version-1-cases"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
NEW_ROWS = pd.read_parquet(DIRECTORY / "new_rows.parquet")


@pytest.mark.parametrize("name", CASES)
def test_file_without_data_gives_the_stored_results(name):
    loaded, expected = wilks.load(DIRECTORY / f"{name}.wilks", FUNCTIONS), EXPECTED[name]
    assert (loaded.nobs, loaded.edf) == (expected["nobs"], expected["edf"])
    assert_array_equal(loaded.uncorrected_params, expected["params"])
    table = np.array(expected["table"])
    is_small = np.abs(table[:, 0] - table[:, -1]) <= table[:, 1] / 4
    table[:, 0] = np.where(is_small | np.isnan(table[:, 1]), table[:, -1], table[:, 0])
    assert_array_equal(loaded.table(), table)
    assert_one_estimator(loaded)
    assert_allclose(loaded.predict(NEW_ROWS), expected["predictions"], atol=1e-8)
    assert CASES[name][0] in str(loaded.summary())
    assert loaded.diagnose().table.index.equals(loaded.pvalues.index)
    assert all(loaded.curve(label)["estimate"].notna().all() for label in loaded.curve_names)


@pytest.mark.parametrize("name", CASES)
def test_file_with_data_is_fitted_again(name, tmp_path):
    loaded, expected = wilks.load(DIRECTORY / f"{name}-data.wilks", FUNCTIONS), EXPECTED[name]
    assert loaded.nobs == expected["nobs"]
    if name == "random_logit":
        # The file holds the joint maximizer, and the refit is that of the marginal likelihood.
        stored = wilks.load(DIRECTORY / f"{name}-data.wilks", refit=False)
        assert_allclose(stored.predict(NEW_ROWS), expected["predictions"], atol=1e-8)
        assert "quadrature" in str(loaded.summary())
    else:
        assert_allclose(loaded.resid[:5], expected["residuals"], atol=1e-4)
        assert_allclose(loaded.predict(NEW_ROWS), expected["predictions"], atol=1e-4)
    copy = wilks.load(loaded.save(tmp_path / "copy.wilks", keep_data=True), FUNCTIONS)
    assert_allclose(copy.resid, loaded.resid, atol=1e-6)


@pytest.mark.parametrize("name", ["cyclic", "membership", "unchecked_values", "times"])
def test_migrated_fit_answers_what_needs_rows(name):
    loaded = wilks.load(DIRECTORY / f"{name}-data.wilks")
    predictions = loaded.predict_interval(NEW_ROWS)["estimate"]
    assert_allclose(predictions, EXPECTED[name]["predictions"], atol=1e-4)
    assert loaded.effects()["estimate"].notna().all()
    assert len(loaded.bootstrap(50)) == 50


@pytest.mark.parametrize("file_name", ["cyclic_tensor.wilks", "random-data.wilks"])
def test_old_file_gives_a_report(file_name, tmp_path):
    content = wilks.load(DIRECTORY / file_name).report(tmp_path / "report.html").read_text()
    assert "<h2>Terms</h2>" in content
    assert "SECRET" not in content


def test_other_default_standard_errors_give_a_notice_and_still_the_whole_fit(tmp_path):
    document = read_archive(DIRECTORY / "huber-data.wilks")
    document["results"]["covariance"] *= 1.1
    with pytest.warns(wilks.WilksWarning, match="standard errors differ"):
        loaded = wilks.load(write_archive(tmp_path / "fit.wilks", document))
    assert_allclose(loaded.resid[:5], EXPECTED["huber"]["residuals"], atol=1e-4)


def test_other_default_table_gives_a_notice_and_the_stored_one_remains_available(tmp_path):
    document = read_archive(DIRECTORY / "huber-data.wilks")
    document["results"]["table"]["std_error"] *= 2
    path = write_archive(tmp_path / "fit.wilks", document)
    with pytest.warns(wilks.WilksWarning, match="refit=False"):
        loaded = wilks.load(path)
    assert_allclose(loaded.resid[:5], EXPECTED["huber"]["residuals"], atol=1e-4)
    assert_array_equal(wilks.load(path, refit=False).bse, document["results"]["table"]["std_error"])


@pytest.mark.parametrize(("shift", "is_complete"), [(0.5, True), (2, False)])
def test_refit_must_predict_within_a_standard_error(shift, is_complete, tmp_path):
    document, fit = (read(DIRECTORY / "huber-data.wilks") for read in (read_archive, wilks.load))
    document["predictor"]["constant"] += shift * fit.resid.std() * np.sqrt(fit.edf / fit.nobs)
    with pytest.warns(wilks.WilksWarning, match="predictions differ"):
        loaded = wilks.load(write_archive(tmp_path / "fit.wilks", document))
    assert ("without its data" not in repr(loaded)) == is_complete
