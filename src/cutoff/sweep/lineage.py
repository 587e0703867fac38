"""Which of the attempts at one run is its result. Nothing is erased, so any attempt can become the result again.

An attempt gives way to the one that resumes or restarts it. A complete attempt gives way only once a later one has
finished or been cut: a retry that fails cannot take a result away.
"""

from collections.abc import Iterator, Mapping

from cutoff.events import ExclusionEvent
from cutoff.record import RunRecord
from cutoff.state import RunState

REPLACED = "replaced"  # Also the reason of the exclusion that makes a later attempt give way to an earlier one.


class Lineage:
    def __init__(self, records: Mapping[str, RunRecord], exclusions: Mapping[str, ExclusionEvent]) -> None:
        self._records = records
        self._exclusions = exclusions
        self._successors: dict[str, list[RunRecord]] = {}

    def add_record(self, record: RunRecord) -> None:
        if self._closes_cycle(record):  # Only corrupt data can.
            record.replaces = ""
        if record.replaces:
            self._successors.setdefault(record.replaces, []).append(record)

    def _closes_cycle(self, record: RunRecord) -> bool:
        if record.id not in self._successors:
            return record.replaces == record.id
        ancestor = self._records.get(record.replaces)
        while ancestor is not None and ancestor is not record:
            ancestor = self._records.get(ancestor.replaces)
        return ancestor is record

    def remove_record(self, record: RunRecord) -> None:
        """Remove an attempt that has a successor, which then replaces the attempt before it."""
        successors = self._successors.pop(record.id, [])
        if record.replaces:
            self._successors[record.replaces].remove(record)
        for successor in successors:
            successor.replaces = record.replaces
            successor.replaced_at = record.replaced_at
            self.add_record(successor)

    def is_withdrawn(self, record: RunRecord) -> bool:
        """Tell whether the user has restored another attempt in place of this one."""
        return record.id in self._exclusions and self._exclusions[record.id].reason == REPLACED

    def list_successors(self, record: RunRecord) -> list[RunRecord]:
        """An attempt that has reported beyond where another took over is alive beside it, and has no successor."""
        return [
            successor
            for successor in self._successors.get(record.id, ())
            if record.history.last_epoch <= successor.replaced_at and not self.is_withdrawn(successor)
        ]

    def find_replacement(self, record: RunRecord) -> RunRecord | None:
        """Return the attempt that `record` has given way to."""
        if record.id not in self._successors:
            return None
        pending = self.list_successors(record)
        for successor in pending:
            if not record.is_complete or successor.state in (RunState.FINISHED, RunState.CUT):
                return successor
            pending += [later for later in self.list_successors(successor) if later not in pending]
        return None

    def _iter_predecessors(self, record: RunRecord) -> Iterator[RunRecord]:
        """Yield the earlier attempts, back to the last complete one."""
        while previous := self._records.get(record.replaces):
            yield previous
            if previous.is_complete:
                return
            record = previous

    def find_standing_result(self, record: RunRecord) -> RunRecord | None:
        """Return the complete attempt that remains the result while `record` has not ended properly."""
        for previous in self._iter_predecessors(record):
            if previous.is_complete and self.list_successors(previous) and self.find_replacement(previous) is None:
                return previous
        return None
