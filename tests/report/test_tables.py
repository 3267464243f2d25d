"""Summaries, comparisons, and tables as CSV, Markdown, LaTeX and HTML."""

import csv
import io
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import wilks

SPECIAL_NAMES = [
    "=1+1",
    "<b>bold</b>",
    "a|b",
    "50% & $5_x$",
    r"\input{f}",
    "[x]",
    "two\nlines",
    "@a",
]


@pytest.fixture(scope="module")
def fits():
    air = wilks.datasets.airquality()
    return {
        "line": wilks.fit("log(Ozone) ~ Wind + Temp", air),
        "curve": wilks.fit("log(Ozone) ~ Wind + Solar.R + s(Temp)", air, cluster="Day"),
    }


@pytest.fixture
def special_table():
    return wilks.Table(
        pd.DataFrame({"-x": -np.arange(1.0, 9), "level": SPECIAL_NAMES}, SPECIAL_NAMES)
    )


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_csv_keeps_every_digit(fits, tmp_path):
    fits["curve"].summary().to_csv(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open() as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    table = fits["curve"].table()
    assert header[1:] == table.columns.tolist()
    assert rows == table.reset_index().to_numpy().tolist()


def test_csv_escapes_formulas_but_not_negative_numbers(special_table):
    header, *rows = csv.reader(io.StringIO(special_table.to_csv()))
    assert header == ["", "'-x", "level"]
    assert rows[0] == ["'=1+1", "-1.0", "'=1+1"]
    assert [row[0] for row in rows[1:]] == [*SPECIAL_NAMES[1:-1], "'@a"]


def test_markdown_keeps_names_as_text(special_table):
    lines = special_table.to_markdown().splitlines()
    assert len(lines) == 2 + len(SPECIAL_NAMES)
    assert {line.replace(r"\|", "").count("|") for line in lines} == {4}
    assert r"\<b\>bold\</b\>" in lines[3]
    assert r"50% \& \$5_x\$" in lines[5]


def test_latex_keeps_names_as_text(special_table):
    names = [line.split(" & ")[0].strip() for line in special_table.to_latex().splitlines()[4:-2]]
    assert names[3:6] == [r"50\% \& \$5\_x\$", r"\textbackslash{}input\{f\}", "{[}x{]}"]


def test_latex_typesets_numbers():
    frame = pd.DataFrame({"lower": [-np.inf], "estimate": [-2.5e-7], "p_value": [0.0]}, ["x"])
    row = wilks.Table(frame).to_latex().splitlines()[4]
    assert row == r"x & $-\infty$ & $-2.5\times10^{-7}$ & $<1\times10^{-16}$ \\"


def test_row_shares_its_decimals_and_keeps_a_small_numbers_sign():
    columns = ["estimate", "std_error", "lower", "upper"]
    frame = pd.DataFrame([[35, 2.5, 30, 40.156], [0.2, 0.1, 2e-5, 0.4]], columns=columns)
    assert [row[1:] for row in wilks.Table(frame).to_grid().rows] == [
        ["35.00", "2.50", "30.00", "40.16"],
        ["0.200", "0.100", "2e-05", "0.400"],
    ]
    assert wilks.Table(frame, decimals=1).to_grid().rows[0][1:] == ["35.0", "2.5", "30.0", "40.2"]


def test_comparison_takes_labels_and_decimals(fits):
    comparison = wilks.compare(fits, {"Ratio": "exp(Wind)"}, decimals=2)
    assert comparison.to_grid().rows[0] == ["Ratio", "0.95", "0.94"]


def test_html_keeps_names_as_text(special_table):
    page = PageParser(special_table._repr_html_())
    assert "b" not in page.tags
    assert page.texts.count("<b>bold</b>") == 2


def test_text_escapes_control_characters_and_aligns_wide_ones():
    lines = repr(wilks.Table(pd.DataFrame({"a": [1, 2]}, ["\x1b[2J", "東京"]))).splitlines()
    assert lines[1:] == [r"\x1b[2J  1", "東京     2"]


def test_notebooks_show_fits_summaries_and_diagnoses(fits):
    fit = fits["curve"]
    assert {"Solar.R", "s(Temp)", "Clusters"} <= set(PageParser(fit._repr_html_()).texts)
    assert "95%, wald, CR1" in PageParser(fit.summary(cov_type="CR1")._repr_html_()).texts
    assert {"Wind", "textbook_coverage"} <= set(PageParser(fit.diagnose()._repr_html_()).texts)


def test_targets_may_be_chosen_and_labelled(fits):
    fit, targets = fits["line"], {"Ratio": "exp(Temp)", "Slope": "Wind"}
    for table in (fit.table(targets), fit.conf_int(targets), fit.summary(targets).table):
        assert table.index.tolist() == ["Ratio", "Slope"]
        assert_array_equal(table["upper"], fit.table(["exp(Temp)", "Wind"])["upper"])


def test_any_result_frame_is_a_table(fits):
    path = wilks.Table(fits["curve"].sieve_path("s(Temp)", "Wind", sizes=[5, 8]))
    assert path.to_csv().splitlines()[2].startswith('8,"Wind",-0.0')
    assert repr(wilks.Table(fits["curve"].curve(at=[60.0]))).split()[0] == "Temp"
    with pytest.raises(wilks.OptionError, match="data frame"):
        wilks.Table(fits["line"])


def test_comparison_holds_each_fits_own_table(fits):
    comparison = wilks.compare(fits, alpha=0.1, method="wald")
    for name, fit in fits.items():
        expected = fit.table(alpha=0.1, method="wald")
        assert_array_equal(comparison.table[name].loc[expected.index], expected)
    assert comparison.table["line"].loc["Solar.R"].isna().all()
    lines = [line.split() for line in repr(comparison).splitlines()]
    assert ["Rows", "116", "111"] in lines
    assert lines[-1] == ["90%", "intervals", "in", "brackets", "(wald)."]
    assert comparison.to_latex().count(r"\midrule") == 2
    assert comparison.to_csv().startswith('"","line: estimate"')


def test_comparison_takes_expressions_that_some_fits_lack(fits):
    comparison = wilks.compare(fits.values(), ["exp(Temp)", "Wind"], show="std_error")
    assert comparison.table["(1)", "estimate"].notna().tolist() == [True, True]
    assert comparison.table["(2)", "estimate"].notna().tolist() == [False, True]
    assert f"({fits['line'].table().loc['Wind', 'std_error']:.4f})" in comparison.to_markdown()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"targets": "Wnd"}, "Wind"), ({"show": "intervals"}, "interval"), ({"alpha": 5}, "alpha")],
)
def test_comparison_names_invalid_input(fits, options, message):
    with pytest.raises(wilks.OptionError, match=message):
        wilks.compare(fits, **options)


def test_comparison_takes_stored_and_nonregular_fits(fits, tmp_path):
    stored = wilks.load(fits["line"].save(tmp_path / "line.wilks"))
    lasso = wilks.lasso("Ozone ~ Wind + Solar.R", wilks.datasets.airquality())
    table = wilks.compare({"stored": stored, "lasso": lasso}, ["Solar.R", "Temp"]).table
    assert table["stored", "estimate"].notna().tolist() == [False, True]
    assert table["lasso", "estimate"].notna().tolist() == [True, False]
    with pytest.raises(wilks.UnsupportedError, match="keep_data"):
        wilks.compare([stored, fits["line"]], "exp(Temp)")


def test_comparison_needs_several_fits_in_a_collection(fits):
    for given in (fits["line"], [], [fits["line"].table()]):
        with pytest.raises(wilks.OptionError, match="list or a dict"):
            wilks.compare(given)


def test_every_public_name_loads():
    assert "fit" in wilks.__all__
    assert all(getattr(wilks, name) is not None for name in wilks.__all__)


def test_labels_stay_distinct_and_cannot_reverse_a_line_or_start_a_formula():
    close = wilks.Table(pd.DataFrame({"estimate": [1.0, 2.0]}, [1234567.0, 1234568.0]))
    assert "1234567" in close.to_markdown()
    wide_equals = "\N{FULLWIDTH EQUALS SIGN}"
    text = wilks.Table(pd.DataFrame({"estimate": 1.0}, ["\u202eab", f"{wide_equals}1", "-3"]))
    assert all(
        "\u202e" not in rendered for rendered in (text.to_latex(), text._repr_html_(), str(text))
    )
    assert text.to_csv().splitlines()[2:] == [f'"\'{wide_equals}1",1.0', '"-3",1.0']
