"""The term and the family on the architecture page need nothing but their line in a registry."""

import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import wilks
from wilks.losses.family import Derivatives
from wilks.losses.registry import FAMILIES
from wilks.penalties.diagonal import DiagonalPenalty
from wilks.penalties.penalty import Penalty
from wilks.sklearn import Regressor
from wilks.terms.registry import TERMS
from wilks.terms.term import Columns, SpecialTerm

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
AIR = wilks.datasets.airquality().dropna()
FORMULA = "Ozone ~ Wind + hinge(Temp, at=75)"
BUILTIN_FORMULA = "Ozone ~ Wind + pmin(Temp - 75, 0) + pmax(Temp - 75, 0)"


@pytest.fixture(autouse=True)
def registered():
    """Runs each example as far as the line that registers its class."""
    pattern = r'```python\n(.*?\n[A-Z]+\["\w+"\] = \w+\n)'
    with patch.dict(TERMS), patch.dict(FAMILIES):
        exec("".join(re.findall(pattern, PAGE.read_text(encoding="utf-8"), re.DOTALL)), {})
        yield


@pytest.fixture
def fit():
    return wilks.fit(FORMULA, AIR, family="geometric")


@pytest.fixture(scope="module")
def builtin_fit():
    return wilks.fit(BUILTIN_FORMULA, AIR, family=wilks.NegativeBinomial(shape=1))


@pytest.mark.parametrize("method", ["calibrated", "wald", "profile"])
def test_tables_are_those_of_the_same_model_built_in(fit, builtin_fit, method):
    table = fit.table(method=method)
    assert list(table.index[2:]) == ["hinge(Temp)[below]", "hinge(Temp)[above]"]
    np.testing.assert_allclose(table, builtin_fit.table(method=method), rtol=1e-3, atol=1e-6)


def test_predictions_and_effects_equal_the_builtin_model(fit, builtin_fit):
    np.testing.assert_allclose(
        fit.predict_interval(AIR), builtin_fit.predict_interval(AIR), rtol=1e-5
    )
    np.testing.assert_allclose(
        fit.effects("Wind"), builtin_fit.effects("Wind"), rtol=1e-3, atol=1e-6
    )


def test_term_is_tested_as_a_whole(fit, builtin_fit):
    joint = builtin_fit.test("`pmin(Temp - 75, 0)` = 0, `pmax(Temp - 75, 0)` = 0")
    assert fit.test("hinge(Temp)").statistic == pytest.approx(joint.statistic, rel=1e-3)


def test_term_combines_with_a_smooth_on_many_rows():
    """Large fits use approximations, which must not assume how a term keeps its inputs."""
    random = np.random.default_rng(0)
    x, u = random.uniform(-1, 1, (2, 30_000))
    data = {"x": x, "u": u, "y": random.poisson(np.exp(1 + abs(x) + np.sin(3 * u)))}
    extended = wilks.fit("y ~ hinge(x) + s(u)", data, family="poisson")
    builtin = wilks.fit("y ~ pmin(x, 0) + pmax(x, 0) + s(u)", data, family="poisson")
    np.testing.assert_allclose(extended.conf_int(), builtin.conf_int(), atol=1e-5)


def test_curve_is_drawn(fit, tmp_path):
    estimates = fit.curve("hinge(Temp)", at=[65, 75, 85])["estimate"]
    np.testing.assert_allclose(
        estimates, np.r_[-10, 0, 10] * fit.params.iloc[[2, 2, 3]], atol=1e-12
    )
    assert [axes.get_xlabel() for axes in fit.plot().axes] == ["Temp"]
    assert "hinge(Temp)[above]" in fit.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("keep_data", [False, True])
def test_saved_fit_round_trips(fit, tmp_path, keep_data):
    loaded = wilks.load(fit.save(tmp_path / "fit.wilks", keep_data=keep_data))
    pd.testing.assert_frame_equal(loaded.table(), fit.table())
    np.testing.assert_allclose(loaded.predict(AIR), fit.predict(AIR), rtol=1e-13)
    assert len(loaded.plot().axes) == 1
    if keep_data:
        np.testing.assert_allclose(loaded.resid, fit.resid)


def test_file_without_data_opens_without_them(fit, tmp_path):
    path = fit.save(tmp_path / "fit.wilks")
    del TERMS["hinge"], FAMILIES["geometric"]
    np.testing.assert_allclose(wilks.load(path).predict(AIR), fit.predict(AIR), rtol=1e-13)


def test_scikit_learn_takes_their_names(fit):
    estimator = Regressor(FORMULA.partition("~")[2], family="geometric")
    columns = AIR[["Wind", "Temp"]]
    np.testing.assert_allclose(estimator.fit(columns, AIR.Ozone).predict(columns), fit.fittedvalues)


@dataclass(frozen=True)
class Doubled(wilks.Gaussian):
    """Least squares with the mean 2η, and an option."""

    weight: float = 1.0
    name, link, quadratic = "doubled", "half", False

    def derivatives(self, y, eta, *, observed=True, slope=False):
        residual, ones = y - 2 * eta, np.ones(len(y))
        return Derivatives(-residual * residual / 2, 2 * residual, 4 * ones, 0 * ones).with_weights(
            self.weight * ones
        )

    def compute_residual(self, y, eta):
        return 2 * self.weight * (y - 2 * eta)

    def mean(self, eta):
        return 2 * eta


def test_new_link_and_an_option_are_saved(tmp_path):
    FAMILIES["doubled"] = Doubled
    fit = wilks.fit("Ozone ~ Wind", AIR, family=Doubled(weight=3))
    without_data, with_data = (
        fit.save(tmp_path / "small"),
        fit.save(tmp_path / "whole", keep_data=True),
    )
    builtin = wilks.fit("Ozone ~ Wind", AIR)
    np.testing.assert_allclose(wilks.load(without_data).predict(AIR), builtin.fittedvalues)
    assert wilks.load(with_data).solution[0].family == Doubled(weight=3)
    del FAMILIES["doubled"]
    with pytest.raises(wilks.WilksError, match="needs the link 'half'"):
        wilks.load(without_data)


def test_link_under_the_name_of_another_is_not_saved(tmp_path):
    FAMILIES["doubled"] = type("Misnamed", (Doubled,), {"link": "log"})
    with pytest.raises(wilks.UnsupportedError, match="not the one that 'log' stands for"):
        wilks.fit("Ozone ~ Wind", AIR, family="doubled").save(tmp_path / "fit.wilks")


class MatrixPenalty(Penalty):
    """λ times a fixed matrix."""

    def __init__(self, matrix):
        super().__init__(len(matrix), None)
        self.matrix = sparse.csr_array(matrix)

    def build_matrix(self, parameters):
        return parameters[0] * self.matrix

    def build_derivatives(self, parameters):
        return [self.build_matrix(parameters)]


class DifferenceTerm(SpecialTerm):
    """Columns whose adjacent coefficients are shrunk together."""

    reported = False

    def __init__(self, special, frame, context):
        self.label, self.variables, self.dense = "lags", special.arguments, len(special.arguments)
        differences = np.diff(np.eye(self.dense), axis=0)
        self.rotation, self.penalty = self.build_penalty(differences.T @ differences)

    def build_penalty(self, matrix):
        return np.eye(len(matrix)), MatrixPenalty(matrix)

    def read(self, frame):
        return (self.rotation @ [frame.numeric(variable) for variable in self.variables],)

    def columns(self, inputs, coef, starts, values):
        return Columns(inputs[0])

    def penalties(self):
        return [self.penalty]


class DiagonalizedTerm(DifferenceTerm):
    """The same model in the eigenvectors of its penalty."""

    def build_penalty(self, matrix):
        values, vectors = np.linalg.eigh(matrix)
        return vectors.T, DiagonalPenalty(values.round(12))


def simulate_lags(family):
    rng = np.random.default_rng(0)
    lags, u, group = rng.normal(size=(400, 6)), rng.uniform(size=400), np.arange(400) % 80
    x = lags[:, 0] + rng.normal(size=400)
    eta = 0.3 * x + lags @ np.linspace(0.4, -0.1, 6) + np.sin(5 * u) + rng.normal(0, 0.5, 80)[group]
    y = rng.poisson(np.exp(eta / 2)) if family == "poisson" else eta + rng.normal(size=400)
    return pd.DataFrame(lags, columns=list("abcdef")).assign(y=y, x=x, u=u, group=group)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("other_terms", ["", " + s(u, k=8) + re(group)"])
def test_non_diagonal_penalty_agrees_with_its_diagonal_form(family, other_terms):
    fits = []
    for TERMS["lags"] in DifferenceTerm, DiagonalizedTerm:
        formula = f"y ~ x + lags(a, b, c, d, e, f){other_terms}"
        fits.append(wilks.fit(formula, simulate_lags(family), family=family))
    actual, expected = fits
    parameters = [fit.solution[0].smoothing_parameters for fit in fits]
    np.testing.assert_allclose(*parameters, rtol=1e-2)
    assert actual.edf == pytest.approx(expected.edf, abs=1e-2)
    np.testing.assert_allclose(actual.fittedvalues, expected.fittedvalues, atol=2e-3)
    np.testing.assert_allclose(actual.conf_int(), expected.conf_int(), atol=1e-3)


def test_quantile_fit_refuses_a_non_diagonal_penalty():
    TERMS["lags"] = DifferenceTerm
    with pytest.raises(wilks.UnsupportedError, match="only diagonal penalties"):
        wilks.fit("y ~ x + lags(a, b, c)", simulate_lags("gaussian"), family="quantile")


@pytest.mark.parametrize(
    "path",
    [
        "wilks.problems.regression.families.dispatch:fit_family",
        "wilks.queries.term_panels:pictures",
        "wilks.terms.term:Expandable",
        "wilks.terms.bases.basis:UnitBasis",
        "wilks.terms.bases.basis:diagonalized",
    ],
)
def test_documented_extension_point_keeps_its_import_path(path):
    assert callable(resolve_name(path))
