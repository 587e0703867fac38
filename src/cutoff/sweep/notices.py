"""The lines and warnings that a sweep gives while runs train."""

import sys
import time

from cutoff.errors import warn_user
from cutoff.record import RunRecord
from cutoff.score import compute_score
from cutoff.state import RunState
from cutoff.storage import InMemoryStorage
from cutoff.sweep.launches import IDLE_SECONDS, follows_ended_launch
from cutoff.sweep.liveness import is_array_job, is_process_alive
from cutoff.sweep.peers import PeerTracker
from cutoff.sweep.remarks import TASK_REMEDY, describe_outlier
from cutoff.sweep.store import SweepStore
from cutoff.sweep.summary import SweepSummary
from cutoff.sweep.tasks import is_automatic

_SECONDS_BY_UNIT = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def print_notice(sentence: str) -> None:
    print(f"cutoff: {sentence}", file=sys.stderr, flush=True)


def announce_task(record: RunRecord, store: SweepStore, *, is_stated: bool) -> None:
    """Describe the runs that `record` joins, or why it joins none."""
    if record.task in store.tasks:
        _announce_earlier_runs(record, store)
    elif not is_stated and any(map(is_automatic, store.tasks)):
        print_notice(
            f"the validation data has changed, so this run starts the task {record.task!r}, and is not compared with "
            "the earlier ones. To keep runs together, give them the same task."
        )


def _announce_earlier_runs(record: RunRecord, store: SweepStore) -> None:
    """The jobs of one array do not announce each other."""
    task = store.get_task(record.task)
    # An adapter opens the directory again for each fit, so only another process counts.
    origin = record.origin.launch if record.user_param_keys is None else record.origin.process
    origins = task.index.launches if record.user_param_keys is None else task.index.processes
    if isinstance(store.storage, InMemoryStorage) or origin in origins:
        return
    if not store.claim_topic("joined", record.origin.process):
        return
    seconds = max(0.0, time.time() - max(other.updated for other in task.index.records.values()))
    if seconds < IDLE_SECONDS and (is_array_job() or not follows_ended_launch(record, task)):
        return
    summary = SweepSummary(store, record.task)
    if summary.best is None or any(run.state is RunState.RUNNING and run.out is None for run in summary.runs):
        return
    count = len(summary.records)
    ages = (f"{seconds / size:.0f} {unit}s" for unit, size in _SECONDS_BY_UNIT.items() if seconds >= 2 * size)
    print_notice(
        f"joining {count} earlier run{'s' * (count > 1)}, the latest from {next(ages, '1 second')} ago; "
        f"{summary.best.name!r} leads with {summary.best.best_value:.6g}."
    )


def announce_doubt(record: RunRecord, store: SweepStore, cause: str, addition: str = "") -> None:
    if store.claim_topic("doubt", record.task, str(record.generation)):
        print_notice(f"{cause}, so the runs from here on are compared only with each other. {TASK_REMEDY}{addition}")


def announce_mismatch(record: RunRecord, store: SweepStore) -> None:
    task = store.get_task(record.task)
    first_mismatch = min(task.list_mismatches(), key=lambda run: run.sequence, default=None)
    if record is not first_mismatch:
        return
    addition = " Equal params identify a run, so it replaces its result: for several seeds, pass repeat."
    cause = f"{task.index.get_label(record)!r} does not reproduce its earlier curve"
    announce_doubt(record, store, cause, addition * (not record.is_named and record.repeat is None))


def warn_of_outlier(record: RunRecord, tracker: PeerTracker) -> None:
    """Warn if a value that the rest of its curve does not support would lead the sweep."""
    score = compute_score(record)
    if score is None or not (score.invalid_epochs or score.is_suspicious):
        return
    history = record.history
    baseline = tracker.find_baseline(record)
    if baseline is None or history.scores[history.last_gain(len(history) - 1)] > baseline.score:
        warn_user(describe_outlier(record, score, tracker.index.get_label(record)))


def warn_of_name_reuse(record: RunRecord, previous: RunRecord, store: SweepStore) -> None:
    if previous.state is RunState.RUNNING and is_process_alive(previous.origin):
        warn_of_duplicate_name(record, store)
    is_local = previous.origin.process == record.origin.process
    is_latest = previous is next(reversed(store.get_task(record.task).index.records.values()), None)
    if record.is_named and is_local and is_latest and previous.state is RunState.FINISHED and not len(record.history):
        warn_user(
            f"The run {previous.name!r} has just finished and is starting over, which replaces its curve: "
            "give each run its own name, or none."
        )


def warn_of_duplicate_name(record: RunRecord, store: SweepStore) -> None:
    if record.is_named and store.claim_topic("duplicate name", record.name):
        warn_user(
            f"Two runs seem to be training under the name {record.name!r}. Both curves are kept: "
            "give each run its own name, or none."
        )
