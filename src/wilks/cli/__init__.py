"""The ``wilks`` command. Each subcommand is one module, registered here.

Subcommands import NumPy, pandas and the models only when they run, so that help is immediate.
"""

import atexit
import gc
import io
import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperCommand

from wilks.cli import causal, fit, predict, study
from wilks.cli.model_options import expand_repeated_options
from wilks.errors import OptionError, WilksError

__all__ = ["main"]

USER_ERROR_STATUS = 2


class StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one, which would replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                option = parameter.opts[0]
                raise OptionError(f"{option} takes one value, not {count}. Give it once.")
        return super().parse_args(ctx, args)


app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
DESIGN_COMMANDS = causal.treatment_effect, causal.discontinuity, causal.event_study
for subcommand in (fit.fit, *DESIGN_COMMANDS, predict.predict, study.study):
    app.command(cls=StrictCommand)(subcommand)


def _print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"wilks {version('wilks')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Semiparametric regression with intervals that cover."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status.

    Parameters
    ----------
    arguments
        The words after ``wilks``; by default those of this process.

    Examples
    --------
    >>> main(["fit", "no-such-file.csv", "y ~ x"])
    2
    """
    if arguments is None:
        # The process is ours. Searching the libraries' objects for garbage, while they load and
        # again at exit, would take a quarter of a short run.
        gc.set_threshold(10_000, 100, 100)
        atexit.register(gc.freeze)
    argv = expand_repeated_options(sys.argv[1:] if arguments is None else arguments)
    try:
        if sys.stdout is None:
            raise OptionError("Standard output is closed. Send it to a file or a pipe.")
        if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase) and arguments is None:
            # Under PYTHONUNBUFFERED a partial write to a full disk would pass for a whole one.
            sys.stdout = os.fdopen(1, "w", encoding=sys.stdout.encoding, closefd=False)
        return app(args=argv, prog_name="wilks", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = f"{error.format_message()} (Add --help to see the usage.)"
    except WilksError as error:
        message = str(error)
    except (OSError, SystemExit) as error:
        # Typer turns a closed pipe into an exit with status 1.
        cause = error.__context__ if isinstance(error, SystemExit) else error
        if not isinstance(cause, OSError):
            raise
        target = f"use '{cause.filename}'" if cause.filename else "write the output"
        message = f"Cannot {target}: {cause.strerror or cause}."
        if arguments is None:  # Or Python would report the same error again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with suppress(OSError):
        typer.echo(f"wilks: {message}", err=True)
    return USER_ERROR_STATUS
