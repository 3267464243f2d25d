"""`diagnose` claims only what the sample shows, and its advice is consistent."""

import numpy as np
import pytest

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


def make_clusters(cluster_count, treated_count, seed=0):
    random = np.random.default_rng(seed)
    g = np.arange(20 * cluster_count) // 20
    y = random.normal(size=cluster_count)[g] + random.normal(size=g.size)
    return {"y": y, "x": 1.0 * (g < treated_count), "g": g}


def test_noisy_estimate_of_smoothing_bias_gives_no_claim():
    """The curve is a line, so the model-based interval covers although x follows u."""
    for seed in range(8):
        random = np.random.default_rng(seed)
        u = np.linspace(0, 1, 200)
        x = np.sin(14 * u) + 0.2 * random.normal(size=200)
        diagnosis = wilks.fit(
            "y ~ x + s(u)", {"y": random.normal(x + u), "x": x, "u": u}
        ).diagnose()
        assert np.isnan(diagnosis.table.loc["x", "textbook_coverage"])
        assert not any("model-based" in text or "incidental" in text for text in diagnosis.messages)
    assert "textbook_coverage is nan where" in str(diagnosis)


def test_coverage_under_many_clusters_is_that_of_the_design_effect():
    fit = wilks.fit("y ~ x", make_clusters(200, 100), cluster="g")
    diagnosis = fit.diagnose("x")
    # The design effect is 1 + 19/2, and 2Φ(1.96/√10.5) − 1 = 0.455.
    assert diagnosis.table["textbook_coverage"].item() == pytest.approx(0.455, abs=0.04)
    assert diagnosis.messages[0].endswith("The calibrated interval allows for this.")


def test_fragile_interval_is_not_recommended():
    diagnosis = wilks.fit("y ~ x", make_clusters(5, 2, seed=3), cluster="g").diagnose("x")
    text = " ".join(diagnosis.messages)
    assert diagnosis.table["fragile"].item()
    assert "would probably undercover" in text
    assert "allows for this" not in text and "would cover about" not in text


def test_assumption_is_named_and_no_ratio_to_a_missing_variance_is_given():
    diagnosis = wilks.fit("y ~ x", make_clusters(30, 1), cluster="g").diagnose("x")
    assert "assumes" in diagnosis.messages[0]
    assert diagnosis.table["fragile"].item()
    assert not any("weakly identified" in message for message in diagnosis.messages)


def test_saturated_table_has_no_standard_error_ratio():
    data = {"y": [189, 104], "n": [11034, 11037], "x": [0, 1]}
    diagnosis = wilks.fit("y ~ x", data, family="binomial", trials="n").diagnose("x")
    assert diagnosis.table[["bias", "se_ratio", "textbook_coverage"]].isna().all(axis=None)
    (message,) = diagnosis.messages
    assert "overdispersion" in message


def test_skewed_response_is_reported():
    random = np.random.default_rng(0)
    data = {"y": random.lognormal(0, 1.5, 200), "x": 1.0 * (np.arange(200) < 30)}
    diagnosis = wilks.fit("y ~ x", data).diagnose("x")
    assert "skewed" in diagnosis.messages[0]
    assert np.isnan(diagnosis.table["textbook_coverage"].item())


def test_collinearity_does_not_depend_on_a_column_s_origin():
    random = np.random.default_rng(0)
    z, noise, y = random.normal(size=(3, 200))
    data = {"y": y, "year": 2000 + z + noise, "z": z + 50}
    diagnosis = wilks.fit("y ~ year + z", data).diagnose("year")
    assert diagnosis.identifiability == pytest.approx(np.corrcoef(z + noise, z)[0, 1], abs=0.01)
    assert diagnosis.messages == ()
