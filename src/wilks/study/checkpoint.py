"""A study's finished replicates on disk: one line of JSON each, appended as they end."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from wilks.errors import OptionError
from wilks.report.files import translate_write_errors, validate_output_path
from wilks.study.replicate import DrawError, Experiment, Replicate

FORMAT = "wilks study 1"
REPLAY_COUNT, DISCRETE_REPLAY_COUNT = 3, 50
"""The replicates of each size that are rerun. Discrete results can agree by chance."""

REPLAY_TOLERANCE = 1e-7
"""The relative tolerance of a rerun, since another processor may round differently."""


class Checkpoint:
    """The file of one experiment."""

    def __init__(self, path: Path, experiment: Experiment) -> None:
        self._path = path
        self._experiment = experiment
        self._header = json.dumps({"format": FORMAT, "seed": experiment.seed}).encode() + b"\n"

    def resume(self) -> list[Replicate]:
        """The stored replicates, once they are known to come from this experiment."""
        validate_output_path(self._path)
        # Opened for writing too, so that a path that cannot take results fails at once.
        with translate_write_errors(self._path), self._path.open("a+b") as file:
            file.seek(0)
            content = file.read()
            if self._header.startswith(content):
                file.write(self._header[len(content) :])
                return []
        # An interruption may have cut the last line short.
        complete_lines = content[: content.rfind(b"\n") + 1]
        stored = self._parse_replicates(complete_lines)
        for n in dict.fromkeys(replicate.n for replicate in stored):
            self._verify_by_replay([replicate for replicate in stored if replicate.n == n])
        with self._path.open("r+b") as file:
            file.truncate(len(complete_lines))
        return stored

    def record_replicates(self, replicates: Iterable[Replicate]) -> Iterator[Replicate]:
        """Yield each replicate after appending it to the file."""
        for replicate in replicates:
            with translate_write_errors(self._path), self._path.open("ab") as file:
                file.write(json.dumps(asdict(replicate)).encode() + b"\n")
            yield replicate

    def _parse_replicates(self, content: bytes) -> list[Replicate]:
        try:
            header, *records = map(json.loads, content.splitlines())
            file_format, seed = header["format"], header["seed"]
            stored = [Replicate(**record) for record in records]
        except (ValueError, KeyError, TypeError) as error:
            raise self._build_error("is not a study's checkpoint, or is corrupt") from error
        if file_format != FORMAT:
            raise self._build_error(f"has the format '{file_format}', not '{FORMAT}'")
        if seed != self._experiment.seed:
            raise self._build_error(f"is of a different study, with seed={seed}")
        return stored

    def _verify_by_replay(self, stored: Sequence[Replicate]) -> None:
        """Compare results, since a hash of the source would miss a change in a callee."""
        succeeded = [replicate for replicate in stored if not replicate.failure]
        discrete = len({str(replicate.rows) for replicate in succeeded}) < len(succeeded)
        count = min(len(succeeded), DISCRETE_REPLAY_COUNT if discrete else REPLAY_COUNT)
        selected = [succeeded[i] for i in np.linspace(0, len(succeeded) - 1, count, dtype=int)]
        # A failure that no longer happens means that the analysis has been fixed.
        failed = [replicate for replicate in stored if replicate.failure]
        for old in selected + failed[:REPLAY_COUNT]:
            try:
                new = self._experiment.run_replicate(old.n, old.number)
            except DrawError as error:
                raise self._build_error(f"is of a different study, with n={old.n}") from error
            if not _is_reproduced(old, new):
                raise self._build_error(
                    f"is of a different study: replicate {old.number} now gives another result "
                    "(as it also does if draw or analyse uses unseeded random numbers)"
                )

    def _build_error(self, reason: str) -> OptionError:
        return OptionError(f"The file '{self._path}' {reason}. Name another, or delete it.")


def _is_reproduced(old: Replicate, new: Replicate) -> bool:
    if [row[:2] for row in old.rows] != [row[:2] for row in new.rows]:
        return False
    before, after = ([row[2:] for row in replicate.rows] for replicate in (old, new))
    return np.allclose(before, after, rtol=REPLAY_TOLERANCE, atol=0, equal_nan=True)
