"""Make the figures of docs/gallery.md, and print their numbers.

    python -m validation.gallery [--share 0.1] [--checkpoints DIR] [--out DIR] [FIGURE ...]

The exit status is 1 if a table's column `holds` has a false entry.
"""

import argparse
import sys
from pathlib import Path

import wilks
from validation.gallery import critical, exact, index, penalty, persistence, rates, ratio
from validation.gallery.common import Runner
from wilks.report.figures.layout import NotebookFigure

FIGURES = {
    "critical": critical.make_figure,
    "exact": exact.make_figure,
    "penalty": penalty.make_figure,
    "index": index.make_figure,
    "rates": rates.make_figure,
    "persistence": persistence.make_figure,
    "ratio": ratio.make_figure,
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FIGURE", help=", ".join(FIGURES))
    parser.add_argument("--share", type=float, default=1, help="the fraction of replicates to run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--checkpoints", type=Path, help="a directory for finished replicates")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "docs/gallery")
    options = parser.parse_args(arguments)
    if set(options.names) - set(FIGURES):
        parser.error(f"the figures are {', '.join(FIGURES)}")
    if not 0 < options.share <= 1000:
        parser.error("--share must be above 0 and at most 1000")
    run, failed = Runner(options.share, options.seed, options.workers, options.checkpoints), []
    try:
        for directory in filter(None, [options.out, options.checkpoints]):
            directory.mkdir(parents=True, exist_ok=True)
        for name in options.names or FIGURES:
            figure = NotebookFigure()
            table = FIGURES[name](run, figure)
            (options.out / f"{name}.png").write_bytes(figure.to_png(90))
            print(f"{name}\n{table.to_string(float_format='{:.4g}'.format)}\n", flush=True)
            if "holds" in table and not table["holds"].all():
                failed.append(name)
    except (OSError, wilks.WilksError) as error:
        parser.error(str(error))
    if failed:
        print(f"Inconsistent with theory: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
