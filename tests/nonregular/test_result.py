"""What every non-regular result shares with a `Fit`, and what it refuses."""

import numpy as np
import pandas as pd
import pytest

import wilks

ESTIMATORS = {
    "change point": lambda data: wilks.changepoint("y ~ x", data, along="x"),
    "window": lambda data: wilks.modal_interval(data["x"], halfwidth=0.5),
    "shortest half": lambda data: wilks.modal_interval(data["x"]),
    "score": lambda data: wilks.max_score("event ~ x", data),
    "smoothed score": lambda data: wilks.max_score("event ~ x", data, smooth=True),
}
pytestmark = pytest.mark.parametrize("estimate", ESTIMATORS.values(), ids=ESTIMATORS)


@pytest.fixture
def data():
    x, noise = np.random.default_rng(1).normal(size=(2, 120))
    return pd.DataFrame({"x": x, "y": 3 * (x > 0) + noise, "event": x > noise}, range(7, 127))


def test_has_the_interface_of_a_fit(estimate, data):
    fit = estimate(data)
    table = fit.table()
    assert table.columns.equals(wilks.fit("y ~ x", data).table().columns)
    assert table["estimate"].equals(fit.params)
    assert ((table.lower <= table.estimate) & (table.estimate <= table.upper)).all()
    narrow = fit.conf_int(alpha=0.4)
    assert ((table.lower <= narrow.lower) & (narrow.upper <= table.upper)).all()
    assert all(name in str(fit.summary()) for name in fit.params.index)
    assert fit.predict().index.equals(data.index)
    assert fit.plot().axes


def test_is_deterministic_and_copies_its_data(estimate, data):
    fit, expected = estimate(data), estimate(data).table()
    data.loc[:, "x"] *= 2
    assert fit.table().equals(expected)


def test_invalid_methods_raise_and_name_the_valid_one(estimate, data):
    fit = estimate(data)
    for call in (
        lambda: fit.bse,
        fit.cov_params,
        fit.bootstrap,
        lambda: fit.table(method="wald"),
        lambda: fit.table(method="bootstrap"),
        lambda: fit.conf_int(cov_type="HC2"),
        lambda: fit.table(method="other"),
    ):
        with pytest.raises(wilks.WilksError, match=fit.methods[0]):
            call()
    with pytest.raises(wilks.WilksError, match="no parameter"):
        fit.table("other")
    with pytest.raises(wilks.WilksError, match="alpha"):
        fit.table(alpha=95)
