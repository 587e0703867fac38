"""Connects one `Run` to its sweep: it publishes the run's events, and gets the peers for its comparisons."""

import math
import weakref

from cutoff.decision import Decision
from cutoff.errors import warn_user
from cutoff.events import ReportEvent, RestartEvent, RunEvent, StatusEvent, apply_event, get_status
from cutoff.policy import Policy
from cutoff.record import RunRecord
from cutoff.rules import PeerSnapshot
from cutoff.state import RunState, StopCause
from cutoff.sweep import notices, ranks, retraining
from cutoff.sweep.attempts import continue_attempt
from cutoff.sweep.generations import TaskRuns
from cutoff.sweep.launches import continues_relaunch
from cutoff.sweep.revalidation import reevaluate_stop
from cutoff.sweep.store import SweepStore


class SweepCoordinator:
    """Implements `cutoff.run.Coordinator`.

    Args:
        previous: The attempt that the run resumes or trains again.
        candidate: An attempt that the run follows only if its first report resumes it.
        has_doubt: The run's data may differ from that of the latest runs.
    """

    def __init__(
        self,
        store: SweepStore,
        policy: Policy,
        previous: RunRecord | None,
        candidate: RunRecord | None,
        *,
        has_doubt: bool,
        verbose: bool,
    ) -> None:
        self._store = store
        self._policy = policy
        self._previous = previous
        self._candidate = candidate
        self._has_doubt = has_doubt
        self._verbose = verbose
        self._is_registered = False
        self._retrained: RunRecord | None = None  # The attempt whose curve this one is expected to reproduce.
        self._has_compared_curves = False
        self._was_winner = False
        self._epoch = 0.0  # Of this attempt's last report.
        self._last_stoppable_epoch: float | None = None

    def get_label(self, record: RunRecord) -> str:
        if record.is_named or not record.params:
            return record.name
        with self._store.lock:
            index = self._store.get_task(record.task).index
            return index.get_unique_labels().get(record.name) or index.get_label(record)

    def register_attempt(self, record: RunRecord) -> None:
        """Publish the attempt."""
        with self._store.lock:
            if not self._is_registered:
                self._is_registered = True
                record.owner = weakref.ref(self)
                self._store.start_attempt(record)

    def find_resumed_attempt(self, record: RunRecord, epoch: float) -> RunRecord | None:
        """Return the attempt to use in place of `record`, if a first report at `epoch` resumes an earlier run."""
        candidate = self._candidate
        if candidate is None or self._is_registered or not candidate.history.is_resumed_by(epoch):
            return None
        self._previous = candidate
        with self._store.lock:
            successor = continue_attempt(candidate, record, self._store.get_task(record.task).index)
        successor.decision = None
        successor.rank_by = record.rank_by
        return successor

    def prepare_next_attempt(self, current: RunRecord, successor: RunRecord) -> None:
        """Switch to an attempt that was loaded from a checkpoint."""
        if not self._is_registered:
            successor.attempt = current.attempt
            successor.replaces = current.replaces
            successor.replaced_at = current.replaced_at
        self._is_registered = False
        self._retrained = None
        self._epoch = 0.0

    def emit_event(self, record: RunRecord, event: RunEvent) -> None:
        """Apply an event, and publish it. A resumed attempt is registered only once it reports or is closed."""
        with self._store.lock:
            if not self._is_registered:
                self._register_if_due(record, event)
            was_running = record.state is RunState.RUNNING
            apply_event(record, event)
            if self._is_registered:
                self._store.publish_event(record, event)
            match event:
                case ReportEvent():
                    if self._epoch <= (record.max_epochs or math.inf) < event.epoch:
                        limit = f"max_epochs={record.max_epochs:g}"
                        warn_user(f"Reports have passed {limit}, beyond which a sweep cuts nothing: raise it.")
                    self._epoch = event.epoch
                case RestartEvent():
                    self._start_retraining(record)
                case StatusEvent() if was_running and event.state is not RunState.RUNNING and self._is_registered:
                    self._check_ended_attempt(record)

    def _register_if_due(self, record: RunRecord, event: RunEvent) -> None:
        previous = self._previous
        if isinstance(event, ReportEvent):
            if previous is not None and previous.id == record.replaces:
                notices.warn_of_name_reuse(record, previous, self._store)
            self.register_attempt(record)
        is_closing = isinstance(event, StatusEvent) and event.cause is StopCause.CLOSED
        if is_closing and previous is not None and previous.state in (RunState.RUNNING, RunState.ABORTED):
            self.register_attempt(record)  # It was resumed with nothing left to train.

    def is_comparison_due(self, record: RunRecord, epoch: float) -> bool:
        with self._store.lock:
            horizon = self._store.get_tracker(record).get_horizon(record)
        is_due = epoch > self._epoch and self._policy.rule.is_comparison_due(
            self._last_stoppable_epoch or 0, epoch, horizon
        )
        return is_due or (len(record.history) + 1).bit_count() == 1

    def decide_start(self, record: RunRecord) -> tuple[Decision | None, str]:
        """Return the decision to skip a repeat, if any, and the name of the run that it lost to."""
        if record.repeat is None:
            return None, ""
        self._store.refresh_peers(record)
        peers = self._create_snapshot(record)
        return self._policy.decide_start(peers), _get_baseline_name(peers)

    def decide_report(self, record: RunRecord, can_stop: bool, diverged: bool) -> tuple[Decision, str]:
        """Return the decision on the last report, and the name of the run that it was compared with."""
        history = record.history
        index = len(history) - 1
        previous_epoch = history.epochs[index - 1] if index else 0.0
        if self._last_stoppable_epoch is None:
            self._last_stoppable_epoch = previous_epoch
        with self._store.lock:
            retrained = self._retrained
            if retrained and not self._has_compared_curves and retraining.is_comparable(record, retrained):
                self._compare_curves(record, retrained)
            peers, last_stoppable_epoch = self._load_peers(
                record, self._last_stoppable_epoch if can_stop else previous_epoch
            )
            decision = self._policy.decide(
                history,
                index,
                record.misses,
                can_stop=can_stop,
                diverged=diverged,
                peers=peers,
                last_stoppable_epoch=last_stoppable_epoch,
            )
        if can_stop:
            self._last_stoppable_epoch = self._epoch
        return decision, _get_baseline_name(peers)

    def _load_peers(self, record: RunRecord, last_stoppable_epoch: float) -> tuple[PeerSnapshot | None, float]:
        """Do all the I/O of a comparison, if one is due, before the rule is evaluated."""
        # Under a far too large `max_epochs` no comparison is due until the run has read where the others ended.
        is_refreshed = len(record.history).bit_count() == 1
        tracker = self._store.refresh_peers(record) if is_refreshed else self._store.get_tracker(record)
        if is_refreshed and tracker.has_only_unclosed_runs and self._store.claim_topic("unclosed"):
            warn_user("Runs end without close(), so none counts as finished and none can be cut: use `with`.")
        horizon = tracker.get_horizon(record)
        is_due = self._policy.rule.is_comparison_due(last_stoppable_epoch, self._epoch, horizon)
        if not is_due or not math.isfinite(record.history.scores[-1]):
            return None, last_stoppable_epoch
        if not is_refreshed:
            self._store.refresh_peers(record)
        peers = self._create_snapshot(record)
        # A new horizon moves the rungs, so no earlier comparison counts.
        return peers, last_stoppable_epoch if peers.horizon == horizon else 0.0

    def _create_snapshot(self, record: RunRecord) -> PeerSnapshot:
        task = self._store.get_task(record.task)
        tracker = task.get_tracker(record)
        peers = tracker.create_snapshot(record)
        trails_itself = _get_baseline_name(peers) == record.name
        if self._has_other_rank(record, task) or self._was_winner or trails_itself:
            return tracker.create_snapshot(record, is_exempt=True)
        return peers

    def _has_other_rank(self, record: RunRecord, task: TaskRuns) -> bool:
        if not (len(record.history) and ranks.has_lockstep_run(record, task, self._store.storage.get_time())):
            return False
        topic = "ranks", record.origin.launch
        if ranks.is_conclusive(record) and self._store.claim_topic(*topic):
            warn_user(f"Two runs report the same values at once, so neither is cut. If they are ranks, {ranks.RECIPE}.")
        return bool(record.params) or self._store.has_topic(*topic)

    def is_stop_valid(self, record: RunRecord) -> bool:
        """Tell whether the comparison that cut a resumed run still holds."""
        if not self._policy.matches_config(record.policy):
            return False
        with self._store.lock:
            tracker = self._store.refresh_peers(record)
            task = self._store.get_task(record.task)
            if self._has_doubt or task.is_outdated(record):
                return False
            # The peers still include the attempt that this one replaces, so that is the one to judge.
            replaced = task.index.records.get(record.replaces, record)
            judged = replaced if replaced.decision == record.decision else record
            return reevaluate_stop(self._policy, judged, tracker) is None

    def _start_retraining(self, record: RunRecord) -> None:
        """Give a run that starts over its generation. It is in doubt until it reproduces its earlier result."""
        self._store.sync_events()
        task = self._store.get_task(record.task)
        tracker = self._store.refresh_tracker(task.get_tracker())
        result = self._previous and retraining.find_result(self._previous, task.index)
        is_new = result is not None and (
            result.generation == task.latest_generation or not continues_relaunch(record, task)
        )
        self._retrained = result
        self._has_compared_curves = False
        self._was_winner = result is not None and retraining.was_winner(result, task.index, tracker)
        status = get_status(record)._replace(
            generation=task.latest_generation + (is_new or self._has_doubt),
            matches_previous=False if result is not None or self._has_doubt else None,
        )
        self.emit_event(record, status)

    def _compare_curves(self, record: RunRecord, retrained: RunRecord) -> None:
        self._has_compared_curves = True
        # A retry that is interrupted early is no evidence.
        is_conclusive = self._has_doubt or retraining.is_comparable(record, retrained)
        matches = retraining.is_reproduced(record, retrained) if is_conclusive else None
        if matches != record.matches_previous:
            self.emit_event(record, get_status(record)._replace(matches_previous=matches))
        if matches is False and self._verbose:
            notices.announce_mismatch(record, self._store)

    def _check_ended_attempt(self, record: RunRecord) -> None:
        if self._retrained is not None:
            self._compare_curves(record, self._retrained)
        if not record.is_pruned:
            tracker = self._store.refresh_peers(record)
            if self._epoch and len(self._store.get_task(record.task).index.list_latest(record.name, record.repeat)) > 1:
                notices.warn_of_duplicate_name(record, self._store)
            notices.warn_of_outlier(record, tracker)


def _get_baseline_name(peers: PeerSnapshot | None) -> str:
    return "" if peers is None or peers.baseline is None else peers.baseline.name
