"""What the adapters for XGBoost, LightGBM and CatBoost share. A boosting round counts as an epoch."""

import copy
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from cutoff.errors import MetricError, ParameterError
from cutoff.metric import is_training_metric
from cutoff.monitor import Adapter, FitContext, TrainingMonitor
from cutoff_adapters._sklearn import extract_params, start_fit_in_role
from cutoff_adapters._stages import infer_start_mode

# These change how a model is computed or what is printed, but not the model.
_IGNORED_PARAMS = re.compile(
    r"nthread|n_jobs|num_threads|thread_count|verbosity|verbose|silent|logging_level|device|(eval_|custom_)?metric"
    r"|metric_period|train_dir|allow_writing_files|save_snapshot|snapshot_(file|interval)"
)


class Evaluation(NamedTuple):
    dataset: str
    metric: str
    value: float | None  # None in a round that did not evaluate it.
    is_training_data: bool


class Truncation(NamedTuple):
    """Whether a model is truncated to its best round. `requested` is the option `restore_best_weights`."""

    requested: bool | None = None
    is_possible: bool = False
    is_partial_fit: bool = False

    def get_last_index(self, training: TrainingMonitor, has_early_stopping: bool) -> int | None:
        """Return the index of the best round, if the model is to end there.

        By default the choice of the library's early stopping stands, and a fit that will be continued keeps all
        rounds, or the next fit would train the same rounds again.
        """
        truncates = self.requested
        if truncates is None:
            keeps_all = has_early_stopping or self.is_partial_fit or training.factory.policy_options.dry_run
            truncates = self.is_possible and (training.stopped or not keeps_all)
        best_epoch = training.best_epoch if truncates else None
        return None if best_epoch is None else int(best_epoch) - 1


def start_boosting(
    adapter: Adapter, context: FitContext, restore: bool | None = None, fixed_booster: str | None = None
) -> Truncation:
    """Start a fit. `fixed_booster` names the booster if it is one that cannot be truncated."""
    if restore and fixed_booster:
        message = f"A {fixed_booster} model cannot be cut back to its best round: leave out restore_best_weights."
        raise ParameterError(message, "restore_best_weights")
    full_length = adapter.create_factory().get_horizon() if context.start_epoch else adapter.max_epochs
    context = copy.replace(
        context,
        start_mode=infer_start_mode(adapter, context.start_epoch or 0, context.horizon),
        captured=_select_hyperparameters(context.captured),
        unit="round",
        is_blocking=True,
        is_mode_deferred=True,
    )
    start_fit_in_role(adapter, context)
    is_partial_fit = context.horizon is not None and context.horizon < (full_length or 0)
    return Truncation(requested=restore, is_possible=fixed_booster is None, is_partial_fit=is_partial_fit)


def _select_hyperparameters(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in extract_params(params).items() if not _IGNORED_PARAMS.fullmatch(key)}


def select_dataset[Data](datasets: Mapping[str, Data], training_names: Container[str], metric: str) -> Data:
    """Return the data that `observe_round` takes `metric` from. Raise a `LookupError` if that is the training data."""
    validation_names = [name for name in datasets if name not in training_names and not is_training_metric(name)]
    names = [name for name in datasets if metric.startswith(f"{name}-")] or validation_names
    if names[-1] not in validation_names:
        raise LookupError(metric)
    return datasets[names[-1]]


def observe_round(
    training: TrainingMonitor, rounds: int, evaluations: Sequence[Evaluation], default_index: int
) -> bool:
    """Judge one round. The monitored name is "<dataset>-<metric>", or a metric of the last validation set."""
    if not evaluations:
        raise MetricError("cutoff judges evaluations: pass validation data (evals, eval_set, valid_sets or eval_X).")
    validations = [each for each in evaluations if not each.is_training_data] or evaluations
    metrics = {each.metric: each.value for each in validations}
    training.metric = training.metric or list(metrics)[default_index]
    if training.metric not in metrics:
        metrics |= {f"{each.dataset}-{each.metric}": each.value for each in evaluations}
    return training.observe_metrics(rounds, metrics)
