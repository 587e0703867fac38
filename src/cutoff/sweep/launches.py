"""Inference: where a launch begins, and whether it trails the earlier ones because its task is another.

A launch is the runs of one `Sweep` object or one process, or any number of one-run jobs with no long pause between.
Evidence of another task: all its runs have lost, and at equal epochs they rank lower than chance allows.
Effect: the next run starts a generation that is not compared with the earlier ones, and the sweep makes a remark.
"""

import math
from bisect import bisect_right

from cutoff.record import RunRecord
from cutoff.state import RunState
from cutoff.sweep.generations import TaskRuns

# After this long without an event, even jobs of one run each count as a new launch.
IDLE_SECONDS = 3600.0
_MIN_RUN_COUNT = 3
_MAX_TESTED_RUN_COUNT = 30
_MAX_P_VALUE = 0.02


def follows_ended_launch(record: RunRecord, task: TaskRuns) -> bool:
    """Tell whether the latest run belongs to a launch other than that of `record`, and not to its job array."""
    index = task.index
    latest = next(reversed(index.records.values()))
    is_other_sweep = latest.origin.launch != record.origin.launch and index.launches[latest.origin.launch] > 1
    is_other_process = latest.origin.process != record.origin.process and index.processes[latest.origin.process] > 1
    return is_other_sweep or is_other_process or record.updated - latest.updated > IDLE_SECONDS


def continues_relaunch(record: RunRecord, task: TaskRuns) -> bool:
    """Tell whether the launch of `record` is the one that the latest generation belongs to."""
    # A process can hold several launches, unless it opens the sweep again for each run.
    latest = next(reversed(task.index.records.values()))
    origin = record.origin.launch if task.index.launches[latest.origin.launch] > 1 else record.origin.process
    return task.generations_by_origin.get(origin) == task.latest_generation or not follows_ended_launch(record, task)


def list_losing_launch(task: TaskRuns, max_count: float = math.inf) -> list[RunRecord]:
    """Return the runs of the latest launch, if it follows another and has several runs, all of which have lost."""
    runs: list[RunRecord] = []
    launch_size = 0
    for record in reversed(task.index.records.values()):
        if len(runs) >= _MIN_RUN_COUNT and _starts_launch(runs[-1], record, runs[0]):
            launch_size = len(runs)
        if len(runs) >= max_count or not (record.is_pruned or record.state in (RunState.DIVERGED, RunState.ABORTED)):
            break
        runs.append(record)
    is_reproduced = any(record.matches_previous for record in runs[:launch_size])
    return [] if is_reproduced or not any(record.is_pruned for record in runs[:launch_size]) else runs[:launch_size]


def _starts_launch(record: RunRecord, previous: RunRecord, latest: RunRecord) -> bool:
    is_new_sweep = previous.origin.launch != record.origin.launch == latest.origin.launch
    is_new_process = previous.origin.process != record.origin.process == latest.origin.process
    return is_new_sweep or is_new_process or record.started - previous.updated > IDLE_SECONDS


def has_shifted(task: TaskRuns) -> bool:
    """Test whether more of the earlier runs are ahead of all the latest launch's than a random order would give."""
    if len(task.index.launches) < 2:
        return False
    launch = [record for record in list_losing_launch(task, _MAX_TESTED_RUN_COUNT) if record.is_pruned]
    launch = [record for record in launch if len(record.history) and record.repeat == launch[-1].repeat]
    if len(launch) < _MIN_RUN_COUNT:
        return False
    epoch = min(record.history.last_epoch for record in launch)
    best = max(_find_best_until(record, epoch) for record in launch)
    earlier = [
        _find_best_until(record, epoch)
        for record in task.index.records.values()
        if record.sequence < launch[-1].sequence and record.repeat == launch[-1].repeat and len(record.history)
    ]
    ahead_count = sum(score > best for score in earlier)
    p_value = math.comb(len(earlier), ahead_count) / math.comb(len(earlier) + len(launch), ahead_count)
    return p_value < _MAX_P_VALUE


def _find_best_until(record: RunRecord, epoch: float) -> float:
    history = record.history
    return max(filter(math.isfinite, history.scores[: bisect_right(history.epochs, epoch)]), default=-math.inf)
