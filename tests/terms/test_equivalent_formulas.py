"""One model written in several ways gives one answer."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
COLUMNS = ["estimate", "std_error", "lower", "upper"]


def make_cell_data(seed, family, a_count=4):
    """Two crossed factors with an empty cell, and a cell whose response is always zero."""
    rng = np.random.default_rng(seed)
    a, b, _ = np.indices((a_count, 3, 10)).reshape(3, -1)
    x = rng.normal(size=len(a)) + 0.3 * b
    eta = 0.5 * x + 0.3 * rng.normal(size=(a_count, 3))[a, b]
    y = {
        "gaussian": eta + rng.normal(size=len(a)),
        "binomial": 1.0 * (rng.logistic(size=len(a)) < eta),
        "poisson": rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, len(a))),
    }[family]
    data = pd.DataFrame({"y": y, "x": x, "a": a, "b": b, "cell": 10 * a + b})
    data.loc[data.cell == 10 * (seed % 2), "y"] = 0
    data = data[data.cell != 21]
    return data.assign(text=data.cell.map("c{}".format))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(("seed", "a_count", "cluster"), [(0, 4, None), (1, 8, "a"), (2, 18, None)])
def test_slope_is_invariant_to_fixed_effect_syntax(family, seed, a_count, cluster):
    data = make_cell_data(seed, family, a_count)
    dummies = pd.get_dummies(data.cell, prefix="d", drop_first=True, dtype=[int, bool][seed % 2])
    data = data.join(dummies)
    expected = wilks.fit("y ~ x + C(cell)", data, family=family, cluster=cluster)
    for terms in [
        "C(a):C(b) + x",
        "x + C(b)*C(a)",
        "x + C(a)/C(b)",
        "0 + text + x",
        "0 + x + C(a):C(b)",
        "x + C(cell, ref=22)",
        "x + " + " + ".join(dummies),
    ]:
        fit = wilks.fit(f"y ~ {terms}", data, family=family, cluster=cluster)
        row = fit.table("x")[COLUMNS].to_numpy()
        assert row == approx(expected.table("x")[COLUMNS].to_numpy(), rel=2e-3, abs=1e-4), terms
        assert fit.predict(data).tolist() == approx(expected.predict(data).tolist(), abs=1e-5)


@pytest.mark.parametrize("terms", ["x + C(a)*C(b)", "x*C(a)*C(b)"])
def test_empty_cell_is_neither_reported_nor_predicted(terms, tmp_path):
    data = make_cell_data(0, "gaussian")
    fit = wilks.fit(f"y ~ {terms}", data)
    assert "C(a)[T.2]:C(b)[T.1]" not in fit.table().index
    assert "C(a)[T.2]:C(b)[T.2]" in fit.table().index
    for model in fit, wilks.load(fit.save(tmp_path / "fit.wilks")):
        assert model.predict(data).tolist() == approx(fit.predict(data).tolist())
        with pytest.raises(wilks.DataError, match="empty cell"):
            model.predict({"x": [0.5], "a": [2], "b": [1]})


def make_sided_data(overlap):
    """The second level's curve exceeds the first's by 20 + 2x."""
    rng = np.random.default_rng(0)
    side = np.arange(600) % 2 == 1
    x = rng.uniform(-overlap, 50, 600) * np.where(side, 1, -1)
    return {
        "y": 0.3 * x + side * (20 + 2 * x + 0.03 * x**2 * (x > 10)) + rng.normal(size=600),
        "x": x,
        "side": side,
    }


@pytest.mark.parametrize("overlap", [0, 5])
def test_level_coefficient_is_the_difference_on_the_common_support(overlap):
    fit = wilks.fit("y ~ side + s(x, by=side)", make_sided_data(overlap))
    assert fit.table("side[T.True]").estimate.iloc[0] == approx(20, abs=1.5)


def test_jump_is_invariant_to_the_column_that_codes_the_level():
    data = make_sided_data(0)
    fit = wilks.fit("y ~ treated + s(x, by=side)", data | {"treated": 1 * data["side"]})
    assert fit.table("treated").estimate.iloc[0] == approx(20, abs=1.5)


def test_level_coefficient_is_withheld_without_common_support():
    fit = wilks.fit("y ~ side + s(x, by=side)", make_sided_data(-15))
    assert "side[T.True]" not in fit.table().index
    assert "do not overlap" in str(fit.summary())


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_factor_with_one_mixed_level_is_fitted(link):
    rng = np.random.default_rng(0)
    group = np.repeat(["female", "other", "male", "none"], [15, 1, 56, 5])
    y = np.r_[np.zeros(15), np.ones(57), 0, 1, 1, 1, 1]
    data = {"y": y, "group": group, "height": rng.normal(170, 30, 77)}
    fit = wilks.fit("y ~ height + group", data, family=wilks.Binomial(link=link))
    assert fit.table("group[T.male]").lower.iloc[0] > 0
    assert any("Firth" in notice for notice in fit.notices)


@pytest.mark.parametrize("seed", [0, 2])
def test_undersmoothing_is_invariant_to_fixed_effect_syntax(seed):
    rng = np.random.default_rng(seed)
    u, b = rng.uniform(size=400), rng.integers(3, size=400)
    a = 1 * (np.sin(12 * u) + 0.6 * rng.normal(size=400) > 0)
    x = rng.normal(size=400) + u + a
    y = x + np.sin(3 * u) + a + rng.normal(size=400)
    data = {"y": y, "x": x, "u": u, "a": a, "b": b, "cell": 3 * a + b}
    expected, *others = (
        wilks.fit(f"y ~ x + s(u) + {terms}", data).table("x")[COLUMNS].to_numpy()
        for terms in ["C(cell)", "C(cell, ref=4)", "C(a)*C(b)", "C(b)/C(a)", "0 + C(cell)"]
    )
    for row in others:
        assert row == approx(expected, rel=1e-5)


def test_term_between_four_random_levels_has_an_unbounded_interval():
    rng = np.random.default_rng(0)
    g, x = np.arange(80) % 4, rng.normal(size=80)
    data = {"y": x + rng.normal(size=4)[g] + rng.normal(size=80), "x": x, "z": g**2, "g": g}
    table = wilks.fit("y ~ x + z + re(g)", data).table()
    assert table.loc["z", ["lower", "upper"]].tolist() == [-np.inf, np.inf]
    assert table.loc["x", "lower"] > 0.5


@pytest.mark.parametrize(
    "terms", ["C(a)*C(b) + x", "C(b) + s(x, by=C(b)) + C(a)", "x + C(b) + re(a)"]
)
def test_partitions_agree_with_memory(terms, tmp_path):
    data = make_cell_data(0, "poisson")
    data.to_parquet(tmp_path / "data.parquet", row_group_size=40)
    streamed, expected = (
        wilks.fit(f"y ~ {terms}", source, family="poisson").params
        for source in (tmp_path / "data.parquet", data)
    )
    assert streamed.to_dict() == approx(expected.to_dict(), rel=1e-3)


@pytest.mark.parametrize("term", ["C(flag)", "text"])
def test_factor_of_booleans_with_a_constant_level_is_fitted_as_the_booleans(term):
    random = np.random.default_rng(0)
    x, flag = random.normal(size=100), np.arange(100) < 40
    data = {"y": flag | (random.normal(x) > 0), "x": x, "flag": flag, "text": flag.astype(str)}
    actual, expected = (wilks.fit(f"y ~ x + {t}", data, family="binomial") for t in (term, "flag"))
    assert actual.table().loc["x"].tolist() == approx(expected.table().loc["x"].tolist())
