"""Names in a non-regular result's figure stay text."""

import numpy as np
import pandas as pd
import pytest

import wilks

ESTIMATORS = {
    "change point": lambda data: wilks.changepoint("`cost_$` ~ `_tax_$`", data, along="$z_$"),
    "score": lambda data: wilks.max_score("event ~ `$z_$`", data),
    "lasso": lambda data: wilks.lasso("`cost_$` ~ `_tax_$` + `$z_$`", data),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_dollar_signs_are_not_parsed_as_mathtext(name):
    x, z, noise = np.random.default_rng(1).normal(size=(3, 120))
    columns = {"_tax_$": x, "$z_$": z, "cost_$": x + 3 * (z > 0) + noise}
    data = pd.DataFrame(columns).assign(event=np.where(z > noise, "$b_$", "$a_$"))
    figure = ESTIMATORS[name](data).plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    if name == "lasso":
        labels = {text.get_text() for text in figure.axes[0].get_legend().texts}
        assert len(labels) == 2 and any(r"_tax_\$" in label for label in labels)
