"""A pruner for Optuna.

The pruner keeps a sweep for each study. The trials that this process runs report to it, and the others are imported
from the study's storage whenever a comparison is due.
"""

import logging
import math
import os
import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from cutoff import Decision, RunState, StopCause, Sweep
from cutoff.extras import require_extra
from cutoff.migrations import infer_stop_cause
from cutoff.monitor import AdapterType, FitContext, TrainingMonitor, define_adapter
from cutoff_adapters._optuna_objective import ObjectiveModel, Report
from cutoff_adapters._trials import create_search_sweep, identify_trial, initialize_tuner_adapter, start_trial

with require_extra("optuna"):
    import optuna.logging
    from optuna import Study
    from optuna.pruners import BasePruner
    from optuna.study import StudyDirection
    from optuna.trial import FrozenTrial, TrialState

    from cutoff_adapters._optuna_study import (
        add_trial_listener,
        find_undecided_leaders,
        is_infeasible,
        may_be_last_step,
    )

__all__ = ["CutoffPruner"]

_RUN_STATES = {TrialState.RUNNING: RunState.RUNNING, TrialState.COMPLETE: RunState.FINISHED}
# A trial that a rule on its own curve has ended is complete, as it is in a `Sweep`.
_PRUNED_STATES = {None: RunState.CUT, "comparison": RunState.CUT, "divergence": RunState.DIVERGED}


@dataclass(eq=False)
class _LiveTrial:
    training: TrainingMonitor
    report_count: int = 0
    is_excluded: bool = False

    def report_values(self, reports: list[Report], can_stop: bool) -> None:
        """Only the last report can stop the trial. A divergence does so even without `can_stop`."""
        self.report_count += len(reports)
        for epoch, value in reports:
            is_stoppable = epoch == reports[-1][0] and (can_stop or not math.isfinite(value))
            self.training.report_value(epoch, value, can_stop=is_stoppable)


@dataclass(eq=False)
class _Search:
    """One study as this process has read it. Only new and unfinished trials are read again."""

    sweep: Sweep | None
    mode: str
    objective: ObjectiveModel
    live_trials: dict[int, _LiveTrial] = field(default_factory=dict)
    local_numbers: set[int] = field(default_factory=set)  # The trials that this process has run.
    ended_numbers: set[int] = field(default_factory=set)  # Those of them that were monitored to their end.
    undecided_leaders: set[int] = field(default_factory=set)
    last_complete_step: int | None = None
    unfinished_report_counts: dict[int, int] = field(default_factory=dict)
    trial_count: int = 0
    pid: int = field(default_factory=os.getpid)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def end_trial(self, trial: FrozenTrial) -> None:
        """Stop monitoring a trial that has ended, if this process monitors it."""
        if (live := self.live_trials.pop(trial.number, None)) is None:
            return
        self.ended_numbers.add(trial.number)
        live.report_values(self.objective.get_reports(trial, live.report_count), can_stop=False)
        live.training.end_fit(aborted=trial.state != TrialState.COMPLETE)
        # A run is finished once it reaches its horizon, even if its objective then raises.
        run = live.training.run
        is_finished = run is not None and run.state is RunState.FINISHED and not live.training.stopped
        if is_infeasible(trial) or (is_finished and trial.state != TrialState.COMPLETE):
            self.exclude_trial(live)

    def exclude_trial(self, live: _LiveTrial) -> None:
        """Keep a trial that cannot be the study's best from setting the threshold."""
        run = live.training.run
        if self.sweep is not None and run is not None and len(run.curve) and not live.is_excluded:
            live.is_excluded = True
            self.sweep.forget(run.key, task=live.training.factory.options.task)


# The searches of this process whose sweep others can read. They record the end of each trial at once.
_SHARED_SEARCHES: WeakKeyDictionary[Study, _Search] = WeakKeyDictionary()


@define_adapter
class CutoffPruner(BasePruner, AdapterType):
    """Prune trials as a `Sweep` would: `optuna.create_study(pruner=CutoffPruner(max_epochs=50))`.

    Steps are epochs, from 0 or from 1. The other trials come from the study, or from `sweep` if one is given.
    A stop is recorded in the trial's user attributes "cutoff_reason", "cutoff_cause" and "cutoff". The options are
    those of `cutoff.Watcher`; `monitor` only labels the values.

    Args:
        compare: With False, each trial is judged alone, by `rule`.
    """

    compare: bool = True

    _searches: WeakKeyDictionary[Study, _Search] = field(default_factory=WeakKeyDictionary, init=False, repr=False)

    def __post_init__(self) -> None:
        initialize_tuner_adapter(self, self.compare)

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if not trial.intermediate_values:
            return False
        search = self._get_search(study)
        with search.lock:
            search.local_numbers.add(trial.number)
            live = search.live_trials.get(trial.number)
            reports = [] if live is None else search.objective.get_reports(trial, live.report_count)
            if live is None or (reports and live.training.compares_at(reports[-1][0])):
                self._sync_trials(study, search)
            if trial.number not in search.live_trials:
                search.live_trials[trial.number] = self._start_trial(study, trial, search)
                reports = search.objective.get_reports(trial)
            live = search.live_trials[trial.number]
            # Pruning at the last step saves nothing, and keeps the trial out of `best_trial`.
            is_at_end = may_be_last_step(trial, live.training.horizon, search.last_complete_step)
            live.report_values(reports, can_stop=not is_at_end and search.undecided_leaders <= {trial.number})
        self.training.decision = decision = live.training.decision
        if decision is None or decision.reason is None:
            return False
        if trial.user_attrs.get("cutoff_reason") != decision.reason:
            _record_decision(study, trial, decision)
        return decision.stop and decision.cause is not StopCause.TARGET  # `best_trial` ignores pruned trials.

    @property
    def _is_verbose(self) -> bool:
        return self.verbose and optuna.logging.get_verbosity() <= logging.INFO

    def _create_sweep(self, mode: str) -> Sweep | None:
        return create_search_sweep(self, self.monitor, mode, self._is_verbose) if self.compare else None

    def _get_search(self, study: Study) -> _Search:
        search = self._searches.get(study)
        if search is not None and search.pid == os.getpid():
            return search
        if search is not None:  # Inherited by a fork.
            del self._searches[study]
        # The reported values need not be the objective.
        mode = self.mode or ("max" if study.direction == StudyDirection.MAXIMIZE else "min")
        search = self._searches.setdefault(study, _Search(self._create_sweep(mode), mode, ObjectiveModel(mode)))
        if self.sweep is not None:
            _SHARED_SEARCHES[study] = search
        return search

    def _start_trial(self, study: Study, trial: FrozenTrial, search: _Search) -> _LiveTrial:
        if self.sweep is not None:
            add_trial_listener(study, _end_shared_trial)
        context = FitContext(captured=trial.params, default_metric="value", rank_by=search.objective.rank_by)
        options = {"sweep": search.sweep, "mode": search.mode, "verbose": self._is_verbose}
        return _LiveTrial(start_trial(self, _get_run_name(study, trial), context, {}, options))

    def _sync_trials(self, study: Study, search: _Search) -> None:
        """Update the sweep with the trials that have ended, and those that other processes are running."""
        trials = study.get_trials(deepcopy=False)
        report_counts = search.unfinished_report_counts
        report_counts |= dict.fromkeys(range(search.trial_count, len(trials)), 0)
        search.trial_count = len(trials)
        search.undecided_leaders = find_undecided_leaders(study, trials, 1 if search.mode == "max" else -1)
        changed = []
        for trial in [trials[number] for number in report_counts]:
            if trial.state == TrialState.COMPLETE:
                search.objective.add_complete_trial(trial)
                search.last_complete_step = max(search.last_complete_step or 0, trial.last_step or 0)
            if trial.state.is_finished():
                del report_counts[trial.number]
                search.end_trial(trial)
                if trial.number not in search.ended_numbers:
                    changed.append(trial)
            elif (
                trial.number not in search.local_numbers
                and len(trial.intermediate_values) > report_counts[trial.number]
            ):
                report_counts[trial.number] = len(trial.intermediate_values)
                changed.append(trial)
        if search.sweep is not None and search.objective.update_aggregate():
            for live in search.live_trials.values():
                live.training.end_fit(aborted=True)  # Each is monitored again from its next call to `prune`.
            search.live_trials.clear()
            search.sweep = self._create_sweep(search.mode) if self.sweep is None else search.sweep
            changed = [
                trial for trial in trials if trial.state.is_finished() or trial.number not in search.local_numbers
            ]
        for trial in changed:
            self._import_trial(study, trial, search)
        for number, live in search.live_trials.items():
            if is_infeasible(trials[number]):
                search.exclude_trial(live)

    def _import_trial(self, study: Study, trial: FrozenTrial, search: _Search) -> None:
        is_added_elsewhere = self.sweep is not None and trial.number not in search.local_numbers
        has_data = trial.intermediate_values and (self.repeat is None or self.repeat in trial.params)
        if search.sweep is None or is_added_elsewhere or trial.state == TrialState.WAITING or not has_data:
            return
        epochs, values = zip(*search.objective.get_reports(trial), strict=True)
        name, repeat, captured = identify_trial(self, _get_run_name(study, trial), trial.params)
        search.sweep.add(
            name,
            epochs,
            values,
            state=_get_run_state(trial),
            max_epochs=self.max_epochs,
            params=self.params,
            repeat=repeat,
            repeats=self.repeats,
            captured=captured,
            rank_by=search.objective.rank_by,
            task=self.task,
        )
        if is_infeasible(trial):
            search.sweep.forget(name, task=self.task)


def _end_shared_trial(study: Study, trial: FrozenTrial) -> None:
    search = _SHARED_SEARCHES.get(study)
    if search is not None and search.pid == os.getpid():
        with search.lock:
            search.end_trial(trial)


def _get_run_state(trial: FrozenTrial) -> RunState:
    if trial.state == TrialState.COMPLETE and not math.isfinite(trial.intermediate_values[trial.last_step or 0]):
        return RunState.DIVERGED
    if trial.state != TrialState.PRUNED:
        return _RUN_STATES.get(trial.state, RunState.ABORTED)
    cause = trial.user_attrs.get("cutoff_cause") or infer_stop_cause(trial.user_attrs.get("cutoff_reason"))
    return _PRUNED_STATES.get(cause, RunState.FINISHED)


def _record_decision(study: Study, trial: FrozenTrial, decision: Decision) -> None:
    """Optuna passes a pruner a copy of the trial, and has no public way to write to the real one."""
    attributes = {"cutoff_reason": decision.reason, "cutoff_cause": str(decision.cause), "cutoff": str(decision)}
    for key, value in attributes.items():
        study._storage.set_trial_user_attr(trial._trial_id, key, value)
        trial.user_attrs[key] = value  # The copy shares this dict with the trial that the objective reads.


def _get_run_name(study: Study, trial: FrozenTrial) -> str:
    return f"{study.study_name}/{trial.number}"
