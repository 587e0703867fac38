"""The storage interface. Each attempt and each exclusion is one append-only stream of events, with one writer."""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple, Protocol

from cutoff.events import Event
from cutoff.metric import Mode


class ReadScope(Enum):
    ACTIVE = auto()  # The streams of running attempts. In a very large sweep, new streams can be found late.
    NEW = auto()  # Those, and all new streams.
    ALL = auto()  # Also the streams of ended attempts, which can still record a checkpoint.


class EventBatch(NamedTuple):
    """The new events of a stream. They were written by `modified_at`, and after the monotonic time `written_after`."""

    stream_id: str
    events: list[Event]
    modified_at: float
    written_after: float


class StreamsDeleted(NamedTuple):
    """The user has deleted streams, so every stream of another writer follows again from its start."""


class Storage(Protocol):
    mode: Mode
    monitor: str | None

    def append_event(self, stream_id: str, event: Event) -> None:
        """Make an event available to other processes. A failure warns, and never raises."""

    def read_events(self, scope: ReadScope) -> Iterable[EventBatch | StreamsDeleted]:
        """Return what other writers have appended since the last call."""

    def has_stream(self, stream_id: str) -> bool:
        """Tell whether a stream that this process started still exists."""

    def get_time(self) -> float:
        """Return the current time by the clock of `EventBatch.modified_at`, or an earlier time."""


class InMemoryStorage:
    """The storage of a sweep with one process. Its writers have already applied every event, so it keeps none."""

    def __init__(self, mode: Mode, monitor: str | None) -> None:
        self.mode = mode
        self.monitor = monitor

    def append_event(self, stream_id: str, event: Event) -> None:
        pass

    def read_events(self, scope: ReadScope) -> Iterable[EventBatch]:
        return ()

    def has_stream(self, stream_id: str) -> bool:
        return True

    def get_time(self) -> float:
        return -math.inf
