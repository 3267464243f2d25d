"""ml(): DoubleML's numbers, the properties of the folds, and invalid input."""

import json
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge

import wilks
from wilks.cli import main

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())
FORMULA = "y ~ d + ml(a, b, g)"


def simulate_rows(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b, instrument, shock, noise = rng.normal(size=(5, row_count))
    g, firm = rng.choice(list("uvw"), row_count), rng.integers(15, size=row_count)
    d = a**2 + (g == "u") + instrument + shock
    y = d + 2 * a**2 + a * b - (g == "u") + noise / 2
    columns = {"y": y, "d": d, "a": a, "b": b, "g": g, "z": instrument, "firm": firm}
    return pd.DataFrame(columns | {"count": rng.integers(0, 4, row_count)})


def fit_splines(data, formula=FORMULA, **options):
    return wilks.fit(formula, data, learner="splines", **options)


@pytest.mark.parametrize(
    ("name", "learner"),
    [
        ("ridge", Ridge()),
        ("forest", RandomForestRegressor(5, max_depth=3, random_state=1)),
        (
            "classifier",
            {
                "outcome": Ridge(),
                "treatment": LogisticRegression(solver="newton-cholesky", tol=1e-12),
            },
        ),
    ],
)
def test_estimate_equals_doubleml(name, learner):
    smokers = wilks.datasets.smokers()
    formula = "gain ~ quit + ml(female, nonwhite, age, cigarettes, years, weight)"
    fit = wilks.fit(formula, smokers, learner=learner, folds=np.arange(len(smokers)) % 4)
    actual = fit.table(cov_type="HC0").loc["quit", ["estimate", "std_error"]]
    np.testing.assert_allclose(actual, REFERENCE[name], rtol=1e-9)


def test_instrumented_estimate_equals_doubleml():
    wages = wilks.datasets.wages().assign(fold=lambda table: table.index % 4)
    formula = "wage ~ ml(experience, black, south, city) | schooling ~ college"
    fit = wilks.fit(formula, wages, learner=Ridge(), folds="fold")
    actual = fit.table(cov_type="HC0").loc["schooling", ["estimate", "std_error"]]
    np.testing.assert_allclose(actual, REFERENCE["instrument"], rtol=1e-9)
    assert fit.first_stage.loc["schooling", "f_statistic"] > 10


def test_default_stack_removes_nonlinear_confounding(tmp_path):
    data = simulate_rows()
    assert wilks.fit("y ~ d + a + b + g", data).conf_int().loc["d", "lower"] > 1.5
    fit = wilks.fit(FORMULA, data)
    assert fit.params.to_dict() == pytest.approx({"d": 1}, abs=0.07)
    assert all(name in fit.summary().facts["R² of d"] for name in ("lasso", "splines", "boosting"))
    assert "by boosting" in str(fit.diagnose())
    assert str(wilks.load(fit.save(tmp_path / "fit.wilks")).summary()) == str(fit.summary())
    assert wilks.compare([fit]).table.iloc[0, 0] == fit.params["d"]
    assert fit.resid.std() == pytest.approx(0.5, abs=0.1)
    for operation in (lambda: fit.predict(data), lambda: fit.save(tmp_path / "a.wilks", True)):
        with pytest.raises(wilks.UnsupportedError, match="without keep_data"):
            operation()


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"sampling_weights": "count"}])
def test_row_order_units_and_labels_change_nothing(options):
    data = simulate_rows()
    changed = data.sample(frac=1, random_state=1).eval("a = 1e12 * a\ny = 1e-9 * y\nfirm = -firm")
    expected = fit_splines(data, **options).conf_int()
    np.testing.assert_allclose(1e9 * fit_splines(changed, **options).conf_int(), expected, 1e-7)
    assert not np.allclose(fit_splines(data, seed=1, **options).conf_int(), expected, 1e-7)


def test_workers_and_row_order_do_not_change_a_random_learner():
    data, learner = simulate_rows(), RandomForestRegressor(3, max_depth=4)
    expected = wilks.fit(FORMULA, data, learner=learner, folds=3).table()
    with joblib.parallel_config("threading", n_jobs=3):
        actual = wilks.fit(FORMULA, data[::-1], learner=learner, folds=3).table()
    np.testing.assert_allclose(actual, expected, 1e-9)


def test_frequency_weights_equal_repeated_rows():
    data = simulate_rows(150)
    expected = fit_splines(data.loc[data.index.repeat(data["count"])]).table()
    np.testing.assert_allclose(fit_splines(data, freq_weights="count").table(), expected, 1e-9)


def test_clusters_are_whole_in_folds():
    # The learner predicts the training mean, which differs between folds only.
    data = simulate_rows().assign(y=lambda table: table["firm"] ** 2, d=lambda table: table["firm"])
    fit = wilks.fit(FORMULA, data, learner=DummyRegressor(), cluster="firm")
    assert (fit.resid.groupby(data["firm"]).std() < 1e-10).all()


def test_rare_class_is_stratified():
    data = simulate_rows().assign(d=lambda table: (table.index < 2) * 1.0)
    for seed in range(6):
        assert np.isfinite(
            wilks.fit(FORMULA, data, learner="lasso", folds=2, seed=seed).params["d"]
        )


@pytest.mark.parametrize("learner", ["splines", "boosting"])
def test_fixed_effects_are_absorbed(learner):
    data = simulate_rows()
    shifted = data.eval("y = y + 50 * sin(firm)\nd = d - 20 * cos(firm)")
    fits = [wilks.fit(f"{FORMULA} | firm", t, learner=learner, folds=3) for t in (data, shifted)]
    np.testing.assert_allclose(fits[1].table(), fits[0].table(), 1e-3, 1e-8)
    assert fits[0].params["d"] == pytest.approx(1, abs=0.07 if learner == "splines" else 0.25)


def test_dot_factor_targets_and_offsets():
    data = simulate_rows()
    expected = fit_splines(data, "I(y - z) ~ d + g + ml(a, b)", cluster="firm").table()
    actual = fit_splines(data, "y ~ d + g + offset(z) + ml(.) - count", cluster="firm").table()
    pd.testing.assert_frame_equal(actual, expected)
    assert actual["estimate"].to_dict() == pytest.approx(
        {"d": 0.5, "g[T.v]": 0.5, "g[T.w]": 0.5}, abs=0.3
    )


def test_command_line_passes_the_options(tmp_path, capsys):
    (data := simulate_rows()).to_csv(path := tmp_path / "rows.csv", index=False)
    options = ["--learner", "splines", "--folds", "3", "--fold-seed", "4", "--json"]
    assert main(["fit", str(path), FORMULA, *options]) == 0
    expected = fit_splines(data, folds=3, seed=4).params["d"]
    assert json.loads(capsys.readouterr().out)["params"]["d"] == pytest.approx(expected)


def test_default_learner_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(wilks.UnsupportedError, match=r"wilks\[sklearn\]"):
        wilks.fit(FORMULA, simulate_rows())
    assert fit_splines(simulate_rows()).nobs == 300


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + ml(a, b)", {}, "function of the controls"),
        ("y ~ d + ml(I(2 * d), b)", {}, "does not vary beyond"),
        ("y ~ firm + ml(a) | firm", {}, "does not vary beyond"),
        ("y ~ d + I(2 * d + 1) + ml(a)", {}, "are collinear"),
        ("y ~ d + ml(a + b)", {}, "by commas"),
        ("y ~ d + ml(a, folds=3)", {}, "takes only columns"),
        ("y ~ ml(a)", {}, "only controls"),
        ("y ~ d + s(b) + ml(a)", {}, "Move its variables"),
        ("y ~ d + a", {"seed": 1}, "needs controls in ml"),
        (FORMULA, {"family": "poisson"}, "least squares"),
        (FORMULA, {"learner": "laso"}, "Did you mean 'lasso'"),
        (FORMULA, {"learner": Ridge}, "scikit-learn estimator"),
        (FORMULA, {"learner": LogisticRegression()}, "binary column"),
        (FORMULA, {"folds": 1}, "at least 2"),
        (FORMULA, {"folds": 16, "cluster": "firm"}, "the data have 15"),
        (FORMULA, {"folds": "g", "cluster": "firm"}, "splits a cluster"),
        ("y ~ I(firm == 1) + ml(a)", {"cluster": "firm"}, "lie in one fold"),
    ],
)
def test_invalid_input_is_refused(formula, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.fit(formula, simulate_rows(), **{"learner": "lasso"} | options)
