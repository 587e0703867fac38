"""Inference: which earlier run an unnamed run resumes or trains again.

Evidence: equal hyperparameters, which may omit what differs between two runs, such as a seed. So those that the user
gave count only between launches, and those that an adapter captured only between processes with the same command line.
Effect: the run is a new attempt at the earlier one, as if it had its name. Unnamed repeats get the same name.
"""

import itertools
import json

from cutoff.params import hash_value
from cutoff.record import RunRecord
from cutoff.state import RunState
from cutoff.sweep.index import RunIndex
from cutoff.sweep.liveness import check_liveness, is_process_alive


def _may_be_rerun(new: RunRecord, old: RunRecord) -> bool:
    if new.params != old.params or new.repeat != old.repeat or not new.params:
        return False
    if new.user_params:
        return new.origin.launch != old.origin.launch
    return new.origin.process != old.origin.process and new.origin.command == old.origin.command


def _is_concurrent(new: RunRecord, old: RunRecord, index: RunIndex) -> bool:
    """Workers that share a random search can draw equal hyperparameters, and neither has launched it again."""
    own_launch = (run for run in index.records.values() if run.origin.launch == new.origin.launch)
    first = next(own_launch, None) if new.origin.launch in index.launches else None
    return bool(is_process_alive(old.origin)) or (first is not None and first.sequence < old.sequence)


def list_equal_runs(new: RunRecord, index: RunIndex, storage_time: float) -> list[RunRecord]:
    """Return the latest attempt of each unnamed run that has the hyperparameters of `new`, and is not training."""
    names = index.param_groups.list_names(new.params) if new.params else []
    if not index.param_groups.identifies_runs:
        names = names[-1:]  # Any number of runs can share them.
    return [
        old
        for name in names
        if (old := index.find_latest(name, None))
        and not (old.is_named or index.get_exclusion_reason(old))
        and old.search == new.search
        and (old.state is not RunState.RUNNING or check_liveness(old, storage_time))
    ]


def find_previous_run(new: RunRecord, equal_runs: list[RunRecord], index: RunIndex) -> RunRecord | None:
    """Return the run that `new` trains again. Runs that were equal in the last launch are matched in their order."""
    old = next((old for old in equal_runs if _may_be_rerun(new, old) and not _is_concurrent(new, old, index)), None)
    if old is None or not index.param_groups.identifies_runs:
        return None
    if new.user_params:
        return old
    # Captured values show nothing if the configuration may have come another way, such as the environment.
    others = (other.origin for other in index.records.values() if other.params and other.params != new.params)
    is_varied = any(other.process == old.origin.process or other.command != old.origin.command for other in others)
    return old if is_varied else None


def derive_repeat_name(new: RunRecord, index: RunIndex) -> str:
    """Name an unnamed repeat by its hyperparameters. If that repeat exists already, it is another configuration."""
    name = stem = f"run-{hash_value(json.dumps(new.user_params or new.params, sort_keys=True))}"
    suffixes = itertools.count(2)
    while (existing := index.find_latest(name, new.repeat)) is not None:
        if new.params == existing.params if new.user_params else _may_be_rerun(new, existing):
            break
        name = f"{stem}-{next(suffixes)}"
    return name
