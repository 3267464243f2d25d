"""Run the workloads and print each measurement beside its target."""

import argparse
import importlib
import pkgutil
import sys

from benchmarks import workloads
from benchmarks.harness import HEADER, SURVEY, WORKLOADS


def main() -> int:
    for module in pkgutil.iter_modules(workloads.__path__, f"{workloads.__name__}."):
        importlib.import_module(module.name)
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time wilks and its peers on one thread. Exits with 1 if a target is missed. "
        "R is found through $RSCRIPT, or else as Rscript on the PATH.",
        epilog="workloads: " + ", ".join(WORKLOADS),
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all but the survey")
    parser.add_argument("--survey", action="store_true", help="run the survey of untuned inputs")
    options = parser.parse_args()
    names = options.names or [name for name in WORKLOADS if (name in SURVEY) == options.survey]
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"no workload is called {unknown[0]}; choose from {', '.join(WORKLOADS)}")

    print(HEADER)
    failed = False
    for name in names:
        for result in WORKLOADS[name]():
            print(f"{result}  {'ok' if result.passed else 'MISSED'}", flush=True)
            failed |= not result.passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
