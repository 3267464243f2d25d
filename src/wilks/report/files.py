"""The one guard of every output file: inputs and read-only files are kept, and writes are atomic.

Inputs are recorded for the whole process, since a data frame of results does not know its source.
"""

import errno
import glob
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from dask.dataframe.dask_expr.io.parquet import ReadParquet
lazy from dask.delayed import Delayed
lazy from dask.task_spec import Task
lazy from fsspec.core import OpenFile

from wilks.errors import OptionError
from wilks.options import to_path

type Destination = str | os.PathLike[str]

OUTPUT_SUFFIXES = (".wilks", ".html", ".csv", ".md", ".tex")
"""An input directory holds Parquet files, so files with these suffixes in it are no inputs."""

_inputs: dict[object, str] = {}
"""From the resolved path and the identity of each input file to its kind."""


def protect_inputs(*sources: Any, kind: str = "data") -> None:
    """Record paths, directories, glob patterns or Dask DataFrames as inputs of ``kind``."""
    for source in sources:
        for file in _list_files(source):
            with suppress(OSError):
                _inputs.update(dict.fromkeys(_identify_file(file), kind))


def validate_output_path(path: Destination, *, replaceable_kind: str | None = None) -> Path:
    """The resolved ``path``, unless it is read-only, no regular file, or an input.

    An input of ``replaceable_kind`` is accepted.
    """
    target = Path(os.path.realpath(to_path(path)))
    if not os.path.exists(target):
        _inputs.pop(str(target), None)
        return target
    mode = target.stat().st_mode
    if not stat.S_ISREG(mode):
        raise OptionError(f"Cannot write '{path}', which is not a file. Give a file's name.")
    if {_inputs.get(key) for key in _identify_file(target)} - {None, replaceable_kind}:
        raise OptionError(f"'{path}' is an input, which would be lost. Choose another name.")
    # A rename ignores the mode of the file that it replaces, and os.access does so for root.
    if not (mode & stat.S_IWUSR and os.access(target, os.W_OK)):
        raise OptionError(f"'{path}' is read-only. Choose another name, or make it writable.")
    return target


@contextmanager
def translate_write_errors(path: Destination) -> Iterator[None]:
    """Raise an `OSError` from writing ``path`` as an error that names the next step."""
    try:
        yield
    except OSError as error:
        advice = "Check that its directory exists and is writable"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Free some space, or write to another disk"
        raise OptionError(f"Cannot write '{path}': {error.strerror}. {advice}.") from error


def write_atomically(
    path: Destination, content: bytes, *, replaceable_kind: str | None = None
) -> Path:
    """Write beside ``path`` and then rename, so that a failure leaves an older file as it was."""
    target = validate_output_path(path, replaceable_kind=replaceable_kind)
    temporary = target.with_name(f".wilks-{secrets.token_hex(8)}.part")
    with translate_write_errors(path):
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    temporary.chmod(target.stat().st_mode)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            if temporary.exists():
                temporary.unlink()
    return to_path(path)


def _identify_file(path: Destination) -> tuple[object, object]:
    """Keys that every name of a file shares. The time tells a reused inode from the original."""
    status = os.stat(path)
    return os.path.realpath(path), (status.st_dev, status.st_ino, status.st_mtime_ns)


def _list_files(source: Any) -> Iterator[Path]:
    is_path = isinstance(source, str | os.PathLike)
    for pattern in map(to_path, [source] if is_path else {*_find_dask_paths(source)}):
        matches = [pattern] if os.path.exists(pattern) else glob.glob(str(pattern), recursive=True)
        for path in map(Path, matches):
            yield path
            files = path.rglob("*", recurse_symlinks=True)
            yield from (file for file in files if file.suffix.lower() not in OUTPUT_SUFFIXES)


def _find_dask_paths(frame: Any) -> Iterator[Destination]:
    """The paths of the Parquet readers in a Dask expression, and the files that its tasks open."""
    nodes = list(frame.expr.walk())
    pending = [*nodes, *(node.operands for node in nodes)]
    while pending:
        node = pending.pop()
        if isinstance(node, ReadParquet):
            yield from [node.path] if isinstance(node.path, str | os.PathLike) else node.path
        elif isinstance(node, OpenFile):
            yield node.path
        elif isinstance(node, list | tuple):
            pending += node
        elif isinstance(node, Delayed):
            pending += node.dask.values()
        elif isinstance(node, Task):
            pending += node.args
