"""The parts of a formula after '|'."""

import numpy as np
import pytest

import wilks
from wilks.formula.parser import parse_formula
from wilks.formula.reading import read_frame

SPECIALS = frozenset({"s", "re"})


def test_effects_are_parsed_and_merged():
    formula = parse_formula("y ~ I(a | b) | f + C(s)^`t t` + f[t, log(u)] + g[[t]]", SPECIALS)
    described = [(e.label, [*map(str, e.slopes)], e.has_intercept) for e in formula.fixed_effects]
    assert described == [("f", ["t", "log(u)"], True), ("s^t t", [], True), ("g", ["t"], False)]


@pytest.mark.parametrize("effects", ["", "| 0", "| firm"])
def test_instruments_are_parsed_with_or_without_effects(effects):
    formula = parse_formula(f"y ~ x {effects} | p + log(q) ~ z1*z2", SPECIALS)
    assert [term.label for term in formula.endogenous] == ["p", "log(q)"]
    assert [term.label for term in formula.instruments] == ["z1", "z2", "z1:z2"]
    assert len(formula.fixed_effects) == ("firm" in effects)


def test_missing_value_in_any_part_drops_the_row():
    data = {name: np.where(np.arange(7) == i, np.nan, 1.0) for i, name in enumerate("yxftpz")}
    formula = parse_formula("y ~ . | f[t] | p ~ z", SPECIALS)
    frame = read_frame(formula, data)
    assert frame.rows.tolist() == [6]
    assert not {"f", "t", "p", "z"} & {term.label for term in frame.formula.linear}
    assert read_frame(formula, data, predicting=True).rows.tolist() == [0, 5, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[
            (f"y ~ x | {effects}", "Cannot read the fixed effects")
            for effects in ["", "a +", "a:b", "a*b", "a - b", "a^2", ".", "a[]", "a[1]", "[t]"]
        ],
        ("y ~ x | s(u)", "cannot be part of the fixed effects"),
        ("y ~ x | a | b", "too many parts"),
        ("y ~ x | p ~ z | a", "too many parts"),
        ("y ~ x | p ~ ", "linear terms on both"),
        ("y ~ x | s(p) ~ z", "linear terms on both"),
        ("y ~ x + p | p ~ z", "'p' is in two parts"),
        ("y ~ x | p ~ z + x", "'x' is in two parts"),
        ("y ~ x | p ~ y", "both sides"),
        ("y ~ x | (p ~ z)", "one '~'"),
    ],
)
def test_invalid_parts_are_refused(text, message):
    with pytest.raises(wilks.FormulaError, match=message):
        parse_formula(text, SPECIALS)
