"""``wilks study``: a Monte Carlo study from a Python file."""

import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from wilks.cli.options import Json, validate_outputs
from wilks.cli.output import collect_notices, print_json
from wilks.errors import OptionError
from wilks.options import validate_reps
lazy from wilks.study import run

_MAX_WORKERS = 1024
"""Keeps a mistyped --workers from exhausting the process table."""


def study(
    script: Annotated[
        Path,
        Argument(
            metavar="SCRIPT",
            exists=True,
            dir_okay=False,
            help="A Python file that defines draw and analyse, and perhaps truth and n. It is run.",
        ),
    ],
    *,
    n: Annotated[
        list[int] | None, Option("--n", metavar="SIZE", help="A sample size. Repeatable.")
    ] = None,
    reps: Annotated[int, Option(metavar="COUNT", help="Replicates at each size.")] = 1000,
    seed: Annotated[int, Option(metavar="NUMBER", help="Fixes every replicate.")] = 0,
    workers: Annotated[int, Option(metavar="COUNT", help="Processes; -1 is one a core.")] = 1,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep finished replicates here, and resume.")
    ] = None,
    json: Json = False,
) -> None:
    """Measure bias, error, coverage and width for the draw and analyse in SCRIPT."""
    validate_reps(reps, minimum=1)
    if workers > _MAX_WORKERS:
        raise OptionError(f"--workers is at most {_MAX_WORKERS}. Use -1 for one process a core.")
    validate_outputs({"--checkpoint": checkpoint}, script)
    # As `python SCRIPT` does, so that the script can import modules in its directory.
    sys.path.insert(0, str(script.resolve().parent))
    # What the script prints must not end up in the JSON.
    redirect = redirect_stdout(sys.stderr if json else sys.stdout)
    with redirect:
        namespace = _load_script(script)
    # The summary and the JSON list the failures, which is all that a study warns of.
    with collect_notices(), redirect:
        result = run(
            namespace["draw"],
            namespace["analyse"],
            truth=namespace.get("truth"),
            n=n or namespace.get("n"),
            reps=reps,
            seed=seed,
            workers=workers,
            checkpoint=checkpoint,
        )
    if not json:
        echo(result)
        return
    table = result.table()
    has_several_sizes = "n" in table.index.names and len(table.index.unique("n")) > 1
    document = {
        "reps": reps,
        "seed": seed,
        "table": _to_nested_dict(table),
        "rates": _to_nested_dict(result.rates()) if has_several_sizes else {},
        "failures": result.failures.to_dict("records"),
    }
    print_json(document)


def _to_nested_dict(table: Any) -> dict[str, Any]:
    """A table as dicts within dicts, one depth for each level of its index."""
    if table.index.nlevels == 1:
        return table.to_dict(orient="index")
    return {
        key: _to_nested_dict(rows.droplevel(0)) for key, rows in table.groupby(level=0, sort=False)
    }


def _load_script(script: Path) -> dict[str, Any]:
    try:
        namespace = runpy.run_path(str(script))
    except Exception as error:
        raise OptionError(
            f"'{script}' does not run: {type(error).__name__}: {error}. "
            f"Run 'python {script}' to see where."
        ) from error
    for name in ("draw", "analyse"):
        if name not in namespace:
            raise OptionError(
                f"'{script}' does not define '{name}'. It needs draw(rng, n) and analyse(data)."
            )
    return namespace
