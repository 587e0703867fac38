"""The ranks of one distributed training. If they got different decisions, those that continue would hang.

A rank that its launcher has numbered is refused before training. Others are inferred.
Evidence: a running run of another launch has the same name, or else equal hyperparameters or command line, and reports
equal values in lockstep.
Effect: neither is cut by comparison.
"""

import os
import sys

from cutoff.errors import RunError
from cutoff.record import RunRecord
from cutoff.sweep.generations import TaskRuns
from cutoff.sweep.liveness import check_liveness

RECIPE = (
    "start the run on rank 0 alone, and send its decision to the others, as in "
    "`stop = [rank == 0 and run.report(epoch, value).stop]; torch.distributed.broadcast_object_list(stop)`"
)
_MIN_DISTINCT_VALUE_COUNT = 3


def validate_rank() -> None:
    """Raise in any process of a distributed job but the first."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        rank = str(distributed.get_rank())
    else:
        rank = os.environ.get("RANK", "0") if "WORLD_SIZE" in os.environ else "0"
    if rank.isdecimal() and int(rank):
        raise RunError(
            f"This process is rank {rank} of a distributed job. Ranks that each report to a sweep can get different "
            f"decisions and hang: {RECIPE}. If each rank trains a model of its own, pass per_rank=True."
        )


def has_lockstep_run(record: RunRecord, task: TaskRuns, storage_time: float) -> bool:
    """Tell whether a live run of another launch has made the same reports, but perhaps for the last one of either."""
    return len(task.index.launches) > 1 and any(
        _is_in_lockstep(record, other)
        and other.id != record.replaces
        and task.index.is_included(other)
        and check_liveness(other, storage_time) is None
        for other in task.running.values()
    )


def _is_in_lockstep(record: RunRecord, other: RunRecord) -> bool:
    if other.origin.launch == record.origin.launch or abs(len(other.history) - len(record.history)) > 1:
        return False
    count = min(len(record.history), len(other.history))
    return other.history.scores[:count] == record.history.scores[:count] and _has_same_identity(record, other)


def _has_same_identity(record: RunRecord, other: RunRecord) -> bool:
    if record.is_named or other.is_named:
        return record.name == other.name
    return record.params == other.params and (bool(record.params) or record.origin.command == other.origin.command)


def is_conclusive(record: RunRecord) -> bool:
    """Tell whether a curve varies enough that an equal one is no coincidence."""
    return len(set(record.history.scores[:-1])) >= _MIN_DISTINCT_VALUE_COUNT
