import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wilks.errors import DataError, FormulaError, IdentificationError
from wilks.formula.coding import build_column_specs
from wilks.formula.parser import parse_formula
from wilks.formula.reading import read_frame

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])


def learn_specs(text, data=DATA, counts=None):
    formula = parse_formula(text, frozenset())
    return build_column_specs(formula, read_frame(formula, data), counts)


def build_matrix(text, data=DATA, specs=None):
    formula = parse_formula(text, frozenset())
    frame = read_frame(formula, data, predicting=True)
    blocks = [np.ones((frame.size, int(formula.intercept)))]
    for spec in specs or learn_specs(text):
        columns, values = spec.evaluate(frame)
        block = 1.0 if columns is None else columns[:, None] == np.arange(len(spec.names))
        blocks.append(block * (1.0 if values is None else values[:, None]))
    return np.hstack(blocks)


@pytest.mark.parametrize("text", REFERENCE["matrices"])
def test_columns_equal_r(text):
    actual, expected = build_matrix(text), np.array(REFERENCE["matrices"][text])
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("text", REFERENCE["matrices"])
def test_state_is_learned_once(text):
    specs = pickle.loads(pickle.dumps(learn_specs(text)))
    np.testing.assert_allclose(
        build_matrix(text, DATA[3:4], specs), build_matrix(text)[3:4], atol=1e-14
    )


@pytest.mark.parametrize(("text", "rank"), [("~ a:g", 6), ("~ 0 + x + x:g", 3), ("~ x:z + x:g", 5)])
def test_terms_span_their_cells_without_aliasing(text, rank):
    assert build_matrix(text).shape[1] == np.linalg.matrix_rank(build_matrix(text)) == rank


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("~ log(x) + C(copy)", ["log(x)", "C(copy)[T.2]", "C(copy)[T.3]"]),
        ("~ 0 + a + I(z > 0)", ["a[p]", "a[q]", "I(z > 0)[T.True]"]),
        ("~ a/g", ["a[T.q]", "a[p]:g[T.v]", "a[q]:g[T.v]", "a[p]:g[T.w]", "a[q]:g[T.w]"]),
        ("~ C(a, Treatment('q'))", ['C(a, Treatment("q"))[T.p]']),
        ("~ C(copy, ref=2.0)", ["C(copy, ref=2)[T.1]", "C(copy, ref=2)[T.3]"]),
        ("~ poly(x, 2)", ["poly(x, 2)[1]", "poly(x, 2)[2]"]),
    ],
)
def test_names(text, names):
    assert [name for spec in learn_specs(text) for name in spec.names] == names


def test_only_a_main_effect_is_a_factor():
    described = [
        (p.factor is None, p.levels, p.reduced, p.max_levels) for p in learn_specs("~ x*g")
    ]
    assert described == [(True, (), False, 0), (False, tuple("uvw"), True, 3), (True, (), False, 3)]


def test_counts_act_as_repeated_rows():
    text, counts = "~ scale(x) + center(z) + poly(z, 3)", np.arange(18) % 3 + 1
    weighted = learn_specs(text, counts=counts.astype(float))
    repeated = learn_specs(text, DATA.loc[DATA.index.repeat(counts)])
    np.testing.assert_allclose(
        build_matrix(text, DATA, weighted), build_matrix(text, DATA, repeated)
    )


@pytest.mark.parametrize(("scale", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e9)])
def test_transforms_ignore_units(scale, shift):
    text, transformed = "~ poly(x, 3) + scale(x)", DATA.assign(x=DATA.x * scale + shift)
    np.testing.assert_allclose(
        build_matrix(text, transformed, learn_specs(text, transformed)),
        build_matrix(text),
        atol=1e-6,
    )


def test_many_levels_stay_codes():
    formula = parse_formula("~ C(g)", frozenset())
    frame = read_frame(formula, {"g": np.arange(100_000)})
    (spec,) = build_column_specs(formula, frame)
    columns, values = spec.evaluate(frame)
    assert values is None and columns.dtype == np.int32
    np.testing.assert_array_equal(columns, np.arange(100_000) - 1)
    with pytest.raises(FormulaError, match="limit"):
        learn_specs("~ C(g):C(h)", {"g": np.arange(5000), "h": np.arange(5000)})


def test_type_change_at_prediction():
    text = "~ C(copy)"
    for cells in ([3.0], ["3"], pd.Categorical([3])):
        assert build_matrix(text, {"copy": cells}).tolist() == [[1, 0, 1]]
    assert build_matrix("~ b", {"b": [1, 0]}, learn_specs("~ b", {"b": [True, False]}))[
        :, 1
    ].tolist() == [1, 0]
    with pytest.raises(DataError, match="not seen in fitting: '4'"):
        build_matrix(text, {"copy": [1, 4]})
    with pytest.raises(DataError, match="must be numbers"):
        build_matrix("~ x", {"x": ["a"]})


def test_prediction_needs_no_response_and_no_complete_row():
    assert build_matrix("z ~ x*g + I(a == 'p')", {"x": [1], "g": [None], "a": [None]}).shape == (
        0,
        7,
    )


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("~ I(x > 0)", IdentificationError, "only the level 'True'"),
        ("~ scale(0*x + 0.1)", IdentificationError, "scale of 0"),
        ("~ poly(copy, 3)", IdentificationError, "distinct values"),
        ("~ poly(x, z)", FormulaError, "degree"),
        ("~ poly(x, 2.5)", FormulaError, "degree"),
        ("~ log(poly(x, 2))", FormulaError, "only as a term"),
        ("~ C(g, ref='V')", DataError, "Did you mean 'v'"),
        ("~ C(g, levels=c('w', 'v'))", FormulaError, "treatment coding"),
        ("~ lgo(x)", FormulaError, "Did you mean 'log'"),
        ("~ log(g)", DataError, "needs numbers"),
        ("~ I(x == 'a')", DataError, "compares numbers with text"),
        ("~ I(2)", FormulaError, "uses no column"),
    ],
)
def test_refusals(text, error, message):
    with pytest.raises(error, match=message):
        learn_specs(text)
