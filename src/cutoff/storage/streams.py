"""The bytes of one stream. They are appended to one file, except on a mount that cannot modify files.

There, as on mounts of object stores, each later write is a new file `<file name>.parts/<number>`, numbered from 1.
"""

import errno
import math
import os
import time
from dataclasses import dataclass

from cutoff.errors import FormatError

PARTS_SUFFIX = ".parts"
MAX_FILE_BYTES = 256 * 2**20
_CANNOT_MODIFY_ERRORS = (
    errno.EPERM,
    errno.EACCES,
    errno.EOPNOTSUPP,
    errno.ENOTSUP,
    errno.ENOSYS,
    errno.EINVAL,
    errno.ESPIPE,
)
_MIN_SECONDS_BETWEEN_PARTS = 2.0


@dataclass(slots=True)
class StreamWriter:
    path: str
    unwritten: bytes = b""
    created_at: float | None = None  # The modification time that the directory gave the new file.
    _offset: int = 0
    _next_part: int = 0  # It stays 0 while the file can be appended to.
    _written_at: float = -math.inf

    @property
    def is_throttled(self) -> bool:
        """Whether reports should wait, because each write would be a file of its own."""
        return self._next_part > 0 and time.monotonic() - self._written_at < _MIN_SECONDS_BETWEEN_PARTS

    def flush_bytes(self) -> None:
        """Write `unwritten`. After an `OSError` it can be retried."""
        if not self._next_part:
            try:
                self._append_bytes()
            except OSError as error:
                if not self._offset or error.errno not in _CANNOT_MODIFY_ERRORS:
                    raise
                self._next_part = 1
        if self._next_part:
            self._write_part()
        self.unwritten = b""

    def _append_bytes(self) -> None:
        # Closing the file publishes the line on NFS. Writing at a known offset makes a retry idempotent.
        with open(self.path, "r+b" if self._offset else "wb", buffering=0) as stream:
            if self._offset:
                stream.seek(self._offset)
            else:
                self.created_at = os.fstat(stream.fileno()).st_mtime
            remaining = self.unwritten
            while remaining:
                remaining = remaining[stream.write(remaining) :]
        self._offset += len(self.unwritten)

    def _write_part(self) -> None:
        os.makedirs(self.path + PARTS_SUFFIX, exist_ok=True)
        if os.path.exists(_get_part_path(self.path, self._next_part)):  # The last write failed after creating it.
            self._next_part += 1
        with open(_get_part_path(self.path, self._next_part), "xb") as stream:
            stream.write(self.unwritten)
        self._next_part += 1
        self._written_at = time.monotonic()


@dataclass(slots=True)
class StreamReader:
    path: str
    modified_at: float = 0.0
    _offset: int = 0
    _part: int = 0
    _byte_count: int = 0

    def read_lines(self, has_parts: bool) -> bytes:
        """Return the complete lines that are new. If it raises, the next call starts at the same position."""
        chunks = []
        part = self._part
        offset = self._offset
        byte_count = self._byte_count
        while True:
            is_last = not (has_parts and os.path.exists(_get_part_path(self.path, part + 1)))
            with open(_get_part_path(self.path, part) if part else self.path, "rb", buffering=0) as stream:
                status = os.fstat(stream.fileno())
                if byte_count + status.st_size - offset > MAX_FILE_BYTES:
                    raise FormatError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
                stream.seek(offset)
                text = stream.read()
            chunks.append(text[: text.rfind(b"\n") + 1])
            byte_count += len(chunks[-1])
            if is_last:
                break
            part += 1
            offset = 0
        self._part = part
        self._offset = offset + len(chunks[-1])
        self._byte_count = byte_count
        self.modified_at = status.st_mtime
        return b"".join(chunks)


def _get_part_path(path: str, number: int) -> str:
    return f"{path}{PARTS_SUFFIX}/{number}"
