"""What subcommands print: notices, errors in the terms of the command line, and strict JSON."""

import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from typer import echo

from wilks.errors import DataError, WilksWarning

_OPTION_ADVICE = (
    (r"(?:pass|fit with) missing=\[\]", "add --missing NA"),
    (r"(?:pass|fit with) missing=\[(.+?)\]", r"add --missing \1"),
    (r"(Column ('.+?') has labels.*)make the column categorical", r"\1add --factor \2"),
    (r"^(Line (\d+)\b.*Remove it)", r"\1, or add --skip \2"),
)


@contextmanager
def translate_data_errors(lines: Sequence[int] | None) -> Iterator[None]:
    """Name options instead of keywords, and the file's ``lines`` instead of rows counted from 1."""

    def format_line(match: re.Match[str]) -> str:
        index = int(match[2]) - 1
        if lines is None or not 0 <= index < len(lines):
            return match[0]
        return f"{'Line' if match[1] == 'R' else 'line'} {lines[index]}"

    try:
        yield
    except DataError as error:
        message = re.sub(r"(?<![\w'])([Rr])ow (\d+)\b", format_line, str(error))
        for pattern, advice in _OPTION_ADVICE:
            message = re.sub(pattern, advice, message)
        raise DataError(message) from error


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Defer warnings, so that a run that fails prints its error alone.

    The list is filled when the block ends, with each distinct sentence once.
    """
    notices: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WilksWarning)
        yield notices
    notices.extend(dict.fromkeys(str(warning.message) for warning in caught))


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        echo(f"wilks: note: {notice}", err=True)


def print_json(document: dict[str, object]) -> None:
    """Print JSON that any parser reads: NaN is null, and an infinity is a string.

    An infinite confidence limit is a result, unlike an undefined number, so the two differ.
    """
    constants = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
    echo(json.dumps(json.loads(json.dumps(document), parse_constant=constants.get), indent=2))
