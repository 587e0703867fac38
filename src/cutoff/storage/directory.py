"""A sweep shared through a directory. Each file has one writer and there are no locks, so it is safe on NFS.

No I/O error raises here: it warns once, and training continues.
"""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutoff.errors import FormatError, MetricError, warn_user
from cutoff.events import Event, ExclusionEvent, ReportBlockEvent, ReportEvent, StartEvent, StatusEvent
from cutoff.metric import Mode, has_name_conflict
from cutoff.migrations import migrate_event, validate_format
from cutoff.serialization import DECODE_ERRORS, decode_event, decode_report
from cutoff.state import RunState
from cutoff.storage import files
from cutoff.storage.base import EventBatch, ReadScope, StreamsDeleted
from cutoff.storage.paths import convert_paths, from_stored_path, to_stored_path
from cutoff.storage.streams import PARTS_SUFFIX, StreamReader, StreamWriter

# A directory with more files is not listed for every comparison, but at most once in this many seconds per file.
_MAX_ALWAYS_LISTED_FILES = 500
_LISTING_SECONDS_PER_FILE = 50e-6
# A process that has written nothing cannot read the directory's clock. It uses its own, less this tolerance.
_CLOCK_TOLERANCE_SECONDS = 600.0


@dataclass(slots=True)
class _File:
    name: str
    reader: StreamReader
    read_at: float = -math.inf
    has_started: bool = False  # Its first event has been read.


class DirectoryStorage:
    def __init__(self, directory: Path, mode: Mode, monitor: str | None) -> None:
        self.directory = directory
        self.mode = mode
        self.monitor = monitor
        self._listing: list[str] = []
        self._listed_at = -math.inf
        self._known_names: set[str] = set()
        self._own_files: dict[str, tuple[str, StreamWriter]] = {}  # By stream id. The others are by file name.
        self._unwritten_files: dict[str, StreamWriter] = {}
        self._peer_files: dict[str, _File] = {}
        self._active_files: dict[str, _File] = {}
        self._clock_offset = -_CLOCK_TOLERANCE_SECONDS
        self._warning_kinds: set[str] = set()

    def get_time(self) -> float:
        return time.time() + self._clock_offset

    def has_stream(self, stream_id: str) -> bool:
        return stream_id in self._own_files

    def append_event(self, stream_id: str, event: Event) -> None:
        if stream_id not in self._own_files:
            name = files.generate_file_name(event)
            self._own_files[stream_id] = name, StreamWriter(f"{self.directory}/{name}")
            if isinstance(event, StartEvent):
                self.monitor = self.monitor or event.monitor
                event = event._replace(monitor=self.monitor)
        name, writer = self._own_files[stream_id]
        is_report = isinstance(event, ReportEvent)
        writer.unwritten += files.format_line(
            event if is_report else convert_paths(event, to_stored_path, self.directory)
        )
        self._unwritten_files[name] = writer
        if not (is_report and writer.is_throttled):
            self._flush_file(name, writer)

    def _flush_file(self, name: str, writer: StreamWriter) -> None:
        try:
            writer.flush_bytes()
            del self._unwritten_files[name]
        except OSError as error:
            self._warn_once("access", f"Cannot write to {self.directory} ({error}). The write will be retried")
        if writer.created_at is not None and name not in self._known_names:
            self._known_names.add(name)
            self._clock_offset = writer.created_at - time.time()

    def read_events(self, scope: ReadScope) -> Iterator[EventBatch | StreamsDeleted]:
        for name, writer in list(self._unwritten_files.items()):
            if not writer.is_throttled:
                self._flush_file(name, writer)
        file_count = len(self._listing)
        is_stale = time.monotonic() - self._listed_at > file_count * _LISTING_SECONDS_PER_FILE
        if scope is not ReadScope.ACTIVE or file_count <= _MAX_ALWAYS_LISTED_FILES or is_stale:
            try:
                listing = os.listdir(self.directory)
            except OSError as error:
                message = f"Cannot read {self.directory} ({error}). Runs are compared with those already read"
                self._warn_once("access", message)
                return
            self._listed_at = time.monotonic()
            if listing != self._listing or len(listing) != len(self._known_names):
                yield from self._apply_listing(listing)
        for file in list((self._peer_files if scope is ReadScope.ALL else self._active_files).values()):
            yield from self._read_file(file)

    def _apply_listing(self, listing: list[str]) -> Iterator[StreamsDeleted]:
        self._listing = listing
        names = set(listing)
        deleted = self._known_names - names
        self._known_names -= deleted
        if any(map(files.EVENT_FILE_PATTERN.fullmatch, deleted)):
            self._peer_files = {}
            self._active_files = {}
            self._own_files = {key: file for key, file in self._own_files.items() if file[0] not in deleted}
            self._unwritten_files = {name: file for name, file in self._unwritten_files.items() if name not in deleted}
            self._known_names = {name for name, _ in self._own_files.values()} & names
            yield StreamsDeleted()
        new_names = names - self._known_names
        self._known_names |= new_names
        for name in sorted(filter(files.EVENT_FILE_PATTERN.fullmatch, new_names), key=files.get_stamp):
            self._peer_files[name] = self._active_files[name] = _File(name, StreamReader(f"{self.directory}/{name}"))

    def _read_file(self, file: _File) -> Iterator[EventBatch]:
        """Yield the complete lines that a peer has appended since the last read."""
        try:
            text = file.reader.read_lines(file.name + PARTS_SUFFIX in self._known_names)
            events = self._decode_events(file, files.parse_lines(text)) if text else []
        except OSError as error:
            self._warn_once("access", f"Cannot read a run in {self.directory} ({error}). It is left out for now")
            return
        except DECODE_ERRORS as error:
            self._active_files.pop(file.name, None)
            del self._peer_files[file.name]
            self._warn_once("corruption", f"{self.directory / file.name} is left out of the sweep: {error}")
            return
        previous_read_at = file.read_at
        file.read_at = time.monotonic()
        if events:
            yield EventBatch(file.name, events, file.reader.modified_at, previous_read_at)

    def _decode_events(self, file: _File, lines: list[Any]) -> list[Event]:
        events = [self._decode_first_event(file, lines.pop(0))] if lines and not file.has_started else []
        block = None
        for line in lines:
            try:
                if type(line) is list:
                    if block is None:
                        events.append(block := ReportBlockEvent([]))
                    block.reports.append(decode_report(line))
                    continue
                block = None
                event = decode_event(migrate_event(line))
                if isinstance(event, (StartEvent, ExclusionEvent)):
                    raise FormatError("only the first line can start a stream")
            except DECODE_ERRORS:
                self._warn_once("corruption", f"{self.directory / file.name} has a corrupt line, which is left out")
                continue
            events.append(convert_paths(event, from_stored_path, self.directory))
            if isinstance(event, StatusEvent):
                self._set_active(file, event.state is RunState.RUNNING)
        return events

    def _decode_first_event(self, file: _File, content: Any) -> Event:
        validate_format(content)
        event = decode_event(migrate_event(content))
        if isinstance(event, StartEvent):
            if event.mode != self.mode or has_name_conflict(event.monitor, self.monitor):
                raise MetricError(f"it tracks {event.monitor!r} with mode {event.mode!r}")
            self.monitor = self.monitor or event.monitor
            event.record.started = event.record.started or files.get_creation_time(file.name)
        elif not isinstance(event, ExclusionEvent):
            raise FormatError("its first line does not start a stream")
        file.has_started = True
        self._set_active(file, isinstance(event, StartEvent) and event.record.state is RunState.RUNNING)
        return convert_paths(event, from_stored_path, self.directory)

    def _set_active(self, file: _File, is_active: bool) -> None:
        if is_active:
            self._active_files[file.name] = file
        else:
            self._active_files.pop(file.name, None)

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warning_kinds:
            self._warning_kinds.add(kind)
            warn_user(f"{message}.")
