"""A table of finished cells, in each format. Names and levels stay text in all of them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

type Formatter = Callable[[str], str]

CORRECTION_MARK = "†"

_LATEX_ESCAPES = {
    CORRECTION_MARK: r"\textsuperscript{\dag}",
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # At the start of a row these would be read as options of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_LATEX_NUMBER_ESCAPES = {ord(key): _LATEX_ESCAPES[key] for key in ("[", "]", CORRECTION_MARK)}
_CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Controls, line separators, surrogates, and the marks that would reverse the rest of a line."""
_NUMBER_PATTERN = re.compile(r"(?<![\w.])(-?)(?:(inf)|([\d.]+)(?:e([-+]\d+))?)(?!\w)")


def escape_control_characters(text: object) -> str:
    """Text on one line, with line breaks and terminal codes spelt out."""
    return _CONTROL_PATTERN.sub(lambda match: repr(match[0])[1:-1], str(text))


@dataclass(frozen=True)
class TextGrid:
    """Rows of text under a header.

    Attributes
    ----------
    texts : frozenset of int
        The columns that hold names. The others hold numbers, and are set to the right.
    footer : int
        How many of the last rows stand below a rule.
    note : str
        A footnote, which every format shows.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    texts: frozenset[int] = frozenset({0})
    footer: int = 0
    note: str = ""

    def to_text(self) -> str:
        lines = [[*map(escape_control_characters, line)] for line in (self.header, *self.rows)]
        output = ["  ".join(line).rstrip() for line in self._align_columns(lines)]
        if self.footer:
            output.insert(-self.footer, "")
        return "\n".join([*output, self.note] if self.note else output)

    def to_markdown(self) -> str:
        header, *rows = self._align_columns(self._format_cells(_escape_markdown, str), min_width=3)
        rule = [
            (":{}" if j in self.texts else "{}:").format("-" * (_measure_width(cell) - 1))
            for j, cell in enumerate(header)
        ]
        table = "".join(f"| {' | '.join(line)} |\n" for line in (header, rule, *rows))
        return f"{table}\n{_escape_markdown(self.note)}\n" if self.note else table

    def to_latex(self) -> str:
        lines = self._format_cells(_escape_latex, _format_latex_numbers)
        header, *rows = (" & ".join(line) + r" \\" for line in self._align_columns(lines))
        if self.footer:
            rows.insert(-self.footer, r"\midrule")
        alignment = "".join("l" if j in self.texts else "r" for j in range(len(self.header)))
        head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
        rows.append(r"\bottomrule")
        if self.note:
            note = rf"\footnotesize {_escape_latex(self.note)}"
            rows.append(rf"\multicolumn{{{len(self.header)}}}{{l}}{{{note}}} \\")
        return "\n".join([*head, *rows, r"\end{tabular}", ""])

    def _format_cells(self, format_text: Formatter, format_number: Formatter) -> list[list[str]]:
        formats = dict.fromkeys(self.texts, format_text)
        rows = [[formats.get(j, format_number)(c) for j, c in enumerate(row)] for row in self.rows]
        return [[*map(format_text, self.header)], *rows]

    def _align_columns(self, lines: list[list[str]], min_width: int = 0) -> list[list[str]]:
        widths = [max(min_width, *map(_measure_width, cells)) for cells in zip(*lines, strict=True)]

        def pad_cell(j: int, cell: str) -> str:
            padding = " " * (widths[j] - _measure_width(cell))
            return cell + padding if j in self.texts else padding + cell

        return [[pad_cell(j, cell) for j, cell in enumerate(line)] for line in lines]


def _measure_width(text: str) -> int:
    """The columns that text takes in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in spacing)


def _escape_markdown(text: str) -> str:
    # An underscore within a word is plain, and escaping it would clutter most names.
    return re.sub(
        r"[\\`*\[\]<>|~$&^@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_control_characters(text)
    )


def _escape_latex(text: str) -> str:
    escaped = escape_control_characters(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"-(?=-)", "-{}", escaped)


def _format_latex_numbers(text: str) -> str:
    """Numbers with true minus signs and powers of ten."""

    def typeset_number(match: re.Match[str]) -> str:
        sign, infinite, digits, power = match.groups()
        scale = rf"\times10^{{{int(power)}}}" if power else ""
        return "$" + sign + (r"\infty" if infinite else digits + scale) + "$"

    text = _NUMBER_PATTERN.sub(typeset_number, text)
    return text.replace("<$", "$<").translate(_LATEX_NUMBER_ESCAPES)
