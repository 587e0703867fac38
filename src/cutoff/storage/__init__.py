"""Where a sweep's events are kept: in memory, or in a directory that processes share."""

from cutoff.storage.base import EventBatch, InMemoryStorage, ReadScope, Storage, StreamsDeleted
from cutoff.storage.directory import DirectoryStorage
from cutoff.storage.manifest import SWEEP_FILE, Manifest, open_manifest, validate_writable
from cutoff.storage.paths import resolve_directory

__all__ = [
    "SWEEP_FILE",
    "DirectoryStorage",
    "EventBatch",
    "InMemoryStorage",
    "Manifest",
    "ReadScope",
    "Storage",
    "StreamsDeleted",
    "open_manifest",
    "resolve_directory",
    "validate_writable",
]
