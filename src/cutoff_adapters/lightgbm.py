"""A callback for `lightgbm.train`, `lightgbm.cv` and the scikit-learn wrappers."""

import copy
from dataclasses import field
from functools import partial
from typing import Any

import numpy as np

from cutoff.errors import ParameterError
from cutoff.extras import require_extra
from cutoff.metric import is_training_metric
from cutoff.monitor import AdapterType, Fingerprint, FitContext, define_adapter
from cutoff_adapters._boosting import Evaluation, Truncation, observe_round, select_dataset, start_boosting
from cutoff_adapters._callers import get_caller_locals
from cutoff_adapters._datasets import fingerprint_arrays
from cutoff_adapters._introspection import is_rate_neutral

with require_extra("lightgbm"):
    from lightgbm import CVBooster, early_stopping
    from lightgbm.callback import CallbackEnv, EarlyStopException

__all__ = ["CutoffCallback"]


@define_adapter
class CutoffCallback(AdapterType):
    """Stop boosting that is doomed or has diverged. Rounds are epochs, and the options are those of `cutoff.Watcher`.

    `monitor` is "binary_logloss" or "valid_0-binary_logloss". As in LightGBM it defaults to the first metric.
    The trees after the best round are dropped, unless `restore_best_weights` is False.
    """

    restore_best_weights: bool | None = None

    _truncation: Truncation = field(default=Truncation(), init=False, repr=False)
    _results_by_index: dict[int, list[Any]] = field(default_factory=dict, init=False, repr=False)
    _early_stoppers: list[Any] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        self.initialize_adapter()
        self.order = 25  # After the callbacks that log and record, and before `early_stopping`, which raises.

    def __call__(self, env: CallbackEnv) -> None:
        results = env.evaluation_result_list or []
        if env.iteration == env.begin_iteration:
            self._start_boosting(env, results)
        self._results_by_index[env.iteration] = results
        evaluations = [
            Evaluation(each.dataset_name, each.metric_name, each.metric_value, is_training_metric(each.dataset_name))
            for each in results
        ]
        is_stopped = observe_round(self.training, env.iteration + 1, evaluations, default_index=0)
        is_early_stopped = self._will_stop_early(env)
        if not (is_stopped or is_early_stopped or env.iteration + 1 == env.end_iteration):
            return
        self.training.end_fit()
        last_index = self._truncation.get_last_index(self.training, is_early_stopped)
        if last_index is not None:
            raise EarlyStopException(last_index, self._results_by_index.get(last_index, results))
        if is_stopped and not is_early_stopped:
            raise EarlyStopException(env.iteration, results)

    def _start_boosting(self, env: CallbackEnv, results: list[Any]) -> None:
        params = env.params
        if int(params.get("num_machines", params.get("num_machine", 1))) > 1:
            raise ParameterError(
                "LightGBM gives its workers no way to agree on a stop, so cutoff cannot govern distributed training: "
                "leave out the callback.",
                "num_machines",
            )
        modes = {
            name: "max" if each.maximize else "min"
            for each in results
            for name in (each.metric_name, f"{each.dataset_name}-{each.metric_name}")
        }
        self._results_by_index = {}
        booster: Any = env.model
        arguments = get_caller_locals("cv" if isinstance(booster, CVBooster) else "train", "lightgbm")
        wrapper_arguments = get_caller_locals("fit", "lightgbm")
        if _encode_validation_labels(booster, wrapper_arguments):
            results[:] = booster.eval_valid(arguments.get("feval"))
        callbacks = arguments.get("callbacks") or []
        is_dart = "dart" in (params.get(alias) for alias in ("boosting", "boosting_type", "boost"))
        self._early_stoppers = [] if is_dart else _copy_early_stoppers(callbacks, params)  # dart disables them.
        eval_set = wrapper_arguments.get("eval_set") or []
        context = FitContext(
            horizon=env.end_iteration,
            start_epoch=env.begin_iteration,
            captured=params,
            get_fingerprint=partial(_compute_fingerprint, booster, arguments.get("train_set"), eval_set),
            early_stopping_patience=min((each.stopping_rounds for each in self._early_stoppers), default=None),
            has_constant_rate=bool(callbacks) and is_rate_neutral(callbacks, "lightgbm"),
            get_mode=modes.get,
            has_finished=lambda: booster.best_iteration > 0,  # Another stopper sets it, and an exception does not.
        )
        self._truncation = start_boosting(self, context, self.restore_best_weights, "dart" if is_dart else None)
        self.training.abandon_when_freed(arguments.get("callbacks_after_iter_set"))

    def _will_stop_early(self, env: CallbackEnv) -> bool:
        """Tell whether LightGBM's early stopping is about to end the fit, after which no callback is called."""
        try:
            for stopper in self._early_stoppers:
                stopper(env)
        except EarlyStopException:
            return True
        return False


def _copy_early_stoppers(callbacks: list[Any], params: dict[str, Any]) -> list[Any]:
    """Return silent copies of the fit's `early_stopping` callbacks, which stop when the originals do."""
    stopper_type = type(early_stopping(1))
    stoppers: list[Any] = [copy.deepcopy(each) for each in callbacks if isinstance(each, stopper_type)]
    for stopper in stoppers:
        stopper.verbose = False
    rounds = params.get("early_stopping_round") or 0
    if rounds > 0:
        first_only = params.get("first_metric_only", False)
        min_delta = params.get("early_stopping_min_delta", 0.0)
        stoppers.append(early_stopping(rounds, first_only, verbose=False, min_delta=min_delta))
    return [stopper for stopper in stoppers if stopper.stopping_rounds > 0]


def _encode_validation_labels(booster: Any, wrapper_arguments: dict[str, Any]) -> bool:
    """Give the validation sets the class indices that the model predicts, and tell whether that has changed any.

    `LGBMClassifier` encodes `y` but not `eval_y`. With classes such as 1 and 2 its metrics would then be wrong, and
    so would the best round.
    """
    encoder = getattr(wrapper_arguments.get("self"), "_le", None)
    if encoder is None or wrapper_arguments.get("eval_y") is None:
        return False
    has_changed = False
    for dataset, (_, labels) in _pair_validation_sets(booster, wrapper_arguments["eval_set"]):
        if np.isin(labels, encoder.classes_).all():  # Otherwise the user has encoded them.
            indices = encoder.transform(np.ravel(labels))
            has_changed |= not np.array_equal(indices, dataset.get_label())
            dataset.set_label(indices)
    return has_changed


def _pair_validation_sets(booster: Any, eval_set: list[Any]) -> list[tuple[Any, Any]]:
    """Pair each `Dataset` with a wrapper's arrays. The pairs are unknown if `eval_set` has the training data."""
    return list(zip(booster.valid_sets, eval_set, strict=True)) if len(eval_set) == len(booster.valid_sets) else []


def _compute_fingerprint(booster: Any, train_set: Any, eval_set: list[Any], metric: str) -> Fingerprint | None:
    """By default a `Dataset` frees its features before training, so only a wrapper's `eval_set` has them."""
    if isinstance(booster, CVBooster):
        return fingerprint_arrays(train_set.data, train_set.get_label())
    datasets = dict(zip(booster.name_valid_sets, booster.valid_sets, strict=True))
    dataset = select_dataset({"training": train_set} | datasets, (), metric)
    features = {each: pair[0] for each, pair in _pair_validation_sets(booster, eval_set)}.get(dataset, dataset.data)
    return fingerprint_arrays(features, dataset.get_label())
