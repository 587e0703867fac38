"""One process's view of a sweep: it writes events to the storage, and applies those of other processes."""

import functools
import itertools
import os
import threading
import time
import weakref
from collections.abc import Iterable
from pathlib import Path

from cutoff.events import Event, ExclusionEvent, ReportEvent, RunEvent, StartEvent, apply_event
from cutoff.metric import validate_same_metric
from cutoff.record import RunRecord, generate_id
from cutoff.state import RunState
from cutoff.storage import DirectoryStorage, EventBatch, Manifest, ReadScope, Storage, open_manifest
from cutoff.sweep.generations import TaskRuns
from cutoff.sweep.liveness import record_activity
from cutoff.sweep.peers import PeerTracker

_STORES: weakref.WeakSet[SweepStore] = weakref.WeakSet()


def _replace_locks() -> None:
    """A fork copies a lock that another thread may hold, and that thread does not exist in the child."""
    for store in _STORES:
        store.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_locks)


class SweepStore:
    """Hold `lock` while using it. `tasks` is in the order in which each last started a run."""

    def __init__(self, storage: Storage, initial_max_epochs: float | None = None) -> None:
        self.storage = storage
        self.initial_max_epochs = initial_max_epochs
        self.tasks: dict[str, TaskRuns] = {}
        self._exclusions: dict[str, ExclusionEvent] = {}  # The effective one for each id.
        self._sequence = itertools.count()
        self._records_by_stream: dict[str, RunRecord] = {}  # Those of other processes.
        self._own_exclusions: dict[str, ExclusionEvent] = {}
        self._message_topics: set[object] = set()
        self.lock = threading.RLock()
        _STORES.add(self)

    def claim_topic(self, *topic: str) -> bool:
        """Return True only the first time, for a message that the user should get once."""
        is_new = topic not in self._message_topics
        self._message_topics.add(topic)
        return is_new

    def has_topic(self, *topic: str) -> bool:
        return topic in self._message_topics

    @property
    def latest_task(self) -> str:
        return next(reversed(self.tasks), "")

    def get_task(self, name: str) -> TaskRuns:
        return self.tasks.get(name) or TaskRuns(self._exclusions)

    def get_tracker(self, judged: RunRecord) -> PeerTracker:
        return self.get_task(judged.task).get_tracker(judged)

    def sync_events(self, scope: ReadScope = ReadScope.ACTIVE) -> None:
        for item in self.storage.read_events(scope):
            if isinstance(item, EventBatch):
                self._apply_batch(item)
            else:
                self._rebuild_index()

    def refresh_peers(self, judged: RunRecord) -> PeerTracker:
        """Return the tracker of the peers of `judged`, after reading all that can change a comparison."""
        self.sync_events()
        tracker = self.get_tracker(judged)
        tracker.refresh_records(self.storage.get_time(), judged)
        return tracker

    def refresh_tracker(self, tracker: PeerTracker) -> PeerTracker:
        """Update a tracker with the events that have been read."""
        tracker.refresh_records(self.storage.get_time(), None)
        return tracker

    def _list_records(self) -> list[RunRecord]:
        records = [record for task in self.tasks.values() for record in task.index.records.values()]
        return sorted(records, key=lambda record: record.sequence)

    def export_events(self) -> list[Event]:
        """Return events from which `import_events` rebuilds the tasks."""
        starts = [StartEvent(record, self.storage.mode, record.monitor) for record in self._list_records()]
        return [*starts, *dict.fromkeys(self._exclusions.values())]

    def import_events(self, events: Iterable[Event], stream_id: str = "") -> None:
        record = self._records_by_stream.get(stream_id)
        for event in events:
            if isinstance(event, StartEvent):
                record = self._records_by_stream[stream_id] = event.record
                self._add_record(record)
            elif isinstance(event, ExclusionEvent):
                self._apply_exclusion(event)
            elif record is not None:
                apply_event(record, event)

    def _add_record(self, record: RunRecord) -> None:
        record.sequence = next(self._sequence)
        record.seen_at = record.written_after = time.monotonic()
        task = self.get_task(record.task)
        self.tasks.pop(record.task, None)
        self.tasks[record.task] = task
        task.index.add_record(record)
        task.update_status(record)

    def _apply_exclusion(self, event: ExclusionEvent) -> None:
        for run_id in event.run_ids:
            if self._exclusions.get(run_id, event).order <= event.order:
                self._exclusions[run_id] = event
                for task in self.tasks.values():
                    if record := task.index.records.get(run_id):
                        task.update_status(record)

    def _apply_batch(self, batch: EventBatch) -> None:
        self.import_events(batch.events, batch.stream_id)
        if record := self._records_by_stream.get(batch.stream_id):
            self.tasks[record.task].update_status(record)
            record.updated = batch.modified_at
            record_activity(record, batch.written_after)

    def _rebuild_index(self) -> None:
        records = [record for record in self._list_records() if self.storage.has_stream(record.id)]
        self.tasks = {}
        self._exclusions = {}
        self._records_by_stream = {}
        for record in records:
            self._add_record(record)
        for stream_id, exclusion in self._own_exclusions.items():
            if self.storage.has_stream(stream_id):
                self._apply_exclusion(exclusion)

    def start_attempt(self, record: RunRecord) -> None:
        self._add_record(record)
        self.storage.append_event(record.id, StartEvent(record, self.storage.mode, record.monitor))

    def publish_event(self, record: RunRecord, event: RunEvent) -> None:
        """Publish an event that has been applied to `record`."""
        if not self.storage.has_stream(record.id):  # The user has deleted its file.
            self.start_attempt(record)
            return
        record.seen_at = record.written_after = time.monotonic()
        if isinstance(event, ReportEvent):
            self.tasks[record.task].index.mark_dirty(record)
        else:
            self.tasks[record.task].update_status(record)
        self.storage.append_event(record.id, event)

    def import_attempt(self, record: RunRecord) -> None:
        """Add a run that is trained elsewhere. It follows the latest attempt of its name and repeat."""
        task = self.get_task(record.task)
        record.generation = task.latest_generation
        previous = task.index.find_latest(record.name, record.repeat)
        if previous is not None:
            record.attempt = task.index.get_next_attempt_number(record.name, record.repeat)
            record.replaces = previous.id
            record.replaced_at = previous.history.last_epoch
            record.started = previous.started
            if record.state is RunState.RUNNING and len(record.history):
                record.history.seconds[-1] = max(0.0, record.updated - previous.updated)  # Its reporting interval.
        self.start_attempt(record)
        if previous is not None and previous.owner is None and previous.state is RunState.RUNNING:
            task.remove_record(previous)

    def exclude_attempts(self, records: list[RunRecord], reason: str | None) -> None:
        if not records:
            return
        order = 1 + max((event.order for event in self._exclusions.values()), default=0)
        stream_id = generate_id()
        event = self._own_exclusions[stream_id] = ExclusionEvent(order, tuple(run.id for run in records), reason)
        self._apply_exclusion(event)
        self.storage.append_event(stream_id, event)


def open_store(
    directory: Path, mode: str | None, monitor: str | None, max_epochs: float | None, *, create: bool
) -> SweepStore:
    """Open or create a sweep directory. `mode` and `monitor`, where given, must be what it tracks."""
    store = get_cached_store(directory, open_manifest(directory, mode, monitor, max_epochs, create=create), os.getpid())
    with store.lock:
        store.sync_events()
        validate_same_metric(directory, store.storage.mode, store.storage.monitor, mode, monitor)
    return store


@functools.lru_cache(maxsize=4)
def get_cached_store(directory: Path, manifest: Manifest, pid: int) -> SweepStore:
    """Each fit of a search opens the directory again, and would otherwise read every run again."""
    return SweepStore(DirectoryStorage(directory, manifest.mode, manifest.monitor), manifest.max_epochs)
