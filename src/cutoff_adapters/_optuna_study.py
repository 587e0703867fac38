"""What an Optuna study reveals beyond the reported values: which trials can win, and where and when trials end."""

import copy
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial, TrialState

type Listener = Callable[[Study, FrozenTrial], None]


def is_infeasible(trial: FrozenTrial) -> bool:
    return any(value > 0 for value in trial.constraints.values())


def find_undecided_leaders(study: Study, trials: Sequence[FrozenTrial], sign: int) -> set[int]:
    """Return the numbers of the running trials that may set the threshold and may still prove infeasible.

    A sampler's `constraints_func` runs when a trial has ended, and an objective may set its constraints as late.
    """
    running = [trial for trial in trials if trial.state == TrialState.RUNNING and trial.intermediate_values]
    if len(running) < 2:
        return set()
    if getattr(study.sampler, "_constraints_func", None) is None and not any(trial.constraints for trial in trials):
        return set()

    def get_score(trial: FrozenTrial) -> float:
        return max((sign * value for value in trial.intermediate_values.values()), default=float("-inf"))

    feasible = [trial for trial in trials if trial.state == TrialState.COMPLETE and not is_infeasible(trial)]
    best_score = max(map(get_score, feasible), default=float("-inf"))
    return {trial.number for trial in running if not trial.constraints and get_score(trial) > best_score}


def may_be_last_step(trial: FrozenTrial, horizon: float | None, last_complete_step: int | None) -> bool:
    """Tell whether a trial's latest report may be its last. `last_complete_step` is the furthest of complete trials.

    Steps count from 0 or from 1, which only a report at step 0 settles, and a trial may report every few steps.
    """
    step, *previous = islice(reversed(trial.intermediate_values), 2)
    if step == last_complete_step:
        return True
    if horizon is None or step > horizon:
        return False
    is_zero_based = 0 in trial.intermediate_values
    is_one_based = not is_zero_based and (last_complete_step or 0) >= horizon
    interval = step - previous[0] if previous else max(1, step)
    is_ambiguous = not is_one_based and step == horizon - 1
    return is_ambiguous or step + is_zero_based + interval > horizon


class _AfterTrialHook:
    """It shadows a sampler's `after_trial`, which is the only call that follows every trial, however that ends."""

    def __init__(self, sampler: Any, listener: Listener) -> None:
        self._sampler = sampler
        self._after_trial = sampler.after_trial
        self._listener = listener

    def __call__(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        try:
            self._after_trial(study, trial, state, values)  # It stores the results of `constraints_func`.
        finally:
            ended_trial = copy.copy(study._storage.get_trial(trial._trial_id))
            ended_trial.state = state
            self._listener(study, ended_trial)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the sampler gets its own method back."""
        return getattr, (self._sampler, "after_trial")


def add_trial_listener(study: Study, listener: Listener) -> None:
    """Pass `listener` each trial of `study` that ends in this process. Optuna tells a pruner nothing of that."""
    if not isinstance(study.sampler.after_trial, _AfterTrialHook):
        vars(study.sampler)["after_trial"] = _AfterTrialHook(study.sampler, listener)
