"""What the adapters for tuning frameworks share. One adapter holds a `TrainingMonitor` for each trial."""

import copy
from collections.abc import Mapping
from typing import Any

from cutoff import Sweep
from cutoff.errors import MissingParameterError, ParameterError
from cutoff.monitor import Adapter, FitContext, StartMode, TrainingMonitor
from cutoff.params import hash_value, sanitize_params


def initialize_tuner_adapter(adapter: Adapter, compare: bool) -> None:
    if adapter.name is not None:
        raise ParameterError("Each trial brings its own name: leave it out.", "name")
    if adapter.sweep is not None and not compare:
        raise ParameterError("A sweep compares its runs: pass either sweep or compare=False.", "compare")
    if not isinstance(adapter.repeat, str | None) or (adapter.repeat is None and (adapter.repeats or 1) > 1):
        message = 'repeat must name the hyperparameter that holds the fold or seed, as in repeat="seed".'
        raise ParameterError(message, "repeat")
    adapter.initialize_adapter()
    if adapter.training.factory.get_horizon() is None and (
        compare or adapter.rule is None or adapter.rule.needs.horizon
    ):
        remedy = "pass max_epochs" + ", or compare=False to apply the rule alone" * (
            compare and adapter.rule is not None
        )
        raise MissingParameterError("cutoff needs to know how long a full trial is", "max_epochs", remedy)


def create_search_sweep(adapter: Adapter, monitor: str | None, mode: str | None, verbose: bool) -> Sweep:
    """Return the sweep that the trials of one search share."""
    if isinstance(adapter.sweep, Sweep):
        return adapter.sweep
    return Sweep(adapter.sweep_directory, mode=mode, monitor=monitor, task=adapter.task, verbose=verbose)


def generate_run_name(identity: Mapping[str, Any]) -> str:
    """Return a name of the form that a sweep replaces with the hyperparameters that differ."""
    return f"run-{hash_value(sanitize_params(identity))}"


def identify_trial(adapter: Adapter, name: str, config: Mapping[str, Any]) -> tuple[str, Any, Mapping[str, Any]]:
    """Return a trial's name, repeat and hyperparameters in the sweep. `adapter.repeat` names a hyperparameter."""
    if not isinstance(adapter.repeat, str):
        return name, None, config
    if adapter.repeat not in config:
        message = f"repeat={adapter.repeat!r} is not among the trial's hyperparameters: {sorted(config)}."
        raise ParameterError(message, "repeat")
    shared = {key: config[key] for key in sorted(config) if key != adapter.repeat}
    return generate_run_name(shared), config[adapter.repeat], shared


def start_trial(
    adapter: Adapter, name: str, context: FitContext, state: Mapping[str, Any], overrides: Mapping[str, Any]
) -> TrainingMonitor:
    """Start to monitor a trial from its saved `state`. `context.captured` is its configuration."""
    name, repeat, captured = identify_trial(adapter, name, context.captured)
    factory = adapter.create_factory(**{"name": name, "repeat": repeat, **overrides})
    training = TrainingMonitor(factory)
    context = copy.replace(context, start_epoch=0, start_mode=StartMode.RESUME, captured=captured)
    training.start_fit(context, previous=TrainingMonitor.from_state_dict(factory, state))
    return training
