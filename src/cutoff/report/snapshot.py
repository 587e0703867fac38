"""A sweep at one point in time, for status and plots. The order, the leader and liveness come from `Sweep.ranking`."""

from collections import Counter
from typing import Any

from cutoff.record import RunSummary
from cutoff.report.export import sanitize_json, serialize_configuration, serialize_run
from cutoff.report.text import get_display_state
from cutoff.report.timing import estimate_seconds_saved, get_seconds_trained
from cutoff.sweep import Sweep


def flatten_ranking(ranking: list[RunSummary]) -> list[RunSummary]:
    """Return `ranking` with each configuration replaced by its repeats."""
    return [run for entry in ranking for run in entry.runs or [entry]]


class Snapshot:
    """`ranking` holds the runs or configurations, best first, and `runs` the individual runs in that order."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.ranking = sweep.ranking
        self.tasks = sweep.tasks
        self.task = next(reversed(self.tasks), "") if sweep.task is None else sweep.task
        self.runs = flatten_ranking(self.ranking)
        self.leader = next((entry for entry in self.ranking if entry.best_value is not None), None)
        self.state_counts = Counter(map(get_display_state, self.runs))
        self.unit = "epoch" if self.leader is None else self.leader.unit
        self.epochs_trained = sum(run.epochs_trained for run in self.runs)
        self.epochs_saved = sum(run.epochs_saved for run in self.runs)
        self.epochs_would_save = sum(run.epochs_would_save for run in self.runs)
        self.saved_fraction = self.epochs_saved / (self.epochs_saved + self.epochs_trained or 1)
        self.seconds_trained = sum(map(get_seconds_trained, self.runs))
        self.seconds_saved, self.is_time_lower_bound = estimate_seconds_saved(self.ranking)

    def to_dict(self) -> dict[str, Any]:
        leader = self.leader
        content = {
            "folder": str(self.sweep.folder),
            "monitor": self.sweep.monitor,
            "mode": self.sweep.mode,
            "task": self.task,
            "tasks": self.tasks,
            "unit": self.unit,
            "best_run": None if leader is None else leader.name,
            "best_value": None if leader is None else leader.best_value,
            "best_params": None if leader is None else leader.params,
            "best_checkpoint": None if leader is None else leader.checkpoint,
            "epochs_trained": self.epochs_trained,
            "epochs_saved": self.epochs_saved,
            "epochs_would_save": self.epochs_would_save,
            "saved": self.saved_fraction,
            "savings_are_estimates": self.sweep.savings_are_estimates,
            "seconds_trained": self.seconds_trained,
            "seconds_saved": self.seconds_saved,
            "seconds_saved_is_lower_bound": self.is_time_lower_bound or self.sweep.savings_are_estimates,
            "states": self.state_counts,
            "worth_resuming": [run.name for run in self.sweep.worth_resuming],
            "remarks": self.sweep.remarks,
            "runs": list(map(_serialize_live_run, self.runs)),
            "configurations": [serialize_configuration(entry) for entry in self.ranking if entry.runs],
            "set_aside": list(map(_serialize_live_run, self.sweep.set_aside)),
        }
        return sanitize_json(content)


def _serialize_live_run(run: RunSummary) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("out", "checkpoint", "glitches", "started", "updated", "attempt")}
    return serialize_run(run) | fields | {"state": get_display_state(run)}
