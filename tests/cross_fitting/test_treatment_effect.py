"""treatment_effect: DoubleML's and published numbers, the influence function, and invalid input."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

import wilks
from wilks.cli import main

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())
SMOKERS = wilks.datasets.smokers()


def simulate_rows(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, row_count))
    d = rng.random(row_count) < expit(0.7 * a + 0.3 * b**2 - 0.5)
    columns = {"y": d * (1 + a) + a + b**2 + noise, "d": d * 1, "a": a, "b": b}
    columns["event"] = (rng.random(row_count) < expit(a + d - 1)) * 1
    columns |= {"g": rng.choice(list("uvw"), row_count), "site": rng.integers(25, size=row_count)}
    return pd.DataFrame(columns | {"count": rng.integers(1, 4, row_count)})


def estimate_effect(formula, data, **options):
    return wilks.treatment_effect(formula, data, **{"treatment": "d"} | options)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_learned_estimate_equals_doubleml(estimand):
    logit = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    fit = wilks.treatment_effect(
        "gain ~ ml(female, nonwhite, age, cigarettes, years, weight)",
        SMOKERS,
        treatment="quit",
        estimand=estimand,
        learner={"outcome": Ridge(), "treatment": logit},
        folds=np.arange(len(SMOKERS)) % 4,
    )
    actual = fit.table(cov_type="HC0").loc["effect", ["estimate", "std_error"]]
    np.testing.assert_allclose(actual, REFERENCE[estimand], rtol=1e-9)


def test_quitting_smoking_matches_hernan_and_robins():
    squares = " + ".join(f"poly({name}, 2)" for name in ("age", "cigarettes", "years", "weight"))
    formula = f"gain ~ female + nonwhite + C(education) + C(exercise) + C(active) + {squares}"
    fit = wilks.treatment_effect(formula, SMOKERS, treatment="quit")
    # Their weighted estimate is 3.4 kg, from 2.4 to 4.5.
    assert [fit.params.item(), *fit.conf_int().iloc[0]] == pytest.approx([3.4, 2.4, 4.5], abs=0.2)


@pytest.mark.parametrize("estimand", ["ate", "att", "ato"])
@pytest.mark.parametrize(("response", "scale"), [("y", "difference"), ("event", "ratio")])
def test_sandwich_is_the_infinitesimal_jackknife(estimand, response, scale):
    """Both models are wrong, so every nuisance has a part in the derivative by a weight."""
    data, step = simulate_rows().assign(site=lambda table: table["site"] % 3), 1e-3
    options = {"estimand": estimand, "scale": scale, "sampling_weights": "weight"}

    def fit_weighted(factor):
        weighted = data.assign(weight=data["count"] * factor)
        return estimate_effect(f"{response} ~ a + b", weighted, cluster="site", **options)

    def compute_derivative(site):
        changes = (1 + sign * step * (data["site"] == site) for sign in (1, -1))
        above, below = (fit_weighted(each).uncorrected_params.item() for each in changes)
        return (above - below) / (2 * step)

    expected = sum(compute_derivative(site) ** 2 for site in range(3))
    assert fit_weighted(1).cov_params("CR0").iloc[0, 0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + I(b^2)", {"propensity": "~ 1"}),
        ("y ~ 1", {"propensity": "d ~ a + I(b^2)"}),
        ("y ~ a + s(b)", {}),
        ("y ~ ml(a, b)", {"learner": "splines", "propensity": "~ a + s(b)"}),
    ],
)
@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_one_right_model_is_enough(formula, options):
    fit = estimate_effect(formula, simulate_rows(4000), **options)
    assert abs(fit.params.item() - 1) < 2.5 * fit.bse.item() < 0.4


def test_without_confounders_it_is_the_two_sample_comparison():
    data = simulate_rows()
    means, squares = (data.groupby("d")["event"].agg(name) for name in ("mean", "sem"))
    difference = estimate_effect("event ~ 1", data)
    assert difference.params.item() == pytest.approx(means[1] - means[0])
    assert difference.bse.item() == pytest.approx(np.hypot(*squares), rel=0.02)
    ratio = estimate_effect("event ~ 1", data, scale="ratio")
    assert ratio.params.item() == pytest.approx(means[1] / means[0])
    np.testing.assert_allclose(ratio.conf_int(), np.exp(ratio.conf_int("log_effect")))
    assert ratio.pvalues.item() == pytest.approx(ratio.table("log_effect")["p_value"].item())


@pytest.mark.parametrize("options", [{}, {"learner": "lasso"}], ids=["regression", "learner"])
def test_equivalent_tables_give_one_result(options):
    data, formula = simulate_rows(), "y ~ ml(a, g)" if options else "y ~ d * (a + g)"
    expected = estimate_effect(formula, data, freq_weights="count", cluster="site", **options)
    other = data.loc[data.index.repeat(data["count"])].sample(frac=1, random_state=0)
    other = other.assign(a=1e9 * other["a"], d=other["d"].map({0: "no", 1: "yes"}))
    actual = estimate_effect(formula, other, cluster="site", **options)
    np.testing.assert_allclose(actual.table(), expected.table(), 1e-6)


def test_overlap_weights_balance_exactly(tmp_path):
    data = simulate_rows()
    fit = estimate_effect("y ~ a + g", data, estimand="ato")
    assert list(fit.balance.index) == ["a", "g[u]", "g[v]", "g[w]"]
    assert fit.balance.loc["a", "treated"] == pytest.approx(data.query("d == 1")["a"].mean())
    assert fit.balance.loc["a", "difference"] > 0.4
    np.testing.assert_allclose(fit.balance["weighted_difference"], 0, atol=1e-6)
    for keep_data in (False, True):
        loaded = wilks.load(fit.save(tmp_path / "effect.wilks", keep_data))
        pd.testing.assert_frame_equal(loaded.balance, fit.balance)
        assert str(loaded.summary()) == str(fit.summary())
    assert [label.get_text() for label in loaded.plot().axes[1].get_yticklabels()][-1] == "a"


def test_extreme_propensities_are_counted():
    data = simulate_rows()
    known = np.where(data.index < 7, np.where(data["d"], 0.995, 0.0), 0.5)
    with pytest.warns(wilks.WilksWarning, match="7 of 300 rows have a propensity within 0.01"):
        assert estimate_effect("y ~ a", data, propensity=known).nobs == 300
    with pytest.raises(wilks.IdentificationError, match="weight is infinite"):
        estimate_effect("y ~ a", data, propensity=1 - known)


@pytest.mark.filterwarnings("ignore::wilks.WilksWarning")
def test_level_without_treated_rows_leaves_two_estimands():
    data = simulate_rows().assign(d=lambda table: table["d"] * (table["g"] != "w"))
    with pytest.raises(wilks.WilksError, match="another `estimand`"):
        estimate_effect("y ~ a + g", data)
    assert estimate_effect("y ~ a + g", data, estimand="att").nobs == 300
    expected = estimate_effect("y ~ a + g", data.query("g != 'w'"), estimand="ato").params.item()
    assert estimate_effect("y ~ a + g", data, estimand="ato").params.item() == pytest.approx(
        expected
    )


def test_group_without_events_has_a_risk_of_zero():
    data = simulate_rows().eval("event = event * d")
    with pytest.warns(wilks.WilksWarning, match="takes their mean as known"):
        fit = estimate_effect("event ~ 1", data)
    assert fit.params.item() == pytest.approx(data.query("d == 1")["event"].mean())


def test_command_line_passes_the_options(tmp_path, capsys):
    (data := simulate_rows()).to_csv(path := tmp_path / "rows.csv", index=False)
    arguments = ["treatment-effect", str(path), "y ~ ml(a, b)", "--treatment", "d", "--json"]
    arguments += ["--propensity", "~ a + g", "--learner", "lasso", "--folds", "3"]
    assert main([*arguments, "--estimand", "att", "--cluster", "g", "--fold-seed", "2"]) == 0
    options = {"propensity": "~ a + g", "learner": "lasso", "folds": 3, "seed": 2, "cluster": "g"}
    expected = estimate_effect("y ~ ml(a, b)", data, estimand="att", **options).params.item()
    assert json.loads(capsys.readouterr().out)["params"]["effect"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"treatment": "g"}, "must have two values"),
        ("y ~ a", {"treatment": np.arange(300) == 0}, "only one treated row"),
        ("y ~ a", {"treatment": simulate_rows()["a"] > 0}, "has no comparison"),
        ("y ~ a", {"estimand": "atc"}, "no estimand"),
        ("y ~ a", {"family": "huber"}, "does not take the huber"),
        ("y ~ a", {"seed": 1}, "needs controls in ml"),
        ("y ~ a", {"propensity": "a"}, "below 0 or above 1"),
        ("y ~ a", {"propensity": "~ y"}, "no confounder"),
        ("y ~ ml(a, d)", {}, "no confounder"),
        ("y ~ a | site", {}, "does not take 'fixed effects'"),
        ("I(y - 9) ~ a", {"scale": "ratio"}, "needs positive"),
    ],
)
def test_invalid_input_is_refused(formula, options, message):
    with pytest.raises(wilks.WilksError, match=message):
        estimate_effect(formula, simulate_rows(), **options)
