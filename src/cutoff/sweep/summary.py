"""A sweep as users see it at one moment: its runs, its ranking and its savings."""

import copy
import math
from collections import defaultdict
from functools import cached_property
from typing import Any

from cutoff.curve import get_sign
from cutoff.params import find_differing_keys, flatten_params
from cutoff.record import RunRecord, RunSummary
from cutoff.score import RunScore
from cutoff.state import RunState, StopCause
from cutoff.storage import ReadScope
from cutoff.sweep.horizon import LengthEstimator
from cutoff.sweep.lineage import REPLACED
from cutoff.sweep.peers import PeerTracker
from cutoff.sweep.repeats import compute_means
from cutoff.sweep.revalidation import rank_resumable_runs
from cutoff.sweep.store import SweepStore


class SweepSummary:
    """The runs of one task, by default the latest. `records` are those that are included and shown."""

    def __init__(self, store: SweepStore, task_name: str | None) -> None:
        store.sync_events(ReadScope.ALL)
        self.store = store
        self.task = store.get_task(store.latest_task if task_name is None else task_name)
        self.tracker = store.refresh_tracker(self.task.get_tracker())
        self._sign = get_sign(store.storage.mode)
        self._index = index = self.task.index
        self.labels = index.get_unique_labels()
        self.scores = _ScoreCache(self.tracker)
        included = list(filter(index.is_included, index.list_current()))
        redundant = set(filter(None, map(self._find_redundant_attempt, included)))
        self.records = [record for record in included if record not in redundant]
        self.lengths = LengthEstimator(self.records)
        # A path that several attempts save to holds the weights of the last one.
        attempts = (record for task in store.tasks.values() for record in task.index.records.values())
        self._last_writers: dict[str | None, RunRecord] = {
            path: record
            for record in sorted(attempts, key=lambda record: record.updated)
            for path in record.checkpoints.values()
        }

    def _get_best_score(self, record: RunRecord) -> float:
        score = self.scores[record.id]
        return -math.inf if score is None else score.best_score

    def _find_redundant_attempt(self, record: RunRecord) -> RunRecord | None:
        """A retry and the result that it may replace are both shown only while it is alive and behind."""
        result = self._index.lineage.find_standing_result(record) if record.replaces else None
        if result is None or not self._index.is_included(result):
            return None
        if self.tracker.get_exclusion_reason(record):
            return record
        return result if self._get_best_score(record) >= self._get_best_score(result) else None

    @cached_property
    def replaced_records(self) -> list[RunRecord]:
        """The results that a retraining has replaced with a worse one that does not reproduce them, best first."""
        replaced = filter(self._has_worse_replacement, self._index.records.values())
        return sorted(replaced, key=self._get_best_score, reverse=True)

    def _has_worse_replacement(self, record: RunRecord) -> bool:
        index = self._index
        is_retrained = index.list_attempts(record.name)[-1].restart_count > record.restart_count
        if not (is_retrained and record.is_complete) or index.get_exclusion_reason(record):
            return False
        result = record
        is_reproduced = True
        while replacement := index.lineage.find_replacement(result):
            result = replacement
            is_shortened = result.state is RunState.FINISHED and result.history.last_epoch < record.history.last_epoch
            is_reproduced = is_reproduced and bool(result.matches_previous) and not is_shortened
        is_worse = self._get_best_score(result) < self._get_best_score(record)
        return is_worse and not is_reproduced and index.is_included(result)

    @property
    def excluded_records(self) -> list[RunRecord]:
        return [record for record in self._index.list_current() if not self._index.is_included(record)]

    def list_resumable(self) -> list[RunRecord]:
        """Return the cut runs that their own peers would now keep, those of the latest generations first."""
        groups = defaultdict(list)
        for record in self.records:
            groups[self.task.find_range(record)].append(record)
        return [
            record
            for _, records in sorted(groups.items(), reverse=True)
            for record in rank_resumable_runs(records, self.store.refresh_tracker(self.task.get_tracker(records[0])))
        ]

    @cached_property
    def runs(self) -> list[RunSummary]:
        return list(map(self.summarize_run, self.records))

    def summarize_run(self, record: RunRecord) -> RunSummary:
        score = self.scores[record.id]
        stop = record.decision
        checkpoint = record.get_checkpoint(None if score is None else score.best_epoch)
        return RunSummary(
            name=self.labels[record.name],
            state=record.state,
            cause=record.cause,
            params=dict(record.params),
            max_epochs=record.max_epochs,
            curve=record.history.to_curve(),
            best_epoch=None if score is None else score.best_epoch,
            best_value=None if score is None else self._sign * score.best_score,
            decision=stop,
            updated=record.updated,
            started=record.started,
            out=self.tracker.get_exclusion_reason(record) or (None if self._index.is_current(record) else REPLACED),
            repeat=record.repeat,
            checkpoint=checkpoint if self._last_writers.get(checkpoint) is record else None,
            glitches=() if score is None else score.invalid_epochs,
            unit=record.unit,
            attempt=record.attempt,
            rank_by=record.rank_by,
            epochs_saved=self.lengths.estimate_remaining_epochs(record),
            epochs_would_save=record.history.last_epoch - stop.epoch if stop is not None and not stop.stop else 0.0,
        )

    @cached_property
    def ranking(self) -> list[RunSummary]:
        """The runs or configurations, best first. The excluded ones come last."""
        runs_by_name: dict[str, list[RunSummary]] = defaultdict(list)
        entries: list[tuple[int, RunSummary]] = []
        for record, run in zip(self.records, self.runs, strict=True):
            if record.repeat is None:
                entries.append((0, run))
            else:
                runs_by_name[record.name].append(run)
        configurations = [self.tracker.configurations.by_name[name] for name in runs_by_name]
        for configuration, mean in zip(configurations, compute_means(configurations), strict=True):
            is_complete = self.tracker.configurations.is_complete(configuration)
            tier = 0 if is_complete else 2 if configuration.has_lost else 1
            entries.append((tier, self._aggregate_repeats(runs_by_name[configuration.name], mean, is_complete)))
        entries.sort(key=lambda entry: self._get_rank_key(entry[1], entry[0]))
        return [run for _, run in entries]

    @property
    def best(self) -> RunSummary | None:
        return next((run for run in self.ranking if run.best_value is not None), None)

    def _get_rank_key(self, run: RunSummary, tier: int = 0) -> tuple[bool, bool, int, float]:
        return run.best_value is None, run.out is not None, tier, -self._sign * (run.best_value or 0.0)

    def _aggregate_repeats(self, runs: list[RunSummary], mean: float, is_complete: bool) -> RunSummary:
        """Summarize a configuration. What cannot be averaged comes from its best repeat."""
        best = min(runs, key=self._get_rank_key)
        lost = next(filter(_has_lost, runs), None)
        ended = lost or (best if all(run.out for run in runs) else None)
        last_known_value = best.best_value if ended else None  # A dead repeat must not rank a live configuration.
        return copy.replace(
            best,
            state=RunState.FINISHED if is_complete else ended.state if ended else RunState.RUNNING,
            cause=best.cause if is_complete else ended.cause if ended else None,
            best_value=self._sign * mean if math.isfinite(mean) else last_known_value,
            decision=None if lost is None else lost.decision,
            out=None if ended is None else ended.out,
            started=min(run.started for run in runs),
            updated=max(run.updated for run in runs),
            repeat=None,
            runs=tuple(runs),
            epochs_saved=sum(run.epochs_saved for run in runs),
            epochs_would_save=sum(run.epochs_would_save for run in runs),
        )


class _ScoreCache(dict[str, RunScore | None]):
    """The score of any attempt, by its id."""

    def __init__(self, tracker: PeerTracker) -> None:
        self._tracker = tracker

    def __missing__(self, run_id: str) -> RunScore | None:
        return self.setdefault(run_id, self._tracker.get_score(self._tracker.index.records[run_id]))


def _has_lost(run: RunSummary) -> bool:
    return run.cause in (StopCause.COMPARISON, StopCause.DIVERGENCE)


def build_table(ranking: list[RunSummary]) -> list[dict[str, Any]]:
    """Return a row for each run, with a column for each hyperparameter that differs between them."""
    runs = [(run, entry) for entry in ranking for run in entry.runs or (entry,)]
    has_repeats = any(entry.runs for entry in ranking)
    keys = find_differing_keys(run.params for run, _ in runs)
    rows = []
    for run, entry in runs:
        row: dict[str, Any] = {"name": run.name}
        if has_repeats:
            row |= {"repeat": run.repeat, "mean_value": entry.best_value}
        row |= {
            "best_value": run.best_value,
            "best_epoch": run.best_epoch,
            "state": str(run.state),
            "out": run.out,
            "reason": None if run.decision is None else run.decision.reason,
            "epochs_trained": run.epochs_trained,
            "max_epochs": run.max_epochs,
            "checkpoint": run.checkpoint,
            "started": run.started,
        }
        params = flatten_params(run.params)
        rows.append(row | {f"params.{key}" if key in row else key: params.get(key) for key in keys})
    return rows
