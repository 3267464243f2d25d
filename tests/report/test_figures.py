"""Figures and the report. The tests read the numbers that were drawn."""

import errno
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit

import wilks
from wilks.queries.term_panels import build_noncurve_panels
from wilks.result import get_model


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.uniform(0.1, 3, (300, 3)), columns=["x", "z", "u"])
    table["g"], table["site"] = rng.choice(["a", "b"], 300), rng.integers(0, 30, 300)
    table["y"] = table.x + np.sin(2 * table.u) + rng.normal(0, 0.3, 300)
    table["v"] = np.where(table.g == "a", 4, 8) * table.u / (table.u + 1) + rng.normal(0, 0.3, 300)
    table["event"] = rng.random(300) < expit(2 * np.sin(2 * table.u))
    table["count"] = rng.poisson(np.exp(2 + table.x / 2))
    return table


@pytest.fixture(scope="module")
def fit(data):
    return wilks.fit("y ~ x + s(u)", data)


def get_scatter_points(axes):
    """The scattered points, by rising x."""
    offsets = np.vstack(
        [c.get_offsets() for c in axes.collections if isinstance(c, PathCollection)]
    )
    return offsets[np.argsort(offsets[:, 0])].T


@pytest.mark.parametrize("term", ["s(u)", "kernel(u)"])
@pytest.mark.parametrize("cluster", [None, "site"])
def test_partial_residuals_are_the_curve_plus_the_residuals(data, term, cluster):
    fit = wilks.fit(f"y ~ x + {term}", data, cluster=cluster)
    (axes,) = fit.plot().axes
    assert_allclose(axes.lines[0].get_ydata(), fit.curve()["estimate"])
    rows = data.sort_values("u")
    expected = (
        rows.y - fit.uncorrected_params["x"] * rows.x - fit.uncorrected_params.get("Intercept", 0)
    )
    assert_allclose(get_scatter_points(axes), [rows.u, expected], atol=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_index_is_drawn_on_its_reported_axis(data, sign):
    table = data.assign(y=np.sin(sign * data.x - data.z) + (data.y - data.y.round(1)))
    fit = wilks.fit("y ~ index(x, z)", table)
    index = (table[["x", "z"]] @ fit.uncorrected_params.iloc[1:].to_numpy()).sort_values()
    expected = table.y[index.index] - fit.uncorrected_params["Intercept"]
    assert_allclose(get_scatter_points(fit.plot().axes[0]), [index, expected], atol=0.01)


def test_nonlinear_term_has_a_curve_for_each_group(data):
    fit = wilks.fit("v ~ nl(V[g]*u/(u + K))", data, start={"V": 5, "K": 1})
    (axes,) = fit.plot().axes
    for line, level in zip(axes.lines, "ab", strict=True):
        u, ordinate = line.get_data()
        assert_allclose(
            ordinate, fit.uncorrected_params[f"V[{level}]"] * u / (u + fit.uncorrected_params["K"])
        )
    assert_allclose(get_scatter_points(axes), data.sort_values("u")[["u", "v"]].T)


def test_parts_of_one_column_move_together(data):
    fit = wilks.fit("y ~ nl(a*x^2 + b*x + c*exp(d*u))", data, start=dict.fromkeys("abcd", -0.5))
    panels = {axes.get_xlabel(): axes for axes in fit.plot().axes}
    assert set(panels) == {"x", "u"}
    x, ordinate = panels["x"].lines[0].get_data()
    assert (
        np.ptp(ordinate - fit.uncorrected_params["a"] * x**2 - fit.uncorrected_params["b"] * x)
        < 1e-3
    )


def test_dates_are_dates_and_many_rows_are_thinned():
    day = pd.date_range("2020-01-01", periods=20_000, freq="h")
    y = np.sin(np.arange(20_000) / 2000) + np.random.default_rng(0).normal(size=20_000)
    figure = wilks.fit("y ~ s(day)", {"y": y, "day": day}).plot()
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert "2021" in [label.get_text() for label in axes.get_xticklabels()]
    x = get_scatter_points(axes)[0]
    assert len(x) == 3000
    assert_allclose(x[[0, -1]], axes.lines[0].get_xydata()[[0, -1], 0], atol=5)


def test_binary_residuals_are_binned(data):
    fit = wilks.fit("event ~ s(u)", data, family="binomial")
    u, y = get_scatter_points(fit.plot().axes[0])
    assert len(u) < 20
    assert np.corrcoef(y, np.sin(2 * u))[0, 1] > 0.8
    assert fit.plot("residuals").axes[2].get_ylabel() == "observed mean"


def test_residuals_are_pearsons(data):
    fit = wilks.fit("count ~ x", data, family="poisson", cluster="site")
    row, scaled = get_scatter_points(fit.plot("residuals").axes[3])
    assert_allclose(row, data.index + 1)
    assert_allclose(scaled, fit.resid / np.sqrt(fit.fittedvalues))


def test_model_without_a_curve_shows_its_intervals(data):
    fit = wilks.fit("y ~ x + g", data)
    axes_list = fit.plot().axes
    assert [axes.get_ylabel() for axes in axes_list] == ["x", "g[T.b]"]
    assert_allclose(axes_list[1].lines[0].get_xdata(), fit.conf_int().iloc[2])


def test_estimates_take_labels_and_ratios_have_a_reference_line_at_one(fit):
    ratio, slope = fit.plot("estimates", {"Ratio": "exp(x)", "Slope": "x"}).axes
    assert (ratio.get_ylabel(), slope.get_ylabel()) == ("Ratio", "Slope")
    assert (ratio.lines[-1].get_xdata()[0], slope.lines[-1].get_xdata()[0]) == (1, 0)
    assert_allclose(ratio.lines[0].get_xdata(), np.exp(slope.lines[0].get_xdata()))


def test_skewed_column_gets_a_logarithmic_axis(data):
    for power, scale in ((1, "linear"), (6, "log")):
        fit = wilks.fit("v ~ nl(V*w/(w + K))", data.assign(w=data.u**power), start={"V": 5, "K": 1})
        assert fit.plot().axes[0].get_xscale() == scale


def test_intervals_are_those_of_the_table(fit):
    (axes,) = fit.plot("intervals", "exp(x)", alpha=0.1).axes
    methods = [{"cov_type": "nonrobust"}, {"method": "wald"}, {}]
    for line, method in zip(axes.lines[:6:2], methods, strict=True):
        assert_allclose(line.get_xdata(), fit.conf_int("exp(x)", alpha=0.1, **method).iloc[0])


def test_profiles_cross_their_cutoffs_at_the_confidence_limits(data):
    fit = wilks.fit("v ~ nl(V*u/(u + K))", data.head(40), start={"V": 5, "K": 1})
    lines = fit.plot("profile", "K").axes[0].lines
    for index, method in enumerate(["wald", "profile", "calibrated"]):
        curve, _, cutoff = lines[3 * index : 3 * index + 3]
        ordinates = np.interp(fit.conf_int("K", method=method).iloc[0], *curve.get_data())
        assert_allclose(ordinates, cutoff.get_ydata(), rtol=0.01)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
@pytest.mark.parametrize("kind", ["terms", "intervals", "profile", "residuals"])
def test_exact_fits_unbounded_intervals_and_odd_names_are_drawn(kind):
    levels = ["a"] * 5 + [r"$\frac$"]
    for y in ([1, 2, 3, 4, 5, 9], [1, 3, 2, 5, 4, 9]):
        figure = wilks.fit("y ~ x + g", {"y": y, "x": np.arange(6), "g": levels}).plot(kind)
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_equations_have_intervals_but_no_profile_or_residuals(data, tmp_path):
    fit = wilks.solve(lambda p, y: (y - p["mean"])[:, None], data.y.to_numpy(), {"mean": 0.0})
    assert len(fit.plot().axes) == len(fit.plot("intervals").axes) == 1
    for kind in ("profile", "residuals"):
        with pytest.raises(wilks.UnsupportedError, match="kind='intervals'"):
            fit.plot(kind)
    assert fit.report(tmp_path / "r.html").read_text().count("<img") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["profil"], "profile"), (["terms", "s(v)"], r"s\(u\)"), (["residuals", "x"], "whole fit")],
)
def test_invalid_input_is_named(fit, arguments, message):
    with pytest.raises(wilks.OptionError, match=message):
        fit.plot(*arguments)


def test_given_figure_is_drawn_in_and_no_setting_changes(fit):
    before, figure = dict(matplotlib.rcParams.copy()), Figure()
    assert fit.plot(figure=figure, residuals=False) is figure
    assert not any(
        isinstance(candidate, PathCollection) for candidate in figure.axes[0].collections
    )
    assert dict(matplotlib.rcParams.copy()) == before
    with pytest.raises(wilks.OptionError, match="empty"):
        fit.plot(figure=figure)


def test_heavy_libraries_load_lazily_and_pyplot_never():
    script = (
        "import sys, wilks; fit = wilks.fit('Ozone ~ Wind', wilks.datasets.airquality());"
        "str(fit.summary()); assert not {'matplotlib', 'jinja2', 'sklearn'} & set(sys.modules);"
        "fit.plot().to_png(50); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_report_is_self_contained_and_keeps_names_as_text(data, tmp_path):
    table = data.replace({"b": "z<script>"}).rename(columns={"u": "</title><i>"})
    path = wilks.fit("y ~ g + s(`</title><i>`)", table).report(tmp_path / "report.html")
    text = path.read_text(encoding="utf-8")
    assert "g[T.z&lt;script&gt;]" in text
    assert not re.search("<script|<i>|href=|url\\(", text)
    assert re.findall('src="(.{14})', text) == ["data:image/png"] * 3
    assert list(tmp_path.iterdir()) == [path]


def test_failed_write_leaves_the_older_file(fit, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "table.tex"
    path.write_text("older")
    for invalid_path in (tmp_path, tmp_path / "missing" / "table.tex"):
        with pytest.raises(wilks.OptionError, match="Cannot write"):
            fit.summary().to_latex(invalid_path)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(wilks.OptionError, match="No space"):
        fit.summary().to_latex(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_each_level_has_its_own_rows_and_a_slope_has_none(data):
    fit = wilks.fit("v ~ g + s(u, by=g) + s(z, by=x)", data)
    for axes, level in zip(fit.plot("terms", "s(u,by=g)").axes, "ab", strict=True):
        assert_allclose(get_scatter_points(axes)[0], np.sort(data.u[data.g == level]))
    (axes,) = fit.plot("terms", "s(z, by=x)").axes
    assert not any(isinstance(candidate, PathCollection) for candidate in axes.collections)


def test_surface_is_the_fit_near_the_rows_and_blank_elsewhere(data):
    fit = wilks.fit("y ~ te(x, u)", data[data.x + data.u < 4])
    (surface,) = build_noncurve_panels(get_model(fit), 0.05)
    ordinates = (
        surface.values.mask(surface.is_blank).stack().dropna().rename("height").reset_index()
    )
    assert_allclose(ordinates.height + fit.uncorrected_params["Intercept"], fit.predict(ordinates))
    assert 4 < (ordinates.x + ordinates.u).max() < 4.6
    assert [fit.plot().axes[0].get_xlabel(), surface.data_points] == ["x", None]


def test_nonlinear_term_is_drawn_along_the_users_column(data):
    fit = wilks.fit("count ~ nl(a*exp(b*(x - 10)))", data, start={"a": 500, "b": 0.5})
    x, ordinate = fit.plot().axes[0].lines[0].get_data()
    assert_allclose(ordinate, fit.predict({"x": x}))


def test_fit_without_its_data_draws_what_needs_no_rows(fit, tmp_path):
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks"))
    (axes,) = loaded.plot().axes
    assert_allclose(axes.lines[0].get_ydata(), fit.curve()["estimate"])
    assert not any(isinstance(candidate, PathCollection) for candidate in axes.collections)
    headings = re.findall("<h2>(.*)</h2>", loaded.report(tmp_path / "r.html").read_text())
    assert headings == ["Terms", "Intervals", "Coverage diagnostics"]
    for kind in ("intervals", "profile", "residuals"):
        with pytest.raises(wilks.UnsupportedError, match="keep_data"):
            loaded.plot(kind)


def test_random_effects_are_drawn_in_order_also_once_loaded(data, tmp_path):
    fit = wilks.fit("y ~ x + re(site)", data.assign(y=data.y + data.site % 5))
    effects = np.sort(fit.random_effects["site"]["Intercept"])
    for candidate in (fit, wilks.load(fit.save(tmp_path / "fit"))):
        (axes,) = candidate.plot("terms", "re(site)").axes
        assert_allclose(axes.lines[0].get_ydata(), effects)
