"""A callback for the `fit` of CatBoost's classifier, regressor and ranker."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cutoff.extras import require_extra
from cutoff.monitor import AdapterType, Fingerprint, FitContext, define_adapter
from cutoff_adapters._boosting import Evaluation, observe_round, select_dataset, start_boosting
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._datasets import fingerprint_arrays, sample_indices
from cutoff_adapters._introspection import return_on_error

with require_extra("catboost"):
    from catboost import _catboost  # type: ignore[import-untyped]

__all__ = ["CutoffCallback"]

type History = Mapping[str, Mapping[str, list[float]]]  # The values so far, by data set and metric.

_TRAINING_DATASET = "learn"
_DATASET_PREFIX = re.compile(r"^(learn|validation(_\d+)?)-")
_DEFAULT_ITERATIONS = 1000
_DEFAULT_OD_WAIT = 20


@dataclass
class _Call:
    """What is known of one call to `fit`. CatBoost tells a callback of neither its start nor its end."""

    start_round: int = 0  # `iteration` restarts at 1 with `init_model=`.
    iteration: int = 0
    value_counts: dict[tuple[str, str], int] = field(default_factory=dict)

    def read_evaluations(self, history: History) -> list[Evaluation]:
        """Return this round's evaluations. With `metric_period`, the lists in `history` grow only in some rounds."""
        evaluations = []
        for dataset, metrics in history.items():
            for metric, values in metrics.items():
                is_new = len(values) > self.value_counts.get((dataset, metric), 0)
                self.value_counts[dataset, metric] = len(values)
                value = values[-1] if is_new else None
                evaluations.append(Evaluation(dataset, metric, value, dataset == _TRAINING_DATASET))
        return evaluations


@define_adapter
class CutoffCallback(AdapterType):
    """Stop boosting that is doomed or has diverged. Rounds are epochs, and the options are those of `cutoff.Watcher`.

    `monitor` is "Logloss" or "validation_0-Logloss". As in CatBoost it defaults to the `eval_metric` on the last
    `eval_set`, and `use_best_model` decides which trees are kept. CatBoost rejects callbacks on a GPU.
    """

    _call: _Call = field(default_factory=_Call, init=False, repr=False)

    def after_iteration(self, info: Any) -> bool:
        """Return whether to continue."""
        if self.training.is_closed or not 0 < self._call.iteration == info.iteration - 1:
            self._start_boosting(info)
        call = self._call
        call.iteration = info.iteration
        rounds = call.start_round + info.iteration
        evaluations = call.read_evaluations(info.metrics)
        if not (self.watched or "").startswith(f"{_TRAINING_DATASET}-"):  # CatBoost always logs the training data.
            evaluations = evaluations if any(not each.is_training_data for each in evaluations) else []
        is_stopped = observe_round(self.training, rounds, evaluations, default_index=0)
        if is_stopped or rounds == self.training.context.horizon:
            self.training.end_fit()
        return not is_stopped

    def _start_boosting(self, info: Any) -> None:
        arguments = get_caller_locals("_train", "catboost")
        params = arguments.get("params", {})
        init_model = arguments.get("init_model")
        self._call = call = _Call(start_round=0 if init_model is None else init_model.tree_count_)
        iterations = params.get("iterations", _DEFAULT_ITERATIONS)
        validation_names = [name for name in info.metrics if name != _TRAINING_DATASET]
        pools = dict(zip(validation_names, arguments.get("test_pool", []), strict=False))
        metrics = list(info.metrics[validation_names[-1]]) if validation_names else []
        context = FitContext(
            horizon=call.start_round + iterations if arguments else None,
            start_epoch=call.start_round + info.iteration - 1,  # A snapshot resumes at a later iteration.
            default_metric=_find_eval_metric(params, metrics),
            captured={key: _describe_param(value) for key, value in params.items()},
            get_fingerprint=partial(_compute_fingerprint, {_TRAINING_DATASET: None} | pools),
            early_stopping_patience=_get_early_stopping_patience(params),
            has_constant_rate=True,  # CatBoost has no schedules, and a callback cannot change the rate.
            has_finished=_create_finish_check(arguments.get("self")),
            get_mode=partial(_get_metric_mode, params.get("eval_metric")),
        )
        start_boosting(self, context)
        self.training.abandon_when_freed(params.get("callbacks"))


def _describe_param(value: Any) -> Any:
    """A custom metric or objective is described by its class."""
    return type(value).__name__ if hasattr(value, "evaluate") or hasattr(value, "calc_ders_range") else value


def _find_eval_metric(params: Mapping[str, Any], metrics: list[str]) -> str | None:
    """Return the logged name of the metric by which CatBoost selects its best round. It may have more parameters."""
    requested = str(_describe_param(params.get("eval_metric") or params.get("loss_function")))
    if requested in metrics:
        return requested
    same_type = [name for name in metrics if name.partition(":")[0] == requested.partition(":")[0]]
    if same_type:
        return max(same_type, key=lambda name: (_count_shared_options(name, requested), "use_weights=true" in name))
    # A ranking objective is evaluated by another metric, which is PFound unless an unlisted one is logged.
    custom = params.get("custom_metric") or []
    custom_types = {str(name).partition(":")[0] for name in ([custom] if isinstance(custom, str) else custom)}
    unlisted = [name for name in metrics if name.partition(":")[0] not in custom_types]
    return next(iter(unlisted), "PFound" if "PFound" in metrics else None)


def _count_shared_options(first: str, second: str) -> int:
    first_options, second_options = (set(name.partition(":")[2].split(";")) for name in (first, second))
    return len(first_options & second_options)


def _get_metric_mode(eval_metric: Any, name: str) -> str | None:
    description = _DATASET_PREFIX.sub("", name)
    metric_type = description.partition(":")[0]
    if metric_type == type(eval_metric).__name__ and hasattr(eval_metric, "is_max_optimal"):
        return "max" if eval_metric.is_max_optimal() else "min"
    return _get_built_in_mode(description) or _get_built_in_mode(metric_type)


@return_on_error(lambda: None)  # CatBoost raises for a description that it cannot parse.
def _get_built_in_mode(description: str) -> str | None:
    if _catboost.is_maximizable_metric(description):
        return "max"
    return "min" if _catboost.is_minimizable_metric(description) else None


def _get_early_stopping_patience(params: Mapping[str, Any]) -> float | None:
    detector = params.get("od_type") or ("IncToDec" if "od_pval" in params else "Iter" if "od_wait" in params else None)
    is_active = detector == "Iter" or (detector == "IncToDec" and params.get("od_pval", 0) > 0)
    return params.get("od_wait", _DEFAULT_OD_WAIT) if is_active else None


def _create_finish_check(model: Any) -> Callable[[], bool]:
    """A fit that returns gives the model a new id, and one that raises does not."""
    initial_id = _get_model_id(model)
    return lambda: _get_model_id(model) not in (None, initial_id)


@return_on_error(lambda: None)
def _get_model_id(model: Any) -> str | None:
    return str(model.get_metadata()["model_guid"]) if model.is_fitted() else None


def _compute_fingerprint(pools: Mapping[str, Any], metric: str) -> Fingerprint | None:
    pool = select_dataset(pools, [_TRAINING_DATASET], metric)
    return fingerprint_arrays(_sample_features(pool), pool.get_label())


@return_on_error(lambda: None)  # A pool reveals only raw numeric features, and one with groups only whole groups.
def _sample_features(pool: Any) -> Any:
    return pool.slice(sample_indices(pool.num_row())).get_features()
