"""A file without data, and a report, disclose no row and no identifier."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from stored_models import FILES, fit_model, make_new_rows, make_table

import wilks
from wilks.errors import DataError, OptionError, UnsupportedError
from wilks.storage.archive import read_archive

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")

DATA = make_table().assign(
    person=lambda data: "SECRET]', " + data["wide"].astype(str),
    clinic=lambda data: "SECRET-" + data["g"],
)
IDENTIFYING_MODELS = {
    "random": ("y ~ x + re(ward)", {}),
    "absorbed": ("y ~ x + person", {}),
    "linked": ("y ~ x + person + C(ward)", {"cluster": "ward"}),
    "cluster_array": ("y ~ x + u:clinic", {"cluster": DATA["clinic"]}),
    "set_aside": ("event ~ x + person", {"family": "binomial"}),
    "constant_cells": ("event ~ x + ward:flag", {"family": "binomial", "cluster": "ward"}),
    "curves": ("y ~ clinic + s(u, k=5, by=clinic)", {"cluster": "clinic"}),
    "nonlinear": (
        "rate ~ nl(V[clinic]*u/(K + u))",
        {"start": {"V": 2, "K": 1}, "cluster": "clinic"},
    ),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.wilks"


def fit_identifying_model(name):
    formula, options = IDENTIFYING_MODELS[name]
    return wilks.fit(formula, DATA, **options)


@pytest.mark.parametrize("name", IDENTIFYING_MODELS)
def test_file_predicts_for_identifiers_without_holding_them(name, path):
    fit = fit_identifying_model(name)
    loaded = wilks.load(fit.save(path))
    assert b"SECRET" not in path.read_bytes()
    assert_allclose(loaded.predict(DATA[::-3]), fit.predict(DATA[::-3]), atol=1e-12)
    assert_allclose(loaded.table(), fit.table())
    assert_frame_equal(wilks.load(fit.save(path, identifiers=True)).table(), fit.table())


def test_unknown_identifier_is_named(path):
    loaded = wilks.load(fit_identifying_model("absorbed").save(path))
    with pytest.raises(DataError, match="not seen in fitting: 'stranger'"):
        loaded.predict({"x": [0], "person": ["stranger"]})


def test_older_file_does_not_leak_its_labels_or_rows(path):
    for name in ("penalized", "kernel"):
        with pytest.raises(UnsupportedError, match="identifiers=True"):
            wilks.load(FILES / "version-1" / f"{name}.wilks").save(path)


@pytest.mark.parametrize("name", ["set_aside", "curves", "nonlinear"])
def test_report_names_no_identifier(name, tmp_path, monkeypatch):
    drawn = []

    def record_text(figure, *arguments, **options):
        drawn.extend(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", record_text)
    fit = fit_identifying_model(name)
    assert "SECRET" not in fit.report(tmp_path / "report.html").read_text() + "".join(drawn)
    assert drawn
    assert "SECRET" in fit.report(tmp_path / "report.html", identifiers=True).read_text()


def test_report_does_not_name_the_most_influential_row(tmp_path):
    data = DATA.copy()
    data.loc["SECRET-row-7", ["x", "y"]] = 9, -40
    content = wilks.fit("y ~ x", data).report(tmp_path / "report.html").read_text()
    assert "Leaving out one unit" in content
    assert "SECRET" not in content


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + last", "gaussian"),
        ("count ~ x + first + s(u, k=5, sp=1)", "gaussian"),
        ("count ~ x + indicator", "gaussian"),
        ("count ~ x + C(code)", "gaussian"),
        ("count ~ x + first", "poisson"),
        ("count ~ x + last", "quantile"),
    ],
)
def test_file_does_not_depend_on_the_response_of_a_row_with_its_own_coefficient(
    formula, family, path
):
    is_other = np.arange(len(DATA)) > 0
    data = DATA.assign(
        last=DATA["g"].where(is_other, "z"),
        first=DATA["g"].where(is_other, "!"),
        indicator=5.0 * ~is_other,
        code=DATA["wide"].where(is_other, -1),
    )
    stored = []
    for response in (3, 8):
        data["count"] = data["count"].where(is_other, response)
        fit = wilks.fit(formula, data, family=family)
        with pytest.warns(wilks.WilksWarning, match="rest on a single row"):
            loaded = wilks.load(fit.save(path))
        assert_allclose(loaded.predict(data[1:]), fit.predict(data[1:]), atol=1e-9)
        with pytest.raises(UnsupportedError, match="keep_data"):
            loaded.predict(data[:1])
        record = read_archive(path)["predictor"]
        weights = [term["weights"].ravel() for term in record["terms"]]
        stored.append(np.concatenate([[record["constant"]], *weights, loaded.params]))
    assert_allclose(*stored, atol=1e-4)
    assert loaded.params["x"] == fit.params["x"]
    assert_allclose(wilks.load(fit.save(path, identifiers=True)).predict(data), fit.predict(data))


def test_cell_with_one_row_with_an_empty_cell_is_withheld(path):
    is_emptied = DATA["flag"] & (DATA["g"] != "a") & (DATA["g"] != "=c")
    is_thinned = DATA["flag"] & (DATA["g"] == "a")
    others = DATA[~is_emptied & ~is_thinned]
    fit = wilks.fit("y ~ x + g*flag", pd.concat([others, DATA[is_thinned][:1]]))
    loaded = wilks.load(fit.save(path))
    assert_allclose(loaded.predict(others), fit.predict(others))
    for rows in (is_emptied, is_thinned):
        with pytest.raises(wilks.WilksError):
            loaded.predict(DATA[rows])


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ x + re(code)", "gaussian"), ("event ~ x + C(code)", "binomial")]
)
def test_random_or_constant_level_with_one_row_is_withheld(formula, family, path):
    data = DATA.assign(code=DATA["mid"].where(np.arange(len(DATA)) > 0, -1))
    fit = wilks.fit(formula, data, family=family)
    loaded = wilks.load(fit.save(path))
    with pytest.raises(UnsupportedError, match="single fitted row"):
        loaded.predict(data[:1])
    others = data[data["code"] == 0]
    assert_allclose(loaded.predict(others), fit.predict(others))
    assert "'-1'" not in str(loaded.summary())


def test_saturated_fit_is_not_saved_without_its_data(path):
    fit = wilks.fit("n ~ g", {"n": [3, 5, 9], "g": ["a", "b", "c"]}, family="poisson")
    with pytest.raises(UnsupportedError, match=r"saturated.*keep_data"):
        fit.save(path)


@pytest.mark.parametrize("term", ["C(code)", "I(1*(code < 0))"])
def test_parameter_of_one_row_with_a_kernel_is_not_saved(term, path):
    data = DATA.assign(code=DATA["mid"].where(np.arange(len(DATA)) > 0, -1))
    with pytest.raises(UnsupportedError, match="rests on one row"):
        wilks.fit(f"y ~ x + {term} + kernel(u, h=0.2)", data).save(path)


def test_partitions_withhold_a_level_with_one_row_too(path):
    data = DATA[["y", "x"]].assign(code=DATA["wide"].where(np.arange(len(DATA)) != 150, 99))
    fit = wilks.fit("y ~ x + C(code)", dd.from_pandas(data.reset_index(drop=True), 3))
    loaded = wilks.load(fit.save(path))
    assert_allclose(loaded.predict(data[:150]), fit.predict(data[:150]))
    with pytest.raises(UnsupportedError, match="1 of the rows"):
        loaded.predict(data)


def test_kernel_curve_of_few_rows_is_refused_and_has_no_kinks(path):
    fit = fit_model("kernel")
    with pytest.warns(wilks.WilksWarning, match="too inaccurate"):
        loaded = wilks.load(fit.save(path))
    with pytest.raises(UnsupportedError, match="keep_data"):
        loaded.predict(make_new_rows())
    assert_frame_equal(loaded.table(), fit.table(), check_exact=True)
    curves = loaded.curve()["estimate"], fit.curve()["estimate"]
    assert_allclose(*curves, atol=0.02)
    # Fourth differences vanish within each cubic piece, and not across a kink.
    stored, exact = (np.mean(np.abs(np.diff(curve, 4)) < 1e-12) for curve in curves)
    assert exact == 0
    assert stored > 0.1


def test_kernel_curve_of_many_rows_predicts_within_its_tolerance(path):
    fit = wilks.fit("y ~ x + kernel(u, h=0.2)", make_table(4000))
    assert_allclose(
        wilks.load(fit.save(path)).predict(make_new_rows()), fit.predict(make_new_rows()), atol=3e-4
    )


def test_loaded_fit_does_not_drop_the_data_of_its_own_file(path):
    content = fit_model("huber").save(path, keep_data=True).read_bytes()
    with pytest.raises(OptionError, match="data would be lost"):
        wilks.load(path).save(path)
    assert path.read_bytes() == content


def test_missing_codes_and_large_levels_survive_saving(path):
    data = DATA.assign(code=DATA["mid"].replace(3, 99999))
    rows = data[:40].assign(x=lambda rows: rows["x"].where(np.arange(40) > 0, -9999))
    fit = wilks.fit("y ~ x + C(code)", data, missing=[-9999])
    for keep_data in (False, True):
        predictions = wilks.load(fit.save(path, keep_data)).predict(rows)
        assert np.isnan(predictions.iloc[0])
        assert_allclose(predictions, fit.predict(rows))
    fit = wilks.fit("y ~ x + C(code)", data)
    assert_allclose(wilks.load(fit.save(path)).predict(data), fit.predict(data))


LABELS = st.one_of(
    st.lists(st.text(max_size=6), min_size=3, max_size=3, unique=True),
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=3, max_size=3, unique=True),
    st.just(["1.1", "1.10", "01"]),
)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(LABELS, st.sampled_from(["C(g)", "re(g)"]), st.booleans())
def test_labels_and_predictions_survive_saving(tmp_path_factory, labels, term, keep_data):
    data = DATA[:30].assign(g=pd.Categorical(labels * 10, labels))
    fit = wilks.fit(f"y ~ x + {term}", data)
    loaded = wilks.load(fit.save(tmp_path_factory.mktemp("fit") / "fit.wilks", keep_data))
    assert list(loaded.params.index) == list(fit.params.index)
    assert_allclose(loaded.predict(data[::-1]), fit.predict(data[::-1]), atol=1e-9)
