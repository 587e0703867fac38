"""Inference: the task of a run, from the fingerprint of its validation data.

Evidence: the labels have another distribution; or a fingerprint that the latest runs shared has changed, and no
hyperparameter has changed with it. Folds, random splits and searched preprocessing give neither.
Effect: a run without `task` starts a new task. Where the evidence is weaker, it only starts a new generation.
"""

import itertools
import re
from enum import Enum, auto
from operator import attrgetter

from cutoff.errors import ParameterError
from cutoff.fingerprint import Fingerprint
from cutoff.params import find_differing_keys
from cutoff.record import RunRecord
from cutoff.sweep.generations import TaskRuns

_AUTOMATIC_TASK = re.compile(r"(auto-\d+)?")
_MIN_STABLE_RUN_COUNT = 2
_MAX_STABLE_RUN_COUNT = 5


class DataChange(Enum):
    NONE = auto()
    POSSIBLE = auto()
    CERTAIN = auto()


def validate_task(task: object) -> None:
    if not isinstance(task, str | None):
        raise ParameterError(f'task must be a string, as in task="data-v2", got {task!r}.', "task")


def is_automatic(task: str) -> bool:
    """Tell whether a task is one of those that runs without `task` belong to."""
    return _AUTOMATIC_TASK.fullmatch(task) is not None


def select_task(record: RunRecord, tasks: dict[str, TaskRuns], is_resumed: bool) -> str:
    """Return the task of a run that states none. The latest of `tasks` is last."""
    names = [name for name in reversed(tasks) if is_automatic(name)]
    for name in names if is_resumed else ():
        if tasks[name].index.list_attempts(record.name):
            return name
    if record.fingerprint is None or not names:
        return next(iter(names), "")
    for name in names:
        if _has_fingerprint(tasks[name], record.fingerprint):
            return name
    if detect_data_change(record, tasks[names[0]]) is not DataChange.CERTAIN:
        return names[0]
    # Jobs that start at once on the new data all choose the same name.
    return next(name for number in itertools.count(2) if (name := f"auto-{number}") not in tasks)


def _has_fingerprint(task: TaskRuns, fingerprint: Fingerprint) -> bool:
    return any(record.fingerprint == fingerprint for record in reversed(task.index.records.values()))


def detect_data_change(record: RunRecord, task: TaskRuns) -> DataChange:
    """Compare the fingerprint of `record` with those of the latest runs on its fold."""
    new = record.fingerprint
    if new is None or _has_fingerprint(task, new):
        return DataChange.NONE
    on_fold = [run for run in task.index.records.values() if run.fingerprint and run.repeat == record.repeat]
    fingerprints = [run.fingerprint for run in on_fold[-_MAX_STABLE_RUN_COUNT:] if run.fingerprint]
    if fingerprints and all(map(new.has_other_distribution, fingerprints)):
        return DataChange.CERTAIN
    has_new_labels = _has_changed(new.label_hash, {old.label_hash for old in fingerprints})
    if not (has_new_labels or _has_changed(new.feature_hash, {old.feature_hash for old in fingerprints})):
        return DataChange.NONE
    latest = on_fold[-1]
    is_new_process = record.origin.process != latest.origin.process
    part = attrgetter("label_hash" if has_new_labels else "feature_hash")
    on_old_data = [run.params for run in on_fold if part(run.fingerprint) == part(latest.fingerprint)]
    has_new_param = set(find_differing_keys([*on_old_data, record.params])) > set(find_differing_keys(on_old_data))
    if has_new_param or len(on_fold) < _MIN_STABLE_RUN_COUNT:
        return DataChange.POSSIBLE if is_new_process else DataChange.NONE
    is_same_script = is_new_process and record.origin.command == latest.origin.command
    is_same_configuration = record.user_params and task.index.param_groups.list_names(record.params)
    return DataChange.CERTAIN if has_new_labels or is_same_script or is_same_configuration else DataChange.POSSIBLE


def _has_changed(new_hash: str, old_hashes: set[str]) -> bool:
    """Tell whether a hash that was known and stable is now another."""
    return len(old_hashes) == 1 and new_hash not in old_hashes and "" not in {new_hash, *old_hashes}
