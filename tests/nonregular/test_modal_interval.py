import numpy as np
import pandas as pd
import pytest

import wilks


def generate_samples(tied):
    rng = np.random.default_rng(1)
    for rows in rng.integers(2, 30, size=100):
        yield rng.integers(0, 12, size=rows) if tied else rng.normal(scale=3, size=rows)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("halfwidth", [0.25, 1, 1.5])
def test_the_fullest_window_equals_brute_force(tied, halfwidth):
    for x in generate_samples(tied):
        fit = wilks.modal_interval(x, halfwidth=halfwidth)
        max_count = max(np.sum((x >= start) & (x <= start + 2 * halfwidth)) for start in x)
        assert np.sum(np.abs(x - fit.params["center"]) <= halfwidth) == max_count
        assert fit.count == fit.predict().sum() == max_count


@pytest.mark.parametrize("tied", [False, True])
def test_the_shortest_half_equals_brute_force(tied):
    for x in generate_samples(tied):
        fit = wilks.modal_interval(x)
        halves = [b - a for a in x for b in x if np.sum((x >= a) & (x <= b)) > len(x) / 2]
        assert 2 * fit.params["halfwidth"] == min(halves)
        assert fit.predict().sum() > len(x) / 2


def test_decimals_tie_as_whole_numbers_do():
    for x in generate_samples(tied=True):
        integer_fit, decimal_fit = (wilks.modal_interval(x / k, halfwidth=0.5 / k) for k in (1, 10))
        assert decimal_fit.count == integer_fit.count
        assert decimal_fit.params["center"] == pytest.approx(integer_fit.params["center"] / 10)


def test_the_interval_covers_for_a_skewed_distribution():
    # The density x·exp(−x) is equal at c ± 1 where (c + 1)/(c − 1) = e².
    truth, draws = 1 / np.tanh(1), np.random.default_rng(2).gamma(2, size=(100, 500))
    limits = np.array(
        [wilks.modal_interval(x, halfwidth=1).conf_int(reps=60).iloc[0] for x in draws]
    )
    assert np.mean((limits[:, 0] <= truth) & (truth <= limits[:, 1])) >= 0.92
    assert np.median(np.diff(limits)) < 0.6


def test_constant_data_missing_values_and_few_rows():
    fit = wilks.modal_interval([3.0] * 40 + [None])
    assert fit.nobs == 40
    assert fit.conf_int().to_numpy().tolist() == [[3, 3], [0, 0]]
    # Every centre within the half-width holds all the values.
    assert wilks.modal_interval([3.0] * 40, halfwidth=1).conf_int().iloc[0].tolist() == [2, 4]
    with pytest.warns(wilks.WilksWarning, match="30 rows"):
        assert np.isinf(wilks.modal_interval([1, 2, 4], halfwidth=1).conf_int()).all(axis=None)


@pytest.mark.parametrize(
    ("x", "halfwidth", "message"),
    [
        ([], 1, "no rows"),
        ([1.0], 1, "two values"),
        ([1, np.inf], 1, "infinite"),
        (["a", "b"], 1, "must be numbers"),
        (np.ones((3, 2)), 1, "single column"),
        ([1, 2], 0, "positive"),
        ([1, 2], np.nan, "positive"),
    ],
)
def test_bad_input_is_named(x, halfwidth, message):
    with pytest.raises(wilks.WilksError, match=message):
        wilks.modal_interval(x, halfwidth=halfwidth)


def test_a_table_must_have_one_column():
    table = pd.DataFrame({"height": [0, 4, 5, 5, 6, 9, 20]})
    assert wilks.modal_interval(table).window == (4, 6)
    with pytest.raises(wilks.WilksError, match="2 columns"):
        wilks.modal_interval(table.assign(width=1))
