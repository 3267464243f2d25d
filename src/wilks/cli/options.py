"""The options that subcommands share, their validation, and groups of options as dataclasses."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wilks.errors import OptionError
lazy from wilks.cli.reading.notation import NUMBER_LIKE
lazy from wilks.report.files import protect_inputs, validate_output_path
lazy from wilks.storage.archive import FORMAT

_NAMED_MARKS = {"tab": "\t", "\\t": "\t", "space": " "}

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file; - for standard input.",
    ),
]
Where = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="Use only these rows, as in 'x > 0 & y != 2'. Repeatable."),
]
Alpha = Annotated[float, Option(metavar="LEVEL", help="One minus the intervals' coverage.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of the summary.")]


def define_option(metavar: str | None, description: str, default: Any = None) -> Any:
    """A dataclass field that `expand_option_groups` turns into the option of the same name."""
    return field(default=default, metadata={"metavar": metavar, "help": description})


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter of ``command`` as one option for each of its fields."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if not is_dataclass(parameter.annotation):
            parameters.append(parameter)
            continue
        groups[name] = parameter.annotation
        for each in fields(parameter.annotation):
            flag = "--" + each.name.replace("_", "-")
            option = Option(each.default or None, flag, **each.metadata)
            expanded = parameter.replace(name=each.name, default=option, annotation=each.type)
            parameters.append(expanded)

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, group in groups.items():
            values = {each.name: arguments.pop(each.name) for each in fields(group)}
            given = {key: value for key, value in values.items() if value is not None}
            arguments[name] = group(**given)  # type: ignore[operator]
        command(**arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


@dataclass(kw_only=True)
class ReadOptions:
    """How the input file is written; None leaves the choice to the reader."""

    missing: list[str] = define_option("CODE", "Read as missing, as in -9999. Repeatable.", ())
    factor: list[str] = define_option("COLUMN", "Read this column as labels. Repeatable.", ())
    skip: list[int] = define_option("LINE", "Leave out this line, counted from 1. Repeatable.", ())
    separator: str | None = define_option("CHAR", "The delimiter: one character, 'tab' or 'space'.")
    decimal: str | None = define_option("CHAR", "The decimal mark: '.' or ','.")
    thousands: str | None = define_option("CHAR", "The mark between thousands, or 'space'.")
    date_format: str | None = define_option("FORMAT", "How dates are written, such as %d/%m/%Y.")
    encoding: str = define_option("NAME", "The text encoding, such as cp1252 or utf-16.", "utf-8")
    sheet: str | None = define_option("NAME", "The sheet of a workbook.")

    def __post_init__(self) -> None:
        self.separator = _parse_mark("--separator", self.separator)
        self.thousands = _parse_mark("--thousands", self.thousands)
        if min(self.skip, default=1) < 1:
            raise OptionError(f"--skip counts lines from 1, so {min(self.skip)} is invalid.")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"--decimal is '.' or ',', not '{self.decimal}'.")
        if self.decimal is None and self.thousands in (".", ","):
            self.decimal = "," if self.thousands == "." else "."
        if self.decimal is not None and self.decimal == self.thousands:
            raise OptionError("--decimal and --thousands must be different marks.")

    @property
    def declared_codes(self) -> list[str] | None:
        """The library's ``missing``, which disables code detection; a word like n.d. must not."""
        has_number = any(code == "NA" or NUMBER_LIKE.fullmatch(code) for code in self.missing)
        return list(self.missing) if has_number else None


def _parse_mark(option: str, text: str | None) -> str | None:
    if text is None:
        return None
    mark = _NAMED_MARKS.get(text, text)
    if len(mark) != 1 or mark.isalnum() or mark in '"\r\n':
        raise OptionError(f"{option} takes one mark, 'tab' or 'space', not '{text}'.")
    return mark


def validate_outputs(outputs: Mapping[str, Path | None], *inputs: Path) -> None:
    """Refuse an output, by its option, that is an input or another output, or has no directory."""
    protect_inputs(*("/dev/stdin" if path == Path("-") else path for path in inputs))
    options: dict[Path, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        try:
            kind = FORMAT if option == "--save" else None
            target = validate_output_path(path, replaceable_kind=kind)
        except OptionError as error:
            raise OptionError(f"{option}: {error}") from error
        if path == Path("-") or not target.parent.is_dir():
            raise OptionError(f"{option} needs a file in a directory that exists, not '{path}'.")
        if (other := options.setdefault(target, option)) != option:
            raise OptionError(f"{option} '{path}' is also the file of {other}. Choose another.")
