"""The events of a sweep. The writer of a run and all its readers apply them with `apply_event`, so they agree."""

from operator import attrgetter
from typing import NamedTuple

from cutoff.curve import History
from cutoff.decision import Decision
from cutoff.metric import Mode
from cutoff.record import PolicyConfig, RankBy, RunRecord
from cutoff.state import RunState, StopCause


class StartEvent(NamedTuple):
    """An attempt joins the sweep. `record` includes all that it inherits from earlier attempts."""

    record: RunRecord
    mode: Mode
    monitor: str | None


class ReportEvent(NamedTuple):
    epoch: float
    value: float
    seconds: float


class ReportBlockEvent(NamedTuple):
    """Consecutive reports that were read together. One event for each would double the time to join a sweep."""

    reports: list[tuple[float, float, float]]


class CheckpointEvent(NamedTuple):
    epoch: float
    path: str


class RestartEvent(NamedTuple):
    """The attempt trains from the first epoch, so it drops what it inherited."""


class StatusEvent(NamedTuple):
    """New values for the fields of `RunRecord` that have these names."""

    state: RunState = RunState.RUNNING
    cause: StopCause | None = None
    decision: Decision | None = None
    policy: PolicyConfig | None = None
    cut_by: str = ""
    misses: int = 0
    rank_by: RankBy = "best"
    generation: int = 0
    matches_previous: bool | None = None


class ExclusionEvent(NamedTuple):
    """Excludes attempts for `reason`, or with None includes them again. The highest `order` takes effect."""

    order: int
    run_ids: tuple[str, ...]
    reason: str | None


type RunEvent = ReportEvent | ReportBlockEvent | CheckpointEvent | RestartEvent | StatusEvent
type Event = StartEvent | RunEvent | ExclusionEvent

_get_status_fields = attrgetter(*StatusEvent._fields)


def get_status(record: RunRecord) -> StatusEvent:
    return StatusEvent._make(_get_status_fields(record))


def apply_event(record: RunRecord, event: RunEvent) -> None:
    match event:
        case ReportEvent():
            record.history.add_report(*event)
        case ReportBlockEvent(reports):
            for epoch, value, seconds in reports:
                record.history.add_report(epoch, value, seconds)
        case CheckpointEvent(epoch, path):
            record.checkpoints[epoch] = path
        case StatusEvent():
            vars(record).update(event._asdict())
        case RestartEvent():
            record.history = History(record.history.sign)
            record.checkpoints = {}
            record.restart_count += 1
            apply_event(record, StatusEvent(rank_by=record.rank_by, generation=record.generation))
