"""Every attempt at one task that this process knows of, by id, by name and by hyperparameters.

An attempt is included unless `lineage` says that it has given way, or an event has excluded it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from cutoff.errors import RunError
from cutoff.events import ExclusionEvent
from cutoff.params import DifferingKeys, format_label
from cutoff.record import Repeat, RunRecord
from cutoff.state import RunState
from cutoff.sweep.lineage import Lineage

type GenerationRange = tuple[int, float]  # It includes its start, and not its end.


class RunIndex:
    def __init__(self, exclusions: Mapping[str, ExclusionEvent]) -> None:
        self.records: dict[str, RunRecord] = {}
        self.lineage = Lineage(self.records, exclusions)
        self.launches: Counter[str] = Counter()  # The number of attempts that each has started.
        self.processes: Counter[str] = Counter()
        self.param_groups = ParamGroups()
        self._exclusions = exclusions  # The effective one for each id.
        self._subscribers: list[dict[str, None]] = []
        self._records_by_name: dict[str, list[RunRecord]] = {}
        self._differing_keys = DifferingKeys()
        self._unscanned_records: list[RunRecord] = []  # Those that `_differing_keys` has not seen.
        self._labels: dict[str, str] = {}

    def add_record(self, record: RunRecord) -> None:
        known = self.records.get(record.id)
        if known is not None:  # In format 1, the attempts of one name share an id.
            if known.attempt > record.attempt:
                return
            self._records_by_name[known.name].remove(known)
        self.records[record.id] = record
        self._records_by_name.setdefault(record.name, []).append(record)
        self.lineage.add_record(record)
        self.launches[record.origin.launch] += 1
        self.processes[record.origin.process] += 1
        if record.params:
            self._unscanned_records.append(record)
            self.param_groups.add_record(record)

    def subscribe_to_changes(self) -> dict[str, None]:
        """Return an ordered set that receives the id of each attempt that changes. The caller removes them."""
        self._subscribers.append(dict.fromkeys(self.records))
        return self._subscribers[-1]

    def cancel_subscription(self, dirty_ids: dict[str, None]) -> None:
        self._subscribers = [other for other in self._subscribers if other is not dirty_ids]

    def mark_dirty(self, record: RunRecord) -> None:
        for dirty_ids in self._subscribers:
            dirty_ids[record.id] = None

    def mark_attempts_dirty(self, record: RunRecord) -> None:
        """A change of state or an exclusion can change which of a run's attempts are included."""
        self.mark_dirty(record)
        if record.replaces or record.id in self._exclusions:
            for attempt in self.list_attempts(record.name):
                self.mark_dirty(attempt)

    def remove_record(self, record: RunRecord) -> None:
        """Free a replaced attempt that can have no more events."""
        self._records_by_name[record.name].remove(self.records.pop(record.id))
        self.lineage.remove_record(record)
        self._labels.pop(record.id, None)
        self.mark_dirty(record)

    def get_exclusion_reason(self, record: RunRecord) -> str | None:
        event = self._exclusions.get(record.id)
        return None if event is None else event.reason

    def is_current(self, record: RunRecord) -> bool:
        """Tell whether an attempt represents its run. A failed one does only if the run has no result."""
        lineage = self.lineage
        if lineage.is_withdrawn(record) or lineage.find_replacement(record) is not None:
            return False
        return record.state not in (RunState.ABORTED, RunState.DIVERGED) or not lineage.find_standing_result(record)

    def is_included(self, record: RunRecord) -> bool:
        return self.get_exclusion_reason(record) is None and self.is_current(record)

    def list_current(self) -> list[RunRecord]:
        """Return the current attempts, in the order in which their names first appeared."""
        return [record for name in self._records_by_name for record in self.list_by_name(name)]

    def list_attempts(self, name: str) -> list[RunRecord]:
        return self._records_by_name.get(name, [])

    def list_by_name(self, name: str) -> list[RunRecord]:
        return list(filter(self.is_current, self.list_attempts(name)))

    def list_latest(self, name: str, repeat: Repeat) -> list[RunRecord]:
        """Return the attempts that no other continues. There are several only if they have trained concurrently."""
        attempts = [record for record in self.list_attempts(name) if record.repeat == repeat]
        return [
            each for each in attempts if not (self.lineage.is_withdrawn(each) or self.lineage.list_successors(each))
        ]

    def find_latest(self, name: str, repeat: Repeat) -> RunRecord | None:
        return next(reversed(self.list_latest(name, repeat)), None)

    def get_next_attempt_number(self, name: str, repeat: Repeat) -> int:
        return 1 + max((each.attempt for each in self.list_attempts(name) if each.repeat == repeat), default=0)

    def get_label(self, record: RunRecord) -> str:
        """Return a run's name, or for an unnamed run the hyperparameters that distinguish it."""
        if record.is_named or not record.params:
            return record.name
        while self._unscanned_records:
            if self._differing_keys.add_params(self._unscanned_records.pop(0).params):
                self._labels.clear()
        if record.id not in self._labels:
            self._labels[record.id] = format_label(record.params, self._differing_keys.keys) or record.name
        return self._labels[record.id]

    def get_unique_labels(self) -> dict[str, str]:
        """Return the label of each name. Of equal labels, the later and the excluded ones are numbered."""
        groups = [records for records in self._records_by_name.values() if records]
        labels = {records[0].name: records[0].name for records in groups if records[0].is_named}
        counts = Counter(labels.values())
        for first, *_ in sorted(groups, key=lambda records: not any(map(self.is_included, records))):
            if not first.is_named:
                label = self.get_label(first)
                counts[label] += 1
                labels[first.name] = label if counts[label] == 1 else f"{label} #{counts[label]}"
        return labels

    def find_by_labels(self, labels: Iterable[str]) -> list[RunRecord]:
        """Return all attempts of the runs that have these labels or names."""
        records: list[RunRecord] = []
        for label in map(str, labels):
            matches = self.list_attempts(self.resolve_name(label))
            if not matches:
                raise RunError(f"The sweep has no run named {label!r}: see sweep.runs, or cutoff status.")
            records += matches
        return records

    def resolve_name(self, label: str) -> str:
        """Return the stored name that a name or a label stands for."""
        if label in self._records_by_name or "=" not in label or all(run.is_named for run in self.records.values()):
            return label
        return next((name for name, candidate in self.get_unique_labels().items() if candidate == label), label)


class ParamGroups:
    """The names of the runs that have equal hyperparameters, and the launch that first used each name."""

    def __init__(self) -> None:
        self._launches_by_name: dict[str, dict[str, str]] = {}
        self._shared_keys: set[str] = set()

    def add_record(self, record: RunRecord) -> None:
        key = json.dumps(record.params, sort_keys=True)
        group = self._launches_by_name.setdefault(key, {})
        if group.setdefault(record.name, record.origin.launch) != next(iter(group.values())):
            self._shared_keys.add(key)

    def list_names(self, params: Mapping[str, Any]) -> list[str]:
        return list(self._launches_by_name.get(json.dumps(params, sort_keys=True), ()))

    @property
    def identifies_runs(self) -> bool:
        """Whether hyperparameters tell the runs apart. They do not if separate launches often share them."""
        return len(self._launches_by_name) > max(1, 3 * len(self._shared_keys))


class IndexView:
    """The attempts of a range of generations, with a subscription to their changes."""

    def __init__(self, index: RunIndex, generations: GenerationRange) -> None:
        self.records = index.records
        self.dirty_ids = index.subscribe_to_changes()
        self.get_label = index.get_label
        self.get_exclusion_reason = index.get_exclusion_reason
        self._index = index
        self._start, self._end = generations

    def is_included(self, record: RunRecord) -> bool:
        return self._start <= record.generation < self._end and self._index.is_included(record)

    def list_by_name(self, name: str) -> list[RunRecord]:
        return [record for record in self._index.list_by_name(name) if self._start <= record.generation < self._end]
