"""Sentences on what is unusual about a sweep."""

from collections.abc import Iterator

import numpy as np

from cutoff.record import RunRecord
from cutoff.rules.outpaced.rung_statistics import compute_rank_inversions
from cutoff.score import RunScore
from cutoff.sweep.launches import list_losing_launch
from cutoff.sweep.summary import SweepSummary

TASK_REMEDY = "If the data or the code has changed, give the new runs another task (task= or --task)."
# The remark on late overtaking needs these.
_MIN_RUN_COUNT = 5
_MAX_RUN_COUNT = 20
_MIN_INVERSION_RATE = 0.3
_MAX_SAVED_FRACTION = 0.5


def list_remarks(summary: SweepSummary) -> list[str]:
    return [*_iter_outlier_remarks(summary), *_iter_task_remarks(summary), *_iter_inversion_remarks(summary)]


def describe_outlier(record: RunRecord, score: RunScore, label: str) -> str:
    history = record.history
    peak = history.last_gain(len(history) - 1)
    is_invalid = history.epochs[peak] in score.invalid_epochs
    return (
        f"The value {history.sign * history.scores[peak]:.6g} of {label!r} at {record.unit} {history.epochs[peak]:g} "
        "is far better than the rest of its curve"
    ) + (" and cannot be real, so it is left out." if is_invalid else ". It counts as a result, but cuts no other run.")


def _iter_outlier_remarks(summary: SweepSummary) -> Iterator[str]:
    scores = {record: score for record in summary.records if (score := summary.scores[record.id])}
    trusted_score = max((score.trusted_score for score in scores.values()), default=0.0)
    for record, score in scores.items():
        if score.invalid_epochs or score.is_suspicious:
            history = record.history
            if history.scores[history.last_gain(len(history) - 1)] > trusted_score:
                yield describe_outlier(record, score, summary.labels[record.name])


def _iter_task_remarks(summary: SweepSummary) -> Iterator[str]:
    """Say so if the best result may belong to an earlier task, or if a better one has been replaced."""
    best = summary.best
    if best is None:
        return
    best_records = [record for record in summary.records if summary.labels[record.name] == best.name]
    if any(map(summary.task.is_outdated, best_records)):
        yield f"The best run, {best.name!r}, is older than runs that do not match the earlier ones. {TASK_REMEDY}"
    elif (launch := list_losing_launch(summary.task)) and set(launch).isdisjoint(best_records):
        yield f"All {len(launch)} runs of the latest launch lost to {best.name!r}, which is older. {TASK_REMEDY}"
    if count := len({record.name for record in summary.replaced_records}):
        yield (
            f"{count} run{'s were' if count > 1 else ' was'} trained again and did worse. "
            "The earlier results are set aside, and restoring a run by its name brings its result back."
        )


def _iter_inversion_remarks(summary: SweepSummary) -> Iterator[str]:
    inversion_rate = _compute_late_inversion_rate(summary)
    saved = sum(run.epochs_saved + run.epochs_would_save for run in summary.runs)
    total = sum(run.epochs_saved + run.epochs_trained for run in summary.runs)
    if inversion_rate >= _MIN_INVERSION_RATE and saved < _MAX_SAVED_FRACTION * total:
        yield (
            f"Little is cut because late overtaking is common here: {inversion_rate:.0%} of the pairs among the "
            "best runs changed order after a quarter of their training."
        )


def _compute_late_inversion_rate(summary: SweepSummary) -> float:
    """Return the fraction of pairs of the best complete runs whose order changed after a quarter of training."""
    records = summary.records
    fold = records[0].repeat if records else None
    complete = [summary.scores[record.id] for record in records if record.is_complete and record.repeat == fold]
    best = sorted(filter(None, complete), key=lambda score: -score.trusted_score)[:_MAX_RUN_COUNT]
    if len(best) < _MIN_RUN_COUNT:
        return 0.0
    early = [score.scores[: max(1, len(score.scores) // 4)].max() for score in best]
    return compute_rank_inversions(np.array(early), np.array([score.trusted_score for score in best])).rate
