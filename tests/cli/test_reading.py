import io
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter

from wilks.cli.options import ReadOptions
from wilks.cli.reading import read_table
from wilks.cli.referenced_columns import find_referenced_columns
from wilks.errors import WilksError, WilksWarning

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "y,x,g\n1.5,10,Köln\n-2.25,20,b\nNA,30,Köln\n1234.5,,b\n"
EXPECTED = {
    "y": [1.5, -2.25, None, 1234.5],
    "x": [10, 20, 30, None],
    "g": ["Köln", "b", "Köln", "b"],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]


def read_columns(path, formula="y ~ x + g", labels=(), **settings):
    used = find_referenced_columns(formula, labels=labels)
    table = read_table(path, used, ReadOptions(**settings)).convert(used)
    return {name: [None if pd.isna(v) else v for v in cells] for name, cells in table.items()}


@pytest.fixture
def write_text(tmp_path):
    def write_file(text, name="data [1].csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write_file


@pytest.fixture
def write_workbook(tmp_path):
    def write_file(**sheets):
        with pd.ExcelWriter(tmp_path / "book.XLSX", engine="xlsxwriter") as writer:
            for name, rows in sheets.items():
                pd.DataFrame(rows).to_excel(writer, sheet_name=name, header=False, index=False)
        return tmp_path / "book.XLSX"

    return write_file


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("\n", "\r\n", 2), {}),
        (CLEAN.replace("\n", "\n\n  \n") + ",,\n", {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("Köln", '"Köln"'), {}),
        (CLEAN.replace("ö", "o\u0308", 1), {}),
        (CLEAN.replace("-", "−"), {}),
        (CLEAN.replace("NA", "-9999.0"), {"missing": ["-9999"]}),
        (CLEAN.replace("NA", "n.d."), {"missing": ["n.d."]}),
        (CLEAN.replace("1234", '"1,234').replace(".5,,", '.5",,'), {"thousands": ","}),
        (CLEAN.replace(",,", ",NA,").replace(",", "  "), {"separator": "space"}),
        (CLEAN.replace(",,", ",NA,").replace(",", " "), {}),
        (CLEAN.replace(",Köln", ', "Köln"'), {}),
        (CLEAN.replace(",", "§"), {"separator": "§"}),
        (CLEAN.replace("b\n", "b,,\n", 1), {}),
        (CLEAN + "Source: a survey\n", {"skip": [6]}),
        (GERMAN.replace("1234", "1.234"), {"thousands": "."}),
        (GERMAN.replace("1234", "1\u00a0234"), {"decimal": ",", "thousands": "space"}),
    ],
)
def test_messy_file_equals_clean_file(write_text, text, settings):
    assert read_columns(write_text(text), **settings) == EXPECTED


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (GERMAN, "decimal comma"),
        ("Survey of 1998\n\n" + CLEAN, "names are on line 3"),
        ("Exported,by,someone\n" + CLEAN, "names are on line 2"),
        (CLEAN.replace("g\n", "g\nppb,m s-1,-\n"), "Line 2 holds units"),
    ],
)
def test_assumptions_are_reported(write_text, text, notice):
    with pytest.warns(WilksWarning, match=notice):
        assert read_columns(write_text(text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("y,x,g\n", "no rows of data"),
        ("1,2\n3,4\n", "Line 1 holds numbers"),
        ("y,x,x\n1,2,3\n", "more than one column 'x'"),
        (CLEAN.replace("\n-2.25", "\n\noops"), "Line 4, column 'y': 'oops' is not a number"),
        (CLEAN.replace("1.5,10", "oops,"), "Line 2, column 'y': 'oops'"),
        ('y,g\n1,a\n2,"\n3,"\n4,b\n', "Line 3 .*quotation mark"),
        ('y,g\n1,"a\n2,"b"\n4,"b"\n', "Line 2 .*quotation mark"),
        ('y,g\n1,a\n2,"b\n', "Line 3 .*quotation mark"),
        ("y,x\n1,5,2\n2,5,3\n", "Line 2 has 3 cell"),
        ("y;x\n1;1.234\n2;5.678\n", "Line 2, column 'x'.*--decimal . or --thousands ."),
        ("y\tx\n1\t987\n2\t1.230\n", "Line 3, column 'x'.*--decimal . or --thousands ."),
        ("y;x;z\n1;1.234;12.345,6\n", "'1.234' is not a number.*--thousands"),
        ("y;x;z\n1;1.234;1.234.567\n", "'1.234' is not a number.*--thousands"),
        ('y,x,items\n1,"1,234","1,2"\n', "'1,234' is not a number.*--thousands"),
        ("y,x\n1,2024-01-31 12:00Z\n2,2024-01-31 13:00\n", "Line 3, column 'x'.*time zone"),
        ("y,g\n1,BW\n2,NA\n3,ZA\n", "Line 3, column 'g'.*--missing NA.*--missing ''"),
        (CLEAN + "1,2\n", "Line 6 has 2 cell.*--skip 6"),
        (CLEAN + "1,5,2,b\n", "Line 6 has 4 cell"),
        (CLEAN + '1,2,"b\n3,4,c\n', "Line 6 .*quotation mark"),
        ('y,x\n"1,234",1\n5,2\n', "'1,234'.*--thousands \",\" or --decimal ','"),
        ("y,x\n1,12:30\n2,8:15\n", "Line 2, column 'x'.*--date-format .*%H:%M or %M:%S"),
        ("y,x\n12%,1\n15%,2\n", "'12%' is not a number"),
        ("y,x\n1,01/02/2024\n2,02/02/2024\n", "Line 2, column 'x'.*--date-format"),
        ("y,x\n1,2024-01-31\n2,soon\n3,2024-02-01\n", "Line 3, column 'x': 'soon' is not a date"),
    ],
)
def test_names_the_cause(write_text, text, message):
    with warnings.catch_warnings(action="ignore"), pytest.raises(WilksError, match=message):
        read_columns(write_text(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_not_guessed(write_text, encoding):
    path = write_text(CLEAN, encoding=encoding)
    with pytest.raises(WilksError, match=f"--encoding {encoding}"):
        read_columns(path)
    assert read_columns(path, encoding=encoding) == EXPECTED


def test_non_numeric_text_matters_only_in_a_column_used_as_numbers(write_text):
    path = write_text("y,x,k\n1,1,1\n2,2,2\n3,3,3+\n")
    assert read_columns(path, "y ~ s(x, k=3)")["x"] == [1, 2, 3]
    assert read_columns(path, "y ~ x", labels=["k"])["k"] == ["1", "2", "3+"]
    assert read_columns(path, "y ~ k", factor=["k"])["k"] == ["1", "2", "3+"]
    for formula in ("y ~ log(k)", "y ~ `k`", "y ~ .", "y ~ I(k==1)"):
        with pytest.raises(WilksError, match="Line 4, column 'k'"):
            read_columns(path, formula)


def test_non_numeric_text_late_in_a_long_file_is_found(write_text):
    with pytest.raises(WilksError, match="Line 5002, column 'x'"):
        read_columns(write_text("y,x\n" + "1,2\n" * 5000 + "1,two\n"))


def test_ranges_booleans_and_dates(write_text):
    path = write_text("y,x,g\nTRUE,01/02/2024,18-24\nfalse,,25-34\n")
    assert read_columns(path, date_format="%d/%m/%Y") == {
        "y": [True, False],
        "x": [pd.Timestamp("2024-02-01"), None],
        "g": ["18-24", "25-34"],
    }


@pytest.mark.parametrize("position", [0, 199, 200, 999])
def test_line_numbers_count_the_lines_of_a_quoted_cell(tmp_path, position):
    table = pd.DataFrame({"y": [*range(1000), "oops"], "g": "a"})
    table.loc[position, "g"] = "b\n\n1,c"
    table.to_csv(path := tmp_path / "long.csv", index=False)
    with pytest.warns(WilksWarning, match=f"first on line {position + 2}"):
        assert read_columns(path, "y ~ g", missing=["oops"])["g"] == table["g"].tolist()
        with pytest.raises(WilksError, match="Line 1004, column 'y'"):
            read_columns(path)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_r_row_names_have_no_header_cell(write_text, separator):
    text = '"y"|"g"\n"Fiat 128"|1.5|"NA"\n"2"|NA|"a, b"\n"7"|3|NA\n'.replace("|", separator)
    with pytest.warns(WilksWarning, match="row's name"):
        table = read_columns(write_text(text))
    assert (table["y"], table["g"]) == ([1.5, None, 3], ["NA", "a, b", None])


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ('"","y","g"\n"1",1,"BW"\n"2",2,NA\n', {}, None),
        ('"","y","g"\n"1",1,"BW"\n"2",2,"NA"\n', {}, "NA"),
        ('"y","g"\n"1","north"\n"2","NA"\n', {}, None),
        ("y,g\n1,BW\n2,NA\n", {"missing": ["NA"]}, None),
        ("y,g\nNA,BW\n2,NA\n", {"missing": [""]}, "NA"),
    ],
)
def test_na_is_a_label_or_missing(write_text, text, settings, expected):
    assert read_columns(write_text(text), **settings)["g"][1] == expected


def test_semicolon_file_may_prove_its_decimal_point(write_text):
    assert read_columns(write_text("y;x\n0.5;1.234\n2;5.678\n"))["x"] == [1.234, 5.678]
    assert read_columns(write_text("y;x\n1;1.234\n2;5.678\n"), thousands=".")["x"] == [1234, 5678]


def test_times_keep_their_zone_or_lack_of_one(write_text):
    table = read_columns(write_text("y,x,g\n27:30:00,2024-01-31T12:00+09:00,2024-01-31 12:00\n"))
    assert table == {
        "y": [pd.Timedelta(hours=27.5)],
        "x": [pd.Timestamp("2024-01-31 03:00", tz="UTC")],
        "g": [pd.Timestamp("2024-01-31 12:00")],
    }


@pytest.mark.parametrize(
    ("cell", "date_format", "seconds"),
    [("12:30", "%H:%M", 45_000), ("12:30", "%M:%S", 750), ("1:00 PM", "%I:%M %p", 46_800)],
)
def test_time_without_seconds_takes_a_format(write_text, cell, date_format, seconds):
    table = read_columns(write_text(f"y,x\n1,{cell}\n"), date_format=date_format)
    assert table["x"] == [pd.Timedelta(seconds=seconds)]


def test_workbook_durations_times_and_dates(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "times.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["y", "x", "g"])
        columns = {"[h]:mm:ss": [0.125, 1.5], "hh:mm": [0, 0.75], "d/m/yy h:mm": [45322, 45322.5]}
        for index, (number_format, days) in enumerate(columns.items()):
            sheet.write_column(1, index, days, book.add_format({"num_format": number_format}))
    assert read_columns(tmp_path / "times.xlsx") == {
        "y": [pd.Timedelta(hours=3), pd.Timedelta(hours=36)],
        "x": [pd.Timedelta(0), pd.Timedelta(hours=18)],
        "g": [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-01-31 12:00")],
    }


def test_invisible_characters_make_no_new_level(write_text):
    path = write_text("y,g\n1,a b\n2,a\u00a0b\n3,a b\0\n")
    assert read_columns(path, "y ~ g")["g"] == ["a b"] * 3


def test_single_column(write_text):
    assert read_columns(write_text("x\n1.5\nNA\n3\n")) == {"x": [1.5, None, 3]}


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert read_columns(Path("-")) == EXPECTED


def test_parquet(tmp_path):
    path = tmp_path / "data [1].parquet"
    pd.DataFrame(EXPECTED).fillna({"y": -9999}).to_parquet(path)
    assert read_columns(path, missing=["-9999"]) == EXPECTED


def test_workbook(write_workbook):
    assert read_columns(write_workbook(data=ROWS)) == EXPECTED
    path = write_workbook(notes=[["About these data"]], data=ROWS, later=ROWS[:2])
    with pytest.warns(WilksWarning, match="sheet 'data'"):
        assert read_columns(path) == EXPECTED
    assert read_columns(path, sheet="later")["y"] == [1.5]
    with pytest.raises(WilksError, match="Did you mean 'later'"):
        read_columns(path, sheet="latr")
    with pytest.raises(WilksError, match="Line 6, column 'x': 'oops'"):
        read_columns(write_workbook(data=[*ROWS, [1, "oops", "b"]]))


@pytest.mark.parametrize(("name", "kind"), [("a.parquet", "Parquet"), ("a.xlsx", "workbook")])
def test_file_with_wrong_extension(write_text, name, kind):
    with pytest.raises(WilksError, match=kind):
        read_columns(write_text(CLEAN, name))


def test_names_are_unquoted_as_the_formula_does(write_text):
    path = write_text("y,a`b,exp\n1,2,n.d.\n3,4,5\n")
    assert read_columns(path, r"exp(y) ~ `a\`b`") == {
        "y": [1, 3],
        "a`b": [2, 4],
        "exp": [None, None],
    }
