"""The text formats of numbers, dates and missing values."""

import re
import unicodedata
from collections.abc import Iterable

SAMPLED_ROWS = 200
"""The header, the separator and the decimal mark are inferred from this many leading rows."""

MISSING_TOKENS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null"})

NUMBER_LIKE = re.compile(r"[-+−(<>~$€£¥\s]*[.,]?\d[\d.,'’\s]*(?:[eE][-+−]?\d+)?[-)%$€£¥\s]*")
"""Text that resembles a number, whether or not it can be parsed as one."""

ISO_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d.*)?")
DATE_LIKE = re.compile(
    r"(?:\d{1,4}([-/.])\d\d?\1\d{1,4}"  # 31/01/2024
    r"|\d\d?[- ][^\W\d]{3,9}\.?[- ]\d{2,4}"  # 31 Jan 2024
    r"|[^\W\d]{3,9}\.? \d\d?, \d{4})"  # Jan 31, 2024
    r"(?:[T ]\d.*)?"
)
ZONE_SUFFIX = r"[T ]\d[\d:.,]* ?(?:Z|[-+][\d:]+)$"
DURATION = re.compile(r"-?(?:\d{1,5} days?,? \+?)?\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?")
TIME_LIKE = re.compile(rf"{DURATION.pattern}|\d+:[0-5]\d(?::\d\d)?(?: ?[APap][Mm])?")
WORD = re.compile(r"[^\W\d]{3}")
INTEGER = re.compile(r"[-+]?\d{1,100}")
ROUNDED = re.compile(r"\d[.,]\d{4,}[eE]\+(?:1[1-9]|[2-9]\d)")
SCIENTIFIC = re.compile(r"-?\d(?:\.\d+)?e[-+]\d\d")
"""As R writes 100000."""

REGION = re.compile("[A-Z]{2}|EMEA|APAC|LATAM")
"""Labels among which NA may be Namibia or North America."""

_DECIMAL_PROOF = re.compile(
    r"[-+−]?(?![1-9]\d{0,2}[.,]\d{3}$)(?:\d+(?P<decimal>[.,])\d+(?:[eE][-+]?\d+)?"
    r"|[1-9]\d{0,2}(?P<grouping>[.,])\d{3}(?:(?P=grouping)\d{3})*(?:(?!(?P=grouping))[.,]\d+)?)"
)
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_ODD_SPACE = re.compile(f"[{_SPACES.lstrip(' ')}\0]")


def normalize_text(cell: str) -> str:
    """A name or label in NFC, stripped, with no-break spaces and NUL as spaces."""
    return unicodedata.normalize("NFC", _ODD_SPACE.sub(" ", cell).strip())


def find_decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves, which 1,234 and 1.234 do not.

    Examples
    --------
    >>> find_decimal_marks(["1,234", "7,5", "1.234.567"]), find_decimal_marks(["1,234", "7"])
    ({','}, set())
    """
    return {
        mark
        for cell in cells
        if "." in cell or "," in cell
        for mark, grouping in (".,", ",.")
        if (match := _DECIMAL_PROOF.fullmatch(cell.strip()))
        and (match["decimal"] == mark or match["grouping"] == grouping)
    }


class NumberFormat:
    """One way to write numbers. Thousands must be groups of three, so that 1,5 is never 15.

    Examples
    --------
    >>> german = NumberFormat(decimal=",", thousands=".")
    >>> german.parse("-1.234,5"), german.parse("1.5")
    (-1234.5, None)
    """

    def __init__(self, *, decimal: str, thousands: str | None = None) -> None:
        self.decimal = decimal
        marks = _SPACES if thousands == " " else thousands or ""
        integer = rf"(?:[1-9]\d{{0,2}}(?:[{re.escape(marks)}]\d{{3}})+|\d+)" if marks else r"\d+"
        point = re.escape(decimal)
        self._pattern = re.compile(
            rf"[-+−]?(?:(?:{integer}(?:{point}\d*)?|{point}\d+)(?:e[-+−]?\d+)?|inf|infinity)",
            re.IGNORECASE,
        )
        self.translation = str.maketrans(f"{decimal}−", ".-", marks)

    def parse(self, cell: str) -> float | None:
        """The number in a cell, or None."""
        return float(cell.translate(self.translation)) if self._pattern.fullmatch(cell) else None
