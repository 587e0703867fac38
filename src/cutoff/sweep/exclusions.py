"""What `Sweep.forget` and `Sweep.restore` record."""

from collections.abc import Iterable

from cutoff.errors import RunError
from cutoff.storage import ReadScope
from cutoff.sweep.lineage import REPLACED
from cutoff.sweep.store import SweepStore
from cutoff.sweep.summary import SweepSummary


def forget_runs(store: SweepStore, task_name: str | None, labels: Iterable[str]) -> None:
    """An adapter calls this for single trials, so it builds no summary."""
    store.sync_events(ReadScope.NEW)
    index = store.get_task(store.latest_task if task_name is None else task_name).index
    records = [record for record in index.find_by_labels(labels) if not index.lineage.is_withdrawn(record)]
    store.exclude_attempts(records, "forgotten")


def restore_runs(summary: SweepSummary, labels: Iterable[str], attempt: int | None) -> None:
    """Without `attempt`, a run that is not excluded gets back the best result that it replaced, if any."""
    index = summary.task.index
    for label, records in [(label, index.find_by_labels([label])) for label in labels]:
        excluded = [record for record in records if index.get_exclusion_reason(record) not in (None, REPLACED)]
        replaced = [record.attempt for record in summary.replaced_records if record in records]
        if attempt is None and (any(map(index.is_current, excluded)) or not replaced):
            summary.store.exclude_attempts(excluded, None)
            continue
        number = replaced[0] if attempt is None else attempt
        restored = [record for record in records if record.attempt == number]
        if not restored:
            numbers = ", ".join(map(str, sorted({record.attempt for record in records})))
            raise RunError(f"The run {label!r} has no attempt {attempt!r}. It has: {numbers}.")
        repeats = {record.repeat for record in restored}
        others = [record for record in records if record.repeat in repeats and record not in restored]
        summary.store.exclude_attempts(restored, None)
        summary.store.exclude_attempts(others, REPLACED)
