"""`sweep.json`, which names the metric of a sweep directory. Several jobs may try to create it at once."""

import errno
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from cutoff.errors import FormatError, StorageError, UnwritableDirectoryError, warn_user
from cutoff.metric import Mode, resolve_mode
from cutoff.migrations import validate_format
from cutoff.serialization import DECODE_ERRORS, decode_metric, encode_metric
from cutoff.validation import validate_number

SWEEP_FILE = "sweep.json"
_READ_ATTEMPTS = 5
_RETRY_DELAY_SECONDS = 0.02


class Manifest(NamedTuple):
    mode: Mode
    monitor: str | None
    max_epochs: float | None  # As given when the directory was created.
    file_id: object  # Distinguishes this file from a later one at the same path.


def validate_writable(directory: Path) -> None:
    """Raise unless a sweep could be created in the absolute path `directory`. Nothing is created."""
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise UnwritableDirectoryError(f"Cannot start a sweep in {directory}: choose a writable directory.")


def open_manifest(
    directory: Path, mode: str | None, monitor: str | None, max_epochs: float | None, *, create: bool
) -> Manifest:
    path = directory / SWEEP_FILE
    has_metric = mode is not None or monitor is not None
    if not path.exists():
        if not (create and has_metric):
            raise StorageError(f'There is no sweep in {directory}. To start one, pass mode="max" or mode="min".')
        _create_manifest(path, resolve_mode(mode, monitor), monitor, max_epochs)
    try:
        return _read_manifest(path, _READ_ATTEMPTS)
    except (OSError, EOFError) as error:
        if not has_metric:
            raise StorageError(f"Cannot read {path} ({error}): pass mode and monitor.") from None
        warn_user(f"Cannot read {path} ({error}). Training goes on.")  # Each run's file names the metric too.
        return Manifest(resolve_mode(mode, monitor), None, None, file_id=object())


def _create_manifest(path: Path, mode: Mode, monitor: str | None, max_epochs: float | None) -> None:
    """Exactly one job creates the file. None replaces it, which is unsafe on Windows and NFS."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x") as stream:
            print(
                json.dumps(encode_metric(mode, monitor) | {"max_epochs": max_epochs and float(max_epochs)}), file=stream
            )
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and not path.exists():
            message = f"Cannot start a sweep in {path.parent} ({error}): choose a writable directory."
            raise UnwritableDirectoryError(message) from error


def _read_manifest(path: Path, attempt_count: int) -> Manifest:
    try:
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            text = stream.read(2**20)
        if not text:
            raise EOFError("it is empty")
    except OSError, EOFError:  # Another job may be about to write it.
        if attempt_count == 1:
            raise
        time.sleep(_RETRY_DELAY_SECONDS)
        return _read_manifest(path, attempt_count - 1)
    try:
        content = json.loads(text)
        validate_format(content)
        max_epochs = content.get("max_epochs") and validate_number("max_epochs", content["max_epochs"], above=0)
        return Manifest(*decode_metric(content), max_epochs or None, file_id=(status.st_ino, status.st_mtime_ns))
    except DECODE_ERRORS as error:
        raise FormatError(f"Cannot read {path} ({error}): use another directory, or delete that file.") from None
