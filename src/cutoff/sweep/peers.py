"""Which runs are peers, and with what score. The rules, `best`, status and plots all ask here.

A run that has diverged, failed, died or been excluded is no peer. A pruned run is a peer, but no baseline. Until some
run is complete the baseline is the second best, so that one leader's failure or outlier cannot end the sweep.

Changes are read only before a comparison, and never the judged run's own, so other reports cost little.
"""

import math
from collections import defaultdict
from types import MappingProxyType

from cutoff.outliers import MIN_REPORT_COUNT
from cutoff.record import Repeat, RunRecord
from cutoff.rules.peers import Baseline, Peer, PeerCache, PeerSnapshot
from cutoff.score import RunScore, compute_score
from cutoff.state import RunState
from cutoff.sweep.early_stopping import EarlyStoppingDetector
from cutoff.sweep.horizon import estimate_horizon
from cutoff.sweep.index import IndexView
from cutoff.sweep.liveness import check_liveness
from cutoff.sweep.repeats import ConfigurationTracker


class PeerTracker:
    def __init__(self, index: IndexView) -> None:
        self.index = index
        self.configurations = ConfigurationTracker(index)
        self._scores: dict[str, RunScore] = {}  # Of the peers.
        self._running: dict[str, RunRecord] = {}  # Including dead ones, which may report again.
        self._death_reasons: dict[str, str] = {}
        self._complete: dict[str, RunRecord] = {}
        self._best_complete: RunRecord | None = None
        self._longest_complete: RunRecord | None = None
        self._longest_running_epochs = 0.0
        self._early_stopping = EarlyStoppingDetector()
        self._caches: dict[Repeat, PeerCache] = defaultdict(PeerCache)  # Only runs on one fold or seed are compared.
        self._repeats_by_id: dict[str, Repeat] = {}
        self._last_snapshot: tuple[object, PeerSnapshot] | None = None

    def refresh_records(self, storage_time: float, judged: RunRecord | None) -> None:
        """Read all changes but those of the `judged` run, and check which runs are alive."""
        self._read_changes(judged)
        self._longest_running_epochs = 0.0
        for record in list(self._running.values()):  # A copy, because garbage collection can close a run.
            if record is judged:
                continue
            reason = check_liveness(record, storage_time)
            if reason != self._death_reasons.pop(record.id, None):
                self.index.dirty_ids[record.id] = None
            if reason is None:
                self._longest_running_epochs = max(self._longest_running_epochs, record.history.last_epoch)
            else:
                self._death_reasons[record.id] = reason
        if self._running:
            self._read_changes(judged)

    def _read_changes(self, judged: RunRecord | None) -> None:
        dirty_ids = self.index.dirty_ids
        judged_id = None if judged is None else judged.id
        if len(dirty_ids) == (judged_id in dirty_ids):
            return
        self._last_snapshot = None
        names = set()
        for run_id in [run_id for run_id in list(dirty_ids) if run_id != judged_id]:
            dirty_ids.pop(run_id, None)
            self._remove_record(run_id)
            if record := self.index.records.get(run_id):
                self._add_record(record)
                if record.repeat is not None:
                    names.add(record.name)
        for name in sorted(names):
            self.configurations.update_configuration(name, self._scores)

    def _remove_record(self, run_id: str) -> None:
        self._running.pop(run_id, None)
        if self._scores.pop(run_id, None) is not None:
            self._caches[self._repeats_by_id.pop(run_id)].set_peer(run_id, None)
        self._early_stopping.remove_run(run_id)
        record = self._complete.pop(run_id, None)
        if record is not None and record in (self._best_complete, self._longest_complete):
            self._best_complete = self._longest_complete = None
            for other in self._complete.values():
                self._update_extremes(other)

    def _add_record(self, record: RunRecord) -> None:
        if not self.index.is_included(record):
            return
        is_running = record.state is RunState.RUNNING
        if is_running:
            self._running[record.id] = record
        else:
            self._death_reasons.pop(record.id, None)
        score = None if self.get_exclusion_reason(record) else compute_score(record)
        if score is None:
            return
        self._scores[record.id] = score
        self._repeats_by_id[record.id] = record.repeat
        peer = Peer(
            epochs=score.epochs,
            scores=score.scores,
            best=score.trusted_score,
            horizon=record.max_epochs or 1.0,
            params=MappingProxyType(record.params),
            running=is_running,
            complete=record.is_complete,
            sequence=record.sequence,
        )
        self._caches[record.repeat].set_peer(record.id, peer)
        if peer.complete:
            self._complete[record.id] = record
            self._update_extremes(record)
            self._early_stopping.add_run(record, score.best_epoch)

    def _update_extremes(self, record: RunRecord) -> None:
        if self._best_complete is None or self._get_rank_key(record) < self._get_rank_key(self._best_complete):
            self._best_complete = record
        if self._longest_complete is None or record.history.last_epoch > self._longest_complete.history.last_epoch:
            self._longest_complete = record

    def _get_rank_key(self, record: RunRecord) -> tuple[float, float]:
        """The older run wins a tie, so that processes agree whatever order they read the runs in."""
        return -self._scores[record.id].trusted_score, record.started

    def get_exclusion_reason(self, record: RunRecord) -> str | None:
        failure = record.state.value if record.state in (RunState.DIVERGED, RunState.ABORTED) else None
        return self.index.get_exclusion_reason(record) or failure or self._death_reasons.get(record.id)

    def get_score(self, record: RunRecord) -> RunScore | None:
        """Return a run's score, whether or not it is a peer."""
        return self._scores.get(record.id) or compute_score(record)

    def has_peer_named(self, name: str) -> bool:
        return any(record.id in self._scores for record in self.index.list_by_name(name))

    def is_leader(self, record: RunRecord) -> bool:
        if record.repeat is not None:
            return [each.name for each in self.configurations.rank_contenders()[:1]] == [record.name]
        score = self._scores.get(record.id)
        best = self._best_complete
        return bool(score and best and score.trusted_score >= self._scores[best.id].trusted_score)

    @property
    def has_only_unclosed_runs(self) -> bool:
        """Whether several runs were dropped without being closed and none is complete, so there is no baseline."""
        if self._best_complete is not None:
            return False
        dropped = [record for run_id, record in self._running.items() if self._death_reasons.get(run_id) == "aborted"]
        return sum(len(record.history) >= MIN_REPORT_COUNT for record in dropped) >= 3

    def _estimate_max_horizon(self, judged: RunRecord) -> float:
        longest = self._longest_complete
        if longest is None or longest.history.epochs[-1] == longest.max_epochs:
            return math.inf
        running_epochs = max(self._longest_running_epochs, judged.history.last_epoch)
        return estimate_horizon(longest.history.last_epoch, longest.max_epochs or 0.0, running_epochs)

    def get_horizon(self, judged: RunRecord) -> float:
        """Return the epoch at which a run is expected to end, by the changes read so far."""
        return min(judged.max_epochs or math.inf, self._estimate_max_horizon(judged))

    def create_snapshot(self, judged: RunRecord, *, is_exempt: bool = False) -> PeerSnapshot:
        """Return the peers of `judged`. Its last snapshot is reused for as long as nothing in it has changed."""
        max_horizon = self._estimate_max_horizon(judged)
        patience = self._early_stopping.estimate_patience(judged, max_horizon)
        key = judged, judged.state, is_exempt, max_horizon, patience
        if self._last_snapshot is None or self._last_snapshot[0] != key:
            cache = self._caches[judged.repeat]
            snapshot = PeerSnapshot(
                params=MappingProxyType(judged.params),
                horizon=min(judged.max_epochs or math.inf, max_horizon),
                baseline=None if is_exempt else self.find_baseline(judged),
                runs=cache.freeze_runs(),
                hidden_id=judged.id if judged.state is RunState.RUNNING else None,  # An ended run is one of many.
                max_horizon=max_horizon,
                cache=cache,
                early_stopping_patience=patience,
            )
            self._last_snapshot = key, snapshot
        return self._last_snapshot[1]

    def find_baseline(self, judged: RunRecord) -> Baseline | None:
        if judged.repeat is not None:
            return self.configurations.find_baseline(judged, self._has_pruned_repeat(judged))
        best = None if self._best_complete is judged else self._best_complete
        others = [record for record in self._running.values() if record is not judged and record.id in self._scores]
        if best is not None:
            others.append(best)
        for rank, record in enumerate(sorted(others, key=self._get_rank_key)):
            score = self._scores[record.id]
            is_confirmed = record is best or (best is not None and len(score.scores) >= MIN_REPORT_COUNT)
            if rank > 0 or is_confirmed:
                return Baseline(score.trusted_score, record.id, record.name, self.index.get_label(record))
        return None

    def _has_pruned_repeat(self, judged: RunRecord) -> bool:
        """Tell whether another repeat was cut on its own curve, since the last restart, by a current peer."""
        return any(
            other.repeat != judged.repeat
            and other.restart_count >= judged.restart_count
            and other.search == judged.search
            and other.is_pruned
            and other.id in self._scores
            and self.has_peer_named(other.cut_by)
            and (other.decision is None or other.decision.worth is not None)
            for other in self.index.list_by_name(judged.name)
        )
