"""The container: a document of plain values and arrays, to and from a zip file."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.lib import format as npy

from wilks.errors import OptionError, WilksError
from wilks.options import to_path
from wilks.report.files import Destination, protect_inputs, write_atomically

FORMAT, VERSION = "wilks-fit", 3
MANIFEST = "fit.json"
MAX_BYTES = 2**33
MAX_MANIFEST_BYTES = 2**28
MAX_MEMBERS = 100_000
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<u8", "b": "|b1"}

type Record = dict[str, Any]
"""A JSON object in which an array may stand wherever a value may."""


class StorageError(WilksError):
    """A file that is not a stored fit that this release can open."""


def get_release() -> str:
    """Return the ``written_by`` of this release's files."""
    return f"wilks {version('wilks')}"


def write_archive(path: Destination, document: Record) -> Path:
    """Write a document whole or not at all. The same document gives the same bytes."""
    members: dict[str, bytes] = {}

    def store_array(array: np.ndarray) -> Record:
        name, content = f"arrays/{len(members)}.npy", io.BytesIO()
        np.save(content, array.astype(_DTYPES[array.dtype.kind], order="C"), allow_pickle=False)
        members[name] = content.getvalue()
        return {"$array": name}

    versioned = {"format": FORMAT, "version": VERSION, **document}
    manifest = json.dumps(versioned, default=store_array, allow_nan=False).encode()
    members = {MANIFEST: manifest, **members}
    if excess := _describe_exceeded_limit({name: len(data) for name, data in members.items()}):
        raise OptionError(f"The fit cannot be saved: {excess}. Leave out keep_data, or pickle it.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return write_atomically(path, buffer.getvalue(), replaceable_kind=FORMAT)


def read_archive(path: Destination) -> Record:
    """The document in a file. It takes no more memory than a few times the file's size."""
    file = to_path(path)
    if not os.path.isfile(file):
        raise StorageError(f"There is no file '{path}'. Give the path that save() wrote.")
    format_error = StorageError(
        f"'{path}' is not a saved wilks fit, or was cut short. Give a file that save() wrote."
    )
    try:
        archive = zipfile.ZipFile(file)
    except OSError as error:
        raise StorageError(f"'{path}' cannot be read: {error.strerror}.") from error
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise format_error from error
    protect_inputs(file, kind=FORMAT)
    with archive, translate_decode_errors(path):
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if MANIFEST not in sizes:
            raise format_error
        _validate_sizes(path, sizes, file.stat().st_size)
        manifest = _read_member(archive, MANIFEST)
        header = json.loads(manifest, parse_constant=_reject_json_constant)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise format_error
        if header["version"] > VERSION:
            raise StorageError(
                f"'{path}' has format version {header['version']}, and this release of wilks reads "
                f"up to version {VERSION}. Upgrade wilks."
            )

        def load_array(record: Record) -> Any:
            if not isinstance(name := record.get("$array"), str) or len(record) > 1:
                return record
            del sizes[name]  # Each member is read once, which bounds the memory.
            return _decode_array(_read_member(archive, name))

        return json.loads(manifest, object_hook=load_array)


def _validate_sizes(path: Destination, sizes: dict[str, int], file_size: int) -> None:
    if excess := _describe_exceeded_limit(sizes):
        raise StorageError(f"'{path}' is too large to be a saved fit: {excess}.")
    if sum(sizes.values()) > file_size:
        raise StorageError(
            f"'{path}' unpacks to more than its own size, and a saved fit is not compressed. "
            "Use the file as save() wrote it."
        )


def translate_decode_errors(path: Destination) -> AbstractContextManager[None]:
    """Report whatever goes wrong in decoding a file as damage to that file."""
    errors = WilksError, zipfile.BadZipFile, zlib.error, OSError, EOFError
    return translate_corruption_errors(f"'{path}'", *errors)


@contextmanager
def translate_corruption_errors(source: str, *others: type[Exception]) -> Iterator[None]:
    """Compute with a file's numbers, which may be any. What overflows is not finite."""
    errors = LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError
    try:
        with np.errstate(all="ignore"):
            yield
    except StorageError:
        raise
    except errors + others as error:
        raise StorageError(
            f"{source} is damaged ({type(error).__name__}: {str(error)[:200]}). Restore it from a "
            "copy, or fit and save the model again."
        ) from error


def require_floats(value: Any, *shape: int) -> np.ndarray:
    """An array of floats from a document, which must have this shape."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or value.shape != shape:
        raise ValueError(f"an array does not hold floats in the shape {shape}")
    return value


def require_strings(value: Any) -> tuple[str, ...]:
    """A list of strings from a document."""
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of names holds something else")
    return tuple(value)


def get_registered[Entry](registry: Mapping[str, Entry], kind: str, name: str) -> Entry:
    if name not in registry:
        raise StorageError(
            f"The file needs the {kind} '{name!s:.50}', which this wilks does not have. Upgrade "
            "wilks, or if it is your own, register its class before loading."
        )
    return registry[name]


def _describe_exceeded_limit(sizes: dict[str, int]) -> str | None:
    limits = {
        "members": (len(sizes), MAX_MEMBERS),
        "bytes of JSON": (sizes[MANIFEST], MAX_MANIFEST_BYTES),
        "bytes": (sum(sizes.values()), MAX_BYTES),
    }
    exceeded = (
        f"it has {n:,} {k}, over the limit of {m:,}" for k, (n, m) in limits.items() if n > m
    )
    return next(exceeded, None)


def _reject_json_constant(constant: str) -> NoReturn:
    raise ValueError(f"its JSON holds {constant}")


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)


def _decode_array(content: bytes) -> np.ndarray:
    """NumPy's own reader would allocate whatever the header claims."""
    stream = io.BytesIO(content)
    npy.read_magic(stream)
    shape, fortran_order, dtype = npy.read_array_header_1_0(stream)
    size = math.prod(shape) * dtype.itemsize
    if fortran_order or dtype.str not in _DTYPES.values() or stream.tell() + size != len(content):
        raise ValueError("an array is not plain numbers of its stated size")
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()
