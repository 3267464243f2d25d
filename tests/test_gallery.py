"""The gallery's command, at its fewest replicates, and the two closed forms that it uses."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.optimize import brentq

import wilks

ROOT = Path(__file__).parents[1]


@pytest.fixture
def gallery(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"validation.{name}")


def test_command_draws_every_figure_of_the_page(gallery, tmp_path, capsys):
    gallery("gallery.__main__").main(["--share", "0.0001", "--out", str(tmp_path)])
    figure_names = re.findall(r"\]\(gallery/(.+?)\)", (ROOT / "docs/gallery.md").read_text("utf-8"))
    assert sorted(figure_names) == sorted(path.name for path in tmp_path.iterdir())
    assert all((ROOT / "docs/gallery" / name).exists() for name in figure_names)
    assert all(imread(tmp_path / name)[..., :3].std() > 0.05 for name in figure_names)
    assert "median regression" in capsys.readouterr().out


def test_resumed_run_equals_a_fresh_one(gallery, tmp_path, capsys):
    main, checkpoint_options = (
        gallery("gallery.__main__").main,
        ["--checkpoints", str(tmp_path / "kept")],
    )

    def run_gallery(fraction, *options):
        assert main(["exact", "--share", fraction, "--out", str(tmp_path), *options]) == 0
        return capsys.readouterr().out

    assert (
        run_gallery("0.005", *checkpoint_options)
        != run_gallery("0.01", *checkpoint_options)
        == run_gallery("0.01")
    )
    assert len((tmp_path / "kept/exact_200.jsonl").read_text().splitlines()) == 1 + 500


def test_coverage_that_deviates_from_theory_fails_the_command(gallery, tmp_path, monkeypatch):
    monkeypatch.setattr(gallery("gallery.exact"), "compute_wald_interval", lambda means: (0, -1, 1))
    assert gallery("gallery.__main__").main(["exact", "--share", "0.01", "--out", str(tmp_path)])


@pytest.mark.parametrize("arguments", [["rate"], ["--share", "0"], ["--share", "nan"]])
def test_invalid_input_is_a_usage_error(gallery, arguments):
    with pytest.raises(SystemExit, match="2"):
        gallery("gallery.__main__").main(arguments)


def test_closed_form_is_what_maximize_finds(gallery):
    rows = np.random.default_rng(0).normal(size=(100, 10))
    data, start = {"first": rows[:, 0], "rest": rows[:, 1:]}, {"theta": 0.0, "eta": np.zeros(9)}
    fit = wilks.maximize(gallery("scenarios").evaluate_curved_mean, data, start)
    closed = gallery("gallery.exact").compute_wald_interval(rows.mean(axis=0))[0]
    assert fit.uncorrected_params["theta"] == pytest.approx(closed, abs=1e-7)


def test_constrained_optimum_is_a_soft_threshold(gallery):
    persistence = gallery("gallery.persistence")
    coef = persistence.compute_best_coef(100)
    cut = brentq(lambda cut: np.maximum(coef - cut, 0).sum() - 1, 0, 1)
    assert persistence.compute_min_regret(100, 0) == pytest.approx(
        (np.minimum(coef, cut) ** 2).sum()
    )
