import json
import math

import numpy as np
import pandas as pd
import pytest

import wilks
from wilks.cli import main
from wilks.errors import OptionError


def draw_normal(rng, n):
    return rng.normal(size=n)


def compute_mean_interval(x):
    half_width = 1.959964 / math.sqrt(len(x))
    return x.mean(), x.mean() - half_width, x.mean() + half_width


def analyse_or_raise(x):
    if x[0] > 1:
        raise ValueError("too large")
    return x.mean(), -math.inf, math.inf


def test_measures_agree_with_the_normal_distribution():
    reps = 2000
    row = (
        wilks.study(draw_normal, compute_mean_interval, truth=-0.1, n=25, reps=reps).table().iloc[0]
    )
    exact = {"bias": 0.1, "sd": 0.2, "rmse": math.sqrt(0.05), "coverage": 0.9209}
    for name, value in exact.items():
        assert abs(row[name] - value) < 3 * row[f"{name}_mcse"]
    assert row["width"] == pytest.approx(2 * 1.959964 / 5)
    assert row["bias_mcse"] == pytest.approx(0.2 / math.sqrt(reps), rel=0.05)
    assert row["sd_mcse"] == pytest.approx(0.2 / math.sqrt(2 * reps), rel=0.1)


def test_monte_carlo_errors_match_the_sd_between_seeds():
    studies = [
        wilks.study(draw_normal, np.mean, truth=0, n=[4, 16], reps=60, seed=seed)
        for seed in range(40)
    ]
    rows = pd.DataFrame([study.table().iloc[0] for study in studies])
    for name in ("bias", "rmse", "median_error"):
        assert rows[name].std() == pytest.approx(rows[f"{name}_mcse"].mean(), rel=0.3)
    rates = pd.concat([study.rates() for study in studies])
    assert rates["exponent"].std() == pytest.approx(rates["mcse"].mean(), rel=0.3)


def test_rates_distinguish_a_mean_from_a_maximum():
    study = wilks.study.run(
        lambda rng, n: rng.uniform(size=n),
        lambda x: {"mean": x.mean(), "max": x.max()},
        truth={"mean": 0.5, "max": 1},
        n=[50, 400, 3200],
        reps=400,
    )
    for of in ("rmse", "median_error"):
        assert study.rates(of)["exponent"].tolist() == pytest.approx([-0.5, -1], abs=0.06)
    assert "rmse falls" in str(study)


def test_a_replicate_depends_only_on_its_seed_size_and_number():
    def draw(rng, n):
        return rng.normal(size=n)

    few = wilks.study(draw, np.mean, n=8, reps=5).replicates
    many = wilks.study(draw, np.mean, n=[3, 8], reps=9, workers=2).replicates
    other = wilks.study(draw, np.mean, n=8, reps=5, seed=1).replicates
    assert many.query("n == 8")["estimate"].tolist()[:5] == few["estimate"].tolist()
    assert not set(other["estimate"]) & set(few["estimate"])


def test_failures_are_shown_and_count_as_misses():
    with pytest.warns(wilks.WilksWarning, match="too large"):
        study = wilks.study(draw_normal, analyse_or_raise, truth=0, n=5, reps=100)
    row, failed = study.table().iloc[0], len(study.failures)
    assert 5 < failed == row["failures"]
    assert row["coverage"] == pytest.approx(1 - failed / 100)
    assert row["width"] == math.inf
    assert f"{failed} failed with ValueError: too large" in str(study)


def test_a_nan_estimate_is_a_failure():
    study = wilks.study(
        draw_normal, lambda x: x[0] if x[0] > 0 else math.nan, truth=0, n=1, reps=50
    )
    assert study.table()["failures"].item() == study.replicates["estimate"].isna().sum() > 0
    assert study.table()["bias"].item() > 0


def test_methods_are_compared_on_the_same_data():
    def draw(rng):
        x = rng.normal(size=30)
        return {"x": x, "y": 2 * x + rng.normal(size=30)}

    def analyse(data):
        fit = wilks.fit("y ~ x", data)
        return {"default": fit, "model_based": fit.table(cov_type="nonrobust")}

    table = wilks.study(draw, analyse, truth={"x": 2}, reps=10).table()
    assert table.index.tolist() == [("default", "x"), ("model_based", "x")]
    assert table["bias"].iloc[0] == pytest.approx(table["bias"].iloc[1])
    assert table["width"].nunique() == 2


def test_truth_may_depend_on_the_size():
    study = wilks.study(draw_normal, len, truth=lambda n: n - 1, n=[2, 5], reps=3)
    assert study.table()["bias"].tolist() == [1, 1]


def test_an_interrupted_study_resumes(tmp_path):
    calls = []

    def analyse(x):
        calls.append(x)
        if len(calls) == 61:
            raise KeyboardInterrupt
        return compute_mean_interval(x)

    options = {"truth": 0, "n": [4, 9], "reps": 40}
    path = tmp_path / "study.jsonl"
    with pytest.raises(KeyboardInterrupt):
        wilks.study(draw_normal, analyse, checkpoint=path, **options)
    path.write_bytes(path.read_bytes()[:-9])
    resumed = wilks.study(draw_normal, analyse, checkpoint=path, **options)
    assert len(calls) < 61 + 30
    uninterrupted = wilks.study(draw_normal, compute_mean_interval, **options)
    pd.testing.assert_frame_equal(resumed.table(), uninterrupted.table(), check_exact=True)
    assert len([json.loads(text) for text in path.read_text().splitlines()]) == 81


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"draw": lambda rng, n: rng.normal(0.01, size=n)},
        {"analyse": np.median},
        {"draw": lambda rng: rng.normal(size=4), "n": None},
    ],
)
def test_the_checkpoint_of_another_study_is_refused_and_kept(tmp_path, change):
    path = tmp_path / "study.jsonl"
    options = {"draw": draw_normal, "analyse": np.mean, "n": 4, "reps": 5, "checkpoint": path}
    wilks.study(**options)
    before = path.read_bytes()
    with pytest.raises(OptionError, match="different study"):
        wilks.study(**options | change)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", ["x,y\n1,2\n", "no newline", "[1]\n"])
def test_another_kind_of_file_is_not_overwritten(tmp_path, content):
    path = tmp_path / "data.csv"
    path.write_text(content)
    with pytest.raises(OptionError, match="not a study's checkpoint"):
        wilks.study(draw_normal, np.mean, n=4, checkpoint=path)
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reps": 0}, "reps"),
        ({"n": [10, 2.5]}, "n must"),
        ({"n": None}, r"draw\(rng\)"),
        ({"workers": 0}, "workers"),
        ({"truth": math.nan}, "truth"),
        ({"truth": {"men": 0}, "analyse": lambda x: {"mean": 0}}, "Did you mean 'mean'"),
        ({"analyse": lambda x: None}, "analyse returned None"),
        ({"analyse": lambda x: 1 / 0}, "ZeroDivisionError"),
        ({"draw": lambda rng, n: 1 / 0}, "draw failed"),
        ({"checkpoint": "no/such/directory/file"}, "Cannot write"),
    ],
)
def test_errors_name_their_cause(change, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.study(**{"draw": draw_normal, "analyse": np.mean, "n": 4, "reps": 3} | change)


def test_the_command_prints_the_same_study(tmp_path, capsys, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    script = tmp_path / "means.py"
    script.write_text(
        "import numpy as np\ntruth = {'mean': 0}\n"
        "def draw(rng, n): return rng.normal(size=n)\n"
        "def analyse(x): return np.mean(x)\n"
    )
    assert main(["study", str(script), "--n", "4", "--n", "9", "--reps", "20", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    expected = wilks.study(draw_normal, np.mean, truth=0, n=[4, 9], reps=20)
    assert document["table"]["mean"]["9"]["bias"] == expected.table()["bias"].iloc[1]
    assert document["rates"]["mean"]["exponent"] == expected.rates()["exponent"].item()


@pytest.mark.parametrize("text", ["draw = 1", "def draw(:", "import no_such_module"])
def test_a_broken_script_ends_with_one_message(tmp_path, capsys, monkeypatch, text):
    monkeypatch.syspath_prepend(tmp_path)
    script = tmp_path / "broken.py"
    script.write_text(text)
    assert main(["study", str(script)]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_test_gives_its_statistic_and_p_value():
    data = {"y": [0, 1] * 10 + [3, 4] * 10, "z": range(40)}
    tests = {
        "change": wilks.changepoint("y ~ 1", data, along="z").test(),
        "slope": wilks.fit("y ~ z", data).test("z = 0"),
    }
    replicates = wilks.study(lambda rng: None, lambda _: tests, reps=1).replicates.set_index(
        "target"
    )
    for name, test in tests.items():
        assert replicates.loc[name, ["estimate", "p_value"]].tolist() == [
            test.statistic,
            test.p_value,
        ]
    assert replicates[["lower", "upper"]].isna().all(axis=None)


def test_a_row_of_conf_int_is_one_interval():
    row = pd.Series({"lower": -1.0, "upper": 2.0}, name="x")
    table = wilks.study(lambda rng: None, lambda _: row, truth=0, reps=2).table()
    assert table.loc["x", ["coverage", "width"]].tolist() == [1, 3]


def test_reversed_limits_and_a_nonpath_checkpoint_are_rejected():
    with pytest.raises(wilks.WilksError, match="lower limit is above"):
        wilks.study(lambda rng: None, lambda _: (0, 1, -1), reps=2)
    with pytest.raises(wilks.WilksError, match="file's name"):
        wilks.study(lambda rng: 0, float, reps=2, checkpoint=True)
