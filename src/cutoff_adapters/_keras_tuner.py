"""The KerasTuner trial that a fit belongs to."""

from dataclasses import dataclass, field
from typing import Any

from cutoff.monitor import Adapter
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._introspection import return_on_error
from cutoff_adapters._trials import generate_run_name


@dataclass(frozen=True)
class TunerTrial:
    """The defaults describe a fit outside a tuner.

    Attributes:
        horizon: Of a full run under Hyperband, which trains one rung at a time and passes the rung's end as `epochs`.
        objective: The metric by which the tuner selects its winner.
        options: Those that replace the user's for this fit.
    """

    params: dict[str, Any] = field(default_factory=dict)
    horizon: int | None = None
    objective: str | None = None
    direction: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


@return_on_error(TunerTrial)
def find_tuner_trial(adapter: Adapter) -> TunerTrial:
    arguments = get_caller_locals("run_trial", "keras_tuner")
    if not arguments:
        return TunerTrial()
    tuner = arguments["self"]
    trial = arguments["trial"]
    params = {key: value for key, value in trial.hyperparameters.values.items() if not key.startswith("tuner/")}
    options: dict[str, Any] = {"name": None}  # One name would make all trials one run.
    if tuner.executions_per_trial > 1 and adapter.sweep is not None:
        # The tuner scores a trial by the mean of its executions.
        name = generate_run_name({"project": tuner.project_dir, "trial": trial.trial_id, "params": params})
        options = {"name": name, "repeat": arguments["execution"], "repeats": tuner.executions_per_trial}
    objective = tuner.oracle.objective
    return TunerTrial(params, getattr(tuner.oracle, "max_epochs", None), objective.name, objective.direction, options)
