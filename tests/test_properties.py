"""What must hold for any data set."""

from functools import cache

import catalogue
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from simulated import ESTIMATES, FAMILIES, LINEAR, SMOOTH, assert_same_table, simulate_data

import wilks

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::wilks.WilksWarning"),
]
MODELS = [model for model in catalogue.MODELS if model != "cornered"]
every_model = pytest.mark.parametrize("model", MODELS)
every_family = pytest.mark.parametrize("family", FAMILIES)
few_examples = settings(max_examples=5, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10_000)
formulas = st.sampled_from([SMOOTH, LINEAR])
clusters = st.sampled_from([None, "school"])
methods = st.sampled_from(["calibrated", "wald", "profile"])


def make_model_data(model):
    """Each model has a seed of its own."""
    return catalogue.make_table(model, seed=MODELS.index(model))


def compute_results(model, data, **options):
    """The tables of `a` by two methods. Every other model is fitted with clusters."""
    fit = catalogue.fit_model(
        model, data, cluster="site" if MODELS.index(model) % 2 else None, **options
    )
    return pd.concat([fit.table("a"), fit.table("a", method="wald")])


@cache
def compute_baseline(model):
    return compute_results(model, make_model_data(model))


def assert_same(model, actual, expected):
    # The window for the slope of discontinuous equations converges only roughly.
    assert_same_table(actual, expected, 0.03 if model == "stepped" else 1e-3)


@every_model
def test_inference_is_invariant_to_units(model):
    data, rng = make_model_data(model), np.random.default_rng(MODELS.index(model))
    units = dict(zip("abuvwy", 10 ** rng.uniform(-12, 12, 6), strict=True))
    if model.partition(":")[0] not in ("gaussian", "huber", "quantile", *catalogue.FUNCTIONS):
        units["y"] = 1
    if "nl(" in catalogue.TERMS.get(model.partition(":")[2], [""])[0]:
        units["u"] = 1  # the start is in its units
    actual = compute_results(
        model, data.assign(**{name: data[name] * unit for name, unit in units.items()})
    )
    actual[ESTIMATES] *= units["a"] / units["y"]
    assert_same(model, actual, compute_baseline(model))


@every_model
def test_row_order_has_no_effect(model):
    assert_same(
        model,
        compute_results(model, make_model_data(model).sample(frac=1, random_state=0)),
        compute_baseline(model),
    )


@pytest.mark.parametrize("model", [model for model in MODELS if "difference" not in model])
def test_frequency_weights_are_repeated_rows(model):
    data = make_model_data(model)
    counts = 1 + (data.day % 8 == 0) + 2 * (data.day % 16 == 0)
    repeated = compute_results(model, data.loc[data.index.repeat(counts)])
    assert_same(model, compute_results(model, data, freq_weights=counts.to_numpy()), repeated)


@every_model
def test_sampling_weights_have_no_scale_and_a_zero_leaves_a_row_out(model):
    data = make_model_data(model)
    kept = data.day % 9 > 0
    extreme = data.assign(weight=data.weight * kept * 1e6, u=data.u.where(kept, 9.0))
    actual, expected = (
        compute_results(model, d, sampling_weights="weight") for d in (extreme, data[kept])
    )
    assert_same(model, actual, expected)


@pytest.mark.parametrize("name", catalogue.NONREGULAR)
def test_row_order_does_not_move_a_nonregular_estimator(name):
    estimate, target, _ = catalogue.NONREGULAR[name]
    data = catalogue.make_nonregular_table()
    first, second = (estimate(rows).table(target) for rows in (data, data[::-1]))
    assert_allclose(first["estimate"], second["estimate"], atol=1e-6)
    # Subsamples are drawn by position.
    assert_allclose(first[["lower", "upper"]], second[["lower", "upper"]], atol=0.1)


@every_family
@pytest.mark.parametrize("cluster", [None, "school"])
@settings(few_examples, max_examples=2)
@given(seed=seeds, formula=formulas)
def test_every_covariance_takes_frequency_weights_as_repeated_rows(family, cluster, formula, seed):
    data = simulate_data(family, seed=seed)
    rows = data.loc[data.index.repeat(data.weight.astype(int))]
    weighted = wilks.fit(formula, data, family=family, cluster=cluster, freq_weights="weight")
    repeated = wilks.fit(formula, rows, family=family, cluster=cluster)
    for cov_type in ["nonrobust", *(f"{'CR' if cluster else 'HC'}{kind}" for kind in range(4))]:
        assert_same_table(weighted.table(cov_type=cov_type), repeated.table(cov_type=cov_type))


@every_family
@few_examples
@given(seed=seeds, formula=formulas, cluster=clusters, method=methods)
def test_one_target_is_its_row_of_the_whole_table(family, seed, formula, cluster, method):
    data = simulate_data(family, seed=seed)
    # Separate fits, so that one answer cannot be the other's cached copy.
    all_targets, single = (
        wilks.fit(formula, data, family=family, cluster=cluster) for _ in range(2)
    )
    rows = pd.concat(single.table(name, method=method) for name in ["z", "x"])
    assert_same_table(rows, all_targets.table(method=method).loc[["z", "x"]])


@every_family
@pytest.mark.parametrize("method", ["calibrated", "wald", "profile"])
@settings(few_examples, max_examples=3)
@given(seed=seeds, formula=formulas, cluster=clusters)
def test_p_value_inverts_the_interval(family, method, seed, formula, cluster):
    fit = wilks.fit(formula, simulate_data(family, seed=seed), family=family, cluster=cluster)
    p_value = fit.table("z", method=method).loc["z", "p_value"]
    assert 0 < p_value <= 1
    assume(p_value < 0.9)
    row = fit.table("z", method=method, alpha=p_value).loc["z"]
    # A limit may come from the quadratic expansion when that is within 1% of the width.
    assert min(abs(row["lower"]), abs(row["upper"])) <= 0.01 * (row["upper"] - row["lower"])
