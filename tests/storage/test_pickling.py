import pickle

import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from stored_models import make_table

import wilks

pytestmark = pytest.mark.filterwarnings("ignore::wilks.WilksWarning")


@pytest.mark.parametrize(
    "make",
    [
        lambda data: wilks.changepoint("y ~ x", data, along="u"),
        lambda data: wilks.max_score("event ~ x + z", data),
        lambda data: wilks.modal_interval(data["y"], halfwidth=0.5),
        lambda data: wilks.lasso("y ~ x + z + u + g", data, penalty=0.05),
    ],
    ids=["changepoint", "max_score", "modal_interval", "lasso"],
)
def test_non_regular_fits(make):
    fit = make(make_table(60))
    before = pickle.dumps(fit)
    expected = fit.table()
    for copy in map(pickle.loads, (before, pickle.dumps(fit))):
        assert_series_equal(copy.params, fit.params)
        assert_frame_equal(copy.table(), expected)
