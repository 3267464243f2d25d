"""Frames in a temporary file. Mapping one costs a fraction of what decoding it again would."""

import mmap
import pickle
import tempfile
import threading
import weakref
from typing import Any, NamedTuple

from wilks.errors import DataError

ALIGNMENT = 64
"""Each array starts at a multiple of this many bytes, the size of a cache line."""

MIN_MAPPED_BYTES = 2**20
"""Fewer bytes are read. Each map holds a file descriptor, and a shuffle has many small pieces."""


class SpillLocation(NamedTuple):
    """A frame's rows, and the offset and length of its pickle and of each of its arrays."""

    size: int
    spans: list[tuple[int, int]]


class SpillFile:
    """The file has no name, so the system frees it however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="wilks-")  # noqa: SIM115
        self._lock, self._end = threading.Lock(), 0
        weakref.finalize(self, self._file.raw.close)

    def write(self, rows: Any) -> SpillLocation:
        """Store a frame or an array."""
        buffers, spans = list[pickle.PickleBuffer](), []
        payload = pickle.dumps(rows, 5, buffer_callback=buffers.append)
        try:
            with self._lock:
                self._file.seek(self._end)
                for content in (pickle.PickleBuffer(payload), *buffers):
                    self._end += self._file.write(bytes(-self._end % ALIGNMENT))
                    spans.append((self._end, length := self._file.write(content)))
                    self._end += length
                self._file.flush()
        except OSError as error:
            raise DataError(
                f"The model's columns cannot be written to '{tempfile.gettempdir()}': "
                f"{error.strerror}. Set TMPDIR to a directory with enough free space."
            ) from error
        return SpillLocation(rows.size, spans)

    def read(self, location: SpillLocation) -> Any:
        first, end = location.spans[0][0], sum(location.spans[-1])
        if end - first < MIN_MAPPED_BYTES:
            buffer = memoryview(bytearray(end - first))
            with self._lock:
                self._file.seek(first)
                self._file.readinto(buffer)
        else:
            first -= first % mmap.ALLOCATIONGRANULARITY
            descriptor, size = self._file.fileno(), end - first
            buffer = memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY, offset=first))
        payload, *buffers = (buffer[start - first :][:length] for start, length in location.spans)
        return pickle.loads(payload, buffers=buffers)
