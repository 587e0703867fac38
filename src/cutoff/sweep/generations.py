"""Which runs of one task are compared with each other.

A run starts a new generation when it trains a configuration again, or has other cause to doubt that the task is
unchanged. While any run of a generation has `matches_previous` false, that generation and the later ones are not
compared with the earlier ones. A doubt can thus only make a sweep cut less: `best` is taken from all generations.
"""

import math
from collections.abc import Mapping

from cutoff.events import ExclusionEvent
from cutoff.record import RunRecord
from cutoff.state import RunState
from cutoff.sweep.index import GenerationRange, IndexView, RunIndex
from cutoff.sweep.peers import PeerTracker

_ALL_GENERATIONS: GenerationRange = 0, math.inf
_MAX_TRACKER_COUNT = 8


class TaskRuns:
    """The attempts at one task, and a `PeerTracker` for each range of generations that has been compared."""

    def __init__(self, exclusions: Mapping[str, ExclusionEvent]) -> None:
        self.index = RunIndex(exclusions)
        self.running: dict[str, RunRecord] = {}
        self.latest_generation = 0
        self.generations_by_origin: dict[str, int] = {}  # The latest of each launch and each process.
        self._mismatches: dict[int, dict[str, RunRecord]] = {}  # By generation.
        self._trackers: dict[GenerationRange, PeerTracker] = {}

    def update_status(self, record: RunRecord) -> None:
        """Call this after any event of `record` but a report."""
        self.index.mark_attempts_dirty(record)
        self.latest_generation = max(self.latest_generation, record.generation)
        for origin in record.origin.launch, record.origin.process:
            self.generations_by_origin[origin] = max(record.generation, self.generations_by_origin.get(origin, 0))
        if record.state is RunState.RUNNING:
            self.running[record.id] = record
        else:
            self.running.pop(record.id, None)
        mismatches = self._mismatches.pop(record.generation, {})
        mismatches.pop(record.id, None)
        if record.matches_previous is False and record.generation and not self.index.get_exclusion_reason(record):
            mismatches[record.id] = record
        if mismatches:
            self._mismatches[record.generation] = mismatches

    def remove_record(self, record: RunRecord) -> None:
        self.index.remove_record(record)
        self.running.pop(record.id, None)

    def list_mismatches(self) -> list[RunRecord]:
        """Return the runs that separate the latest generations from the earlier ones."""
        return list(self._mismatches[max(self._mismatches)].values()) if self._mismatches else []

    def find_range(self, record: RunRecord) -> GenerationRange:
        """Return the generations that `record` is compared with."""
        if not self._mismatches:
            return _ALL_GENERATIONS
        start = max((generation for generation in self._mismatches if generation <= record.generation), default=0)
        return start, min((generation for generation in self._mismatches if generation > start), default=math.inf)

    def is_outdated(self, record: RunRecord) -> bool:
        """Tell whether a new run would not be compared with `record`."""
        return self.find_range(record)[1] < math.inf

    def get_tracker(self, judged: RunRecord | None = None) -> PeerTracker:
        """Return the tracker of the peers of `judged`, or else of all runs."""
        generations = _ALL_GENERATIONS if judged is None else self.find_range(judged)
        if generations not in self._trackers:
            if len(self._trackers) == _MAX_TRACKER_COUNT:  # Each one follows every report.
                self.index.cancel_subscription(self._trackers.pop(next(iter(self._trackers))).index.dirty_ids)
            self._trackers[generations] = PeerTracker(IndexView(self.index, generations))
        return self._trackers[generations]
