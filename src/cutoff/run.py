"""One training run. It turns each report into events, and returns a decision.

A resumed run is judged again from its reports, so a stop outlasts a restart exactly as long as its cause does.
"""

import math
import os
import signal
import time
from bisect import bisect_left
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Protocol, Self

from cutoff.curve import Curve, History, get_sign
from cutoff.decision import Decision
from cutoff.errors import ParameterError, RunError
from cutoff.events import CheckpointEvent, ReportEvent, RestartEvent, RunEvent, StartEvent, apply_event, get_status
from cutoff.metric import to_float
from cutoff.migrations import FORMAT, migrate_run_pickle, migrate_run_state
from cutoff.policy import Policy, PolicyOptions
from cutoff.record import RANK_BY_CHOICES, RankBy, RunRecord
from cutoff.rules import Rule
from cutoff.rules.act import validate_accuracy
from cutoff.score import compute_score
from cutoff.serialization import decode_decision, decode_event, encode_decision, encode_event
from cutoff.state import TRANSITIONS, RunState, StopCause
from cutoff.validation import validate_choice, validate_number

type PathLike = str | os.PathLike[str]


class Coordinator(Protocol):
    """What a run needs from its sweep. `sweep.coordinator` implements and documents it."""

    def get_label(self, record: RunRecord) -> str: ...
    def emit_event(self, record: RunRecord, event: RunEvent) -> None: ...
    def is_comparison_due(self, record: RunRecord, epoch: float) -> bool: ...
    def decide_start(self, record: RunRecord) -> tuple[Decision | None, str]: ...
    def decide_report(self, record: RunRecord, can_stop: bool, diverged: bool) -> tuple[Decision, str]: ...
    def is_stop_valid(self, record: RunRecord) -> bool: ...
    def find_resumed_attempt(self, record: RunRecord, epoch: float) -> RunRecord | None: ...
    def prepare_next_attempt(self, current: RunRecord, successor: RunRecord) -> None: ...
    def register_attempt(self, record: RunRecord) -> None: ...


def _is_successful_exit(exception: BaseException, trace: TracebackType | None) -> bool:
    """Tell whether the script called `sys.exit(0)`, other than from a signal handler, as at a preemption."""
    if not isinstance(exception, SystemExit) or exception.code not in (0, None):
        return False
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    handler_codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    while trace is not None and trace.tb_frame.f_code not in handler_codes:
        trace = trace.tb_next
    return trace is None


class Run:
    """A training run on its own. `Sweep.run` returns one that is compared with others.

    With no `rule` it stops once it has stalled and, given `n_classes`, is also under the ACT threshold.
    No run is cut within the first `grace` epochs, nor before `patience` consecutive misses.
    A `dry_run` reports the first stop that it would have made, and never stops.

    >>> with Run(max_epochs=50, n_classes=10) as run:
    ...     print(run.report(1, 0.4))
    Continuing at epoch 1 with value 0.4 against threshold 0.325.
    """

    _coordinator: Coordinator | None = None
    _stated_checkpoint: PathLike | None = None  # It outlasts a restart, unlike an inherited one.

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        max_epochs: float | None = None,
        n_classes: int | None = None,
        mode: str | None = None,
        monitor: str | None = None,
        grace: float = 0,
        patience: int = 1,
        dry_run: bool = False,
    ) -> None:
        options = PolicyOptions(rule=rule, max_epochs=max_epochs, grace=grace, patience=patience, dry_run=dry_run)
        policy = options.build_standalone_policy(mode, monitor, n_classes)
        history = History(get_sign(policy.mode))
        self._start_attempt(policy, RunRecord(name="", history=history, max_epochs=policy.max_epochs, monitor=monitor))

    @classmethod
    def from_record(cls, policy: Policy, record: RunRecord, coordinator: Coordinator, is_restart: bool) -> Self:
        run = cls.__new__(cls)
        run._coordinator = coordinator
        run._resume_attempt(policy, record)
        if is_restart:
            run._restart_training()
        skip, cut_by = (None, "") if run.decision is not None else coordinator.decide_start(record)
        if skip is not None:
            run._record_decision(skip, cut_by)
        return run

    def _start_attempt(self, policy: Policy, record: RunRecord) -> None:
        self._policy = policy
        self._record = record
        self._needs_accuracy = policy.rule.needs.accuracy
        self._is_closed = False
        self._epoch = 0.0  # Of this attempt's last report. Its first may go back to a checkpoint.
        self._start_time = time.time()
        self._inherited_seconds = record.history.seconds[-1] if len(record.history) else 0.0
        self.decision: Decision | None = None

    def _resume_attempt(self, policy: Policy, record: RunRecord) -> None:
        self._start_attempt(policy, record)
        if record.decision is not None:
            self.decision = self._revalidate_stop(record.decision)
            self._update_status(self.decision.cause if self.decision else None, decision=self.decision)

    def _revalidate_stop(self, stop: Decision) -> Decision | None:
        """Return the stop of a resumed run, if its cause still holds."""
        history = self._record.history
        if stop.cause is StopCause.COMPARISON and self._coordinator is not None:
            return stop if self._coordinator.is_stop_valid(self._record) else None
        if not stop.stop or not len(history):
            return None
        last = len(history) - 1
        return self._policy.decide(history, last, self._policy.count_misses(history, last)) or None

    @property
    def name(self) -> str:
        return self.key if self._coordinator is None else self._coordinator.get_label(self._record)

    @property
    def key(self) -> str:
        """The name that resumes this run, which never changes."""
        return self._record.name

    @property
    def state(self) -> RunState:
        return self._record.state

    @property
    def curve(self) -> Curve:
        return self._record.history.to_curve()

    @property
    def best_epoch(self) -> float | None:
        score = compute_score(self._record)
        return None if score is None else score.best_epoch

    @property
    def best_value(self) -> float | None:
        score = compute_score(self._record)
        return None if score is None else self._record.history.sign * score.best_score

    @property
    def checkpoint(self) -> str | None:
        """The path of the best weights. Set it, or pass each epoch's `checkpoint` to `report`."""
        return self._record.get_checkpoint(self.best_epoch)

    @checkpoint.setter
    def checkpoint(self, path: PathLike) -> None:
        self._stated_checkpoint = path
        self._record_checkpoint(math.inf, path)

    @property
    def rank_by(self) -> RankBy:
        """Whether this run is ranked by its "best" value or its "last"."""
        return self._record.rank_by

    @rank_by.setter
    def rank_by(self, choice: RankBy) -> None:
        self._update_status(rank_by=validate_choice("rank_by", choice, RANK_BY_CHOICES))

    def compares_at(self, epoch: float) -> bool:
        """Tell whether a report at `epoch` would be compared with other runs, which must then be up to date."""
        return self._coordinator is not None and self._coordinator.is_comparison_due(self._record, epoch)

    def report(
        self,
        epoch: float,
        value: Any,
        *,
        seconds: float | None = None,
        can_stop: bool = True,
        checkpoint: PathLike | None = None,
        diverged: bool = False,
    ) -> Decision:
        """Record the metric after `epoch` completed epochs, and decide. A stopped run repeats its decision.

        Args:
            value: The metric, or None where it was not evaluated.
            seconds: The time trained so far, in place of the clock.
            can_stop: With False the report is recorded but cannot end the run.
            checkpoint: The path of this epoch's weights.
            diverged: Training has diverged, whatever `value` is.
        """
        is_restart = not self._epoch and self._prepare_first_report(to_float(epoch, "epoch"))
        record = self._record
        if record.decision is not None and record.decision.stop and not is_restart:
            return record.decision
        epoch = self._validate_epoch(epoch)
        if is_restart:
            self._restart_training()
        if value is None and not diverged:
            self.decision = Decision(False, epoch, None) if record.decision is None else record.decision
            return self.decision
        self._record_report(epoch, math.nan if diverged else self._validate_value(value), seconds)
        if checkpoint is not None:
            self._record_checkpoint(epoch, checkpoint)

        decision, cut_by = self._decide_report(can_stop, diverged)
        self._record_decision(decision, cut_by)
        if not decision.stop and epoch >= (self._policy.max_epochs or math.inf):
            self._update_status(StopCause.MAX_EPOCHS)
        return decision

    def _prepare_first_report(self, epoch: float) -> bool:
        """Take over the reports of a run that this one turns out to resume. Return whether it starts over instead."""
        coordinator = None if self._is_closed else self._coordinator
        if coordinator is not None and (record := coordinator.find_resumed_attempt(self._record, epoch)):
            self._record = record
            self._inherited_seconds = record.history.seconds[-1]
        return len(self._record.history) > 0 and not self._record.history.is_resumed_by(epoch)

    def _validate_epoch(self, epoch: Any) -> float:
        if self._is_closed:
            raise RunError("This run is closed: start another, or resume it by its name.")
        number = float(epoch) if isinstance(epoch, (int, float)) else to_float(epoch, "epoch")
        if not 0 < number < math.inf:
            raise ParameterError(f"Epochs count from 1 (pass epoch + 1 in a loop from 0), got {epoch!r}.", "epoch")
        if number <= self._epoch:
            raise RunError(
                f"Epochs must increase, but {number:g} came after {self._epoch:g}: use fractional epochs for "
                "several evaluations in one, and a new run for each training."
            )
        return number

    def _validate_value(self, value: Any) -> float:
        number = float(value) if isinstance(value, float) else to_float(value, self._policy.monitor)
        if self._needs_accuracy and math.isfinite(number):
            validate_accuracy(number)
        return number

    def _record_report(self, epoch: float, value: float, seconds: float | None) -> None:
        record = self._record
        record.updated = time.time()
        if seconds is None:
            seconds = round(1e4 * (self._inherited_seconds + max(0.0, record.updated - self._start_time))) / 1e4
        else:
            seconds = validate_number("seconds", seconds, minimum=0)
        if not self._epoch and len(record.history):
            self._rewind_status(epoch)
        self._emit_event(ReportEvent(epoch, value, seconds))
        self._epoch = epoch

    def _rewind_status(self, epoch: float) -> None:
        """Drop the misses and the withheld stop that a resumed run has gone back past."""
        record = self._record
        if self._coordinator is None:
            misses = self._policy.count_misses(record.history, bisect_left(record.history.epochs, epoch))
        else:  # Comparisons cannot be repeated, because the peers have changed.
            misses = record.misses if epoch > record.history.last_epoch else 0
        is_undone = record.decision is not None and epoch <= record.decision.epoch
        self._update_status(misses=misses, decision=None if is_undone else record.decision)

    def _decide_report(self, can_stop: bool, diverged: bool) -> tuple[Decision, str]:
        record = self._record
        if record.decision is not None:  # A dry run repeats the first stop that it withheld.
            return record.decision, record.cut_by
        if self._coordinator is not None:
            return self._coordinator.decide_report(record, can_stop, diverged)
        index = len(record.history) - 1
        return self._policy.decide(record.history, index, record.misses, can_stop=can_stop, diverged=diverged), ""

    def _record_decision(self, decision: Decision, cut_by: str) -> None:
        self.decision = decision
        if decision.reason is not None and self._record.decision is None:
            stop = {"decision": decision, "policy": self._policy.config, "cut_by": cut_by, "misses": decision.misses}
            self._update_status(decision.cause if decision.stop else None, **stop)
        elif decision.misses != self._record.misses:
            self._update_status(misses=decision.misses)

    def _record_checkpoint(self, epoch: float, path: PathLike) -> None:
        path = os.fspath(path) if "://" in str(path) else os.path.abspath(path)
        if path != self._record.checkpoints.get(epoch):
            self._emit_event(CheckpointEvent(epoch, path))

    def _restart_training(self) -> None:
        self._emit_event(RestartEvent())
        if self._stated_checkpoint is not None:
            self._record_checkpoint(math.inf, self._stated_checkpoint)
        self._inherited_seconds = 0.0
        self.decision = None

    def _update_status(self, cause: StopCause | None = None, /, **changes: Any) -> None:
        """Emit `changes`, and the transition that `cause` has from the current state, if there is one."""
        record = self._record
        if cause is not None and (record.state, cause) in TRANSITIONS:
            changes |= {"state": TRANSITIONS[record.state, cause], "cause": cause}
        for name, value in changes.items():
            if getattr(record, name) != value:
                self._emit_event(get_status(record)._replace(**changes))
                return

    def _emit_event(self, event: RunEvent) -> None:
        if self._coordinator is None:
            apply_event(self._record, event)
        else:
            self._coordinator.emit_event(self._record, event)

    def close(self, *, aborted: bool = False, timed_out: bool = False) -> None:
        """End the run. Unless it was stopped or `aborted` it is finished, or if `timed_out` cut as by a `TimeLimit`."""
        if self._is_closed:
            return
        self._is_closed = True
        if aborted or not len(self._record.history):
            self._update_status(StopCause.ERROR)
        elif self.state is RunState.RUNNING:
            self._update_status(StopCause.RULE if timed_out else StopCause.CLOSED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, trace: TracebackType | None) -> None:
        self.close(aborted=exception is not None and not _is_successful_exit(exception, trace))

    def state_dict(self) -> dict[str, Any]:
        """Return the run's observations as plain data, for a checkpoint."""
        record = self._record
        return {
            "format": FORMAT,
            "name": record.name,
            "reports": record.history.to_rows(),
            "decision": encode_decision(record.decision),
            "policy": record.policy,
            "cut_by": record.cut_by,
            "misses": record.misses,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state_dict`. A stopped run stays stopped for as long as the cause holds."""
        state = migrate_run_state(state)
        if state["decision"] is None and self.decision:
            return  # The run stopped after the checkpoint was written.
        record = self._record.create_next_attempt()
        record.history = History(record.history.sign, state["reports"])
        record.decision = decode_decision(state["decision"])
        record.policy = state["policy"]
        record.cut_by = state["cut_by"]
        record.misses = state["misses"]
        if self._coordinator is not None:
            self._coordinator.prepare_next_attempt(self._record, record)
        self._resume_attempt(self._policy, record)
        if self._coordinator is not None:
            self._coordinator.register_attempt(record)

    def __getstate__(self) -> dict[str, Any]:
        if self._coordinator is not None:
            raise TypeError("A run of a sweep cannot be pickled or copied: store its state_dict(), or its name.")
        return {
            "format": FORMAT,
            "policy": self._policy.to_dict(),
            "record": encode_event(StartEvent(self._record, self._policy.mode, self._policy.monitor)),
            "decision": encode_decision(self.decision),
            "epoch": self._epoch,
            "closed": self._is_closed,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_run_pickle(state)
        start = decode_event(state["record"])
        assert isinstance(start, StartEvent)
        self._start_attempt(Policy(**state["policy"]), start.record)
        self.decision = decode_decision(state["decision"])
        self._epoch = state["epoch"]
        self._is_closed = state["closed"]
