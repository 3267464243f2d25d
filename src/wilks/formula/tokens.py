"""The tokens of formulas and expressions."""

import re
from typing import NamedTuple

from wilks.errors import FormulaError

MAX_CHARACTERS = 50_000
"""Bounds the time that parsing a formula or an expression can take."""

NAME_PATTERN = r"(?:[^\W\d]|\.(?!\d))[\w.]*"

_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{NAME_PATTERN})
    |(?P<quoted>`(?:[^`\\]|\\.)+`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<operator>\*\*|[<>=!]=|%in%|[-+*/^<>=!&|~:,()\[\]])
    |(?P<other>\S)""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """A number, name, quoted (name), string or operator, and where it starts."""

    kind: str
    text: str
    start: int


def scan_tokens(text: str) -> list[Token]:
    """Split any text into tokens. A character that has no meaning is of the kind "other"."""
    return [Token(str(m.lastgroup), m.group(), m.start()) for m in _TOKEN.finditer(text)]


def tokenize(text: str) -> list[Token]:
    """Split text into tokens, refusing any character that has no meaning."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula or expression is text, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise FormulaError(
            f"The text has {len(text):,} characters and the limit is {MAX_CHARACTERS:,}. "
            "Use shorter column names, or '.' for all other columns."
        )
    tokens = scan_tokens(text)
    if token := next((token for token in tokens if token.kind == "other"), None):
        advice = "Put a column name with such characters in backticks."
        if token.text in "`'\"":
            advice = "Close the quotation."
        elif text.startswith("%%", token.start):
            advice = "For a remainder use mod(x, 2)."
        location = f"at character {token.start + 1} of {format_excerpt(text)}"
        raise FormulaError(f"Cannot read {token.text!r} {location}. {advice}")
    return tokens


def quote(text: str, mark: str) -> str:
    """Text between quotation marks, such that `unquote` gives it back."""
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def unquote(text: str) -> str:
    """The content of a string or of a name in backticks."""
    return re.sub(r"""\\([\\`'"])""", r"\1", text[1:-1])


def format_excerpt(text: str) -> str:
    """Text for a message, truncated to 100 characters."""
    return f"'{text.strip()}'" if len(text) <= 100 else f"'{text[:97]}...'"
