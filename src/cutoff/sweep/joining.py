"""A run joins a sweep: it gets its task, its generation, and the earlier attempt that it follows."""

from cutoff.policy import Policy
from cutoff.record import RunRecord
from cutoff.run import Run
from cutoff.state import RunState
from cutoff.storage import ReadScope
from cutoff.sweep import notices
from cutoff.sweep.attempts import continue_attempt
from cutoff.sweep.coordinator import SweepCoordinator
from cutoff.sweep.generations import TaskRuns
from cutoff.sweep.launches import has_shifted
from cutoff.sweep.reruns import derive_repeat_name, find_previous_run, list_equal_runs
from cutoff.sweep.store import SweepStore
from cutoff.sweep.tasks import DataChange, detect_data_change, select_task


def join_sweep(
    store: SweepStore,
    policy: Policy,
    record: RunRecord,
    *,
    has_name: bool,
    task_name: str | None,
    resume: bool | None,
    verbose: bool,
) -> Run:
    """Start the run that `record` describes, as `Sweep.run` documents. Hold the store's lock."""
    store.sync_events(ReadScope.NEW if has_name or record.repeat is not None else ReadScope.ACTIVE)
    record.task = select_task(record, store.tasks, bool(resume)) if task_name is None else task_name
    if verbose:
        notices.announce_task(record, store, is_stated=task_name is not None)
    task = store.get_task(record.task)
    record.generation = task.latest_generation
    previous, candidate = _find_previous_attempts(record, has_name, store)
    has_doubt = detect_data_change(record, task) is not DataChange.NONE or (previous is None and has_shifted(task))
    is_restart = False
    if previous is not None:
        record = continue_attempt(previous, record, task.index)
        if not has_name and record.repeat is None:
            record.decision = None  # The caller did not ask for this run, so it may not expect an earlier stop.
        is_restart = (resume is False and len(record.history) > 0) or _has_retrained_sibling(previous, task)
    elif has_doubt:
        record.generation += 1
        record.matches_previous = False
        if verbose:
            notices.announce_doubt(record, store, "The task may have changed")
    candidate = None if resume is False else candidate
    coordinator = SweepCoordinator(store, policy, previous, candidate, has_doubt=has_doubt, verbose=verbose)
    run = Run.from_record(policy, record, coordinator, is_restart)
    # An attempt that may replace a curve waits for its first report, in case it never makes one.
    if not (record.replaces or candidate) or (run.decision and not record.replaced_at):
        coordinator.register_attempt(record)
    return run


def _find_previous_attempts(
    record: RunRecord, has_name: bool, store: SweepStore
) -> tuple[RunRecord | None, RunRecord | None]:
    """Return the attempt that `record` follows, or else one that it follows only if its first report resumes it."""
    index = store.get_task(record.task).index
    if not has_name and record.repeat is None:
        equal_runs = list_equal_runs(record, index, store.storage.get_time())
        previous = find_previous_run(record, equal_runs, index)
        return previous, equal_runs[-1] if previous is None and equal_runs and record.user_params else None
    record.name = index.resolve_name(record.name) if has_name else derive_repeat_name(record, index)
    record.is_named = next(iter(index.list_attempts(record.name)), record).is_named
    return index.find_latest(record.name, record.repeat), None


def _has_retrained_sibling(previous: RunRecord, task: TaskRuns) -> bool:
    """Once one fold of a configuration has been trained again, what the other folds ended with is out of date."""
    if previous.repeat is None or previous.state in (RunState.RUNNING, RunState.ABORTED):
        return False
    return any(other.restart_count > previous.restart_count for other in task.index.list_attempts(previous.name))
