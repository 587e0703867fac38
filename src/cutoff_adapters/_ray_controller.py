"""What Ray Tune's controller does not tell a scheduler. All access to its private attributes is here."""

from collections.abc import Callable
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial
from ray.tune.search import Repeater

from cutoff_adapters._introspection import return_on_error
from cutoff_adapters._trials import generate_run_name

type Listener = Callable[[list[Trial]], None]


class _TerminationCallback(Callback):
    """`time_budget_s`, `Stopper.stop_all`, `fail_fast` and Ctrl-C end trials, and only callbacks run afterwards."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self.listener([trial for trial in trials if trial.status == Trial.TERMINATED])

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        self.listener(trials)


@return_on_error(lambda: None)
def add_termination_listener(controller: Any, listener: Listener) -> None:
    """Pass `listener` the terminated trials after each step of the controller, and all trials at the end."""
    container = controller._tune_controller._callbacks
    if not any(isinstance(each, _TerminationCallback) and each.listener == listener for each in container._callbacks):
        container._callbacks = [*container._callbacks, _TerminationCallback(listener)]  # The list is the user's.


@return_on_error(dict)
def find_repeat_options(controller: Any, trial: Trial) -> dict[str, Any]:
    """Return the `name`, `repeat` and `repeats` of a trial that a `Repeater` has suggested, or an empty dict."""
    searcher = controller.search_alg
    while searcher is not None and not isinstance(searcher, Repeater):
        searcher = getattr(searcher, "searcher", None)
    if searcher is None or searcher.repeat < 2:
        return {}
    group = searcher._trial_id_to_group[trial.trial_id]
    name = generate_run_name({"trial": group.primary_trial_id})
    return {"name": name, "repeat": list(group._trials).index(trial.trial_id), "repeats": searcher.repeat}
